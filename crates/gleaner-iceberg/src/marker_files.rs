//! The few files of a listing that say something about the others.

use std::collections::HashSet;

use futures::TryStreamExt;
use gleaner_format::{ObjectList, Result, has_data_extension, path_hash};
use gleaner_store::{Backend, Key, OWN_FOLDER, Object};

use crate::{
    names::{VERSION_HINT, is_metadata_file},
    sinks,
};

#[derive(Default)]
pub(crate) struct MarkerFiles {
    pub(crate) metadata_files: Vec<Object>,
    pub(crate) pending_manifests: Vec<Key>,
    pub(crate) has_hint: bool,
    /// The hashes of keys. A collision only keeps more.
    present: HashSet<u64>,
    /// Data files may be millions. So `present` has them only if a checksum file may ask for one.
    has_data_checksums: bool,
}

impl MarkerFiles {
    /// Lists `folders`, but for gleaner's own records.
    pub(crate) async fn list(backend: &dyn Backend, folders: &[Key]) -> Result<(Self, ObjectList)> {
        let (mut markers, mut objects) = <(Self, ObjectList)>::default();
        markers.list_more(backend, folders, &mut objects).await?;
        Ok((markers, objects))
    }

    pub(crate) async fn list_more(
        &mut self,
        backend: &dyn Backend,
        folders: &[Key],
        objects: &mut ObjectList,
    ) -> Result<()> {
        for folder in folders {
            let mut pieces = backend.scan(folder.clone());
            while let Some(mut piece) = pieces.try_next().await? {
                piece.retain(|object| {
                    !object.key.as_str().split('/').any(|part| part == OWN_FOLDER)
                });
                piece.iter().for_each(|object| self.add(object));
                objects.extend(piece);
            }
        }
        if self.has_data_checksums && !folders.is_empty() {
            self.present.extend((0..objects.len()).map(|at| path_hash(objects.key(at).as_str())));
        }
        Ok(())
    }

    fn add(&mut self, object: &Object) {
        let name = object.key.name();
        if is_metadata_file(name) {
            self.metadata_files.push(object.clone());
        } else if sinks::is_pending_manifest(name) {
            self.pending_manifests.push(object.key.clone());
        }
        self.has_hint |= name == VERSION_HINT;
        self.has_data_checksums |= subject_of(name).is_some_and(has_data_extension);
        if !has_data_extension(name) {
            self.present.insert(path_hash(object.key.as_str()));
        }
    }

    /// If `key` is one of Hadoop's checksum files, and the file that it covers has gone: that name.
    pub(crate) fn absent_subject_of<'a>(&self, key: &'a Key) -> Option<&'a str> {
        subject_of(key.name()).filter(|subject| self.lacks(&key.parent().join(subject)))
    }

    /// Whether the listing is known not to have `key`.
    pub(crate) fn lacks(&self, key: &Key) -> bool {
        (self.has_data_checksums || !has_data_extension(key.name()))
            && !self.present.contains(&path_hash(key.as_str()))
    }
}

fn subject_of(checksum_file: &str) -> Option<&str> {
    checksum_file.strip_prefix('.')?.strip_suffix(".crc")
}
