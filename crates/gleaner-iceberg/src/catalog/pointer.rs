//! Catalogs that hold only the path of each table's metadata file, and leave the file to clients.

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use gleaner_format::{Commit, Error, Result, fingerprint};
use tokio_util::sync::CancellationToken;

use super::{
    client::Catalog,
    entry::{TableId, disambiguate},
    listing::CatalogListing,
};
use crate::{
    change::Change,
    files::Files,
    layout::metadata_folder,
    metadata_file::MetadataFile,
    names::{SIGNATURE_DIGITS, catalog_version, name_of, signed_stem},
    rewrite,
};

#[async_trait]
pub(super) trait PointerStore: Send + Sync {
    async fn list(&self) -> Result<CatalogListing>;

    /// See [`Catalog::address`].
    fn address(&self) -> Option<String>;

    /// Tells the catalog from others at its address.
    fn name(&self) -> &str {
        ""
    }

    async fn get(&self, table: &TableId) -> Result<Option<String>>;

    /// False if the table no longer points at the old file.
    async fn swap(&self, table: &TableId, swap: Swap) -> Result<bool>;

    /// Fails if a swap would not be allowed. It swaps from a path that no table points at.
    async fn try_swap(&self, table: &TableId, cancel: &CancellationToken) -> Result<()> {
        let (old, new) = ("gleaner-doctor".into(), "gleaner-doctor".into());
        self.swap(table, Swap { old, new, cancel: cancel.clone(), ..Swap::default() })
            .await
            .map(drop)
    }
}

/// A step from one metadata file to the next.
#[derive(Default)]
pub(super) struct Swap {
    pub(super) old: String,
    pub(super) new: String,
    /// The table's, which are the same in both files.
    pub(super) properties: HashMap<String, String>,
    /// How many the new file lists.
    pub(super) snapshots: usize,
    /// Ends a wait for the catalog's lock.
    pub(super) cancel: CancellationToken,
}

pub(super) struct PointerCatalog<P> {
    pointers: P,
    files: Arc<Files>,
}

impl<P: PointerStore> PointerCatalog<P> {
    pub(super) fn new(pointers: P, files: Arc<Files>) -> Self {
        Self { pointers, files }
    }

    fn sign(&self, table: &TableId) -> String {
        let (address, table) = (self.pointers.address(), Vec::from_iter(table.parts()).join("\n"));
        let place = format!("{}\n{}\n{table}", address.unwrap_or_default(), self.pointers.name());
        fingerprint(place)[..SIGNATURE_DIGITS].into()
    }
}

#[async_trait]
impl<P: PointerStore> Catalog for PointerCatalog<P> {
    async fn list(&self) -> Result<CatalogListing> {
        let tables = self.pointers.list().await?;
        Ok(CatalogListing { entries: disambiguate(tables.entries), ..tables })
    }

    fn address(&self) -> Option<String> {
        self.pointers.address()
    }

    fn signature(&self, table: &TableId) -> Option<String> {
        Some(self.sign(table))
    }

    async fn load(&self, table: &TableId) -> Result<Option<MetadataFile>> {
        let mut absent = None;
        // A writer may delete the old file as soon as it has committed a new one.
        while let Some(file) = self.pointers.get(table).await? {
            let key = self.files.paths.inside(&file)?;
            if absent.as_ref() == Some(&file) {
                return Err(Error::Missing { key, needed_by: "the catalog".into() });
            }
            match MetadataFile::read(&self.files, &file).await? {
                None => absent = Some(file),
                loaded => return Ok(loaded),
            }
        }
        Ok(None)
    }

    async fn try_commit(&self, table: &TableId, cancel: &CancellationToken) -> Result<bool> {
        self.pointers.try_swap(table, cancel).await.map(|()| true)
    }

    /// Whatever the outcome, the new file stays: if the swap did not land, it is an orphan.
    async fn commit(
        &self,
        table: &TableId,
        base: &MetadataFile,
        change: &Change,
        cancel: &CancellationToken,
    ) -> Result<Commit> {
        let (backend, folder) = (&self.files.backend, metadata_folder(&base.metadata));
        let next = rewrite::next_file(base, change, backend.now())?;
        let number =
            catalog_version(name_of(&base.path)).map_or(0, |number| number.saturating_add(1));
        let file =
            format!("{folder}/{}.{}", signed_stem(number, &self.sign(table)), next.extension);
        // Nobody else has this name. If it exists, the store has retried this very request.
        let key = self.files.paths.inside(&file)?;
        if !backend.create(&key, next.bytes).await? && backend.stat(&key).await?.is_none() {
            return Ok(Commit::Conflict);
        }
        let (old, properties) = (base.path.clone(), base.metadata.properties.clone());
        let swap =
            Swap { old, new: file, properties, snapshots: next.snapshots, cancel: cancel.clone() };
        Ok(match self.pointers.swap(table, swap).await? {
            true => Commit::Landed { lost_refs: Vec::new() },
            false => Commit::Conflict,
        })
    }
}
