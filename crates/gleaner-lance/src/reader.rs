//! Reads manifests, refs and hints through a cache, so that each write of a file is read once.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use gleaner_format::{FileCache, MAX_METADATA_BYTES, ReadMode, Result, file_id};
use gleaner_store::{Backend, Key, Object};

use crate::{
    fragments::{Group, GroupCache, GroupId},
    manifest::{Manifest, Summary},
};

/// This is higher than for other reads, since a plan can do nothing until it has every manifest.
const MAX_READS_AT_ONCE: u64 = 96;
const MAX_BYTES_AT_ONCE: u64 = 32 << 20;

/// A read gives `None` if the file has gone since it was listed, or if a salvage skips it.
#[derive(Clone)]
pub(crate) struct Reader {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) mode: ReadMode,
    pub(crate) files: Arc<FileCache<Bytes>>,
    manifests: Arc<FileCache<CachedManifest>>,
    groups: Arc<GroupCache>,
}

/// Its groups are cached by themselves, since many manifests share each.
type CachedManifest = (Arc<Manifest>, Arc<[GroupId]>);

pub(crate) struct WholeManifest {
    pub(crate) manifest: Arc<Manifest>,
    pub(crate) groups: Vec<Group>,
}

impl Reader {
    pub(crate) fn new(backend: Arc<dyn Backend>) -> Self {
        Self {
            backend,
            mode: ReadMode::Strict,
            files: FileCache::new(16 << 20).into(),
            manifests: FileCache::new(64 << 20).into(),
            groups: GroupCache::new().into(),
        }
    }

    /// Both modes can share the caches, because a file that was skipped is never cached.
    pub(crate) fn with_mode(&self, mode: ReadMode) -> Arc<Self> {
        Arc::new(Self { mode, ..self.clone() })
    }

    pub(crate) async fn bytes(&self, file: &Object, limit: u64) -> Result<Option<Bytes>> {
        if let Some(bytes) = self.files.get(&file_id(file)) {
            return Ok(Some(bytes));
        }
        let read = self.backend.read(&file.key, limit).err_into().await;
        let Some(blob) = self.mode.or_skip(read)? else { return Ok(None) };
        self.files.insert(file_id(file), blob.bytes.clone(), blob.bytes.len());
        Ok(Some(blob.bytes))
    }

    pub(crate) async fn manifest(&self, file: &Object) -> Result<Option<WholeManifest>> {
        if let Some((manifest, ids)) = self.manifests.get(&file_id(file))
            && let Some(groups) = ids.iter().map(|id| self.groups.get(id)).collect()
        {
            return Ok(Some(WholeManifest { manifest, groups }));
        }
        let bytes = self.bytes(file, MAX_METADATA_BYTES).await?;
        let decoded = bytes.map(|bytes| self.decode(&file.key, &bytes)).transpose();
        let Some(whole) = self.mode.or_skip(decoded)? else { return Ok(None) };
        let ids: Arc<[_]> = whole.groups.iter().map(|group| group.id.clone()).collect();
        let weight = whole.manifest.weight() + size_of_val(&*ids);
        self.manifests.insert(file_id(file), (whole.manifest.clone(), ids), weight);
        Ok(Some(whole))
    }

    pub(crate) fn decode(&self, key: &Key, file: &Bytes) -> Result<WholeManifest> {
        let (manifest, fragments) = Manifest::decode(key, file)?;
        Ok(WholeManifest { manifest: Arc::new(manifest), groups: self.groups.split(&fragments) })
    }

    pub(crate) async fn summary(&self, file: &Object) -> Result<Option<Arc<Summary>>> {
        let manifest = match self.manifests.get(&file_id(file)) {
            Some((manifest, _)) => Some(manifest),
            None => self.manifest(file).await?.map(|whole| whole.manifest),
        };
        Ok(manifest.map(|manifest| manifest.summary.clone()))
    }

    pub(crate) async fn summaries(&self, files: &[&Object]) -> Result<HashMap<Key, Arc<Summary>>> {
        let read = |at: usize| async move {
            let summary = self.summary(files[at]).await?;
            Result::Ok(summary.map(|summary| (files[at].key.clone(), summary)))
        };
        let largest = files.iter().map(|file| file.stamp.size).fold(1, u64::max);
        let at_once = (MAX_BYTES_AT_ONCE / largest).clamp(1, MAX_READS_AT_ONCE);
        // Unordered, so that a slow read holds up no other.
        let reads = stream::iter(0..files.len()).map(read).buffer_unordered(at_once as usize);
        let read: Result<Vec<_>> = reads.try_collect().await;
        Ok(read?.into_iter().flatten().collect())
    }
}
