//! The nameservice that lies in the store itself, on disk or in a bucket.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, stream};
use gleaner_format::{Error, FileCache, Focus, READS_AT_ONCE, Result};
use gleaner_store::{Backend, Blob, Key, Object, Stamp};
use parking_lot::Mutex;
use serde::Deserialize;

use super::{
    file_record::{self, LedgerRecord},
    records::{
        FORMAT_VERSION, Listed, ListedLedger, Lookup, Nameservice, Records, Scheme, Stored, Wanted,
        not_understood,
    },
};
use crate::layout::{NAMESERVICE_4, NAMESERVICE_5};

const MAX_RECORD_BYTES: u64 = 1 << 20;
/// A dropped ledger's entry has the records of all its branches.
const MAX_ENTRY_BYTES: u64 = 64 << 20;
const BINDING: &str = "/@binding";
const DROPPED: &str = "@dropped";
/// A listing costs as much as the reads of about this many branches' records.
const MANY_BRANCHES: usize = 8;
/// A bucket's dates have whole seconds, so two writes in quick succession can have one stamp.
const SETTLING_TIME: Duration = Duration::from_secs(5);
const CONTENTS_CACHE_BYTES: u64 = 8 << 20;

/// The stamps of the records that a listing has just shown, and that are older than [`SETTLING_TIME`].
type Settled = HashMap<Key, Stamp>;

pub(crate) struct InStore {
    version_4: Arc<Files>,
    version_5: Arc<Files>,
}

/// The records in one folder. A record's *path* is its key below that, without `.json`.
struct Files {
    backend: Arc<dyn Backend>,
    folder: Key,
    /// By path: a record's ledger, or `None` for a graph source. A path alone cannot tell, since
    /// both ledgers and old branches can have slashes in their names.
    owners: Mutex<HashMap<String, Option<String>>>,
    /// By a hash of a binding's key and stamp: whether it is a tombstone.
    tombstones: Mutex<HashMap<u64, bool>>,
    /// By the stamp that a listing gave: a record, and the stamp that its read gave.
    contents: FileCache<(Bytes, Stamp)>,
    focus: Arc<Focus>,
}

impl InStore {
    pub(crate) fn new(backend: &Arc<dyn Backend>, focus: &Arc<Focus>) -> Self {
        let files = |name| {
            let (owners, tombstones) = Default::default();
            let (backend, folder) = (backend.clone(), Key::root().join(name));
            let contents = FileCache::new(CONTENTS_CACHE_BYTES);
            Arc::new(Files { backend, folder, owners, tombstones, contents, focus: focus.clone() })
        };
        Self { version_4: files(NAMESERVICE_4), version_5: files(NAMESERVICE_5) }
    }
}

#[async_trait]
impl Nameservice for InStore {
    fn address(&self) -> Option<&str> {
        None
    }

    async fn open(&self) -> Result<Arc<dyn Records>> {
        #[derive(Deserialize)]
        struct Marker {
            version: i64,
        }
        let key = self.version_5.file("@format", "json");
        let Some(blob) = self.version_5.read(&key).await? else {
            return Ok(self.version_4.clone());
        };
        match file_record::json(&key, &blob)? {
            Marker { version: FORMAT_VERSION } => Ok(self.version_5.clone()),
            Marker { version } => Err(not_understood(key, format!("unknown version {version}"))),
        }
    }
}

impl Files {
    fn file(&self, path: &str, extension: &str) -> Key {
        self.folder.join(format_args!("{path}.{extension}"))
    }

    async fn read(&self, key: &Key) -> Result<Option<Blob>> {
        Ok(self.backend.read(key, MAX_RECORD_BYTES).await?)
    }

    async fn settled_records(&self, ledger: &str) -> Result<Settled> {
        let before = self.backend.now() - SETTLING_TIME;
        let listed = self.backend.list_current(&self.folder.join(ledger)).await?.objects;
        let settled = listed.into_iter().filter(|object| object.stamp.modified < before);
        Ok(settled.map(|object| (object.key, object.stamp)).collect())
    }

    /// Sends no request for a write that has been read before.
    async fn read_changed(&self, key: &Key, settled: &Settled) -> Result<Option<Blob>> {
        let Some(stamp) = settled.get(key) else { return self.read(key).await };
        let id = (key.clone(), stamp.clone());
        if let Some((bytes, stamp)) = self.contents.get(&id) {
            return Ok(Some(Blob { bytes, stamp }));
        }
        // If the record has changed since the listing, no later listing has this stamp.
        Ok(self.read(key).await?.inspect(|Blob { bytes, stamp }| {
            self.contents.insert(id, (bytes.clone(), stamp.clone()), bytes.len());
        }))
    }

    async fn lookup_in(
        &self,
        settled: &Settled,
        ledger: &str,
        (branch, fence): Wanted<'_>,
    ) -> Result<Lookup> {
        let path = format!("{ledger}/{branch}");
        let (key, index_key) = (self.file(&path, "json"), self.file(&path, "index.json"));
        let (blob, index_blob) = futures::try_join!(
            self.read_changed(&key, settled),
            self.read_changed(&index_key, settled)
        )?;
        let Some(blob) = blob else {
            // A binding that lists the branch tells better what is wrong.
            return index_blob
                .filter(|_| fence.is_none())
                .map_or(Ok(Lookup::Absent), |_| Err(missing(&key)));
        };
        match LedgerRecord::parse(&key, &blob)?.filter(|record| record.ledger() == ledger) {
            None => Ok(Lookup::OfAnother),
            Some(record) if self.scheme() == Scheme::Version5 && !record.counts(fence) => {
                Ok(Lookup::Absent)
            }
            Some(record) => {
                let index = index_blob.as_ref().map(|blob| (&index_key, blob));
                record.with_index((&key, &blob), index).map(Lookup::Branch)
            }
        }
    }

    async fn value(&self, path: &str) -> Result<Option<Stored>> {
        let key = self.file(path, "json");
        let blob = self.backend.read(&key, MAX_ENTRY_BYTES).await?;
        blob.map_or(Ok(None), |blob| file_record::unwrap(&key, &blob))
    }

    /// Which ledger the record at `path` belongs to. `Err` if it cannot be told now.
    async fn owner(&self, path: &str) -> Result<Option<String>> {
        if let Some(ledger) = path.strip_suffix(BINDING) {
            return Ok(Some(ledger.into()));
        } else if let Some(known) = self.owners.lock().get(path) {
            return Ok(known.clone());
        }
        let key = self.file(path, "json");
        let record =
            LedgerRecord::parse(&key, &self.read(&key).await?.ok_or_else(|| missing(&key))?)?;
        let owner = record.map(|record| record.ledger().to_owned());
        self.owners.lock().insert(path.into(), owner.clone());
        Ok(owner)
    }

    /// The ledgers whose bindings are tombstones. Their records linger, and mean nothing.
    async fn unbound<'a>(&self, paths: &[(&'a str, u64)]) -> HashSet<&'a str> {
        let earlier = &std::mem::take(&mut *self.tombstones.lock());
        let bindings: Vec<_> = paths.iter().filter(|(path, _)| path.ends_with(BINDING)).collect();
        let is_tombstone = |at: usize| {
            let &(path, token) = bindings[at];
            async move {
                let known = match earlier.get(&token) {
                    Some(known) => Some(*known),
                    None => self.value(path).await.ok().map(|value| value.is_none()),
                };
                (path, token, known)
            }
        };
        let reads = stream::iter(0..bindings.len()).map(is_tombstone).buffered(READS_AT_ONCE);
        let read: Vec<_> = reads.collect().await;
        *self.tombstones.lock() =
            read.iter().filter_map(|(_, token, known)| Some((*token, (*known)?))).collect();
        let unbound = read.into_iter().filter(|(.., known)| *known == Some(true));
        unbound.filter_map(|(path, ..)| path.strip_suffix(BINDING)).collect()
    }
}

#[async_trait]
impl Records for Files {
    fn scheme(&self) -> Scheme {
        if self.folder.name() == NAMESERVICE_5 { Scheme::Version5 } else { Scheme::Version4 }
    }

    async fn list(&self) -> Result<Listed> {
        let mut listing = self.backend.list_current(&self.folder).await?;
        listing.objects.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        let mut stamps = BTreeMap::<&str, DefaultHasher>::new();
        for object in &listing.objects {
            if let Some(path) = record_path(&self.folder, &object.key) {
                (&object.key, &object.stamp).hash(stamps.entry(path).or_default());
            }
        }
        for path in listing.links.iter().filter_map(|link| record_path(&self.folder, link)) {
            stamps.entry(path).or_default();
        }
        stamps.retain(|path, _| !path.starts_with('@'));
        self.owners.lock().retain(|path, _| stamps.contains_key(path.as_str()));

        let mut paths: Vec<_> =
            stamps.iter().map(|(path, stamps)| (*path, stamps.finish())).collect();
        self.focus.narrow_by(&mut paths, |(path, _), ledger| path.starts_with(ledger));
        let owners = stream::iter(0..paths.len()).map(|at| self.owner(paths[at].0));
        let owners: Vec<_> = owners.buffered(READS_AT_ONCE).collect().await;
        let unbound = self.unbound(&paths).await;
        let (mut tokens, mut graph_sources) =
            (BTreeMap::<String, DefaultHasher>::new(), Vec::new());
        for ((path, stamps), owner) in paths.into_iter().zip(owners) {
            // An unreadable record goes to the ledger that its path suggests, which then says why.
            let by_path = |_| path.rsplit_once('/').map(|(ledger, _)| ledger.to_owned());
            match owner.unwrap_or_else(by_path) {
                Some(ledger) if unbound.contains(&*ledger) => {}
                Some(ledger) => stamps.hash(tokens.entry(ledger).or_default()),
                None if path.contains('/') => graph_sources.push(path.into()),
                None => {}
            }
        }
        let listed = |(name, token): (String, DefaultHasher)| ListedLedger {
            change_token: Some(token.finish()),
            ..ListedLedger::new(name)
        };
        Ok(Listed { ledgers: tokens.into_iter().map(listed).collect(), graph_sources })
    }

    async fn branch_names(&self, ledger: &str) -> Result<Vec<String>> {
        let folder = self.folder.join(ledger);
        let listing = self.backend.list_current(&folder).await?;
        let keys = listing.objects.iter().map(|object| &object.key).chain(&listing.links);
        Ok(keys.filter_map(|key| record_path(&folder, key)).map(Into::into).collect())
    }

    /// The record of a branch with such a name would be another branch's side file, or a binding.
    fn could_be_a_branch(&self, name: &str) -> bool {
        !name.ends_with(".index") && !name.ends_with(".snapshots") && !name.contains('@')
    }

    async fn lookup(&self, ledger: &str, branch: &str, fence: Option<&str>) -> Result<Lookup> {
        self.lookup_in(&Settled::new(), ledger, (branch, fence)).await
    }

    /// A bucket's listing is as consistent as its reads, and shows in one request which records
    /// have changed.
    async fn lookup_all(&self, ledger: &str, branches: &[Wanted<'_>]) -> Vec<Result<Lookup>> {
        let is_billed = self.backend.capabilities().charges_for_requests;
        let settled = match is_billed && branches.len() >= MANY_BRANCHES {
            true => self.settled_records(ledger).await.unwrap_or_default(),
            false => Settled::new(),
        };
        let one = |at: usize| self.lookup_in(&settled, ledger, branches[at]);
        stream::iter(0..branches.len()).map(one).buffered(READS_AT_ONCE).collect().await
    }

    async fn binding(&self, ledger: &str) -> Result<Option<Stored>> {
        self.value(&format!("{ledger}{BINDING}")).await
    }

    /// An upgrade overwrites the old record with a notice in plain text.
    async fn is_in_use_by_version_4(&self, ledger: &str, branch: &str) -> Result<bool> {
        let key = Key::root().join(format_args!("{NAMESERVICE_4}/{ledger}/{branch}.json"));
        Ok(self
            .read(&key)
            .await?
            .is_some_and(|blob| blob.bytes.trim_ascii_start().starts_with(b"{")))
    }

    async fn dropped_ids(&self) -> Result<Vec<(String, Option<u64>)>> {
        let folder = self.folder.join(DROPPED);
        let entry = |Object { key, stamp, .. }: &Object| {
            let token = BuildHasherDefault::<DefaultHasher>::default().hash_one(stamp);
            Some((record_path(&folder, key)?.into(), Some(token)))
        };
        Ok(self.backend.list_current(&folder).await?.objects.iter().filter_map(entry).collect())
    }

    async fn dropped(&self, id: &str) -> Result<Option<Stored>> {
        self.value(&format!("{DROPPED}/{id}")).await
    }

    fn index_lock(&self, ledger: &str, branch: &str) -> Option<Key> {
        Some(self.file(&format!("{ledger}/{branch}"), "index.lock"))
    }

    fn place(&self, ledger: &str, branch: &str) -> String {
        self.file(&format!("{ledger}/{branch}"), "json").to_string()
    }
}

/// For a record or its index file, the record's path below `folder`.
fn record_path<'a>(folder: &Key, key: &'a Key) -> Option<&'a str> {
    let path = key.below(folder)?.strip_suffix(".json")?;
    // Dot files are left by editors and by copies from macOS.
    let is_record = !path.ends_with(".snapshots") && !key.name().starts_with("._");
    is_record.then(|| path.strip_suffix(".index").unwrap_or(path))
}

fn missing(key: &Key) -> Error {
    Error::Missing { key: key.clone(), needed_by: "the index record beside it".into() }
}
