//! The disks, threads, files and addresses that records name.

use rustc_hash::FxHashSet;

use super::disks::Disks;
use super::emitter::Emitter;
use super::files::Files;
use super::pseudo_owners::PseudoOwners;
use super::replies::SocketAddresses;
use super::threads::Threads;
use crate::model::{Event, Share};

pub struct Names {
    pub disks: Disks,
    pub threads: Threads,
    pub files: Files,
    pub pseudo_owners: PseudoOwners,
    pub addresses: SocketAddresses,
}

impl Names {
    /// Forgets retired threads and files, except those that an `open` share or a sleep still names.
    pub fn forget_retired(&mut self, open: impl Iterator<Item = Share>, out: &mut Emitter) {
        if self.threads.retired.is_empty() && self.files.retired.is_empty() {
            return;
        }
        let (mut threads, mut files) = (FxHashSet::default(), FxHashSet::default());
        for Share { owner, flusher, file, .. } in open {
            threads.extend([owner, flusher].into_iter().flatten());
            files.extend(file);
        }
        if !self.files.retired.is_empty() {
            files.extend(self.threads.awaited_files());
        }
        for id in self.threads.retired.extract_if(.., |id| !threads.contains(id)) {
            out.emit(Event::ForgetThread(id));
        }
        for id in self.files.retired.extract_if(.., |id| !files.contains(id)) {
            out.emit(Event::ForgetFile(id));
        }
    }
}
