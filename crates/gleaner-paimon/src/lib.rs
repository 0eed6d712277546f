//! Apache Paimon tables on a file system or in a bucket.
//!
//! A *table* here includes all of its branches, which share their manifests and data files. A
//! *version* is a snapshot. Tags and long-lived changelogs are copies of a snapshot. They are *GC
//! roots*, and keep what they reference for as long as the writers keep them.
//!
//! `format` recognises a `table`, whose `state` starts from a `listing` of each `branch`. From
//! there, `versions` says what Paimon itself would keep, and `contents` follows a snapshot to its
//! manifests. A `replay` says which of their `lines` are live, and a mark gets those as a `group` at
//! a time. `orphans` says which of the other files may go. `pending` finds the commits that have no
//! snapshot yet. `borrower` says what a table uses of others, and a `survey` what the `neighbours`
//! outside STORE keep in its folder.

mod blobs;
mod borrower;
mod branch;
mod contents;
mod declared;
mod external;
mod external_names;
mod format;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod group;
mod invalid;
mod layout;
mod lines;
mod listing;
mod manifest;
mod naming;
mod neighbours;
mod options;
mod orphans;
mod partition;
mod pending;
mod reader;
mod replay;
mod schema;
mod slice;
mod snapshot;
mod state;
mod survey;
mod table;
mod verify;
mod versions;
mod warehouse;

pub use format::Paimon;
pub use options::NAME;
