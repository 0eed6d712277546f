//! Reads manifests and refs, each write of them once.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use gleaner_core::{READS_AT_ONCE, Result, WriteCache};
use gleaner_store::{Backend, Object};

use crate::manifest::{Manifest, Summary};

const LARGEST_MANIFEST: u64 = 1 << 30;

pub(crate) struct Manifests {
    pub(crate) backend: Arc<dyn Backend>,
    files: WriteCache<Bytes>,
    summaries: WriteCache<Arc<Summary>>,
}

impl Manifests {
    pub(crate) fn new(backend: Arc<dyn Backend>) -> Self {
        Self { backend, files: WriteCache::new(128 << 20), summaries: WriteCache::new(32 << 20) }
    }

    pub(crate) fn cached(&self, file: &Object) -> Option<Bytes> {
        self.files.get(file)
    }

    /// `None`, here and below, if it has gone since it was listed.
    pub(crate) async fn bytes(&self, file: &Object, limit: u64) -> Result<Option<Bytes>> {
        if let Some(bytes) = self.cached(file) {
            return Ok(Some(bytes));
        }
        let Some(blob) = self.backend.read(&file.key, limit).await? else { return Ok(None) };
        self.files.insert(file, blob.bytes.clone(), blob.bytes.len());
        Ok(Some(blob.bytes))
    }

    pub(crate) async fn manifest(&self, file: &Object) -> Result<Option<Manifest>> {
        let bytes = self.bytes(file, LARGEST_MANIFEST).await?;
        bytes.map(|bytes| Manifest::decode(&file.key, bytes)).transpose()
    }

    pub(crate) async fn summary(&self, file: &Object) -> Result<Option<Arc<Summary>>> {
        if let Some(summary) = self.summaries.get(file) {
            return Ok(Some(summary));
        }
        let Some(manifest) = self.manifest(file).await? else { return Ok(None) };
        let summary = Arc::new(manifest.summary());
        let size = size_of::<Summary>() + summary.bases.iter().map(|b| b.path.len()).sum::<usize>();
        self.summaries.insert(file, summary.clone(), size);
        Ok(Some(summary))
    }

    /// Side by side, and answered in order.
    pub(crate) async fn summaries(&self, files: &[&Object]) -> Result<Vec<Option<Arc<Summary>>>> {
        let reads = stream::iter(0..files.len()).map(|at| self.summary(files[at]));
        // Manifests are small, so in a bucket it is the round trips that take the time.
        let at_once = READS_AT_ONCE * if self.backend.is_local() { 1 } else { 2 };
        reads.buffered(at_once).try_collect().await
    }
}
