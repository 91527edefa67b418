/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Finds who ends each sleep. Only sched_waking is sure to run in the waker's context, and it can
 * fire before the sleep's own switch. So it leaves a note, which is copied into the record of the
 * wake-up.
 */
#pragma once

#include "waits.h"

/* Whether a socket is woken by a packet that the current task is sending within the machine. */
__noinline int is_own_packet(struct frames *frames)
{
	enum function_role expected = ROLE_SOCKET_WAKE;

	for (int i = 0; frames && i < DEEP_FRAMES; i++) {
		if (role_in(frames->addresses[i]) == expected && expected++ == ROLE_OWN_SOFTIRQ)
			return true;
	}
	return false;
}

/*
 * False in an interrupt, whose current task is a bystander. An interrupt of kernel code runs on a
 * stack of its own, and an interrupt of user code finds the task in no system call.
 */
static __always_inline bool is_task_context(void *ctx, struct task_struct *task)
{
	struct pt_regs *regs = regs_of(task);
	bool is_program = !(LOAD(task, flags) & (PF_KTHREAD | PF_IO_WORKER));
	u64 here = address_of(ctx);
	struct frames *frames;
	enum call_args args;

	if (here >= (u64)READ(task, stack) && here < address_of(regs))
		return !is_program || REGS_CALL(regs) != -1;
	args = args_of(regs);
	if (!is_program || (args != ARGS_SEND && args != ARGS_WRITE && args != ARGS_CLOSE &&
			    args != ARGS_SENDFILE))
		return false;
	frames = frames_for(FRAMES_OF_WAKER);
	return frames && bpf_get_stack(ctx, frames, sizeof(*frames), 0) > 0 &&
	       is_own_packet(frames);
}

/* A signal or a stop is already pending when its thread is woken for it. */
static __always_inline bool is_signalled(struct task_struct *task)
{
	u64 pending = peek((u64)&task->pending.signal) |
		      peek((u64)&READ(task, signal)->shared_pending.signal);

	return pending & ~peek((u64)&task->blocked) || READ(task, jobctl) & JOBCTL_PENDING;
}

static __always_inline enum wake_kind kind_of_wake(struct task_struct *waker,
						   struct task_struct *task, u32 tid)
{
	struct pt_regs *regs = regs_of(waker);

	if (LOAD(waker, flags) & PF_EXITING || is_signalled(task) || lacks_answer(tid))
		return WAKE_NO_ANSWER;
	return args_of(regs) == ARGS_FUTEX && (u32)REGS_ARG2(regs) > 1 ? WAKE_BROADCAST
								       : WAKE_PLAIN;
}

SEC("tp_btf/sched_waking")
int task_waking(u64 *ctx)
{
	struct task_struct *waker, *task = (void *)ctx[0];
	u32 tid = LOAD(task, pid);
	struct thread_notes *notes = notes_of(tid);

	if (!notes)
		return 0;
	notes->waking = 0;
	if (settings.with.sums && sleeps_briefly(tid))
		return 0;
	waker = bpf_get_current_task_btf();
	if (!is_task_context(ctx, waker))
		return 0;
	notes->wake_kind = kind_of_wake(waker, (void *)address_of(task), tid);
	notes->waking = note_about(tid, LOAD(waker, pid));
	return 0;
}

/* Returns the thread that is waking this one, or 0, and sets `how`. This clears the note. */
static __always_inline u32 take_waker(u32 tid, u32 *how)
{
	struct thread_notes *notes = notes_of(tid);
	u32 waker = notes ? noted(notes->waking, tid) : 0;

	if (notes && waker) {
		notes->waking = 0;
		*how = notes->wake_kind;
	}
	return waker;
}
