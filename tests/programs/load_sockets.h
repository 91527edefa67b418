// SPDX-License-Identifier: MIT
/*
 * The steps of load.c on connections. A thread or a child starts with its parent's.
 *
 * isolate			enter a network namespace of its own
 * listen 4, 6 or PATH		on loopback, or on a Unix socket; report's `port` has the port
 * listen 4 PORT		the same, on that port
 * accept, dial			take a connection; open one to the latest listener
 * dial PORT			open one to that port
 * put, get BYTES		send that many; receive that many
 * say TEXT			send that, as the head of an HTTP message
 * hear				receive once
 * watch MS			wait that long in epoll, with the connection in its set
 * fill, drain BYTES		write to the pipe of load_locks.h; read from it
 */
#include <net/if.h>
#include <sys/epoll.h>
#include <sys/un.h>

static union {
	struct sockaddr any;
	struct sockaddr_in four;
	struct sockaddr_in6 six;
	struct sockaddr_un local;
} listening;
static socklen_t listening_length;
static int listener;

static void isolate(void)
{
	struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };

	must(unshare(CLONE_NEWNET), "unshare");
	must(ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCSIFFLAGS, &loopback), "lo");
}

static void aim_at_loopback(long number)
{
	listening.four =
		(struct sockaddr_in){ AF_INET, htons(number), { htonl(INADDR_LOOPBACK) }, {} };
	listening_length = sizeof(listening.four);
}

static void listen_on(const struct step *step)
{
	if (step->number[0] == 4) {
		aim_at_loopback(step->number[1]);
	} else if (step->number[0] == 6) {
		listening.six = (struct sockaddr_in6){ .sin6_family = AF_INET6,
						       .sin6_addr = in6addr_loopback };
		listening_length = sizeof(listening.six);
	} else {
		listening.local.sun_family = AF_UNIX;
		snprintf(listening.local.sun_path, sizeof(listening.local.sun_path), "%s",
			 step->text);
		listening_length = sizeof(listening.local);
	}
	listener = must(socket(listening.any.sa_family, SOCK_STREAM, 0), "socket");
	must(bind(listener, &listening.any, listening_length), "bind");
	must(listen(listener, 16), "listen");
	must(getsockname(listener, &listening.any, &listening_length), "getsockname");
	port = listening.any.sa_family == AF_UNIX ? 0 : ntohs(listening.four.sin_port);
}

static void move(int fd, long bytes, bool writes)
{
	static char buffer[1 << 20];

	for (long part, done; bytes > 0; bytes -= done) {
		part = bytes < (long)sizeof(buffer) ? bytes : (long)sizeof(buffer);
		if ((done = writes ? write(fd, buffer, part) : read(fd, buffer, part)) <= 0)
			err(1, "%ld bytes short", bytes);
	}
}

static void watch(int connection, long milliseconds)
{
	static __thread int set;
	struct epoll_event event = { .events = EPOLLIN };

	set = set ?: must(epoll_create1(0), "epoll_create1");
	/* It may be there already. */
	epoll_ctl(set, EPOLL_CTL_ADD, connection, &event);
	must(epoll_wait(set, &event, 1, milliseconds), "epoll_wait");
}

/* False if the step is none of these. */
static bool talk(struct worker *self, const struct step *step)
{
	char heard[4096];

	if (is(step, "isolate")) {
		isolate();
	} else if (is(step, "listen")) {
		listen_on(step);
	} else if (is(step, "accept")) {
		self->connection = must(accept(listener, NULL, NULL), "accept");
	} else if (is(step, "dial")) {
		if (step->number[0])
			aim_at_loopback(step->number[0]);
		self->connection = must(socket(listening.any.sa_family, SOCK_STREAM, 0), "socket");
		must(connect(self->connection, &listening.any, listening_length), "connect");
	} else if (is(step, "put") || is(step, "get")) {
		move(self->connection, step->number[0], is(step, "put"));
	} else if (is(step, "say")) {
		must(dprintf(self->connection, "%s\r\nContent-Length: 0\r\n\r\n", step->text),
		     "say");
	} else if (is(step, "hear")) {
		must(read(self->connection, heard, sizeof(heard)), "hear");
	} else if (is(step, "watch")) {
		watch(self->connection, step->number[0]);
	} else if (is(step, "fill") || is(step, "drain")) {
		move(ends[1][is(step, "fill")], step->number[0], is(step, "fill"));
	} else {
		return false;
	}
	return true;
}
