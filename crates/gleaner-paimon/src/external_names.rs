//! The names of the files that tables keep at external paths.
//!
//! A writer's own options can send its files anywhere, and then no schema says so. Only the
//! manifests do. Every manifest that is there counts, so no snapshot has to be read.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use gleaner_format::{
    Error, MAX_METADATA_BYTES, MatchedWith, MetadataCache, Mounts, Paths, READS_AT_ONCE, Result,
    path_hash,
};
use gleaner_store::{Backend, Key, Location};

use crate::{
    layout::MANIFEST,
    manifest::{self, base_name},
    reader::undecodable,
};

const CACHE_BYTES: u64 = 64 << 20;
const USUAL_KEY_BYTES: usize = 150;

/// What has been read of each table, by its location.
pub(crate) struct ExternalNamesCache {
    /// Of STORE.
    pub(crate) paths: Paths,
    by_table: MetadataCache<String, Arc<ExternalNames>>,
}

/// Of one table.
pub(crate) struct ExternalNames {
    /// A manifest changes only while it is written. So the next reading takes over each that still
    /// has its size.
    by_manifest: HashMap<(Key, u64), Arc<Named>>,
    all: HashSet<u64>,
    /// Those of the files that lie in STORE, or may under another mount.
    pub(crate) keys: Arc<BTreeSet<Key>>,
}

/// By one manifest. Names are stored as hashes, and a collision only keeps a file.
#[derive(Default)]
struct Named {
    names: Vec<u64>,
    keys: Vec<Key>,
    matched: MatchedWith,
}

impl ExternalNamesCache {
    pub(crate) fn new(store: &Location) -> Self {
        Self { paths: Paths::new(store), by_table: MetadataCache::new(CACHE_BYTES) }
    }

    /// As of now. The table lies at `location`, which is `folder` of `backend`.
    pub(crate) async fn of_table(
        &self,
        backend: &dyn Backend,
        location: &Location,
        folder: &Key,
        mounts: Mounts<'_>,
    ) -> Result<Arc<ExternalNames>> {
        let earlier = self.by_table.get(&location.to_string());
        let earlier = earlier.as_deref();
        let files = backend.list_folder(&folder.join(MANIFEST)).await?.objects;
        let is_a_manifest = |name: &str| {
            name.starts_with("index-manifest-")
                || (name.starts_with("manifest-") && !name.starts_with("manifest-list-"))
        };
        let files = files.into_iter().filter(|file| is_a_manifest(file.key.name()));
        let keys: Vec<_> = files.map(|file| (file.key, file.stamp.size)).collect();
        let read = |key: (Key, u64)| async move {
            let known = earlier.and_then(|earlier| earlier.by_manifest.get(&key));
            let named = match known.filter(|named| mounts.accepts(named.matched)) {
                Some(named) => Some(named.clone()),
                None => named_by(backend, &key.0, &self.paths, mounts).await?.map(Arc::new),
            };
            Ok::<_, Error>(named.map(|named| (key, named)))
        };
        let read = stream::iter(keys).map(read).buffer_unordered(READS_AT_ONCE);
        let read: Vec<_> = read.try_collect().await?;
        let names = Arc::new(ExternalNames::of(read.into_iter().flatten().collect()));
        let bytes = (names.by_manifest.len() + names.keys.len()) * USUAL_KEY_BYTES;
        self.by_table.insert(location.to_string(), names.clone(), bytes + names.all.len() * 16);
        Ok(names)
    }
}

impl ExternalNames {
    fn of(by_manifest: HashMap<(Key, u64), Arc<Named>>) -> Self {
        let all = by_manifest.values().flat_map(|named| &named.names).copied().collect();
        let keys = by_manifest.values().flat_map(|named| &named.keys).cloned().collect();
        Self { by_manifest, all, keys: Arc::new(keys) }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Goes by the name alone, since a writer may spell the folder in any way.
    pub(crate) fn contains(&self, name: &str) -> bool {
        self.all.contains(&path_hash(name))
    }
}

/// `None` if the manifest has gone or is half written, so that it names nothing to a reader either.
async fn named_by(
    backend: &dyn Backend,
    key: &Key,
    paths: &Paths,
    mounts: Mounts<'_>,
) -> Result<Option<Named>> {
    let Some(blob) = backend.read(key, MAX_METADATA_BYTES).await? else { return Ok(None) };
    let entries = match key.name().starts_with("index-") {
        true => manifest::index_entries(&blob.bytes),
        false => manifest::data_entries(&blob.bytes),
    };
    let entries = match entries {
        Ok(entries) => entries,
        // Paimon can read these, and gleaner cannot.
        Err(
            error @ (gleaner_avro::Error::OtherFormat(_)
            | gleaner_avro::Error::Undecodable(_)
            | gleaner_avro::Error::TooLarge { .. }),
        ) => {
            return Err(undecodable(key, &error));
        }
        Err(_) => return Ok(None),
    };
    let mut named = Named::default();
    for file in entries.iter().filter(|entry| entry.is_added).map(|entry| &entry.file) {
        let Some(path) = &file.external_path else { continue };
        let names = || file.extra_files.iter().chain([path]).map(|name| base_name(name));
        named.names.extend(names().map(path_hash));
        let keys = match paths.key(path) {
            Ok(Some(key)) => vec![key],
            _ => mounts.keys_of(path, &mut named.matched),
        };
        for key in keys {
            named.keys.extend(names().map(|name| key.parent().join(name)));
        }
    }
    Ok(Some(named))
}
