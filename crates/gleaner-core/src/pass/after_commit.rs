//! A pass over a table that has only had commits since its last one. Listing a large table costs far
//! more than reading those, so it is not listed unless something may go.

use super::collect::collect;
use crate::{
    collector::Collector,
    options::PassOptions,
    plan::forecast::{Forecast, forecast},
    report::{Report, VersionCounts},
};

/// A smaller table takes few requests to list, so its figures are always fresh.
const MIN_OBJECTS: u64 = 5_000;

/// Like [`collect`], but a large table in which nothing expires gets the figures of `last` again, with
/// [`Report::listed_at`]. Such a pass writes nothing and puts nothing back, so the caller must then
/// ask its [`Watch`](crate::watch::Watch). `last` must be of a pass that left nothing undone.
pub async fn after_commit(collector: &Collector, options: &PassOptions, last: Report) -> Report {
    let unlisted = Box::pin(without_listing(collector, last));
    match options.cancel.run_until_cancelled(unlisted).await.flatten() {
        Some(report) => report,
        None => Box::pin(collect(collector, options)).await,
    }
}

async fn without_listing(collector: &Collector, last: Report) -> Option<Report> {
    let mut report = carried_over(collector, last)?;
    // `collect` meets any failure again, and reports it.
    let Forecast { now, versions, next_expiry } = forecast(collector).await.ok()??;
    // With no new version, the head has been rolled back, or another collector has been at work.
    if versions <= report.versions.kept {
        return None;
    }
    report.versions.kept = versions;
    report.next_due = report.next_due.into_iter().chain(next_expiry).min();
    report.planned_at = Some(now);
    Some(report.finish(Ok(()), collector.now()))
}

/// What `last` says of the table, without what that pass did. `None` if it is time to list again.
fn carried_over(collector: &Collector, last: Report) -> Option<Report> {
    let is_large = last.live.objects + last.all_waiting().objects >= MIN_OBJECTS;
    let is_short_of_space = last.purged_early.objects > 0;
    let report = Report {
        listed_at: Some(last.listed_at.or(last.planned_at)?),
        safety: last.safety,
        versions: VersionCounts { expired: 0, ..last.versions },
        live: last.live,
        kept_by_refs: last.kept_by_refs,
        trash: last.trash,
        waiting: last.waiting,
        missing: last.missing,
        warnings: last.warnings,
        settings: last.settings,
        shortened_retention: last.shortened_retention,
        erasure: last.erasure,
        next_due: last.next_due,
        trash_due: last.trash_due,
        removals: last.removals,
        ..collector.new_report()
    };
    let deadlines = [report.next_due, report.trash_due, report.next_listing()];
    let is_due = deadlines.into_iter().flatten().any(|deadline| deadline <= collector.now());
    (is_large && !is_short_of_space && !is_due).then_some(report)
}
