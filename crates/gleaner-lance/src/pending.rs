//! Commits that have written their transaction file and no manifest. No I/O.
//!
//! A writer that read version R lists the newer ones, writes `R-ID.txn`, and creates the manifest
//! after the newest that it listed. So its number is above R, and no higher than that of the first
//! version which was written after the transaction file.

use std::collections::{HashMap, HashSet};

use gleaner_format::PendingCommit;
use gleaner_store::{Object, Timestamp};

use crate::{
    dataset::{BranchFolder, Dataset, Summaries},
    names::{TRANSACTIONS, parse_transaction_name},
};

/// `files` has every transaction file of the dataset.
pub(crate) fn commits(
    dataset: &Dataset,
    summaries: &Summaries,
    files: &[Object],
) -> Vec<PendingCommit> {
    // A writer that loses a race may try again under another R, but it keeps its id.
    let named = summaries.by_key.values().filter_map(|summary| summary.transaction_file.as_deref());
    let published: HashSet<_> = named.filter_map(parse_transaction_name).map(|it| it.1).collect();
    let (mut timelines, mut commits) = (HashMap::new(), Vec::new());
    for file in files {
        if let Some((read, id)) = parse_transaction_name(file.key.name())
            && !published.contains(id)
            && let Some((branch, path)) = dataset.branch_and_path(&file.key)
            && path.split_once('/') == Some((TRANSACTIONS, file.key.name()))
        {
            let timeline =
                timelines.entry(branch).or_insert_with(|| Timeline::of(&dataset.branches[branch]));
            let next = read.saturating_add(1);
            let commit = |last, reads_the_head_first| PendingCommit {
                files: vec![file.clone()],
                numbers: vec![(branch.into(), next..=last)],
                reads_the_head_first,
            };
            commits.push(commit(timeline.first_after(file.stamp.modified).max(next), true));
            // An overwrite with `max_retries=0` does not list, however old its handle is.
            commits.push(commit(next, false));
        }
    }
    commits
}

/// A branch's numbers in ascending order, each with the earliest time at which it or a later version
/// was written. A version's own time would not do, since one that is put back gets a new one.
struct Timeline(Vec<(u64, Timestamp)>);

impl Timeline {
    fn of(branch: &BranchFolder) -> Self {
        let mut entries = Vec::<(u64, Timestamp)>::new();
        for (number, file) in branch.linear.iter().rev() {
            let written = file.stamp.modified;
            entries.push((*number, entries.last().map_or(written, |later| later.1.min(written))));
        }
        entries.reverse();
        Self(entries)
    }

    fn first_after(&self, time: Timestamp) -> u64 {
        let at = self.0.partition_point(|(_, written)| *written <= time);
        self.0.get(at).map_or(u64::MAX, |(number, _)| *number)
    }
}
