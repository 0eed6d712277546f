//! A table as of one listing of its snapshots.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use futures::{
    TryFutureExt, TryStreamExt,
    future::{join_all, ready, try_join_all},
};
use gleaner_format::{
    Check, Doubts, GcRoot, History, Needs, Node, ObjectList, Objects, Position, References, Result,
    TableState, Version, VersionId,
};
use gleaner_store::{Key, Object, Timestamp};
use tokio::{sync::OnceCell, time::Instant};

use crate::{
    blobs,
    branch::{BranchFiles, Refs},
    group::GroupOpener,
    layout::MAIN,
    listing::TableListing,
    orphans::OrphanRule,
    pending::YoungManifests,
    verify,
    versions::{self, Cursors},
    warehouse::Warehouse,
};

/// Each cell holds what two methods share, so that no request is sent twice.
pub(crate) struct PaimonState {
    warehouse: Arc<Warehouse>,
    listing: TableListing,
    refs_of_main: OnceCell<Refs>,
    cursors: BTreeMap<String, OnceCell<Cursors>>,
    history: OnceCell<History>,
    blobs: OnceCell<Vec<Key>>,
    groups: GroupOpener,
    read_at: Instant,
}

impl PaimonState {
    pub(crate) fn new(warehouse: Arc<Warehouse>, listing: TableListing) -> Self {
        let cursors = listing.branches.keys().map(|name| (name.clone(), OnceCell::new())).collect();
        let (refs_of_main, history, blobs, groups) = Default::default();
        let read_at = Instant::now();
        Self { warehouse, listing, refs_of_main, cursors, history, blobs, groups, read_at }
    }

    async fn refs<'a>(&'a self, branch: &'a BranchFiles) -> Result<&'a Refs> {
        let list = || Refs::of_main(&self.listing.reader, &self.listing.folder);
        match &*branch.name {
            MAIN => self.refs_of_main.get_or_try_init(list).await,
            _ => Ok(&branch.refs),
        }
    }

    async fn cursors(&self, branch: &BranchFiles) -> Result<&Cursors> {
        let read = |refs| Cursors::read(&self.listing.reader, branch, refs);
        self.cursors[&branch.name].get_or_try_init(|| self.refs(branch).and_then(read)).await
    }

    async fn versions_and_roots(
        &self,
        branch: &BranchFiles,
    ) -> Result<(Vec<Version>, Vec<GcRoot>)> {
        let (reader, unknown) = (&self.listing.reader, Cursors::default());
        let refs = reader.mode.or_skip(self.refs(branch).await.map(Some))?;
        let cursors = reader.mode.or_skip(self.cursors(branch).await.map(Some))?;
        let versions = versions::of_branch(reader, branch, cursors.unwrap_or(&unknown)).await?;
        Ok((versions, refs.map(|refs| refs.roots(&branch.name)).unwrap_or_default()))
    }

    async fn read_history(&self) -> Result<History> {
        let TableListing { reader, branches, .. } = &self.listing;
        let reads: Vec<_> = branches.values().map(|b| self.versions_and_roots(b)).collect();
        let hints: Vec<_> = branches.values().map(|b| versions::earliest_hint(reader, b)).collect();
        let (read, hints) = futures::join!(try_join_all(reads), join_all(hints));
        let mut history = History {
            branches: self.listing.describe_branches(),
            hints: hints.into_iter().flatten().collect(),
            ..History::default()
        };
        for (versions, roots) in read? {
            history.versions.extend(versions);
            history.roots.extend(roots);
        }
        Ok(history)
    }

    async fn shared_history(&self) -> Result<&History> {
        self.history.get_or_try_init(|| self.read_history()).await
    }

    async fn blobs(&self) -> Result<&Vec<Key>> {
        let add = |mut found: Vec<Key>, objects: Vec<Object>| {
            found.extend(objects.into_iter().map(|object| object.key).filter(blobs::is_blob));
            ready(Ok(found))
        };
        let scan = || self.listing.reader.backend.scan(self.listing.folder.clone());
        Ok(self.blobs.get_or_try_init(|| scan().try_fold(Vec::new(), add)).await?)
    }

    /// Has `objects` keep its blob files, if a neighbour's rows may point into them.
    async fn lend_blobs(&self, objects: &mut Objects) {
        let survey = self.warehouse.survey(self.read_at, blobs::SURVEY_SLACK);
        let neighbours = survey.neighbours().await;
        objects.roots.extend(blobs::root(neighbours));
        objects.notes.extend(neighbours.warning());
    }
}

#[async_trait]
impl TableState for PaimonState {
    async fn history(&self) -> Result<History> {
        self.shared_history().await.cloned()
    }

    async fn needs(&self, hidden: &[VersionId]) -> Result<Needs> {
        let branches = &self.listing.branches;
        let reads: Vec<_> = branches.values().map(|branch| self.cursors(branch)).collect();
        let cursors = try_join_all(reads).await?;
        let by_name: BTreeMap<_, _> = branches.keys().zip(branches.values().zip(cursors)).collect();
        let branch_of = |version: &VersionId| by_name.get(version.branch.as_ref()?);

        let is_referenced = |version: &VersionId| {
            let found = branch_of(version).zip(version.id.parse().ok());
            found.is_some_and(|((branch, cursors), id)| cursors.need(branch, id))
        };
        // After a rollback, a snapshot that came back above the head would undo it.
        let is_obsolete = |version: &VersionId| {
            branch_of(version).and_then(|(branch, _)| branch.head()) <= version.id.parse().ok()
        };
        let awaited = by_name.values().flat_map(|(branch, cursors)| {
            let ids = cursors.awaited(branch).rev().take(hidden.len() + 1);
            ids.map(|id| VersionId::new(&branch.name, id))
        });
        Ok(Needs { awaited: awaited.collect(), ..Needs::of(hidden, is_referenced, is_obsolete) })
    }

    async fn references(&self, node: Node<'_>) -> Result<References> {
        if let Node::Manifest(group) = node {
            // Branches share groups, and are partitioned alike.
            let TableListing { reader, folder, branches, .. } = &self.listing;
            return self.groups.references(reader, (folder, &branches[MAIN].schema), group).await;
        }
        if let Node::Root(root) = node
            && blobs::is_the_root(root)
        {
            return Ok(blobs::references(root, &self.listing.folder, self.blobs().await?));
        }
        let Some(opened) = self.listing.open(node).await? else {
            return Ok(References::of_absent(node));
        };
        let mut references = opened.contents.into_references();
        references.as_of = Some(Timestamp::from_unix_millis(opened.snapshot.time_millis));
        if let Node::Version(Version { position: Position::Head, .. }) = node {
            references.notes.extend(opened.branch.expiry_blocker());
        }
        Ok(references)
    }

    async fn list(&self, _with_trash: &[Key]) -> Result<Objects> {
        // Were the objects listed first, a tag or snapshot that is written meanwhile could
        // reference files that seem to be missing.
        let history = self.shared_history().await?;
        let TableListing { reader, folder, .. } = &self.listing;
        let mut rule = OrphanRule::new(self.warehouse.clone(), &self.listing);
        let (mut young, mut blobs) =
            (YoungManifests::new(folder, reader.backend.now()), Vec::new());
        let in_known_folders = |mut objects: Vec<Object>| {
            objects.retain(|object| rule.note(&object.key));
            objects.iter().for_each(|object| young.note(object));
            blobs.extend(objects.iter().map(|it| &it.key).filter(|it| blobs::is_blob(it)).cloned());
            objects
        };
        let pieces = reader.backend.scan(folder.clone());
        let list = ObjectList::gather(pieces.map_ok(in_known_folders)).await?;
        let (pending_commits, ()) = futures::try_join!(
            young.pending_commits(&self.listing, history),
            rule.learn_names(&self.listing, history),
        )?;
        let lodgers = std::mem::take(&mut rule.lodgers);
        let rule = Arc::new(rule);
        let for_folders = rule.clone();
        let mut objects = Objects {
            lodgers,
            pending_commits,
            prune_rule: Box::new(move |folder| for_folders.prunes_below(folder)),
            ..Objects::new(list, move |key| rule.classify(key))
        };
        if !blobs.is_empty() {
            // This saves `references` a listing of its own.
            _ = self.blobs.set(blobs);
            self.lend_blobs(&mut objects).await;
        }
        Ok(objects)
    }

    async fn doubts(&self, orphans: &[Object]) -> Result<Doubts> {
        let rule = OrphanRule::new(self.warehouse.clone(), &self.listing);
        Ok(rule.doubts(orphans, self.read_at).await)
    }

    async fn verify(&self, check: Check<'_>) -> Result<Vec<String>> {
        let site = &self.warehouse.site;
        match check {
            Check::Metadata { kept, by_name } => {
                verify::find_faults(site, &self.listing, kept, by_name).await
            }
            Check::Missing { key, node } => match self.listing.open(node).await? {
                Some(opened) => Ok(vec![verify::describe_missing(&opened, key).await?]),
                None => Ok(Vec::new()),
            },
            Check::Contents(object) => {
                verify::check_contents(&*site.backend, object).await.map(|()| Vec::new())
            }
        }
    }
}
