//! What a tick does about the trash. It puts back objects that a table needs again, and asks for an
//! early purge when a disk is nearly full. Only passes purge.

use std::sync::Arc;

use futures::future::join_all;
use gleaner_core::{Event, Observer, PassOptions, watch::Watch};
use gleaner_format::{Error, Kind, Result};
use tokio::sync::OwnedMutexGuard;
use tokio_util::task::TaskTracker;

use crate::{panics::catch_panic, table::TableEntry};

/// Starts a put-back if the table may need something from its trash. This sends no request for a
/// table that is idle and has had no recent removal.
pub(crate) async fn check(table: &Arc<TableEntry>, tasks: &TaskTracker) {
    let Ok(mut watch) = table.trash_watch.clone().try_lock_owned() else { return };
    // A running pass does its own put-back.
    if table.history.work_lock.try_lock().is_err() {
        return;
    }
    match catch_panic(table.name(), Box::pin(has_news(table, &mut watch))).await {
        Ok(true) => _ = tasks.spawn(put_back(table.clone(), watch)),
        Ok(false) => {}
        Err(error) => record_failure(table, &error),
    }
}

async fn has_news(table: &TableEntry, watch: &mut Watch) -> Result<bool> {
    let collector = &table.collector;
    // A writer that is still at work may publish a version that names what was removed since then.
    let since = table.now() - collector.policy().writer_grace;
    let serial = collector.gate().last_seen().serial();
    let Some(was_requested) = table.schedule.lock().trash.take_check(serial, since) else {
        *watch = Watch::default();
        return Ok(false);
    };
    let trash = watch.read_trash(collector).await?;
    let has_recent_removal = table.schedule.lock().record_trash(&trash, since);
    let may_be_needed = trash.removals().is_some() && (has_recent_removal || was_requested);
    Ok(may_be_needed && watch.has_news(collector, &trash).await?)
}

async fn put_back(table: Arc<TableEntry>, mut watch: OwnedMutexGuard<Watch>) {
    let TableEntry { collector, generation, history, metrics, .. } = &*table;
    let slot = generation.ended.run_until_cancelled(generation.put_back_slots.acquire()).await;
    let (Some(_slot), Ok(_work_lock), Some(metrics)) =
        (slot, history.work_lock.try_lock(), metrics)
    else {
        // The pass that has the lock may have read the heads before the new root appeared.
        return table.schedule.lock().trash.request_check();
    };
    let count = metrics.event_counter();
    let observer = Observer::new(move |event| {
        if matches!(event, Event::Restored) {
            count(event);
        }
    });
    let cancel = generation.ended.clone();
    let options = PassOptions { cancel, observer, ..PassOptions::default() };
    let putting_back = Box::pin(watch.put_back_if_needed(collector, &options));
    match catch_panic(table.name(), putting_back).await {
        Ok(is_damaged) if is_damaged => table.schedule.lock().request_pass(),
        Ok(_) => {}
        Err(error) => record_failure(&table, &error),
    }
}

fn record_failure(table: &TableEntry, error: &Error) {
    tracing::debug!(ledger = table.name(), %error, "could not look at the trash");
    let mut schedule = table.schedule.lock();
    match error.kind() {
        Kind::Wait | Kind::Retry => schedule.trash.request_check(),
        // Another check would fail too. A pass reports the error, and backs off.
        _ => schedule.leave_trash_to_a_pass(),
    }
}

/// Makes a pass due for the tables with the oldest trash, as many as it takes to reach
/// `--min-free`. Most stores lie on one disk, so each tick first samples the free space of one
/// table, in rotation.
pub(crate) async fn free_disk_space(tables: &[Arc<TableEntry>], tick: usize) {
    let with_trash = tables.iter().filter_map(|table| {
        let may_purge_early = table.collector.policy().min_free > 0;
        Some((table.schedule.lock().trash.oldest_removal().filter(|_| may_purge_early)?, table))
    });
    let mut with_trash: Vec<_> = with_trash.collect();
    let Some((_, sample)) = with_trash.get(tick % with_trash.len().max(1)) else { return };
    let Ok(Some(space)) = sample.collector.space().await else { return };
    if with_trash.iter().all(|(_, table)| table.collector.policy().bytes_short(space) == 0) {
        with_trash.iter().for_each(|(_, table)| table.schedule.lock().trash.reset_early_purge());
        return;
    }
    with_trash.sort_by_key(|(oldest, _)| *oldest);
    let spaces = with_trash.iter().map(|(_, table)| table.collector.space());
    let spaces = join_all(spaces.collect::<Vec<_>>()).await;
    let mut expected_bytes = 0_u64;
    for ((_, table), space) in with_trash.iter().zip(spaces) {
        let short = space.ok().flatten().map_or(0, |s| table.collector.policy().bytes_short(s));
        if short > expected_bytes {
            let bytes = table.schedule.lock().request_early_purge();
            expected_bytes = expected_bytes.saturating_add(bytes);
        }
    }
}
