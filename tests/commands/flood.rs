//! More requests than the collector can process.

use crate::common::*;

#[test]
fn a_flood_costs_no_latency_and_no_marker_live_or_in_the_recording() {
    let (fast, slow, folder) = (Disk::plain(16), Disk::parallel(16), Scratch::new());
    fast.set("queue/nomerges", "2");
    slow.faults().add(Rule::delay(ms(150)).op(Op::Write));
    let (cgroup, recording) = (Cgroup::new(), folder.file("flood.iow"));
    let options = format!("--format json --slow 150ms -d {},{}", fast.name, slow.name);
    let script =
        format!("{} exec {IOWATCH} record -o {recording} {options}", cgroup.enter_in_shell());
    let watch = Watch::spawn(command("sh -c").arg(script));
    // As slow, beside two cores' requests, as a whole core is beside those of hundreds.
    cgroup.limit_cpu(1);
    let writer = Load::start(&format!("direct {}; write 0 4096 12", slow.path));
    let flood = "--rw=randread --norandommap --bs=512 --direct=1 --ioengine=libaio --iodepth=32";
    let before = (fast.settle(), fast.statistic(READ_TIME));
    fio(&format!("--filename={} {flood} --io_size={}", fast.path, 400_000 * 512));
    writer.finish();
    let (made, spent) =
        ((fast.settle() - before.0).read.count, fast.statistic(READ_TIME) - before.1);
    cgroup.limit_cpu(200);
    let live = watch.stop();

    let (reads, lost) = (live.op(&fast.name, "read"), &live.summary["lost"]);
    assert!(live.summary["gap_ns"] != 0 && lost["request_detail"].int() > made / 4, "{lost}");
    // A host's kernel may withhold a few completions, which the summary then declares.
    let withheld = (lost["unseen"].int() + lost["unpaired"].int()).min(made / 1000);
    let timed = reads["count"].int() - reads["untimed"].int();
    assert!((made - withheld..=made).contains(&timed), "{timed} of {made}, {lost}");
    let time = reads["latency_ns"]["mean"].float() * timed as f64 / MS as f64;
    assert_within("the reads' time", time, spent, 10.0);
    let writes = live.markers("slow", &slow.name);
    assert_eq!(
        Vec::from_iter(writes.iter().map(|it| it["sector"].int() / 8)),
        Vec::from_iter(0..12)
    );
    assert!(writes.iter().any(|it| it["depth"].is_null()), "none was in the gap: {writes:?}");

    let replayed = Process::spawn(&mut iowatch(&format!("report {recording} --format json")));
    assert_eq!(Run::new(replayed.succeed()).summary, live.summary);
}
