//! Which folders are tables, and what they are called.

use std::sync::Arc;

use async_trait::async_trait;
use gleaner_format::{
    Claim, Format, FormatInfo, Found, Handles, Lenders, ListedTable, Result, TableFolder, Tables,
    has_folder,
};
use gleaner_store::{Key, Listing, Location, Site};

use crate::{
    borrower::Borrowers,
    layout::{CHANGE_DATA, LOG, NAME, RANDOM_PREFIX_LENGTH},
    reader::Reader,
    replays::Replays,
    table::DeltaTable,
};

const LANCES_FOLDERS: [&str; 2] = ["_versions", "_transactions"];
const PAIMONS_SCHEMAS: &str = "schema";

pub struct Delta {
    store: Location,
    replays: Arc<Replays>,
    borrowers: Borrowers,
    handles: Handles,
}

impl Delta {
    pub fn new(site: Site) -> Self {
        let replays = Arc::new(Replays::new(Reader::new(site.backend)));
        let (borrowers, handles) = (Borrowers::new(&site.location), Handles::default());
        Self { store: site.location, replays, borrowers, handles }
    }

    /// A migration in place leaves the log behind, and all that was written since looks like orphans.
    async fn is_another_formats(&self, folder: &Key, listing: &Listing) -> Result<bool> {
        if LANCES_FOLDERS.iter().any(|name| has_folder(listing, name)) {
            return Ok(true);
        } else if !has_folder(listing, PAIMONS_SCHEMAS) {
            return Ok(false);
        }
        let schemas =
            self.replays.reader.backend.list_folder(&folder.join(PAIMONS_SCHEMAS)).await?;
        Ok(schemas.objects.iter().any(|file| file.key.name().starts_with("schema-")))
    }
}

#[async_trait]
impl Format for Delta {
    fn info(&self) -> FormatInfo {
        FormatInfo::new(NAME)
    }

    async fn claim(&self, folder: &Key, listing: &Listing) -> Result<Claim> {
        Ok(match has_folder(listing, LOG) && !self.is_another_formats(folder, listing).await? {
            true => Claim::Table(TableFolder::new(folder, NAME)),
            false => Claim::None,
        })
    }

    /// A table goes by its path under STORE, or by STORE's own name if it is that.
    async fn tables(&self, claimed: &[TableFolder], _is_complete: bool) -> Result<Tables> {
        let table = |TableFolder { folder, .. }: &TableFolder| {
            let name = if *folder == Key::root() { self.store.name() } else { folder.as_str() };
            let table = DeltaTable::new(self.replays.clone(), name, &self.store, folder.clone());
            ListedTable::new(Arc::new(table))
        };
        Ok(Tables { tables: self.handles.reuse(claimed.iter().map(table)), ..Tables::default() })
    }

    async fn borrowers(&self, folder: &Key, listing: &Listing, lenders: &Lenders) -> Result<Found> {
        if !has_folder(listing, LOG) {
            return Ok(Found::default());
        }
        let has_only_its_files = |below: &&Key| {
            [LOG, CHANGE_DATA].contains(&below.name()) || below.name().len() == RANDOM_PREFIX_LENGTH
        };
        Ok(Found {
            borrowers: Vec::from_iter(self.borrowers.of(&self.replays, folder, lenders).await?),
            file_folders: listing.folders.iter().filter(has_only_its_files).cloned().collect(),
        })
    }
}
