//! The one module that deletes a database's objects, whether into the trash or for good.
//!
//! Nothing here decides what goes. It asks the gate for a permit before each batch, applies the
//! safety level, and keeps the window from closing while a delete could still land.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use gleaner_format::{Catalog, Commit, CommitTerms, Error, PruneRule, Result, VersionId};
use gleaner_store::{
    DeleteOutcome, Deletion, Disposal, ErrorKind, Guard, Key, OWN_FOLDER, Object, Removal,
    StoreError, TrashFolder,
};

use crate::{
    gate::pass_lock::{ARRIVAL_TIMEOUT, PassLock, Permit},
    records::bin::Keeping,
    report::Safety,
    sabotage::{self, is_on},
    store::Store,
};

/// Begins the names of the objects that the doctor writes in a home, and deletes again.
pub(crate) const SCRATCH_PREFIX: &str = "doctor-";
/// Full batches in flight for one table, when nothing slows the pace.
const BATCHES_AT_ONCE: usize = 2;
/// Fewer objects than those batches hold are spread over up to this many requests.
const MAX_REQUESTS_AT_ONCE: usize = 4;
const FILES_WORTH_A_REQUEST: usize = 100;
const OBJECTS_WORTH_A_REQUEST: usize = 400;
/// The window is open meanwhile, and must not stay so because other tables' deletes are stuck.
const TURN_TIMEOUT: Duration = Duration::from_millis(500);

pub(crate) struct Sweep<'a> {
    pub(crate) store: &'a Store,
    pub(crate) lock: &'a PassLock,
    pub(crate) safety: Safety,
    /// Versions must go strictly from the oldest on.
    pub(crate) is_contiguous: bool,
    pub(crate) removal: Removal,
    pub(crate) trash: TrashFolder,
    pub(crate) prune_rule: &'a PruneRule,
    /// The volume is full, so a guarded delete cannot pass through the trash.
    pub(crate) is_out_of_space: bool,
    /// A leased build may have written a dead object again since the plan's listing.
    pub(crate) may_be_rewritten: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DeleteKind {
    /// These must be gone, even after a power cut, before any object of theirs goes.
    VersionFiles,
    Objects,
    /// What is in the trash already, and which no writer can revive.
    Trash,
}

impl Sweep<'_> {
    /// How many objects [`Self::delete`] should be given at a time.
    pub(crate) fn objects_at_once(&self) -> usize {
        self.store.pace.batch_size() * if self.is_side_by_side() { BATCHES_AT_ONCE } else { 1 }
    }

    /// Answers with one outcome for each object, in order. Where `keeping` needs copies, they must
    /// have been made.
    pub(crate) async fn delete(
        &self,
        kind: DeleteKind,
        keeping: Keeping,
        objects: &[Object],
    ) -> Result<Vec<DeleteOutcome>> {
        let _turn = tokio::time::timeout(TURN_TIMEOUT, self.store.deleting.acquire()).await;
        let needs_recheck = match self.safety {
            Safety::Recoverable => true,
            Safety::Guarded => keeping == Keeping::Marked,
            // A marker on a failed build's write would hide it, while the bin has the write before.
            Safety::Leased => keeping == Keeping::Marked && self.may_be_rewritten,
            Safety::Ordered => false,
        };
        let spared = match needs_recheck && kind != DeleteKind::Trash {
            true => self.recheck(objects).await,
            false => vec![None; objects.len()],
        };
        let doomed = objects.iter().zip(&spared).filter(|(_, spared)| spared.is_none());
        let doomed: Vec<_> = doomed.map(|(object, _)| object.clone()).collect();

        let permit = self.lock.permit().await?;
        self.store.pace.spend(doomed.len());
        let batches = doomed.chunks(self.batch_size(kind, doomed.len()));
        let outcomes =
            join_all(batches.map(|batch| self.send(kind, keeping, batch, &permit))).await.concat();
        self.store.pace.adapt(
            outcomes.iter().any(|outcome| failure(outcome).is_some_and(ErrorKind::is_transient)),
        );
        if kind == DeleteKind::Objects {
            self.prune_folders(&doomed).await;
        }

        let mut outcomes = outcomes.into_iter();
        Ok(spared.into_iter().filter_map(|spared| spared.or_else(|| outcomes.next())).collect())
    }

    /// Removes the folders that `removed` have left empty, where the format allows it. The file
    /// system refuses to remove one that has gained a file meanwhile.
    async fn prune_folders(&self, removed: &[Object]) {
        let mut by_top = BTreeMap::<Key, Vec<Key>>::new();
        for neighbours in removed.chunk_by(|a, b| a.key.folder() == b.key.folder()) {
            let folder = neighbours[0].key.parent();
            if let Some(top) = (self.prune_rule)(&folder) {
                by_top.entry(top).or_default().push(folder);
            }
        }
        for (top, folders) in by_top {
            // An empty folder harms nothing, and the deletes must still be accounted for.
            if let Err(error) = self.store.backend().prune_folders(folders, &top).await {
                tracing::warn!(%error, "an emptied folder stays");
            }
        }
    }

    /// Hides versions by a commit to their catalog.
    pub(crate) async fn commit(
        &self,
        catalog: &Catalog,
        expiring: &[VersionId],
        terms: CommitTerms<'_>,
    ) -> Result<Commit> {
        self.lock.permit().await?;
        #[expect(clippy::disallowed_methods, reason = "this is the one place that hides")]
        catalog.committer.commit(expiring, terms).await
    }

    /// A bucket works through each request's keys in turn, so the longest batch sets the time.
    fn batch_size(&self, kind: DeleteKind, objects: usize) -> usize {
        let fewest = objects.div_ceil(self.store.pace.batch_size());
        let spread = match kind {
            _ if !self.is_side_by_side() => 1,
            // No object can go until the versions' files have.
            DeleteKind::VersionFiles => objects / FILES_WORTH_A_REQUEST,
            // Only a slice's last objects are so few. All before them go in full batches.
            _ if objects < self.objects_at_once() => objects / OBJECTS_WORTH_A_REQUEST,
            _ => 1,
        };
        objects.div_ceil(spread.clamp(1, MAX_REQUESTS_AT_ONCE).max(fewest)).max(1)
    }

    fn is_side_by_side(&self) -> bool {
        self.store.pace.is_free() && self.store.backend().capabilities().has_parallel_batches
    }

    async fn send(
        &self,
        kind: DeleteKind,
        keeping: Keeping,
        objects: &[Object],
        permit: &Permit,
    ) -> Vec<DeleteOutcome> {
        let disposal = match (keeping, self.removal) {
            (Keeping::Moved, Removal::Rename) => Disposal::Rename(&self.trash),
            (Keeping::Marked, _) => Disposal::Marker,
            _ => Disposal::Destroy,
        };
        let guard = match self.safety == Safety::Guarded && kind != DeleteKind::Trash {
            true if self.is_out_of_space => Guard::InPlace,
            true => Guard::Through(&self.trash),
            false => Guard::Off,
        };
        let durable = kind == DeleteKind::VersionFiles;
        let in_order = durable && self.is_contiguous;
        let deadline = permit.deadline();
        let deletion = Deletion { objects, disposal, guard, deadline, durable, in_order };
        #[expect(clippy::disallowed_methods, reason = "this is the one place that deletes")]
        let outcomes = self.store.backend().delete(deletion).await;
        if outcomes.iter().any(|outcome| failure(outcome) == Some(ErrorKind::Unanswered))
            && is_on(sabotage::Guard::WaitingOutAnUnansweredDelete)
        {
            self.lock.unanswered(permit);
        }
        outcomes
    }

    /// Plain deletes and delete markers are sent with no condition. So each stamp is compared just
    /// before, which shortens the time in which a revived object can be removed and need putting back.
    async fn recheck(&self, objects: &[Object]) -> Vec<Option<DeleteOutcome>> {
        let keys: Vec<_> = objects.iter().map(|object| object.key.clone()).collect();
        let stamps = match self.store.backend().stat_all(&keys).await {
            Ok(stamps) => stamps,
            Err(error) => return vec![Some(DeleteOutcome::Failed(error)); objects.len()],
        };
        let compare = |(object, stamp): (&Object, Option<_>)| match stamp {
            Some(stamp) => (stamp != object.stamp).then_some(DeleteOutcome::Rewritten),
            None => Some(DeleteOutcome::Absent),
        };
        objects.iter().zip(stamps).map(compare).collect()
    }
}

/// Fails if the bucket would refuse to delete `objects`. It is asked to delete a key beside each
/// that does not exist, which needs the same permission and no window.
pub(crate) async fn probe(store: &Store, objects: Vec<Object>) -> Result<()> {
    if !store.backend().capabilities().has_trial_deletes {
        return Ok(());
    }
    let id = store.storage.ids.next() + &store.storage.ids.next();
    if probe_as(store, &format!("{OWN_FOLDER}/probe-{id}"), objects.clone()).await.is_ok() {
        return Ok(());
    }
    // A table bucket refuses any name that Iceberg would not give, so this is a manifest's.
    let uuid = [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-");
    probe_as(store, &format!("{uuid}-m0.avro"), objects).await
}

async fn probe_as(store: &Store, name: &str, mut objects: Vec<Object>) -> Result<()> {
    for object in &mut objects {
        // With the object's version id, a versioned bucket leaves no delete marker.
        *object = Object::new(object.key.parent().join(name), object.stamp.clone());
    }
    objects.sort_by(|a, b| a.key.cmp(&b.key));
    objects.dedup_by(|a, b| a.key == b.key);
    let outcomes = delete_outside_a_window(store, &objects, Disposal::Destroy).await;
    let refusal = outcomes.into_iter().find_map(|outcome| match outcome {
        DeleteOutcome::Failed(error) if !error.kind.is_transient() => Some(error),
        _ => None,
    });
    refusal.map_or(Ok(()), |refusal| {
        let cause = format!("{}. This was a trial, so nothing was changed", refusal.cause);
        Err(Error::Store(StoreError { cause, ..refusal }))
    })
}

/// Deletes one of the doctor's own objects, in the way that a pass deletes a table's.
pub(crate) async fn delete_scratch(
    store: &Store,
    object: &Object,
    disposal: Disposal<'_>,
) -> Result<()> {
    assert_is_scratch(&object.key);
    match delete_outside_a_window(store, std::slice::from_ref(object), disposal).await.pop() {
        Some(DeleteOutcome::Failed(error)) => Err(error.into()),
        _ => Ok(()),
    }
}

/// Sends a delete for one of the doctor's own objects after its expiry.
pub(crate) async fn delete_scratch_late(store: &Store, object: &Object) -> Result<()> {
    assert_is_scratch(&object.key);
    #[expect(clippy::disallowed_methods, reason = "this is the one module that deletes")]
    Ok(store.backend().send_late_delete(object).await?)
}

fn assert_is_scratch(key: &Key) {
    let is_own = key.ancestors().any(|folder| folder.name() == OWN_FOLDER);
    assert!(is_own && key.name().starts_with(SCRATCH_PREFIX), "{key} is not the doctor's");
}

/// Only for keys that no table can have.
async fn delete_outside_a_window(
    store: &Store,
    objects: &[Object],
    disposal: Disposal<'_>,
) -> Vec<DeleteOutcome> {
    let deadline = store.now() + ARRIVAL_TIMEOUT;
    let deletion = Deletion {
        objects,
        disposal,
        guard: Guard::Off,
        deadline,
        durable: false,
        in_order: false,
    };
    #[expect(clippy::disallowed_methods, reason = "this is the one module that deletes")]
    store.backend().delete(deletion).await
}

fn failure(outcome: &DeleteOutcome) -> Option<ErrorKind> {
    match outcome {
        DeleteOutcome::Failed(error) => Some(error.kind),
        _ => None,
    }
}
