//! The model format, as the core sees it. Every read goes over a process's link.

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use async_trait::async_trait;
use gleaner_format::{
    Branch, Check, Claim, Commit, CommitTerms, Committer, Defaults, Error, Expiry, ExpiryOrder,
    Format, FormatInfo, GcRoot, Head, History, ListedTable, Manifest, Naming, Needs, Node, Objects,
    Orphan, Position, ReadMode, Recommit, Reference, References, Result, Search, SharedHomes,
    Succession, TableFolder, TableInfo, TableState, Tables, Upkeep, Version, VersionId,
};
use gleaner_store::{Backend, Clock, ErrorKind, Key, Listing, Object, StoreError, Timestamp};
use tokio_util::sync::CancellationToken;

use super::writer;
use crate::{
    link::Link,
    names::{LEDGER, MAIN, key},
    scenario::Hiding,
    scenario::ORPHAN_AGE,
    table_layout::{
        CATALOG, Catalog, DATA, MANIFESTS, METADATA, SNAPSHOTS, Snapshot, decode, file_of, id_of,
        number, path, version,
    },
};

/// A commit that takes longer to arrive is refused, as a client's timeout would have it.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Table {
    link: Arc<Link>,
    hiding: Hiding,
    info: TableInfo,
}

#[derive(Clone)]
struct State {
    table: Table,
    catalog: Catalog,
    /// In the order of their ids.
    listed: Vec<Listed>,
    branches: Vec<Branch>,
}

#[derive(Clone)]
struct Listed {
    id: VersionId,
    file: Option<Object>,
    at: Timestamp,
}

impl Table {
    pub(crate) fn new(link: Arc<Link>, hiding: Hiding, naming: Naming) -> Self {
        let (keep, undo) = (NonZeroUsize::MIN, Duration::from_mins(5));
        let defaults =
            Defaults { keep, min_age: ORPHAN_AGE, orphan_age: ORPHAN_AGE, undo, leased_undo: undo };
        let mut info =
            TableInfo { naming, ..TableInfo::in_folder(LEDGER, "model", defaults, &key(LEDGER)) };
        info.home.folder = link.world.home.clone();
        info.expiry_order = match hiding {
            Hiding::Files | Hiding::Commit => ExpiryOrder::Any,
            Hiding::FilesInOrder => ExpiryOrder::OldestFirst { identity: |file| file },
            Hiding::Floor => ExpiryOrder::Floor,
        };
        Self { link, hiding, info }
    }
}

#[async_trait]
impl Format for Table {
    fn info(&self) -> FormatInfo {
        // So that a process can have its collector with no discovery, as one for Fluree can.
        let this = Arc::new(self.clone());
        let homes = SharedHomes {
            folder: self.info.home.folder.parent(),
            table: Arc::new(move |_| Ok(this.clone())),
        };
        FormatInfo {
            needs_walk: false,
            shared_homes: Some(homes),
            ..FormatInfo::new(self.info.format)
        }
    }

    async fn claim(&self, _folder: &Key, _listing: &Listing) -> Result<Claim> {
        Ok(Claim::Folders(Vec::new()))
    }

    async fn tables(&self, _claimed: &[TableFolder], _is_complete: bool) -> Result<Tables> {
        let found =
            self.link.stat(&path(CATALOG)).await?.map(|_| ListedTable::new(Arc::new(self.clone())));
        Ok(Tables { tables: Vec::from_iter(found), ..Tables::default() })
    }
}

#[async_trait]
impl gleaner_format::Table for Table {
    fn info(&self) -> &TableInfo {
        &self.info
    }

    async fn ensure_collectable(&self) -> Result<()> {
        Ok(())
    }

    async fn heads(&self, _only: Option<&[String]>) -> Result<Vec<Head>> {
        Ok(Branch::heads(&State::read(self).await?.branches))
    }

    async fn read(&self, _: ReadMode, _leased_branches: &[String]) -> Result<Arc<dyn TableState>> {
        Ok(Arc::new(State::read(self).await?))
    }
}

fn histories(listed: &[Listed]) -> impl Iterator<Item = &[Listed]> {
    listed.chunk_by(|a, b| a.id.branch == b.id.branch)
}

fn reference(folder: &str, name: &str) -> Reference {
    Reference::new(name, [path(folder)].into(), Search::First)
}

fn absent(key: &Key) -> References {
    References { missing_manifests: vec![key.clone()], ..References::default() }
}

impl State {
    async fn read(table: &Table) -> Result<Self> {
        let blob = table.link.read(&path(CATALOG), u64::MAX).await?;
        let blob = blob.ok_or_else(|| Error::Gone("the table has no catalog".into()))?;
        let catalog: Catalog = decode(&blob.bytes);
        let dating =
            (table.hiding == Hiding::Floor).then(|| Object::new(catalog.metadata(), blob.stamp));
        let in_catalog = |s: &Snapshot| Listed { id: s.id.clone(), file: dating.clone(), at: s.at };
        let mut listed: Vec<_> = catalog.snapshots.iter().map(in_catalog).collect();
        if !table.hiding.is_listed() {
            let files = table.link.list(&path(SNAPSHOTS)).await?.objects.into_iter();
            listed.extend(files.filter_map(|file| {
                Some(Listed { id: id_of(&file.key)?, at: file.stamp.modified, file: Some(file) })
            }));
        }
        // A branch that is newer than the catalog that was read has files, and counts too.
        let branch = |history: &[Listed]| {
            let Listed { id, at, .. } = &history[history.len() - 1];
            Branch {
                name: id.branch.clone().unwrap_or_default(),
                head: Some(id.id.clone()),
                source: (!id.is_on(MAIN)).then(|| MAIN.into()),
                recorded: Some(*at),
                published: Some(*at),
                ..Branch::default()
            }
        };
        let branches = histories(&listed).map(branch).collect();
        Ok(Self { table: table.clone(), catalog, listed, branches })
    }

    fn has_room_for(&self, id: &VersionId) -> bool {
        self.listed.iter().any(|listed| listed.id.branch == id.branch && listed.id > *id)
    }

    fn is_pointed_at(&self, id: &VersionId) -> bool {
        self.catalog.pointer.as_ref().is_some_and(|pointer| match self.table.hiding {
            Hiding::FilesInOrder => pointer.branch == id.branch && pointer <= id,
            Hiding::Files | Hiding::Commit | Hiding::Floor => pointer == id,
        })
    }

    async fn decode<T: serde::de::DeserializeOwned>(&self, key: &Key) -> Result<Option<T>> {
        Ok(self.table.link.read(key, u64::MAX).await?.map(|blob| decode(&blob.bytes)))
    }

    async fn is_whole(&self, snapshot: &Snapshot) -> Result<bool> {
        for name in &snapshot.manifests {
            let files = self.decode::<Vec<String>>(&path(MANIFESTS).join(name)).await?;
            let Some(files) = files else { return Ok(false) };
            let keys: Vec<_> = files.iter().map(|file| path(DATA).join(file)).collect();
            if self.table.link.stat_all(&keys).await?.contains(&None) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The catalog's compare-and-swap.
    async fn swap(&self, snapshots: Vec<Snapshot>) -> Result<bool> {
        let (link, catalog) = (&self.table.link, path(CATALOG));
        let (world, deadline) = (&link.world, link.world.store.now() + COMMIT_TIMEOUT);
        let swap = async {
            if world.store.now() > deadline {
                return Err(StoreError::new(ErrorKind::Unavailable, &catalog, "timed out"));
            } else if writer::catalog(world).serial != self.catalog.serial {
                return Ok(false);
            }
            let listed: Vec<_> = snapshots.iter().map(|snapshot| snapshot.id.clone()).collect();
            world.note("commit", format_args!("{listed:?}"));
            writer::store(world, Catalog { snapshots, ..self.catalog.clone() });
            world.oracle.check_commit(&listed, link.undo);
            Ok(true)
        };
        Ok(link.write(&catalog, swap).await?)
    }
}

#[async_trait]
impl TableState for State {
    async fn needs(&self, hidden: &[VersionId]) -> Result<Needs> {
        let is_referenced = |id: &VersionId| self.is_pointed_at(id) && self.has_room_for(id);
        let mut needs = Needs::of(hidden, is_referenced, |id| !self.has_room_for(id));
        if let (Some(next), Hiding::FilesInOrder) = (&self.catalog.pointer, self.table.hiding)
            && let Some(first) = self.listed.iter().find(|listed| listed.id.branch == next.branch)
        {
            let numbers = (number(next)..number(&first.id)).rev().take(hidden.len() + 1);
            needs.awaited = numbers
                .map(|number| version(next.branch.as_deref().unwrap_or(MAIN), number))
                .collect();
        }
        Ok(needs)
    }

    async fn history(&self) -> Result<History> {
        if let (Some(tag), Hiding::Files) = (&self.catalog.pointer, self.table.hiding)
            && self.listed.iter().all(|listed| listed.id != *tag)
        {
            return Err(Error::Missing { key: file_of(tag), needed_by: "the tag".into() });
        }
        let mut versions = Vec::new();
        for history in histories(&self.listed) {
            let mut position = Position::Head;
            for (rank, Listed { id, file, at }) in history.iter().rev().enumerate() {
                let protection = self.is_pointed_at(id).then(|| "it is pointed at".into());
                let files = Vec::from_iter(file.clone());
                versions.push(Version {
                    protection,
                    ..Version::new(id.clone(), files, position, rank)
                });
                let succession = Succession { at: *at, written: *at, published_by: Some(*at) };
                position = Position::Superseded { succession, chained: true };
            }
        }
        let mut history =
            History { branches: self.branches.clone(), versions, ..History::default() };
        if self.table.hiding.is_listed() {
            history
                .roots
                .push(GcRoot::new(self.catalog.serial.to_string(), "the current metadata"));
        }
        if self.table.hiding == Hiding::Commit {
            history.hiding = gleaner_format::Hiding::Commit(gleaner_format::Catalog {
                metadata_file: self.catalog.metadata(),
                takes_versions_back: true,
                committer: Arc::new(self.clone()),
            });
        }
        Ok(history)
    }

    async fn list(&self, _with_trash: &[Key]) -> Result<Objects> {
        let mut objects = self.table.link.list(&key(LEDGER)).await?.objects;
        let folders = [DATA, MANIFESTS, METADATA].map(path);
        objects.retain(|object| folders.contains(&object.key.parent()));
        Ok(Objects::new(objects.into_iter().collect(), |_| Orphan::Alone))
    }

    async fn references(&self, node: Node<'_>) -> Result<References> {
        let leaves = |objects| Ok(References { objects, ..References::default() });
        let (id, snapshot) = match node {
            Node::Root(root) => return leaves(vec![reference(METADATA, &root.id)]),
            Node::Manifest(Manifest { key, .. }) => {
                let Some(files) = self.decode::<Vec<String>>(key).await? else {
                    return Ok(absent(key));
                };
                return leaves(files.iter().map(|name| reference(DATA, name)).collect());
            }
            Node::Hidden { id, contents, .. } => (id, Some(decode(contents))),
            Node::Version(Version { id, .. }) if self.table.hiding.is_listed() => {
                (id, self.catalog.snapshots.iter().find(|snapshot| snapshot.id == *id).cloned())
            }
            Node::Version(Version { id, .. }) => (id, self.decode(&file_of(id)).await?),
        };
        let Some(Snapshot { manifests, .. }) = snapshot else { return Ok(absent(&file_of(id))) };
        let objects = manifests.iter().map(|name| reference(MANIFESTS, name)).collect();
        let manifests =
            manifests.iter().map(|name| Manifest { key: path(MANIFESTS).join(name), size: None });
        Ok(References { objects, manifests: manifests.collect(), ..References::default() })
    }

    async fn verify(&self, _check: Check<'_>) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

#[async_trait]
impl Committer for State {
    async fn upkeep(&self, _expiring: &[VersionId]) -> Result<Vec<Upkeep>> {
        Ok(Vec::new())
    }

    /// The model keeps its earlier metadata files, and restores from those.
    fn excerpt(&self, _expiring: &[VersionId]) -> Result<String> {
        Ok(String::new())
    }

    async fn commit(&self, expiring: &[VersionId], _: CommitTerms<'_>) -> Result<Commit> {
        let mut snapshots = self.catalog.snapshots.clone();
        snapshots.retain(|snapshot| !expiring.contains(&snapshot.id));
        Ok(if self.swap(snapshots).await? {
            Commit::Landed { lost_refs: Vec::new() }
        } else {
            Commit::Conflict
        })
    }

    async fn recommit(&self, expiries: &[Expiry<'_>], _: &CancellationToken) -> Result<Recommit> {
        let (mut earlier, mut ids) = (Vec::new(), Vec::new());
        for expiry in expiries {
            earlier.extend(
                self.decode::<Catalog>(expiry.metadata).await?.unwrap_or_default().snapshots,
            );
            ids.extend(expiry.versions.iter().cloned());
        }
        ids.sort();
        ids.dedup();
        ids.retain(|id| self.listed.iter().all(|listed| listed.id != *id));
        let (mut snapshots, mut incomplete) = (self.catalog.snapshots.clone(), Vec::new());
        for id in &ids {
            match earlier.iter().find(|snapshot| snapshot.id == *id) {
                Some(snapshot) if self.has_room_for(id) && self.is_whole(snapshot).await? => {
                    snapshots.push(snapshot.clone());
                }
                _ => incomplete.push(id.clone()),
            }
        }
        snapshots.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(if self.swap(snapshots).await? {
            Recommit::Done { incomplete }
        } else {
            Recommit::Conflict
        })
    }
}
