//! Which files each program has lately used on a device, so that the verdict can count them.

use rustc_hash::{FxHashMap, FxHashSet};

use super::windows::{RETENTION, WINDOW};
use crate::model::{FileId, Name, Nanos};

/// Past this many files, the least recently used half is forgotten.
const CAPACITY: usize = 4096;

struct FileUse {
    path: Name,
    /// The numbers of the first and the last window with a request for it.
    first: u64,
    last: u64,
}

#[derive(Default)]
pub struct UsedFiles {
    /// By program and file.
    uses: FxHashMap<(u32, FileId), FileUse>,
    /// The key and the window of the latest request, which the next one mostly repeats.
    latest: Option<((u32, FileId), u64)>,
}

impl UsedFiles {
    #[inline]
    pub fn add(&mut self, now: Nanos, key: (u32, FileId), path: impl FnOnce() -> Option<Name>) {
        let window = now / WINDOW;
        if self.latest.replace((key, window)) == Some((key, window)) {
            return;
        }
        match self.uses.get_mut(&key) {
            Some(known) => known.last = window,
            None => self.insert(key, window, path()),
        }
    }

    #[cold]
    fn insert(&mut self, key: (u32, FileId), window: u64, path: Option<Name>) {
        if self.uses.len() >= CAPACITY {
            let mut ages = Vec::from_iter(self.uses.iter().map(|(&key, used)| (used.last, key)));
            let (_, &mut middle, _) = ages.select_nth_unstable(CAPACITY / 2);
            self.uses.retain(|&key, used| (used.last, key) >= middle);
        }
        self.uses.extend(path.map(|path| (key, FileUse { path, first: window, last: window })));
    }

    /// Forgets the files that were last used before the time that the load windows cover.
    pub fn forget_old(&mut self, now: Nanos) {
        self.uses.retain(|_, used| used.last >= now.saturating_sub(RETENTION) / WINDOW);
    }

    /// How many paths under `folder` the program used between two times.
    pub fn count(&self, program: u32, folder: &str, (from, to): (Nanos, Nanos)) -> usize {
        let counts = |&(&(user, _), used): &(&(u32, FileId), &FileUse)| {
            user == program
                && used.first <= to / WINDOW
                && used.last >= from / WINDOW
                && used.path.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/'))
        };
        FxHashSet::from_iter(self.uses.iter().filter(counts).map(|(_, used)| &used.path)).len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::SECOND;

    #[test]
    fn only_that_programs_files_of_that_folder_and_time_count() {
        let mut files = UsedFiles::default();
        for (second, program, id, path) in [
            (1, 1, 1, "/data/old"),
            (5, 1, 2, "/data/a"),
            (5, 1, 3, "/data/a"),
            (5, 1, 4, "/data/more/b"),
            (5, 1, 5, "/database"),
            (5, 3, 6, "/data/c"),
        ] {
            files.add(second * SECOND, (program, FileId(id)), || Some(path.into()));
        }
        assert_eq!(files.count(1, "/data", (4 * SECOND, 6 * SECOND)), 2);
    }

    #[test]
    fn a_flood_of_files_keeps_the_latest() {
        let mut files = UsedFiles::default();
        for id in 0..10 * CAPACITY as u32 {
            files.add(0, (1, FileId(id)), || Some(format!("/data/{id}").into()));
        }
        assert!((CAPACITY / 2..=CAPACITY).contains(&files.count(1, "/data", (0, 0))));
    }
}
