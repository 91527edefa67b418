//! One line on standard error when an incident opens, and one when it closes. Under systemd those
//! go to the journal.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::list::DEFAULT_FOLDER;
use super::writer::Shared;
use crate::app::say;
use crate::model::{Finding, FindingKind, Report, units};
use crate::output::Output;

pub struct Journal {
    shared: Arc<Shared>,
    /// The command that shows the history.
    command: String,
}

impl Journal {
    pub fn new(folder: &Path, shared: Arc<Shared>) -> Self {
        let mut command = "iowatch history".to_owned();
        if folder != DEFAULT_FOLDER {
            command += &format!(" {}", units::shell_word(&folder.to_string_lossy()));
        }
        Self { shared, command }
    }

    fn line(&self, finding: &Finding) -> String {
        let id = self.shared.shift.get().map(|shift| finding.id + shift);
        let (number, option) =
            id.map(|id| (format!(" {id}"), format!(" --id {id}"))).unwrap_or_default();
        let (who, held) = (finding.victim_name(), units::duration(finding.held_ns));
        let (event, what) = match finding.kind {
            _ if finding.withdrawn => {
                ("closed", "seemed held up, which later evidence did not bear out".into())
            }
            FindingKind::Errors if finding.open => ("opened", "gets errors".into()),
            FindingKind::Errors => ("closed", "got errors".into()),
            _ if finding.open => ("opened", "is held up".into()),
            _ => ("closed", format!("was held up for {held}")),
        };
        format!(
            "incident{number} {event}: {who} {what}: {}; see {}{option}",
            finding.reason(),
            self.command
        )
    }
}

impl Output for Journal {
    fn write(&mut self, report: &Report) -> io::Result<()> {
        if let Report::Finding(finding) = report {
            say(self.line(finding));
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
