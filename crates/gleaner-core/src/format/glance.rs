//! What lets a tick over many idle ledgers cost one request for each branch.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use futures::future::try_join_all;
use gleaner_store::{Backend, Key, Listing};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::walk;
use crate::Result;

const FEW: usize = 16;
const KNOWN_FOR: Duration = Duration::from_mins(10);

/// For scheduling alone: nothing is deleted on its word.
#[derive(Clone, Copy, Debug)]
pub struct Glance {
    /// While this stays the same, no head that it covers has moved.
    pub token: u64,
    /// Otherwise it covers only the branches that were asked about.
    pub sees_new_branches: bool,
}

impl Glance {
    /// At the folders that hold each branch's versions.
    pub async fn at(backend: &dyn Backend, folders: &[Key]) -> Result<Option<Self>> {
        let listings =
            try_join_all(folders.iter().map(|folder| backend.list_current(folder))).await?;
        let mut objects: Vec<_> = listings.iter().flat_map(|listing| &listing.objects).collect();
        objects.sort_by_key(|object| &object.key);
        let mut hasher = DefaultHasher::new();
        objects.iter().for_each(|object| (&object.key, &object.stamp).hash(&mut hasher));
        Ok((!folders.is_empty()).then(|| Self { token: hasher.finish(), sees_new_branches: false }))
    }
}

/// The tables that a [`walk`] found. Where they are many, later walks take a folder that is still
/// there to be the table that it was, for some minutes.
pub struct KnownTables<T>(Mutex<Option<(Instant, HashMap<Key, T>)>>);

impl<T> Default for KnownTables<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone> KnownTables<T> {
    /// For tables that another walk has just found.
    pub fn begin_with(&self, found: &[(Key, T)]) {
        *self.0.lock() = Some((Instant::now(), found.iter().cloned().collect()));
    }

    pub async fn walk<F>(
        &self,
        backend: &dyn Backend,
        recognise: impl Fn(Key, Listing) -> F,
    ) -> Result<Vec<(Key, T)>>
    where
        F: Future<Output = Result<Option<T>>>,
    {
        let is_of_use = |(since, tables): &(Instant, HashMap<_, _>)| {
            since.elapsed() < KNOWN_FOR && tables.len() > FEW
        };
        let known = self.0.lock().take().filter(is_of_use);
        let (since, known) = known.unwrap_or_else(|| (Instant::now(), HashMap::new()));
        let found = walk(backend, |folder| known.get(folder).cloned(), recognise).await?;
        *self.0.lock() = Some((since, found.iter().cloned().collect()));
        Ok(found)
    }
}
