//! Logs one line to standard error when an incident opens, and one when it closes. Under systemd
//! the lines go to the journal. A third line follows only if later evidence changes the result a
//! lot.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::list::DEFAULT_FOLDER;
use super::writer::WriterInbox;
use crate::app::say;
use crate::model::{Finding, FindingKind, Nanos, Report, units};
use crate::output::Output;

/// Only this many of the latest incidents are remembered. Older ones are no longer revised.
const REMEMBERED_INCIDENTS: usize = 1024;
/// A logged duration is corrected if it changes by more than 1/4.
const REVISION_DIVISOR: Nanos = 4;

pub struct IncidentLog {
    shared: Arc<WriterInbox>,
    /// The command that shows the history.
    command: String,
    /// What was last logged, by incident id: the time held up, and the reason unless it was
    /// withdrawn.
    logged: BTreeMap<u64, (Nanos, Option<String>)>,
}

impl IncidentLog {
    pub fn new(folder: &Path, shared: Arc<WriterInbox>) -> Self {
        let mut command = "iowatch history".to_owned();
        if folder != DEFAULT_FOLDER {
            command += &format!(" {}", units::shell_word(&folder.to_string_lossy()));
        }
        Self { shared, command, logged: BTreeMap::new() }
    }

    /// The line for a report, if it needs one.
    fn line_for(&mut self, report: &Report) -> Option<String> {
        let (Report::Finding(finding) | Report::Revised(finding)) = report else { return None };
        let current = (finding.held_ns, (!finding.withdrawn).then(|| finding.reason()));
        let has_changed_much = |(held, reason): &(Nanos, _)| {
            *reason != current.1 || held.abs_diff(current.0) > held / REVISION_DIVISOR
        };
        let event = match report {
            Report::Finding(_) if finding.open => "opened",
            Report::Finding(_) => "closed",
            _ if !finding.open && self.logged.get(&finding.id).is_some_and(has_changed_much) => {
                "revised"
            }
            _ => return None,
        };
        self.logged.insert(finding.id, current);
        if self.logged.len() > REMEMBERED_INCIDENTS {
            self.logged.pop_first();
        }
        Some(self.line(event, finding))
    }

    fn line(&self, event: &str, finding: &Finding) -> String {
        let id = self.shared.id_offset.get().map(|id_offset| finding.id + id_offset);
        let (number, option) =
            id.map(|id| (format!(" {id}"), format!(" --id {id}"))).unwrap_or_default();
        let (who, held) = (finding.victim_name(), units::duration(finding.held_ns));
        let what = match finding.kind {
            _ if finding.withdrawn => {
                "seemed held up, which later evidence did not bear out".into()
            }
            FindingKind::Errors if finding.open => "gets errors".into(),
            FindingKind::Errors => "got errors".into(),
            _ if finding.open => "is held up".into(),
            _ => format!("was held up for {held}"),
        };
        format!(
            "incident{number} {event}: {who} {what}: {}; see {}{option}",
            finding.reason(),
            self.command
        )
    }
}

impl Output for IncidentLog {
    fn write(&mut self, report: &Report) -> io::Result<()> {
        self.line_for(report).into_iter().for_each(say);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::MILLISECOND;
    use crate::output::prometheus::sample::incident;

    #[test]
    fn only_a_large_change_after_the_close_gets_a_further_line() {
        let shared = Arc::<WriterInbox>::default();
        shared.id_offset.set(40).unwrap();
        let mut journal = IncidentLog::new(Path::new(DEFAULT_FOLDER), shared);
        for (has_turned, open, withdrawn, held, expected) in [
            (
                true,
                true,
                false,
                100,
                "incident 41 opened: api is held up: backup had a disk; see iowatch history --id 41",
            ),
            (false, true, false, 900, ""),
            (
                true,
                false,
                false,
                1000,
                "incident 41 closed: api was held up for 1.00 s: backup had",
            ),
            (false, false, false, 1100, ""),
            (false, false, false, 2000, "incident 41 revised: api was held up for 2.00 s"),
            (false, false, true, 2000, "incident 41 revised: api seemed held up"),
        ] {
            let finding = Finding { open, withdrawn, ..incident(1, "api", held * MILLISECOND) };
            let report = if has_turned { Report::Finding } else { Report::Revised };
            let line = journal.line_for(&report(finding.into())).unwrap_or_default();
            assert!(line.starts_with(expected) && line.is_empty() == expected.is_empty(), "{line}");
        }
    }
}
