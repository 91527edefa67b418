//! The remedies that change a whole machine, or that need cgroups of version 2.

use serde_json::{Value, json};

use crate::common::*;
use crate::devices::*;

fn shell(lines: &[String]) {
    crate::require_guest();
    Process::spawn(command("bash -ec").arg(lines.join("\n"))).succeed();
}

fn timed(script: &str) -> f64 {
    load(&format!("name victim; {script}"))["life_ns"].float()
}

/// Watches the victim's work, and returns the first finding of that kind and the work's time.
fn finding(kind: &str, options: &str, work: &dyn Fn() -> f64) -> (Value, f64) {
    let watch = Watch::start(&format!("{options} --comm victim"));
    let time = work();
    let summary = watch.stop().summary;
    let is_wanted = |it: &&Value| it["kind"] == kind && it["certain"] == true;
    let found = summary["findings"].list().iter().find(is_wanted);
    (
        found
            .unwrap_or_else(|| {
                panic!("no {kind}: {} {}", summary["total"]["causes_ns"], summary["findings"])
            })
            .clone(),
        time,
    )
}

fn free_mebibytes() -> u64 {
    set("/proc/sys/vm/drop_caches", 3);
    <procfs::Meminfo as procfs::Current>::current().unwrap().mem_available.unwrap() / MIB
}

fn serial_disk(mebibytes: u64, delay: u64) -> Null {
    let timing = [
        ("irqmode", 2),
        ("completion_nsec", delay * MS),
        ("hw_queue_depth", 1),
        ("submit_queues", 1),
    ];
    let disk = Null::next(&[&timing[..], &[("size", mebibytes), ("memory_backed", 1)]].concat());
    set(&format!("/sys/block/{}/queue/scheduler", disk.name), "mq-deadline");
    set(&format!("/sys/block/{}/queue/nr_requests", disk.name), 64);
    disk
}

struct Swap(String);

impl Swap {
    fn on(disk: &str) -> Self {
        run(&format!("mkswap /dev/{disk}"));
        run(&format!("swapon /dev/{disk}"));
        Self(disk.into())
    }
}

impl Drop for Swap {
    fn drop(&mut self) {
        run(&format!("swapoff /dev/{}", self.0));
        set("/proc/sys/vm/swappiness", 60);
    }
}

fn busy(before: &str, steps: &str) -> Load {
    let mut hog =
        Load::paused(&format!("name hog; {before}"), &format!("repeat 1000000; {steps}; end"));
    hog.open_gate();
    hog
}

/// The cgroups have no controllers yet, and writeback needs two.
#[test]
fn writeback_is_limited_in_a_cgroup_that_lacked_the_controllers() {
    let (disk, scope) = (Disk::serial(128), Cgroup::new());
    set("/sys/fs/cgroup/cgroup.subtree_control", "+io +memory");
    let [shop, batch] = ["shop", "batch"].map(|it| scope.child(it));
    let fs = Mount::new(&disk.path, Fs::Ext4, "");
    disk.faults().add(Rule::delay(ms(4)));
    disk.faults().limit(4 * MIB);
    set("/proc/sys/vm/dirty_background_bytes", MIB);
    let work = &|| {
        timed(&format!(
            "{} readonly {}; repeat 20; read 0 4096; sleep 5; end",
            shop.enter(),
            disk.path
        ))
    };
    let healthy = work();
    let files = "while :; do rm -f $((++i % 8)); head -c 2M /dev/zero >$((i % 8)); done";
    let script = format!("{} cd {}; {files}", batch.enter_in_shell(), fs.path);
    let _hog = Process::spawn(command("bash -c").arg(script));
    wait_until("pages are written back", || disk.stats().in_flight > 0);
    let (finding, sick) = finding("neighbour", "", work);
    // What is dirty already belongs to the cgroup above.
    let work = &|| {
        std::thread::sleep(ms(3000));
        work()
    };
    Cure { work, times: [healthy, sick], shell: &shell, settings: &|| scope.settings() }
        .prove(&finding);
    disk.faults().clear();
    set("/proc/sys/vm/dirty_background_ratio", 10);
}

#[test]
fn no_limit_is_given_for_a_filesystem_that_writes_back_as_the_root_cgroup() {
    let (disk, scope) = (Disk::serial(128), Cgroup::new().delegated());
    let [shop, batch] = ["shop", "batch"].map(|it| scope.child(it));
    run(&format!("mkfs.minix -3 {}", disk.path));
    let fs = Mount::at_scratch(&format!("-t minix {}", disk.path));
    disk.faults().add(Rule::delay(ms(4)));
    disk.faults().limit(4 * MIB);
    set("/proc/sys/vm/dirty_background_bytes", MIB);
    let files = "while :; do rm -f $((++i % 8)); head -c 2M /dev/zero >$((i % 8)); done";
    let script = format!("{} cd {}; {files}", batch.enter_in_shell(), fs.path);
    let reads = format!("readonly {}; repeat 20; read 0 4096; sleep 5; end", disk.path);
    let (finding, _) = finding("neighbour", "", &|| {
        let _hog = Process::spawn(command("bash -c").arg(&script));
        wait_until("pages are written back", || disk.stats().in_flight > 0);
        timed(&format!("{} {reads}", shop.enter()))
    });
    let charged = run(&format!("cat /sys/fs/cgroup{}/io.stat", batch.path));
    disk.faults().clear();
    set("/proc/sys/vm/dirty_background_ratio", 10);

    // Only the filesystem's own blocks, which go through the device's cache, are the cgroup's.
    let written =
        charged.split(' ').filter_map(|it| it.strip_prefix("wbytes=")?.parse::<u64>().ok());
    assert!(written.sum::<u64>() < MIB, "{charged}");
    assert!(lines(&finding["commands"]).is_empty(), "{finding:#}");
    assert!(finding["remedy"].text().contains("writeback of minix"), "{finding:#}");
}

#[test]
fn a_suspended_device_is_resumed_and_a_stopped_process_goes_on() {
    let mapper = Mapper::new("held", 16, &format!("linear /dev/{} 0", scratch_disk("virtio")));
    let state = || run(&format!("cat /sys/block/{}/dm/suspended", mapper.name)).trim() == "1";
    for kind in ["frozen", "stopped"] {
        let mut victim =
            Load::paused(&format!("name victim; direct /dev/{}", mapper.name), "read 0 4096; gate");
        let mut watch = Watch::start("--comm victim");
        match kind {
            "frozen" => shell(&["dmsetup --noudevsync suspend held".into()]),
            _ => victim.0.signal(Signal::STOP),
        }
        victim.open_gate();
        watch.next("stall", |it| it["ongoing"] == true);
        let finding = watch.stop().summary["findings"][0].clone();
        assert_eq!(finding["kind"], kind, "{finding:#}");
        let commands = lines(&finding["commands"]);
        shell(&commands);
        victim.at_gate();
        shell(&lines(&finding["undo"]));
        let is_stopped = || run(&format!("ps -o state= -p {}", victim.pid())).trim() == "T";
        wait_until("it is held again", || if kind == "frozen" { state() } else { is_stopped() });
        shell(&commands);
        victim.finish();
    }
}

#[test]
fn a_real_time_rival_loses_that_policy() {
    let work = &|| timed("pin 1; repeat 4; spin 10; sleep 2; end");
    let healthy = work();
    let hog = busy("pin 1", "spin 400; sleep 20");
    run(&format!("chrt --fifo --pid 7 {}", hog.pid()));
    let (finding, sick) = finding("cpu", "--why", work);
    assert_eq!(finding["detail"], "realtime", "{finding:#}");
    let settings = &|| run(&format!("chrt --pid {}", hog.pid()));
    Cure { work, times: [healthy, sick], shell: &shell, settings }.prove(&finding);
}

#[test]
fn a_rival_in_another_session_gets_that_sessions_nice_value() {
    set("/proc/sys/kernel/sched_autogroup_enabled", 1);
    let work = &|| timed("pin 1; repeat 20; spin 20; sleep 2; end");
    let healthy = work();
    let script = "name hog; pin 1; spin 60000";
    // Under a shell, since the leader of a process group cannot start a session.
    let mut hogs = [(); 3].map(|()| {
        let mut shell = command("sh -c");
        Process::spawn(
            shell.arg(r#"setsid "$0" "$1" & echo $!; wait"#).arg(program("load.c")).arg(script),
        )
    });
    let pids = hogs.each_mut().map(|hog| hog.stdout.find(|_| true).unwrap().trim().to_owned());
    let (finding, sick) = finding("cpu", "--why", work);
    let settings = &|| pids.each_ref().map(|pid| run(&format!("cat /proc/{pid}/autogroup")));
    Cure { work, times: [healthy, sick], shell: &shell, settings }.prove(&finding);
    run(&format!("kill {}", pids.join(" ")));
}

#[test]
fn a_raid_check_is_slowed() {
    let disks = [(); 2].map(|()| serial_disk(256, 10));
    let array = Raid::sized("md90", 1, &[&disks[0].name, &disks[1].name], 250);
    let folder = format!("/sys/block/{}/md", array.name);
    let work = &|| {
        timed(&format!("direct /dev/{}; repeat 10; read 250000384 4096; sleep 20; end", array.name))
    };
    let healthy = work();
    set(&format!("{folder}/sync_speed_min"), 1_000_000);
    set(&format!("{folder}/sync_action"), "check");
    let (finding, sick) = finding("neighbour", "", work);
    let settings = &|| run(&format!("cat {folder}/sync_speed_min {folder}/sync_speed_max"));
    Cure { work, times: [healthy, sick], shell: &shell, settings }.prove(&finding);
    set(&format!("{folder}/sync_action"), "idle");
}

#[test]
fn memory_is_protected_along_all_the_cgroups_above() {
    let (swap, scope) = (serial_disk(256, 4), Cgroup::new().delegated());
    let slice = scope.child("slice").delegated();
    let [shop, batch] = [slice.child("shop"), scope.child("batch")];
    let _swap = Swap::on(&swap.name);
    set("/proc/sys/vm/swappiness", 200);
    // Reclaim from the root has no limit to blame, as on a machine that is short.
    let after_reclaim = |amount: &str| {
        let victim = Load::paused(&format!("name victim; {} use 6", shop.enter()), "use 6");
        let _other = Load::paused(&format!("{} use 60", batch.enter()), "");
        set("/proc/sys/vm/drop_caches", 3);
        set("/sys/fs/cgroup/memory.reclaim", amount);
        let began = std::time::Instant::now();
        victim.finish();
        began.elapsed().as_nanos() as f64
    };
    let (healthy, work) = (after_reclaim("0"), &|| after_reclaim("55M"));
    let (finding, sick) = finding("swap", "", work);
    assert_eq!(lines(&finding["commands"]).len(), 3, "{finding:#}");
    Cure { work, times: [healthy, sick], shell: &shell, settings: &|| scope.settings() }
        .prove(&finding);
}

#[test]
fn compaction_for_huge_pages_is_deferred() {
    let folder = "/sys/kernel/mm/transparent_hugepage";
    let settings = &|| run(&format!("cat {folder}/defrag"));
    set(&format!("{folder}/enabled"), "madvise");
    set(&format!("{folder}/defrag"), "madvise");
    let work = &|| timed("huge 600");
    work();
    let healthy = work();
    set("/proc/sys/vm/compaction_proactiveness", 0);
    let _splinters = Load::paused(&format!("splinter {}", free_mebibytes() - 50), "");
    let (finding, sick) = finding("memory", "", work);
    assert_eq!(
        json!([finding["detail"], finding["culprit"]["cgroup"]]),
        json!(["compaction", null]),
        "{finding:#}"
    );
    Cure { work, times: [healthy, sick], shell: &shell, settings }.prove(&finding);
}
