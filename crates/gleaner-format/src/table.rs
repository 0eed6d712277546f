//! One table: what is known without reading it, and how it is read.

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use gleaner_store::Key;

use crate::{
    cache::FileCache,
    error::{Kind, Result},
    home::Home,
    name::composed,
    state::TableState,
    version_id::Head,
};

const DATA_ENDINGS: [&str; 3] = [".parquet", ".orc", ".avro"];

/// Branches that share objects.
#[async_trait]
pub trait Table: Send + Sync {
    fn info(&self) -> &TableInfo;

    /// Fails, as a rule with [`Kind::Skip`], if the table is gone or is not gleaner's to collect.
    /// It is asked before a record is created, which would bring a dropped table's folder back.
    async fn ensure_collectable(&self) -> Result<()>;

    /// The heads of the branches that have a record, in a stable order. They serve for scheduling
    /// and as evidence about writers, and nothing is removed on their word.
    ///
    /// With `only`, the answer has those of the named branches that exist, and may have others. A
    /// daemon asks so on each tick, so it should take one request for each branch.
    async fn heads(&self, only: Option<&[String]>) -> Result<Vec<Head>>;

    /// Whether `heads`, an earlier answer of [`Self::heads`], still seem to be the newest versions
    /// of their branches. A daemon asks this of a quiet table first, so it must list nothing. The
    /// default is for a format that cannot tell the next version's name.
    async fn are_newest(&self, _heads: &[Head]) -> Result<bool> {
        Ok(false)
    }

    /// Reads the list of branches and every head, consistently and never from a cache. A branch in
    /// `leased_branches` may exist although no listing shows it yet.
    async fn read(&self, mode: ReadMode, leased_branches: &[String])
    -> Result<Arc<dyn TableState>>;
}

#[derive(Clone)]
pub struct TableInfo {
    /// Unique among the tables of its [`Format`](crate::Format).
    pub name: String,
    pub format: &'static str,
    /// Tells the table from every other [`Borrower`](crate::Borrower), in words for the report.
    pub description: String,
    pub defaults: Defaults,
    pub naming: Naming,
    pub expiry_order: ExpiryOrder,
    /// No object of the table lies outside these.
    pub folders: Vec<Key>,
    /// Whether a table of any format could import the object.
    pub is_data_file: fn(&Key) -> bool,
    pub home: Home,
    /// The homes that it had before it moved. Each has a [`Home::table_folder`].
    pub earlier_homes: Vec<Home>,
    /// Stands for the catalog through which the table is collected, and for where the table lies.
    /// Only that catalog can tell that the table has been dropped.
    pub registration: Option<String>,
    /// The table has left its catalog, and only its home is left. Its trash is purged as usual, and
    /// after that the home goes. Nothing else is removed.
    pub is_dropped: bool,
    /// For the report: every past state can be read, whichever versions expire.
    pub keeps_all_history: bool,
    /// Versions' files as the format has read them, so that the collector need not read them again.
    pub version_files: Option<Arc<FileCache<Bytes>>>,
}

/// A format's default retention.
#[derive(Clone, Copy, Debug)]
pub struct Defaults {
    pub keep: NonZeroUsize,
    pub min_age: Duration,
    pub orphan_age: Duration,
    pub undo: Duration,
    /// In place of `undo`, while writers are trusted to take leases or to have stopped.
    pub leased_undo: Duration,
}

/// How objects get their keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Naming {
    /// By content, so a writer can bring a dead object back under the same key.
    Content,
    /// Each key is written once.
    Unique,
}

#[derive(Clone, Copy, Debug)]
pub enum ExpiryOrder {
    Any,
    /// A branch's versions must be contiguous, so they go strictly from the oldest on.
    OldestFirst {
        /// What in a version's file tells it from another that had its id before a rollback.
        identity: fn(Bytes) -> Bytes,
    },
    /// The format cannot hide a version, since its log outlives the data. So versions go from the
    /// oldest on, by raising a floor in gleaner's own records. The database still opens a version
    /// below the floor, and then misses its objects.
    ///
    /// The table has one branch, and its versions' ids are numbers that rise. A version's
    /// [files](crate::Version::files) only date it, and are [listed](TableState::list) like any
    /// object. Since all later versions stay with it, a version need only reference what they do not.
    Floor,
}

/// Whether a reading stops at damage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadMode {
    Strict,
    /// It leaves out whatever is missing or cannot be read. So it only tells what to put back, and
    /// nothing is ever removed on its word.
    Salvage,
}

impl TableInfo {
    /// The name that tells the table from a namesake of another format.
    pub fn qualified_name(&self) -> String {
        format!("{}@{}", self.name, self.format)
    }

    /// Whether a handle on this table serves for `other`, which a later discovery has found.
    pub fn has_the_homes_of(&self, other: &Self) -> bool {
        (self.format, &self.home, &self.earlier_homes)
            == (other.format, &other.home, &other.earlier_homes)
    }

    pub fn goes_by(&self, name: &str) -> bool {
        let is_own = |name| composed(name) == composed(&self.name);
        let is_qualified =
            |(name, format)| self.format.eq_ignore_ascii_case(format) && is_own(name);
        is_own(name) || name.rsplit_once('@').is_some_and(is_qualified)
    }

    /// Of a table that lies in `folder` with its home, and writes each key once.
    pub fn in_folder(name: &str, format: &'static str, defaults: Defaults, folder: &Key) -> Self {
        Self {
            name: name.into(),
            format,
            description: Self::description_in(format, folder),
            defaults,
            naming: Naming::Unique,
            expiry_order: ExpiryOrder::Any,
            folders: vec![folder.clone()],
            is_data_file: |key| DATA_ENDINGS.iter().any(|ending| key.name().ends_with(ending)),
            home: Home::within(folder),
            earlier_homes: Vec::new(),
            registration: None,
            is_dropped: false,
            keeps_all_history: false,
            version_files: None,
        }
    }

    /// The description that [`Self::in_folder`] gives.
    pub fn description_in(format: &str, folder: &Key) -> String {
        format!("the {format} table in {folder}/")
    }

    pub fn expires_oldest_first(&self) -> bool {
        !matches!(self.expiry_order, ExpiryOrder::Any)
    }

    pub fn has_a_floor(&self) -> bool {
        matches!(self.expiry_order, ExpiryOrder::Floor)
    }

    /// Whether `key` lies where the table's objects or its trash can.
    pub fn may_hold(&self, key: &Key) -> bool {
        self.folders.iter().chain([&self.home.folder]).any(|folder| key.is_within(folder))
    }
}

impl ReadMode {
    /// A salvage takes what cannot be read as absent. A fault that may pass still stops it.
    pub fn or_skip<T: Default>(self, read: Result<T>) -> Result<T> {
        match read {
            Err(error) if self == Self::Salvage && error.kind() != Kind::Retry => Ok(T::default()),
            read => read,
        }
    }
}
