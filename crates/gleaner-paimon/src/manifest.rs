//! Decodes the three kinds of Avro file. No I/O.

use std::sync::Arc;

use gleaner_avro::{Error, Record};

use crate::slice::JoinedFile;

type Result<T> = std::result::Result<T, Error>;

/// What a manifest's lines are about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Data or changelog files.
    Data,
    Index,
}

/// A line of a manifest list.
pub(crate) struct ListEntry {
    pub(crate) name: Box<str>,
    pub(crate) size: Option<u64>,
    pub(crate) extra_files: Box<[Box<str>]>,
}

/// A line of a manifest or of an index manifest.
pub(crate) struct Entry {
    pub(crate) is_added: bool,
    pub(crate) file: File,
    pub(crate) size: Option<u64>,
    pub(crate) schema_id: Option<i64>,
    /// Of a data file: it has records that delete rows of other files.
    pub(crate) deletes_rows: bool,
    /// Of an index file: its type, and the data files whose deletion vectors it holds.
    pub(crate) index: Option<Box<Index>>,
}

/// All that a DELETE must match. Compaction deletes a name at one level and adds it at another.
#[derive(PartialEq, Eq, Hash)]
#[cfg_attr(test, derive(Default))]
pub(crate) struct File {
    pub(crate) name: Box<str>,
    pub(crate) partition: Box<[u8]>,
    pub(crate) bucket: i64,
    pub(crate) level: Option<i64>,
    /// They lie beside it.
    pub(crate) extra_files: Box<[Box<str>]>,
    pub(crate) embedded_index: Box<[u8]>,
    pub(crate) external_path: Option<Box<str>>,
}

pub(crate) struct Index {
    pub(crate) kind: Box<str>,
    pub(crate) data_files: Box<[Box<str>]>,
}

pub(crate) fn base_name(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

pub(crate) fn list(bytes: &[u8]) -> Result<Arc<[ListEntry]>> {
    read(bytes, |record| {
        let name = record.text("_FILE_NAME")?.into();
        Ok(ListEntry { name, size: size(record)?, extra_files: extra_files(record)? })
    })
}

pub(crate) fn data_entries(bytes: &[u8]) -> Result<Arc<[Entry]>> {
    read(bytes, |record| entry(record, record.record("_FILE")?).map(as_stored))
}

/// The entry of a slice stands for the file that holds it, whose size no entry records.
fn as_stored(mut entry: Entry) -> Entry {
    let file = &mut entry.file;
    if let Some(joined) = JoinedFile::of(&file.name) {
        file.external_path = file.external_path.as_ref().map(|slice| joined.beside(slice).into());
        (file.name, file.bucket, entry.size) = (joined.name.into(), joined.bucket, None);
    }
    entry
}

pub(crate) fn index_entries(bytes: &[u8]) -> Result<Arc<[Entry]>> {
    read(bytes, |record| {
        let vectors = record.records("_DELETIONS_VECTORS_RANGES")?.into_iter();
        let data_files =
            vectors.map(|range| Ok(range.text("f0")?.into())).collect::<Result<_>>()?;
        let index = Index { kind: record.text("_INDEX_TYPE")?.into(), data_files };
        Ok(Entry { index: Some(index.into()), ..entry(record, record)? })
    })
}

fn entry(record: Record<'_>, file: Record<'_>) -> Result<Entry> {
    let is_added = match record.integer("_KIND")? {
        0 => true,
        1 => false,
        _ => return Err(Error::Field("_KIND".into())),
    };
    let identity = File {
        name: file.text("_FILE_NAME")?.into(),
        partition: record.bytes("_PARTITION")?.into(),
        bucket: record.integer("_BUCKET")?,
        level: file.optional_integer("_LEVEL")?,
        extra_files: extra_files(file)?,
        embedded_index: file.bytes("_EMBEDDED_FILE_INDEX")?.into(),
        external_path: file.optional_text("_EXTERNAL_PATH")?.map(Into::into),
    };
    Ok(Entry {
        is_added,
        file: identity,
        size: size(file)?,
        schema_id: file.optional_integer("_SCHEMA_ID")?,
        deletes_rows: matches!(file.optional_integer("_DELETE_ROW_COUNT"), Ok(Some(1..))),
        index: None,
    })
}

fn size(record: Record<'_>) -> Result<Option<u64>> {
    let recorded = record.optional_integer("_FILE_SIZE")?;
    Ok(recorded.and_then(|size| size.try_into().ok()).filter(|size| *size > 0))
}

fn extra_files(record: Record<'_>) -> Result<Box<[Box<str>]>> {
    Ok(record.texts("_EXTRA_FILES")?.into_iter().map(Into::into).collect())
}

fn read<T>(bytes: &[u8], decode: impl Fn(Record<'_>) -> Result<T>) -> Result<Arc<[T]>> {
    let mut lines = Vec::new();
    gleaner_avro::read(
        bytes,
        |_| Ok(()),
        |(), record| decode(record).map(|line| lines.push(line)),
    )?;
    Ok(lines.into())
}
