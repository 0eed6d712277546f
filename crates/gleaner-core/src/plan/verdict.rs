//! Whether a version or an object goes, waits or is live.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, HashSet},
    sync::LazyLock,
    time::Duration,
};

use gleaner_format::{GcRoot, Node, Version, VersionId};
use gleaner_store::{Object, Timestamp};

use crate::report::Reason;

/// Past this many different verdicts, waits end on a whole second so that objects share them.
const MAX_EXACT_VERDICTS: usize = 4_096;

/// Stands for every borrower, at the position after a table's own nodes.
static BORROWERS: LazyLock<GcRoot> = LazyLock::new(|| GcRoot::new("other-tables", "another table"));

/// In the order in which things go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    Goes,
    /// Only of an object: a bin lists it, and has left it in place.
    Trashed,
    Waits(Wait),
    Live,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Wait {
    pub(crate) reason: Reason,
    /// `None` if time alone will not end it.
    pub(crate) until: Option<Timestamp>,
}

#[derive(Clone)]
pub(crate) struct Judged {
    pub(crate) version: Version,
    pub(crate) verdict: Verdict,
    /// Users were promised this version, so it is damage if it is not whole.
    pub(crate) promised: bool,
    /// Only its [reader](Version::reader) keeps it.
    pub(crate) is_held_back: bool,
}

/// What a mark starts from: the versions in the order in which they go, and then the GC roots, which
/// never do. A node's position counts through both.
#[derive(Clone)]
pub(crate) struct Nodes {
    pub(crate) versions: Vec<Judged>,
    pub(crate) roots: Vec<GcRoot>,
}

/// A verdict for each object, at four bytes each.
#[derive(Default)]
pub(crate) struct Verdicts {
    different: Vec<Verdict>,
    positions: BTreeMap<Verdict, u32>,
    /// For each object, a position in `different`.
    each: Vec<u32>,
}

impl Verdict {
    /// The longest of `waits`, or `Goes` if there is none.
    pub(crate) fn after(waits: impl IntoIterator<Item = Option<Wait>>) -> Self {
        waits.into_iter().flatten().max().map_or(Self::Goes, Self::Waits)
    }
}

impl Wait {
    pub(crate) fn until(reason: Reason, until: Timestamp) -> Self {
        Self { reason, until: Some(until) }
    }

    pub(crate) fn endless(reason: Reason) -> Self {
        Self { reason, until: None }
    }

    /// The wait for `age` to pass after `start`. An age of zero never waits, even if the store
    /// has dated `start` in the future.
    pub(crate) fn after(
        reason: Reason,
        start: Timestamp,
        age: Duration,
        now: Timestamp,
    ) -> Option<Self> {
        (!age.is_zero() && now < start + age).then(|| Self::until(reason, start + age))
    }
}

impl Ord for Wait {
    fn cmp(&self, other: &Self) -> Ordering {
        let key = |wait: &Self| (wait.until.is_none(), wait.until, wait.reason);
        key(self).cmp(&key(other))
    }
}

impl PartialOrd for Wait {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Nodes {
    pub(crate) fn len(&self) -> usize {
        self.versions.len() + self.roots.len()
    }

    pub(crate) fn get(&self, at: usize) -> Node<'_> {
        match self.versions.get(at) {
            Some(judged) => Node::Version(&judged.version),
            None => Node::Root(self.roots.get(at - self.versions.len()).unwrap_or(&BORROWERS)),
        }
    }

    pub(crate) fn verdict(&self, at: usize) -> Verdict {
        self.versions.get(at).map_or(Verdict::Live, |judged| judged.verdict)
    }

    /// Whether the node is kept, and must be whole.
    pub(crate) fn is_promised(&self, at: usize) -> bool {
        self.versions
            .get(at)
            .is_none_or(|judged| judged.promised && judged.verdict != Verdict::Goes)
    }

    pub(crate) fn expired(&self) -> &[Judged] {
        &self.versions[..self.versions.partition_point(|judged| judged.verdict == Verdict::Goes)]
    }

    /// The kept versions and the roots.
    pub(crate) fn kept(&self) -> impl Iterator<Item = Node<'_>> {
        (self.expired().len()..self.len()).map(|at| self.get(at))
    }

    /// The nodes' own files, each with the position of its node.
    pub(crate) fn files(&self) -> impl Iterator<Item = (usize, &Object)> {
        (0..self.len()).flat_map(|at| self.get(at).files().iter().map(move |file| (at, file)))
    }

    pub(crate) fn ids(&self) -> HashSet<&VersionId> {
        self.versions.iter().map(|judged| &judged.version.id).collect()
    }
}

impl Verdicts {
    pub(crate) fn of(&self, at: usize) -> Verdict {
        self.different[self.each[at] as usize]
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Verdict> {
        (0..self.each.len()).map(|at| self.of(at))
    }

    pub(super) fn push(&mut self, verdict: Verdict) {
        let position = self.position_of(verdict);
        self.each.push(position);
    }

    /// Keeps the object for at least as long as `verdict` does.
    pub(super) fn raise(&mut self, at: usize, verdict: Verdict) {
        if verdict > self.of(at) {
            self.each[at] = self.position_of(verdict);
        }
    }

    fn position_of(&mut self, mut verdict: Verdict) -> u32 {
        if self.different.len() >= MAX_EXACT_VERDICTS
            && let Verdict::Waits(wait) = &mut verdict
        {
            wait.until = wait.until.map(|until| until.rounded_down() + Duration::from_secs(1));
        }
        *self.positions.entry(verdict).or_insert_with(|| {
            self.different.push(verdict);
            self.different.len() as u32 - 1
        })
    }
}
