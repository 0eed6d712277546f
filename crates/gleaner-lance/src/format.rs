//! Claims the folders of datasets and graphs, and names them.

use std::{collections::HashSet, num::NonZeroUsize, sync::Arc, time::Duration};

use async_trait::async_trait;
use gleaner_format::{
    Claim, Defaults, Format, FormatInfo, Found, Handles, Lenders, ListedTable, Result, Table,
    TableFolder, TableInfo, Tables,
};
use gleaner_store::{Key, Listing, Location, Site};

use crate::{
    borrower::BaseSearch,
    context::Context,
    graph::{CatalogCache, Graph},
    kind::{GRAPH_NAME, Kind, NAME},
    plain::PlainDataset,
};

const DEFAULTS: Defaults = Defaults {
    keep: NonZeroUsize::MIN,
    min_age: Duration::from_hours(14 * 24),
    orphan_age: Duration::from_hours(7 * 24),
    undo: Duration::from_hours(3 * 24),
    leased_undo: Duration::from_hours(3 * 24),
};

/// Finds both datasets and graphs.
pub struct Lance {
    context: Arc<Context>,
    catalog_cache: Arc<CatalogCache>,
    bases: BaseSearch,
    handles: Handles,
}

impl Lance {
    /// `clones` are shallow clones outside the store, which keep what they borrow from it.
    pub fn new(site: Site, clones: Vec<Location>) -> Self {
        let context = Arc::new(Context::new(site, clones));
        let (catalog_cache, bases, handles) = Default::default();
        Self { context, catalog_cache, bases, handles }
    }

    /// `None` for a namespace catalog, which is claimed only so that it is left alone.
    fn table(&self, name: &str, claimed: &TableFolder) -> Option<Arc<dyn Table>> {
        let (context, folder) = (self.context.clone(), claimed.folder.clone());
        let info = TableInfo {
            version_files: Some(context.reader.files.clone()),
            ..TableInfo::in_folder(name, claimed.kind, DEFAULTS, &folder)
        };
        match claimed.kind {
            NAME => Some(Arc::new(PlainDataset { info, context, folder })),
            GRAPH_NAME => {
                Some(Arc::new(Graph { info, context, folder, cache: self.catalog_cache.clone() }))
            }
            _ => None,
        }
    }
}

#[async_trait]
impl Format for Lance {
    fn info(&self) -> FormatInfo {
        FormatInfo::new(NAME)
    }

    async fn claim(&self, folder: &Key, listing: &Listing) -> Result<Claim> {
        let kind = Kind::of(&self.context.reader, folder, listing).await?;
        Ok(kind.map_or(Claim::None, |kind| Claim::Table(TableFolder::new(folder, kind.name()))))
    }

    /// A table is named by its path under STORE, or by STORE's own name if it is STORE. The name
    /// leaves out `.lance`, unless another table has that shorter path.
    async fn tables(&self, claimed: &[TableFolder], is_complete: bool) -> Result<Tables> {
        self.context.clones.tolerance.note_discovery(is_complete);
        let paths: HashSet<_> = claimed.iter().map(|table| table.folder.as_str()).collect();
        let tables = claimed.iter().filter_map(|table| {
            let path = match table.folder.as_str() {
                "" => self.context.site.location.name(),
                path => path,
            };
            let short = path.strip_suffix(".lance").filter(|short| !paths.contains(short));
            self.table(short.unwrap_or(path), table)
        });
        Ok(Tables { tables: self.handles.reuse(tables.map(ListedTable::new)), ..Tables::default() })
    }

    async fn borrowers(&self, folder: &Key, listing: &Listing, lenders: &Lenders) -> Result<Found> {
        self.bases.in_folder(&self.context, folder, listing, lenders).await
    }
}
