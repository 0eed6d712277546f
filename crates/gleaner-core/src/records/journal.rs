//! What a window is about to do, written down first.
//!
//! A journal is a list of candidates and not a licence: whoever finds one plans afresh, and
//! deletes only inside a window of their own.

use bytes::Bytes;
use gleaner_store::{Key, Object, Timestamp};
use serde::{Deserialize, Serialize};

use super::{
    document::{Document, from_base64, to_base64},
    shelf::{Access, Shelf, Slot},
};
use crate::{Cause, Result, Safety, VersionId};

pub(super) const FOLDER: &str = "journals";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Journal {
    pub(crate) id: String,
    pub(crate) at: Timestamp,
    pub(crate) safety: Safety,
    /// The settings in force, in words.
    pub(crate) policy: String,
    pub(crate) versions: Vec<SavedVersion>,
    pub(crate) candidates: Vec<Candidates>,
    pub(crate) undo: Option<Undo>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Candidates {
    #[serde(flatten)]
    pub(crate) cause: Cause,
    pub(crate) objects: Vec<Object>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Undo {
    pub(crate) until: Timestamp,
    /// Everything that the hidden versions name. Until then, every process keeps it.
    pub(crate) needs: Vec<Object>,
    /// If a commit hid them: the last metadata file that lists them. It is among `needs`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) metadata: Option<Key>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SavedVersion {
    #[serde(flatten)]
    pub(crate) id: VersionId,
    pub(crate) files: Vec<SavedFile>,
    /// Under `--undo`, what it names, as positions in [`Undo::needs`].
    #[serde(default)]
    pub(crate) needs: Vec<usize>,
    /// Under `--undo`, whether it already lacked something when it was hidden.
    #[serde(default)]
    pub(crate) was_incomplete: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SavedFile {
    #[serde(flatten)]
    pub(crate) object: Object,
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub(crate) contents: Bytes,
}

impl Document for Journal {
    const REMEDY: &str = "Delete the record. Its versions can then no longer be restored, and its \
                          objects go as orphans";

    fn respell(&mut self, respell: impl Fn(&mut Key)) {
        let files = self.versions.iter_mut().flat_map(|version| &mut version.files);
        let candidates = self.candidates.iter_mut().flat_map(|group| &mut group.objects);
        let objects = files.map(|file| &mut file.object).chain(candidates);
        objects.for_each(|object| respell(&mut object.key));
        if let Some(Undo { needs, metadata, .. }) = &mut self.undo {
            needs.iter_mut().map(|object| &mut object.key).chain(metadata).for_each(respell);
        }
    }
}

impl Journal {
    pub(crate) async fn load_all(shelf: &Shelf) -> Result<Vec<Self>> {
        let mut journals = Vec::new();
        for slot in shelf.state(FOLDER, Access::Read).await?.children().await? {
            journals.extend(slot.load().await?.map(|(journal, _)| journal));
        }
        Ok(journals)
    }

    pub(crate) async fn save(&self, shelf: &Shelf) -> Result<()> {
        self.slot(shelf).await?.save(None, self).await
    }

    pub(crate) async fn remove(&self, shelf: &Shelf) -> Result<()> {
        self.slot(shelf).await?.remove().await
    }

    /// The undo period, while it lasts.
    pub(crate) fn undo_at(&self, now: Timestamp) -> Option<&Undo> {
        self.undo.as_ref().filter(|undo| now < undo.until)
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &SavedFile> {
        self.versions.iter().flat_map(|version| &version.files)
    }

    /// All that may go once the versions are hidden for good.
    pub(crate) fn objects(&self) -> impl Iterator<Item = &Object> {
        let candidates = self.candidates.iter().flat_map(|candidates| &candidates.objects);
        candidates.chain(self.undo.iter().flat_map(|undo| &undo.needs))
    }

    async fn slot<'a>(&self, shelf: &'a Shelf) -> Result<Slot<'a>> {
        shelf.state(&format!("{FOLDER}/{}.json", self.id), Access::Write).await
    }
}
