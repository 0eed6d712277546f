//! Plans until the answer can be believed, and puts back what it lacks on the way.

use std::time::Duration;

use gleaner_format::{Error, Result};

use super::put_back::PutBackStage;
use crate::{
    collector::Collector,
    gate::pass_lock::PassLock,
    options::PassOptions,
    plan::{bins::TrashScan, make, outcome::Plan, purging::Purging, scan::Stored, summary},
    policy::Policy,
    progress::Event,
    report::Report,
    sabotage::{Guard, is_on},
};

const MAX_PLANS: usize = 3;
/// The wait between two plans that found damage, so that a drop which is under way can finish.
const SETTLE_DELAY: Duration = Duration::from_secs(1);
/// Each round puts something back, which may then turn out to reference more that is missing.
const MAX_PUT_BACK_ROUNDS: usize = 16;

/// What would go and what waits. Writes nothing and takes no lock.
pub async fn plan(collector: &Collector, options: &PassOptions) -> Report {
    let mut report = collector.new_report();
    let planned = read_only_plan(collector, collector.policy, options, &mut report).await;
    report.finish(
        planned.and_then(|plan| plan.check_whole().and(plan.served.refuse_if_deferred())),
        collector.now(),
    )
}

/// Only puts back what a kept version lacks, for a table whose pass has to wait. That is quick if its
/// trash is empty.
pub async fn put_back(collector: &Collector, options: &PassOptions) -> Result<()> {
    if Stored::read(collector, TrashScan::IfInDoubt).await?.bins.is_empty() {
        return Ok(());
    }
    collector.ensure_collectable().await?;
    let options = &PassOptions { expires_nothing: true, ..options.clone() };
    let (lock, mut report) =
        (PassLock::acquire(&collector.gate, options).await?, collector.new_report());
    let planning =
        settled_plan(collector, collector.policy, Purging::Due, Some(&lock), options, &mut report);
    lock.around(Box::pin(planning)).await?.check_whole()
}

pub(crate) async fn read_only_plan(
    collector: &Collector,
    policy: Policy,
    options: &PassOptions,
    report: &mut Report,
) -> Result<Plan> {
    collector.ensure_collectable().await?;
    settled_plan(collector, policy, Purging::under(options), None, options, report).await
}

/// With the pass `lock`, this first puts back whatever the plan lacks. An object that still seems
/// missing may have gone with its version, to a drop or to the database's own collector. So damage
/// counts only once a second plan finds it too.
pub(super) async fn settled_plan(
    collector: &Collector,
    policy: Policy,
    purging: Purging,
    lock: Option<&PassLock>,
    options: &PassOptions,
    report: &mut Report,
) -> Result<Plan> {
    let policy = Policy { orphans: options.orphans.unwrap_or(policy.orphans), ..policy };
    let (mut suspected, mut plans, mut put_back_rounds) = (Vec::new(), 0, 0);
    loop {
        let planning = Box::pin(async {
            let stored = Stored::read(collector, purging.trash_scan()).await?;
            let planned = make::plan(collector, stored.clone(), policy, purging, options);
            Ok::<_, Error>((stored.bins, planned.await))
        });
        let planned = options.cancel.run_until_cancelled(planning).await;
        let (bins, planned) = planned.ok_or(Error::Cancelled)??;

        if let Some(lock) = lock.filter(|_| is_on(Guard::PuttingBack))
            && Box::pin(PutBackStage::new(collector, &bins, lock, options).run(&planned)).await?
        {
            put_back_rounds += 1;
            if put_back_rounds == MAX_PUT_BACK_ROUNDS {
                return Err(Error::busy("there is still more to put back"));
            }
            continue;
        }

        let damage = match &planned {
            Ok(plan) => plan.damage.keys(),
            Err(Error::Missing { key, .. }) => vec![key.clone()],
            Err(_) => return planned,
        };
        plans += 1;
        let is_last = plans == MAX_PLANS;
        let recurs = || damage.iter().any(|key| suspected.binary_search(key).is_ok());
        if damage.is_empty() || damage == suspected || (is_last && recurs()) {
            let plan = planned?;
            summary::describe(&plan, report, options);
            options.observer.tell(Event::Reported(report));
            return Ok(plan);
        } else if is_last {
            return Err(Error::busy("versions kept vanishing as they were read"));
        }
        suspected = damage;
        options.cancel.run_until_cancelled(tokio::time::sleep(SETTLE_DELAY)).await;
    }
}
