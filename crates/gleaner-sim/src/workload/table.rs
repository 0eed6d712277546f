//! The model format's writers. A commit takes effect at one instant, on top of whatever is the head then.

use gleaner_core::Writers;
use gleaner_format::{Naming, VersionId};
use gleaner_store::Clock;

use super::write::{Write, WriteKind, take_lease};
use crate::{
    client,
    names::MAIN,
    oracle::VersionRecord,
    process,
    scenario::Hiding,
    scenario::WRITER_GRACE,
    table::writer::{catalog, head, hiding, store},
    table_layout::{
        Catalog, DATA, MANIFESTS, Snapshot, encode, file_of, log_of, number, path, version,
    },
    world::World,
};

/// A run uses each fork's name only once.
const FORKS: [&str; 3] = ["dev", "fix", "try"];
/// The number of distinct data files under content naming. It is small so that writers often revive
/// a dead file.
const CONTENTS: usize = 6;

pub(crate) fn choose(world: &World) -> (WriteKind, &'static str) {
    let kinds = [
        WriteKind::Fork,
        WriteKind::Drop,
        WriteKind::Reset,
        WriteKind::Refer,
        WriteKind::Refer,
        WriteKind::Refer,
    ];
    let kind = kinds.get(world.below(11)).copied().unwrap_or(WriteKind::Build);
    if hiding(world) == Hiding::Floor && kind != WriteKind::Build {
        return (WriteKind::Reset, MAIN);
    }
    let existing = catalog(world).branches;
    let forks = FORKS.into_iter().filter(|name| existing.iter().any(|branch| branch == name));
    let branch = match kind {
        WriteKind::Fork => {
            let mut table = world.table();
            table.forks += 1;
            FORKS.get(table.forks - 1).copied()
        }
        WriteKind::Drop => world.pick(forks.collect()),
        WriteKind::Build => world.pick(forks.chain([MAIN]).collect()),
        WriteKind::Reset | WriteKind::Refer => Some(MAIN),
    };
    branch.map_or((WriteKind::Build, MAIN), |branch| (kind, branch))
}

pub(crate) async fn perform(write: &Write<'_>, kind: WriteKind) {
    match kind {
        WriteKind::Build => append(write).await,
        WriteKind::Drop => drop_branch(write.world, write.branch),
        WriteKind::Fork | WriteKind::Reset | WriteKind::Refer => {
            let Some(id) = write.world.any_visible(|id| id.is_on(MAIN)) else { return };
            // With no lease, only the trash covers a write that starts from an old snapshot and
            // takes time.
            let is_head = head(write.world, MAIN).is_some_and(|head| head.id == id);
            write.world.table().readers += 1;
            if is_head || write.is_late || write.world.scenario.writers == Writers::Leased {
                write.pause().await;
            }
            rely_on(write, kind, &id).await;
            write.world.table().readers -= 1;
        }
    }
}

pub(crate) async fn append(write: &Write<'_>) {
    let Write { world, branch, .. } = *write;
    let name = match world.scenario.naming() {
        Naming::Content => {
            let is_hot = |name: &usize| world.is_hot(&path(DATA).join(name));
            world.choose((0..CONTENTS).collect(), is_hot).unwrap_or_default()
        }
        Naming::Unique => {
            let mut table = world.table();
            table.uploads += 1;
            table.uploads
        }
    };
    world.upload(&path(DATA).join(name), "rows");
    write.pause().await;
    let newest = |world: &World| head(world, branch).map(|head| head.manifests).unwrap_or_default();
    let base = newest(world);
    // Some manifests also name a file of an earlier one, as after a compaction.
    let merged = world.pick(base.clone()).filter(|_| world.chance(0.3));
    let mut files = vec![name.to_string()];
    files.extend(merged.as_ref().map(|merged| world.table().manifests[merged][0].clone()));
    let manifest = format!("m{}", files.join("+"));
    world.upload(&path(MANIFESTS).join(&manifest), encode(&files));
    world.table().manifests.insert(manifest.clone(), files);
    write.pause().await;

    let mut manifests = newest(world);
    let has_conflict = merged.is_some_and(|merged| !manifests.contains(&merged));
    let was_dropped = branch != MAIN && manifests.is_empty();
    if has_conflict
        || was_dropped
        || write.was_cut_off_by_a_purge()
        || (write.has_time() && world.chance(0.05))
    {
        return world.note("abandoned build", branch);
    }
    manifests.retain(|name| *name != manifest && world.chance(0.5));
    manifests.push(manifest);
    commit(write, manifests, "append");
}

/// Ends a write that read the snapshot `id` while it was visible.
pub(crate) async fn rely_on(write: &Write<'_>, kind: WriteKind, id: &VersionId) {
    let (world, hiding) = (write.world, hiding(write.world));
    let snapshot = world.table().snapshots[id].clone();
    if write.was_cut_off_by_a_purge()
        || (hiding == Hiding::Commit && !world.oracle.visible().contains(id))
    {
        return;
    }
    match (kind, hiding) {
        (WriteKind::Reset, Hiding::FilesInOrder) => truncate(write, snapshot).await,
        (WriteKind::Reset, _) => commit(write, snapshot.manifests, "rollback"),
        (WriteKind::Fork, _) => commit(write, snapshot.manifests, "fork"),
        _ => {
            write.note(if hiding == Hiding::FilesInOrder { "consumer" } else { "tag" }, id);
            if write.is_late {
                world.oracle.note_reuse_of_version(id);
            }
            store(world, Catalog { pointer: Some(id.clone()), ..catalog(world) });
            world.oracle.check();
        }
    }
}

/// Rolls back by deleting the later snapshots, whose numbers are then used again. This always takes
/// a lease, since a delete in flight cannot tell a number's old snapshot from its new one.
async fn truncate(write: &Write<'_>, snapshot: Snapshot) {
    let (world, id) = (write.world, &snapshot.id);
    let gate = process::client(world);
    let Some(lease) = take_lease(world, &gate, MAIN, WRITER_GRACE * 2).await else { return };
    let may_rewrite = write.is_late && write.has_time() && !write.was_cut_off_by_a_purge();
    if world.table().readers <= 1 && (may_rewrite || world.has(&file_of(id))) {
        if !world.has(&file_of(id)) {
            world.store.put(&file_of(id), encode(&snapshot));
            world.oracle.note_reuse_of_version(id);
        }
        forget(world, |later| later.is_on(MAIN) && later > id);
        world
            .oracle
            .expected()
            .versions
            .entry(id.clone())
            .and_modify(|record| record.superseded = None);
        store(world, Catalog { pointer: None, ..catalog(world) });
        write.note("rollback", id);
        world.oracle.check();
    }
    client::release(world, &gate, &lease).await;
}

fn drop_branch(world: &World, name: &str) {
    forget(world, |id| id.is_on(name));
    let mut catalog = catalog(world);
    catalog.branches.retain(|branch| branch != name);
    catalog.snapshots.retain(|snapshot| !snapshot.id.is_on(name));
    store(world, catalog);
    world.note("drop", name);
}

fn forget(world: &World, is_dropped: impl Fn(&VersionId) -> bool) {
    let files: Vec<_> =
        world.oracle.visible().iter().filter(|id| is_dropped(id)).map(file_of).collect();
    world.oracle.drop_versions(&is_dropped, &files);
    world.table().snapshots.retain(|id, _| !is_dropped(id));
}

fn commit(write: &Write<'_>, manifests: Vec<String>, event: &'static str) {
    let Write { world, branch, .. } = *write;
    let (base, at, mut catalog) = (head(world, branch), world.store.now(), catalog(world));
    let id = version(branch, base.as_ref().map_or(1, |base| number(&base.id) + 1));
    write.note(event, format_args!("{id} {manifests:?}"));
    let mut needs = Vec::new();
    for name in &manifests {
        needs.push(vec![path(MANIFESTS).join(name)]);
        needs.extend(world.table().manifests[name].iter().map(|file| vec![path(DATA).join(file)]));
    }
    if hiding(world) == Hiding::Floor {
        let log = log_of(number(&id));
        let earlier = log_of(number(&id) - 1);
        log.iter().filter(|file| !earlier.contains(file)).for_each(|new| world.store.put(new, ""));
        needs.extend(log.into_iter().map(|file| vec![file]));
    }
    let snapshot = Snapshot { id: id.clone(), at, manifests };
    let file = (!hiding(world).is_listed()).then(|| file_of(&id));
    match &file {
        Some(file) => world.store.put(file, encode(&snapshot)),
        None => catalog.snapshots.push(snapshot.clone()),
    }
    catalog.snapshots.sort_by(|a, b| a.id.cmp(&b.id));
    match base {
        Some(base) => {
            _ = world
                .oracle
                .expected()
                .versions
                .entry(base.id)
                .and_modify(|k| k.superseded = Some(at))
        }
        None => catalog.branches.push(branch.into()),
    }
    world.oracle.expected().versions.insert(id.clone(), VersionRecord::new(file, needs, at));
    world.table().snapshots.insert(id.clone(), snapshot);
    if write.is_late {
        world.oracle.note_reuse_of_version(&id);
    }
    store(world, catalog);
    world.oracle.check();
}
