//! Puts back what the trash holds, because an operator asks.

use std::{
    collections::{BTreeSet, HashSet},
    pin::pin,
    time::Duration,
};

use futures::TryStreamExt;
use gleaner_format::{
    Error, Expiry, Hiding, Node, ReadMode, Recommit, References, Result, TableState, VersionId,
};
use gleaner_store::{Key, Timestamp};

use crate::{
    collector::Collector,
    gate::{
        acquire::{self, LeaseError},
        lease::{Lease, LeaseKind, LeaseRequest, Terms},
        pass_lock::PassLock,
    },
    options::PassOptions,
    plan::{
        bins::{Bins, TrashScan},
        inventory::Inventory,
        reading::{all_references, nodes_of},
        scan::Stored,
    },
    records::{
        bin::{Cause, Item},
        state::GcState,
        trash_index::BinSummary,
    },
    report::Tally,
    trash::{
        hints::refresh_hints,
        put_back::{Hidden, PutBack},
    },
};

const MAX_COMMITS: usize = 5;

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Restored {
    /// Oldest first.
    pub versions: Vec<VersionId>,
    /// All that left the trash, the versions' own files included.
    pub objects: Tally,
    /// Keeps all of that, or the next pass would remove it again.
    pub pin: Option<Lease>,
    /// Left hidden, because their branch has been dropped or rolled back.
    pub dropped: Vec<VersionId>,
    /// Left hidden, because something other than gleaner has deleted an object of theirs.
    pub incomplete: Vec<VersionId>,
    /// What the trash should hold, and does not.
    pub vanished: Vec<Key>,
    /// Where a catalog takes no old version back: each metadata file that still lists some, oldest
    /// first, with the time until which its files stay.
    pub metadata: Vec<(Key, Timestamp)>,
}

/// One restore on its way.
struct Restore<'a> {
    collector: &'a Collector,
    lock: &'a PassLock,
    bins: &'a Bins,
    /// Oldest first. Every bin after the first is among them, since its versions may need those.
    chosen: Vec<&'a BinSummary>,
    put_back: PutBack<'a>,
    restored: Restored,
}

/// Puts back what was removed at `since` or later, and keeps it for `ttl`.
pub async fn restore(
    collector: &Collector,
    since: Timestamp,
    ttl: Duration,
    options: &PassOptions,
) -> Result<Restored> {
    if collector.info().is_dropped {
        let remedy = "Register it again, and restore it by that name";
        return Err(Error::usage("the table has been dropped", remedy));
    }
    collector.table.ensure_collectable().await?;
    // With the pass lock, nobody purges a bin halfway through.
    let lock = PassLock::acquire(&collector.gate, options).await?;
    let restoring = async {
        let Stored { bins, .. } = Stored::read(collector, TrashScan::Always).await?;
        // The pin names bins by their times, so they must be the same for the next pass.
        bins.save_new().await?;
        let holding = bins.index.bins.iter().filter(|bin| !bin.is_empty());
        let chosen: Vec<_> = holding.skip_while(|bin| bin.removed_at < since).collect();
        let put_back = PutBack::new(collector, &bins, &lock, options);
        let restored = Restored::default();
        let restore = Restore { collector, lock: &lock, bins: &bins, chosen, put_back, restored };
        restore.run(ttl, options).await
    };
    lock.around(Box::pin(restoring)).await
}

impl Restore<'_> {
    async fn run(mut self, ttl: Duration, options: &PassOptions) -> Result<Restored> {
        if self.chosen.is_empty() {
            return Ok(self.restored);
        }
        // A version that is visible needs nothing, and damage elsewhere must not stop a restore.
        let mut table = self.collector.read_as(ReadMode::Strict, &[]).await?;
        let (history, is_whole) = match table.history().await {
            Ok(history) => (history, true),
            Err(_) => {
                table = self.collector.salvage().await?;
                (table.history().await?, false)
            }
        };
        let visible: HashSet<_> = history.versions.iter().map(|version| &version.id).collect();
        let mut hidden = self.put_back.find(|id| !visible.contains(id)).await?;
        hidden.retain(|hidden| self.chosen.iter().any(|bin| bin.id == hidden.bin.id));
        let ids =
            |hidden: &[Hidden]| hidden.iter().map(|h| h.version().id.clone()).collect::<Vec<_>>();
        if history.catalog().is_none() {
            let obsolete = table.needs(&ids(&hidden)).await?.obsolete;
            let dropped = hidden.extract_if(.., |hidden| obsolete.contains(&hidden.version().id));
            self.restored.dropped = ids(&dropped.collect::<Vec<_>>());
        }

        // The pin comes first. After a crash, it is what keeps the versions that are back.
        let mut pinned = ids(&hidden);
        if !pinned.is_empty() && history.catalog().is_some_and(|c| !c.takes_versions_back) {
            // The metadata files that are named list the visible versions too, and must stay whole.
            pinned = history.versions.iter().map(|version| version.id.clone()).collect();
        }
        pinned.reverse();
        self.pin(pinned, ttl, options).await?;
        let files = nodes_of(&history).into_iter().flat_map(Node::files);
        self.objects(is_whole.then_some(files.map(|file| file.key.parent()).collect())).await?;
        match history.hiding {
            Hiding::Files => self.versions(&*table, &hidden).await?,
            Hiding::Commit(_) => self.commit(&hidden, options).await?,
        }
        let hints = self.collector.salvage().await?.history().await?.hints;
        refresh_hints(self.collector, &hints).await?;

        let Self { mut restored, put_back, .. } = self;
        restored.objects = put_back.came_back;
        restored.vanished = BTreeSet::from_iter(put_back.vanished).into_iter().collect();
        for newest_first in
            [&mut restored.versions, &mut restored.dropped, &mut restored.incomplete]
        {
            newest_first.reverse();
        }
        Ok(restored)
    }

    async fn pin(
        &mut self,
        versions: Vec<VersionId>,
        ttl: Duration,
        options: &PassOptions,
    ) -> Result<()> {
        let times = || self.chosen.iter().map(|bin| bin.at);
        let terms = Terms {
            versions,
            restored: times().min().zip(times().max()),
            reason: Some("restored".into()),
            ..Terms::new(LeaseKind::Pin, None)
        };
        let request = LeaseRequest { terms, ttl, wait: Duration::ZERO, quiesce: false };
        self.restored.pin =
            match acquire::acquire(&self.collector.gate, &request, &options.cancel).await {
                Ok(grant) => Some(grant.lease),
                Err(LeaseError::Failed(error)) => return Err(error),
                Err(LeaseError::Refused(refusal)) => return Err(refusal.into()),
                Err(other) => return Err(Error::busy(other.to_string())),
            };
        // What never left its place is trash again when the pin ends, and then gets a new period.
        let (chosen, ends) = (&self.chosen, self.collector.now() + ttl);
        let extend = |state: &mut GcState| {
            for bin in state.trash.iter_mut().flat_map(|index| &mut index.bins) {
                if bin.in_place.is_some() && chosen.iter().any(|chosen| chosen.id == bin.id) {
                    bin.until = bin.until.max(ends + self.collector.policy.undo);
                }
            }
        };
        GcState::update(&self.collector.records, extend).await
    }

    /// `version_folders` hold the versions' own files, if that is known.
    async fn objects(&mut self, version_folders: Option<HashSet<Key>>) -> Result<()> {
        let dropped: HashSet<_> = self.restored.dropped.iter().cloned().collect();
        let ids = self.chosen.iter().rev().map(|bin| bin.id.clone()).collect();
        let mut bins = pin!(self.bins.load_each(ids));
        while let Some(bin) = bins.try_next().await? {
            let is_wanted = |item: &Item<'_>| match &item.cause {
                // They would bring back the folder of a dropped branch, where they would stay.
                Cause::Expired { version } => !dropped.contains(version),
                // A version with no record could be from before a rollback, and undo it.
                _ if bin.is_adopted => (version_folders.as_ref())
                    .is_some_and(|folders| !folders.contains(&item.object.key.parent())),
                _ => true,
            };
            self.put_back.objects(&bin, is_wanted).await?;
        }
        Ok(())
    }

    async fn versions(&mut self, table: &dyn TableState, hidden: &[Hidden]) -> Result<()> {
        let mut inventory = self.inventory().await?;
        for hidden in hidden {
            let (saved, mut is_whole) = (hidden.version(), false);
            if let Some(opened) = self.put_back.open(hidden).await? {
                let mut references = all_references(table, opened.node(), |_| true).await?;
                if !is_all_there(&references, &inventory) {
                    references = self.put_back.referenced_by(table, opened.node()).await?;
                    let back = self.put_back.take_objects_back();
                    inventory = inventory.with(back).await?;
                }
                is_whole = is_all_there(&references, &inventory);
            }
            if !is_whole {
                self.restored.incomplete.push(saved.id.clone());
            } else if self.put_back.has_same_successor(saved).await? {
                // Had the lock lapsed, another pass could have purged its objects since.
                self.lock.renew().await?;
                self.put_back.version(hidden).await?;
                self.restored.versions.push(saved.id.clone());
            } else if self.restored.incomplete.iter().any(|id| id.branch == saved.id.branch) {
                self.restored.incomplete.push(saved.id.clone());
            } else {
                self.restored.dropped.push(saved.id.clone());
            }
        }
        Ok(())
    }

    /// Lists the objects. gleaner has kept what the versions need, but the database may have deleted some.
    async fn inventory(&mut self) -> Result<Inventory> {
        let table = self.collector.salvage().await?;
        self.put_back.take_objects_back();
        Inventory::of(table.list(&[]).await?.list).await
    }

    /// Has the catalog list the versions again, in one commit.
    async fn commit(&mut self, hidden: &[Hidden], options: &PassOptions) -> Result<()> {
        let expiries: Vec<_> =
            hidden.chunk_by(|a, b| a.bin.id == b.bin.id).filter_map(expiry_of).collect();
        if expiries.is_empty() {
            return Ok(());
        }
        let until = self.restored.pin.as_ref().map_or(Timestamp::EPOCH, |pin| pin.expires_at);
        for _ in 0..MAX_COMMITS {
            let history = self.collector.read(&self.lock.renew().await?).await?.history().await?;
            let Some(catalog) = history.catalog() else { continue };
            let recommit = catalog.committer.recommit(&expiries, &options.cancel);
            let (incomplete, is_committed) = match recommit.await? {
                Recommit::Conflict => continue,
                Recommit::Done { incomplete } => (HashSet::<_>::from_iter(incomplete), true),
                Recommit::Unsupported { incomplete } => (HashSet::from_iter(incomplete), false),
            };
            for Expiry { versions, metadata, .. } in expiries {
                let (lacking, whole): (Vec<_>, Vec<_>) =
                    versions.into_iter().partition(|id| incomplete.contains(id));
                self.restored.incomplete.extend(lacking);
                if is_committed {
                    self.restored.versions.extend(whole);
                } else if !whole.is_empty() {
                    self.restored.metadata.insert(0, (metadata.clone(), until));
                }
            }
            return Ok(());
        }
        Err(Error::busy("the table kept changing under the restore"))
    }
}

fn expiry_of(of_a_bin: &[Hidden]) -> Option<Expiry<'_>> {
    let bin = &of_a_bin.first()?.bin;
    Some(Expiry {
        versions: of_a_bin.iter().map(|hidden| hidden.version().id.clone()).collect(),
        metadata: bin.metadata.as_ref()?,
        excerpt: bin.excerpt.as_deref(),
    })
}

fn is_all_there(references: &References, inventory: &Inventory) -> bool {
    let mut required = references.objects.iter().filter(|reference| reference.required);
    references.missing_manifests.is_empty()
        && required.all(|r| inventory.resolve(r).next().is_some())
}
