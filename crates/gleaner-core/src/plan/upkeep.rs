//! Which unused parts of a table's metadata a commit may remove.

use gleaner_format::{LastUse, Result, Upkeep};
use gleaner_store::Timestamp;

use super::{mark::Marked, reading::Reading, verdict::Nodes};
use crate::{
    policy::{Policy, Writers},
    records::state::GcState,
};

/// The names of what is due. A write names the schema and the partition spec that it began under, so
/// those wait for as long as it may commit, and `marked` gets a note of that.
pub(super) async fn due(
    reading: &Reading,
    nodes: &Nodes,
    marked: &mut Marked,
    policy: &Policy,
    now: Timestamp,
    state: &mut GcState,
) -> Result<Vec<String>> {
    let catalog = reading.catalog.as_ref().filter(|_| marked.damage.missing_manifests.is_empty());
    let Some(catalog) = catalog else { return Ok(Vec::new()) };
    let expiring: Vec<_> = nodes.expired().iter().map(|e| e.version.id.clone()).collect();
    let (remembered, mut due) = (std::mem::take(&mut state.unused_since), Vec::new());
    let last_seen = state.unused_in.take();
    let (mut waiting, mut all_due_at) = (Vec::new(), now);
    for Upkeep { name, last_use } in catalog.committer.upkeep(&expiring).await? {
        // No other kind of writer is at work during a window.
        let Some(last_use) = last_use.filter(|_| policy.writers == Writers::Unknown) else {
            due.push(name);
            continue;
        };
        // A busy table's log is shorter than the wait, so the time is remembered. But in commits that
        // no pass has seen, the table may have gone back to it for a while.
        let since = match (last_use, remembered.get(&name)) {
            (LastUse::At(at), _) | (LastUse::Before { start: at, .. }, None) => at,
            (LastUse::Before { files, .. }, Some(at)) => {
                let has_seen_all = last_seen.as_ref().is_some_and(|seen| files.contains(seen));
                if has_seen_all { *at } else { now }
            }
        };
        state.unused_since.insert(name.clone(), since);
        state.unused_in = Some(catalog.metadata_file.name().into());
        let until = since + policy.longest_doubt();
        all_due_at = all_due_at.max(until);
        if until <= now { due.push(name) } else { waiting.push(name) }
    }
    if !waiting.is_empty() {
        let (names, until) = (waiting.join(", "), all_due_at.rounded_down());
        marked.notes.insert(format!(
            "a write that began under {names} may still commit, so that stays until {until}. \
             The wait starts again if the metadata log rolls over between two passes"
        ));
    }
    Ok(due)
}
