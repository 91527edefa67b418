/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* One object holds every program. The collector loads only those that a run needs. */

#include "block.h"
#include "calls.h"
#include "dirty.h"
#include "reclaim.h"
#include "replies.h"
#include "sched.h"
#include "survey.h"
#include "survey_sockets.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* Types reach the generated skeleton only through a variable. */
struct wire_types {
	enum record_kind record_kind;
	enum op op;
	enum origin origin;
	enum start_flag start_flag;
	enum sleep_kind sleep;
	enum wait_mark mark;
	enum awaits_mark awaits_mark;
	enum wake_kind wake_kind;
	enum reply_flag reply_flag;
	enum hold_kind hold;
	enum complete_flag complete_flag;
	enum switch_flag switch_flag;
	enum call_flag call_flag;
	enum limit limit;
	enum loss loss;
	enum function_role function_role;
	enum call_args call_args;
	enum task_state task_state;
	enum totals_part totals_part;
	enum stamp_bits stamp_bits;
	struct summed_thread_record summed_thread_record;
	struct pending_record pending_record;
	struct thread_record thread_record;
	struct cgroup_record cgroup_record;
	struct disk_record disk_record;
	struct file_record file_record;
	struct completion_only_record completion_only_record;
	struct address_record address_record;
	struct maps_record maps_record;
	struct stack_record stack_record;
	struct frames_record frames_record;
	struct task_record task_record;
} wire_types;
