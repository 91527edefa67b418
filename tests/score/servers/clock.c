/*
 * Preloaded into a load generator, this times each answer by that program's own clock: from its
 * last write on a connection to the return of the first read with data. It appends the times to
 * the file $CLOCK, in nanoseconds, one to a line.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#define DESCRIPTORS 1024
#define MOST_TIMES 65536

static struct {
	bool is_connected;
	long asked;
} connections[DESCRIPTORS];
static long times[MOST_TIMES];
static unsigned count;

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000L + time.tv_nsec;
}

static bool is_followed(int fd)
{
	return fd >= 0 && fd < DESCRIPTORS && connections[fd].is_connected;
}

static int asking(int fd)
{
	if (is_followed(fd))
		connections[fd].asked = now();
	return fd;
}

static ssize_t answered(int fd, ssize_t bytes)
{
	if (bytes > 0 && is_followed(fd) && connections[fd].asked) {
		times[__sync_fetch_and_add(&count, 1) % MOST_TIMES] = now() - connections[fd].asked;
		connections[fd].asked = 0;
	}
	return bytes;
}

int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t size)
{
	if (fd >= 0 && fd < DESCRIPTORS) {
		connections[fd].is_connected = true;
		connections[fd].asked = 0;
	}
	return syscall(SYS_connect, fd, address.__sockaddr__, size);
}

int close(int fd)
{
	if (is_followed(fd))
		connections[fd].is_connected = false;
	return syscall(SYS_close, fd);
}

ssize_t write(int fd, const void *data, size_t size)
{
	return syscall(SYS_write, asking(fd), data, size);
}

ssize_t writev(int fd, const struct iovec *parts, int part_count)
{
	return syscall(SYS_writev, asking(fd), parts, part_count);
}

ssize_t send(int fd, const void *data, size_t size, int flags)
{
	return syscall(SYS_sendto, asking(fd), data, size, flags, NULL, 0);
}

ssize_t read(int fd, void *data, size_t size)
{
	return answered(fd, syscall(SYS_read, fd, data, size));
}

ssize_t recv(int fd, void *data, size_t size, int flags)
{
	return answered(fd, syscall(SYS_recvfrom, fd, data, size, flags, NULL, NULL));
}

__attribute__((destructor)) static void append_times(void)
{
	FILE *file = count ? fopen(getenv("CLOCK"), "a") : NULL;

	for (unsigned index = 0; file && index < count && index < MOST_TIMES; index++)
		fprintf(file, "%ld\n", times[index]);
	if (file)
		fclose(file);
}
