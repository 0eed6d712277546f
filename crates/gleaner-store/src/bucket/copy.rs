//! Decides what may be copied into the trash. Each cloud's [`Copier`] has its server make the copy.

use std::sync::atomic::{AtomicBool, Ordering};

use futures::{StreamExt, future::ready, stream};

use super::{
    classes::is_standard,
    client::ObjectClient,
    copier::{Copier, S3_MANAGED, Source, Storage},
    name_limit::retry_if_too_soon,
    stamps::version_id,
};
use crate::{
    action::Action,
    backend::{COPIES_AT_ONCE, Copied, Object},
    error::{ErrorKind, Result},
    failure::Failure,
    key::Key,
    records::Records,
};

/// Makes only those copies that are cheap, and that are encrypted like their sources.
pub(super) struct CheckedCopier<'a> {
    pub(super) client: &'a ObjectClient,
    pub(super) copier: &'a dyn Copier,
    /// Removes a copy that fails its check.
    pub(super) records: &'a dyn Records,
}

/// What is asked about a copy. Each question costs a request.
#[derive(Clone, Copy)]
enum Checks<'a> {
    /// A listing has shown that the source is stored as copies are.
    None,
    /// The source is compared with how an earlier copy was stored.
    Source(&'a Storage),
    /// The source is compared with its own copy.
    SourceAndCopy,
}

enum Outcome {
    One(Copied),
    /// The copy is made, and was found to be stored so.
    Checked(Storage),
    /// The copy was declined for a reason that usually holds for the table's other objects too.
    AllDeclined,
}

impl Outcome {
    fn copied(self) -> Copied {
        match self {
            Self::One(copied) => copied,
            Self::Checked(_) => Copied::Done,
            Self::AllDeclined => Copied::Declined,
        }
    }
}

impl CheckedCopier<'_> {
    pub(super) async fn copy(&self, from: &Object, to: &Key) -> Result<Copied> {
        self.copy_with(from, to, Checks::SourceAndCopy).await.map(Outcome::copied)
    }

    pub(super) async fn copy_all(&self, copies: &[(&Object, Key)]) -> Result<Vec<Copied>> {
        let keys: Vec<_> = copies.iter().map(|(from, _)| from.key.clone()).collect();
        let may_be_unusual = self.copier.may_be_unusual(self.client, &keys).await?;
        let mut outcomes = vec![Copied::Declined; copies.len()];
        let (mut unusual, mut rest): (Vec<_>, Vec<_>) =
            (0..copies.len()).partition(|at| may_be_unusual[*at]);
        if rest.is_empty() {
            rest.extend(unusual.pop());
        }

        // Make the first copy alone, and check it in full. It shows which encryption key and class
        // the bucket gives to copies, so the other copies need not be asked about.
        let mut of_copies = None;
        while of_copies.is_none()
            && let Some(at) = rest.pop()
        {
            outcomes[at] = match self.copy_unless_denied(&copies[at], Checks::SourceAndCopy).await?
            {
                Outcome::One(copied) => copied,
                Outcome::Checked(storage) => {
                    of_copies = Some(storage);
                    Copied::Done
                }
                Outcome::AllDeclined => {
                    let (store, objects) = (&self.client.service.name, copies.len());
                    tracing::info!(
                        store,
                        objects,
                        "a copy was denied, or got another key or class"
                    );
                    return Ok(outcomes);
                }
            };
        }
        let checks = of_copies.as_ref().map_or(Checks::SourceAndCopy, Checks::Source);
        let listing_suffices = self.copier.lists_encryption()
            && of_copies.as_ref().is_some_and(|storage| storage.key.is_none());
        let rest = rest.into_iter().map(|at| (at, !listing_suffices));
        let rest: Vec<_> = rest.chain(unusual.into_iter().map(|at| (at, true))).collect();

        // After a failure no new copy starts. Those that have started are awaited, so that each can
        // clean up after itself.
        let (has_failed, mut failure) = (AtomicBool::new(false), None);
        let going = stream::iter(rest).take_while(|_| ready(!has_failed.load(Ordering::Relaxed)));
        let made = going.map(|(at, is_checked)| async move {
            let checks = if is_checked { checks } else { Checks::None };
            (at, self.copy_unless_denied(&copies[at], checks).await)
        });
        let mut made = made.buffer_unordered(COPIES_AT_ONCE).boxed();
        while let Some((at, outcome)) = made.next().await {
            // Some copy may always be ready, and the pass renews its lock on this same task. So
            // yield.
            tokio::task::yield_now().await;
            match outcome {
                Ok(outcome) => outcomes[at] = outcome.copied(),
                Err(error) => {
                    has_failed.store(true, Ordering::Relaxed);
                    failure.get_or_insert(error);
                }
            }
        }
        failure.map_or(Ok(outcomes), Err)
    }

    pub(super) async fn copy_back(&self, from: &Object, to: &Key) -> Result<Copied> {
        if self.client.is_too_long(to) {
            return Ok(Copied::Declined);
        }
        let (copier, source, target) = (self.copier, self.source(from)?, self.client.path(to)?);
        let copy = || async {
            let storage = copier.storage(&source.path, source.version).await?;
            retry_if_too_soon(|| copier.copy(&source, &target, Some(&storage))).await
        };
        match self.client.unmasking_absence(&source.path, source.version, copy).await {
            Err(failure) if failure.is_name_too_long() => Ok(Copied::Declined),
            made => Ok(self
                .client
                .if_present(source.action(), &from.key, made)?
                .map_or(Copied::Absent, |()| Copied::Done)),
        }
    }

    async fn copy_unless_denied(
        &self,
        (from, to): &(&Object, Key),
        checks: Checks<'_>,
    ) -> Result<Outcome> {
        match self.copy_with(from, to, checks).await {
            Err(error) if error.kind == ErrorKind::Denied => Ok(Outcome::AllDeclined),
            outcome => outcome,
        }
    }

    async fn copy_with(&self, from: &Object, to: &Key, checks: Checks<'_>) -> Result<Outcome> {
        if self.client.is_too_long(to) {
            return Ok(Outcome::One(Copied::Declined));
        }
        let (copier, source, target) = (self.copier, self.source(from)?, self.client.path(to)?);
        let copy = || async {
            let storage = match checks {
                Checks::None => Storage::default(),
                _ => copier.storage(&source.path, source.version).await?,
            };
            let would_change = matches!(checks, Checks::Source(copy) if !is_like(copy, &storage));
            if would_change || !is_standard(&storage.class) {
                return Ok(None);
            }
            retry_if_too_soon(|| copier.copy(&source, &target, None)).await.map(|()| Some(storage))
        };
        let made = self.client.unmasking_absence(&source.path, source.version, copy).await;
        let original: Storage = match made {
            Ok(Some(storage)) => storage,
            Err(failure) if Failure::is_absent(&failure) => {
                return Ok(Outcome::One(Copied::Absent));
            }
            Err(failure) if !failure.is_name_too_long() && !failure.is_archived() => {
                return Err(self.client.service.error(source.action(), &from.key, &failure));
            }
            _ => return Ok(Outcome::One(Copied::Declined)),
        };
        if !matches!(checks, Checks::SourceAndCopy) {
            return Ok(Outcome::One(Copied::Done));
        }
        let made = match copier.storage(&target, None).await {
            Ok(copy) if is_like(&copy, &original) => return Ok(Outcome::Checked(copy)),
            made => made,
        };
        self.records.remove(to).await?;
        made.map_err(|failure| self.client.service.error(Action::Read, to, &failure))?;
        Ok(Outcome::AllDeclined)
    }

    fn source<'a>(&self, Object { key, stamp, .. }: &'a Object) -> Result<Source<'a>> {
        Ok(Source { path: self.client.path(key)?, version: version_id(stamp), size: stamp.size })
    }
}

/// A bucket's default key and class apply to a copy, whatever its source has.
fn is_like(copy: &Storage, original: &Storage) -> bool {
    let has_gained_the_usual_key =
        original.key.is_none() && copy.key.as_deref() == Some(S3_MANAGED);
    is_standard(&copy.class) && (copy.key == original.key || has_gained_the_usual_key)
}
