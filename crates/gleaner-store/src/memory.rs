//! A store in memory, for tests and the simulation. Every call takes effect at one instant.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use crate::{
    backend::{
        Backend, Blob, Capabilities, Copied, DeleteOutcome, Deletion, Disposal, FileLock, History,
        Listing, Object, Removal, Stamp,
    },
    error::{Result, StoreError},
    key::Key,
    records::{Record, Records, Revision},
    time::{Clock, RuntimeClock, Timestamp},
};

/// Which kind of bucket a [`Memory`] behaves like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Versioning {
    /// A delete removes whatever has the key.
    Off,
    /// Earlier writes stay, and a delete names one of them or leaves a marker.
    On,
}

pub struct Memory {
    clock: RuntimeClock,
    versioning: Versioning,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    /// Each key's versions and markers, oldest first. No list is empty.
    keys: BTreeMap<Key, Vec<Entry>>,
    writes: u64,
}

struct Entry {
    /// `None` for a delete marker.
    bytes: Option<Bytes>,
    stamp: Stamp,
}

impl Contents {
    fn push(&mut self, key: &Key, bytes: Option<Bytes>, modified: Timestamp) {
        self.writes += 1;
        let size = bytes.as_ref().map_or(0, Bytes::len) as u64;
        let stamp = Stamp { size, modified, tag: self.writes.to_string().into() };
        self.keys.entry(key.clone()).or_default().push(Entry { bytes, stamp });
    }

    fn current(&self, key: &Key) -> Option<Blob> {
        let Entry { bytes, stamp } = self.keys.get(key)?.last()?;
        Some(Blob { bytes: bytes.clone()?, stamp: stamp.clone() })
    }

    fn revision(&self, key: &Key) -> Option<Revision> {
        self.current(key).map(|blob| Revision(blob.stamp.tag.to_string().into()))
    }

    fn destroy_versions(&mut self, Object { key, stamp, earlier }: &Object) -> DeleteOutcome {
        let Some(entries) = self.keys.get_mut(key) else { return DeleteOutcome::Absent };
        let was_there = entries.iter().any(|entry| entry.stamp.tag == stamp.tag);
        entries.retain(|Entry { stamp: Stamp { tag, .. }, .. }| {
            *tag != stamp.tag && !earlier.iter().any(|id| **id == **tag)
        });
        if entries.is_empty() {
            self.keys.remove(key);
        }
        if was_there { DeleteOutcome::Deleted } else { DeleteOutcome::Absent }
    }
}

impl Memory {
    pub fn new(versioning: Versioning) -> Self {
        let clock = RuntimeClock::starting_at(Timestamp::from_unix(1_800_000_000, 0));
        Self { clock, versioning, contents: Mutex::default() }
    }

    /// Writes as a database would: always, and over whatever is there.
    pub fn put(&self, key: &Key, bytes: impl Into<Bytes>) {
        let mut contents = self.contents.lock();
        if self.versioning == Versioning::Off {
            contents.keys.remove(key);
        }
        contents.push(key, Some(bytes.into()), self.now());
    }

    pub fn get(&self, key: &Key) -> Option<Blob> {
        self.contents.lock().current(key)
    }

    /// Whether any version of `key` is left, current or not.
    pub fn has_a_version_of(&self, key: &Key) -> bool {
        self.contents.lock().keys.get(key).into_iter().flatten().any(|entry| entry.bytes.is_some())
    }

    /// The keys below `folder` that have a delete marker, on top or not.
    pub fn marked_below(&self, folder: &Key) -> Vec<Key> {
        let contents = self.contents.lock();
        let below = contents.keys.iter().filter(|(key, _)| key.below(folder).is_some());
        let marked = below.filter(|(_, entries)| entries.iter().any(|entry| entry.bytes.is_none()));
        marked.map(|(key, _)| key.clone()).collect()
    }

    /// Removes `key` with all of its versions.
    pub fn erase(&self, key: &Key) {
        self.contents.lock().keys.remove(key);
    }

    pub fn objects_below(&self, folder: &Key) -> Vec<Object> {
        let contents = self.contents.lock();
        let current = |(key, entries): (&Key, &Vec<Entry>)| {
            let (Entry { bytes, stamp }, earlier) = entries.split_last()?;
            let earlier = earlier.iter().map(|entry| (*entry.stamp.tag).into()).collect();
            bytes.as_ref().map(|_| Object { key: key.clone(), stamp: stamp.clone(), earlier })
        };
        let from_folder = contents.keys.range(folder.clone()..);
        from_folder
            .take_while(|(key, _)| key.as_str().starts_with(folder.as_str()))
            .filter(|(key, _)| key.below(folder).is_some())
            .filter_map(current)
            .collect()
    }
}

impl Clock for Memory {
    fn now(&self) -> Timestamp {
        self.clock.now()
    }
}

#[async_trait]
impl Backend for Memory {
    fn capabilities(&self) -> Capabilities {
        Capabilities::BUCKET
    }

    async fn removal(&self) -> Result<Removal> {
        Ok(match self.versioning {
            Versioning::Off => Removal::Copy,
            Versioning::On => Removal::Marker,
        })
    }

    async fn list(&self, folder: &Key) -> Result<Listing> {
        Ok(Listing { objects: self.objects_below(folder), ..Listing::default() })
    }

    async fn list_folder(&self, folder: &Key) -> Result<Listing> {
        let (mut objects, mut folders) = (Vec::new(), BTreeSet::new());
        for object in self.objects_below(folder) {
            match object.key.below(folder).and_then(|rest| rest.split_once('/')) {
                Some((name, _)) => _ = folders.insert(folder.join(name)),
                None => objects.push(object),
            }
        }
        Ok(Listing { objects, folders: folders.into_iter().collect(), ..Listing::default() })
    }

    async fn stat(&self, key: &Key) -> Result<Option<Stamp>> {
        Ok(self.get(key).map(|blob| blob.stamp))
    }

    async fn histories(&self, keys: &[Key]) -> Result<Vec<History>> {
        let contents = self.contents.lock();
        let history = |key| {
            let entries = contents.keys.get(key).filter(|_| self.versioning == Versioning::On);
            let newest_first = || entries.into_iter().flatten().rev();
            let stamps = |is_marker| {
                let of_kind = newest_first().filter(move |e| e.bytes.is_none() == is_marker);
                of_kind.map(|entry| entry.stamp.clone()).collect()
            };
            let latest = newest_first().next().filter(|entry| entry.bytes.is_none());
            let latest_marker = latest.map(|entry| entry.stamp.clone());
            History { versions: stamps(false), markers: stamps(true), latest_marker }
        };
        Ok(keys.iter().map(history).collect())
    }

    async fn read_version(&self, object: &Object) -> Result<Option<Bytes>> {
        let contents = self.contents.lock();
        let is_it = |entry: &&Entry| {
            self.versioning == Versioning::Off || entry.stamp.tag == object.stamp.tag
        };
        let mut entries = contents.keys.get(&object.key).into_iter().flatten();
        Ok(entries.find(is_it).and_then(|entry| entry.bytes.clone()))
    }

    async fn read(&self, key: &Key, limit: u64) -> Result<Option<Blob>> {
        match self.get(key) {
            Some(blob) if blob.stamp.size > limit => {
                Err(StoreError::too_large(key, blob.stamp.size, limit))
            }
            blob => Ok(blob),
        }
    }

    async fn create(&self, key: &Key, bytes: Bytes) -> Result<bool> {
        self.swap(key, None, bytes).await
    }

    async fn replace(&self, key: &Key, bytes: Bytes) -> Result<()> {
        self.put(key, bytes);
        Ok(())
    }

    async fn copy(&self, from: &Object, to: &Key) -> Result<Copied> {
        let Some(bytes) = self.read_version(from).await? else { return Ok(Copied::Absent) };
        self.put(to, bytes);
        Ok(Copied::Done)
    }

    async fn delete(&self, deletion: Deletion<'_>) -> Vec<DeleteOutcome> {
        let mut contents = self.contents.lock();
        let outcome = |object: &Object| match (self.versioning, deletion.disposal) {
            _ if self.now() > deletion.deadline => {
                DeleteOutcome::Failed(StoreError::late(&object.key))
            }
            (_, Disposal::Rename(_)) => DeleteOutcome::Immovable,
            (Versioning::On, Disposal::Destroy) => contents.destroy_versions(object),
            (Versioning::On, Disposal::Marker) => {
                contents.push(&object.key, None, self.now());
                DeleteOutcome::Deleted
            }
            (Versioning::Off, _) => contents
                .keys
                .remove(&object.key)
                .map_or(DeleteOutcome::Absent, |_| DeleteOutcome::Deleted),
        };
        deletion.objects.iter().map(outcome).collect()
    }

    async fn lock_shared(&self, _key: &Key) -> Result<Option<FileLock>> {
        Ok(None)
    }
}

#[async_trait]
impl Records for Memory {
    async fn load(&self, key: &Key) -> Result<Option<Record>> {
        let contents = self.contents.lock();
        let found = contents.current(key).zip(contents.revision(key));
        Ok(found.map(|(blob, revision)| Record { bytes: blob.bytes, revision }))
    }

    async fn swap(&self, key: &Key, expected: Option<&Revision>, bytes: Bytes) -> Result<bool> {
        let mut contents = self.contents.lock();
        let unchanged = contents.revision(key).as_ref() == expected;
        if unchanged {
            // Like a real bucket's, these records pile up no versions.
            contents.keys.remove(key);
            contents.push(key, Some(bytes), self.now());
        }
        Ok(unchanged)
    }

    async fn remove(&self, key: &Key) -> Result<()> {
        self.erase(key);
        Ok(())
    }

    async fn keys(&self, folder: &Key) -> Result<Vec<Key>> {
        let listing = self.list_folder(folder).await?;
        Ok(listing.objects.into_iter().map(|object| object.key).collect())
    }
}
