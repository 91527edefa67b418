// SPDX-License-Identifier: MIT
/*
 * Usage: server PORT FOLDER
 *
 * A pool of threads waits on a condition for connections. Each request overwrites a record and
 * syncs it, under a mutex. It is built with musl, whose futex words differ from glibc's.
 */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#define THREADS 16
#define BACKLOG 64

static pthread_mutex_t queue_mutex, store_mutex;
static pthread_cond_t has_work;
static int queue[BACKLOG], store, lock;
static unsigned int added, taken;

static long must(long result, const char *what)
{
	if (result < 0)
		err(1, "%s", what);
	return result;
}

static int take_connection(void)
{
	int connection;

	pthread_mutex_lock(&queue_mutex);
	while (taken == added)
		pthread_cond_wait(&has_work, &queue_mutex);
	connection = queue[taken++ % BACKLOG];
	pthread_mutex_unlock(&queue_mutex);
	return connection;
}

static void *serve(void *unused)
{
	static const char reply[] = "HTTP/1.0 200 OK\r\n\r\nok\n";
	char request[4096] = {};

	for (;;) {
		int connection = take_connection();

		if (read(connection, request, sizeof(request)) > 0) {
			pthread_mutex_lock(&store_mutex);
			must(flock(lock, LOCK_EX), "flock");
			must(pwrite(store, request, sizeof(request), 0), "pwrite");
			must(fdatasync(store), "fdatasync");
			must(flock(lock, LOCK_UN), "flock");
			pthread_mutex_unlock(&store_mutex);
			send(connection, reply, sizeof(reply) - 1, MSG_NOSIGNAL);
		}
		close(connection);
	}
	return unused;
}

int main(int count, char **arguments)
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) }, {} };
	int listener = must(socket(AF_INET, SOCK_STREAM, 0), "socket");
	pthread_t thread;

	if (count != 3)
		errx(2, "usage: server PORT FOLDER");
	address.sin_port = htons(atoi(arguments[1]));
	must(chdir(arguments[2]), "chdir");
	store = must(open("store", O_WRONLY | O_CREAT, 0600), "open");
	lock = must(open("lock", O_WRONLY | O_CREAT, 0600), "open");
	must(bind(listener, (void *)&address, sizeof(address)), "bind");
	must(listen(listener, BACKLOG), "listen");
	for (int i = 0; i < THREADS; i++)
		pthread_create(&thread, NULL, serve, NULL);
	for (;;) {
		int connection = must(accept(listener, NULL, NULL), "accept");

		pthread_mutex_lock(&queue_mutex);
		queue[added++ % BACKLOG] = connection;
		pthread_cond_signal(&has_work);
		pthread_mutex_unlock(&queue_mutex);
	}
}
