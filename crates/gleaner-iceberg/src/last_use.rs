//! Until when a write could begin under a schema or a partition spec, by the table's metadata log.

use std::sync::Arc;

use gleaner_format::{Kind, LastUse, MetadataCache, Result};
use gleaner_store::Timestamp;

use crate::{
    excerpt::DefinitionKind, files::Files, metadata::MetadataLogEntry, metadata_file::MetadataFile,
    names::name_of,
};

const CACHE_BYTES: u64 = 4 << 20;
const BYTES_PER_ID: usize = 16;

/// The schemas and specs that a metadata file has besides its current ones.
type Inactive = Arc<[(DefinitionKind, i64)]>;

/// By a logged file's path and time. Each pass asks about the same files until the wait is over.
pub(crate) struct UseLog(MetadataCache<(String, u64), Inactive>);

impl Default for UseLog {
    fn default() -> Self {
        Self(MetadataCache::new(CACHE_BYTES))
    }
}

impl UseLog {
    /// A definition that was never current counts as in use until it was added.
    pub(crate) async fn last_use(
        &self,
        files: &Files,
        current: &MetadataFile,
        definition: (DefinitionKind, i64),
    ) -> Result<LastUse> {
        let mut since = Timestamp::from_unix_millis(current.metadata.last_updated_ms);
        let mut unused_in = vec![name_of(&current.path).into()];
        for entry in current.metadata.metadata_log.iter().rev() {
            let Some(inactive) = self.inactive_in(files, entry).await? else { break };
            if !inactive.contains(&definition) {
                return Ok(LastUse::At(since));
            }
            since = Timestamp::from_unix_millis(entry.timestamp_ms);
            unused_in.push(name_of(&entry.metadata_file).into());
        }
        Ok(LastUse::Before { start: since, files: unused_in })
    }

    /// `None` if the file is absent or cannot be read.
    async fn inactive_in(
        &self,
        files: &Files,
        entry: &MetadataLogEntry,
    ) -> Result<Option<Inactive>> {
        let id = (entry.metadata_file.clone(), entry.timestamp_ms);
        if let Some(inactive) = self.0.get(&id) {
            return Ok(Some(inactive));
        }
        let metadata = match MetadataFile::read(files, &entry.metadata_file).await {
            Ok(Some(file)) => file.metadata,
            Err(error) if error.kind() == Kind::Retry => return Err(error),
            Ok(None) | Err(_) => return Ok(None),
        };
        let schemas = metadata.schemas.iter().map(|schema| schema.schema_id);
        let schemas = schemas.filter(|id| *id != metadata.current_schema_id).flatten();
        let specs = metadata.partition_specs.iter().map(|spec| spec.spec_id);
        let specs = specs.filter(|id| *id != metadata.default_spec_id).flatten();
        let inactive: Inactive = (schemas.map(|id| (DefinitionKind::Schema, id)))
            .chain(specs.map(|id| (DefinitionKind::Spec, id)))
            .collect();
        self.0.insert(id, inactive.clone(), inactive.len() * BYTES_PER_ID);
        Ok(Some(inactive))
    }
}
