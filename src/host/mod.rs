//! Reads procfs, sysfs and perf counters.

pub mod cgroups;
pub mod containers;
pub mod controls;
pub mod counters;
pub mod cpus;
pub mod device_names;
pub mod devices;
pub mod diskstats;
pub mod limits;
pub mod memory;
mod mount_table;
pub mod mounts;
pub mod namespaces;
pub mod pcie;
pub mod settings;
pub mod stacking;
pub mod titles;
pub mod uevents;
