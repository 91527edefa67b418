//! The names that people call block devices by.

use std::ffi::CString;
use std::mem::MaybeUninit;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::{Duration, Instant};
use std::{fs, io, path, thread};

use anyhow::{Context, Result, anyhow, bail};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::devices::{Block, split_number};
use super::mounts::Mounts;

/// A path that takes longer than this to look up is on a filesystem in trouble.
const PATIENCE: Duration = Duration::from_secs(1);

/// The kernel's name for what a user typed: a name, a mapper name, a device node, a link to one,
/// or any path on a filesystem.
pub fn resolve(text: &str) -> Result<String> {
    let disks = Block::disks();
    let is_name = !text.contains('/') && !text.starts_with('.');
    if is_name && Block::new(text).folder().exists() {
        return Ok(Block::new(text)
            .namespace()
            .map_or(text.to_owned(), |namespace| namespace.name));
    }
    if let Some(disk) = disks.iter().find(|disk| disk.mapper().as_deref() == Some(text)) {
        return Ok(disk.name.clone());
    }
    if !responds_promptly(text)? {
        return by_mount_table(text);
    }
    let metadata = match fs::metadata(text) {
        Ok(metadata) => metadata,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let names: Vec<_> = disks
                .iter()
                .filter(|disk| disk.sectors() > 0)
                .map(|disk| &*disk.name)
                .take(12)
                .collect();
            bail!("there is no device or path '{text}'; the disks here are {}", names.join(", "));
        }
        Err(error) => bail!("cannot look at '{text}': {error}"),
    };
    let block = if metadata.file_type().is_block_device() {
        Block::with_number(split_number(metadata.rdev()))
    } else {
        Block::with_number(split_number(metadata.dev()))
            .or_else(|| Mounts::new().under(&fs::canonicalize(text).ok()?)?.1)
    };
    block
        .map(|block| block.name)
        .ok_or_else(|| anyhow!("'{text}' is not on a block device; name a disk, or a path on one"))
}

/// Whether a path can be looked up promptly. A child tries that: a lookup on a dead mount or a
/// stalled disk may never end, and a thread in one would keep iowatch from exiting.
fn responds_promptly(path: &str) -> Result<bool> {
    let name = CString::new(path)?;
    // SAFETY: the child only makes system calls, on memory that it has already, and then exits.
    let child = unsafe {
        let child = libc::fork();
        if child == 0 {
            // Otherwise whoever reads iowatch's output would wait for the child.
            libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0);
            libc::stat(name.as_ptr(), MaybeUninit::uninit().as_mut_ptr());
            libc::_exit(0);
        }
        child
    };
    let child = Pid::from_raw(child.max(0)).ok_or_else(io::Error::last_os_error);
    let (child, began) =
        (child.with_context(|| format!("cannot look at '{path}'"))?, Instant::now());
    // An error means that it has ended, and that iowatch was started with SIGCHLD ignored.
    while matches!(waitpid(Some(child), WaitOptions::NOHANG), Ok(None)) {
        if began.elapsed() > PATIENCE {
            kill_process(child, Signal::KILL)?;
            return Ok(false);
        }
        thread::sleep(Duration::from_millis(1));
    }
    Ok(true)
}

/// Resolves a path whose lookup hangs. Only a mount point is sure to be where it seems: any other
/// path may go through a link.
fn by_mount_table(text: &str) -> Result<String> {
    let path = path::absolute(text)?;
    let (mount, device) =
        Mounts::new().under(&path).with_context(|| format!("'{text}' does not answer"))?;
    let (point, kind) = (mount.point.display(), &mount.kind);
    match device {
        Some(device) if mount.point == path => Ok(device.name),
        Some(Block { name }) => bail!(
            "'{text}' does not answer; unless a link leads elsewhere it is on {point}, so try \
             --device {name}"
        ),
        None => bail!(
            "'{text}' does not answer, and the {kind} mount {point} is not on a block device; \
             leave out --device to see who is waiting for it"
        ),
    }
}
