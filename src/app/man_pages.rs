//! `iowatch manual FOLDER`: writes a man page for each command, for packagers.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

#[derive(clap::Args)]
pub struct Args {
    folder: PathBuf,
}

pub fn run(Args { folder }: Args) -> Result<ExitCode> {
    std::fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(super::command(), &folder))
        .with_context(|| format!("cannot write man pages in {}", folder.display()))?;
    Ok(ExitCode::SUCCESS)
}
