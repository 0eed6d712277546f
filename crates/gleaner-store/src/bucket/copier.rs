//! What each cloud has to provide so that its server copies an object.

use async_trait::async_trait;
use object_store::path::Path;

use super::client::ObjectClient;
use crate::{action::Action, error::Result, failure::Failure, key::Key};

/// S3's name for encryption with a key of its own, which it now applies to every write.
pub(super) const S3_MANAGED: &str = "AES256";

pub(crate) struct Source<'a> {
    pub(super) path: Path,
    pub(super) version: Option<&'a str>,
    pub(super) size: u64,
}

impl Source<'_> {
    pub(super) fn action(&self) -> Action {
        if self.version.is_some() { Action::CopyVersion } else { Action::Copy }
    }
}

/// How an object is stored.
#[derive(Default)]
pub(crate) struct Storage {
    pub(super) class: String,
    /// The KMS key or encryption scope, or else [`S3_MANAGED`].
    pub(super) key: Option<String>,
    /// On S3, the kind of encryption.
    pub(super) algorithm: Option<String>,
}

#[async_trait]
pub(crate) trait Copier: Send + Sync {
    async fn storage(&self, path: &Path, version: Option<&str>) -> Result<Storage, Failure>;

    /// Returns once the copy is complete. With `like`, the copy gets that encryption key if the
    /// cloud can set one.
    async fn copy(
        &self,
        from: &Source<'_>,
        to: &Path,
        like: Option<&Storage>,
    ) -> Result<(), Failure>;

    /// Whether [`Self::may_be_unusual`] knows about encryption too.
    fn lists_encryption(&self) -> bool;

    /// Whether each of `keys` may be outside the standard class, or is listed with an encryption key.
    async fn may_be_unusual(&self, client: &ObjectClient, keys: &[Key]) -> Result<Vec<bool>> {
        let is_noted = |key| client.transport.unusual.may_hold(client.prefix.join(key).as_str());
        Ok(keys.iter().map(is_noted).collect())
    }
}
