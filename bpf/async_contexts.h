/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Identifies the contexts of libaio and the rings of io_uring. A sleep on a context is I/O wait
 * only while that same context has requests open, so both sleeps and requests report their context.
 */
#pragma once

#include "files.h"

static __always_inline bool may_wait_async(struct task_struct *task)
{
	struct mm_struct *mm = task->mm;

	if (!mm)
		return false;
	/* A kernel can be built without either. */
	return (bpf_core_type_exists(struct io_ring_ctx) && task->io_uring) ||
	       (bpf_core_type_exists(struct aio_kiocb) && mm->ioctx_table);
}

/* A context of libaio is identified by its process and its address there. */
static __always_inline u64 aio_context(u32 tgid, u64 user_id)
{
	return user_id ^ (u64)tgid << 42 ^ 1;
}

/* A polling thread does not show which ring it serves, so a process's polled rings count as one. */
static __always_inline u64 ring_context(u32 tgid, struct io_ring_ctx *ring)
{
	return !ring || READ(ring, flags) & IORING_SETUP_SQPOLL ? aio_context(tgid, 0) : (u64)ring;
}

static __always_inline u64 ring_at(struct task_struct *task, u32 fd, u32 flags)
{
	struct fdtable *table;
	u64 file;

	if (!bpf_core_type_exists(struct io_ring_ctx))
		return 0;
	if (flags & IORING_ENTER_REGISTERED_RING) {
		file = (u64)&READ(task, io_uring)->registered_rings +
		       fd % IO_RINGFD_REG_MAX * sizeof(void *);
	} else {
		table = READ(READ(task, files), fdt);
		file = (u64)READ(table, fd) + fd * sizeof(void *);
	}
	return ring_context(READ(task, tgid), READ((struct file *)peek(file), private_data));
}

/* The context of the system call that a task is in; 0 for a call that has none. */
static __always_inline u64 context_of_call(struct task_struct *task)
{
	struct pt_regs *regs = regs_of(task);
	enum call_args args = args_of(regs);

	if (args == ARGS_URING)
		return ring_at(task, REGS_ARG0(regs), REGS_ARG3(regs));
	if (args == ARGS_AIO_SUBMIT || args == ARGS_AIO_WAIT)
		return aio_context(LOAD(task, tgid), REGS_ARG0(regs));
	return 0;
}

/* Reports the context for which the current task submits or sleeps. Returns it, or else 0. */
static __always_inline u64 report_context(struct task_struct *task)
{
	struct id_bucket *bucket = bucket_of(LOAD(task, pid));
	struct io_wq_work *work;
	u64 context;

	if (!settings.with.async_waits)
		return 0;
	if (bpf_core_type_exists(struct io_ring_ctx) && LOAD(task, flags) & PF_IO_WORKER) {
		work = READ((struct io_worker *)READ(task, worker_private), cur_work);
		context = ring_context(LOAD(task, tgid),
				       work ? READ(CONTAINER(work, struct io_kiocb, work), ctx)
					    : NULL);
	} else if (!(context = context_of_call(task))) {
		return 0;
	}
	/* This runs for each request, and a function call would cost more than the rest of it. */
	if (bucket && bucket->works_for != context)
		report_works_for(LOAD(task, pid), context);
	return context;
}
