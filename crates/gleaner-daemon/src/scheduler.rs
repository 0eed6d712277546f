//! Looks at the tables' heads on each tick, and starts the passes that are due.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt,
    channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded},
    future::join_all,
    stream,
};
use gleaner_core::{PassOptions, Standstill};
use gleaner_format::{Kind, READS_AT_ONCE};
use tokio::time::{sleep, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    cadence::{Cadence, Look},
    history::DaemonHistory,
    overview,
    panics::catch_panic,
    pass::{self, PassMode},
    registry::StoreRegistry,
    schedule::{HeadsToRead, Tick, backoff},
    store::StoreState,
    table::TableEntry,
    trash,
};

/// This many tables have their gates read on each tick, in rotation, so that other processes' leases
/// and removals show. A pass always reads the gate for itself. Unless such a table is quiet, its
/// branches are listed too.
const GATES_PER_TICK: usize = 16;
/// How many of one tick's passes are spawned beyond the number of slots. A pass may wait for an
/// earlier one on its table, and must not keep other tables from a free slot meanwhile.
const MAX_WAITING_PASSES: usize = 256;
/// When no poll has ended for this long, a tick leaves the running ones behind and starts others.
const POLL_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Scheduler {
    registry: Arc<StoreRegistry>,
    history: Arc<DaemonHistory>,
    tasks: TaskTracker,
}

/// One tick's poll of one table.
struct TablePoll {
    table: Arc<TableEntry>,
    tick: Tick,
    is_store_paused: bool,
    due_passes: UnboundedSender<DuePass>,
}

struct DuePass {
    table: Arc<TableEntry>,
    /// How long it waits for builds.
    patience: Duration,
}

impl Scheduler {
    pub(crate) fn new(
        registry: Arc<StoreRegistry>,
        history: Arc<DaemonHistory>,
        tasks: TaskTracker,
    ) -> Arc<Self> {
        Arc::new(Self { registry, history, tasks })
    }

    /// Ticks until `shutdown`, and starts afresh after each reload.
    pub(crate) async fn run(self: &Arc<Self>, shutdown: &CancellationToken) {
        while !shutdown.is_cancelled() {
            let stores = self.registry.current();
            let ticking = join_all(stores.stores.iter().map(|state| self.tick_for_ever(state)));
            stores.generation.ended.run_until_cancelled(ticking).await;
            // With no stores, `ticking` ends at once, and this loop would spin.
            stores.generation.ended.cancelled().await;
        }
    }

    async fn tick_for_ever(self: &Arc<Self>, state: &StoreState) {
        let mut failures = 0_u32;
        for tick in 0.. {
            let listing = state.discover_in_turns().await;
            match &listing {
                Ok(()) => {
                    failures = 0;
                    state.refresh_pause().await;
                }
                Err(error) => {
                    tracing::error!(store = state.store.name(), %error, "cannot list the ledgers");
                    failures = failures.saturating_add(1);
                }
            }
            state.record_listing(listing);
            let mut tables = if failures == 0 { state.tables() } else { Vec::new() };
            if let Err(error) = state.check_patterns() {
                tracing::error!(%error, "no pass runs");
                tables.clear();
            }
            if !state.generation.options.dry_run {
                // A disk that hangs must not stop the tick.
                let _ = timeout(POLL_TIMEOUT, trash::free_disk_space(&tables, tick)).await;
            }
            self.poll_all(state, take_turns(state, tables, tick)).await;
            overview::sample_totals(&self.registry, &self.history);
            let wait = until_next_tick(state, failures);
            state.status.lock().next_tick = Some(state.store.now() + wait);
            sleep(wait).await;
        }
    }

    async fn poll_all(
        self: &Arc<Self>,
        state: &StoreState,
        mut tables: Vec<(Tick, Arc<TableEntry>)>,
    ) {
        let (due_passes, receiver) = unbounded();
        let slots = state.generation.options.passes_at_once.get();
        self.tasks.spawn(self.clone().start_passes(receiver, slots));
        tables.retain(|(tick, table)| table.is_selected() || wants_gate(table, *tick));
        // A reload makes every table due. In a fixed order, frequent reloads would starve the last.
        tables.sort_by_cached_key(|(_, table)| *table.history.last_pass_began.lock());
        let is_store_paused = state.pause().is_some();
        let start = |(tick, table)| {
            let due_passes = due_passes.clone();
            let poll = self.clone().poll(TablePoll { table, tick, is_store_paused, due_passes });
            self.tasks.spawn(state.generation.ended.clone().run_until_cancelled_owned(poll))
        };
        let mut unstarted = tables.into_iter();
        while unstarted.len() > 0 {
            let mut polls =
                stream::iter(&mut unstarted).map(&start).buffer_unordered(READS_AT_ONCE);
            while let Ok(Some(_)) = timeout(POLL_TIMEOUT, polls.next()).await {}
        }
    }

    async fn poll(self: Arc<Self>, poll: TablePoll) {
        let TablePoll { table, tick, is_store_paused, due_passes } = poll;
        // An earlier tick's poll may still be waiting for the store.
        let Ok(_poll_lock) = table.poll_lock.try_lock() else { return };
        let (collector, gate) = (&table.collector, table.collector.gate());
        if !table.is_selected() {
            // The status page shows this table's leases, but its upkeep is another process's.
            let _ = gate.read().await;
            return;
        }
        poll_heads(&table, tick).await;
        if wants_gate(&table, tick) {
            // The next pass reports a gate that cannot be read.
            let _ = gate.refresh().await;
        }
        let was_deferred = table.schedule.lock().was_deferred();
        let is_halted = was_deferred
            && (is_store_paused
                || table.is_outside_hours()
                || Standstill::of(&collector.policy(), &gate.last_seen(), table.now()).is_some()
                || matches!(table.read_pause().await, Ok(Some(_))));

        let needs_trash_check = {
            let mut schedule = table.schedule.lock();
            let has_free_slot = table.generation.pass_slots.available_permits() > 0;
            let due = schedule.take_due(&gate.last_seen(), is_halted, table.now());
            let is_newly_due = due.is_some();
            if let Some(patience) = due {
                // The receiver outlives every sender.
                let _ = due_passes.unbounded_send(DuePass { table: table.clone(), patience });
            }
            // A pass that is about to begin does its own put-back.
            schedule.is_listed() && !schedule.is_pass_imminent(is_newly_due, has_free_slot)
        };
        if needs_trash_check && !table.generation.options.dry_run {
            trash::check(&table, &self.tasks).await;
        }
    }

    /// Spawns a limited number of passes at a time. At start-up every table is due, and ten
    /// thousand tasks that only wait would take megabytes.
    async fn start_passes(self: Arc<Self>, due_passes: UnboundedReceiver<DuePass>, slots: usize) {
        let start = |due| self.tasks.spawn(self.clone().run_pass(due)).map(drop);
        due_passes.for_each_concurrent(slots.saturating_add(MAX_WAITING_PASSES), start).await;
    }

    async fn run_pass(self: Arc<Self>, DuePass { table, patience }: DuePass) {
        let cancel = table.generation.ended.clone();
        let options = PassOptions { patience, polite: true, cancel, ..PassOptions::default() };
        let report = pass::run(&table, &self.history, PassMode::Scheduled, options, || {}).await;
        table.schedule.lock().unschedule();
        // A pass that lists nothing puts nothing back, and the next tick may be far off.
        if report.is_some_and(|report| report.listed_at.is_some()) {
            let check = trash::check(&table, &self.tasks);
            table.generation.ended.run_until_cancelled(Box::pin(check)).await;
        }
    }
}

/// Says whose turn it is for what, on the tick of this `number`.
fn take_turns(
    state: &StoreState,
    tables: Vec<Arc<TableEntry>>,
    number: usize,
) -> Vec<(Tick, Arc<TableEntry>)> {
    let (all, selected) = (tables.len(), tables.iter().filter(|table| table.is_selected()).count());
    let is_billed = state.store.backend().capabilities().charges_for_requests;
    let cadence = if is_billed { Cadence::billed(selected) } else { Cadence::FREE };
    let mut position = 0;
    let turn = |(at, table): (usize, Arc<TableEntry>)| {
        let first_gate = number.wrapping_mul(GATES_PER_TICK) % all;
        let is_gates_turn = (at + all - first_gate) % all < GATES_PER_TICK;
        let is_branches_turn = position == number % selected.max(1);
        let tick = Tick { cadence, position, is_gates_turn, is_branches_turn };
        position += usize::from(table.is_selected());
        (tick, table)
    };
    tables.into_iter().enumerate().map(turn).collect()
}

/// A gate with leases is read on every tick, since another process may renew or release them.
fn wants_gate(table: &TableEntry, tick: Tick) -> bool {
    tick.is_gates_turn || table.collector.gate().has_stored_leases()
}

/// Reads the heads, unless the table waits for its turn or something cheaper shows them unmoved.
async fn poll_heads(table: &TableEntry, tick: Tick) {
    let collector = &table.collector;
    let (has_leases, since) =
        (collector.gate().has_stored_leases(), table.now() - collector.policy().writer_grace);
    let to_read = {
        let mut schedule = table.schedule.lock();
        // A writer that is still at work may need something back, and a lease announces one.
        let is_watched = has_leases || schedule.trash.has_removal_after(since);
        match schedule.begin_tick(tick, is_watched) {
            Look::None => return,
            look => schedule.heads_to_read(look),
        }
    };
    let Some(HeadsToRead { token, only, unless_newest }) = to_read else {
        return note_look(table);
    };
    // A failure is met again below, and dealt with there.
    if let Some(heads) = unless_newest
        && catch_panic(table.name(), table.are_newest(heads)).await.unwrap_or(false)
    {
        return note_look(table);
    }
    let heads = match catch_panic(table.name(), table.read_heads(only.as_deref())).await {
        // One pass reports that the table is skipped. As a failure, it would get one on every tick.
        Err(error) if error.kind() == Kind::Skip => Some(Vec::new()),
        heads => heads.ok(),
    };
    let were_read = heads.is_some();
    table.schedule.lock().record_heads(token, heads);
    if were_read {
        note_look(table);
    }
}

fn note_look(table: &TableEntry) {
    *table.history.checked_at.lock() = Some(table.now());
    let is_spared_a_pass = table.schedule.lock().is_spared_a_pass();
    if let Some(metrics) = table.metrics.as_ref().filter(|_| is_spared_a_pass) {
        metrics.record_unchanged(table.now());
    }
}

/// The wait ends early when `--hours` begin, which could otherwise pass between two ticks.
fn until_next_tick(state: &StoreState, failures: u32) -> Duration {
    let (options, now) = (&state.generation.options, state.store.now());
    let until_hours = options.hours.as_ref().map(|hours| hours.next_start(now).since(now));
    backoff(options.interval, failures).min(until_hours.unwrap_or(Duration::MAX))
}
