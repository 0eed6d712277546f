//! What a format has worked out from files, within a budget of memory.

use gleaner_store::{Key, Object, Stamp};
use quick_cache::{Weighter, sync::Cache};

/// What an entry costs besides its value.
const OVERHEAD: usize = 256;

/// Each entry is of one write of one key, so a name that is used again is never mistaken.
pub struct WriteCache<V>(Cache<(Key, Stamp), (V, u64), BySize>);

#[derive(Clone)]
struct BySize;

impl<K, V> Weighter<K, (V, u64)> for BySize {
    fn weight(&self, _: &K, (_, size): &(V, u64)) -> u64 {
        *size
    }
}

impl<V: Clone> WriteCache<V> {
    pub fn new(bytes: u64) -> Self {
        Self(Cache::with_weighter(64, bytes, BySize))
    }

    pub fn get(&self, file: &Object) -> Option<V> {
        self.0.get(&(file.key.clone(), file.stamp.clone())).map(|(value, _)| value)
    }

    pub fn remove(&self, file: &Object) {
        self.0.remove(&(file.key.clone(), file.stamp.clone()));
    }

    pub fn insert(&self, file: &Object, value: V, bytes: usize) {
        self.0.insert((file.key.clone(), file.stamp.clone()), (value, (bytes + OVERHEAD) as u64));
    }
}
