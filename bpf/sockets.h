/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reads a socket: which side of its connection it is, its keys and addresses, and who polls it. */
#pragma once

#include "paths.h"

/* At most this many entries of a socket's wait queue are examined. */
#define WATCHERS 4

/* The keys of the addresses that were announced. */
static u32 known_addresses[KNOWN_ADDRESSES];

enum side {
	/* It is neither TCP nor a connected Unix socket, or it is one of a socketpair. */
	SIDE_NONE,
	SIDE_ACCEPTED,
	SIDE_OPENED,
};

#define COMMON(sk, field) READ(sk, __sk_common.skc_##field)

static __always_inline bool is_unix(struct sock *sk)
{
	return bpf_core_type_exists(struct unix_sock) && COMMON(sk, family) == AF_UNIX;
}

/* These two macros take READ or, for a tracepoint's own argument, the quicker LOAD. */
#define IS_TCP(read, sk)                                   \
	((read(sk, __sk_common.skc_family) == AF_INET ||   \
	  read(sk, __sk_common.skc_family) == AF_INET6) && \
	 read(sk, sk_protocol) == IPPROTO_TCP && read(sk, sk_type) == SOCK_STREAM)

/* An accepted socket inherits its listener's backlog. */
#define TCP_SIDE(read, sk)                                             \
	(read(sk, __sk_common.skc_state) == TCP_LISTEN ? SIDE_NONE     \
	 : read(sk, sk_max_ack_backlog)		       ? SIDE_ACCEPTED \
						       : SIDE_OPENED)

static __always_inline struct unix_address *unix_address(struct sock *sk)
{
	return READ((struct unix_sock *)sk, addr);
}

static __always_inline struct sock *unix_peer(struct sock *sk)
{
	return READ((struct unix_sock *)sk, peer);
}

/* An accepted Unix socket shares its listener's address. Any other kind has no side. */
static __always_inline enum side unix_side(struct sock *sk)
{
	struct unix_address *own;
	u16 type;

	if (!is_unix(sk) || COMMON(sk, state) == TCP_LISTEN)
		return SIDE_NONE;
	type = READ(sk, sk_type);
	if (type != SOCK_STREAM && type != SOCK_SEQPACKET)
		return SIDE_NONE;
	own = unix_address(sk);
	if (own && READ(own, refcnt.refs.counter) > 1)
		return SIDE_ACCEPTED;
	if (unix_address(unix_peer(sk)))
		return SIDE_OPENED;
	return own ? SIDE_ACCEPTED : SIDE_NONE;
}

static __always_inline enum side side_of(struct sock *sk)
{
	return IS_TCP(READ, sk) ? TCP_SIDE(READ, sk) : unix_side(sk);
}

static __always_inline enum side side_of_argument(struct sock *sk)
{
	return IS_TCP(LOAD, sk) ? TCP_SIDE(LOAD, sk) : unix_side((void *)address_of(sk));
}

static __always_inline u32 unread_packets(struct sock *sk)
{
	return READ(sk, sk_receive_queue.qlen);
}

static __always_inline u32 to_key(u64 a, u64 b)
{
	return mix(mix(a, 0), b) | 1u << 31;
}

/* A key for one end of a connection. Both ends work out the same key, even across namespaces. */
__noinline int end_key(u64 address, u32 other_end)
{
	struct sock *sk = (void *)address;
	u32 own, other;

	if (!settings.with.backpressure)
		return 0;
	if (is_unix(sk))
		return to_key(other_end ? (u64)unix_peer(sk) : address, 0);
	own = COMMON(sk, num);
	other = __builtin_bswap16(COMMON(sk, dport));
	return to_key(other_end ? other << 16 | own : own << 16 | other,
		      COMMON(sk, rcv_saddr) ^ COMMON(sk, daddr));
}

/* A key that a listener shares with its connections that are not yet accepted. */
static __always_inline u32 listener_key(struct sock *sk)
{
	if (is_unix(sk))
		return to_key((u64)unix_address(sk), 1);
	return to_key((u64)COMMON(sk, net.net), COMMON(sk, num));
}

/* Where the kernel keeps the bytes of an address, and the `number` for its address_record. */
struct address_location {
	u64 bytes;
	u32 length;
	u32 number;
};

static __always_inline struct address_location locate_address(struct sock *sk, bool other_end)
{
	struct sock_common *common = &sk->__sk_common;
	u32 port = other_end ? __builtin_bswap16(COMMON(sk, dport)) : COMMON(sk, num), length;
	u64 own = (u64)&common->skc_rcv_saddr, other = (u64)&common->skc_daddr;
	struct unix_address *name;

	if (is_unix(sk)) {
		name = unix_address(other_end ? unix_peer(sk) : sk);
		length = name ? READ(name, len) - sizeof(u16) : 0;
		return (struct address_location){ (u64)&name->name + sizeof(u16), length, length };
	}
	if (COMMON(sk, family) == AF_INET ||
	    !bpf_core_field_exists(struct sock_common, skc_v6_daddr))
		return (struct address_location){ other_end ? other : own, 4, port };
	own = (u64)&common->skc_v6_rcv_saddr;
	other = (u64)&common->skc_v6_daddr;
	return (struct address_location){ other_end ? other : own, 16, port };
}

__noinline int key_of_bytes(u64 bytes, u32 length, u64 hash)
{
	for (u32 at = 0; at < ADDRESS_BYTES && at < length; at += sizeof(u64)) {
		u32 spare = sizeof(u64) - least(length - at, sizeof(u64));

		hash = mix(hash, peek(bytes + at) << 8 * spare);
	}
	return to_key(hash, length);
}

/* Announces the address of one end if it is new, and returns its key. */
__noinline int introduce_address(u64 sk, u32 other_end)
{
	struct address_record *record;
	struct address_location location;
	u32 key;

	if (!settings.with.backpressure)
		return 0;
	location = locate_address((void *)sk, other_end);
	key = key_of_bytes(location.bytes, location.length, location.number);
	if (known_addresses[key % KNOWN_ADDRESSES] == key ||
	    !(record = shared_reserve(sizeof(*record), RECORD_ADDRESS, 0, LOSS_NAMES)))
		return key;
	record->key = key;
	record->family = COMMON((struct sock *)sk, family);
	record->number = location.number;
	/* The mask is for the verifier: no address is that long. */
	bpf_probe_read_kernel(record->bytes, location.length % ADDRESS_BYTES,
			      (void *)location.bytes);
	shared_submit(record, false);
	known_addresses[key % KNOWN_ADDRESSES] = key;
	return key;
}

static __always_inline struct sock *socket_of(struct file *file)
{
	if (!is_type(READ(file, f_inode), S_IFSOCK))
		return NULL;
	return READ((struct socket *)READ(file, private_data), sk);
}

static __always_inline struct list_head *watchers_of(struct sock *sk)
{
	return &READ(sk, sk_socket)->wq.wait.head;
}

/* Whether a thread sleeps on the socket, or it is in an epoll set. */
static __always_inline bool is_watched_socket(struct sock *sk)
{
	struct list_head *head = watchers_of(sk);

	return READ(sk, sk_socket) && READ(head, next) != head;
}

enum watch {
	WATCH_NONE,
	WATCH_AMONG_OTHERS,
	WATCH_ALONE,
};

/* How the call in which a task sleeps watches a socket. */
__noinline int watch_of(u64 address, struct caller *caller)
{
	struct list_head *head, *link;
	struct file *epoll;

	if (!settings.with.replies || !caller)
		return WATCH_NONE;
	if (caller->args == ARGS_URING)
		return is_watched_socket((void *)address) ? WATCH_AMONG_OTHERS : WATCH_NONE;
	link = head = watchers_of((void *)address);
	epoll = caller->args == ARGS_EPOLL ? (void *)file_of(caller->task, caller->arguments[0])
					   : NULL;
	for (int i = 0; i < WATCHERS && (link = READ(link, next)) && link != head; i++) {
		struct wait_queue_entry *wait = CONTAINER(link, struct wait_queue_entry, entry);
		struct poll_wqueues *private = READ(wait, private);

		if (epoll) {
			if ((void *)READ(READ(CONTAINER(wait, struct eppoll_entry, wait), base),
					 ep) == READ(epoll, private_data))
				return WATCH_AMONG_OTHERS;
		} else if ((u64) private == caller->task) {
			return WATCH_ALONE;
		} else if (private && (u64)READ(private, polling_task) == caller->task) {
			return caller->args == ARGS_POLL && caller->arguments[1] == 1
				       ? WATCH_ALONE
				       : WATCH_AMONG_OTHERS;
		}
	}
	return WATCH_NONE;
}
