//! Proves a verdict's remedy: stages the trouble again, runs the commands as they stand, and then the
//! lines that undo them.
//!
//! The verdict is the one with `--why` and a filter. Rounds are counted three times: healthy, with
//! the trouble, and with the trouble and the remedy. `Effect` in account.rs grades the result.
//! Outside a guest, a command that is not for one of the trial's own cgroups is refused.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use crate::account::{Cure, now};
use crate::common::*;
use crate::plan::Plan;
use crate::rig::Rig;
use crate::troubles::Dose;

/// Those of the verdict, as it stood at the end or else when it was first reported.
fn remedy(recording: &Path, rig: &Rig) -> Option<[Vec<String>; 2]> {
    let mut report = iowatch(&format!("report --format json -i 1h --cgroup {}", rig.service.path));
    let run = Run::new(Process::spawn(report.arg(recording)).succeed());
    let verdict = &run.summary["findings"][0];
    let reported = run.all("finding").into_iter().filter(|it| it["id"] == verdict["id"]);
    let mut all =
        [verdict].into_iter().chain(reported).map(|it| [&it["commands"], &it["undo"]].map(lines));
    all.find(|[commands, _]| !commands.is_empty())
}

/// `None` if the verdict has no commands.
pub fn attempt(
    plan: &Plan,
    rig: &Rig,
    dose: &Dose,
    beat: Duration,
    recording: &Path,
) -> Option<Cure> {
    let [commands, undo] = remedy(recording, rig)?;
    let observe = || {
        sleep(beat / 2);
        let from = now();
        sleep(beat * 3 / 2);
        from..now()
    };
    let healthy = observe();
    let _trouble = (plan.trouble.begin)(rig, dose);
    let (sick, before) = (observe(), rig.scope.settings());
    let applied = rig.scope.run_lines(&commands);
    let treated = observe();
    let undone = applied.and_then(|()| rig.scope.run_lines(&undo));
    let left = Vec::from_iter(rig.scope.settings().symmetric_difference(&before).cloned());
    let fault = undone.err().or((!left.is_empty()).then(|| format!("the undo left {left:?}")));
    Some(Cure { commands, spans: [healthy, sick, treated], fault })
}
