//! A writer that is blocked by a full pipe or socket, and when that counts as a stall.

use serde_json::{Value, json};

use crate::common::*;

/// What comes first, the reader's and the writer's steps, and the writer's chain if it is stalled.
/// `W` is a direct write of 500 ms, and `N` is more than any buffer holds.
const CASES: &[(&str, &str, &str, &str)] = &[
    ("", "W; drain N", "fill N", "writer:backpressure reader:disk device"),
    ("listen S", "accept; W; get N", "dial; put N", "writer:backpressure reader:disk device"),
    ("listen 4", "accept; W; get N", "dial; put N", "writer:backpressure reader:disk device"),
    ("", "sleep 1300; drain N", "fill N", "writer:backpressure reader:idle idle"),
    // The first stage of a pipeline, and a server with a slow client.
    ("", "repeat 4; sleep 250; drain 65536; end", "fill 262144", ""),
    ("listen 4", "dial; put 8; sleep 1300; get N", "accept; get 8; put N", ""),
];

#[test]
fn a_blocked_writer_leads_to_its_reader_unless_that_is_how_it_works() {
    let (disk, scratch, cgroup) = (Disk::parallel(16), Scratch::new(), Cgroup::new());
    disk.faults().add(Rule::delay(ms(stretched(500))).op(Op::Write));
    let watch = Watch::start(&format!("--why --slow 200ms --cgroup {}", cgroup.path));
    let start = |first: &str, reader: &str, writer: &str| {
        let steps = format!("{first}; fork; name reader; {reader}; end; name writer; {writer}");
        let steps = steps.replace('W', "write 0 4096").replace('N', &(8 * MIB).to_string());
        let steps = steps.replace('S', &scratch.file("socket"));
        Load::start(&format!("{} direct {}; {PINNED}; {steps}", cgroup.enter(), disk.path))
    };
    let loads =
        Vec::from_iter(CASES.iter().map(|(first, reader, writer, _)| start(first, reader, writer)));
    let fits = start("", "sleep 500; drain 4096", "fill 4096").finish_for("writer");
    let pairs = Vec::from_iter(loads.into_iter().map(|load| Value::from(load.finish())));
    let run = watch.stop();

    for (pair, case) in pairs.iter().zip(CASES) {
        let (reader, writer) = (row(pair, "name", "reader"), row(pair, "name", "writer"));
        let stalls =
            Vec::from_iter(run.stalls(writer).into_iter().filter(|it| it["root"] != "cpu"));
        assert_eq!(stalls.first().map(|it| chain_of(it)).unwrap_or_default(), case.3, "{case:?}");
        assert_within(
            case.2,
            run.cause(writer, "backpressure"),
            writer["io_sleep_ns"].float(),
            10.0,
        );
        assert_eq!(run.cause(reader, "backpressure"), 0.0);
        if let Some(link) = stalls.first().map(|it| &it["chain"][0]) {
            let address = match case.0 {
                "listen 4" => json!(format!("127.0.0.1:{}", writer["port"])),
                "listen S" => json!(scratch.file("socket")),
                _ => Value::Null,
            };
            assert_eq!(
                json!([link["reader"]["pid"], link["address"]]),
                json!([reader["pid"], address])
            );
        }
    }
    assert_eq!(run.cause(&fits, "backpressure"), 0.0);
    let findings = run.summary["findings"].list();
    assert!(
        findings.iter().all(|it| it["kind"] != "backpressure" || it["steady"] == true),
        "{findings:?}"
    );
    // A reply has been given once it has begun, however slowly the client then reads it.
    let server = row(&pairs[CASES.len() - 1], "name", "writer");
    assert!(!run.sees_replies() || run.process(server["pid"].int())["replies"]["slow"] == 0);
}
