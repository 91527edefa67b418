//! The names of the errors that a request can end with.

use crate::model::{Name, RAW_STATUS, is_failure};

/// `None` unless it is a failure. The numbers are those of both x86-64 and arm64.
pub fn name(errno: u16) -> Option<Name> {
    let name = match errno {
        _ if !is_failure(errno) => return None,
        5 => "EIO",
        12 => "ENOMEM",
        16 => "EBUSY",
        19 => "ENODEV",
        22 => "EINVAL",
        28 => "ENOSPC",
        52 => "EBADE",
        61 => "ENODATA",
        67 => "ENOLINK",
        78 => "EREMCHG",
        84 => "EILSEQ",
        110 => "ETIMEDOUT",
        121 => "EREMOTEIO",
        RAW_STATUS.. => return Some(format!("BLK_STS_{}", errno - RAW_STATUS).into()),
        _ => return Some(format!("ERRNO_{errno}").into()),
    };
    Some(name.into())
}
