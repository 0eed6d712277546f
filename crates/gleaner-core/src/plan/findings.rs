//! What a mark learns only for the report. Nothing is removed or kept on its word. No I/O.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use gleaner_format::{GcRoot, Node, Position, Ref, RefKind, References, TableInfo, Version};
use gleaner_store::{Key, Timestamp};

use super::{
    inventory::Inventory,
    retention::Retention,
    successions::positions,
    verdict::{Nodes, Verdict},
};
use crate::report::{Erasure, KeptByRef, KeptByRefs, Tally};

/// A table with no branch of this name has its first for its main one.
const MAIN: &str = "main";

/// Who keeps a node or an object live. The values between the constants number the table's refs.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Keeper(u32);

#[derive(Default)]
pub(crate) struct Findings {
    /// The tags and branches that keep a node which the main branch does not.
    refs: BTreeMap<Ref, Keeper>,
    /// This and `of_objects` are empty if `refs` is, so that a table with none pays nothing.
    of_nodes: Vec<Keeper>,
    of_objects: Vec<Keeper>,
    pub(super) erasure: Erasure,
    pub(super) folders_elsewhere: BTreeSet<Key>,
}

impl Keeper {
    const NOBODY: Self = Self(0);
    const SEVERAL_REFS: Self = Self(u32::MAX - 1);
    /// The main branch, or something that is no ref, such as a clone.
    const TABLE: Self = Self(u32::MAX);

    pub(super) fn join(self, other: Self) -> Self {
        match self == other || self.min(other) == Self::NOBODY {
            true => self.max(other),
            false => self.max(other).max(Self::SEVERAL_REFS),
        }
    }
}

impl Findings {
    pub(super) fn new(
        table: &TableInfo,
        retention: &Retention<'_>,
        nodes: &Nodes,
        objects: usize,
    ) -> Self {
        let mut findings = Self::default();
        findings.erasure.keeps_all_history = table.keeps_all_history;
        let mut forks: BTreeSet<_> = retention.branches.iter().map(|it| &*it.name).collect();
        if !forks.remove(MAIN) {
            forks.remove(retention.branches.first().map_or(MAIN, |first| &first.name));
        }
        let fork = |name: Option<&str>| name.filter(|name| forks.contains(name)).map(Ref::branch);
        for at in 0..nodes.len() {
            let refs = match nodes.get(at) {
                _ if nodes.verdict(at) != Verdict::Live => Some(Vec::new()),
                Node::Version(version) => refs_keeping(version, retention, fork),
                Node::Root(GcRoot { branch, tag, .. }) => {
                    fork(branch.as_deref()).or(tag.as_deref().map(Ref::tag)).map(|one| vec![one])
                }
                Node::Hidden { .. } | Node::Manifest(_) => None,
            };
            let keeper = refs.map_or(Keeper::TABLE, |refs| findings.keeper_of(refs));
            findings.of_nodes.push(keeper);
        }
        match findings.refs.is_empty() {
            true => findings.of_nodes = Vec::new(),
            false => findings.of_objects = vec![Keeper::NOBODY; objects],
        }
        findings
    }

    fn keeper_of(&mut self, refs: Vec<Ref>) -> Keeper {
        refs.into_iter().fold(Keeper::NOBODY, |so_far, one| {
            let next = Keeper(self.refs.len() as u32 + 1);
            so_far.join(*self.refs.entry(one).or_insert(next))
        })
    }

    pub(super) fn keeper_of_node(&self, at: usize) -> Keeper {
        self.of_nodes.get(at).copied().unwrap_or(Keeper::TABLE)
    }

    pub(super) fn note_object(&mut self, at: usize, keeper: Keeper) {
        if let Some(so_far) = self.of_objects.get_mut(at) {
            *so_far = so_far.join(keeper);
        }
    }

    pub(super) fn note_node(&mut self, node: Node<'_>, verdict: Verdict, found: &References) {
        let oldest = |so_far: Option<Timestamp>| so_far.into_iter().chain(found.as_of).min();
        let erasure = &mut self.erasure;
        erasure.oldest_readable = oldest(erasure.oldest_readable);
        erasure.hides_rows |= found.hides_rows;
        if verdict != Verdict::Goes {
            erasure.oldest_kept = oldest(erasure.oldest_kept);
            erasure.kept_hide_rows |= found.hides_rows;
        }
        if let Node::Version(version) = node {
            let is_head = positions(version).any(|(_, position, _)| position == Position::Head);
            erasure.needs_compaction |= found.hides_rows && is_head;
        }
    }

    pub(super) fn kept_by_refs(&self, nodes: &Nodes, inventory: &Inventory) -> KeptByRefs {
        let is_refs = |keeper: Keeper| keeper != Keeper::NOBODY && keeper != Keeper::TABLE;
        let mut tallies = BTreeMap::<Keeper, Tally>::new();
        for (at, file) in nodes.files().filter(|(at, _)| is_refs(self.keeper_of_node(*at))) {
            *tallies.entry(self.keeper_of_node(at)).or_default() += file.into();
        }
        for (at, keeper) in self.of_objects.iter().enumerate().filter(|(_, it)| is_refs(**it)) {
            *tallies.entry(*keeper).or_default() += Tally::from(&inventory.get(at));
        }
        let describe = |(Ref { kind, name }, keeper): (&Ref, _)| KeptByRef {
            kind: if *kind == RefKind::Tag { "tag" } else { "branch" }.into(),
            name: name.clone(),
            tally: tallies.get(keeper).copied().unwrap_or_default(),
        };
        let mut refs: Vec<_> = self.refs.iter().map(describe).collect();
        refs.sort_by_key(|kept| Reverse(kept.tally.bytes));
        KeptByRefs { tally: tallies.into_values().sum(), refs }
    }
}

/// The refs that keep a live version. `None` if it would be live without them.
fn refs_keeping(
    version: &Version,
    retention: &Retention<'_>,
    fork: impl Fn(Option<&str>) -> Option<Ref>,
) -> Option<Vec<Ref>> {
    let mut refs = version.refs.clone();
    if version.protection.is_some() && refs.is_empty() {
        refs.push(fork(version.id.branch.as_deref())?);
    }
    for (id, position, rank) in positions(version) {
        if retention.judge_at(version, id, position, rank).verdict == Verdict::Live {
            refs.push(fork(id.branch.as_deref())?);
        }
    }
    (!refs.is_empty()).then_some(refs)
}
