//! Objects that gleaner has set aside, and the way back for them.
//!
//! On a plain bucket these are safety copies. On disk, they are files that a crash caught between
//! the two renames of a guarded delete. Either way an object's place here is its own key.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use gleaner_store::{Backend, Key, Object};

use crate::{
    Collector, Error, Event, Observer, READS_AT_ONCE, Result, records::journal::SavedVersion,
};

pub(crate) const FOLDER: &str = "aside";

pub(crate) struct Aside<'a> {
    backend: &'a dyn Backend,
    ledger: &'a str,
    pub(crate) folder: Key,
}

pub(crate) struct SetAside {
    pub(crate) original: Key,
    pub(crate) copy: Object,
}

impl<'a> Aside<'a> {
    pub(crate) fn of(collector: &'a Collector) -> Self {
        let folder = collector.ledger.home().join(FOLDER);
        Self { backend: collector.backend(), ledger: &collector.name, folder }
    }

    pub(crate) async fn list(&self) -> Result<Vec<SetAside>> {
        let copies = self.backend.list(&self.folder).await?.objects.into_iter();
        let paired = copies.filter_map(|copy| {
            Some(SetAside { original: Key::parse(copy.key.below(&self.folder)?).ok()?, copy })
        });
        Ok(paired.collect())
    }

    /// Answers with the keys that were there to copy.
    pub(crate) async fn copy(&self, keys: Vec<Key>) -> Result<Vec<Key>> {
        let copies = stream::iter(keys).map(|key| async move {
            Ok(self.backend.copy(&key, &self.folder.join(&key)).await?.then_some(key))
        });
        let copied: Result<Vec<_>> = copies.buffer_unordered(READS_AT_ONCE).try_collect().await;
        Ok(copied?.into_iter().flatten().collect())
    }

    /// Says whether `key` was absent and is now back.
    pub(crate) async fn put_back(&self, key: &Key, observer: &Observer) -> Result<bool> {
        if self.backend.stat(key).await?.is_some() {
            return Ok(false);
        }
        let sidestep = self.backend.is_local().then(|| key.sidestep());
        for place in [self.folder.join(key)].into_iter().chain(sidestep) {
            if self.backend.rename(&place, key).await? {
                self.announce(key, observer);
                return Ok(true);
            }
            if let Some(copy) = self.backend.read(&place, u64::MAX).await? {
                return self.recreate(key, copy.bytes, observer).await;
            }
        }
        Ok(false)
    }

    /// Never overwrites, so it needs no window and can run under a hold.
    pub(crate) async fn recreate(
        &self,
        key: &Key,
        contents: Bytes,
        observer: &Observer,
    ) -> Result<bool> {
        let created = self.backend.create(key, contents).await?;
        if created {
            self.announce(key, observer);
        }
        Ok(created)
    }

    pub(crate) async fn recreate_version(
        &self,
        version: &SavedVersion,
        observer: &Observer,
    ) -> Result<()> {
        for file in &version.files {
            let key = &file.object.key;
            let created = self.recreate(key, file.contents.clone(), observer).await?;
            // A bucket also refuses a write that conflicts with one which is still on its way.
            if !created && self.backend.stat(key).await?.is_none() {
                return Err(Error::Busy(format!("{key} could not be put back yet. Try again")));
            }
        }
        Ok(())
    }

    fn announce(&self, key: &Key, observer: &Observer) {
        tracing::warn!(ledger = ?self.ledger, ?key, "put back an object that is needed again");
        observer.tell(Event::Restored);
    }
}
