//! A table as of one reading of its heads.

use std::collections::HashSet;

use async_trait::async_trait;
use gleaner_store::{Key, Object};

use crate::{
    error::Result,
    history::{GcRoot, History},
    objects::{Doubts, Objects, Sharing},
    reference::{Node, References},
    version_id::VersionId,
};

/// Each method reads what it needs beyond the heads. They may be called in any order, or together.
#[async_trait]
pub trait TableState: Send + Sync {
    /// Every version, reachable from a head or not. Fails if a head or a tag names an absent one.
    async fn history(&self) -> Result<History>;

    /// Which of the `hidden` versions the table has a use for. This must work when
    /// [`Self::history`] fails for the lack of one of them.
    async fn needs(&self, hidden: &[VersionId]) -> Result<Needs>;

    async fn references(&self, node: Node<'_>) -> Result<References>;

    /// Every object that a version can reference, but for the versions' own files. Nothing else
    /// can ever be removed.
    ///
    /// A writer uploads objects before the version that references them. So the versions of
    /// [`Self::history`] must be listed first, or their objects could seem to be missing.
    ///
    /// The trash has left objects in place in the folders `with_trash`, which lie outside
    /// [`TableInfo::folders`](crate::TableInfo::folders), as after a move. Only what is listed can be
    /// purged, so these are listed too.
    async fn list(&self, with_trash: &[Key]) -> Result<Objects>;

    /// The versions of other tables that reference this one's objects, where only this format can
    /// follow them. Finding them reads other tables, so this is asked only if something could go or
    /// come back, and again in each window.
    async fn clones(&self) -> Result<Vec<GcRoot>> {
        Ok(Vec::new())
    }

    /// Asked like [`Self::clones`], but only by a plan. Fails if a neighbour forbids any change.
    async fn sharing(&self) -> Result<Sharing> {
        Ok(Sharing::default())
    }

    /// Which of `orphans`, all about to go, may be another table's. This is for a search that costs
    /// too much to make in every [`Self::list`].
    async fn doubts(&self, _orphans: &[Object]) -> Result<Doubts> {
        Ok(Doubts::default())
    }

    /// Why the log must not be trimmed up to and including `last`, of [`Objects::old_log`]. Only
    /// retention tells where the log will start, so only now can the format check that it could.
    async fn objection_to_trim(&self, _last: &Key) -> Result<Option<String>> {
        Ok(None)
    }

    /// Answers with its findings, in words. None of them stops collection.
    async fn verify(&self, check: Check<'_>) -> Result<Vec<String>>;
}

#[derive(Debug, Default)]
pub struct Needs {
    /// Those of the hidden versions that a head, a tag or the like points at.
    pub referenced: HashSet<VersionId>,
    /// Those that must not come back: their branch is gone, or was rolled back to before them.
    pub obsolete: HashSet<VersionId>,
    /// Absent versions that a reader or a fork points at although nothing looks missing, hidden or
    /// not. There is at most one more for each branch than were asked about. Where versions are
    /// contiguous, a branch's first lies just below its oldest visible one, and so on down.
    pub awaited: Vec<VersionId>,
}

#[derive(Clone, Copy)]
pub enum Check<'a> {
    /// For faults in what is kept, beyond the missing objects that a mark finds.
    Metadata {
        kept: &'a [Node<'a>],
        /// Finds the table's objects by their last segment.
        by_name: &'a (dyn Fn(&str) -> Vec<Object> + Sync),
    },
    /// For what a missing object is to the node that lacks it, such as "a data file of bucket 3".
    Missing { key: &'a Key, node: Node<'a> },
    /// Reads an object, and fails unless it has the hash or framing that the format gives it.
    Contents(&'a Object),
}

impl Needs {
    /// Sorts `hidden` by two questions about each. Nothing is awaited.
    pub fn of(
        hidden: &[VersionId],
        is_referenced: impl Fn(&VersionId) -> bool,
        is_obsolete: impl Fn(&VersionId) -> bool,
    ) -> Self {
        Self {
            referenced: hidden.iter().filter(|id| is_referenced(id)).cloned().collect(),
            obsolete: hidden.iter().filter(|id| is_obsolete(id)).cloned().collect(),
            awaited: Vec::new(),
        }
    }
}
