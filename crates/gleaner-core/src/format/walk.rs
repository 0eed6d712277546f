//! Finds tables in a tree of folders.

use std::collections::HashMap;

use futures::{StreamExt, TryFutureExt, TryStreamExt, future::join_all, stream};
use gleaner_store::{Backend, ErrorKind, Key, Listing};
use parking_lot::Mutex;

use crate::{Error, READS_AT_ONCE, Result};

/// How many folders below STORE a table may lie.
const DEEPEST: usize = 8;

/// Asks `recognise` about STORE and each folder below it, and does not descend into one that it
/// answers for: a table may hold others of its own, which are no ledgers. `known` answers for a
/// folder without a listing. The result is in the order of keys.
pub async fn walk<T, F>(
    backend: &dyn Backend,
    known: impl Fn(&Key) -> Option<T>,
    recognise: impl Fn(Key, Listing) -> F,
) -> Result<Vec<(Key, T)>>
where
    F: Future<Output = Result<Option<T>>>,
{
    let visit = |folder, listing: Listing| {
        let below = listing.folders.iter().filter(|below| !is_hidden(below));
        let (below, recognised) = (below.cloned().collect(), recognise(folder, listing));
        recognised.map_ok(|table| table.map_or((None, below), |table| (Some(table), Vec::new())))
    };
    search_folders(backend, &[], known, visit).await
}

/// The same, where `visit` also says which folders to go into. The search is likely to come to
/// `expected`, so those are listed at once and not level by level.
pub async fn search_folders<T, F>(
    backend: &dyn Backend,
    expected: &[Key],
    known: impl Fn(&Key) -> Option<T>,
    visit: impl Fn(Key, Listing) -> F,
) -> Result<Vec<(Key, T)>>
where
    F: Future<Output = Result<(Option<T>, Vec<Key>)>>,
{
    let early = join_all(expected.iter().map(|folder| backend.list_folder(folder))).await;
    let early = &Mutex::new(expected.iter().cloned().zip(early).collect::<HashMap<_, _>>());
    let (known, visit) = (&known, &visit);
    let visit = |folder: Key| async move {
        if let Some(table) = known(&folder) {
            return Ok((Some((folder, table)), Vec::new()));
        }
        let listed = early.lock().remove(&folder);
        let listed = match listed {
            Some(listed) => listed,
            None => backend.list_folder(&folder).await,
        };
        let listing = match listed {
            // As at the top of a volume, where only root may look.
            Err(error)
                if error.kind == ErrorKind::Denied
                    && (is_hidden(&folder) || folder.name() == "lost+found") =>
            {
                Listing::default()
            }
            listing => listing?,
        };
        let (table, below) = visit(folder.clone(), listing).await?;
        Result::Ok((table.map(|table| (folder, table)), below))
    };
    let (mut level, mut found) = (vec![Key::root()], Vec::new());
    for _ in 0..=DEEPEST {
        let visits = stream::iter(std::mem::take(&mut level)).map(visit);
        let visits: Result<Vec<_>> = visits.buffer_unordered(READS_AT_ONCE).try_collect().await;
        for (table, below) in visits? {
            found.extend(table);
            level.extend(below);
        }
    }
    found.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(found)
}

fn is_hidden(folder: &Key) -> bool {
    folder.name().starts_with('.')
}

/// A link counts, so that the format can refuse it by name.
pub fn has_folder(listing: &Listing, name: &str) -> bool {
    listing.folders.iter().chain(&listing.links).any(|folder| folder.name() == name)
}

/// For a listing of versions or refs, where what is not seen would be taken as absent.
pub fn refuse_links(listing: &Listing) -> Result<()> {
    match listing.links.first() {
        Some(link) => Err(Error::damaged(
            link,
            "is a symbolic link, which gleaner does not follow, and may hide a version. Put the \
             real file or folder there",
        )),
        None => Ok(()),
    }
}
