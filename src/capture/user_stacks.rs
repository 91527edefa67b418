//! Hands the user half of each stack to `symbols`.

use std::sync::Arc;

use super::decode::StackJob;
use super::kernel_frames::KernelFrames;
use super::programs::Programs;
use crate::model::{Event, Stack, StackId};
use crate::symbols::{RawStack, Symbols};

pub struct UserStacks {
    symbols: Symbols,
}

impl UserStacks {
    pub fn start() -> Self {
        Self { symbols: Symbols::start() }
    }

    pub fn submit(&mut self, job: StackJob, frames: &mut KernelFrames, programs: &Programs) {
        let (id, process, record) = match job {
            StackJob::Map(process, generation) => return self.symbols.map(process, generation),
            StackJob::Resolve(id, process, record) => (id, process, record),
        };
        let raw = RawStack {
            process,
            generation: record.generation,
            ip: record.ip,
            sp: record.sp,
            fp: record.fp,
            lr: record.lr,
            bytes: record.user.get(..record.user_bytes as usize).unwrap_or_default().to_vec(),
            kernel: frames.name(&record.kernel, programs),
        };
        self.symbols.resolve(id, raw);
    }

    pub fn ready(&self) -> impl Iterator<Item = Event> {
        self.symbols.ready().map(event)
    }

    pub fn finish(self) -> impl Iterator<Item = Event> {
        self.symbols.finish().into_iter().map(event)
    }
}

fn event((id, stack): (StackId, Stack)) -> Event {
    Event::Stack(id, Arc::new(stack))
}
