use std::{ops::Range, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use serde::{Deserialize, Serialize};

use crate::{
    error::{ErrorKind, Result, StoreError},
    key::Key,
    time::{Clock, Timestamp},
    trash::TrashFolder,
};

pub(crate) const VERSION_TAG: &str = "version:";
const STATS_AT_ONCE: usize = 64;
/// This is enough to keep MinIO busy from 20 ms away. Each of its writes takes locks on one staging
/// folder, so more copies at once only queue there.
pub(crate) const COPIES_AT_ONCE: usize = 64;

/// Tells one write of a key from another, even of the same bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    /// When the key was last written. It may be rounded up, but never down.
    pub modified: Timestamp,
    /// The inode, version id or ETag.
    pub tag: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    pub key: Key,
    #[serde(flatten)]
    pub stamp: Stamp,
    /// In a versioned bucket, the ids of the key's earlier versions and delete markers.
    #[serde(skip)]
    pub earlier: Box<[Box<str>]>,
}

impl Stamp {
    /// The id of this version in a bucket with versioning, spelt as in [`Object::earlier`].
    pub fn version_id(&self) -> &str {
        self.tag.strip_prefix(VERSION_TAG).unwrap_or(&self.tag)
    }
}

impl Object {
    pub fn new(key: Key, stamp: Stamp) -> Self {
        Self { key, stamp, earlier: Box::default() }
    }
}

/// When a file was written, and when it came to its place.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub written: Timestamp,
    /// Never before `written`. A change of the file's owner, mode or links looks like an arrival.
    pub arrived: Timestamp,
}

pub struct Blob {
    pub bytes: Bytes,
    pub stamp: Stamp,
}

#[derive(Debug, Default)]
pub struct Listing {
    pub objects: Vec<Object>,
    /// Filled by [`Backend::list_folder`] only.
    pub folders: Vec<Key>,
    /// Symbolic links, and special files such as pipes. They are not opened, so a caller must not
    /// take what they hide as absent.
    pub links: Vec<Key>,
    /// How many objects [`Backend::list_folder_without`] left out after it had paid to list them.
    pub left_out: usize,
}

pub type NameFilter = fn(&str) -> bool;

/// What a bucket with versioning holds under one key.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// The versions that hold data, newest first.
    pub versions: Vec<Stamp>,
    /// Delete markers. One is deleted like a version, by its stamp.
    pub markers: Vec<Stamp>,
    /// The marker that hides the key. If there is none, the newest version is current.
    pub latest_marker: Option<Stamp>,
}

/// What callers may rely on, so that none has to ask which kind of backend it has.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// A delete cannot take effect once its process has died. A request to a bucket can.
    pub deletes_end_with_the_process: bool,
    /// Deleting an absent key is refused whenever deleting a present one beside it would be.
    pub has_trial_deletes: bool,
    /// Two batches of deletes end sooner side by side than one after the other.
    pub has_parallel_batches: bool,
    /// Hadoop keeps a checksum file beside each file here.
    pub has_hadoop_checksums: bool,
    /// A file can come with an old date, so [`Backend::arrivals`] knows more than its stamp does.
    pub admits_old_dates: bool,
    /// Each request costs money, so a daemon should send few while nothing changes.
    pub charges_for_requests: bool,
    /// How often a process that waits for a record to change should read it.
    pub poll_interval: Duration,
}

impl Capabilities {
    pub const DISK: Self = Self {
        deletes_end_with_the_process: true,
        has_trial_deletes: false,
        has_parallel_batches: false,
        has_hadoop_checksums: true,
        admits_old_dates: true,
        charges_for_requests: false,
        poll_interval: Duration::from_millis(20),
    };
    pub const BUCKET: Self = Self {
        deletes_end_with_the_process: false,
        has_trial_deletes: true,
        has_parallel_batches: true,
        has_hadoop_checksums: false,
        admits_old_dates: false,
        charges_for_requests: true,
        poll_interval: Duration::from_millis(150),
    };
}

/// How a backend removes an object so that it can come back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    Rename,
    /// The bucket has versioning on.
    Marker,
    /// The object is copied into the trash and then deleted. Only this way of removing cannot be
    /// [guarded](Guard).
    Copy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Copied {
    Done,
    Absent,
    /// A copy would be expensive, or would be stored unlike its source. No copy was left behind.
    Declined,
}

/// The free and total space of a volume, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub free: u64,
    pub total: u64,
}

/// One batch of deletes, with the conditions that it is under.
#[derive(Clone, Copy)]
pub struct Deletion<'a> {
    pub objects: &'a [Object],
    pub disposal: Disposal<'a>,
    pub guard: Guard<'a>,
    /// No delete may take effect after this.
    pub deadline: Timestamp,
    /// The deletes must survive a power cut before the call returns.
    pub durable: bool,
    /// On disk, delete the files one by one, and skip the rest of a folder once one of its files
    /// fails.
    pub in_order: bool,
}

/// What becomes of a deleted object's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposal<'a> {
    /// In a bucket with versioning, the stamp's version is destroyed, and [`Object::earlier`] too.
    Destroy,
    /// The file is renamed into this trash. This needs [`Removal::Rename`].
    Rename(&'a TrashFolder),
    /// A delete marker hides the key. This needs [`Removal::Marker`]. A marker hides whichever
    /// version is current, so no guard applies.
    Marker,
}

/// Whether to spare an object that was written again after its stamp.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Guard<'a> {
    Off,
    /// On disk, each file is renamed to its place in this trash and checked there.
    Through(&'a TrashFolder),
    /// On disk, each file is renamed to its [sidestep](Key::sidestep) and checked there, which
    /// takes no space.
    InPlace,
}

/// What became of one object of a [`Deletion`].
#[derive(Clone, Debug)]
pub enum DeleteOutcome {
    Deleted,
    /// Someone else had removed the object. Buckets report this as `Deleted`.
    Absent,
    /// The object was written again after its stamp, and stays.
    Rewritten,
    /// The file stays, since it cannot be renamed into the trash: it is on another mount, or its
    /// name is too long.
    Immovable,
    Failed(StoreError),
}

/// A lock that lasts until it is dropped or its process dies.
pub struct FileLock(#[expect(dead_code, reason = "held for its drop")] Box<dyn Send + Sync>);

impl FileLock {
    pub fn new(held: impl Send + Sync + 'static) -> Self {
        Self(Box::new(held))
    }
}

/// A directory or bucket prefix that holds a database's objects.
#[async_trait]
pub trait Backend: Clock {
    fn capabilities(&self) -> Capabilities;

    /// How this backend removes an object. This is not among the capabilities, since a bucket has
    /// to be asked whether it keeps versions.
    async fn removal(&self) -> Result<Removal>;

    /// The space on the volume that holds `folder`. `None` where space does not run out.
    async fn space(&self, _folder: &Key) -> Result<Option<Space>> {
        Ok(None)
    }

    /// Asks now whatever [`Self::list`] would have to ask first, such as whether the bucket keeps
    /// versions. The request is signed for `folder`.
    async fn prepare_to_list(&self, _folder: &Key) -> Result<()> {
        Ok(())
    }

    /// Everything below `folder`, in no order. An absent folder is empty.
    async fn list(&self, folder: &Key) -> Result<Listing>;

    /// Like [`Self::list`], but does not ask a versioned bucket for the history of each key. Its
    /// objects carry no version ids, so do not delete them.
    async fn list_current(&self, folder: &Key) -> Result<Listing> {
        self.list(folder).await
    }

    /// Streams the objects of [`Self::list`] in chunks, for a folder that may hold millions. Parts
    /// of the folder may be listed in parallel, so do not use this where the order of reads
    /// matters.
    fn scan(&self, folder: Key) -> BoxStream<'_, Result<Vec<Object>>> {
        stream::once(async move { Ok(self.list(&folder).await?.objects) }).boxed()
    }

    /// [`Self::scan`] for a caller that knows most of the keys. A bucket lists the ranges between the
    /// sorted `cuts` side by side, with one request for each that has under a thousand keys.
    fn scan_in_ranges(&self, folder: Key, _cuts: Vec<Key>) -> BoxStream<'_, Result<Vec<Object>>> {
        self.scan(folder)
    }

    /// Lists what lies directly in `folder`. As with [`Self::list_current`], do not delete these
    /// objects.
    async fn list_folder(&self, folder: &Key) -> Result<Listing>;

    /// [`Self::list_folder`], less the objects whose name `is_left_out`. On disk those cost no
    /// memory, and next to no time.
    async fn list_folder_without(&self, folder: &Key, is_left_out: NameFilter) -> Result<Listing> {
        let mut listing = self.list_folder(folder).await?;
        let left_out = listing.objects.extract_if(.., |object| is_left_out(object.key.name()));
        listing.left_out = left_out.count();
        Ok(listing)
    }

    async fn stat(&self, key: &Key) -> Result<Option<Stamp>>;

    /// [`Self::stat`] of each key, in order, by as few requests as the backend can.
    async fn stat_all(&self, keys: &[Key]) -> Result<Vec<Option<Stamp>>> {
        let stats = stream::iter(0..keys.len()).map(|at| self.stat(&keys[at]));
        stats.buffered(STATS_AT_ONCE).try_collect().await
    }

    /// When each file arrived, by itself or with a folder that lies below `table`. `None` if it is
    /// absent, or if the backend dates every object by its arrival anyway.
    async fn arrivals(&self, keys: &[Key], _table: &Key) -> Result<Vec<Option<Arrival>>> {
        Ok(vec![None; keys.len()])
    }

    /// The history of each key, in order. They are empty where no versions are kept.
    async fn histories(&self, keys: &[Key]) -> Result<Vec<History>> {
        Ok(vec![History::default(); keys.len()])
    }

    /// Reads the version that the stamp names, even under a delete marker.
    async fn read_version(&self, object: &Object) -> Result<Option<Bytes>> {
        Ok(self.read(&object.key, u64::MAX).await?.map(|blob| blob.bytes))
    }

    /// Reads a whole object, refusing one of more than `limit` bytes.
    async fn read(&self, key: &Key, limit: u64) -> Result<Option<Blob>>;

    /// Reads a part of an object, or as much of it as there is. The stamp is the whole object's.
    async fn read_range(&self, key: &Key, range: Range<u64>) -> Result<Option<Blob>> {
        Ok(self.read(key, u64::MAX).await?.map(|Blob { bytes, stamp }| {
            let end = range.end.min(bytes.len() as u64);
            Blob { bytes: bytes.slice(range.start.min(end) as usize..end as usize), stamp }
        }))
    }

    /// Writes `key` unless it exists, and says whether it did.
    async fn create(&self, key: &Key, bytes: Bytes) -> Result<bool>;

    /// Writes `key` whether or not it exists. Use this only for a hint, which no reader depends on,
    /// and only under its table's pass lock.
    async fn replace(&self, key: &Key, bytes: Bytes) -> Result<()>;

    /// Has the server copy `from`, replacing `to`. Where versions are kept, it copies the version
    /// that the stamp names.
    async fn copy(&self, from: &Object, to: &Key) -> Result<Copied>;

    /// [`Self::copy`] of each object to its key, in order, at about one request for each. A copy
    /// that is denied counts as declined: a table bucket takes no key that is not Iceberg's.
    async fn copy_all(&self, copies: &[(&Object, Key)]) -> Result<Vec<Copied>> {
        let one = |at: usize| async move {
            match self.copy(copies[at].0, &copies[at].1).await {
                Err(error) if error.kind == ErrorKind::Denied => Ok(Copied::Declined),
                copied => copied,
            }
        };
        stream::iter(0..copies.len()).map(one).buffered(COPIES_AT_ONCE).try_collect().await
    }

    /// Copies whatever the cost, as a put-back has to. The copy keeps its source's encryption key
    /// where the cloud allows. It is declined only if `to` is too long.
    async fn copy_back(&self, from: &Object, to: &Key) -> Result<Copied> {
        self.copy(from, to).await
    }

    /// Moves `from` to `to` unless that exists, which takes no space. Answers false if nothing
    /// moved, as on a backend that cannot rename.
    async fn rename(&self, _from: &Key, _to: &Key) -> Result<bool> {
        Ok(false)
    }

    /// Answers with one outcome for each object, in order.
    async fn delete(&self, deletion: Deletion<'_>) -> Vec<DeleteOutcome>;

    /// Fails if `written`, which was written just now, shows that [`Self::removal`] has guessed wrong
    /// for lack of a permission.
    async fn check_removal(&self, _written: &Key) -> Result<()> {
        Ok(())
    }

    /// Sends a delete that has expired, as a stalled process would. The store should refuse it, so
    /// a refusal is no error: see whether the object is still there. It fails if deletes cannot be
    /// given an expiry.
    async fn send_late_delete(&self, _object: &Object) -> Result<()> {
        Ok(())
    }

    /// Removes those of `folders` that are empty, and then their empty parents below `top`.
    async fn prune_folders(&self, _folders: Vec<Key>, _top: &Key) -> Result<()> {
        Ok(())
    }

    /// Takes a shared lock on one of the database's lock files, waiting briefly for a writer.
    /// `None` if there is no such file, which is never created, or the backend has no locks.
    async fn lock_shared(&self, key: &Key) -> Result<Option<FileLock>>;
}
