//! The stage of a pass that puts back, unasked, whatever the store has come to need.
//!
//! It has no rule for each race. A mark that finds something missing looks in the trash.

use std::{collections::HashSet, sync::Arc};

use futures::{StreamExt, stream};
use gleaner_format::{Branch, Error, Kind, Naming, READS_AT_ONCE, Result, TableState, VersionId};
use gleaner_store::Key;

use crate::{
    collector::Collector,
    discover::borrow_index::Purpose,
    gate::pass_lock::PassLock,
    options::PassOptions,
    plan::{
        bins::Bins,
        outcome::Plan,
        reading::{all_references, history_with_clones, nodes_of},
        wanted::Wanted,
    },
    records::{
        bin::{SavedFile, SavedVersion},
        digest::Digest,
    },
    release::window::Windows,
    sabotage::{Guard, is_on},
    trash::{
        hints::refresh_hints,
        put_back::{Hidden, PutBack},
    },
};

pub(super) struct PutBackStage<'a> {
    collector: &'a Collector,
    bins: &'a Bins,
    lock: &'a PassLock,
    options: &'a PassOptions,
    put_back: PutBack<'a>,
}

/// What to look for in the trash, besides what a plan's mark lacks.
pub(super) struct Needed {
    heads: Wanted,
    /// The hidden versions that the database's processes use.
    served: HashSet<VersionId>,
}

impl Needed {
    /// `None` if nothing in the trash can be needed.
    pub(super) async fn by(plan: &Plan) -> Result<Option<Self>> {
        if plan.bins.is_empty() {
            return Ok(None);
        }
        let (table, versions) = (&*plan.reading.state, &plan.nodes.versions);
        let mut served = plan.served.in_use();
        served.retain(|id| versions.iter().all(|judged| judged.version.id != *id));
        served.retain(|_| is_on(Guard::PuttingBackServedVersions));
        let is_any_awaited = !served.is_empty() || !table.needs(&[]).await?.awaited.is_empty();
        // A fork can read its head from its source's folder, so the mark does not miss the fork's own
        // copy. It is asked for here.
        let mut heads = Wanted::default();
        heads.add_keys(versions.iter().flat_map(|judged| judged.version.stands_in_for.clone()));
        // A reference to a folder resolves even if some of its files are in the trash. So the trash is
        // checked before any purge.
        let may_lack_unseen = plan.bins.index.is_stale
            || !plan.bins.unindexed.is_empty()
            || !plan.due_bins.is_empty();
        let may_lack =
            plan.wanted.lacks_any() || heads.lacks_any() || is_any_awaited || may_lack_unseen;
        Ok(may_lack.then_some(Self { heads, served }))
    }
}

impl<'a> PutBackStage<'a> {
    pub(super) fn new(
        collector: &'a Collector,
        bins: &'a Bins,
        lock: &'a PassLock,
        options: &'a PassOptions,
    ) -> Self {
        Self {
            collector,
            bins,
            lock,
            options,
            put_back: PutBack::new(collector, bins, lock, options),
        }
    }

    /// Says whether anything came back, in which case the plan is out of date.
    pub(super) async fn run(mut self, planned: &Result<Plan>) -> Result<bool> {
        let ending = match planned {
            Ok(plan) => self.for_plan(plan).await,
            Err(error) if matches!(error.kind(), Kind::Wait | Kind::Skip | Kind::Retry) => Ok(()),
            Err(damage) => self.for_failed_plan(damage).await,
        };
        let objects = self.put_back.came_back.objects;
        if objects > 0 {
            tracing::warn!(ledger = self.collector.name, objects, "put back what is needed again");
        }
        ending?;
        // Readers look no lower than the hint. It is corrected now, since a hold or damage may end the pass.
        if objects > 0 && self.collector.info().expires_oldest_first() && !self.lock.is_frozen() {
            let history = self.collector.salvage().await?.history().await?;
            refresh_hints(self.collector, &history.hints).await?;
        }
        Ok(objects > 0)
    }

    async fn for_plan(&mut self, plan: &Plan) -> Result<()> {
        self.put_back.recover_temporary_files(&plan.wanted).await?;
        let Some(Needed { heads, served }) = Needed::by(plan).await? else { return Ok(()) };
        self.put_back.needed(&plan.wanted).await?;
        self.put_back.needed(&heads).await?;
        self.referenced_versions(&*plan.reading.state, &plan.reading.branches, served, None).await
    }

    /// Damage stops the plan, but not this stage: what can still be read gets what it needs.
    async fn for_failed_plan(&mut self, damage: &Error) -> Result<()> {
        let missing = if let Error::Missing { key, .. } = damage { Some(key) } else { None };
        if let Some(key) = missing
            && !self.still_lacks(key).await
        {
            return Ok(());
        }
        let mut wanted = Wanted::default();
        wanted.add_keys(missing.cloned());
        self.put_back.recover_temporary_files(&wanted).await?;
        if self.bins.is_empty() {
            return Ok(());
        }
        wanted.add_keys(self.collector.borrowed(Purpose::Removal).await.files);
        self.put_back.needed(&wanted).await?;
        // Failures to read are dropped here. The pass reports the plan's own error, which says more.
        let Ok(table) = self.collector.salvage().await else { return Ok(()) };
        let history = history_with_clones(&*table).await.unwrap_or_default();
        match self.referenced_versions(&*table, &history.branches, HashSet::new(), missing).await {
            Err(error) if error.kind() == Kind::Inspect => {}
            ending => ending?,
        }
        if self.put_back.came_back.objects > 0 {
            return Ok(());
        }
        let nodes = nodes_of(&history);
        let open = |at: usize| all_references(&*table, nodes[at], |_| true);
        let mut opened = stream::iter(0..nodes.len()).map(open).buffer_unordered(READS_AT_ONCE);
        while let Some(references) = opened.next().await {
            wanted.add_all(&references.unwrap_or_default());
        }
        self.put_back.needed(&wanted).await
    }

    /// A version that was listed and then went, as in a rollback, is missing only to that listing.
    /// The trash may hold an older one of its id, which would undo the rollback.
    async fn still_lacks(&self, key: &Key) -> bool {
        let collector = self.collector;
        let history =
            async { collector.read(&collector.gate.read().await?).await?.history().await };
        matches!(history.await, Err(Error::Missing { key: lacking, .. }) if lacking == *key)
    }

    /// Puts back the hidden versions that a head, tag, branch or reader points at, those that are
    /// `served`, and the one whose file is `missing`.
    async fn referenced_versions(
        &mut self,
        table: &dyn TableState,
        branches: &[Branch],
        served: HashSet<VersionId>,
        missing: Option<&Key>,
    ) -> Result<()> {
        let info = self.collector.info();
        let digests = self.bins.readable_digests().await?;
        let hidden: Vec<_> = digests.iter().flat_map(|digest| digest.versions.clone()).collect();
        let mut needs = table.needs(&hidden).await?;
        needs.referenced.extend(served);
        // Contiguous versions come back only as a run, which `awaited_run` sees to.
        let is_contiguous = info.expires_oldest_first();
        let is_referenced = |id: &VersionId| !is_contiguous && needs.referenced.contains(id);
        // Files named by content match by name, since a fork may read its head from its source's
        // folder. Others must match by key, since two branches can use the same version number.
        let is_missing = |file: &SavedFile| match info.naming {
            Naming::Content => missing.is_some_and(|key| key.name() == file.object.key.name()),
            Naming::Unique => missing == Some(&file.object.key),
        };
        // A contiguous version above its branch's head is from before a rollback.
        let has_a_place = |id: &VersionId| {
            let takes_it = |branch: &Branch| {
                id.is_on(&branch.name) && !(is_contiguous && branch.head.is_some())
            };
            branches.iter().any(takes_it) || !needs.obsolete.contains(id)
        };

        let may_hold_the_file =
            |digest: &&Arc<Digest>| missing.is_some_and(|key| digest.mentions.mentions(key.name()));
        let suspects: HashSet<_> =
            digests.iter().filter(may_hold_the_file).flat_map(|digest| &digest.versions).collect();
        for hidden in self.put_back.find(|id| is_referenced(id) || suspects.contains(id)).await? {
            let SavedVersion { id, files, .. } = hidden.version();
            // It comes back even if it is no longer whole: what points at it then fails no worse than now.
            if (is_referenced(id) || files.iter().any(is_missing))
                && has_a_place(id)
                && self.objects_of(table, &hidden).await?.is_some()
            {
                // Had the lock lapsed, another pass could have purged its objects since.
                self.lock.renew().await?;
                self.put_back.version(&hidden).await?;
            }
        }
        if is_contiguous {
            self.awaited_run(table, &needs.awaited, &hidden).await?;
        }
        Ok(())
    }

    /// Puts back the objects of a version that is hidden. Says whether it is whole, or `None` if it
    /// is visible or its file has gone.
    async fn objects_of(
        &mut self,
        table: &dyn TableState,
        hidden: &Hidden,
    ) -> Result<Option<bool>> {
        let Some(file) = hidden.version().files.first() else { return Ok(None) };
        if self.collector.backend().stat(&file.object.key).await?.is_some() {
            return Ok(None);
        }
        let Some(opened) = self.put_back.open(hidden).await? else { return Ok(None) };
        if !is_on(Guard::PuttingBackObjectsFirst) {
            return Ok(Some(true));
        }
        let references = self.put_back.referenced_by(table, opened.node()).await?;
        Ok(Some(self.put_back.is_whole(&references)))
    }

    /// Where versions must be contiguous, puts back the run that a reader has yet to read: newest
    /// first, and none beyond one that cannot come back, so that no gap opens.
    async fn awaited_run(
        &mut self,
        table: &dyn TableState,
        awaited: &[VersionId],
        all_hidden: &[VersionId],
    ) -> Result<()> {
        let wanted: HashSet<_> = awaited.iter().collect();
        let found = self.put_back.find(|id| wanted.contains(id)).await?;
        let (mut run, mut broken) = (Vec::new(), HashSet::new());
        for id in awaited {
            let hidden = found.iter().find(|hidden| hidden.version().id == *id);
            let Some(hidden) = hidden.filter(|_| !broken.contains(&id.branch)) else {
                broken.insert(&id.branch);
                continue;
            };
            let is_first =
                run.last().is_none_or(|last: &&Hidden| last.version().id.branch != id.branch);
            if (!is_first || self.put_back.has_same_successor(hidden.version()).await?)
                && self.objects_of(table, hidden).await? == Some(true)
            {
                run.push(hidden);
            } else {
                broken.insert(&id.branch);
            }
        }
        if run.is_empty() {
            return Ok(());
        }
        // A version that comes back above a rollback undoes it. A window keeps leased rollbacks away.
        // Under a hold or a pause none can open, and only a fresh look before each version does.
        let mut windows = Windows::new(self.collector, self.lock, self.options);
        match self.collector.gate.refuse_if_held_or_halted().await {
            Err(error) if error.kind() == Kind::Wait => {}
            Err(error) => return Err(error),
            Ok(()) => _ = windows.open(&[], self.options.patience).await?,
        }
        let put_back = self.put_back_run(&run, windows.open_for().is_some(), all_hidden).await;
        put_back.and(windows.close().await)
    }

    async fn put_back_run(
        &mut self,
        run: &[&Hidden],
        has_a_window: bool,
        all_hidden: &[VersionId],
    ) -> Result<()> {
        let mut still_awaited = HashSet::new();
        for (at, hidden) in run.iter().enumerate() {
            if self.options.cancel.is_cancelled() {
                return Err(Error::Cancelled);
            }
            if at == 0 || !has_a_window {
                self.lock.renew().await?;
                let needs = self.collector.salvage().await?.needs(all_hidden).await?;
                still_awaited = needs.awaited.into_iter().collect();
            }
            let version = hidden.version();
            if still_awaited.contains(&version.id)
                && self.put_back.has_same_successor(version).await?
            {
                if has_a_window {
                    // A hold, a pause or a lapse ends the window.
                    self.lock.permit().await?;
                }
                self.put_back.version(hidden).await?;
            }
        }
        Ok(())
    }
}
