//! Whose a metadata file is, read from a few of its fields.
//!
//! A table's folder holds metadata files that the table does not list. Most are its own, from a
//! failed commit or from long ago. The others are the only sign of an owner that the catalog does
//! not know.

use std::sync::Arc;

use gleaner_format::{Error, FileCache, Result, file_id};
use gleaner_store::Object;
use serde::Deserialize;

use crate::{
    files::Files,
    metadata::{MetadataLogEntry, or_empty},
    tasks::{decode, join_buffered},
};

/// Enough for 50,000 headers.
const CACHE_BYTES: u64 = 44 << 20;
const USUAL_HEADER_BYTES: usize = 600;

/// A busy table leaves thousands of metadata files to wait as orphans, and each pass asks about all.
pub(crate) struct HeaderCache(FileCache<Arc<Header>>);

pub(crate) enum Header {
    /// The file has gone since it was listed.
    Absent,
    Unreadable,
    View,
    Table(TableHeader),
}

#[derive(Clone)]
pub(crate) struct TableHeader {
    /// In lower case.
    pub(crate) uuid: Option<String>,
    pub(crate) location: String,
    pub(crate) updated_ms: u64,
    /// The file that this one was committed on top of.
    pub(crate) parent: Option<MetadataLogEntry>,
    pub(crate) newest_snapshot: Option<SnapshotHeader>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub(crate) struct SnapshotHeader {
    pub(crate) snapshot_id: i64,
    pub(crate) timestamp_ms: u64,
    pub(crate) manifest_list: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Fields {
    table_uuid: Option<String>,
    view_uuid: Option<String>,
    #[serde(default, deserialize_with = "or_empty")]
    location: String,
    #[serde(default)]
    last_updated_ms: u64,
    #[serde(default, deserialize_with = "or_empty")]
    metadata_log: Vec<MetadataLogEntry>,
    #[serde(default, deserialize_with = "or_empty")]
    snapshots: Vec<SnapshotHeader>,
}

impl Default for HeaderCache {
    fn default() -> Self {
        Self(FileCache::new(CACHE_BYTES))
    }
}

impl HeaderCache {
    pub(crate) async fn read_all<'a>(
        &self,
        files: &Files,
        listed: Vec<&'a Object>,
    ) -> Result<Vec<(&'a Object, Arc<Header>)>> {
        let headers = join_buffered(listed.iter().map(|file| self.read(files, file))).await;
        listed.into_iter().zip(headers).map(|(file, header)| Ok((file, header?))).collect()
    }

    async fn read(&self, files: &Files, file: &Object) -> Result<Arc<Header>> {
        if let Some(header) = self.0.get(&file_id(file)) {
            return Ok(header);
        }
        let header = Arc::new(match files.json(&file.key).await {
            Ok(Some(json)) => {
                decode(&file.key, json.len(), move || Ok(Header::parse(&json))).await?
            }
            Ok(None) => return Ok(Arc::new(Header::Absent)),
            Err(Error::Damaged { .. }) => Header::Unreadable,
            Err(error) => return Err(error),
        });
        self.0.insert(file_id(file), header.clone(), USUAL_HEADER_BYTES);
        Ok(header)
    }
}

impl Header {
    pub(crate) fn parse(json: &str) -> Self {
        match serde_json::from_str(json) {
            Ok(Fields { view_uuid: Some(_), .. }) => Self::View,
            Ok(Fields { table_uuid: None, last_updated_ms: 0, .. }) | Err(_) => Self::Unreadable,
            Ok(mut fields) => Self::Table(TableHeader {
                uuid: fields.table_uuid.as_deref().map(str::to_ascii_lowercase),
                location: fields.location,
                updated_ms: fields.last_updated_ms,
                parent: fields.metadata_log.pop(),
                newest_snapshot: fields.snapshots.into_iter().max_by_key(|s| s.timestamp_ms),
            }),
        }
    }

    /// `None` unless the file belongs to the table with `uuid`.
    pub(crate) fn of_table(&self, uuid: Option<&str>) -> Option<&TableHeader> {
        match self {
            Self::Table(header) if header.uuid.as_deref() == uuid => Some(header),
            _ => None,
        }
    }
}
