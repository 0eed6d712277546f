//! This is where formats are wired in.

mod fluree;
pub(crate) mod iceberg;

use std::sync::Arc;

use gleaner_delta::Delta;
use gleaner_format::{Focus, Format};
use gleaner_iceberg::CatalogOptions;
use gleaner_lance::Lance;
use gleaner_paimon::Paimon;
use gleaner_store::Site;

use crate::{
    config::{self, FORMAT_NAMES, PlaceOptions},
    exit::{Failure, Result},
};

/// The Lance format finds these too.
const GRAPHS: &str = "omnigraph";

pub(crate) struct Formats {
    /// All of them, or the one of `--format`.
    pub(crate) collected: Vec<Arc<dyn Format>>,
    /// A table of any format may borrow from those that are collected.
    pub(crate) all: Vec<Arc<dyn Format>>,
}

/// Sends no request.
pub(crate) async fn open(
    site: &Site,
    place: &PlaceOptions,
    mut catalog: Option<CatalogOptions>,
    focus: &Arc<Focus>,
) -> Result<Formats> {
    if let Some(name) = &place.format {
        refuse_other_formats_settings(name, place)?;
    }
    let chosen = place.format.as_deref().map(|name| if name == GRAPHS { "lance" } else { name });
    // A Fluree ledger borrows nothing, so its keys need not be read for another format's run.
    let is_idle = |name: &str| name == "fluree" && chosen.is_some_and(|chosen| chosen != name);
    let mut all = Vec::new();
    for name in FORMAT_NAMES.into_iter().filter(|name| *name != GRAPHS && !is_idle(name)) {
        all.push(open_one(name, site, place, &mut catalog, focus.clone()).await?);
    }
    let mut collected = all.clone();
    collected.retain(|format| chosen.is_none_or(|name| format.info().name == name));
    if collected.is_empty() {
        return Err(unknown_format());
    }
    Ok(Formats { collected, all })
}

fn unknown_format() -> Failure {
    Failure::usage(format!("--format must be one of {FORMAT_NAMES:?}"))
}

async fn open_one(
    name: &str,
    site: &Site,
    place: &PlaceOptions,
    catalog: &mut Option<CatalogOptions>,
    focus: Arc<Focus>,
) -> Result<Arc<dyn Format>> {
    match name {
        "fluree" => fluree::open(site, place, focus).await,
        "lance" => {
            let clones = place.clone.iter().map(|url| config::location("--clone", url));
            Ok(Arc::new(Lance::new(site.clone(), clones.collect::<Result<_>>()?)))
        }
        "paimon" => Ok(Arc::new(Paimon::new(site.clone()))),
        "delta" => Ok(Arc::new(Delta::new(site.clone()))),
        "iceberg" => iceberg::open(site, place, catalog.take(), focus).await,
        _ => Err(unknown_format()),
    }
}

fn refuse_other_formats_settings(chosen: &str, place: &PlaceOptions) -> Result<()> {
    let settings = [
        (!place.nameservice.is_empty(), "--nameservice", "fluree"),
        (!place.served_by.is_empty(), "--served-by", "fluree"),
        (place.catalog.is_some(), "--catalog", "iceberg"),
    ];
    match settings.into_iter().find(|(is_given, _, format)| *is_given && *format != chosen) {
        None => Ok(()),
        Some((_, flag, format)) => Err(Failure::usage(format!(
            "{flag} is for {format}, and this store is read as {chosen}. Leave one out"
        ))),
    }
}
