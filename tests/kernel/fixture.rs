//! Checks the test disks and workloads that other tests rely on, without iowatch.

use std::path::Path;

use crate::common::*;

/// Guests cannot build, so their runner calls this on the host first.
#[test]
fn programs_build() {
    for source in sources().filter(|it| it.extension().unwrap() != "h") {
        assert!(program(source.file_name().unwrap().to_str().unwrap()).is_file());
    }
}

#[test]
fn a_disk_delays_fails_and_holds_the_chosen_requests() {
    let disk = Disk::serial(16);
    let (faults, path) = (disk.faults(), &disk.path);
    faults.add(Rule::delay(ms(20)).op(Op::Write).every(3).times(2));
    faults.add(Rule::fail().op(Op::Read).offsets(MIB..2 * MIB));
    faults.add(Rule::hold().op(Op::Read).offsets(2 * MIB..3 * MIB));
    faults.take_served();

    let writer = load(&format!("direct {path}; write 0 524288 10; fsync"));
    assert!(writer["io_ns"].int() >= 40 * MS);
    let served = faults.take_served();
    let chosen: Vec<_> = served.iter().filter(|it| it.chosen).map(|it| it.offset / KIB).collect();
    assert_eq!(chosen, [2 * 512, 5 * 512]);
    assert_eq!(served.iter().filter(|it| it.op == Op::Write).count(), 10);
    assert!(served.iter().any(|it| it.op == Op::Flush));

    let failed = Load::start(&format!("direct {path}; read {MIB} 4096")).0.wait();
    assert!(failed.stderr.contains("Input/output error"), "{failed:?}");

    let held = Load::start(&format!("direct {path}; uring {} 4096; aio 0 4096", 2 * MIB));
    faults.wait_until_holding(1);
    assert_eq!(disk.stats().in_flight, 1);
    faults.release();
    held.finish();
}

#[test]
fn a_parallel_disk_overlaps_requests() {
    let disk = Disk::parallel(16);
    disk.faults().add(Rule::hold().op(Op::Write));
    let job = "--rw=randwrite --direct=1 --ioengine=libaio --iodepth=32 --io_size=128k";
    let fio = Fio::start(&format!("--filename={} {job}", disk.path));
    disk.faults().wait_until_holding(32);
    disk.faults().release();
    assert_eq!(fio.finish()["write"]["total_ios"], 32);
}

#[test]
fn a_panic_leaves_nothing_behind() {
    let mut paths = Vec::new();
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        let disk = Disk::serial(64);
        let mount = disk.mount(Fs::Ext4);
        disk.faults().add(Rule::hold());
        let writer = Load::start(&format!("open {}; commit 0 4096", mount.file("data")));
        disk.faults().wait_until_holding(1);
        paths = vec![disk.path.clone(), mount.path.clone(), format!("/proc/{}", writer.pid())];
        panic!("on purpose");
    }));
    assert!(outcome.is_err());
    assert_eq!(paths.iter().map(|path| Path::new(path).exists()).collect::<Vec<_>>(), [false; 3]);
}
