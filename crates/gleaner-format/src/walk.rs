//! Searches a tree of folders, as a format does for the tables that borrow from one of its own.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::atomic::{AtomicBool, Ordering},
};

use futures::{StreamExt, TryFutureExt, future::join_all, stream};
use gleaner_store::{Backend, ErrorKind, Key, Listing, StoreError};
use parking_lot::Mutex;

use crate::error::{Error, Result};

/// How many reads one pass has in flight.
pub const READS_AT_ONCE: usize = 64;
/// How many folders below STORE a table may lie.
pub const MAX_DEPTH: usize = 8;

pub struct Searched<T> {
    /// In the order of keys.
    pub found: Vec<(Key, T)>,
    /// The folders that could not be read, with the store's answers. Any table may lie there.
    pub refused: BTreeMap<Key, String>,
}

/// Which failures a search goes on after. A refusal is always one. Any other stops the search, since
/// it may hide a borrower from a window, unless the last discovery met a failure too. Then it is
/// likely to last, and the plan has met it as well.
#[derive(Default)]
pub struct Tolerance(AtomicBool);

impl Tolerance {
    /// See [`Format::tables`](crate::Format::tables).
    pub fn note_discovery(&self, is_complete: bool) {
        self.0.store(!is_complete, Ordering::Relaxed);
    }

    pub fn allows(&self, error: &Error) -> bool {
        error.is(ErrorKind::Denied)
            || (self.0.load(Ordering::Relaxed) && matches!(error, Error::Store(_)))
    }
}

/// Asks `recognise` about STORE and each folder below it, and does not descend into one that it
/// answers for: a table may hold others of its own, which are not collected by themselves. `known` answers for a
/// folder without a listing.
pub async fn walk<T, F>(
    backend: &dyn Backend,
    tolerance: &Tolerance,
    known: impl Fn(&Key) -> Option<T>,
    recognise: impl Fn(Key, Listing) -> F,
) -> Result<Searched<T>>
where
    F: Future<Output = Result<Option<T>>>,
{
    let visit = |folder, listing: Listing| {
        let below = listing.folders.iter().filter(|below| !is_hidden(below));
        let (below, recognised) = (below.cloned().collect(), recognise(folder, listing));
        recognised.map_ok(|table| table.map_or((None, below), |table| (Some(table), Vec::new())))
    };
    search_folders(backend, tolerance, &[], known, visit).await
}

/// A [`walk`] in which `visit` also says which folders to go into. The search is likely to come to
/// `expected`, so those are listed at once and not level by level.
pub async fn search_folders<T, F>(
    backend: &dyn Backend,
    tolerance: &Tolerance,
    expected: &[Key],
    known: impl Fn(&Key) -> Option<T>,
    visit: impl Fn(Key, Listing) -> F,
) -> Result<Searched<T>>
where
    F: Future<Output = Result<(Option<T>, Vec<Key>)>>,
{
    let early = join_all(expected.iter().map(|folder| list_for_search(backend, folder))).await;
    let early = &Mutex::new(expected.iter().cloned().zip(early).collect::<HashMap<_, _>>());
    let (known, visit) = (&known, &visit);
    let visit = |folder: Key| async move {
        if let Some(table) = known(&folder) {
            return Ok((Some(table), Vec::new()));
        }
        let listed = early.lock().remove(&folder);
        let listed = match listed {
            Some(listed) => listed,
            None => list_for_search(backend, &folder).await,
        };
        visit(folder, listed?).await
    };
    let (mut level, mut found, mut refused) = (vec![Key::root()], Vec::new(), BTreeMap::new());
    for _ in 0..=MAX_DEPTH {
        let visits = stream::iter(std::mem::take(&mut level))
            .map(|folder| async move { (visit(folder.clone()).await, folder) });
        for (visited, folder) in visits.buffer_unordered(READS_AT_ONCE).collect::<Vec<_>>().await {
            match visited {
                Ok((table, below)) => {
                    found.extend(table.map(|table| (folder, table)));
                    level.extend(below);
                }
                Err(error) if !tolerance.allows(&error) || folder == Key::root() => {
                    return Err(error);
                }
                Err(_) if is_lost_and_found(&folder) => {}
                Err(error) => _ = refused.insert(folder, error.to_string()),
            }
        }
    }
    found.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(Searched { found, refused })
}

/// Lists `folder` without its data files. They show no table, and one folder may hold millions.
pub async fn list_for_search(backend: &dyn Backend, folder: &Key) -> Result<Listing, StoreError> {
    backend.list_folder_without(folder, has_data_extension).await
}

/// No format keeps a table's head, schema or list of manifests in such a file.
pub fn has_data_extension(name: &str) -> bool {
    [".parquet", ".orc", ".lance"].iter().any(|extension| name.ends_with(extension))
}

/// Every volume has such a folder at its top, where only root may look.
pub fn is_lost_and_found(folder: &Key) -> bool {
    folder.name() == "lost+found"
}

/// No search goes into such a folder.
pub fn is_hidden(folder: &Key) -> bool {
    folder.name().starts_with('.')
}

/// A link counts, so that the format can refuse it by name.
pub fn has_folder(listing: &Listing, name: &str) -> bool {
    listing.folders.iter().chain(&listing.links).any(|folder| folder.name() == name)
}

/// Whether any of `keys` lies below `folder`.
pub fn has_within(keys: &BTreeSet<Key>, folder: &Key) -> bool {
    keys.range(folder.join("")..).next().is_some_and(|key| key.is_within(folder))
}

/// For a listing of versions or refs, where what is not seen would be taken as absent.
pub fn refuse_links(listing: &Listing) -> Result<()> {
    match listing.links.first() {
        Some(link) => Err(Error::damaged(
            link,
            "is a symbolic link or a special file, which gleaner does not open, and may hide a version",
            "Put the real file or folder there",
        )),
        None => Ok(()),
    }
}
