//! What one pass saw, and a later one could not learn from the store.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_format::{Head, Result, VersionId};
use gleaner_store::{Key, Revision, Stamp, Timestamp};
use serde::{Deserialize, Serialize};

use super::{
    envelope::Document,
    location::{Access, RecordStore},
    trash_index::TrashIndex,
};
use crate::report::Reason;

pub(crate) const STATE_RECORD: &str = "memory.json";

/// By branch, the id of its head. `None` if it has no version.
pub(crate) type Heads = BTreeMap<String, Option<String>>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct GcState {
    /// `None` before the first pass.
    pub(crate) heads: Option<HeadsSeen>,
    /// When a head was last found to have moved without a lease.
    pub(crate) unleased_write: Option<Timestamp>,
    pub(crate) strays: Vec<StraySeen>,
    /// The oldest kept version of each branch. If one vanishes, another collector is at work.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) oldest_kept: Vec<VersionId>,
    /// Lent objects that only forks or other tables reference. Once those are dropped, nothing in the
    /// store shows that the objects were in use until just now.
    pub(crate) fork_only: BTreeSet<Key>,
    /// Objects that a version is known to have named, so that they need not wait as orphans.
    pub(crate) disowned: BTreeMap<Key, Disowned>,
    /// By its name, when each [`gleaner_format::Upkeep`] was last open to new writes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) unused_since: BTreeMap<String, Timestamp>,
    /// The name of the metadata file in which those were last seen to be unused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) unused_in: Option<String>,
    /// `None` until a pass has searched the trash for files that have no record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) trash: Option<TrashIndex>,
    /// See [`gleaner_format::TableInfo::registration`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) registration: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) dropped: Option<DropSeen>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) served: Vec<Use>,
}

/// What one of the database's processes said that it uses on one branch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Use {
    pub(crate) process: String,
    /// See [`gleaner_format::Answer::host`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) host: Option<String>,
    pub(crate) branch: String,
    /// `None` if it answered, and used no version.
    pub(crate) version: Option<String>,
    /// When it was first seen to use another.
    pub(crate) moved_on: Option<Timestamp>,
    /// From when the process counts as gone from the settings or DNS. It may come back.
    pub(crate) unlisted: Option<Timestamp>,
}

/// What the first pass saw that missed the table in its catalog.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct DropSeen {
    pub(crate) at: Timestamp,
    /// The name of the table's newest metadata file, if the drop left any.
    pub(crate) metadata: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct HeadsSeen {
    /// The gate's count of ended leases, read before the heads were.
    pub(crate) leases_ended: u64,
    pub(crate) branches: Heads,
}

/// When a version that nothing dates was first seen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StraySeen {
    #[serde(flatten)]
    pub(crate) version: VersionId,
    /// This or `may_replace` changes if the version can have been the head since it was first seen.
    /// Its age then starts again.
    pub(crate) written: Timestamp,
    pub(crate) may_replace: Option<u64>,
    pub(crate) first_seen: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Disowned {
    /// Only this very write of the key is meant, so a copy of the store inherits nothing.
    pub(crate) stamp: Stamp,
    pub(crate) wait: Option<(Reason, Timestamp)>,
}

impl Document for GcState {
    const REMEDY: &str = "Delete the record. Some garbage and trash will then wait longer";

    fn rebase_keys(&mut self, rebase: impl Fn(&mut Key)) {
        let rebased = |mut key| {
            rebase(&mut key);
            key
        };
        self.fork_only = std::mem::take(&mut self.fork_only).into_iter().map(rebased).collect();
        let disowned = std::mem::take(&mut self.disowned).into_iter();
        self.disowned = disowned.map(|(key, record)| (rebased(key), record)).collect();
    }
}

impl GcState {
    pub(crate) async fn load(records: &RecordStore) -> Result<(Self, Option<Revision>)> {
        let (state, revision) =
            records.state(STATE_RECORD, Access::Read).await?.load().await?.unzip();
        Ok((state.unwrap_or_default(), revision))
    }

    pub(crate) async fn save(
        &self,
        records: &RecordStore,
        expected: Option<&Revision>,
    ) -> Result<()> {
        records.state(STATE_RECORD, Access::Write).await?.save(expected, self).await
    }

    pub(crate) async fn update(
        records: &RecordStore,
        change: impl FnOnce(&mut Self),
    ) -> Result<()> {
        let (stored, revision) = Self::load(records).await?;
        let mut state = stored.clone();
        change(&mut state);
        if state == stored { Ok(()) } else { state.save(records, revision.as_ref()).await }
    }
}

impl HeadsSeen {
    pub(crate) fn new(leases_ended: u64, heads: Vec<Head>) -> Self {
        Self {
            leases_ended,
            branches: heads.into_iter().map(|head| (head.branch, head.id)).collect(),
        }
    }

    /// The branches that are new or have another head in `later`.
    pub(crate) fn moved_in<'a>(&'a self, later: &'a Self) -> impl Iterator<Item = &'a str> {
        let moved =
            |(name, head): &(&String, &Option<String>)| self.branches.get(*name) != Some(head);
        later.branches.iter().filter(moved).map(|(name, _)| name.as_str())
    }

    pub(crate) fn lost_a_branch_in(&self, later: &Self) -> bool {
        self.branches.keys().any(|name| !later.branches.contains_key(name))
    }
}
