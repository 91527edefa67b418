//! 32-bit programs number their system calls otherwise, and pass arguments in other registers.

use std::thread::sleep;
use std::time::Instant;

use serde_json::json;

use crate::common::*;

#[test]
fn a_32_bit_program_is_seen_to_wait_for_a_file_lock() {
    let scratch = Scratch::new();
    let lock = scratch.file("lock");
    let holder = Load::paused(&format!("name holder; open {lock}; flock"), "funlock");
    let script = format!(r#"echo; exec "$0" 3<{lock}"#);
    let mut waiter = Process::spawn(command("sh -c").arg(script).arg(program("flock32.c")));
    waiter.stdout.find(|_| true);
    let watch = Watch::start(&format!("--pid {}", waiter.pid));
    let began = Instant::now();
    waiter.send("\n");
    sleep(ms(stretched(1000)));
    let waited = began.elapsed().as_nanos() as f64;
    holder.finish();
    let waiter = json!({"tid": waiter.succeed().pid});
    let run = watch.wait();

    let stall = run.stall(&waiter);
    assert_eq!(json!([stall["call"], stall["file"]]), json!(["flock", lock]), "{stall}");
    assert_within("the wait", run.cause(&waiter, "lock"), waited, 10.0);
    assert_eq!(run.findings(), ["lock"]);
}
