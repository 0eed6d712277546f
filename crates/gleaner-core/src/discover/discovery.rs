//! From a walk to a list of tables, each with a name of its own.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use futures::future::join_all;
use gleaner_format::{
    Error, Focus, Format, FormatInfo, Home, ListedTable, Result, SharedHomes, TableInfo, Tables,
};
use gleaner_store::{ErrorKind, Key};
use parking_lot::Mutex;

use super::{
    dropped::{self, DroppedTables},
    unreadable::Unreadable,
    walk::{Reach, Walk},
};
use crate::{
    records::storage::Storage,
    rules::{Ledger, Rules},
};

/// What one look at the store found. It may be stale, so nothing is removed on its word.
#[derive(Default)]
pub struct Discovery {
    /// In the order of their names, selected or not.
    pub tables: Vec<Discovered>,
    /// The names of the formats that are present, if only as an empty catalog.
    pub formats: Vec<&'static str>,
    /// Name prefixes of the tables that a catalog refused to list.
    pub(crate) unlisted: Vec<String>,
    /// Why a format could not list its tables, although others could.
    pub(crate) failure: Option<Error>,
    /// Why the store itself could not be listed, although a catalog still named its tables.
    pub outage: Option<Error>,
    /// The tables of each format that is present, by its position in the store's list.
    by_format: BTreeMap<usize, Vec<ListedTable>>,
}

#[derive(Clone)]
pub struct Discovered {
    /// The table's own name, or `NAME@FORMAT` while a table of another format has that name too.
    pub name: String,
    pub listed: ListedTable,
}

pub(crate) struct Discoverer {
    storage: Arc<Storage>,
    /// In the order in which they are offered a folder.
    formats: Vec<Arc<dyn Format>>,
    /// Held while a discovery runs, so that an older one cannot replace a newer.
    turn: tokio::sync::Mutex<()>,
    /// Whether `last` rests on a walk that left out folders which [`Reach::Everywhere`] lists.
    is_partial: AtomicBool,
    last_walk: Mutex<Arc<Walk>>,
    last: Mutex<Arc<Discovery>>,
    dropped: DroppedTables,
    pub(crate) focus: Arc<Focus>,
}

impl Discovered {
    /// As the rules know it.
    pub fn ledger(&self) -> Ledger<'_> {
        let TableInfo { name, format, .. } = self.listed.table.info();
        Ledger { name, format }
    }
}

impl Discovery {
    pub fn find(&self, name: &str) -> Option<&Discovered> {
        let at = self.tables.binary_search_by(|table| table.name.as_str().cmp(name)).ok()?;
        Some(&self.tables[at])
    }

    /// Fails if a pattern of `rules` matches no table.
    pub(crate) fn check_patterns(&self, rules: &Rules) -> Result<()> {
        let ledgers: Vec<_> = self.tables.iter().map(Discovered::ledger).collect();
        // A pattern may be meant for a table of the format that failed.
        let checked = rules.refuse_idle_patterns(&ledgers, &self.unlisted);
        checked.map_err(|idle| self.failure.clone().unwrap_or(idle))
    }
}

impl Discoverer {
    pub(crate) fn new(storage: Arc<Storage>, formats: Vec<Arc<dyn Format>>) -> Self {
        let (turn, is_partial, last_walk, last, dropped, focus) = Default::default();
        Self { storage, formats, turn, is_partial, last_walk, last, dropped, focus }
    }

    pub(crate) async fn discover(&self, reach: Reach) -> Result<Arc<Discovery>> {
        let _turn = self.turn.lock().await;
        self.walk_and_ask(reach).await
    }

    /// Discovers again if the last discovery left folders out. Passes that ask together share one.
    pub(crate) async fn complete(&self) -> Result<()> {
        if self.is_partial.load(Ordering::Relaxed) {
            let _turn = self.turn.lock().await;
            if self.is_partial.load(Ordering::Relaxed) {
                self.walk_and_ask(Reach::Everywhere).await?;
            }
        }
        Ok(())
    }

    /// One format's failure, or one folder's, spares the others. It is an error only if it leaves
    /// nothing to work on.
    async fn walk_and_ask(&self, reach: Reach) -> Result<Arc<Discovery>> {
        let (earlier_walk, earlier) = (self.last_walk.lock().clone(), self.last());
        let (backend, focus) = (&*self.storage.backend, &*self.focus);
        let walk = Walk::run(backend, &self.formats, &earlier_walk, (reach, focus)).await;
        let walk = Arc::new(walk);
        self.is_partial.fetch_or(walk.is_partial, Ordering::Relaxed);
        *self.last_walk.lock() = walk.clone();
        let asked = walk.claimed.keys().map(|at| self.tables_of(*at, &walk));
        let answers = join_all(asked.collect::<Vec<_>>()).await;
        focus.end();

        let (mut found, mut stand_ins) = (Discovery::default(), Vec::new());
        let (mut has_catalog, mut has_tables) = (false, false);
        for (&at, answer) in walk.claimed.keys().zip(answers) {
            let name = self.formats[at].info().name;
            let tables = match answer {
                Ok(answer) if answer.tables.is_empty() && !answer.has_catalog => continue,
                Ok(answer) => {
                    has_catalog |= answer.has_catalog;
                    has_tables |= !answer.tables.is_empty();
                    found.unlisted.extend(answer.unlisted);
                    answer.tables
                }
                // A daemon must not take the tables that it knew for dropped.
                Err(error) => {
                    stand_ins.push(Unreadable::format(name, error.clone()));
                    found.failure.get_or_insert(error);
                    earlier.by_format.get(&at).cloned().unwrap_or_default()
                }
            };
            found.formats.push(name);
            found.by_format.insert(at, tables);
        }
        if let Some(error) = found.failure.as_ref().filter(|_| !has_tables) {
            return Err(error.clone());
        }
        for (folder, error) in &walk.unreadable {
            let is_top = *folder == Key::root();
            // A catalog's tables can be collected with no right to list the store.
            if is_top && has_catalog && error.is(ErrorKind::Denied) {
                continue;
            } else if found.formats.is_empty() || (is_top && !has_catalog) {
                return Err(error.clone());
            }
            if is_top {
                found.outage = Some(error.clone());
            }
            stand_ins.push(Unreadable::folder(folder, error.clone()));
        }

        let mut tables = found.by_format.values().flatten().cloned().chain(stand_ins).collect();
        self.dropped.retain_ours(&self.storage, &mut tables).await;
        found.tables = with_unique_names(tables);
        let found = Arc::new(found);
        *self.last.lock() = found.clone();
        self.is_partial.store(walk.is_partial, Ordering::Relaxed);
        Ok(found)
    }

    /// Has the next walk list `folder`, which may have become another table. Among thousands, its
    /// turn could be days away.
    pub(crate) fn mark_outdated(&self, folder: &Key) {
        self.last_walk.lock().outdated.lock().insert(folder.clone());
    }

    pub(crate) fn last(&self) -> Arc<Discovery> {
        self.last.lock().clone()
    }

    pub(super) fn file_folders(&self) -> Arc<HashSet<Key>> {
        self.last_walk.lock().file_folders.clone()
    }

    /// The folders that formats claimed in the last walk, and the places outside them that their
    /// tables write to, as those spell them.
    pub(crate) fn claims(&self) -> (Vec<Key>, Vec<String>) {
        let walk = self.last_walk.lock().clone();
        let tables = || walk.claimed.values().flatten();
        let folders = tables().map(|table| &table.folder).chain(&*walk.file_folders).cloned();
        (folders.collect(), tables().flat_map(|table| table.external_paths.clone()).collect())
    }

    /// The table that was last discovered by this name; or else, where homes outlive their tables,
    /// one that has been dropped or has yet to be created.
    pub(crate) fn table(&self, name: &str) -> Result<Discovered> {
        let last = self.last();
        let is_qualified = |found: &&Discovered| {
            let info = found.listed.table.info();
            info.name != name && info.goes_by(name)
        };
        if let Some(found) = last.find(name).or_else(|| last.tables.iter().find(is_qualified)) {
            return Ok(found.clone());
        }
        let Some(homes) = self.shared_homes() else {
            let cause = format!("the store has no table {name:?}");
            return Err(Error::usage(cause, "`gleaner plan` lists its tables"));
        };
        Ok(Discovered { name: name.into(), listed: ListedTable::new((homes.table)(name)?) })
    }

    pub(crate) fn process_health(&self) -> Vec<(String, bool)> {
        self.formats
            .iter()
            .filter_map(|format| format.info().health)
            .flat_map(|h| h.all())
            .collect()
    }

    pub(crate) fn shared_homes(&self) -> Option<SharedHomes> {
        self.formats_in_use().find_map(|format| format.shared_homes)
    }

    pub(crate) async fn names_with_gates(
        &self,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<String>> {
        let Some(homes) = self.shared_homes() else { return Ok(Vec::new()) };
        dropped::with_gates(&self.storage, &homes, is_wanted).await
    }

    /// Leaves a dropped table out of later discoveries, once its home has been removed.
    pub(crate) fn forget(&self, home: &Home) {
        self.dropped.forget(home);
    }

    async fn tables_of(&self, at: usize, walk: &Walk) -> Result<Tables> {
        let format = &self.formats[at];
        let mut found = format.tables(&walk.claimed[&at], walk.is_complete).await?;
        if let Some(homes) = format.info().shared_homes.filter(|_| found.has_catalog) {
            let dropped =
                self.dropped.with_shared_homes(&self.storage, &homes, &found.tables).await;
            found.tables.extend(dropped?);
        }
        Ok(found)
    }

    /// Those that the last discovery found. A format that is the only one needs no discovery.
    fn formats_in_use(&self) -> impl Iterator<Item = FormatInfo> {
        let (last, is_alone) = (self.last(), self.formats.len() == 1);
        let all = self.formats.iter().map(|format| format.info());
        all.filter(move |format| is_alone || last.formats.contains(&format.name))
    }
}

fn with_unique_names(tables: Vec<ListedTable>) -> Vec<Discovered> {
    let mut counts = HashMap::<String, usize>::new();
    for listed in &tables {
        *counts.entry(listed.table.info().name.clone()).or_default() += 1;
    }
    let named = tables.into_iter().map(|listed| {
        let info = listed.table.info();
        // A table whose home is found by its name keeps that name.
        let is_qualified = counts[&info.name] > 1 && info.home.table_folder.is_some();
        let name = if is_qualified { info.qualified_name() } else { info.name.clone() };
        Discovered { name, listed }
    });
    let mut named: Vec<_> = named.collect();
    named.sort_by(|a, b| a.name.cmp(&b.name));
    named
}
