//! All the tables of the catalog: where they write, and which files of others they reference.
//!
//! Iceberg lets tables share a folder, and lets one import another's files where they lie. Neither
//! leaves a trace in the table whose files are at stake.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use gleaner_format::{Borrower, FolderMap, Gap, Kind, Lenders, Mounts, Result, Scope};
use gleaner_store::Key;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    catalog::{Catalog, CatalogListing, Entry},
    files::Files,
    info::{Identity, NAME, description},
    metadata_file::MetadataFile,
    neighbour::Neighbour,
};

/// Every pass needs an index, and building one reads the whole catalog. So an index is reused for
/// this many times as long as it took: a small catalog's is always fresh, a large one's affordable.
const REUSE_FACTOR: u32 = 10;
const MAX_REUSE_TIME: Duration = Duration::from_mins(5);
/// Few, since each table reads many files at once.
const TABLES_AT_ONCE: usize = 8;

pub(crate) struct NeighbourCache {
    files: Arc<Files>,
    catalog: Arc<dyn Catalog>,
    namespaces: Arc<[String]>,
    /// The last index, and when it goes stale.
    last: Mutex<(Arc<Neighbours>, Instant)>,
}

#[derive(Default)]
pub(crate) struct Neighbours {
    tables: BTreeMap<String, Arc<Neighbour>>,
    /// The tables that write to each folder of the store.
    writers: FolderMap<Arc<Neighbour>>,
    /// The names of the tables that could not be loaded.
    pub(crate) unloaded: Vec<String>,
    /// Those of `unloaded` that count, and that could lie anywhere in the store.
    unplaced: Vec<String>,
    /// In words, each namespace or table that counts and that gleaner was not allowed to read. It
    /// is there and may be sound, so it may have imported any file.
    pub(crate) refusals: Vec<String>,
}

struct Visit {
    /// `None` if nothing can be learnt about the table.
    table: Option<Arc<Neighbour>>,
    is_refused: bool,
}

impl NeighbourCache {
    pub(crate) fn new(
        files: Arc<Files>,
        catalog: Arc<dyn Catalog>,
        namespaces: Arc<[String]>,
    ) -> Self {
        Self { files, catalog, namespaces, last: Mutex::new((Arc::default(), Instant::now())) }
    }

    /// An index that is recent enough to have the table `asker`.
    pub(crate) async fn for_table(&self, asker: &str) -> Result<Arc<Neighbours>> {
        let mut last = self.last.lock().await;
        if Instant::now() < last.1 && last.0.tables.contains_key(asker) {
            return Ok(last.0.clone());
        }
        let began = Instant::now();
        let listing = self.list().await?;
        // A table that is alone has no neighbours. But where a namespace is unlisted, the asker may
        // be in it, and the one listed table another.
        let is_alone = listing.entries.len() <= 1 && listing.unlisted.is_empty();
        let listing = if is_alone { CatalogListing::default() } else { listing };
        *last =
            cached(self.build(&listing, &last.0, None, |_| Scope::OutsideItsFolder).await?, began);
        Ok(last.0.clone())
    }

    /// A fresh index that has every table.
    pub(crate) async fn for_dropped_table(&self) -> Result<Neighbours> {
        let earlier = self.last.lock().await.0.clone();
        self.build(&self.list().await?, &earlier, None, |_| Scope::OutsideItsFolder).await
    }

    /// What the catalog's tables use of the `lenders`, as of now.
    pub(crate) async fn borrowers(&self, lenders: &Lenders) -> Result<Vec<Borrower>> {
        let mut last = self.last.lock().await;
        let (began, mut listing) = (Instant::now(), self.list().await?);
        // The only lender has nobody to borrow from.
        if let [entry] = &listing.entries[..]
            && lenders.scope_of(&description(&entry.name), None).is_none()
        {
            listing.entries.clear();
        }
        let scope_in = |index: &Neighbours, name: &str| {
            let location = index.tables.get(name).and_then(|table| table.location.as_ref());
            lenders.scope_of(&description(name), location).unwrap_or(Scope::OutsideItsFolder)
        };
        let mut index =
            self.build(&listing, &last.0, Some(lenders), |name| scope_in(&last.0, name)).await?;
        // Only a first round shows where a new table lies, and so how much of it matters.
        if !index.tables.values().all(|table| table.covers(scope_in(&index, &table.name))) {
            index =
                self.build(&listing, &index, Some(lenders), |name| scope_in(&index, name)).await?;
        }
        *last = cached(index, began);
        Ok(last.0.borrowers())
    }

    async fn list(&self) -> Result<CatalogListing> {
        self.catalog.list().await?.narrowed_to(&self.namespaces)
    }

    async fn build(
        &self,
        CatalogListing { entries, unlisted, .. }: &CatalogListing,
        earlier: &Neighbours,
        lenders: Option<&Lenders>,
        scope_of: impl Fn(&str) -> Scope,
    ) -> Result<Neighbours> {
        let mut index = self.visit_all(entries, earlier, lenders, scope_of).await?;
        let in_words = |(name, answer)| format!("namespace {name} cannot be listed ({answer})");
        index.refusals.extend(unlisted.iter().map(in_words));
        Ok(index)
    }

    /// Reuses what `earlier` has of unchanged tables.
    async fn visit_all(
        &self,
        entries: &[Entry],
        earlier: &Neighbours,
        lenders: Option<&Lenders>,
        scope_of: impl Fn(&str) -> Scope,
    ) -> Result<Neighbours> {
        let visits: Vec<_> = (entries.iter())
            .map(|entry| {
                self.visit(entry, earlier.tables.get(&entry.name), lenders, scope_of(&entry.name))
            })
            .collect();
        let visits: Vec<_> = stream::iter(visits).buffered(TABLES_AT_ONCE).collect().await;
        let mut index = Neighbours::default();
        for (entry, visit) in entries.iter().zip(visits) {
            let Visit { table, is_refused } = visit?;
            if is_refused && !entry.is_foreign {
                index.refusals.push(format!("table {} cannot be read", entry.name));
            }
            if table.as_ref().is_none_or(|table| !table.is_loaded) {
                index.unloaded.push(entry.name.clone());
            }
            let Some(table) = table else {
                if !entry.is_foreign && !self.is_in_another_store(entry) {
                    index.unplaced.push(entry.name.clone());
                }
                continue;
            };
            for folder in &table.folders {
                index.writers.add(folder.clone(), table.clone());
            }
            index.tables.insert(entry.name.clone(), table);
        }
        Ok(index)
    }

    async fn visit(
        &self,
        entry: &Entry,
        earlier: Option<&Arc<Neighbour>>,
        lenders: Option<&Lenders>,
        scope: Scope,
    ) -> Result<Visit> {
        let (files, is_elsewhere) = (&*self.files, self.is_in_another_store(entry));
        let description = description(&entry.name);
        let mounts = lenders.map(|lenders| Mounts::new(lenders, &description)).unwrap_or_default();
        let suffices =
            |t: &Neighbour| t.is_complete && t.covers(scope) && mounts.accepts(t.matched);
        let unchanged = |path: &String| {
            let table = earlier.filter(|t| t.metadata_path == *path && suffices(t))?;
            Some(Visit { table: Some(table.clone()), is_refused: false })
        };
        // If the table cannot be loaded, what it was last seen to reference is the best there is.
        let fall_back = |is_refused| async move {
            let table = match (earlier, &entry.metadata_path) {
                (None, Some(path)) => {
                    Neighbour::outline(&entry.name, path, files).await.map(Arc::new)
                }
                _ => earlier.cloned(),
            };
            Ok(Visit { table, is_refused })
        };
        if let Some(visit) = entry.metadata_path.as_ref().and_then(unchanged) {
            return Ok(visit);
        }
        let loaded = match &entry.metadata_path {
            Some(path) if entry.is_foreign || is_elsewhere => MetadataFile::read(files, path).await,
            _ => match self.catalog.load_neighbour(&entry.id).await {
                // Some catalogs answer "not found" for a table that is closed to this user, and all
                // do for one that has just been renamed. A dropped one is not in the next listing.
                Ok(None) => return fall_back(true).await,
                loaded => loaded,
            },
        };
        let file = match loaded {
            Ok(Some(file)) => file,
            // The manifests of another store's table are never read, so its refusal hides no import.
            Err(error) if matches!(error.kind(), Kind::Retry | Kind::Intervene) => {
                return fall_back(!is_elsewhere).await;
            }
            Ok(None) | Err(_) => return fall_back(false).await,
        };
        if let Some(visit) = unchanged(&file.path) {
            return Ok(visit);
        }
        let Ok(mut table) = Neighbour::new(&entry.name, &file, files, scope) else {
            return fall_back(false).await;
        };
        table.read_manifests(&file, files, mounts).await?;
        Ok(Visit { is_refused: table.is_denied, table: Some(Arc::new(table)) })
    }

    fn is_in_another_store(&self, entry: &Entry) -> bool {
        entry
            .metadata_path
            .as_ref()
            .is_some_and(|path| matches!(self.files.paths.key(path), Ok(None)))
    }
}

/// `index` with the time at which it goes stale.
fn cached(index: Neighbours, began: Instant) -> (Arc<Neighbours>, Instant) {
    (Arc::new(index), Instant::now() + MAX_REUSE_TIME.min(began.elapsed() * REUSE_FACTOR))
}

impl Neighbours {
    /// The last stands for the tables that could not be loaded. `refusals` has those that matter, so
    /// a table's own gap is never more than damage.
    fn borrowers(&self) -> Vec<Borrower> {
        let mut borrowers: Vec<_> =
            self.tables.values().map(|table| table.borrower(description(&table.name))).collect();
        borrowers.iter_mut().flat_map(|it| &mut it.gaps).for_each(|(gap, _)| *gap = Gap::Damaged);
        for name in &self.unloaded {
            let gap = (Gap::Damaged, format!("{} cannot be read in full", description(name)));
            borrowers
                .push(Borrower { gaps: vec![gap], ..Borrower::new(NAME, description(name), None) });
        }
        let gaps = self.refusals.iter().map(|why| (Gap::Imports, why.clone())).collect();
        borrowers.push(Borrower { gaps, ..Borrower::new(NAME, "the catalog".into(), None) });
        borrowers
    }

    /// The tables but `asker` that write to `folder`, to a folder around it or to one inside it.
    pub(crate) fn overlapping(&self, asker: &str, folder: &Key) -> Vec<&Neighbour> {
        let tables = self.writers.overlapping(folder).map(Arc::as_ref);
        tables.filter(|table| table.name != asker).collect()
    }

    /// The name of a table that has this home or had it before it moved, or may for all that is known.
    pub(crate) fn possible_owner(&self, Identity { folder, uuid }: &Identity) -> Option<&str> {
        let may_be_it = |table: &&Arc<Neighbour>| {
            (uuid.is_some() && table.uuid == *uuid)
                || (table.location.as_ref() == Some(folder) && (!table.is_loaded || uuid.is_none()))
        };
        let found = self.tables.values().find(may_be_it).map(|table| &table.name);
        found.or(self.unplaced.first()).map(String::as_str)
    }

    pub(crate) fn uuids(&self) -> impl Iterator<Item = Option<&str>> {
        self.tables.values().map(|table| table.uuid.as_deref())
    }

    /// The name of a table but `asker` that may reference more than the index has.
    pub(crate) fn unread(&self, asker: &str) -> Option<&str> {
        let incomplete = self.tables.values().filter(|table| !table.is_complete);
        let names = self.unloaded.iter().chain(incomplete.map(|table| &table.name));
        names.map(String::as_str).find(|name| *name != asker)
    }
}
