//! The files that a dataset's manifests can name.

use std::collections::HashSet;

use futures::{TryStreamExt, future::try_join_all};
use gleaner_core::{Error, Orphan, Reason, Result};
use gleaner_store::{Key, Object};

use super::Dataset;
use crate::{
    manifest::MAGIC,
    names::{DATA, DELETIONS, FileKind, INDICES, MAIN, TRANSACTIONS, TREE, is_lances_folder},
};

const FOLDERS: [&str; 4] = [DATA, DELETIONS, INDICES, TRANSACTIONS];
/// Larger files are only looked for: reading terabytes to see their last bytes would prove little.
const LARGEST_CHECKED: u64 = 256 << 20;

/// What the listing showed, where that saves work or settles a doubt.
pub(super) struct Contents {
    pub(super) has_blobs: bool,
    /// Only of a dataset with branches.
    pub(super) data_names: HashSet<Box<str>>,
}

impl Dataset {
    /// Users' own files in Lance's folders are listed too, since a manifest may name any path.
    pub(crate) async fn files_of_main(&self) -> Result<Vec<Object>> {
        let list = |name| self.manifests.backend.scan(self.root.join(name)).try_concat();
        Ok(try_join_all(FOLDERS.map(list)).await?.into_iter().flatten().collect())
    }

    /// Where blobs are managed, here or by a borrower, only rows can tell which are live, so every
    /// blob is left out.
    pub(crate) async fn objects(
        &self,
        files_of_main: Vec<Object>,
        borrower_manages_blobs: bool,
    ) -> Result<Vec<Object>> {
        let manifests: Vec<_> = self.all_manifests().map(|(_, file)| file).collect();
        let mut summaries = self.manifests.summaries(&manifests).await?.into_iter().flatten();
        let spare_blobs = borrower_manages_blobs || summaries.any(|read| read.has_managed_blobs);
        let is_in_a_folder = |object: &&Object| {
            let top = self.place_of(&object.key).and_then(|(_, path)| path.split_once('/'));
            top.is_some_and(|(top, _)| FOLDERS.contains(&top))
        };
        let of_branches = self.under_tree.iter().filter(is_in_a_folder);
        let unfinished = self.lineages.values().flat_map(|lineage| &lineage.unfinished);
        let mut objects = files_of_main;
        objects.extend(of_branches.chain(unfinished).cloned());
        let is_blob = |object: &Object| object.key.name().ends_with(".blob");
        objects.retain(|object| !(spare_blobs && is_blob(object)));

        let is_data = |name: &&str| self.lineages.len() > 1 && name.ends_with(".lance");
        let names = objects.iter().map(|object| object.key.name()).filter(is_data);
        let contents = Contents {
            has_blobs: objects.iter().any(is_blob),
            data_names: names.map(Into::into).collect(),
        };
        self.contents.get_or_init(|| contents);
        Ok(objects)
    }

    pub(crate) fn as_orphan(&self, key: &Key) -> Orphan {
        let Some((lineage, path)) = self.place_of(key) else {
            return Orphan::Stays(Reason::UnknownKind);
        };
        match FileKind::of(path) {
            None => Orphan::Stays(Reason::UnknownKind),
            Some(_) if !self.is_recorded(lineage) => Orphan::Stays(Reason::NoRecord),
            Some(FileKind::OfIndex(id)) => {
                Orphan::With(self.folder_of(lineage).join(INDICES).join(id))
            }
            Some(FileKind::Blob) => Orphan::With(key.parent()),
            Some(FileKind::Single) => Orphan::Alone,
        }
    }

    /// Lance's files have no checksum, so this checks what can be: that a data file is not cut short.
    pub(crate) async fn check(&self, object: &Object) -> Result<()> {
        if !object.key.name().ends_with(".lance") || object.stamp.size > LARGEST_CHECKED {
            return Ok(());
        }
        match self.manifests.backend.read(&object.key, u64::MAX).await? {
            Some(blob) if !blob.bytes.ends_with(MAGIC) => {
                Err(Error::damaged(&object.key, "does not end as a Lance file does. Restore it"))
            }
            _ => Ok(()),
        }
    }

    /// The lineage that `key` belongs to, and its path there. Names nest, even as `a/data` in `a`.
    fn place_of<'a>(&self, key: &'a Key) -> Option<(&'a str, &'a str)> {
        let path = key.below(&self.root)?;
        let Some(in_tree) = path.strip_prefix(TREE).and_then(|rest| rest.strip_prefix('/')) else {
            return Some((MAIN, path));
        };
        let mut splits =
            in_tree.rmatch_indices('/').map(|(at, _)| (&in_tree[..at], &in_tree[at + 1..]));
        let is_in_a_folder =
            |path: &str| path.split_once('/').is_some_and(|(top, _)| is_lances_folder(top));
        splits.find(|(name, path)| {
            *name != MAIN && self.lineages.contains_key(*name) && is_in_a_folder(path)
        })
    }
}
