//! A slice's records: its journal, and the audit line that succeeds it.

use std::collections::{HashMap, HashSet};

use gleaner_store::Object;

use super::{Release, Work, review::in_full};
use crate::{
    AuditLine, Hiding, Result, Version,
    records::journal::{Journal, SavedVersion, Undo},
};

impl Work<'_> {
    pub(super) fn audit_line(&self, journal: &Journal) -> AuditLine {
        let committed = !self.slice.needs_commit;
        AuditLine::of(journal, |_| committed, |object| self.deleted.contains(&object.key))
    }
}

impl<'a> Release<'a> {
    /// Everything that the versions name. Notes in `saved` which of it each one needs.
    pub(super) async fn undo_needs(
        &self,
        versions: &[&Version],
        saved: &mut [SavedVersion],
    ) -> Result<Vec<Object>> {
        let (plan, mut needs, mut positions) = (self.plan, Vec::new(), HashMap::new());
        let mut opened = HashSet::new();
        for (version, saved) in versions.iter().zip(saved).filter(|_| !plan.policy.undo.is_zero()) {
            let references =
                in_full(&*plan.view, version, |part| opened.insert(part.clone())).await?;
            saved.was_incomplete = !references.unopened.is_empty();
            for reference in references.named {
                let is_absent = plan.inventory.resolve(&reference).next().is_none();
                saved.was_incomplete |= reference.required && is_absent;
                for at in plan.inventory.resolve(&reference) {
                    let position = *positions.entry(at).or_insert_with(|| {
                        needs.push(plan.inventory.get(at));
                        needs.len() - 1
                    });
                    saved.needs.extend(reference.required.then_some(position));
                }
            }
        }
        Ok(needs)
    }

    pub(super) fn journal(&self, work: &mut Work<'a>) -> Journal {
        let (plan, now) = (self.plan, self.collector.now());
        let hiding: HashSet<_> = work.slice.files.iter().map(|file| &file.object.key).collect();
        let mut versions = std::mem::take(&mut work.saved);
        versions.retain(|saved| match plan.traits.hiding {
            Hiding::Commit => self.review.is_doomed(&saved.id),
            _ => saved.files.iter().any(|file| hiding.contains(&file.object.key)),
        });
        let undo = (!plan.policy.undo.is_zero() && !versions.is_empty()).then(|| {
            let file = self.review.latest().metadata_file();
            let metadata = file.as_ref().map(|file| file.key.clone());
            let needs = std::mem::take(&mut work.undo_needs).into_iter().chain(file).collect();
            Undo { until: now + plan.policy.undo, needs, metadata }
        });
        Journal {
            id: self.collector.store.ids.next(),
            at: now,
            safety: plan.safety,
            policy: plan.policy.to_string(),
            versions,
            candidates: work.slice.candidates(plan),
            undo,
        }
    }

    /// Writes the audit line, and only then drops the journal. This needs no lock: a pass that finds
    /// the journal meanwhile does the same, as it would after a crash.
    pub(super) async fn file(
        &self,
        work: &Work<'a>,
        is_released: bool,
        is_last: bool,
    ) -> Result<()> {
        let shelf = &self.collector.shelf;
        if let Some(journal) = &work.journal {
            work.audit_line(journal).append(shelf).await?;
        }
        let is_spent =
            |journal: &&Journal| is_released && self.failure.is_none() && journal.undo.is_none();
        let drop_journal = async {
            let Some(journal) = work.journal.as_ref().filter(is_spent) else { return Ok(()) };
            // A delete that is still on its way could take a version that was put back.
            self.lock.settle(&self.options.cancel).await?;
            journal.remove(shelf).await
        };
        let prune = async {
            if is_last { AuditLine::prune(shelf, self.collector.now()).await } else { Ok(()) }
        };
        let (dropped, pruned) = futures::join!(drop_journal, prune);
        dropped.and(pruned)
    }
}
