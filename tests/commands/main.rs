//! Tests of the commands that are built on capture and do not depend on the kernel's version, so
//! that they need not run in the guests. They need root.

#[path = "../common/mod.rs"]
mod common;

mod demo;
mod diff;
mod environment;
mod features;
mod flood;
mod history;
mod incidents;
mod output_errors;
mod output_files;
mod recording;
mod remedies;
mod sweep;
mod verdict;
