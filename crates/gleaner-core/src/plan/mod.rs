//! The half of a pass that only reads: what may go, what waits, and why.
//!
//! [`make::plan`] runs the stages in order: `scan`, `retention`, `mark`, `classify`.

mod adopt;
mod arrival;
pub(crate) mod bins;
mod blocking;
mod classify;
mod doubts;
mod due;
mod findings;
pub(crate) mod forecast;
pub(crate) mod inventory;
mod lending;
pub(crate) mod make;
pub(crate) mod mark;
mod moved;
mod name_index;
mod other_catalogs;
pub(crate) mod outcome;
pub(crate) mod purging;
mod readers;
pub(crate) mod reading;
pub(crate) mod retention;
pub(crate) mod scan;
pub(crate) mod served;
mod stalled;
mod strays;
mod successions;
pub(crate) mod summary;
mod trim;
pub(crate) mod trust;
mod upkeep;
mod vanished;
pub(crate) mod verdict;
pub(crate) mod wanted;
