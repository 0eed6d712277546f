//! Reads a table's metadata, manifest lists and manifests from storage.

use std::{
    collections::HashMap,
    io::{self, Read},
    sync::Arc,
};

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use gleaner_format::{
    Error, Kind, MAX_METADATA_BYTES, MetadataCache, Paths, ResolvedPath, Result, locate,
};
use gleaner_store::{Backend, Connector, Key, Listing, Location, Site};
use tokio::sync::Mutex;

use crate::{
    manifest::{self, Counts},
    metadata::Snapshot,
    names::is_metadata_file,
    tasks::decode,
};

const MAX_UNZIPPED_BYTES: u64 = 256 << 20;
/// No gzip file expands more. So a trailer that says so is the end of a cut file, and no size.
const MAX_ZIP_RATIO: u64 = 1032;
const CACHE_BYTES: u64 = 128 << 20;
const USUAL_ENTRY_BYTES: usize = 200;

pub(crate) struct Files {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) paths: Paths,
    pub(crate) connector: Connector,
    /// Lists and manifests are written once, under names that never come again.
    cache: MetadataCache<Key, Arc<ManifestContents>>,
    other_buckets: Mutex<HashMap<String, Arc<dyn Backend>>>,
}

/// The manifests in a manifest list, or the files in a manifest.
#[derive(Default)]
pub(crate) struct ManifestContents {
    pub(crate) entries: Vec<FileEntry>,
    /// Of a list: how many data files its manifests keep, if it says.
    pub(crate) data_files: Option<u64>,
    /// Of a list: one for each entry.
    pub(crate) counts: Vec<Counts>,
    pub(crate) file_size: u64,
}

pub(crate) struct FileEntry {
    pub(crate) path: ResolvedPath,
    pub(crate) size: Option<u64>,
    /// Of a manifest: its partition spec, if the list says.
    pub(crate) spec: Option<i64>,
}

impl ManifestContents {
    /// The entries that lie in the store.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.entries.iter().filter_map(|entry| entry.path.key())
    }
}

impl Files {
    pub(crate) fn new(Site { backend, location, connector }: Site) -> Self {
        let cache = MetadataCache::new(CACHE_BYTES);
        let paths = Paths::new(&location);
        Self { backend, paths, connector, cache, other_buckets: Mutex::default() }
    }

    /// What lies directly in `folder`, but for manifests and the like, which far outnumber the
    /// metadata files.
    pub(crate) async fn metadata_files_in(&self, folder: &Key) -> Result<Listing> {
        Ok(self.backend.list_folder_without(folder, |name| !is_metadata_file(name)).await?)
    }

    /// The JSON in a metadata file, wherever that lies. `None` if it is absent.
    pub(crate) async fn json_at(&self, file: &str) -> Result<Option<String>> {
        match self.paths.resolve(file)? {
            ResolvedPath::Inside(key) => self.json(&key).await,
            ResolvedPath::Outside(_) => {
                let (backend, key) = self.open_outside(file).await?;
                read_json(&*backend, &key).await
            }
        }
    }

    pub(crate) async fn json(&self, key: &Key) -> Result<Option<String>> {
        read_json(&*self.backend, key).await
    }

    /// Whether `file` is there, on the store's own disks or cloud and outside the store. Credentials
    /// need not reach so far, so only a transient failure is an error.
    pub(crate) async fn exists_beside_the_store(&self, file: &str) -> Result<bool> {
        let look = async {
            if !self.paths.is_beside_the_store(file)? {
                return Ok(false);
            }
            let (backend, key) = self.open_outside(file).await?;
            Ok::<_, Error>(backend.stat(&key).await?.is_some())
        };
        look.await.or_else(|error| if error.kind() == Kind::Retry { Err(error) } else { Ok(false) })
    }

    async fn open_outside(&self, file: &str) -> Result<(Arc<dyn Backend>, Key)> {
        match locate(file)? {
            Some(Location::Bucket { cloud, bucket, prefix: key }) => {
                let top = Location::Bucket { cloud, bucket, prefix: Key::root() };
                let mut opened = self.other_buckets.lock().await;
                if let Some(backend) = opened.get(&top.to_string()) {
                    return Ok((backend.clone(), key));
                }
                let backend = self.connector.open(&top).await?.backend;
                opened.insert(top.to_string(), backend.clone());
                Ok((backend, key))
            }
            Some(path) => {
                let (folder, key) = (path.parent(), Key::parse(path.name())?);
                Ok((self.connector.open(&folder.unwrap_or(path)).await?.backend, key))
            }
            None => Err(self.paths.outside(file)),
        }
    }

    /// A snapshot's manifests. `None` if its list is absent. [`crate::tears`] tells whether it is whole.
    pub(crate) async fn manifests_of(
        &self,
        snapshot: &Snapshot,
    ) -> Result<Option<Arc<ManifestContents>>> {
        let Some(list) = &snapshot.manifest_list else {
            let entry = |path: &String| {
                Ok(FileEntry { path: self.paths.resolve(path)?, size: None, spec: None })
            };
            let entries = snapshot.manifests.iter().flatten().map(entry).collect::<Result<_>>()?;
            return Ok(Some(Arc::new(ManifestContents { entries, ..ManifestContents::default() })));
        };
        self.list(&self.paths.inside(list)?).await
    }

    /// `None` if the manifest list is absent.
    pub(crate) async fn list(&self, key: &Key) -> Result<Option<Arc<ManifestContents>>> {
        self.decode(key, decode_list).await
    }

    /// `None` if the manifest is absent.
    pub(crate) async fn manifest(&self, key: &Key) -> Result<Option<Arc<ManifestContents>>> {
        self.decode(key, decode_manifest).await
    }

    /// For a file that is cut short, so that the next pass sees whether it has been restored.
    pub(crate) fn forget(&self, key: &Key) {
        self.cache.remove(key);
    }

    /// Flink may still be writing such a manifest, so it is never cached.
    pub(crate) async fn pending_manifest(
        &self,
        key: &Key,
    ) -> Result<Option<Arc<ManifestContents>>> {
        self.decode_uncached(key, decode_manifest).await
    }

    async fn decode(&self, key: &Key, decoder: Decoder) -> Result<Option<Arc<ManifestContents>>> {
        if let Some(contents) = self.cache.get(key) {
            return Ok(Some(contents));
        }
        let contents = self.decode_uncached(key, decoder).await?;
        Ok(contents.inspect(|contents| {
            let bytes = contents.entries.len() * USUAL_ENTRY_BYTES;
            self.cache.insert(key.clone(), contents.clone(), bytes);
        }))
    }

    async fn decode_uncached(
        &self,
        key: &Key,
        decoder: Decoder,
    ) -> Result<Option<Arc<ManifestContents>>> {
        let Some(blob) = self.backend.read(key, MAX_METADATA_BYTES).await? else { return Ok(None) };
        let (paths, owned, size) = (self.paths.clone(), key.clone(), blob.bytes.len());
        let decoded = decode(key, size, move || decoder(&paths, &owned, &blob.bytes)).await?;
        Ok(Some(Arc::new(decoded)))
    }
}

type Decoder = fn(&Paths, &Key, &[u8]) -> Result<ManifestContents>;

fn decode_list(paths: &Paths, key: &Key, bytes: &[u8]) -> Result<ManifestContents> {
    let (mut entries, mut counts) = (Vec::new(), Vec::new());
    let read = manifest::read_list(bytes, |listed| {
        counts.push(listed.counts);
        let (size, spec) = (listed.length, listed.spec);
        entries.push(paths.resolve(listed.path).map(|path| FileEntry { path, size, spec }));
    });
    read.map_err(|cause| Error::corrupt(key, cause))?;
    let entries = entries.into_iter().collect::<Result<_>>()?;
    let mut of_data = counts.iter().filter(|counts| !counts.is_of_deletes);
    let data_files = of_data.try_fold(0_u64, |sum, counts| Some(sum.saturating_add(counts.live?)));
    Ok(ManifestContents { entries, data_files, counts, file_size: bytes.len() as u64 })
}

fn decode_manifest(paths: &Paths, key: &Key, bytes: &[u8]) -> Result<ManifestContents> {
    let (mut entries, mut resolve) = (Vec::new(), paths.resolver());
    let read = manifest::read_manifest(bytes, |path, size| {
        entries.push(resolve(path).map(|path| FileEntry { path, size, spec: None }));
    });
    read.map_err(|cause| Error::corrupt(key, cause))?;
    let mut entries: Vec<_> = entries.into_iter().collect::<Result<_>>()?;
    entries.shrink_to_fit();
    Ok(ManifestContents { entries, file_size: bytes.len() as u64, ..ManifestContents::default() })
}

async fn read_json(backend: &dyn Backend, key: &Key) -> Result<Option<String>> {
    let Some(blob) = backend.read(key, MAX_METADATA_BYTES).await? else { return Ok(None) };
    let (owned, size) = (key.clone(), blob.bytes.len());
    let text = move || as_text(blob.bytes).map_err(|cause| Error::corrupt(&owned, cause));
    decode(key, size, text).await.map(Some)
}

/// Writers disagree on what a zipped file is called, so its first bytes decide.
pub(crate) fn as_text(bytes: Bytes) -> Result<String, String> {
    if !bytes.starts_with(&[0x1f, 0x8b]) {
        return String::from_utf8(bytes.into()).map_err(|_| "is not text".into());
    }
    // Its size is found first, so that a file past the limit never takes that much memory.
    let unzip = || MultiGzDecoder::new(&*bytes).take(MAX_UNZIPPED_BYTES + 1);
    let broken = |cause| format!("cannot be unzipped: {cause}");
    let size = match bytes.last_chunk().map(|trailer| u64::from(u32::from_le_bytes(*trailer))) {
        Some(declared)
            if declared > MAX_UNZIPPED_BYTES && bytes.len() as u64 > declared / MAX_ZIP_RATIO =>
        {
            declared
        }
        _ => io::copy(&mut unzip(), &mut io::sink()).map_err(broken)?,
    };
    if size > MAX_UNZIPPED_BYTES {
        let limit = MAX_UNZIPPED_BYTES >> 20;
        return Err(format!("unzips to more than gleaner's limit of {limit} MiB, or is cut short"));
    }
    let mut text = String::with_capacity(size as usize);
    unzip().read_to_string(&mut text).map_err(broken)?;
    Ok(text)
}
