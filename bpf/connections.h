/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The table of connections that have a request open, and what each thread last did on a socket.
 * A connection needs a place only from a request to its reply, so idle ones cost nothing.
 */
#pragma once

#include "sleepers.h"
#include "sockets.h"

/* A connection may lie in any of this many places. */
#define CONNECTION_WAYS 4

/* The collector sets the sizes of these two. */
MAPPED_ARRAY(connections, struct connection, 1);

/* A cache line for the threads whose ids agree in their low SLEEPER_BITS. */
struct talker {
	u32 tid;
	/* How far `asked` had been read, if it is TCP. */
	u32 read_before;
	/* The struct sock from which it last read a request. */
	u64 serving;
	/* The one on which it last sent a question, and what it was serving then. */
	u64 asked;
	u64 asked_for;
	/* If it is a server: when the last answer that it read was asked for, and was read. */
	u64 last_asked;
	u64 last_answered;
	/* Its sleeps for the answer on `asked`, and whether its present sleep is one. */
	u32 sleeps;
	u32 awaits_answer;
	u64 unused;
};

MAPPED_ARRAY(talkers, struct talker, 1);

/* Null unless that thread was the last of its line to use a socket. `takes` makes it so. */
static __always_inline struct talker *talker_of(u32 tid, bool takes)
{
	u32 index = tid % (1 << SLEEPER_BITS);
	struct talker *talker = bpf_map_lookup_elem(&talkers, &index);

	if (!talker || talker->tid == tid)
		return talker;
	if (!takes)
		return NULL;
	*talker = (struct talker){ .tid = tid };
	return talker;
}

static __always_inline struct connection *place_for(struct sock *sk, u32 way)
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
		struct connection *connection = place_for(sk, way);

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
	/* The place holds an earlier socket at the same address, which would hide the new one. */
	CLAIM_STALE,
	CLAIM_FREE,
	CLAIM_IDLE,
	/* The server has set its request aside, so it is most likely no question. */
	CLAIM_SET_ASIDE,
	CLAIM_OPEN,
};

static __always_inline enum claim claim_on(const struct connection *held, u64 sk)
{
	if (held->sock == sk)
		return CLAIM_STALE;
	if (!held->sock || !is_alive(held))
		return CLAIM_FREE;
	if (held->arrived)
		return CLAIM_OPEN;
	if (!held->request_arrived)
		return CLAIM_IDLE;
	return held->is_watched || is_one_way(held) ? CLAIM_SET_ASIDE : CLAIM_OPEN;
}

/* Takes the place with the weakest claim on it. False if every one has a request open. */
__noinline int add_connection(u64 sk, u64 cookie)
{
	enum claim weakest = CLAIM_OPEN;
	struct connection *place;
	u32 chosen = 0;
	u64 before;

	if (!settings.with.replies)
		return false;
	for (u32 way = 0; way < CONNECTION_WAYS; way++) {
		enum claim claim =
			(place = place_for((void *)sk, way)) ? claim_on(place, sk) : CLAIM_OPEN;

		if (claim < weakest) {
			weakest = claim;
			chosen = way;
		}
	}
	if (weakest == CLAIM_OPEN || !(place = place_for((void *)sk, chosen)))
		return false;
	if (weakest == CLAIM_SET_ASIDE)
		count_loss(LOSS_REPLIES);
	before = place->sock;
	if (__sync_val_compare_and_swap(&place->sock, before, sk) != before)
		return false;
	*place = (struct connection){ .sock = sk, .cookie = cookie };
	return true;
}

/* `typed` is a tracepoint's argument. Null if there is no room. */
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
