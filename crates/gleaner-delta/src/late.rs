//! Data files that are newer than the head's commit, and that the log does not name. No I/O.
//!
//! A write that crashed leaves such files. So does a job that still writes plain Parquet to a folder
//! with a leftover log, and then they are the only copy. A crashed write is one burst, and leaves no
//! marker.

use std::{collections::HashMap, time::Duration};

use gleaner_format::{ObjectList, path_hash};
use gleaner_store::Timestamp;

use crate::{files::Files, places::Place, replay::Step};

const LONGEST_BURST: Duration = Duration::from_hours(6);
/// What Hadoop's committers and Parquet's dataset writers leave when a job ends. Delta's leave none.
const JOB_MARKERS: [&str; 3] = ["_SUCCESS", "_metadata", "_common_metadata"];

pub(crate) struct LateFiles {
    since: Timestamp,
    is_only_converted: bool,
    /// Each one's position in the listing, by the hash of its path. In a copied table, every file can
    /// be here until [`Self::narrow`].
    positions: HashMap<u64, usize>,
    /// The positions of the [`JOB_MARKERS`] that are as new.
    markers: Vec<usize>,
}

impl LateFiles {
    pub(crate) fn after(head: &Step) -> Self {
        let since = head.converted.unwrap_or(head.file.stamp.modified);
        let (positions, markers) = Default::default();
        Self { since, is_only_converted: head.converted.is_some(), positions, markers }
    }

    /// Adds the file at `position` of the listing, if it is new enough.
    pub(crate) fn offer(&mut self, path: &str, written: Timestamp, position: usize) {
        if written < self.since {
            return;
        }
        match path.rsplit('/').next().is_some_and(|name| JOB_MARKERS.contains(&name)) {
            true => self.markers.push(position),
            false => _ = self.positions.insert(path_hash(path), position),
        }
    }

    /// Leaves out the files that are `named`. Only the rest are asked whether they are data files.
    pub(crate) fn narrow(&mut self, named: &Files, is_data: impl Fn(usize) -> bool) {
        if !self.positions.is_empty() {
            named.for_each_place(0, |place| {
                if let Place::Own(path) = place {
                    self.positions.remove(&path_hash(&path));
                }
            });
            self.positions.retain(|_, position| is_data(*position));
            self.positions.shrink_to_fit();
        }
    }

    /// Leaves out the markers of jobs that write where no Delta writer would.
    pub(crate) fn narrow_markers(&mut self, is_among_data: impl Fn(usize) -> bool) {
        self.markers.retain(|position| is_among_data(*position));
    }

    pub(crate) fn contains(&self, path: &str) -> bool {
        self.positions.contains_key(&path_hash(path))
    }

    /// Why they all stay, if they look like more than a crashed write.
    pub(crate) fn warning(&self, listing: &ObjectList) -> Option<String> {
        let times = || self.positions.values().map(|at| listing.get(*at).stamp.modified);
        let sign = match times().max()?.since(times().min()?) > LONGEST_BURST {
            _ if self.is_only_converted => "since the folder was converted to Delta",
            _ if !self.markers.is_empty() => "by a job that has finished since the last commit",
            true => "at several times since the last commit",
            false => return None,
        };
        Some(format!(
            "data files that the log does not name have been written {sign}. They stay until \
             Delta next writes to the table, in case a job still uses the folder as plain Parquet"
        ))
    }
}
