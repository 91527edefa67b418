//! The wall clock is set during a run.

use std::thread::sleep;

use jiff::{Timestamp, ToSpan};

use crate::common::*;
use crate::devices::*;

#[test]
fn times_of_day_follow_the_clock_when_it_steps() {
    let (disk, scratch) = (scratch_disk("virtio"), Scratch::new());
    let recording = scratch.file("recording");
    let options = format!("--format json -i 200ms --slow 0 -d {disk}");
    let mut watch = Watch::spawn(&mut iowatch(&format!("record -o {recording} {options}")));
    let mut truths = Vec::new();
    for (block, hours) in [0, 1, -3, 2].into_iter().enumerate() {
        run(&format!(
            "date --set @{:.9}",
            (Timestamp::now() + hours.hours()).as_duration().as_secs_f64()
        ));
        sleep(ms(1500));
        let before = Timestamp::now();
        read_block(&disk, block as u64 * 4096).unwrap();
        truths.push(before - 20.milliseconds()..Timestamp::now() + 20.milliseconds());
        // A step is placed only to within the collector's tick.
        let read = watch.next("slow", |_| true)["offset_ns"].int();
        watch.next("interval", |it| it["offset_ns"].int() > read + 200 * MS);
    }
    let live = watch.stop();

    let replay = |options: &str| {
        let line = format!("report {recording} --format json {options}");
        Run::new(Process::spawn(&mut iowatch(&line)).succeed())
    };
    assert_eq!(replay("").all("slow"), live.all("slow"));
    for (marker, truth) in live.all("slow").into_iter().zip(truths) {
        assert!(truth.contains(&marker["time"].text().parse().unwrap()), "{truth:?}: {marker}");
        let part = replay(&format!("--from {} --to {}", truth.start, truth.end));
        assert_eq!(
            Vec::from_iter(part.all("slow").iter().map(|it| &it["time"])),
            [&marker["time"]]
        );
    }
}
