//! `doctor`.

use gleaner_core::{
    Collector,
    doctor::{self, Check, Finding, Verdict},
};
use gleaner_format::Kind;
use tokio_util::sync::CancellationToken;

use super::tables::open_store;
use crate::{
    cli::Doctor,
    exit::{Exit, Failure, Result},
    open::{OpenStore, Purpose},
    output,
    signals::Signals,
};

pub(super) async fn run(args: &Doctor) -> Result<Exit> {
    let opened = open_store(&args.target, Purpose::Write).await?;
    let findings = examine(&opened).await?;
    match args.output.json {
        true => output::print_json(&output::doctor::document(opened.store.name(), &findings)),
        false => output::print(output::doctor::describe(&findings)),
    }
    let exits = findings.into_iter().map(|finding| match finding.verdict {
        Verdict::Fails(error) => Failure::from(error).exit,
        Verdict::Works(_) | Verdict::Skipped(_) => Exit::Done,
    });
    Ok(exits.max().unwrap_or(Exit::Done))
}

async fn examine(opened: &OpenStore) -> Result<Vec<Finding>> {
    let found = match opened.discover().await {
        Ok(found) => found.ok_or_else(|| opened.no_store(""))?,
        Err(error) if error.kind() == Kind::Reconfigure => return Err(error.into()),
        Err(error) => {
            let verdict = Verdict::Fails(error);
            return Ok(vec![Finding { check: Check::List, ledger: None, verdict }]);
        }
    };
    let selected = found.tables.iter().filter(|table| opened.store.selects(table));
    let tables = selected.map(|table| Collector::new(&opened.store, table));
    let (tables, cancel) = (tables.collect::<Result<Vec<_>, _>>()?, CancellationToken::new());
    let examining = doctor::examine(&tables, &cancel);
    let findings = Signals::listen()?.run_with_grace(&cancel, examining).await;
    let findings = findings.ok_or_else(Failure::stalled)?;
    if cancel.is_cancelled() {
        return Err(Failure::new(Exit::Busy, "stopped by a signal. Run it again"));
    }
    if findings.iter().all(|finding| matches!(finding.verdict, Verdict::Skipped(_))) {
        return Err(Failure::usage(
            "there is no table to try anything on. `gleaner plan` shows which were found, and \
             why any is skipped",
        ));
    }
    Ok(findings)
}
