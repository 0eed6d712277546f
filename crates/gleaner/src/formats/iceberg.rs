use std::sync::Arc;

use gleaner_format::{Focus, Format};
use gleaner_iceberg::{CatalogOptions, Iceberg, Place};
use gleaner_store::{Connector, Site};

use crate::{
    config::{PlaceOptions, no_store},
    exit::{Failure, Result},
};

/// How many of a catalog's places an error names.
const MAX_PLACES: usize = 20;

pub(super) async fn open(
    site: &Site,
    place: &PlaceOptions,
    catalog: Option<CatalogOptions>,
    focus: Arc<Focus>,
) -> Result<Arc<dyn Format>> {
    let cleans_metadata = place.clean_metadata == Some(true);
    Ok(Arc::new(Iceberg::new(site.clone(), catalog, cleans_metadata, focus).await?))
}

/// The catalog's settings. They are read before the store is opened, since some are about that.
pub(crate) fn catalog(place: &PlaceOptions) -> Result<Option<CatalogOptions>> {
    let (name, properties) = (place.catalog_name.as_deref(), &place.catalog_property[..]);
    let namespaces = &place.catalog_namespace[..];
    match &place.catalog {
        Some(catalog) => Ok(Some(CatalogOptions::new(catalog, name, namespaces, properties)?)),
        None if name.is_none() && namespaces.is_empty() && properties.is_empty() => Ok(None),
        None => Err(Failure::usage(
            "--catalog-name, --catalog-namespace and --catalog-property need --catalog",
        )),
    }
}

/// The error for a command with no store. It names the places to choose from, if there is a catalog.
/// A catalog can point anywhere, so it never decides by itself where gleaner deletes.
pub(crate) async fn ask_for_a_store(place: &PlaceOptions) -> Failure {
    let catalog = match catalog(place) {
        Ok(Some(catalog)) if !catalog.is_hadoop() => catalog,
        Ok(_) => return no_store(),
        Err(failure) => return failure,
    };
    let in_words = |Place { folder, tables, can_be_a_store }: &Place| {
        let tables = if *tables == 1 { "1 table".into() } else { format!("{tables} tables") };
        match (folder, can_be_a_store) {
            (Some(folder), true) => format!("{folder} ({tables})"),
            (Some(folder), false) => format!("{folder} ({tables}, where gleaner has no access)"),
            (None, _) => format!("an unknown place ({tables} that it would not load)"),
        }
    };
    let hint = match gleaner_iceberg::places(catalog, Connector::default()).await {
        Ok(places) if places.is_empty() => "The catalog lists no table".into(),
        Ok(places) => {
            let mut words: Vec<_> = places.iter().take(MAX_PLACES).map(in_words).collect();
            let more = places.len() - words.len();
            words.extend((more > 0).then(|| format!("{more} more places")));
            format!("The catalog's tables lie in {}", words.join("; "))
        }
        Err(error) => format!("The catalog could not say where its tables lie: {error}"),
    };
    Failure::usage(format!("give a STORE, which is where gleaner may delete. {hint}"))
}
