//! Judges a table's versions without listing its objects. Nothing is removed or stored on its word.

use std::collections::HashMap;

use gleaner_format::{Branch, Result};
use gleaner_store::Timestamp;

use super::{
    bins::TrashScan, reading::Reading, retention::Retention, scan::Stored, served::Served,
    stalled::StalledCommits, strays::Strays, verdict::Verdict,
};
use crate::{collector::Collector, policy::Writers, records::state::HeadsSeen};

/// Of a table none of whose versions expires now.
pub(crate) struct Forecast {
    pub(crate) now: Timestamp,
    pub(crate) versions: u64,
    /// No version expires before this, unless the table changes. One may wait longer, for a reason
    /// that only a listing shows.
    pub(crate) next_expiry: Option<Timestamp>,
}

/// `None` if a version may expire, or if a plan would have something to put on record.
pub(crate) async fn forecast(collector: &Collector) -> Result<Option<Forecast>> {
    let policy = &collector.policy;
    // Only a head on record shows that it moved without a lease, before a later lease hides that.
    if policy.writers != Writers::Unknown {
        return Ok(None);
    }
    let Stored { gate, gc_state, .. } = Stored::read(collector, TrashScan::IfInDoubt).await?;
    // A wait for unused schemas goes on only while plans see every commit in the table's log.
    if !gc_state.unused_since.is_empty() {
        return Ok(None);
    }
    let now = collector.now();
    let state = collector.read(&gate).await?;
    let history = state.history().await?;
    let (Reading { branches, processes, .. }, versions, _) = Reading::split(state, history);
    let strays = &Strays::of(&versions, &gc_state.strays, policy, now);
    if processes.servers.is_some()
        || strays.to_vec() != gc_state.strays
        || !gc_state.heads.as_ref().is_some_and(|seen| only_trunks_moved(seen, &branches))
    {
        return Ok(None);
    }

    let (branches, leases, served) = (&branches, gate.leases(), &Served::ended(&gc_state.served));
    let retention = Retention { policy, now, branches, leases, strays, served };
    let (stalled, arrival_waits) = (StalledCommits::default(), HashMap::new());
    let is_contiguous = collector.info().expires_oldest_first();
    let judged = retention.judge_all(versions, &stalled, &arrival_waits, is_contiguous);
    let next_expiry = match judged.first().map(|first_to_go| first_to_go.verdict) {
        Some(Verdict::Waits(wait)) => wait.until,
        Some(Verdict::Live) => None,
        Some(Verdict::Goes | Verdict::Trashed) | None => return Ok(None),
    };
    Ok(Some(Forecast { now, versions: judged.len() as u64, next_expiry }))
}

/// A plan records which objects only a fork uses, so that they outlast the fork's drop.
fn only_trunks_moved(seen: &HeadsSeen, branches: &[Branch]) -> bool {
    let is_as_seen = |Branch { name, head, source, .. }: &Branch| {
        seen.branches.get(name).is_some_and(|earlier| source.is_none() || earlier == head)
    };
    branches.len() == seen.branches.len() && branches.iter().all(is_as_seen)
}
