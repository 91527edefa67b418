//! Chooses the frames of a stack that are worth a place under a marker.

use super::line::{INDENT, Page, Tone};
use crate::model::{Frame, Stack, only_sleeps};

const USER_FRAMES: usize = 6;
const KERNEL_FRAMES: usize = 10;
/// From these outward, a kernel stack says only that there was a system call or a fault.
const ENTRIES: [&str; 8] = [
    "x64_sys_",
    "arm64_sys_",
    "do_sys_",
    "se_sys_",
    "ksys_",
    "do_syscall",
    "do_user_addr_fault",
    "do_page_fault",
];

/// Leaves out the runtime's wrappers around the system call, and its start-up code.
pub fn write(page: &mut Page, stack: &Stack) {
    let starts = |frame: &Frame| function(frame).starts_with("__libc_start");
    let user = stack.user.split(starts).next().unwrap_or_default();
    let first = user.iter().position(|frame| !is_runtime(frame)).unwrap_or(0);
    let last = user.iter().rposition(|frame| !is_runtime(frame));
    let user = &user[first..last.map_or(user.len(), |last| last + 1)];
    // Of a long run of library frames, only the function that the program called is kept.
    let in_library =
        |frame: &Frame| base_name(frame.module.as_deref().unwrap_or_default()).contains(".so");
    let program =
        user.iter().position(|frame| !in_library(frame)).filter(|&depth| depth >= USER_FRAMES / 2);
    let entry = program.map(|depth| ["…".into(), function(&user[depth - 1])]);
    let user = &user[program.unwrap_or(0)..];
    if let Some((innermost, callers)) = user.split_first() {
        let callers = callers.iter().take(USER_FRAMES - 1).map(function);
        let more = (user.len() > USER_FRAMES || stack.truncated).then(|| "…".into());
        let names =
            entry.into_iter().flatten().chain([located(innermost)]).chain(callers).chain(more);
        page.flow(format!("{INDENT}at "), " ← ", names);
    }
    let kernel =
        Vec::from_iter(explaining(&stack.kernel).into_iter().map(|name| Tone::Faint.of(name)));
    if !kernel.is_empty() {
        page.flow(Tone::Faint.of(format!("{INDENT}in ")), " ← ", kernel);
    }
}

/// Of a kernel stack: the function that waits, its caller, and then one frame for each further
/// subsystem, judged by the prefix of the function's name.
fn explaining(kernel: &[Frame]) -> Vec<String> {
    let enters =
        |name: &String| ENTRIES.iter().any(|it| name.trim_start_matches('_').starts_with(it));
    let part = |name: &str| name.trim_start_matches('_').split('_').next().map(str::to_owned);
    let all =
        kernel.iter().filter_map(|it| it.function.as_deref()?.split('.').next().map(str::to_owned));
    let mut chosen: Vec<String> = Vec::new();
    for name in all.filter(|name| !only_sleeps(name)).take_while(|name| !enters(name)) {
        if chosen.len() < 2 || chosen.iter().all(|earlier| part(earlier) != part(&name)) {
            chosen.push(name);
        }
    }
    if chosen.len() > KERNEL_FRAMES {
        chosen.splice(KERNEL_FRAMES / 2..chosen.len() - KERNEL_FRAMES / 2, ["…".into()]);
    }
    chosen
}

fn is_runtime(frame: &Frame) -> bool {
    let module = base_name(frame.module.as_deref().unwrap_or_default());
    let function = frame.function.as_deref().unwrap_or_default().trim_start_matches('<');
    ["libc.so", "libc-", "libpthread", "ld-musl"].iter().any(|name| module.starts_with(name))
        || ["std::", "core::", "__libc_"].iter().any(|name| function.starts_with(name))
        || function == "_start"
}

fn function(frame: &Frame) -> String {
    match (&frame.function, &frame.module, frame.offset) {
        (Some(function), ..) => function.to_string(),
        (None, Some(module), Some(offset)) => format!("{}+{offset:#x}", base_name(module)),
        _ => "(unknown)".into(),
    }
}

/// `commit_order (orders.c:42)`.
pub fn located(frame: &Frame) -> String {
    match (&frame.file, frame.line) {
        (Some(file), Some(line)) => format!("{} ({}:{line})", function(frame), base_name(file)),
        _ => function(frame),
    }
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_stack_is_cut_to_the_frames_that_explain_the_wait() {
        let stack = "__schedule schedule io_schedule folio_wait_bit folio_wait_writeback \
            __filemap_fdatawait_range file_write_and_wait_range ext4_sync_file ovl_copy_up_data \
            ovl_copy_up_one.isra.0 ovl_copy_up_flags ovl_open vfs_open do_sys_openat2 do_syscall_64";
        let frame = |name: &str| Frame { function: Some(name.into()), ..Frame::default() };
        assert_eq!(
            explaining(&Vec::from_iter(stack.split(' ').map(frame))).join(" "),
            "folio_wait_writeback __filemap_fdatawait_range file_write_and_wait_range \
             ext4_sync_file ovl_copy_up_data vfs_open"
        );
    }
}
