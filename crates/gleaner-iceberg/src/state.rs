//! Answers the collector's questions about one reading of a table.

use std::sync::Arc;

use async_trait::async_trait;
use gleaner_format::{
    Catalog, Check, GcRoot, Hiding, History, Needs, Node, Objects, ReadMode, References, Result,
    Sharing, TableState, UnknownCommit, VersionId,
};
use gleaner_store::Key;
use parking_lot::Mutex;

use crate::{
    handle::TableHandle,
    layout::TableLayout,
    loaded_table::LoadedTable,
    metadata_file::MetadataFile,
    owned_folders::OwnedFolders,
    references::{self, Statistics},
    unknown_commits::Tip,
    verify,
    version_hint::VersionHint,
};

/// The ids of the GC roots that only a listing reveals.
const FLINK: &str = "pending-flink-manifests";
const UNKNOWN_TABLE: &str = "unknown-table";
/// The key of its metadata file follows.
const UNKNOWN_COMMIT: &str = "unknown-commit/";

pub(crate) struct IcebergState {
    table: Arc<LoadedTable>,
    mode: ReadMode,
    statistics: Statistics,
    last_listed: Mutex<Option<Arc<OwnedFolders>>>,
}

impl IcebergState {
    pub(crate) fn new(
        handle: Arc<TableHandle>,
        mut file: MetadataFile,
        layout: TableLayout,
        mode: ReadMode,
    ) -> Result<Self> {
        if mode == ReadMode::Salvage {
            // Retention has no say in what is put back, so a bad setting must not stop that.
            file.metadata.properties.retain(|name, _| !name.starts_with("history.expire."));
        }
        let mut statistics = Statistics::new();
        for entry in file.metadata.all_statistics() {
            let key = mode.or_skip(handle.warehouse.files.paths.key(&entry.statistics_path))?;
            statistics.entry(entry.snapshot_id).or_default().extend(key);
        }
        let table = Arc::new(LoadedTable::new(handle, file, layout)?);
        Ok(Self { table, mode, statistics, last_listed: Mutex::default() })
    }

    async fn owned_folders(&self) -> Result<Arc<OwnedFolders>> {
        let listed = self.last_listed.lock().clone();
        match listed {
            Some(folders) => Ok(folders),
            None => Ok(Arc::new(OwnedFolders::list(&self.table, &[]).await?.0)),
        }
    }

    async fn root_references(&self, root: &GcRoot) -> Result<References> {
        let table = &*self.table;
        match root.id.as_str() {
            FLINK => {
                let markers = &self.owned_folders().await?.markers;
                references::of_pending_manifests(table, &markers.pending_manifests).await
            }
            UNKNOWN_TABLE => Ok(references::keeping(&self.owned_folders().await?.in_doubt)),
            id => match id.strip_prefix(UNKNOWN_COMMIT) {
                Some(key) => {
                    let folders = self.owned_folders().await?;
                    match folders.tips.iter().find(|tip| tip.key.as_str() == key) {
                        Some(tip) => Box::pin(references::of_unknown_commit(table, tip)).await,
                        None => Ok(References::default()),
                    }
                }
                None => references::of_metadata(table, &self.statistics),
            },
        }
    }

    async fn snapshot_references(&self, version: &VersionId) -> Result<References> {
        let Some(snapshot) = self.table.snapshot(version) else { return Ok(References::default()) };
        references::of_snapshot(&self.table, snapshot, &self.statistics).await
    }
}

#[async_trait]
impl TableState for IcebergState {
    async fn history(&self) -> Result<History> {
        let LoadedTable { handle, file, file_key, graph, .. } = &*self.table;
        let roots = vec![GcRoot::new(file_key.name(), "the table's current metadata")];
        Ok(History {
            branches: graph.branches.clone(),
            versions: graph.versions(&file.metadata),
            roots,
            hiding: Hiding::Commit(Catalog {
                metadata_file: file_key.clone(),
                takes_versions_back: handle.warehouse.catalog.takes_snapshots_back(),
                committer: self.table.clone(),
            }),
            hints: file.hint.iter().map(VersionHint::as_hint).collect(),
            ..History::default()
        })
    }

    /// A snapshot belongs to the table and to no branch, so none is ever obsolete.
    async fn needs(&self, hidden: &[VersionId]) -> Result<Needs> {
        let refs = &self.table.file.metadata.refs;
        let has_ref =
            |version: &VersionId| refs.values().any(|to| version.id.parse() == Ok(to.snapshot_id));
        Ok(Needs::of(hidden, has_ref, |_| false))
    }

    async fn references(&self, node: Node<'_>) -> Result<References> {
        match node {
            Node::Version(version) => self.snapshot_references(&version.id).await,
            Node::Hidden { id, .. } => self.snapshot_references(id).await,
            Node::Root(root) => self.root_references(root).await,
            Node::Manifest(manifest) => {
                self.mode.or_skip(references::of_manifest(&self.table, manifest, self.mode).await)
            }
        }
    }

    async fn list(&self, with_trash: &[Key]) -> Result<Objects> {
        let (folders, list) = OwnedFolders::list(&self.table, with_trash).await?;
        let folders = Arc::new(folders);
        *self.last_listed.lock() = Some(folders.clone());
        let unknown_commit = |Tip { key, lost_by, own_if_expired, .. }: &Tip| UnknownCommit {
            root: GcRoot::new(
                format!("{UNKNOWN_COMMIT}{key}"),
                format!("{key}, which may be another catalog's commit"),
            ),
            lost_by: *lost_by,
            own_if_hidden: own_if_expired.map(VersionId::of_no_branch),
        };
        let table = self.table.clone();
        let found_with = table.handle.layout.as_ref().map_or(&[][..], |layout| &layout.folders);
        let is_more = |folder: &&Key| !found_with.contains(folder);
        Ok(Objects {
            unknown_commits: folders.tips.iter().map(unknown_commit).collect(),
            roots: vec![
                GcRoot::new(FLINK, "a pending commit of a Flink job"),
                GcRoot::new(UNKNOWN_TABLE, "another table"),
            ],
            more_folders: folders.listed.iter().filter(is_more).cloned().collect(),
            lodgers: folders.lodgers(&list, &table.file_key),
            notes: folders.notes.clone(),
            ..Objects::new(list, move |key| folders.orphan_rule(key, &table.live_names))
        })
    }

    async fn sharing(&self) -> Result<Sharing> {
        self.owned_folders().await?.sharing(&self.table).await
    }

    async fn verify(&self, check: Check<'_>) -> Result<Vec<String>> {
        match check {
            Check::Metadata { kept, by_name } => {
                let statistics = verify::missing_statistics(&self.table, by_name)?;
                Ok([verify::missing_specs(&self.table, kept).await?, statistics].concat())
            }
            Check::Missing { .. } => Ok(Vec::new()),
            Check::Contents(object) => {
                verify::ensure_framed(&*self.table.files().backend, object).await?;
                Ok(Vec::new())
            }
        }
    }
}
