//! Tests on the real kernel, one module a topic. They need root. scripts/test lists those that
//! may run in parallel.
//!
//! Each looks only at devices and processes that it made, so that it holds on a busy machine.

#[path = "../common/mod.rs"]
mod common;

mod bad_input;
mod calls;
mod causes;
mod chains;
mod churn;
mod counts;
mod crowding;
mod doctor;
mod fields;
mod filters;
mod findings;
mod fixture;
mod lifecycle;
mod light;
mod markers;
mod metadata;
mod mounts;
mod names;
#[cfg(target_arch = "x86_64")]
mod narrow;
mod origins;
mod overload;
mod owners;
mod privileges;
mod running;
mod sched;
mod stacks;
mod system_wait;
mod throttled;
mod waits;
