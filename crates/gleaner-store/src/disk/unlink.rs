//! Unlinks files, plainly or under the guard that spares a file written again.

use std::os::fd::OwnedFd;

use futures::future::join_all;
use rustix::{
    fs::{self, AtFlags},
    io::Errno,
};
use tokio::sync::Semaphore;

use super::{
    Disk,
    tree::{Tree, failure, rename_new, stamp, stat_in},
};
use crate::{
    Clock, Deletion, ErrorKind, Fate, Guard, Key, Object, Result, StoreError, SystemClock,
};

/// Unlinks wait on the device more than on a core, so many run side by side.
const THREADS: usize = 16;
/// What a thread takes at a time: few, so that all of them end a batch together.
const SHARE: usize = 16;

impl Disk {
    /// A durable deletion must lie in one folder, which is flushed once at the end.
    pub(super) async fn unlink(&self, deletion: Deletion<'_>) -> Vec<Fate> {
        let Deletion { objects, durable, in_order, .. } = deletion;
        let threads = &Semaphore::new(THREADS);
        let unlink = |objects| async move {
            let _thread = threads.acquire().await;
            self.unlink_on_one_thread(Deletion { objects, ..deletion }).await
        };
        let shares = objects.chunks(if in_order { usize::MAX } else { SHARE });
        let fates = join_all(shares.map(unlink).collect::<Vec<_>>()).await.concat();
        if let Some(first) = objects.first().filter(|_| durable).map(|first| first.key.clone())
            && let Err(error) = self.off_thread(move |tree| flush(tree, &first)).await.flatten()
        {
            return vec![Fate::Failed(error); objects.len()];
        }
        fates
    }

    async fn unlink_on_one_thread(&self, deletion: Deletion<'_>) -> Vec<Fate> {
        let Deletion { objects, guard, deadline, durable, in_order } = deletion;
        let (owned, guarded) = (objects.to_vec(), guard != Guard::Off);
        let through = if let Guard::Through(folder) = guard { Some(folder.clone()) } else { None };
        self.off_thread(move |tree| {
            let otherwise = if guarded { Guard::InPlace } else { Guard::Off };
            let guard = through.as_ref().map_or(otherwise, Guard::Through);
            run(tree, Deletion { objects: &owned, guard, deadline, durable, in_order })
        })
        .await
        .unwrap_or_else(|error| vec![Fate::Failed(error); objects.len()])
    }
}

fn flush(tree: &Tree, deleted: &Key) -> Result<()> {
    let Some(folder) = tree.folder(deleted.folder())? else { return Ok(()) };
    fs::fsync(folder).map_err(failure(deleted))
}

fn run(tree: &Tree, deletion: Deletion<'_>) -> Vec<Fate> {
    let neighbours = deletion.objects.chunk_by(|a, b| a.key.folder() == b.key.folder());
    let fates = neighbours.flat_map(|objects| {
        in_one_folder(tree, Deletion { objects, ..deletion })
            .unwrap_or_else(|error| vec![Fate::Failed(error); objects.len()])
    });
    fates.collect()
}

fn in_one_folder(tree: &Tree, deletion: Deletion<'_>) -> Result<Vec<Fate>> {
    let first = &deletion.objects[0].key;
    let Some(folder) = tree.folder(first.folder())? else {
        return Ok(vec![Fate::Absent; deletion.objects.len()]);
    };
    let aside = match deletion.guard {
        Guard::Through(aside) => match tree.make_folder(aside.join(first).folder()) {
            Err(error) if error.kind == ErrorKind::Full => None,
            made => Some(made?),
        },
        Guard::Off | Guard::InPlace => None,
    };
    let mut stopped_by = None;
    let fates = deletion.objects.iter().map(|object| {
        if let Some(error) = stopped_by.clone() {
            return Fate::Failed(error);
        }
        let in_place = || {
            unlink_unless_rewritten(&folder, (&folder, object.key.sidestep().name()), object, || {})
        };
        let fate = match &aside {
            _ if SystemClock.now() > deletion.deadline => Err(StoreError::late(&object.key)),
            _ if deletion.guard == Guard::Off => unlink(&folder, object.key.name(), &object.key),
            Some(aside) => {
                unlink_unless_rewritten(&folder, (aside, object.key.name()), object, || {})
            }
            None => in_place(),
        };
        stopped_by = fate.as_ref().err().filter(|_| deletion.in_order).cloned();
        fate.unwrap_or_else(Fate::Failed)
    });
    Ok(fates.collect())
}

fn unlink(folder: &OwnedFd, name: &str, key: &Key) -> Result<Fate> {
    match fs::unlinkat(folder, name, AtFlags::empty()) {
        Err(Errno::NOENT) => Ok(Fate::Absent),
        unlinked => unlinked.map(|()| Fate::Deleted).map_err(failure(key)),
    }
}

/// A writer revives a blob by renaming a new file over it. Were we to check and then unlink, that
/// rename could fall between the two. So the file is first moved where no writer can replace it,
/// and the check that counts is made there. The first check only makes the round trip rare.
///
/// `meanwhile` lets a test play the writer.
pub(super) fn unlink_unless_rewritten(
    folder: &OwnedFd,
    aside: (&OwnedFd, &str),
    Object { key, stamp: judged, .. }: &Object,
    meanwhile: impl FnOnce(),
) -> Result<Fate> {
    let home = (folder, key.name());
    let is_judged =
        |(folder, name)| Ok(stat_in(folder, name, key)?.map(|stat| stamp(&stat) == *judged));
    match is_judged(home)? {
        None => return Ok(Fate::Absent),
        Some(false) => return Ok(Fate::Rewritten),
        Some(true) => meanwhile(),
    }
    let sidestep = key.sidestep();
    let (aside, moved) = match fs::renameat(home.0, home.1, aside.0, aside.1) {
        // The ledger is a mount of its own, or the volume has no room for one more name.
        Err(Errno::XDEV | Errno::NOSPC | Errno::DQUOT) => {
            ((folder, sidestep.name()), fs::renameat(home.0, home.1, folder, sidestep.name()))
        }
        moved => (aside, moved),
    };
    match moved {
        Err(Errno::NOENT) => return Ok(Fate::Absent),
        moved => moved.map_err(failure(key))?,
    }
    if is_judged(aside)? == Some(true) {
        return unlink(aside.0, aside.1, key);
    }
    if rename_new(aside, home).map_err(failure(key))? {
        fs::fsync(folder).map_err(failure(key))?;
    } else {
        // Written a third time, so the copy aside is spare.
        unlink(aside.0, aside.1, key)?;
    }
    Ok(Fate::Rewritten)
}
