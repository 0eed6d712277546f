//! One metadata file of a table, both as text and parsed.

use gleaner_format::Result;

use crate::{files::Files, metadata::Metadata, tasks::decode, version_hint::VersionHint};

pub(crate) struct MetadataFile {
    /// As the catalog spells it.
    pub(crate) path: String,
    pub(crate) json: String,
    pub(crate) metadata: Metadata,
    /// The table has no catalog, so writing a numbered file is what commits it.
    pub(crate) is_hadoop: bool,
    /// Only a Hadoop table can have one.
    pub(crate) hint: Option<VersionHint>,
}

impl MetadataFile {
    pub(crate) fn parse(path: String, json: String) -> Result<Self> {
        Ok(Self {
            metadata: Metadata::parse(&path, &json)?,
            path,
            json,
            is_hadoop: false,
            hint: None,
        })
    }

    pub(crate) async fn decode(path: String, json: String) -> Result<Self> {
        decode(path.clone(), json.len(), move || Self::parse(path, json)).await
    }

    /// `None` if the file is absent.
    pub(crate) async fn read(files: &Files, path: &str) -> Result<Option<Self>> {
        let Some(json) = files.json_at(path).await? else { return Ok(None) };
        Self::decode(path.into(), json).await.map(Some)
    }

    /// The paths in the metadata log, oldest first, and then this file's own.
    pub(crate) fn log_and_self(&self) -> impl Iterator<Item = &str> {
        let logged = self.metadata.metadata_log.iter().map(|entry| &entry.metadata_file);
        logged.chain([&self.path]).map(String::as_str)
    }
}
