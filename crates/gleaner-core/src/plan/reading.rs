//! One reading of a table's heads, and what can be asked of it.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use gleaner_format::{
    Branch, Catalog, GcRoot, Hint, History, Manifest, Node, Processes, READS_AT_ONCE, References,
    Result, TableState, Version,
};
use gleaner_store::Key;

use crate::{gate::state::GateState, records::state::HeadsSeen};

/// A table's state, with the parts of its history that outlast the judging of its versions.
#[derive(Clone)]
pub(crate) struct Reading {
    pub(crate) state: Arc<dyn TableState>,
    pub(crate) branches: Vec<Branch>,
    /// Only where a commit hides versions.
    pub(crate) catalog: Option<Catalog>,
    pub(crate) head_locks: Vec<Key>,
    pub(crate) hints: Vec<Hint>,
    pub(crate) processes: Processes,
}

impl Reading {
    pub(crate) fn split(
        state: Arc<dyn TableState>,
        history: History,
    ) -> (Self, Vec<Version>, Vec<GcRoot>) {
        let catalog = history.catalog().cloned();
        let History { branches, versions, roots, head_locks, hints, processes, .. } = history;
        (Self { state, branches, catalog, head_locks, hints, processes }, versions, roots)
    }

    /// `gate` must have been read before the heads were.
    pub(crate) fn heads(&self, gate: &GateState) -> HeadsSeen {
        HeadsSeen::new(gate.leases_ended(), Branch::heads(&self.branches))
    }
}

/// The history, with the clones among its roots: all that keeps the table's objects.
pub(crate) async fn history_with_clones(table: &dyn TableState) -> Result<History> {
    let (mut history, clones) = futures::try_join!(table.history(), table.clones())?;
    history.roots.extend(clones);
    Ok(history)
}

/// What `node` references, with the contents of each of its manifests that `is_wanted`.
pub(crate) async fn all_references(
    table: &dyn TableState,
    node: Node<'_>,
    mut is_wanted: impl FnMut(&Manifest) -> bool,
) -> Result<References> {
    let mut references = table.references(node).await?;
    let wanted: Vec<_> = references.manifests.iter().filter(|m| is_wanted(m)).cloned().collect();
    let open = |manifest| async move { table.references(Node::Manifest(&manifest)).await };
    let mut opened = stream::iter(wanted).map(open).buffered(READS_AT_ONCE);
    while let Some(more) = opened.try_next().await? {
        references.objects.extend(more.objects);
        references.missing_manifests.extend(more.missing_manifests);
    }
    Ok(references)
}

/// The versions of `history`, and then its roots.
pub(crate) fn nodes_of(history: &History) -> Vec<Node<'_>> {
    history.versions.iter().map(Node::Version).chain(history.roots.iter().map(Node::Root)).collect()
}
