//! Loads tables. It spares the server the metadata that gleaner has already, and keeps the keys
//! that come with a table fresh.

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Weak},
};

use aws_credential_types::provider::{self, ProvideCredentials, error::CredentialsError};
use gleaner_format::{MetadataCache, Result};
use gleaner_store::Key;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    session::Session,
    vended::{Grant, Settings, StorageCredential},
};
use crate::{files::Files, metadata::or_empty, metadata_file::MetadataFile};

const CACHE_BYTES: u64 = 64 << 20;
const NOT_MODIFIED: u16 = 304;

/// A table is known here by its route, which is its path on the server.
pub(super) struct Loader {
    session: Arc<Session>,
    files: Arc<Files>,
    tagged: MetadataCache<String, Arc<Tagged>>,
    keys: Mutex<HashMap<String, Arc<TableKeys>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct TableResponse<'a> {
    pub(super) metadata_location: String,
    #[serde(borrow)]
    pub(super) metadata: &'a RawValue,
    #[serde(default, deserialize_with = "or_empty")]
    config: Settings,
    #[serde(default, deserialize_with = "or_empty")]
    storage_credentials: Vec<StorageCredential>,
}

/// A metadata file, and the ETag that it came with.
struct Tagged {
    etag: String,
    path: String,
    json: String,
}

struct TableKeys {
    /// Weak, since the loader's store holds these keys.
    loader: Weak<Loader>,
    route: String,
    grant: Mutex<Grant>,
    /// Many requests find the keys due at once, and one renews them.
    renewing: tokio::sync::Mutex<()>,
}

/// What the store asks before each request for a file in `folder`.
struct FolderKeys {
    table: Arc<TableKeys>,
    folder: Key,
}

impl Loader {
    pub(super) fn new(session: Arc<Session>, files: Arc<Files>) -> Arc<Self> {
        let tagged = MetadataCache::new(CACHE_BYTES);
        Arc::new(Self { session, files, tagged, keys: Mutex::default() })
    }

    /// Always asks the server. `None` if there is no such table.
    pub(super) async fn load(self: &Arc<Self>, route: &str) -> Result<Option<MetadataFile>> {
        // A 304 brings no keys, and a server may give one after the last keys have expired.
        let needs_keys = self.keys.lock().get(route).is_some_and(|keys| keys.grant.lock().is_due());
        let known = self.tagged.get(route).filter(|_| !needs_keys);
        let etag = known.as_ref().map(|known| &*known.etag);
        let answer = self.session.get_unless(&format!("{route}?snapshots=all"), etag).await?;
        match (answer.status, known) {
            (404, _) => return Ok(None),
            (NOT_MODIFIED, Some(known)) => {
                let (path, json) = (known.path.clone(), known.json.clone());
                return MetadataFile::decode(path, json).await.map(Some);
            }
            _ => {}
        }
        let TableResponse { metadata_location, metadata, config, storage_credentials } =
            answer.json("load the table")?;
        let file = MetadataFile::decode(metadata_location, metadata.get().into()).await?;
        if self.session.takes_vended_keys
            && let Some(grant) =
                Grant::new(&self.files.paths, &file.metadata, &config, &storage_credentials)?
        {
            self.adopt(route, grant);
        }
        if let Some(etag) = answer.etag.clone() {
            let tagged = Tagged { etag, path: file.path.clone(), json: file.json.clone() };
            self.tagged.insert(route.into(), Arc::new(tagged), file.json.len());
        }
        Ok(Some(file))
    }

    fn adopt(self: &Arc<Self>, route: &str, mut grant: Grant) {
        let folders: Vec<_> = grant.by_folder.keys().cloned().collect();
        let mut keys = self.keys.lock();
        let table = match keys.get(route) {
            Some(table) => {
                // A table that has moved keeps the keys for its old folder while they last.
                let mut held = table.grant.lock();
                for (folder, old) in held.by_folder.drain() {
                    grant.by_folder.entry(folder).or_insert(old);
                }
                *held = grant;
                table.clone()
            }
            None => Arc::new(TableKeys {
                loader: Arc::downgrade(self),
                route: route.into(),
                grant: Mutex::new(grant),
                renewing: tokio::sync::Mutex::default(),
            }),
        };
        for folder in folders {
            let place = self.files.paths.store().join(&folder);
            self.files
                .connector
                .vend(&place, Arc::new(FolderKeys { table: table.clone(), folder }));
        }
        keys.insert(route.into(), table);
    }
}

impl TableKeys {
    /// After a failure the old keys stay in use, since they have half their time left.
    async fn renew(self: Arc<Self>) {
        let _alone = self.renewing.lock().await;
        let is_due = self.grant.lock().is_due();
        let Some(loader) = self.loader.upgrade().filter(|_| is_due) else { return };
        if let Err(error) = loader.load(&self.route).await {
            tracing::warn!(%error, "could not renew the keys that the catalog vends for a table");
        }
        let mut grant = self.grant.lock();
        if grant.is_due() {
            grant.schedule_renewal();
        }
    }
}

impl FolderKeys {
    async fn get(&self) -> provider::Result {
        if self.table.grant.lock().is_due() {
            // On this task, AWS credentials mean these very keys. A request to the catalog may
            // need gleaner's own for its signature, so it gets another task.
            let renewal = tokio::spawn(self.table.clone().renew());
            renewal.await.map_err(CredentialsError::provider_error)?;
        }
        let credentials = self.table.grant.lock().by_folder.get(&self.folder).cloned();
        credentials.ok_or_else(CredentialsError::not_loaded_no_source)
    }
}

impl ProvideCredentials for FolderKeys {
    fn provide_credentials<'a>(&'a self) -> provider::future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        provider::future::ProvideCredentials::new(self.get())
    }
}

impl fmt::Debug for FolderKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the vended keys for {}", self.folder)
    }
}
