//! Keeps the versions whose numbers a stalled writer could take. No I/O.
//!
//! A writer reads head N, writes its metadata, and publishes N+1 if no file has that name. Suppose
//! that it sleeps before the last step, while others commit and N+1 expires. It then finds the name
//! free, and reports a commit that no later version has. In Paimon it also hides those versions.

use std::collections::{BTreeSet, HashSet};

use gleaner_format::{PendingCommit, Version};
use gleaner_store::{Key, Object, Timestamp};

use super::{
    bins::InPlace,
    scan::Stored,
    verdict::{Judged, Verdict, Wait},
};
use crate::{
    policy::{Policy, Writers},
    report::Reason,
};

/// The commits that may yet be published, with the longest wait first.
#[derive(Default)]
pub(super) struct StalledCommits(Vec<Stalled>);

struct Stalled {
    commit: PendingCommit,
    /// The commit's newest file.
    sign: Key,
    /// The writer has seen every version that was written before this.
    seen_until: Timestamp,
    wait: Wait,
}

impl StalledCommits {
    pub(super) fn of(
        mut pending: Vec<PendingCommit>,
        stored: &Stored,
        in_place: &InPlace,
        policy: &Policy,
        now: Timestamp,
    ) -> Self {
        // No version is hidden while a writer has a lease.
        if policy.writers != Writers::Unknown || pending.is_empty() {
            return Self::default();
        }
        // What a pass leaves of a version that it has hidden looks like an unpublished commit.
        let leftovers: HashSet<_> = stored.bins.leftovers().map(|object| &object.key).collect();
        let was_published = |Object { key, .. }: &Object| {
            leftovers.contains(key)
                || in_place.is_trashed(key)
                || stored.gc_state.disowned.contains_key(key)
        };
        pending.iter_mut().for_each(|commit| commit.files.retain(|file| !was_published(file)));
        let mut stalled: Vec<_> =
            pending.into_iter().filter_map(|commit| Stalled::of(commit, policy, now)).collect();
        stalled.sort_by_key(|stalled| std::cmp::Reverse(stalled.wait));
        Self(stalled)
    }

    /// How long `version` has to stay, if a stalled writer could take its number.
    pub(super) fn wait(&self, version: &Version) -> Option<Wait> {
        self.longest(version).map(|stalled| stalled.wait)
    }

    /// Names the file of each commit that keeps a version.
    pub(super) fn warnings(&self, versions: &[Judged]) -> BTreeSet<String> {
        let is_held = |judged: &&Judged| matches!(judged.verdict, Verdict::Waits(wait) if wait.reason == Reason::StalledCommit);
        let holders = versions.iter().filter(is_held).filter_map(|it| self.longest(&it.version));
        let warning = |Stalled { sign, wait, .. }: &Stalled| {
            let until = wait.until.map(|until| format!(" until {until}")).unwrap_or_default();
            format!(
                "{sign} belongs to an unpublished commit, whose writer may only be stalled, so the \
                 versions whose numbers it could take stay{until}"
            )
        };
        holders.map(warning).collect()
    }

    fn longest(&self, version: &Version) -> Option<&Stalled> {
        let number: u64 = version.id.id.parse().ok()?;
        let written = version.files.iter().map(|file| file.stamp.modified).max()?;
        self.0.iter().find(|Stalled { commit, seen_until, .. }| {
            written >= *seen_until
                && commit
                    .numbers
                    .iter()
                    .any(|(branch, numbers)| version.id.is_on(branch) && numbers.contains(&number))
        })
    }
}

impl Stalled {
    /// `None` if the commit has no file, or is too old to be published.
    fn of(commit: PendingCommit, policy: &Policy, now: Timestamp) -> Option<Self> {
        let newest = commit.files.iter().max_by_key(|file| file.stamp.modified)?;
        let age = policy.orphan_age.min(PendingCommit::LONGEST_STALL);
        let wait = Wait::after(Reason::StalledCommit, newest.stamp.modified, age, now)?;
        let began = commit.files.iter().map(|file| file.stamp.modified).min()?;
        let seen_until = match commit.reads_the_head_first {
            // A rival may have published between that reading and the first file.
            true => {
                Timestamp::EPOCH + began.since(Timestamp::EPOCH).saturating_sub(policy.writer_grace)
            }
            false => Timestamp::EPOCH,
        };
        Some(Self { sign: newest.key.clone(), commit, seen_until, wait })
    }
}
