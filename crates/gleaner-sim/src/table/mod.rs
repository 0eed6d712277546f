//! A model of the table formats, with each way of hiding and of naming.
//!
//! A snapshot names manifests, which snapshots share, and those name data files. A branch's head is
//! its highest number.
//!
//! | Hiding | Like | A snapshot is | An old one is kept by | A rollback |
//! |---|---|---|---|---|
//! | `Files` | Lance | A file | A tag | Commits its manifests again |
//! | `FilesInOrder` | Paimon | A file | A consumer, with all after it | Deletes those after it, and their numbers are used again |
//! | `Commit` | Iceberg | A line of the catalog | A tag | Commits its manifests again, if it is still listed |
//! | `Floor` | Delta | A line of the catalog, until its commit is trimmed from the log | Nothing, and there is one branch | Commits its manifests again |

mod reader;
pub(crate) mod writer;

pub(crate) use self::reader::Table;
