//! One look at the neighbours, of which each part is read when a pass first needs it.

use std::sync::Arc;

use futures::{StreamExt, stream};
use gleaner_format::{Mounts, Result};
use gleaner_store::{Location, Site};
use tokio::{sync::OnceCell, time::Instant};

use crate::{
    external_names::{ExternalNames, ExternalNamesCache},
    neighbours::{Distance, Neighbour, Neighbours},
};

/// Each table's manifests are read many at a time as well.
const TABLES_AT_ONCE: usize = 4;

type NamesCell = OnceCell<Result<Arc<ExternalNames>>>;

pub(crate) struct Survey {
    pub(crate) began: Instant,
    site: Site,
    under_store: Arc<Neighbours>,
    external: Arc<ExternalNamesCache>,
    /// There is a cell for each of the tables.
    found: OnceCell<(Neighbours, Vec<NamesCell>)>,
}

impl Survey {
    pub(crate) fn new(
        site: Site,
        under_store: Arc<Neighbours>,
        external: Arc<ExternalNamesCache>,
    ) -> Self {
        Self { began: Instant::now(), site, under_store, external, found: OnceCell::new() }
    }

    /// Under STORE and outside it.
    pub(crate) async fn neighbours(&self) -> &Neighbours {
        &self.found().await.0
    }

    /// What the tables other than `host` keep at external paths. The neighbours that come with it
    /// count a table whose manifests cannot be read as unread.
    pub(crate) async fn external_names(
        &self,
        host: &Location,
    ) -> (Vec<Arc<ExternalNames>>, Neighbours) {
        let (neighbours, cells) = self.found().await;
        let tables = &neighbours.tables;
        let is_asked = |at: &usize| {
            tables[*at].location != *host && tables[*at].distance != Distance::OtherDatabase
        };
        let read = |at: usize| async move {
            (at, cells[at].get_or_init(|| self.read_names(&tables[at])).await.clone())
        };
        let asked: Vec<_> = (0..tables.len()).filter(is_asked).collect();
        let read: Vec<_> = stream::iter(asked).map(read).buffered(TABLES_AT_ONCE).collect().await;
        let (mut names, mut neighbours) = (Vec::new(), neighbours.clone());
        for (at, read) in read {
            match read {
                Ok(read) => names.extend(Some(read).filter(|read| !read.is_empty())),
                Err(error) => {
                    neighbours.note_unread(&tables[at].location, tables[at].distance, &error)
                }
            }
        }
        (names, neighbours)
    }

    async fn found(&self) -> &(Neighbours, Vec<NamesCell>) {
        let find = || async {
            let found = Neighbours::clone(&self.under_store).with_those_outside(&self.site).await;
            let cells = found.tables.iter().map(|_| OnceCell::new()).collect();
            (found, cells)
        };
        self.found.get_or_init(find).await
    }

    async fn read_names(&self, table: &Neighbour) -> Result<Arc<ExternalNames>> {
        self.external
            .of_table(&*table.backend, &table.location, &table.folder, Mounts::default())
            .await
    }
}
