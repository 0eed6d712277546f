//! Where a catalog's tables lie, for a user who has yet to choose a store.

use std::{collections::BTreeMap, sync::Arc};

use gleaner_format::{Result, locate};
use gleaner_store::{
    Connector, Location, Site, Uri,
    memory::{Memory, Versioning},
};

use crate::{
    catalog::{self, Catalog, CatalogOptions, Entry},
    files::Files,
    names::{METADATA, folder_of},
    tasks::join_buffered,
};

/// The innermost folder that holds all the tables of one bucket, or of one top folder on disk.
pub struct Place {
    /// `None` for the tables that the catalog would not show.
    pub folder: Option<String>,
    pub tables: usize,
    /// False for storage that gleaner cannot open.
    pub can_be_a_store: bool,
}

/// Asks only the catalog, and no storage. The place with the most tables comes first.
pub async fn places(options: CatalogOptions, connector: Connector) -> Result<Vec<Place>> {
    let backend = Arc::new(Memory::new(Versioning::Off));
    let no_store = Site { backend, location: Location::Directory("/".into()), connector };
    let namespaces = options.namespaces.clone();
    let catalog = catalog::open(options, Arc::new(Files::new(no_store))).await?;
    let entries = catalog.list().await?.narrowed_to(&namespaces)?.entries;
    let own = entries.iter().filter(|entry| !entry.is_foreign);
    Ok(group(join_buffered(own.map(|entry| folder(&*catalog, entry))).await))
}

async fn folder(catalog: &dyn Catalog, entry: &Entry) -> Option<String> {
    let Some(file) = &entry.metadata_path else {
        return Some(catalog.load(&entry.id).await.ok()??.metadata.location);
    };
    let folder = folder_of(file);
    Some(folder.strip_suffix(&format!("/{METADATA}")).unwrap_or(folder).into())
}

fn group(folders: Vec<Option<String>>) -> Vec<Place> {
    let mut by_top = BTreeMap::<_, Place>::new();
    for folder in folders {
        let known = folder.as_deref().and_then(|folder| locate(folder).ok()?);
        let folder = known.as_ref().map(Location::to_string).or(folder);
        let top = folder.as_deref().and_then(Uri::parse).map(|uri| match uri.authority {
            "" => uri.path.split('/').take(2).collect(),
            authority => format!("{}://{authority}", uri.scheme),
        });
        let new = Place { folder: folder.clone(), tables: 0, can_be_a_store: known.is_some() };
        let place = by_top.entry(top).or_insert(new);
        place.tables += 1;
        if let Some((common, folder)) = place.folder.as_mut().zip(folder) {
            let shared = common.split('/').zip(folder.split('/')).take_while(|(a, b)| a == b);
            *common = Vec::from_iter(shared.map(|(part, _)| part)).join("/");
        }
    }
    let mut places: Vec<_> = by_top.into_values().collect();
    places.sort_by_key(|place| std::cmp::Reverse(place.tables));
    places
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bucket_has_one_place() {
        let folders =
            ["s3a://b/w/db/t", "s3://b/w/db2/t", "s3://b2/t", "file:/data/t", "hdfs://nn/w/t"];
        let folders = folders.map(|folder| Some(folder.into())).into_iter().chain([None]);
        let places = group(folders.collect());
        let places = places.iter().map(|p| (p.folder.as_deref(), p.tables, p.can_be_a_store));
        assert_eq!(
            Vec::from_iter(places),
            [
                (Some("s3://b/w"), 2, true),
                (None, 1, false),
                (Some("/data/t"), 1, true),
                (Some("hdfs://nn/w/t"), 1, false),
                (Some("s3://b2/t"), 1, true),
            ]
        );
    }
}
