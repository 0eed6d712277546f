//! Passes that a client asked for.

use std::{collections::VecDeque, convert::Infallible, future::pending, sync::Arc};

use gleaner_core::{Observer, PATIENCE, PassOptions, Report};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    fields::{self, WAIT_RANGE},
    history::DaemonHistory,
    lookup,
    pass::{self, PassMode},
    problem::Problem,
    registry::StoreRegistry,
    table::TableEntry,
    wire::{PassBody, PassState, PassView, Progress},
};

/// Once the queue is this long, each new request evicts the oldest pass that has ended.
const MAX_REMEMBERED_PASSES: usize = 256;

pub(crate) struct PassQueue {
    registry: Arc<StoreRegistry>,
    history: Arc<DaemonHistory>,
    tasks: TaskTracker,
    shutdown: CancellationToken,
    passes: Mutex<VecDeque<Arc<RequestedPass>>>,
}

struct RequestedPass {
    view: watch::Sender<PassView>,
    orphans: Option<bool>,
    /// Fires when the client cancels the pass, or at shutdown.
    cancel: CancellationToken,
}

impl PassQueue {
    pub(crate) fn new(
        registry: Arc<StoreRegistry>,
        history: Arc<DaemonHistory>,
        tasks: TaskTracker,
        shutdown: CancellationToken,
    ) -> Arc<Self> {
        Arc::new(Self { registry, history, tasks, shutdown, passes: Mutex::default() })
    }

    /// Queues a pass, and waits for its end for as long as the body allows.
    pub(crate) async fn request(self: &Arc<Self>, body: &PassBody) -> Result<PassView, Problem> {
        let wait = fields::duration("wait", body.wait.as_deref(), WAIT_RANGE)?.unwrap_or_default();
        let table = lookup::for_pass(&self.registry, body.store.as_deref(), &body.ledger).await?;
        let mut view = self.enqueue(table, body).view.subscribe();
        let _ = tokio::time::timeout(wait, view.wait_for(PassView::has_ended)).await;
        Ok(view.borrow().clone())
    }

    pub(crate) fn show(&self, id: &str) -> Result<PassView, Problem> {
        Ok(self.find(id)?.view.borrow().clone())
    }

    pub(crate) fn cancel(&self, id: &str) -> Result<PassView, Problem> {
        let pass = self.find(id)?;
        pass.cancel.cancel();
        Ok(pass.view.borrow().clone())
    }

    fn find(&self, id: &str) -> Result<Arc<RequestedPass>, Problem> {
        self.passes.lock().iter().find(|pass| pass.view.borrow().id == id).cloned().ok_or_else(
            || {
                let detail =
                    format!("there is no pass {id:?} among the last {MAX_REMEMBERED_PASSES}");
                Problem::not_found(detail)
            },
        )
    }

    /// Shares an equal pass that has not started, if there is one, so that requests cannot pile up.
    fn enqueue(self: &Arc<Self>, table: Arc<TableEntry>, body: &PassBody) -> Arc<RequestedPass> {
        let view = PassView {
            id: format!("pass-{}", table.collector.store().storage.ids.next()),
            store: table.store_name().into(),
            ledger: table.name().into(),
            dry_run: table.generation.options.dry_run || body.dry_run == Some(true),
            state: PassState::Queued,
            progress: None,
            report: None,
        };
        let mut passes = self.passes.lock();
        let is_equal = |pass: &&Arc<RequestedPass>| {
            let other = pass.view.borrow();
            (other.state, &other.store, &other.ledger, other.dry_run, pass.orphans)
                == (view.state, &view.store, &view.ledger, view.dry_run, body.orphans)
                && !pass.cancel.is_cancelled()
        };
        if let Some(queued) = passes.iter().find(is_equal) {
            return queued.clone();
        }
        if passes.len() >= MAX_REMEMBERED_PASSES
            && let Some(oldest) = passes.iter().position(|pass| pass.view.borrow().has_ended())
        {
            passes.remove(oldest);
        }
        let (view, cancel) = (watch::Sender::new(view), self.shutdown.child_token());
        let pass = Arc::new(RequestedPass { view, orphans: body.orphans, cancel });
        passes.push_back(pass.clone());
        self.tasks.spawn(self.clone().run(table, pass.clone()));
        pass
    }

    async fn run(self: Arc<Self>, mut table: Arc<TableEntry>, pass: Arc<RequestedPass>) {
        let (state, report) = loop {
            // A pass takes one token, and must stop both for a reload and for its client.
            let stop = table.generation.ended.child_token();
            let forward_cancel = async {
                pass.cancel.cancelled().await;
                stop.cancel();
                pending::<Infallible>().await
            };
            let report = tokio::select! {
                biased;
                never = forward_cancel => match never {},
                report = self.attempt(&table, &pass, stop.clone()) => report,
            };
            if report.is_none()
                && let Some(Some(reloaded)) =
                    pass.cancel.run_until_cancelled(self.reloaded_entry(&table)).await
            {
                // A reload stopped the pass before it began. Its client still waits, so try again.
                table = reloaded;
            } else if stop.is_cancelled() {
                break (PassState::Cancelled, report);
            } else {
                break (PassState::Finished, report);
            }
        };
        pass.view
            .send_modify(|view| (view.state, view.progress, view.report) = (state, None, report));
    }

    /// Returns `None` if `stop` fired before the pass began.
    async fn attempt(
        &self,
        table: &TableEntry,
        pass: &Arc<RequestedPass>,
        stop: CancellationToken,
    ) -> Option<Report> {
        let observed = pass.clone();
        let options = PassOptions {
            expires_nothing: false,
            patience: PATIENCE,
            polite: false,
            orphans: pass.orphans,
            only_empties_the_trash: false,
            keys: false,
            lists_folders_elsewhere: false,
            stores_report: false,
            stop_at: None,
            cancel: stop,
            observer: Observer::new(move |event| {
                observed.view.send_modify(|view| Progress::update(&mut view.progress, event))
            }),
        };
        let is_preview = pass.view.borrow().dry_run && !table.generation.options.dry_run;
        let mode = if is_preview { PassMode::Preview } else { PassMode::Requested };
        let on_start = || pass.view.send_modify(|view| view.state = PassState::Running);
        pass::run(table, &self.history, mode, options, on_start).await
    }

    /// The same table under the configuration in force, if that allows it a pass.
    async fn reloaded_entry(&self, table: &TableEntry) -> Option<Arc<TableEntry>> {
        let found = lookup::for_pass(&self.registry, Some(table.store_name()), table.name()).await;
        // While a store cannot be listed, its entries still belong to the generation that ended.
        found.ok().filter(|table| !table.generation.ended.is_cancelled())
    }
}
