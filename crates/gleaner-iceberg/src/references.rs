//! What a table's metadata, snapshots and manifests reference.

use std::{collections::HashMap, sync::Arc};

use gleaner_format::{
    Error, Manifest, Mounts, ReadMode, Reference, References, ResolvedPath, Result, Scope, Search,
};
use gleaner_store::{Key, Timestamp};

use crate::{
    files::ManifestContents,
    loaded_table::LoadedTable,
    metadata::Snapshot,
    metadata_file::MetadataFile,
    names::{METADATA, VERSION_HINT, folder_of},
    neighbour::Neighbour,
    statistics,
    tasks::join_buffered,
    tears::TearCheck,
    unknown_commits::Tip,
};

/// The statistics files of each snapshot id.
pub(crate) type Statistics = HashMap<i64, Vec<Key>>;

/// Keeps each of `keys` that is there. None has to be.
pub(crate) fn keeping<'a>(keys: impl IntoIterator<Item = &'a Key>) -> References {
    References { objects: keys.into_iter().map(Reference::to).collect(), ..References::default() }
}

/// Earlier metadata files are kept and never followed, since they list snapshots that have expired.
pub(crate) fn of_metadata(table: &LoadedTable, statistics: &Statistics) -> Result<References> {
    let (metadata, paths) = (&table.file.metadata, &table.files().paths);
    let mut references = keeping(table.file.hint.iter().flat_map(|hint| &hint.leads_through));
    references
        .objects
        .push(Reference::to(&table.layout.location.join(METADATA).join(VERSION_HINT)));
    require(&mut references, table, &table.file_key, None);
    for entry in &metadata.metadata_log {
        references.objects.extend(paths.key(&entry.metadata_file)?.as_ref().map(Reference::to));
    }
    let newest = statistics::newest(metadata, &table.graph);
    let outlives = |id: &i64| newest.contains(id) || table.graph.snapshot(metadata, *id).is_none();
    let outliving = statistics.iter().filter(|(id, _)| outlives(id));
    references.objects.extend(outliving.flat_map(|(_, keys)| keys).map(Reference::to));
    Ok(references)
}

pub(crate) async fn of_snapshot(
    table: &LoadedTable,
    snapshot: &Snapshot,
    statistics: &Statistics,
) -> Result<References> {
    let files = table.files();
    let mut references = keeping(statistics.get(&snapshot.snapshot_id).into_iter().flatten());
    let list =
        snapshot.manifest_list.as_deref().map(|list| files.paths.inside(list)).transpose()?;
    list.iter().for_each(|list| require(&mut references, table, list, None));
    let Some(manifests) = TearCheck::list(files, &table.file.metadata, snapshot).await? else {
        references.missing_manifests.extend(list);
        return Ok(references);
    };
    references.as_of = Some(Timestamp::from_unix_millis(snapshot.timestamp_ms));
    references.hides_rows =
        manifests.counts.iter().any(|it| it.is_of_deletes && it.live != Some(0));
    for manifest in &manifests.entries {
        let key = match &manifest.path {
            ResolvedPath::Inside(key) => key,
            ResolvedPath::Outside(path) => return Err(files.paths.outside(path)),
        };
        // A wrong length is no fault of the manifest's, and a cut is found when it is opened.
        require(&mut references, table, key, None);
        references.manifests.push(Manifest { key: key.clone(), size: manifest.size });
    }
    Ok(references)
}

pub(crate) async fn of_manifest(
    table: &LoadedTable,
    Manifest { key, size }: &Manifest,
    mode: ReadMode,
) -> Result<References> {
    let mut references = References::default();
    let read = table.tears.manifest(table.files(), &table.file.metadata, key, *size);
    let Some(manifest) = read.await? else {
        references.missing_manifests.push(key.clone());
        return Ok(references);
    };
    if mode == ReadMode::Strict {
        ensure_no_alias(table, &manifest).await?;
    }
    table.live_names.learn(manifest.keys().filter(|key| table.layout.contains(key)).map(Key::name));
    for file in &manifest.entries {
        match &file.path {
            ResolvedPath::Inside(key) => require(&mut references, table, key, file.size),
            ResolvedPath::Outside(path) => note_outside(&mut references, path),
        }
    }
    Ok(references)
}

/// Keeps Flink's pending manifests at `keys`, and the data files in them.
pub(crate) async fn of_pending_manifests(table: &LoadedTable, keys: &[Key]) -> Result<References> {
    let mut references = keeping(keys);
    let reads = keys.iter().map(|key| table.files().pending_manifest(key));
    for manifest in join_buffered(reads).await {
        match manifest {
            Ok(Some(manifest)) => references.objects.extend(manifest.keys().map(Reference::to)),
            // The manifest has been committed, is being written, or is of no use to the job either.
            Ok(None) | Err(Error::Damaged { .. }) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(references)
}

/// Keeps all that the metadata file of `tip` names in the table's folders.
pub(crate) async fn of_unknown_commit(table: &LoadedTable, tip: &Tip) -> Result<References> {
    let (files, key) = (table.files(), &tip.key);
    let path = files.paths.store().join(key).to_string();
    let Some(file) = MetadataFile::read(files, &path).await? else {
        // Its successors came too late for the listing, and need most of what it did.
        return Err(Error::busy(format!(
            "{key} went while it was read, as another catalog committed"
        )));
    };
    let mut other = Neighbour::new("", &file, files, Scope::All)?;
    other.read_manifests(&file, files, Mounts::default()).await?;
    let release = match tip.commits - 1 {
        0 => "move it out of the table".into(),
        more => format!("move it and the last {more} in its metadata-log out of the table"),
    };
    if other.is_damaged || other.is_denied {
        return Err(Error::damaged(
            key,
            "may be another catalog's commit, and names a manifest that cannot be read",
            format!("Restore that. If no catalog has this file, {release}"),
        ));
    }
    let is_own = |key: &&Key| table.layout.contains(key) || table.handle.earlier.contains(key);
    let note = format!(
        "{key} may be another catalog's commit, so all that it names stays. If no catalog has this \
         file, {release}: the rows that only it has will then be deleted"
    );
    let kept = other.referenced.iter().filter(is_own).chain(&tip.siblings).chain([key]);
    Ok(References { notes: vec![note], ..keeping(kept) })
}

/// A path that seems to lead out of the store may be another spelling of one of the table's own
/// files. That file would look like an orphan.
async fn ensure_no_alias(table: &LoadedTable, manifest: &ManifestContents) -> Result<()> {
    let (files, mut suspects) = (table.files(), Vec::new());
    for file in &manifest.entries {
        if let ResolvedPath::Outside(path) = &file.path
            && let Some(key) = files.paths.lookalike(path)
            && (table.layout.contains(&key) || table.handle.earlier.contains(&key))
        {
            suspects.push((path, key));
        }
    }
    let stats = suspects.iter().map(|(_, key)| files.backend.stat(key));
    for ((path, key), stamp) in suspects.iter().zip(join_buffered(stats).await) {
        if stamp?.is_some() {
            let cause = format!(
                "may be the file that the table calls {path}, under a scheme or host that gleaner \
                 cannot match with the store"
            );
            return Err(Error::damaged(key, cause, "Rewrite its paths, or --exclude it"));
        }
    }
    Ok(())
}

/// The table is damaged without `key`. But only its present folders are always listed, so only there
/// can the collector tell.
fn require(references: &mut References, table: &LoadedTable, key: &Key, size: Option<u64>) {
    if table.layout.contains(key) {
        // Neighbours in a manifest mostly lie in one folder, and can share its key.
        let last = references.objects.last().map(|last| &last.folders);
        let shared =
            last.filter(|last| matches!(&last[..], [only] if only.as_str() == key.folder()));
        let folders = shared.map_or_else(|| [key.parent()].into(), Arc::clone);
        let reference = Reference::new(key.name(), folders, Search::First);
        references.objects.push(Reference { size, ..reference });
        return;
    }
    if references.folders_elsewhere.last().is_none_or(|last| last.as_str() != key.folder()) {
        references.folders_elsewhere.push(key.parent());
    }
    if table.handle.earlier.contains(key) {
        references.objects.push(Reference::to(key));
    } else {
        note_outside(references, key.as_str());
    }
}

/// One note for each manifest is enough to tell the operator where to look.
fn note_outside(references: &mut References, path: &str) {
    if references.notes.is_empty() {
        let folder = folder_of(path);
        let note =
            format!("it names files in {folder}, outside its own folders. They are never deleted");
        references.notes.push(note);
    }
}
