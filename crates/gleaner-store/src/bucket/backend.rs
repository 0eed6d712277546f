//! Implements [`Backend`] for a bucket, by choosing between object_store and the cloud's own calls.

use std::{ops::Range, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryFutureExt, TryStreamExt, future::ready, stream::BoxStream};
use object_store::{GetOptions, ObjectStoreExt, PutMode, UpdateVersion};

use super::{
    client::ObjectClient,
    copier::Copier,
    copy::CheckedCopier,
    lookup::{Page, Start, look_up},
    ranges,
    s3::{self, S3, Versioning, versions},
    signed::SignedDeletes,
    stamps::{NULL_VERSION, by_etag, version_id, version_tag},
};
use crate::{
    action::Action,
    backend::{
        Backend, Blob, Capabilities, Copied, DeleteOutcome, Deletion, FileLock, History, Listing,
        Object, Removal, Stamp,
    },
    error::Result,
    key::Key,
    time::{Clock, Timestamp},
};

pub(crate) struct Bucket {
    pub(super) client: ObjectClient,
    pub(super) provider: Provider,
}

/// The cloud's own client, for deletes, copies and versions.
pub(super) enum Provider {
    S3(S3),
    /// Azure or Google Cloud.
    Signed(SignedDeletes, Box<dyn Copier>),
}

impl Bucket {
    /// The S3 client, if the bucket holds versions.
    pub(super) async fn with_versions(&self) -> Result<Option<&S3>> {
        let Provider::S3(s3) = &self.provider else { return Ok(None) };
        Ok((s3.versioning().await? != Versioning::Off).then_some(s3))
    }

    /// The objects below `folder` that follow `after`, with their histories if `versioned` is given.
    fn listing<'a>(
        &'a self,
        versioned: Option<&'a S3>,
        folder: &Key,
        after: Option<&Key>,
    ) -> Result<BoxStream<'a, Result<Object>>> {
        let Some(s3) = versioned else { return self.client.list(folder, after) };
        let below = format!("{}/", self.client.path(folder)?).trim_start_matches('/').into();
        let after = after.map(|key| self.client.path(key)).transpose()?;
        Ok(versions::list(s3, self.client.prefix.clone(), below, after.map(Into::into)))
    }

    /// Lists one page of current objects, stamped with their version ids if there are any.
    async fn page_of_stamps(&self, start: Start) -> Result<Option<Page<Stamp>>> {
        let Some(s3) = self.with_versions().await? else {
            return self.client.page_of_stamps(start).await;
        };
        let current = |(key, history): (Key, History)| {
            let newest = history.versions.into_iter().next();
            Some((key, newest.filter(|_| history.latest_marker.is_none())?))
        };
        let page = versions::page_of_histories(s3, &self.client.prefix, start).await?;
        Ok(page.map(|Page { entries, is_last }| Page {
            entries: entries.into_iter().filter_map(current).collect(),
            is_last,
        }))
    }

    /// Writes a version again that a delete marker hides, for a server that refuses `If-None-Match`
    /// there. versitygw does, since its marker keeps the version's ETag. The condition here is that
    /// ETag, so on any server this can replace nothing but the same bytes.
    async fn write_over_marker(&self, key: &Key, bytes: Bytes) -> Result<bool> {
        let Some(s3) = self.with_versions().await? else { return Ok(false) };
        let history = versions::history(s3, self.client.prefix.join(key)).await?;
        let Some(hidden) = history.latest_marker.and(history.versions.first()) else {
            return Ok(false);
        };
        match self.get_version(key, hidden).await? {
            Some((stored, e_tag @ Some(_))) if stored == bytes => {
                let condition = UpdateVersion { e_tag, version: None };
                self.client.put(key, bytes, PutMode::Update(condition)).await
            }
            _ => Ok(false),
        }
    }

    /// The bytes and the ETag of the write that `stamp` names.
    async fn get_version(
        &self,
        key: &Key,
        stamp: &Stamp,
    ) -> Result<Option<(Bytes, Option<String>)>> {
        let version = version_id(stamp).map(Into::into);
        let action = if version.is_some() { Action::ReadVersion } else { Action::Read };
        let options = GetOptions { version, ..GetOptions::default() };
        let path = self.client.path(key)?;
        let get = async {
            let got = self.client.objects.get_opts(&path, options).await?;
            let e_tag = got.meta.e_tag.clone();
            got.bytes().await.map(|bytes| (bytes, e_tag))
        };
        self.client.if_present(action, key, get.await)
    }

    fn copier(&self) -> CheckedCopier<'_> {
        let copier: &dyn Copier = match &self.provider {
            Provider::S3(s3) => s3,
            Provider::Signed(_, copier) => &**copier,
        };
        CheckedCopier { client: &self.client, copier, records: self }
    }
}

impl Clock for Bucket {
    fn now(&self) -> Timestamp {
        self.client.transport.clock.now()
    }
}

#[async_trait]
impl Backend for Bucket {
    fn capabilities(&self) -> Capabilities {
        Capabilities::BUCKET
    }

    async fn removal(&self) -> Result<Removal> {
        Ok(match &self.provider {
            Provider::S3(s3) if s3.versioning().await? == Versioning::On => Removal::Marker,
            _ => Removal::Copy,
        })
    }

    async fn prepare_to_list(&self, _folder: &Key) -> Result<()> {
        self.with_versions().await.map(drop)
    }

    async fn list(&self, folder: &Key) -> Result<Listing> {
        let Some(s3) = self.with_versions().await? else { return self.list_current(folder).await };
        let objects = self.listing(Some(s3), folder, None)?.try_collect().await?;
        Ok(Listing { objects, ..Listing::default() })
    }

    fn scan(&self, folder: Key) -> BoxStream<'_, Result<Vec<Object>>> {
        self.scan_in_ranges(folder, Vec::new())
    }

    fn scan_in_ranges(&self, folder: Key, cuts: Vec<Key>) -> BoxStream<'_, Result<Vec<Object>>> {
        let scan = async move {
            let versioned = self.with_versions().await?;
            let after = move |after: Option<&Key>| {
                ready(self.listing(versioned, &folder, after)).try_flatten_stream().boxed()
            };
            // Only S3 is split into ranges. Azure lists a hierarchical account in another order,
            // and cannot always start midway.
            Ok(match matches!(self.provider, Provider::S3(_)) {
                true if !cuts.is_empty() => ranges::scan_between(Arc::new(after), cuts),
                may_split => ranges::scan(Arc::new(after), None, may_split),
            })
        };
        scan.try_flatten_stream().boxed()
    }

    async fn list_current(&self, folder: &Key) -> Result<Listing> {
        let objects = self.listing(None, folder, None)?.try_collect().await?;
        Ok(Listing { objects, ..Listing::default() })
    }

    async fn list_folder(&self, folder: &Key) -> Result<Listing> {
        let listed =
            self.client.objects.list_with_delimiter(Some(&self.client.path(folder)?)).await;
        let listed = listed.map_err(|error| self.client.failed(Action::List, folder, error))?;
        let folders =
            listed.common_prefixes.iter().filter_map(|path| self.client.key(path)).collect();
        let objects = listed.objects.iter().filter_map(|meta| self.client.listed(meta)).collect();
        Ok(Listing { objects, folders, ..Listing::default() })
    }

    async fn stat(&self, key: &Key) -> Result<Option<Stamp>> {
        if self.client.is_too_long(key) {
            return Ok(None);
        }
        let (client, path) = (&self.client, self.client.path(key)?);
        let head = client.unmasking_absence(&path, None, || client.objects.head(&path)).await;
        let Some(meta) = self.client.if_present(Action::Read, key, head)? else { return Ok(None) };
        Ok(Some(match self.with_versions().await? {
            Some(_) => Stamp { tag: version_tag(meta.version.as_deref()), ..by_etag(&meta) },
            None => by_etag(&meta),
        }))
    }

    async fn stat_all(&self, keys: &[Key]) -> Result<Vec<Option<Stamp>>> {
        let page = |start| self.page_of_stamps(start);
        look_up(keys, page, |key| async move { self.stat(&key).await }).await
    }

    async fn histories(&self, keys: &[Key]) -> Result<Vec<History>> {
        let Some(s3) = self.with_versions().await? else {
            return Ok(vec![History::default(); keys.len()]);
        };
        let prefix = &self.client.prefix;
        let page = |start| versions::page_of_histories(s3, prefix, start);
        let one = |key: Key| versions::history(s3, prefix.join(key)).map_ok(Some);
        Ok(look_up(keys, page, one).await?.into_iter().map(Option::unwrap_or_default).collect())
    }

    async fn read_version(&self, Object { key, stamp, .. }: &Object) -> Result<Option<Bytes>> {
        Ok(self.get_version(key, stamp).await?.map(|(bytes, _)| bytes))
    }

    async fn read(&self, key: &Key, limit: u64) -> Result<Option<Blob>> {
        Ok(self
            .client
            .get(key, limit)
            .await?
            .map(|(bytes, meta)| Blob { bytes, stamp: by_etag(&meta) }))
    }

    async fn read_range(&self, key: &Key, range: Range<u64>) -> Result<Option<Blob>> {
        let got = self.client.get_range(key, range).await?;
        Ok(got.map(|(bytes, meta)| Blob { bytes, stamp: by_etag(&meta) }))
    }

    async fn create(&self, key: &Key, bytes: Bytes) -> Result<bool> {
        Ok(self.client.put(key, bytes.clone(), PutMode::Create).await?
            || Box::pin(self.write_over_marker(key, bytes)).await?)
    }

    async fn replace(&self, key: &Key, bytes: Bytes) -> Result<()> {
        self.client.put(key, bytes, PutMode::Overwrite).await.map(drop)
    }

    async fn copy(&self, from: &Object, to: &Key) -> Result<Copied> {
        self.copier().copy(from, to).await
    }

    async fn copy_all(&self, copies: &[(&Object, Key)]) -> Result<Vec<Copied>> {
        self.copier().copy_all(copies).await
    }

    async fn copy_back(&self, from: &Object, to: &Key) -> Result<Copied> {
        self.copier().copy_back(from, to).await
    }

    async fn delete(&self, deletion: Deletion<'_>) -> Vec<DeleteOutcome> {
        match &self.provider {
            Provider::S3(s3) => s3::delete(s3, &self.client.prefix, deletion).await,
            Provider::Signed(signed, _) => signed.delete(&self.client, deletion).await,
        }
    }

    async fn check_removal(&self, written: &Key) -> Result<()> {
        let Provider::S3(s3) = &self.provider else { return Ok(()) };
        let head = self.client.objects.head(&self.client.path(written)?).await;
        let version = self.client.if_present(Action::Read, written, head)?.and_then(|m| m.version);
        match version.is_some_and(|id| id != NULL_VERSION) {
            true => s3.check_versioning_is_readable().await,
            false => Ok(()),
        }
    }

    async fn send_late_delete(&self, object: &Object) -> Result<()> {
        match &self.provider {
            Provider::S3(s3) => s3::send_late(s3, &self.client.prefix, object).await,
            Provider::Signed(signed, _) => signed.send_late(&self.client, &object.key).await,
        }
    }

    async fn lock_shared(&self, _key: &Key) -> Result<Option<FileLock>> {
        Ok(None)
    }
}
