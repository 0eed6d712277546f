//! Sees to it that a log is trimmed only from its start, and only to where it can still be read.

use gleaner_format::Result;

use super::{
    outcome::Plan,
    verdict::{Verdict, Wait},
};
use crate::{
    report::Reason,
    sabotage::{Guard, is_on},
};

const FOR_AN_EARLIER_ENTRY: Verdict =
    Verdict::Waits(Wait { reason: Reason::EarlierVersion, until: None });

/// Makes each entry wait at least as long as every earlier one. A reader that follows the log could
/// take a gap in it for commits that changed nothing.
pub(super) async fn keep_in_order(plan: &mut Plan) -> Result<()> {
    let (mut longest, mut going) = (Verdict::Goes, Vec::new());
    for &at in plan.old_log.iter() {
        if is_on(Guard::TrimmingOnlyFromTheStart) {
            plan.verdicts.raise(at, longest);
        }
        match plan.verdicts.of(at) {
            Verdict::Goes => going.push(at),
            Verdict::Trashed => {}
            Verdict::Live => longest = FOR_AN_EARLIER_ENTRY,
            waits @ Verdict::Waits(_) => longest = waits,
        }
    }
    if let Some(last) = going.last().map(|at| plan.inventory.get(*at).key)
        && let Some(objection) = plan.reading.state.objection_to_trim(&last).await?
    {
        going.into_iter().for_each(|at| plan.verdicts.raise(at, Verdict::Live));
        plan.notes.insert(objection);
    }
    Ok(())
}
