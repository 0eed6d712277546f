//! Some S3-compatible stores accept a conditional write and ignore the condition. A gate there
//! would exclude nobody, so each process tries the conditions before it first relies on them.

use std::time::Duration;

use bytes::Bytes;
use gleaner_store::{Record, Revision};

use super::Gate;
use crate::{
    Error, Result,
    records::shelf::{Access, Slot},
};

/// A lease that is written meanwhile is already running, and must not lapse before it is granted.
const LONGEST_REMOVAL: Duration = Duration::from_secs(1);

/// The record that a probe used, which need not have gone before the gate is written.
#[derive(Default)]
#[must_use]
pub(super) struct Leftover<'a>(Option<Slot<'a>>);

impl Leftover<'_> {
    pub(super) async fn remove(self) {
        let Some(slot) = self.0 else { return };
        match Box::pin(tokio::time::timeout(LONGEST_REMOVAL, slot.remove())).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::warn!(%error, "could not remove a probe's record"),
            Err(_) => tracing::warn!("gave up waiting for the removal of a probe's record"),
        }
    }
}

/// Only the process's first call probes.
pub(super) async fn once(gate: &Gate) -> Result<Leftover<'_>> {
    let mut leftover = Leftover::default();
    let probing = async { Box::pin(conditions(gate)).await.map(|record| leftover = record) };
    gate.store.gate_probed.get_or_try_init(|| probing).await?;
    Ok(leftover)
}

async fn conditions(gate: &Gate) -> Result<Leftover<'_>> {
    let name = format!("probe-{}", gate.store.ids.next());
    let slot = gate.shelf.beside_gate(&name, Access::Write).await?;
    let (honoured, leftover) = (are_honoured(&slot).await, Leftover(Some(slot)));
    if matches!(honoured, Ok(true)) {
        return Ok(leftover);
    }
    leftover.remove().await;
    honoured?;
    Err(Error::Usage(
        "this store ignores conditional writes (If-None-Match, If-Match) or serves stale reads, so a \
         gate in it would exclude nobody. Keep the gates in DynamoDB with --gate, or elsewhere with \
         --state"
            .into(),
    ))
}

async fn are_honoured(slot @ Slot { records, key, .. }: &Slot<'_>) -> Result<bool> {
    // These two are judged by the readings, since one whose reply was lost is refused when resent.
    records.swap(key, None, Bytes::from("first")).await?;
    let Some(first) = read_if_refused(slot, None).await? else { return Ok(false) };
    records.swap(key, Some(&first.revision), Bytes::from("second")).await?;
    let last = read_if_refused(slot, Some(&first.revision)).await?;
    Ok(last.is_some_and(|last| last.bytes == "second"))
}

/// The record, unless the store takes a write whose condition is false.
async fn read_if_refused(slot: &Slot<'_>, outdated: Option<&Revision>) -> Result<Option<Record>> {
    let write = slot.records.swap(&slot.key, outdated, Bytes::from("wrongly taken"));
    let (record, was_taken) = futures::join!(slot.records.load(&slot.key), write);
    Ok(if was_taken? { None } else { record? })
}
