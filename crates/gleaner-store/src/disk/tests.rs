#![expect(clippy::disallowed_methods, reason = "these are the tests of `delete`")]

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    time::Duration,
};

use futures::{TryStreamExt, future::join_all};
use tempfile::TempDir;

use super::{Disk, tree::Replace, unlink};
use crate::{
    backend::{Backend, DeleteOutcome, Deletion, Disposal, Guard, Object},
    error::ErrorKind,
    key::Key,
    meter::Meter,
    records::Records,
    time::{Clock, Timestamp},
    trash::TrashFolder,
};

fn key(text: &str) -> Key {
    Key::parse(text).unwrap()
}

async fn store_with(keys: &[&str]) -> (TempDir, Disk, Vec<Object>) {
    let folder = TempDir::new().unwrap();
    let disk = Disk::open(folder.path(), Meter::default()).unwrap();
    let mut objects = Vec::new();
    for key in keys.iter().copied().map(key) {
        assert!(disk.create(&key, "old".into()).await.unwrap());
        let stamp = disk.stat(&key).await.unwrap().unwrap();
        objects.push(Object::new(key, stamp));
    }
    (folder, disk, objects)
}

fn plainly<'a>(disk: &Disk, objects: &'a [Object]) -> Deletion<'a> {
    let deadline = disk.now() + Duration::from_secs(600);
    let (disposal, guard) = (Disposal::Destroy, Guard::Off);
    Deletion { objects, disposal, guard, deadline, durable: false, in_order: false }
}

fn trash() -> TrashFolder {
    TrashFolder { table: Key::root(), folder: key("trash") }
}

#[tokio::test]
async fn a_scan_has_each_file_of_a_listing_once() {
    let (folder, disk, _) = store_with(&["top", ".gleaner/own", "p=0/.gleaner/own"]).await;
    let files = (0..1_100).flat_map(|n| [format!("{n}"), format!("p=0/{n}")]);
    for file in files.chain((0..20).map(|n| format!("p={n}/q=0/file"))) {
        let path = folder.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "").unwrap();
    }
    let mut scanned = disk.scan(Key::root()).try_concat().await.unwrap();
    let mut listed = disk.list(&Key::root()).await.unwrap().objects;
    for objects in [&mut scanned, &mut listed] {
        objects.sort_by(|a, b| a.key.cmp(&b.key));
    }
    assert_eq!((scanned.len(), scanned), (2_221, listed));
}

#[tokio::test]
async fn a_scan_of_many_small_folders_comes_in_few_chunks() {
    let files: Vec<_> = (0..100).map(|n| format!("p={n}/file")).collect();
    let (_folder, disk, _) = store_with(&Vec::from_iter(files.iter().map(String::as_str))).await;
    let chunks: Vec<_> = disk.scan(Key::root()).try_collect().await.unwrap();
    assert_eq!(chunks.concat().len(), 100);
    assert!(chunks.len() < 10, "{} chunks", chunks.len());
}

#[tokio::test]
async fn a_file_goes_to_the_trash_and_back_with_its_stamp_unless_its_name_is_too_long() {
    let long = format!("d/{}", "x".repeat(250));
    let (_folder, disk, objects) = store_with(&["d/e/dead", &long]).await;
    let (trash, dead) = (trash(), &objects[0]);
    let place = trash.place_of(&dead.key).unwrap();

    let disposal = Disposal::Rename(&trash);
    let outcomes = disk.delete(Deletion { disposal, ..plainly(&disk, &objects) }).await;

    assert!(
        matches!(outcomes[..], [DeleteOutcome::Deleted, DeleteOutcome::Immovable]),
        "{outcomes:?}"
    );
    let stamps = disk.stat_all(&[dead.key.clone(), objects[1].key.clone()]).await.unwrap();
    assert_eq!(stamps, [None, Some(objects[1].stamp.clone())]);
    disk.prune_folders(vec![dead.key.parent()], &Key::root()).await.unwrap();
    assert!(disk.rename(&place, &dead.key).await.unwrap());
    assert_eq!(disk.stat(&dead.key).await.unwrap().as_ref(), Some(&dead.stamp));
}

fn rewrite(disk: &Disk, key: &Key) {
    disk.tree.write(key, b"new", Replace::UnderLock).unwrap();
}

#[tokio::test]
async fn a_guarded_delete_spares_a_file_written_since_it_was_listed() {
    for guard in [Guard::Through(&trash()), Guard::InPlace] {
        let (_folder, disk, objects) = store_with(&["d/dead", "d/revived"]).await;
        rewrite(&disk, &objects[1].key);

        let outcomes = disk.delete(Deletion { guard, ..plainly(&disk, &objects) }).await;

        assert!(
            matches!(outcomes[..], [DeleteOutcome::Deleted, DeleteOutcome::Rewritten]),
            "{outcomes:?}"
        );
        let left = disk.list(&Key::root()).await.unwrap().objects;
        assert_eq!(left.iter().map(|left| left.key.as_str()).collect::<Vec<_>>(), ["d/revived"]);
    }
}

#[tokio::test]
async fn a_guarded_delete_spares_a_file_written_just_after_its_first_check() {
    let (folder, disk, objects) = store_with(&["d/revived"]).await;
    let (home, aside) = (disk.tree.make_folder("d").unwrap(), disk.tree.make_folder("a").unwrap());

    let revive = || rewrite(&disk, &objects[0].key);
    let outcome =
        unlink::rename_unless_rewritten(&home, (&aside, "revived"), &objects[0], revive).unwrap();

    assert!(matches!(outcome, DeleteOutcome::Rewritten));
    assert_eq!(fs::read(folder.path().join("d/revived")).unwrap(), b"new");
}

#[tokio::test]
async fn nothing_is_deleted_after_the_deadline() {
    let (folder, disk, objects) = store_with(&["d/x"]).await;
    let outcomes =
        disk.delete(Deletion { deadline: Timestamp::EPOCH, ..plainly(&disk, &objects) }).await;
    assert!(
        matches!(&outcomes[..], [DeleteOutcome::Failed(error)] if error.kind == ErrorKind::Late)
    );
    assert!(folder.path().join("d/x").exists());
}

#[tokio::test]
async fn a_folder_swapped_for_a_link_is_not_followed() {
    let (folder, disk, objects) = store_with(&["d/x"]).await;
    let outside = TempDir::new().unwrap();
    fs::rename(folder.path().join("d"), outside.path().join("d")).unwrap();
    symlink(outside.path().join("d"), folder.path().join("d")).unwrap();

    let outcomes = disk.delete(plainly(&disk, &objects)).await;

    assert!(
        matches!(&outcomes[..], [DeleteOutcome::Failed(error)] if error.kind == ErrorKind::Malformed)
    );
    assert!(outside.path().join("d/x").exists());
    assert!(disk.read(&key("d/x"), 99).await.is_err());
    assert_eq!(disk.list(&Key::root()).await.unwrap().links, [key("d")]);
}

#[tokio::test]
async fn a_store_that_went_away_is_not_empty() {
    let (folder, disk, _) = store_with(&["d/x"]).await;
    assert!(disk.read(&key("d/absent"), 99).await.unwrap().is_none());
    drop(folder);
    assert!(disk.read(&key("d/x"), 99).await.is_err());
    assert!(disk.list(&key("d")).await.is_err());
}

#[tokio::test]
async fn create_never_overwrites_and_read_keeps_its_limit() {
    let (_folder, disk, _) = store_with(&["x"]).await;
    assert!(!disk.create(&key("x"), "other".into()).await.unwrap());
    assert_eq!(disk.read(&key("x"), 3).await.unwrap().unwrap().bytes, "old");
    assert!(disk.read(&key("x"), 2).await.is_err());
}

#[tokio::test]
async fn what_is_created_takes_the_mode_of_the_store() {
    let folder = TempDir::new().unwrap();
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o770)).unwrap();
    let disk = Disk::open(folder.path(), Meter::default()).unwrap();
    disk.swap(&key("state/gate"), None, "{}".into()).await.unwrap();

    let mode = |path| fs::metadata(folder.path().join(path)).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("state"), mode("state/gate")), (0o770, 0o660));
}

#[tokio::test]
async fn of_racing_swaps_exactly_one_wins() {
    let (_folder, disk, _) = store_with(&["r"]).await;
    let (record, seen) = (key("r"), disk.load(&key("r")).await.unwrap().unwrap());
    let swaps = (0..16).map(|n| disk.swap(&record, Some(&seen.revision), n.to_string().into()));
    let winners = join_all(swaps).await.into_iter().filter(|won| *won.as_ref().unwrap());
    assert_eq!(winners.count(), 1);
}

#[tokio::test]
async fn a_lock_excludes_others_until_it_is_dropped() {
    let (_folder, disk, _) = store_with(&[]).await;
    let name = key("state/pass.lock");
    let held = disk.try_lock(&name).await.unwrap().unwrap();
    assert!(disk.is_locked(&name).await.unwrap());
    assert!(disk.try_lock(&name).await.unwrap().is_none());
    drop(held);
    assert!(!disk.is_locked(&name).await.unwrap());
}

#[tokio::test]
async fn a_freeze_keeps_a_record_from_being_created_and_writes_nothing() {
    let (folder, disk, _) = store_with(&[]).await;
    let record = key("state/ledger/gate");
    let frozen = disk.freeze(&record).await.unwrap().unwrap();
    assert!(disk.swap(&record, None, "{}".into()).await.is_err());
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    drop(frozen);
    assert!(disk.swap(&record, None, "{}".into()).await.unwrap());
}

#[tokio::test]
async fn each_fate_is_its_own_objects_whatever_order_the_files_went_in() {
    let keys: Vec<_> = (0..120).map(|number| format!("{}/{number}", number / 50)).collect();
    let (_folder, disk, mut objects) =
        store_with(&keys.iter().map(String::as_str).collect::<Vec<_>>()).await;
    objects.reverse();
    objects.iter().step_by(7).for_each(|object| rewrite(&disk, &object.key));

    let outcomes =
        disk.delete(Deletion { guard: Guard::InPlace, ..plainly(&disk, &objects) }).await;

    assert_eq!(outcomes.len(), objects.len());
    for (at, (object, outcome)) in objects.iter().zip(outcomes).enumerate() {
        assert_eq!(
            matches!(outcome, DeleteOutcome::Rewritten),
            at % 7 == 0,
            "{outcome:?} for {}",
            object.key
        );
        assert_eq!(disk.stat(&object.key).await.unwrap().is_some(), at % 7 == 0);
    }
}

#[tokio::test]
async fn deletes_in_order_stop_at_a_folders_first_failure() {
    let (folder, disk, objects) = store_with(&["a/3", "a/2", "a/1", "b/1"]).await;
    fs::remove_file(folder.path().join("a/2")).unwrap();
    fs::create_dir(folder.path().join("a/2")).unwrap();
    let objects = [2, 1, 0, 3].map(|at| objects[at].clone());

    let outcomes = disk.delete(Deletion { in_order: true, ..plainly(&disk, &objects) }).await;

    let as_due = matches!(
        outcomes[..],
        [
            DeleteOutcome::Deleted,
            DeleteOutcome::Failed(_),
            DeleteOutcome::Failed(_),
            DeleteOutcome::Deleted
        ]
    );
    assert!(as_due, "{outcomes:?}");
    assert!(folder.path().join("a/3").exists());
}

#[tokio::test]
async fn a_file_in_the_page_cache_is_not_read_through_a_link() {
    let (folder, disk, _) = store_with(&["d/file"]).await;
    symlink("d", folder.path().join("folder")).unwrap();
    symlink("file", folder.path().join("d/link")).unwrap();

    for linked in ["folder/file", "d/link"] {
        fs::read(folder.path().join(linked)).unwrap();
        assert!(disk.read(&key(linked), 9).await.is_err(), "{linked}");
    }
}

#[tokio::test]
async fn only_files_are_left_out_of_a_listing() {
    let (folder, disk, objects) = store_with(&["kept", "file.x", "folder.x/file"]).await;
    symlink("kept", folder.path().join("link.x")).unwrap();
    let listing =
        disk.list_folder_without(&Key::root(), |name| name.ends_with(".x")).await.unwrap();
    assert_eq!(listing.objects, objects[..1]);
    assert_eq!((listing.folders, listing.links), (vec![key("folder.x")], vec![key("link.x")]));
}
