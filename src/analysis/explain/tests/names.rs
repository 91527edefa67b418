//! What findings and rows call containers, their files and their devices.

use std::sync::Arc;

use super::script::{MS, Script};
use crate::analysis::Analysis;
use crate::model::*;
use crate::recording::synthetic;

fn cgroup(id: u32) -> Name {
    format!("/machine.slice/libpod-{}.scope", id.to_string().repeat(64)).into()
}

/// Each thread is in a container of its own.
fn in_containers(threads: u32) -> Script {
    let mut script = Script::new(threads);
    for (_, event) in &mut script.0 {
        if let Event::Thread(thread) = event {
            Arc::make_mut(thread).cgroup =
                Some(format!("{}/container", cgroup(thread.id.0)).into());
        }
    }
    script
}

fn named(id: u32, name: &str) -> [Event; 1] {
    let (cgroup, name) = (cgroup(id), Some(name.into()));
    [Event::Container(Arc::new(Container { cgroup, name, volumes: Vec::new() }))]
}

#[test]
fn a_victim_and_a_holder_go_by_their_names_or_else_their_short_ids() {
    let script = &mut in_containers(2);
    script.on_lock(1000, 1, Some(2)).wakes(3000, 1, Some(2)).ticks(5000).at(2000, named(1, "shop"));
    let finding = script.summary(5000).findings[0].clone();
    let services = [finding.victim.unwrap().service, finding.culprit.unwrap().service];
    assert_eq!(services, [Some("shop".into()), Some("222222222222".into())]);
    let text = "shop (1/1) was held up for 2.00 s by a lock, held by 222222222222 (2/2).";
    assert_eq!(finding.text, text);
    assert_eq!(script.play(5000).0.last().unwrap().who.service.as_deref(), Some("shop"));
}

#[test]
fn a_limit_goes_by_the_name_of_its_cgroup() {
    let script = &mut in_containers(1);
    let (cgroup, limit) = (format!("{}/container", cgroup(1)), "io.max riops=1 on sda");
    let note = Note { cgroup: Some(cgroup.into()), limit: Some(limit.into()), ..Note::default() };
    let site = Site { cause: Some(Cause::IoLimit), note: Some(NoteId(1)), ..Site::default() };
    script.at(0, named(1, "prod/db/main")).at(0, [Event::Note(NoteId(1), note.into())]);
    script.sleeps(1000, 1, site, Some(Reason::Disk)).wakes(3000, 1, None).ticks(5000);
    let finding = script.summary(5000).findings[0].clone();
    assert!(finding.evidence.starts_with("prod/db/main has io.max"), "{}", finding.evidence);
    let stall = script.play(5000).0.pop().unwrap();
    assert_eq!(stall.chain.links[0].cgroup_label.as_deref(), Some("prod/db/main"));
}

#[test]
fn a_device_goes_by_its_mappers_name_in_words_only() {
    let script = &mut Script::new(1);
    let Event::Device(device) = &mut script.0[0].1 else { panic!("no device") };
    Arc::make_mut(device).mapper = Some("vg-data".into());
    let finding = script.writes([1000, 3000], 1).ticks(5000).summary(5000).findings[0].clone();
    assert!(finding.text.contains("vg-data (sda)"), "{}", finding.text);
    assert_eq!(finding.culprit.unwrap().device.as_deref(), Some("sda"));
}

#[test]
fn a_filter_selects_a_container_from_when_it_has_the_name() {
    let script = &mut in_containers(2);
    script.at(0, named(2, "prod/web/main")).at(250, named(1, "prod/db/main"));
    for at in [100, 200, 300, 400, 500] {
        script.writes([at, at + 10], 1).writes([at + 20, at + 30], 2);
    }
    script.at(1000, [Event::Clock]).0.sort_by_key(|&(at, _)| at);
    for (value, requests) in [("prod/db", 3), ("prod/web/main", 5), ("111111111111", 5), ("db", 0)]
    {
        let filter = Filter { cgroups: vec![value.into()], ..Filter::default() };
        let mut analysis = Analysis::new(Run { filter, slow: MS, ..synthetic::run() }.into());
        script.0.iter().for_each(|(at, event)| analysis.event(*at, event));
        let Some(Report::Summary(summary)) = analysis.finish().pop() else { panic!("no summary") };
        assert_eq!(summary.total.traffic.requests, requests, "{value}");
    }
}
