//! Tells a manifest or a list that was cut between two blocks from one that its writer miscounted.
//!
//! Such a file still decodes, and the files that it has lost would look like orphans. Only a recorded
//! length or total shows the cut. But writers get those wrong: ClickHouse 26.3 doubles lengths, and a
//! file that was added twice leaves the totals too high for good. So a record that disagrees only
//! raises a suspicion, which any other record can clear.

use std::{
    collections::{HashMap, HashSet},
    ops::RangeInclusive,
    sync::Arc,
};

use gleaner_avro::Block;
use gleaner_format::{Error, Kind, MAX_METADATA_BYTES, Result};
use gleaner_store::Key;
use tokio::sync::OnceCell;

use crate::{
    files::{Files, ManifestContents},
    manifest::has_entry_of,
    metadata::{CHECK_TOTALS, Metadata, Snapshot, TOTAL_DATA_FILES},
    tasks::{join_buffered, off_thread},
};

const TOTAL_DELETE_FILES: &str = "total-delete-files";
const ADDED_DATA_FILES: &str = "added-data-files";
const DELETED_DATA_FILES: &str = "deleted-data-files";
/// Avro's libraries end a block within one record of 16,000 or 64,000 bytes, or of 16 or 64 KiB.
const FULL_BLOCK_BYTES: [RangeInclusive<usize>; 2] = [15_000..=17_500, 63_000..=66_500];
/// Go's ends it at this many records.
const FULL_BLOCK_RECORDS: usize = 100;

/// Reads the lists and manifests of one metadata file, and refuses those that are cut short.
#[derive(Default)]
pub(crate) struct TearCheck {
    /// The manifests whose entries agree with a count on record. Only a suspicion fills this.
    counted_whole: OnceCell<HashSet<Key>>,
}

impl TearCheck {
    /// A snapshot's manifests. `None` if its list is absent.
    pub(crate) async fn list(
        files: &Files,
        metadata: &Metadata,
        snapshot: &Snapshot,
    ) -> Result<Option<Arc<ManifestContents>>> {
        let Some(list) = files.manifests_of(snapshot).await? else { return Ok(None) };
        let counts = list.data_files.zip(snapshot.count(TOTAL_DATA_FILES));
        if let Some((found, total)) = counts.filter(|(found, total)| found < total)
            && let Some(path) = &snapshot.manifest_list
            && let key = files.paths.inside(path)?
            && !is_miscounted(files, metadata, snapshot, (&key, &list)).await?
        {
            files.forget(&key);
            let id = snapshot.snapshot_id;
            let cause = format!(
                "seems cut short: it leads to {found} data files, and snapshot {id} has {total}"
            );
            let remedy = format!(
                "Restore it. Set the property {CHECK_TOTALS}=false only if the list is whole and \
                 the writer miscounts: the files that a cut list lacks would be deleted"
            );
            return Err(Error::damaged(&key, cause, remedy));
        }
        Ok(Some(list))
    }

    /// `length` is the size that the list records. `None` if the manifest is absent.
    pub(crate) async fn manifest(
        &self,
        files: &Files,
        metadata: &Metadata,
        key: &Key,
        length: Option<u64>,
    ) -> Result<Option<Arc<ManifestContents>>> {
        let Some(manifest) = files.manifest(key).await? else { return Ok(None) };
        let size = manifest.file_size;
        if let Some(length) = length.filter(|length| size < *length) {
            let count = || Box::pin(counted_whole(files, metadata));
            if !self.counted_whole.get_or_try_init(count).await?.contains(key) {
                files.forget(key);
                let cause = format!("is cut short: it has {size} of {length} bytes");
                return Err(Error::corrupt(key, cause));
            }
        }
        Ok(Some(manifest))
    }
}

/// Whether a list that leads to fewer data files than its snapshot's total is whole.
async fn is_miscounted(
    files: &Files,
    metadata: &Metadata,
    snapshot: &Snapshot,
    (key, list): (&Key, &ManifestContents),
) -> Result<bool> {
    let (id, found) = (snapshot.snapshot_id, list.data_files.unwrap_or(0));
    let added = snapshot.count(ADDED_DATA_FILES).unwrap_or(0);
    let inherited = match snapshot.parent_snapshot_id.filter(|parent| *parent != -1) {
        Some(parent) => data_files_of(files, metadata.snapshot(parent)).await?,
        None if snapshot.sequence_number == Some(1) => Some(0),
        // pyiceberg's expiry takes the parent's id away, and with it all that could clear the list.
        None => return Ok(false),
    };
    if let Some(inherited) = inherited {
        // The summary counts a file once, though its deletion took two entries.
        let own = list.counts.iter().filter(|c| c.snapshot == Some(id) && !c.is_of_deletes);
        let deleted = own.filter_map(|counts| counts.deleted).fold(0, u64::saturating_add);
        let deleted = deleted.max(snapshot.count(DELETED_DATA_FILES).unwrap_or(0));
        return Ok(found.saturating_add(deleted) >= inherited.saturating_add(added));
    }
    // The parent has expired. A wrong total is handed down, so a child that adds up shows a cut. One
    // that falls short clears nothing, since it may have been built on the cut list.
    let child = metadata.snapshots.iter().find(|child| child.parent_snapshot_id == Some(id));
    let total = child.and_then(|child| child.count(TOTAL_DATA_FILES));
    if total.is_some() && total == data_files_of(files, child).await? {
        return Ok(false);
    }
    let Some(blob) = files.backend.read(key, MAX_METADATA_BYTES).await? else { return Ok(false) };
    let blocks = off_thread(key, move || Ok(gleaner_avro::blocks(&blob.bytes))).await?;
    let blocks = blocks.map_err(|cause| Error::corrupt(key, cause))?;
    Ok(found >= added
        && !may_go_on(&blocks)
        && !Box::pin(lacks_a_file_of_its_parent(files, snapshot, (key, list))).await?)
}

/// An append keeps all its parent's files. If its list was cut, the manifest that the parent wrote
/// still lies beside it, and names files that the list no longer leads to.
async fn lacks_a_file_of_its_parent(
    files: &Files,
    snapshot: &Snapshot,
    (key, list): (&Key, &ManifestContents),
) -> Result<bool> {
    let is_append = snapshot.summary("operation") == Some("append");
    let Some(parent) = snapshot.parent_snapshot_id.filter(|_| is_append) else { return Ok(false) };
    let listed: HashSet<_> = list.keys().collect();
    let beside = files.backend.list_folder(&key.parent()).await?.objects;
    let is_unlisted = |key: &&Key| {
        key.name().ends_with(".avro") && !key.name().starts_with("snap-") && !listed.contains(key)
    };
    let reads = beside.iter().map(|file| &file.key).filter(is_unlisted).map(|key| async move {
        let Some(blob) = files.backend.read(key, MAX_METADATA_BYTES).await? else {
            return Ok(None);
        };
        match off_thread(key, move || Ok(has_entry_of(&blob.bytes, parent))).await? {
            Ok(true) => files.manifest(key).await,
            Ok(false) | Err(_) => Ok(None),
        }
    });
    let mut lacking = HashSet::new();
    for read in join_buffered(reads).await {
        lacking.extend(if_readable(read)?.iter().flat_map(|manifest| manifest.keys().cloned()));
    }
    // The append may have merged that manifest into one of its own.
    for key in listed {
        if !lacking.is_empty()
            && let Some(manifest) = files.manifest(key).await?
        {
            manifest.keys().for_each(|key| _ = lacking.remove(key));
        }
    }
    Ok(!lacking.is_empty())
}

/// Whether the last of a file's `blocks` is full, so that another may have followed it.
fn may_go_on(blocks: &[Block]) -> bool {
    match blocks {
        [] => true,
        [only] => {
            only.records == FULL_BLOCK_RECORDS
                || FULL_BLOCK_BYTES.iter().any(|full| full.contains(&only.bytes))
        }
        [earlier @ .., last] => {
            earlier.iter().any(|full| last.records >= full.records || last.bytes >= full.bytes)
                || FULL_BLOCK_BYTES.iter().any(|full| full.contains(&last.bytes))
        }
    }
}

/// The manifests that have as many live entries as their list says, and those of each snapshot
/// whose manifests together have as many as its summary says.
async fn counted_whole(files: &Files, metadata: &Metadata) -> Result<HashSet<Key>> {
    let (mut whole, mut sizes) = (HashSet::new(), HashMap::<Key, Option<u64>>::new());
    let lists = join_buffered(metadata.snapshots.iter().map(|s| files.manifests_of(s)));
    for (snapshot, list) in metadata.snapshots.iter().zip(lists.await) {
        let Some(list) = if_readable(list)? else { continue };
        let new: Vec<_> = list.keys().filter(|key| !sizes.contains_key(key)).collect();
        let reads = join_buffered(new.iter().map(|key| files.manifest(key))).await;
        for (key, read) in new.into_iter().zip(reads) {
            sizes.insert(key.clone(), if_readable(read)?.map(|m| m.entries.len() as u64));
        }
        for (is_of_deletes, total) in [(false, TOTAL_DATA_FILES), (true, TOTAL_DELETE_FILES)] {
            let manifests = || {
                let listed = list.entries.iter().zip(&list.counts);
                let listed = listed.filter(|(_, counts)| counts.is_of_deletes == is_of_deletes);
                listed.filter_map(|(entry, counts)| Some((entry.path.key()?, counts.live)))
            };
            let sum: Option<u64> = manifests().map(|(key, _)| sizes[key]).sum();
            let adds_up = sum.is_some() && sum == snapshot.count(total);
            for (key, live) in manifests() {
                // A total that counts only its snapshot's own files adds up once the others are emptied.
                let is_whole =
                    (adds_up && sizes[key] > Some(0)) || (live.is_some() && live == sizes[key]);
                if is_whole && !whole.contains(key) {
                    whole.insert(key.clone());
                }
            }
        }
    }
    Ok(whole)
}

async fn data_files_of(files: &Files, snapshot: Option<&Snapshot>) -> Result<Option<u64>> {
    let Some(snapshot) = snapshot else { return Ok(None) };
    Ok(if_readable(files.manifests_of(snapshot).await)?.and_then(|list| list.data_files))
}

/// A damaged file clears no other. Its damage is reported where it is needed.
fn if_readable<T>(read: Result<Option<T>>) -> Result<Option<T>> {
    match read {
        Err(error) if matches!(error.kind(), Kind::Inspect | Kind::Skip) => Ok(None),
        read => read,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_full_block_can_have_had_another_after_it() {
        let goes_on = |blocks: &[(usize, usize)]| {
            may_go_on(&Vec::from_iter(
                blocks.iter().map(|&(records, bytes)| Block { records, bytes }),
            ))
        };
        assert!(goes_on(&[]) && goes_on(&[(400, 64_090)]) && goes_on(&[(1, 150), (1, 140)]));
        assert!(goes_on(&[(401, 64_100), (400, 64_010)]));
        assert!(!goes_on(&[(2, 300)]) && !goes_on(&[(400, 64_090), (7, 1_100)]));
    }
}
