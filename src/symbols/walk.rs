//! Walks one stack outward, naming each frame, with a bounded cache of parsed binaries.
//!
//! A walk stops at the first address that is not code, and is then marked truncated.

use std::sync::{Arc, Weak};

use super::RawStack;
use super::binary::Binary;
use super::debug_info::DebugInfo;
use super::mappings::Layout;
use super::unwind::{Registers, Step, UnwindTables};
use crate::model::{Frame, Stack};

const MAX_FRAMES: usize = 256;
const MAX_PARSED: usize = 32;

struct ParsedBinary {
    binary: Weak<Binary>,
    tables: UnwindTables,
    debug_info: DebugInfo,
}

#[derive(Default)]
pub struct Walker {
    /// The most recently used is last.
    parsed: Vec<ParsedBinary>,
    no_tables: UnwindTables,
}

impl Walker {
    pub fn walk(&mut self, raw: &RawStack, layout: &Layout) -> Stack {
        let mut stack = Stack { truncated: true, ..Stack::default() };
        let mut registers = Registers::new(raw);
        let mut address = raw.ip;
        while stack.user.len() < MAX_FRAMES
            && let Some(region) = layout.find(address)
        {
            let innermost = stack.user.is_empty();
            let offset = address - region.addresses.start + region.offset;
            let parsed = region.binary.as_ref().and_then(|binary| self.parse(binary));
            let linked = parsed.and_then(|parsed| Some((parsed.tables.address(offset)?, parsed)));
            let (mut frames, step) = match linked {
                Some((linked, ParsedBinary { tables, debug_info, .. })) => {
                    (debug_info.frames(linked), tables.step(linked, innermost, &mut registers, raw))
                }
                None => (Vec::new(), self.no_tables.step(address, innermost, &mut registers, raw)),
            };
            if frames.is_empty() {
                let offset = region.module.is_some().then_some(offset);
                frames.push(Frame { offset, ..Frame::default() });
            }
            let in_module = |frame| Frame { module: region.module.clone(), ..frame };
            stack.user.extend(frames.into_iter().map(in_module));
            match step {
                // A return address is that of the next instruction, which may belong to another
                // line or, after a call that never returns, another function.
                Step::Caller(caller) => address = caller.wrapping_sub(1),
                Step::Outermost => return Stack { truncated: false, ..stack },
                Step::Lost => break,
            }
        }
        stack
    }

    /// Closes the binaries that no remembered process has mapped.
    pub fn sweep(&mut self) {
        self.parsed.retain(|parsed| parsed.binary.strong_count() > 0);
    }

    fn parse(&mut self, binary: &Arc<Binary>) -> Option<&mut ParsedBinary> {
        binary.is_intact().then_some(())?;
        let weak = Arc::downgrade(binary);
        let parsed = match self.parsed.iter().position(|parsed| parsed.binary.ptr_eq(&weak)) {
            Some(index) => self.parsed.remove(index),
            None => ParsedBinary {
                binary: weak,
                tables: UnwindTables::read(&binary.path()).unwrap_or_default(),
                debug_info: DebugInfo::new(binary.path()),
            },
        };
        if self.parsed.len() == MAX_PARSED {
            self.parsed.remove(0);
        }
        self.parsed.push(parsed);
        self.parsed.last_mut()
    }
}
