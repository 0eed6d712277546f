//! Copies by Google's JSON API, whose rewrite takes as many requests as an object's size needs.
//! The target does not change before the last of them.

use std::sync::Arc;

use async_trait::async_trait;
use http::{Method, Request, header::CONTENT_LENGTH};
use object_store::{client::HttpClient, path::Path};
use serde::{Deserialize, de::DeserializeOwned};
use url::form_urlencoded;

use super::{google::GoogleSigner, request::send_with_retries};
use crate::{
    action::Action,
    bucket::{
        classes::is_standard,
        client::ObjectClient,
        copier::{Copier, Source, Storage},
        lookup::{Page, Start, look_up},
        paths::{escape, relative},
    },
    error::Result,
    failure::Failure,
    key::Key,
    meter::Operation,
};

/// Each request rewrites a gibibyte at most, so that it ends well within its timeout.
const BYTES_PER_REQUEST: &str = "1073741824";

pub(crate) struct GoogleCopier {
    pub(crate) signer: Arc<GoogleSigner>,
    pub(crate) client: HttpClient,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Resource {
    name: String,
    storage_class: String,
    kms_key_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Resources {
    items: Vec<Resource>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rewrite {
    done: bool,
    rewrite_token: Option<String>,
}

#[async_trait]
impl Copier for GoogleCopier {
    fn lists_encryption(&self) -> bool {
        true
    }

    async fn storage(&self, path: &Path, _: Option<&str>) -> Result<Storage, Failure> {
        let query = [("fields", "storageClass,kmsKeyName")];
        let found: Resource = self.call(Operation::Head, &self.object(path), &query).await?;
        // Drop the key's version, so that a key that was rotated still counts as the same key.
        let key = found.kms_key_name.as_deref().and_then(|n| n.split("/cryptoKeyVersions/").next());
        Ok(Storage { key: key.map(Into::into), class: found.storage_class, algorithm: None })
    }

    async fn copy(
        &self,
        from: &Source<'_>,
        to: &Path,
        like: Option<&Storage>,
    ) -> Result<(), Failure> {
        let path = format!("{}/rewriteTo/{}", self.object(&from.path), self.object(to));
        let (key, mut token) = (like.and_then(|like| like.key.as_deref()), None::<String>);
        loop {
            let mut query = vec![("maxBytesRewrittenPerCall", BYTES_PER_REQUEST)];
            query.extend(key.map(|key| ("destinationKmsKeyName", key)));
            query.extend(token.as_deref().map(|token| ("rewriteToken", token)));
            token = match self.call(Operation::Copy, &path, &query).await? {
                Rewrite { done: true, .. } => return Ok(()),
                Rewrite { rewrite_token: None, .. } => {
                    return Err(Failure::NoAnswer("a copy broke off".into()));
                }
                Rewrite { rewrite_token, .. } => rewrite_token,
            };
        }
    }

    /// Lists through the JSON API, since the XML API's listings name no key, and need not name a class.
    async fn may_be_unusual(&self, bucket: &ObjectClient, keys: &[Key]) -> Result<Vec<bool>> {
        let page = |start: Start| self.page_of_classes(bucket, start.in_bucket(&bucket.prefix));
        // A key that is not worth a listing counts as unusual, so that its copy asks about it.
        let found = look_up(keys, page, |_| std::future::ready(Ok(Some(true)))).await?;
        Ok(found.into_iter().map(|is_unusual| is_unusual.unwrap_or(true)).collect())
    }
}

impl GoogleCopier {
    async fn page_of_classes(
        &self,
        bucket: &ObjectClient,
        start: Start,
    ) -> Result<Option<Page<bool>>> {
        let fields = ("fields", "items(name,storageClass,kmsKeyName),nextPageToken");
        let query = [("prefix", &*start.folder), ("startOffset", &*start.after), fields];
        let path = format!("b/{}/o", self.signer.bucket);
        let listed = self.call::<Resources>(Operation::List, &path, &query).await;
        let entry = |found: Resource| {
            let is_unusual = !is_standard(&found.storage_class) || found.kms_key_name.is_some();
            Some((relative(&bucket.prefix, &found.name)?, is_unusual))
        };
        Ok(bucket.service.unless_refused(Action::List, listed)?.map(|listed| Page {
            entries: listed.items.into_iter().filter_map(entry).collect(),
            is_last: listed.next_page_token.is_none(),
        }))
    }

    fn object(&self, path: &Path) -> String {
        format!("b/{}/o/{}", self.signer.bucket, escape(path).replace('/', "%2F"))
    }

    async fn call<T: DeserializeOwned>(
        &self,
        operation: Operation,
        path: &str,
        query: &[(&str, &str)],
    ) -> Result<T, Failure> {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let request = Request::get(format!("{}/storage/v1/{path}?{query}", self.signer.endpoint));
        let request = match operation {
            Operation::Copy => request.method(Method::POST).header(CONTENT_LENGTH, 0),
            _ => request,
        };
        let request = self.signer.authorized(request.extension(operation)).await?;
        let (_, body) = send_with_retries(&self.client, request).await?;
        serde_json::from_slice(&body).map_err(|_| Failure::NoAnswer("it is not JSON".into()))
    }
}
