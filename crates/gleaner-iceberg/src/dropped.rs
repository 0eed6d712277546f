//! What is left of a table that has been dropped: gleaner's home in its folder, and the trash there.
//!
//! A table that has moved to another catalog looks the same. So whatever its own newest metadata
//! references is needed too.

use std::{
    collections::{BTreeSet, HashSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use async_trait::async_trait;
use gleaner_format::{
    Check, Error, GcRoot, Head, History, Home, Mounts, Needs, Node, Objects, Orphan, ReadMode,
    References, Result, Scope, Table, TableInfo, TableState, VersionId, last_name_in,
};
use gleaner_store::{Key, Object};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::{
    earlier::file_folders,
    info::Identity,
    layout::{TableLayout, add_outermost},
    marker_files::MarkerFiles,
    metadata_file::MetadataFile,
    names::name_of,
    neighbour::Neighbour,
    owner,
    references::keeping,
    warehouse::Warehouse,
};

/// The id of the GC root that stands for the table's own newest metadata.
const LAST_METADATA: &str = "last-metadata";

pub(crate) struct DroppedTable {
    warehouse: Arc<Warehouse>,
    identity: Identity,
    info: TableInfo,
    /// The last reading of the catalog left no doubt that the table has gone.
    is_confirmed: AtomicBool,
}

struct DroppedState {
    warehouse: Arc<Warehouse>,
    identity: Identity,
    mode: ReadMode,
    /// The folders in which trash can lie or belong, beyond those that the last metadata shows.
    earlier_folders: Mutex<Vec<Key>>,
    remains: OnceCell<Remains>,
}

/// What the table's newest metadata file shows, if the drop left any.
#[derive(Default)]
struct Remains {
    metadata_file: Option<Key>,
    /// The table's folder and its write paths. Trash that could not be moved lies in those.
    folders: Vec<Key>,
    referenced: Arc<BTreeSet<Key>>,
}

impl DroppedTable {
    pub(crate) fn new(
        warehouse: Arc<Warehouse>,
        name: &str,
        identity: Identity,
        earlier_homes: Vec<Home>,
    ) -> Self {
        let registration = warehouse.registration(&identity.folder);
        let info =
            TableInfo { earlier_homes, registration, is_dropped: true, ..identity.info(name) };
        Self { warehouse, identity, info, is_confirmed: AtomicBool::new(false) }
    }

    /// Fails unless the whole catalog was read, and does not have the table.
    async fn confirm(&self) -> Result<()> {
        let index = self.warehouse.neighbours.for_dropped_table().await?;
        let owner =
            index.possible_owner(&self.identity).map(|name| format!("it may be table {name}"));
        let doubt = index.refusals.first().cloned().or(owner);
        self.is_confirmed.store(doubt.is_none(), Ordering::Relaxed);
        match doubt {
            None => Ok(()),
            Some(doubt) => Err(Error::not_collectable(
                format!("the table seems to have been dropped, but {doubt}. So its trash stays"),
                "Let gleaner read that, or leave it out with --catalog-namespace",
            )),
        }
    }
}

#[async_trait]
impl Table for DroppedTable {
    fn info(&self) -> &TableInfo {
        &self.info
    }

    async fn ensure_collectable(&self) -> Result<()> {
        if last_name_in(&*self.warehouse.files.backend, &self.info.home.folder).await?.is_none() {
            return Err(Error::Gone("the table has been dropped, and its trash has gone".into()));
        }
        match self.is_confirmed.load(Ordering::Relaxed) {
            true => Ok(()),
            false => self.confirm().await,
        }
    }

    async fn heads(&self, _only: Option<&[String]>) -> Result<Vec<Head>> {
        Ok(Vec::new())
    }

    async fn read(&self, mode: ReadMode, _leased: &[String]) -> Result<Arc<dyn TableState>> {
        let (warehouse, identity) = (self.warehouse.clone(), self.identity.clone());
        self.confirm().await?;
        let remains = OnceCell::new();
        let earlier = self.info.earlier_homes.iter().flat_map(|home| &home.table_folder);
        let earlier_folders = Mutex::new(earlier.flat_map(file_folders).collect());
        Ok(Arc::new(DroppedState { warehouse, identity, mode, earlier_folders, remains }))
    }
}

impl DroppedState {
    fn own_folder(&self) -> &[Key] {
        std::slice::from_ref(&self.identity.folder)
    }

    fn all_folders(&self, remains: &Remains) -> Vec<Key> {
        let (mut folders, earlier) = (remains.folders.clone(), self.earlier_folders.lock().clone());
        earlier.into_iter().for_each(|folder| add_outermost(&mut folders, folder));
        folders
    }

    /// `listed` is the table's folder, if the caller has just listed that.
    async fn remains(&self, listed: Option<MarkerFiles>) -> Result<&Remains> {
        let read = || async {
            let markers = match listed {
                Some(markers) => markers,
                None => {
                    MarkerFiles::list(&*self.warehouse.files.backend, self.own_folder()).await?.0
                }
            };
            let mut remains =
                self.mode.or_skip(self.read_remains(&markers.metadata_files).await)?;
            if !remains.folders.iter().any(|folder| self.identity.folder.is_within(folder)) {
                remains.folders = self.own_folder().into();
            }
            Ok(remains)
        };
        self.remains.get_or_try_init(read).await
    }

    async fn read_remains(&self, metadata_files: &[Object]) -> Result<Remains> {
        let files = &*self.warehouse.files;
        let Some(key) = self.newest_of(metadata_files).await? else {
            return Ok(Remains::default());
        };
        let path = files.paths.store().join(&key).to_string();
        let Some(file) = MetadataFile::read(files, &path).await? else {
            return Ok(Remains::default());
        };
        let refusal = |cause: &str| {
            let remedy = "Register the table again, or delete its folder";
            Err(Error::not_collectable(format!("{cause}, so its trash stays"), remedy))
        };
        if let Some((cause, _)) = owner::objection(&file.metadata) {
            return refusal(&format!("the dropped table's {cause}"));
        }
        let mut table = Neighbour::new("", &file, files, Scope::All)?;
        table.read_manifests(&file, files, Mounts::default()).await?;
        if table.is_denied || table.is_damaged {
            return refusal("a manifest of the dropped table cannot be read");
        }
        let layout = TableLayout::of(&file.metadata, &files.paths);
        let folders = layout.map(|layout| layout.folders).unwrap_or_default();
        Ok(Remains { metadata_file: Some(key), folders, referenced: table.referenced })
    }

    /// The table's own metadata file that no other was committed on top of.
    async fn newest_of(&self, metadata_files: &[Object]) -> Result<Option<Key>> {
        let Warehouse { files, headers, .. } = &*self.warehouse;
        let all = headers.read_all(files, metadata_files.iter().collect()).await?;
        let uuid = self.identity.uuid.as_deref();
        let own = || all.iter().filter_map(|(file, header)| Some((*file, header.of_table(uuid)?)));
        let parents = own().filter_map(|(_, header)| header.parent.as_ref());
        let parents: HashSet<_> = parents.map(|parent| name_of(&parent.metadata_file)).collect();
        // Writers' clocks differ, so the time in a file counts last.
        let newest = own().max_by_key(|(file, header)| {
            (!parents.contains(file.key.name()), file.stamp.modified, header.updated_ms)
        });
        Ok(newest.map(|(file, _)| file.key.clone()))
    }
}

#[async_trait]
impl TableState for DroppedState {
    async fn history(&self) -> Result<History> {
        Ok(History::default())
    }

    async fn needs(&self, hidden: &[VersionId]) -> Result<Needs> {
        Ok(Needs::of(hidden, |_| false, |_| true))
    }

    async fn references(&self, node: Node<'_>) -> Result<References> {
        let Node::Root(_) = node else { return Ok(References::default()) };
        Ok(keeping(&*self.remains(None).await?.referenced))
    }

    /// After a drop that deleted the metadata, only the trash itself shows where it lies.
    async fn list(&self, with_trash: &[Key]) -> Result<Objects> {
        self.earlier_folders.lock().extend_from_slice(with_trash);
        let backend = &*self.warehouse.files.backend;
        let (markers, mut list) = MarkerFiles::list(backend, self.own_folder()).await?;
        let remains = self.remains(Some(markers)).await?;
        let mut more = self.all_folders(remains);
        more.retain(|folder| *folder != self.identity.folder);
        MarkerFiles::default().list_more(backend, &more, &mut list).await?;
        Ok(Objects {
            roots: vec![GcRoot::new(LAST_METADATA, "the dropped table's last metadata")],
            more_folders: more,
            last_metadata: remains.metadata_file.clone(),
            // The collector removes nothing of a dropped table but its trash.
            ..Objects::new(list, |_| Orphan::Alone)
        })
    }

    async fn verify(&self, _check: Check<'_>) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}
