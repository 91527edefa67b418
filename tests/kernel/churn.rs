//! Very many short-lived threads leave nothing behind, and none of their requests goes missing.

use crate::common::*;

const ROUNDS: u64 = 20;

#[test]
fn short_lived_threads_are_all_counted_and_then_forgotten() {
    // Emulation starts threads some thirty times more slowly.
    let threads: u64 = if in_guest() { 2_400 } else { 100_000 };
    let disk = Disk::plain(16);
    let mut watch = Watch::start(&format!("--slow 1h -d {}", disk.name));
    let before = disk.settle();

    let round = format!("repeat {}; thread; read 0 4096; end; end; join; gate", threads / ROUNDS);
    let mut churn = Load::start(&format!("direct {}; repeat {ROUNDS}; {round}; end", disk.path));
    let pid = churn.pid();
    let mut seen = 0;
    let mut memory = Vec::new();
    for round in 1..=ROUNDS {
        churn.at_gate();
        // At the middle and at the end, once iowatch has caught up.
        if round % (ROUNDS / 2) == 0 {
            watch.next("interval", |interval| {
                seen += interval["total"]["requests"].int();
                seen >= threads / ROUNDS * round
            });
            memory.push(anonymous_bytes(watch.0.pid));
        }
        churn.open_gate();
    }
    churn.0.succeed();
    let gained = disk.settle() - before;
    let run = watch.stop();

    assert_eq!(gained.read.count, threads);
    run.assert_settled(&disk.name, gained);
    // From Linux 7.0 the kernel skips the starts on a CPU while one is preempted there. Those
    // requests have no owner, and must be declared.
    let (unowned, lost) = (run.summary["unowned"]["requests"].int(), &run.summary["lost"]);
    assert!(unowned <= lost["skipped_runs"].int(), "{unowned} unowned; lost: {lost}");
    assert_eq!(run.process(pid)["requests"], threads - unowned, "lost: {lost}");
    let rows = run.summary["threads"].list();
    assert_eq!(rows.iter().map(|row| row["requests"].int()).sum::<u64>(), threads - unowned);
    assert_eq!(
        rows.iter().find(|row| row["requests"] != 0 && row["exited"] != true),
        None,
        "a thread was not seen to end"
    );
    // Between two prunings a table holds up to twice its 1,024 rows.
    assert!(rows.len() <= 2 * 1024 + 1, "{} rows are kept", rows.len());
    run.assert_plausible();
    assert!(memory[1] < memory[0] + 8 * MIB, "the second half took memory too: {memory:?}");
}
