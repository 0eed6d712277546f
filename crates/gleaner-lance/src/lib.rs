//! Lance datasets and OmniGraph graphs.
//!
//! To the collector, a *table* is one dataset with all of its branches, or one graph with all of
//! its datasets. A *version* is a manifest. Readers of a graph open the versions that its catalog
//! pins and not the datasets' heads, so those datasets are only ever collected with their graph.
//!
//! | Modules | Job |
//! |---|---|
//! | `format`, `kind`, `nesting`, `remains` | Find datasets and graphs |
//! | `plain`, `graph` | Answer the collector for each of the two |
//! | `clones`, `borrow_index`, `neighbours` | Find the shallow clones that borrow from them |
//! | `owner`, `lodgers`, `pending` | See who else is at work in a dataset's folder |
//! | `dataset`, `versions`, `references`, `sources`, `objects` | Read one dataset, plain or in a graph |
//! | `reader`, `manifest`, `fragments`, `proto`, `bases`, `names` | Fetch and parse single files and paths |

mod bases;
mod borrow_index;
mod borrower;
mod clones;
mod context;
mod dataset;
mod format;
mod fragments;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod graph;
mod kind;
mod lodgers;
mod manifest;
mod names;
mod neighbours;
mod nesting;
mod objects;
mod owner;
mod pending;
mod plain;
mod proto;
mod reader;
mod references;
mod remains;
mod sources;
mod versions;

pub use format::Lance;
pub use kind::{GRAPH_NAME, NAME};
