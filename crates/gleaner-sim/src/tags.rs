//! Fluree has no tags, and other formats do. This adds one, so that the core's handling of a
//! version that gains a reference is simulated too.

use std::sync::Arc;

use async_trait::async_trait;
use gleaner_core::{
    Branch, Discovered, Error, Format, Ledger, ObjectList, References, Result, Traits, Version,
    VersionId, View,
};
use gleaner_fluree::Fluree;
use gleaner_store::{Backend, Key, Object};

use crate::database::{TAG, key};

pub(crate) struct Tagged<T> {
    inner: T,
    backend: Arc<dyn Backend>,
}

struct TaggedView {
    inner: Arc<dyn View>,
    /// The version, and the key of its root.
    tag: Option<(VersionId, Key)>,
}

impl<T> Tagged<T> {
    pub(crate) fn new(inner: T, backend: Arc<dyn Backend>) -> Self {
        Self { inner, backend }
    }
}

#[async_trait]
impl Format for Tagged<Fluree> {
    fn name(&self) -> &'static str {
        self.inner.name()
    }

    async fn is_present(&self) -> Result<bool> {
        self.inner.is_present().await
    }

    async fn discover(&self) -> Result<Vec<Discovered>> {
        self.inner.discover().await
    }

    fn ledger(&self, name: &str) -> Result<Arc<dyn Ledger>> {
        Ok(Arc::new(Tagged::new(self.inner.ledger(name)?, self.backend.clone())))
    }
}

#[async_trait]
impl Ledger for Tagged<Arc<dyn Ledger>> {
    fn home(&self) -> Key {
        self.inner.home()
    }

    fn traits(&self) -> Traits {
        self.inner.traits()
    }

    fn may_hold(&self, key: &Key) -> bool {
        self.inner.may_hold(key)
    }

    async fn view(&self, hints: &[String]) -> Result<Arc<dyn View>> {
        let tag = self.backend.read(&key(TAG), u64::MAX).await?.and_then(|blob| {
            let mut words = str::from_utf8(&blob.bytes).ok()?.split(' ');
            let version = VersionId { branch: words.next()?.into(), id: words.next()?.into() };
            Some((version, key(words.next()?)))
        });
        Ok(Arc::new(TaggedView { inner: self.inner.view(hints).await?, tag }))
    }
}

impl TaggedView {
    fn protect(&self, mut versions: Vec<Version>) -> Result<Vec<Version>> {
        if let Some((id, key)) = &self.tag {
            let missing = || Error::Missing { key: key.clone(), needed_by: "the tag".into() };
            let tagged =
                versions.iter_mut().find(|version| version.id == *id).ok_or_else(missing)?;
            tagged.protection = Some("the tag names it".into());
        }
        Ok(versions)
    }
}

#[async_trait]
impl View for TaggedView {
    fn branches(&self) -> &[Branch] {
        self.inner.branches()
    }

    async fn refers_to(&self, version: &VersionId) -> Result<bool> {
        Ok(self.inner.refers_to(version).await?
            || self.tag.as_ref().is_some_and(|(id, _)| id == version))
    }

    fn head_locks(&self) -> Vec<Key> {
        self.inner.head_locks()
    }

    fn is_shared(&self, key: &Key) -> bool {
        self.inner.is_shared(key)
    }

    async fn versions(&self) -> Result<Vec<Version>> {
        self.protect(self.inner.versions().await?)
    }

    async fn versions_and_objects(&self) -> Result<(Vec<Version>, ObjectList)> {
        let (versions, objects) = self.inner.versions_and_objects().await?;
        Ok((self.protect(versions)?, objects))
    }

    async fn references(&self, version: &Version) -> Result<References> {
        self.inner.references(version).await
    }

    async fn check(&self, object: &Object) -> Result<()> {
        self.inner.check(object).await
    }
}
