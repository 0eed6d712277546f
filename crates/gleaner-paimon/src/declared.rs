//! What a table's schemas say about files outside its folder.

use futures::{StreamExt, stream};
use gleaner_format::{Error, READS_AT_ONCE, Result, has_folder};
use gleaner_store::{ErrorKind, Key, Listing, Location, Object};

use crate::{
    external::resolve,
    layout::{BRANCH, SCHEMA, numbered},
    reader::Reader,
};

/// Old schemas count, since their files and rows stay as they were written.
#[derive(Default)]
pub(crate) struct Declared {
    /// The places outside the table that it has sent files to.
    pub(crate) external_paths: Vec<String>,
    /// Its rows can point into any table's blob files.
    pub(crate) borrows_blobs: bool,
}

impl Declared {
    /// Of the table in `folder`, which lies at `table` and holds `listing`. `None` if it is no table.
    pub(crate) async fn read(
        reader: &Reader,
        table: &Location,
        folder: &Key,
        listing: &Listing,
    ) -> Result<Option<Self>> {
        let Some(schemas) = schemas(reader, folder, listing).await? else { return Ok(None) };
        let read = stream::iter(0..schemas.len()).map(|at| reader.schema(&schemas[at]));
        let (mut paths, mut borrows_blobs) = (Vec::new(), false);
        for schema in read.buffered(READS_AT_ONCE).collect::<Vec<_>>().await {
            let schema = match schema {
                Ok(Some(schema)) => schema,
                Ok(None) | Err(Error::Damaged { .. }) => continue,
                Err(error) => return Err(error),
            };
            paths.extend(schema.options.external_paths());
            paths.extend(schema.options.stray_data_folder().map(|folder| resolve(table, folder)));
            borrows_blobs |= schema.options.borrows_blobs();
        }
        paths.dedup();
        Ok(Some(Self { external_paths: paths, borrows_blobs }))
    }
}

/// The schemas of main and of every branch, or `None` if the folder is no table.
async fn schemas(reader: &Reader, folder: &Key, listing: &Listing) -> Result<Option<Vec<Object>>> {
    if !has_folder(listing, SCHEMA) {
        return Ok(None);
    }
    let is_a_schema = |file: &Object| numbered(file.key.name(), SCHEMA).is_some();
    let mut schemas = Vec::new();
    match reader.backend.list_folder(&folder.join(SCHEMA)).await {
        // The folder is a symbolic link, which the table's own pass refuses by name.
        Err(error) if error.kind == ErrorKind::Malformed => {}
        listed => {
            schemas.extend(listed?.objects.into_iter().filter(is_a_schema));
            if schemas.is_empty() {
                return Ok(None);
            }
        }
    }
    if has_folder(listing, BRANCH) {
        let files = reader.backend.list_current(&folder.join(BRANCH)).await?.objects;
        schemas.extend(files.into_iter().filter(is_a_schema));
    }
    Ok(Some(schemas))
}
