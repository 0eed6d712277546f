//! Keeps what other tables use of this one.

use std::{collections::BTreeSet, sync::Arc};

use futures::FutureExt;
use gleaner_format::{
    Borrowers, Doubt, Error, GcRoot, Lent, Orphan, OrphanRule, Result, Sharing, TableState,
};
use gleaner_store::{Key, Object};

use super::{
    inventory::Inventory,
    mark::{MAX_REPORTED, Mark, Marked},
    scan::Stored,
    verdict::{Nodes, Verdict},
};
use crate::{
    collector::Collector,
    discover::{borrow_index::Purpose, borrowed::Borrowed},
};

/// What the other tables have to do with this one. The default is for a plan that has read none.
#[derive(Default)]
pub(super) struct Neighbours {
    pub(super) borrowed: Option<Arc<Borrowed>>,
    pub(super) clones: Vec<GcRoot>,
    pub(super) lent: Lent,
    pub(super) borrowers: Borrowers,
}

/// The table's own files that others use. They go some time after the last borrower lets go.
#[derive(Default)]
pub(super) struct Loans {
    by_format: Lent,
    named: BTreeSet<Key>,
    /// Only a borrower keeps these, and they may be its own or a user's. Once it lets go they are
    /// judged as orphans, though they lie where the format lends everything.
    foreign: BTreeSet<Key>,
}

/// Whether there may be something to remove or to put back. Reading every other table costs much,
/// so otherwise none is read.
pub(super) fn is_at_stake(nodes: &Nodes, marked: &Marked, stored: &Stored) -> bool {
    let is_unkept = |mark: &Mark| verdict_of(*mark, nodes) <= Some(Verdict::Goes);
    !stored.bins.is_empty() || !nodes.expired().is_empty() || marked.marks.iter().any(is_unkept)
}

/// This must come after the listing. A file that another table commits in between is then either not
/// listed, or seen to be borrowed.
pub(super) async fn look(collector: &Collector, table: &dyn TableState) -> Result<Neighbours> {
    ensure_sight_of_neighbours(collector)?;
    // A format may know of some neighbours only by the walk, and a daemon's tick leaves folders out.
    if collector.store.borrowers.concerns(collector.info()) {
        Box::pin(collector.store.discoverer.complete()).await?;
    }
    let in_the_index = collector.borrowed(Purpose::Removal).map(Ok);
    let (mut borrowed, clones, Sharing { doubt, endings, lent, borrowers, notes }) =
        futures::try_join!(in_the_index, table.clones(), table.sharing())?;
    borrowed.doubt = doubt;
    borrowed.endings.extend(endings);
    borrowed.notes.extend(notes);
    Ok(Neighbours { borrowed: Some(Arc::new(borrowed)), clones, lent, borrowers })
}

pub(super) fn ensure_sight_of_neighbours(collector: &Collector) -> Result<()> {
    match collector.store.is_narrow() {
        true => Err(Error::busy("the store's other tables have not been read")),
        false => Ok(()),
    }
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

/// Marks what is borrowed, and answers with all that the table lends. `by_format` is what its format
/// says of that, and `was_lent` is the last pass's answer.
pub(super) fn mark(
    borrowed: &Borrowed,
    (nodes, marked): (&Nodes, &mut Marked),
    inventory: &Inventory,
    (orphan_rule, by_format, was_lent): (&OrphanRule, Lent, &BTreeSet<Key>),
) -> Loans {
    let mut loans = Loans { by_format, ..Loans::default() };
    let mut keep = |at: usize, key: &Key| {
        let own = verdict_of(marked.marks[at], nodes);
        if own != Some(Verdict::Live) {
            marked.marks[at].add_borrower(nodes);
        }
        let is_own = own.is_some()
            || was_lent.contains(key)
            || !matches!(orphan_rule(key), Orphan::Stays(_));
        if !is_own {
            loans.foreign.insert(key.clone());
        }
        is_own
    };
    let (mut named, mut absent) = (BTreeSet::new(), Vec::new());
    for key in &borrowed.files {
        match inventory.position(key).map(|at| keep(at, key)) {
            None => absent.push(key.clone()),
            Some(is_own) => named.extend(is_own.then(|| key.clone())),
        }
    }
    for ending in &borrowed.endings {
        for (at, Object { key, .. }) in inventory.objects().enumerate() {
            if key.name().ends_with(ending) {
                keep(at, &key);
            }
        }
    }
    marked.wanted.add_keys(absent);
    marked.notes.extend(borrowed.notes.iter().take(MAX_REPORTED).cloned());
    Loans { named, ..loans }
}

impl Loans {
    pub(super) fn is_empty(&self) -> bool {
        self.named.is_empty() && matches!(self.by_format, Lent::Nothing)
    }

    pub(super) fn contains(&self, key: &Key) -> bool {
        self.named.contains(key) || (self.by_format.contains(key) && !self.foreign.contains(key))
    }
}

fn verdict_of(mark: Mark, nodes: &Nodes) -> Option<Verdict> {
    mark.last_referrer().map(|at| nodes.verdict(at))
}
