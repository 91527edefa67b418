//! Reads the programs' counts of what they lost, and reports each increase as an event.

use super::decode::{Decoder, Sink};
use super::programs::Programs;
use super::rings::Rings;
use super::wire;
use crate::model::{Event, Loss, PerLoss};

const KINDS: [(wire::loss, Loss); 7] = [
    (wire::loss::LOSS_RECORDS, Loss::RingFull),
    (wire::loss::LOSS_TABLE, Loss::TableFull),
    (wire::loss::LOSS_NAMES, Loss::Names),
    (wire::loss::LOSS_CALLS, Loss::Calls),
    (wire::loss::LOSS_STACKS, Loss::Stacks),
    (wire::loss::LOSS_MARKERS, Loss::Markers),
    (wire::loss::LOSS_REPLIES, Loss::Replies),
];

#[derive(Default)]
pub struct Losses {
    reported: PerLoss,
    /// Calls left until the skipped runs are read again, which takes a system call for each
    /// program.
    countdown: u32,
}

impl Losses {
    /// True if the kernel has skipped runs since they were last read.
    pub fn report(
        &mut self,
        programs: &Programs,
        rings: &Rings,
        decoder: &Decoder,
        last: bool,
        emit: &mut Sink,
    ) -> bool {
        let before = self.reported;
        for (kind, loss) in KINDS {
            self.reported[loss] = rings.lost(kind);
        }
        if self.countdown == 0 || last {
            self.reported[Loss::SkippedRuns] = programs.skipped_runs();
            self.countdown = 5;
        }
        self.countdown -= 1;
        for (loss, total) in self.reported.iter().filter(|&(loss, &total)| total > before[loss]) {
            emit(decoder.reached(), &Event::Lost { loss, count: total - before[loss] });
        }
        self.reported[Loss::SkippedRuns] > before[Loss::SkippedRuns]
    }

    pub fn any_skipped(&self) -> bool {
        self.reported[Loss::SkippedRuns] > 0
    }
}
