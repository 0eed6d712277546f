//! The half of a pass that changes the store: windows, journals, hiding, and then deleting.

mod hide;
mod review;
mod slice;

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    time::Duration,
};

use gleaner_store::{ErrorKind, Fate, Key, Object, StoreError};
use tokio::time::{Instant, sleep};

use self::{
    review::{Review, in_full},
    slice::{Outline, Slice, Target},
};
use crate::{
    AuditLine, Collector, Error, Event, GateState, Hiding, PassOptions, Phase, Reason, Report,
    Result, Safety, Tally, Version, VersionId,
    aside::Aside,
    gate::PassLock,
    plan::{Plan, Wait},
    records::journal::{Journal, SavedVersion, Undo},
    sweep::{Prey, Sweep},
};

/// A window sends no further wave after this long, so that builds get their turn.
const WINDOW_BUDGET: Duration = Duration::from_millis(500);
const MOST_ATTEMPTS: u8 = 6;
/// For the largest journal.
const ROOM_ENOUGH: u64 = 64 << 20;
/// Leases cannot be renewed meanwhile.
const LONGEST_WITHOUT_JOURNAL: Duration = Duration::from_secs(2);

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

pub(crate) struct Release<'a> {
    collector: &'a Collector,
    plan: &'a Plan,
    lock: &'a PassLock<'a>,
    options: &'a PassOptions,
    report: &'a mut Report,
    review: Review<'a>,
    sweep: Sweep<'a>,
    /// Set while making room: nothing is then written, and the release stops at this time.
    without_journal_until: Option<Instant>,
    /// The first delete that failed for good. The others go on without it.
    failure: Option<StoreError>,
}

/// One slice on its way.
struct Work<'a> {
    slice: Slice<'a>,
    saved: Vec<SavedVersion>,
    undo_needs: Vec<Object>,
    journal: Option<Journal>,
    /// The versions were hidden, and a look since has shown which really are.
    confirmed: bool,
    deleted: HashSet<Key>,
    /// Since when its window has been open, if it is.
    window: Option<Instant>,
}

impl Work<'_> {
    fn audit_line(&self, journal: &Journal) -> AuditLine {
        let committed = !self.slice.needs_commit;
        AuditLine::of(journal, |_| committed, |object| self.deleted.contains(&object.key))
    }
}

impl<'a> Release<'a> {
    pub(crate) fn new(
        collector: &'a Collector,
        plan: &'a Plan,
        lock: &'a PassLock<'a>,
        options: &'a PassOptions,
        report: &'a mut Report,
    ) -> Self {
        let aside = Some(Aside::of(collector).folder);
        let (store, safety, hiding) = (&collector.store, plan.safety, plan.traits.hiding);
        let sweep = Sweep { store, lock, safety, hiding, aside, covered_until: None };
        let review = Review::new(collector, plan, &options.observer);
        Self {
            collector,
            plan,
            lock,
            options,
            report,
            review,
            sweep,
            without_journal_until: None,
            failure: None,
        }
    }

    pub(crate) async fn run(mut self) -> Result<(), Interrupt> {
        let slices = slice::cut(self.plan, self.collector.store.pace.batch_size());
        if self.plan.expired().is_empty() {
            // A pass may have been cut short between hiding versions and saying so.
            self.refresh_hints(&*self.plan.view).await?;
        }
        if slices.is_empty() {
            return Ok(());
        }
        self.options.observer.begin(Phase::Deleting, slices.iter().map(Outline::len).sum());
        let released = self.release_all(slices).await;
        if self.plan.safety == Safety::Recoverable && self.report.reclaimed.objects > 0 {
            // A build may have published since the last look, naming something that then went.
            self.review.look(&self.plan.gate, None).await?;
        }
        released?;
        AuditLine::prune(&self.collector.shelf, self.collector.now()).await?;
        self.failure.map_or(Ok(()), |error| Err(Interrupt::Failed(Error::Store(error))))
    }

    /// Frees space on a volume that has none for a journal. Versions go one at a time, so that a
    /// crash leaves no more than one version's objects to wait as orphans.
    pub(crate) async fn make_room(
        mut self,
        audit: &mut Option<AuditLine>,
    ) -> Result<(), Interrupt> {
        self.without_journal_until = Some(Instant::now() + LONGEST_WITHOUT_JOURNAL);
        self.sweep.aside = None;
        let before = self.report.reclaimed;
        // Without a journal, a hidden version could not be restored. And a commit takes space.
        let may_hide = self.plan.policy.undo.is_zero() && self.plan.traits.hiding != Hiding::Commit;
        for outline in slice::cut(self.plan, 1) {
            let mut slice = outline.fill_in(self.plan);
            if !may_hide {
                slice.keep_versions(self.plan);
            }
            let mut work = self.prepare(slice).await?;
            let released = self.release(&mut work).await;
            let closed = self.close_window(work.window, &work).await;
            if let Some(journal) = &work.journal {
                *audit = Some(work.audit_line(journal).after(audit.take()));
            }
            released?;
            closed?;
            let freed = self.report.reclaimed.bytes - before.bytes;
            if freed >= ROOM_ENOUGH || self.is_out_of_time() {
                break;
            }
        }
        self.failure.map_or(Ok(()), |error| Err(Interrupt::Failed(Error::Store(error))))
    }

    async fn release_all(&mut self, slices: Vec<Outline<'a>>) -> Result<(), Interrupt> {
        for (at, slice) in slices.into_iter().enumerate() {
            if at > 0 && self.options.stop_at.is_some_and(|stop| stop <= Instant::now()) {
                let reason = "the time for deleting is up; the next pass goes on from here";
                return Err(Error::Busy(reason.into()).into());
            }
            let mut work = self.prepare(slice.fill_in(self.plan)).await?;
            let released = self.release(&mut work).await;
            let shelf = &self.collector.shelf;
            let audit = async {
                let Some(journal) = &work.journal else { return Ok(()) };
                work.audit_line(journal).append(shelf).await
            };
            let (closed, audited) = futures::join!(self.close_window(work.window, &work), audit);
            released?;
            closed.and(audited)?;
            let Some(journal) = &work.journal else { continue };
            if self.failure.is_none() && journal.undo.is_none() {
                journal.remove(shelf).await?;
            } else if self.failure.is_some() && work.deleted.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// The slow reading and copying, done while builds can still run.
    async fn prepare(&mut self, slice: Slice<'a>) -> Result<Work<'a>> {
        let gate = &self.collector.gate;
        let ((), state) = futures::try_join!(gate.refuse_if_halted(), gate.read())?;
        if let Some(hold) = state.hold_refusal() {
            return Err(hold.into());
        }
        if self.plan.safety == Safety::Recoverable {
            self.sweep.covered_until = self.plan.policy.copy_covers_until(self.collector.now());
        }
        let preparing = async {
            let mut saved = slice.save_versions(&*self.plan.view, self.collector.backend()).await?;
            let copied = match self.plan.safety {
                Safety::Recoverable => Aside::of(self.collector).copy(slice.keys()).await?,
                _ => Vec::new(),
            };
            let undo_needs = self.undo_needs(&slice.versions, &mut saved).await?;
            Ok::<_, Error>((saved, copied, undo_needs))
        };
        let prepared = self.options.cancel.run_until_cancelled(preparing).await;
        let (saved, copied, undo_needs) = prepared.ok_or_else(Error::cancelled)??;
        self.review.note_copies(copied);
        let confirmed = slice.versions.is_empty() && !slice.needs_commit;
        let (journal, deleted, window) = Default::default();
        Ok(Work { slice, saved, undo_needs, journal, confirmed, deleted, window })
    }

    /// Everything that the versions name. Notes in `saved` which of it each one needs.
    async fn undo_needs(
        &self,
        versions: &[&Version],
        saved: &mut [SavedVersion],
    ) -> Result<Vec<Object>> {
        let (plan, mut needs, mut positions) = (self.plan, Vec::new(), HashMap::new());
        let mut opened = HashSet::new();
        for (version, saved) in versions.iter().zip(saved).filter(|_| !plan.policy.undo.is_zero()) {
            let references =
                in_full(&*plan.view, version, |part| opened.insert(part.clone())).await?;
            saved.was_incomplete = !references.unopened.is_empty();
            for reference in references.named {
                let is_absent = plan.inventory.resolve(&reference).next().is_none();
                saved.was_incomplete |= reference.required && is_absent;
                for at in plan.inventory.resolve(&reference) {
                    let position = *positions.entry(at).or_insert_with(|| {
                        needs.push(plan.inventory.get(at));
                        needs.len() - 1
                    });
                    saved.needs.extend(reference.required.then_some(position));
                }
            }
        }
        Ok(needs)
    }

    /// Takes a slice through as many windows as it needs. The caller closes the last, even after
    /// an error.
    async fn release(&mut self, work: &mut Work<'a>) -> Result<(), Interrupt> {
        let PassOptions { patience, cancel, .. } = self.options;
        let releasing: BTreeSet<_> = work.slice.versions.iter().flat_map(|v| v.ids()).collect();
        let releasing: Vec<VersionId> = releasing.into_iter().cloned().collect();
        while !work.slice.is_done() {
            self.close_window(work.window.take(), work).await?;
            cancel.run_until_cancelled(sleep(self.collector.store.pace.delay())).await;
            // A release that has begun is worth waiting for, even in a pass that would not start.
            let begun = self.report.reclaimed.objects > 0 && self.without_journal_until.is_none();
            let patience = if begun { crate::PATIENCE } else { *patience };
            let gate = self.lock.open_window(&releasing, patience, cancel).await?;
            work.window = Some(Instant::now());
            self.in_window(&gate, work).await?;
            // What a hidden version leaves would wait as orphans, so only others are broken off.
            if self.is_out_of_time() && work.slice.versions.is_empty() {
                break;
            }
        }
        Ok(())
    }

    async fn close_window(&self, opened: Option<Instant>, work: &Work<'a>) -> Result<()> {
        let Some(opened) = opened else { return Ok(()) };
        let closed = self.lock.close_window(&self.options.cancel).await;
        self.options.observer.tell(Event::WindowClosed(opened.elapsed()));
        tracing::info!(
            ledger = ?self.collector.name,
            retained = self.review.retained(),
            published_since_plan = self.review.published,
            deleted = work.deleted.len(),
            milliseconds = opened.elapsed().as_millis(),
            "release window closed"
        );
        closed
    }

    fn is_out_of_time(&self) -> bool {
        self.without_journal_until.is_some_and(|until| until <= Instant::now())
    }

    async fn in_window(&mut self, gate: &GateState, work: &mut Work<'a>) -> Result<(), Interrupt> {
        let _heads_stay = self.review.lock_heads().await?;
        self.review.look(gate, work.journal.as_ref()).await?;
        self.review.trim(&mut work.slice);
        if work.journal.is_none() && !work.slice.is_done() {
            let journal = self.journal(work);
            if self.without_journal_until.is_none() {
                journal.save(&self.collector.shelf).await?;
            }
            work.journal = Some(journal);
        }

        let budget = Instant::now() + WINDOW_BUDGET;
        let mut has_sent = !work.slice.files.is_empty();
        if !work.confirmed {
            if !self.hide(work, budget).await? {
                return Ok(());
            }
            self.review.note_hidden(&work.slice.versions);
            self.review.look(gate, work.journal.as_ref()).await?;
            self.review.trim(&mut work.slice);
            work.confirmed = true;
            self.refresh_hints(self.review.latest()).await?;
        }
        while !work.slice.objects.is_empty() {
            let delay = self.collector.store.pace.delay();
            if has_sent && Instant::now() + delay > budget {
                break;
            } else if has_sent && !delay.is_zero() {
                sleep(delay).await;
            }
            self.send_wave(&mut work.slice.objects, self.sweep.wave_size(), &mut work.deleted)
                .await?;
            has_sent = true;
        }
        Ok(())
    }

    fn journal(&self, work: &mut Work<'a>) -> Journal {
        let (plan, now) = (self.plan, self.collector.now());
        let hiding: HashSet<_> = work.slice.files.iter().map(|file| &file.object.key).collect();
        let mut versions = std::mem::take(&mut work.saved);
        versions.retain(|saved| match plan.traits.hiding {
            Hiding::Commit => self.review.is_doomed(&saved.id),
            _ => saved.files.iter().any(|file| hiding.contains(&file.object.key)),
        });
        let undo = (!plan.policy.undo.is_zero() && !versions.is_empty()).then(|| {
            let file = self.review.latest().metadata_file();
            let metadata = file.as_ref().map(|file| file.key.clone());
            let needs = std::mem::take(&mut work.undo_needs).into_iter().chain(file).collect();
            Undo { until: now + plan.policy.undo, needs, metadata }
        });
        Journal {
            id: self.collector.store.ids.next(),
            at: now,
            safety: plan.safety,
            policy: plan.policy.to_string(),
            versions,
            candidates: work.slice.candidates(plan),
            undo,
        }
    }

    /// Deletes up to `most` from the front of `queue`. What may yet succeed returns to it.
    async fn send_wave(
        &mut self,
        queue: &mut VecDeque<Target<'a>>,
        most: usize,
        deleted: &mut HashSet<Key>,
    ) -> Result<()> {
        let wave: Vec<_> = queue.drain(..most.min(queue.len())).collect();
        let Some(prey) = wave.first().map(Target::prey) else { return Ok(()) };
        if self.options.cancel.is_cancelled() {
            return Err(Error::cancelled());
        }
        let objects: Vec<_> = wave.iter().map(|target| target.object.clone()).collect();
        let fates = self.sweep.delete(prey, &objects).await?;
        let sent = wave.len();
        let (left_before, mut gone, mut retried) = (queue.len(), Tally::default(), None);
        for (target, fate) in wave.into_iter().zip(fates) {
            match fate {
                Fate::Deleted => {
                    gone += (&target.object).into();
                    deleted.insert(target.object.key.clone());
                }
                Fate::Absent | Fate::Rewritten => {}
                Fate::Failed(error)
                    if error.kind.is_transient() && target.attempts < MOST_ATTEMPTS =>
                {
                    // Each unanswered try keeps the window open until it has expired.
                    let cost = if error.kind == ErrorKind::Unanswered { MOST_ATTEMPTS } else { 1 };
                    queue.push_back(Target { attempts: target.attempts + cost, ..target });
                    retried = Some(error);
                }
                Fate::Failed(error) => _ = self.failure.get_or_insert(error),
            }
        }
        let retries = queue.len() - left_before;
        if prey == Prey::VersionFiles && self.plan.traits.hiding == Hiding::FilesInOrder {
            // No later version may overtake one that is still there.
            queue.rotate_right(retries);
            if self.failure.is_some() {
                queue.clear();
            }
        }
        if let Some(error) = retried {
            tracing::warn!(ledger = ?self.collector.name, retries, %error, "deletes will be retried");
        }
        self.options.observer.tell(Event::Advanced((sent - retries) as u64));
        if prey != Prey::Copies {
            self.account(gone);
        }
        Ok(())
    }

    fn account(&mut self, gone: Tally) {
        self.report.reclaimed += gone;
        self.options.observer.tell(Event::Reclaimed(gone));
        if self.plan.safety == Safety::Recoverable {
            let (now, age) = (self.collector.now(), self.plan.policy.copies_stay_for());
            let wait = Wait::after(Reason::SafetyCopy, now, age, now);
            self.report.add_waiting(Reason::SafetyCopy, wait.map_or(Some(now), |w| w.until), gone);
        }
    }
}
