//! Lists a versioned bucket.

use std::collections::{BTreeMap, HashMap};

use aws_sdk_s3::{operation::list_object_versions::ListObjectVersionsOutput, primitives::DateTime};
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};

use super::client::S3;
use crate::{
    action::Action,
    backend::{History, Object, Stamp},
    bucket::{
        classes::is_standard,
        lookup::{Page, Start},
        paths::relative,
        stamps::{NULL_VERSION, end_of_second, version_id, version_tag},
    },
    error::{Result, StoreError},
    failure::Failure,
    key::Key,
    meter::Operation,
};

/// The state of a listing between two pages.
#[derive(Default)]
struct Cursor {
    key_marker: Option<String>,
    version_marker: Option<String>,
    /// The last key of a page is held back here, since its history can go on in the next page.
    current: BTreeMap<Key, Stamp>,
    earlier: HashMap<Key, Vec<Box<str>>>,
}

/// In order, the current objects whose full keys begin with `start` and follow `after`, each with
/// the ids of its history. A key whose latest entry is a delete marker was deleted by someone
/// else, and is left out.
pub(crate) fn list(
    s3: &S3,
    prefix: Key,
    start: String,
    after: Option<String>,
) -> BoxStream<'_, Result<Object>> {
    let first = Cursor { key_marker: after, ..Cursor::default() };
    let pages = stream::try_unfold(Some(first), move |cursor| {
        let (prefix, start) = (prefix.clone(), start.clone());
        async move {
            let Some(mut cursor) = cursor else { return Ok(None) };
            let page = request_page(s3, start, &cursor).await.map_err(listing_error(s3))?;
            let has_more = page.is_truncated() == Some(true);
            let objects = cursor.advance(&prefix, page);
            Ok(Some((stream::iter(objects).map(Ok), has_more.then_some(cursor))))
        }
    });
    pages.try_flatten().boxed()
}

/// Lists the history of one key. `path` is relative to the bucket.
pub(crate) async fn history(s3: &S3, path: Key) -> Result<History> {
    let (mut cursor, mut histories) = (Cursor::default(), BTreeMap::new());
    loop {
        let page = request_page(s3, path.to_string(), &cursor).await.map_err(listing_error(s3))?;
        add_histories(&mut histories, &page);
        // Keys that only begin with `path` are listed after it, so seeing one means that its
        // history is complete.
        let is_past = histories.keys().any(|listed| listed != path.as_str());
        if is_past || page.is_truncated() != Some(true) {
            return Ok(histories.remove(path.as_str()).unwrap_or_default());
        }
        (cursor.key_marker, cursor.version_marker) =
            (page.next_key_marker, page.next_version_id_marker);
    }
}

/// The histories that one page holds in full. `None` if the bucket will not list there.
pub(crate) async fn page_of_histories(
    s3: &S3,
    prefix: &Key,
    start: Start,
) -> Result<Option<Page<History>>> {
    let Start { folder, after } = start.in_bucket(prefix);
    let key_marker = Some(after).filter(|after| *after != folder);
    let page = request_page(s3, folder, &Cursor { key_marker, ..Cursor::default() }).await;
    let Some(page) = s3.service.unless_refused(Action::ListVersions, page)? else {
        return Ok(None);
    };
    let (mut histories, is_last) = (BTreeMap::new(), page.is_truncated() != Some(true));
    add_histories(&mut histories, &page);
    if !is_last {
        histories.pop_last();
    }
    let entries = histories.into_iter().filter_map(|(k, h)| Some((relative(prefix, &k)?, h)));
    Ok(Some(Page { entries: entries.collect(), is_last }))
}

/// Keeps one of gleaner's own records from piling up versions. A failure costs only space.
pub(crate) async fn remove_replaced(s3: &S3, path: &str, version: &str) {
    if version != NULL_VERSION {
        let _ = remove_version(s3, path, version).await;
    }
}

/// Removes one of gleaner's own records, and leaves no delete marker.
pub(crate) async fn remove_all(s3: &S3, path: &str) -> Result<()> {
    let listed = list(s3, Key::root(), path.into(), None);
    let listed: Vec<_> = listed.try_collect().await?;
    for object in listed.iter().filter(|object| object.key.as_str() == path) {
        for version in version_ids(object).flatten() {
            remove_version(s3, path, version).await?;
        }
    }
    Ok(())
}

async fn remove_version(s3: &S3, path: &str, version: &str) -> Result<()> {
    let request = s3.client.delete_object().bucket(&s3.bucket).key(path).version_id(version);
    // Hedging is safe here: an attempt that lands late names the same version, and so cannot remove
    // a later write.
    let removed = s3.hedged(Operation::Delete, || request.clone().send()).await;
    removed.map(drop).map_err(|failure| s3.service.error(Action::DeleteVersion, "", &failure))
}

async fn request_page(
    s3: &S3,
    start: String,
    cursor: &Cursor,
) -> Result<ListObjectVersionsOutput, Failure> {
    let request = s3.client.list_object_versions().bucket(&s3.bucket).prefix(start);
    let request = request.set_key_marker(cursor.key_marker.clone());
    let request = request.set_version_id_marker(cursor.version_marker.clone());
    let page = Box::pin(s3.hedged(Operation::List, || request.clone().send())).await?;
    if page.is_truncated() == Some(true) && page.next_key_marker().is_none() {
        return Err(Failure::NoAnswer("a listing broke off".into()));
    }
    for version in page.versions() {
        if version.storage_class().is_some_and(|class| !is_standard(class.as_str())) {
            s3.transport.unusual.note(version.key().unwrap_or_default());
        }
    }
    Ok(page)
}

fn listing_error(s3: &S3) -> impl Fn(Failure) -> StoreError {
    |failure| s3.service.error(Action::ListVersions, "", &failure)
}

/// The version ids to delete to remove `object`. The current version comes last, so that no older
/// one becomes current.
pub(super) fn version_ids(object: &Object) -> impl Iterator<Item = Option<&str>> {
    let earlier = object.earlier.iter().map(|id| Some(&**id));
    earlier.chain([version_id(&object.stamp)])
}

/// Adds a page's versions and markers to `histories`, whose keys are relative to the bucket.
fn add_histories(histories: &mut BTreeMap<String, History>, page: &ListObjectVersionsOutput) {
    for version in page.versions() {
        let history = histories.entry(version.key().unwrap_or_default().into()).or_default();
        // The current version leads, however a server orders those of one second.
        let at = if version.is_latest() == Some(true) { 0 } else { history.versions.len() };
        let stamp = stamp(version.version_id(), version.size(), version.last_modified());
        history.versions.insert(at, stamp);
    }
    for marker in page.delete_markers() {
        let history = histories.entry(marker.key().unwrap_or_default().into()).or_default();
        let stamp = stamp(marker.version_id(), None, marker.last_modified());
        if marker.is_latest() == Some(true) {
            history.latest_marker = Some(stamp.clone());
        }
        history.markers.push(stamp);
    }
}

fn stamp(id: Option<&str>, size: Option<i64>, written: Option<&DateTime>) -> Stamp {
    Stamp {
        size: size.and_then(|size| size.try_into().ok()).unwrap_or(0),
        modified: end_of_second(written.map_or(i64::MAX, DateTime::secs)),
        tag: version_tag(id),
    }
}

impl Cursor {
    /// Answers with the objects whose histories are now complete.
    fn advance(&mut self, prefix: &Key, page: ListObjectVersionsOutput) -> Vec<Object> {
        let key = |full: Option<&str>| relative(prefix, full?);
        for version in page.versions() {
            let Some(key) = key(version.key()) else { continue };
            if version.is_latest() != Some(true) {
                self.earlier.entry(key).or_default().extend(version.version_id().map(Into::into));
                continue;
            }
            let stamp = stamp(version.version_id(), version.size(), version.last_modified());
            self.current.insert(key, stamp);
        }
        for marker in page.delete_markers() {
            if let Some(key) = key(marker.key()) {
                self.earlier.entry(key).or_default().extend(marker.version_id().map(Into::into));
            }
        }

        let (mut current, mut earlier) =
            (std::mem::take(&mut self.current), std::mem::take(&mut self.earlier));
        if page.is_truncated() == Some(true) {
            self.current.extend(current.pop_last());
            self.earlier.extend(self.current.keys().filter_map(|last| earlier.remove_entry(last)));
        }
        (self.key_marker, self.version_marker) =
            (page.next_key_marker, page.next_version_id_marker);
        let with_history = |(key, stamp)| {
            let earlier = earlier.remove(&key).unwrap_or_default().into();
            Object { key, stamp, earlier }
        };
        current.into_iter().map(with_history).collect()
    }
}
