//! Reads the role that a process's title announces.

use std::fs::File;
use std::io::Read;

use crate::model::role_in;

const MOST_BYTES: u64 = 256;

/// This can block, since it reads the process's memory.
pub fn read(pid: u32) -> Option<&'static str> {
    let mut line = Vec::new();
    let file = File::open(format!("/proc/{pid}/cmdline")).ok()?;
    file.take(MOST_BYTES).read_to_end(&mut line).ok()?;
    role_in(String::from_utf8_lossy(&line).split('\0').next()?)
}
