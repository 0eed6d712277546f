//! Which objects go, given what marked them. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    time::Duration,
};

use gleaner_format::{Borrowers, Naming, Orphan, TableInfo};
use gleaner_store::{Key, Object, Timestamp};

use super::{
    bins::{Bins, InPlace},
    inventory::{Inventory, OldLog},
    lending::Loans,
    mark::{Mark, Marked},
    verdict::{Nodes, Verdict, Verdicts, Wait},
};
use crate::{
    policy::{Policy, Writers},
    records::state::{Disowned, GcState},
    report::Reason,
    sabotage::{Guard, is_on},
};

/// All that classification goes by.
pub(super) struct Evidence<'a> {
    pub(super) policy: &'a Policy,
    pub(super) table: &'a TableInfo,
    pub(super) now: Timestamp,
    pub(super) nodes: &'a Nodes,
    pub(super) inventory: &'a Inventory,
    pub(super) marked: &'a Marked,
    pub(super) orphan_rule: &'a (dyn Fn(&Key) -> Orphan + Send + Sync),
    pub(super) old_log: &'a OldLog,
    pub(super) lent: &'a Loans,
    pub(super) borrowers: Borrowers,
    pub(super) bins: &'a Bins,
    pub(super) in_place: &'a InPlace,
    /// A branch has been dropped since the last pass.
    pub(super) lost_a_branch: bool,
}

/// One classification on its way.
struct Classifier<'a> {
    evidence: &'a Evidence<'a>,
    /// The last segments of missing objects.
    missing_names: HashSet<&'a str>,
    /// Objects that only a fork or borrower referenced at the last pass. They stay, since one could
    /// not be read this time.
    in_doubt: BTreeSet<Key>,
    /// When the last file was written in each folder whose orphans go together.
    last_writes: HashMap<Key, Option<Timestamp>>,
    /// `disowned` and `fork_only` are saved in the next [`GcState`].
    disowned: BTreeMap<Key, Disowned>,
    fork_only: BTreeSet<Key>,
}

/// A verdict for each object of the inventory. Brings `state` up to date on the way.
pub(super) fn classify(evidence: &Evidence<'_>, state: &mut GcState) -> Verdicts {
    let in_doubt = match evidence.borrowers {
        Borrowers::AllRead => BTreeSet::new(),
        _ => std::mem::take(&mut state.fork_only),
    };
    let mut classifier = Classifier {
        evidence,
        missing_names: evidence.marked.damage.missing.keys().map(Key::name).collect(),
        in_doubt,
        last_writes: HashMap::new(),
        disowned: evidence.disowned(state),
        fork_only: BTreeSet::new(),
    };
    let mut verdicts = Verdicts::default();
    for (at, mark) in evidence.marked.marks.iter().enumerate() {
        if classifier.is_plainly_live(*mark) {
            verdicts.push(Verdict::Live);
            continue;
        }
        let is_in_a_log = evidence.old_log.contains(&at);
        verdicts.push(classifier.verdict(&evidence.inventory.get(at), *mark, is_in_a_log));
    }
    (state.disowned, state.fork_only) = (classifier.disowned, classifier.fork_only);
    verdicts
}

impl Classifier<'_> {
    /// Whether [`Self::verdict`] would note nothing, whatever the key. Most objects need no unpacking.
    fn is_plainly_live(&self, mark: Mark) -> bool {
        self.evidence.referrer(mark) == Some(Verdict::Live)
            && self.in_doubt.is_empty()
            && (mark.is_on_trunk() || self.evidence.lent.is_empty())
    }

    fn verdict(&mut self, object: &Object, mark: Mark, is_in_a_log: bool) -> Verdict {
        let (evidence, key) = (self.evidence, &object.key);
        let referrer = evidence.referrer(mark);
        if self.in_doubt.contains(key) {
            self.fork_only.insert(key.clone());
            let in_doubt = Verdict::Waits(Wait::endless(Reason::SharedLocation));
            return in_doubt.max(referrer.unwrap_or(Verdict::Goes));
        } else if referrer > Some(Verdict::Goes)
            && !mark.is_on_trunk()
            && evidence.lent.contains(key)
        {
            self.fork_only.insert(key.clone());
        }

        let known = self.disowned.get(key);
        let is_trashed = referrer.is_none() && evidence.in_place.is_trashed(key);
        let for_referrer = match referrer {
            Some(Verdict::Live) => return Verdict::Live,
            // All but the trash belongs to whoever dropped the table.
            _ if evidence.table.is_dropped && !is_trashed => return Verdict::Live,
            Some(Verdict::Waits(wait)) => Some(wait),
            None if known.is_none() && !is_trashed && !is_in_a_log => {
                evidence.as_orphan(object, &mut self.last_writes)
            }
            _ => None,
        };
        // An expired version's objects do go to the trash, and wait there for an unread borrower.
        let may_be_borrowed = referrer.is_none() && !is_trashed && evidence.borrowers.may_need(key);
        let verdict = Verdict::after([
            for_referrer,
            known.and_then(|known| known.wait).map(|(reason, until)| Wait::until(reason, until)),
            evidence.in_place.restored_until(key).map(|until| Wait::until(Reason::Pin, until)),
            self.missing_names.contains(key.name()).then_some(Wait::endless(Reason::Namesake)),
            may_be_borrowed.then_some(Wait::endless(Reason::UnreadNeighbour)),
            evidence
                .writer_grace(object, is_in_a_log)
                .filter(|_| is_on(Guard::WriterGraceForObjects)),
        ]);
        if referrer == Some(Verdict::Goes) && verdict != Verdict::Goes {
            self.disown(object);
        }
        if is_trashed && verdict == Verdict::Goes { Verdict::Trashed } else { verdict }
    }

    /// Records an object that outlasts its last version, so that it will not be taken for an orphan.
    fn disown(&mut self, object: &Object) {
        let Evidence { policy, now, in_place, .. } = self.evidence;
        let record = Disowned { stamp: object.stamp.clone(), wait: None };
        let record = self.disowned.entry(object.key.clone()).or_insert(record);
        // An older bin lists it in place, and would purge it while its version can be restored.
        if in_place.is_trashed(&object.key) {
            let until = *now + policy.undo + policy.writer_grace;
            let until = record.wait.map_or(until, |(_, earlier)| earlier.max(until));
            record.wait = Some((Reason::Undo, until));
        }
    }
}

impl Evidence<'_> {
    /// The objects that a version is known to have referenced, as far as that still matters.
    fn disowned(&self, state: &GcState) -> BTreeMap<Key, Disowned> {
        let (mut disowned, marks) = (state.disowned.clone(), &self.marked.marks);
        for object in self.bins.leftovers().filter(|o| self.inventory.position(&o.key).is_some()) {
            let record = Disowned { stamp: object.stamp.clone(), wait: None };
            disowned.entry(object.key.clone()).or_insert(record);
        }
        // Another table's hidden versions may borrow an object, and a restore there does not look here.
        let kept_for = match self.table.naming {
            Naming::Unique => self.policy.min_age.max(self.policy.undo),
            Naming::Content => self.policy.min_age,
        };
        for at in state.fork_only.iter().filter_map(|key| self.inventory.position(key)) {
            let (object, referrer) = (self.inventory.get(at), self.referrer(marks[at]));
            // Queries on the dropped fork may still be running, and nothing dates the drop.
            // So the wait starts now.
            if referrer.is_none() || (self.lost_a_branch && referrer != Some(Verdict::Live)) {
                let wait = Some((Reason::MinAge, self.now + kept_for));
                disowned.insert(object.key, Disowned { stamp: object.stamp, wait });
            }
        }
        disowned.retain(|key, record| {
            record.wait.take_if(|(_, until)| *until <= self.now);
            self.inventory.position(key).is_some_and(|at| {
                let is_unkept = self.referrer(marks[at]) <= Some(Verdict::Goes);
                self.inventory.get(at).stamp == record.stamp && (is_unkept || record.wait.is_some())
            })
        });
        disowned
    }

    /// The verdict of the last node that references the object.
    fn referrer(&self, mark: Mark) -> Option<Verdict> {
        mark.last_referrer().map(|at| self.nodes.verdict(at))
    }

    fn as_orphan(
        &self,
        object: &Object,
        last_writes: &mut HashMap<Key, Option<Timestamp>>,
    ) -> Option<Wait> {
        let written = match (self.orphan_rule)(&object.key) {
            Orphan::Stays(doubt) => return Some(Wait::endless(doubt.into())),
            _ if !self.policy.orphans => return Some(Wait::endless(Reason::NoOrphans)),
            Orphan::Alone => None,
            Orphan::With(folder) => *last_writes.entry(folder).or_insert_with_key(|folder| {
                let members = self.inventory.within(folder.as_str());
                members.map(|member| self.inventory.get(member).stamp.modified).max()
            }),
        };
        let written = written.unwrap_or(object.stamp.modified);
        self.wait(Reason::OrphanAge, written, self.policy.orphan_age)
    }

    /// A running build may have uploaded this very object again, for a root that is yet to come.
    /// And a writer that began before a log's entry was written would take its number, were that free.
    fn writer_grace(&self, object: &Object, is_in_a_log: bool) -> Option<Wait> {
        let is_revivable = self.policy.writers == Writers::Unknown
            && (self.table.naming == Naming::Content || is_in_a_log);
        self.wait(Reason::WriterGrace, object.stamp.modified, self.policy.writer_grace)
            .filter(|_| is_revivable)
    }

    fn wait(&self, reason: Reason, start: Timestamp, age: Duration) -> Option<Wait> {
        Wait::after(reason, start, age, self.now)
    }
}
