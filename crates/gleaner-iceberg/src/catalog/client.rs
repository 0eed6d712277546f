//! What gleaner asks of every kind of catalog.

use async_trait::async_trait;
use gleaner_format::{Commit, Result};
use tokio_util::sync::CancellationToken;

use super::{entry::TableId, listing::CatalogListing};
use crate::{change::Change, metadata_file::MetadataFile};

#[async_trait]
pub(crate) trait Catalog: Send + Sync {
    async fn list(&self) -> Result<CatalogListing>;

    /// See [`gleaner_format::FormatInfo::is_fenced`].
    fn is_fenced(&self) -> bool {
        false
    }

    /// Tells this catalog from others, and holds no secret. It is complete only after a listing.
    /// `None` if a table cannot leave the catalog and stay in the store.
    fn address(&self) -> Option<String>;

    /// Whether a commit can carry [`Change::restored`].
    fn takes_snapshots_back(&self) -> bool {
        true
    }

    /// What the names of the metadata files end with that gleaner writes for `table` in this catalog.
    /// `None` if gleaner does not choose their names.
    fn signature(&self, _table: &TableId) -> Option<String> {
        None
    }

    /// Never from a cache. `None` if there is no such table.
    async fn load(&self, table: &TableId) -> Result<Option<MetadataFile>>;

    /// As [`Self::load`], even if another system owns the table: what it references must still stay.
    async fn load_neighbour(&self, table: &TableId) -> Result<Option<MetadataFile>> {
        self.load(table).await
    }

    /// The request is never sent twice, so after an error nobody knows whether it has landed, or
    /// will.
    async fn commit(
        &self,
        table: &TableId,
        base: &MetadataFile,
        change: &Change,
        cancel: &CancellationToken,
    ) -> Result<Commit>;

    /// See [`gleaner_format::Committer::try_commit`].
    async fn try_commit(&self, _table: &TableId, _cancel: &CancellationToken) -> Result<bool> {
        Ok(false)
    }
}

/// A server's URL without its password, and without the query, which may hold one.
pub(super) fn address_of(url: &str) -> Option<String> {
    let url = url::Url::parse(url).ok()?;
    let (host, port) = (url.host_str().unwrap_or_default(), url.port().unwrap_or_default());
    Some(format!("{}@{host}:{port}{}", url.username(), url.path().trim_end_matches('/')))
}
