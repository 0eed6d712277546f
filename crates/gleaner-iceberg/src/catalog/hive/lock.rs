//! The metastore's exclusive lock on a table, which Iceberg's writers take for a commit.

use std::time::Duration;

use futures::future::join;
use gleaner_format::{Error, Result};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{
    connection::{Answer, Connections, ExceptionKind},
    thrift::Value,
};
use crate::catalog::http::REQUEST_TIMEOUT;

/// The catalog property that turns locks off.
pub(super) const LOCK_ENABLED: &str = "iceberg.engine.hive.lock-enabled";
const EXCLUSIVE: i32 = 3;
const TABLE_LEVEL: i32 = 2;
const NO_TRANSACTION: i32 = 6;
const ACQUIRED: i64 = 1;
const WAITING: i64 = 2;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_millis(500);
/// A lock lasts 5 minutes without one by default, but a metastore can be set to far less.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

/// It must be released. Some metastores never expire a lock, and it keeps every writer out.
#[must_use]
pub(super) struct Lock<'a> {
    connections: &'a Connections,
    id: i64,
}

impl<'a> Lock<'a> {
    /// Fails with [`Error::Busy`] if another holds the table for longer than `patience`.
    pub(super) async fn acquire(
        connections: &'a Connections,
        database: &str,
        table: &str,
        patience: Duration,
        cancel: &CancellationToken,
    ) -> Result<Self> {
        let agent = format!("gleaner-{}", Uuid::new_v4());
        let component = Value::of([
            (1, Value::int(EXCLUSIVE)),
            (2, Value::int(TABLE_LEVEL)),
            (3, Value::text(database)),
            (4, Value::text(table)),
            (6, Value::int(NO_TRANSACTION)),
        ]);
        let host = rustix::system::uname();
        let request = request([
            (1, Value::list([component])),
            (3, Value::text("gleaner")),
            (4, Value::text(&host.nodename().to_string_lossy())),
            (5, Value::text(&agent)),
        ]);
        let answer = connections.send("lock", &request, REQUEST_TIMEOUT).await;
        let (id, state) = match answer.and_then(|answer| id_and_state(connections, answer)) {
            Ok(created) => created,
            Err(error) => {
                // The lock may have been made all the same.
                if let Some(id) = find(connections, database, table, &agent).await {
                    Self { connections, id }.release().await;
                }
                return Err(error);
            }
        };
        let lock = Self { connections, id };
        let waited = cancel.run_until_cancelled(lock.wait(state, patience)).await;
        match waited.unwrap_or(Err(Error::Cancelled)) {
            Ok(()) => Ok(lock),
            Err(error) => {
                lock.release().await;
                Err(error)
            }
        }
    }

    /// Each look also counts as a heartbeat.
    async fn wait(&self, mut state: i64, patience: Duration) -> Result<()> {
        let (began, mut pause) = (Instant::now(), FIRST_PAUSE);
        while state == WAITING && began.elapsed() < patience {
            sleep(pause).await;
            pause = MAX_PAUSE.min(pause * 2);
            let answer = self.connections.ask("check_lock", &self.request()).await?;
            (_, state) = id_and_state(self.connections, answer)?;
        }
        match state {
            ACQUIRED => Ok(()),
            _ => Err(Error::Busy {
                cause: "another client holds the table's lock in the metastore".into(),
                remedy: "Try again. If it stays, SHOW LOCKS in Hive names the holder".into(),
            }),
        }
    }

    /// Proves that the lock is still held, and starts its timeout again.
    pub(super) async fn heartbeat(&self) -> Result<()> {
        let answer = self.connections.ask("heartbeat", &self.request()).await?;
        answer
            .map(drop)
            .map_err(|thrown| self.connections.refused("keep the table's lock", &thrown))
    }

    /// Keeps the lock alive while `update` runs. A signal does not end that, since a lock that stays
    /// only delays the writers, and an update that lands without it can undo their commits.
    pub(super) async fn keep_during<T>(
        &self,
        update: impl Future<Output = T>,
        cancel: &CancellationToken,
    ) -> T {
        let beating = async {
            loop {
                sleep(HEARTBEAT_INTERVAL).await;
                // The heartbeat that follows the update tells whether the lock has lasted.
                let _ = self.heartbeat().await;
            }
        };
        let warning = async {
            cancel.cancelled().await;
            sleep(HEARTBEAT_INTERVAL).await;
            tracing::warn!(
                lock = self.id,
                "an update may still land, so the table stays locked. If gleaner exits first, the \
                 lock stays in the metastore until it expires or is removed"
            );
        };
        tokio::select! {
            done = update => done,
            (never, ()) = join(beating, warning) => never,
        }
    }

    pub(super) async fn release(self) {
        let error = match self.connections.ask("unlock", &self.request()).await {
            // NoSuchLockException
            Ok(Err(thrown)) if thrown.kind != ExceptionKind::Declared(1) => {
                self.connections.refused("unlock the table", &thrown)
            }
            Ok(_) => return,
            Err(error) => error,
        };
        tracing::warn!(
            lock = self.id,
            %error,
            "a lock stays in the metastore, and keeps the table's writers out until it expires or \
             is removed"
        );
    }

    fn request(&self) -> Value {
        request([(1, Value::long(self.id))])
    }
}

/// The arguments of a method that takes one struct.
fn request<const N: usize>(fields: [(i16, Value); N]) -> Value {
    Value::of([(1, Value::of(fields))])
}

fn id_and_state(connections: &Connections, answer: Answer) -> Result<(i64, i64)> {
    let action = || format!("lock the table (if it has no locks, set {LOCK_ENABLED}=false)");
    let response = answer.map_err(|thrown| connections.refused(&action(), &thrown))?;
    let number = |id| response.as_ref()?.field(id)?.as_number();
    number(1).zip(number(2)).ok_or_else(|| connections.not_understood())
}

/// The id of the lock that `agent` asked for, if the metastore shows one.
async fn find(connections: &Connections, database: &str, table: &str, agent: &str) -> Option<i64> {
    let request = request([(1, Value::text(database)), (2, Value::text(table))]);
    let response = connections.ask("show_locks", &request).await.ok()?.ok()??;
    let locks = response.into_field(1)?.into_items()?;
    let ours = locks.iter().find(|lock| lock.field(13).and_then(Value::as_text) == Some(agent))?;
    ours.field(1)?.as_number()
}
