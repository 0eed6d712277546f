#![expect(clippy::disallowed_methods, reason = "these are the tests of `delete`")]

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    time::Duration,
};

use futures::future::join_all;
use tempfile::TempDir;

use super::*;
use crate::{Guard, Object, Records};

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
    Deletion { objects, guard: Guard::Off, deadline, durable: false, in_order: false }
}

fn rewrite(disk: &Disk, key: &Key) {
    disk.tree.write(key, b"new", Replace::Always).unwrap();
}

#[tokio::test]
async fn a_guarded_delete_spares_a_file_written_since_it_was_listed() {
    for guard in [Guard::Through(&key("aside")), Guard::InPlace] {
        let (_folder, disk, objects) = store_with(&["d/dead", "d/revived"]).await;
        rewrite(&disk, &objects[1].key);

        let fates = disk.delete(Deletion { guard, ..plainly(&disk, &objects) }).await;

        assert!(matches!(fates[..], [Fate::Deleted, Fate::Rewritten]), "{fates:?}");
        let left = disk.list(&Key::root()).await.unwrap().objects;
        assert_eq!(left.iter().map(|left| left.key.as_str()).collect::<Vec<_>>(), ["d/revived"]);
    }
}

#[tokio::test]
async fn a_guarded_delete_spares_a_file_written_just_after_its_first_check() {
    let (folder, disk, objects) = store_with(&["d/revived"]).await;
    let (home, aside) = (disk.tree.make_folder("d").unwrap(), disk.tree.make_folder("a").unwrap());

    let revive = || rewrite(&disk, &objects[0].key);
    let fate =
        unlink::unlink_unless_rewritten(&home, (&aside, "revived"), &objects[0], revive).unwrap();

    assert!(matches!(fate, Fate::Rewritten));
    assert_eq!(fs::read(folder.path().join("d/revived")).unwrap(), b"new");
}

#[tokio::test]
async fn nothing_is_deleted_after_the_deadline() {
    let (folder, disk, objects) = store_with(&["d/x"]).await;
    let fates =
        disk.delete(Deletion { deadline: Timestamp::EPOCH, ..plainly(&disk, &objects) }).await;
    assert!(matches!(&fates[..], [Fate::Failed(error)] if error.kind == ErrorKind::Late));
    assert!(folder.path().join("d/x").exists());
}

#[tokio::test]
async fn a_folder_swapped_for_a_link_is_not_followed() {
    let (folder, disk, objects) = store_with(&["d/x"]).await;
    let outside = TempDir::new().unwrap();
    fs::rename(folder.path().join("d"), outside.path().join("d")).unwrap();
    symlink(outside.path().join("d"), folder.path().join("d")).unwrap();

    let fates = disk.delete(plainly(&disk, &objects)).await;

    assert!(matches!(&fates[..], [Fate::Failed(error)] if error.kind == ErrorKind::Malformed));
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
