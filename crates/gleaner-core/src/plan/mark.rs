//! Finds, for each object, the last node to go that references it.
//!
//! Every version is opened, kept or not, and nothing is taken from a format's own lists of
//! garbage: a content-addressed object can come back many versions after it was dropped.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, FuturesOrdered},
};
use gleaner_format::{
    Check, Manifest, Node, READS_AT_ONCE, Reference, References, Result, Search, TableState,
};
use gleaner_store::Key;

use super::{
    blocking::{MANY_OBJECTS, on_any_core},
    findings::{Findings, Keeper},
    inventory::Inventory,
    reading::Reading,
    verdict::{Nodes, Verdict},
    wanted::Wanted,
};
use crate::{
    progress::{Event, Observer, Phase},
    report::Reason,
    sabotage::{Guard, is_on},
};

/// How many notes a report gives, and how many missing objects it describes in full.
pub(crate) const MAX_REPORTED: usize = 20;
const REFERENCES_AT_ONCE: usize = 200_000;

/// Bits 1-31: the position + 1 of the last node that references the object, or 0 for none.
/// Bit 0: a kept version of a branch that is no fork references it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mark(u32);

/// What promised nodes reference and the store lacks, each with the position of such a node.
#[derive(Default)]
pub(crate) struct Damage {
    /// Objects that reference nothing further.
    pub(crate) missing: BTreeMap<Key, usize>,
    /// What the first few of those are, where the format can say.
    pub(crate) described: BTreeMap<Key, String>,
    /// Versions' files and manifests, without which the mark is incomplete.
    pub(crate) missing_manifests: BTreeMap<Key, usize>,
    /// Objects that are there at another size, with the size that the node records.
    pub(crate) size_mismatches: BTreeMap<Key, (usize, u64)>,
}

#[derive(Default)]
pub(crate) struct Marked {
    /// How many of the plan's nodes have been opened.
    nodes: usize,
    /// One for each object of the inventory.
    pub(crate) marks: Vec<Mark>,
    pub(crate) damage: Damage,
    /// What the listing lacks, and a kept node references or an expired one requires.
    pub(crate) wanted: Wanted,
    /// The manifests of kept nodes that could be opened.
    pub(crate) kept_manifests: HashSet<Manifest>,
    pub(crate) notes: BTreeSet<String>,
    pub(super) findings: Findings,
}

/// The nodes that reference something, as far as it matters which.
#[derive(Clone, Copy)]
struct Referrers {
    last: usize,
    /// The last that is kept, and that users were promised.
    promised: Option<usize>,
    on_trunk: bool,
    keeper: Keeper,
}

struct Marker<'a> {
    nodes: &'a Nodes,
    inventory: &'a Inventory,
    marked: &'a mut Marked,
}

/// Adds to `marked` what the nodes that it lacks reference.
pub(super) async fn mark(
    reading: &Reading,
    nodes: &Arc<Nodes>,
    inventory: &Inventory,
    marked: &mut Marked,
    observer: &Observer,
) -> Result<()> {
    let mut unopened = std::mem::replace(&mut marked.nodes, nodes.len())..nodes.len();
    observer.begin(Phase::Marking, unopened.len());
    marked.marks.resize(inventory.len(), Mark::default());
    let mut marker = Marker { nodes, inventory, marked };
    let trunks = reading.branches.iter().filter(|b| b.source.is_none() && b.recorded.is_some());
    let trunks: BTreeSet<_> = trunks.map(|branch| branch.name.as_str()).collect();

    // Manifests are only gathered here, so that one which many nodes share is opened once.
    let mut manifests = BTreeMap::<Manifest, Referrers>::new();
    let open = |at: usize| {
        let (table, nodes) = (reading.state.clone(), nodes.clone());
        on_any_core(async move { (at, table.references(nodes.get(at)).await) })
    };
    let (mut opening, mut usual_size) = (FuturesOrdered::new(), inventory.len());
    loop {
        let room = nodes_at_once(usual_size).saturating_sub(opening.len());
        opening.extend(unopened.by_ref().take(room).map(open));
        let Some((at, references)) = opening.try_next().await? else { break };
        let (verdict, mut references) = (nodes.verdict(at), references?);
        usual_size = references.objects.len().max(usual_size / 8);
        let is_of_a_trunk = nodes.get(at).branch().is_some_and(|branch| trunks.contains(branch));
        let is_young = matches!(verdict, Verdict::Waits(wait) if wait.reason == Reason::MinAge);
        if (!is_on(Guard::MarkingSiblingBranches) && !is_of_a_trunk)
            || (!is_on(Guard::MarkingAgeGuardedVersions) && is_young)
        {
            continue;
        }
        let referrers = Referrers {
            last: at,
            promised: nodes.is_promised(at).then_some(at),
            on_trunk: is_of_a_trunk && verdict != Verdict::Goes,
            keeper: marker.marked.findings.keeper_of_node(at),
        };
        marker.marked.findings.note_node(nodes.get(at), verdict, &references);
        for manifest in std::mem::take(&mut references.manifests) {
            manifests
                .entry(manifest)
                .and_modify(|earlier| earlier.join(referrers))
                .or_insert(referrers);
        }
        marker.note(references, referrers).await;
        observer.tell(Event::Advanced(1));
    }

    let open = |(manifest, referrers)| {
        let table = reading.state.clone();
        on_any_core(async move {
            (table.references(Node::Manifest(&manifest)).await, manifest, referrers)
        })
    };
    let at_once = nodes_at_once(inventory.len() / manifests.len().max(1));
    let mut opened = stream::iter(manifests).map(open).buffered(at_once);
    while let Some((references, manifest, referrers)) = opened.try_next().await? {
        let references = references?;
        if marker.is_kept(referrers) && references.missing_manifests.is_empty() {
            marker.marked.kept_manifests.insert(manifest);
        }
        marker.note(references, referrers).await;
    }
    marker.describe_damage(&*reading.state).await
}

/// A version or a manifest can reference every live file, and all that are open take memory at once.
fn nodes_at_once(references_each: usize) -> usize {
    (REFERENCES_AT_ONCE / references_each.max(1)).clamp(2, READS_AT_ONCE)
}

impl Marked {
    pub(super) fn new(findings: Findings) -> Self {
        Self { findings, ..Self::default() }
    }
}

impl Mark {
    /// A position among the plan's [`Nodes`].
    pub(crate) fn last_referrer(self) -> Option<usize> {
        (self.0 as usize >> 1).checked_sub(1)
    }

    pub(crate) fn is_on_trunk(self) -> bool {
        self.0 & 1 == 1
    }

    pub(super) fn add_borrower(&mut self, nodes: &Nodes) {
        self.add(Referrers {
            last: nodes.len(),
            promised: None,
            on_trunk: false,
            keeper: Keeper::default(),
        });
    }

    fn add(&mut self, referrers: Referrers) {
        let last = (self.0 >> 1).max(referrers.last as u32 + 1);
        self.0 = last << 1 | u32::from(self.is_on_trunk() || referrers.on_trunk);
    }
}

impl Referrers {
    fn join(&mut self, later: Self) {
        self.last = later.last;
        self.promised = later.promised.or(self.promised);
        self.on_trunk |= later.on_trunk;
        self.keeper = self.keeper.join(later.keeper);
    }
}

impl Marker<'_> {
    fn is_kept(&self, referrers: Referrers) -> bool {
        self.nodes.verdict(referrers.last) != Verdict::Goes
    }

    async fn note(&mut self, references: References, referrers: Referrers) {
        for (at, reference) in references.objects.iter().enumerate() {
            self.note_reference(reference, referrers);
            // One node can reference millions of objects, and other tasks share this worker.
            if (at + 1) % MANY_OBJECTS == 0 {
                tokio::task::yield_now().await;
            }
        }
        if self.is_kept(referrers) {
            self.marked.wanted.add_keys(references.missing_manifests.iter().cloned());
            self.marked.findings.folders_elsewhere.extend(references.folders_elsewhere);
        }
        if let Some(node) = referrers.promised {
            let missing = references.missing_manifests.into_iter().map(|key| (key, node));
            self.marked.damage.missing_manifests.extend(missing);
        }
        references.notes.into_iter().for_each(|note| self.tell(note));
    }

    fn note_reference(&mut self, reference: &Reference, referrers: Referrers) {
        let mut first = None;
        for object in self.inventory.resolve(reference) {
            self.marked.marks[object].add(referrers);
            self.marked.findings.note_object(object, referrers.keeper);
            first.get_or_insert(object);
        }
        // An expired version must be whole too as it enters the trash. Otherwise the purge of an
        // older bin would take what it needs while it can still be restored.
        if self.is_kept(referrers) || (first.is_none() && reference.required) {
            self.marked.wanted.add(reference, first.is_some());
        }
        match (first, referrers.promised) {
            (Some(object), Some(node)) => self.compare(reference, object, node),
            (None, Some(node)) if reference.required => {
                self.marked.damage.missing.extend(reference.keys().next().map(|key| (key, node)));
            }
            _ => {}
        }
    }

    /// Notes an object that was `found` at another size than `node` records, or in another place.
    fn compare(&mut self, reference: &Reference, found: usize, node: usize) {
        let inventory = self.inventory;
        let fits = |size| {
            size == inventory.size(found)
                || inventory.resolve(reference).any(|at| inventory.size(at) == size)
        };
        if let Some(size) = reference.size.filter(|size| !fits(*size)) {
            self.marked.damage.size_mismatches.insert(inventory.get(found).key, (node, size));
        }
        if reference.search == Search::Within
            && reference.required
            && let object = inventory.get(found)
            && object.key.below(&reference.folders[0]).is_none()
        {
            let mut places = reference.keys();
            let sought = places.next();
            let found = places.find(|place| object.key.below(place).is_some());
            if let Some((sought, found)) = sought.zip(found) {
                self.tell(format!("readers look for {sought}, which lies at {found}. It is kept"));
            }
        }
    }

    fn tell(&mut self, note: String) {
        self.marked.notes.insert(note);
        if self.marked.notes.len() > MAX_REPORTED {
            self.marked.notes.pop_last();
        }
    }

    async fn describe_damage(&mut self, table: &dyn TableState) -> Result<()> {
        let Damage { missing, described, .. } = &mut self.marked.damage;
        for (key, node) in missing.iter().take(MAX_REPORTED) {
            let mut words =
                table.verify(Check::Missing { key, node: self.nodes.get(*node) }).await?;
            described.extend(words.pop().map(|words| (key.clone(), words)));
        }
        Ok(())
    }
}

impl Damage {
    pub(crate) fn keys(&self) -> Vec<Key> {
        let keys: BTreeSet<_> = self.missing.keys().chain(self.missing_manifests.keys()).collect();
        keys.into_iter().cloned().collect()
    }
}
