//! Scenarios that inject faults or change a whole machine, and so run only in a QEMU guest.
//! `cargo test` leaves them out; `tests/guest/run` runs them, one at a time.
//!
//! Starting iowatch takes seconds under emulation, so a test puts related scenarios in one run.
//!
//! Assert on what loads, on counts, on owners and on causes, but never on how long emulation took.
//! Hold a request until the test has seen what it needs. Bound a time only by cause and effect: at
//! least the delay that the test set, and at most the workload's lifetime.
//!
//! A test that leaves the guest unfit for others is marked `#[ignore]`, and runs in a second guest.

#[path = "../common/mod.rs"]
mod common;

mod binding_limit;
mod causes;
mod cgroups;
mod clock;
mod container;
mod devices;
mod drivers;
mod failures;
mod hotplug;
mod housekeeping;
mod incidents;
mod machine;
mod nfs;
mod pcie;
mod preemption;
mod random_workloads;
mod remedies;
mod short;
mod stacked;
mod systemd;

/// Every scenario calls this before it touches anything.
pub fn require_guest() {
    assert!(
        common::in_guest() && std::path::Path::new("/run/busybox").exists(),
        "these tests reconfigure the machine that they run on; use tests/guest/run"
    );
}
