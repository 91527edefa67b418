//! What `iowatch doctor` says in each environment must match what a real run finds there.

use std::process::Command;

use crate::common::*;
use crate::privileges::as_nobody;

const FEATURES: [&str; 6] =
    ["Capture", "Writeback", "Wait reasons", "--sched", "--calls", "--stacks"];

struct Advice {
    status: Option<i32>,
    /// One entry for each check, with its wrapped lines joined.
    checks: Vec<String>,
}

impl Advice {
    #[track_caller]
    fn of(command: &mut Command) -> Self {
        let ended = Process::spawn(command.arg("doctor")).wait();
        assert_eq!(ended.stderr, "");
        assert!(ended.stdout.lines().all(|line| line.chars().count() <= 80), "{}", ended.stdout);
        let joined = ended.stdout.replace("\n ", " ");
        let single_spaced = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
        Self { status: ended.status.code(), checks: joined.lines().map(single_spaced).collect() }
    }

    #[track_caller]
    fn says(&self, verdict: &str, subject: &str, words: &str) {
        let start = format!("{verdict} {subject} ");
        let found =
            self.checks.iter().any(|check| check.starts_with(&start) && check.contains(words));
        assert!(found, "no '{start}...{words}' in {:#?}", self.checks);
    }
}

#[test]
fn with_two_capabilities_everything_works_and_what_limits_it_is_named() {
    let disk = Disk::plain(16);
    disk.set("queue/iostats", "0");
    let folder = Scratch::new();
    let user = as_nobody(&folder, &["bpf", "perfmon"]);
    let advice = Advice::of(&mut command(&format!("unshare --pid --fork --mount-proc {user}")));

    assert_eq!(advice.status, Some(0));
    FEATURES.iter().for_each(|feature| advice.says("ok", feature, ""));
    advice.says("ok", "Functions", "there");
    // From level 3, Debian's kernels want CAP_SYS_ADMIN.
    let paranoid = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    match paranoid.trim().parse().unwrap() {
        ..3 => advice.says("ok", "--counters", "page faults"),
        3.. => advice.says(
            "no",
            "--counters",
            "page faults: counting needs root, or CAP_PERFMON and kernel.perf_event_paranoid",
        ),
    }
    advice.says("limited", "Process ids", "--pid=host");
    advice.says("limited", "Disks", &disk.name);
}

#[test]
fn without_privileges_it_checks_what_it_can_and_claims_nothing_else() {
    let folder = Scratch::new();
    for (line, remedy) in [
        (as_nobody(&folder, &[]), "CAP_BPF and CAP_PERFMON"),
        (as_nobody(&folder, &["bpf"]), "CAP_BPF and CAP_PERFMON"),
        (format!("unshare --user --map-root-user {IOWATCH}"), "user namespace"),
    ] {
        let advice = Advice::of(&mut command(&line));
        assert_eq!(advice.status, Some(1), "{line}");
        advice.says("ok", "Kernel", "BTF");
        advice.says("no", "Privileges", remedy);
        FEATURES.iter().for_each(|feature| advice.says("untried", feature, "privileges"));
        let real = Process::spawn(command(&line).args(["--duration", "10ms"])).wait();
        assert_eq!(real.status.code(), Some(1), "{line}");
    }
}

#[test]
fn a_function_that_the_kernel_has_renamed_is_named() {
    let folder = Scratch::new();
    let symbols = folder.file("kallsyms");
    let script = format!(
        r#"grep -E ' (bio_|submit_bio_|wake_page_|blkdev_|balance_|iomap_dio|rwsem_|__mutex_|percpu_rw|__local_bh|reclaim_)' /proc/kallsyms | sed s/bio_chain_endio/other/ >{symbols} &&
        mount --bind {symbols} /proc/kallsyms && exec "$0" "$@""#
    );
    let advice = Advice::of(command("unshare --mount sh -c").args([&script, IOWATCH]));
    advice.says("limited", "Functions", "has no bio_chain_endio, so");
}

#[test]
fn without_btf_it_names_the_kernel_option() {
    let script = r#"mount -t tmpfs none /sys/kernel/btf && exec "$0" "$@""#;
    let advice = Advice::of(command("unshare --mount sh -c").args([script, IOWATCH]));

    assert_eq!(advice.status, Some(1));
    advice.says("no", "Kernel", "CONFIG_DEBUG_INFO_BTF");
    advice.says("ok", "Privileges", "");
    FEATURES.iter().for_each(|feature| advice.says("untried", feature, "kernel"));
}

#[test]
fn a_kernel_that_is_too_old_is_called_so() {
    let btf = Btf::read().rename_constant("BPF_FUNC_task_pt_regs");
    let advice = Advice::of(&mut btf.iowatch(""));

    assert_eq!(advice.status, Some(1));
    advice.says("no", "Kernel", "too old");
    FEATURES.iter().for_each(|feature| advice.says("untried", feature, "kernel"));
    crate::bad_input::assert_refused(&mut btf.iowatch(""), 1, &["too old", "6.1 or later"]);
}
