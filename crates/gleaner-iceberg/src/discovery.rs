//! Finds the tables of one catalog, or the Hadoop tables of one store.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use gleaner_format::{
    Borrower, Claim, Error, Focus, Format, FormatInfo, Found, Gap, Lenders, ListedTable, Result,
    Table, TableFolder, Tables, path_hash,
};
use gleaner_store::{ErrorKind, Key, Listing, Object, Site};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    catalog::{self, Catalog, CatalogListing, CatalogOptions, Entry, Hadoop, is_in_namespace},
    earlier::file_folders,
    files::Files,
    folder_tables::{FolderSearch, FolderTables, TipCache},
    handle::TableHandle,
    header::HeaderCache,
    home_search::{FoundHomes, search},
    info::{Identity, NAME},
    last_use::UseLog,
    names::{DATA, METADATA, catalog_version, hadoop_version, is_entropy, is_partition},
    neighbours::NeighbourCache,
    table::IcebergTable,
    tasks::join_buffered,
    warehouse::Warehouse,
};

/// A daemon notices a drop by the catalog's listing. The periodic search finds what that missed.
const SEARCH_INTERVAL: Duration = Duration::from_hours(1);

pub struct Iceberg {
    warehouse: Arc<Warehouse>,
    /// The warehouse's catalog, if none or `hadoop` was given.
    hadoop: Option<Arc<Hadoop>>,
    known: Mutex<Known>,
    tips: TipCache,
    focus: Arc<Focus>,
}

/// What earlier discoveries found.
#[derive(Default)]
struct Known {
    /// Kept so that an idle tick loads no table.
    tables: BTreeMap<String, Arc<IcebergTable>>,
    /// What `tables` were made from, in the catalog's order.
    handles: Vec<Arc<TableHandle>>,
    /// The location of each of `tables`, followed by a slash.
    locations: BTreeSet<Key>,
    /// Where those tables write, apart from their locations.
    write_paths: HashSet<Key>,
    by_uuid: HashMap<Option<String>, Vec<Arc<TableHandle>>>,
    /// Why the last listing of the catalog failed.
    failure: Option<Error>,
    /// The namespaces that the catalog refused to list.
    unlisted: BTreeSet<String>,
    /// The result of the last search for homes.
    found: FoundHomes,
    /// `None` if a search is due.
    next_search: Option<Instant>,
    /// The listing that `claim` made, until `tables` takes it.
    listing: Option<Result<Vec<Entry>>>,
}

impl Iceberg {
    /// Sends no request. With `cleans_metadata`, commits also remove unused schemas and specs.
    pub async fn new(
        site: Site,
        catalog: Option<CatalogOptions>,
        cleans_metadata: bool,
        focus: Arc<Focus>,
    ) -> Result<Self> {
        let files = Arc::new(Files::new(site));
        let namespaces: Arc<[_]> = catalog.iter().flat_map(|c| &c.namespaces).cloned().collect();
        let (catalog, hadoop): (Arc<dyn Catalog>, _) = match catalog {
            Some(options) if !options.is_hadoop() => {
                (catalog::open(options, files.clone()).await?, None)
            }
            given => {
                let hadoop = Arc::new(Hadoop::new(files.clone(), given.is_none()));
                (hadoop.clone(), Some(hadoop))
            }
        };
        let warehouse = Arc::new(Warehouse {
            neighbours: NeighbourCache::new(files.clone(), catalog.clone(), namespaces.clone()),
            headers: HeaderCache::default(),
            use_log: UseLog::default(),
            files,
            catalog,
            namespaces,
            cleans_metadata,
            outdated: Mutex::default(),
        });
        Ok(Self { warehouse, hadoop, known: Mutex::default(), tips: TipCache::default(), focus })
    }

    /// Lists the catalog, and brings the known tables up to date.
    async fn list_catalog(&self) -> Result<Vec<Entry>> {
        let listing = self.warehouse.catalog.list().await;
        self.known.lock().failure = listing.as_ref().err().cloned();
        let mut listing = listing?.narrowed_to(&self.warehouse.namespaces)?;
        self.focus.narrow_tables(&mut listing.entries, |entry| &entry.id.name);
        let entries = self.known.lock().entries_of(listing);
        self.update_tables(&entries).await;
        Ok(entries)
    }

    /// A catalog that is down is not waited for again in each window of another format's tables.
    async fn borrowers_in_catalog(&self, lenders: &Lenders) -> Result<Vec<Borrower>> {
        let failure = self.known.lock().failure.clone();
        match failure.filter(|_| lenders.formats().all(|format| format != NAME)) {
            Some(failure) => Err(failure),
            None => self.warehouse.neighbours.borrowers(lenders).await,
        }
    }

    /// The user has named the namespaces that count, and the catalog speaks for their tables. So an
    /// Iceberg table that is met only in a folder, and is refused, holds nothing back.
    fn has_named_namespaces(&self) -> bool {
        !self.warehouse.namespaces.is_empty()
    }

    /// A table's metadata lies in a subfolder, or else wherever its `write.metadata.path` says.
    async fn borrowers_in_folder(
        &self,
        folder: &Key,
        listing: &Listing,
        lenders: &Lenders,
    ) -> Result<Found> {
        let mut found = Found::default();
        // Other programs name files so too. But none numbers them as a table does.
        let is_numbered = |name: &str| catalog_version(name).or(hadoop_version(name)).is_some();
        let pooled = listing.objects.iter().filter(|file| is_numbered(file.key.name())).collect();
        found.borrowers.extend(self.tables_in(pooled, lenders).await?.borrowers);

        let mut has_data = self.known.lock().write_paths.contains(folder);
        if listing.folders.contains(&folder.join(METADATA)) {
            let inside = self.warehouse.files.metadata_files_in(&folder.join(METADATA)).await?;
            let tables = self.tables_in(inside.objects.iter().collect(), lenders).await?;
            found.borrowers.extend(tables.borrowers);
            if tables.locations.contains(folder) {
                found.file_folders.extend([DATA, METADATA].map(|name| folder.join(name)));
                has_data = true;
            }
        }
        if has_data {
            let has_files = |below: &&Key| is_entropy(below.name()) || is_partition(below.name());
            found.file_folders.extend(listing.folders.iter().filter(has_files).cloned());
        }
        Ok(found)
    }

    async fn tables_in(&self, files: Vec<&Object>, lenders: &Lenders) -> Result<FolderTables> {
        let search = FolderSearch {
            files: &self.warehouse.files,
            cache: &self.tips,
            lenders,
            name_of: &|identity| self.known.lock().name_of(identity),
            has_catalog: self.hadoop.is_none(),
        };
        let mut found = search.run(files).await?;
        if self.has_named_namespaces() {
            found
                .borrowers
                .iter_mut()
                .for_each(|it| it.gaps.retain(|(gap, _)| *gap < Gap::Imports));
        }
        Ok(found)
    }

    /// Loads a table only if it is new or outdated.
    async fn update_tables(&self, entries: &[Entry]) {
        let outdated = std::mem::take(&mut *self.warehouse.outdated.lock());
        let own = entries.iter().filter(|entry| !entry.is_foreign);
        let handles = own.map(|entry| self.handle(entry, outdated.contains(&entry.name)));
        let handles = join_buffered(handles).await;
        self.known.lock().set_tables(handles);
    }

    async fn handle(&self, entry: &Entry, is_outdated: bool) -> Arc<TableHandle> {
        let homes = {
            let known = self.known.lock();
            if let Some(table) = known.tables.get(&entry.name).filter(|_| !is_outdated) {
                return table.handle.clone();
            }
            known.found.of_live_tables.clone()
        };
        Arc::new(TableHandle::find(self.warehouse.clone(), entry.clone(), &homes).await)
    }

    /// A search that fails must not keep the live tables from their passes.
    async fn search_if_due(&self, entries: &[Entry]) {
        // The tables that were left out would look dropped.
        if self.focus.is_narrow() {
            return;
        }
        let Some(tables) = self.known.lock().begin_search() else { return };
        let found = match search(&self.warehouse, &tables, entries).await {
            Ok(found) => found,
            Err(error) => return tracing::warn!(%error, "could not look for dropped tables' trash"),
        };
        let has_a_new_home = |table: &&Arc<TableHandle>| {
            let mut own =
                found.of_live_tables.iter().filter(|home| home.uuid.as_deref() == table.uuid());
            own.any(|home| !table.earlier_homes.contains(&home.folder))
        };
        let outdated = tables.iter().filter(has_a_new_home).map(|table| table.name().into());
        self.warehouse.outdated.lock().extend(outdated);
        self.known.lock().found = found;
        self.update_tables(entries).await;
    }
}

#[async_trait]
impl Format for Iceberg {
    fn info(&self) -> FormatInfo {
        let (needs_walk, is_fenced) = (self.hadoop.is_some(), self.warehouse.catalog.is_fenced());
        FormatInfo { needs_walk, is_fenced, ..FormatInfo::new(NAME) }
    }

    /// With a catalog, no folder is claimed as a table. The claims only keep the walk for other
    /// formats out of the tables' files.
    async fn claim(&self, folder: &Key, listing: &Listing) -> Result<Claim> {
        if let Some(hadoop) = &self.hadoop {
            return Ok(match hadoop.is_table(folder, listing).await? {
                true => Claim::Table(TableFolder::new(folder, "hadoop")),
                false => Claim::None,
            });
        }
        let is_store = *folder == Key::root();
        if is_store {
            let entries = self.list_catalog().await;
            self.known.lock().listing = Some(entries);
        }
        let known = self.known.lock();
        let is_location = known.locations.contains(&folder.join(""));
        let has_files = |name: &str| is_entropy(name) || (is_location && is_partition(name));
        let mut folders: Vec<_> =
            listing.folders.iter().filter(|f| has_files(f.name())).cloned().collect();
        if is_store {
            for handle in known.tables.values().map(|table| &table.handle) {
                folders
                    .extend(handle.layout.iter().flat_map(|layout| layout.file_folders()).cloned());
                folders.extend(handle.earlier.all().iter().flat_map(file_folders));
            }
        }
        folders.retain(|folder| !known.has_location_within(folder));
        Ok(match is_store || !folders.is_empty() {
            true => Claim::Folders(folders),
            false => Claim::None,
        })
    }

    async fn tables(&self, claimed: &[TableFolder], is_complete: bool) -> Result<Tables> {
        let entries = if let Some(hadoop) = &self.hadoop {
            hadoop.tolerance.note_discovery(is_complete);
            let entries = hadoop.entries(claimed.iter().map(|table| &table.folder));
            self.update_tables(&entries).await;
            entries
        } else {
            let listed = self.known.lock().listing.take();
            let entries =
                if let Some(entries) = listed { entries? } else { self.list_catalog().await? };
            self.search_if_due(&entries).await;
            entries
        };
        let known = self.known.lock();
        let listed = |table, change_token| ListedTable { change_token, ..ListedTable::new(table) };
        let live = entries.iter().filter_map(|entry| {
            let table: Arc<dyn Table> = known.tables.get(&entry.name)?.clone();
            Some(listed(table, entry.metadata_path.as_deref().map(path_hash)))
        });
        // A dropped table has no head that could move.
        let dropped = known.found.dropped.iter().map(|table| listed(table.clone(), Some(0)));
        Ok(Tables {
            tables: live.chain(dropped).collect(),
            has_catalog: self.hadoop.is_none(),
            unlisted: known.unlisted.iter().map(|namespace| format!("{namespace}.")).collect(),
        })
    }

    async fn borrowers(&self, folder: &Key, listing: &Listing, lenders: &Lenders) -> Result<Found> {
        let in_catalog = match *folder == Key::root() && self.hadoop.is_none() {
            true => self.borrowers_in_catalog(lenders).await?,
            false => Vec::new(),
        };
        let mut found = match self.borrowers_in_folder(folder, listing, lenders).await {
            Err(error) if error.is(ErrorKind::Denied) && self.has_named_namespaces() => {
                Found::default()
            }
            found => found?,
        };
        found.borrowers.splice(..0, in_catalog);
        Ok(found)
    }

    /// A folder with vended keys is a table's own, and the catalog speaks for that table. Once it
    /// has been dropped, its keys expire and the folder is refused.
    fn expects_refusal(&self, folder: &Key) -> bool {
        let files = &self.warehouse.files;
        self.has_named_namespaces() || files.connector.has_vended(&files.paths.store().join(folder))
    }
}

impl Known {
    /// The table that has or had this uuid and location. Under any other location, the uuid is that
    /// of a fork which a second catalog has moved.
    fn name_of(&self, Identity { folder, uuid }: &Identity) -> Option<String> {
        let handles = || self.by_uuid.get(uuid).into_iter().flatten();
        let is_there = |it: &&Arc<TableHandle>| it.layout.iter().any(|it| it.location == *folder);
        let was_there =
            |it: &&Arc<TableHandle>| uuid.is_some() && it.earlier.all().contains(folder);
        if let Some(handle) = handles().find(is_there).or_else(|| handles().find(was_there)) {
            return Some(handle.name().into());
        }
        let home = Identity { folder: folder.clone(), uuid: uuid.clone() }.home();
        let mut dropped = self.found.dropped.iter().map(|table| table.info());
        let dropped = dropped.find(|info| info.home == home || info.earlier_homes.contains(&home));
        dropped.map(|info| info.name.clone())
    }

    /// A known table stays while its namespace cannot be listed, or a daemon would take it for
    /// dropped.
    fn entries_of(&mut self, listing: CatalogListing) -> Vec<Entry> {
        let CatalogListing { mut entries, unlisted, .. } = listing;
        for known in self.tables.values().map(|table| &table.handle.entry) {
            if unlisted.keys().any(|outer| is_in_namespace(&known.id.namespace(), outer))
                && entries.iter().all(|entry| entry.name != known.name)
            {
                entries.push(known.clone());
            }
        }
        for (namespace, answer) in
            unlisted.iter().filter(|(name, _)| !self.unlisted.contains(*name))
        {
            tracing::warn!(
                ?namespace,
                answer,
                "the catalog refuses to list a namespace, so orphans stay, and the trash does. \
                 Let gleaner list it, or name the namespaces that count with --catalog-namespace"
            );
        }
        self.unlisted = unlisted.into_keys().collect();
        entries
    }

    fn set_tables(&mut self, handles: Vec<Arc<TableHandle>>) {
        // Most ticks find the same tables, and need not index thousands of them again.
        if handles.iter().map(Arc::as_ptr).eq(self.handles.iter().map(Arc::as_ptr)) {
            return;
        }
        let taken: HashSet<_> =
            handles.iter().filter_map(|handle| handle.identity.as_ref()).collect();
        let table = |handle: &Arc<TableHandle>| {
            // A copy of a table has its uuid. The home of an original that lives on stays that one's.
            let identity = |folder: &Key| Identity {
                folder: folder.clone(),
                uuid: handle.uuid().map(Into::into),
            };
            let earlier =
                handle.earlier_homes.iter().map(identity).filter(|id| !taken.contains(id));
            let earlier: Vec<_> = earlier.map(|identity| identity.home()).collect();
            let table = match self.tables.get(handle.name()) {
                Some(old)
                    if Arc::ptr_eq(&old.handle, handle) && old.info().earlier_homes == earlier =>
                {
                    old.clone()
                }
                _ => Arc::new(IcebergTable::new(handle.clone(), earlier)),
            };
            (handle.name().to_owned(), table)
        };
        let tables: BTreeMap<_, _> = handles.iter().map(table).collect();
        let has_lost_a_home = self.tables.iter().any(|(name, old)| {
            tables.get(name).is_none_or(|new| new.handle.identity != old.handle.identity)
        });
        let was_dropped = |table: &Arc<IcebergTable>| {
            self.found
                .dropped
                .iter()
                .any(|dropped| dropped.info().home.folder.name() == table.info().home.folder.name())
        };
        let mut new = tables.iter().filter(|(name, _)| !self.tables.contains_key(*name));
        if has_lost_a_home || new.any(|(_, table)| was_dropped(table)) {
            self.next_search = None;
        }
        let layouts = tables.values().filter_map(|table| table.handle.layout.as_ref());
        self.write_paths =
            layouts.clone().flat_map(|layout| layout.file_folders()).cloned().collect();
        self.locations = layouts.map(|layout| layout.location.join("")).collect();
        self.by_uuid.clear();
        for handle in &handles {
            self.by_uuid.entry(handle.uuid().map(Into::into)).or_default().push(handle.clone());
        }
        (self.tables, self.handles) = (tables, handles);
    }

    fn has_location_within(&self, folder: &Key) -> bool {
        let next = self.locations.range(folder.join("")..).next();
        next.is_some_and(|location| location.is_within(folder))
    }

    /// The live tables, if a search is due. It then counts as made.
    fn begin_search(&mut self) -> Option<Vec<Arc<TableHandle>>> {
        let now = Instant::now();
        if self.next_search.is_some_and(|next| now < next) {
            return None;
        }
        self.next_search = Some(now + SEARCH_INTERVAL);
        Some(self.tables.values().map(|table| table.handle.clone()).collect())
    }
}
