//! When one table is looked at, and when its next pass is due. No I/O.

use std::time::Duration;

use gleaner_core::{GateState, Outcome, PATIENCE, Reason, Report, watch::TrashReading};
use gleaner_format::ListedTable;
use gleaner_store::Timestamp;
use tokio::time::Instant;

use crate::{
    cadence::{Cadence, HOUR, LOOKS_UNTIL_QUIET, Look, Turn},
    trash_schedule::TrashSchedule,
    wire::BranchView,
};

const MAX_BACKOFF: Duration = Duration::from_mins(10);
/// After this many deferred passes in a row, the next one waits for builds to end.
const MAX_DEFERRALS: u32 = 3;
const MIN_PATIENCE: Duration = Duration::from_secs(2);
/// A catalog commit makes a writer that commits at the same time try again. So after one, a busy
/// table's expiries are gathered for this many ticks.
const GATHERING_TICKS: u32 = 30;
const MAX_GATHERING: Duration = Duration::from_mins(15);

pub(crate) struct Schedule {
    interval: Duration,
    cadence: Cadence,
    turn: Turn,
    is_listed: bool,
    /// The change token that the last listing gave.
    token: Option<u64>,
    /// The branches that the last listing gave, if it shows them.
    listed_branches: Option<Vec<String>>,
    /// The change token under which `heads` were read.
    heads_token: Option<u64>,
    heads: Option<Vec<BranchView>>,
    /// The gate's counts of ended and current leases, which show when a lease ends.
    lease_counts: (u64, usize),
    head_moved: bool,
    /// A pass is needed for another reason than a moved head.
    needs_pass: bool,
    /// The heads could not be read. That is often over by the next try, so a sweep is enough.
    look_failed: bool,
    is_scheduled: bool,
    has_had_a_pass: bool,
    pub(crate) trash: TrashSchedule,
    /// When the next waiting object may be removed, or the next trash purged.
    next_due: Option<Timestamp>,
    /// When the last pass began.
    passed_at: Instant,
    /// The last pass ended well, and left nothing that waits for an event which no look shows.
    is_settled: bool,
    /// When a pass or a check last asked whether the trash is needed.
    trash_checked_at: Instant,
    /// Until when expiries are gathered, while the table is busy.
    gathers_until: Option<Instant>,
    /// The table counts as busy until then, since a head has moved.
    busy_until: Instant,
    deferrals: u32,
    failures: u32,
    retry_at: Option<Instant>,
}

/// What a tick knows of a table, besides its schedule.
#[derive(Clone, Copy)]
pub(crate) struct Tick {
    pub(crate) cadence: Cadence,
    /// The table's position in its store.
    pub(crate) position: usize,
    /// It is among the few whose gates are read on this tick.
    pub(crate) is_gates_turn: bool,
    /// It is the one whose branches are listed on this tick, however quiet it is.
    pub(crate) is_branches_turn: bool,
}

/// Why a table needs the pass that begins.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Cause {
    /// It has had none under this configuration.
    First,
    /// It is not known to have changed.
    Sweep,
    /// A head has moved, and the last pass left nothing undone.
    Commit,
    Other,
}

pub(crate) struct HeadsToRead {
    /// The listing's change token.
    pub(crate) token: Option<u64>,
    /// The branches that are enough, which are cheaper to read than all.
    pub(crate) only: Option<Vec<String>>,
    /// Nothing need be read if these are still the newest.
    pub(crate) unless_newest: Option<Vec<BranchView>>,
}

impl Schedule {
    pub(crate) fn new(interval: Duration) -> Self {
        Self {
            interval,
            cadence: Cadence::FREE,
            turn: Turn::default(),
            is_listed: true,
            token: None,
            listed_branches: None,
            heads_token: None,
            heads: None,
            lease_counts: (0, 0),
            head_moved: false,
            needs_pass: true,
            look_failed: false,
            is_scheduled: false,
            has_had_a_pass: false,
            trash: TrashSchedule::default(),
            next_due: None,
            passed_at: Instant::now(),
            is_settled: false,
            trash_checked_at: Instant::now(),
            gathers_until: None,
            busy_until: Instant::now(),
            deferrals: 0,
            failures: 0,
            retry_at: None,
        }
    }

    pub(crate) fn mark_listed(&mut self, listed: &ListedTable) {
        (self.is_listed, self.token) = (true, listed.change_token);
        self.listed_branches.clone_from(&listed.branches);
    }

    pub(crate) fn mark_unlisted(&mut self) {
        self.is_listed = false;
    }

    pub(crate) fn heads(&self) -> &[BranchView] {
        self.heads.as_deref().unwrap_or_default()
    }

    /// Begins a tick, and says how closely it looks. A table that `is_watched` is never quiet.
    pub(crate) fn begin_tick(&mut self, tick: Tick, is_watched: bool) -> Look {
        self.cadence = tick.cadence;
        // A listing that has a token costs no more for showing this table.
        if is_watched || self.token.is_some() {
            self.turn.wake();
        }
        // A tag, a consumer or a clone moves no head, and a sweep may be a day away.
        if self.trash_checked_at.elapsed() >= HOUR && self.trash.oldest_removal().is_some() {
            self.trash_checked_at = Instant::now();
            self.trash.request_check();
        }
        // A sweep does not tell the schedule of the branches that it finds.
        let is_sweep_near = self.is_sweep_due() && !self.is_scheduled;
        match self.turn.quiet_look(tick.cadence, tick.position) {
            Some(_) if tick.is_branches_turn || is_sweep_near => Look::AllBranches,
            Some(look) => look,
            None if tick.is_gates_turn => Look::AllBranches,
            None => Look::KnownBranches,
        }
    }

    /// When the table is next looked at, at the latest.
    pub(crate) fn next_look(&self, next_tick: Timestamp) -> Timestamp {
        next_tick + self.interval.saturating_mul(self.turn.ticks_to_skip())
    }

    /// Returns `None` if the listing shows that no head has moved.
    pub(crate) fn heads_to_read(&self, look: Look) -> Option<HeadsToRead> {
        let is_unchanged = self.token.is_some() && self.token == self.heads_token;
        let known =
            self.heads.as_ref().filter(|heads| !heads.is_empty() && look != Look::AllBranches);
        let unless_newest = known.filter(|_| look == Look::ByName).cloned();
        let known = known.map(|heads| heads.iter().map(|head| head.name.clone()).collect());
        // A token that has changed may stand for a new branch.
        let only = self.listed_branches.clone().or(known).filter(|_| self.token.is_none());
        (self.is_listed && !is_unchanged).then_some(HeadsToRead {
            token: self.token,
            only,
            unless_newest,
        })
    }

    /// `heads` is `None` if they could not be read. A pass is then due, and reports why.
    pub(crate) fn record_heads(&mut self, token: Option<u64>, heads: Option<Vec<BranchView>>) {
        let Some(heads) = heads else {
            (self.look_failed, self.gathers_until) = (true, None);
            return self.turn.wake();
        };
        // The order of the branches may depend on which were asked for.
        let differs = |before: &Vec<_>| {
            before.len() != heads.len() || heads.iter().any(|head| !before.contains(head))
        };
        self.turn.count_unchanged_look();
        if self.heads.as_ref().is_some_and(differs) {
            self.head_moved = true;
            self.busy_until = Instant::now() + self.ticks_within_gathering(LOOKS_UNTIL_QUIET);
            self.turn.wake();
            self.trash.request_check();
        } else if self.heads_token.is_some() && token != self.heads_token {
            // The table changed though no head moved: a commit made a tag, say, or another process
            // hid versions.
            self.trash.request_check();
        }
        (self.heads_token, self.heads) = (token, Some(heads));
    }

    /// Whether an hourly pass has been left out, and would have found the table as the last one did.
    pub(crate) fn is_spared_a_pass(&self) -> bool {
        let is_unchanged = self.is_settled && !self.wants_pass() && !self.head_moved;
        is_unchanged && self.passed_at.elapsed() >= HOUR && !self.is_sweep_due()
    }

    pub(crate) fn was_deferred(&self) -> bool {
        self.deferrals > 0
    }

    /// If a pass is due, marks it as scheduled, and answers how long it is to wait for builds.
    /// `is_halted` says that a pause, `--hours` or a `Standstill` would defer the pass.
    pub(crate) fn take_due(
        &mut self,
        gate: &GateState,
        is_halted: bool,
        now: Timestamp,
    ) -> Option<Duration> {
        let counts = (gate.leases_ended(), gate.leases().len());
        self.needs_pass |= counts.0 != self.lease_counts.0 || counts.1 < self.lease_counts.1;
        self.lease_counts = counts;
        self.needs_pass |= self.next_due.is_some_and(|at| at <= now);
        let sweep_is_due = self.is_sweep_due();

        // One pass reports that the table is held or halted, and more would only repeat that. But a
        // halt can last for days, so the hourly sweep still runs then, to keep the figures fresh.
        let still_halted = is_halted && !sweep_is_due;
        // Put-backs go on under a hold, and only a pass can resume the checks that lead to them.
        let still_held = self.was_deferred()
            && !self.trash.are_checks_suspended()
            && (still_halted || gate.hold_refusal().is_some());
        let backing_off = self.retry_at.is_some_and(|at| Instant::now() < at);
        // A new head gets a pass whatever halts it, because it may need something to be put back.
        // While expiries are gathered, the check of the trash sees to that.
        let is_due = match self.head_moved {
            true => self.gathering_end().is_none(),
            false => (self.wants_pass() || sweep_is_due) && !still_held && !backing_off,
        };
        if !is_due || !self.is_listed || self.is_scheduled {
            return None;
        }
        self.is_scheduled = true;
        let waits = self.head_moved || self.deferrals >= MAX_DEFERRALS;
        // Wait for about one tick at most, because the table's next pass may have something to put
        // back.
        Some(if waits { self.interval.clamp(MIN_PATIENCE, PATIENCE) } else { Duration::ZERO })
    }

    fn wants_pass(&self) -> bool {
        self.needs_pass || self.look_failed
    }

    fn next_sweep(&self) -> Instant {
        self.passed_at + if self.is_settled { self.cadence.sweep_interval } else { HOUR }
    }

    fn is_sweep_due(&self) -> bool {
        self.next_sweep() <= Instant::now()
    }

    /// `None` unless expiries are being gathered. That ends early once the writers rest.
    fn gathering_end(&self) -> Option<Instant> {
        Some(self.gathers_until?.min(self.busy_until)).filter(|end| Instant::now() < *end)
    }

    fn ticks_within_gathering(&self, ticks: u32) -> Duration {
        self.interval.saturating_mul(ticks).min(MAX_GATHERING)
    }

    /// When the next pass is due, if no head moves and nothing halts it.
    pub(crate) fn next_pass(&self, now: Timestamp) -> Timestamp {
        let on_the_clock = |at: Instant| now + at.saturating_duration_since(Instant::now());
        if self.is_scheduled {
            now
        } else if self.head_moved {
            self.gathering_end().map_or(now, on_the_clock)
        } else if self.wants_pass() {
            self.retry_at.map_or(now, on_the_clock)
        } else {
            let sweep = on_the_clock(self.next_sweep());
            self.next_due.map_or(sweep, |due| due.min(sweep))
        }
    }

    /// Whether a scheduled pass should begin soon. `is_new` says that this tick scheduled it.
    pub(crate) fn is_pass_imminent(&self, is_new: bool, has_free_slot: bool) -> bool {
        // At start-up the slots are full, yet most passes begin before the next tick. So a new pass
        // counts as imminent, unless a head has moved and may need a put-back at once.
        self.is_scheduled && (has_free_slot || (is_new && !self.head_moved))
    }

    pub(crate) fn is_listed(&self) -> bool {
        self.is_listed
    }

    /// Returns whether any of the trash was removed after `since`.
    pub(crate) fn record_trash(&mut self, trash: &TrashReading, since: Timestamp) -> bool {
        // Changed trash needs a pass, which learns its deadlines and updates the metrics.
        self.needs_pass |= self.trash.record(trash);
        self.trash.has_removal_after(since)
    }

    pub(crate) fn request_pass(&mut self) {
        (self.needs_pass, self.gathers_until) = (true, None);
    }

    pub(crate) fn leave_trash_to_a_pass(&mut self) {
        self.request_pass();
        self.trash.suspend_checks();
    }

    /// Makes a pass due that purges early. Returns the bytes that it can be expected to free.
    pub(crate) fn request_early_purge(&mut self) -> u64 {
        let Some(bytes) = self.trash.request_early_purge() else { return 0 };
        self.request_pass();
        if self.was_deferred() || self.failures > 0 { 0 } else { bytes }
    }

    /// Clears the reasons for this pass, so that any change from now on makes another one due.
    pub(crate) fn begin_pass(&mut self) -> Cause {
        let cause = match (self.head_moved, self.needs_pass) {
            _ if !std::mem::replace(&mut self.has_had_a_pass, true) => Cause::First,
            (false, false) => Cause::Sweep,
            (true, false) if self.is_settled => Cause::Commit,
            _ => Cause::Other,
        };
        (self.head_moved, self.look_failed) = (false, false);
        self.trash.begin_pass();
        (self.needs_pass, self.next_due) = (false, None);
        (self.passed_at, self.trash_checked_at) = (Instant::now(), Instant::now());
        cause
    }

    pub(crate) fn unschedule(&mut self) {
        self.is_scheduled = false;
    }

    pub(crate) fn finish_pass(&mut self, report: &Report, gate: &GateState) {
        match report.listed_at {
            // The pass has neither counted the trash, nor looked whether the commit needs any.
            Some(_) => self.trash.request_check(),
            None => self.trash.finish_pass(report, gate.serial()),
        }
        let failed = matches!(report.outcome, Outcome::Failed | Outcome::Damaged);
        let deferred = report.outcome == Outcome::Deferred;
        self.failures = if failed { self.failures.saturating_add(1) } else { 0 };
        self.deferrals = if deferred { self.deferrals.saturating_add(1) } else { 0 };
        self.retry_at = failed.then(|| Instant::now() + backoff(self.interval, self.failures));
        // Objects that the pass had to spare may be garbage again by now, or waiting.
        let left_some = report.outcome != Outcome::Planned && report.removed != report.garbage;
        self.needs_pass |= failed || deferred || left_some || report.restored > 0;
        self.is_settled = is_settled(report);
        if failed || deferred {
            self.gathers_until = None;
        } else if report.committed {
            let gathering = self.ticks_within_gathering(GATHERING_TICKS);
            self.gathers_until = Some(Instant::now() + gathering);
        }
        // Trash that was already overdue is blocked by something, so its deadline makes no pass
        // due.
        let purge = report.trash_due.filter(|due| report.planned_at.is_some_and(|at| at < *due));
        self.next_due = [report.next_due, purge, report.next_listing()].into_iter().flatten().min();
    }
}

/// A process can let go of a version, and a neighbour become readable, with no sign in the table.
fn is_settled(report: &Report) -> bool {
    let ends_unseen = |reason| matches!(reason, Reason::Served | Reason::UnreadNeighbour);
    matches!(report.outcome, Outcome::Clean | Outcome::Collected | Outcome::Planned)
        && (report.overdue_trash.objects == 0 || report.outcome == Outcome::Planned)
        && !report.waiting.iter().any(|waiting| ends_unseen(waiting.reason))
}

pub(crate) fn backoff(interval: Duration, failures: u32) -> Duration {
    interval.saturating_mul(1 << failures.min(4)).min(MAX_BACKOFF.max(interval))
}
