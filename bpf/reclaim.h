/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reports reclaim and compaction. A thread runs for much of that time, so sleeps would miss it. */
#pragma once

#include "cgroup_limits.h"

/*
 * The kernel's PAGE_ALLOC_COSTLY_ORDER. Above it, reclaim is for contiguous pages, not for a
 * shortage.
 */
#define COSTLY_ORDER 3

static __always_inline int begin_reclaim(enum hold_kind hold, bool for_cgroup)
{
	struct task_struct *task = (void *)bpf_get_current_task();
	u64 state = for_cgroup ? full_cgroup((u64)task) : 0;

	/*
	 * The task is at no limit, so it is shrinking a cgroup on purpose: by memory.reclaim, or by
	 * lowering a limit.
	 */
	if (for_cgroup && !state && settings.with.memory)
		return 0;
	introduce_by_address(task);
	stop_summing(FETCH(task, pid));
	return report_hold(FETCH(task, pid), hold, state ? introduce_cgroup(state) : 0);
}

static __always_inline int end_reclaim(void)
{
	return report_hold(bpf_get_current_pid_tgid(), HOLD_NONE, 0);
}

/* Programs are attached in this order, so that no end is missed. */
SEC("tp_btf/mm_vmscan_direct_reclaim_end")
int reclaim_end(u64 *ctx)
{
	return end_reclaim();
}

SEC("tp_btf/mm_vmscan_direct_reclaim_begin")
int reclaim_begin(u64 *ctx)
{
	return begin_reclaim((int)ctx[0] > COSTLY_ORDER ? HOLD_COMPACTION : HOLD_RECLAIM, false);
}

SEC("tp_btf/mm_vmscan_memcg_reclaim_end")
int cgroup_reclaim_end(u64 *ctx)
{
	return end_reclaim();
}

SEC("tp_btf/mm_vmscan_memcg_reclaim_begin")
int cgroup_reclaim_begin(u64 *ctx)
{
	return begin_reclaim(HOLD_RECLAIM, true);
}

SEC("tp_btf/mm_compaction_end")
int compaction_end(u64 *ctx)
{
	return end_reclaim();
}

SEC("tp_btf/mm_compaction_begin")
int compaction_begin(u64 *ctx)
{
	return begin_reclaim(HOLD_COMPACTION, false);
}
