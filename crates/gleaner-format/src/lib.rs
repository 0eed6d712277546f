//! The seam between gleaner's collector and the formats that it collects.
//!
//! A format only answers questions. It never decides what goes, never deletes, and cannot see a
//! gate or the trash. There are three traits, each of which leads to the next:
//!
//! | Trait | Stands for | Answers |
//! |---|---|---|
//! | [`Format`] | A format in one store | Is this folder yours? Which tables do you have? Which files of others do they use? |
//! | [`Table`] | One table | May it be collected? Where are its heads? |
//! | [`TableState`] | One reading of those heads | Which versions are there, what does each reference, and what lies in the table's folders? |
//!
//! No method depends on another having been called. A format whose versions are entries in a
//! catalog, and not files, also supplies a [`Committer`]. One whose processes can say which versions
//! they use supplies [`Servers`].
//!
//! Users know a table as a *ledger*, which is Fluree's word, so messages use that.

mod borrower;
mod cache;
mod checksum;
mod commit;
pub mod duration;
mod error;
mod focus;
mod folder_map;
mod format;
mod handles;
mod history;
mod home;
mod lodgers;
mod mounts;
mod name;
mod newest;
mod object_list;
mod objects;
mod owner;
mod paths;
mod process;
mod reference;
mod shapes;
mod single_flight;
mod state;
mod table;
mod version_id;
mod walk;

pub use borrower::{Borrower, Found, Gap, Lenders, Scope};
pub use cache::{FileCache, MAX_METADATA_BYTES, MetadataCache, file_id, note_idle_pass};
pub use checksum::{checksum_repair, checksum_update};
pub use commit::{Commit, CommitTerms, Committer, Expiry, LastUse, Recommit, Upkeep};
pub use error::{Error, Kind, Result};
pub use focus::Focus;
pub use folder_map::FolderMap;
pub use format::{Claim, Format, FormatInfo, ListedTable, SharedHomes, TableFolder, Tables};
pub use handles::Handles;
pub use history::{
    Branch, Catalog, CompetingHead, GcRoot, Hiding, Hint, History, HistoryEntry, Limits, OwnLimits,
    Position, Processes, Ref, RefKind, Succession, Version,
};
pub use home::{DROPPED_MARK, GATE, Home, fingerprint, last_name_in};
pub use lodgers::lodger_shown_by;
pub use mounts::{MatchedWith, Mounts};
pub use name::composed;
pub use newest::is_newest;
pub use object_list::ObjectList;
pub use objects::{
    Borrowers, Doubt, Doubts, Lent, Objects, Orphan, OrphanRule, PendingCommit, PruneRule, Sharing,
    Uncollected, UnknownCommit,
};
pub use owner::OwnerSign;
pub use paths::{Paths, ResolvedPath, locate, path_hash};
pub use process::{Answer, ProcessHealth, Servers};
pub use reference::{Manifest, Node, Reference, References, Search};
pub use single_flight::SingleFlight;
pub use state::{Check, Needs, TableState};
pub use table::{Defaults, ExpiryOrder, Naming, ReadMode, Table, TableInfo};
pub use version_id::{Head, VersionId};
pub use walk::{
    MAX_DEPTH, READS_AT_ONCE, Searched, Tolerance, has_data_extension, has_folder, has_within,
    is_hidden, is_lost_and_found, list_for_search, refuse_links, search_folders, walk,
};
