//! `plan`, `collect` and `verify`.

use std::{
    collections::BTreeMap,
    env,
    io::{self, IsTerminal, Write},
    sync::Arc,
};

use futures::{StreamExt, stream};
use gleaner_core::{Collector, Error, Outcome, PATIENCE, PassOptions, Report, Store, Tally};
use gleaner_store::Connector;
use serde::Serialize;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    cli::{Collect, Plan, Verify},
    exit::{Exit, Failure, Result},
    open::{Purpose, open},
    output,
    progress::Bars,
    signals::Signals,
};

const LEDGERS_AT_ONCE: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Plan,
    Collect,
    Verify { deep: bool },
}

#[derive(Serialize)]
struct Document<'a> {
    store: &'a str,
    reclaimed: Tally,
    ledgers: &'a [Report],
}

pub(super) async fn plan(args: &Plan) -> Result<Exit> {
    read_only(Kind::Plan, args).await
}

pub(super) async fn verify(args: &Verify) -> Result<Exit> {
    read_only(Kind::Verify { deep: args.deep }, &args.plan).await
}

async fn read_only(kind: Kind, args: &Plan) -> Result<Exit> {
    let opened = args.target.open(Purpose::Read).await?;
    let options = PassOptions { keys: args.keys, ..PassOptions::default() };
    let reports = over(&opened.store, &opened.selected().await?, kind, &options).await;
    Ok(finish(&opened.store, &reports, kind, args))
}

pub(super) async fn collect(Collect { yes, run, plan: args }: &Collect) -> Result<Exit> {
    let (mut began, config) = (Instant::now(), args.target.config()?);
    let is_on =
        |value: String| !matches!(&*value.to_lowercase(), "" | "0" | "false" | "no" | "off");
    if env::var("GLEANER_DRY_RUN").ok().map(is_on).or(config.daemon.dry_run) == Some(true) {
        return Err(Failure::usage(
            "dry-run is set, and `collect` deletes. Use `plan`, or unset it",
        ));
    } else if config.daemon.hours.is_some() {
        tracing::warn!("`hours` binds only a daemon, so this run deletes whatever the time");
    }
    let max_duration = run.max_duration.or(config.daemon.run.max_duration);
    let opened = open(config.only_store()?, &Connector::default(), Purpose::Write).await?;
    let (store, mut ledgers) = (&opened.store, opened.selected().await?);
    if !yes && io::stdin().is_terminal() {
        if !confirm(store, &ledgers).await? {
            return Err(Failure::new(
                Exit::Failed,
                "nothing was deleted, as the answer was not yes",
            ));
        }
        began = Instant::now();
    }
    if max_duration.is_some() {
        // Runs that always began at the first name might never reach the last.
        ledgers.sort_by_cached_key(|_| store.ids.next());
    }
    let cancel = CancellationToken::new();
    let options = PassOptions {
        patience: PATIENCE,
        keys: args.keys,
        cancel: cancel.clone(),
        stop_at: max_duration.and_then(|most| began.checked_add(most)),
        ..PassOptions::default()
    };
    let reports =
        Signals::listen()?.guard(&cancel, over(store, &ledgers, Kind::Collect, &options)).await;
    let stalled = || Failure::new(Exit::Failed, "stopped while the store was not answering");
    let mut reports = reports.ok_or_else(stalled)?;
    // A forgotten pause should show also on a day when there is nothing to delete.
    let mut clean = reports.iter_mut().filter(|report| report.outcome == Outcome::Clean).peekable();
    if clean.peek().is_some()
        && let Ok(Some(pause)) = store.paused().await
    {
        clean.for_each(|report| report.fail(&Error::Busy(pause.to_string())));
    }
    Ok(finish(store, &reports, Kind::Collect, args))
}

pub(super) async fn over(
    store: &Arc<Store>,
    ledgers: &[String],
    kind: Kind,
    options: &PassOptions,
) -> Vec<Report> {
    let bars = Bars::default();
    let pass = async |(at, name)| {
        // The first always begins, so that short runs make progress.
        let collector = match at > 0 && options.stop_at.is_some_and(|stop| stop <= Instant::now()) {
            true => Err(Error::Busy("--max-duration ran out before its turn. Run again".into())),
            false => Collector::new(store, name),
        };
        let options = PassOptions { observer: bars.observer(name), ..options.clone() };
        match (collector, kind) {
            (Ok(collector), Kind::Plan) => collector.plan(&options).await,
            (Ok(collector), Kind::Collect) => collector.collect(&options).await,
            (Ok(collector), Kind::Verify { deep }) => collector.verify(deep, &options).await,
            (Err(error), _) => {
                let mut report = Report::new(name, store.format.name(), store.backend.now());
                report.fail(&error);
                report
            }
        }
    };
    let passes = stream::iter(ledgers.iter().map(String::as_str).enumerate())
        .map(pass)
        .buffer_unordered(LEDGERS_AT_ONCE);
    let mut reports: Vec<_> = passes.collect().await;
    reports.sort_by(|a, b| a.ledger.cmp(&b.ledger));
    reports
}

/// Shows the plan and the settings in force, and asks.
async fn confirm(store: &Arc<Store>, ledgers: &[String]) -> Result<bool> {
    let planned = over(store, ledgers, Kind::Plan, &PassOptions::default()).await;
    output::note(format_args!("{}\n\n{}\n", settings(&planned), output::reports(&planned, false)));
    let garbage: Tally = planned.iter().map(|report| report.garbage).sum();
    let question = match garbage.objects {
        0 => "Nothing of the database's may go now. Make the pass all the same?".into(),
        _ => format!("Delete {} from {}?", output::amount(garbage), output::printable(&store.name)),
    };
    let _ = write!(io::stderr(), "{question} [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).map_err(Failure::io("read the answer"))?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

fn settings(reports: &[Report]) -> String {
    let mut by_policy = BTreeMap::<&String, Vec<&str>>::new();
    for Report { ledger, settings, .. } in reports {
        if let Some(policy) = settings {
            by_policy.entry(policy).or_default().push(ledger);
        }
    }
    let line = |(policy, names): (&&String, &Vec<&str>)| match names.len() {
        _ if by_policy.len() == 1 => format!("Settings: {policy}"),
        ..=3 => format!("Settings for {}: {policy}", output::printable(&names.join(", "))),
        count => format!("Settings for {count} ledgers: {policy}"),
    };
    by_policy.iter().map(line).collect::<Vec<_>>().join("\n")
}

fn finish(store: &Store, reports: &[Report], kind: Kind, args: &Plan) -> Exit {
    let reclaimed: Tally = reports.iter().map(|report| report.reclaimed).sum();
    if args.output.json {
        output::say_json(&Document { store: &store.name, reclaimed, ledgers: reports });
    } else if let Kind::Verify { .. } = kind {
        output::say(output::verdicts(reports));
    } else {
        let table = output::reports(reports, kind == Kind::Collect);
        output::say(format!("{}\n\n{table}", settings(reports)).trim_start());
        if kind == Kind::Collect && reports.len() > 1 && reclaimed.objects > 0 {
            output::say(format_args!("\nReclaimed {}.", output::amount(reclaimed)));
        }
    }
    // Standard error too says why the exit is not 0, for whoever keeps only that.
    if !io::stdout().is_terminal() {
        for report in
            reports.iter().filter(|r| matches!(r.outcome, Outcome::Damaged | Outcome::Failed))
        {
            output::complain(&format!(
                "{}: {}",
                report.ledger,
                report.reason.as_deref().unwrap_or("")
            ));
        }
    }
    reports.iter().map(Exit::of).max().unwrap_or(Exit::Done)
}
