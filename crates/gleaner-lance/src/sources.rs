//! Where to look for the files that a manifest names. No I/O.

use std::{collections::BTreeMap, sync::Arc};

use gleaner_format::{Reference, Search};
use gleaner_store::Key;

use crate::{
    fragments::Group,
    manifest::Manifest,
    names::{DATA, MAIN, branch_folder},
};

/// All that decides which objects a fragment references, besides the fragment itself.
#[derive(Debug)]
pub(crate) struct Sources {
    /// For files with no base. `None` in a clone's manifest, where those are the clone's own.
    pub(crate) own: Option<Source>,
    pub(crate) bases: BTreeMap<u32, Source>,
    /// The `data/` of every branch, or `None` if no data file is expected to have blobs.
    pub(crate) blob_folders: Option<Arc<[Key]>>,
}

/// For the files under one base, or under none.
#[derive(Clone, Debug)]
pub(crate) struct Source {
    pub(crate) branch: Key,
    pub(crate) data: Arc<[Key]>,
    /// A file under a base is kept wherever it lies, in case the base was bound wrongly. File names
    /// are random, so that keeps nothing else.
    pub(crate) search: Search,
    pub(crate) required: bool,
    /// For the report, if any data file lies there.
    pub(crate) note: Option<String>,
}

#[derive(Clone)]
pub(crate) struct BoundGroup {
    pub(crate) group: Group,
    pub(crate) sources: Arc<Sources>,
    /// One that has the group, for errors to name.
    pub(crate) manifest: Arc<Manifest>,
}

impl Source {
    /// For a `branch` of the dataset at `root`.
    pub(crate) fn new(root: &Key, branch: &str, search: Search, required: bool) -> Self {
        let branch = branch_folder(root, branch);
        Self { data: [branch.join(DATA)].into(), branch, search, required, note: None }
    }

    /// For files that are kept if the dataset at `root` has them.
    pub(crate) fn anywhere(root: &Key) -> Self {
        Self::new(root, MAIN, Search::Anywhere, false)
    }

    pub(crate) fn reference(&self, key: &Key) -> Reference {
        let reference = Reference::new(key.name(), [key.parent()].into(), self.search);
        Reference { required: self.required, ..reference }
    }
}
