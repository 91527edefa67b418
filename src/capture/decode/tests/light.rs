//! With `--light`, where everything comes as notices.

use super::script::*;
use crate::capture::decode::Settings;
use crate::capture::notices::Notice;
use crate::capture::wire::{
    cgroup_record, complete_record, completion_only_record, found_request, limit, to_age,
};
use crate::model::Features;

const DISK: u32 = 1 << 8;

fn light() -> Script {
    let features = Features { light: true, ..Features::default() };
    Script::with(Settings { features, ..Settings::default() }, &[("sda", plain_disk())])
}

fn completion_only(address: u64, steps: u64, cgroup: u32) -> Notice {
    let (age, flags) = (to_age(steps * STEP), FINAL | WRITE);
    let end = complete_record { address, age, flags, disk: DISK, bytes: 512, ..Default::default() };
    Notice::CompletionOnly(completion_only_record { end, cgroup, ..Default::default() })
}

#[test]
fn a_found_request_ends_once_by_its_record_or_else_by_the_next_survey() {
    let script = &mut light();
    for address in [1, 2] {
        let (age, op) = (to_age(50 * STEP), WRITE.into());
        let found =
            found_request { address, age, op, disk: DISK, bytes: 512, ..Default::default() };
        script.notice(Notice::Found(found));
    }
    script
        .notice(Notice::LongRequests(vec![1, 2]))
        .notice(completion_only(1, 53, 0))
        .notice(Notice::LongRequests(vec![]));
    assert_eq!(script.outcome(), ["sda Write 0+512, took 53"]);
    assert_eq!(script.counted("sda"), (1, 512));
}

#[test]
fn cgroups_whose_ids_collide_in_the_programs_both_keep_their_requests() {
    let (script, ids) = (&mut light(), [7, 7 + limit::KNOWN_CGROUPS.0]);
    for (id, name) in ids.into_iter().zip([b'a', b'b']) {
        let mut record = cgroup_record { id, ..Default::default() };
        (record.path[0], record.path_bytes, record.path_whole) = (name, 2, 1);
        script.notice(Notice::Cgroup(Box::new(record)));
    }
    script.notice(completion_only(1, 9, ids[0])).notice(completion_only(1, 9, ids[1]));
    let expected = ["a", "b"].map(|name| format!("sda Write 0+512, for (cgroup {name}), took 9"));
    assert_eq!(script.outcome(), expected);
}
