//! What all the tables of one store share.

use std::{sync::Arc, time::Duration};

use gleaner_format::TableFolder;
use gleaner_store::Site;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    declared::Declared,
    external_names::ExternalNamesCache,
    neighbours::{Distance, Neighbour, Neighbours},
    reader::Reader,
    survey::Survey,
};

/// The [kind](TableFolder::kind) of a table whose rows can point into other tables' blob files.
pub(crate) const BORROWS_BLOBS: &str = "paimon with blob references";

pub(crate) struct Warehouse {
    pub(crate) site: Site,
    pub(crate) reader: Reader,
    known: Mutex<Known>,
    pub(crate) external: Arc<ExternalNamesCache>,
}

/// Each discovery brings this up to date, so a table that lives for days sees the latest.
#[derive(Default)]
struct Known {
    claimed: Vec<TableFolder>,
    under_store: Arc<Neighbours>,
    survey: Option<Arc<Survey>>,
}

impl Warehouse {
    pub(crate) fn new(site: Site) -> Self {
        let reader = Reader::new(site.backend.clone());
        let external = Arc::new(ExternalNamesCache::new(&site.location));
        Self { site, reader, known: Mutex::default(), external }
    }

    /// Unless `is_complete`, a table that was not read may keep its files in any other.
    pub(crate) fn note_discovery(&self, claimed: &[TableFolder], is_complete: bool) {
        let mut known = self.known.lock();
        if known.claimed == claimed && known.under_store.is_incomplete != is_complete {
            return;
        }
        let neighbour = |TableFolder { folder, kind, external_paths, .. }: &TableFolder| {
            let (external_paths, borrows_blobs) = (external_paths.clone(), *kind == BORROWS_BLOBS);
            Arc::new(Neighbour {
                location: self.site.location.join(folder),
                backend: self.site.backend.clone(),
                folder: folder.clone(),
                declared: Declared { external_paths, borrows_blobs },
                distance: Distance::UnderStore,
            })
        };
        let tables = claimed.iter().map(neighbour).collect();
        let under_store =
            Arc::new(Neighbours { tables, is_incomplete: !is_complete, unread: vec![] });
        *known = Known { claimed: claimed.into(), under_store, survey: None };
    }

    pub(crate) fn under_store(&self) -> Arc<Neighbours> {
        self.known.lock().under_store.clone()
    }

    /// A survey that began at most `slack` before `asked`. Tables share it, or each one's pass
    /// would read all the others.
    pub(crate) fn survey(&self, asked: Instant, slack: Duration) -> Arc<Survey> {
        let mut known = self.known.lock();
        known.survey.take_if(|survey| survey.began + slack < asked);
        let under_store = known.under_store.clone();
        let begin = || Survey::new(self.site.clone(), under_store, self.external.clone());
        known.survey.get_or_insert_with(|| begin().into()).clone()
    }
}
