//! Runs one pass, scheduled or requested, and records its result.

use futures::{FutureExt, future::BoxFuture};
use gleaner_core::{
    Collector, Event, GateState, LeaseKind, Observer, Outcome, PassOptions, Report, pass,
};
use gleaner_format::note_idle_pass;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    gauges::judges_damage, history::DaemonHistory, panics::catch_panic, schedule::Cause,
    table::TableEntry, wire::Point,
};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PassMode {
    /// Collects, or only plans if the daemon runs with `--dry-run`.
    Requested,
    /// The same, but it first looks whether there is work, as cheaply as its [`Cause`] allows.
    Scheduled,
    /// Plans for one client, and leaves no trace in the schedule or the metrics. The status page
    /// shows the damage that it finds.
    Preview,
}

/// Waits for the table's earlier passes and for a free slot, and then runs a pass.
/// Returns `None` if it was cancelled while it waited.
pub(crate) async fn run(
    table: &TableEntry,
    history: &DaemonHistory,
    mode: PassMode,
    mut options: PassOptions,
    on_start: impl FnOnce(),
) -> Option<Report> {
    // The queue lock comes first, so that one table's passes never take more than one slot. The
    // work lock comes last, so that a put-back can run while the pass waits for its slot.
    let locking = async {
        (
            table.history.queue_lock.lock().await,
            table.generation.pass_slots.clone().acquire_owned().await,
            table.history.work_lock.lock().await,
        )
    };
    let (_queue_lock, slot, _work_lock) = options.cancel.run_until_cancelled(locking).await?;
    on_start();

    // A pass that waits for builds gives up its slot, or a few long builds would stop every other
    // table. It then goes on without one, because waiting for another would keep its window open.
    let (slot, outer) = (Mutex::new(slot.ok()), options.observer);
    options.observer = Observer::new(move |event| {
        slot.lock().take_if(|_| matches!(event, Event::Waiting));
        outer.tell(event);
    });
    // The future is boxed, so that passes take little memory while they wait.
    Some(Box::pin(run_and_record(table, history, mode, options)).await)
}

async fn run_and_record(
    table: &TableEntry,
    history: &DaemonHistory,
    mode: PassMode,
    mut options: PassOptions,
) -> Report {
    let collector = &table.collector;
    let (Some(metrics), PassMode::Requested | PassMode::Scheduled) = (&table.metrics, mode) else {
        let report = guarded(collector, pass::plan(collector, &options).boxed()).await;
        if judges_damage(&report) {
            *table.history.dry_run_damage.lock() =
                (report.outcome == Outcome::Damaged).then(|| Box::new(report.clone()));
        }
        return report;
    };

    let cause = table.schedule.lock().begin_pass();
    let (count, outer) = (metrics.event_counter(), options.observer);
    options.observer = Observer::new(move |event: Event| {
        count(event);
        outer.tell(event);
    });
    let (began, settings) = (Instant::now(), &table.generation.options);
    *table.history.last_pass_began.lock() = Some(began);
    options.stop_at = settings.max_duration.and_then(|limit| began.checked_add(limit));
    // Damage that a dry run has found since takes a listing to confirm or to clear.
    let is_in_doubt = table.history.dry_run_damage.lock().is_some();
    let last = table.history.last_report.lock().clone().filter(|_| !is_in_doubt);
    let pass = match (mode, cause, last) {
        _ if settings.dry_run => pass::plan(collector, &options).boxed(),
        (PassMode::Scheduled, Cause::Sweep, _) => pass::sweep(collector, &options).boxed(),
        (PassMode::Scheduled, Cause::Commit, Some(last)) => {
            pass::after_commit(collector, &options, last).boxed()
        }
        _ => pass::collect(collector, &options).boxed(),
    };
    let report = guarded(collector, pass).await;
    if matches!(cause, Cause::First | Cause::Sweep) {
        note_idle_pass();
    }

    let (store, took) = (table.store_name(), began.elapsed());
    metrics.record_pass(&report, took, table.is_outside_hours());
    log(store, &report);
    let gate = collector.gate().last_seen();
    table.schedule.lock().finish_pass(&report, &gate);
    table.history.bytes.lock().add(Point { at: report.finished_at, bytes: metrics.bytes() });
    let remembered = without_expiry_of_hold(report.clone(), &gate);
    history.passes.lock().add(store, &remembered, took);
    *table.history.last_report.lock() = Some(remembered);
    if judges_damage(&report) {
        *table.history.dry_run_damage.lock() = None;
    }
    report
}

/// A hold may be renewed for days after the one pass that it deferred. So a report that is kept
/// for display names the hold, and leaves its expiry to the list of leases.
fn without_expiry_of_hold(mut report: Report, gate: &GateState) -> Report {
    let is_named = |id: &str| report.reason.as_ref().is_some_and(|reason| reason.contains(id));
    let mut holds = gate.leases().iter().filter(|lease| lease.terms.kind == LeaseKind::Hold);
    if let Some(hold) = holds.find(|hold| report.outcome == Outcome::Deferred && is_named(&hold.id))
    {
        let why = hold.terms.reason.as_ref().map(|why| format!(" ({why:?})")).unwrap_or_default();
        report.reason = Some(format!("held by {}{why}. Wait for it, or release it", hold.id));
    }
    report
}

/// Reports a panic as a failure.
async fn guarded(collector: &Collector, pass: BoxFuture<'_, Report>) -> Report {
    catch_panic(collector.name(), pass.map(Ok)).await.unwrap_or_else(|error| {
        let now = collector.store().now();
        let mut report = Report::new(collector.name(), collector.info().format, now);
        report.fail(&error);
        report
    })
}

fn log(store: &str, report: &Report) {
    macro_rules! at {
        ($level:ident) => {
            tracing::$level!(
                store,
                ledger = report.ledger,
                outcome = %report.outcome,
                garbage_bytes = report.garbage.bytes,
                removed_bytes = report.removed.bytes,
                trash_bytes = report.trash.tally.bytes,
                reclaimed_objects = report.reclaimed.objects,
                reclaimed_bytes = report.reclaimed.bytes,
                waiting_bytes = report.all_waiting().bytes,
                reason = report.reason,
                settings = report.settings,
                listed_at = report.listed_at.map(tracing::field::display),
                "pass ended"
            )
        };
    }
    match report.outcome {
        Outcome::Damaged | Outcome::Failed => at!(error),
        _ => at!(info),
    }
    // Those of an earlier listing have been logged, and would look like new events.
    for warning in report.warnings.iter().filter(|_| report.listed_at.is_none()) {
        tracing::warn!(store, ledger = report.ledger, "{warning}");
    }
}
