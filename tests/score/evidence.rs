//! Two checks of the evidence that a verdict rests on. Each runs as root, and returns what it found,
//! as an error if that is a fault.

use std::path::Path;
use std::thread::sleep;

use crate::common::*;
use crate::plan::Plan;
use crate::rig::Rig;

pub type Checked = Result<String, String>;

/// Builds the library that times a load generator's answers.
pub const BUILD_CLOCK: &str =
    "cc -O2 -Wall -Wextra -Werror -shared -fPIC -o clock.so $SOURCES/clock.c";

/// A program that answers, on a disk of the usual speed.
fn warmed_up(plan: &Plan, built: &Path) -> Rig {
    let rig = Rig::new(plan, built);
    let (prepare, round) = (plan.program.prepare, plan.program.round);
    let script = format!(
        "until {{ {prepare}; }}; do sleep 0.1; done; until {{ {round}; }}; do sleep 0.1; done"
    );
    rig.spawn(rig.runner(plan), &script).succeed();
    rig.slow_to_normal();
    rig
}

/// Runs rounds for as long as `meanwhile` takes.
fn under_load(plan: &Plan, rig: &Rig, setup: &str, meanwhile: impl FnOnce()) {
    let round = plan.program.round;
    let script =
        format!("{setup}; until [[ -e stop ]]; do {{ {round}; }} >/dev/null || exit; done");
    let clients = rig.spawn(rig.runner(plan), &script);
    meanwhile();
    std::fs::write(rig.folder.file("stop"), "").unwrap();
    clients.succeed();
}

/// Holds a server's reply times against its clients' own, with one pause of its disk.
pub fn replies(plan: &Plan, built: &Path) -> Checked {
    let rig = &warmed_up(plan, built);
    let watch = Watch::start(&format!("--why --cgroup {}", rig.service.path));
    under_load(plan, rig, "export LD_PRELOAD=$RUN/clock.so CLOCK=$RUN/times", || {
        sleep(ms(1000));
        rig.disk.faults().add_first(Rule::delay(ms(300)).times(1));
        sleep(ms(1500));
    });
    let run = watch.stop();
    let times = std::fs::read_to_string(rig.folder.file("times")).unwrap();
    let mut times = Vec::from_iter(times.lines().map(|line| line.parse::<f64>().unwrap()));
    times.sort_by(f64::total_cmp);

    let seen = &row(&run.summary["cgroups"], "cgroup", rig.service.path.as_str())["replies"];
    let (count, own_count) = (seen["count"].float(), times.len() as f64);
    let mut found = format!("{count} replies of {own_count}");
    let mut agrees = (count - own_count).abs() <= own_count * 0.01;
    for (name, own) in [("p50", times[times.len() / 2]), ("max", times[times.len() - 1])] {
        let time = seen["latency_ns"][name].float();
        found += &format!(", {name} {:.2} ms of {:.2}", time / 1e6, own / 1e6);
        agrees &= (time - own).abs() <= (own * 0.05).max(200e3);
    }
    if agrees { Ok(found) } else { Err(found) }
}

/// Watches a healthy program at work, then idle, and then as it ends.
pub fn calm(plan: &Plan, built: &Path) -> Checked {
    let rig = &warmed_up(plan, built);
    let options = ["", "--why"].map(|why| format!("{why} --cgroup {}", rig.service.path));
    let watches = options.each_ref().map(|options| Watch::start(options));
    under_load(plan, rig, "true", || sleep(ms(700)));
    // Long enough for a wait to be reported while it lasts.
    sleep(ms(1300));
    rig.service.kill();
    let runs = watches.map(Watch::stop);
    let stalls = runs.iter().flat_map(|run| run.all("stall"));
    let stalls = Vec::from_iter(
        stalls.map(|it| format!("{} ms of {}", it["latency_ns"].int() / 1_000_000, chain_of(it))),
    );
    if stalls.is_empty() { Ok("no stall".into()) } else { Err(stalls.join(", ")) }
}
