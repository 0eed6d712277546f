//! Expires snapshots by a commit to the catalog.

use std::{collections::BTreeSet, time::Duration};

use async_trait::async_trait;
use gleaner_format::{
    Commit, CommitTerms, Committer, Error, Expiry, Recommit, Result, Upkeep, VersionId,
};
use tokio_util::sync::CancellationToken;

use crate::{
    change::{Change, Item, Unused},
    excerpt::excerpt,
    loaded_table::LoadedTable,
    recommit::recommit,
    statistics,
};

#[async_trait]
impl Committer for LoadedTable {
    async fn upkeep(&self, expiring: &[VersionId]) -> Result<Vec<Upkeep>> {
        let (change, mut upkeep) = (change(self, expiring).await?, Vec::new());
        let log = &self.handle.warehouse.use_log;
        for item in change.upkeep() {
            let last_use = match item {
                Item::Definition(kind, id) => {
                    Some(log.last_use(self.files(), &self.file, (kind, id)).await?)
                }
                Item::Ref(_) | Item::Statistics(_) => None,
            };
            upkeep.push(Upkeep { name: item.to_string(), last_use });
        }
        Ok(upkeep)
    }

    fn excerpt(&self, expiring: &[VersionId]) -> Result<String> {
        excerpt(&self.file, &snapshot_ids(self, expiring))
            .map_err(|cause| Error::corrupt(&self.file.path, cause))
    }

    async fn commit(&self, expiring: &[VersionId], terms: CommitTerms<'_>) -> Result<Commit> {
        let mut change = change(self, expiring).await?;
        change.unused.iter_mut().for_each(|unused| unused.narrow_to(terms.upkeep));
        if change.is_empty() {
            return Ok(Commit::Landed { lost_refs: Vec::new() });
        }
        ensure_no_recent_rival(self, terms.writer_grace)?;
        let catalog = &self.handle.warehouse.catalog;
        catalog.commit(&self.handle.entry.id, &self.file, &change, terms.cancel).await
    }

    async fn try_commit(&self, cancel: &CancellationToken) -> Result<bool> {
        self.handle.warehouse.catalog.try_commit(&self.handle.entry.id, cancel).await
    }

    async fn recommit(
        &self,
        expiries: &[Expiry<'_>],
        cancel: &CancellationToken,
    ) -> Result<Recommit> {
        recommit(self, expiries, cancel).await
    }
}

async fn change(table: &LoadedTable, expiring: &[VersionId]) -> Result<Change> {
    let snapshots = snapshot_ids(table, expiring);
    let unused = match table.handle.warehouse.cleans_metadata {
        true => Some(Unused::find(table.files(), &table.file.metadata, &snapshots).await?),
        false => None,
    };
    let (metadata, graph) = (&table.file.metadata, &table.graph);
    let mut statistics = &snapshots - &statistics::newest(metadata, graph);
    statistics.extend(statistics::superseded(metadata, graph));
    Ok(Change { snapshots, statistics, refs: graph.aged_refs.clone(), unused, ..Change::default() })
}

/// A commit so soon after an unknown one would make that look as if it had lost a race.
fn ensure_no_recent_rival(table: &LoadedTable, writer_grace: Duration) -> Result<()> {
    match &*table.handle.rival.lock() {
        Some(rival)
            if rival.base == table.file.path
                && table.files().backend.now() <= rival.written + writer_grace =>
        {
            Err(Error::Busy {
                cause: format!("{} may be another catalog's commit, made just now", rival.key),
                remedy: "Try again once it is as old as --writer-grace".into(),
            })
        }
        _ => Ok(()),
    }
}

fn snapshot_ids(table: &LoadedTable, versions: &[VersionId]) -> BTreeSet<i64> {
    let snapshots = versions.iter().filter_map(|version| table.snapshot(version));
    snapshots.map(|snapshot| snapshot.snapshot_id).collect()
}
