//! What a row of a series is about.

use serde::{Serialize, Serializer};

/// In a field that numbers names, 0 is none, and this is `(other)`: all names that were left out.
pub const OTHER_NUMBER: u32 = 1;

/// A thread and its process, by their numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Task {
    pub thread: u32,
    pub process: u32,
}

/// Fields that a series does not use are zero. `Tag` in `page/types.d.ts` describes each field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag {
    pub what: u32,
    pub device: u32,
    pub lower: bool,
    pub bucket: u32,
    pub task: Task,
    pub file: u32,
    pub sender: Task,
    pub stack: u32,
    pub since: u32,
}

impl Tag {
    /// The tag with one more detail replaced by `(other)`, the least useful first. Device and operation always stay.
    pub fn coarser(mut self) -> Self {
        let Self { task, sender, file, stack, since, .. } = &mut self;
        let details = [
            vec![&mut task.thread, &mut sender.thread],
            vec![file],
            vec![&mut task.process, &mut sender.process],
            vec![stack, since],
        ];
        let next =
            details.into_iter().find(|fields| fields.iter().any(|field| **field > OTHER_NUMBER));
        next.into_iter().flatten().for_each(|field| *field = OTHER_NUMBER.min(*field));
        self
    }
}

/// The fields in order, without the zeros at the end.
impl Serialize for Tag {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { what, device, lower, bucket, task, file, sender, stack, since } = *self;
        let fields = [
            what,
            device,
            lower.into(),
            bucket,
            task.thread,
            task.process,
            file,
            sender.thread,
            sender.process,
            stack,
            since,
        ];
        let used = fields.iter().rposition(|&field| field > 0).map_or(0, |last| last + 1);
        fields[..used].serialize(serializer)
    }
}
