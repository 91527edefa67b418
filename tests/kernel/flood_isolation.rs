//! A flood of events or names must not lose an unrelated wait, marker or new disk.

use std::thread::sleep;

use crate::common::*;

#[test]
fn a_gap_takes_only_itself_from_a_wait() {
    let (disk, scratch) = (Disk::for_floods(), Scratch::new());
    let lock = format!("open {}", scratch.file("lock"));
    let holder = Load::paused(&format!("{lock}; flock"), "funlock");
    let mut waiter = Load::paused(&lock, "flock");
    let watch = Watch::start(&format!("--exact --pid {}", waiter.pid()));
    waiter.open_gate();
    sleep(ms(2000));
    watch.0.signal(Signal::STOP);
    // It overfills the one ring that it uses.
    disk.flood("read", 32_000);
    sleep(ms(1000));
    watch.0.signal(Signal::CONT);
    sleep(ms(stretched(1000)));
    holder.finish();
    let waiter = waiter.finish().remove(0);
    let run = watch.wait();

    let (gap, stall) = (run.summary["gap_ns"].float(), run.stall(&waiter));
    let seen = waiter["io_ns"].float() - gap;
    assert!(gap > 1e9, "{gap}");
    assert_within("the stall's gap", stall["gap_ns"].float(), gap, 1.0);
    assert_within("the stall", stall["causes_ns"]["lock"].float(), seen, 3.0);
    assert_within("the thread's wait", run.cause(&waiter, "lock"), seen, 3.0);
    let verdict = &run.summary["findings"][0];
    assert_within("the verdict", verdict["lost_ns"].float(), seen, 3.0);
    assert!(verdict["evidence"].text().contains("Events are missing"), "{verdict:#}");
}

#[test]
fn names_crowd_out_neither_a_marker_nor_a_new_disk() {
    let (slow, crowded, scratch) = (Disk::parallel(16), Disk::plain(512), Scratch::new());
    let fs = crowded.mount(Fs::Ext4);
    slow.faults().add(Rule::delay(ms(1000)).op(Op::Write));
    std::fs::write(scratch.file("bytes"), [0; 16_000]).unwrap();
    let writer = Load::paused(&format!("direct {}", slow.path), "write 0 4096");
    let watches = ["", &format!("--pid {}", writer.pid())].map(Watch::start);
    watches.iter().for_each(|watch| watch.0.signal(Signal::STOP));
    // A file for each byte.
    run(&format!("split -b 1 -a 5 {} {}", scratch.file("bytes"), fs.file("part")));
    let writer = writer.finish().remove(0);
    let new = Disk::plain(16);
    load(&format!("direct {}; write 0 4096 7", new.path));
    watches.iter().for_each(|watch| watch.0.signal(Signal::CONT));
    let [all, its] = watches;
    let (all, its) = (all.stop(), its.wait());

    assert!(all.summary["lost"]["names"].int() > 0, "{}", all.summary["lost"]);
    assert_eq!(all.op(&new.name, "write")["count"], 7);
    for run in [all, its] {
        let markers = run.markers("slow", &slow.name);
        assert!(markers.len() == 1 && markers[0]["tid"] == writer["tid"], "{markers:?}");
        let findings = run.summary["findings"].list();
        let blames_it = |it: &serde_json::Value| it["culprit"]["device"] == slow.name;
        assert!(findings.iter().any(blames_it), "{findings:#?}");
    }
}
