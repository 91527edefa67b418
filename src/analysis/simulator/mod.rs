//! A simulator for testing the verdict, with no kernel and no clock. A seed gives a machine, a
//! trouble whose cause and cost are known, and the events that capture would have given.
//!
//! Its disks serve 1 to 32 requests at once, and have caches, caps and noise. Its threads make
//! requests of mixed sizes, and come and go. It has no locks, limits or shortage of CPUs.
//!
//! The usual wait is that of the same seed without the trouble. The true time held up is the time
//! in which any thread had waited for longer. A neighbour lasts until its last request completes.

mod disk;
mod grade;
mod machine;
mod scenario;
mod tests;
