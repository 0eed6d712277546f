//! S3 credentials that a catalog hands out, each good for one folder.
//!
//! A client for each folder would mean a pool of connections for each table. So there is one
//! client, and each call names the credentials that it is to sign with, for as long as it runs.
//! A call may outlast one set of keys, so each of its requests asks their provider again.

use std::{collections::HashMap, sync::Arc};

use aws_credential_types::provider::ProvideCredentials;
use parking_lot::RwLock;

use crate::{key::Key, location::Location};

pub(crate) type Keys = Arc<dyn ProvideCredentials>;

tokio::task_local! {
    pub(crate) static IN_USE: Keys;
}

/// The vended credentials of the running call, if it has any.
pub(crate) fn in_use() -> Option<Keys> {
    IN_USE.try_with(Keys::clone).ok()
}

/// Vended credentials, by the URL of their folder.
#[derive(Clone, Default)]
pub(crate) struct Vended {
    by_folder: Arc<RwLock<HashMap<String, Keys>>>,
    latest: Arc<RwLock<Option<Keys>>>,
}

impl Vended {
    pub(crate) fn insert(&self, folder: &Location, credentials: Keys) {
        *self.latest.write() = Some(credentials.clone());
        self.by_folder.write().insert(folder.to_string(), credentials);
    }

    pub(crate) fn contains(&self, folder: &Location) -> bool {
        self.by_folder.read().contains_key(&folder.to_string())
    }

    /// The credentials that came last, for a question about the whole bucket.
    pub(crate) fn latest(&self) -> Option<Keys> {
        self.latest.read().clone()
    }

    /// The credentials of the nearest folder that holds `key`.
    pub(crate) fn find(&self, store: &Location, key: &Key) -> Option<Keys> {
        let by_folder = self.by_folder.read();
        let place = (!by_folder.is_empty()).then(|| store.join(key));
        let mut around = std::iter::successors(place, Location::parent);
        around.find_map(|folder| by_folder.get(&folder.to_string()).cloned())
    }
}

/// Runs `call` with `credentials`, or with the usual ones if there are none.
pub(crate) async fn signed_with<F: Future>(credentials: Option<Keys>, call: F) -> F::Output {
    match credentials {
        Some(credentials) => IN_USE.scope(credentials, call).await,
        None => call.await,
    }
}
