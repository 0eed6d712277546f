//! Which folders are datasets or graphs, and what they are called.

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use gleaner_core::{Error, READS_AT_ONCE, Result, has_folder};
use gleaner_store::{Key, Listing, Location};

use crate::{
    Shared,
    graph::TABLE_FOLDERS,
    manifests::Manifests,
    names::{CATALOG, ManifestName, VERSIONS},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Dataset,
    Graph,
    /// LanceDB's catalog of namespaces, which is left alone.
    Namespace,
}

pub(crate) async fn find(shared: &Shared) -> Result<Vec<(Key, Kind)>> {
    let recognise = |folder, listing| async move { recognise(shared, &folder, &listing).await };
    shared.known.walk(&*shared.site.backend, recognise).await
}

pub(crate) async fn find_among(
    shared: &Shared,
    listed: Vec<(Key, Listing)>,
) -> Result<Vec<(Key, Kind)>> {
    let recognise = |(folder, listing)| async move {
        Ok::<_, Error>(recognise(shared, &folder, &listing).await?.map(|kind| (folder, kind)))
    };
    let kinds: Vec<_> =
        stream::iter(listed).map(recognise).buffered(READS_AT_ONCE).try_collect().await?;
    let found: Vec<_> = kinds.into_iter().flatten().collect();
    shared.known.begin_with(&found);
    Ok(found)
}

pub(crate) async fn recognise(
    shared: &Shared,
    folder: &Key,
    listing: &Listing,
) -> Result<Option<Kind>> {
    if has_folder(listing, VERSIONS) {
        return Ok(Some(if folder.name() == CATALOG { Kind::Namespace } else { Kind::Dataset }));
    }
    Ok(is_graph(&shared.manifests, folder, listing).await?.then_some(Kind::Graph))
}

/// A graph is known by its catalog's stamp. Where that cannot be read, whatever is laid out like a
/// graph counts as one, since its tables must not be taken for plain datasets.
pub(crate) async fn is_graph(
    manifests: &Manifests,
    folder: &Key,
    listing: &Listing,
) -> Result<bool> {
    let has_tables = TABLE_FOLDERS.iter().any(|name| has_folder(listing, name));
    let has_schema = listing.objects.iter().any(|file| file.key.name() == "_schema.ir.json");
    if !has_folder(listing, CATALOG) {
        return Ok(has_tables && has_schema);
    }
    let newest = async {
        let listed = manifests.backend.list(&folder.join(CATALOG).join(VERSIONS)).await?.objects;
        let numbered =
            listed.iter().filter_map(|file| match ManifestName::parse(file.key.name())? {
                ManifestName::Linear(number, _) => Some((number, file)),
                _ => None,
            });
        match numbered.max_by_key(|(number, _)| *number) {
            Some((_, file)) => manifests.summary(file).await,
            None => Ok(None),
        }
    };
    match newest.await {
        Ok(Some(summary)) => Ok(summary.stamp.is_some() || (has_tables && has_schema)),
        Ok(None) | Err(Error::Damaged { .. }) => Ok(has_tables),
        Err(error) => Err(error),
    }
}

/// By its path under STORE, or by STORE's own name, without `.lance` unless that would be ambiguous.
pub(crate) fn name(store: &Location, found: Vec<(Key, Kind)>) -> HashMap<String, (Key, Kind)> {
    let paths: HashSet<_> = found.iter().map(|(folder, _)| folder.to_string()).collect();
    let ledgers = found.into_iter().filter(|(_, kind)| *kind != Kind::Namespace);
    let named = ledgers.map(|(folder, kind)| {
        let path = if folder.as_str().is_empty() { store.name() } else { folder.as_str() };
        let short = path.strip_suffix(".lance").filter(|short| !paths.contains(*short));
        (short.unwrap_or(path).to_owned(), (folder.clone(), kind))
    });
    named.collect()
}
