//! What a format has worked out from files, within a budget of memory.

use std::{
    borrow::Borrow,
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use gleaner_store::{Key, Object, Stamp};
use quick_cache::{Weighter, sync::Cache};

/// A larger file of metadata is refused unread.
pub const MAX_METADATA_BYTES: u64 = 512 << 20;
/// What an entry costs besides its value.
const OVERHEAD: usize = 256;
const IDLE_PASSES_PER_EPOCH: u64 = 100;

/// All stores and formats share the process's memory, so they share this count.
static IDLE_PASSES: AtomicU64 = AtomicU64::new(0);

/// A key must stand for contents that never change: a hash, a name that is never used again, or a
/// [`file_id`].
pub struct MetadataCache<K, V> {
    entries: Cache<K, Arc<Entry<V>>, BySize>,
    /// The last epoch in which unused entries were dropped.
    trimmed_in: AtomicU64,
}

/// Each entry is of one write of one key, so a name that is used again is never mistaken.
pub type FileCache<V> = MetadataCache<(Key, Stamp), V>;

pub fn file_id(file: &Object) -> (Key, Stamp) {
    (file.key.clone(), file.stamp.clone())
}

/// Counts a pass over a table that may not have another for hours. Thousands of such tables would fill
/// every budget with files that nobody asks for again. So each cache drops what has not been used
/// during the last one or two hundred of these passes.
pub fn note_idle_pass() {
    IDLE_PASSES.fetch_add(1, Relaxed);
}

fn epoch() -> u64 {
    IDLE_PASSES.load(Relaxed) / IDLE_PASSES_PER_EPOCH
}

struct Entry<V> {
    value: V,
    bytes: u64,
    used_in: AtomicU64,
}

#[derive(Clone)]
struct BySize;

impl<K, V> Weighter<K, Arc<Entry<V>>> for BySize {
    fn weight(&self, _: &K, entry: &Arc<Entry<V>>) -> u64 {
        entry.bytes
    }
}

impl<K: Eq + Hash, V: Clone> MetadataCache<K, V> {
    pub fn new(bytes: u64) -> Self {
        Self { entries: Cache::with_weighter(64, bytes, BySize), trimmed_in: epoch().into() }
    }

    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let entry = self.entries.get(key)?;
        entry.used_in.store(epoch(), Relaxed);
        Some(entry.value.clone())
    }

    pub fn remove(&self, key: &K) {
        self.entries.remove(key);
    }

    /// `bytes` is about how much memory `value` takes.
    pub fn insert(&self, key: K, value: V, bytes: usize) {
        let now = epoch();
        if self.trimmed_in.fetch_max(now, Relaxed) < now {
            self.entries.retain(|_, entry| entry.used_in.load(Relaxed) + 1 >= now);
        }
        let entry = Entry { value, bytes: (bytes + OVERHEAD) as u64, used_in: now.into() };
        self.entries.insert(key, Arc::new(entry));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_in_use_outlasts_many_idle_passes() {
        let cache = MetadataCache::new(1 << 20);
        cache.insert(0, "of a busy table", 0);
        for table in 1..=1_000 {
            cache.insert(table, "of an idle table", 0);
            note_idle_pass();
            assert!(table % 100 != 50 || cache.get(&0).is_some());
        }
        let kept: Vec<_> = (1..=1_000).filter(|table| cache.get(table).is_some()).collect();
        assert_eq!(kept, Vec::from_iter(801..=1_000));
    }
}
