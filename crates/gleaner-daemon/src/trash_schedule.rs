//! What the scheduler knows of one table's trash, and when the trash needs a check. No I/O.

use gleaner_core::{Outcome, Removals, Report, Tally, watch::TrashReading};
use gleaner_store::Timestamp;

#[derive(Default)]
pub(crate) struct TrashSchedule {
    contents: Tally,
    removals: Option<Removals>,
    /// The gate's serial when those two were read. A pass by another process changes it.
    gate_serial: Option<u64>,
    /// The table has changed since a pass last saw it, so it may name something in the trash.
    is_check_requested: bool,
    /// A check failed in a way that would repeat. No other runs until a pass has ended.
    are_checks_suspended: bool,
    early_purge: EarlyPurge,
}

/// The state of a request to purge before the deadline, on a disk that is nearly full.
#[derive(Clone, Copy, Default, PartialEq)]
enum EarlyPurge {
    #[default]
    NotRequested,
    Requested,
    /// The last pass could purge nothing early, so a pass on the next tick could not either.
    Failed,
}

impl TrashSchedule {
    pub(crate) fn request_check(&mut self) {
        self.is_check_requested = true;
    }

    /// Returns `None` if no check is due. Otherwise returns whether one was requested, in which
    /// case it must also cover trash that was removed before `since`.
    pub(crate) fn take_check(&mut self, gate_serial: u64, since: Timestamp) -> Option<bool> {
        let is_due = self.is_check_requested
            || self.gate_serial != Some(gate_serial)
            || self.has_removal_after(since);
        (is_due && !self.are_checks_suspended).then(|| std::mem::take(&mut self.is_check_requested))
    }

    pub(crate) fn has_removal_after(&self, time: Timestamp) -> bool {
        self.removals.is_some_and(|removals| time < removals.last)
    }

    /// Returns whether the trash has changed since it was last counted.
    pub(crate) fn record(&mut self, trash: &TrashReading) -> bool {
        (self.removals, self.gate_serial) = (trash.removals(), Some(trash.gate().serial()));
        let before = std::mem::replace(&mut self.contents, trash.total().tally);
        before != self.contents || trash.is_stale()
    }

    pub(crate) fn suspend_checks(&mut self) {
        self.are_checks_suspended = true;
    }

    pub(crate) fn are_checks_suspended(&self) -> bool {
        self.are_checks_suspended
    }

    pub(crate) fn oldest_removal(&self) -> Option<Timestamp> {
        Some(self.removals?.first)
    }

    /// Returns the bytes that a pass could free, or `None` if one has just failed to free any.
    pub(crate) fn request_early_purge(&mut self) -> Option<u64> {
        if self.early_purge == EarlyPurge::Failed {
            return None;
        }
        self.early_purge = EarlyPurge::Requested;
        Some(self.contents.bytes)
    }

    pub(crate) fn reset_early_purge(&mut self) {
        self.early_purge = EarlyPurge::NotRequested;
    }

    pub(crate) fn begin_pass(&mut self) {
        self.is_check_requested = false;
    }

    /// `gate_serial` is the serial that the pass left.
    pub(crate) fn finish_pass(&mut self, report: &Report, gate_serial: u64) {
        self.are_checks_suspended = report.outcome == Outcome::Skipped;
        let succeeded = matches!(report.outcome, Outcome::Clean | Outcome::Collected);
        // A pass that was cut short may have left a bin that its report does not count.
        let is_counted = report.planned_at.is_some() && (succeeded || report.removed.objects == 0);
        self.gate_serial = is_counted.then_some(gate_serial);
        if is_counted {
            (self.contents, self.removals) = (report.trash.tally, report.removals);
        }
        self.early_purge = match self.early_purge {
            EarlyPurge::Requested if succeeded && report.reclaimed.objects == 0 => {
                EarlyPurge::Failed
            }
            _ => EarlyPurge::NotRequested,
        };
    }
}
