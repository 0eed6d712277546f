//! Delta Lake tables on a file system or in a bucket.
//!
//! A table is a folder with a `_delta_log`. Each commit in it says which files it adds and removes,
//! and a checkpoint sums up all commits so far. gleaner writes neither. Delta cannot hide one
//! version, so the core keeps a [floor](gleaner_format::ExpiryOrder::Floor) for the table.
//!
//! `format` recognises a `table`, whose `state` starts from a listing of its `log`. The `reader`
//! takes the `action`s out of commits and `checkpoint`s, and a `replay` of those notes for each of
//! the `files` the last version that names it. `trim` says which part of the log is old enough to
//! go, and `orphans` which of the files that no version names, going by their `folders` and by
//! whether they came `late`. A bucket lists those files in ranges, between `cuts`. `borrower` tells the
//! other tables which of their files this one uses.

mod action;
mod borrower;
mod checkpoint;
mod columns;
mod cuts;
mod features;
mod files;
mod folders;
mod format;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod group;
mod late;
mod layout;
mod log;
mod orphans;
mod places;
mod reader;
mod replay;
mod replays;
mod settings;
mod state;
mod table;
mod trim;
mod vector;

pub use format::Delta;
pub use layout::NAME;
