/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Finds the task or the cgroup for which a kernel thread submits a bio. No tracepoint fires before
 * a cgroup's throttle queues a bio for a worker, and btrfs hands some bios to workers too. But a
 * bio keeps its cgroup, and a direct I/O bio leads to the task that waits for its completion.
 */
#pragma once

#include "cgroups.h"
#include "async_contexts.h"
#include "end_io.h"

struct requester {
	u64 task;
	u64 context;
};

static __always_inline struct task_struct *first_waiter(struct completion *completion)
{
	struct list_head *first = FETCH(completion, wait.task_list.next);

	if (first == &completion->wait.task_list)
		return NULL;
	return FETCH(CONTAINER(first, struct swait_queue, task_list), task);
}

/* libaio records no thread, but its ring is mapped by its process, and by that process's forks. */
static __always_inline void aio_requester(struct aio_kiocb *iocb, struct requester *found)
{
	struct kioctx *context = FETCH(iocb, ki_ctx);
	struct rb_node *mapped =
		FETCH(FETCH(FETCH(context, aio_ring_file), f_mapping), i_mmap.rb_root.rb_node);
	struct task_struct *task;

	if (!mapped || FETCH(mapped, rb_left) || FETCH(mapped, rb_right))
		return;
	task = FETCH(FETCH(CONTAINER(mapped, struct vm_area_struct, shared.rb), vm_mm), owner);
	*found = (struct requester){ (u64)task,
				     aio_context(FETCH(task, tgid), FETCH(context, user_id)) };
}

static __always_inline void ring_requester(struct io_kiocb *request, struct requester *found)
{
	struct task_struct *task;

	if (bpf_core_field_exists(struct io_kiocb___before_6_13, task))
		task = FETCH((struct io_kiocb___before_6_13 *)request, task);
	else
		task = FETCH(FETCH(request, tctx), task);
	*found = (struct requester){ (u64)task,
				     ring_context(FETCH(task, tgid), FETCH(request, ctx)) };
}

/* Both libaio and io_uring keep a struct kiocb at the start of their own request. */
__noinline int async_requester(u64 iocb, struct requester *found)
{
	enum function_role role;

	if (!settings.with.deferred || !found)
		return 0;
	role = role_at((u64)FETCH((struct kiocb *)iocb, ki_complete));
	if (role == ROLE_URING && bpf_core_type_exists(struct io_ring_ctx))
		ring_requester((void *)iocb, found);
	else if (role == ROLE_AIO && bpf_core_type_exists(struct aio_kiocb) &&
		 bpf_core_field_exists(struct mm_struct, owner))
		aio_requester((void *)iocb, found);
	return 0;
}

__noinline int find_requester(u64 bio, struct requester *found)
{
	struct task_struct *waiter = NULL;
	struct end_io end_io = {};
	struct kiocb *iocb = NULL;

	if (!settings.with.deferred || !found)
		return 0;
	find_end_io(bio, &end_io);
	if (end_io.role == ROLE_BIO_WAIT) {
		waiter = first_waiter((void *)end_io.private);
	} else if (end_io.role == ROLE_DEVICE_DIRECT) {
		struct blkdev_dio *dio =
			(void *)end_io.private ?: CONTAINER(end_io.bio, struct blkdev_dio, bio);

		if (FETCH(dio, flags) & DIO_IS_SYNC)
			waiter = FETCH(dio, waiter);
		else
			iocb = FETCH(dio, iocb);
	} else if (end_io.role == ROLE_LEGACY_DIRECT && bpf_core_type_exists(struct dio)) {
		iocb = FETCH((struct dio *)end_io.private, iocb);
		waiter = FETCH((struct dio *)end_io.private, waiter);
	} else if (settings.with.direct_files &&
		   (end_io.role == ROLE_IOMAP_DIRECT || end_io.role == ROLE_IOMAP_SIMPLE)) {
		iocb = iomap_iocb(&end_io);
		if (end_io.role == ROLE_IOMAP_DIRECT)
			waiter = FETCH((struct iomap_dio *)end_io.private, submit.waiter);
	}
	/* The thread that began an asynchronous request may have gone. */
	if (iocb && FETCH(iocb, ki_complete))
		return async_requester((u64)iocb, found);
	found->task = (u64)waiter;
	return 0;
}

/* The id of the cgroup that a bio is for, unless that is the current kernel thread's own; or 0. */
__noinline u64 foreign_cgroup(u64 bio)
{
	struct task_struct *task = (void *)bpf_get_current_task();
	struct cgroup_subsys_state *state;
	struct blkcg *group;

	if (!settings.with.deferred || !settings.with.cgroups ||
	    !bpf_core_field_exists(struct bio, bi_blkg))
		return 0;
	group = FETCH(FETCH((struct bio *)bio, bi_blkg), blkcg);
	state = &group->css;
	/* A loop device's worker adopts a cgroup, but its I/O stays its own. */
	if (!group || state == CONTROLLER(FETCH(task, cgroups), io) ||
	    state == FETCH((struct kthread *)FETCH(task, worker_private), blkcg_css))
		return 0;
	return introduce_cgroup((u64)state);
}

/*
 * Replaces the kernel thread in `start` with the requester or, failing that, reports the cgroup
 * that the kernel thread works for.
 */
__noinline int credit_requester(u64 bio, struct start_record *start)
{
	struct requester found = {};
	struct task_struct *task;
	u64 cgroup;

	if (!settings.with.deferred || !start)
		return 0;
	find_requester(bio, &found);
	task = (void *)found.task;
	if (task && introduce_by_address(task)) {
		start->tid = FETCH(task, pid);
		if (found.context) {
			report_works_for(start->tid, found.context);
			start->flags |= START_FOR_CONTEXT;
		}
	} else if ((cgroup = foreign_cgroup(bio))) {
		report_works_for(start->tid, cgroup);
		start->flags |= START_FOR_CGROUP;
	}
	return 0;
}
