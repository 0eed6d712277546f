//! The locations that a table had before it moved.
//!
//! Iceberg keeps no list of them. A path in the table's metadata or manifests only suggests one,
//! since the table may have imported that file from another. So each must be proved.

use std::collections::{BTreeSet, HashMap, HashSet};

use gleaner_format::{GATE, Kind, MAX_METADATA_BYTES, Result};
use gleaner_store::{ErrorKind, Key, Object};
use parking_lot::{Mutex, RwLock};
use serde::Deserialize;

use crate::{
    files::Files,
    header::TableHeader,
    info::Identity,
    layout::{TableLayout, metadata_folder},
    lineage::Lineage,
    metadata::Snapshot,
    metadata_file::MetadataFile,
    names::{DATA, METADATA, folder_of, is_metadata_file},
    tasks::join_buffered,
    warehouse::Warehouse,
};

/// A folder's metadata files are never swept once the table has left, so there may be thousands.
/// This many of the oldest are read, and as many of the newest.
pub(crate) const SAMPLED_FILES: usize = 4;
/// A table may have imported files from any number of others.
const MAX_SUGGESTED_BY_FILES: usize = 64;
/// The manifests of a larger snapshot would leave the cache before the mark reads them again.
const MAX_FILES_SEARCHED: u64 = 200_000;

/// What has been learnt about one table. Nothing is ever forgotten, so the references that a window
/// reads cover every folder that its plan listed.
#[derive(Default)]
pub(crate) struct EarlierLocations {
    /// For each folder that has been examined, whether it proved to be one.
    verdicts: Mutex<HashMap<Key, bool>>,
    /// The folders outside the table's present ones that may hold its files or its trash.
    folders: RwLock<HashSet<Box<str>>>,
}

/// Why a folder is thought to be an earlier location.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Clue {
    /// The table references a file there, or its trash has one.
    File,
    /// It holds a home with the table's uuid. So does a copy of the table's folder.
    Home,
}

impl EarlierLocations {
    /// All that have been proved so far.
    pub(crate) fn all(&self) -> BTreeSet<Key> {
        self.verdicts
            .lock()
            .iter()
            .filter(|(_, proved)| **proved)
            .map(|(key, _)| key.clone())
            .collect()
    }

    /// Whether `key` lies in a folder of an earlier location, or in one that was added.
    pub(crate) fn contains(&self, key: &Key) -> bool {
        let (folders, path) = (self.folders.read(), key.as_str());
        !folders.is_empty() && path.match_indices('/').any(|(at, _)| folders.contains(&path[..at]))
    }

    pub(crate) fn add_folders(&self, folders: &[Key]) {
        self.folders.write().extend(folders.iter().map(|folder| folder.as_str().into()));
    }

    fn record(&self, location: &Key, is_proved: bool) {
        *self.verdicts.lock().entry(location.clone()).or_default() |= is_proved;
        if is_proved {
            self.add_folders(&file_folders(location));
        }
    }

    /// Returns those of `folders` that prove to be earlier locations of the table in `current`.
    pub(crate) async fn examine(
        &self,
        warehouse: &Warehouse,
        current: &MetadataFile,
        folders: BTreeSet<Key>,
        clue: Clue,
    ) -> Result<BTreeSet<Key>> {
        let new: Vec<_> =
            folders.iter().filter(|key| !self.verdicts.lock().contains_key(key)).collect();
        let proofs = new.iter().map(|folder| was_location(warehouse, current, folder, clue));
        for (folder, proof) in new.iter().zip(join_buffered(proofs).await) {
            let is_proved = match proof {
                // The credentials that a catalog hands out reach only the present location.
                Err(error) if error.is(ErrorKind::Denied) || error.kind() == Kind::Inspect => false,
                proof => proof?,
            };
            // A file there may yet prove what the home alone does not.
            if is_proved || clue == Clue::File {
                self.record(folder, is_proved);
            }
        }
        let verdicts = self.verdicts.lock();
        Ok(folders.into_iter().filter(|folder| verdicts.get(folder) == Some(&true)).collect())
    }

    /// Under `write.metadata.path` the paths in the log suggest nothing, and only the logged files
    /// themselves tell where the table lay. The others are read only if the oldest shows a move.
    pub(crate) async fn read_log(
        &self,
        warehouse: &Warehouse,
        current: &MetadataFile,
    ) -> Result<()> {
        let files = &*warehouse.files;
        let layout = TableLayout::of(&current.metadata, &files.paths)?;
        let mut usual = self.all();
        usual.insert(layout.location.clone());
        let is_unusual = |path: &&str| {
            files.paths.key(folder_of(path)).ok().flatten().is_some_and(|folder| {
                folder.name() != METADATA || !usual.contains(&folder.parent())
            })
        };
        let logged = current.metadata.metadata_log.iter().map(|entry| &*entry.metadata_file);
        let logged: Vec<_> = logged.filter(is_unusual).collect();
        let Some((oldest, rest)) = logged.split_first() else { return Ok(()) };
        let mut found = folders_in(files, current, oldest).await?;
        if found != [layout.location.clone(), layout.home_folder.clone()] {
            let reads = rest.iter().map(|path| folders_in(files, current, path));
            for more in join_buffered(reads).await {
                found.extend(more?);
            }
        }
        found.retain(|folder| *folder != layout.location && *folder != layout.home_folder);
        // A folder that has been examined and refused is in use by the table's original.
        found.retain(|folder| !self.verdicts.lock().contains_key(folder));
        if found.is_empty() {
            return Ok(());
        }
        // Such an original writes its own commits beside the logged files.
        let (lineage, mut is_in_use) = (Lineage::of(current), false);
        for folder in logged.iter().map(|path| folder_of(path)).collect::<BTreeSet<_>>() {
            let own = sample_own(warehouse, current, &files.paths.inside(folder)?).await?;
            is_in_use |= own.iter().any(|header| lineage.is_forked_by(header));
        }
        found.iter().for_each(|folder| self.record(folder, !is_in_use));
        Ok(())
    }
}

/// The only folders of an earlier location in which files are ever removed.
pub(crate) fn file_folders(location: &Key) -> [Key; 2] {
    [location.join(DATA), location.join(METADATA)]
}

/// The folders that the metadata log, the manifest lists and the current file suggest.
pub(crate) fn suggested_by_metadata(
    files: &Files,
    current: &MetadataFile,
    location: &Key,
) -> BTreeSet<Key> {
    let paths = current.log_and_self().chain(current.metadata.manifest_lists());
    let mut folders: BTreeSet<_> = paths.map(folder_of).collect();
    folders.remove(&*metadata_folder(&current.metadata));
    let folders = folders.into_iter().filter_map(|folder| files.paths.key(folder).ok()?);
    let locations =
        folders.filter(|folder| folder.name() == METADATA).map(|folder| folder.parent());
    locations.filter(|suggested| suggested != location).collect()
}

/// The folders that manifests and data files suggest. Those can outlive every other trace of a move.
///
/// A snapshot inherits such files from its parent. So only the oldest snapshot is searched, and the
/// first that was written in the table's present folders.
pub(crate) async fn suggested_by_files(
    files: &Files,
    current: &MetadataFile,
    layout: &TableLayout,
) -> Result<BTreeSet<Key>> {
    let mut by_age: Vec<_> = current.metadata.snapshots.iter().collect();
    by_age.sort_by_key(|snapshot| snapshot.timestamp_ms);
    let is_here = |snapshot: &&Snapshot| {
        let list = snapshot.manifest_list.as_ref().and_then(|list| files.paths.key(list).ok()?);
        list.is_some_and(|list| layout.contains(&list))
    };
    let first_here = by_age.iter().position(is_here).unwrap_or(0);
    let mut suggested = BTreeSet::new();
    let mut suggest = |key: &Key| {
        if !layout.contains(key) && suggested.len() < MAX_SUGGESTED_BY_FILES {
            suggested.extend(location_around(&key.parent()));
        }
    };
    for at in BTreeSet::from([0, first_here]) {
        let Some(snapshot) = by_age.get(at) else { continue };
        let Some(list) = if_readable(files.manifests_of(snapshot).await)? else { continue };
        list.keys().for_each(&mut suggest);
        if list.data_files.is_some_and(|count| count > MAX_FILES_SEARCHED) {
            continue;
        }
        let reads = list.entries.iter().filter_map(|m| Some(files.manifest(m.path.key()?)));
        for manifest in join_buffered(reads).await {
            if_readable(manifest)?.iter().flat_map(|m| m.keys()).for_each(&mut suggest);
        }
    }
    Ok(suggested)
}

/// The location that `folder` would belong to, if it lies in a `data` or `metadata` folder.
pub(crate) fn location_around(folder: &Key) -> Option<Key> {
    folder
        .ancestors()
        .find(|above| matches!(above.name(), DATA | METADATA))
        .map(|above| above.parent())
}

/// The proof is a metadata file of the table's that says so, or else the table's home there.
async fn was_location(
    warehouse: &Warehouse,
    current: &MetadataFile,
    folder: &Key,
    clue: Clue,
) -> Result<bool> {
    let Some(uuid) = current.metadata.uuid() else { return Ok(false) };
    let (files, lineage) = (&*warehouse.files, Lineage::of(current));
    let own = sample_own(warehouse, current, &folder.join(METADATA)).await?;
    if own.is_empty() {
        return has_home(files, Identity { folder: folder.clone(), uuid: Some(uuid) }, clue).await;
    }
    // A copy of a table keeps its uuid, and the original may live on in another catalog. It then
    // shows commits of its own, or, if the copy's paths were rewritten, ones as new as the copy's log.
    let is_in_use = own.iter().any(|header| {
        lineage.is_forked_by(header) || (clue == Clue::Home && !lineage.begins_after(header))
    });
    let says_so =
        |location: &str| files.paths.key(location).ok().flatten().as_ref() == Some(folder);
    Ok(!is_in_use && own.iter().any(|header| says_so(&header.location)))
}

/// Those of a [`sample`] of the metadata files in `folder` that are of the same table as `current`.
async fn sample_own(
    Warehouse { files, headers, .. }: &Warehouse,
    current: &MetadataFile,
    folder: &Key,
) -> Result<Vec<TableHeader>> {
    let mut listed = files.backend.list_folder(folder).await?.objects;
    listed.retain(|file| is_metadata_file(file.key.name()));
    let sampled = headers.read_all(files, sample(&mut listed, &Lineage::of(current))).await?;
    let uuid = current.metadata.uuid();
    let own = sampled.iter().filter_map(|(_, header)| header.of_table(uuid.as_deref()).cloned());
    Ok(own.collect())
}

/// The oldest and the newest files, and one that is in the table's log.
fn sample<'a>(listed: &'a mut [Object], lineage: &Lineage) -> Vec<&'a Object> {
    listed.sort_by_key(|file| file.stamp.modified);
    let logged = listed.iter().position(|file| lineage.includes(file.key.name()));
    let is_sampled = |at: &usize| {
        *at < SAMPLED_FILES || at + SAMPLED_FILES >= listed.len() || Some(*at) == logged
    };
    (0..listed.len()).filter(is_sampled).map(|at| &listed[at]).collect()
}

/// A gate says in which folder it was written, which tells a home from a copy of one.
async fn has_home(files: &Files, identity: Identity, clue: Clue) -> Result<bool> {
    #[derive(Deserialize)]
    struct Envelope {
        table_folder: String,
    }
    let gate = files.backend.read(&identity.home().folder.join(GATE), MAX_METADATA_BYTES).await?;
    Ok(gate.is_some_and(|gate| {
        clue == Clue::File
            || serde_json::from_slice::<Envelope>(&gate.bytes)
                .is_ok_and(|gate| gate.table_folder == identity.folder.as_str())
    }))
}

/// The location and the home's folder according to the logged file at `path`, if that is of the
/// same table as `current`.
async fn folders_in(files: &Files, current: &MetadataFile, path: &str) -> Result<Vec<Key>> {
    let uuid = current.metadata.uuid();
    let file = if_readable(MetadataFile::read(files, path).await)?;
    let own = file.filter(|file| uuid.is_some() && file.metadata.uuid() == uuid);
    let layout = own.and_then(|file| TableLayout::of(&file.metadata, &files.paths).ok());
    Ok(layout.map(|layout| vec![layout.location, layout.home_folder]).unwrap_or_default())
}

/// A file that cannot be read suggests nothing. But a transient failure must not hide a location.
fn if_readable<T>(read: Result<Option<T>>) -> Result<Option<T>> {
    match read {
        Err(error) if error.kind() != Kind::Retry => Ok(None),
        read => read,
    }
}
