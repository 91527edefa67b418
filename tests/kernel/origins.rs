//! Why each request exists, whose it is, and for which file.

use std::fs::File;
use std::os::fd::AsRawFd;

use serde_json::Value;

use crate::common::*;

const FIBMAP: libc::Ioctl = 1;

/// Where a 4 KiB block of a file lies on its disk, in bytes.
fn place(file: &str, mut block: libc::c_int) -> u64 {
    let file = File::open(file).unwrap();
    // SAFETY: FIBMAP reads and writes the one int that it is given.
    assert_eq!(unsafe { libc::ioctl(file.as_raw_fd(), FIBMAP, &mut block) }, 0);
    block as u64 * 4096
}

#[test]
fn thirty_slow_writes_name_their_process_and_file() {
    let disk = Disk::parallel(64);
    let fs = disk.mount(Fs::Ext4);
    // Every other block, so that none merge.
    let ways = [
        ("direct", "direct", "write 0 4096 10 8192"),
        ("sync", "open", "commit 0 4096 10 8192"),
        ("writeback", "open", "write 0 4096 10 8192"),
    ];
    let sectors = ways.map(|(origin, ..)| {
        // In one piece, or ext4 could lay blocks that are apart in the file side by side.
        load(&format!("direct {}; write 0 81920; fsync", fs.file(origin)));
        let places = (0..20).step_by(2).map(|block| place(&fs.file(origin), block));
        let slow = |&at: &u64| disk.faults().add(Rule::delay(ms(50)).offsets(at..at + 1));
        places.inspect(slow).map(|at| at / 512).collect::<Vec<_>>()
    });
    let watch = Watch::start(&format!("--slow 30ms --device {}", disk.name));
    let writers = ways.map(|(origin, open, steps)| {
        load(&format!("name by-{origin}; {open} {}; {steps}", fs.file(origin)))
    });
    fs.sync();
    let markers: Value = watch.stop().all("slow").into_iter().cloned().collect();

    for (((origin, ..), writer), sectors) in ways.into_iter().zip(writers).zip(sectors) {
        for sector in sectors {
            let marker = row(&markers, "sector", sector);
            assert_eq!(
                (&marker["pid"], &marker["tid"]),
                (&writer["pid"], &writer["tid"]),
                "{marker}"
            );
            assert_eq!(marker["comm"], format!("by-{origin}"), "{marker}");
            assert_eq!(
                (marker["origin"].text(), marker["file"].text()),
                (origin, &*fs.file(origin))
            );
            let by_worker = marker["flusher"]["comm"].as_str().map(|it| it.starts_with("kworker"));
            assert_eq!(by_worker, (origin == "writeback").then_some(true), "{marker}");
        }
    }
}

#[test]
fn every_request_has_its_origin_and_the_totals_add_up() {
    let disk = Disk::plain(64);
    let fs = disk.mount(Fs::Ext4);
    let file = fs.file("data");
    load(&format!("direct {file}; write 0 {MIB} 4"));
    fs.sync();
    let before = disk.settle();
    let watch = Watch::start(&format!("--device {}", disk.name));
    let direct =
        load(&format!("direct {file}; read 0 4096 3; write 0 4096 4; aio 0 4096; uring 0 4096"));
    let random = load(&format!("open {file}; random; read 0 4096 6 65536; uncache"));
    let streaming = load(&format!("open {file}; read 0 4096 1024"));
    let syncer = load(&format!("open {}; commit 0 4096 5", fs.file("log")));
    // Freezing it writes the journal's blocks to their places.
    run(&format!("fsfreeze --freeze {}", fs.path));
    run(&format!("fsfreeze --unfreeze {}", fs.path));
    let gained = disk.settle() - before;
    let run = watch.stop();

    let process = |report: &Value| run.process(report["pid"].int());
    assert_eq!(bytes_by(process(&direct), "direct"), 9 * 4096);
    assert_eq!(bytes_by(process(&random), "read"), 6 * 4096, "{}", process(&random));
    let streaming = process(&streaming);
    assert_eq!(bytes_by(streaming, "read") + bytes_by(streaming, "readahead"), 4 * MIB);
    assert!(bytes_by(streaming, "readahead") >= 3 * MIB, "{streaming}");
    assert_eq!(bytes_by(process(&syncer), "sync"), 5 * 4096);

    let total = &run.summary["total"];
    assert!(
        bytes_by(total, "journal") >= 5 * 2 * 4096 && bytes_by(total, "metadata") > 0,
        "{total}"
    );
    assert_eq!(bytes_by(total, "other"), 0, "{total}");
    let moved = gained.read.bytes + gained.write.bytes;
    let origins = total["origins"].as_object().unwrap().values();
    assert_eq!(origins.map(|origin| origin["bytes"].int()).sum::<u64>(), moved);
    for table in ["threads", "processes", "cgroups"] {
        let owned: u64 = run.summary[table].list().iter().map(|row| row["bytes"].int()).sum();
        assert_eq!(owned + run.summary["unowned"]["bytes"].int(), moved, "{table}");
    }
    let file = row(&run.summary["files"], "file", file);
    assert_eq!(
        (file["read_bytes"].int(), file["write_bytes"].int()),
        (4 * MIB + 11 * 4096, 4 * 4096)
    );
}

#[test]
fn direct_transfers_of_every_size_and_kind_have_their_file() {
    let kinds = [Fs::Ext4, Fs::Xfs];
    let disks = kinds.map(|_| Disk::plain(320));
    let mounts = [0, 1].map(|at| disks[at].mount(kinds[at]));
    let files = mounts.each_ref().map(|fs| fs.file("data"));
    files.iter().for_each(|file| drop(load(&format!("direct {file}; write 0 {MIB}; fsync"))));
    let watch = Watch::start("");
    let ways = ["read", "aio", "uring", "write"];
    let steps = ways.map(|way| format!("{way} 0 512 5; {way} 0 4096 5; {way} 0 65536 5;")).concat();
    files.iter().for_each(|file| drop(load(&format!("direct {file}; {steps}"))));
    let run = watch.stop();

    let each = 5 * (512 + 4096 + 65536);
    for file in files {
        let row = row(&run.summary["files"], "file", file);
        assert_eq!((row["read_bytes"].int(), row["write_bytes"].int()), (3 * each, each), "{row}");
    }
}

fn writeback_is_charged_to_dirtiers_that_have_exited(kind: Fs) {
    let disk = Disk::plain(320);
    let fs = disk.mount(kind);
    let [written, mapped, old] = ["written", "mapped", "old"].map(|name| fs.file(name));
    load(&format!("direct {mapped}; write 0 {MIB}; fsync"));
    // The flusher may write the old pages out before a slow start is over.
    let start_while_dirty = |_| {
        let before = disk.settle();
        load(&format!("open {old}; write 0 65536"));
        let watch = Watch::start(&format!("--slow 0 --device {}", disk.name));
        ((disk.settle() - before).write.bytes < 65536).then_some(watch)
    };
    let watch = (0..4).find_map(start_while_dirty).expect("a start while pages are dirty");
    let writer = load(&format!("open {written}; write 0 65536 32"));
    let mapper = load(&format!("open {mapped}; poke 0 4096 256"));
    fs.sync();
    let run = watch.stop();

    for (dirtier, file, size) in [(writer, written, 2 * MIB), (mapper, mapped, MIB)] {
        let process = run.process(dirtier["pid"].int());
        assert_eq!(bytes_by(process, "writeback"), size, "{file}: {process}");
        assert_eq!(process["exited"], true);
        assert_eq!(row(&run.summary["files"], "file", file)["write_bytes"], size);
    }
    // Pages that were dirty before the start are nobody's, and above all not the flusher's.
    let markers = run.all("slow").into_iter();
    let unknown = markers.filter(|it| it["origin"] == "writeback" && it["pid"].is_null());
    assert_eq!(unknown.map(|marker| marker["bytes"].int()).sum::<u64>(), 65536);
}

#[test]
fn writeback_is_charged_to_dirtiers_that_have_exited_on_ext4() {
    writeback_is_charged_to_dirtiers_that_have_exited(Fs::Ext4);
}

#[test]
fn writeback_is_charged_to_dirtiers_that_have_exited_on_xfs() {
    writeback_is_charged_to_dirtiers_that_have_exited(Fs::Xfs);
}

#[test]
fn writeback_is_charged_to_dirtiers_that_have_exited_on_btrfs() {
    writeback_is_charged_to_dirtiers_that_have_exited(Fs::Btrfs);
}

#[test]
fn a_shared_file_goes_by_region_to_its_last_dirtier_and_pid_includes_it() {
    let disk = Disk::plain(64);
    let fs = disk.mount(Fs::Ext4);
    let open = format!("open {}", fs.file("shared"));
    // In the 256 KiB regions at 0, 1, 2 and 3 MiB. The second process then takes over the last,
    // with a page that is still clean: writing to a dirty one dirties nothing.
    let mut first = Load::paused(&open, &format!("write 0 65536 4 {MIB}; gate"));
    let everyone = Watch::start(&format!("--device {}", disk.name));
    let only_first = Watch::start(&format!("--pid {}", first.pid()));
    first.open_gate();
    first.at_gate();
    let second = load(&format!("{open}; write {} 4096; write {} 8192", 3 * MIB + 65536, 4 * MIB));
    fs.sync();
    let first = &first.finish()[0];

    let run = everyone.stop();
    assert_eq!(bytes_by(run.process(first["pid"].int()), "writeback"), 3 * 65536);
    assert_eq!(bytes_by(run.process(second["pid"].int()), "writeback"), 65536 + 4096 + 8192);
    assert_eq!(only_first.wait().op(&disk.name, "write")["bytes"], 3 * 65536);
}
