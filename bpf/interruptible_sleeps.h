/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Gathers evidence that an interruptible sleep waits for something: a mutex, room to write, or an
 * answer. Without such evidence the sleep counts as idle.
 */
#pragma once

#include "mutexes.h"
#include "replies.h"

/*
 * Two futexes within this many bytes count as one, since a glibc condition variable alternates
 * between two.
 */
#define FUTEX_SPAN 8

struct pollfd {
	s32 fd;
	u16 events, returned;
};

/* The descriptor that a sleeping task waits to write to, or -1. */
static __always_inline s32 awaited_output(const struct caller *caller)
{
	struct pollfd polled;

	if (caller->args == ARGS_WRITE || caller->args == ARGS_SEND)
		return caller->arguments[0];
	if (caller->args != ARGS_POLL || caller->arguments[1] != 1 || !caller->is_current)
		return -1;
	bpf_probe_read_user(&polled, sizeof(polled), (void *)caller->arguments[0]);
	return (polled.events & (POLLIN | POLLOUT)) == POLLOUT ? polled.fd : -1;
}

static __always_inline u32 pipe_key(struct inode *inode)
{
	return to_key((u64)inode, 2);
}

__noinline int examine_output(struct caller *caller, s32 fd, struct wait_facts *facts)
{
	struct file *file;
	struct sock *sk;

	if (!settings.with.backpressure || !caller || !facts)
		return 0;
	file = (void *)file_of(caller->task, fd);
	if (is_type(READ(file, f_inode), S_IFIFO)) {
		facts->marks |= AWAITS_ROOM;
		facts->subject = pipe_key(READ(file, f_inode));
		return 0;
	}
	sk = socket_of(file);
	/* A socket that is still connecting cannot be written to either. */
	if (!sk || !(is_unix(sk) || (IS_TCP(READ, sk) && (COMMON(sk, state) == TCP_ESTABLISHED ||
							  COMMON(sk, state) == TCP_CLOSE_WAIT))))
		return 0;
	facts->marks |= AWAITS_ROOM;
	facts->subject = (u32)end_key((u64)sk, true);
	facts->device = introduce_address((u64)sk, true);
	if (side_of(sk) != SIDE_ACCEPTED)
		return 0;
	facts->marks |= AWAITS_CLIENT;
	/* A long reply has begun, though its send has not returned. */
	if (settings.with.replies && caller->is_current)
		end_request(sk, bpf_get_current_pid_tgid() >> 32);
	return 0;
}

/* Whether the answer to a thread's question has yet to come. Another thread may have read it. */
static __always_inline bool awaits_unread_answer(const struct socket_user *socket_user)
{
	struct sock *sk = (void *)socket_user->asked;

	if (!sk || COMMON(sk, state) == TCP_LISTEN || unread_packets(sk))
		return false;
	/*
	 * A socket accepted from a listener with a backlog of 0 looks like an opened one, but its
	 * port was bound.
	 */
	return is_unix(sk) ||
	       (READ((struct tcp_sock *)sk, copied_seq) == socket_user->read_before &&
		READ(READ((struct inet_connection_sock *)sk, icsk_bind_hash), fastreuse) < 0);
}

/*
 * Whether a thread that goes to sleep is still working on the request on `sk`, rather than waiting
 * for more input.
 */
__noinline int keeps_request_open(u64 sk, struct caller *caller)
{
	struct connection *connection;

	if (!settings.with.replies || !caller || !(connection = unanswered_on(sk)) ||
	    is_one_way(connection))
		return false;
	if (!is_watched_socket((void *)sk))
		return true;
	connection->is_watched = true;
	/* A socket in an epoll set counts as watched only while a thread sleeps on that set. */
	return READ(READ((struct task_struct *)caller->task, signal), live.counter) == 1 &&
	       watch_of(sk, caller) == WATCH_NONE;
}

__noinline int examine_socket_use(struct caller *caller, struct wait_facts *facts)
{
	struct socket_user *socket_user;
	enum watch watch;

	if (!settings.with.replies || !caller || !facts ||
	    !(socket_user = socket_user_of(READ((struct task_struct *)caller->task, pid), false)))
		return 0;
	if (keeps_request_open(socket_user->serving, caller))
		facts->marks |= AWAITS_WITH_OPEN_REQUEST;
	socket_user->awaits_answer = false;
	if (facts->marks & (AWAITS_MUTEX | AWAITS_ROOM) || !awaits_unread_answer(socket_user) ||
	    (watch = watch_of(socket_user->asked, caller)) == WATCH_NONE)
		return 0;
	facts->marks |= AWAITS_ANSWER | (watch == WATCH_ALONE ? AWAITS_NOTHING_ELSE : 0) |
			(socket_user->sleeps++ ? AWAITS_AGAIN : 0) |
			(unanswered_on(socket_user->asked_for) ? AWAITS_WITH_OPEN_REQUEST : 0);
	facts->subject = (u32)end_key(socket_user->asked, true);
	facts->device = introduce_address(socket_user->asked, true);
	socket_user->awaits_answer = true;
	return 0;
}

/* Whether a thread sleeps for an answer that has not come, so is woken for another reason. */
static __always_inline bool lacks_answer(u32 tid)
{
	struct socket_user *socket_user = settings.with.replies ? socket_user_of(tid, false) : NULL;

	return socket_user && socket_user->awaits_answer &&
	       !unread_packets((void *)socket_user->asked) &&
	       !READ((struct sock *)socket_user->asked, sk_shutdown);
}

__noinline int examine_futex(struct caller *caller, struct wait_facts *facts)
{
	if (!settings.with.why || !caller || !facts)
		return 0;
	facts->subject = caller->arguments[0] / FUTEX_SPAN;
	if (caller->arguments[1] & FUTEX_PRIVATE_FLAG)
		facts->subject = mix(facts->subject,
				     (u64)READ((struct task_struct *)caller->task, tgid) << 42);
	if ((facts->party = mutex_owner(caller)))
		facts->marks |= AWAITS_MUTEX;
	return 0;
}

static __always_inline void examine_interruptible(struct caller *caller, struct wait_facts *facts)
{
	s32 output;

	facts->subject = caller->arguments[0];
	if (caller->args == ARGS_FUTEX)
		examine_futex(caller, facts);
	else if (settings.with.backpressure && (output = awaited_output(caller)) >= 0)
		examine_output(caller, output, facts);
	/* The test saves a function call. */
	if (settings.with.replies &&
	    socket_user_of(READ((struct task_struct *)caller->task, pid), false))
		examine_socket_use(caller, facts);
}
