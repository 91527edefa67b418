//! Remedies on made-up hosts: the commands for each manager, and the advice where there are none.

use std::sync::Arc;

use super::script::{MS, Script};
use crate::analysis::Analysis;
use crate::model::*;
use crate::recording::synthetic;

type Pairs<'a> = &'a [(&'a str, &'a str)];

const UNIFIED: Pairs = &[
    ("cgroup2/core", "/sys/fs/cgroup"),
    ("cgroup2/cpu", "/sys/fs/cgroup"),
    ("cgroup2/io", "/sys/fs/cgroup"),
    ("cgroup2/memory", "/sys/fs/cgroup"),
    ("memory.available", "8000000000"),
    ("sda/dev", "8:0"),
];
const LEGACY: Pairs = &[("cgroup1/blkio", "/sys/fs/cgroup/blkio"), ("sda/dev", "8:0")];
const SYSTEMD: Pairs = &[("init", "systemd")];

fn scope(parent: &str, runtime: &str) -> String {
    format!("{parent}/{runtime}-{}.scope", "a".repeat(64))
}

fn pod() -> String {
    scope("/kubepods.slice/kubepods-pod1.slice", "cri-containerd")
}

/// Puts a thread in a cgroup that has these files, and that is a container if its path says so.
fn place(script: &mut Script, id: u32, cgroup: &str, files: Pairs) {
    for (_, event) in &mut script.0 {
        if let Event::Thread(thread) = event
            && thread.id == ThreadId(id)
        {
            Arc::make_mut(thread).cgroup = Some(cgroup.into());
        }
    }
    let files = Some(files.iter().map(|&(file, text)| (file.into(), text.into())).collect());
    let name = if cgroup.contains("kubepods") { "prod/batch-0/job" } else { "batch" };
    let container = Container { cgroup: cgroup.into(), name: Some(name.into()), volumes: vec![] };
    script.at(0, [Event::Settings(CgroupSettings { path: cgroup.into(), files }.into())]);
    script.at(0, cgroups::container(cgroup).map(|_| Event::Container(container.into())));
}

fn verdict(script: &mut Script, host: &[Pairs], end: Nanos) -> Finding {
    let settings = host.concat().into_iter().map(|(name, value)| (name.into(), value.into()));
    let Some(Report::Summary(summary)) = script.reports_on(settings.collect(), end).pop() else {
        panic!("no summary")
    };
    summary.findings[0].clone()
}

fn lines(finding: &Finding) -> [String; 2] {
    [&finding.commands, &finding.undo].map(|lines| lines.join("; "))
}

/// From the first second on, thread 2 has the disk for 30 requests a second, and 1 waits behind each.
fn behind_a_neighbour(bytes: u32, origin: Origin) -> Script {
    let mut script = Script::new(2);
    (0..100).for_each(|turn| _ = script.writes([turn * 10, turn * 10 + 1], 1));
    for from in (0..90).map(|turn| 1000 + turn * 100 / 3) {
        script.request([from, from + 31], 2, bytes).writes([from + 1, from + 32], 1);
    }
    for (_, event) in &mut script.0 {
        if let Event::Queued(request @ Request { owner: Some(ThreadId(2)), .. }) = event {
            request.origin = origin;
        }
    }
    script
}

#[test]
fn a_neighbour_is_limited_through_whatever_manages_its_cgroup() {
    let io = &[
        ("io.max", "sdb wiops=7\nsda rbps=max wbps=90000000 riops=max wiops=max"),
        ("memory.max", "max"),
    ];
    let blkio =
        &[("blkio.throttle.write_bps_device", ""), ("blkio.throttle.write_iops_device", "")];
    let (docker, podman, unit) = (
        scope("/system.slice", "docker"),
        scope("/machine.slice", "libpod"),
        "/system.slice/b.service",
    );
    let set = |unit: &str, property: &str| {
        format!("systemctl set-property --runtime {unit} '{property}'")
    };
    let in_docker = docker.rsplit('/').next().unwrap();
    let cases: [(&str, &[Pairs], Pairs, _, _); 6] = [
        (
            unit,
            &[UNIFIED, SYSTEMD],
            io,
            1 << 20,
            ["5200000", "90000000"]
                .map(|value| set("b.service", &format!("IOWriteBandwidthMax=/dev/sda {value}"))),
        ),
        (
            &docker,
            &[UNIFIED, SYSTEMD],
            io,
            4096,
            ["5", "infinity"].map(|value| set(in_docker, &format!("IOWriteIOPSMax=/dev/sda {value}"))),
        ),
        (
            &podman,
            &[UNIFIED, SYSTEMD],
            io,
            1 << 20,
            ["5200000", "90000000"]
                .map(|value| format!("podman update --device-write-bps /dev/sda:{value} batch")),
        ),
        (
            unit,
            &[UNIFIED],
            io,
            4096,
            ["5", "max"].map(|value| format!("echo '8:0 wiops={value}' > /sys/fs/cgroup{unit}/io.max")),
        ),
        (
            "/a b",
            &[LEGACY],
            blkio,
            4096,
            ["5", "0"].map(|value| {
                format!(
                    "echo '8:0 {value}' > '/sys/fs/cgroup/blkio/a b/blkio.throttle.write_iops_device'"
                )
            }),
        ),
        // A recording that does not say what is mounted.
        (unit, &[], io, 4096, Default::default()),
    ];
    for (cgroup, host, files, bytes, expected) in cases {
        let script = &mut behind_a_neighbour(bytes, Origin::Direct);
        place(script, 2, cgroup, files);
        assert_eq!(lines(&verdict(script, host, 4000)), expected, "{cgroup}");
    }
}

#[test]
fn no_limit_is_given_that_would_do_nothing_or_hold_the_victim() {
    let files = &[("blkio.throttle.write_bps_device", ""), ("io.max", ""), ("memory.max", "max")];
    let (ordered, deadline) =
        (&[("sda/commits_data", "1")][..], &[("sda/scheduler", "mq-deadline")][..]);
    for (host, origin, cgroup, advice) in [
        ([LEGACY, &[]], Origin::Writeback, "/b", "version 1 never see writeback"),
        ([UNIFIED, &[("sda/root_writeback", "exfat")]], Origin::Writeback, "/b", "of exfat"),
        ([UNIFIED, ordered], Origin::Writeback, "/b", "would slow them more"),
        ([UNIFIED, &[]], Origin::Direct, "/limited", "has been limited since"),
        ([UNIFIED, deadline], Origin::Direct, "/1", "ionice -c 3"),
        ([UNIFIED, &[]], Origin::Direct, "/", "ionice needs bfq or mq-deadline"),
    ] {
        let script = &mut behind_a_neighbour(1 << 20, origin);
        let limited = &[("io.max", "sda wbps=5200000")];
        place(script, 2, cgroup, if cgroup == "/limited" { limited } else { files });
        let finding = verdict(script, &host, 4000);
        assert_eq!((finding.kind, finding.commands.len()), (FindingKind::Neighbour, 0));
        assert!(finding.remedy.as_ref().unwrap().contains(advice), "{finding:?}");
    }
}

/// Thread 1 works for 20 ms, and is then held for 80, again and again.
fn held_by(cause: Cause, cgroup: &str, limit: &str, files: Pairs) -> Script {
    let (mut script, thread) = (Script::new(1), ThreadId(1));
    place(&mut script, 1, cgroup, files);
    let note = Note { cgroup: Some(cgroup.into()), limit: Some(limit.into()), ..Note::default() };
    script.at(0, [Event::Note(NoteId(1), note.into())]);
    for from in (0..30).map(|turn| turn * 100) {
        script.idles(from + 1, 1, CallKind::EpollWait).wakes(from + 2, 1, None);
        let held = Event::Held(thread, Some(Hold { cause, note: Some(NoteId(1)) }));
        script.at(from + 20, [held, Event::OffCpu { thread, runnable: true }]);
        script.at(from + 100, [Event::OnCpu { thread, cpu: 1 }, Event::Held(thread, None)]);
    }
    script
}

#[test]
fn a_limit_is_raised_to_what_was_wanted() {
    let (docker, unit) = (scope("/system.slice", "docker"), "/system.slice/a.service");
    let files =
        &[("memory.max", "67108864"), ("memory.swap.max", "0"), ("memory.peak", "209715200")];
    let (quota, memory) =
        ((Cause::CpuLimit, "cpu.max 20000 100000"), (Cause::Memory, "memory.max 64M"));
    let set = "systemctl set-property --runtime a.service";
    for (cgroup, (cause, limit), expected) in [
        (unit, quota, ["100%", "20%"].map(|value| format!("{set} CPUQuota={value}"))),
        (unit, memory, ["200M", "64M"].map(|value| format!("{set} MemoryMax={value}"))),
        (&docker, quota, ["1", "0.2"].map(|value| format!("docker update --cpus {value} batch"))),
        (
            &docker,
            memory,
            ["200M", "64M"]
                .map(|value| format!("docker update --memory {value} --memory-swap {value} batch")),
        ),
    ] {
        let finding = verdict(&mut held_by(cause, cgroup, limit, files), &[UNIFIED, SYSTEMD], 3000);
        assert_eq!(lines(&finding), expected);
    }
    for ((cause, limit), field) in [(quota, "cpu to 1000m"), (memory, "memory to 200Mi")] {
        let finding = verdict(&mut held_by(cause, &pod(), limit, files), &[UNIFIED, SYSTEMD], 3000);
        let advice = format!("Raise resources.limits.{field} in the spec of prod/batch-0/job.");
        assert_eq!((finding.remedy, finding.commands), (Some(advice), vec![]));
    }
}

/// The limit may be on a lock's holder, whose requests a filter on the victim leaves out.
#[test]
fn the_devices_speed_from_which_a_limit_is_raised_is_known_under_a_filter_and_for_a_partition() {
    let script = &mut Script::new(2);
    script.partition(1);
    (0..10).for_each(|turn| _ = script.writes([turn * 100, turn * 100 + 2], 2));
    let filter = Filter { pids: vec![1], ..Filter::default() };
    let mut analysis = Analysis::new(Run { filter, ..synthetic::run() }.into());
    script.0.iter().for_each(|(at, event)| analysis.event(*at, event));
    for device in [0, 1].map(DeviceId) {
        assert_eq!(analysis.measure.devices.usual_request(device), Some((Op::Write, 2 * MS)));
    }
}

#[test]
fn a_limit_that_has_been_lifted_since_is_not_set_again() {
    let script =
        &mut held_by(Cause::CpuLimit, "/a", "cpu.max 20000 100000", &[("cpu.max", "20000 100000")]);
    let files = Some([("cpu.max".into(), "max 100000".into())].into());
    script.at(3000, [Event::Settings(CgroupSettings { path: "/a".into(), files }.into())]);
    let finding = verdict(script, &[UNIFIED], 3100);
    assert_eq!((finding.kind, finding.commands), (FindingKind::CpuLimit, vec![]));
}

#[test]
fn a_quota_on_work_that_never_pauses_is_a_bottleneck() {
    let script = &mut held_by(Cause::CpuLimit, "/a", "cpu.max 20000 100000", &[]);
    assert_eq!(verdict(script, &[UNIFIED], 3000).severity, Severity::Incident);
    script.0.retain(|(at, _)| ![1, 2].contains(&(at / MS % 100)));
    let finding = verdict(script, &[UNIFIED], 3000);
    assert_eq!(
        (finding.kind, finding.severity, finding.commands),
        (FindingKind::CpuLimit, Severity::Bottleneck, vec![])
    );
}

#[test]
fn no_weight_is_lowered_above_a_victim_that_was_read_before_it_moved() {
    let lower = "echo 10 > /cpu/all/batch/cpu.shares";
    for (read_in, expected) in [("/all/shop", lower), ("/", "")] {
        let script = &mut Script::new(2);
        for (id, cgroup) in [(0, "/all"), (1, "/all/shop"), (2, "/all/batch")] {
            place(script, id, cgroup, &[("cpu.shares", "1024")]);
        }
        let (policy, cgroup) = (Policy::Other, Some(read_in.into()));
        let reading = Scheduling { pid: 1, tid: 1, policy, priority: 0, cgroup, autogroup: None };
        script.at(0, [Event::Scheduling(reading.into())]).starves();
        let finding = verdict(script, &[&[("cgroup1/cpu", "/cpu")]], 3000);
        assert_eq!((finding.steady, &*lines(&finding)[0]), (false, expected), "{finding:?}");
    }
}

#[test]
fn advice_follows_the_error_the_lock_and_the_controller() {
    let failing = |errno: u16| {
        let mut script = Script::new(1);
        for (_, event) in &mut script.writes([0, 10], 1).0 {
            if let Event::Completed { errno: own, .. } = event {
                *own = errno;
            }
        }
        script
    };
    let noted = |cause, note: Note| {
        let mut script = Script::new(1);
        let site = Site { cause: Some(cause), note: Some(NoteId(1)), ..Site::default() };
        script.at(0, [Event::Note(NoteId(1), note.into())]);
        script.sleeps(100, 1, site, Some(Reason::Other)).wakes(900, 1, None);
        script
    };
    let locked =
        |lock: &str| noted(Cause::Lock, Note { lock: Some(lock.into()), ..Note::default() });
    let limited =
        |limit: &str| noted(Cause::IoLimit, Note { limit: Some(limit.into()), ..Note::default() });
    for (mut script, said, unsaid) in [
        (failing(libc::ENOSPC as u16), "is full", "smartctl"),
        (failing(libc::ENOLINK as u16), "paths", "smartctl"),
        (failing(libc::EIO as u16), "smartctl", "is full"),
        (locked("flock"), "lslocks", "--stacks"),
        (locked("inode"), "different files", "lslocks"),
        (locked("address space"), "unmap", "lslocks"),
        (limited("io.cost, with io.weight default 100"), "io.weight", "io.latency"),
        (limited("io.latency"), "Relax that target", "io.cost"),
    ] {
        let advice = verdict(&mut script, &[], 1000).remedy.unwrap();
        assert!(advice.contains(said) && !advice.contains(unsaid), "{said}: {advice}");
    }
}

#[test]
fn a_silent_server_and_a_slow_one_get_different_advice() {
    for (filesystem, each, said, unsaid) in [
        ("nfs4", 3000, "See that nas is up", "nfsiostat"),
        ("nfs4", 150, "the load of nas", "is up"),
        ("fuse.sshfs", 3000, "the daemon hangs", "load"),
        ("fuse.sshfs", 150, "the daemon's load", "hangs"),
    ] {
        let (script, note) = (&mut Script::new(1), Some(NoteId(1)));
        let [mount, filesystem, address] =
            ["/mnt", filesystem, "nas"].map(|name| Some(name.into()));
        let remote = Note { mount, filesystem, address, ..Note::default() };
        script.at(0, [Event::Note(NoteId(1), remote.into())]);
        let site = Site { cause: Some(Cause::RemoteFs), note, ..Site::default() };
        for from in (100..3100).step_by(each as usize) {
            script.sleeps(from, 1, site, Some(Reason::Other)).wakes(from + each - 1, 1, None);
        }
        let advice = verdict(script, &[], 3200).remedy.unwrap();
        assert!(advice.contains(said) && !advice.contains(unsaid), "{said}: {advice}");
    }
}
