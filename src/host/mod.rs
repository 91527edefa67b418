//! Reads procfs, sysfs and perf counters.

pub mod cgroups;
pub mod containers;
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
pub mod process_titles;
pub mod raid_and_dm;
pub mod resource_controls;
pub mod settings;
pub mod uevents;
