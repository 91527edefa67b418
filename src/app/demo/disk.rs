//! A loop device in memory, which the kernel removes when its last user has gone.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::process::{self, Command};

use anyhow::{Context, Result, ensure};
use rustix::fs::{MemfdFlags, major, memfd_create, minor};

pub const DISK_BYTES: u64 = 64 << 20;
const IMAGE_NAME: &str = "iowatch-demo";

pub struct MemoryDisk {
    /// Such as `loop0`.
    pub name: String,
    /// Open for direct I/O.
    pub file: File,
}

impl MemoryDisk {
    pub fn create() -> Result<Self> {
        let image = File::from(memfd_create(IMAGE_NAME, MemfdFlags::CLOEXEC)?);
        image.set_len(DISK_BYTES)?;
        let image_path = format!("/proc/{}/fd/{}", process::id(), image.as_raw_fd());
        let path = losetup(&["--find", "--show", &image_path])?;
        let file = File::options().read(true).write(true).custom_flags(libc::O_DIRECT).open(&path);
        // The kernel puts this off while the device is open, so even SIGKILL leaves nothing behind.
        losetup(&["--detach", &path])?;
        let file = file.with_context(|| format!("cannot open {path}"))?;
        Ok(Self { name: path.trim_start_matches("/dev/").to_owned(), file })
    }
}

/// The demo's database writes raw blocks, so it must never be given another disk or a file.
pub fn is_demo_disk(file: &File) -> bool {
    let image = file.metadata().and_then(|metadata| {
        let (major, minor) = (major(metadata.rdev()), minor(metadata.rdev()));
        fs::read_to_string(format!("/sys/dev/block/{major}:{minor}/loop/backing_file"))
    });
    image.is_ok_and(|image| image.starts_with(&format!("/memfd:{IMAGE_NAME} ")))
}

fn losetup(arguments: &[&str]) -> Result<String> {
    // In a group of its own, so that Ctrl-C cannot leave the device half set up.
    let output = Command::new("losetup").args(arguments).process_group(0).output();
    let output = output.context("the demo needs losetup, from util-linux")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "the demo needs a loop device: {}", complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
