//! Implements [`Backend`] for a directory, and counts each call as a request.

use std::{ops::Range, path::Path, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{
    StreamExt,
    future::ready,
    stream::{self, BoxStream},
};

use super::{
    arrival, list, lock,
    scan::scan,
    tree::{Replace, Tree},
    unlink,
};
use crate::{
    backend::{
        Arrival, Backend, Blob, Capabilities, Copied, DeleteOutcome, Deletion, FileLock, Listing,
        NameFilter, Object, Removal, Space, Stamp,
    },
    error::Result,
    key::Key,
    meter::{Meter, Operation},
    time::{Clock, SystemClock, Timestamp},
};

/// Both the [`Backend`] and the [`Records`](crate::records::Records) of a directory.
#[derive(Clone)]
pub struct Disk {
    pub(super) tree: Arc<Tree>,
    meter: Meter,
}

impl Disk {
    /// Opens a directory that exists. `path` itself may be a symbolic link.
    pub fn open(path: &Path, meter: Meter) -> Result<Self> {
        Ok(Self { tree: Arc::new(Tree::open(path)?), meter })
    }

    /// The directory, with links resolved.
    pub fn path(&self) -> &Path {
        self.tree.path()
    }

    /// Runs `work` on a thread that may block, and counts it as one `operation`.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        operation: Operation,
        key: &Key,
        work: impl FnOnce(&Tree, &Key) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let key = key.clone();
        let result = self.tree.off_thread(move |tree| work(tree, &key)).await;
        self.meter.observe(operation, result.flatten())
    }
}

impl Clock for Disk {
    fn now(&self) -> Timestamp {
        SystemClock.now()
    }
}

#[async_trait]
impl Backend for Disk {
    fn capabilities(&self) -> Capabilities {
        Capabilities::DISK
    }

    async fn removal(&self) -> Result<Removal> {
        Ok(Removal::Rename)
    }

    async fn space(&self, folder: &Key) -> Result<Option<Space>> {
        self.run(Operation::Head, folder, Tree::space).await
    }

    async fn list(&self, folder: &Key) -> Result<Listing> {
        self.run(Operation::List, folder, list::all_below).await
    }

    fn scan(&self, folder: Key) -> BoxStream<'_, Result<Vec<Object>>> {
        let (sender, mut chunks) = tokio::sync::mpsc::channel(4);
        let listing = async move {
            self.meter.observe(Operation::List, scan(&self.tree, folder, sender).await)
        };
        let failure = stream::once(listing).filter_map(|listed| ready(listed.err().map(Err)));
        stream::select(failure, stream::poll_fn(move |context| chunks.poll_recv(context))).boxed()
    }

    async fn list_folder(&self, folder: &Key) -> Result<Listing> {
        self.list_folder_without(folder, |_| false).await
    }

    async fn list_folder_without(&self, folder: &Key, is_left_out: NameFilter) -> Result<Listing> {
        let list = move |tree: &Tree, folder: &Key| list::one_level(tree, folder, is_left_out);
        self.run(Operation::List, folder, list).await
    }

    async fn stat(&self, key: &Key) -> Result<Option<Stamp>> {
        self.run(Operation::Head, key, Tree::stat).await
    }

    async fn stat_all(&self, keys: &[Key]) -> Result<Vec<Option<Stamp>>> {
        let keys = keys.to_vec();
        self.run(Operation::Head, &Key::root(), move |tree, _| tree.stat_all(&keys)).await
    }

    async fn arrivals(&self, keys: &[Key], table: &Key) -> Result<Vec<Option<Arrival>>> {
        let keys = keys.to_vec();
        self.run(Operation::Head, table, move |tree, table| arrival::of_files(tree, &keys, table))
            .await
    }

    async fn read(&self, key: &Key, limit: u64) -> Result<Option<Blob>> {
        // Yield now and then, or a long run of cached reads would keep other tasks from this
        // thread.
        tokio::task::coop::consume_budget().await;
        match self.tree.read_cached(key, limit) {
            Some(blob) => self.meter.observe(Operation::Get, Ok(Some(blob))),
            None => self.run(Operation::Get, key, move |tree, key| tree.read(key, limit)).await,
        }
    }

    async fn read_range(&self, key: &Key, range: Range<u64>) -> Result<Option<Blob>> {
        self.run(Operation::Get, key, move |tree, key| tree.read_range(key, range)).await
    }

    async fn create(&self, key: &Key, bytes: Bytes) -> Result<bool> {
        self.run(Operation::Put, key, move |tree, key| tree.write(key, &bytes, Replace::Never))
            .await
    }

    async fn replace(&self, key: &Key, bytes: Bytes) -> Result<()> {
        let write = move |tree: &Tree, key: &Key| match tree.folder(key.folder())? {
            Some(_) => tree.write(key, &bytes, Replace::UnderLock).map(drop),
            // The table has been dropped, and a hint must not recreate its folder.
            None => Ok(()),
        };
        self.run(Operation::Put, key, write).await
    }

    /// Always declines, since a directory moves files by [`Self::rename`].
    async fn copy(&self, _from: &Object, _to: &Key) -> Result<Copied> {
        Ok(Copied::Declined)
    }

    async fn rename(&self, from: &Key, to: &Key) -> Result<bool> {
        let to = to.clone();
        self.run(Operation::Copy, from, move |tree, from| tree.rename(from, &to)).await
    }

    async fn delete(&self, deletion: Deletion<'_>) -> Vec<DeleteOutcome> {
        let together =
            |a: &Object, b: &Object| !deletion.durable || a.key.folder() == b.key.folder();
        let mut outcomes = Vec::new();
        for objects in deletion.objects.chunk_by(together).collect::<Vec<_>>() {
            outcomes.extend(unlink::delete(&self.tree, Deletion { objects, ..deletion }).await);
        }
        let failure = outcomes.iter().find_map(|outcome| match outcome {
            DeleteOutcome::Failed(error) => Some(error.kind),
            _ => None,
        });
        self.meter.count(Operation::Delete, failure);
        outcomes
    }

    async fn prune_folders(&self, folders: Vec<Key>, top: &Key) -> Result<()> {
        let prune = move |tree: &Tree, top: &Key| {
            folders.into_iter().try_for_each(|folder| tree.prune(folder, top))
        };
        self.run(Operation::Delete, top, prune).await
    }

    async fn lock_shared(&self, key: &Key) -> Result<Option<FileLock>> {
        self.run(Operation::Lock, key, |tree, key| {
            let Some((file, _)) = tree.open_file(key)? else { return Ok(None) };
            lock::wait_for(file, lock::Mode::Shared, key).map(Some)
        })
        .await
    }
}
