//! Creates a recording's file. It is private, is owned by whoever called sudo, and replaces another
//! file only on request.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::NamedTempFile;

use crate::app::output_files::{create_private, folder};

/// A recording's file, under a temporary name until the run starts. So a run that fails to start
/// leaves nothing behind, and destroys nothing.
pub enum ReservedFile {
    New {
        file: NamedTempFile,
        path: PathBuf,
        replace: bool,
    },
    /// A named pipe, or a device such as /dev/null.
    Stream(File),
}

fn cannot_create(path: &Path) -> String {
    format!("cannot create {}", path.display())
}

impl ReservedFile {
    pub fn new(path: &Path, replace: bool) -> Result<Self> {
        let shown = path.display();
        match fs::metadata(path).map(|existing| existing.file_type()) {
            Ok(kind) if kind.is_fifo() || kind.is_char_device() => {
                let stream = File::options().write(true).open(path);
                return Ok(Self::Stream(stream.with_context(|| format!("cannot open {shown}"))?));
            }
            Ok(kind) if kind.is_dir() => bail!("{shown} is a folder; name a file in it"),
            Ok(kind) if !kind.is_file() => bail!("{shown} is a device or a socket; name a file"),
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(error).with_context(|| cannot_create(path));
            }
            _ => {}
        }
        match fs::symlink_metadata(path) {
            // Root must neither write through another user's symlink, nor replace /dev/stdout.
            Ok(existing) if existing.is_symlink() => {
                bail!("{shown} is a link; name the file itself")
            }
            Ok(_) if !replace => {
                bail!("{shown} exists; choose another name, or add --force to replace it")
            }
            _ => {}
        }
        let file =
            tempfile::Builder::new().prefix(".iowatch-").make_in(folder(path), create_private);
        let file = file.with_context(|| cannot_create(path))?;
        Ok(Self::New { file, path: path.to_owned(), replace })
    }

    /// Gives the file its final name.
    pub fn take(self) -> Result<File> {
        match self {
            Self::Stream(stream) => Ok(stream),
            Self::New { file, path, replace } => {
                let named =
                    if replace { file.persist(&path) } else { file.persist_noclobber(&path) };
                named.map_err(|failed| failed.error).with_context(|| cannot_create(&path))
            }
        }
    }
}
