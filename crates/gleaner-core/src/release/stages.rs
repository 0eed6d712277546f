//! Takes one slice through its stages: prepare, and then in a window validate, hide, confirm, remove.

use std::{collections::BTreeSet, time::Duration};

use futures::FutureExt;
use gleaner_format::{Commit, CommitTerms, Error, Naming, Result, VersionId};
use gleaner_store::Removal;
use tokio::time::{Instant, sleep};

use super::{
    context::Context, prepare, remove::Progress, slice::Slice, validate::Interrupt,
    window::WINDOW_BUDGET,
};
use crate::{
    gate::state::GateState,
    records::{
        audit_log::AuditLine,
        bin::{Bin, Item, Keeping, SavedVersion, Successor},
        trash_index::BinSummary,
    },
    sabotage::{Guard, is_on},
    trash::sweep::{self, DeleteKind},
};

/// How long a pass that has been told to stop still tries to put back a hidden version.
const GRACE_ONCE_CANCELLED: Duration = Duration::from_secs(2);

/// One slice on its way.
pub(super) struct SliceRelease<'c, 'a> {
    cx: &'c mut Context<'a>,
    slice: Slice<'a>,
    keeping: Keeping,
    saved: Vec<SavedVersion>,
    log_successor: Option<Successor>,
    /// `None` until the bin has been recorded.
    bin: Option<Bin>,
    /// The versions were hidden, and a validation since has shown which really are.
    is_confirmed: bool,
    progress: Progress<'a>,
}

impl<'c, 'a> SliceRelease<'c, 'a> {
    /// `keeping` is the bin's.
    pub(super) fn new(cx: &'c mut Context<'a>, slice: Slice<'a>, keeping: Keeping) -> Self {
        let is_confirmed = slice.versions.is_empty() && !slice.needs_commit;
        let (saved, log_successor, bin, progress) = Default::default();
        Self { cx, slice, keeping, saved, log_successor, bin, is_confirmed, progress }
    }

    /// Says whether anything went.
    pub(super) async fn run(mut self) -> Result<bool, Interrupt> {
        let cancel = &self.cx.options.cancel;
        if let Err(error) =
            cancel.run_until_cancelled(self.prepare()).await.ok_or(Error::Cancelled)?
        {
            self.report_unlisted_copies().await;
            return Err(error.into());
        }
        let released = self.release_in_windows().await;
        if released.is_err() && self.progress.gone.is_empty() {
            self.report_unlisted_copies().await;
        }
        let (line, summary) = self.outcome().unzip();
        let Self { cx, bin, progress, .. } = self;
        let until = summary.as_ref().filter(|summary| !summary.is_empty()).map(|bin| bin.until);
        if bin.as_ref().is_some_and(|bin| !bin.is_transient()) {
            cx.remover.report.trash.until = cx.remover.report.trash.until.max(until);
        }
        let logged = cx.close_and_log(line, progress.gone.len()).await;
        released?;
        logged?;
        // After a failure nobody knows what left, so the next pass counts the bin for itself.
        if let (Some(bin), Some(summary), None) = (bin, summary, &cx.remover.failure) {
            if !bin.is_transient() {
                cx.index.bins.push(summary);
                cx.save_index().await?;
            } else if cx.out_of_space_until.is_none() {
                Bin::remove(&cx.collector.records, &bin.id).await?;
            }
        }
        Ok(!progress.gone.is_empty())
    }

    /// A pass that stalls while it copies loses its lock, and another may purge the bin before the
    /// copies land. An empty bin then has the next pass search the trash for them.
    async fn report_unlisted_copies(&self) {
        let (collector, plan) = (self.cx.collector, self.cx.plan);
        let Some(bin) = self.bin.as_ref().filter(|_| self.needs_copies()) else { return };
        let report = async {
            if !Bin::ids(&collector.records).await?.contains(&bin.id) {
                let (id, policy) = (collector.new_id(), plan.policy.to_string());
                let mut empty = Bin::new(id, collector.now(), plan.safety, policy);
                empty.keeping = Keeping::Moved;
                empty.save(&collector.records).await?;
            }
            Ok::<_, Error>(())
        };
        if let Some(Err(error)) = self.cx.options.cancel.run_until_cancelled(report).await {
            tracing::debug!(%error, "copies may lie in the trash with no record");
        }
    }

    fn needs_copies(&self) -> bool {
        self.keeping == Keeping::Moved && self.cx.plan.removal == Removal::Copy
    }

    /// What was carried out, for the audit log and for the index.
    fn outcome(&self) -> Option<(AuditLine, BinSummary)> {
        let (bin, validator, now) =
            (self.bin.as_ref()?, &self.cx.validator, self.cx.collector.now());
        let is_hidden = |id: &VersionId| !self.slice.needs_commit && validator.has_hidden(id);
        let has_gone = |Item { object, .. }: &Item<'_>| {
            self.progress.gone.contains(&object.key) && !validator.has_put_back(&object.key)
        };
        Some((
            AuditLine::of(bin, now, is_hidden, has_gone),
            BinSummary::of(bin, now, is_hidden, has_gone),
        ))
    }

    async fn prepare(&mut self) -> Result<()> {
        let (collector, plan) = (self.cx.collector, self.cx.plan);
        // An earlier window may have spared some, and no bin would list a spared version's copy.
        self.cx.validator.trim(&mut self.slice);
        let needs_copies = self.needs_copies();
        if needs_copies {
            // No copies are made for a window that would be refused.
            collector.gate.refuse_if_held_or_halted().await?;
        }
        // Check first that the bucket allows deletes. Otherwise a commit would lose versions, or copies
        // would fill the trash, and nothing would ever be reclaimed for it.
        let needs_delete_probe = self.keeping != Keeping::Deleted || self.slice.needs_commit;
        if needs_delete_probe && !std::mem::replace(&mut self.cx.has_probed_deletes, true) {
            let Slice { files, objects, .. } = &self.slice;
            let targets = [files.front(), objects.front(), objects.back()].into_iter().flatten();
            let metadata = plan.reading.catalog.as_ref().map(|catalog| &catalog.metadata_file);
            let metadata = metadata.and_then(|key| plan.inventory.find(key));
            let objects = targets.map(|target| target.object.clone()).chain(metadata);
            sweep::probe(&collector.store, objects.collect()).await?;
        }
        self.saved = prepare::save_versions(collector, plan, &self.slice, self.keeping).await?;
        if self.keeping != Keeping::Deleted {
            self.log_successor = prepare::log_successor(collector, plan, &self.slice).await?;
        }
        if needs_copies {
            // The record comes first, so that no copy is ever without one.
            self.record().await?;
            self.progress.immovable = prepare::copy(collector, plan, &mut self.slice).await?;
            self.requeue_immovable().await?;
        }
        Ok(())
    }

    async fn record(&mut self) -> Result<()> {
        let (collector, plan) = (self.cx.collector, self.cx.plan);
        let (id, policy) = (collector.new_id(), plan.policy.to_string());
        let mut bin = Bin::new(id, collector.now(), plan.safety, policy);
        (bin.keeping, bin.period) = (self.keeping, plan.period());
        bin.is_of_a_log = self.slice.objects.iter().any(|target| target.is_in_a_log);
        bin.log_successor = self.log_successor.take();
        bin.versions = std::mem::take(&mut self.saved);
        bin.versions.retain(|saved| self.cx.validator.is_doomed(&saved.id));
        bin.candidates = prepare::candidates(plan, &self.slice);
        if self.cx.out_of_space_until.is_none() {
            if let Some(catalog) = &self.cx.validator.latest().catalog
                && !bin.versions.is_empty()
            {
                let expiring: Vec<_> = bin.versions.iter().map(|saved| saved.id.clone()).collect();
                let excerpt = (!bin.is_transient()).then(|| catalog.committer.excerpt(&expiring));
                (bin.metadata, bin.excerpt) =
                    (Some(catalog.metadata_file.clone()), excerpt.transpose()?);
            }
            bin.save(&collector.records).await?;
        }
        self.cx.lock.begin_release(&bin.id, bin.at);
        self.bin = Some(bin);
        Ok(())
    }

    /// Returns to the slice what could not be moved to the trash, and records that in the bin.
    async fn requeue_immovable(&mut self) -> Result<()> {
        let immovable = std::mem::take(&mut self.progress.immovable);
        match &mut self.bin {
            Some(bin) if !immovable.is_empty() && !bin.is_transient() => {
                prepare::requeue_immovable(self.cx.collector, immovable, &mut self.slice, bin).await
            }
            _ => Ok(()),
        }
    }

    /// The caller closes the last window, even after an error.
    async fn release_in_windows(&mut self) -> Result<(), Interrupt> {
        let releasing: BTreeSet<_> = self.slice.versions.iter().flat_map(|v| v.ids()).collect();
        let releasing: Vec<VersionId> = releasing.into_iter().cloned().collect();
        while !self.slice.is_done() {
            let gate = self.cx.next_window(&releasing, self.progress.gone.len()).await?;
            let worked = self.in_window(&gate).await;
            self.cx.validator.note_removed(std::mem::take(&mut self.progress.maybe_removed));
            let unanswered = std::mem::take(&mut self.progress.unanswered);
            if self.keeping == Keeping::Deleted {
                prepare::copy_unanswered(self.cx.collector, self.cx.plan, unanswered).await;
            }
            match (worked, self.put_back_unconfirmed().await) {
                // A write that failed may yet land, so its version's objects must not go.
                (Ok(()) | Err(Interrupt::Replan), Err(error)) => return Err(error.into()),
                (worked, _) => worked?,
            }
            // The objects of a hidden version would be left to wait as orphans. So only a slice with no
            // versions is broken off.
            if self.cx.is_past_full_disk_deadline() && self.slice.versions.is_empty() {
                break;
            }
        }
        Ok(())
    }

    async fn in_window(&mut self, gate: &GateState) -> Result<(), Interrupt> {
        let has_a_lease_ended = gate.leases_ended() != self.cx.plan.stored.gate.leases_ended();
        self.cx.remover.sweep.may_be_rewritten =
            has_a_lease_ended && self.cx.collector.info().naming == Naming::Content;
        let _heads_stay = self.cx.validator.lock_heads().await?;
        self.cx.validator.validate(gate, self.bin.as_ref()).await?;
        self.cx.validator.trim(&mut self.slice);
        if self.bin.is_none() && !self.slice.is_done() {
            self.record().await?;
        }

        let (budget, has_sent) = (Instant::now() + WINDOW_BUDGET, !self.slice.files.is_empty());
        if !self.is_confirmed {
            if !is_on(Guard::HidingBeforeRemoving) {
                self.remove(budget, false).await?;
            }
            if !self.hide(budget).await? {
                return Ok(());
            }
            self.confirm(gate).await?;
        }
        Ok(self.remove(budget, has_sent).await?)
    }

    /// Makes the slice's versions invisible. False if some are left for another window.
    async fn hide(&mut self, budget: Instant) -> Result<bool, Interrupt> {
        if self.slice.needs_commit {
            self.commit().await?;
        }
        let pace = &self.cx.collector.store.pace;
        let is_one_by_one = self.cx.remover.sends_one_by_one(DeleteKind::VersionFiles);
        while !self.slice.files.is_empty() {
            self.cx.remover.send(&mut self.slice.files, usize::MAX, &mut self.progress).await?;
            self.cx.validator.note_sent(std::mem::take(&mut self.progress.sent_files));
            self.requeue_immovable().await?;
            if !pace.delay().is_zero() && (!is_one_by_one || pace.delay() >= WINDOW_BUDGET)
                || Instant::now() > budget
            {
                break;
            }
        }
        Ok(self.slice.files.is_empty())
    }

    /// After an error nobody knows whether the commit landed, so the release ends and removes
    /// nothing. The next pass sees for itself which versions are gone.
    async fn commit(&mut self) -> Result<(), Interrupt> {
        let validator = &self.cx.validator;
        let catalog = validator.latest().catalog.as_ref().ok_or(Interrupt::Replan)?;
        let expiring = self.slice.versions.iter().map(|version| version.id.clone());
        let expiring: Vec<_> = expiring.filter(|id| validator.is_doomed(id)).collect();
        let plan = self.cx.plan;
        let terms = CommitTerms {
            upkeep: &plan.upkeep,
            writer_grace: plan.policy.writer_grace,
            is_out_of_space: self.cx.out_of_space_until.is_some(),
            cancel: &self.cx.options.cancel,
        };
        let Commit::Landed { lost_refs } =
            self.cx.remover.sweep.commit(catalog, &expiring, terms).await?
        else {
            return Err(Interrupt::Replan);
        };
        (self.slice.needs_commit, self.cx.remover.report.committed) = (false, true);
        let remedy = match self.keeping {
            Keeping::Deleted => "With --undo 0s, the files are deleted at once",
            _ => {
                "Run `gleaner restore` on this table within the undo period: it keeps the files, \
                 and names a metadata file to read the snapshot through"
            }
        };
        for lost in lost_refs {
            self.cx.remover.report.note(format!("{lost}. {remedy}"));
        }
        Ok(())
    }

    /// Validates again, since a tag or a fork may have read a version just before it was hidden.
    async fn confirm(&mut self, gate: &GateState) -> Result<(), Interrupt> {
        // A delete that is still on its way could take a version that the validation puts back.
        self.cx.lock.settle(&self.cx.options.cancel).await?;
        self.cx.validator.note_hidden(&self.slice.versions);
        self.cx.validator.validate(gate, self.bin.as_ref()).await?;
        self.cx.validator.trim(&mut self.slice);
        self.is_confirmed = true;
        Ok(self.cx.refresh_hints(self.cx.validator.latest()).await?)
    }

    async fn remove(&mut self, budget: Instant, has_sent: bool) -> Result<()> {
        self.cx
            .remover
            .drain(&mut self.slice.objects, &mut self.progress, budget, has_sent)
            .await?;
        if self.slice.objects.is_empty() && !self.progress.immovable.is_empty() {
            self.requeue_immovable().await?;
            self.cx
                .remover
                .drain(&mut self.slice.objects, &mut self.progress, budget, false)
                .await?;
        }
        Ok(())
    }

    /// A window can end between hiding versions and the validation that follows, and no other may open.
    /// One that has gained a reference comes back now: once the window has closed, whoever has a
    /// lease may roll back or drop what the heads showed.
    async fn put_back_unconfirmed(&mut self) -> Result<()> {
        let Some(bin) = self.bin.as_ref().filter(|_| !self.is_confirmed) else { return Ok(()) };
        if !bin.versions.iter().any(|version| self.cx.validator.may_have_hidden(version)) {
            return Ok(());
        }
        let (collector, cancel) = (self.cx.collector, &self.cx.options.cancel);
        let putting_back = async {
            self.cx.lock.settle(cancel).await?;
            let table = collector.read(&self.cx.lock.renew().await?).await?;
            self.cx.validator.put_back_referenced(&*table, bin).await
        };
        tokio::select! {
            biased;
            ended = putting_back => ended.map(drop),
            () = cancel.cancelled().then(|()| sleep(GRACE_ONCE_CANCELLED)) => Err(Error::Cancelled),
        }
    }
}
