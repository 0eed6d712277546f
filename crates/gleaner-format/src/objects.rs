//! What lies in a table's folders, and who else may need it.

use std::{collections::BTreeSet, ops::RangeInclusive, time::Duration};

use gleaner_store::{Key, Object};

use crate::{history::GcRoot, object_list::ObjectList, version_id::VersionId};

pub struct Objects {
    pub list: ObjectList,
    /// What was listed beyond [`TableInfo::folders`](crate::TableInfo::folders).
    pub more_folders: Vec<Key>,
    /// The folders of other tables that the listing shows, by [`lodger_shown_by`](crate::lodger_shown_by).
    /// No orphan there goes, and each is searched for borrowers.
    pub lodgers: BTreeSet<Key>,
    /// Roots that only a listing reveals. A window does not list, so it never looks at them again.
    pub roots: Vec<GcRoot>,
    pub unknown_commits: Vec<UnknownCommit>,
    /// How to treat a listed object if nothing references it.
    pub orphan_rule: Box<OrphanRule>,
    /// Given a folder that a pass has taken objects from: the folder below which it and its parents
    /// go if they are empty. `None` if it stays, as it must if a writer may be about to use it.
    pub prune_rule: Box<PruneRule>,
    /// These two are for borrowers that the listing shows, such as branches.
    pub lent: Lent,
    pub borrowers: Borrowers,
    /// For the report, such as why some borrowers are unknown.
    pub notes: Vec<String>,
    /// Of a dropped table: its newest metadata file, if the drop left any.
    pub last_metadata: Option<Key>,
    /// The rest of the table's bytes, which only the report counts.
    pub uncollected: Vec<Uncollected>,
    /// The database has dropped the table, and can still bring it back. What it keeps is not in use.
    pub is_retracted: bool,
    pub pending_commits: Vec<PendingCommit>,
    /// The listed files at the start of a log that is old enough to be trimmed. They go last, one
    /// after the other in this order, and never past one that stays. They are no orphans.
    pub old_log: Vec<Key>,
    /// The table's own `orphan-age`. It can only lengthen the default.
    pub orphan_age: Option<Duration>,
}

/// What only a table's own format can tell about the other tables that may use its objects.
#[derive(Default)]
pub struct Sharing {
    /// Why no orphan may go.
    pub doubt: Option<Doubt>,
    /// See [`Borrower::endings`](crate::Borrower::endings).
    pub endings: &'static [&'static str],
    pub lent: Lent,
    pub borrowers: Borrowers,
    /// For the report, such as where the format could not look.
    pub notes: Vec<String>,
}

pub type OrphanRule = dyn Fn(&Key) -> Orphan + Send + Sync;
pub type PruneRule = dyn Fn(&Key) -> Option<Key> + Send + Sync;

/// A commit that has written its metadata and has no version. Its writer may have failed, or may
/// be asleep, and would then take a number that expiry has freed.
#[derive(Clone, Debug)]
pub struct PendingCommit {
    /// What shows that the commit has begun. These date it.
    pub files: Vec<Object>,
    /// By branch, the ids of the versions whose place it could take.
    pub numbers: Vec<(String, RangeInclusive<u64>)>,
    /// The writer picked its number just before it wrote `files`. So it cannot take that of a
    /// version which was `writer-grace` old by then.
    pub reads_the_head_first: bool,
}

/// Objects of kinds that are never removed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Uncollected {
    pub objects: u64,
    pub bytes: u64,
    /// `None` if the database needs them, as it does a Fluree commit.
    pub doubt: Option<Doubt>,
}

/// A commit that the table's catalog does not know. It has failed, or is another catalog's.
#[derive(Clone, Debug)]
pub struct UnknownCommit {
    /// Keeps what the commit references, unless it has failed.
    pub root: GcRoot,
    /// At most how long before or after it a commit that the catalog knows took its place. Within
    /// the writer grace, that was a race which it lost. `None` if nothing shows that one did.
    pub lost_by: Option<Duration>,
    /// If the trash has this version, the commit was the catalog's own after all.
    pub own_if_hidden: Option<VersionId>,
}

/// What becomes of an object that nothing references.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Orphan {
    /// It goes at `orphan-age`.
    Alone,
    /// It goes once everything in this folder has reached `orphan-age`, since they are one write.
    With(Key),
    Stays(Doubt),
}

/// Why an object that nothing references may not be garbage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// The database writes no such file.
    UnknownKind,
    /// Another table may keep files there.
    SharedLocation,
    /// The table has no version, so something else may be keeping them.
    NoRecord,
    /// A table that could not be read may have imported it.
    UnreadNeighbour,
}

/// What [`TableState::doubts`](crate::TableState::doubts) found.
#[derive(Debug, Default)]
pub struct Doubts {
    /// The orphans that stay, by their positions among those that were asked about.
    pub kept: Vec<(usize, Doubt)>,
    /// For the report, such as where the format could not look.
    pub notes: Vec<String>,
}

/// The objects that would outlive a dropped branch, clone or other table that used them. Nothing
/// dates such a drop, so the collector remembers which of them were in use.
#[derive(Clone, Debug, Default)]
pub enum Lent {
    #[default]
    Nothing,
    Within(Key),
}

/// How much is known about other tables that use this one's objects.
#[derive(Clone, Copy, Debug, Default)]
pub enum Borrowers {
    #[default]
    AllRead,
    /// One could not be read this time, so what was last seen in use stays.
    SomeUnread,
    /// Some have never been read. All that they could borrow stays, whichever versions go.
    Unknown {
        could_borrow: fn(&Key) -> bool,
        /// It stays even with `--undo 0s`, because the operator has no setting that leaves them out.
        binds_without_undo: bool,
    },
}

impl Objects {
    /// Of a table that lends nothing.
    pub fn new(
        list: ObjectList,
        orphan_rule: impl Fn(&Key) -> Orphan + Send + Sync + 'static,
    ) -> Self {
        let (roots, lent, borrowers, notes, last_metadata) = Default::default();
        Self {
            list,
            more_folders: Vec::new(),
            lodgers: BTreeSet::new(),
            roots,
            unknown_commits: Vec::new(),
            orphan_rule: Box::new(orphan_rule),
            prune_rule: Box::new(|_| None),
            lent,
            borrowers,
            notes,
            last_metadata,
            uncollected: Vec::new(),
            is_retracted: false,
            pending_commits: Vec::new(),
            old_log: Vec::new(),
            orphan_age: None,
        }
    }
}

impl PendingCommit {
    /// A commit that is older than this, or than `orphan-age`, has failed.
    pub const LONGEST_STALL: Duration = Duration::from_hours(24);
}

impl Lent {
    pub fn or(self, other: Self) -> Self {
        if matches!(self, Self::Nothing) { other } else { self }
    }

    pub fn contains(&self, key: &Key) -> bool {
        match self {
            Self::Nothing => false,
            Self::Within(folder) => key.is_within(folder),
        }
    }
}

impl Borrowers {
    pub fn or(self, other: Self) -> Self {
        if matches!(self, Self::AllRead) { other } else { self }
    }

    /// Whether `key` must stay for a table that has never been read.
    pub fn may_need(self, key: &Key) -> bool {
        matches!(self, Self::Unknown { could_borrow, .. } if could_borrow(key))
    }

    /// Whether what goes must pass through the trash, however short the undo period.
    pub fn need_a_trash(self) -> bool {
        matches!(self, Self::Unknown { binds_without_undo: true, .. })
    }
}
