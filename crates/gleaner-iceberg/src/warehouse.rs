//! What all the Iceberg tables of one store share.

use std::{collections::HashSet, sync::Arc};

use gleaner_format::fingerprint;
use gleaner_store::Key;
use parking_lot::Mutex;

use crate::{
    catalog::Catalog, files::Files, header::HeaderCache, last_use::UseLog,
    neighbours::NeighbourCache,
};

pub(crate) struct Warehouse {
    pub(crate) files: Arc<Files>,
    pub(crate) catalog: Arc<dyn Catalog>,
    /// The namespaces that count, with those nested in them. Empty means all.
    pub(crate) namespaces: Arc<[String]>,
    pub(crate) neighbours: NeighbourCache,
    pub(crate) headers: HeaderCache,
    pub(crate) use_log: UseLog,
    pub(crate) cleans_metadata: bool,
    /// The names of the tables that the next discovery must find afresh. This is no flag on the
    /// handle, since a daemon may go on using a handle that a discovery has replaced by its like.
    pub(crate) outdated: Mutex<HashSet<String>>,
}

impl Warehouse {
    /// See [`gleaner_format::TableInfo::registration`]. It includes the `folder` that holds the
    /// home, so that the records in a copy of that folder do not match.
    pub(crate) fn registration(&self, folder: &Key) -> Option<String> {
        let place = self.files.paths.store().join(folder);
        Some(fingerprint(format!("{}\n{place}", self.catalog.address()?)))
    }
}
