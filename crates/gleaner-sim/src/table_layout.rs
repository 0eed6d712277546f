//! The files of the model format, and what its writers remember of them.

use std::collections::BTreeMap;

use bytes::Bytes;
use gleaner_format::VersionId;
use gleaner_store::{Key, Timestamp, memory::Memory};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::names::{LEDGER, key};

pub(crate) const CATALOG: &str = "catalog";
pub(crate) const SNAPSHOTS: &str = "snapshots";
pub(crate) const MANIFESTS: &str = "manifests";
pub(crate) const DATA: &str = "data";
/// Under `Commit`, a file for each state that the catalog has had.
pub(crate) const METADATA: &str = "metadata";
/// Under `Floor`, a commit for each snapshot, and a checkpoint for some.
pub(crate) const LOG: &str = "log";
const CHECKPOINT_INTERVAL: u64 = 3;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Catalog {
    /// Changes with every write.
    pub(crate) serial: u64,
    pub(crate) branches: Vec<String>,
    /// Where the tag or the consumer points.
    pub(crate) pointer: Option<VersionId>,
    /// The snapshots in the order of their ids. Empty unless hiding is by `Commit`.
    pub(crate) snapshots: Vec<Snapshot>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub(crate) id: VersionId,
    pub(crate) at: Timestamp,
    pub(crate) manifests: Vec<String>,
}

pub(crate) fn path(name: &str) -> Key {
    key(LEDGER).join(name)
}

/// Pads the number, so that ids sort as their numbers do.
pub(crate) fn version(branch: &str, number: u64) -> VersionId {
    VersionId::new(branch, format_args!("{number:03}"))
}

pub(crate) fn number(id: &VersionId) -> u64 {
    id.id.parse().unwrap_or_default()
}

pub(crate) fn file_of(id: &VersionId) -> Key {
    path(SNAPSHOTS).join(format_args!("{}-{}", id.branch.as_deref().unwrap_or_default(), id.id))
}

pub(crate) fn id_of(file: &Key) -> Option<VersionId> {
    let (branch, number) = file.below(&path(SNAPSHOTS))?.split_once('-')?;
    Some(VersionId::new(branch, number))
}

pub(crate) fn commit_file(number: u64) -> Key {
    path(LOG).join(format_args!("{number:03}.commit"))
}

/// The files that the snapshot with this number opens from, in the order in which a trim takes
/// them: each commit from the last checkpoint on, and that checkpoint.
pub(crate) fn log_of(number: u64) -> Vec<Key> {
    let start = number - number % CHECKPOINT_INTERVAL;
    let checkpoint = (start > 0).then(|| path(LOG).join(format_args!("{start:03}.checkpoint")));
    (start.max(1)..=number).map(commit_file).chain(checkpoint).collect()
}

/// All of the log that comes before the checkpoint which `head` opens from.
pub(crate) fn log_before(head: u64) -> Vec<Key> {
    let checkpoints = (1..=head).filter(|number| number.is_multiple_of(CHECKPOINT_INTERVAL));
    checkpoints.flat_map(|checkpoint| log_of(checkpoint - 1)).collect()
}

pub(crate) fn encode(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).expect("plain data").into()
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> T {
    serde_json::from_slice(bytes).expect("what `encode` wrote")
}

impl Catalog {
    pub(crate) fn metadata(&self) -> Key {
        path(METADATA).join(self.serial)
    }
}

/// What the writers know besides the store.
#[derive(Default)]
pub(crate) struct TableModel {
    pub(crate) snapshots: BTreeMap<VersionId, Snapshot>,
    pub(crate) manifests: BTreeMap<String, Vec<String>>,
    pub(crate) uploads: usize,
    pub(crate) forks: usize,
    /// The number of running writes that have read a snapshot. A rollback does not take it from
    /// under them.
    pub(crate) readers: usize,
}

impl TableModel {
    /// Whether `put_back` is the file of a snapshot that a drop or a rollback has taken.
    pub(crate) fn is_obsolete(&self, put_back: &Key, store: &Memory) -> bool {
        let stored = store.get(put_back).map(|blob| blob.bytes);
        id_of(put_back).is_some_and(|id| self.snapshots.get(&id).map(encode) != stored)
    }
}
