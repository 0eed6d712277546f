//! A bucket that signs each call with the vended credentials of its key, if there are any.

use std::{ops::Range, sync::Arc, task::Context};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};

use crate::{
    backend::{
        Backend, Blob, Capabilities, Copied, DeleteOutcome, Deletion, FileLock, History, Listing,
        Object, Removal, Stamp,
    },
    bucket::Bucket,
    error::Result,
    key::Key,
    location::Location,
    records::{Record, Records, Revision},
    time::{Clock, Timestamp},
    vended::{IN_USE, Keys, Vended, signed_with},
};

pub(crate) struct Routed {
    pub(crate) bucket: Bucket,
    pub(crate) location: Location,
    pub(crate) vended: Vended,
}

impl Routed {
    async fn signed_for<F: Future>(&self, key: &Key, call: F) -> F::Output {
        signed_with(self.vended.find(&self.location, key), call).await
    }

    /// One request has one signature, so `keys` are split where the credentials change.
    fn runs<'k>(&self, keys: impl Iterator<Item = &'k Key>) -> Vec<(Option<Keys>, Range<usize>)> {
        let identity = |keys: &Option<Keys>| keys.as_ref().map(|keys| Arc::as_ptr(keys).addr());
        let mut runs = Vec::<(_, Range<usize>)>::new();
        for (at, found) in keys.map(|key| self.vended.find(&self.location, key)).enumerate() {
            match runs.last_mut() {
                Some((credentials, run)) if identity(credentials) == identity(&found) => {
                    run.end += 1
                }
                _ => runs.push((found, at..at + 1)),
            }
        }
        runs
    }
}

impl Clock for Routed {
    fn now(&self) -> Timestamp {
        self.bucket.now()
    }
}

#[async_trait]
impl Backend for Routed {
    fn capabilities(&self) -> Capabilities {
        self.bucket.capabilities()
    }

    /// The keys that will delete are the ones to ask, and gleaner may have no others.
    async fn removal(&self) -> Result<Removal> {
        signed_with(self.vended.latest(), self.bucket.removal()).await
    }

    async fn prepare_to_list(&self, folder: &Key) -> Result<()> {
        self.signed_for(folder, self.bucket.prepare_to_list(folder)).await
    }

    async fn list(&self, folder: &Key) -> Result<Listing> {
        self.signed_for(folder, self.bucket.list(folder)).await
    }

    async fn list_current(&self, folder: &Key) -> Result<Listing> {
        self.signed_for(folder, self.bucket.list_current(folder)).await
    }

    fn scan(&self, folder: Key) -> BoxStream<'_, Result<Vec<Object>>> {
        self.scan_in_ranges(folder, Vec::new())
    }

    fn scan_in_ranges(&self, folder: Key, cuts: Vec<Key>) -> BoxStream<'_, Result<Vec<Object>>> {
        let credentials = self.vended.find(&self.location, &folder);
        let mut pieces = self.bucket.scan_in_ranges(folder, cuts);
        let Some(credentials) = credentials else { return pieces };
        let poll = move |context: &mut Context<'_>| {
            IN_USE.sync_scope(credentials.clone(), || pieces.poll_next_unpin(context))
        };
        stream::poll_fn(poll).boxed()
    }

    async fn list_folder(&self, folder: &Key) -> Result<Listing> {
        self.signed_for(folder, self.bucket.list_folder(folder)).await
    }

    async fn stat(&self, key: &Key) -> Result<Option<Stamp>> {
        self.signed_for(key, self.bucket.stat(key)).await
    }

    async fn stat_all(&self, keys: &[Key]) -> Result<Vec<Option<Stamp>>> {
        let mut stamps = Vec::new();
        for (credentials, run) in self.runs(keys.iter()) {
            stamps.extend(signed_with(credentials, self.bucket.stat_all(&keys[run])).await?);
        }
        Ok(stamps)
    }

    async fn histories(&self, keys: &[Key]) -> Result<Vec<History>> {
        let mut histories = Vec::new();
        for (credentials, run) in self.runs(keys.iter()) {
            histories.extend(signed_with(credentials, self.bucket.histories(&keys[run])).await?);
        }
        Ok(histories)
    }

    async fn read_version(&self, object: &Object) -> Result<Option<Bytes>> {
        self.signed_for(&object.key, self.bucket.read_version(object)).await
    }

    async fn read(&self, key: &Key, limit: u64) -> Result<Option<Blob>> {
        self.signed_for(key, self.bucket.read(key, limit)).await
    }

    async fn read_range(&self, key: &Key, range: Range<u64>) -> Result<Option<Blob>> {
        self.signed_for(key, self.bucket.read_range(key, range)).await
    }

    async fn create(&self, key: &Key, bytes: Bytes) -> Result<bool> {
        self.signed_for(key, self.bucket.create(key, bytes)).await
    }

    async fn replace(&self, key: &Key, bytes: Bytes) -> Result<()> {
        self.signed_for(key, self.bucket.replace(key, bytes)).await
    }

    async fn copy(&self, from: &Object, to: &Key) -> Result<Copied> {
        self.signed_for(to, self.bucket.copy(from, to)).await
    }

    async fn copy_all(&self, copies: &[(&Object, Key)]) -> Result<Vec<Copied>> {
        let mut copied = Vec::new();
        for (credentials, run) in self.runs(copies.iter().map(|(_, to)| to)) {
            copied.extend(signed_with(credentials, self.bucket.copy_all(&copies[run])).await?);
        }
        Ok(copied)
    }

    async fn copy_back(&self, from: &Object, to: &Key) -> Result<Copied> {
        self.signed_for(to, self.bucket.copy_back(from, to)).await
    }

    async fn delete(&self, deletion: Deletion<'_>) -> Vec<DeleteOutcome> {
        let mut outcomes = Vec::new();
        for (credentials, run) in self.runs(deletion.objects.iter().map(|object| &object.key)) {
            #[expect(clippy::disallowed_methods, reason = "it only passes the call on")]
            let call = self.bucket.delete(Deletion { objects: &deletion.objects[run], ..deletion });
            outcomes.extend(signed_with(credentials, call).await);
        }
        outcomes
    }

    async fn check_removal(&self, written: &Key) -> Result<()> {
        self.signed_for(written, self.bucket.check_removal(written)).await
    }

    async fn send_late_delete(&self, object: &Object) -> Result<()> {
        #[expect(clippy::disallowed_methods, reason = "it only passes the call on")]
        let call = self.bucket.send_late_delete(object);
        self.signed_for(&object.key, call).await
    }

    async fn lock_shared(&self, key: &Key) -> Result<Option<FileLock>> {
        self.bucket.lock_shared(key).await
    }
}

#[async_trait]
impl Records for Routed {
    async fn load(&self, key: &Key) -> Result<Option<Record>> {
        self.signed_for(key, self.bucket.load(key)).await
    }

    async fn swap(&self, key: &Key, expected: Option<&Revision>, bytes: Bytes) -> Result<bool> {
        self.signed_for(key, self.bucket.swap(key, expected, bytes)).await
    }

    async fn remove(&self, key: &Key) -> Result<()> {
        self.signed_for(key, self.bucket.remove(key)).await
    }

    async fn keys(&self, folder: &Key) -> Result<Vec<Key>> {
        self.signed_for(folder, self.bucket.keys(folder)).await
    }
}
