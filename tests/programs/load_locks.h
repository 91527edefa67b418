// SPDX-License-Identifier: MIT
/*
 * The steps of load.c by which its threads and processes wait for each other. All share these.
 *
 * lock, unlock [2]		a mutex, or a second one
 * take, give			a lock that is a bare futex, and names no owner
 * rest, rouse			wait on a condition; wake all who do
 * nap MS			wait on it in slices that long
 * flock, funlock, setlk	lock the open file with flock; unlock it; lock it with fcntl
 * tell, await, poll WAY	send a byte; read one; poll for one and read it. The ways are
 *				go (for no more than keeping in step), pipe, unix and tcp.
 */
#include <linux/futex.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/socket.h>

static const char *const ways[] = { "go", "pipe", "unix", "tcp" };
static int ends[4][2];

static struct {
	pthread_mutex_t mutex, second, guard;
	pthread_cond_t condition;
	int bare;
} * shared;

static void connect_loopback(int pair[2])
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) }, {} };
	int listener = must(socket(AF_INET, SOCK_STREAM, 0), "socket");
	socklen_t length = sizeof(address);

	must(bind(listener, (void *)&address, length), "bind");
	must(listen(listener, 1), "listen");
	must(getsockname(listener, (void *)&address, &length), "getsockname");
	pair[1] = must(socket(AF_INET, SOCK_STREAM, 0), "socket");
	must(connect(pair[1], (void *)&address, length), "connect");
	pair[0] = must(accept(listener, NULL, NULL), "accept");
	close(listener);
}

static void prepare_meetings(const char *script)
{
	pthread_mutexattr_t between_processes;

	if (!strstr(script, "fork") && !strstr(script, "thread") && !strstr(script, "lock"))
		return;
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	pthread_mutexattr_init(&between_processes);
	pthread_mutexattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
	pthread_mutex_init(&shared->mutex, &between_processes);
	must(pipe(ends[0]), "pipe");
	must(pipe(ends[1]), "pipe");
	must(socketpair(AF_UNIX, SOCK_STREAM, 0, ends[2]), "socketpair");
	if (strstr(script, "tell tcp"))
		connect_loopback(ends[3]);
}

static int *way(const struct step *step)
{
	for (int i = 0; i < 4; i++)
		if (!strcmp(step->text, ways[i]))
			return ends[i];
	errx(2, "unknown way '%s'", step->text);
}

static void nap(long milliseconds)
{
	struct timespec until;

	pthread_mutex_lock(&shared->guard);
	do {
		long end = now(CLOCK_REALTIME) + milliseconds * MS;

		until = (struct timespec){ end / (1000 * MS), end % (1000 * MS) };
	} while (pthread_cond_timedwait(&shared->condition, &shared->guard, &until));
	pthread_mutex_unlock(&shared->guard);
}

/* False if the step is none of these. */
static bool meet(struct worker *self, const struct step *step)
{
	char byte = 0;

	if (is(step, "lock")) {
		pthread_mutex_lock(step->number[0] ? &shared->second : &shared->mutex);
	} else if (is(step, "unlock")) {
		pthread_mutex_unlock(step->number[0] ? &shared->second : &shared->mutex);
	} else if (is(step, "take")) {
		while (__atomic_exchange_n(&shared->bare, 1, __ATOMIC_ACQUIRE))
			syscall(SYS_futex, &shared->bare, FUTEX_WAIT, 1, NULL);
	} else if (is(step, "give")) {
		__atomic_store_n(&shared->bare, 0, __ATOMIC_RELEASE);
		syscall(SYS_futex, &shared->bare, FUTEX_WAKE, 1);
	} else if (is(step, "nap")) {
		nap(step->number[0]);
	} else if (is(step, "rest")) {
		pthread_mutex_lock(&shared->guard);
		pthread_cond_wait(&shared->condition, &shared->guard);
		pthread_mutex_unlock(&shared->guard);
	} else if (is(step, "rouse")) {
		pthread_cond_broadcast(&shared->condition);
	} else if (is(step, "flock") || is(step, "funlock")) {
		must(flock(self->file, is(step, "flock") ? LOCK_EX : LOCK_UN), "flock");
	} else if (is(step, "setlk")) {
		must(fcntl(self->file, F_SETLKW, &(struct flock){ .l_type = F_WRLCK }), "setlk");
	} else if (is(step, "tell")) {
		must(write(way(step)[1], &byte, 1), "tell");
	} else if (is(step, "await") || is(step, "poll")) {
		if (is(step, "poll"))
			must(poll(&(struct pollfd){ way(step)[0], POLLIN, 0 }, 1, -1), "poll");
		must(read(way(step)[0], &byte, 1), "await");
	} else {
		return false;
	}
	return true;
}
