//! What the kernel stack of a sleep says about it.

use crate::capture::kernel_functions::{Sign, sign_of};
use crate::model::{Cause, Frame, Name, Reason, only_sleeps};

/// A sleep is for the journal or a buffer only if that is within this many frames of it.
const NEAR: usize = 10;

/// What the functions in one kernel stack show.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StackSigns {
    /// The reason, for a sleep that the kernel does not flag as I/O wait.
    pub reason: Option<Reason>,
    /// The cause of the innermost function that has one, and the name of its lock, limit or
    /// filesystem.
    pub cause: Option<(Cause, &'static str)>,
    pub function: Option<Name>,
}

impl StackSigns {
    pub fn of(frames: &[Frame]) -> Self {
        // Without the compiler's `.isra.0`.
        let names = frames.iter().map(|it| it.function.as_deref()?.split('.').next());
        let signs = Vec::from_iter(names.clone().map(|name| name.and_then(sign_of)));
        let reason = signs.iter().take(NEAR).flatten().find_map(|sign| match sign {
            // XFS keeps a buffer locked while the disk reads or writes it. But the lock of an
            // allocation group's header also stands for the group, and is held for whole
            // transactions.
            Sign::Buffer if signs.contains(&Some(Sign::GroupLock)) => Some(Reason::Other),
            Sign::Disk | Sign::Buffer => Some(Reason::Disk),
            Sign::Journal => Some(Reason::Journal),
            Sign::Dirty => Some(Reason::Dirty),
            _ => None,
        });
        let cause = match signs.iter().flatten().next() {
            Some(&Sign::Of(cause, name)) => Some((cause, name)),
            Some(Sign::Buffer) => Some((Cause::Lock, "semaphore")),
            _ => None,
        };
        let is_locking = |name: &str| {
            matches!(sign_of(name), Some(Sign::Of(Cause::Lock, _)))
                || name.trim_start_matches('_').starts_with("down")
        };
        let function = names.flatten().find(|name| !only_sleeps(name) && !is_locking(name));
        Self { reason, cause, function: function.map(Name::from) }
    }
}
