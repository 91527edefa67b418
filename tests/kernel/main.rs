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
mod changed_btf;
mod churn;
#[cfg(target_arch = "x86_64")]
mod compat32;
mod counts;
mod doctor;
mod filters;
mod findings;
mod fixture;
mod flood_isolation;
mod light;
mod markers;
mod metadata;
mod mounts;
mod mutexes;
mod names;
mod origins;
mod overload;
mod owners;
mod privileges;
mod real_clients;
mod replies;
mod request_lifecycle;
mod sched;
mod stacks;
mod start_and_end;
mod stops;
mod sums;
mod system_wait;
mod throttled;
mod waits;
