//! Keeps what other tables use of this one.

use std::{collections::BTreeSet, sync::Arc};

use gleaner_format::{Clones, Doubt, Lent, Orphan, OrphanRule, Result, TableState};
use gleaner_store::Key;

use super::{
    inventory::Inventory,
    mark::{MAX_REPORTED, Mark, Marked},
    scan::Stored,
    verdict::{Nodes, Verdict},
};
use crate::{
    collector::Collector,
    discover::{
        borrow_index::{Extent, Purpose},
        borrowed::Borrowed,
    },
};

/// Reading every other table costs much. So none is read, and the answer is `None`, unless there is
/// something to remove or to put back.
///
/// It must come after the listing. A file that another table commits in between is then either not
/// listed, or seen to be borrowed.
pub(super) async fn look(
    collector: &Collector,
    table: &dyn TableState,
    extent: Extent,
    (nodes, marked): (&Nodes, &Marked),
    stored: &Stored,
) -> Result<(Option<Arc<Borrowed>>, Clones)> {
    collector.store.borrowers.note_extent(collector.info(), extent);
    let is_unkept = |mark: &Mark| verdict_of(*mark, nodes) <= Some(Verdict::Goes);
    let is_at_stake = !stored.bins.is_empty()
        || !nodes.expired().is_empty()
        || marked.marks.iter().any(is_unkept);
    if !is_at_stake {
        return Ok(Default::default());
    }
    let (mut borrowed, clones) =
        futures::join!(collector.borrowed(Purpose::Removal), table.clones());
    let mut clones = clones?;
    borrowed.endings.extend(clones.ending);
    borrowed.notes.extend(clones.notes.drain(..));
    Ok((Some(Arc::new(borrowed)), clones))
}

/// The format's rule, but for the orphans that may be another table's.
pub(super) fn orphan_rule(
    collector: &Collector,
    own_rule: Box<OrphanRule>,
    lodgers: BTreeSet<Key>,
    borrowed: Arc<Borrowed>,
) -> Box<OrphanRule> {
    let table = collector.table.clone();
    Box::new(move |key| {
        if !lodgers.is_empty() && key.ancestors().any(|folder| lodgers.contains(&folder)) {
            return Orphan::Stays(Doubt::SharedLocation);
        }
        match own_rule(key) {
            stays @ Orphan::Stays(_) => stays,
            goes => borrowed.doubt_about(table.info(), key).map_or(goes, Orphan::Stays),
        }
    })
}

/// Marks what is borrowed, and answers with what of it is the table's own.
///
/// Those files go some time after the last borrower lets go. Any other may be that borrower's own,
/// and is then judged as an orphan. `was_lent` is the last pass's answer.
pub(super) fn mark(
    borrowed: &Borrowed,
    (nodes, marked): (&Nodes, &mut Marked),
    inventory: &Inventory,
    (orphan_rule, was_lent): (&OrphanRule, &BTreeSet<Key>),
) -> Lent {
    let mut keep = |at: usize| {
        let own = verdict_of(marked.marks[at], nodes);
        if own != Some(Verdict::Live) {
            marked.marks[at].add_borrower(nodes);
        }
        own.is_some()
    };
    let (mut lent, mut absent) = (BTreeSet::new(), Vec::new());
    for key in &borrowed.files {
        match inventory.position(key).map(&mut keep) {
            None => absent.push(key.clone()),
            Some(false)
                if matches!(orphan_rule(key), Orphan::Stays(_)) && !was_lent.contains(key) => {}
            Some(_) => _ = lent.insert(key.clone()),
        }
    }
    for ending in &borrowed.endings {
        let ends_so = |at: &usize| inventory.get(*at).key.name().ends_with(ending);
        (0..inventory.len()).filter(ends_so).for_each(|at| _ = keep(at));
    }
    marked.wanted.add_keys(absent);
    marked.notes.extend(borrowed.notes.iter().take(MAX_REPORTED).cloned());
    Lent::Keys(lent)
}

fn verdict_of(mark: Mark, nodes: &Nodes) -> Option<Verdict> {
    mark.last_referrer().map(|at| nodes.verdict(at))
}
