/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What --calls keeps for each thread, and the stacks of --stacks. A kernel stack is kept from the
 * longest sleep of a system call. The user stack is copied when the call has proved slow, and is
 * unwound by the collector.
 */
#pragma once

#include "threads.h"

struct call {
	/* When the system call began; 0 outside a traced call. */
	u64 start;
	u64 file;
	u64 source;
	u64 flags;
	/* If task work was pending: when the call returned, with its number and result. */
	u64 returned;
	u32 number;
	u32 result;
	/* The rest is for --stacks. */
	u64 generation;
	u64 asleep_since;
	u64 longest_sleep;
	u64 sleep_stack[KERNEL_FRAMES];
	u64 longest_stack[KERNEL_FRAMES];
};

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct call);
} calls SEC(".maps");

/* Faults have their own budget: their stacks are taken before it is known which will be slow. */
enum budget {
	BUDGET_CALLS,
	BUDGET_FAULTS
};

static struct {
	u64 second;
	u64 spent;
} budgets[2];

static __always_inline bool spend_stack_budget(enum budget budget)
{
	u64 second = bpf_ktime_get_ns() / 1000000000;

	if (budgets[budget].second != second) {
		budgets[budget].second = second;
		budgets[budget].spent = 0;
	}
	return __sync_fetch_and_add(&budgets[budget].spent, 1) < STACKS_PER_SECOND;
}

/* Changes when the process executes a program or maps more code. */
static __always_inline u64 generation_of(struct task_struct *task)
{
	return mix(FETCH(FETCH(task, mm), start_code), FETCH(FETCH(task, mm), exec_vm));
}

/* Asks the collector to read the process's mappings now, while the process is sure to be alive. */
static __always_inline void request_maps(struct task_struct *task, u64 generation)
{
	struct maps_record *record =
		shared_reserve(sizeof(*record), RECORD_MAPS, LOAD(task, pid), LOSS_NAMES);

	if (record) {
		record->generation = generation;
		shared_submit(record, true);
	}
}

/* Copies the current task's user stack. The caller adds the kernel stack, and submits. */
static __always_inline struct stack_record *reserve_stack(struct task_struct *task)
{
	struct pt_regs *regs = (void *)bpf_task_pt_regs(task);
	struct stack_record *record =
		shared_reserve(sizeof(*record), RECORD_STACK, LOAD(task, pid), LOSS_STACKS);
	u64 sp = regs->sp, first = STACK_CHUNK - (sp & (STACK_CHUNK - 1));

	if (!record)
		return NULL;
	record->generation = generation_of(task);
	record->ip = REGS_IP(regs);
	record->sp = sp;
	record->fp = REGS_FP(regs);
	record->lr = REGS_LR(regs);
	record->user_bytes = 0;
	/* Page by page, since a read that passes the end of the stack gives nothing at all. */
	barrier_var(first);
	if (first > STACK_CHUNK || !REGS_NATIVE(regs) ||
	    bpf_probe_read_user(record->user, first, (void *)sp))
		return record;
	for (u64 done = 0; done < STACK_BYTES; done += STACK_CHUNK) {
		record->user_bytes = first + done;
		if (done == STACK_BYTES - STACK_CHUNK ||
		    bpf_probe_read_user(record->user + first + done, STACK_CHUNK,
					(void *)sp + first + done))
			break;
	}
	return record;
}

/* Keeps the stack of the current task, which is about to begin a reported sleep. */
static __always_inline void stack_at_sleep(void *ctx, struct task_struct *task, struct call *call,
					   bool in_fault)
{
	u64 generation = generation_of(task);
	struct stack_record *record;

	if (call && call->generation != generation) {
		call->generation = generation;
		request_maps(task, generation);
	}
	if (call && !in_fault) {
		call->asleep_since = bpf_ktime_get_ns();
		bpf_get_stack(ctx, call->sleep_stack, sizeof(call->sleep_stack), 0);
	} else if (in_fault && spend_stack_budget(BUDGET_FAULTS) &&
		   (record = reserve_stack(task))) {
		bpf_get_stack(ctx, record->kernel, sizeof(record->kernel), 0);
		shared_submit(record, false);
	}
}

/* Called when the task's reported sleep has ended. It keeps the stack of the longest sleep. */
static __always_inline void stack_at_wake(struct task_struct *task)
{
	struct call *call = bpf_task_storage_get(&calls, task, NULL, 0);
	u64 slept;

	if (!call || !call->asleep_since)
		return;
	slept = bpf_ktime_get_ns() - call->asleep_since;
	call->asleep_since = 0;
	if (slept > call->longest_sleep) {
		call->longest_sleep = slept;
		bpf_probe_read_kernel(call->longest_stack, sizeof(call->longest_stack),
				      call->sleep_stack);
	}
}

/* Sends the stacks of the current task's slow system call. True if they were sent. */
static __always_inline bool stack_at_exit(struct task_struct *task, struct call *call)
{
	struct stack_record *record;

	if (!spend_stack_budget(BUDGET_CALLS)) {
		count_loss(LOSS_STACKS);
		return false;
	}
	record = reserve_stack(task);
	if (!record)
		return false;
	/* The task has moved on to another call, so its user stack is not that of the slow call. */
	if (call->flags & CALL_HAS_TASK_WORK)
		record->ip = record->user_bytes = 0;
	record->kernel[0] = 0;
	if (call->longest_sleep)
		bpf_probe_read_kernel(record->kernel, sizeof(record->kernel), call->longest_stack);
	shared_submit(record, true);
	return true;
}
