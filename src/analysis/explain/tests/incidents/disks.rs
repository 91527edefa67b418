//! Waits for a disk: whether they are the device's doing or a neighbour's.

use super::*;

fn reads(script: &mut Script) -> &mut Script {
    for (_, event) in &mut script.0 {
        if let Event::Queued(request) = event {
            request.op = Op::Read;
        }
    }
    script
}

#[test]
fn reads_that_may_have_left_a_cache_are_not_certainly_the_devices_doing() {
    let script = &mut writer(4000, |now| if now < 2000 { 1 } else { 12 });
    let verdict = incidents(reads(script), 4000).remove(0);
    assert_eq!((verdict.kind, verdict.certain), (K::Device, false));
    assert!(verdict.evidence.contains("pattern changed"), "{}", verdict.evidence);
}

#[test]
fn a_disk_that_is_slow_throughout_is_named_at_its_latency() {
    for latency in [30, 300] {
        let verdict = writer(4000, |_| latency).summary(4000).findings[0].clone();
        assert_eq!((verdict.severity, verdict.kind), (Severity::Bottleneck, K::Device));
        assert!(verdict.text.contains("sda, which is slow"), "{}", verdict.text);
        assert_eq!(verdict.requests.unwrap().mean_ns, latency * MS);
    }
}

#[test]
fn with_no_contrast_a_busy_neighbour_is_undetermined() {
    let script = &mut Script::new(2);
    for turn in 0..50 {
        script
            .request([turn * 40, turn * 40 + 40], 2, 1 << 20)
            .writes([turn * 40 + 1, turn * 40 + 41], 1);
    }
    let verdict = script.summary(2001).findings[0].clone();
    assert_eq!(
        (verdict.kind, verdict.certain, verdict.culprit.unwrap().pid),
        (K::Unknown, false, None)
    );
    assert!(verdict.evidence.contains("without that neighbour"), "{}", verdict.evidence);
}

#[test]
fn a_neighbour_is_not_blamed_for_slight_lateness_after_it_has_left() {
    let script = &mut Script::new(2);
    for now in (0..2000).step_by(5) {
        script.writes([now, now + 1], 1);
    }
    for now in (2000..3000).step_by(100) {
        script.request([now, now + 99], 2, 8 << 20).writes([now + 1, now + 100], 1);
    }
    for now in (3005..4000).step_by(5) {
        script.writes([now, now + 3], 1);
    }
    let verdict = script.summary(4001).findings[0].clone();
    let mean = verdict.requests.unwrap().mean_ns / MS;
    assert_eq!(verdict.kind, K::Neighbour);
    assert!(verdict.to_ns <= 3110 * MS && mean >= 30, "to {}, {mean} ms each", verdict.to_ns);
}

/// For a second, `flusher` writes out 40 MiB that `dirtier` has dirtied, and thread 1 waits in
/// `call`. Thread 3 is the kernel's.
fn flush(call: CallKind, dirtier: Option<u32>, flusher: u32) -> Script {
    let mut script = Script::new(3);
    (0..20).for_each(|turn| _ = script.request([turn * 50, turn * 50 + 50], 2, 2 << 20));
    for (_, event) in &mut script.0 {
        match event {
            Event::Queued(request) => {
                request.origin = if flusher == 3 { Origin::Writeback } else { Origin::Sync };
                request.owner = dirtier.map(ThreadId);
                request.flusher = Some(ThreadId(flusher)).filter(|_| dirtier != Some(flusher));
            }
            Event::Thread(thread) if thread.id == ThreadId(3) => {
                *thread = Arc::new(Thread { kernel: true, ..Thread::clone(thread) });
            }
            _ => {}
        }
    }
    let reason = if flusher == 3 { Reason::Other } else { Reason::Disk };
    script.sleeps(0, 1, Site { call: Some(call), ..Site::default() }, Some(reason));
    script
}

#[test]
fn a_sync_and_its_stall_blame_whoever_dirtied_the_pages() {
    use CallKind::{Fdatasync, Fsync, Msync, Sync, SyncFileRange};
    let by_itself = [Fsync, Fdatasync, SyncFileRange, Msync, Syncfs].map(|call| (call, 1, None));
    let by_kernel = [(Sync, 3, None), (Sync, 3, Some(3)), (CallKind::Umount, 3, Some(3))];
    for (call, flusher, waker) in by_itself.into_iter().chain(by_kernel) {
        for (dirtier, culprit) in [(2, Some(2)), (1, None)] {
            let script = &mut flush(call, Some(dirtier), flusher);
            if let Some(waker) = waker {
                script
                    .sleeps(0, waker, Site::default(), Some(Reason::Disk))
                    .wakes(1000, waker, None);
            }
            let (stalls, mut summaries) = script.wakes(1000, 1, waker).play(1100);
            let verdict = summaries.pop().unwrap().findings[0].clone();
            let case = format!("{call} of {dirtier}'s pages, woken by {waker:?}: {}", verdict.text);
            let blamed = verdict.culprit.unwrap().pid;
            assert_eq!((blamed, verdict.held_ns / MS), (culprit, 1000), "{case}");
            let chain = &stalls.last().unwrap().chain;
            let behind = chain.links.last().unwrap().culprits.iter().map(|it| (it.pid, it.bytes));
            let expected = culprit.map(|pid| (Some(pid), 40 << 20));
            assert_eq!(Vec::from_iter(behind), Vec::from_iter(expected), "{case}");
            assert_eq!(chain.root, Root::Device, "{case}");
        }
    }
}

#[test]
fn a_heavier_writer_that_comes_after_a_sync_is_not_blamed_for_it() {
    let script = &mut flush(Syncfs, Some(2), 1);
    script.born(0, 4, 4).wakes(1000, 1, None);
    (20..80).for_each(|turn| _ = script.request([turn * 50, turn * 50 + 50], 4, 2 << 20));
    assert_eq!(script.summary(4100).findings[0].culprit.as_ref().unwrap().pid, Some(2));
}

#[test]
fn a_sync_is_not_put_down_to_direct_writes_or_to_a_busy_disk_beside_a_silent_one() {
    let device_of_stall = |script: &mut Script| {
        let stalls = script.wakes(1000, 1, None).play(1100).0;
        let stall = stalls.into_iter().rfind(|stall| stall.who.pid == Some(1)).unwrap();
        stall.chain.links[0].device.clone()
    };
    let syncing = || flush(CallKind::Sync, Some(2), 3);
    assert_eq!(device_of_stall(&mut syncing()).as_deref(), Some("sda"));

    let (mut direct, mut silent) = (syncing(), syncing());
    let mut hung = None;
    for (_, event) in &mut direct.0 {
        if let Event::Queued(request) = event {
            hung = Some(Request { slot: Slot(9), device: DeviceId(1), ..*request });
            (request.origin, request.flusher) = (Origin::Direct, None);
        }
    }
    silent.at(0, [crate::recording::synthetic::device(1, "sdb"), Event::Queued(hung.unwrap())]);
    silent.at(0, [Event::Issued { slot: Slot(9), sector: 8, bytes: 2 << 20 }]);
    assert_eq!([&mut direct, &mut silent].map(device_of_stall), [None, None]);
}

#[test]
fn pages_of_no_known_dirtier_are_not_called_a_syncs_own() {
    let verdict = flush(Syncfs, None, 3).wakes(1000, 1, None).summary(1100).findings[0].clone();
    assert!(verdict.text.ends_with("on writing dirty pages to sda."), "{}", verdict.text);
    assert_eq!(verdict.culprit.unwrap().pid, None);
}

/// Thread 1 waits so many milliseconds for each of a reply's 30 writes.
fn answer_after_writes(script: &mut Script, mut now: Nanos, latency: Nanos) -> Nanos {
    for _ in 0..30 {
        script.writes([now, now + latency], 1);
        now += latency;
    }
    script.at(now, [reply(1, 30 * latency)]);
    now
}

#[test]
fn replies_that_are_always_slow_are_an_incident_only_if_the_disk_is_slow() {
    for (latency, severity) in [(5, Severity::Bottleneck), (40, Severity::Incident)] {
        let script = &mut Script::new(1);
        let end = (0..20).fold(0, |now, _| answer_after_writes(script, now, latency));
        let verdict = script.summary(end + 1).findings[0].clone();
        assert_eq!((verdict.kind, verdict.severity), (K::Device, severity), "{}", verdict.text);
        assert_eq!(verdict.certain, severity == Severity::Incident, "{}", verdict.evidence);
    }
}

#[test]
fn a_writer_that_waits_for_the_flusher_is_not_its_own_neighbour() {
    let script = &mut Script::new(2);
    (0..20).for_each(|turn| _ = script.request([turn * 50, turn * 50 + 50], 1, 4 << 20));
    for (_, event) in &mut script.0 {
        match event {
            Event::Queued(request) => request.origin = Origin::Writeback,
            Event::Thread(thread) if thread.id == ThreadId(2) => {
                *thread = Arc::new(Thread { kernel: true, ..Thread::clone(thread) });
            }
            _ => {}
        }
    }
    let site = Site { call: Some(CallKind::Write), ..Site::default() };
    script.sleeps(0, 1, site, Some(Reason::Other)).writes([0, 1000], 2).wakes(1000, 1, Some(2));
    let verdict = script.summary(1100).findings[0].clone();
    assert_eq!((verdict.kind, verdict.severity), (K::Device, Severity::Bottleneck));
    assert!(verdict.evidence.contains("in write"), "{}", verdict.evidence);
}

#[test]
fn one_commit_behind_a_neighbours_data_stays_an_incident_though_later_ones_are_quick() {
    let script = &mut Script::new(2);
    (50..400).for_each(|turn| _ = script.request([turn * 20, turn * 20 + 20], 2, 1 << 20));
    let site = Site { call: Some(CallKind::Fsync), ..Site::default() };
    for at in (0..8000).step_by(50).filter(|at| !(1001..1400).contains(at)) {
        let end = if at == 1000 { 1390 } else { at + 10 };
        script.request([end - 10, end], 1, 4096);
        script.sleeps(at, 1, site, Some(Reason::Disk)).wakes(end, 1, None);
    }
    let [verdict] = &incidents(script, 8000)[..] else { panic!("not one") };
    assert_eq!((verdict.kind, verdict.culprit.as_ref().unwrap().pid), (K::Neighbour, Some(2)));
    assert!((330..=390).contains(&(verdict.held_ns / MS)), "{}", verdict.text);
}

#[test]
fn a_disk_is_slow_if_every_third_write_takes_very_long() {
    let (script, mut now) = (&mut Script::new(1), 0);
    for latency in [150, 1, 1].repeat(20) {
        script.writes([now, now + latency], 1);
        now += latency;
    }
    let verdict = script.summary(now + 1).findings[0].clone();
    assert!(verdict.text.contains("which is slow"), "{}", verdict.text);
}

#[test]
fn a_programs_failed_write_comes_before_those_that_are_nobodys() {
    let script = &mut Script::new(1);
    for at in [1000, 9000, 9010, 9020] {
        script.request([at, at + 1], 1, 4096);
    }
    for (at, event) in &mut script.0 {
        match event {
            Event::Queued(request) if *at > 1000 * MS => request.owner = None,
            Event::Completed { errno, .. } => *errno = 5,
            _ => {}
        }
    }
    let found = incidents(script, 9100);
    assert_eq!(
        Vec::from_iter(found.iter().map(|finding| (finding.count, finding.victim.is_some()))),
        [(1, true), (3, false)]
    );
}

#[test]
fn a_disk_that_takes_very_long_over_each_of_many_requests_has_not_paused() {
    let script = &mut Script::new(32);
    for (at, id) in (0..10).flat_map(|round| (1..=32).map(move |id| (round * 351, id))) {
        script.writes([at, at + 350], id);
    }
    let verdict = script.summary(3510).findings[0].clone();
    assert_eq!(verdict.kind, K::Device, "{}", verdict.text);
    assert_ne!(verdict.detail, Some(D::Paused), "{}", verdict.text);
    assert_eq!(verdict.requests.unwrap().mean_ns, 350 * MS);
}

/// Thread 2 has the disk for 40 ms at a time, from `came` on. Each of 1's writes ends right after
/// one of those, though now and then that is seen late.
fn in_step_with_a_neighbour(came: Nanos) -> Script {
    let mut script = Script::new(2);
    // The first are a little late by themselves.
    (0..came / 10)
        .for_each(|turn| _ = script.writes([turn * 10, turn * 10 + 1 + turn / 60 * 2], 1));
    for turn in 0..25 {
        let (from, late) = (came + turn * 42, if turn % 5 == 2 { 5 } else { 0 });
        script.request([from, from + 41], 2, 1 << 20).writes([from + 10, from + 42 + late], 1);
    }
    script
}

#[test]
fn a_neighbour_is_found_through_jitter_and_from_when_it_came() {
    for came in [0, 1000] {
        let verdict = in_step_with_a_neighbour(came).summary(came + 1100).findings[0].clone();
        assert_eq!((verdict.kind, verdict.certain), (K::Neighbour, true), "{}", verdict.text);
        assert!(verdict.from_ns >= came * MS, "{}", verdict.from_ns);
    }
}

#[test]
fn a_process_is_no_neighbour_of_its_successor_and_shows_what_is_usual() {
    for handover in (300..400).step_by(10) {
        let script = &mut Script::new(3);
        for (_, event) in &mut script.0 {
            if let Event::Thread(thread) = event
                && thread.id == ThreadId(3)
            {
                let successor = Arc::make_mut(thread);
                (successor.process_comm, successor.cgroup) = ("1".into(), Some("/1".into()));
            }
        }
        (0..handover).step_by(5).for_each(|at| _ = script.writes([at, at + 2], 1));
        for from in (handover..).step_by(20).take(60) {
            script.request([from, from + 17], 2, 1 << 20).writes([from + 1, from + 19], 3);
        }
        let verdict = script.summary(1600).findings[0].clone();
        let usual = verdict.requests.and_then(|requests| Some(requests.usual_ns? / MS));
        assert_eq!((verdict.kind, usual), (K::Neighbour, Some(2)), "at {handover}");
    }
}

#[test]
fn a_wait_for_a_place_in_a_queue_that_another_fills_is_that_ones_doing() {
    let script = &mut Script::new(2);
    (0..200).for_each(|turn| _ = script.request([turn * 10, turn * 10 + 10], 2, 1 << 16));
    for from in (0..20).map(|turn| turn * 100) {
        script.sleeps(from, 1, Site::default(), Some(Reason::Disk));
        script.request([from + 81, from + 91], 1, 4096).wakes(from + 91, 1, None);
    }
    let verdict = script.summary(2001).findings[0].clone();
    assert_eq!((verdict.kind, verdict.culprit.unwrap().pid), (K::Neighbour, Some(2)));
    assert_eq!(verdict.held_ns.div_ceil(10 * MS), 162);
}

#[test]
fn a_cap_is_found_at_its_rate_wherever_in_a_window_it_begins_and_ends() {
    for (begins, ends) in [(320, 1590), (380, 1590), (320, 1604), (380, 1604), (350, 1650)] {
        let script = &mut Script::new(4);
        // Four at once take 1 to 4 ms each, until one ends every 4 ms.
        let (mut last, mut random) = ([0; 4], fastrand::Rng::with_seed(1));
        for (now, id) in last.iter_mut().zip(1..) {
            while *now + 4 < begins {
                let end = *now + random.u64(1..=4);
                script.writes([std::mem::replace(now, end), end], id);
            }
        }
        for (at, id) in (begins + 4..=ends).step_by(4).zip((1..=4).cycle()) {
            script.writes([std::mem::replace(&mut last[id as usize - 1], at), at], id);
        }
        for (_, event) in &mut script.0 {
            if let Event::Thread(thread) = event {
                let thread = Arc::make_mut(thread);
                (thread.process_comm, thread.cgroup) = ("db".into(), Some("/db".into()));
            }
        }
        let verdict = incidents(script, 1800).remove(0);
        assert_eq!((verdict.detail, verdict.certain), (Some(D::Cap), false), "{begins} to {ends}");
        assert!(verdict.evidence.contains(" 250 "), "{begins} to {ends}: {}", verdict.evidence);
    }
}

#[test]
fn completions_that_are_seen_out_of_turn_cost_a_neighbours_victim_none_of_its_time() {
    // The victim's write waits 30 ms for the neighbour's, and then takes 1 ms.
    let lost = |is_swapped: fn(Nanos) -> bool| {
        let script = &mut Script::new(2);
        for turn in 0..20 {
            let (start, swap) = (turn * 50 + 1, Nanos::from(is_swapped(turn)));
            script.request([start, start + 40 + swap], 2, 1 << 20);
            script.writes([start + 10, start + 41 - swap], 1);
        }
        let verdict = incidents(script, 1100).remove(0);
        assert_eq!(verdict.kind, K::Neighbour);
        verdict.lost_ns / MS
    };
    for lost in [lost(|_| false), lost(|turn| turn % 5 == 2)] {
        assert!(lost.abs_diff(600) <= 20, "{lost}");
    }
}

#[test]
fn microseconds_that_the_cpus_or_a_programs_own_bursts_can_account_for_are_no_slowdown() {
    // The script's milliseconds become microseconds.
    let incidents = |later: Nanos, call| {
        let mut script = Script::new(1);
        for now in (0..3_000_000).step_by(200) {
            let end = now + if now < 1_000_000 { later / 4 } else { later };
            let site = Site { call: Some(call), ..Site::default() };
            script
                .request([now, end], 1, 4096)
                .sleeps(now, 1, site, Some(Reason::Disk))
                .wakes(end, 1, None);
        }
        script.0.iter_mut().for_each(|(at, _)| *at /= 1000);
        incidents(script.ticks(3000), 3001).len()
    };
    assert_eq!([60, 180].map(|later| incidents(later, CallKind::Pwrite)), [0, 1]);
    assert_eq!(incidents(180, CallKind::IoUringEnter), 0);
}

#[test]
fn a_wait_for_a_place_in_the_queue_stays_a_neighbours_doing_however_long_the_quiet_time_after_it() {
    // The disk takes one request at a time, for 10 ms. From 3 s to 6 s, nine others come first.
    let script = &mut Script::new(2);
    for start in (0..30_000).step_by(50) {
        if !(3000..6000).contains(&start) {
            script.writes([start, start + 10], 1);
        } else if start % 100 == 0 {
            (0..9).for_each(|turn| {
                _ = script.request([start + turn * 10, start + turn * 10 + 10], 2, 1 << 16)
            });
            script.sleeps(start + 1, 1, Site::default(), Some(Reason::Disk));
            script.request([start + 90, start + 100], 1, 4096).wakes(start + 100, 1, None);
        }
    }
    let found = incidents(script.ticks(30_000), 30_001);
    assert_eq!(Vec::from_iter(found.iter().map(|finding| finding.kind)), [K::Neighbour]);
    assert!((found[0].held_ns / MS).abs_diff(30 * 89) < 200, "{}", found[0].text);
}
