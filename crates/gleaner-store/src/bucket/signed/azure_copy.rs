//! Azure's Copy Blob, which may answer before it has finished.
//!
//! A copy that is pending, or has failed, is an empty blob. So each request names the blob that it
//! may replace: one that arrived late could otherwise empty a finished copy whose source has gone.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use http::{
    HeaderMap, Request,
    header::{CONTENT_LENGTH, IF_MATCH, IF_NONE_MATCH},
    request::Builder,
};
use object_store::{ObjectStore, ObjectStoreExt, client::HttpClient, path::Path};
use tokio::time::{Instant, sleep};

use super::{
    azure::AzureSigner,
    request::{bodiless, send_with_retries},
};
use crate::{
    bucket::copier::{Copier, Source, Storage},
    failure::Failure,
};

const MAX_ATTEMPTS: usize = 3;
const FIRST_POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(5);
/// A copy that makes no progress for this long is aborted.
const STALL_TIMEOUT: Duration = Duration::from_mins(10);

pub(crate) struct AzureCopier {
    pub(crate) signer: Arc<AzureSigner>,
    pub(crate) client: HttpClient,
    /// Copy Blob takes no customer-provided key. This client then sends Put Blob From URL.
    pub(crate) with_customer_key: Option<Arc<dyn ObjectStore>>,
}

#[async_trait]
impl Copier for AzureCopier {
    fn lists_encryption(&self) -> bool {
        true
    }

    async fn storage(&self, path: &Path, _: Option<&str>) -> Result<Storage, Failure> {
        if let Some(objects) = &self.with_customer_key {
            return Ok(objects.head(path).await.map(|_| Storage::default())?);
        }
        let blob = self.head(path).await?;
        let key = Some(text(&blob, "x-ms-encryption-scope").to_owned()).filter(|s| !s.is_empty());
        Ok(Storage { class: text(&blob, "x-ms-access-tier").into(), key, algorithm: None })
    }

    async fn copy(
        &self,
        from: &Source<'_>,
        to: &Path,
        like: Option<&Storage>,
    ) -> Result<(), Failure> {
        if let Some(objects) = &self.with_customer_key {
            return Ok(objects.copy(&from.path, to).await?);
        }
        let (mut replacing, mut attempts) = (None::<String>, 1);
        let mut blob = loop {
            match self.start(&from.path, to, replacing.as_deref()).await {
                Err(failure) if is_occupied(&failure) && attempts < MAX_ATTEMPTS => attempts += 1,
                started => break started?,
            }
            replacing = match self.await_pending_copy(to).await {
                Err(failure) if failure.is_absent() => None,
                // This is a put-back, and the live blob has the same bytes already. Copying over it
                // would empty it for a while.
                Ok(blob) if like.is_some() && !has_failed(&blob) => return Ok(()),
                blob => Some(text(&blob?, "etag").into()),
            };
        };
        if status(&blob) != "success" {
            blob = self.await_pending_copy(to).await?;
        }
        if !has_failed(&blob) {
            return Ok(());
        }
        let url = self.signer.url_of(to);
        self.send(|| Request::delete(&url).header(IF_MATCH, text(&blob, "etag"))).await?;
        Err(Failure::Answered { status: 202, code: "CopyFailed".into() })
    }
}

impl AzureCopier {
    async fn start(
        &self,
        from: &Path,
        to: &Path,
        replacing: Option<&str>,
    ) -> Result<HeaderMap, Failure> {
        // A SAS token has to be in the source's URL too. Other credentials cover both blobs.
        let source = bodiless(Request::get(self.signer.url_of(from)))?;
        let source = self.signer.authorized(source).await?.uri().to_string();
        let (condition, e_tag) = replacing.map_or((IF_NONE_MATCH, "*"), |e_tag| (IF_MATCH, e_tag));
        let request = || {
            let put = Request::put(self.signer.url_of(to)).header(CONTENT_LENGTH, 0);
            put.header("x-ms-copy-source", &source).header(&condition, e_tag)
        };
        self.send(request).await
    }

    /// The blob's properties, once no copy to it is pending.
    async fn await_pending_copy(&self, path: &Path) -> Result<HeaderMap, Failure> {
        let (mut pause, mut progress, mut since) =
            (FIRST_POLL_INTERVAL, String::new(), Instant::now());
        loop {
            let blob = self.head(path).await?;
            if status(&blob) != "pending" {
                return Ok(blob);
            }
            if text(&blob, "x-ms-copy-progress") != progress {
                (progress, since) = (text(&blob, "x-ms-copy-progress").into(), Instant::now());
            } else if since.elapsed() > STALL_TIMEOUT {
                let (url, id) = (self.signer.url_of(path), text(&blob, "x-ms-copy-id"));
                let put = || Request::put(format!("{url}?comp=copy&copyid={id}"));
                self.send(|| put().header("x-ms-copy-action", "abort").header(CONTENT_LENGTH, 0))
                    .await?;
            }
            sleep(pause).await;
            pause = MAX_POLL_INTERVAL.min(pause * 2);
        }
    }

    async fn head(&self, path: &Path) -> Result<HeaderMap, Failure> {
        self.send(|| Request::head(self.signer.url_of(path))).await
    }

    async fn send(&self, request: impl Fn() -> Builder) -> Result<HeaderMap, Failure> {
        let request = self.signer.authorized(bodiless(request())?).await?;
        Ok(send_with_retries(&self.client, request).await?.0)
    }
}

fn is_occupied(failure: &Failure) -> bool {
    matches!(failure, Failure::Answered { status, code }
        if *status == 412 || code == "BlobAlreadyExists" || code == "PendingCopyOperation")
}

fn has_failed(blob: &HeaderMap) -> bool {
    matches!(status(blob), "failed" | "aborted")
}

fn status(blob: &HeaderMap) -> &str {
    text(blob, "x-ms-copy-status")
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}
