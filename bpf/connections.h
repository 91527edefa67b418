/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The table of connections that have a request open, and what each thread last did on a socket. A
 * connection needs an entry only from a request to its reply, so idle ones cost nothing.
 */
#pragma once

#include "thread_notes.h"
#include "sockets.h"

/* A connection may be in any of this many entries. */
#define CONNECTION_WAYS 4

/* The collector sets the sizes of these two. */
MAPPED_ARRAY(connections, struct connection, 1);

/* A cache line for the threads whose ids agree in their low THREAD_LINE_BITS. */
struct socket_user {
	u32 tid;
	/* For TCP, how far `asked` had been read when the question was sent. */
	u32 read_before;
	/* The struct sock from which it last read a request. */
	u64 serving;
	/* The socket on which it last sent a question, and the one that it was serving then. */
	u64 asked;
	u64 asked_for;
	/* If it is a server: when it asked for, and when it read, its latest answer. */
	u64 last_asked;
	u64 last_answered;
	/* How often it has slept for the answer on `asked`, and whether it is doing so now. */
	u32 sleeps;
	u32 awaits_answer;
	u64 unused;
};

MAPPED_ARRAY(socket_users, struct socket_user, 1);

/* Null if another thread has the cache line, unless `create` is set, which takes the line over. */
static __always_inline struct socket_user *socket_user_of(u32 tid, bool create)
{
	u32 index = tid % (1 << THREAD_LINE_BITS);
	struct socket_user *socket_user = bpf_map_lookup_elem(&socket_users, &index);

	if (!socket_user || socket_user->tid == tid)
		return socket_user;
	if (!create)
		return NULL;
	*socket_user = (struct socket_user){ .tid = tid };
	return socket_user;
}

static __always_inline struct connection *entry_for(struct sock *sk, u32 way)
{
	u32 index = (mix((u64)sk, 0) + way) % CONNECTIONS;

	return bpf_map_lookup_elem(&connections, &index);
}

static __always_inline u64 cookie_of(struct sock *sk)
{
	return COMMON(sk, cookie.counter);
}

static __always_inline struct connection *find_connection(struct sock *sk)
{
	for (u32 way = 0; way < CONNECTION_WAYS; way++) {
		struct connection *connection = entry_for(sk, way);

		if (connection && connection->sock == (u64)sk)
			return connection->cookie == cookie_of(sk) ? connection : NULL;
	}
	return NULL;
}

/* Whether a client can still be waiting on it. Its socket may have been freed. */
static __always_inline bool is_alive(const struct connection *connection)
{
	struct sock *sk = (void *)connection->sock;
	u8 state = COMMON(sk, state);

	return cookie_of(sk) == connection->cookie && READ(sk, sk_shutdown) != SHUTDOWN_MASK &&
	       (state == TCP_ESTABLISHED || state == TCP_CLOSE_WAIT);
}

static __always_inline bool is_one_way(const struct connection *connection)
{
	return connection->arrivals >= ONE_WAY_ARRIVALS;
}

enum claim {
	/* The entry has an earlier socket at the same address, which would hide the new one. */
	CLAIM_STALE,
	CLAIM_FREE,
	CLAIM_IDLE,
	/*
	 * The server went back to polling without answering, so the client most likely expects no
	 * answer.
	 */
	CLAIM_SET_ASIDE,
	CLAIM_OPEN,
};

static __always_inline enum claim claim_on(const struct connection *entry, u64 sk)
{
	if (entry->sock == sk)
		return CLAIM_STALE;
	if (!entry->sock || !is_alive(entry))
		return CLAIM_FREE;
	if (entry->arrived)
		return CLAIM_OPEN;
	if (!entry->request_arrived)
		return CLAIM_IDLE;
	return entry->is_watched || is_one_way(entry) ? CLAIM_SET_ASIDE : CLAIM_OPEN;
}

/* Takes the entry with the weakest claim on it. False if every one has a request open. */
__noinline int add_connection(u64 sk, u64 cookie)
{
	enum claim weakest = CLAIM_OPEN;
	struct connection *entry;
	u32 chosen = 0;
	u64 before;

	if (!settings.with.replies)
		return false;
	for (u32 way = 0; way < CONNECTION_WAYS; way++) {
		enum claim claim =
			(entry = entry_for((void *)sk, way)) ? claim_on(entry, sk) : CLAIM_OPEN;

		if (claim < weakest) {
			weakest = claim;
			chosen = way;
		}
	}
	if (weakest == CLAIM_OPEN || !(entry = entry_for((void *)sk, chosen)))
		return false;
	if (weakest == CLAIM_SET_ASIDE)
		count_loss(LOSS_REPLIES);
	before = entry->sock;
	if (__sync_val_compare_and_swap(&entry->sock, before, sk) != before)
		return false;
	*entry = (struct connection){ .sock = sk, .cookie = cookie };
	return true;
}

/* `typed` is the socket as a tracepoint's argument. Null if the table has no room. */
static __always_inline struct connection *connection_for(void *typed, struct sock *sk)
{
	struct connection *connection = find_connection(sk);

	if (connection || !add_connection((u64)sk, bpf_get_socket_cookie(typed)))
		return connection;
	return find_connection(sk);
}

/* The connection of a socket whose request has been read, and not answered. */
static __always_inline struct connection *unanswered_on(u64 sk)
{
	struct connection *connection = sk ? find_connection((void *)sk) : NULL;

	return connection && connection->request_arrived && is_alive(connection) ? connection
										 : NULL;
}
