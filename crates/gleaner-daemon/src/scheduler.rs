//! Looks at the heads on every tick, and starts the passes that are due.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt,
    channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded},
    future::join_all,
    stream,
};
use gleaner_core::{Event, Observer, Outcome, PassOptions, READS_AT_ONCE, Report};
use tokio::time::{Instant, sleep};

use crate::{
    Daemon,
    schedule::backoff,
    site::{Site, Tracked},
    wire::Point,
};

/// Another process may take a lease on any ledger. So many idle gates are read on each tick, in
/// turn, for the metrics' sake: a pass always reads the gate for itself. The same ledgers are
/// looked at for new branches, where a glance cannot see those.
const IDLE_GATES_PER_TICK: usize = 16;
/// Of one tick. A pass may wait for its ledger's turn, and must not keep others from a free slot.
const WAITING_PASSES: usize = 256;

struct Due {
    ledger: Arc<Tracked>,
    patience: Duration,
}

impl Daemon {
    /// Schedules until shutdown, and returns when every pass has closed its window.
    pub async fn run(self: &Arc<Self>) {
        while !self.shutdown.is_cancelled() {
            let setup = self.setup();
            let ticking = join_all(setup.sites.iter().map(|site| self.tick_for_ever(site)));
            setup.regime.ended.run_until_cancelled(ticking).await;
            // With no store, there was nothing to wait in.
            setup.regime.ended.cancelled().await;
        }
        self.tasks.close();
        self.tasks.wait().await;
    }

    async fn tick_for_ever(self: &Arc<Self>, site: &Site) {
        let (mut failures, mut first_gate) = (0_u32, 0);
        loop {
            let listing = self.discover(site, None).await;
            match &listing {
                Ok(()) => {
                    failures = 0;
                    site.look_for_pause().await;
                }
                Err(error) => {
                    tracing::error!(store = ?site.store.name, %error, "cannot list the ledgers");
                    failures = failures.saturating_add(1);
                }
            }
            site.last_seen.lock().listing = Some(listing);
            let mut ledgers = if failures == 0 { site.ledgers() } else { Vec::new() };
            if site
                .check_patterns()
                .inspect_err(|error| tracing::error!(%error, "no pass runs"))
                .is_err()
            {
                ledgers.clear();
            }
            first_gate = (first_gate + IDLE_GATES_PER_TICK) % ledgers.len().max(1);
            ledgers.rotate_left(first_gate);
            let looks = stream::iter(ledgers.into_iter().enumerate());
            let (queue, due) = unbounded();
            self.tasks
                .spawn(self.clone().start_passes(due, site.regime.options.passes_at_once.get()));
            let looks = looks
                .map(|(at, ledger)| self.consider(site, ledger, at < IDLE_GATES_PER_TICK, &queue));
            looks.buffered(READS_AT_ONCE).collect::<()>().await;
            drop(queue);
            self.sample();
            sleep(until_next_tick(site, failures)).await;
        }
    }

    async fn consider(
        &self,
        site: &Site,
        ledger: Arc<Tracked>,
        gates_turn: bool,
        queue: &UnboundedSender<Due>,
    ) {
        if ledger.metrics.is_none() {
            return;
        }
        ledger.watch_heads(gates_turn).await;
        let gate = ledger.collector.gate();
        if gates_turn || !gate.last_seen().leases().is_empty() {
            // A gate that cannot be read shows at the next pass.
            let _ = gate.read().await;
        }
        let was_deferred = ledger.schedule.lock().was_deferred();
        let is_halted = was_deferred
            && (site.pause().is_some()
                || ledger.is_outside_hours()
                || matches!(gate.own_pause().await, Ok(Some(_))));
        let now = ledger.collector.store().backend.now();
        let due = ledger.schedule.lock().take_due(&gate.last_seen(), is_halted, now);
        if let Some(patience) = due {
            // The receiver outlives every sender.
            let _ = queue.unbounded_send(Due { ledger, patience });
        }
    }

    /// At start-up every ledger is due, and ten thousand tasks that only wait would take megabytes.
    async fn start_passes(self: Arc<Self>, due: UnboundedReceiver<Due>, at_once: usize) {
        let start = |due| self.tasks.spawn(self.clone().scheduled_pass(due)).map(drop);
        due.for_each_concurrent(at_once.saturating_add(WAITING_PASSES), start).await;
    }

    async fn scheduled_pass(self: Arc<Self>, Due { ledger, patience }: Due) {
        let options =
            PassOptions { patience, cancel: ledger.regime.ended.clone(), ..PassOptions::default() };
        self.pass(&ledger, false, options, || {}).await;
        ledger.schedule.lock().unschedule();
    }

    /// Waits for the ledger's turn, and runs a pass. `None` if it was cancelled while it waited.
    /// A pass that is `only_a_look` leaves no trace in the schedule or the metrics.
    pub(crate) async fn pass(
        &self,
        ledger: &Tracked,
        only_a_look: bool,
        options: PassOptions,
        on_start: impl FnOnce(),
    ) -> Option<Report> {
        let in_turn =
            async { (ledger.lasting.turn.lock().await, ledger.regime.pass_slots.acquire().await) };
        let _turn = options.cancel.run_until_cancelled(in_turn).await?;
        on_start();
        // Boxed, so that those that wait their turn take little memory.
        Some(Box::pin(self.pass_in_turn(ledger, only_a_look, options)).await)
    }

    async fn pass_in_turn(
        &self,
        ledger: &Tracked,
        only_a_look: bool,
        mut options: PassOptions,
    ) -> Report {
        let Some(metrics) = ledger.metrics.as_ref().filter(|_| !only_a_look) else {
            return ledger.collector.plan(&options).await;
        };

        ledger.schedule.lock().begin();
        let (count, outer) = (metrics.counter(), options.observer);
        options.observer = Observer::new(move |event: Event| {
            count(event);
            outer.tell(event);
        });
        let began = Instant::now();
        options.stop_at =
            ledger.regime.options.max_duration.and_then(|most| began.checked_add(most));
        let report = match ledger.regime.options.dry_run {
            true => ledger.collector.plan(&options).await,
            false => ledger.collector.collect(&options).await,
        };
        let (store, took) = (&ledger.collector.store().name, began.elapsed());
        metrics.record(&report, took, ledger.is_outside_hours());
        log(store, &report);
        ledger.schedule.lock().finish(&report);
        ledger.lasting.history.lock().add(Point { at: report.finished_at, bytes: metrics.bytes() });
        self.recent_passes.lock().add(store, &report, took);
        *ledger.lasting.last_report.lock() = Some(report.clone());
        report
    }
}

/// The hours could otherwise begin and end between two ticks.
fn until_next_tick(site: &Site, failures: u32) -> Duration {
    let (options, now) = (&site.regime.options, site.store.backend.now());
    let until_hours = options.hours.as_ref().map(|hours| hours.next_start(now).since(now));
    backoff(options.interval, failures).min(until_hours.unwrap_or(Duration::MAX))
}

fn log(store: &str, report: &Report) {
    macro_rules! at {
        ($level:ident) => {
            tracing::$level!(
                ?store,
                ledger = ?report.ledger,
                outcome = %report.outcome,
                garbage_bytes = report.garbage.bytes,
                reclaimed_objects = report.reclaimed.objects,
                reclaimed_bytes = report.reclaimed.bytes,
                waiting_bytes = report.all_waiting().bytes,
                reason = report.reason,
                settings = report.settings,
                "pass ended"
            )
        };
    }
    match report.outcome {
        Outcome::Damaged | Outcome::Failed => at!(error),
        _ => at!(info),
    }
    for warning in &report.warnings {
        tracing::warn!(?store, ledger = ?report.ledger, "{warning}");
    }
}
