//! The demo's two programs. Each is iowatch under another name, with the disk as standard input.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::process::{Command, ExitCode};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::disk::{DISK_BYTES, MemoryDisk, is_demo_disk};
use crate::model::units;

pub const DATABASE_LASTS: Duration = Duration::from_secs(6);
pub const BACKUP_STARTS: Duration = Duration::from_secs(2);
pub const BACKUP_LASTS: Duration = Duration::from_secs(3);
const PAUSE_BETWEEN_WRITES: Duration = Duration::from_millis(5);
/// Direct I/O needs its buffers aligned to this.
const BLOCK_BYTES: usize = 4096;
/// Together they keep the disk's queue full.
const BACKUP_THREADS: usize = 4;

#[derive(ValueEnum, Clone, Copy)]
pub enum Program {
    Database,
    Backup,
}

impl Program {
    pub(super) fn command(self, disk: &MemoryDisk) -> Result<Command> {
        let mut command = Command::new("/proc/self/exe");
        command.arg("demo-program").arg(self.name().to_str()?).stdin(disk.file.try_clone()?);
        Ok(command)
    }

    fn name(self) -> &'static std::ffi::CStr {
        match self {
            Self::Database => c"database",
            Self::Backup => c"backup",
        }
    }

    pub fn run(self) -> Result<ExitCode> {
        let disk = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        ensure!(is_demo_disk(&disk), "only `iowatch demo` starts this, on a disk of its own");
        rustix::thread::set_name(self.name())?;
        match self {
            Self::Database => write_and_time(&disk)?,
            Self::Backup => thread::scope(|scope| {
                let threads = [(); BACKUP_THREADS].map(|()| scope.spawn(|| read_flat_out(&disk)));
                threads.into_iter().try_for_each(|thread| thread.join().expect("no panic"))
            })?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Prints what the writes took by the program's own clock, to check the verdict against.
fn write_and_time(disk: &File) -> io::Result<()> {
    let mut room = Vec::new();
    let block = aligned(&mut room, BLOCK_BYTES);
    let (began, mut times) = (Instant::now(), Vec::new());
    while began.elapsed() < DATABASE_LASTS {
        let write_began = Instant::now();
        disk.write_all_at(block, 0)?;
        times.push((write_began - began, write_began.elapsed().as_nanos() as u64));
        thread::sleep(PAUSE_BETWEEN_WRITES);
    }
    let mut alone: Vec<u64> =
        times.iter().filter(|(at, _)| *at < BACKUP_STARTS).map(|(_, took)| *took).collect();
    alone.sort_unstable();
    let usual = alone[alone.len() / 2];
    let lost = times.iter().map(|(_, took)| took.saturating_sub(usual)).sum();
    let (usual, lost) = (units::duration(usual), units::duration(lost));
    writeln!(
        io::stdout(),
        "To check it: by its own clock, the database lost {lost} to writes that took\n\
         longer than its usual {usual}."
    )
}

fn read_flat_out(disk: &File) -> io::Result<()> {
    let mut room = Vec::new();
    let buffer = aligned(&mut room, DISK_BYTES as usize / 2);
    let began = Instant::now();
    while began.elapsed() < BACKUP_LASTS {
        disk.read_exact_at(buffer, DISK_BYTES / 2)?;
    }
    Ok(())
}

fn aligned(room: &mut Vec<u8>, bytes: usize) -> &mut [u8] {
    room.resize(bytes + BLOCK_BYTES, 0);
    let start = room.as_ptr().align_offset(BLOCK_BYTES);
    &mut room[start..start + bytes]
}
