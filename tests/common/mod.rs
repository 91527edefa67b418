//! What the real-kernel tests share: disks with known behaviour, workloads, and independent truths.
//!
//! Everything here cleans up when dropped, also after a panic. Paths are strings without white
//! space, so that they can be formatted into options and `load` scripts.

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
mod fuse;
mod holdings;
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
pub use holdings::*;
pub use mount::*;
pub use process::*;
pub use programs::*;
pub use remote::*;
pub use scene::*;
pub use sums::*;
pub use undo::*;
pub use watch::*;
