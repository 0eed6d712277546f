//! Makes a slice's versions invisible, in the way that their format calls for.

use std::time::Duration;

use futures::FutureExt;
use tokio::time::{Instant, sleep};

use super::{Interrupt, Release, Work};
use crate::{Error, Hiding, Result, View};

const TIME_ONCE_CANCELLED: Duration = Duration::from_secs(2);

impl<'a> Release<'a> {
    /// False if some are left for another window.
    pub(super) async fn hide(
        &mut self,
        work: &mut Work<'a>,
        budget: Instant,
    ) -> Result<bool, Interrupt> {
        match self.plan.traits.hiding {
            Hiding::Commit if work.slice.needs_commit => self.commit(work).await?,
            Hiding::Commit => {}
            // A bucket may carry out any part of a batch, and in any order.
            Hiding::FilesInOrder if !self.plan.is_local => loop {
                self.send_wave(&mut work.slice.files, 1, &mut work.deleted).await?;
                let is_due = self.collector.store.pace.delay() < super::WINDOW_BUDGET;
                if work.slice.files.is_empty() || !is_due || Instant::now() > budget {
                    break;
                }
            },
            Hiding::Files | Hiding::FilesInOrder => {
                self.send_wave(&mut work.slice.files, usize::MAX, &mut work.deleted).await?;
            }
        }
        Ok(work.slice.files.is_empty())
    }

    /// A window can end between hiding versions and the look that follows, and no other may open.
    /// One that has gained a reference comes back now: once the window has closed, whoever has a
    /// lease may roll back or drop what the heads showed.
    pub(super) async fn put_back_unconfirmed(&mut self, work: &Work<'a>) -> Result<()> {
        let Some(journal) = work.journal.as_ref().filter(|_| !work.confirmed) else {
            return Ok(());
        };
        if !journal.versions.iter().any(|version| self.review.may_have_hidden(version)) {
            return Ok(());
        }
        let (collector, cancel) = (self.collector, &self.options.cancel);
        let putting_back = async {
            self.lock.settle(cancel).await?;
            let view = collector.view(&self.lock.renew().await?).await?;
            self.review.put_back_wanted(&*view, journal).await
        };
        tokio::select! {
            biased;
            ended = putting_back => ended.map(drop),
            () = cancel.cancelled().then(|()| sleep(TIME_ONCE_CANCELLED)) => Err(Error::cancelled()),
        }
    }

    /// After an error the outcome is unknown, so the release ends and deletes nothing. The journal
    /// stays, and the next pass sees for itself which versions are gone.
    async fn commit(&mut self, work: &mut Work<'a>) -> Result<(), Interrupt> {
        let expiring = work.slice.versions.iter().map(|version| version.id.clone());
        let expiring: Vec<_> = expiring.filter(|id| self.review.is_doomed(id)).collect();
        if !self.sweep.commit(self.review.latest(), &expiring).await? {
            return Err(Interrupt::Replan);
        }
        work.slice.needs_commit = false;
        self.report.committed = true;
        Ok(())
    }

    pub(super) async fn refresh_hints(&self, view: &dyn View) -> Result<()> {
        if self.without_journal_until.is_some() {
            return Ok(());
        }
        let stale = view.stale_hints().await?;
        if !stale.is_empty() {
            // A hint would bring a dropped table's folder back.
            self.collector.ledger.screen().await?;
        }
        for (key, contents) in stale {
            self.collector.backend().replace(&key, contents).await?;
        }
        Ok(())
    }
}
