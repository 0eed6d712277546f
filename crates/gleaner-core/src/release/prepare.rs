//! Makes a slice's bin, and its copies where a bucket needs them. This is slow, so builds run meanwhile.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use gleaner_format::{
    Error, ExpiryOrder, Naming, READS_AT_ONCE, Result, Version, file_id, fingerprint,
};
use gleaner_store::{Copied, Key, Object, Removal};

use super::{
    remove::{Origin, Target},
    slice::Slice,
};
use crate::{
    collector::Collector,
    plan::outcome::Plan,
    records::bin::{Bin, Candidates, Cause, Keeping, SavedFile, SavedVersion, Successor},
    report::Safety,
};

const COPY_TIMEOUT: Duration = Duration::from_secs(2);

/// Reads what it would take to make the slice's versions visible again. `keeping` is the bin's.
pub(super) async fn save_versions(
    collector: &Collector,
    plan: &Plan,
    slice: &Slice<'_>,
    keeping: Keeping,
) -> Result<Vec<SavedVersion>> {
    let all = plan.nodes.versions.iter().map(|judged| &judged.version);
    let identity = match collector.info().expiry_order {
        ExpiryOrder::OldestFirst { identity } => Some(identity),
        ExpiryOrder::Any | ExpiryOrder::Floor => None,
    };
    let in_order = all.filter(|version| identity.is_some() && version.is_in_a_history());
    let by_rank: HashMap<_, _> = in_order.map(|v| ((&v.id.branch, v.rank), v)).collect();
    let successor_of = |version: &Version| {
        by_rank.get(&(&version.id.branch, version.rank.checked_sub(1)?))?.files.first()
    };
    let save = |at: usize| {
        let (version, next) = (slice.versions[at], successor_of(slice.versions[at]));
        async move {
            let (mut files, mut successor) = (Vec::new(), None);
            for object in version.files.iter().cloned() {
                if keeping != Keeping::Deleted {
                    files.push(SavedFile { object, contents: None });
                } else if let contents @ Some(_) = read(collector, &object).await? {
                    files.push(SavedFile { object, contents });
                }
            }
            if let Some((next, identity)) = next.zip(identity) {
                let contents = read(collector, next).await?.unwrap_or_default();
                let fingerprint = fingerprint(identity(contents));
                successor = Some(Successor { key: next.key.clone(), fingerprint });
            }
            Ok(SavedVersion { id: version.id.clone(), files, successor })
        }
    };
    stream::iter(0..slice.versions.len()).map(save).buffered(READS_AT_ONCE).try_collect().await
}

/// The entry that follows whatever of the slice lies in a log's folder.
pub(super) async fn log_successor(
    collector: &Collector,
    plan: &Plan,
    slice: &Slice<'_>,
) -> Result<Option<Successor>> {
    let successor_of =
        |target: &Target<'_>| plan.reading.state.successor_in_log(&target.object.key);
    let Some(key) = slice.objects.iter().rev().find_map(successor_of) else { return Ok(None) };
    match Successor::in_log(collector.backend(), &key).await? {
        None => Err(Error::busy(format!("{key} has gone since the plan was made"))),
        found => Ok(found),
    }
}

async fn read(collector: &Collector, file: &Object) -> Result<Option<Bytes>> {
    let cache = collector.info().version_files.as_ref();
    Ok(match cache.and_then(|cache| cache.get(&file_id(file))) {
        None => collector.backend().read(&file.key, u64::MAX).await?.map(|blob| blob.bytes),
        cached => cached,
    })
}

pub(super) fn candidates(plan: &Plan, slice: &Slice<'_>) -> Vec<Candidates> {
    let mut groups = BTreeMap::<(Cause, bool), Vec<Object>>::new();
    for Target { object, origin, keeping, is_in_a_log, .. } in &slice.objects {
        if let Origin::Inventory(at) = origin {
            // One cause for all of a log's entries keeps them in their order.
            let cause = if *is_in_a_log { Cause::Disowned } else { plan.cause(*at) };
            let group = groups.entry((cause, *keeping == Keeping::InPlace));
            group.or_default().push(object.clone());
        }
    }
    let group = |((cause, in_place), objects)| Candidates { cause, objects, in_place };
    groups.into_iter().map(group).collect()
}

/// Copies the slice into the trash. What was not copied is taken out of the slice. The answer has
/// those of them that exist, and that the bucket declined to copy.
pub(super) async fn copy<'a>(
    collector: &Collector,
    plan: &Plan,
    slice: &mut Slice<'a>,
) -> Result<Vec<Target<'a>>> {
    let (backend, trash) = (collector.backend(), collector.trash_paths().trash);
    let to_move = slice.files.iter().chain(&slice.objects).filter(|t| t.keeping == Keeping::Moved);
    let (mut copies, mut uncopied) = (Vec::new(), HashMap::<Key, _>::new());
    for Target { object, .. } in to_move {
        match trash.place_of(&object.key) {
            Some(place) => copies.push((object, place)),
            None => _ = uncopied.insert(object.key.clone(), Copied::Declined),
        }
    }
    // Without a copy, nothing could save an object that a writer revives. So it is made at any cost.
    let is_optional = plan.safety != Safety::Recoverable;
    let is_of_a_log = slice.objects.iter().any(|target| target.is_in_a_log);
    let outcomes = backend.copy_all(&copies).await?;
    let insist = |at: usize| {
        let ((object, place), outcome) = (&copies[at], outcomes[at]);
        async move {
            match outcome {
                Copied::Declined if !is_optional => backend.copy_back(object, place).await,
                // An entry that stays in place while later ones go leaves a gap. So only one that
                // cannot be copied at any cost does, such as a checkpoint in an archive.
                Copied::Declined if is_of_a_log => match backend.copy_back(object, place).await {
                    Err(error) if !error.kind.is_transient() => Ok(Copied::Declined),
                    copied => copied,
                },
                outcome => Ok(outcome),
            }
        }
    };
    let insisted = stream::iter(0..copies.len()).map(insist).buffered(READS_AT_ONCE);
    let outcomes = copies.iter().zip(insisted.try_collect::<Vec<_>>().await?);
    let failed = outcomes.filter(|(_, outcome)| *outcome != Copied::Done);
    uncopied.extend(failed.map(|((object, _), outcome)| (object.key.clone(), outcome)));

    let mut declined = Vec::new();
    for queue in [&mut slice.files, &mut slice.objects] {
        for target in std::mem::take(queue) {
            match uncopied.get(&target.object.key) {
                None => queue.push_back(target),
                Some(Copied::Declined) if is_optional => declined.push(target),
                Some(_) => {}
            }
        }
    }
    Ok(declined)
}

/// Returns to the slice what cannot be moved, and has its bin say so. An object then stays in place.
/// A version's file cannot, so the bin takes its contents.
pub(super) async fn requeue_immovable<'a>(
    collector: &Collector,
    immovable: Vec<Target<'a>>,
    slice: &mut Slice<'a>,
    bin: &mut Bin,
) -> Result<()> {
    let keys: HashSet<_> = immovable.iter().map(|target| target.object.key.clone()).collect();
    bin.leave_in_place(|key| keys.contains(key));
    let files = bin.versions.iter_mut().flat_map(|version| &mut version.files);
    for file in files.filter(|file| keys.contains(&file.object.key)).collect::<Vec<_>>() {
        file.contents = read(collector, &file.object).await?;
    }
    bin.save_again(&collector.records).await?;
    for mut target in immovable.into_iter().rev() {
        if let Origin::FileOf(_) = target.origin {
            target.keeping = Keeping::Deleted;
            slice.files.push_front(target);
        } else {
            target.keeping = Keeping::InPlace;
            slice.objects.push_front(target);
        }
    }
    // Versions go oldest first, however each is kept.
    let order: HashMap<_, _> =
        slice.versions.iter().enumerate().map(|(at, v)| (&v.id, at)).collect();
    slice.files.make_contiguous().sort_by_key(|target| match target.origin {
        Origin::FileOf(version) => order.get(&version.id),
        _ => None,
    });
    Ok(())
}

/// A delete's expiry says when it must arrive, and not when it must end. So one that got no answer
/// can still take an object that a build revives once the window has closed. So those objects
/// are copied to the trash, from where they can be put back.
pub(super) async fn copy_unanswered(collector: &Collector, plan: &Plan, objects: Vec<Object>) {
    if objects.is_empty()
        || collector.info().naming != Naming::Content
        || plan.removal != Removal::Copy
    {
        return;
    }
    let (now, trash) = (collector.now(), collector.trash_paths().trash);
    let mut bin = Bin::new(collector.new_id(), now, plan.safety, plan.policy.to_string());
    (bin.keeping, bin.is_adopted) = (Keeping::Moved, true);
    bin.until = Some(now + plan.policy.default_undo);
    bin.candidates.push(Candidates {
        cause: Cause::SafetyCopy,
        objects: objects.clone(),
        in_place: false,
    });
    let copy = |object: Object| {
        let place = trash.place_of(&object.key);
        async move {
            let Some(place) = place else { return };
            let _ = collector.backend().copy_back(&object, &place).await;
        }
    };
    let copying = async {
        if bin.save(&collector.records).await.is_ok() {
            stream::iter(objects).for_each_concurrent(READS_AT_ONCE, copy).await;
        }
    };
    // The window is open, and a store that does not answer may not answer this either.
    let _ = tokio::time::timeout(COPY_TIMEOUT, copying).await;
}
