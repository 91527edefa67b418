//! Each workload here has one cause, and must get that finding and none of the wrong ones. The
//! neighbour's pair of workloads is in `calls`.

use crate::common::*;

#[track_caller]
fn assert_finds(run: &Run, first: &str, also_true: &[&str]) {
    let (kinds, findings) = (run.findings(), &run.summary["findings"]);
    assert_eq!(kinds[0], first, "{findings}");
    assert!(kinds[1..].iter().all(|kind| also_true.contains(kind)), "{findings}");
    let has_figures = |it: &serde_json::Value| it["evidence"].text().contains(char::is_numeric);
    assert!(findings.list().iter().all(has_figures), "{findings}");
}

#[test]
fn one_reader_of_a_slow_disk_is_bound_by_the_device() {
    let disk = Disk::serial(16);
    disk.faults().add(Rule::delay(ms(stretched(20))));
    let load = Load::paused(&format!("direct {}", disk.path), "read 0 4096 25");
    assert_finds(&Watch::follow("--sched", load).0, "device", &[]);
}

#[test]
fn far_more_requests_than_the_disk_takes_are_bound_by_queueing() {
    let disk = Disk::parallel(64);
    disk.set("queue/scheduler", "mq-deadline");
    disk.set("queue/nr_requests", "1024");
    disk.set("queue/nomerges", "2");
    disk.faults().add(Rule::delay(ms(stretched(80))));
    let watch = Watch::start(&format!("--device {}", disk.name));
    let job = "--rw=randread --direct=1 --ioengine=libaio --iodepth=768 --io_size=6m";
    fio(&format!("--filename={} {job}", disk.path));
    let run = watch.stop();
    if in_guest() {
        // Emulation fills the queue only of a disk that is so slow that it is the finding itself.
        assert_finds(&run, "device", &["queueing"]);
        assert_eq!(run.summary["findings"][0]["detail"], "slower");
    } else {
        assert_finds(&run, "queueing", &["device"]);
    }
}

#[test]
fn small_synced_appends_are_bound_by_the_journal() {
    let disk = Disk::serial(64);
    let fs = disk.mount(Fs::Ext4);
    // Any slower, and the disk itself is the finding.
    disk.faults().add(Rule::delay(ms(stretched(5).min(12))));
    let load = Load::paused(&format!("open {}", fs.file("log")), "commit 0 4096 20");
    assert_finds(&Watch::follow("", load).0, "journal", &["device"]);
}

#[test]
fn a_sync_that_waits_for_the_flusher_threads_is_held_up_by_the_device() {
    let disk = Disk::serial(64);
    let fs = disk.mount(Fs::Ext4);
    disk.faults().limit(8 * MIB);
    // Far more than the kernel lets into the queue at once, so the flusher does the waiting.
    disk.set("queue/scheduler", "mq-deadline");
    disk.set("queue/nr_requests", "4");
    load(&format!("open {}; write 0 {MIB} 16", fs.file("copy")));
    let run = Watch::start(&format!("-- sync --file-system {}", fs.path)).wait();
    assert_finds(&run, "device", &["not_io_bound"]);
}

#[test]
fn a_pool_on_one_core_is_bound_by_cpu() {
    let disk = Disk::plain(16);
    let steps = "repeat 4; thread; repeat 4; read 0 4096; spin 40; end; end; end";
    let load = Load::paused(&format!("pin 0; direct {}", disk.path), steps);
    assert_finds(&Watch::follow("--sched", load).0, "cpu", &["not_io_bound"]);
}

#[test]
fn a_sleeper_with_a_little_io_is_not_io_bound() {
    let disk = Disk::plain(16);
    let load =
        Load::paused(&format!("direct {}", disk.path), "repeat 4; read 0 4096; sleep 200; end");
    assert_finds(&Watch::follow("", load).0, "not_io_bound", &[]);
}
