//! S3 credentials that a catalog hands out, each good for one folder.
//!
//! A client for each folder would mean a pool of connections for each table. So there is one
//! client, and each call names the credentials that it is to sign with, for as long as it runs.

use std::{collections::HashMap, sync::Arc, task::Context};

use async_trait::async_trait;
use aws_credential_types::Credentials;
use bytes::Bytes;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use parking_lot::RwLock;

use crate::{
    Backend, Blob, Clock, Deletion, Fate, FileLock, Key, Listing, Location, Object, Record,
    Records, Result, Revision, Stamp, Timestamp, bucket::Bucket,
};

tokio::task_local! {
    static IN_USE: Credentials;
}

/// Those of the call that is running, if it has any.
pub(crate) fn in_use() -> Option<Credentials> {
    IN_USE.try_with(Credentials::clone).ok()
}

/// By the URL of their folder.
#[derive(Clone, Default)]
pub(crate) struct Vended(Arc<RwLock<HashMap<String, Credentials>>>);

/// A bucket that signs with vended credentials where there are any, and as usual elsewhere.
pub(crate) struct Routed {
    pub(crate) bucket: Bucket,
    pub(crate) location: Location,
    pub(crate) vended: Vended,
}

impl Vended {
    pub(crate) fn insert(&self, folder: &Location, credentials: Credentials) {
        self.0.write().insert(folder.to_string(), credentials);
    }

    /// Those of the nearest folder around `key`.
    fn find(&self, store: &Location, key: &Key) -> Option<Credentials> {
        let by_folder = self.0.read();
        let place = (!by_folder.is_empty()).then(|| store.join(key));
        let mut around = std::iter::successors(place, Location::parent);
        around.find_map(|folder| by_folder.get(&folder.to_string()).cloned())
    }
}

impl Routed {
    async fn at<F: Future>(&self, key: &Key, call: F) -> F::Output {
        with(self.vended.find(&self.location, key), call).await
    }
}

async fn with<F: Future>(credentials: Option<Credentials>, call: F) -> F::Output {
    match credentials {
        Some(credentials) => IN_USE.scope(credentials, call).await,
        None => call.await,
    }
}

impl Clock for Routed {
    fn now(&self) -> Timestamp {
        self.bucket.now()
    }
}

#[async_trait]
impl Backend for Routed {
    fn is_local(&self) -> bool {
        self.bucket.is_local()
    }

    async fn spares_rewrites(&self) -> Result<bool> {
        self.bucket.spares_rewrites().await
    }

    async fn prepare_to_list(&self, folder: &Key) -> Result<()> {
        self.at(folder, self.bucket.prepare_to_list(folder)).await
    }

    async fn list(&self, folder: &Key) -> Result<Listing> {
        self.at(folder, self.bucket.list(folder)).await
    }

    async fn list_current(&self, folder: &Key) -> Result<Listing> {
        self.at(folder, self.bucket.list_current(folder)).await
    }

    fn scan(&self, folder: Key) -> BoxStream<'_, Result<Vec<Object>>> {
        let credentials = self.vended.find(&self.location, &folder);
        let mut pieces = self.bucket.scan(folder);
        let Some(credentials) = credentials else { return pieces };
        let poll = move |context: &mut Context<'_>| {
            IN_USE.sync_scope(credentials.clone(), || pieces.poll_next_unpin(context))
        };
        stream::poll_fn(poll).boxed()
    }

    async fn list_folder(&self, folder: &Key) -> Result<Listing> {
        self.at(folder, self.bucket.list_folder(folder)).await
    }

    async fn stat(&self, key: &Key) -> Result<Option<Stamp>> {
        self.at(key, self.bucket.stat(key)).await
    }

    async fn read(&self, key: &Key, limit: u64) -> Result<Option<Blob>> {
        self.at(key, self.bucket.read(key, limit)).await
    }

    async fn create(&self, key: &Key, bytes: Bytes) -> Result<bool> {
        self.at(key, self.bucket.create(key, bytes)).await
    }

    async fn replace(&self, key: &Key, bytes: Bytes) -> Result<()> {
        self.at(key, self.bucket.replace(key, bytes)).await
    }

    async fn copy(&self, from: &Key, to: &Key) -> Result<bool> {
        self.at(to, self.bucket.copy(from, to)).await
    }

    /// One request has one signature, so a batch is split where the credentials change.
    async fn delete(&self, deletion: Deletion<'_>) -> Vec<Fate> {
        let found =
            deletion.objects.iter().map(|object| self.vended.find(&self.location, &object.key));
        let found: Vec<_> = found.collect();
        let runs: Vec<_> = found.chunk_by(PartialEq::eq).collect();
        let mut fates = Vec::new();
        for run in runs {
            let objects = &deletion.objects[fates.len()..][..run.len()];
            #[expect(clippy::disallowed_methods, reason = "it only passes the call on")]
            let call = self.bucket.delete(Deletion { objects, ..deletion });
            fates.extend(with(run[0].clone(), call).await);
        }
        fates
    }

    async fn lock_shared(&self, key: &Key) -> Result<Option<FileLock>> {
        self.bucket.lock_shared(key).await
    }
}

#[async_trait]
impl Records for Routed {
    async fn load(&self, key: &Key) -> Result<Option<Record>> {
        self.at(key, self.bucket.load(key)).await
    }

    async fn swap(&self, key: &Key, expected: Option<&Revision>, bytes: Bytes) -> Result<bool> {
        self.at(key, self.bucket.swap(key, expected, bytes)).await
    }

    async fn remove(&self, key: &Key) -> Result<()> {
        self.at(key, self.bucket.remove(key)).await
    }

    async fn keys(&self, folder: &Key) -> Result<Vec<Key>> {
        self.at(folder, self.bucket.keys(folder)).await
    }
}
