//! Which part of a log is old enough to go, and in which order. No I/O.
//!
//! Checkpoints divide a log into *segments*. A version opens from the checkpoint that starts its
//! segment, so a segment goes as a whole, once every version in it has expired. The *cut* is the
//! checkpoint at which the log then starts. Its own commit stays, since only that dates it.

use std::time::Duration;

use gleaner_store::{Key, Timestamp};

use crate::{
    layout::Kind,
    log::{Log, LogFile},
    settings::{DAY, Settings},
};

/// Without the hint, Trino looks for no checkpoint.
const NO_HINT: &str = "the log stays, since _last_checkpoint is absent or names no version, and \
                       some readers then start at commit 0. Have the engine write a checkpoint";
/// [`LateFiles`](crate::late::LateFiles) goes by that commit.
const ONLY_CONVERTED: &str = "the log stays until Delta next writes to the table, since only its \
                              first commit shows that the folder was converted from Parquet";

pub(crate) struct Trim {
    /// Oldest first.
    pub(crate) old: Vec<Segment>,
    /// The files from the cut on.
    pub(crate) retained: Vec<Key>,
    /// Why a part of the log stays although it is old enough.
    pub(crate) warning: Option<&'static str>,
}

pub(crate) struct Segment {
    /// Commits come first, from the oldest on, so that those that are left have no gap and their
    /// checkpoint is still there.
    pub(crate) files: Vec<Key>,
    /// Its last version, if it has any.
    pub(crate) last: Option<u64>,
    /// The version of the checkpoint that starts the next segment.
    pub(crate) end: u64,
}

impl Trim {
    /// `time_of` dates a version.
    pub(crate) fn of(
        log: &Log,
        settings: &Settings,
        is_only_converted: bool,
        now: Timestamp,
        time_of: impl Fn(u64) -> Option<Timestamp>,
    ) -> Self {
        let cutoff = settings.log_retention.map(|retention| midnight_before(now - retention));
        let may_be_the_cut = |version: &u64| {
            *version >= settings.protected_before
                // Some readers fail if the hint names a checkpoint that has gone.
                && log.hint.is_none_or(|hint| *version <= hint)
                && time_of(*version).zip(cutoff).is_some_and(|(time, cutoff)| time <= cutoff)
        };
        let segment = |end| {
            let before = log.entries.partition_point(|entry| entry.version < end).checked_sub(1);
            Segment { files: Vec::new(), last: before.map(|at| log.entries[at].version), end }
        };
        let ends = log.checkpointed().map(|entry| entry.version).filter(may_be_the_cut);
        let (mut old, mut retained): (Vec<_>, _) = (ends.map(segment).collect(), Vec::new());
        let obstacle =
            is_only_converted.then_some(ONLY_CONVERTED).or(log.hint.is_none().then_some(NO_HINT));
        let warning = obstacle.filter(|_| old.iter().any(|segment| segment.last.is_some()));
        if obstacle.is_some() {
            old.clear();
        }

        let mut files: Vec<_> = log.files.iter().collect();
        files.sort_by_key(|file| {
            (file.kind.min(Kind::Checkpoint { part: 0, parts: 0 }), file.version)
        });
        for LogFile { version, kind, key } in files {
            // No reader needs a compaction that starts at a checkpoint.
            let version = version.saturating_sub((*kind == Kind::Compaction).into());
            let at = old.partition_point(|segment| segment.end <= version);
            old.get_mut(at).map_or(&mut retained, |segment| &mut segment.files).push(key.clone());
        }
        Self { old, retained, warning }
    }

    pub(crate) fn holding(&self, file: &Key) -> Option<&Segment> {
        self.old.iter().find(|segment| segment.files.contains(file))
    }

    pub(crate) fn ending_with(&self, version: u64) -> Option<&Segment> {
        let at = self.old.binary_search_by_key(&Some(version), |segment| segment.last).ok()?;
        Some(&self.old[at])
    }
}

/// The protocol has a log's retention end at midnight UTC.
fn midnight_before(time: Timestamp) -> Timestamp {
    let seconds = time.since(Timestamp::EPOCH).as_secs();
    Timestamp::EPOCH + Duration::from_secs(seconds - seconds % DAY.as_secs())
}
