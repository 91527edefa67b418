//! Decides who owns a request that does not carry out a bio of a device above.

use super::emitter::Emitter;
use super::names::Names;
use crate::capture::wire::{start_flag, start_record, to_origin};
use crate::model::{Feature, Missing, Op, Origin, Request};

pub struct Owners {
    knows_cached_pages: bool,
}

/// What is known of the thread that submitted a request.
#[derive(Clone, Copy, Default)]
pub struct Submitter {
    pub is_program: bool,
    /// The context of libaio or io_uring that it submitted for, or 0.
    pub context: u64,
}

impl Owners {
    pub fn new(missing: &Missing) -> Self {
        Self { knows_cached_pages: !missing.contains(Feature::PageCache) }
    }

    #[inline(always)]
    pub fn attribute(
        &self,
        record: &start_record,
        request: &mut Request,
        names: &mut Names,
        out: &mut Emitter,
    ) -> Submitter {
        (request.origin, request.file) =
            (to_origin(record.flags), names.files.at(record.file_region));
        // The submitter's process, unless it is a kernel thread.
        let (mut program, mut works_for) = (None, 0);
        if let Some(known) = names.threads.get_mut(record.tid) {
            known.in_call.note_request(out.now, request);
            (request.owner, works_for) = (Some(known.id), known.works_for);
            program = known.program;
        }
        // Page-cache writes belong to whoever dirtied the pages. If the dirtier is unknown, a
        // program that writes them out owns them, but a kernel thread does not.
        if record.bytes > 0 && matches!(request.origin, Origin::Writeback | Origin::Sync) {
            let dirtier = names.files.dirtier(record.file_region);
            let dirtier = dirtier.and_then(|id| Some((id, names.threads.dirtier_process(id)?)));
            if program.is_none() || dirtier.is_some_and(|(_, process)| Some(process) != program) {
                request.flusher = request.owner;
                request.owner = dirtier.map(|(id, _)| id);
            }
        }
        if program.is_none() {
            self.pass_from_kernel_thread(record, works_for, request, names, out);
        }
        let context = if record.has(start_flag::START_FOR_CONTEXT) { works_for } else { 0 };
        Submitter { is_program: program.is_some(), context }
    }

    /// Gives a kernel thread's request to whoever it is for. The thread owns it only if nobody else
    /// does.
    #[inline(never)]
    fn pass_from_kernel_thread(
        &self,
        record: &start_record,
        works_for: u64,
        request: &mut Request,
        Names { threads, pseudo_owners, .. }: &mut Names,
        out: &mut Emitter,
    ) {
        let Some(submitter) = threads.get(record.tid).map(|known| known.thread.clone()) else {
            return;
        };
        if request.flusher.is_some() && request.owner.is_some() {
            return;
        }
        request.owner = if record.has(start_flag::START_FOR_CGROUP) {
            pseudo_owners.cgroup(works_for as u32, threads, out)
        } else if matches!(request.origin, Origin::Discard | Origin::Resync) {
            Some(pseudo_owners.housekeeping(request.origin, &submitter.comm, threads, out))
        } else if !self.knows_cached_pages
            && (request.origin, request.op) == (Origin::Other, Op::Write)
        {
            // It may be anyone's writeback.
            None
        } else {
            return;
        };
        request.flusher = Some(submitter.id);
    }
}
