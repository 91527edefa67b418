//! `iowatch demo`: stages a real incident on a disk of its own, and shows the verdict on it.

mod disk;
pub mod programs;

use std::io::{self, Read, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use self::disk::MemoryDisk;
use self::programs::{BACKUP_LASTS, BACKUP_STARTS, DATABASE_LASTS, Program};
use super::args::{LiveArgs, StreamFormat};
use super::command::{self, Spawned};
use super::formats;
use super::live::Live;
use super::signals::{catch_signals, interrupted};
use crate::model::Report;
use crate::output::text::Tables;

pub fn run() -> Result<ExitCode> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "the demo needs root, to make a loop device: run `sudo iowatch demo`"
    );
    catch_signals();
    let disk = MemoryDisk::create()?;
    let mut args = LiveArgs::default();
    args.selection.device.push(disk.name.clone());
    let attached = Live::attach(&args, true)?;

    let mut out = io::stdout();
    let (starts, lasts) = (BACKUP_STARTS.as_secs(), BACKUP_LASTS.as_secs());
    writeln!(
        out,
        "For {} s, a \"database\" writes small blocks to {}, a new disk in memory.\n\
         After {starts} s, a \"backup\" reads that disk at full speed for {lasts} s.\n\
         iowatch watches the database, and is told nothing of the backup.\n",
        DATABASE_LASTS.as_secs(),
        disk.name
    )?;

    let (mut own_account, writer) = io::pipe()?;
    let mut database = Program::Database.command(&disk)?;
    database.stdout(writer);
    let mut live = attached.begin(Some(database))?;
    let (began, mut backup) = (Instant::now(), None);
    while !live.is_done() {
        live.step(&mut |_, _| {});
        if backup.is_none() && began.elapsed() >= BACKUP_STARTS {
            let child = command::spawn(Program::Backup.command(&disk)?)?;
            backup = Some(Spawned::new(child, Duration::ZERO));
        }
    }
    let start = Report::Start(live.run().clone());
    let (reports, ending) = live.finish(&mut |_, _| {});
    let status = ending.wait()?;
    ensure!(!interrupted(), "the demo was interrupted, and its disk is removed");
    ensure!(status.is_some_and(|status| status.success()), "the demo's database failed");
    let status = backup.map(|mut backup| backup.stop()).transpose()?.flatten();
    ensure!(status.is_none_or(|status| status.success()), "the demo's backup failed");

    let mut text = formats::open(StreamFormat::Text, Tables::Relevant, None)?;
    let summary = reports.iter().filter(|report| matches!(report, Report::Summary(_)));
    [&start].into_iter().chain(summary).try_for_each(|report| text.write(report))?;
    text.flush()?;

    let mut account = String::new();
    own_account.read_to_string(&mut account)?;
    writeln!(
        out,
        "\nThe verdict says who was held up, for how long, by what, and what to do.\n\
         {account}\
         The disk is now removed. To watch this machine, run `sudo iowatch`."
    )?;
    Ok(ExitCode::SUCCESS)
}
