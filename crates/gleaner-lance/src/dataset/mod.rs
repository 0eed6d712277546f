//! One Lance dataset as of one listing of its manifests: a plain one, a graph's table or a graph's
//! catalog.

mod branch;
mod refs;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use futures::{Stream, StreamExt, TryStreamExt, future::ready, stream};
use gleaner_format::{Error, Result, refuse_links};
use gleaner_store::{Key, Location, Object};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

pub(crate) use self::{
    branch::{BranchFolder, are_newest, list_heads},
    refs::Refs,
};
use crate::{
    bases::BasePath,
    manifest::Summary,
    names::{
        FILE_FOLDERS, MAIN, ManifestName, NamingScheme, TREE, VERSIONS, branch_folder,
        is_lances_folder, is_write_ahead_log,
    },
    reader::Reader,
    sources::BoundGroup,
};

pub(crate) struct Dataset {
    pub(crate) reader: Arc<Reader>,
    pub(crate) root: Key,
    pub(crate) location: Location,
    pub(crate) role: Role,
    pub(crate) refs: Refs,
    /// Main is always there, if only with no manifest.
    pub(crate) branches: BTreeMap<String, BranchFolder>,
    /// What the listing of `tree/` held besides manifests.
    under_tree: Vec<Object>,
    /// The groups of fragments of the versions that have been opened, by their keys as nodes. They
    /// stay here, so that opening one cannot fail for a manifest that has gone since.
    pub(crate) bound_groups: Mutex<HashMap<Key, BoundGroup>>,
    summaries: OnceCell<Summaries>,
    data_file_names: OnceCell<HashSet<Box<str>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Plain,
    /// A graph's table or catalog, which has no outside bases.
    InGraph,
}

/// What a dataset's manifests say, each by itself and all together.
pub(crate) struct Summaries {
    /// A manifest that has gone since the listing, or that a salvage skips, is absent.
    pub(crate) by_key: HashMap<Key, Arc<Summary>>,
    /// The bases of main's manifests. Main borrows from no branch, so these lie outside.
    pub(crate) main_bases: HashSet<BasePath>,
    pub(crate) has_blob_column: bool,
    pub(crate) has_managed_blobs: bool,
}

impl Dataset {
    pub(crate) async fn open(
        reader: &Arc<Reader>,
        store: &Location,
        root: &Key,
        role: Role,
    ) -> Result<Self> {
        Self::with_refs(Refs::read(reader, root).await?, reader, store, root, role).await
    }

    /// Lists the manifests after `refs` were read. A ref is written after the manifest that it
    /// names, so in the other order a new tag could seem to name a missing version.
    pub(crate) async fn with_refs(
        refs: Refs,
        reader: &Arc<Reader>,
        store: &Location,
        root: &Key,
        role: Role,
    ) -> Result<Self> {
        let (versions, tree, backend) = (root.join(VERSIONS), root.join(TREE), &reader.backend);
        let (of_main, in_tree) = futures::try_join!(backend.list(&versions), backend.list(&tree))?;
        reader.mode.or_skip(refuse_links(&of_main).and(refuse_links(&in_tree)))?;

        let mut listed = BTreeMap::from([(MAIN.to_owned(), of_main.objects)]);
        let mut under_tree = Vec::new();
        for object in in_tree.objects {
            match branch_of_manifest(&tree, &object.key) {
                Some(MAIN) => reader.mode.or_skip(Err(Error::damaged(
                    tree.join(MAIN),
                    "is no valid branch",
                    "Move that folder out of the dataset",
                )))?,
                Some(name) => listed.entry(name.into()).or_default().push(object),
                None => under_tree.push(object),
            }
        }
        Ok(Self { refs, under_tree, ..Self::new(listed, reader, store, root, role)? })
    }

    /// For a dataset that is too damaged to open: main's manifests of one naming scheme, and
    /// nothing else.
    pub(crate) async fn open_main_only(
        reader: &Arc<Reader>,
        store: &Location,
        root: &Key,
    ) -> Result<Self> {
        let mut files = match reader.backend.list(&root.join(VERSIONS)).await.map_err(Into::into) {
            Err(Error::Damaged { .. }) => Vec::new(),
            listed => listed?.objects,
        };
        let scheme = |file: &Object| match ManifestName::parse(file.key.name())? {
            ManifestName::Linear(_, scheme) => Some(scheme),
            _ => None,
        };
        let first = files.iter().find_map(scheme);
        files.retain(|file| scheme(file) == first);
        Self::new([(MAIN.into(), files)].into(), reader, store, root, Role::Plain)
    }

    fn new(
        files_by_branch: BTreeMap<String, Vec<Object>>,
        reader: &Arc<Reader>,
        store: &Location,
        root: &Key,
        role: Role,
    ) -> Result<Self> {
        let sort = |(name, files): (String, _)| {
            BranchFolder::new(branch_folder(root, &name), files).map(|branch| (name, branch))
        };
        Ok(Self {
            reader: reader.clone(),
            root: root.clone(),
            location: store.join(root),
            role,
            refs: Refs::default(),
            branches: files_by_branch.into_iter().map(sort).collect::<Result<_>>()?,
            under_tree: Vec::new(),
            bound_groups: Mutex::default(),
            summaries: OnceCell::new(),
            data_file_names: OnceCell::new(),
        })
    }

    pub(crate) fn main(&self) -> &BranchFolder {
        &self.branches[MAIN]
    }

    pub(crate) fn head_of(&self, branch: &str) -> Option<(u64, &Object)> {
        self.branches.get(branch)?.head()
    }

    /// Lance writes a branch's folder before its ref, and removes it after. So a folder with no ref
    /// may be a branch that is being created.
    pub(crate) fn is_recorded(&self, branch: &str) -> bool {
        branch == MAIN || self.refs.branches.contains_key(branch)
    }

    pub(crate) fn has(&self, branch: &str, number: u64) -> bool {
        self.branches.get(branch).is_some_and(|branch| {
            branch.linear.contains_key(&number) || branch.detached.contains_key(&number)
        })
    }

    /// Whether an absent version fits into the branch as it is now. One above the head, or below
    /// the fork point, is from an earlier dataset or branch of that name.
    pub(crate) fn has_room_for(&self, branch: &str, number: u64) -> bool {
        let first = self.refs.branch(branch).map_or(1, |fork| fork.parent().1);
        self.is_recorded(branch)
            && self.head_of(branch).is_some_and(|(head, _)| (first..head).contains(&number))
    }

    /// The absent versions that branches were forked from. They are no damage, since a branch can
    /// be read without its parent's manifest.
    pub(crate) fn absent_parents(&self) -> impl Iterator<Item = (&str, u64)> {
        let parents = self.refs.branches.values().map(|(fork, _)| fork.parent());
        parents.filter(|(branch, number)| !self.has(branch, *number))
    }

    /// Where a version's manifest is, or would be.
    pub(crate) fn manifest_key(&self, branch: &str, number: u64) -> Key {
        let own = self.branches.get(branch).and_then(|branch| branch.scheme);
        let scheme = own.or(self.main().scheme).unwrap_or(NamingScheme::Descending);
        branch_folder(&self.root, branch).join(VERSIONS).join(scheme.file_name(number))
    }

    /// Every manifest that is a version or may become one, with its branch's name.
    pub(crate) fn manifests(&self) -> impl Iterator<Item = (&str, &Object)> {
        let branches = self.branches.iter();
        branches.flat_map(|(name, branch)| branch.manifests().map(|file| (name.as_str(), file)))
    }

    /// The branch that `key` belongs to, and its path in that branch's folder. Branch names nest,
    /// even as `a/data` in `a`, so the longest name wins.
    pub(crate) fn branch_and_path<'a>(&self, key: &'a Key) -> Option<(&'a str, &'a str)> {
        let path = key.below(&self.root)?;
        let Some(in_tree) = path.strip_prefix(TREE).and_then(|rest| rest.strip_prefix('/')) else {
            return Some((MAIN, path));
        };
        let mut splits =
            in_tree.rmatch_indices('/').map(|(at, _)| (&in_tree[..at], &in_tree[at + 1..]));
        splits.find(|(name, path)| {
            *name != MAIN
                && self.branches.contains_key(*name)
                && path.split_once('/').is_some_and(|(top, _)| is_lances_folder(top))
        })
    }

    /// Reads every manifest, once for all callers.
    pub(crate) async fn summaries(&self) -> Result<&Summaries> {
        let read = || async {
            let files: Vec<_> = self.manifests().map(|(_, file)| file).collect();
            let by_key = self.reader.summaries(&files).await?;
            let of_main = self.main().manifests().filter_map(|file| by_key.get(&file.key));
            let bases = of_main.flat_map(|summary| &summary.bases);
            Ok(Summaries {
                main_bases: bases.map(|base| BasePath::new(&base.path)).collect(),
                has_blob_column: by_key.values().any(|summary| summary.has_blob_column),
                has_managed_blobs: by_key.values().any(|summary| summary.has_managed_blobs),
                by_key,
            })
        };
        self.summaries.get_or_try_init(read).await
    }

    /// Lists the files that manifests can name, and the manifests that were abandoned. Users' own
    /// files in Lance's folders are listed too, since a manifest may name any path.
    pub(crate) fn scan_files(&self) -> impl Stream<Item = Result<Vec<Object>>> {
        let of_main = FILE_FOLDERS.map(|name| self.reader.backend.scan(self.root.join(name)));
        let of_branches = self.under_tree.iter().filter(|object| {
            let top = self.branch_and_path(&object.key).and_then(|(_, path)| path.split_once('/'));
            top.is_some_and(|(top, _)| FILE_FOLDERS.contains(&top))
        });
        let abandoned = self.branches.values().flat_map(|branch| &branch.abandoned);
        let listed_before = of_branches.chain(abandoned).cloned().collect();
        stream::select_all(of_main).err_into().chain(stream::iter([Ok(listed_before)]))
    }

    /// Whether any branch has a data file of this name. Only a branch borrows within its dataset,
    /// so without one the answer is no, and nothing is listed.
    pub(crate) async fn has_data_file(&self, name: &str) -> Result<bool> {
        if self.branches.len() == 1 {
            return Ok(false);
        }
        let list = || async {
            let names = self.scan_files().try_fold(HashSet::new(), |mut names, files| {
                let all = files.iter().map(|file| file.key.name());
                names.extend(all.filter(|name| name.ends_with(".lance")).map(Into::into));
                ready(Ok(names))
            });
            self.reader.mode.or_skip(names.await)
        };
        Ok(self.data_file_names.get_or_try_init(list).await?.contains(name))
    }
}

/// Branch names nest, so a branch is wherever a `_versions` folder is.
fn branch_of_manifest<'a>(tree: &Key, key: &'a Key) -> Option<&'a str> {
    let (folder, _) = key.below(tree)?.rsplit_once('/')?;
    let name = folder.strip_suffix(VERSIONS)?.strip_suffix('/')?;
    // A write-ahead log holds datasets of its own, which no manifest of this one names.
    (!name.split('/').skip(1).any(is_write_ahead_log)).then_some(name)
}
