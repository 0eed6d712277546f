//! Decodes one manifest file. No I/O.

use std::sync::Arc;

use bytes::Bytes;
use gleaner_format::{Error, Result};
use gleaner_store::{Key, Timestamp};
use prost::Message;

use crate::{
    fragments::Group,
    names::ManifestName,
    proto::{self, Base, DeletionFile, Fragment, Index, IndexSection},
};

pub(crate) const MAGIC: &[u8] = b"LANC";
const TAIL: usize = 16;

/// Lance sets this if any fragment has deleted rows.
const DELETION_FILES: u64 = 1;
/// With this feature, rows name blobs, and compaction adopts a blob wherever it lies.
const MANAGED_BLOBS: u64 = 1 << 14;
/// The features whose files this module can find: bits 0 to 11, 14, 15, 18, 19 and 21.
const KNOWN_FEATURES: u64 = 0xfff | MANAGED_BLOBS | 1 << 15 | 1 << 18 | 1 << 19 | 1 << 21;

/// A blob column's metadata has one of these.
const BLOB_MARKERS: [&[u8]; 2] = [b"lance.blob", b"lance-encoding:blob"];

const STORAGE_STAMP: &str = "omnigraph:internal_schema_version";
const UPGRADE_PENDING: &str = "omnigraph:storage_upgrade_pending";

/// All of a manifest but its fragments. It shares no memory with the file, which can be large.
pub(crate) struct Manifest {
    key: Key,
    pub(crate) summary: Arc<Summary>,
    /// Still encoded.
    indices: Result<Bytes>,
}

/// What a manifest says besides the files that it names.
pub(crate) struct Summary {
    pub(crate) committed: Option<Timestamp>,
    pub(crate) bases: Vec<Base>,
    pub(crate) transaction_file: Option<Box<str>>,
    pub(crate) has_deletions: bool,
    pub(crate) has_blob_column: bool,
    pub(crate) has_managed_blobs: bool,
    /// Its `lance.auto_cleanup.*` settings.
    pub(crate) older_than: Option<String>,
    pub(crate) retain_versions: Option<String>,
    /// OmniGraph's storage format, which only a graph's catalog has.
    pub(crate) storage_stamp: Option<String>,
    pub(crate) upgrade_pending: bool,
    /// Set if it uses a feature whose files gleaner may not find.
    pub(crate) unsupported: Option<Error>,
}

impl Manifest {
    /// Also answers with the fragments, still encoded.
    pub(crate) fn decode(key: &Key, file: &Bytes) -> Result<(Self, Vec<Bytes>)> {
        let torn = |cause| torn(key, cause);
        let (body, tail) = file.split_last_chunk::<TAIL>().ok_or_else(|| torn("too short"))?;
        let offset = tail.first_chunk().filter(|_| tail.ends_with(MAGIC));
        let offset = u64::from_le_bytes(*offset.ok_or_else(|| torn("no LANC at its end"))?);
        let framed = section(body, offset).filter(|span| span.end == body.len());
        let framed = framed.ok_or_else(|| torn("its length and offset do not match its size"))?;
        let message = proto::Manifest::decode(file.slice(framed)).map_err(undecodable(key))?;
        let named = ManifestName::parse(key.name()).map(ManifestName::number);
        if named != Some(message.version) {
            let cause = format!("holds version {}, which is not its name's", message.version);
            return Err(Error::corrupt(key, cause));
        }
        let indices = message.index_offset.map_or(Some(0..0), |offset| section(file, offset));
        let indices = indices.map(|span| Bytes::copy_from_slice(&file[span]));
        let indices = indices.ok_or_else(|| torn("its indices lie past its end"));
        let summary = Arc::new(Summary::of(key, &message));
        Ok((Self { key: key.clone(), summary, indices }, message.fragments))
    }

    /// About how many bytes of memory it takes.
    pub(crate) fn weight(&self) -> usize {
        let texts = self.bases().iter().map(|base| &*base.path).chain(self.transaction_file());
        let indices = self.indices.as_ref().map_or(0, Bytes::len);
        size_of::<(Self, Summary)>() + indices + texts.map(str::len).sum::<usize>()
    }

    pub(crate) fn key(&self) -> &Key {
        &self.key
    }

    pub(crate) fn bases(&self) -> &[Base] {
        &self.summary.bases
    }

    /// The error for a file whose base id is not among [`Self::bases`].
    pub(crate) fn unlisted_base(&self) -> Error {
        Error::corrupt(&self.key, "names a base that it does not list")
    }

    /// Accepts a path that the manifest names only if it stays inside the dataset.
    pub(crate) fn relative_key(&self, path: &str) -> Result<Key> {
        Key::parse(path).map_err(|_| {
            let cause = format!("names {path:?}, which is no path inside the dataset");
            Error::damaged(&self.key, cause, "Restore it")
        })
    }

    pub(crate) fn transaction_file(&self) -> Option<&str> {
        self.summary.transaction_file.as_deref()
    }

    pub(crate) fn check_features(&self) -> Result<()> {
        self.summary.unsupported.clone().map_or(Ok(()), Err)
    }

    /// `group` is one of this manifest's.
    pub(crate) fn fragments(&self, group: &Group) -> Result<Vec<Fragment>> {
        self.check_features()?;
        group.decode().map_err(undecodable(&self.key))
    }

    /// Where a fragment's deleted rows are listed, relative to its dataset's root.
    pub(crate) fn deletions_path(&self, fragment: u64, file: &DeletionFile) -> Result<String> {
        let extension = match file.kind {
            0 => "arrow",
            1 => "bin",
            kind => {
                return Err(unsupported(&self.key, &format!("has a deletion file of type {kind}")));
            }
        };
        Ok(match &*file.path {
            "" => format!("_deletions/{fragment}-{}-{}.{extension}", file.read_version, file.id),
            path => path.into(),
        })
    }

    /// Each index comes with its id, which is the name of its folder.
    pub(crate) fn indices(&self) -> Result<Vec<(String, Index)>> {
        let section =
            IndexSection::decode(self.indices.clone()?).map_err(undecodable(&self.key))?;
        let with_name = |index: Index| {
            let uuid = index.uuid.as_ref().and_then(|id| uuid::Uuid::from_slice(&id.bytes).ok());
            Ok((uuid.ok_or_else(|| torn(&self.key, "an index has no id"))?.to_string(), index))
        };
        section.indices.into_iter().map(with_name).collect()
    }
}

impl Summary {
    fn of(key: &Key, message: &proto::Manifest) -> Self {
        let proto::Manifest { committed, config, schema_metadata, fields, .. } = message;
        let setting = |name: &str| config.get(&format!("lance.auto_cleanup.{name}")).cloned();
        let committed = committed.as_ref().filter(|time| time.seconds > 0);
        let has = |field: &Bytes, mark: &[u8]| field.windows(mark.len()).any(|part| part == mark);
        let features = message.reader_flags | message.writer_flags;
        let unknown = match features & !KNOWN_FEATURES {
            0 => message.fragment_tree.as_ref().map(|_| "keeps its fragments in a tree".into()),
            unknown => Some(format!("sets feature bit {}", unknown.trailing_zeros())),
        };
        Self {
            committed: committed
                .map(|time| Timestamp::from_unix(time.seconds, time.nanos.try_into().unwrap_or(0))),
            bases: message.bases.clone(),
            transaction_file: Some(&*message.transaction_file)
                .filter(|name| !name.is_empty())
                .map(Into::into),
            has_deletions: features & DELETION_FILES != 0,
            has_blob_column: fields.iter().any(|it| BLOB_MARKERS.iter().any(|mark| has(it, mark))),
            has_managed_blobs: features & MANAGED_BLOBS != 0,
            older_than: setting("older_than"),
            retain_versions: setting("retain_versions"),
            storage_stamp: schema_metadata
                .get(STORAGE_STAMP)
                .map(|text| String::from_utf8_lossy(text).into()),
            upgrade_pending: schema_metadata.contains_key(UPGRADE_PENDING),
            unsupported: unknown.map(|what| unsupported(key, &what)),
        }
    }
}

fn unsupported(key: &Key, what: &str) -> Error {
    let cause = format!("{what}, so this gleaner may not find all its files");
    Error::damaged(key, cause, "Upgrade gleaner, or use Lance's own cleanup")
}

/// The bytes of the length-prefixed section at `offset`.
fn section(bytes: &[u8], offset: u64) -> Option<std::ops::Range<usize>> {
    let offset = usize::try_from(offset).ok()?;
    let (length, rest) = bytes.get(offset..)?.split_first_chunk()?;
    let length = rest.get(..usize::try_from(u32::from_le_bytes(*length)).ok()?)?.len();
    Some(offset + 4..offset + 4 + length)
}

fn torn(key: &Key, cause: impl std::fmt::Display) -> Error {
    Error::corrupt(key, format!("is a torn manifest ({cause})"))
}

fn undecodable(key: &Key) -> impl Fn(prost::DecodeError) -> Error {
    move |error| torn(key, error)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::fragments::GroupCache;

    /// Version 3 of a branch with an index and a deletion file, as pylance 15 wrote it.
    const SAMPLE: &[u8] = include_bytes!("../samples/branch.manifest");

    fn decode(bytes: &[u8]) -> Result<(Manifest, Vec<Fragment>)> {
        let (manifest, encoded) =
            Manifest::decode(&Key::root().join("3.manifest"), &Bytes::copy_from_slice(bytes))?;
        let mut fragments = Vec::new();
        for group in GroupCache::new().split(&encoded) {
            fragments.extend(manifest.fragments(&group)?);
        }
        Ok((manifest, fragments))
    }

    #[test]
    fn an_offset_and_a_base_of_zero_are_not_absent() {
        // The sample's indices lie at offset 0.
        let (manifest, fragments) = decode(SAMPLE).unwrap();
        assert_eq!(manifest.indices().unwrap()[0].1.base, Some(0));
        assert_eq!(fragments[0].files[0].base, Some(0));
    }

    #[test]
    fn every_truncation_is_refused() {
        assert!((0..SAMPLE.len()).all(|length| decode(&SAMPLE[..length]).is_err()));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2_000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_changed_byte_is_read_or_is_damage(at in 0..SAMPLE.len(), byte: u8) {
            let mut bytes = SAMPLE.to_vec();
            bytes[at] = byte;
            let read = decode(&bytes).and_then(|(manifest, _)| manifest.indices());
            let is_sound = matches!(read, Ok(_) | Err(Error::Damaged { .. }));
            prop_assert!(is_sound);
        }
    }
}
