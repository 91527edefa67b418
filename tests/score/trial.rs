//! Stages one trial, as root, and leaves two recordings of it and the clients' own account.
//!
//! The trial has its own loop device with ext4 or XFS. The device takes 0.3 to 2 ms for a request,
//! and serves requests one at a time or all at once. The program runs as `nobody` on one CPU, and
//! listens on loopback or on a socket in the trial's folder. The trouble lasts for 2.5 to 3 s in
//! all, which also caps its strength.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::account::{Account, Round, Span, now};
use crate::common::*;
use crate::cure;
use crate::grade::{Root, Truth};
use crate::plan::{Onset, Plan};
use crate::rig::Rig;
use crate::troubles::{Culprit, Dose};

/// The name of each recording, and its options. Both are made at once. Only the flight recorder sums
/// as a plain run does; this one writes a single file, when it ends.
pub const RECORDINGS: [(&str, &str); 2] =
    [("plain.iow", "--keep 1h --after 1h"), ("why.iow", "--why")];

/// Runs round after round, and adds a line to `$RUN/rounds` for each.
fn start_clients(plan: &Plan, rig: &Rig) -> Process {
    let (prepare, round) = (plan.program.prepare, plan.program.round);
    let script = format!(
        r#"prepare() {{ {prepare}; }}
        round() {{ {round}; }} >/dev/null
        until prepare; do sleep 0.1; done
        until round; do sleep 0.1; done
        until [[ -e stop ]]; do
            from=$EPOCHREALTIME
            round && failed=false || failed=true
            echo "[$from, $EPOCHREALTIME, $failed]" >>rounds
            ! $failed || sleep 0.1
        done"#
    );
    rig.spawn(rig.runner(plan), &script)
}

fn rounds(rig: &Rig) -> Vec<Round> {
    let text = std::fs::read_to_string(rig.folder.file("rounds")).unwrap_or_default();
    let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Waits for at least a second and this many rounds, and returns those.
fn await_rounds(rig: &Rig, count: usize) -> Vec<Round> {
    let known = rounds(rig).len();
    sleep(ms(1000));
    wait_until("the clients get on", || rounds(rig).len() > known + count);
    rounds(rig).split_off(known + 1)
}

fn measure_health(plan: &Plan, rig: &Rig) -> Dose {
    let usage = || (Instant::now(), rig.disk.stats(), rig.service.figure("cpu.stat", "usage_usec"));
    let before = usage();
    let rounds = await_rounds(rig, 8);
    let after = usage();
    assert!(rounds.iter().all(|round| !round.failed), "the program fails while healthy");
    let mut times = Vec::from_iter(rounds.iter().map(Round::seconds));
    times.sort_by(f64::total_cmp);
    let round = Duration::from_secs_f64(times[times.len() / 2]);
    let count = (after.0 - before.0).div_duration_f64(round);
    let requests: u64 = (after.1 - before.1).ops().iter().map(|(_, op)| op.count).sum();
    let cpu = Duration::from_micros(after.2.unwrap() - before.2.unwrap()).div_f64(count);
    let memory = read_number(&format!("/sys/fs/cgroup{}/memory.current", rig.service.path));
    let requests = (requests as f64 / count).max(1.0);
    Dose { strength: plan.strength, round, cpu, requests, memory }
}

/// Keeps up the trouble while `lasts` says so, and notes the culprit's processes in `root`.
fn inflict(plan: &Plan, rig: &Rig, dose: &Dose, root: &mut Root, lasts: impl Fn() -> bool) -> Span {
    let culprit = match plan.trouble.culprit {
        Culprit::Disk => None,
        Culprit::Mount => Some(&rig.daemon),
        Culprit::Service => Some(&rig.service),
        Culprit::Offender => Some(&rig.offenders),
    };
    let mut wait = |most: Duration| {
        let began = Instant::now();
        while lasts() && began.elapsed() < most {
            sleep(ms(10));
            root.pids.extend(culprit.into_iter().flat_map(Cgroup::pids));
        }
    };
    let from = now();
    while lasts() {
        let trouble = (plan.trouble.begin)(rig, dose);
        wait(if plan.trouble.is_pulsed { dose.extra() } else { Duration::MAX });
        drop(trouble);
        wait(dose.round);
    }
    from..now()
}

/// Together, or the first would record how the second's start delays the clients.
fn start_recorders(folder: &Path) -> [Watch; 2] {
    let start = |(name, options): (&str, &str)| {
        Watch::spawn(iowatch(&format!("record {options} -o")).arg(folder.join(name)))
    };
    std::thread::scope(|scope| {
        let starting = RECORDINGS.map(|recording| scope.spawn(move || start(recording)));
        starting.map(|thread| thread.join().unwrap())
    })
}

fn stop_recorders(recorders: [Watch; 2], folder: &Path) {
    recorders[0].0.signal(Signal::USR1);
    recorders.iter().for_each(|recorder| recorder.0.signal(Signal::INT));
    recorders.into_iter().for_each(|recorder| drop(recorder.0.succeed()));
    let files = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut stamped = files.filter(|path| path.to_string_lossy().contains("/plain-"));
    std::fs::rename(stamped.next().unwrap(), folder.join(RECORDINGS[0].0)).unwrap();
    assert_eq!(stamped.next(), None);
}

/// What is true if the trouble bites. The account decides whether it did.
fn staged(plan: &Plan, rig: &Rig) -> Root {
    let trouble = plan.trouble;
    let culprit = match trouble.culprit {
        Culprit::Disk => &rig.disk.name,
        Culprit::Mount => &rig.data,
        Culprit::Service => &rig.service.path,
        Culprit::Offender => &rig.offenders.path,
    };
    let mut involved = vec![rig.disk.name.clone(), rig.data.clone(), rig.daemon.path.clone()];
    involved.extend(trouble.kinds.contains(&"swap").then(|| rig.second_disk.name.clone()));
    Root {
        kinds: Vec::from_iter(trouble.kinds.iter().map(|kind| kind.to_string())),
        culprit: culprit.clone(),
        involved,
        pids: Default::default(),
        held_ns: None,
        busy_ns: None,
        is_io: trouble.is_io,
        may_be_steady: trouble.is_own
            || plan.onset == Onset::Before && trouble.culprit == Culprit::Disk,
    }
}

/// Reads a disk in memory as fast as it can, on the CPUs that the program does not have.
fn start_flood(rig: &Rig) -> (Process, Cgroup, Disk) {
    let (disk, cgroup) = (Disk::for_floods(), Cgroup::new());
    cgroup.give_way();
    run(&format!("chown nobody {}", disk.path));
    let job = "--name=flood --direct=1 --rw=randread --ioengine=libaio --iodepth=32 --norandommap";
    let script = format!("fio {job} --thread --time_based --runtime=10m --filename={}", disk.path);
    (rig.spawn(&cgroup, &script), cgroup, disk)
}

pub fn stage(plan: &Plan, built: &Path, folder: &Path, beside_flood: bool) -> Account {
    let rig = &Rig::new(plan, built);
    let clients = start_clients(plan, rig);
    wait_until("the program answers", || !rounds(rig).is_empty());
    rig.slow_to_normal();
    await_rounds(rig, 4);

    let _flood = beside_flood.then(|| start_flood(rig));
    let recorders = (plan.onset != Onset::Before).then(|| start_recorders(folder));
    let dose = &measure_health(plan, rig);
    // Under emulation a round can take a second.
    let beat = ms(1000).max(dose.round * 5);
    let mut root = staged(plan, rig);
    let mut for_beats = |beats: f64| {
        let end = Instant::now() + beat.mul_f64(beats);
        inflict(plan, rig, dose, &mut root, || Instant::now() < end)
    };
    let mut troubled = match plan.onset {
        Onset::Before => std::thread::scope(|scope| {
            let run = scope.spawn(|| {
                sleep(beat / 2);
                let recorders = start_recorders(folder);
                sleep(beat * 3);
                stop_recorders(recorders, folder);
            });
            vec![inflict(plan, rig, dose, &mut root, || !run.is_finished())]
        }),
        Onset::Within => vec![for_beats(2.5)],
        Onset::Twice => {
            let first = for_beats(1.25);
            sleep(beat);
            vec![first, for_beats(1.25)]
        }
    };
    if let Some(recorders) = recorders {
        sleep(beat / 2);
        stop_recorders(recorders, folder);
    }
    troubled.retain(|_| !plan.trouble.kinds.is_empty());

    let cure = cure::attempt(plan, rig, dose, beat, &folder.join(RECORDINGS[1].0));

    // The round that is under way may have waited for all of the run.
    std::fs::write(rig.folder.file("stop"), "").unwrap();
    rig.disk.faults().clear();
    clients.wait();
    let usual = dose.round.as_secs_f64();
    let victims = vec![rig.service.path.clone(), rig.clients.path.clone()];
    let staged = Truth { scope: rig.scope.path.clone(), victims, root: Some(root) };
    let failed = rig.disk.faults().take_served().into_iter().filter(|request| request.failed);
    let failures = failed.map(|request| now() - request.arrived.elapsed().as_secs_f64()).collect();
    Account { staged, usual, troubled, rounds: rounds(rig), failures, cure }
}
