//! Thread ids that are used again, CPUs that come and go, swapping, and a machine with no I/O.

use serde_json::json;

use crate::common::*;
use crate::devices::*;

const SECOND_CPU: &str = "/sys/devices/system/cpu/cpu1/online";

/// How long the disk holds each read once its thread is asleep.
const HELD: u64 = 25;

fn holding_disk() -> Disk {
    let disk = Disk::parallel(16);
    disk.faults().add(Rule::hold().op(Op::Read));
    disk
}

/// Lets so many of a process's reads through, each after it has slept for [`HELD`].
fn release_reads(disk: &Disk, pid: u32, count: u64) {
    for _ in 0..count {
        disk.faults().wait_until_holding(1);
        let reader = procfs::process::Process::new(pid as i32).unwrap();
        wait_until("the reader sleeps", || reader.wchan().unwrap() != "0");
        std::thread::sleep(ms(HELD));
        disk.faults().take_served();
        disk.faults().release();
        wait_until("the disk answers", || !disk.faults().take_served().is_empty());
    }
}

#[test]
fn threads_that_share_an_id_keep_their_own_figures() {
    let disk = holding_disk();
    let watch = Watch::start("--sched");
    for reads in 1..=3 {
        let script = format!("name life{reads}; direct /dev/{}; read 0 4096 {reads}", disk.name);
        // The shell starts no other process between choosing the id and using it.
        let choose = r#"echo 19999 >/proc/sys/kernel/ns_last_pid; "$0" "$1"; exit"#;
        let mut shell = command("bash -c");
        let shell = Process::spawn(shell.arg(choose).arg(program("load.c")).arg(script));
        release_reads(&disk, 20000, reads);
        assert_eq!(shell.succeed().json()[0]["tid"], 20000);
    }
    let run = watch.stop();

    for (table, id) in [("threads", "tid"), ("processes", "pid")] {
        for reads in 1..=3 {
            let row = row(&run.summary[table], "comm", format!("life{reads}"));
            assert_eq!((&row[id], &row["requests"]), (&json!(20000), &json!(reads)), "{row}");
            assert!(row["io_wait_ns"].int() >= reads * HELD * MS, "{row}");
        }
    }
    // Only a kernel that hides threads withholds switches, and no guest's does.
    assert_eq!(run.summary["cpu_unseen_ns"], 0);
    run.assert_plausible();
}

struct Offline;

impl Offline {
    fn new() -> Self {
        set(SECOND_CPU, 0);
        Self
    }
}

impl Drop for Offline {
    fn drop(&mut self) {
        set(SECOND_CPU, 1);
    }
}

#[test]
fn a_cpu_that_is_offline_has_no_time_and_strands_no_events() {
    let disk = holding_disk();
    // They start before the run and end after it, since doing either waits for the guest's files.
    let open = format!("direct /dev/{}", disk.name);
    let mut readers = [(); 2].map(|()| Load::paused(&open, "pin 1; read 0 4096 7; gate"));
    let mut read_on_second_cpu = |reader: usize| {
        readers[reader].open_gate();
        release_reads(&disk, readers[reader].pid(), 7);
        readers[reader].at_gate()
    };
    let before = settled(&disk.name);
    let offline = Offline::new();
    let mut watch = Watch::start("--sched -i 500ms");
    // Whichever interval is open may hold the change, so each step waits for a whole one.
    let mut await_cpus = |cpus: u64| {
        watch.next("interval", |span| span["cpu_total_ns"] == cpus * span["duration_ns"].int());
    };
    await_cpus(1);
    drop(offline);
    await_cpus(2);
    let first = read_on_second_cpu(0);
    // Its last events are still on their way when the CPU goes.
    let offline = Offline::new();
    await_cpus(1);
    drop(offline);
    await_cpus(2);
    let second = read_on_second_cpu(1);
    let offline = Offline::new();
    let run = watch.stop();
    drop(offline);

    assert_eq!(run.records[0]["cpus"], 1);
    run.assert_settled(&disk.name, settled(&disk.name) - before);
    assert_eq!(run.op(&disk.name, "read")["untimed"], 0);
    for report in [first, second] {
        let thread = run.thread(report["tid"].int());
        assert_eq!(thread["requests"], 7);
        assert!(
            (7 * HELD * MS..=report["io_ns"].int()).contains(&thread["waits_ns"]["disk"].int()),
            "{thread}"
        );
    }
    run.assert_plausible();
}

#[test]
fn swapping_has_its_own_origin_in_both_directions() {
    let disk = scratch_disk("virtio");
    run(&format!("mkswap /dev/{disk} 65536"));
    run(&format!("swapon /dev/{disk}"));
    set("/sys/fs/cgroup/cgroup.subtree_control", "+memory");
    std::fs::create_dir("/sys/fs/cgroup/tight").unwrap();
    set("/sys/fs/cgroup/tight/memory.high", 4 * MIB);
    let watch = Watch::start(&format!("-d {disk}"));
    let before = settled(&disk);
    // It fills a buffer that does not fit, and the kernel then reads all of that.
    let hog = load(&format!("cgroup /sys/fs/cgroup/tight; open /dev/urandom; write 0 {}", 8 * MIB));
    let gained = settled(&disk) - before;
    let watched = watch.stop();
    run(&format!("swapoff /dev/{disk}"));

    assert!(gained.read.bytes >= MIB && gained.write.bytes >= MIB, "{gained:?}");
    watched.assert_settled(&disk, gained);
    let origins = &watched.summary["total"]["origins"];
    assert_eq!(origins["swap"]["bytes"], gained.read.bytes + gained.write.bytes, "{origins}");
    assert_eq!(watched.process(hog["pid"].int())["ops"]["read"]["bytes"], gained.read.bytes);
}

#[test]
fn the_collector_dozes_without_requests_and_the_first_one_wakes_it() {
    let disk = holding_disk();
    let mut reader = Load::paused(&format!("direct {}", disk.path), "read 0 4096");
    let mut watch = Watch::start("--slow 30ms");
    let collector = procfs::process::Process::new(watch.0.pid as i32).unwrap();
    let sleeps = || collector.status().unwrap().voluntary_ctxt_switches.unwrap();
    // Returns how often it slept until the end of the interval.
    let mut finish_interval = || {
        let before = sleeps();
        watch.next("interval", |_| true);
        sleeps() - before
    };
    // Awake, it would sleep ten times in each.
    wait_until("it sleeps through an interval", || finish_interval() <= 2);
    reader.open_gate();
    wait_until("it is awake through an interval", || finish_interval() >= 5);
    disk.faults().release();
    let reader = &reader.finish()[0];
    assert_eq!(watch.stop().markers("slow", &disk.name)[0]["tid"], reader["tid"]);
}
