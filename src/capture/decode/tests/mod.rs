//! Scripts of records, as the programs would write them, and the events that they must give.

mod lifecycle;
mod light;
mod owners;
mod script;
mod stacked_devices;
mod waits;
