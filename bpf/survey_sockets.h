/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Programs that the collector runs itself, to find unanswered requests on sockets, and the
 * processes that own those sockets.
 */
#pragma once

#include "interruptible_sleeps.h"

/* By the key of a socket or a pipe. The collector inserts the keys whose owners it wants. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, WANTED_OWNERS);
	__type(key, u32);
	__type(value, struct owner);
} owners SEC(".maps");

struct connection_survey {
	/* Only requests that arrived by this time are of interest. */
	u64 before;
	u64 found;
	u64 first;
};

static long survey_connection(u32 step, struct connection_survey *survey)
{
	u32 index = survey->first + step;
	struct connection *connection = bpf_map_lookup_elem(&connections, &index);
	struct sock *sk;
	u64 since;

	if (!connection)
		return 1;
	since = connection->request_arrived ?: connection->arrived;
	if (connection->is_open)
		connection->is_open = false;
	if (!since || since > survey->before || is_one_way(connection) || !is_alive(connection))
		return 0;
	sk = (void *)connection->sock;
	/* splice takes data with no tracepoint. */
	if (!connection->request_arrived && !unread_packets(sk)) {
		__sync_val_compare_and_swap(&connection->arrived, since, 0);
		return 0;
	}
	if (connection->request_arrived && is_watched_socket(sk))
		connection->is_watched = true;
	/* A client that has closed its end has most likely given up. */
	if (COMMON(sk, state) != TCP_ESTABLISHED)
		return 0;
	connection->address = introduce_address((u64)sk, false);
	connection->key = end_key((u64)sk, false);
	connection->owner_key = READ(sk, sk_socket) ? connection->key : listener_key(sk);
	connection->is_open = true;
	survey->found++;
	return 0;
}

/*
 * Marks the connections whose requests have been open since a time, and counts them. The arguments
 * are that time, and the first of the SURVEYED_CONNECTIONS entries to look at.
 */
SEC("raw_tp")
int survey_connections(u64 *ctx)
{
	struct connection_survey survey = { .before = ctx[0], .first = ctx[1] };

	bpf_loop(SURVEYED_CONNECTIONS, survey_connection, &survey, 0);
	return survey.found;
}

static __always_inline u32 key_of_end(struct file *file)
{
	struct sock *sk = socket_of(file);

	if (is_type(READ(file, f_inode), S_IFIFO))
		return READ(file, f_mode) & FMODE_READ ? pipe_key(READ(file, f_inode)) : 0;
	if (!sk || !(is_unix(sk) || IS_TCP(READ, sk)))
		return 0;
	return COMMON(sk, state) == TCP_LISTEN ? listener_key(sk) : end_key((u64)sk, false);
}

/* Looks through all open files for those in `owners`. */
SEC("iter/task_file")
int survey_owners(struct bpf_iter__task_file *ctx)
{
	struct task_struct *task = (void *)address_of(ctx->task);
	u32 key = key_of_end((void *)address_of(ctx->file)), tgid = READ(task, tgid);
	struct owner *owner = key ? bpf_map_lookup_elem(&owners, &key) : NULL;

	if (!owner || owner->tgid == tgid)
		return 0;
	if (owner->tgid)
		owner->is_shared = true;
	else if (introduce_by_address(task))
		owner->tgid = tgid;
	return 0;
}
