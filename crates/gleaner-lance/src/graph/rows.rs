//! Reads a catalog version's rows.
//!
//! `lance-file` decodes bytes that gleaner's own backend fetched, so paths and deletions are
//! resolved here, and a relocated graph's original is never opened.

use std::{io::Cursor, panic::AssertUnwindSafe, sync::Arc};

use arrow_array::{Array, RecordBatch, cast::AsArray, types::UInt32Type};
use bytes::Bytes;
use futures::{FutureExt, TryStreamExt};
use gleaner_format::{Error, MetadataCache, Result};
use gleaner_store::{Key, Object};
use lance_core::cache::LanceCache;
use lance_encoding::decoder::FilterExpression;
use lance_file::reader::{FileReader, FileReaderOptions};
use lance_io::{
    ReadBatchParams,
    object_store::ObjectStore,
    scheduler::{ScanScheduler, SchedulerConfig},
    utils::CachedFileSize,
};
use object_store::{ObjectStoreExt, path::Path};
use roaring::RoaringBitmap;
use tokio::sync::OnceCell;

use super::{
    columns,
    pins::{LiveRows, Row},
};
use crate::{
    bases,
    dataset::Dataset,
    manifest::Manifest,
    names::{DATA, branch_folder},
    proto::DeletionFile,
    reader::WholeManifest,
};

const MAX_FILE_BYTES: u64 = 1 << 30;
const MAX_ROWS_CACHED: usize = 250_000;
/// About what a row takes with its strings.
const BYTES_PER_ROW: usize = 512;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Caches rows by data file. File names are random, and consecutive versions share most files. An
/// entry is a cell, so that versions which are read together fetch and decode a shared file once.
pub(super) struct RowReader(MetadataCache<Key, Arc<OnceCell<Arc<[Row]>>>>);

impl Default for RowReader {
    fn default() -> Self {
        Self(MetadataCache::new((MAX_ROWS_CACHED * BYTES_PER_ROW) as u64))
    }
}

impl RowReader {
    pub(super) fn ensure_supported() -> Result<()> {
        Ok(())
    }

    /// The rows of the version of `branch` whose manifest is `file`.
    pub(super) async fn live_rows(
        &self,
        catalog: &Dataset,
        branch: &str,
        file: &Object,
    ) -> Result<LiveRows> {
        let WholeManifest { manifest, groups } =
            catalog.reader.manifest(file).await?.ok_or_else(|| missing(&file.key))?;
        let fragments = groups.iter().map(|group| manifest.fragments(group));
        let mut live = Vec::new();
        for fragment in fragments.collect::<Result<Vec<_>>>()?.into_iter().flatten() {
            let ([data], []) = (&fragment.files[..], &fragment.overlays[..]) else {
                let cause = "spreads the catalog's rows over several files, as no OmniGraph that \
                             gleaner knows does";
                return Err(Error::damaged(&file.key, cause, "Upgrade gleaner"));
            };
            let path = format!("{DATA}/{}", data.path);
            let key = locate(catalog, &manifest, branch, data.base, &path)?;
            let rows = self.rows(catalog, &key).await?;
            let deleted = match &fragment.deletions {
                None => RoaringBitmap::new(),
                Some(deletions) if deletions.inline.is_empty() => {
                    let path = manifest.deletions_path(fragment.id, deletions)?;
                    let key = locate(catalog, &manifest, branch, deletions.base, &path)?;
                    let (bytes, is_bitmap) = (read(catalog, &key).await?, deletions.kind == 1);
                    guarded(&key, async { decode_deletions(bytes, is_bitmap) }).await?
                }
                Some(DeletionFile { inline, .. }) => {
                    guarded(&file.key, async { decode_deletions(inline.clone(), true) }).await?
                }
            };
            let is_live = |at: &usize| !u32::try_from(*at).is_ok_and(|at| deleted.contains(at));
            live.push((rows.clone(), (0..rows.len()).filter(is_live).collect()));
        }
        Ok(live)
    }

    async fn rows(&self, catalog: &Dataset, key: &Key) -> Result<Arc<[Row]>> {
        let cell = self.0.get(key).unwrap_or_else(|| {
            let cell = Arc::new(OnceCell::new());
            self.0.insert(key.clone(), cell.clone(), 0);
            cell
        });
        let decode = || async {
            let rows = guarded(key, decode_rows(read(catalog, key).await?)).await?;
            // The entry's size is known only now.
            self.0.insert(key.clone(), cell.clone(), rows.len() * BYTES_PER_ROW);
            Ok(rows)
        };
        cell.get_or_try_init(decode).await.cloned()
    }
}

/// Where a data or deletion file lies that a manifest of `branch` names.
fn locate(
    catalog: &Dataset,
    manifest: &Manifest,
    branch: &str,
    base: Option<u32>,
    path: &str,
) -> Result<Key> {
    let branch = match base.map(|id| manifest.bases().iter().find(|base| base.id == id)) {
        None => branch,
        Some(Some(base)) => bases::bind_in_graph(base, &catalog.location, manifest.key())?,
        Some(None) => return Err(manifest.unlisted_base()),
    };
    Ok(branch_folder(&catalog.root, branch).join(manifest.relative_key(path)?))
}

async fn read(catalog: &Dataset, key: &Key) -> Result<Bytes> {
    let blob = catalog.reader.backend.read(key, MAX_FILE_BYTES).await?;
    Ok(blob.ok_or_else(|| missing(key))?.bytes)
}

fn missing(key: &Key) -> Error {
    Error::Missing { key: key.clone(), needed_by: "the catalog".into() }
}

/// Lance's and Arrow's decoders trust their input, and may panic on a damaged file.
async fn guarded<T>(key: &Key, decode: impl Future<Output = Result<T, Failure>>) -> Result<T> {
    let decoded = AssertUnwindSafe(decode).catch_unwind().await;
    decoded
        .unwrap_or_else(|_| Err("the decoder gave up".into()))
        .map_err(|cause| Error::corrupt(key, format!("cannot be decoded ({cause})")))
}

async fn decode_rows(bytes: Bytes) -> Result<Arc<[Row]>, Failure> {
    let (store, path) = (Arc::new(ObjectStore::memory()), Path::from("catalog.lance"));
    let size = CachedFileSize::new(bytes.len() as u64);
    store.inner.put(&path, bytes.into()).await?;
    let scheduler = ScanScheduler::new(store, SchedulerConfig::new(2 * MAX_FILE_BYTES));
    let (file, cache) = (scheduler.open_file(&path, &size).await?, LanceCache::no_cache());
    let options = FileReaderOptions::default();
    let reader = FileReader::try_open(file, None, Arc::default(), &cache, options).await?;
    let batches =
        reader.read_stream(ReadBatchParams::RangeFull, 4096, 1, FilterExpression::no_filter());
    let batches: Vec<RecordBatch> = batches.await?.try_collect().await?;
    let mut rows = Vec::new();
    for batch in &batches {
        rows.extend(columns::rows(batch)?);
    }
    Ok(rows.into())
}

fn decode_deletions(bytes: Bytes, is_bitmap: bool) -> Result<RoaringBitmap, Failure> {
    if is_bitmap {
        return Ok(RoaringBitmap::deserialize_from(&bytes[..])?);
    }
    let mut deleted = RoaringBitmap::new();
    for batch in arrow_ipc::reader::FileReader::try_new(Cursor::new(bytes), None)? {
        let batch = batch?;
        let column = batch.columns().first().filter(|column| column.null_count() == 0);
        let offsets = column.and_then(|column| column.as_primitive_opt::<UInt32Type>());
        deleted.extend(offsets.ok_or("it has no column of row offsets")?.values().iter().copied());
    }
    Ok(deleted)
}
