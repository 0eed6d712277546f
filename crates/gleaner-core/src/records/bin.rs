//! A bin: one slice's versions and objects, written down before any of them is removed.
//!
//! A bin lists candidates and is no licence. Some never leave and some come back, so whoever reads
//! one looks at the store to see where they are.

use std::time::Duration;

use bytes::Bytes;
use gleaner_format::{Result, VersionId, fingerprint};
use gleaner_store::{Backend, Key, Object, Timestamp};
use serde::{Deserialize, Serialize};

use super::{
    envelope::{Document, from_base64, to_base64},
    location::{Access, BINS, RecordKey, RecordStore},
};
use crate::report::Safety;

/// A log's entry can be huge. Its start has times and random names enough to tell it by.
const FINGERPRINTED_BYTES: u64 = 64 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Bin {
    pub(crate) id: String,
    pub(crate) at: Timestamp,
    pub(crate) safety: Safety,
    /// The settings in force, in words.
    pub(crate) policy: String,
    #[serde(default)]
    pub(crate) keeping: Keeping,
    /// How long it stays, from the end of its removal.
    #[serde(default)]
    pub(crate) period: Duration,
    /// In place of `period`, for what was removed before this record was made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) until: Option<Timestamp>,
    /// Oldest first.
    pub(crate) versions: Vec<SavedVersion>,
    pub(crate) candidates: Vec<Candidates>,
    /// If a commit hid the versions: the last metadata file that lists them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) metadata: Option<Key>,
    /// What that file said of them, since the database may delete it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) excerpt: Option<String>,
    /// No slice made it. It lists files that were found in the trash with no record, or copies
    /// that were made in doubt. Some may be versions' own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_adopted: bool,
    /// Its candidates are entries of a log, in the order in which they went.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_of_a_log: bool,
    /// If some candidates lay in a log's folder: the entry that followed them. A table that is made
    /// anew uses the same names, so only the contents tell whether the log is still theirs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) log_successor: Option<Successor>,
    /// The home whose trash holds its files, if the table has moved since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) earlier_home: Option<Key>,
    /// Only in format version 1. Reading turns it into the fields above.
    #[serde(default, skip_serializing)]
    undo: Option<UndoV1>,
}

/// Where a bin's objects are once they have been removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Keeping {
    /// Nowhere: the undo period is zero.
    #[default]
    Deleted,
    /// In the trash folder, by a rename or a copy.
    Moved,
    /// Under a delete marker.
    Marked,
    /// Where they were.
    InPlace,
    /// In the folder of format version 1's safety copies.
    Aside,
}

/// Why an object may go.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "cause", rename_all = "kebab-case")]
pub enum Cause {
    /// It is, or was last named by, this expired version.
    Expired {
        version: VersionId,
    },
    /// A version named it that has since been hidden, or dropped with its branch.
    Disowned,
    Orphan,
    SafetyCopy,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Candidates {
    #[serde(flatten)]
    pub(crate) cause: Cause,
    pub(crate) objects: Vec<Object>,
    /// These cannot be kept as the rest of the bin is, and stay where they are.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) in_place: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SavedVersion {
    #[serde(flatten)]
    pub(crate) id: VersionId,
    pub(crate) files: Vec<SavedFile>,
    /// Where versions must be contiguous: the one that followed it. Ids are used again after a
    /// rollback, so only the contents tell whether it still would.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) successor: Option<Successor>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Successor {
    pub(crate) key: Key,
    pub(crate) fingerprint: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SavedFile {
    #[serde(flatten)]
    pub(crate) object: Object,
    /// Only if the file is deleted outright. It cannot stay in place, or its version would be visible.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub(crate) contents: Option<Bytes>,
}

/// An undo period in format version 1: versions were hidden, and all that they referenced was left
/// in place.
#[derive(Clone, Debug, Deserialize)]
struct UndoV1 {
    until: Timestamp,
    needs: Vec<Object>,
    metadata: Option<Key>,
}

/// One object or version's file of a bin.
#[derive(Clone)]
pub(crate) struct Item<'a> {
    pub(crate) object: &'a Object,
    pub(crate) keeping: Keeping,
    pub(crate) cause: Cause,
    pub(crate) is_version_file: bool,
    pub(crate) earlier_home: Option<&'a Key>,
}

impl Document for Bin {
    const FORMAT_VERSION: u32 = 2;
    const REMEDY: &str = "Delete the record. What it lists then stays for another undo period, \
                          and `restore` no longer brings back its versions";

    fn migrate(&mut self) {
        if let Some(UndoV1 { until, needs, metadata }) = self.undo.take() {
            (self.until, self.metadata) = (Some(until), metadata);
            self.candidates.push(Candidates {
                cause: Cause::Disowned,
                objects: needs,
                in_place: true,
            });
        }
    }

    fn rebase_keys(&mut self, rebase: impl Fn(&mut Key)) {
        for SavedVersion { files, successor, .. } in &mut self.versions {
            files.iter_mut().for_each(|file| rebase(&mut file.object.key));
            successor.iter_mut().for_each(|successor| rebase(&mut successor.key));
        }
        let objects = self.candidates.iter_mut().flat_map(|group| &mut group.objects);
        let others = self.metadata.iter_mut().chain(&mut self.earlier_home);
        let successor = self.log_successor.iter_mut().map(|successor| &mut successor.key);
        objects.map(|object| &mut object.key).chain(others).chain(successor).for_each(rebase);
    }
}

impl Successor {
    /// A log's entry as it is now. `None` if it is absent.
    pub(crate) async fn in_log(backend: &dyn Backend, key: &Key) -> Result<Option<Self>> {
        let start = backend.read_range(key, 0..FINGERPRINTED_BYTES).await?;
        Ok(start.map(|start| Self { key: key.clone(), fingerprint: fingerprint(start.bytes) }))
    }
}

impl Bin {
    /// With nothing in it yet.
    pub(crate) fn new(id: String, at: Timestamp, safety: Safety, policy: String) -> Self {
        Self {
            id,
            at,
            safety,
            policy,
            keeping: Keeping::Deleted,
            period: Duration::ZERO,
            until: None,
            versions: Vec::new(),
            candidates: Vec::new(),
            metadata: None,
            excerpt: None,
            is_adopted: false,
            is_of_a_log: false,
            log_successor: None,
            earlier_home: None,
            undo: None,
        }
    }

    pub(crate) async fn ids(records: &RecordStore) -> Result<Vec<String>> {
        let records = records.state(BINS, Access::Read).await?.children().await?;
        Ok(records
            .iter()
            .map(|record| record.key.name().trim_end_matches(".json").into())
            .collect())
    }

    pub(crate) async fn load(records: &RecordStore, id: &str) -> Result<Option<Self>> {
        let found = record(records, id, Access::Read).await?.load::<Self>().await?;
        // Its name says which it is, even if somebody has copied the record.
        Ok(found.map(|(bin, _)| Self { id: id.into(), ..bin }))
    }

    pub(crate) async fn save(&self, records: &RecordStore) -> Result<()> {
        record(records, &self.id, Access::Write).await?.save(None, self).await
    }

    /// Only the pass that made the bin may change it, and only before the index lists it. Other
    /// processes may cache it from then on.
    pub(crate) async fn save_again(&self, records: &RecordStore) -> Result<()> {
        let record = record(records, &self.id, Access::Write).await?;
        let revision = record.records.load(&record.key).await?.map(|stored| stored.revision);
        record.save(revision.as_ref(), self).await
    }

    pub(crate) async fn remove(records: &RecordStore, id: &str) -> Result<()> {
        record(records, id, Access::Write).await?.remove().await
    }

    /// Whether it only covers a crash, and is dropped as soon as its slice is done.
    pub(crate) fn is_transient(&self) -> bool {
        self.keeping == Keeping::Deleted && self.until.is_none()
    }

    pub(crate) fn keeping_of(&self, file: &SavedFile) -> Keeping {
        if file.contents.is_some() { Keeping::Deleted } else { self.keeping }
    }

    /// The versions' files, and then the objects.
    pub(crate) fn items(&self) -> impl Iterator<Item = Item<'_>> {
        let files = self.versions.iter().flat_map(move |version| {
            version.files.iter().map(move |file| Item {
                object: &file.object,
                keeping: self.keeping_of(file),
                cause: Cause::Expired { version: version.id.clone() },
                is_version_file: true,
                earlier_home: self.earlier_home.as_ref(),
            })
        });
        let objects = self.candidates.iter().flat_map(move |group| {
            group.objects.iter().map(move |object| Item {
                object,
                keeping: if group.in_place { Keeping::InPlace } else { self.keeping },
                cause: group.cause.clone(),
                is_version_file: false,
                earlier_home: self.earlier_home.as_ref(),
            })
        });
        files.chain(objects)
    }

    pub(crate) fn leave_in_place(&mut self, stays: impl Fn(&Key) -> bool) {
        let mut staying = Vec::new();
        for group in self.candidates.iter_mut().filter(|group| !group.in_place) {
            let objects = group.objects.extract_if(.., |object| stays(&object.key)).collect();
            staying.push(Candidates { cause: group.cause.clone(), objects, in_place: true });
        }
        self.candidates.extend(staying);
        self.candidates.retain(|group| !group.objects.is_empty());
    }
}

async fn record<'a>(records: &'a RecordStore, id: &str, access: Access) -> Result<RecordKey<'a>> {
    records.state(&format!("{BINS}/{id}.json"), access).await
}
