//! A graph as of one reading of its catalog's heads.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use gleaner_format::{
    Check, Doubt, Error, GcRoot, History, Needs, Node, ObjectList, Objects, Orphan, ReadMode,
    References, Result, Sharing, TableState, VersionId,
};
use gleaner_store::Key;
use tokio::sync::OnceCell;

use super::{
    catalog::{self, CatalogCache},
    tables::{PinnedTables, TABLES_AT_ONCE, join_branch, split_branch},
};
use crate::{
    clones::CloneManifests,
    context::Context,
    dataset::{Dataset, Role},
    lodgers,
    names::TABLE_FOLDERS,
    objects, references, versions,
};

const SCHEMA_LOCK: &str = "__schema_apply_lock__";
/// A recovery sidecar lasts as long as its write, so one that is seen gets this long, twice, to go.
const SIDECAR_WAIT: Duration = Duration::from_millis(400);

pub(super) struct GraphState {
    context: Arc<Context>,
    cache: Arc<CatalogCache>,
    folder: Key,
    catalog: Dataset,
    no_unfinished_write: OnceCell<()>,
    tables: OnceCell<PinnedTables>,
    clones: OnceCell<CloneManifests>,
}

impl GraphState {
    pub(super) fn new(
        context: Arc<Context>,
        cache: Arc<CatalogCache>,
        folder: Key,
        catalog: Dataset,
    ) -> Self {
        let (no_unfinished_write, tables, clones) = Default::default();
        Self { context, cache, folder, catalog, no_unfinished_write, tables, clones }
    }

    /// A writer commits to the tables and then to the catalog. The catalog was listed first, so the
    /// tables' listings have every version that it pins.
    pub(super) async fn tables(&self) -> Result<&PinnedTables> {
        let read = || async {
            let catalog = catalog::read(&self.catalog, &self.cache);
            let (catalog, datasets) = futures::try_join!(catalog, self.open_tables())?;
            Ok(PinnedTables { catalog, datasets })
        };
        self.tables.get_or_try_init(read).await
    }

    async fn open_tables(&self) -> Result<BTreeMap<String, Arc<Dataset>>> {
        let (reader, site) = (&self.catalog.reader, &self.context.site);
        let list = |name| async move { site.backend.list_folder(&self.folder.join(name)).await };
        let listings = try_join_all(TABLE_FOLDERS.map(list)).await?;
        let roots: Vec<_> =
            listings.into_iter().flat_map(|l| l.folders.into_iter().chain(l.links)).collect();
        let open = |root: Key| async move {
            let table = Dataset::open(reader, &site.location, &root, Role::InGraph).await?;
            let name = root.below(&self.folder).unwrap_or_default().to_owned();
            // A folder with no version is a table that is being created, or is no table.
            let has_a_version = table.manifests().next().is_some();
            Ok::<_, Error>(has_a_version.then(|| (name, Arc::new(table))))
        };
        let tables = stream::iter(roots).map(open).buffered(TABLES_AT_ONCE);
        let tables: Vec<_> = tables.map(|table| self.mode().or_skip(table)).try_collect().await?;
        Ok(tables.into_iter().flatten().collect())
    }

    /// The tables' refs are read first. A user may clone a tagged version and then delete the tag.
    async fn clone_manifests(&self) -> Result<&CloneManifests> {
        self.tables().await?;
        self.clones.get_or_try_init(|| self.context.clones.find(&self.folder, self.mode())).await
    }

    /// The tables, once the graph has been found to have no unfinished write.
    async fn checked_tables(&self) -> Result<&PinnedTables> {
        let check = || async { self.mode().or_skip(self.ensure_no_unfinished_write().await) };
        let check = self.no_unfinished_write.get_or_try_init(check);
        Ok(futures::try_join!(check, self.tables())?.1)
    }

    /// OmniGraph may roll an unfinished write or schema change back, to versions that nothing pins.
    async fn ensure_no_unfinished_write(&self) -> Result<()> {
        let mut live =
            self.catalog.refs.branches.iter().filter(|(_, (fork, _))| !fork.is_retired());
        if let Some((lock, _)) = live.find(|(name, _)| name.starts_with(SCHEMA_LOCK)) {
            return Err(Error::damaged(
                format!("the catalog has branch {lock}"),
                "a schema change is under way or was cut short",
                "Let OmniGraph finish it",
            ));
        }
        let mut lingering = self.list_sidecars().await?;
        for _ in 0..2 {
            if !lingering.is_empty() {
                tokio::time::sleep(SIDECAR_WAIT).await;
                lingering = &lingering & &self.list_sidecars().await?;
            }
        }
        lingering.first().map_or(Ok(()), |sidecar| {
            Err(Error::damaged(
                sidecar,
                "is the recovery sidecar of an unfinished write",
                "Let it end, or open the graph with OmniGraph, which recovers it",
            ))
        })
    }

    async fn list_sidecars(&self) -> Result<BTreeSet<Key>> {
        let listed =
            self.context.site.backend.list_current(&self.folder.join("__recovery")).await?;
        let keys = listed.objects.into_iter().map(|file| file.key);
        Ok(keys.filter(|key| key.name().ends_with(".json")).collect())
    }

    fn mode(&self) -> ReadMode {
        self.catalog.reader.mode
    }
}

#[async_trait]
impl TableState for GraphState {
    async fn history(&self) -> Result<History> {
        let versions = self.checked_tables().await?.versions(&self.folder, self.mode()).await?;
        let branches = versions::branches(&self.catalog);
        Ok(History { branches, versions, ..History::default() })
    }

    async fn clones(&self) -> Result<Vec<GcRoot>> {
        Ok(self.clone_manifests().await?.roots())
    }

    async fn sharing(&self) -> Result<Sharing> {
        self.clone_manifests().await?.sharing(&self.folder).await
    }

    async fn needs(&self, hidden: &[VersionId]) -> Result<Needs> {
        let tables = self.tables().await?;
        Ok(Needs {
            awaited: tables.awaited().take(hidden.len() + 1).collect(),
            ..Needs::of(hidden, |id| tables.is_referenced(id), |id| !tables.has_room_for(id))
        })
    }

    async fn references(&self, node: Node<'_>) -> Result<References> {
        let datasets = &self.tables().await?.datasets;
        if let Node::Root(root) = node {
            if let Some(references) = lodgers::references(root) {
                return Ok(references);
            }
            let lenders: Vec<_> = datasets.values().map(Arc::as_ref).collect();
            return self.clone_manifests().await?.references(root, &lenders).await;
        }
        if let Node::Manifest(group) = node
            && let Some(dataset) =
                table_of(&group.key, &self.folder).and_then(|it| datasets.get(it))
        {
            return references::of_group(dataset, group);
        }
        if let Some((table, branch)) = node.branch().map(split_branch)
            && let Some((dataset, file)) = datasets.get(table).zip(node.files().first())
        {
            return references::of_version(dataset, branch, file, node.contents()).await;
        }
        Ok(References::default())
    }

    async fn list(&self, _with_trash: &[Key]) -> Result<Objects> {
        let tables = self.checked_tables().await?;
        let datasets = tables.datasets.clone();
        let tables: Vec<_> = tables.datasets.iter().collect();
        let list = |at: usize| {
            let (name, dataset) = (tables[at].0.clone(), tables[at].1);
            async move { Ok::<_, Error>((name, objects::list(dataset).await?)) }
        };
        let (mut rules, mut roots, mut pending_commits) = (HashMap::new(), Vec::new(), Vec::new());
        let mut listings = stream::iter(0..tables.len()).map(list).buffered(TABLES_AT_ONCE);
        let mut files = ObjectList::default();
        while let Some((name, listed)) = listings.try_next().await? {
            for mut commit in listed.pending_commits {
                commit.numbers.iter_mut().for_each(|(on, _)| *on = join_branch(&name, on));
                pending_commits.push(commit);
            }
            roots.extend(listed.roots);
            rules.insert(name, listed.rule);
            files.extend((0..listed.files.len()).map(|at| listed.files.get(at)));
        }
        let graph = self.folder.clone();
        let mut objects = Objects::new(files, move |key| {
            let rule = table_of(key, &graph).and_then(|table| rules.get(table));
            rule.map_or(Orphan::Stays(Doubt::UnknownKind), |rule| rule.classify(key))
        });
        let graph = self.folder.clone();
        objects.prune_rule = Box::new(move |folder| {
            objects::prune_below(datasets.get(table_of(folder, &graph)?)?, folder)
        });
        (objects.roots, objects.pending_commits) = (roots, pending_commits);
        Ok(objects)
    }

    async fn verify(&self, check: Check<'_>) -> Result<Vec<String>> {
        objects::verify(&*self.context.site.backend, check).await
    }
}

/// The folder in `graph` of the table that holds `key`.
fn table_of<'a>(key: &'a Key, graph: &Key) -> Option<&'a str> {
    let path = key.below(graph)?;
    path.match_indices('/').nth(1).map(|(end, _)| &path[..end])
}
