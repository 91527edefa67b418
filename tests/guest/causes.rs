//! The causes of waiting that need a whole machine: freezing, memory, swap and the I/O controllers.

use std::thread::sleep;
use std::time::Instant;

use serde_json::{Value, json};

use crate::common::*;
use crate::devices::*;

#[test]
fn the_printed_command_thaws_a_filesystem_whatever_its_name() {
    let (disk, scratch) = (Null::new("nullb0", &[("memory_backed", 1)]), Scratch::new());
    let point = scratch.file(&format!("it's my {}data;touch x\u{200f}", "very ".repeat(12)));
    let shell = |script: &str| {
        Process::spawn(command("bash -ec").args([script, &point]).current_dir(&scratch.path))
    };
    let device = format!("/dev/{}", disk.name);
    shell(&format!(r#"mkdir "$0"; mkfs.ext4 -q {device}; mount {device} "$0"; fsfreeze -f "$0""#))
        .succeed();
    let mut watch = Watch::spawn(&mut iowatch("--comm mkdir"));
    let waiter = shell(r#"exec mkdir "$0/new""#);
    watch.0.stdout.find(|line| line.contains("still waiting"));
    watch.0.signal(Signal::INT);
    let text = watch.0.succeed().stdout;
    let printed = text.lines().rfind(|line| line.trim_start().starts_with("fsfreeze "));
    let cure = shell(printed.unwrap_or("false")).wait();
    let was_frozen = shell(r#"fsfreeze -u "$0""#).wait().status.success();
    waiter.succeed();
    shell(r#"umount "$0""#).succeed();

    assert!(cure.status.success() && !was_frozen, "{cure:?} after {text}");
    assert!(!text.contains('\u{200f}') && !std::fs::exists(scratch.file("x")).unwrap(), "{text}");
}

#[test]
fn a_wait_for_a_frozen_filesystem_or_a_suspended_device_is_reported_while_it_lasts() {
    let disk = Null::new("nullb0", &[("memory_backed", 1)]);
    let fs = Mount::new(&format!("/dev/{}", disk.name), Fs::Ext4, "");
    let mapper = Mapper::new("paused", 16, &format!("linear /dev/{} 0", scratch_disk("virtio")));
    let (file, folder) = (fs.file("data"), fs.file("new"));
    let mut early = Load::paused(&format!("open {file}"), "write 0 4096");
    let mut late = [
        (format!("open {file}"), "write 0 4096".into()),
        (String::new(), format!("mkdir {folder}")),
        (format!("direct /dev/{}", mapper.name), "read 0 4096".into()),
    ]
    .map(|(before, after): (_, String)| Load::paused(&format!("{PINNED}; {before}"), &after));
    let free =
        Load::paused(&format!("open {file}; write 0 4096; fsync; direct {file}"), "read 0 4096");
    run(&format!("fsfreeze --freeze {}", fs.path));
    run("dmsetup --noudevsync suspend paused");
    // What waits cannot be killed.
    let frozen = undo(|| {
        run(&format!("fsfreeze --unfreeze {}", fs.path));
        run("dmsetup --noudevsync resume paused");
    });
    early.open_gate();
    let mut watch = Watch::start("--comm load");
    late.iter_mut().for_each(Load::open_gate);
    let free = free.finish().remove(0);
    let reported =
        Value::from_iter((0..4).map(|_| watch.next("stall", |it| it["ongoing"] == true)));
    let all_waiting = Instant::now();
    sleep(ms(500));
    let held_for = all_waiting.elapsed().as_nanos() as f64;
    drop(frozen);
    let reports = [early].into_iter().chain(late).map(|load| load.finish().remove(0));
    let reports = Vec::from_iter(reports);
    let run = watch.stop();

    let expected = [
        json!(["pwrite", file, fs.path, disk.name]),
        json!(["pwrite", file, fs.path, disk.name]),
        json!(["mkdir", folder, fs.path, disk.name]),
        json!(["pread", format!("/dev/{}", mapper.name), null, mapper.name]),
    ];
    for (report, expected) in reports.iter().zip(expected) {
        let stall = row(&reported, "tid", report["tid"].int());
        let link = &stall["chain"][0];
        assert_eq!(chain_of(stall), "load:frozen frozen", "{stall}");
        assert_eq!(json!([stall["call"], stall["file"], link["mount"], link["device"]]), expected);
        let (frozen, least) = (run.cause(report, "frozen"), stall["latency_ns"].float() + held_for);
        assert!((least..=report["io_ns"].float()).contains(&frozen), "{frozen}, {least}, {report}");
    }
    assert_eq!(run.cause(&free, "frozen"), 0.0);
}

#[test]
fn memory_swap_and_the_io_controllers_are_distinguished_from_the_disk() {
    let disk =
        Null::new("nullb0", &[("memory_backed", 1), ("irqmode", 2), ("completion_nsec", 4 * MS)]);
    let swap =
        Null::new("nullb1", &[("memory_backed", 1), ("irqmode", 2), ("completion_nsec", 2 * MS)]);
    let fs = Mount::new(&format!("/dev/{}", disk.name), Fs::Ext4, "");
    let file = fs.file("data");
    load(&format!("direct {file}; write 0 {MIB} 24; fsync"));
    set(&format!("/sys/block/{}/queue/read_ahead_kb", disk.name), 128);
    set("/sys/fs/cgroup/cgroup.subtree_control", "+memory +io");
    let parent = Cgroup::new();
    parent.set("cgroup.subtree_control", "+memory +io");
    let [roomy, tight, high, swapping, priced, trimming] =
        ["roomy", "tight", "high", "swapping", "priced", "trimming"].map(|name| parent.child(name));
    [&tight, &swapping].iter().for_each(|it| it.set("memory.max", "8M"));
    high.set("memory.high", "4M");
    let watch = Watch::start(&format!("--slow 1ms --cgroup {}", parent.path));

    let start =
        |cgroup: &Cgroup, steps: &str| load(&format!("{PINNED}; {} {steps}", cgroup.enter()));
    let read = format!("open {file}; read 0 65536 384");
    let cold = start(&roomy, &read);
    let trim = format!(
        "{} echo 16M >/sys/fs/cgroup{}/memory.reclaim",
        trimming.enter_in_shell(),
        roomy.path
    );
    Process::spawn(command("sh -c").arg(trim)).succeed();
    load(&format!("open {file}; uncache"));
    let first = start(&tight, &read);
    let again = start(&tight, &format!("{read}; read 0 65536 384; uncache"));
    // With nothing to reclaim, it serves a penalty.
    let penalised = start(&high, "use 5");
    run(&format!("mkswap /dev/{}", swap.name));
    run(&format!("swapon /dev/{}", swap.name));
    let swapper = start(&swapping, "use 12; use 12");
    run(&format!("swapoff /dev/{}", swap.name));
    let number = std::fs::read_to_string(format!("/sys/block/{}/dev", disk.name)).unwrap();
    let cost = |file, text: &str| {
        set(&format!("/sys/fs/cgroup/io.cost.{file}"), format!("{} {text}", number.trim()))
    };
    cost("model", "rbps=10000000 rseqiops=10 rrandiops=10");
    cost("qos", "enable=1 ctrl=user min=100 max=100");
    let paying = start(&priced, &format!("direct {file}; read 0 4096 12"));
    cost("qos", "enable=0");
    let run = watch.stop();

    // Those causes have nine tenths of its waiting, and no more than its own clock allows.
    let assert_waits_for = |report: &Value, causes: &[&str]| {
        let thread = run.thread(report["tid"].int());
        let all: f64 =
            thread["causes_ns"].as_object().unwrap().values().filter_map(Value::as_f64).sum();
        let theirs: f64 = causes.iter().map(|cause| run.cause(report, cause)).sum();
        // Starting it reads the guest's own files, which are remote.
        let others = ["remote_fs", "running", "cpu_queue", "idle"].map(|it| run.cause(report, it));
        let all = all - others.iter().sum::<f64>();
        assert!(theirs > all * 0.9 && theirs <= report["life_ns"].float(), "{causes:?}: {thread}");
    };
    assert_eq!(run.cause(&cold, "memory"), 0.0);
    assert_waits_for(&cold, &["disk"]);
    let threads = run.summary["threads"].list().iter();
    let trimmer = Vec::from_iter(threads.filter(|thread| thread["comm"] == "sh"));
    assert!(matches!(trimmer[..], [sh] if sh["causes_ns"]["memory"] == 0), "{trimmer:?}");

    // The first pass only reclaims, and the kernel's count says that the others read all of it back.
    assert!(run.cause(&first, "disk") > 0.0);
    assert_waits_for(&first, &["disk", "memory"]);
    assert!(tight.figure("memory.stat", "workingset_refault_file").unwrap() * 4096 > 44 * MIB);
    assert_waits_for(&again, &["memory"]);
    // The kernel times the same stalls, so slow emulation lengthens both figures alike.
    let pressure =
        |cgroup: &Cgroup| cgroup.figure("memory.pressure", "total").unwrap() as f64 * 1e3;
    assert!(run.cause(&again, "memory") + run.cause(&first, "memory") >= pressure(&tight) * 0.9);
    let link = run.longest_link(&again, "memory");
    assert_eq!(
        json!([link["cgroup"], link["limit"]]),
        json!([tight.path, "memory.max 8M"]),
        "{link}"
    );

    assert_within("a penalty", run.cause(&penalised, "memory"), pressure(&high), 10.0);
    assert_eq!(run.longest_link(&penalised, "memory")["limit"], "memory.high 4M");

    assert_waits_for(&swapper, &["swap", "memory"]);
    assert!(run.cause(&swapper, "disk") < run.cause(&swapper, "swap") / 10.0);
    let link = run.longest_link(&swapper, "swap");
    assert_eq!(
        json!([link["cgroup"], link["device"]]),
        json!([swapping.path, swap.name]),
        "{link}"
    );

    // The model allows ten reads a second, however slow the machine is.
    let waited = run.cause(&paying, "io_limit") + run.cause(&paying, "disk");
    assert!(waited >= 1e9 - paying["cpu_ns"].float() - paying["runqueue_ns"].float(), "{waited}");
    assert_waits_for(&paying, &["io_limit", "disk"]);
    if let Some(held) = priced.figure("io.stat", "cost.wait") {
        assert_within("io.cost", run.cause(&paying, "io_limit"), held as f64 * 1e3, 10.0);
    }
    assert!(run.longest_link(&paying, "io_limit")["limit"].text().starts_with("io.cost"));
}
