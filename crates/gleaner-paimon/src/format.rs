//! Which folders are tables, and what they are called.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use async_trait::async_trait;
use gleaner_format::{
    Claim, Format, FormatInfo, Found, Handles, Lenders, ListedTable, Result, TableFolder, Tables,
};
use gleaner_store::{Key, Listing, Location, Site};

use crate::{
    borrower,
    declared::Declared,
    options::NAME,
    table::PaimonTable,
    warehouse::{BORROWS_BLOBS, Warehouse},
};

pub struct Paimon {
    warehouse: Arc<Warehouse>,
    handles: Handles,
}

impl Paimon {
    pub fn new(site: Site) -> Self {
        Self { warehouse: Arc::new(Warehouse::new(site)), handles: Handles::default() }
    }
}

#[async_trait]
impl Format for Paimon {
    fn info(&self) -> FormatInfo {
        FormatInfo::new(NAME)
    }

    async fn claim(&self, folder: &Key, listing: &Listing) -> Result<Claim> {
        let claim = |Declared { external_paths, borrows_blobs }| {
            let kind = if borrows_blobs { BORROWS_BLOBS } else { NAME };
            Claim::Table(TableFolder { external_paths, ..TableFolder::new(folder, kind) })
        };
        let table = self.warehouse.site.location.join(folder);
        Ok(Declared::read(&self.warehouse.reader, &table, folder, listing)
            .await?
            .map_or(Claim::None, claim))
    }

    async fn tables(&self, claimed: &[TableFolder], is_complete: bool) -> Result<Tables> {
        self.warehouse.note_discovery(claimed, is_complete);
        let folders = claimed.iter().map(|table| table.folder.clone()).collect();
        let tables =
            name(&self.warehouse.site.location, folders).into_iter().map(|(name, folder)| {
                ListedTable::new(Arc::new(PaimonTable::new(self.warehouse.clone(), &name, folder)))
            });
        Ok(Tables { tables: self.handles.reuse(tables), ..Tables::default() })
    }

    async fn borrowers(&self, folder: &Key, listing: &Listing, lenders: &Lenders) -> Result<Found> {
        borrower::in_folder(&self.warehouse, folder, listing, lenders).await
    }
}

/// Names each table `database.table`. Where there is no database, or that name is ambiguous, a
/// table goes by its path under STORE.
fn name(store: &Location, folders: Vec<Key>) -> BTreeMap<String, Key> {
    let mut by_name = HashMap::<String, Vec<Key>>::new();
    for folder in folders {
        let table = store.join(&folder);
        let parent = table.parent();
        let name = match parent.as_ref().and_then(|parent| parent.name().strip_suffix(".db")) {
            Some(database) => format!("{database}.{}", table.name()),
            None if folder.as_str().is_empty() => table.name().into(),
            None => folder.to_string(),
        };
        by_name.entry(name).or_default().push(folder);
    }
    let named = by_name.into_iter().flat_map(|(name, folders)| {
        let is_ambiguous = folders.len() > 1;
        let name_of =
            move |folder: &Key| if is_ambiguous { folder.to_string() } else { name.clone() };
        folders.into_iter().map(move |folder| (name_of(&folder), folder))
    });
    named.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_warehouses_with_one_name_in_them_go_by_path() {
        let folders = ["a/db.db/t", "b/db.db/t", "a/db.db/u", "loose"];
        let folders = folders.map(|folder| Key::parse(folder).unwrap()).into();
        let names: Vec<_> = name(&Location::Directory("/w".into()), folders).into_keys().collect();
        assert_eq!(names, ["a/db.db/t", "b/db.db/t", "db.u", "loose"]);
    }
}
