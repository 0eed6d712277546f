//! Estimates the requests that carrying out a store's plans takes. No I/O.

use std::fmt;

use gleaner_core::{Outcome, Report};
use gleaner_store::{Cloud, Location, Operation, Removal};
use serde::Serialize;

use crate::open::OpenStore;

/// S3 deletes so many keys in one request. The other clouds, and a disk, delete one.
const KEYS_IN_AN_S3_DELETE: u64 = 1_000;
/// The requests for a table's lock and records, as counted against an S3 server.
const FOR_ANY_PASS: Overhead = Overhead { lists: 0, reads: 6, writes: 5 };
/// What a pass adds to those when it removes or purges something.
const FOR_A_CHANGE: Overhead = Overhead { lists: 18, reads: 18, writes: 8 };
/// Such a pass also searches each other Lance dataset of the store for uses of what goes.
const LISTS_FOR_A_NEIGHBOUR: u64 = 15;

struct Overhead {
    lists: u64,
    reads: u64,
    writes: u64,
}

#[derive(Default, Serialize)]
pub(crate) struct Requests {
    /// Of the next pass: the sum of the next five.
    total: u64,
    lists: u64,
    reads: u64,
    writes: u64,
    copies: u64,
    deletes: u64,
    /// Of the pass that purges what the next one puts in the trash.
    later_deletes: u64,
    #[serde(skip)]
    is_on_disk: bool,
}

impl Requests {
    /// A pass begins by making the same plan, so it repeats what the store's meter has counted.
    pub(crate) fn estimate(
        plans: &[Report],
        OpenStore { store, location, meter, .. }: &OpenStore,
        removal: Removal,
    ) -> Self {
        let is_on_disk = matches!(location, Location::Directory(_));
        let mut all = Self { is_on_disk, ..Self::default() };
        for ((operation, _), count) in meter.totals() {
            *(if operation == Operation::List { &mut all.lists } else { &mut all.reads }) += count;
        }
        let is_s3 = matches!(location, Location::Bucket { cloud: Cloud::S3, .. });
        let deletes = |objects: u64| objects.div_ceil(if is_s3 { KEYS_IN_AN_S3_DELETE } else { 1 });
        let is_lance = |format: &str| matches!(format, "lance" | "omnigraph");
        let found = store.last_discovery();
        let datasets = found.tables.iter().filter(|it| is_lance(it.ledger().format)).count() as u64;
        for plan in plans {
            let (garbage, due) = (plan.garbage.objects, plan.overdue_trash.objects);
            match plan.outcome {
                Outcome::Clean => all.add(&FOR_ANY_PASS),
                Outcome::Planned => [FOR_ANY_PASS, FOR_A_CHANGE].iter().for_each(|it| all.add(it)),
                _ => continue,
            }
            if plan.outcome == Outcome::Planned && plan.format != "fluree" {
                let others = datasets.saturating_sub(is_lance(&plan.format).into());
                all.lists += others * LISTS_FOR_A_NEIGHBOUR;
            }
            all.deletes += deletes(garbage) + deletes(due);
            if plan.reclaimable_at.is_some() {
                all.copies += if removal == Removal::Copy { garbage } else { 0 };
                all.later_deletes += deletes(garbage);
            }
        }
        // Only the object itself tells its encryption key on S3, so each is asked before its copy.
        all.reads += if is_s3 { all.copies } else { 0 };
        all.total = all.lists + all.reads + all.writes + all.copies + all.deletes;
        all
    }

    fn add(&mut self, overhead: &Overhead) {
        self.lists += overhead.lists;
        self.reads += overhead.reads;
        self.writes += overhead.writes;
    }
}

impl fmt::Display for Requests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { total, lists, reads, writes, copies, deletes, later_deletes, is_on_disk } = self;
        write!(
            f,
            "Collecting takes about {total} requests{}: {lists} to list, {reads} to read, {writes} \
             to write, {copies} to copy and {deletes} to delete.",
            if *is_on_disk { " to the file system" } else { "" }
        )?;
        match later_deletes {
            0 => Ok(()),
            _ => write!(f, " Purging that trash takes {later_deletes} more to delete."),
        }
    }
}
