//! A plan, as a report tells it.

use std::{collections::BTreeSet, time::Duration};

use gleaner_format::Uncollected;

use super::{due::due_since, outcome::Plan, purging::Purging, readers, verdict::Verdict};
use crate::{
    options::PassOptions,
    records::bin::Keeping,
    report::{Outcome, Reason, Report, Tally, VersionCounts},
};

const SAME_DEADLINE: Duration = Duration::from_secs(5);

/// Replaces what an earlier plan of this pass said, but for the part that has been carried out.
pub(crate) fn describe(plan: &Plan, report: &mut Report, options: &PassOptions) {
    let kept = (plan.nodes.versions.len() - plan.nodes.expired().len()) as u64;
    let limits = plan.reading.branches.first().map(|branch| branch.limits);
    let mut upkeep = plan.upkeep.clone();
    if report.committed {
        upkeep.append(&mut report.upkeep);
    }
    let carried_out = if report.has_changed() { report.versions.expired } else { 0 };
    let expired = (plan.nodes.expired().len() as u64).max(carried_out);
    let mut gone = report.keys.take().unwrap_or_default();
    if !gone.is_empty() {
        let is_present = plan.presence();
        gone.retain(|key| !is_present(key));
    }
    let due = plan.index().deadlines().filter(|(bin, _)| plan.due_bins.contains(&bin.id));
    let shortened = plan.reading.branches.iter().flat_map(|it| plan.policy.shortening(it.limits));
    *report = Report {
        kept_by_refs: plan.findings.kept_by_refs(&plan.nodes, &plan.inventory),
        erasure: Some(plan.findings.erasure),
        shortened_retention: BTreeSet::from_iter(shortened).into_iter().collect(),
        safety: Some(plan.safety),
        versions: VersionCounts { kept, expired },
        missing: plan.damage.keys(),
        warnings: warnings(plan),
        upkeep,
        settings: Some(plan.policy.under(limits.unwrap_or_default()).to_string()),
        planned_at: Some(plan.now),
        due_since: due_since(plan),
        writers_distrusted: plan.distrusted_until.is_some(),
        committed: report.committed,
        keys: options.keys.then_some(gone),
        garbage: report.removed,
        removed: report.removed,
        reclaimed: report.reclaimed,
        purged_early: report.purged_early,
        trash: plan.index().total(),
        overdue_trash: due.filter(|(_, until)| *until <= plan.now).map(|(bin, _)| bin.held).sum(),
        removals: plan.index().removals(),
        trash_due: plan.next_purge(plan.index()),
        notes: std::mem::take(&mut report.notes),
        ..Report::new(&report.ledger, &report.format, report.finished_at)
    };
    if options.lists_folders_elsewhere {
        report.folders_elsewhere.clone_from(&plan.findings.folders_elsewhere);
    }
    let may_delete = plan.check_whole().is_ok();
    let files = plan.nodes.files().map(|(at, file)| (file.clone(), plan.nodes.verdict(at)));
    // Most objects are live, and need not be unpacked for their sizes.
    let with_verdicts = || plan.verdicts.iter().enumerate();
    let live = with_verdicts().filter(|(_, verdict)| *verdict == Verdict::Live);
    let tallies = live.map(|(at, _)| Tally { objects: 1, bytes: plan.inventory.size(at) });
    add_live(plan, report, tallies.sum());
    let others = with_verdicts().filter(|(_, verdict)| *verdict != Verdict::Live);
    let others = others.map(|(at, verdict)| (plan.inventory.get(at), verdict));
    for (object, verdict) in files.chain(others) {
        let object = &object;
        match verdict {
            Verdict::Live => add_live(plan, report, object.into()),
            Verdict::Waits(wait) => report.add_waiting(wait.reason, wait.until, object.into()),
            Verdict::Goes if may_delete => {
                report.garbage += object.into();
                report.keys.iter_mut().for_each(|keys| keys.push(object.key.clone()));
            }
            Verdict::Goes | Verdict::Trashed => {}
        }
    }
    for &Uncollected { objects, bytes, doubt } in &plan.uncollected {
        match doubt {
            Some(doubt) => report.add_waiting(doubt.into(), None, Tally { objects, bytes }),
            None => add_live(plan, report, Tally { objects, bytes }),
        }
    }
    report.notes.extend(plan.bins.warning.clone());
    if plan.purging == Purging::All {
        report.warnings.extend(plan.purge_rules().spared(plan.index(), plan.now));
    } else if report.garbage != report.removed && plan.keeping != Keeping::Deleted {
        let (own, older) = (plan.now + plan.period(), plan.index().restorable_until());
        report.reclaimable_at = Some(own).max(older);
        // Two clocks, and the ends of two passes, can be a little apart.
        if let Some(until) = older.filter(|older| older.since(own) > SAME_DEADLINE) {
            report.note(format!(
                "what goes now stays in the trash until {until}, which is longer than --undo, \
                 since earlier versions can be restored until then and may need it. \
                 `gleaner trash --empty` ends that"
            ));
        }
    }
    report.keys.iter_mut().for_each(|keys| keys.sort());
    let has_garbage = report.garbage.objects > 0 || report.overdue_trash.objects > 0;
    if has_garbage || !plan.nodes.expired().is_empty() || !plan.upkeep.is_empty() {
        report.outcome = Outcome::Planned;
    }
}

fn add_live(plan: &Plan, report: &mut Report, tally: Tally) {
    match plan.is_retracted {
        // What a dropped table has left is nobody's, and `plan` lists it as unowned.
        _ if plan.gc_state.dropped.is_some() => {}
        true => report.add_waiting(Reason::Retracted, None, tally),
        false => report.live += tally,
    }
}

fn warnings(plan: &Plan) -> Vec<String> {
    let distrust = plan.distrusted_until.map(|until| {
        format!(
            "a head moved without a lease, or a lease lapsed unreleased, so writers count as \
             unknown until {until}"
        )
    });
    let allowed = (plan.policy.allow_missing && !plan.damage.missing.is_empty()).then(|| {
        format!(
            "kept versions lack {} objects, as --allow-missing allows",
            plan.damage.missing.len()
        )
    });
    // The first missing object is left out, since it is the report's reason.
    let further = plan.damage.missing.iter().skip(1);
    let further = further.filter(|(key, _)| plan.damage.described.contains_key(key));
    let further = further.map(|(key, node)| format!("{key} {}", plan.lack(key, *node)));
    let notes = plan.notes.iter().cloned().chain(readers::warnings(plan));
    distrust.into_iter().chain(allowed).chain(further).chain(notes).collect()
}
