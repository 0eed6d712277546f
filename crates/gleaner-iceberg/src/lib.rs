//! Apache Iceberg tables, of format versions 1 to 3.
//!
//! A *ledger* here is one table, and a *version* is a snapshot. A snapshot has no file that makes
//! it visible: it is an entry in the table's metadata, so hiding it takes a commit to the catalog.
//!
//! * `catalog` finds a table's metadata and commits a `change` to it.
//! * `history` says where each snapshot stands, and `files` reads what it names.
//! * `territory` lists the table's folders, and asks `neighbours` whose else they are.

mod catalog;
mod change;
mod files;
mod flink;
mod found;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod history;
mod landmarks;
mod manifest;
mod metadata;
mod neighbours;
mod paths;
mod rewrite;
mod roots;
mod strays;
mod table;
mod territory;
mod view;

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use async_trait::async_trait;
use futures::{StreamExt, stream};
use gleaner_core::{Discovered, Error, Format, Ledger, READS_AT_ONCE, Result};
use gleaner_store::{ErrorKind, Key, Listing, Site, StoreError};
use parking_lot::Mutex;

pub use self::catalog::CatalogOptions;
use self::{
    catalog::{Catalog, Entry, Hadoop},
    files::Files,
    neighbours::Neighbours,
    strays::Strays,
    table::Table,
};

pub const NAME: &str = "iceberg";

/// The tables of one catalog, or the Hadoop tables of one store.
pub struct Iceberg {
    shared: Arc<Shared>,
    has_catalog: bool,
    tables: Mutex<HashMap<String, Table>>,
}

/// What all tables of a store use.
struct Shared {
    files: Arc<Files>,
    catalog: Box<dyn Catalog>,
    neighbours: Neighbours,
    strays: Strays,
    cleans_metadata: bool,
}

impl Iceberg {
    /// Sends no request. With `cleans_metadata`, commits also remove unused schemas and specs.
    pub async fn new(
        site: Site,
        catalog: Option<CatalogOptions<'_>>,
        cleans_metadata: bool,
    ) -> Result<Self> {
        let (files, has_catalog) = (Arc::new(Files::new(site)), catalog.is_some());
        let catalog = match catalog {
            Some(options) => catalog::open(options, files.clone()).await?,
            None => Box::new(Hadoop::new(files.clone())),
        };
        let (neighbours, strays) = Default::default();
        let shared = Arc::new(Shared { files, catalog, neighbours, strays, cleans_metadata });
        Ok(Self { shared, has_catalog, tables: Mutex::default() })
    }

    /// A table is loaded only when it is new. One that has since moved or been replaced is left out
    /// once, so that whoever holds its ledger lets go of that and of its old home.
    async fn table(&self, entry: &Entry) -> Option<Table> {
        let known = self.tables.lock().get(&entry.name).cloned();
        match known {
            Some(table) => (!table.is_outdated()).then_some(table),
            None => Some(Table::find(self.shared.clone(), entry.clone()).await),
        }
    }
}

#[async_trait]
impl Format for Iceberg {
    fn name(&self) -> &'static str {
        NAME
    }

    async fn is_present(&self) -> Result<bool> {
        Ok(self.has_catalog || !self.shared.catalog.list().await?.is_empty())
    }

    async fn claims(&self, folder: &Key, listing: &Listing) -> Result<bool> {
        Hadoop::is_table(&self.shared.files, folder, listing).await
    }

    async fn discover(&self) -> Result<Vec<Discovered>> {
        let mut entries = self.shared.catalog.list().await?;
        entries.retain(|entry| !entry.is_foreign);
        let found = side_by_side(entries.iter().map(|entry| self.table(entry)).collect()).await;
        let (mut ledgers, mut tables) = (Vec::new(), HashMap::new());
        for (entry, table) in entries.into_iter().zip(found) {
            let Some(table) = table else { continue };
            let token = entry.file.as_deref().map(hash);
            ledgers.push(Discovered { name: entry.name.clone(), token });
            tables.insert(entry.name, table);
        }
        *self.tables.lock() = tables;
        Ok(ledgers)
    }

    fn is_fenced(&self) -> bool {
        self.shared.catalog.is_fenced()
    }

    fn ledger(&self, name: &str) -> Result<Arc<dyn Ledger>> {
        let table = self.tables.lock().get(name).cloned();
        Ok(Arc::new(table.ok_or_else(|| Error::no_ledger(name))?))
    }
}

fn hash(text: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(text)
}

/// The answers are in the order of `reads`.
async fn side_by_side<F: Future>(reads: Vec<F>) -> Vec<F::Output> {
    stream::iter(reads).buffered(READS_AT_ONCE).collect().await
}

/// For decoding and for SQLite, which would hold up the renewal of leases.
async fn off_thread<T: Send + 'static>(
    place: impl std::fmt::Display,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let failed = |cause| StoreError::new(ErrorKind::Unavailable, place, cause);
    tokio::task::spawn_blocking(work).await.map_err(failed)?
}
