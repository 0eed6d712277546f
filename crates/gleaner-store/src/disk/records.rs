//! Compare-and-swap on files: a lock on the record's folder makes the two steps one.

use std::{os::fd::OwnedFd, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use rustix::{
    fs::{self, AtFlags},
    io::Errno,
};

use super::{
    backend::Disk,
    list,
    lock::{self, Mode},
    sys::failure,
    tree::{Replace, Tree},
};
use crate::{
    backend::FileLock,
    error::Result,
    key::{Key, OWN_FOLDER},
    meter::Operation,
    records::{MAX_RECORD_BYTES, Record, Records, Revision},
};

/// [`Records::is_locked`] takes the lock for an instant. Waiting this long keeps that from being
/// mistaken for a holder.
const TRY_LOCK_TIMEOUT: Duration = Duration::from_millis(100);

#[async_trait]
impl Records for Disk {
    async fn load(&self, key: &Key) -> Result<Option<Record>> {
        self.run(Operation::Get, key, load).await
    }

    async fn swap(&self, key: &Key, expected: Option<&Revision>, bytes: Bytes) -> Result<bool> {
        let expected = expected.cloned();
        self.run(Operation::Put, key, move |tree, key| {
            let _lock = lock::wait_for(folder_of(tree, key)?.into(), Mode::Exclusive, key)?;
            if load(tree, key)?.map(|record| record.revision) != expected {
                return Ok(false);
            }
            tree.write(key, &bytes, Replace::UnderLock)
        })
        .await
    }

    async fn remove(&self, key: &Key) -> Result<()> {
        self.run(Operation::Delete, key, |tree, key| {
            let Some(folder) = tree.folder(key.folder())? else { return Ok(()) };
            match fs::unlinkat(folder, key.name(), AtFlags::empty()) {
                Err(Errno::NOENT) => Ok(()),
                removed => removed.map_err(failure(key)),
            }
        })
        .await
    }

    async fn keys(&self, folder: &Key) -> Result<Vec<Key>> {
        let list = |tree: &Tree, folder: &Key| list::one_level(tree, folder, |_| false);
        let listing = self.run(Operation::List, folder, list).await?;
        let keys = listing.objects.into_iter().map(|object| object.key);
        Ok(keys.filter(|key| !key.name().ends_with(".tmp")).collect())
    }

    fn has_locks(&self) -> bool {
        true
    }

    async fn try_lock(&self, key: &Key) -> Result<Option<FileLock>> {
        self.run(Operation::Lock, key, |tree, key| {
            tree.new_file(&folder_of(tree, key)?, key.name()).map_err(failure(key))?;
            let (file, _) = tree.open_file(key)?.ok_or_else(|| failure(key)(Errno::NOENT))?;
            lock::try_for(file, Mode::Exclusive, key, TRY_LOCK_TIMEOUT)
        })
        .await
    }

    async fn is_locked(&self, key: &Key) -> Result<bool> {
        self.run(Operation::Lock, key, |tree, key| {
            let Some((file, _)) = tree.open_file(key)? else { return Ok(false) };
            Ok(lock::try_for(file, Mode::Shared, key, Duration::ZERO)?.is_none())
        })
        .await
    }

    /// Locks what a writer of `key` would: its folder, or else the one that it would be made in.
    async fn freeze(&self, key: &Key) -> Result<Option<FileLock>> {
        self.run(Operation::Lock, key, |tree, key| {
            loop {
                let (path, folder) = deepest_folder(tree, key)?;
                let frozen = lock::wait_for(folder.into(), Mode::Exclusive, key)?;
                if deepest_folder(tree, key)?.0 == path {
                    return Ok(Some(frozen));
                }
            }
        })
        .await
    }
}

/// Makes the folder of `key` one level at a time, each under a lock on the level above, so that
/// a freeze holds even where the record does not exist yet.
fn folder_of(tree: &Tree, key: &Key) -> Result<OwnedFd> {
    loop {
        let (path, folder) = deepest_folder(tree, key)?;
        if path == key.folder() {
            return Ok(folder);
        }
        let _unfrozen = lock::wait_for(folder.into(), Mode::Shared, key)?;
        let next = folders_above(key).take_while(|above| *above != path).last();
        let next = next.unwrap_or(key.folder());
        let is_own = |path: &str| path.split('/').any(|name| name == OWN_FOLDER);
        if is_own(key.folder()) && !is_own(next) {
            // The table has been dropped, and its folder must not come back.
            return Err(failure(next)(Errno::NOENT));
        }
        tree.make_folder(next)?;
    }
}

fn deepest_folder<'a>(tree: &Tree, key: &'a Key) -> Result<(&'a str, OwnedFd)> {
    let found = folders_above(key).find_map(|path| Some((path, tree.folder(path).transpose()?)));
    let (path, folder) = found.ok_or_else(|| failure(key)(Errno::NOENT))?;
    Ok((path, folder?))
}

/// From the folder of `key` up to the store itself.
fn folders_above(key: &Key) -> impl Iterator<Item = &str> {
    key.as_str().rmatch_indices('/').map(|(at, _)| &key.as_str()[..at]).chain([""])
}

/// A record's revision is its content.
fn load(tree: &Tree, key: &Key) -> Result<Option<Record>> {
    let blob = tree.read(key, MAX_RECORD_BYTES)?;
    Ok(blob.map(|blob| Record { revision: Revision(blob.bytes.clone()), bytes: blob.bytes }))
}
