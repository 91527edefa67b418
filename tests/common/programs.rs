//! The workloads in tests/programs. They are built on first use and kept in the target folder,
//! where a guest, which cannot write there, finds the host's build.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use super::{Process, command, parse_json};

pub const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");

pub fn sources() -> impl Iterator<Item = PathBuf> {
    let all = std::fs::read_dir(PROGRAMS).unwrap().map(|entry| entry.unwrap().path());
    all.filter(|source| cfg!(target_arch = "x86_64") || !is_narrow(source))
}

/// It is a 32-bit x86 program.
fn is_narrow(source: &Path) -> bool {
    source.to_string_lossy().ends_with("32.c")
}

/// The binary built from a source file such as `load.c`, named after it.
#[track_caller]
pub fn program(source: &str) -> PathBuf {
    let source = Path::new(PROGRAMS).join(source);
    // A guest of another architecture is given its builds.
    if let Some(folder) = std::env::var_os("IOWATCH_TEST_PROGRAMS") {
        return Path::new(&folder).join(source.file_stem().unwrap());
    }
    let compiler = match source.extension().and_then(|extension| extension.to_str()) {
        Some("rs") => "rustc --edition=2024 -O -g -D warnings -C force-frame-pointers=no",
        _ if is_narrow(&source) => "cc -O2 -Wall -Wextra -Werror -m32 -nostdlib -static",
        _ => "cc -O2 -g -Wall -Wextra -Werror -fomit-frame-pointer -pthread",
    };
    let mut hasher = DefaultHasher::new();
    let mut headers = Vec::from_iter(sources().filter(|it| it.extension().unwrap() == "h"));
    headers.sort();
    compiler.hash(&mut hasher);
    headers.iter().chain([&source]).for_each(|it| std::fs::read(it).unwrap().hash(&mut hasher));
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{:016x}", hasher.finish()));
    let binary = folder.join(source.file_stem().unwrap());
    if !binary.exists() {
        std::fs::create_dir_all(&folder).expect(
            "a writable target folder (for a guest, run fixture::programs on the host first)",
        );
        let unfinished = folder.join(format!("unfinished{}", std::process::id()));
        Process::spawn(command(compiler).arg(&source).arg("-o").arg(&unfinished)).succeed();
        std::fs::rename(unfinished, &binary).unwrap();
    }
    binary
}

/// A running `load` script. tests/programs/load.c lists the steps and the report's fields.
pub struct Load(pub Process);

/// Runs a script to its end, and returns the main thread's report.
#[track_caller]
pub fn load(script: &str) -> Value {
    Load::start(script).finish().pop().expect("a report")
}

impl Load {
    pub fn command(script: &str) -> Command {
        let mut command = Command::new(program("load.c"));
        command.arg(script);
        command
    }

    #[track_caller]
    pub fn start(script: &str) -> Self {
        Self(Process::spawn(&mut Self::command(script)))
    }

    /// Starts a script that does `before`, and returns once it waits to be let on to `after`.
    #[track_caller]
    pub fn paused(before: &str, after: &str) -> Self {
        let mut load = Self::start(&format!("{before}; gate; {after}"));
        load.at_gate();
        load
    }

    pub fn pid(&self) -> u32 {
        self.0.pid
    }

    /// Waits until a thread has reached a `gate` step, and returns its report so far.
    #[track_caller]
    pub fn at_gate(&mut self) -> Value {
        parse_json(&self.0.stdout.find(|line| line.contains("\"gate\":true")).expect("a gate"))
    }

    /// The report that a thread gave at the latest gate.
    pub fn last_report(&mut self) -> Value {
        parse_json(self.0.stdout.so_far().lines().last().expect("a report"))
    }

    /// Lets one thread through a `gate` step.
    pub fn open_gate(&mut self) {
        self.0.send("\n");
    }

    /// As `finish`, for the report of the thread with this name.
    #[track_caller]
    pub fn finish_for(self, name: &str) -> Value {
        super::row(&self.finish().into(), "name", name).clone()
    }

    /// Opens all gates and returns each thread's last report, the main thread's last of all.
    #[track_caller]
    pub fn finish(self) -> Vec<Value> {
        self.0.succeed().json().into_iter().filter(|report| report["gate"] == false).collect()
    }
}
