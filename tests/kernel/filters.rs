//! Each filter selects exactly its requests and threads, and leaves the depth whole.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::common::*;

fn values(rows: &Value, key: &str) -> BTreeSet<String> {
    rows.list().iter().map(|row| row[key].to_string()).collect()
}

#[test]
fn pid_gives_one_of_two_processes_and_children_adds_its_descendants() {
    let disk = Disk::parallel(16);
    disk.set("queue/nomerges", "2");
    disk.faults().add(Rule::hold().op(Op::Write).times(9));
    let open = format!("direct {}", disk.path);
    // One thread and one child are older than iowatch; two threads and a grandchild are younger.
    let writer = "thread; write 0 4096 100; end";
    let older = "thread; gate; write 0 4096 100; end; fork; gate; fork; write 0 4096 7; end; \
                 write 0 4096 11; end";
    let mut ours = Load::start(&format!("{open}; {older}; gate; {writer}; {writer}"));
    (0..3).for_each(|_| drop(ours.at_gate()));
    let pid = ours.pid();
    let alone = Watch::start(&format!("--pid {pid}"));
    let family = Watch::start(&format!("--pid {pid} --children"));
    let theirs = Load::start(&format!("{open}; repeat 4; thread; write 0 8192 50; end; end"));
    (0..3).for_each(|_| ours.open_gate());
    disk.faults().wait_until_holding(9);
    disk.faults().release();
    theirs.finish();
    let reports = ours.finish();

    for (run, children, count) in [(alone.wait(), false, 300), (family.wait(), true, 318)] {
        let writes = run.op(&disk.name, "write");
        assert_eq!((writes["count"].int(), writes["bytes"].int()), (count, count * 4096));
        assert_eq!(run.device(&disk.name)["depth"]["max"], 9);
        let selected: Value =
            reports.iter().filter(|it| children || it["pid"] == pid).cloned().collect();
        assert!(values(&run.summary["threads"], "tid").is_subset(&values(&selected, "tid")));
        for writer in selected.list().iter().filter(|it| it["pid"] == pid && it["tid"] != pid) {
            assert_eq!(run.thread(writer["tid"].int())["requests"], 100);
        }
    }
}

#[test]
fn device_is_a_name_a_node_a_link_or_any_path_on_it() {
    let disks = [(); 5].map(|()| Disk::plain(32));
    let [named, node, linked, mounted, left_out] = &disks;
    let folder = Scratch::new();
    std::os::unix::fs::symlink(&linked.path, folder.file("link")).unwrap();
    let fs = mounted.mount(Fs::Ext4);
    load(&format!("direct {}; write 0 4096; fsync", fs.file("data")));
    let (link, file) = (folder.file("link"), fs.file("data"));
    let watch = Watch::start(&format!("-d {},{} -d {link} --device={file}", named.name, node.path));
    let write = |path: &String| load(&format!("direct {path}; write 0 4096"))["tid"].clone();
    let writers = [&named.path, &node.path, &linked.path, &file].map(write);
    let stranger = write(&left_out.path);
    let run = watch.stop();

    let selected = disks[..4].iter().map(|disk| format!("{:?}", disk.name)).collect();
    assert_eq!(values(&run.summary["devices"], "device"), selected);
    for writer in writers {
        assert_eq!(run.thread(writer.int())["ops"]["write"]["requests"], 1);
    }
    assert!(!values(&run.summary["threads"], "tid").contains(&stranger.to_string()));
}

#[test]
fn op_and_comm_combine() {
    let disk = Disk::plain(16);
    let watch = Watch::start(&format!("--slow 0 --op read,flush --comm wanted -d {}", disk.name));
    let work =
        |name, reads| format!("thread; name {name}; read 0 4096 {reads}; write 0 4096 9; end");
    load(&format!("direct {}; {}; join; {}", disk.path, work("wanted", 5), work("wanted-not", 7)));
    let run = watch.stop();

    assert_eq!(run.op(&disk.name, "read")["count"], 5);
    assert!(run.op(&disk.name, "write").is_null());
    assert_eq!(run.all("slow").len(), 5);
    assert_eq!(values(&run.summary["threads"], "comm"), ["\"wanted\"".to_owned()].into());
}

#[test]
fn cgroup_selects_a_subtree_and_rows_name_units_and_containers() {
    let disk = Disk::plain(16);
    let top = Cgroup::new();
    let slice = top.child("shop.slice");
    let id = "0123456789abcdef".repeat(4);
    let unit = slice.child("orders.service");
    let container = slice.child(&format!("docker-{id}.scope"));
    let sibling = top.child("shop.slice2");
    let watch = Watch::start(&format!("--slow 0 -d {} --cgroup {}", disk.name, slice.path));
    for (cgroup, count) in [(&unit, 3), (&container, 5), (&sibling, 7)] {
        load(&format!("{} direct {}; write 0 4096 {count}", cgroup.enter(), disk.path));
    }
    let run = watch.stop();

    assert_eq!(run.op(&disk.name, "write")["count"], 8);
    assert_eq!(run.all("slow")[0]["cgroup"], *unit.path);
    let [unit, container] =
        [&unit, &container].map(|it| row(&run.summary["cgroups"], "cgroup", &*it.path));
    assert_eq!((unit["requests"].int(), unit["unit"].text()), (3, "orders.service"));
    assert!(unit["container"].is_null(), "{unit}");
    assert_eq!(container["requests"], 5);
    assert_eq!(container["container"].text()[..12], id[..12]);
}

#[test]
fn device_and_op_select_the_waits_for_them_whenever_those_come() {
    let (slow, fast, scratch) = (Disk::parallel(16), Disk::parallel(16), Scratch::new());
    let delay = stretched(100);
    slow.faults().add(Rule::delay(ms(3 * delay)).op(Op::Write));
    slow.faults().add(Rule::delay(ms(delay)).op(Op::Read));
    fast.faults().add(Rule::delay(ms(delay / 2)).op(Op::Read));
    let (on_slow, on_fast) = (format!("direct {}", slow.path), format!("direct {}", fast.path));
    let steps =
        format!("write 0 4096; {on_fast}; read 0 4096; {on_slow}; read 0 4096; write 0 4096");
    let worker = Load::paused(&format!("{PINNED}; {on_slow}"), &steps);
    let (recording, options) = (scratch.file("recording"), format!("--pid {}", worker.pid()));
    let options = format!("--format json --calls --slow 10ms {options}");
    let recorder = Watch::spawn(&mut iowatch(&format!("record -o {recording} {options}")));
    let live = Watch::spawn(&mut iowatch(&format!("{options} -d {}", fast.name)));
    let worker = worker.finish().remove(0);
    let (whole, live) = (recorder.wait(), live.wait());

    let served = |disk: &Disk, op| {
        let markers = whole.markers("slow", &disk.name).into_iter().filter(|it| it["op"] == op);
        Vec::from_iter(markers.map(|it| it["latency_ns"].float()))
    };
    let (writes, reads) = (served(&slow, "write"), served(&slow, "read"));
    let fast_reads = served(&fast, "read");
    let all = [&*writes, &reads, &fast_reads].concat();
    assert_within("all requests", all.iter().sum(), worker["io_sleep_ns"].float(), 10.0);
    let replay = |filter: &str| {
        let line = format!("report {recording} --format json {filter}");
        Run::new(Process::spawn(&mut iowatch(&line)).succeed())
    };
    for (run, truth) in [
        (live, fast_reads.clone()),
        (replay(&format!("-d {}", fast.name)), fast_reads.clone()),
        (replay(&format!("-d {}", slow.name)), [&*writes, &reads].concat()),
        (replay("--op read"), [&*reads, &fast_reads].concat()),
        (replay(&format!("--op write -d {}", slow.name)), writes),
    ] {
        let (thread, time) = (run.thread(worker["tid"].int()), truth.iter().sum());
        assert_within("the wait", thread["io_wait_ns"].float(), time, 10.0);
        assert_within("the cause", run.cause(&worker, "disk"), time, 10.0);
        assert_eq!(run.all("slow_call").len(), truth.len(), "{:?}", run.all("slow_call"));
        let stalls = run.stalls(&worker).into_iter().map(|it| it["causes_ns"]["disk"].float());
        assert_within("the stalls", stalls.sum(), time, 10.0);
        let findings = run.summary["findings"].list().iter();
        assert!(findings.map(|it| it["lost_ns"].float()).sum::<f64>() <= time * 1.1);
    }
}

#[test]
fn a_cgroup_may_be_long_deep_and_untidily_spelled() {
    let disk = Disk::plain(16);
    let mut levels = vec![Cgroup::new()];
    for level in 0..20 {
        levels.push(levels[level].child(&format!("kubepods-burstable-pod{level:032}.slice")));
    }
    let deepest = &levels[20];
    let untidy = format!("{}/.", levels[6].path.replace('/', "//"));
    let watches = [&deepest.path, &untidy]
        .map(|path| Watch::start(&format!("-d {} --cgroup {path}", disk.name)));
    for (cgroup, count) in [(deepest, 3), (&levels[5], 5)] {
        load(&format!("{} direct {}; write 0 4096 {count}", cgroup.enter(), disk.path));
    }
    let (path, runs) = (deepest.path.clone(), watches.map(Watch::stop));
    levels.into_iter().rev().for_each(drop);

    for run in runs {
        assert_eq!(run.op(&disk.name, "write")["count"], 3);
        assert_eq!(row(&run.summary["cgroups"], "cgroup", &*path)["requests"], 3);
    }
}
