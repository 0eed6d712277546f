//! CopyObject, and a multipart copy for what is too large for it.
//!
//! S3 may answer 200 and then fail. The SDK takes such a body for the error that it is, and a body
//! that breaks off has no ETag. The transport makes the same check for object_store's copies.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use async_trait::async_trait;
use aws_sdk_s3::{
    config::{Builder, StalledStreamProtectionConfig, timeout::TimeoutConfig},
    operation::head_object::HeadObjectOutput,
    types::{CompletedMultipartUpload, CompletedPart, ServerSideEncryption},
};
use futures::{StreamExt, TryStreamExt, future::ready, stream};
use object_store::{ObjectStoreExt, path::Path};
use percent_encoding::utf8_percent_encode;

use super::client::S3;
use crate::{
    action::Action,
    bucket::{
        copier::{Copier, S3_MANAGED, Source, Storage},
        paths::{ESCAPED, escape},
        transport::MAX_HEDGED_BYTES,
    },
    error::ErrorKind,
    failure::Failure,
    meter::Operation,
    timeouts::{CONNECT_TIMEOUT, REQUEST_TIMEOUT},
};

const MAX_SINGLE_COPY_BYTES: u64 = 5 << 30;
const MIN_PART_BYTES: u64 = 512 << 20;
const MAX_PARTS: u64 = 10_000;
const PARTS_AT_ONCE: usize = 4;
const CONFLICT_BACKOFF: Duration = Duration::from_millis(200);
/// A copy is given the time that it would take at this rate, beside the usual timeout.
const SLOWEST_BYTES_PER_SECOND: u64 = 4 << 20;

#[async_trait]
impl Copier for S3 {
    /// An ETag is no sign either. AWS gives an object under a KMS key one that is not its MD5, but
    /// Ceph does not, and only a copy that has lost the key would show the difference.
    fn lists_encryption(&self) -> bool {
        false
    }

    async fn storage(&self, path: &Path, version: Option<&str>) -> Result<Storage, Failure> {
        let head = head(self, path, version).await?;
        let algorithm = head.server_side_encryption.map(|kind| kind.as_str().to_owned());
        let class = head.storage_class.map(|class| class.as_str().into()).unwrap_or_default();
        Ok(Storage { class, key: head.ssekms_key_id.or(algorithm.clone()), algorithm })
    }

    async fn copy(
        &self,
        from: &Source<'_>,
        to: &Path,
        like: Option<&Storage>,
    ) -> Result<(), Failure> {
        let copy = |like| async move {
            match (from.size, from.version, like) {
                (size, None, None) if size <= MAX_HEDGED_BYTES as u64 => {
                    copy_small(self, &from.path, to).await
                }
                (..=MAX_SINGLE_COPY_BYTES, ..) => Box::pin(copy_whole(self, from, to, like)).await,
                _ => Box::pin(copy_in_parts(self, from, to, like)).await,
            }
        };
        let has_the_usual_key = like.is_some_and(|like| like.key.as_deref() == Some(S3_MANAGED));
        let is_key_given = self.encryption.as_ref().is_some_and(|given| given.kms_key.is_some());
        let may_change_key = has_the_usual_key || like.is_some() && is_key_given;
        match copy(like).await {
            // The bucket's policy may have come to demand another key. That is accepted in place of
            // S3's own, which is no stronger, or if the operator has named it.
            Err(failure) if may_change_key && failure.kind() == ErrorKind::Denied => {
                copy(None).await
            }
            // Another write of the key was in flight, as when a build revives an object that is
            // being put back.
            Err(Failure::Answered { status: 409, .. }) => {
                tokio::time::sleep(CONFLICT_BACKOFF).await;
                copy(like).await
            }
            made => made,
        }
    }
}

async fn head(s3: &S3, path: &Path, version: Option<&str>) -> Result<HeadObjectOutput, Failure> {
    let request = s3.client.head_object().bucket(&s3.bucket).key(path.as_ref());
    let request = request.set_version_id(version.map(Into::into));
    Box::pin(s3.hedged(Operation::Head, || request.clone().send())).await
}

/// Copies a small object that needs no version or key of its own named, as most trash does.
///
/// object_store spends much less CPU on a request than the SDK, and its connections are open
/// already from the pass's reads. Its transport hedges and counts the request, and checks the result.
async fn copy_small(s3: &S3, from: &Path, to: &Path) -> Result<(), Failure> {
    s3.objects.copy(from, to).await.map_err(|error| match Failure::from(error) {
        // object_store's 409 reads as a failed condition, but this request has no condition.
        Failure::Answered { status: 412, code } => Failure::Answered { status: 409, code },
        failure => failure,
    })
}

async fn copy_whole(
    s3: &S3,
    from: &Source<'_>,
    to: &Path,
    like: Option<&Storage>,
) -> Result<(), Failure> {
    let (algorithm, key, bucket_key) = encryption(s3, like);
    let request = s3.client.copy_object().bucket(&s3.bucket).key(to.as_ref());
    let request = request.copy_source(copy_source_header(s3, from));
    let request = request.set_server_side_encryption(algorithm).set_ssekms_key_id(key);
    let request = request.set_bucket_key_enabled(bucket_key);
    // A large copy is slow for its size alone, so it is not hedged.
    let answer = if from.size <= MAX_HEDGED_BYTES as u64 {
        s3.hedged(Operation::Copy, || request.clone().send()).await?
    } else {
        let send = request.customize().config_override(timeouts_for(from.size)).send();
        s3.count(Operation::Copy, Box::pin(send).await)?
    };
    required(answer.copy_object_result.and_then(|result| result.e_tag)).map(drop)
}

async fn copy_in_parts(
    s3: &S3,
    from: &Source<'_>,
    to: &Path,
    like: Option<&Storage>,
) -> Result<(), Failure> {
    let head = head(s3, &from.path, from.version).await?;
    let (algorithm, key, bucket_key) = encryption(s3, like);
    let size = head.content_length.and_then(|size| size.try_into().ok()).unwrap_or(from.size);
    let create = s3.client.create_multipart_upload().bucket(&s3.bucket).key(to.as_ref());
    let create = create
        .set_server_side_encryption(algorithm)
        .set_ssekms_key_id(key)
        .set_bucket_key_enabled(bucket_key)
        .set_metadata(head.metadata)
        .set_content_type(head.content_type)
        .set_content_encoding(head.content_encoding)
        .set_content_language(head.content_language)
        .set_content_disposition(head.content_disposition)
        .set_cache_control(head.cache_control);
    let upload = required(s3.count(Operation::Put, Box::pin(create.send()).await)?.upload_id)?;

    let source = Source { path: from.path.clone(), version: from.version, size };
    let Err(failure) = upload_parts(s3, &upload, &source, head.e_tag, to).await else {
        return Ok(());
    };
    let abort = s3.client.abort_multipart_upload().bucket(&s3.bucket).key(to.as_ref());
    let abort = abort.upload_id(upload);
    let aborted = Box::pin(s3.hedged(Operation::Delete, || abort.clone().send())).await;
    if let Some(failure) = aborted.err().filter(|failure| !failure.is_absent()) {
        let error = s3.service.error(Action::AbortCopy, "", &failure);
        tracing::warn!(%error, "its parts stay until a lifecycle rule aborts the upload");
    }
    Err(match failure {
        // A 404 may mean that the upload is gone, so it must not be reported as an absent source.
        failure if failure.is_absent() => Failure::NoAnswer("the copy was ended".into()),
        failure => failure,
    })
}

/// Copies the parts and completes the upload. `e_tag` makes every part come from the same write of
/// the source.
async fn upload_parts(
    s3: &S3,
    upload: &str,
    from: &Source<'_>,
    e_tag: Option<String>,
    to: &Path,
) -> Result<(), Failure> {
    let part_size = MIN_PART_BYTES.max(from.size.div_ceil(MAX_PARTS));
    let part = |index: u64| {
        let (number, start) = (index as i32 + 1, index * part_size);
        let end = from.size.min(start + part_size) - 1;
        let request = s3.client.upload_part_copy().bucket(&s3.bucket).key(to.as_ref());
        let request = request
            .upload_id(upload)
            .part_number(number)
            .copy_source(copy_source_header(s3, from))
            .copy_source_range(format!("bytes={start}-{end}"))
            .set_copy_source_if_match(e_tag.clone());
        async move {
            let send = request.customize().config_override(timeouts_for(part_size)).send();
            let result = s3.count(Operation::Copy, Box::pin(send).await)?.copy_part_result;
            let e_tag = required(result.and_then(|result| result.e_tag))?;
            Ok::<_, Failure>(CompletedPart::builder().part_number(number).e_tag(e_tag).build())
        }
    };
    // Parts that have begun are awaited even after a failure, or they could outlive the abort.
    let has_failed = AtomicBool::new(false);
    let indices = stream::iter(0..from.size.div_ceil(part_size));
    let parts = indices.take_while(|_| ready(!has_failed.load(Ordering::Relaxed))).map(part);
    let parts = parts.buffered(PARTS_AT_ONCE);
    let parts = parts.inspect_err(|_| has_failed.store(true, Ordering::Relaxed));
    let parts = parts.collect::<Vec<_>>().await.into_iter().collect::<Result<_, _>>()?;
    let parts = CompletedMultipartUpload::builder().set_parts(Some(parts)).build();
    let complete = s3.client.complete_multipart_upload().bucket(&s3.bucket);
    let complete = complete.key(to.as_ref()).upload_id(upload).multipart_upload(parts);
    let send = complete.customize().config_override(timeouts_for(MAX_SINGLE_COPY_BYTES)).send();
    required(s3.count(Operation::Put, Box::pin(send).await)?.e_tag).map(drop)
}

fn copy_source_header(s3: &S3, from: &Source<'_>) -> String {
    let version = from.version.map(|id| format!("?versionId={}", utf8_percent_encode(id, ESCAPED)));
    format!("{}/{}{}", s3.bucket, escape(&from.path), version.unwrap_or_default())
}

/// A copy's algorithm, its KMS key, and whether it uses a bucket key. The first two are those of
/// `like` if that is encrypted, and otherwise the operator's.
fn encryption(
    s3: &S3,
    like: Option<&Storage>,
) -> (Option<ServerSideEncryption>, Option<String>, Option<bool>) {
    let given = s3.encryption.as_ref();
    let (algorithm, key) = match like {
        Some(Storage { algorithm: Some(algorithm), key, .. }) => {
            (Some(algorithm.as_str().into()), key.clone().filter(|key| key != algorithm))
        }
        _ => (
            given.map(|given| given.algorithm.clone()),
            given.and_then(|given| given.kms_key.clone()),
        ),
    };
    let is_kms = algorithm == Some(ServerSideEncryption::AwsKms);
    (algorithm, key, given.and_then(|given| given.uses_bucket_key).filter(|_| is_kms))
}

/// Timeouts for a request that copies `size` bytes, and that is silent until it has done so.
fn timeouts_for(size: u64) -> Builder {
    let time = REQUEST_TIMEOUT + Duration::from_secs(size / SLOWEST_BYTES_PER_SECOND);
    let timeouts = TimeoutConfig::builder().connect_timeout(CONNECT_TIMEOUT);
    Builder::new()
        .timeout_config(timeouts.operation_attempt_timeout(time).build())
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
}

/// A field that every complete answer has. Without it, the answer broke off after its 200.
fn required(field: Option<String>) -> Result<String, Failure> {
    field.ok_or_else(|| Failure::NoAnswer("its answer broke off".into()))
}
