//! A Hive metastore, through its Thrift interface.

mod commit;
mod connection;
mod lock;
mod metastore;
mod thrift;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use gleaner_format::{Error, Result};
use gleaner_store::ErrorKind;

use self::{
    commit::{Commit, Locking},
    connection::{Connections, Exception, KERBEROS_REMEDY},
    lock::LOCK_ENABLED,
    metastore::Metastore,
};
use super::{
    entry::{Entry, TableId},
    listing::CatalogListing,
    pointer::{PointerStore, Swap},
    properties::Properties,
};
use crate::tasks::join_buffered;

/// Java waits 3 minutes. But a pass has its window open, and that keeps leased writers waiting.
const USUAL_LOCK_TIMEOUT: Duration = Duration::from_secs(10);
const LOCK_TIMEOUT: &str = "iceberg.hive.lock-timeout-ms";
/// The table's writers are locked out for this long if an update gets no answer.
const USUAL_ALTER_TIMEOUT: Duration = Duration::from_mins(4);
const ALTER_TIMEOUT: &str = "hive.alter-timeout-ms";
const TABLES_IN_A_BATCH: usize = 50;
const MAX_LISTINGS: usize = 3;

pub(super) struct Hive {
    metastore: Arc<Metastore>,
    /// The catalog's own setting. A table can turn locks on against it, but not off.
    takes_locks: bool,
    lock_timeout: Duration,
}

impl Hive {
    pub(super) fn new(uris: &str, properties: &Properties) -> Result<Self> {
        if properties.boolean("hive.kerberos-authentication")? == Some(true) {
            let cause = "the catalog sets hive.kerberos-authentication";
            return Err(Error::usage(cause, KERBEROS_REMEDY));
        }
        let timeout = |name: &str| {
            let millis = properties.get(name).map(str::parse).transpose().map_err(|_| {
                let cause = format!("the catalog property {name} must be a whole number");
                Error::usage(cause, "Correct it, or leave it out")
            });
            millis.map(|millis| millis.map(Duration::from_millis))
        };
        let alter_timeout = timeout(ALTER_TIMEOUT)?.unwrap_or(USUAL_ALTER_TIMEOUT);
        let connections = Connections::new(uris, properties.get("ugi"))?;
        Ok(Self {
            metastore: Arc::new(Metastore { connections, alter_timeout }),
            takes_locks: properties.boolean(LOCK_ENABLED)?.unwrap_or(true),
            lock_timeout: timeout(LOCK_TIMEOUT)?.unwrap_or(USUAL_LOCK_TIMEOUT),
        })
    }

    /// The Iceberg tables of `database`, and why there may be more.
    async fn tables_of(&self, database: &str) -> Result<(Vec<Entry>, Option<&'static str>)> {
        let in_words = |thrown: Exception| {
            if thrown.is_denial() { "access is denied" } else { "an exception" }
        };
        let (mut entries, mut seen) = (Vec::new(), BTreeSet::new());
        // A table that is gone by the time that it is fetched may have been renamed.
        for _ in 0..MAX_LISTINGS {
            let mut names = match self.metastore.table_names(database).await? {
                Ok(names) => names,
                Err(thrown) => return Ok((entries, Some(in_words(thrown)))),
            };
            names.retain(|name| !seen.contains(name));
            for batch in names.chunks(TABLES_IN_A_BATCH) {
                let tables = match self.metastore.tables(database, batch).await? {
                    Ok(tables) => tables,
                    Err(thrown) => return Ok((entries, Some(in_words(thrown)))),
                };
                for table in tables {
                    if let Some(name) = table.name()
                        && seen.insert(name.to_owned())
                        && let Some(file) = table.pointer()
                    {
                        let id = TableId { namespace: vec![database.into()], name: name.into() };
                        entries.push(Entry::new(id, Some(file.into())));
                    }
                }
            }
            if names.iter().all(|name| seen.contains(name)) {
                return Ok((entries, None));
            }
        }
        Ok((entries, Some("it names tables that it does not give")))
    }
}

#[async_trait]
impl PointerStore for Hive {
    async fn list(&self) -> Result<CatalogListing> {
        let (databases, mut tables) =
            (self.metastore.databases().await?, CatalogListing::default());
        let listed = join_buffered(databases.iter().map(|name| self.tables_of(name)));
        for (database, listed) in databases.iter().zip(listed.await) {
            let (entries, refusal) = listed?;
            tables.entries.extend(entries);
            tables.unlisted.extend(refusal.map(|answer| (database.clone(), answer.into())));
            tables.namespaces.insert(database.clone());
        }
        Ok(tables)
    }

    fn address(&self) -> Option<String> {
        let servers: BTreeSet<_> = self.metastore.connections.servers.iter().cloned().collect();
        Some(format!("thrift://{}", Vec::from_iter(servers).join(",")))
    }

    async fn get(&self, table: &TableId) -> Result<Option<String>> {
        let found = self.metastore.table(&table.namespace.concat(), &table.name).await?;
        Ok(found.and_then(|found| found.pointer().map(Into::into)))
    }

    async fn swap(&self, table: &TableId, swap: Swap) -> Result<bool> {
        let in_table = swap.properties.get("engine.hive.lock-enabled");
        // Java reads all but "true" as false, and then takes no lock. pyiceberg locks regardless.
        let all_writers_lock =
            in_table.map_or(self.takes_locks, |setting| setting.eq_ignore_ascii_case("true"));
        let locking = (self.takes_locks || all_writers_lock)
            .then_some(Locking { patience: self.lock_timeout, all_writers_lock });
        let (metastore, table) = (self.metastore.clone(), table.clone());
        // On a task of its own, the commit gets as far as the unlock even if its pass is dropped.
        let commit = tokio::spawn(async move {
            let (database, table) = (&table.namespace.concat(), &table.name);
            Commit { metastore: &metastore, database, table, swap: &swap }.run(locking).await
        });
        let connections = &self.metastore.connections;
        commit.await.map_err(|cause| connections.error(ErrorKind::Unavailable, cause))?
    }
}
