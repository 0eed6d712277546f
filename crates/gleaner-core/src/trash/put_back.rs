//! Takes objects and versions out of the trash again.
//!
//! Nothing here overwrites a version or deletes, so it needs no window and runs under a hold.

use std::{collections::HashSet, pin::pin, sync::Arc};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use gleaner_format::{
    Error, ExpiryOrder, Naming, Node, READS_AT_ONCE, References, Result, TableState, VersionId,
    fingerprint,
};
use gleaner_store::{Copied, Key, Object, Removal};

use super::locate::locate;
use crate::{
    collector::Collector,
    gate::pass_lock::PassLock,
    options::PassOptions,
    plan::{bins::Bins, reading::all_references, wanted::Wanted},
    progress::Event,
    records::{
        bin::{Bin, Item, Keeping, SavedFile, SavedVersion, Successor},
        state::GcState,
    },
    report::Tally,
};

pub(crate) struct PutBack<'a> {
    collector: &'a Collector,
    bins: &'a Bins,
    options: &'a PassOptions,
    /// The keys that have been found in place, or put there.
    in_place: HashSet<Key>,
    /// Keys that a bin lists, and that are neither in place nor in the trash.
    pub(crate) vanished: HashSet<Key>,
    /// Objects and versions' files.
    pub(crate) came_back: Tally,
    /// Objects that have come back since they were last [taken](Self::take_objects_back).
    objects_back: Vec<Object>,
    /// The index has yet to be told that something comes back.
    must_tell_index: bool,
}

/// A hidden version, with the bin that holds it.
pub(crate) struct Hidden {
    pub(crate) bin: Arc<Bin>,
    at: usize,
}

/// A hidden version whose file has been read from the trash.
pub(crate) struct Opened<'h> {
    id: &'h VersionId,
    file: &'h Object,
    contents: Bytes,
}

impl Opened<'_> {
    pub(crate) fn node(&self) -> Node<'_> {
        Node::Hidden { id: self.id, file: self.file, contents: &self.contents }
    }
}

impl Hidden {
    pub(crate) fn version(&self) -> &SavedVersion {
        &self.bin.versions[self.at]
    }
}

impl<'a> PutBack<'a> {
    pub(crate) fn new(
        collector: &'a Collector,
        bins: &'a Bins,
        lock: &PassLock,
        options: &'a PassOptions,
    ) -> Self {
        let (in_place, vanished, came_back, objects_back) = Default::default();
        let must_tell_index = !lock.is_frozen();
        Self {
            collector,
            bins,
            options,
            in_place,
            vanished,
            came_back,
            objects_back,
            must_tell_index,
        }
    }

    pub(crate) fn take_objects_back(&mut self) -> Vec<Object> {
        std::mem::take(&mut self.objects_back)
    }

    /// Puts back each of `wanted` that is absent and in some bin.
    pub(crate) async fn needed(&mut self, wanted: &Wanted) -> Result<()> {
        let (bins, mentions) = (self.bins, wanted.mentions());
        let digests = bins.readable_digests().await?;
        let likely = digests.iter().filter(|digest| digest.mentions.meets(&mentions));
        let mut likely = pin!(bins.load_each(likely.map(|digest| digest.bin.clone()).collect()));
        while let Some(bin) = likely.try_next().await? {
            self.objects(&bin, |item| wanted.includes(&item.object.key)).await?;
        }
        Ok(())
    }

    /// Puts back those of `wanted` that a crash left beside their places. On a full disk a guarded delete
    /// moves each file there for an instant, and writes no record.
    pub(crate) async fn recover_temporary_files(&mut self, wanted: &Wanted) -> Result<()> {
        let backend = self.collector.backend();
        if self.collector.info().naming == Naming::Content
            && backend.removal().await? == Removal::Rename
        {
            for key in wanted.keys().collect::<Vec<_>>() {
                if backend.rename(&key.sidestep(), key).await? {
                    self.came_back.objects += 1;
                    announce(self.collector, key, self.options);
                }
            }
        }
        Ok(())
    }

    /// Puts back those of `bin`'s objects that are wanted and absent. Versions' files are left out.
    pub(crate) async fn objects(
        &mut self,
        bin: &Bin,
        is_wanted: impl Fn(&Item<'_>) -> bool,
    ) -> Result<()> {
        let (collector, options) = (self.collector, self.options);
        let is_open =
            |item: &Item<'_>| !item.is_version_file && !self.in_place.contains(&item.object.key);
        let wanted: Vec<_> = bin.items().filter(|item| is_open(item) && is_wanted(item)).collect();
        let keys: Vec<_> = wanted.iter().map(|item| item.object.key.clone()).collect();
        let (stamps, mut absent) = (collector.backend().stat_all(&keys).await?, Vec::new());
        for (item, stamp) in wanted.into_iter().zip(stamps) {
            match stamp {
                Some(_) => self.note_in_place(&item.object.key),
                None => absent.push(item),
            }
        }
        self.leave_out_another_log(bin, &mut absent).await?;
        let located = locate(collector, &absent).await?;
        if located.iter().any(|located| located.copy.is_some()) {
            self.mark_index_stale().await;
        }
        let one = |at: usize| {
            let (object, copy) = (absent[at].object, located[at].copy.as_ref());
            async move {
                let Some(copy) = copy else { return Ok((object, false)) };
                Ok::<_, Error>((object, move_back(collector, copy, &object.key, options).await?))
            }
        };
        // One that cannot come back must not keep the others away.
        // But a log comes back from its end, one entry after the other, so that it never has a gap.
        let at_once = if bin.is_of_a_log { 1 } else { READS_AT_ONCE };
        let mut moves = stream::iter((0..absent.len()).rev()).map(one).buffer_unordered(at_once);
        let mut failure = None;
        while let Some(moved) = moves.next().await {
            match moved {
                Ok((object, true)) => {
                    self.came_back += object.into();
                    self.objects_back.push(object.clone());
                    self.note_in_place(&object.key);
                }
                Ok((object, false)) => _ = self.vanished.insert(object.key.clone()),
                Err(error) if bin.is_of_a_log => return Err(error),
                Err(error) => _ = failure.get_or_insert(error),
            }
        }
        failure.map_or(Ok(()), Err)
    }

    /// Takes a log's files out of `items` unless the entry that followed them is in place, and is the
    /// same. They would otherwise leave a gap, or be read as part of a table that was made anew.
    async fn leave_out_another_log(&self, bin: &Bin, items: &mut Vec<Item<'_>>) -> Result<()> {
        let Some(successor @ Successor { key, .. }) = &bin.log_successor else { return Ok(()) };
        let is_of_the_log = |item: &Item<'_>| item.object.key.folder() == key.folder();
        if items.iter().any(is_of_the_log)
            && Successor::in_log(self.collector.backend(), key).await?.as_ref() != Some(successor)
        {
            items.retain(|item| !is_of_the_log(item));
            tracing::warn!(
                ledger = self.collector.name,
                "the log before {key} stays in the trash, since that file has gone or is another table's"
            );
        }
        Ok(())
    }

    /// The hidden versions that are wanted, newest first. Where an id was used again, the later one.
    pub(crate) async fn find(&self, is_wanted: impl Fn(&VersionId) -> bool) -> Result<Vec<Hidden>> {
        let digests = self.bins.readable_digests().await?;
        let holding = digests.iter().filter(|digest| digest.versions.iter().any(&is_wanted));
        let mut bins = pin!(self.bins.load_each(holding.map(|d| d.bin.clone()).collect()));
        let (mut seen, mut found) = (HashSet::new(), Vec::new());
        while let Some(bin) = bins.try_next().await? {
            for (at, version) in bin.versions.iter().enumerate().rev() {
                if is_wanted(&version.id) && seen.insert(version.id.clone()) {
                    found.push(Hidden { bin: bin.clone(), at });
                }
            }
        }
        Ok(found)
    }

    /// The version's file with its contents, if those are still to be had.
    pub(crate) async fn open<'h>(&self, hidden: &'h Hidden) -> Result<Option<Opened<'h>>> {
        let SavedVersion { id, files, .. } = hidden.version();
        let Some(file) = files.first() else { return Ok(None) };
        let contents = contents(self.collector, &hidden.bin, file).await?;
        Ok(contents.map(|contents| Opened { id, file: &file.object, contents }))
    }

    /// Puts back what `node` references, and answers with all of that.
    pub(crate) async fn referenced_by(
        &mut self,
        table: &dyn TableState,
        node: Node<'_>,
    ) -> Result<References> {
        loop {
            let (references, before) =
                (all_references(table, node, |_| true).await?, self.came_back);
            let mut wanted = Wanted::default();
            wanted.add_all(&references);
            self.needed(&wanted).await?;
            // A manifest that has come back may name more.
            if references.missing_manifests.is_empty() || self.came_back == before {
                return Ok(references);
            }
        }
    }

    /// Whether nothing that `references` requires is known to be gone for good.
    pub(crate) fn is_whole(&self, references: &References) -> bool {
        let mut required = Wanted::default();
        let objects = references.objects.iter().filter(|reference| reference.required);
        objects.for_each(|reference| required.add(reference, false));
        references.missing_manifests.is_empty()
            && !self.vanished.iter().any(|key| required.includes(key))
    }

    /// Where versions must be contiguous: whether this one's successor is visible, and is the same.
    pub(crate) async fn has_same_successor(&self, version: &SavedVersion) -> Result<bool> {
        let (Some(successor), ExpiryOrder::OldestFirst { identity }) =
            (&version.successor, self.collector.info().expiry_order)
        else {
            return Ok(true);
        };
        let found = self.collector.backend().read(&successor.key, u64::MAX).await?;
        Ok(found.is_some_and(|blob| fingerprint(identity(blob.bytes)) == successor.fingerprint))
    }

    /// Makes a version visible. Its objects must have come back first, or a reader could open it and fail.
    pub(crate) async fn version(&mut self, hidden: &Hidden) -> Result<()> {
        self.mark_index_stale().await;
        let (bin, version) = (&hidden.bin, hidden.version());
        self.came_back += unhide(self.collector, bin, version, self.options).await?;
        Ok(())
    }

    fn note_in_place(&mut self, key: &Key) {
        self.vanished.remove(key);
        self.in_place.insert(key.clone());
    }

    /// Marks the index as stale, so that the next plan counts the bins again and finishes this put-back
    /// if it is cut short. A failure to do so must not keep an object away.
    async fn mark_index_stale(&mut self) {
        if std::mem::take(&mut self.must_tell_index) {
            let mark = |state: &mut GcState| state.trash.iter_mut().for_each(|t| t.is_stale = true);
            if let Err(error) = GcState::update(&self.collector.records, mark).await {
                tracing::warn!(ledger = self.collector.name, %error, "could not record a put-back");
            }
        }
    }
}

/// Creates each file of `version` that is absent, and answers with those.
pub(crate) async fn unhide(
    collector: &Collector,
    bin: &Bin,
    version: &SavedVersion,
    options: &PassOptions,
) -> Result<Tally> {
    let (backend, mut created) = (collector.backend(), Tally::default());
    for file in &version.files {
        let key = &file.object.key;
        let is_renamed = match place_of(collector, bin, file) {
            Some(place) => backend.rename(&place, key).await?,
            None => false,
        };
        if !is_renamed {
            let Some(contents) = contents(collector, bin, file).await? else { continue };
            if !backend.create(key, contents).await? {
                // A bucket also refuses a write that conflicts with one which is still on its way.
                if backend.stat(key).await?.is_none() {
                    return Err(Error::busy(format!("{key} could not be put back yet")));
                }
                continue;
            }
        }
        created += (&file.object).into();
        announce(collector, key, options);
    }
    Ok(created)
}

fn place_of(collector: &Collector, bin: &Bin, file: &SavedFile) -> Option<Key> {
    collector.trash_paths().place_of(
        bin.keeping_of(file),
        &file.object.key,
        bin.earlier_home.as_ref(),
    )
}

async fn contents(collector: &Collector, bin: &Bin, file: &SavedFile) -> Result<Option<Bytes>> {
    let (backend, keeping) = (collector.backend(), bin.keeping_of(file));
    Ok(match place_of(collector, bin, file) {
        Some(place) => backend.read(&place, u64::MAX).await?.map(|blob| blob.bytes),
        None if keeping == Keeping::Marked => backend.read_version(&file.object).await?,
        None => file.contents.clone(),
    })
}

/// Says whether `key` is in place now. A copy may replace what a writer has just put there, but
/// then with the same bytes: no format gives one name to two objects.
async fn move_back(
    collector: &Collector,
    copy: &Object,
    key: &Key,
    options: &PassOptions,
) -> Result<bool> {
    if options.cancel.is_cancelled() {
        return Err(Error::Cancelled);
    }
    let backend = collector.backend();
    let has_moved = match collector.removal().await? {
        Removal::Rename => backend.rename(&copy.key, key).await?,
        Removal::Marker | Removal::Copy => backend.copy_back(copy, key).await? == Copied::Done,
    };
    if has_moved {
        announce(collector, key, options);
    }
    Ok(has_moved || backend.stat(key).await?.is_some())
}

fn announce(collector: &Collector, key: &Key, options: &PassOptions) {
    tracing::debug!(ledger = collector.name, key = key.as_str(), "put back");
    options.observer.tell(Event::Restored);
}
