//! Tests on the real kernel, one module a topic. They need root. scripts/test lists those that
//! may run in parallel.
//!
//! Each looks only at devices and processes that it made, so that it holds on a busy machine.

#[path = "../common/mod.rs"]
mod common;

mod backpressure;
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
mod mutexes;
mod names;
#[cfg(target_arch = "x86_64")]
mod narrow;
mod origins;
mod overload;
mod owners;
mod privileges;
mod real_clients;
mod replies;
mod running;
mod sched;
mod stacks;
mod stops;
mod sums;
mod system_wait;
mod throttled;
mod waits;
