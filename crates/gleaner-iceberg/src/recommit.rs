//! Lists expired snapshots in their table again, as far as they are whole.

use std::collections::{HashMap, HashSet};

use gleaner_format::{Commit, Error, Expiry, Recommit, ResolvedPath, Result, VersionId};
use gleaner_store::Key;
use tokio_util::sync::CancellationToken;

use crate::{
    change::Change,
    document::Document,
    excerpt::{DefinitionKind, Definitions, RestoredEntries},
    files::Files,
    loaded_table::LoadedTable,
    metadata::{Metadata, Snapshot},
    metadata_file::MetadataFile,
    rewrite,
    tasks::join_buffered,
    tears::TearCheck,
};

struct Restorer<'a> {
    table: &'a LoadedTable,
    files: &'a Files,
    /// For each manifest that has been checked, whether it and all of its files are there.
    manifests: HashMap<Key, bool>,
    restored: RestoredEntries,
}

pub(crate) async fn recommit(
    table: &LoadedTable,
    expiries: &[Expiry<'_>],
    cancel: &CancellationToken,
) -> Result<Recommit> {
    let (manifests, restored) = Default::default();
    Restorer { table, files: table.files(), manifests, restored }.run(expiries, cancel).await
}

impl Restorer<'_> {
    async fn run(
        mut self,
        expiries: &[Expiry<'_>],
        cancel: &CancellationToken,
    ) -> Result<Recommit> {
        let (catalog, current) = (&self.table.handle.warehouse.catalog, &self.table.file);
        let definitions =
            Document::parse(&current.json).and_then(|document| Definitions::of(&document));
        let definitions = definitions.map_err(|cause| Error::corrupt(&current.path, cause))?;
        let listed: HashSet<_> = current.metadata.snapshots.iter().map(|s| s.snapshot_id).collect();
        let mut incomplete = Vec::new();
        for expiry in expiries {
            let number = |version: &VersionId| version.id.parse::<i64>().ok();
            let wanted =
                expiry.versions.iter().filter_map(number).filter(|id| !listed.contains(id));
            let back = self.bring_back(expiry, &wanted.collect(), &definitions).await?;
            let is_back = |id| listed.contains(&id) || back.contains(&id);
            incomplete.extend(
                expiry.versions.iter().filter(|v| !number(v).is_some_and(is_back)).cloned(),
            );
        }
        if !catalog.takes_snapshots_back() {
            return Ok(Recommit::Unsupported { incomplete });
        }
        if !self.restored.is_empty() {
            self.restored.cut_log_at_hole(&current.metadata);
            let change = Change { restored: self.restored, ..Change::default() };
            if let Commit::Conflict =
                catalog.commit(&self.table.handle.entry.id, current, &change, cancel).await?
            {
                return Ok(Recommit::Conflict);
            }
        }
        Ok(Recommit::Done { incomplete })
    }

    /// Returns those of `wanted` that can be read again.
    async fn bring_back(
        &mut self,
        expiry: &Expiry<'_>,
        wanted: &HashSet<i64>,
        definitions: &Definitions,
    ) -> Result<HashSet<i64>> {
        let Some(earlier) = self.earlier(expiry).await? else { return Ok(HashSet::new()) };
        let (mut whole, tears) = (Vec::new(), TearCheck::default());
        for snapshot in &earlier.metadata.snapshots {
            if wanted.contains(&snapshot.snapshot_id)
                && self.is_whole(&earlier.metadata, snapshot, &tears).await?
            {
                whole.push(snapshot);
            }
        }
        if !self.table.handle.warehouse.catalog.takes_snapshots_back() {
            if !whole.is_empty() {
                self.write_if_absent(expiry.metadata, &earlier.json).await?;
            }
            return Ok(whole.iter().map(|snapshot| snapshot.snapshot_id).collect());
        }

        let unparsed = |cause| Error::corrupt(&earlier.path, cause);
        let document = Document::parse(&earlier.json).map_err(unparsed)?;
        let (its_definitions, mut back) =
            (Definitions::of(&document).map_err(unparsed)?, HashSet::new());
        for snapshot in whole {
            let list = self.files.manifests_of(snapshot).await?.unwrap_or_default();
            // A snapshot or manifest that does not say which definition it uses may use any.
            let is_used = |kind, id| match kind {
                DefinitionKind::Schema => snapshot.schema_id.is_none_or(|used| used == id),
                DefinitionKind::Spec => {
                    list.entries.iter().any(|m| m.spec.is_none_or(|used| used == id))
                }
            };
            if self.restored.take_definitions(definitions, &its_definitions, is_used) {
                back.insert(snapshot.snapshot_id);
            } else {
                tracing::warn!(
                    snapshot = snapshot.snapshot_id,
                    metadata = %expiry.metadata,
                    "a snapshot stays out, since the table has given the id of its schema or \
                     partition spec to another. Read it through that metadata file"
                );
            }
        }
        let mut present = HashSet::new();
        for entry in earlier.metadata.all_statistics().filter(|s| back.contains(&s.snapshot_id)) {
            let key = self.files.paths.key(&entry.statistics_path)?;
            if self.all_exist(key.iter().collect()).await? {
                present.insert(entry.statistics_path.as_str());
            }
        }
        let (current, source) = (&self.table.file.metadata, (&earlier.metadata, &document));
        let is_there = |path: &str| present.contains(path);
        self.restored.take_snapshots(current, source, &back, is_there).map_err(unparsed)?;
        Ok(back)
    }

    /// Metadata of this very table that lists the expiry's snapshots, if there still is any.
    async fn earlier(&self, expiry: &Expiry<'_>) -> Result<Option<MetadataFile>> {
        let json = match expiry.excerpt {
            Some(excerpt) => Some(excerpt.into()),
            None => unless_damaged(self.files.json(expiry.metadata).await)?.flatten(),
        };
        let Some(json) = json else { return Ok(None) };
        let earlier = unless_damaged(MetadataFile::parse(expiry.metadata.to_string(), json))?;
        // A table of format version 1 may have gained its uuid since.
        let is_ours = |earlier: &MetadataFile| {
            let uuids = earlier.metadata.table_uuid.as_deref().zip(self.table.handle.uuid());
            uuids.is_none_or(|(theirs, ours)| theirs.eq_ignore_ascii_case(ours))
        };
        Ok(earlier.filter(is_ours))
    }

    /// The user is told to read `key`, but an engine deletes old metadata files under
    /// `write.metadata.delete-after-commit.enabled`.
    async fn write_if_absent(&self, key: &Key, json: &str) -> Result<()> {
        if self.files.backend.stat(key).await?.is_some() {
            return Ok(());
        }
        let bytes = match key.name().split('.').any(|part| part == "gz") {
            true => rewrite::zip(json.as_bytes()).map_err(|cause| Error::corrupt(key, cause))?,
            false => json.into(),
        };
        Ok(self.files.backend.create(key, bytes.into()).await.map(drop)?)
    }

    async fn is_whole(
        &mut self,
        metadata: &Metadata,
        snapshot: &Snapshot,
        tears: &TearCheck,
    ) -> Result<bool> {
        let files = self.files;
        let Some(list) =
            unless_damaged(TearCheck::list(files, metadata, snapshot).await)?.flatten()
        else {
            return Ok(false);
        };
        let mut manifests = Vec::new();
        for manifest in &list.entries {
            let ResolvedPath::Inside(key) = &manifest.path else { return Ok(false) };
            manifests.push((key, manifest.size));
        }
        let new: Vec<_> =
            manifests.iter().filter(|(key, _)| !self.manifests.contains_key(key)).collect();
        let reads = new.iter().map(|(key, size)| tears.manifest(files, metadata, key, *size));
        for ((key, _), read) in new.iter().zip(join_buffered(reads).await) {
            let is_whole = match unless_damaged(read)?.flatten() {
                Some(manifest) => self.all_exist(manifest.keys().collect()).await?,
                None => false,
            };
            self.manifests.insert((*key).clone(), is_whole);
        }
        Ok(manifests.iter().all(|(key, _)| self.manifests.get(key) == Some(&true)))
    }

    /// What lies outside the table's folders is not looked for: credentials need not reach it.
    async fn all_exist(&self, keys: Vec<&Key>) -> Result<bool> {
        let LoadedTable { layout, handle, .. } = self.table;
        let is_own = |key: &&Key| layout.contains(key) || handle.earlier.contains(key);
        let keys: Vec<_> = keys.into_iter().filter(is_own).cloned().collect();
        Ok(self.files.backend.stat_all(&keys).await?.iter().all(Option::is_some))
    }
}

fn unless_damaged<T>(read: Result<T>) -> Result<Option<T>> {
    match read {
        Err(Error::Damaged { .. }) => Ok(None),
        read => read.map(Some),
    }
}
