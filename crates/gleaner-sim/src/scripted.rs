//! Single passes over the model format, and cases that chance would seldom produce.

use std::{sync::Arc, time::Duration};

use gleaner_core::{Collector, Outcome, PassOptions, Report, Writers, pass};
use gleaner_format::{Naming, VersionId};
use gleaner_store::{Clock, Timestamp, memory::Versioning};
use tokio::time::{Instant, sleep};

use crate::{
    client,
    fluree::database::Blob,
    link::{Link, Role},
    names::{LEDGER, MAIN},
    process,
    scenario::Hiding,
    scenario::{Engine, Scenario, WRITER_GRACE},
    table_layout::commit_file,
    workload::{
        self, table,
        write::{Write, WriteKind, take_lease},
    },
    world::World,
};

pub(crate) const UNDO: Duration = Duration::from_secs(600);
pub(crate) const MOMENT: Duration = Duration::from_secs(5);

/// Each way of hiding and of naming, in both kinds of bucket.
fn tables(undo: Duration) -> impl Iterator<Item = Scenario> {
    let hidings = [Hiding::Files, Hiding::FilesInOrder, Hiding::Commit].into_iter();
    let engines =
        hidings.flat_map(|h| [Naming::Unique, Naming::Content].map(|n| Engine::Table(h, n)));
    let engines = engines.chain([Engine::Table(Hiding::Floor, Naming::Unique)]);
    engines.flat_map(move |engine| {
        [Versioning::Off, Versioning::On].map(|v| Scenario::calm(engine, v, Writers::Unknown, undo))
    })
}

/// With a history that has expired.
async fn world(scenario: Scenario) -> Arc<World> {
    let world = World::new(scenario, 0, false);
    workload::begin(&world).await;
    sleep(WRITER_GRACE * 2).await;
    world
}

/// By the first daemon or the second.
pub(crate) async fn pass(world: &Arc<World>, daemon: usize) -> Report {
    pass::collect(&process::collector(world, Role::Daemon(daemon)), &PassOptions::default()).await
}

pub(crate) async fn assert_all_garbage_goes(world: &Arc<World>) {
    for _ in 0..3 {
        sleep(UNDO + MOMENT).await;
        pass(world, 0).await;
    }
    assert_eq!(
        world.recorder.result().violation.or(world.oracle.leftover()),
        None,
        "{:?}",
        world.scenario
    );
}

/// Reads the oldest version now, and comes to rely on it when the answer is awaited.
pub(crate) fn late_write(world: &Arc<World>, kind: WriteKind) -> impl Future<Output = VersionId> {
    let oldest = world.oracle.visible().remove(0);
    let branch = if kind == WriteKind::Fork { "dev" } else { MAIN };
    let write = Write::new(world, branch, UNDO);
    async move {
        table::rely_on(&write, kind, &oldest).await;
        oldest
    }
}

/// Has `fork` bring objects back, which then go into a second bin, half a period after the first.
pub(crate) async fn remove_again(world: &Arc<World>, fork: impl Future<Output = VersionId>) {
    fork.await;
    pass(world, 0).await;
    table::perform(&Write::new(world, "dev", Duration::ZERO), WriteKind::Drop).await;
    sleep(UNDO / 2).await;
    pass(world, 0).await;
}

#[tokio::test(start_paused = true)]
async fn a_pass_leaves_the_head_and_the_space_is_back_only_after_the_undo_period() {
    for scenario in tables(UNDO) {
        let world = world(scenario).await;
        let head = world.oracle.visible().pop();

        let first = pass(&world, 0).await;
        sleep(UNDO - MOMENT).await;
        let early = pass(&world, 0).await;
        sleep(MOMENT * 2).await;
        let due = pass(&world, 0).await;

        assert_eq!(world.oracle.visible(), Vec::from_iter(head), "{scenario:?}");
        assert!(first.removed.objects > 0, "{scenario:?}");
        assert_eq!((first.reclaimed.objects, early.reclaimed.objects), (0, 0), "{scenario:?}");
        assert_eq!(due.reclaimed, first.removed, "{scenario:?}");
        assert_all_garbage_goes(&world).await;
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_undo_period_a_pass_deletes_at_once_unless_a_writer_could_revive_unseen() {
    for scenario in tables(Duration::ZERO) {
        let world = world(scenario).await;

        let report = pass(&world, 0).await;

        assert!(report.removed.objects > 0, "{scenario:?}");
        assert_eq!(report.reclaimed == report.removed, !scenario.deletes_blindly(), "{scenario:?}");
        assert_all_garbage_goes(&world).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_restore_brings_every_version_back_and_they_go_again_after_its_pin() {
    for scenario in tables(UNDO) {
        let world = world(scenario).await;
        let history = world.oracle.visible();
        pass(&world, 0).await;

        let restored = client::restore(&world, &process::client(&world), Timestamp::EPOCH).await;
        pass(&world, 0).await;

        assert_eq!(restored.unwrap().versions, history[..history.len() - 1], "{scenario:?}");
        assert_eq!(world.oracle.visible(), history, "{scenario:?}");
        assert_all_garbage_goes(&world).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_next_pass_puts_back_for_a_tag_a_consumer_a_fork_or_a_rollback_that_came_late() {
    // A catalog refuses them all.
    let with_files = |s: &Scenario| !matches!(s.engine, Engine::Table(Hiding::Commit, _));
    for scenario in tables(UNDO).filter(with_files) {
        for kind in [WriteKind::Refer, WriteKind::Fork, WriteKind::Reset] {
            if matches!(scenario.engine, Engine::Table(Hiding::Floor, _))
                && kind != WriteKind::Reset
            {
                continue;
            }
            let world = world(scenario).await;
            let writing = late_write(&world, kind);
            pass(&world, 0).await;
            sleep(UNDO - MOMENT).await;
            let oldest = writing.await;
            sleep(MOMENT * 2).await;

            pass(&world, 0).await;

            assert!(
                kind != WriteKind::Refer || world.oracle.visible().contains(&oldest),
                "{scenario:?}"
            );
            assert_all_garbage_goes(&world).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_write_that_expires_before_any_pass_has_seen_it_can_be_restored() {
    let engine = Engine::Table(Hiding::Files, Naming::Unique);
    let world = world(Scenario::calm(engine, Versioning::Off, Writers::Unknown, UNDO)).await;
    let rollback = late_write(&world, WriteKind::Reset);
    pass(&world, 0).await;
    rollback.await;
    let late = world.oracle.visible().pop().unwrap();
    for _ in 0..8 {
        workload::build_now(&world, MAIN).await;
    }
    for _ in 0..2 {
        sleep(UNDO / 2 + MOMENT).await;
        pass(&world, 0).await;
    }
    assert_eq!(world.recorder.result().violation, None);

    let restored = client::restore(&world, &process::client(&world), Timestamp::EPOCH).await;

    assert!(restored.unwrap().versions.contains(&late));
    assert_all_garbage_goes(&world).await;
}

#[tokio::test(start_paused = true)]
async fn an_object_whose_bin_is_lost_does_not_go_with_an_older_bin_that_lists_it_too() {
    let engine = Engine::Table(Hiding::Files, Naming::Unique);
    let world = world(Scenario::calm(engine, Versioning::Off, Writers::Unknown, UNDO)).await;
    let fork = late_write(&world, WriteKind::Fork);
    pass(&world, 0).await;
    remove_again(&world, fork).await;
    let bins = world.store.objects_below(&world.bins());
    assert_eq!(bins.len(), 2);

    client::lose(&world, &bins.iter().max_by_key(|bin| bin.stamp.modified).unwrap().key);
    sleep(UNDO / 2 + MOMENT).await;
    pass(&world, 0).await;

    assert_all_garbage_goes(&world).await;
}

#[tokio::test(start_paused = true)]
async fn a_delete_that_landed_with_no_answer_leaves_its_object_the_whole_period() {
    for scenario in tables(UNDO).filter(Scenario::deletes_blindly) {
        let world = world(scenario).await;
        world.delay_requests(|_| Duration::from_millis(20));
        *world.delete_delay.lock() = Some(Duration::ZERO);
        let removed = pass(&world, 0).await.removed;
        *world.delete_delay.lock() = None;

        let next = pass(&world, 0).await;

        assert_eq!(world.recorder.result().violation, None, "{scenario:?}");
        assert!((1..=next.trash.tally.objects).contains(&removed.objects), "{scenario:?}");
        assert_all_garbage_goes(&world).await;
    }
}

#[tokio::test(start_paused = true)]
async fn emptying_the_trash_spares_only_what_a_running_write_could_need() {
    for scenario in tables(UNDO) {
        let world = world(scenario).await;
        pass(&world, 0).await;

        client::empty_the_trash(&world, &process::client(&world)).await;

        let is_empty = world.store.objects_below(&world.bins()).is_empty();
        assert_eq!(is_empty, !scenario.deletes_blindly(), "{scenario:?}");
        assert_all_garbage_goes(&world).await;
    }
}

/// With a history of several checkpoints that has expired.
async fn world_with_a_log(scenario: impl Fn(Scenario) -> Scenario, seed: u64) -> Arc<World> {
    let engine = Engine::Table(Hiding::Floor, Naming::Unique);
    let calm = Scenario::calm(engine, Versioning::Off, Writers::Unknown, UNDO);
    let world = World::new(scenario(calm), seed, false);
    for _ in 0..9 {
        workload::build_now(&world, MAIN).await;
    }
    sleep(WRITER_GRACE * 2).await;
    world
}

#[tokio::test(start_paused = true)]
async fn a_log_has_no_gap_where_the_bucket_declines_some_copies() {
    for seed in 0..5 {
        let world = world_with_a_log(|calm| Scenario { declines_copies: true, ..calm }, seed).await;

        pass(&world, 0).await;

        assert!(!world.has(&commit_file(8)) && world.has(&commit_file(9)));
        assert_all_garbage_goes(&world).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_log_has_no_gap_after_a_restore_that_failed() {
    let mut halfway = 0;
    for seed in 0..40 {
        let world = world_with_a_log(|calm| Scenario { fault_rate: 0.1, ..calm }, seed).await;
        let client = process::client(&world);
        while world.has(&commit_file(8)) {
            pass::collect(&client, &PassOptions::default()).await;
            sleep(MOMENT).await;
        }

        client::restore(&world, &client, Timestamp::EPOCH).await;

        assert_eq!(world.recorder.result().violation, None, "seed {seed}");
        halfway += usize::from(world.has(&commit_file(8)) && !world.has(&commit_file(1)));
    }
    assert!(halfway > 0, "no restore failed in the middle of the log");
}

#[tokio::test(start_paused = true)]
async fn a_restore_leaves_the_floor_above_versions_that_were_trimmed_earlier() {
    let world = world_with_a_log(|calm| calm, 0).await;
    pass(&world, 0).await;
    workload::build_now(&world, MAIN).await;
    let (since, history) = (world.store.now() + WRITER_GRACE, world.oracle.visible());
    sleep(WRITER_GRACE * 2).await;
    pass(&world, 0).await;

    let restored = client::restore(&world, &process::client(&world), since).await;

    assert_eq!(restored.unwrap().versions, history[..1]);
    assert_eq!(world.oracle.visible(), history);
    assert_all_garbage_goes(&world).await;
}

/// Each copy must outlast its own object's delete, however long before that it was made.
#[tokio::test(start_paused = true)]
async fn the_period_of_a_slow_slice_runs_from_its_end() {
    let calm = Scenario::calm(Engine::Fluree, Versioning::Off, Writers::Unknown, Duration::ZERO);
    let world = world(Scenario { delete_rate: 2, ..calm }).await;
    (10..=u8::MAX).for_each(|number| world.store.put(&Blob::Leaf(number).key(MAIN), "blob"));
    sleep(WRITER_GRACE * 2).await;
    let began = Instant::now();

    let report = pass(&world, 0).await;

    assert!(began.elapsed() > WRITER_GRACE * 2, "it was too quick to show anything");
    assert_eq!(report.outcome, Outcome::Collected);
    pass(&world, 0).await;
    assert_all_garbage_goes(&world).await;
}

/// A delete marker would land on the build's write, while the bin records the write before it.
#[tokio::test(start_paused = true)]
async fn an_object_that_a_failed_leased_build_wrote_again_during_the_plan_goes() {
    let world = world(Scenario::calm(Engine::Fluree, Versioning::On, Writers::Leased, UNDO)).await;
    let (orphan, gate) = (Blob::Leaf(u8::MAX).key(MAIN), process::client(&world));
    world.upload(&orphan, "blob");
    sleep(WRITER_GRACE * 2).await;
    let lease = take_lease(&world, &gate, MAIN, WRITER_GRACE).await.unwrap();
    let patient = PassOptions { patience: WRITER_GRACE, ..PassOptions::default() };
    let build = async {
        sleep(MOMENT).await;
        world.upload(&orphan, "blob");
        client::release(&world, &gate, &lease).await;
    };

    tokio::join!(pass::collect(&gate, &patient), build);

    assert_all_garbage_goes(&world).await;
}

/// The first pass leaves objects in place and fails to hide their versions. The second, which trusts
/// leases, hides the versions and crashes before it has set the objects' markers.
#[tokio::test(start_paused = true)]
async fn an_object_in_place_does_not_go_with_an_older_bin_while_its_version_can_be_restored() {
    let calm = Scenario::calm(Engine::Fluree, Versioning::On, Writers::Leased, UNDO);
    let world = world(Scenario { undo: [UNDO, UNDO / 4], ..calm }).await;
    let history = world.oracle.visible();
    let mut distrusting = process::store(&Link::new(&world, Role::Daemon(1)));
    Arc::get_mut(&mut distrusting).unwrap().rules.given.writers = Some(Writers::Unknown);
    *world.delete_delay.lock() = Some(UNDO * 10);
    pass::collect(&Collector::named(&distrusting, LEDGER).unwrap(), &PassOptions::default()).await;
    *world.delete_delay.lock() = None;
    sleep(WRITER_GRACE).await;
    world.delay_requests(|_| Duration::from_millis(20));
    let hiding = async {
        while world.oracle.visible() == history {
            sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::select! {
        _ = pass(&world, 0) => panic!("the pass ended before it could crash"),
        () = hiding => {}
    }

    for _ in 0..2 {
        sleep(UNDO / 3).await;
        pass(&world, 0).await;
    }

    assert_all_garbage_goes(&world).await;
}
