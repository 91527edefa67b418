/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Programs that the collector runs itself, to learn what is already in progress: at the start,
 * after a gap, and periodically with --light.
 */
#pragma once

#include "sched.h"
#include "request_totals.h"

/* Runs on each CPU in turn, and reports the task that it interrupted. */
SEC("raw_tp")
int survey_cpu(void *ctx)
{
	u32 tid = bpf_get_current_pid_tgid();
	struct slot slot;

	if (settings.with.sums && is_cpu_summed())
		return 0;
	slot = claim();
	if (slot.record) {
		slot.record->cpu.running_tid = tid;
		commit(slot, RECORD_CPU);
	}
	return 0;
}

static __always_inline u32 cpu_of(struct task_struct *task)
{
	if (bpf_core_field_exists(struct task_struct___before_5_16, cpu))
		return LOAD((struct task_struct___before_5_16 *)task, cpu);
	return LOAD(task, thread_info.cpu);
}

/* Notes what a task is doing, and opens its wait if it is in one. */
static __always_inline void survey_activity(struct task_struct *task, struct task_record *record)
{
	u32 state = LOAD(task, __state);

	if (LOAD(task, on_cpu))
		record->state = TASK_IS_RUNNING;
	else if (!state)
		record->state = TASK_IS_RUNNABLE;
	else if (!(state & TASK_DEAD))
		record->sleep = sleep_of(task, state);
	if (record->sleep != SLEEP_NONE || (settings.with.sched && record->state != TASK_IS_ASLEEP))
		introduce_guarded(task);
	if (record->sleep != SLEEP_NONE)
		gather_facts(NULL, task, record->sleep, state, &record->facts);
	if (settings.with.async_waits && record->sleep == SLEEP_ASYNC)
		record->context = context_of_call(task);
	record->header.time = bpf_ktime_get_ns();
	if (record->sleep != SLEEP_NONE)
		record->wait_unseen =
			record->sleep == SLEEP_INTERRUPTIBLE || open_wait(LOAD(task, pid));
	/*
	 * If the task has changed state since, its events are right and this must not overrule
	 * them.
	 */
	barrier();
	if (LOAD(task, __state) != state ||
	    !LOAD(task, on_cpu) != (record->state != TASK_IS_RUNNING)) {
		record->state = TASK_IS_ASLEEP;
		record->sleep = SLEEP_NONE;
	}
	record->cpu = cpu_of(task);
}

SEC("iter/task")
int survey_tasks(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task, *leader;
	struct task_record record = {};

	if (!task)
		return 0;
	leader = LOAD_ONCE(DISTRUST(task_struct, task)->group_leader);
	if (settings.with.ancestry) {
		struct task_struct *parent = LOAD_ONCE(leader->real_parent);

		record.parent_born = LOAD(parent->group_leader, start_time);
		record.parent_tgid = LOAD(parent, tgid);
	}
	record.process_alive = LOAD(leader->signal, live.counter) > 0;
	if (settings.with.earlier_waits && !is_summed(LOAD(task, pid)))
		survey_activity(task, &record);
	record.header.tid = LOAD(task, pid);
	record.born = LOAD(task, start_time);
	record.process_born = LOAD(leader, start_time);
	record.tgid = LOAD(task, tgid);
	record.local_pid = local_id(address_of(leader));
	bpf_seq_write(ctx->meta->seq, &record, sizeof(record));
	return 0;
}

/* The results, which the collector reads. */
struct found_request found_requests[SURVEYED_TAGS];
u32 found_count;
u8 symbol[NAME_BYTES];

__noinline int survey_request(u64 address, u64 queue, u32 tag, u32 sequence)
{
	struct request *rq = (void *)address;
	u32 flags = FETCH(rq, cmd_flags), cgroup = 0;
	u64 now, index, state;
	struct block_device *part = FETCH(rq, part);
	bool flush = op_of(flags) == OP_FLUSH;
	struct found_request *record;

	/* A tag's entry stays behind when its request ends. */
	if ((u64)FETCH(rq, q) != queue || FETCH(rq, tag) != tag)
		return 0;
	if (FETCH(rq, state) == MQ_RQ_IDLE || is_passthrough(flags) || !(flush || FETCH(rq, bio)))
		return 0;
	if (settings.light && (state = cgroup_of_request(rq)))
		cgroup = introduce_cgroup(state);
	now = bpf_ktime_get_ns();
	index = *(volatile u32 *)&found_count;
	barrier_var(index);
	if (index >= SURVEYED_TAGS)
		return 0;
	record = &found_requests[index];
	record->time = now;
	record->address = address;
	record->sector = FETCH(rq, __sector);
	record->device_age = age_since(FETCH(rq, io_start_time_ns), now);
	record->disk = sequence << 8 | PARTITION_OF(FETCH, part);
	record->bytes = FETCH(rq, __data_len);
	record->age = part || flush ? age_since(FETCH(rq, start_time_ns), now) : 0;
	record->op = op_of(flags);
	record->cgroup = cgroup;
	found_count = index + 1;
	return 0;
}

/*
 * Finds requests on a device. The arguments are a descriptor of the disk's folder in sysfs, a
 * hardware queue, and the first tag to look at. It returns the queue's number of tags, or -1 if
 * there is no such queue.
 */
SEC("raw_tp")
int survey_requests(u64 *ctx)
{
	struct file *file = file_at(bpf_get_current_task_btf()->files, ctx[0]);
	struct kernfs_node *node = FETCH(FETCH(file, f_inode), i_private);
	struct block_device *device =
		FETCH(node, priv) - bpf_core_field_offset(struct block_device, bd_device);
	struct gendisk *disk = FETCH(device, bd_disk);
	struct request_queue *queue = FETCH(disk, queue);
	struct blk_mq_tag_set *set = FETCH(queue, tag_set);
	u32 sequence = FETCH(disk, diskseq) & 0xffffff, first = ctx[2], count;
	struct blk_mq_tags *tags;
	u64 requests;

	found_count = 0;
	if (FETCH(disk, part0) != device || ctx[1] >= FETCH(set, nr_hw_queues))
		return -1;
	if (known_disks[sequence % KNOWN_DISKS] != sequence)
		announce_disk((u64)disk, sequence);
	tags = (void *)peek((u64)FETCH(set, tags) + ctx[1] * sizeof(void *));
	count = FETCH(tags, nr_tags);
	requests = (u64)FETCH(tags, rqs);
	for (u32 i = 0; i < SURVEYED_TAGS && first + i < count; i++)
		survey_request(peek(requests + (first + i) * sizeof(void *)), (u64)queue, first + i,
			       sequence);
	return count;
}

/*
 * Whether the request at an address is still on its device or, if the second argument is 0, still
 * in use.
 */
SEC("raw_tp")
int survey_presence(u64 *ctx)
{
	struct request *rq = (void *)ctx[0];

	if (ctx[1])
		return FETCH(rq, state) != MQ_RQ_IDLE;
	if (bpf_core_field_exists(struct request___before_5_17, ref.refs.counter))
		return FETCH((struct request___before_5_17 *)rq, ref.refs.counter) != 0;
	return FETCH(rq, ref.counter) != 0;
}

/* Names the kernel function at an address. */
SEC("raw_tp")
int survey_symbol(u64 *ctx)
{
	u64 address = ctx[0];

	return bpf_snprintf((char *)symbol, sizeof(symbol), "%ps", &address, sizeof(address));
}
