//! System I/O wait, in the two cases where the kernel's iowait misleads.
//!
//! The truth comes from the idle time in /proc/stat. While `waiters` threads wait and at most `free`
//! CPUs can be idle, min(waiters, idle CPUs) is at least the share waiters/free of the idle CPUs,
//! and at most all of them. On two CPUs the bounds meet, whatever else the machine is doing.

use std::time::Instant;

use procfs::{CurrentSI, KernelStats};

use crate::common::*;

/// Idle time with iowait included, and iowait alone, over all CPUs.
fn idle_ns() -> (f64, f64) {
    let total = KernelStats::current().unwrap().total;
    let io_wait = total.iowait_ms().unwrap();
    (((total.idle_ms() + io_wait) * MS) as f64, (io_wait * MS) as f64)
}

fn check(waiters: usize, busy: bool) {
    let disk = Disk::parallel(16);
    disk.faults().add(Rule::hold().op(Op::Read));
    let _spinner = busy.then(|| Load::paused("pin 0; thread; spin 600000; end", ""));
    let steps = format!("pin 0; repeat {waiters}; thread; read 0 4096; end; end");
    let readers = Load::start(&format!("direct {}; {steps}", disk.path));
    disk.faults().wait_until_holding(waiters);
    let watch = Watch::start("--interval 1h");
    // The window lies within the readings, each of which can be slow.
    let (before, start) = (idle_ns(), Instant::now());
    // On a machine that is never idle, any figure would pass.
    wait_until("CPUs have been idle for 1.5 s", || {
        // Seldom, since the kernel's ticks would count brief bursts of reading as idle time.
        std::thread::sleep(ms(500));
        idle_ns().0 - before.0 >= 1.5e9
    });
    let (window, after) = (start.elapsed().as_nanos() as f64, idle_ns());
    let run = watch.stop();
    disk.faults().release();
    readers.finish();

    let summary = &run.summary;
    let cpus = run.records[0]["cpus"].float();
    assert!(cpus >= 2.0, "this test needs two CPUs");
    let (idle, kernel) = (after.0 - before.0, after.1 - before.1);
    let free = cpus - f64::from(u8::from(busy));
    let least = idle * (waiters as f64 / free).min(1.0);
    // The run is a little longer than the window, and /proc/stat counts in hundredths of a second.
    let slack = (summary["duration_ns"].float() - window).abs() * cpus;
    let margin = 0.03 * window * cpus;
    let ours = summary["io_wait_ns"].float();
    // Only a kernel that hides threads withholds switches, and that time must then be declared.
    let unseen = summary["cpu_unseen_ns"].float();
    assert!(ours + unseen >= least * 0.95, "{ours} and {unseen} unseen are under {least}");
    assert!(ours >= least * 0.5, "{ours} is too little of {least} to prove anything");
    assert!(ours <= idle + slack + margin, "{ours} is over the idle time, {idle}");
    assert!(ours <= summary["total"]["io_wait_ns"].float(), "{ours} is over all threads' wait");

    let shown = summary["kernel_io_wait_percent"].float() / 100.0
        * (summary["cpu_total_ns"].float() + unseen);
    assert!((shown - kernel).abs() <= slack + margin, "the kernel's is {kernel}, not {shown}");
}

#[test]
fn a_busy_thread_on_the_waiters_core_does_not_hide_the_wait() {
    check(1, true);
}

#[test]
fn four_waiters_on_one_core_count_for_every_idle_core() {
    check(4, false);
}

#[test]
fn it_is_sampled_closely_while_waits_are_summed() {
    let disk = Disk::parallel(16);
    let reads = format!(
        "direct {}; repeat {}; read 0 4096 1000; end",
        disk.path,
        if in_guest() { 2 } else { 15 }
    );
    let (runs, _) = summed_and_exact("--budget 0", || load(&reads));
    assert_agree(runs.each_ref().map(|run| &run.summary), "/io_wait_ns", 10.0);
}
