//! Hides the versions of a format that cannot: see [`ExpiryOrder::Floor`](gleaner_format::ExpiryOrder).
//!
//! The floor stands in for a catalog. A reading leaves out the versions below it, a commit raises
//! it, and a restore lowers it. So the rest of the core treats such a table as it does Iceberg's.

use std::{collections::HashSet, sync::Arc};

use async_trait::async_trait;
use gleaner_format::{
    Catalog, Check, Commit, CommitTerms, Committer, Doubts, Expiry, Hiding, History, Needs, Node,
    Objects, Position, ReadMode, Recommit, References, Result, TableState, Upkeep, Version,
    VersionId,
};
use gleaner_store::{Key, Object, Revision, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::records::{
    envelope::Document,
    location::{Access, RecordStore},
    storage::Storage,
};

const FLOOR_RECORD: &str = "floor.json";

pub(crate) struct Floor {
    storage: Arc<Storage>,
    records: Arc<RecordStore>,
    /// Where it was raised to on a full volume. Another process expires those versions again.
    unsaved: Mutex<Option<Level>>,
}

/// The newest hidden version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Level {
    version: u64,
    /// A table that is made anew in the same folder uses the same numbers, but at later times.
    superseded: Timestamp,
}

#[derive(Default, Serialize, Deserialize)]
struct FloorRecord {
    hidden_through: Option<Level>,
}

/// One reading of a table, and of its floor.
#[derive(Clone)]
struct Floored {
    floor: Arc<Floor>,
    table: Arc<dyn TableState>,
    level: Option<Level>,
    revision: Option<Revision>,
}

impl Document for FloorRecord {
    const REMEDY: &str = "Delete the record. The next pass expires the same versions again";
}

impl Floor {
    pub(crate) fn new(storage: &Arc<Storage>, records: &Arc<RecordStore>) -> Arc<Self> {
        let (storage, records) = (storage.clone(), records.clone());
        Arc::new(Self { storage, records, unsaved: Mutex::default() })
    }

    pub(crate) async fn apply_to(
        self: &Arc<Self>,
        reading: impl Future<Output = Result<Arc<dyn TableState>>>,
        mode: ReadMode,
    ) -> Result<Arc<dyn TableState>> {
        let loading = async {
            let record = self.records.state(FLOOR_RECORD, Access::Read).await?;
            mode.or_skip(record.load::<FloorRecord>().await)
        };
        let (table, stored) = tokio::try_join!(reading, loading)?;
        let (stored, revision) = stored.unzip();
        let level = self.unsaved.lock().or(stored.unwrap_or_default().hidden_through);
        Ok(Arc::new(Floored { floor: self.clone(), table, level, revision }))
    }
}

impl Level {
    /// `None` for the head, which is never hidden.
    fn of(version: &Version) -> Option<Self> {
        let Position::Superseded { succession, .. } = version.position else { return None };
        Some(Self { version: version.id.id.parse().ok()?, superseded: succession.at })
    }
}

impl Floored {
    fn hides(&self, version: &Version) -> bool {
        self.level.zip(Level::of(version)).is_some_and(|(floor, its)| {
            its.version <= floor.version && its.superseded <= floor.superseded
        })
    }

    async fn move_to(&self, hidden_through: Option<Level>) -> Result<()> {
        let record = self.floor.records.state(FLOOR_RECORD, Access::Write).await?;
        record.save(self.revision.as_ref(), &FloorRecord { hidden_through }).await?;
        *self.floor.unsaved.lock() = None;
        Ok(())
    }

    /// Whether all is in place that `version` needs and the next one does not.
    async fn is_whole(&self, version: &Version) -> Result<bool> {
        let own = self.table.references(Node::Version(version)).await?;
        let mut is_whole = self.has_all(&own).await?;
        for manifest in &own.manifests {
            is_whole &=
                self.has_all(&self.table.references(Node::Manifest(manifest)).await?).await?;
        }
        Ok(is_whole)
    }

    async fn has_all(&self, references: &References) -> Result<bool> {
        let required = references.objects.iter().filter(|reference| reference.required);
        let keys: Vec<_> = required.filter_map(|reference| reference.keys().next()).collect();
        let stamps = self.floor.storage.backend.stat_all(&keys).await?;
        Ok(references.missing_manifests.is_empty() && stamps.iter().all(Option::is_some))
    }
}

#[async_trait]
impl TableState for Floored {
    async fn history(&self) -> Result<History> {
        let mut history = self.table.history().await?;
        history.versions.retain(|version| !self.hides(version));
        let head = history.versions.iter().find(|version| version.position == Position::Head);
        if let Some(file) = head.and_then(|head| head.files.first()) {
            history.hiding = Hiding::Commit(Catalog {
                metadata_file: file.key.clone(),
                takes_versions_back: true,
                committer: Arc::new(self.clone()),
            });
        }
        for version in &mut history.versions {
            (version.files, version.stays_open) = (Vec::new(), true);
        }
        Ok(history)
    }

    async fn needs(&self, hidden: &[VersionId]) -> Result<Needs> {
        self.table.needs(hidden).await
    }

    async fn references(&self, node: Node<'_>) -> Result<References> {
        self.table.references(node).await
    }

    async fn list(&self, with_trash: &[Key]) -> Result<Objects> {
        self.table.list(with_trash).await
    }

    async fn doubts(&self, orphans: &[Object]) -> Result<Doubts> {
        self.table.doubts(orphans).await
    }

    async fn objection_to_trim(&self, last: &Key) -> Result<Option<String>> {
        self.table.objection_to_trim(last).await
    }

    async fn verify(&self, check: Check<'_>) -> Result<Vec<String>> {
        self.table.verify(check).await
    }
}

#[async_trait]
impl Committer for Floored {
    async fn upkeep(&self, _expiring: &[VersionId]) -> Result<Vec<Upkeep>> {
        Ok(Vec::new())
    }

    /// The table's log still has the versions.
    fn excerpt(&self, _expiring: &[VersionId]) -> Result<String> {
        Ok(String::new())
    }

    async fn commit(&self, expiring: &[VersionId], terms: CommitTerms<'_>) -> Result<Commit> {
        let expiring: HashSet<_> = expiring.iter().collect();
        let versions = self.table.history().await?.versions;
        let going = versions.iter().filter(|version| expiring.contains(&version.id));
        match going.filter_map(Level::of).max() {
            Some(level) if terms.is_out_of_space => *self.floor.unsaved.lock() = Some(level),
            Some(level) => self.move_to(Some(level)).await?,
            None => {}
        }
        Ok(Commit::Landed { lost_refs: Vec::new() })
    }

    /// A version needs what the later ones reference, so the floor stops at the first that is not whole.
    async fn recommit(&self, expiries: &[Expiry<'_>], _: &CancellationToken) -> Result<Recommit> {
        let mut wanted: HashSet<_> = expiries.iter().flat_map(|expiry| &expiry.versions).collect();
        let mut hidden = self.table.history().await?.versions;
        // A bucket dates a log's files anew as they come back, which is enough to show their versions.
        for visible in hidden.extract_if(.., |version| !self.hides(version)) {
            wanted.remove(&visible.id);
        }
        hidden.sort_by_key(Level::of);
        let oldest = hidden.iter().position(|version| wanted.contains(&version.id));
        let oldest = oldest.unwrap_or(hidden.len());
        while let Some(newest) = hidden[oldest..].last()
            && self.is_whole(newest).await?
        {
            wanted.remove(&newest.id);
            hidden.pop();
        }
        self.move_to(hidden.last().and_then(Level::of)).await?;
        Ok(Recommit::Done { incomplete: wanted.into_iter().cloned().collect() })
    }
}
