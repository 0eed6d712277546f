//! A dataset that is collected by itself.

use std::{num::NonZeroUsize, sync::Arc};

use async_trait::async_trait;
use gleaner_format::{
    Branch, Check, Error, GcRoot, Head, History, Limits, Needs, Node, Objects, Position, ReadMode,
    References, Result, Sharing, Table, TableInfo, TableState, VersionId, duration, has_folder,
};
use gleaner_store::Key;
use tokio::sync::OnceCell;

use crate::{
    clones::CloneManifests,
    context::Context,
    dataset::{Dataset, Refs, Role, are_newest, list_heads},
    lodgers,
    manifest::Summary,
    names::{HINT, VERSIONS},
    objects::{self, Listed},
    owner,
    reader::Reader,
    references, remains,
    versions::{self, ABOVE_HINT, DETACHED, DatasetVersion, parse_id},
};

pub(crate) struct PlainDataset {
    pub(crate) info: TableInfo,
    pub(crate) context: Arc<Context>,
    pub(crate) folder: Key,
}

struct PlainState {
    context: Arc<Context>,
    dataset: Arc<Dataset>,
    clones: OnceCell<CloneManifests>,
}

impl PlainDataset {
    async fn read_refs(&self, reader: &Reader) -> Result<Refs> {
        self.context.ensure_not_nested().await?;
        Refs::read(reader, &self.folder).await
    }

    async fn list_manifests(&self, refs: Refs, reader: &Arc<Reader>) -> Result<Dataset> {
        let store = &self.context.site.location;
        let dataset = Dataset::with_refs(refs, reader, store, &self.folder, Role::Plain).await?;
        // Without a version every file would look like an orphan.
        if dataset.manifests().next().is_none() {
            return Err(remains::explain(&*reader.backend, &self.folder).await);
        }
        Ok(dataset)
    }
}

#[async_trait]
impl Table for PlainDataset {
    fn info(&self) -> &TableInfo {
        &self.info
    }

    async fn ensure_collectable(&self) -> Result<()> {
        self.context.ensure_not_nested().await?;
        let backend = &*self.context.site.backend;
        match has_folder(&backend.list_folder(&self.folder).await?, VERSIONS) {
            true => Ok(()),
            false => Err(remains::explain(backend, &self.folder).await),
        }
    }

    async fn heads(&self, only: Option<&[String]>) -> Result<Vec<Head>> {
        let reader = &self.context.reader;
        if let Some(branches) = only {
            return list_heads(&*reader.backend, &self.folder, branches).await;
        }
        let dataset = self.list_manifests(self.read_refs(reader).await?, reader).await?;
        Ok(Branch::heads(&versions::branches(&dataset)))
    }

    async fn are_newest(&self, heads: &[Head]) -> Result<bool> {
        are_newest(&*self.context.site.backend, &self.folder, heads).await
    }

    async fn read(&self, mode: ReadMode, _: &[String]) -> Result<Arc<dyn TableState>> {
        let (context, reader) = (self.context.clone(), self.context.reader.with_mode(mode));
        let dataset = self.list_manifests(self.read_refs(&reader).await?, &reader).await?;
        Ok(Arc::new(PlainState { context, dataset: Arc::new(dataset), clones: OnceCell::new() }))
    }
}

impl PlainState {
    /// This comes after the refs were read. A user may clone a tagged version and then delete the
    /// tag, so in the other order both could be missed.
    async fn clone_manifests(&self) -> Result<&CloneManifests> {
        let find = || self.context.clones.find(&self.dataset.root, self.dataset.reader.mode);
        self.clones.get_or_try_init(find).await
    }

    /// The branches, each with the retention that its head asks for.
    async fn branches(&self) -> Result<Vec<Branch>> {
        let (dataset, summaries) = (&self.dataset, self.dataset.summaries().await?);
        let mut branches = versions::branches(dataset);
        for branch in &mut branches {
            if let Some((_, head)) = dataset.head_of(&branch.name)
                && let Some(summary) = summaries.by_key.get(&head.key)
            {
                branch.limits.table =
                    dataset.reader.mode.or_skip(own_limits(&head.key, summary))?;
            }
        }
        Ok(branches)
    }
}

#[async_trait]
impl TableState for PlainState {
    async fn history(&self) -> Result<History> {
        let (dataset, mode) = (&self.dataset, self.dataset.reader.mode);
        mode.or_skip(owner::check_staged_manifests(dataset))?;
        let read = versions::read(dataset).await?;
        mode.or_skip(owner::check_bases(dataset, read.iter().flat_map(|it| &it.summary.bases)))?;
        if read.iter().any(|read| read.summary.storage_stamp.is_some()) {
            return Err(Error::not_collectable(
                "it is the catalog of an OmniGraph graph, which is never collected",
                "To collect the graph's tables, give the graph's folder as STORE",
            ));
        }
        let protect = |DatasetVersion { mut version, .. }| {
            if version.position == Position::Unpublished {
                version.protection.get_or_insert_with(|| DETACHED.into());
            }
            version
        };
        let (branches, versions) =
            (self.branches().await?, read.into_iter().map(protect).collect());
        Ok(History { branches, versions, ..History::default() })
    }

    async fn clones(&self) -> Result<Vec<GcRoot>> {
        let (dataset, clones) = (&self.dataset, self.clone_manifests().await?);
        let bases = clones.summaries().await?.iter().flat_map(|summary| &summary.bases);
        dataset.reader.mode.or_skip(owner::check_bases(dataset, bases))?;
        Ok(clones.roots())
    }

    async fn sharing(&self) -> Result<Sharing> {
        self.clone_manifests().await?.sharing(&self.dataset.root).await
    }

    async fn needs(&self, hidden: &[VersionId]) -> Result<Needs> {
        let dataset = &self.dataset;
        let mut needs = Needs::of(
            hidden,
            |id| parse_id(id).is_some_and(|(on, n)| dataset.refs.protection(on, n).is_some()),
            |id| !parse_id(id).is_some_and(|(on, n)| dataset.has_room_for(on, n)),
        );
        for name in dataset.branches.keys() {
            let parents = dataset.absent_parents().filter(|(branch, _)| branch == name);
            let parents = parents.map(|(branch, number)| VersionId::new(branch, number));
            needs.awaited.extend(parents.take(hidden.len() + 1));
        }
        Ok(needs)
    }

    async fn references(&self, node: Node<'_>) -> Result<References> {
        if let Node::Root(root) = node {
            return match lodgers::references(root) {
                Some(references) => Ok(references),
                None => self.clone_manifests().await?.references(root, &[&self.dataset]).await,
            };
        } else if let Node::Manifest(group) = node {
            return references::of_group(&self.dataset, group);
        }
        let Some((branch, file)) = node.branch().zip(node.files().first()) else {
            return Ok(References::default());
        };
        let mut found =
            references::of_version(&self.dataset, branch, file, node.contents()).await?;
        // A writer updates the hint just after it commits, so a hint that is one behind is not
        // stale.
        if let Node::Version(version) = node
            && version.rank > 1
            && version.protection.as_deref() == Some(ABOVE_HINT)
        {
            found.notes.push(format!(
                "{}/{HINT} is stale, and keeps every version from the one that it names. If \
                 writers here do not update it, as after a copy from disk to a bucket, delete it",
                file.key.folder()
            ));
        }
        Ok(found)
    }

    /// `read` has listed the manifests, so the files can be listed while `history` reads those.
    async fn list(&self, _with_trash: &[Key]) -> Result<Objects> {
        let Listed { files, rule, roots, pending_commits } = objects::list(&self.dataset).await?;
        let dataset = self.dataset.clone();
        Ok(Objects {
            roots,
            pending_commits,
            prune_rule: Box::new(move |folder| objects::prune_below(&dataset, folder)),
            ..Objects::new(files, move |key| rule.classify(key))
        })
    }

    async fn verify(&self, check: Check<'_>) -> Result<Vec<String>> {
        objects::verify(&*self.context.site.backend, check).await
    }
}

fn own_limits(head: &Key, summary: &Summary) -> Result<Limits> {
    let unusable = |name: &str, value: &str| {
        let cause = format!("sets lance.auto_cleanup.{name} to {value:?}, which cannot be read");
        Error::damaged(head, cause, "Correct it with update_config")
    };
    let age = |text: &String| duration::parse(text).map_err(|_| unusable("older_than", text));
    let count = |text: &String| {
        let count = text.trim().parse().map_err(|_| unusable("retain_versions", text))?;
        Ok::<_, Error>(NonZeroUsize::new(count).unwrap_or(NonZeroUsize::MIN))
    };
    Ok(Limits {
        keep: summary.retain_versions.as_ref().map(count).transpose()?,
        min_age: summary.older_than.as_ref().map(age).transpose()?,
        max_keep: None,
    })
}
