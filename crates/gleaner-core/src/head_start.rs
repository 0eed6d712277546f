//! Plans while the pass lock is being taken, which in a bucket costs up to a dozen round trips.
//!
//! The lock keeps other passes from changing what a plan has read. So a plan that began without it
//! is as good, if no pass was running when it began and nothing has written the gate since.

use std::{convert::Infallible, future::pending};

use futures::{
    FutureExt,
    future::{BoxFuture, ready},
};

use crate::{Collector, GateState, PassOptions, Result, gate::PassLock, plan::Plan};

pub(crate) type Planning<'a> = BoxFuture<'a, Result<Plan>>;

impl Collector {
    /// Answers with the lock, and with a plan on its way if one may be used under it.
    pub(crate) async fn lock_with_a_head_start<'a>(
        &'a self,
        options: &'a PassOptions,
    ) -> Result<(PassLock<'a>, Option<Planning<'a>>)> {
        let (screened, at_rest) = futures::join!(self.ledger.screen(), self.gate_at_rest());
        screened?;
        let locking = self.gate.lock_pass(options.patience, &options.cancel);
        let Some(at_rest) = at_rest else { return Ok((locking.await?, None)) };

        let mut planning = self.planning(self.policy, options);
        let plan_meanwhile = async {
            let planned = planning.as_mut().await;
            planning = ready(planned).boxed();
            pending::<Infallible>().await
        };
        let lock = tokio::select! {
            biased;
            lock = locking => lock?,
            never = plan_meanwhile => match never {},
        };
        let begun = lock.directly_follows(&at_rest).then_some(planning);
        Ok((lock, begun))
    }

    /// Not on disk, where locking is quick, and a pass on a full volume leaves no sign in the gate.
    async fn gate_at_rest(&self) -> Option<GateState> {
        if self.backend().is_local() {
            return None;
        }
        // Taking the lock reports an error.
        self.gate.read().await.ok().filter(|gate| gate.pass_expiry().is_none())
    }
}
