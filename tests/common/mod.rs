//! What the real-kernel tests share: disks with known behaviour, workloads, and independent truths.
//!
//! Everything here cleans up when dropped, also after a panic. Paths are strings without white
//! space, so that they can be formatted into options and `load` scripts.
//!
//! # Writing a kernel test
//!
//! Check each figure against a source other than iowatch: the injected delay, /proc/diskstats,
//! fio's report, or the workload's own clock.
//!
//! ```text
//! let disk = Disk::serial(16);
//! disk.faults().add(Rule::delay(ms(50)).op(Op::Write).every(10));
//! let watch = Watch::start(&format!("--slow 30ms --device {}", disk.name));
//! let writer = load(&format!("direct {}; write 0 4096 300", disk.path));
//! let run = watch.stop();
//! assert_eq!(run.all("slow")[0]["tid"], writer["tid"]);
//! ```
//!
//! | Helper | What it is |
//! |---|---|
//! | `Disk::plain` | A loop device in memory |
//! | `Disk::serial`, `Disk::parallel` | One on FUSE, serving requests in turn or all at once |
//! | `disk.faults()`, `Rule` | Delays, fails, holds or throttles chosen requests, and logs them |
//! | `disk.mount(Fs::Ext4)` | A new ext4, XFS or btrfs filesystem |
//! | `disk.stats()`, `disk.settle()` | The kernel's counts for the disk, now or once it is idle |
//! | `load`, `Load` | A workload that times itself. tests/programs/load.c lists its steps. |
//! | `fio`, `Fio` | One fio job and its report |
//! | `program` | A C or Rust file of tests/programs, built without frame pointers |
//! | `Watch`, `Run` | A running iowatch, and the JSON that it printed |
//! | `summed_and_exact` | Watches one load twice, with and without `--exact` |
//! | `Btf` | A copy of the kernel's types with fields renamed, moved or narrowed |
//! | `Remote` | A file on FUSE, with the same faults as a disk |
//! | `Cure` | Runs a finding's `commands` and `undo`, and checks their effect |
//! | `Process`, `Scratch`, `Cgroup` | A child process, a folder in memory, a cgroup |
//!
//! - The test process serves the FUSE file, so do the I/O from a child.
//! - A program whose name ends in `32.c` is built for 32-bit x86.
//! - Some hosts' kernels hide a few events from BPF. A test of thousands of requests must be exact
//!   in a guest. On the host it may allow the losses that iowatch declares: see `assert_timed` and
//!   `withheld`.
//! - A guest is too slow to make iowatch sum requests. The hidden option `--budget 0` forces that.

// Each test binary uses its own part of this.
#![allow(dead_code, unused_imports)]

mod btf;
mod cgroup;
mod check;
mod cure;
mod disk;
mod diskstats;
mod exercise;
mod faults;
mod fio;
mod footprint;
mod fuse;
mod mount;
mod process;
mod programs;
mod remote;
mod scene;
mod sums;
mod undo;
mod watch;

pub use btf::*;
pub use cgroup::*;
pub use check::*;
pub use cure::*;
pub use disk::*;
pub use diskstats::*;
pub use exercise::*;
pub use faults::{Faults, Op, Rule, Served};
pub use fio::*;
pub use footprint::*;
pub use mount::*;
pub use process::*;
pub use programs::*;
pub use remote::*;
pub use scene::*;
pub use sums::*;
pub use undo::*;
pub use watch::*;
