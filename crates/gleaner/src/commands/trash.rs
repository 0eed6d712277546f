//! `trash`: what it holds, and emptying it.

use std::io::{self, IsTerminal};

use futures::{StreamExt, stream};
use gleaner_core::{Collector, PassOptions, TrashTotal, audit};
use gleaner_store::Connector;
use serde_json::json;
use tokio::time::Instant;

use super::{
    confirm,
    pass::{self, PassKind, Style},
    stores::ChosenStore,
    tables::{open_store, report_table_error},
};
use crate::{
    cli::Trash,
    exit::{Exit, Failure, Result},
    open::{OpenStore, Purpose, open},
    output::{self, amount, printable, trash::TableTrash},
};

const TABLES_AT_ONCE: usize = 8;

pub(super) async fn run(args: &Trash) -> Result<Exit> {
    if args.empty { empty(args).await } else { show(args).await }
}

async fn show(args: &Trash) -> Result<Exit> {
    let opened = open_store(&args.target, Purpose::Read).await?;
    let (ledgers, exit) = read(&opened, &opened.selected().await?).await;
    let total = total(&ledgers);
    if args.output.json {
        output::print_json(
            &json!({ "store": opened.store.name(), "trash": total, "ledgers": ledgers }),
        );
    } else {
        let last_line = match total.until {
            Some(_) => Some(output::trash::advice(total)),
            None => (exit == Exit::Done).then(|| "The trash is empty.".into()),
        };
        output::print(output::paragraphs([output::trash::contents(&ledgers), last_line]));
    }
    Ok(exit)
}

async fn empty(args: &Trash) -> Result<Exit> {
    let (mut began, config) = (Instant::now(), args.target.config().await?);
    confirm::check_settings(args.dry_run, &config, "trash --empty", "trash")?;
    if !args.yes && !io::stdin().is_terminal() {
        return Err(Failure::usage(
            "`trash --empty` cannot be undone, and there is no terminal to ask on. Add --yes",
        ));
    }
    let max_duration = args.run.max_duration.or(config.daemon.run.max_duration);
    let opened = open(config.only_store()?, &Connector::default(), Purpose::Write).await?;
    let (store, names) = (&opened.store, opened.selected().await?);
    if !args.yes {
        let (ledgers, _) = read(&opened, &names).await;
        output::trash::contents(&ledgers)
            .inspect(|table| output::print_stderr(format_args!("{table}\n")));
        confirm::ask(&match total(&ledgers) {
            TrashTotal { until: None, .. } => "No trash was found. Purge all the same?".into(),
            TrashTotal { tally, .. } => format!(
                "Purge {} from the trash of {}? None of it can be restored afterwards.",
                amount(tally),
                printable(store.name())
            ),
        })?;
        began = Instant::now();
    }
    let stop_at = max_duration.and_then(|limit| began.checked_add(limit));
    let options = PassOptions { stop_at, ..PassOptions::default() };
    let (mut stores, kind) = ([ChosenStore::new(opened, names)], PassKind::EmptyTrash);
    let reports = pass::run_until_signal(&mut stores, kind, options).await?;
    Ok(pass::finish(&stores, &reports, kind, Style { json: args.output.json, quiet: false }))
}

/// A table whose trash cannot be read is reported, and left out.
async fn read(opened: &OpenStore, names: &[String]) -> (Vec<TableTrash>, Exit) {
    let one = async |name: &String| audit::trash(&Collector::named(&opened.store, name)?).await;
    let found: Vec<_> = stream::iter(names).map(one).buffered(TABLES_AT_ONCE).collect().await;
    let (mut ledgers, mut exit) = (Vec::new(), Exit::Done);
    for (name, bins) in names.iter().zip(found) {
        match bins {
            Ok(bins) => ledgers.push(TableTrash::new(name, bins)),
            Err(error) => exit = exit.max(report_table_error(name, error)),
        }
    }
    (ledgers, exit)
}

fn total(ledgers: &[TableTrash]) -> TrashTotal {
    ledgers.iter().map(|ledger| ledger.trash).sum()
}
