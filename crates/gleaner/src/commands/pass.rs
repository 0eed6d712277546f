//! `plan`, `collect` and `verify`.

use std::{
    cmp::Reverse,
    io::{self, IsTerminal},
    path::Path,
    sync::Arc,
};

use futures::{StreamExt, stream};
use gleaner_core::{
    Collector, Outcome, PATIENCE, PassOptions, Report, Store, pass, unowned, verify,
};
use gleaner_daemon::metrics_of_passes;
use gleaner_format::{Error, Paths};
use gleaner_store::{Connector, Removal};
use tokio::time::Instant;

use super::{confirm, stores::ChosenStore};
use crate::{
    cli::{Collect, Plan, Verify},
    cost::Requests,
    exit::{Exit, Failure, Result},
    logging, metrics_file,
    open::{OpenStore, Purpose},
    output::{
        self,
        document::{self, Document, StoreReport, Survey},
        remarks,
    },
    progress::Bars,
    signals::Signals,
};

const TABLES_AT_ONCE: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum PassKind {
    Plan,
    Collect,
    EmptyTrash,
    Verify { deep: bool },
}

/// How a command prints its reports.
#[derive(Clone, Copy)]
pub(super) struct Style {
    pub(super) json: bool,
    pub(super) quiet: bool,
}

pub(super) async fn plan(args: &Plan) -> Result<Exit> {
    read_only(PassKind::Plan, args).await
}

pub(super) async fn verify(args: &Verify) -> Result<Exit> {
    read_only(PassKind::Verify { deep: args.deep }, &args.plan).await
}

async fn read_only(kind: PassKind, args: &Plan) -> Result<Exit> {
    let (config, flags) = (args.target.config().await?, &args.target.options.selection);
    // Each store has a connector of its own, so that its meter counts only its requests.
    let mut stores = ChosenStore::all(config, flags, Connector::default, Purpose::Read).await?;
    let lists_folders_elsewhere = kind == PassKind::Plan;
    let options =
        PassOptions { keys: args.keys, lists_folders_elsewhere, ..PassOptions::default() };
    let mut reports = run_in_each(&mut stores, kind, &options).await;
    for (store, report) in stores.iter().zip(&mut reports) {
        if let (PassKind::Plan, Ok((opened, _))) = (kind, &store.found) {
            report.survey = Some(survey(opened, &report.ledgers).await);
        }
    }
    Ok(finish(&stores, &reports, kind, Style { json: args.output.json, quiet: false }))
}

async fn survey(opened: &OpenStore, plans: &[Report]) -> Survey {
    let store = &opened.store;
    // Only a table that has garbage makes a difference, and its plan has had this answer.
    let removal = match plans.iter().any(|plan| plan.garbage.objects > 0) {
        true => store.backend().removal().await.unwrap_or(Removal::Copy),
        false => Removal::Copy,
    };
    let requests = Requests::estimate(plans, opened, removal);
    // A plan of some tables is not about the store, and cannot tell what the others use.
    let is_of_the_store = store.rules.include.is_empty() && store.rules.shard.is_none();
    let unowned = if is_of_the_store {
        unowned::find(store, &Paths::new(&opened.location), plans).await
    } else {
        None
    };
    Survey { requests, unowned }
}

pub(super) async fn collect(args: &Collect) -> Result<Exit> {
    let (connector, file) = (Connector::default(), args.metrics_file.as_deref());
    file.map(metrics_file::check).transpose()?;
    let (stores, reports) = match collect_all(args, &connector).await {
        Ok(collected) => collected,
        Err(failure) => {
            write_metrics(file, &[], &[], &connector, failure.exit).await;
            return Err(failure);
        }
    };
    let style = Style { json: args.plan.output.json, quiet: args.quiet };
    let exit = finish(&stores, &reports, PassKind::Collect, style);
    Ok(write_metrics(file, &stores, &reports, &connector, exit).await)
}

async fn collect_all(
    Collect { yes, dry_run, run, plan: args, .. }: &Collect,
    connector: &Connector,
) -> Result<(Vec<ChosenStore>, Vec<StoreReport>)> {
    let (mut began, config) = (Instant::now(), args.target.config().await?);
    confirm::check_settings(*dry_run, &config, "collect", "plan")?;
    let max_duration = run.max_duration.or(config.daemon.run.max_duration);
    let flags = &args.target.options.selection;
    let mut stores = ChosenStore::all(config, flags, || connector.clone(), Purpose::Write).await?;
    if !yes && io::stdin().is_terminal() {
        show_plan_and_ask(&mut stores).await?;
        began = Instant::now();
    }
    let stop_at = max_duration.and_then(|limit| began.checked_add(limit));
    let options = PassOptions { keys: args.keys, stop_at, ..PassOptions::default() };
    let reports = run_until_signal(&mut stores, PassKind::Collect, options).await?;
    Ok((stores, reports))
}

/// Answers with the command's exit code, which is `exit` unless the file cannot be written.
async fn write_metrics(
    file: Option<&Path>,
    stores: &[ChosenStore],
    reports: &[StoreReport],
    connector: &Connector,
    exit: Exit,
) -> Exit {
    let Some(file) = file else { return exit };
    let passes = stores.iter().zip(reports).filter_map(|(store, report)| {
        Some((&store.found.as_ref().ok()?.0.store, &report.ledgers[..]))
    });
    let metrics = metrics_of_passes(&passes.collect::<Vec<_>>(), connector.meter().clone()).await;
    let Err(failure) = metrics_file::write(file, &metrics, exit) else { return exit };
    logging::report_error(&failure.message);
    exit.max(failure.exit)
}

/// Runs passes that change the stores, and stops them cleanly at a signal.
pub(super) async fn run_until_signal(
    stores: &mut [ChosenStore],
    kind: PassKind,
    options: PassOptions,
) -> Result<Vec<StoreReport>> {
    let options = PassOptions { patience: PATIENCE, stores_report: true, ..options };
    let running = run_in_each(stores, kind, &options);
    Signals::listen()?.run_with_grace(&options.cancel, running).await.ok_or_else(Failure::stalled)
}

/// One report for each of `stores`, which take their turns.
async fn run_in_each(
    stores: &mut [ChosenStore],
    kind: PassKind,
    options: &PassOptions,
) -> Vec<StoreReport> {
    let mut all = Vec::new();
    for store in stores {
        let mut reports = run_in(store, kind, options).await;
        let is_idle = reports.iter().all(|report| report.outcome == Outcome::Clean);
        if !is_idle && !options.cancel.is_cancelled() && store.widen().await {
            reports = run_in(store, kind, options).await;
        }
        let mut report = StoreReport::new(&store.name, reports);
        report.error = store.found.as_ref().err().map(|failure| failure.message.clone());
        all.push(report);
    }
    all
}

async fn run_in(store: &ChosenStore, kind: PassKind, options: &PassOptions) -> Vec<Report> {
    match (&store.found, kind) {
        (Ok((opened, names)), PassKind::Collect | PassKind::EmptyTrash) => {
            change_all(&opened.store, names.clone(), kind, options).await
        }
        (Ok((opened, names)), _) => run_all(&opened.store, names, kind, options).await,
        (Err(_), _) => Vec::new(),
    }
}

async fn change_all(
    store: &Arc<Store>,
    mut ledgers: Vec<String>,
    kind: PassKind,
    options: &PassOptions,
) -> Vec<Report> {
    if options.stop_at.is_some() {
        // Shuffle, or runs with a time limit might never reach the last name.
        ledgers.sort_by_cached_key(|_| store.storage.ids.next());
    }
    let mut reports = run_all(store, &ledgers, kind, options).await;
    // A forgotten pause should show also on a day when there is nothing to delete.
    let mut clean = reports.iter_mut().filter(|report| report.outcome == Outcome::Clean).peekable();
    if clean.peek().is_some()
        && let Ok(Some(pause)) = store.paused().await
    {
        clean.for_each(|report| report.fail(&pause.clone().into()));
    }
    reports
}

/// In the order of names, but for plans: the one with the most to reclaim comes first.
pub(super) async fn run_all(
    store: &Arc<Store>,
    ledgers: &[String],
    kind: PassKind,
    options: &PassOptions,
) -> Vec<Report> {
    let bars = Bars::default();
    let pass = async |(at, name)| {
        // The first pass always begins, so that short runs make progress.
        let collector = match at > 0 && options.stop_at.is_some_and(|stop| stop <= Instant::now()) {
            true => Err(Error::Busy {
                cause: "--max-duration ran out before its turn".into(),
                remedy: "Run again".into(),
            }),
            false => Collector::named(store, name),
        };
        let options = PassOptions {
            observer: bars.observer(name),
            only_empties_the_trash: kind == PassKind::EmptyTrash,
            ..options.clone()
        };
        let began = Instant::now();
        let mut report = match (collector, kind) {
            (Ok(collector), PassKind::Plan) => pass::plan(&collector, &options).await,
            (Ok(collector), PassKind::Collect | PassKind::EmptyTrash) => {
                pass::collect(&collector, &options).await
            }
            (Ok(collector), PassKind::Verify { deep }) => {
                verify::verify(&collector, deep, &options).await
            }
            (Err(error), _) => {
                let found = store.last_discovery();
                let format =
                    found.find(name).map_or("unknown", |table| table.listed.table.info().format);
                let mut report = Report::new(name, format, store.now());
                report.fail(&error);
                report
            }
        };
        report.took = began.elapsed();
        report
    };
    let passes = stream::iter(ledgers.iter().map(String::as_str).enumerate())
        .map(pass)
        .buffer_unordered(TABLES_AT_ONCE);
    let mut reports: Vec<_> = passes.collect().await;
    reports.sort_by(|a, b| a.ledger.cmp(&b.ledger));
    if kind == PassKind::Plan {
        let (now, later) = (
            |plan: &Report| plan.garbage.bytes.saturating_add(plan.overdue_trash.bytes),
            |plan: &Report| plan.all_waiting().bytes.saturating_add(plan.trash.tally.bytes),
        );
        reports.sort_by_key(|plan| Reverse((now(plan), later(plan))));
    }
    reports
}

/// Shows the plan and the settings in force, and asks.
async fn show_plan_and_ask(stores: &mut [ChosenStore]) -> Result<()> {
    let planned = run_in_each(stores, PassKind::Plan, &PassOptions::default()).await;
    let tables = document::each(&planned, |store| document::tables(store, false));
    output::print_stderr(format_args!("{tables}\n"));
    let reached = planned.iter().filter(|store| store.error.is_none());
    let names: Vec<_> = reached.map(|store| &*store.store).collect();
    let question = output::space::question(&document::all_tables(&planned), &names.join(" and "));
    // After a yes, the passes say what fails.
    confirm::ask(&question).inspect_err(|_| report_errors(&planned, remarks::failures))
}

pub(super) fn finish(
    stores: &[ChosenStore],
    reports: &[StoreReport],
    kind: PassKind,
    Style { json, quiet }: Style,
) -> Exit {
    match kind {
        _ if json => output::print_json(&Document::of(reports)),
        _ if quiet || reports.iter().all(|store| store.error.is_some()) => {}
        PassKind::Plan => output::print(document::planned(reports)),
        PassKind::Collect => output::print(document::collected(reports)),
        PassKind::Verify { .. } => {
            output::print(document::each(reports, |store| output::verdicts(&store.ledgers)));
        }
        PassKind::EmptyTrash => {
            output::print(document::each(reports, |store| output::trash::emptied(&store.ledgers)));
        }
    }
    report_errors(reports, if quiet { remarks::all_that_went_wrong } else { remarks::failures });
    let of_stores = stores.iter().filter_map(|store| Some(store.found.as_ref().err()?.exit));
    let of_tables = reports.iter().flat_map(|store| &store.ledgers).map(Exit::of);
    of_stores.chain(of_tables).max().unwrap_or(Exit::Done)
}

fn report_errors(stores: &[StoreReport], errors_of: fn(&[Report]) -> Vec<String>) {
    for StoreReport { store, error, ledgers, .. } in stores {
        for message in error.iter().cloned().chain(errors_of(ledgers)) {
            match stores.len() > 1 && !message.starts_with(store) {
                true => logging::report_error(&format!("{store}: {message}")),
                false => logging::report_error(&message),
            }
        }
    }
}
