//! How a format's tables are found.

use std::sync::Arc;

use async_trait::async_trait;
use gleaner_store::{Key, Listing};

use crate::{
    borrower::{Found, Lenders},
    error::Result,
    process::ProcessHealth,
    table::Table,
};

/// One format in one store. A discovery offers each folder to each format, and then asks those
/// that made a claim for their tables. Its answers may be stale, so nothing is removed on its word.
#[async_trait]
pub trait Format: Send + Sync {
    fn info(&self) -> FormatInfo;

    /// Whether `folder`, which holds `listing`, is this format's. STORE itself is always offered,
    /// with an empty listing if it cannot be listed. Here and in [`Self::borrowers`], the listing is
    /// from [`list_for_search`](crate::list_for_search), and lacks data files.
    async fn claim(&self, folder: &Key, listing: &Listing) -> Result<Claim>;

    /// `claimed` has the folder of each [`Claim::Table`], in the order of keys. Unless
    /// `is_complete`, some folder could not be read, and may hold more.
    async fn tables(&self, claimed: &[TableFolder], is_complete: bool) -> Result<Tables>;

    /// What the tables in `folder` use of the `lenders`, as of now. Whatever looks like a table of
    /// this format counts, collected or not. The answer for STORE itself has a catalog's tables too.
    ///
    /// This is asked before a removal, and again inside the window, so it should read only what has
    /// changed. The default is for a format whose tables use nothing outside their folders.
    async fn borrowers(
        &self,
        _folder: &Key,
        _listing: &Listing,
        _lenders: &Lenders,
    ) -> Result<Found> {
        Ok(Found::default())
    }

    /// Whether a refusal to list `folder` hides no borrower that counts, of any format.
    fn expects_refusal(&self, _folder: &Key) -> bool {
        false
    }
}

#[derive(Clone)]
pub struct FormatInfo {
    pub name: &'static str,
    /// False if a catalog lists every table, so that only STORE itself has to be offered.
    pub needs_walk: bool,
    /// Storage may refuse every key but a table's own, as it does under the credentials that a
    /// catalog hands out.
    pub is_fenced: bool,
    /// Its [`Claim::Folders`] can hold no table of another format, so no borrower is sought there.
    pub owns_its_folders: bool,
    pub shared_homes: Option<SharedHomes>,
    /// Of the database's processes that this format asks.
    pub health: Option<Arc<ProcessHealth>>,
}

/// For a format whose [homes](crate::Home) lie apart from its tables, and so outlive them.
#[derive(Clone)]
pub struct SharedHomes {
    /// Each home in it is named by the [fingerprint](crate::fingerprint) of its table's name.
    pub folder: Key,
    /// The table of a name, though it may have been dropped or have yet to be created.
    pub table: Arc<TableByName>,
}

type TableByName = dyn Fn(&str) -> Result<Arc<dyn Table>> + Send + Sync;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Claim {
    None,
    /// The folder is a table. No later format is asked, and the walk does not go into it.
    Table(TableFolder),
    /// The format is present, and these folders, at any depth below, hold only its files. The walk
    /// leaves them out. Other formats are still asked, about this folder and the rest below it.
    Folders(Vec<Key>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableFolder {
    pub folder: Key,
    /// Which kind of table it is, in the format's own words.
    pub kind: &'static str,
    /// The places outside its folder that it writes to, as it spells them.
    pub external_paths: Vec<String>,
}

#[derive(Default)]
pub struct Tables {
    pub tables: Vec<ListedTable>,
    /// There is a catalog or a nameservice, so this is a store even while it has no table.
    pub has_catalog: bool,
    /// Name prefixes of the tables that the catalog refused to list.
    pub unlisted: Vec<String>,
}

#[derive(Clone)]
pub struct ListedTable {
    pub table: Arc<dyn Table>,
    /// While this stays the same, no head has moved. `None` if the listing cannot tell.
    pub change_token: Option<u64>,
    /// The names of its branches, if the listing shows them.
    pub branches: Option<Vec<String>>,
}

impl FormatInfo {
    /// Of a format whose tables are folders.
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            needs_walk: true,
            is_fenced: false,
            owns_its_folders: false,
            shared_homes: None,
            health: None,
        }
    }
}

impl TableFolder {
    pub fn new(folder: &Key, kind: &'static str) -> Self {
        Self { folder: folder.clone(), kind, external_paths: Vec::new() }
    }
}

impl ListedTable {
    pub fn new(table: Arc<dyn Table>) -> Self {
        Self { table, change_token: None, branches: None }
    }
}
