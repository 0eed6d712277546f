//! Reads the table again, and takes out of the plan whatever has come to be needed since.
//!
//! The rule is one line: every GC root, and every visible version that is not still doomed, gets
//! marked. That covers a version published since the plan, a fork, a new tag or pin, and a version
//! that failed to be hidden. What other tables have come to use is spared too.

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, future::OptionFuture, join, stream};
use gleaner_format::{
    Error, GcRoot, Manifest, Node, Position, READS_AT_ONCE, Reference, Result, TableState, Version,
    VersionId,
};
use gleaner_store::{FileLock, Key, Object, Stamp};
use parking_lot::Mutex;

use super::{
    remove::{Origin, Target},
    slice::Slice,
};
use crate::{
    collector::Collector,
    discover::borrow_index::Purpose,
    gate::state::GateState,
    options::PassOptions,
    plan::{
        bins::pinned_until,
        outcome::Plan,
        reading::{Reading, all_references, history_with_clones},
        retention::Retention,
        trust,
        verdict::Verdict,
        wanted::Wanted,
    },
    policy::Writers,
    records::bin::{Bin, Keeping, SavedVersion},
    report::Safety,
    sabotage::{Guard, is_on},
    trash::{purge::Purge, put_back::unhide, sweep::DeleteKind},
};

/// Why a release ended early.
pub(crate) enum Interrupt {
    /// The plan no longer holds, and a new one will tell what does.
    Replan,
    Failed(Error),
}

impl From<Error> for Interrupt {
    fn from(error: Error) -> Self {
        match error {
            // Planning puts back what it can, and reports the rest.
            Error::Missing { .. } => Self::Replan,
            error => Self::Failed(error),
        }
    }
}

pub(super) struct Validator<'a> {
    collector: &'a Collector,
    plan: &'a Plan,
    options: &'a PassOptions,
    latest: Reading,
    /// Expired versions that have gained no reference or pin since the plan, and that are yet to be hidden.
    doomed: HashMap<&'a VersionId, &'a [Object]>,
    /// Versions whose objects are safe, as of these writes of their files.
    marked: HashMap<VersionId, Vec<Object>>,
    /// The GC roots whose objects are safe.
    marked_roots: HashSet<RootKey>,
    /// Manifests whose objects are safe, besides the plan's.
    marked_manifests: HashSet<Manifest>,
    /// Positions in the plan's inventory.
    spared: HashSet<usize>,
    /// For each of those positions, whether this release may have moved it to the trash.
    removed: Vec<bool>,
    /// A version has come to name something that this release removed.
    references_removed_object: bool,
    /// Objects that nodes marked since the plan reference, and that the plan's listing lacks.
    wanted: Wanted,
    /// Versions' files that were hidden and then put back.
    put_back: HashSet<Key>,
    /// Versions' files for which a delete was sent, whatever its answer.
    sent: HashSet<Key>,
    /// Versions that the plan did not know.
    pub(super) published: usize,
}

/// Changes whenever what a root references does.
type RootKey = (Option<String>, String, Option<Stamp>);

impl<'a> Validator<'a> {
    pub(super) fn new(collector: &'a Collector, plan: &'a Plan, options: &'a PassOptions) -> Self {
        let (expired, kept) = plan.nodes.versions.split_at(plan.nodes.expired().len());
        Self {
            collector,
            plan,
            options,
            latest: plan.reading.clone(),
            doomed: expired.iter().map(|j| (&j.version.id, &j.version.files[..])).collect(),
            marked: kept.iter().map(|j| (j.version.id.clone(), j.version.files.clone())).collect(),
            marked_roots: plan.nodes.roots.iter().map(root_key).collect(),
            marked_manifests: HashSet::new(),
            spared: HashSet::new(),
            removed: Vec::new(),
            references_removed_object: false,
            wanted: Wanted::default(),
            put_back: HashSet::new(),
            sent: HashSet::new(),
            published: 0,
        }
    }

    pub(super) fn retained(&self) -> usize {
        self.marked.len()
    }

    pub(super) fn latest(&self) -> &Reading {
        &self.latest
    }

    pub(super) fn is_doomed(&self, version: &VersionId) -> bool {
        self.doomed.contains_key(version)
    }

    pub(super) fn note_sent(&mut self, files: Vec<Key>) {
        self.sent.extend(files);
    }

    pub(super) fn note_removed(&mut self, positions: Vec<usize>) {
        // What was deleted cannot come back, and a leased build that names it has written it again.
        if self.plan.keeping != Keeping::Deleted && self.plan.safety != Safety::Leased {
            self.removed.resize(self.plan.inventory.len(), false);
            positions.into_iter().for_each(|at| self.removed[at] = true);
        }
    }

    pub(super) fn has_removed_any(&self) -> bool {
        !self.sent.is_empty() || self.removed.contains(&true)
    }

    /// Whether a version with no file was hidden. It holds only once the commit has been made.
    pub(super) fn has_hidden(&self, version: &VersionId) -> bool {
        !self.marked.contains_key(version)
    }

    pub(super) fn has_put_back(&self, file: &Key) -> bool {
        self.put_back.contains(file)
    }

    pub(super) fn may_have_hidden(&self, version: &SavedVersion) -> bool {
        version.files.iter().any(|file| self.sent.contains(&file.object.key))
    }

    /// From here on, any of these that is still visible counts as kept.
    pub(super) fn note_hidden(&mut self, versions: &[&Version]) {
        for version in versions {
            self.doomed.remove(&version.id);
        }
    }

    /// Takes out of `slice` whatever is needed after all.
    pub(super) fn trim(&self, slice: &mut Slice<'_>) {
        let may_go = |target: &Target<'_>| match target.origin {
            Origin::FileOf(version) => self.doomed.contains_key(&version.id),
            Origin::Inventory(at) => !self.spared.contains(&at),
            Origin::Purged { .. } => false,
        };
        slice.files.retain(may_go);
        slice.objects.retain(may_go);
    }

    /// Keeps the heads that were last seen from moving, where the database has locks for that.
    pub(super) async fn lock_heads(&self) -> Result<Vec<FileLock>> {
        let mut locks = Vec::new();
        if self.plan.safety == Safety::Guarded {
            for key in &self.latest.head_locks {
                locks.extend(self.collector.backend().lock_shared(key).await?);
            }
        }
        Ok(locks)
    }

    /// Whether, since the plan, something has come to need a part of `purge`.
    pub(super) async fn has_come_to_need(&self, purge: &Purge, gate: &GateState) -> Result<bool> {
        if !is_on(Guard::MarkingBeforeAPurge) {
            return Ok(false);
        }
        let plan = self.plan;
        let is_spared =
            |key| plan.inventory.position(key).is_some_and(|at| self.spared.contains(&at));
        let mut bins = plan.index().bins.iter().filter(|bin| purge.bins.contains(&bin.id));
        let is_needed = purge.objects.iter().any(|purged| match purged.kind {
            DeleteKind::Trash => purged.cause.is_some() && self.wanted.includes(&purged.original),
            _ => is_spared(&purged.original),
        });
        if is_needed || bins.any(|bin| pinned_until(bin, gate.leases()).is_some()) {
            return Ok(true);
        }
        let mut hidden = purge.versions.clone();
        hidden.retain(|id| !self.marked.contains_key(id));
        let referenced = Vec::from_iter(self.latest.state.needs(&hidden).await?.referenced);
        // A version that was referenced already when the plan was made could not be put back.
        Ok(!referenced.is_empty()
            && plan.reading.state.needs(&referenced).await?.referenced.len() < referenced.len())
    }

    /// Reads the heads and the borrowers again. `bin` has the versions that this slice may have hidden so far.
    pub(super) async fn validate(
        &mut self,
        gate: &GateState,
        bin: Option<&Bin>,
    ) -> Result<(), Interrupt> {
        let (collector, planned) = (self.collector, self.plan.borrowed.as_deref());
        let look = OptionFuture::from(planned.map(|_| collector.borrowed(Purpose::Removal)));
        let (validated, borrowed) = join!(self.validate_own_nodes(gate, bin), look);
        validated?;
        let mut is_outdated = false;
        if let Some((borrowed, planned)) = borrowed.zip(planned) {
            for key in borrowed.files.difference(&planned.files) {
                self.spare(&Reference::to(key));
            }
            is_outdated = borrowed.doubts_more_than(planned);
        }
        // The next plan puts back what went. This comes last, so that all that could be spared has been.
        if is_outdated || self.references_removed_object { Err(Interrupt::Replan) } else { Ok(()) }
    }

    async fn validate_own_nodes(
        &mut self,
        gate: &GateState,
        bin: Option<&Bin>,
    ) -> Result<(), Interrupt> {
        // The time comes before the heads, so that no age is overstated.
        let (plan, now) = (self.plan, self.collector.now());
        let mut table = self.collector.read(gate).await?;
        if let Some(bin) = bin
            && self.put_back_referenced(&*table, bin).await?
        {
            // The first reading may have listed the versions before they came back.
            table = self.collector.read(gate).await?;
        }
        let history = history_with_clones(&*table).await?;
        let (reading, mut versions, mut roots) = Reading::split(table, history);
        self.latest = reading.clone();
        self.check_writers(gate).await?;
        if !is_on(Guard::RereadingTheHeads) {
            (versions, roots) = Default::default();
        }

        let mut borrowed_heads = versions.iter().flat_map(|version| &version.stands_in_for);
        self.references_removed_object |= borrowed_heads.any(|key| self.sent.contains(key));
        let (branches, leases) = (&reading.branches, gate.leases());
        let mut served = plan.served.clone();
        served.note_nodes(&reading.processes.nodes, now);
        let retention = Retention {
            policy: &plan.policy,
            now,
            branches,
            leases,
            strays: &plan.strays,
            served: &served,
        };
        let versions = self.unmarked(&versions, &retention).into_iter().map(Node::Version);
        let roots = roots.iter().filter(|root| !self.marked_roots.contains(&root_key(root)));
        let unmarked: Vec<_> = versions.chain(roots.map(Node::Root)).collect();
        self.mark(&*reading.state, &unmarked, &retention).await
    }

    /// Those of `versions` that stay, and whose objects are not yet known to be safe.
    fn unmarked<'v>(&self, versions: &'v [Version], retention: &Retention<'_>) -> Vec<&'v Version> {
        let is_doomed = |version: &Version| {
            self.doomed.get(&version.id) == Some(&&version.files[..])
                && retention.judge(version).verdict == Verdict::Goes
        };
        let oldest_staying = self.oldest_staying(versions.iter().filter(|v| !is_doomed(v)));
        let is_unmarked = |version: &&Version| {
            let is_marked = self.marked.get(&version.id) == Some(&version.files);
            let would_leave_a_gap =
                oldest_staying.get(&version.id.branch).is_some_and(|rank| *rank > version.rank);
            !is_marked && (!is_doomed(version) || would_leave_a_gap)
        };
        versions.iter().filter(is_unmarked).collect()
    }

    /// Spares what `nodes` reference.
    async fn mark(
        &mut self,
        table: &dyn TableState,
        nodes: &[Node<'_>],
        retention: &Retention<'_>,
    ) -> Result<(), Interrupt> {
        // The set is taken, so that a failure forgets the manifests which were only about to be opened.
        let (plan, claimed) = (self.plan, Mutex::new(std::mem::take(&mut self.marked_manifests)));
        let is_new = |manifest: &Manifest| {
            !plan.kept_manifests.contains(manifest) && claimed.lock().insert(manifest.clone())
        };
        let open = |at: usize| async move { (at, all_references(table, nodes[at], is_new).await) };
        let mut opened = stream::iter(0..nodes.len()).map(open).buffered(READS_AT_ONCE);
        while let Some((at, references)) = opened.next().await {
            let references = references?;
            let is_whole = references.missing_manifests.is_empty();
            references.objects.iter().for_each(|reference| self.spare(reference));
            self.wanted.add_keys(references.missing_manifests);
            match nodes[at] {
                Node::Root(root) if is_whole => _ = self.marked_roots.insert(root_key(root)),
                Node::Version(version) if is_whole => {
                    self.note_kept(&version.id);
                    self.marked.insert(version.id.clone(), version.files.clone());
                }
                // A version that is not promised may be incomplete. It is kept, and opened again next
                // time. But if it has manifests, the plan is void: another node may have skipped a
                // shared manifest because this one had claimed it.
                Node::Version(version)
                    if references.manifests.is_empty() && !retention.judge(version).promised =>
                {
                    self.note_kept(&version.id);
                }
                _ => return Err(Interrupt::Replan),
            }
        }
        drop(opened);
        self.marked_manifests = claimed.into_inner();
        Ok(())
    }

    fn note_kept(&mut self, version: &VersionId) {
        if self.doomed.remove(version).is_none() {
            self.published += 1;
        }
    }

    /// Puts back each hidden version that has gained a reference. Says whether there was one.
    pub(super) async fn put_back_referenced(
        &mut self,
        table: &dyn TableState,
        bin: &Bin,
    ) -> Result<bool> {
        // A version that only the database removed, as in a rollback, stays removed.
        let ours = bin.versions.iter().filter(|version| self.may_have_hidden(version));
        let hidden: Vec<_> = ours.map(|version| version.id.clone()).collect();
        if hidden.is_empty() {
            return Ok(false);
        }
        let referenced = table.needs(&hidden).await?.referenced;
        // The newest comes back first, so that no gap opens.
        for version in bin.versions.iter().rev() {
            if referenced.contains(&version.id) {
                // It stays even if the reference has gone by the next reading.
                self.doomed.remove(&version.id);
                if unhide(self.collector, bin, version, self.options).await?.objects > 0 {
                    tracing::warn!(ledger = self.collector.name, "put back {}", version.id);
                }
                self.put_back.extend(version.files.iter().map(|file| file.object.key.clone()));
            }
        }
        // One that was in place already counts too: a first try may have landed since `table` was read.
        Ok(!referenced.is_empty())
    }

    /// Where versions go strictly in order: by branch, the rank of the oldest of `staying`.
    fn oldest_staying<'v>(
        &self,
        staying: impl Iterator<Item = &'v Version>,
    ) -> HashMap<Option<String>, usize> {
        let mut oldest = HashMap::new();
        for version in staying.filter(|_| self.collector.info().expires_oldest_first()) {
            if let Position::Superseded { .. } = version.position {
                let rank = oldest.entry(version.id.branch.clone()).or_default();
                *rank = version.rank.max(*rank);
            }
        }
        oldest
    }

    /// Spares every copy that a reader might come to: the inventory is older than the reference,
    /// and cannot tell which is first.
    fn spare(&mut self, reference: &Reference) {
        let mut is_found = false;
        for at in self.plan.inventory.candidates(reference) {
            self.spared.insert(at);
            self.references_removed_object |= self.removed.get(at) == Some(&true);
            is_found = true;
        }
        self.wanted.add(reference, is_found);
    }

    /// A plan that relied on what was said about writers is void once that proves false.
    async fn check_writers(&self, gate: &GateState) -> Result<(), Interrupt> {
        let plan = self.plan;
        let heads = self.latest.heads(gate);
        let belied = |gate: &GateState| {
            gate.last_breach() != plan.gate.last_breach()
                || trust::moved_unleased(Some(&plan.heads), &heads, gate)
        };
        match plan.policy.writers {
            Writers::Stopped if plan.heads.moved_in(&heads).next().is_some() => {
                Err(Error::WriterNotStopped.into())
            }
            // The second reading finds a hold that was granted while the heads were being read.
            Writers::Leased if belied(gate) && belied(&self.collector.gate.read().await?) => {
                Err(Interrupt::Replan)
            }
            _ => Ok(()),
        }
    }
}

fn root_key(root: &GcRoot) -> RootKey {
    (root.branch.clone(), root.id.clone(), root.file.as_ref().map(|file| file.stamp.clone()))
}
