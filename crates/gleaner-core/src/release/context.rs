//! What the slices and purges of one release share.

use futures::join;
use gleaner_format::{Error, Result, VersionId};
use gleaner_store::StoreError;
use tokio::time::Instant;

use super::{remove::Remover, validate::Validator, window::Windows};
use crate::{
    collector::Collector,
    discover::borrow_index::Purpose,
    gate::{pass_lock::PassLock, state::GateState},
    options::{PATIENCE, PassOptions},
    plan::{outcome::Plan, reading::Reading, trust::Standstill},
    records::{audit_log::AuditLine, state::GcState, trash_index::TrashIndex},
    report::Report,
    trash::{hints::refresh_hints, sweep::Sweep},
};

pub(super) struct Context<'a> {
    pub(super) collector: &'a Collector,
    pub(super) plan: &'a Plan,
    pub(super) lock: &'a PassLock,
    pub(super) options: &'a PassOptions,
    windows: Windows<'a>,
    pub(super) validator: Validator<'a>,
    pub(super) remover: Remover<'a>,
    pub(super) index: TrashIndex,
    /// Set on a full volume: nothing is then written, and the release stops at this time.
    pub(super) out_of_space_until: Option<Instant>,
    /// The audit line that could not be written for that reason.
    pub(super) unwritten: Option<AuditLine>,
    pub(super) has_probed_deletes: bool,
    pub(super) purge_failure: Option<StoreError>,
}

impl<'a> Context<'a> {
    pub(super) fn new(
        collector: &'a Collector,
        plan: &'a Plan,
        lock: &'a PassLock,
        options: &'a PassOptions,
        report: &'a mut Report,
    ) -> Self {
        let sweep = Sweep {
            store: &collector.store,
            lock,
            safety: plan.safety,
            is_contiguous: collector.info().expires_oldest_first(),
            removal: plan.removal,
            trash: collector.trash_paths().trash,
            prune_rule: &*plan.prune_rule,
            is_out_of_space: false,
            may_be_rewritten: false,
        };
        Self {
            collector,
            plan,
            lock,
            options,
            windows: Windows::new(collector, lock, options),
            validator: Validator::new(collector, plan, options),
            remover: Remover::new(collector, options, sweep, report),
            index: plan.index().clone(),
            out_of_space_until: None,
            unwritten: None,
            has_probed_deletes: false,
            purge_failure: None,
        }
    }

    pub(super) fn check_deletes(&self) -> Result<()> {
        let failure = self.remover.failure.as_ref().or(self.purge_failure.as_ref());
        failure.cloned().map_or(Ok(()), |error| Err(Error::Store(error)))
    }

    pub(super) fn is_past_full_disk_deadline(&self) -> bool {
        self.out_of_space_until.is_some_and(|until| until <= Instant::now())
    }

    pub(super) fn refuse_if_past_stop_at(&self) -> Result<()> {
        if self.options.stop_at.is_some_and(|stop| stop <= Instant::now()) {
            let (cause, remedy) =
                ("the time for deleting is up", "The next pass goes on from here");
            return Err(Error::Busy { cause: cause.into(), remedy: remedy.into() });
        }
        Ok(())
    }

    pub(super) fn refuse_in_a_standstill(&self, gate: &GateState) -> Result<()> {
        let standstill = Standstill::of(&self.plan.policy, gate, self.collector.now());
        standstill.map_or(Ok(()), |standstill| Err(standstill.into()))
    }

    /// Closes the window that is open, if any, and opens the next.
    pub(super) async fn next_window(
        &mut self,
        releasing: &[VersionId],
        gone: usize,
    ) -> Result<GateState> {
        close_window(&mut self.windows, &self.validator, self.collector, gone).await?;
        if self.plan.borrowed.is_some() {
            self.collector.borrowed(Purpose::Preparation).await;
        }
        // Once the pass has changed something, it waits for builds even if its patience is zero.
        let has_begun = self.remover.report.has_changed() && self.out_of_space_until.is_none();
        let patience = if has_begun { PATIENCE } else { self.options.patience };
        let gate = self.windows.open(releasing, patience).await?;
        self.refuse_in_a_standstill(&gate).map(|()| gate)
    }

    /// Closes the last window of a slice or a purge, and writes its line of the audit log meanwhile.
    pub(super) async fn close_and_log(
        &mut self,
        line: Option<AuditLine>,
        gone: usize,
    ) -> Result<()> {
        let (collector, mut line) = (self.collector, line);
        if self.out_of_space_until.is_some() {
            self.unwritten =
                line.take().into_iter().fold(self.unwritten.take(), |all, l| Some(l.after(all)));
        }
        let logged = async {
            let Some(line) = &line else { return Ok(()) };
            line.append(&collector.records).await
        };
        let closed = close_window(&mut self.windows, &self.validator, collector, gone);
        let (closed, logged) = join!(closed, logged);
        closed.and(logged)
    }

    pub(super) async fn save_index(&mut self) -> Result<()> {
        let (index, report) = (&self.index, &mut *self.remover.report);
        (report.trash, report.trash_due) = (index.total(), self.plan.next_purge(index));
        report.removals = index.removals();
        if self.out_of_space_until.is_some() {
            return Ok(());
        }
        GcState::update(&self.collector.records, |state| state.trash = Some(index.clone())).await
    }

    pub(super) async fn refresh_hints(&self, reading: &Reading) -> Result<()> {
        match self.out_of_space_until {
            Some(_) => Ok(()),
            None => refresh_hints(self.collector, &reading.hints).await,
        }
    }
}

async fn close_window(
    windows: &mut Windows<'_>,
    validator: &Validator<'_>,
    collector: &Collector,
    deleted: usize,
) -> Result<()> {
    let Some(open_for) = windows.open_for() else { return Ok(()) };
    let closed = windows.close().await;
    tracing::info!(
        ledger = collector.name,
        retained = validator.retained(),
        published_since_plan = validator.published,
        deleted,
        milliseconds = open_for.as_millis() as u64,
        "release window closed"
    );
    closed
}
