//! Hiding and restoring versions that are entries in a catalog.

use std::time::Duration;

use async_trait::async_trait;
use gleaner_store::{Key, Timestamp};
use tokio_util::sync::CancellationToken;

use crate::{error::Result, version_id::VersionId};

/// Each commit lands only if the table is still as the reading that gave this committer saw it.
///
/// A commit may hold a lock in its catalog, so it is never dropped half way. It ends early, and frees
/// that lock, when its `cancel` fires.
#[async_trait]
pub trait Committer: Send + Sync {
    /// What else a commit that hid `expiring` could remove. If any of it is due, a commit is
    /// made even when nothing expires.
    async fn upkeep(&self, expiring: &[VersionId]) -> Result<Vec<Upkeep>>;

    /// What it takes to list `expiring` again, as text for their bin.
    fn excerpt(&self, expiring: &[VersionId]) -> Result<String>;

    /// Removes `expiring` and the upkeep that is due. After an error, the commit may have landed or may yet.
    async fn commit(&self, expiring: &[VersionId], terms: CommitTerms<'_>) -> Result<Commit>;

    /// Fails if the catalog would not allow a commit. It changes nothing, and answers false if there
    /// is no way to ask.
    async fn try_commit(&self, _cancel: &CancellationToken) -> Result<bool> {
        Ok(false)
    }

    /// Lists the versions of `expiries`, which are newest first, again. It moves no head.
    async fn recommit(
        &self,
        expiries: &[Expiry<'_>],
        cancel: &CancellationToken,
    ) -> Result<Recommit>;
}

/// Something in a table's metadata that no kept version uses.
#[derive(Clone, Debug)]
pub struct Upkeep {
    /// Such as "schema 3".
    pub name: String,
    /// `None` if no write could be relying on it.
    pub last_use: Option<LastUse>,
}

/// Until when a write could begin that relies on something.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LastUse {
    At(Timestamp),
    /// It is unused in all that the table's log reaches.
    Before {
        /// When the oldest of those metadata files was written.
        start: Timestamp,
        /// Their names, and that of the current one.
        files: Vec<String>,
    },
}

#[derive(Clone, Copy)]
pub struct CommitTerms<'a> {
    /// The names of the [`Upkeep`] that is due.
    pub upkeep: &'a [String],
    pub writer_grace: Duration,
    /// The volume is full, and no lease can be taken until the commit's objects have gone.
    pub is_out_of_space: bool,
    pub cancel: &'a CancellationToken,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Commit {
    Landed {
        /// In words, the refs that the catalog dropped unasked.
        lost_refs: Vec<String>,
    },
    /// The table has changed since it was read.
    Conflict,
}

/// What one commit hid.
#[derive(Clone, Debug)]
pub struct Expiry<'a> {
    pub versions: Vec<VersionId>,
    /// The last file that listed them. The database may have deleted it since.
    pub metadata: &'a Key,
    /// See [`Committer::excerpt`]. Format version 1's records have none.
    pub excerpt: Option<&'a str>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Recommit {
    /// The `incomplete` versions lack an object, and stay hidden.
    Done { incomplete: Vec<VersionId> },
    /// The table has changed since it was read.
    Conflict,
    /// The catalog takes no old version back. All but the `incomplete` can be read through the
    /// metadata file that last listed them.
    Unsupported { incomplete: Vec<VersionId> },
}
