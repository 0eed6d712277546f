//! A commit, in the steps of Java's `HiveTableOperations`: lock, read, compare, alter, unlock.

use std::time::Duration;

use gleaner_format::{Error, Result};
use tokio::time::{Instant, sleep};

use super::{
    connection::Exception,
    lock::Lock,
    metastore::{Definition, Metastore, Update},
};
use crate::catalog::pointer::Swap;

/// Between two looks for an update that got no answer.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// How long to look with no lock, where waiting protects nobody.
const UNLOCKED_LOOK_TIMEOUT: Duration = Duration::from_secs(7);
/// How the metastore begins its answer if the table no longer has the expected parameter.
const MODIFIED: &str = "The table has been modified";
/// Derby's and Oracle's codes for a comparison of CLOBs, which is what parameters are there.
const CANNOT_COMPARE: [&str; 2] = ["ERROR 42818", "ORA-00932"];

pub(super) struct Commit<'a> {
    pub(super) metastore: &'a Metastore,
    pub(super) database: &'a str,
    pub(super) table: &'a str,
    pub(super) swap: &'a Swap,
}

#[derive(Clone, Copy)]
pub(super) struct Locking {
    /// How long to wait for another client's lock.
    pub(super) patience: Duration,
    /// By the table's settings. Only then can the lock stand in for a condition.
    pub(super) all_writers_lock: bool,
}

enum Outcome {
    Landed,
    Conflict,
    /// The metastore threw this, and changed nothing.
    Refused(Exception),
}

impl Commit<'_> {
    /// False on a conflict.
    pub(super) async fn run(&self, locking: Option<Locking>) -> Result<bool> {
        let Self { metastore: Metastore { connections, .. }, database, table, swap } = *self;
        let outcome = match locking {
            None => self.attempt(Update::Conditional, None).await,
            Some(Locking { patience, all_writers_lock }) => {
                let lock =
                    Lock::acquire(connections, database, table, patience, &swap.cancel).await?;
                let outcome = self.under_lock(&lock, all_writers_lock).await;
                lock.release().await;
                outcome
            }
        };
        match outcome? {
            Outcome::Landed => Ok(true),
            Outcome::Conflict => Ok(false),
            Outcome::Refused(thrown) => Err(connections.refused("commit", &thrown)),
        }
    }

    /// Java sets no condition under a lock. But a writer can turn its locks off with no sign in the
    /// table, so gleaner does, unless the metastore's database says that it can never check one.
    async fn under_lock(&self, lock: &Lock<'_>, all_writers_lock: bool) -> Result<Outcome> {
        let cannot_compare =
            |thrown: &Exception| CANNOT_COMPARE.iter().any(|code| thrown.message.contains(code));
        match self.attempt(Update::Conditional, Some(lock)).await? {
            Outcome::Refused(thrown) if all_writers_lock && cannot_compare(&thrown) => {
                tracing::warn!(
                    "the metastore's database cannot compare and swap, so this commit relies on \
                     the lock alone. Every writer must take it"
                );
                self.attempt(Update::Plain, Some(lock)).await
            }
            outcome => Ok(outcome),
        }
    }

    async fn attempt(&self, update: Update, lock: Option<&Lock<'_>>) -> Result<Outcome> {
        let cancel = &self.swap.cancel;
        let read = cancel.run_until_cancelled(self.read(lock)).await.ok_or(Error::Cancelled)?;
        let Some(definition) = read? else { return Ok(Outcome::Conflict) };
        let Some(lock) = lock else {
            return self.alter(definition, update, UNLOCKED_LOOK_TIMEOUT).await;
        };
        let altering = self.alter(definition, update, self.metastore.alter_timeout);
        let outcome = lock.keep_during(altering, cancel).await?;
        if matches!(outcome, Outcome::Landed) {
            // Had the lock expired during the update, a writer that read the old file could yet undo
            // this commit. The error keeps the files of the expired snapshots until the next pass.
            lock.heartbeat().await?;
        }
        Ok(outcome)
    }

    /// `None` unless the table points at the old file.
    async fn read(&self, lock: Option<&Lock<'_>>) -> Result<Option<Definition>> {
        let found = self.metastore.table(self.database, self.table).await?;
        let found = found.filter(|found| found.pointer() == Some(&self.swap.old));
        if let (Some(_), Some(lock)) = (&found, lock) {
            // Had the lock expired since the read, a writer could have committed, and would be undone.
            lock.heartbeat().await?;
        }
        Ok(found)
    }

    /// An update goes on when its connection breaks, and an older metastore would write it over the
    /// next writer's commit. So without an answer this returns only once the update has landed, or
    /// `patience` has passed since it was sent.
    async fn alter(
        &self,
        definition: Definition,
        update: Update,
        patience: Duration,
    ) -> Result<Outcome> {
        let Self { metastore, database, table, swap } = *self;
        let sent = Instant::now();
        match metastore.alter(database, table, definition, swap, update).await {
            Ok(Ok(_)) => Ok(Outcome::Landed),
            // The metastore retries on its own, so it can throw over its own first attempt.
            Ok(Err(_)) if self.has_landed().await? => Ok(Outcome::Landed),
            Ok(Err(thrown)) if thrown.message.contains(MODIFIED) => Ok(Outcome::Conflict),
            Ok(Err(thrown)) => Ok(Outcome::Refused(thrown)),
            Err(unanswered) => {
                tracing::warn!(error = %unanswered, "waiting to see whether an update lands");
                while !self.has_landed().await.unwrap_or(false) {
                    if sent.elapsed() >= patience {
                        return Err(unanswered);
                    }
                    sleep(LOOK_INTERVAL).await;
                }
                Ok(Outcome::Landed)
            }
        }
    }

    async fn has_landed(&self) -> Result<bool> {
        let found = self.metastore.table(self.database, self.table).await?;
        Ok(found.is_some_and(|found| found.pointer() == Some(&self.swap.new)))
    }
}
