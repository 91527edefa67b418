/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Times each reply, from the arrival of data on an accepted connection to the next send on it. No
 * payload is read. The arrival counts only once its data has been read: on loopback the next
 * request can arrive before the tracepoint of the last reply.
 */
#pragma once

#include "connections.h"

/* A process's fast replies are summed, except for one in each period of this many nanoseconds. */
#define SINGLE_PERIOD 10000000
#define SINGLE_LINES 1024
#define ROW_WAYS 4
#define OPENERS 4096
/* A process counts as a server for this long after it read another process's request. */
#define SERVING_NS 2000000000

/* The collector sets its size. */
MAPPED_ARRAY(reply_rows, struct reply_row, 1);

/* When a fast reply last had a record, for the processes whose ids agree modulo SINGLE_LINES. */
static u64 last_single[SINGLE_LINES];

/* Each is a key made of a connection and the process that last sent on its opening end. */
static u32 openers[OPENERS];

/*
 * Indexed as last_single: roughly when a process last read another's request, and the last two
 * connections on which it did. Either may turn out to be the process's own, since a read can come
 * before the send's tracepoint.
 */
static struct outside_request {
	u64 time;
	u32 key, earlier;
} last_outside_request[SINGLE_LINES];

static __always_inline bool is_own(u32 key)
{
	return openers[key % OPENERS] == key;
}

static __always_inline u32 opener_key(struct sock *sk, bool is_opening_end, u32 tgid)
{
	u32 own, other;

	if (is_unix(sk))
		return to_key(is_opening_end ? (u64)unix_peer(sk) : (u64)sk, tgid);
	own = COMMON(sk, num);
	other = __builtin_bswap16(COMMON(sk, dport));
	return to_key(is_opening_end ? other << 16 | own : own << 16 | other, tgid);
}

/*
 * Whether a process has sent itself this request while it serves others, as a gateway in front of
 * its own API does. That time is already counted in its clients' requests.
 */
static __always_inline bool is_inner_call(struct sock *sk, u32 tgid, u64 now)
{
	struct outside_request *outside_request = &last_outside_request[tgid % SINGLE_LINES];
	u32 key = opener_key(sk, false, tgid);

	if (is_own(key))
		return now - outside_request->time < SERVING_NS &&
		       (!is_own(outside_request->key) ||
			(outside_request->earlier && !is_own(outside_request->earlier)));
	if (now - outside_request->time > SINGLE_PERIOD)
		*outside_request = (struct outside_request){ now, key, outside_request->key };
	return false;
}

/* Returns false if no row is free for the reply. */
static __always_inline bool sum_reply(u32 tgid, u64 latency)
{
	u64 exponent = log2_of(latency),
	    key = (u64)tgid << 24 | bpf_get_smp_processor_id() << 8 | exponent;

	if (exponent < REPLY_BIN_BITS)
		return false;
	for (u32 way = 0; way < ROW_WAYS; way++) {
		u32 index = (mix(key, 0) + way) % REPLY_ROWS;
		struct reply_row *row = bpf_map_lookup_elem(&reply_rows, &index);

		if (!row || (row->key != key &&
			     (row->key || __sync_val_compare_and_swap(&row->key, 0, key))))
			continue;
		/* The collector may read and zero these at any time. */
		__sync_fetch_and_add(&row->time, latency);
		if (latency > row->max)
			row->max = latency;
		__sync_fetch_and_add(&row->bins[(latency >> (exponent - REPLY_BIN_BITS)) %
						(1 << REPLY_BIN_BITS)],
				     1);
		return true;
	}
	return false;
}

/* Whether the current task has just read an answer that took most of the time since `read`. */
static __always_inline bool is_relaying(u64 read, u64 now)
{
	struct socket_user *socket_user = socket_user_of(bpf_get_current_pid_tgid(), false);

	return socket_user && socket_user->last_asked >= read &&
	       socket_user->last_answered - socket_user->last_asked >= (now - read) / 2;
}

/*
 * Reports that the current task has answered a request that `arrived` then or, if that is 0, that
 * the connection is a one-way stream.
 */
__noinline int report_reply(struct connection *connection, u64 arrived, u64 now)
{
	u32 address, key, flags = arrived ? 0 : REPLY_ONE_WAY;
	struct slot slot;

	if (!settings.with.replies || !connection)
		return 0;
	introduce_by_address((void *)bpf_get_current_task());
	address = introduce_address(connection->sock, false);
	key = end_key(connection->sock, false);
	if (connection->is_watched || is_watched_socket((void *)connection->sock))
		flags |= REPLY_WATCHED;
	if (is_relaying(connection->request_read, now))
		flags |= REPLY_RELAYED;
	slot = claim();
	if (!slot.record) {
		count_loss(LOSS_REPLIES);
		return 0;
	}
	slot.record->reply.flags = flags;
	slot.record->reply.tid = bpf_get_current_pid_tgid();
	slot.record->reply.reader = connection->reader;
	slot.record->reply.address = address;
	slot.record->reply.connection = key;
	/*
	 * Measured to the record's own time, so that the collector can work out the arrival
	 * exactly.
	 */
	slot.record->reply.latency = slot.record->any.time - arrived;
	slot.record->reply.unread = least(connection->request_read, now) - arrived;
	commit(slot, RECORD_REPLY);
	return 0;
}

/* Ends the open request: the current task has sent on an accepted socket, or found it full. */
static __always_inline void end_request(struct sock *sk, u32 tgid)
{
	struct connection *connection = find_connection(sk);
	u64 *single = &last_single[tgid % SINGLE_LINES], arrived, now;

	if (!connection || !(arrived = connection->request_arrived))
		return;
	connection->request_arrived = 0;
	connection->arrivals = 0;
	now = bpf_ktime_get_ns();
	if (now - arrived < settings.summed_below) {
		if (now - *single < SINGLE_PERIOD && sum_reply(tgid, now - arrived))
			return;
		*single = now;
	}
	report_reply(connection, arrived, now);
}

SEC("tp_btf/sk_data_ready")
int data_arrived(u64 *ctx)
{
	struct sock *sk = (void *)address_of((void *)ctx[0]);
	struct connection *connection;
	u32 packets;

	/* A reader on another CPU can take a Unix socket's data before this fires. */
	if (side_of_argument((void *)ctx[0]) != SIDE_ACCEPTED || !(packets = unread_packets(sk)))
		return 0;
	if (!(connection = connection_for((void *)ctx[0], sk)))
		count_loss(LOSS_REPLIES);
	else if (!connection->arrived || (packets == 1 && is_unix(sk)))
		connection->arrived = bpf_ktime_get_ns();
	return 0;
}

/* A request that comes in parts counts from the last: until then, the server waits for the client.
 */
static __always_inline void begin_request(struct connection *connection, struct sock *sk, u32 tid,
					  u64 now)
{
	u64 arrived = connection->arrived;

	if (arrived || !connection->request_arrived || !connection->has_more) {
		connection->arrived = 0;
		connection->request_read = now;
		connection->request_arrived = arrived ? least(arrived, now) : now;
		connection->is_watched = false;
		if (!is_one_way(connection) && ++connection->arrivals == ONE_WAY_ARRIVALS)
			report_reply(connection, 0, now);
	}
	connection->has_more = unread_packets(sk) > 0;
	connection->reader = tid;
}

SEC("tp_btf/sock_recv_length")
int data_read(u64 *ctx)
{
	struct connection *connection;
	struct socket_user *socket_user;
	struct sock *sk;
	enum side side;
	u64 ids;

	if ((s32)ctx[1] <= 0 || ctx[2] & (MSG_PEEK | MSG_ERRQUEUE))
		return 0;
	sk = (void *)address_of((void *)ctx[0]);
	if ((side = side_of_argument((void *)ctx[0])) == SIDE_NONE)
		return 0;
	ids = bpf_get_current_pid_tgid();
	if (!(socket_user = socket_user_of(ids, side == SIDE_ACCEPTED)))
		return 0;
	if (side == SIDE_ACCEPTED) {
		u64 now = bpf_ktime_get_ns();

		connection = connection_for((void *)ctx[0], sk);
		if (!is_inner_call(sk, ids >> 32, now)) {
			socket_user->serving = (u64)sk;
			if (connection)
				begin_request(connection, sk, ids, now);
		} else if (connection) {
			connection->arrived = 0;
		}
		return 0;
	}
	if (socket_user->asked == (u64)sk)
		socket_user->asked = 0;
	if (socket_user->serving && (connection = find_connection(sk))) {
		socket_user->last_asked = connection->request_read;
		socket_user->last_answered = bpf_ktime_get_ns();
	}
	return 0;
}

SEC("tp_btf/sock_send_length")
int data_sent(u64 *ctx)
{
	struct connection *connection;
	struct socket_user *socket_user;
	struct sock *sk;
	enum side side;
	u64 ids;
	u32 key;

	if ((s32)ctx[1] <= 0)
		return 0;
	sk = (void *)address_of((void *)ctx[0]);
	if ((side = side_of_argument((void *)ctx[0])) == SIDE_NONE)
		return 0;
	ids = bpf_get_current_pid_tgid();
	if (side == SIDE_ACCEPTED) {
		end_request(sk, ids >> 32);
		return 0;
	}
	key = opener_key(sk, true, ids >> 32);
	if (!is_own(key))
		openers[key % OPENERS] = key;
	if (!(socket_user = socket_user_of(ids, true)))
		return 0;
	socket_user->asked = (u64)sk;
	socket_user->asked_for = socket_user->serving;
	socket_user->read_before = READ((struct tcp_sock *)sk, copied_seq);
	socket_user->sleeps = 0;
	if (socket_user->serving && (connection = connection_for((void *)ctx[0], sk)))
		connection->request_read = bpf_ktime_get_ns();
	return 0;
}
