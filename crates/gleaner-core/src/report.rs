//! What a pass says about one ledger. Logs, metrics, tables and the API all derive from this.

use std::{collections::BTreeSet, fmt, iter::Sum, ops::AddAssign, time::Duration};

use gleaner_format::{Doubt, Error, Kind, Result};
use gleaner_store::{Key, Object, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// For how long a listing's figures are repeated, and damage may go unseen.
const LISTING_INTERVAL: Duration = Duration::from_hours(1);

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Report {
    pub ledger: String,
    pub format: String,
    pub outcome: Outcome,
    pub reason: Option<String>,
    pub safety: Option<Safety>,
    pub versions: VersionCounts,
    /// What heads, `keep` and the format's own protections hold, and Fluree's commits.
    pub live: Tally,
    /// The part of `live` that only tags and branches other than the main one keep.
    #[serde(default)]
    pub kept_by_refs: KeptByRefs,
    /// What may go now.
    pub garbage: Tally,
    /// When the space of that garbage will be back, if it first goes to the trash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reclaimable_at: Option<Timestamp>,
    /// The garbage that this pass removed, into the trash or for good.
    #[serde(default)]
    pub removed: Tally,
    /// The space that is back.
    pub reclaimed: Tally,
    /// What can still be put back.
    #[serde(default)]
    pub trash: TrashTotal,
    /// The part of the trash whose time has come. In a plan, the next pass purges it.
    #[serde(default)]
    pub overdue_trash: Tally,
    /// What was purged before its time, because the disk was nearly full.
    #[serde(default)]
    pub purged_early: Tally,
    pub waiting: Vec<Waiting>,
    pub missing: Vec<Key>,
    /// Objects that were put back because a version needed them after all.
    pub restored: u64,
    pub warnings: Vec<String>,
    /// What a catalog commit removes besides versions, such as unused schemas.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub upkeep: Vec<String>,
    /// The settings in force on the first branch, in words.
    #[serde(default)]
    pub settings: Option<String>,
    /// Where those settings keep less than the table's own ask for, in words.
    #[serde(default)]
    pub shortened_retention: Vec<String>,
    /// Absent if the pass made no plan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub erasure: Option<Erasure>,
    /// Only if the pass did not list the table's objects: when one last did. All that is said of the
    /// table is of that time, but for `versions`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listed_at: Option<Timestamp>,
    pub finished_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys: Option<Vec<Key>>,
    /// When the first of what waits comes of age.
    #[serde(skip)]
    pub next_due: Option<Timestamp>,
    /// When the first bin may be purged. If some trash is overdue, that time has passed.
    #[serde(skip)]
    pub trash_due: Option<Timestamp>,
    /// When what the trash holds was removed.
    #[serde(skip)]
    pub removals: Option<Removals>,
    /// The time at which the plan judged ages, once there is a plan.
    #[serde(skip)]
    pub planned_at: Option<Timestamp>,
    /// When the oldest garbage came of age, if any of it can be dated.
    #[serde(skip)]
    pub due_since: Option<Timestamp>,
    /// Writers that should take leases count as unknown.
    #[serde(skip)]
    pub writers_distrusted: bool,
    /// The pass failed, and trying again cannot help.
    #[serde(skip)]
    pub misconfigured: bool,
    /// With [`PassOptions::lists_folders_elsewhere`](crate::PassOptions): the folders beyond the
    /// table's own in which it names files.
    #[serde(skip)]
    pub(crate) folders_elsewhere: BTreeSet<Key>,
    /// How long the pass took, if its caller has timed it.
    #[serde(skip)]
    pub took: Duration,
    /// The pass made a catalog commit.
    #[serde(skip)]
    pub committed: bool,
    /// Warnings that still hold when the pass plans again.
    #[serde(skip)]
    pub(crate) notes: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TrashTotal {
    #[serde(flatten)]
    pub tally: Tally,
    /// When the last of it may be purged.
    pub until: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct KeptByRefs {
    /// This includes what several of `refs` share.
    #[serde(flatten)]
    pub tally: Tally,
    /// The largest first.
    pub refs: Vec<KeptByRef>,
}

/// What one tag or branch keeps, and nothing else does.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct KeptByRef {
    /// `tag` or `branch`.
    pub kind: String,
    pub name: String,
    #[serde(flatten)]
    pub tally: Tally,
}

/// Where rows that were deleted from a table may still be stored.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Erasure {
    /// When the oldest state that a version or a tag still shows was committed.
    pub oldest_readable: Option<Timestamp>,
    /// The same, once the garbage has gone.
    pub oldest_kept: Option<Timestamp>,
    /// Every past state can be read, whichever versions expire.
    pub keeps_all_history: bool,
    /// In some version or tag, delete files or vectors hide rows that are still stored.
    pub hides_rows: bool,
    /// That is so in the head of a branch, where no expiry ends it.
    pub needs_compaction: bool,
    /// When the last of the trash may be purged, with what goes now.
    pub trash_until: Option<Timestamp>,
    /// `hides_rows`, once the garbage has gone.
    #[serde(skip)]
    pub(crate) kept_hide_rows: bool,
}

/// When the oldest and the newest of a trash were removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Removals {
    pub first: Timestamp,
    pub last: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Planned,
    Collected,
    Clean,
    Deferred,
    Skipped,
    Damaged,
    Failed,
}

/// What stands between a delete and a writer that wants the object back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Safety {
    /// No writer runs during a window.
    Leased,
    /// An object that was written again is spared.
    Guarded,
    /// A copy is kept, and put back if a version names it.
    Recoverable,
    /// No key is ever written twice.
    Ordered,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct VersionCounts {
    pub kept: u64,
    pub expired: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct Tally {
    pub objects: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Waiting {
    pub reason: Reason,
    #[serde(flatten)]
    pub tally: Tally,
    /// When the last of it may go, if that is known.
    pub until: Option<Timestamp>,
}

/// Why something that no head needs is still there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    MinAge,
    WriterGrace,
    OrphanAge,
    Undo,
    Pin,
    NoRecord,
    NoOrphans,
    Namesake,
    Unpublished,
    EarlierVersion,
    UnreadNeighbour,
    UnknownKind,
    SharedLocation,
    Served,
    Retracted,
    StalledCommit,
}

impl Outcome {
    pub const ALL: [Self; 7] = [
        Self::Planned,
        Self::Collected,
        Self::Clean,
        Self::Deferred,
        Self::Skipped,
        Self::Damaged,
        Self::Failed,
    ];
}

impl Report {
    pub fn new(ledger: &str, format: &str, now: Timestamp) -> Self {
        Self {
            ledger: ledger.into(),
            format: format.into(),
            outcome: Outcome::Clean,
            reason: None,
            safety: None,
            versions: VersionCounts::default(),
            live: Tally::default(),
            kept_by_refs: KeptByRefs::default(),
            garbage: Tally::default(),
            reclaimable_at: None,
            removed: Tally::default(),
            reclaimed: Tally::default(),
            trash: TrashTotal::default(),
            overdue_trash: Tally::default(),
            purged_early: Tally::default(),
            waiting: Vec::new(),
            missing: Vec::new(),
            restored: 0,
            warnings: Vec::new(),
            upkeep: Vec::new(),
            settings: None,
            shortened_retention: Vec::new(),
            erasure: None,
            listed_at: None,
            finished_at: now,
            keys: None,
            next_due: None,
            trash_due: None,
            removals: None,
            planned_at: None,
            due_since: None,
            writers_distrusted: false,
            misconfigured: false,
            folders_elsewhere: BTreeSet::new(),
            took: Duration::ZERO,
            committed: false,
            notes: BTreeSet::new(),
        }
    }

    pub(crate) fn has_changed(&self) -> bool {
        self.removed.objects > 0 || self.reclaimed.objects > 0 || self.committed
    }

    pub(crate) fn note(&mut self, warning: impl Into<String>) {
        self.notes.insert(warning.into());
    }

    pub(crate) fn finish(mut self, ending: Result<()>, now: Timestamp) -> Self {
        if let Err(error) = ending {
            self.fail(&error);
        }
        self.finished_at = now;
        if let Some(erasure) = &mut self.erasure {
            erasure.trash_until = self.trash.until;
            if self.removed.objects < self.garbage.objects {
                erasure.trash_until = self.trash.until.max(self.reclaimable_at);
            } else if self.outcome == Outcome::Collected && self.removed.objects > 0 {
                (erasure.oldest_readable, erasure.hides_rows) =
                    (erasure.oldest_kept, erasure.kept_hide_rows);
            }
        }
        self.warnings.extend(std::mem::take(&mut self.notes));
        self.warnings.extend(self.early_purge_warning());
        self
    }

    /// When a pass that did not list the table's objects is to be followed by one that does.
    pub fn next_listing(&self) -> Option<Timestamp> {
        self.listed_at.map(|at| at + LISTING_INTERVAL)
    }

    pub fn early_purge_warning(&self) -> Option<String> {
        (self.purged_early.objects > 0).then(|| {
            format!(
                "the disk has less free than --min-free, so {} objects of the trash were purged \
                 before their time, and cannot be put back. Add space, or keep less",
                self.purged_early.objects
            )
        })
    }

    pub fn fail(&mut self, error: &Error) {
        self.reason = Some(error.to_string());
        self.misconfigured = error.kind() == Kind::Reconfigure;
        self.outcome = match error.kind() {
            Kind::Wait => Outcome::Deferred,
            Kind::Skip => Outcome::Skipped,
            Kind::Retry | Kind::Intervene | Kind::Reconfigure => Outcome::Failed,
            Kind::Inspect => Outcome::Damaged,
        };
        if let Error::Missing { key, .. } = error {
            self.missing.push(key.clone());
        }
    }

    /// The report with its lists cut short, so that it fits in the table's gate.
    pub(crate) fn abridged(mut self) -> Self {
        const MAX_ITEMS: usize = 3;
        const MAX_TEXT_BYTES: usize = 1_000;
        self.keys = None;
        self.missing.truncate(MAX_ITEMS);
        self.kept_by_refs.refs.truncate(MAX_ITEMS);
        for list in [&mut self.warnings, &mut self.upkeep, &mut self.shortened_retention] {
            list.truncate(MAX_ITEMS);
        }
        for text in self.reason.iter_mut().chain(&mut self.warnings) {
            text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        }
        self
    }

    pub fn all_waiting(&self) -> Tally {
        self.waiting.iter().map(|waiting| waiting.tally).sum()
    }

    pub(crate) fn add_waiting(&mut self, reason: Reason, until: Option<Timestamp>, tally: Tally) {
        if tally.objects == 0 {
            return;
        }
        self.next_due = self.next_due.into_iter().chain(until).min();
        match self.waiting.binary_search_by_key(&reason, |waiting| waiting.reason) {
            Ok(at) => {
                let waiting = &mut self.waiting[at];
                waiting.tally += tally;
                waiting.until = waiting.until.max(until);
            }
            Err(at) => self.waiting.insert(at, Waiting { reason, tally, until }),
        }
    }
}

impl Tally {
    pub fn saturating_sub(self, other: Self) -> Self {
        Self {
            objects: self.objects.saturating_sub(other.objects),
            bytes: self.bytes.saturating_sub(other.bytes),
        }
    }
}

impl From<&Object> for Tally {
    fn from(object: &Object) -> Self {
        Self { objects: 1, bytes: object.stamp.size }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.objects = self.objects.saturating_add(other.objects);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

impl<T: Into<Tally>> Sum<T> for Tally {
    fn sum<I: Iterator<Item = T>>(items: I) -> Self {
        let mut total = Self::default();
        items.for_each(|item| total += item.into());
        total
    }
}

impl Sum for TrashTotal {
    fn sum<I: Iterator<Item = Self>>(totals: I) -> Self {
        totals.fold(Self::default(), |mut all, total| {
            all.tally += total.tally;
            Self { until: all.until.max(total.until), ..all }
        })
    }
}

impl From<Doubt> for Reason {
    fn from(doubt: Doubt) -> Self {
        match doubt {
            Doubt::UnknownKind => Self::UnknownKind,
            Doubt::SharedLocation => Self::SharedLocation,
            Doubt::NoRecord => Self::NoRecord,
            Doubt::UnreadNeighbour => Self::UnreadNeighbour,
        }
    }
}

impl Reason {
    /// The reason in words, with what would change it and at what risk.
    pub fn advice(self) -> &'static str {
        match self {
            Self::MinAge => {
                "a query may still be reading it. A lower --min-age or a --max-keep frees it \
                 sooner, and can fail such a query"
            }
            Self::WriterGrace => {
                "a running write may need it; in a freshly copied store that is true of \
                 everything. --writers stopped or --writers leased frees it now, and can lose \
                 data if it is not true"
            }
            Self::OrphanAge => {
                "no version names it, but a running write may be about to. A lower --orphan-age \
                 frees it sooner, and can break a write that takes longer"
            }
            Self::Undo => "a clone's hidden version may yet be restored, and would need it",
            Self::Pin => {
                "a reader pinned its version. `gleaner release` frees it, and fails that reader"
            }
            Self::NoRecord => {
                "its branch has no record or no head, so any of its versions may matter. Restore \
                 the record, or remove the branch's folder if it was dropped"
            }
            Self::NoOrphans => "no version names it, and --no-orphans is set",
            Self::Namesake => {
                "it has the name of a missing object, and may be that object in the wrong place"
            }
            Self::Unpublished => {
                "no catalog version has ever pinned its version, so it may be a write in flight, \
                 and no age proves otherwise. The database's own cleanup can tell"
            }
            Self::EarlierVersion => {
                "versions of this format go from the oldest on, and an older one is still kept"
            }
            Self::UnreadNeighbour => {
                "a part of the catalog or the store cannot be read, and a table there may use it. Let \
                 gleaner read that part, or name the namespaces that count with --catalog-namespace"
            }
            Self::UnknownKind => {
                "no version names it, and it is not of a kind that the database writes, so it may \
                 be somebody's own. Remove it by hand if it is not"
            }
            Self::SharedLocation => {
                "no version of this table names it, but it lies where another table may keep \
                 files. Give each table a location of its own"
            }
            Self::Served => {
                "one of the database's processes uses its version, or is silent and may. It goes \
                 --min-age after that process has moved on, or has been left out"
            }
            Self::Retracted => {
                "the ledger was dropped, and the database can still bring it back. A hard drop \
                 frees it"
            }
            Self::StalledCommit => {
                "a commit has begun and is not published, and its writer could take this version's \
                 number if that were free. A lower --orphan-age or --writers stopped frees it \
                 sooner, and loses commits if that writer wakes"
            }
        }
    }
}

macro_rules! display_as_serialized {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}

display_as_serialized!(Outcome, Safety, Reason);
