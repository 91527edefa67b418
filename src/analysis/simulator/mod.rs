//! A simulator for testing the verdict, with no kernel and no clock. A seed gives a machine, a
//! trouble whose cause and cost are known, and the events that capture would have given.

mod disk;
mod grade;
mod machine;
mod scenario;
mod tests;
