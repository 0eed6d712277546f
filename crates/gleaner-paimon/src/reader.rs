//! Reads a table's metadata, and remembers what cannot change.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use gleaner_format::{
    Error, FileCache, MAX_METADATA_BYTES, ReadMode, Result, SingleFlight, file_id,
};
use gleaner_store::{Backend, Key, Object};
use serde::Deserialize;

use crate::{
    invalid::Invalid,
    manifest::{self, Entry, Kind, ListEntry},
    replay::Changes,
    schema::Schema,
    snapshot::Snapshot,
};

const MAX_JSON_BYTES: u64 = 64 << 20;
/// Tags, consumers and hints are overwritten in place, and can be caught empty. So a file that
/// does not parse is read once more, after this long.
const REREAD_DELAY: Duration = Duration::from_millis(200);
/// About how much the names and keys of one manifest entry take on the heap.
const ENTRY_HEAP_BYTES: usize = 128;

/// A method answers `None` for a file that is absent, or that a salvage skips.
#[derive(Clone)]
pub(crate) struct Reader {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) mode: ReadMode,
    /// Snapshots are cached by write and not by name, since a rollback frees ids to be used again.
    snapshots: Arc<FileCache<Arc<Snapshot>>>,
    pub(crate) snapshot_files: Arc<FileCache<Bytes>>,
    schemas: Arc<FileCache<Arc<Schema>>>,
    lists: Arc<AvroCache<Arc<[ListEntry]>>>,
    manifests: Arc<AvroCache<Arc<[Entry]>>>,
    /// Each snapshot needs these for all of its manifests, so they must outlast the entries.
    changes: Arc<AvroCache<Arc<Changes>>>,
}

/// A manifest to read. It is damaged if it is shorter than `size`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ManifestFile {
    pub(crate) key: Key,
    pub(crate) kind: Kind,
    pub(crate) size: Option<u64>,
}

/// By key, what a file holds and its size. No such key is ever used again.
type AvroCache<T> = SingleFlight<Key, (T, u64)>;

type Decoder<T> = fn(&[u8]) -> Result<Arc<[T]>, gleaner_avro::Error>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Consumer {
    next_snapshot: u64,
}

impl Reader {
    pub(crate) fn new(backend: Arc<dyn Backend>) -> Self {
        Self {
            backend,
            mode: ReadMode::Strict,
            snapshots: FileCache::new(16 << 20).into(),
            snapshot_files: FileCache::new(16 << 20).into(),
            schemas: FileCache::new(32 << 20).into(),
            lists: AvroCache::new(32 << 20).into(),
            manifests: AvroCache::new(256 << 20).into(),
            changes: AvroCache::new(128 << 20).into(),
        }
    }

    /// Both modes can share the caches, since those hold nothing that was skipped.
    pub(crate) fn with(&self, mode: ReadMode) -> Self {
        Self { mode, ..self.clone() }
    }

    /// Reads a snapshot, a tag or a changelog.
    pub(crate) async fn snapshot(&self, file: &Object) -> Result<Option<Arc<Snapshot>>> {
        let id = file_id(file);
        if let Some(snapshot) = self.snapshots.get(&id) {
            return Ok(Some(snapshot));
        }
        let read = self.json(&file.key, Snapshot::parse).await;
        let Some((snapshot, bytes)) = self.mode.or_skip(read)? else { return Ok(None) };
        let (snapshot, size) = (Arc::new(snapshot), bytes.len());
        self.snapshot_files.insert(id.clone(), bytes, size);
        self.snapshots.insert(id, snapshot.clone(), size);
        Ok(Some(snapshot))
    }

    pub(crate) async fn schema(&self, file: &Object) -> Result<Option<Arc<Schema>>> {
        let id = file_id(file);
        if let Some(schema) = self.schemas.get(&id) {
            return Ok(Some(schema));
        }
        let parse = |bytes: &[u8]| {
            serde_json::from_slice(bytes).map(Arc::<Schema>::new).map_err(|error| Invalid {
                cause: format!("is not a Paimon schema ({error})"),
                remedy: "Restore it",
            })
        };
        let Some((schema, bytes)) = self.json(&file.key, parse).await? else { return Ok(None) };
        self.schemas.insert(id, schema.clone(), bytes.len() * 2);
        Ok(Some(schema))
    }

    /// The first snapshot that a consumer has yet to read.
    pub(crate) async fn consumer(&self, key: &Key) -> Result<Option<u64>> {
        let parse = |bytes: &[u8]| {
            serde_json::from_slice::<Consumer>(bytes).map_err(|error| Invalid {
                cause: format!("is not a Paimon consumer ({error})"),
                remedy: "Reset it to the first snapshot that its job has yet to read. Without it, \
                         that snapshot may expire",
            })
        };
        let read = self.json(key, parse).await;
        Ok(self.mode.or_skip(read)?.map(|(consumer, _)| consumer.next_snapshot))
    }

    /// Paimon's readers pass over a hint that they cannot parse, and so does this.
    pub(crate) async fn hint(&self, key: &Key) -> Result<Option<u64>> {
        let invalid = || Invalid { cause: "holds no snapshot id".into(), remedy: "Remove it" };
        match self.json(key, |bytes| parse_hint(bytes).ok_or_else(invalid)).await {
            Err(Error::Damaged { .. }) => Ok(None),
            read => Ok(read?.map(|(id, _)| id)),
        }
    }

    /// Reads a small file as it is.
    pub(crate) async fn bytes(&self, key: &Key) -> Result<Option<Bytes>> {
        Ok(self.backend.read(key, MAX_JSON_BYTES).await?.map(|blob| blob.bytes))
    }

    pub(crate) async fn manifest_list(
        &self,
        key: &Key,
        size: Option<u64>,
    ) -> Result<Option<Arc<[ListEntry]>>> {
        let read = self.avro(&self.lists, key, size, manifest::list).await;
        Ok(self.mode.or_skip(read)?.map(|(lines, _)| lines))
    }

    pub(crate) async fn entries(&self, file: &ManifestFile) -> Result<Option<Arc<[Entry]>>> {
        Ok(self.mode.or_skip(self.manifest(file).await)?.map(|(entries, _)| entries))
    }

    /// With the manifest's size.
    pub(crate) async fn changes(&self, file: &ManifestFile) -> Result<Option<(Arc<Changes>, u64)>> {
        let read = async {
            let Some((entries, size)) = Box::pin(self.manifest(file)).await? else {
                return Ok(None);
            };
            let changes = Changes::of(&entries);
            let in_memory = changes.bytes_in_memory();
            Ok(Some(((changes.into(), size), in_memory)))
        };
        self.mode.or_skip(get_whole(&self.changes, &file.key, file.size, read).await)
    }

    async fn manifest(&self, file: &ManifestFile) -> Result<Option<(Arc<[Entry]>, u64)>> {
        let decode = match file.kind {
            Kind::Data => manifest::data_entries,
            Kind::Index => manifest::index_entries,
        };
        self.avro(&self.manifests, &file.key, file.size, decode).await
    }

    async fn json<T>(
        &self,
        key: &Key,
        parse: impl Fn(&[u8]) -> Result<T, Invalid>,
    ) -> Result<Option<(T, Bytes)>> {
        let mut is_last_try = false;
        loop {
            let Some(bytes) = self.bytes(key).await? else { return Ok(None) };
            match parse(&bytes) {
                Ok(parsed) => return Ok(Some((parsed, bytes))),
                Err(invalid) if is_last_try => return Err(invalid.at(key)),
                Err(_) => is_last_try = true,
            }
            tokio::time::sleep(REREAD_DELAY).await;
        }
    }

    /// An empty file counts as absent: it stops the table only if a kept snapshot needs it.
    async fn avro<T>(
        &self,
        cache: &AvroCache<Arc<[T]>>,
        key: &Key,
        recorded_size: Option<u64>,
        decode: Decoder<T>,
    ) -> Result<Option<(Arc<[T]>, u64)>> {
        let read = async {
            let blob = self.backend.read(key, MAX_METADATA_BYTES).await?;
            let Some(blob) = blob.filter(|blob| !blob.bytes.is_empty()) else { return Ok(None) };
            let entries = decode(&blob.bytes).map_err(|error| undecodable(key, &error))?;
            let in_memory = entries.len() * (size_of::<T>() + ENTRY_HEAP_BYTES);
            Ok(Some(((entries, blob.bytes.len() as u64), in_memory)))
        };
        get_whole(cache, key, recorded_size, read).await
    }
}

/// Avro that was cut between two blocks still decodes, so only its size shows the loss.
async fn get_whole<T: Clone>(
    cache: &AvroCache<T>,
    key: &Key,
    recorded_size: Option<u64>,
    read: impl Future<Output = Result<Option<((T, u64), usize)>>>,
) -> Result<Option<(T, u64)>> {
    match cache.get_or_read(key, read).await? {
        Some((_, size)) if recorded_size.is_some_and(|recorded| size < recorded) => {
            cache.remove(key);
            Err(undecodable(key, &gleaner_avro::Error::Truncated))
        }
        read => Ok(read),
    }
}

pub(crate) fn parse_hint(bytes: &[u8]) -> Option<u64> {
    str::from_utf8(bytes).ok()?.trim().parse().ok()
}

pub(crate) fn undecodable(key: &Key, error: &gleaner_avro::Error) -> Error {
    let remedy = match error {
        gleaner_avro::Error::OtherFormat(_) => {
            "Set manifest.format to avro, and use Paimon's own expiry until no such file is left"
        }
        gleaner_avro::Error::Undecodable(_) => {
            "Restore it from a backup; or, if manifest.compression is bzip2 or xz, change that"
        }
        _ => "Restore it from a backup",
    };
    Error::damaged(key, error, remedy)
}
