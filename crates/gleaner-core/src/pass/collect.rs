//! A pass that collects: lock, plan, save, release.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use gleaner_format::{Error, Result};
use gleaner_store::ErrorKind;

use super::{dropped::SpentHome, full_disk::make_room, planning::settled_plan, save::save_state};
use crate::{
    collector::Collector,
    gate::{events::LeaseEvent, hold_log::HOLDS, lease::LeaseKind, pass_lock::PassLock},
    options::PassOptions,
    plan::purging::Purging,
    policy::USUAL_AUDIT_LIMITS,
    progress::{Event, Observer},
    records::{
        audit_log::{AuditLog, RELEASES},
        location::Access,
    },
    release::{run::Release, validate::Interrupt},
    report::{Outcome, Report},
};

/// A table that changes under so many releases in a row is left for the next pass.
const MAX_RELEASES: usize = 3;

/// Puts back, purges and removes, with no other pass on the table in between.
pub async fn collect(collector: &Collector, options: &PassOptions) -> Report {
    let (options, restored) = counting_put_backs(options);
    let finish = |mut report: Report, ending| {
        report.restored = restored.load(Ordering::Relaxed);
        report.outcome = if report.has_changed() { Outcome::Collected } else { Outcome::Clean };
        report.finish(ending, collector.now())
    };
    let mut report = collector.new_report();
    let ending = loop {
        match lock_and_collect(collector, &options, &mut report, finish).await {
            Err(full) if full.is(ErrorKind::Full) => {
                if let Err(error) = make_room(collector, full, &options, &mut report).await {
                    break Err(error);
                }
            }
            ending => break ending,
        }
    };
    finish(report, ending)
}

async fn lock_and_collect(
    collector: &Collector,
    options: &PassOptions,
    report: &mut Report,
    finish: impl Fn(Report, Result<()>) -> Report,
) -> Result<()> {
    // This comes before the lock, which is a record, and would recreate a dropped table's folder.
    collector.ensure_collectable().await?;
    let lock = PassLock::acquire(&collector.gate, options).await?;
    let collecting = async {
        let ending = plan_and_release(collector, &lock, options, report).await;
        if options.stores_report {
            lock.store_at_the_end(finish(report.clone(), ending.clone()));
        }
        ending?;
        SpentHome::find(collector, report).await
    };
    match lock.around(Box::pin(collecting)).await? {
        // The home goes only now, since the end of the pass is written to the gate in it.
        Some(home) => home.remove(collector).await,
        None => Ok(()),
    }
}

async fn plan_and_release(
    collector: &Collector,
    lock: &PassLock,
    options: &PassOptions,
    report: &mut Report,
) -> Result<()> {
    let purging = Purging::under(options);
    for releases in 1.. {
        let plan =
            settled_plan(collector, collector.policy, purging, Some(lock), options, report).await?;
        plan.check_whole()?;
        // The limit is checked after planning, so that whatever the last release removed and is needed
        // again has been put back.
        if releases > MAX_RELEASES {
            return Err(Error::busy("the table kept changing under the pass"));
        }
        // Nothing is removed before this. The state holds reasons to keep objects, which the next
        // pass may no longer be able to see in the store.
        save_state(collector, &plan).await?;
        match Box::pin(Release::new(collector, &plan, lock, options, report).run()).await {
            Ok(is_more_due) if !is_more_due || releases == MAX_RELEASES => break,
            Ok(_) | Err(Interrupt::Replan) => {}
            Err(Interrupt::Failed(error)) => return Err(error),
        }
    }
    prune_audit_log(collector, report).await
}

/// Only a pass prunes the log, since a command that takes a hold does not know the table's limits.
/// A pass that has added nothing saves the listings, unless the operator has set those limits.
async fn prune_audit_log(collector: &Collector, report: &Report) -> Result<()> {
    let limits = collector.policy.audit;
    let is_hold = |event: &LeaseEvent| event.lease.terms.kind == LeaseKind::Hold;
    let had_a_hold = collector.gate.last_seen().events().iter().any(is_hold);
    for (folder, has_grown) in [(RELEASES, report.has_changed()), (HOLDS, had_a_hold)] {
        if has_grown || limits != USUAL_AUDIT_LIMITS {
            let log = AuditLog::of_folder(&collector.records, folder, Access::Write).await?;
            log.prune(limits, collector.now()).await?;
        }
    }
    Ok(())
}

/// Any stage may put something back, and each plan starts the report afresh. So the count is taken
/// from the events.
fn counting_put_backs(options: &PassOptions) -> (PassOptions, Arc<AtomicU64>) {
    let restored = Arc::new(AtomicU64::new(0));
    let (counter, outer) = (restored.clone(), options.observer.clone());
    let observer = Observer::new(move |event| {
        counter.fetch_add(matches!(event, Event::Restored).into(), Ordering::Relaxed);
        outer.tell(event);
    });
    (PassOptions { observer, ..options.clone() }, restored)
}
