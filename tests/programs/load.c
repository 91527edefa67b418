// SPDX-License-Identifier: MIT
/*
 * A workload that does exactly what a script says, and times itself.
 *
 *	load 'direct /dev/loop1; thread; name reader; read 0 4096 10; end; sleep 50'
 *
 * name NAME			name this thread
 * pin CPU			run only on that CPU
 * cgroup FOLDER		move this process into that cgroup
 * open PATH, direct PATH	open or create the file for later steps; direct uses O_DIRECT
 * readonly PATH		open it with O_DIRECT, only to read
 * read, write, commit, aio, uring, touch, poke OFFSET BYTES [COUNT [STRIDE]]
 *				pread; pwrite; pwrite and fdatasync; a read by libaio; a read by
 *				io_uring; a load from a mapping; a store to a mapping
 * try, trim OFFSET BYTES [COUNT [STRIDE]]
 *				a pread that may fail, and then counts as slow; a discard
 * fsync, fdatasync, syncfs
 * slow MS			from now on, count the transfers that take at least that long
 * uncache, random		drop the file's clean pages; turn readahead off
 * sleep MS, spin MS		sleep; use that much CPU time
 * hog MS			stay on a CPU that long, even while a hypervisor has taken it
 * pipe MS			wait that long in io_uring for a read from a pipe
 * park MS			wait that long in libaio, with nothing submitted
 * quit				end the process at once
 * ticks			sleep a millisecond at a time until standard input ends
 * trace PID			attach to that process, as a debugger does
 * gate				report, then wait for a byte or the end of standard input
 * repeat COUNT; ...; end
 * thread; ...; end		do the steps in a new thread, with the same file
 * fork; ...; end		do them in a child process
 * join				wait for those; the end of a thread does so too
 *
 * load_locks.h, load_sockets.h and load_files.h have more.
 *
 * Each thread ends by printing a line of JSON: pid, tid, name, gate, port, life_ns, cpu_ns and
 * runqueue_ns (the last two from its schedstat), switches, preemptions, slow, io_ns (the time in
 * steps that do I/O, and in those of the headers), longest_ns (the longest of those steps) and
 * io_sleep_ns (the part of io_ns spent neither on a CPU nor waiting for one).
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/fs.h>
#include <linux/io_uring.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MAX_STEPS 1024
#define MAX_THREADS 256
#define MS 1000000L

struct step {
	char *word, *text;
	long number[4];
};

struct worker {
	struct step *first;
	int file, connection;
	long born, io, longest, io_sleep, threshold, slow;
	aio_context_t aio;
	pthread_t threads[MAX_THREADS];
	pid_t children[MAX_THREADS];
	int thread_count, child_count;
};

struct ring {
	int fd;
	char *queues;
	struct io_uring_sqe *entry;
	struct io_uring_params layout;
};

static struct step steps[MAX_STEPS];
static int port;

static long must(long result, const char *what)
{
	if (result < 0)
		err(1, "%s", what);
	return result;
}

static bool is(const struct step *step, const char *word)
{
	return !strcmp(step->word, word);
}

static long now(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * 1000 * MS + time.tv_nsec;
}

/* Returns this thread's run-queue delay, and gives its CPU time. */
static long schedstat(long *cpu)
{
	FILE *file = fopen("/proc/thread-self/schedstat", "r");
	long delay;

	/* Reading this clock brings the kernel's total up to date. */
	now(CLOCK_THREAD_CPUTIME_ID);
	if (!file || fscanf(file, "%ld %ld", cpu, &delay) != 2)
		err(1, "schedstat");
	fclose(file);
	return delay;
}

/* A clock that stops only while this thread waits for a CPU. It gives the CPU time too. */
static long unqueued(long *cpu)
{
	long again, delay, time;

	do {
		delay = schedstat(cpu);
		time = now(CLOCK_MONOTONIC);
	} while (schedstat(&again) != delay);
	return time - delay;
}

/* A clock that runs only while this thread sleeps. */
static long slept(void)
{
	long cpu, time = unqueued(&cpu);

	return time - cpu;
}

static void report(const struct worker *self, bool gate)
{
	long cpu, delay = schedstat(&cpu);
	struct rusage usage;
	char name[16];

	prctl(PR_GET_NAME, name);
	/* Some tests choose names that JSON cannot hold as they are. */
	name[strspn(name, "abcdefghijklmnopqrstuvwxyz")] = 0;
	getrusage(RUSAGE_THREAD, &usage);
	dprintf(STDOUT_FILENO,
		"{\"pid\":%d,\"tid\":%d,\"gate\":%s,\"life_ns\":%ld,\"cpu_ns\":%ld,"
		"\"runqueue_ns\":%ld,\"switches\":%ld,\"preemptions\":%ld,\"io_ns\":%ld,"
		"\"io_sleep_ns\":%ld,\"slow\":%ld,\"longest_ns\":%ld,\"port\":%d,\"name\":\"%s\"}\n",
		getpid(), gettid(), gate ? "true" : "false", now(CLOCK_MONOTONIC) - self->born, cpu,
		delay, usage.ru_nvcsw + usage.ru_nivcsw, usage.ru_nivcsw, self->io, self->io_sleep,
		self->slow, self->longest, port, name);
}

static void *map(int fd, long bytes, long offset)
{
	void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);

	if (memory == MAP_FAILED)
		err(1, "mmap");
	return memory;
}

/* With one entry, the submission array's only slot already holds the right index, zero. */
static void open_ring(struct ring *ring)
{
	ring->fd = must(syscall(SYS_io_uring_setup, 1, &ring->layout), "io_uring_setup");
	ring->queues = map(ring->fd, ring->layout.sq_off.array + sizeof(int), IORING_OFF_SQ_RING);
	ring->entry = map(ring->fd, sizeof(*ring->entry), IORING_OFF_SQES);
}

static long ring_read(struct ring *ring, int fd, void *buffer, long bytes, long offset)
{
	struct io_uring_cqe *done = (void *)(ring->queues + ring->layout.cq_off.cqes);
	unsigned int *tail = (void *)(ring->queues + ring->layout.sq_off.tail);
	unsigned int *head = (void *)(ring->queues + ring->layout.cq_off.head);

	*ring->entry = (struct io_uring_sqe){
		.opcode = IORING_OP_READ,
		.fd = fd,
		.addr = (long)buffer,
		.len = bytes,
		.off = offset,
	};
	++*tail;
	must(syscall(SYS_io_uring_enter, ring->fd, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0), "enter");
	return done[(*head)++ % ring->layout.cq_entries].res;
}

static long aio_read(struct worker *self, void *buffer, long bytes, long offset)
{
	struct iocb request = {
		.aio_lio_opcode = IOCB_CMD_PREAD,
		.aio_fildes = self->file,
		.aio_buf = (long)buffer,
		.aio_nbytes = bytes,
		.aio_offset = offset,
	};
	struct iocb *list = &request;
	struct io_event event;

	if (!self->aio)
		must(syscall(SYS_io_setup, 1, &self->aio), "io_setup");
	must(syscall(SYS_io_submit, self->aio, 1, &list), "io_submit");
	must(syscall(SYS_io_getevents, self->aio, 1, 1, &event, NULL), "io_getevents");
	return event.res;
}

static void transfer(struct worker *self, const struct step *step)
{
	long offset = step->number[0], bytes = step->number[1];
	long count = step->number[2] ?: 1, stride = step->number[3] ?: bytes;
	long span = offset + (count - 1) * stride + bytes;
	char *buffer = aligned_alloc(4096, bytes), *mapping = NULL;
	struct ring ring = {};

	memset(buffer, 'x', bytes);
	if (is(step, "uring"))
		open_ring(&ring);
	if (is(step, "touch") || is(step, "poke")) {
		mapping = map(self->file, span, 0);
		must(madvise(mapping, span, MADV_RANDOM), "madvise");
	}
	for (; count--; offset += stride) {
		long done = bytes, start = now(CLOCK_MONOTONIC);

		if (is(step, "read"))
			done = pread(self->file, buffer, bytes, offset);
		else if (is(step, "write") || is(step, "commit"))
			done = pwrite(self->file, buffer, bytes, offset);
		else if (is(step, "try"))
			self->slow += pread(self->file, buffer, bytes, offset) < 0;
		else if (is(step, "trim"))
			must(ioctl(self->file, BLKDISCARD, (long[]){ offset, bytes }), "trim");
		else if (is(step, "aio"))
			done = aio_read(self, buffer, bytes, offset);
		else if (is(step, "uring"))
			done = ring_read(&ring, self->file, buffer, bytes, offset);
		else if (is(step, "touch"))
			buffer[0] = *(volatile char *)(mapping + offset);
		else if (is(step, "poke"))
			memset(mapping + offset, 'y', bytes);
		else
			errx(2, "unknown step '%s'", step->word);
		if (done != bytes)
			err(1, "%s at %ld gave %ld", step->word, offset, done);
		if (is(step, "commit"))
			must(fdatasync(self->file), "fdatasync");
		self->slow += self->threshold && now(CLOCK_MONOTONIC) - start >= self->threshold;
	}
	free(buffer);
}

#include "load_files.h"
#include "load_locks.h"
#include "load_sockets.h"

static void timed_io(struct worker *self, const struct step *step)
{
	long asleep = slept(), start = now(CLOCK_MONOTONIC), took;

	if (is(step, "fsync"))
		must(fsync(self->file), "fsync");
	else if (is(step, "syncfs"))
		must(syncfs(self->file), "syncfs");
	else if (is(step, "fdatasync"))
		must(fdatasync(self->file), "fdatasync");
	else if (!meet(self, step) && !talk(self, step) && !do_chore(self, step))
		transfer(self, step);
	took = now(CLOCK_MONOTONIC) - start;
	self->io += took;
	self->longest = took > self->longest ? took : self->longest;
	self->io_sleep += slept() - asleep;
}

static void wait_on_pipe(long milliseconds)
{
	struct ring ring = {};
	int ends[2];
	char byte;

	must(pipe(ends), "pipe");
	if (!must(fork(), "fork")) {
		usleep(milliseconds * 1000);
		_exit(write(ends[1], "x", 1) != 1);
	}
	open_ring(&ring);
	if (ring_read(&ring, ends[0], &byte, 1, -1) != 1)
		errx(1, "the pipe gave nothing");
	wait(NULL);
}

static void park(long milliseconds)
{
	struct timespec timeout = { milliseconds / 1000, milliseconds % 1000 * MS };
	aio_context_t context = 0;
	struct io_event event;

	must(syscall(SYS_io_setup, 1, &context), "io_setup");
	must(syscall(SYS_io_getevents, context, 1, 1, &event, &timeout), "io_getevents");
}

/* Asks for a short time slice first: tests/guest/scheduler makes the usual one seconds long. */
static void spin(long milliseconds)
{
	long until = now(CLOCK_THREAD_CPUTIME_ID) + milliseconds * MS;
	struct {
		__u32 size, policy;
		__u64 flags;
		__s32 nice;
		__u32 priority;
		__u64 slice, deadline, period;
	} attributes;

	must(syscall(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0), "sched_getattr");
	attributes.slice = 3 * MS;
	must(syscall(SYS_sched_setattr, 0, &attributes, 0), "sched_setattr");
	while (now(CLOCK_THREAD_CPUTIME_ID) < until)
		;
}

static void hog(long milliseconds)
{
	long cpu, until = unqueued(&cpu) + milliseconds * MS, left;

	while ((left = until - unqueued(&cpu)) > 0)
		for (long end = now(CLOCK_MONOTONIC) + left; now(CLOCK_MONOTONIC) < end;)
			;
}

/* The longest time between two ticks goes into the report. */
static void tick(struct worker *self)
{
	long last = now(CLOCK_MONOTONIC), took;
	bool goes_on;

	do {
		goes_on = poll(&(struct pollfd){ STDIN_FILENO, POLLIN, 0 }, 1, 1) <= 0;
		took = now(CLOCK_MONOTONIC) - last;
		last += took;
		self->longest = took > self->longest ? took : self->longest;
	} while (goes_on);
}

static void pin(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	must(sched_setaffinity(0, sizeof(set), &set), "pin");
}

static void enter_cgroup(const char *path)
{
	int folder = must(open(path, O_PATH), path);

	must(write(must(openat(folder, "cgroup.procs", O_WRONLY), path), "0", 1), path);
}

static void join(struct worker *self)
{
	int status;

	while (self->thread_count)
		pthread_join(self->threads[--self->thread_count], NULL);
	while (self->child_count)
		if (waitpid(self->children[--self->child_count], &status, 0) < 0 || status)
			errx(1, "a child failed");
}

/* The `end` that closes the block which this step opens. */
static struct step *end_of(struct step *step)
{
	for (step++; step->word && !is(step, "end"); step++)
		if (is(step, "thread") || is(step, "fork") || is(step, "repeat"))
			step = end_of(step);
	if (!step->word)
		errx(2, "a block has no end");
	return step;
}

static void *work(void *worker);

static void start_worker(struct worker *self, struct step *step)
{
	struct worker *new = calloc(1, sizeof(*new));
	pid_t child;

	if (self->thread_count == MAX_THREADS || self->child_count == MAX_THREADS)
		join(self);
	*new = (struct worker){ .first = step + 1,
				.file = self->file,
				.connection = self->connection };
	new->born = now(CLOCK_MONOTONIC);
	if (is(step, "thread")) {
		if (pthread_create(&self->threads[self->thread_count++], NULL, work, new))
			errx(1, "cannot start a thread");
	} else if ((child = must(fork(), "fork"))) {
		self->children[self->child_count++] = child;
	} else {
		work(new);
		_exit(0);
	}
}

static void follow(struct worker *self, struct step *step)
{
	for (; step->word && !is(step, "end"); step++) {
		long number = step->number[0];
		char byte;

		if (is(step, "name")) {
			must(prctl(PR_SET_NAME, step->text), "name");
		} else if (is(step, "pin")) {
			pin(number);
		} else if (is(step, "cgroup")) {
			enter_cgroup(step->text);
		} else if (is(step, "open") || is(step, "direct")) {
			int flags = O_RDWR | O_CREAT | (is(step, "direct") ? O_DIRECT : 0);

			self->file = must(open(step->text, flags, 0644), step->text);
		} else if (is(step, "readonly")) {
			self->file = must(open(step->text, O_RDONLY | O_DIRECT), step->text);
		} else if (is(step, "uncache")) {
			must(-posix_fadvise(self->file, 0, 0, POSIX_FADV_DONTNEED), "uncache");
		} else if (is(step, "random")) {
			must(-posix_fadvise(self->file, 0, 0, POSIX_FADV_RANDOM), "random");
		} else if (is(step, "slow")) {
			self->threshold = number * MS;
		} else if (is(step, "sleep")) {
			usleep(number * 1000);
		} else if (is(step, "spin")) {
			spin(number);
		} else if (is(step, "hog")) {
			hog(number);
		} else if (is(step, "pipe")) {
			wait_on_pipe(number);
		} else if (is(step, "park")) {
			park(number);
		} else if (is(step, "quit")) {
			exit(0);
		} else if (is(step, "ticks")) {
			tick(self);
		} else if (is(step, "trace")) {
			must(ptrace(PTRACE_ATTACH, number, 0, 0), "trace");
			must(waitpid(number, NULL, 0), "waitpid");
		} else if (is(step, "gate")) {
			report(self, true);
			must(read(STDIN_FILENO, &byte, 1), "gate");
		} else if (is(step, "repeat")) {
			while (number--)
				follow(self, step + 1);
			step = end_of(step);
		} else if (is(step, "thread") || is(step, "fork")) {
			start_worker(self, step);
			step = end_of(step);
		} else if (is(step, "join")) {
			join(self);
		} else {
			timed_io(self, step);
		}
	}
}

static void *work(void *worker)
{
	struct worker *self = worker;

	follow(self, self->first);
	join(self);
	report(self, false);
	free(self);
	return NULL;
}

int main(int argc, char **argv)
{
	struct worker *self = calloc(1, sizeof(*self));
	struct step *step = steps;

	if (argc != 2)
		errx(2, "usage: load 'STEP; STEP; ...'");
	/* A test that is interrupted must not leave its load running. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	/* Paging in its own code would be I/O that the script did not ask for. */
	mlockall(MCL_CURRENT);
	prepare_meetings(argv[1]);
	arguments = argv[0];
	arguments_end = strchr(argv[1], 0);
	for (char *text = strtok(strdup(argv[1]), ";"); text; text = strtok(NULL, ";")) {
		long *number = step->number;

		text += strspn(text, " \n");
		if (!*text)
			continue;
		if (step == steps + MAX_STEPS - 1)
			errx(2, "too many steps");
		step->word = strsep(&text, " ");
		step->text = text ?: "";
		sscanf(step->text, "%ld %ld %ld %ld", number, number + 1, number + 2, number + 3);
		step++;
	}
	*self = (struct worker){ .first = steps, .file = -1, .born = now(CLOCK_MONOTONIC) };
	work(self);
	return 0;
}
