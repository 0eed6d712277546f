//! Compare-and-swap by conditional PUT.

use async_trait::async_trait;
use bytes::Bytes;
use object_store::{ObjectStoreExt, PutMode, UpdateVersion};

use super::{
    backend::{Bucket, Provider},
    client::retry_if_disconnected,
    name_limit::retry_if_too_soon,
    s3::versions,
};
use crate::{
    action::Action,
    backend::Backend,
    error::{ErrorKind, Result},
    key::Key,
    records::{MAX_RECORD_BYTES, Record, Records, Revision},
    timeouts::await_removal,
};

#[async_trait]
impl Records for Bucket {
    async fn load(&self, key: &Key) -> Result<Option<Record>> {
        Ok(self.client.get(key, MAX_RECORD_BYTES).await?.map(|(bytes, meta)| {
            let (etag, version) =
                (meta.e_tag.unwrap_or_default(), meta.version.unwrap_or_default());
            Record { bytes, revision: Revision(format!("{etag}\n{version}").into()) }
        }))
    }

    async fn swap(&self, key: &Key, expected: Option<&Revision>, bytes: Bytes) -> Result<bool> {
        let Some(Revision(expected)) = expected else {
            return self.client.put(key, bytes, PutMode::Create).await;
        };
        let expected = String::from_utf8_lossy(expected);
        let mut parts =
            expected.split('\n').map(|part| (!part.is_empty()).then(|| part.to_owned()));
        let (e_tag, version) = (parts.next().flatten(), parts.next().flatten());
        let condition = UpdateVersion { e_tag, version: version.clone() };
        let swapped = self.client.put(key, bytes, PutMode::Update(condition)).await?;
        if let (true, Provider::S3(s3), Some(replaced)) = (swapped, &self.provider, version) {
            versions::remove_replaced(s3, self.client.path(key)?.as_ref(), &replaced).await;
        }
        Ok(swapped)
    }

    async fn remove(&self, key: &Key) -> Result<()> {
        let path = self.client.path(key)?;
        if let Some(s3) = self.with_versions().await? {
            match versions::remove_all(s3, path.as_ref()).await {
                // Object Lock keeps a record's versions too, but a delete marker still hides them.
                Err(error) if error.kind == ErrorKind::Denied => {}
                removed => return removed,
            }
        }
        let send = || async {
            match &self.provider {
                Provider::S3(_) => Ok(self.client.objects.delete(&path).await?),
                Provider::Signed(signed, _) => signed.delete_record(&path).await,
            }
        };
        let delete = Box::pin(retry_if_too_soon(|| retry_if_disconnected(send)));
        let removed = await_removal(&self.client.transport.meter, delete).await;
        self.client.if_present(Action::Delete, key, removed).map(drop)
    }

    async fn keys(&self, folder: &Key) -> Result<Vec<Key>> {
        Ok(self.list_folder(folder).await?.objects.into_iter().map(|object| object.key).collect())
    }
}
