//! Tells whether a table has come to need something from its trash, with no lock, no write and no
//! listing of its objects. A daemon can so ask on every tick.
//!
//! A new tag, consumer or clone moves no head. But whatever keeps an object is a version or a GC root,
//! or points at a hidden version, or is a borrower. A watch remembers hashes of those, and opens only the new nodes.

use std::{
    collections::{BTreeSet, HashSet},
    hash::Hash,
    sync::Arc,
};

use futures::{StreamExt, stream};
use gleaner_format::{
    Error, History, Kind, Node, READS_AT_ONCE, References, Result, Search, TableState, file_id,
};
use gleaner_store::{Key, Object};

use crate::{
    collector::Collector,
    discover::borrow_index::Purpose,
    gate::state::GateState,
    options::PassOptions,
    pass::planning,
    plan::{
        bins::{Bins, TrashScan},
        reading::{history_with_clones, nodes_of},
        scan::Stored,
    },
    records::digest::{KeySet, hash},
    report::{Removals, TrashTotal},
};

/// What earlier looks at one table have found to lack nothing.
#[derive(Default)]
pub struct Watch {
    seen: KeySet,
    /// The manifests of the nodes that were opened last, which the next ones mostly share.
    manifests: KeySet,
    /// Boxed, since most of a daemon's tables have none.
    last: Option<Box<TrashReading>>,
}

/// A table's bins, and the gate as it was just before they were read.
#[derive(Clone)]
pub struct TrashReading {
    gate: GateState,
    bins: Arc<Bins>,
}

/// One look at the table.
#[derive(Default)]
struct Look {
    /// A hash of each node, of each pointer at a hidden version, and of any damage.
    seen: Vec<u64>,
    table: Option<Arc<dyn TableState>>,
    /// It has only the nodes that are new to the watch.
    news: History,
    /// Something new points at a hidden version, or cannot be read.
    has_a_new_lack: bool,
}

impl TrashReading {
    pub fn total(&self) -> TrashTotal {
        self.bins.index.total()
    }

    /// Something has been put back, so the total is too high until a pass has counted again.
    pub fn is_stale(&self) -> bool {
        self.bins.index.is_stale
    }

    pub fn removals(&self) -> Option<Removals> {
        self.bins.index.removals()
    }

    pub fn gate(&self) -> &GateState {
        &self.gate
    }

    /// Whether no pass has run since, nor was running. Only a pass or a restore changes the trash.
    fn still_holds(&self, gate: &GateState) -> bool {
        self.gate.serial() == gate.serial() && self.gate.pass_expiry().is_none()
    }
}

impl Watch {
    /// One request, if the gate shows that the trash is as it was last seen.
    pub async fn read_trash(&mut self, collector: &Collector) -> Result<TrashReading> {
        let gate = collector.gate.read().await?;
        if let Some(last) = self.last.as_deref().filter(|last| last.still_holds(&gate)) {
            return Ok(last.clone());
        }
        let bins = Stored::read(collector, TrashScan::IfInDoubt).await?.bins;
        // A manifest's objects may have gone since it was seen, and a rollback can name it again.
        self.manifests = KeySet::default();
        let trash = TrashReading { gate, bins };
        self.last = Some(Box::new(trash.clone()));
        Ok(trash)
    }

    /// Whether [`Self::put_back_if_needed`] has anything to look into. This opens no node.
    pub async fn has_news(&self, collector: &Collector, trash: &TrashReading) -> Result<bool> {
        if self.seen.is_empty() {
            return Ok(true);
        }
        let look = self.look(collector, &trash.bins).await?;
        Ok(look.has_a_new_lack || !nodes_of(&look.news).is_empty())
    }

    /// Takes the pass lock only if something new lacks what a bin lists. Answers whether the table
    /// still lacks something then, which only a pass can report.
    pub async fn put_back_if_needed(
        &mut self,
        collector: &Collector,
        options: &PassOptions,
    ) -> Result<bool> {
        let looking = async {
            let trash = self.read_trash(collector).await?;
            let look = self.look(collector, &trash.bins).await?;
            let mut manifests = HashSet::new();
            let lacks = look.has_a_new_lack
                || self.references_trash(collector, &look, &trash.bins, &mut manifests).await?;
            Ok::<_, Error>((trash, look.seen, manifests, lacks))
        };
        let looked = options.cancel.run_until_cancelled(looking).await;
        let (trash, seen, manifests, lacks) = looked.ok_or(Error::Cancelled)??;
        let mut is_damaged = false;
        if lacks {
            match planning::put_back(collector, options).await {
                Err(error) if error.kind() == Kind::Inspect => is_damaged = true,
                ending => ending?,
            }
        } else if !trash.still_holds(&collector.gate.read().await?) {
            // A pass that had not seen a new node may have removed its objects behind this look.
            return Ok(false);
        }
        self.seen = seen.into_iter().collect();
        if !manifests.is_empty() && !lacks {
            self.manifests = manifests.into_iter().collect();
        }
        Ok(is_damaged)
    }

    async fn look(&self, collector: &Collector, bins: &Bins) -> Result<Look> {
        let mut look = Look::default();
        let with_history = |table: Result<Arc<dyn TableState>>| async {
            let table = table?;
            Ok((history_with_clones(&*table).await?, table))
        };
        let whole = with_history(collector.read(&collector.gate.last_seen()).await).await;
        let read = match look.unless_damaged(whole, &self.seen)? {
            None => unless_damaged(with_history(collector.salvage().await).await)?,
            whole => whole,
        };
        let Some((mut history, table)) = read else { return Ok(look) };
        let pointers = pointers_at_hidden(collector, &*table, &history, bins).await;
        for pointer in look.unless_damaged(pointers, &self.seen)?.unwrap_or_default() {
            look.has_a_new_lack |= look.add(pointer, &self.seen);
        }
        for key in borrowed_trash(collector, bins).await? {
            look.has_a_new_lack |= look.add(key, &self.seen);
        }
        let writes = |files: &[Object]| hash(Vec::from_iter(files.iter().map(file_id)));
        history
            .versions
            .retain(|version| look.add((&version.id, writes(&version.files)), &self.seen));
        history.roots.retain(|root| {
            look.add((&root.branch, &root.id, writes(root.file.as_slice())), &self.seen)
        });
        Ok(Look { table: Some(table), news: history, ..look })
    }

    /// Whether a new node references something that a bin lists, and that may be out of its place.
    async fn references_trash(
        &self,
        collector: &Collector,
        Look { table, news, .. }: &Look,
        bins: &Bins,
        manifests_seen: &mut HashSet<u64>,
    ) -> Result<bool> {
        let Some(table) = table.as_deref() else { return Ok(false) };
        let digests = bins.digests(bins.newest_first()).await?;
        let listed: KeySet = digests.iter().flat_map(|digest| digest.mentions.iter()).collect();
        let (nodes, mut suspects, mut manifests) = (nodes_of(news), BTreeSet::new(), Vec::new());
        // Notes the keys to look for. It answers true if only a plan can tell which those are.
        let mut note = |references: References| {
            let is_listed = |key: &Key| listed.mentions(key.as_str());
            suspects.extend(references.missing_manifests.into_iter().filter(is_listed));
            references.objects.iter().filter(|object| listed.mentions(&object.name)).any(|object| {
                suspects.extend(object.keys().filter(is_listed));
                matches!(object.search, Search::Anywhere | Search::Within)
            })
        };
        let opened = stream::iter(0..nodes.len()).map(|at| table.references(nodes[at]));
        let mut opened = opened.buffer_unordered(READS_AT_ONCE);
        while let Some(references) = opened.next().await {
            let Some(mut references) = unless_damaged(references)? else { return Ok(true) };
            let mut is_new = |id| manifests_seen.insert(id) && !self.manifests.contains(id);
            manifests
                .extend(references.manifests.drain(..).filter(|manifest| is_new(hash(manifest))));
            if note(references) {
                return Ok(true);
            }
        }
        let open = |at: usize| table.references(Node::Manifest(&manifests[at]));
        let mut opened = stream::iter(0..manifests.len()).map(open).buffer_unordered(READS_AT_ONCE);
        while let Some(references) = opened.next().await {
            if unless_damaged(references)?.is_none_or(&mut note) {
                return Ok(true);
            }
        }
        let stamps = collector.backend().stat_all(&Vec::from_iter(suspects)).await?;
        Ok(stamps.iter().any(Option::is_none))
    }
}

impl Look {
    /// Says whether `item` is not among the `known`.
    fn add(&mut self, item: impl Hash, known: &KeySet) -> bool {
        let item = hash(item);
        self.seen.push(item);
        !known.contains(item)
    }

    /// Damage is remembered like a node, so that it costs one put-back and not one on every tick.
    fn unless_damaged<T>(&mut self, read: Result<T>, known: &KeySet) -> Result<Option<T>> {
        let cause = read.as_ref().err().map(ToString::to_string);
        let read = unless_damaged(read)?;
        self.has_a_new_lack |= cause.is_some_and(|cause| self.add(cause, known));
        Ok(read)
    }
}

/// A hash of each version that `history` lacks, although something points at it.
async fn pointers_at_hidden(
    collector: &Collector,
    table: &dyn TableState,
    history: &History,
    bins: &Bins,
) -> Result<Vec<u64>> {
    let mut pointers: Vec<_> = table.needs(&[]).await?.awaited.iter().map(hash).collect();
    if !collector.info().expires_oldest_first() {
        let visible: HashSet<_> = history.versions.iter().map(|version| &version.id).collect();
        for digest in bins.digests(bins.newest_first()).await? {
            let mut hidden = digest.versions.clone();
            hidden.retain(|id| !visible.contains(id));
            let referenced = table.needs(&hidden).await?.referenced;
            pointers.extend(referenced.iter().map(|id| hash((&digest.bin, id))));
        }
    }
    Ok(pointers)
}

/// A hash of each object that another table uses, with that of a bin which lists it.
async fn borrowed_trash(collector: &Collector, bins: &Bins) -> Result<Vec<u64>> {
    let (borrowed, mut found) = (collector.borrowed(Purpose::Watch).await.files, Vec::new());
    if !borrowed.is_empty() {
        for digest in bins.digests(bins.newest_first()).await? {
            let listed = borrowed.iter().filter(|key| digest.mentions.mentions(key.as_str()));
            found.extend(listed.map(|key| hash((&digest.bin, key))));
        }
    }
    Ok(found)
}

/// Fails only if trying again may help, or if the table is not gleaner's to touch.
fn unless_damaged<T>(read: Result<T>) -> Result<Option<T>> {
    match read {
        Err(error) if matches!(error.kind(), Kind::Retry | Kind::Wait | Kind::Skip) => Err(error),
        read => Ok(read.ok()),
    }
}
