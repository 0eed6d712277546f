//! With any one guard taken out of the core, some run must lose data.
//!
//! Each guard has a scenario that presses on it, or a script. Seeds are searched and not recorded,
//! since a change to the order of a pass's requests makes each seed another run.

use std::{sync::Arc, thread, time::Duration};

use gleaner_core::{
    PassOptions, Writers,
    pass::collect,
    sabotage::{Guard, take_out},
};
use gleaner_format::Naming;
use gleaner_store::memory::Versioning;
use tokio::time::sleep;

use crate::{
    names::MAIN,
    process,
    recorder::Violation,
    scenario::Hiding,
    scenario::{Engine, Scenario, WRITER_GRACE},
    scripted::{MOMENT, UNDO, late_write, pass, remove_again},
    scripted_processes,
    simulation::{play, simulate},
    table_layout::commit_file,
    workload::{
        self, table,
        write::{Write, WriteKind, take_lease},
    },
    world::World,
};

const MAX_SEEDS: u64 = 400;

macro_rules! a_test_for_each {
    ($($test:ident: $guard:ident,)*) => {
        $(#[test]
        fn $test() {
            assert_a_loss_without(Guard::$guard);
        })*

        /// Fails to compile if a guard has no test.
        const _: fn(Guard) = |guard| match guard { $(Guard::$guard => (),)* };
    };
}

a_test_for_each! {
    rereading_the_heads: RereadingTheHeads,
    marking_sibling_branches: MarkingSiblingBranches,
    marking_age_guarded_versions: MarkingAgeGuardedVersions,
    hiding_before_removing: HidingBeforeRemoving,
    waiting_for_builds: WaitingForBuilds,
    checking_pins_against_the_slice: CheckingPinsAgainstTheSlice,
    writer_grace_for_objects: WriterGraceForObjects,
    writer_grace_for_versions: WriterGraceForVersions,
    expiring_deletes: ExpiringDeletes,
    waiting_out_an_unanswered_delete: WaitingOutAnUnansweredDelete,
    putting_back: PuttingBack,
    putting_back_objects_first: PuttingBackObjectsFirst,
    marking_before_a_purge: MarkingBeforeAPurge,
    sparing_other_bins_claims: SparingOtherBinsClaims,
    purging_bins_in_order: PurgingBinsInOrder,
    keeping_what_nodes_name: KeepingWhatNodesName,
    keeping_what_servers_serve: KeepingWhatServersServe,
    deferring_for_a_new_server: DeferringForANewServer,
    keeping_unanswered_branches: KeepingUnansweredBranches,
    remembering_served_versions: RememberingServedVersions,
    min_age_after_a_move: MinAgeAfterAMove,
    keeping_servers_while_dns_is_down: KeepingServersWhileDnsIsDown,
    putting_back_served_versions: PuttingBackServedVersions,
    trimming_only_from_the_start: TrimmingOnlyFromTheStart,
    trimming_one_entry_at_a_time: TrimmingOneEntryAtATime,
}

fn assert_a_loss_without(guard: Guard) {
    let run = move |seed| {
        simulate(scenario(guard), seed, false, async |world| Box::pin(script(guard, world)).await)
            .violation
    };
    // A guard is out for one thread only.
    let search = thread::spawn(move || {
        take_out(guard);
        (0..MAX_SEEDS).find_map(|seed| match run(seed)? {
            Violation::Loss(loss) => Some((seed, loss)),
            Violation::Leak(_) => None,
        })
    });
    let (seed, loss) = search.join().unwrap().expect("no seed lost anything");
    println!("without {guard:?}, seed {seed}: {loss}");
    assert_eq!(run(seed), None, "seed {seed} fails with the guard too");
}

fn scenario(guard: Guard) -> Scenario {
    let files = |naming, versioning, writers, undo| {
        Scenario::calm(Engine::Table(Hiding::Files, naming), versioning, writers, undo)
    };
    let slow = |naming, writers| Scenario {
        latency: Duration::from_secs(3),
        ..files(naming, Versioning::On, writers, Duration::ZERO)
    };
    let (leased, unknown) = (slow(Naming::Unique, Writers::Leased), Writers::Unknown);
    let with_trash = files(Naming::Unique, Versioning::Off, unknown, UNDO);
    let floor = Engine::Table(Hiding::Floor, Naming::Unique);
    let with_a_log = Scenario::calm(floor, Versioning::On, unknown, Duration::ZERO);
    match guard {
        Guard::MarkingSiblingBranches
        | Guard::HidingBeforeRemoving
        | Guard::WaitingForBuilds
        | Guard::CheckingPinsAgainstTheSlice => leased,
        Guard::MarkingAgeGuardedVersions => Scenario { min_age: WRITER_GRACE * 2, ..leased },
        Guard::WaitingOutAnUnansweredDelete => Scenario { latency: Duration::ZERO, ..leased },
        Guard::ExpiringDeletes => Scenario { fault_rate: 0.06, ..leased },
        Guard::RereadingTheHeads | Guard::WriterGraceForVersions => slow(Naming::Unique, unknown),
        Guard::WriterGraceForObjects => slow(Naming::Content, unknown),
        Guard::PuttingBack | Guard::PuttingBackObjectsFirst | Guard::SparingOtherBinsClaims => {
            with_trash
        }
        Guard::MarkingBeforeAPurge => files(Naming::Content, Versioning::On, unknown, UNDO),
        Guard::PurgingBinsInOrder => Scenario { undo: [UNDO, MOMENT], ..with_trash },
        Guard::KeepingWhatNodesName => scripted_processes::calm(3, 0, Duration::ZERO),
        Guard::KeepingWhatServersServe
        | Guard::DeferringForANewServer
        | Guard::KeepingUnansweredBranches
        | Guard::RememberingServedVersions
        | Guard::MinAgeAfterAMove => scripted_processes::calm(0, 2, Duration::ZERO),
        Guard::KeepingServersWhileDnsIsDown => {
            Scenario { min_age: Duration::ZERO, ..scripted_processes::calm(0, 2, Duration::ZERO) }
        }
        Guard::PuttingBackServedVersions => scripted_processes::calm(0, 2, UNDO),
        Guard::TrimmingOnlyFromTheStart => with_a_log,
        Guard::TrimmingOneEntryAtATime => Scenario { fault_rate: 0.06, ..with_a_log },
    }
}

async fn script(guard: Guard, world: &Arc<World>) {
    if guard == Guard::WriterGraceForVersions {
        return fork_from_a_head_that_is_replaced(world).await;
    } else if guard == Guard::WaitingOutAnUnansweredDelete {
        return lease_after_a_pass_that_got_no_answer(world).await;
    } else if guard == Guard::KeepingUnansweredBranches {
        return scripted_processes::fall_silent_before_a_second_branch_expires(world).await;
    } else if guard == Guard::PuttingBackServedVersions {
        return scripted_processes::return_to_dns_with_a_root_in_the_trash(world).await;
    } else if guard == Guard::TrimmingOnlyFromTheStart {
        return trim_a_log_whose_first_commit_is_young(world).await;
    } else if guard == Guard::TrimmingOneEntryAtATime {
        return trim_a_log_while_some_deletes_fail(world).await;
    } else if world.scenario.undo[0].is_zero() {
        return play(world).await;
    }
    workload::begin(world).await;
    sleep(WRITER_GRACE * 2).await;
    let (tag, fork) = (late_write(world, WriteKind::Refer), late_write(world, WriteKind::Fork));
    pass(world, 0).await;
    match guard {
        Guard::PuttingBackObjectsFirst => {
            tag.await;
            // No pass is running, so nothing excuses a version that comes back before its objects.
            world.oracle.expected().reused.clear();
        }
        Guard::SparingOtherBinsClaims => {
            remove_again(world, fork).await;
            sleep(UNDO / 2 + MOMENT).await;
        }
        // The second daemon's bin takes objects that the first one's versions need.
        Guard::PurgingBinsInOrder => {
            workload::build_now(world, MAIN).await;
            sleep(WRITER_GRACE * 2).await;
            pass(world, 1).await;
            sleep(MOMENT * 2).await;
        }
        _ => {
            fork.await;
            sleep(UNDO + MOMENT).await;
        }
    }
    pass(world, 1).await;
    if guard == Guard::PuttingBack
        && let Some(loss @ Violation::Loss(_)) = world.oracle.leftover()
    {
        world.recorder.violate(loss);
    }
}

async fn lease_after_a_pass_that_got_no_answer(world: &Arc<World>) {
    workload::begin(world).await;
    *world.delete_delay.lock() = Some(MOMENT / 2);
    pass(world, 0).await;
    take_lease(world, &process::client(world), MAIN, WRITER_GRACE).await;
    sleep(MOMENT).await;
}

/// A bucket gives a new date to what a restore puts back.
async fn trim_a_log_whose_first_commit_is_young(world: &Arc<World>) {
    workload::begin(world).await;
    sleep(WRITER_GRACE * 2).await;
    world.store.put(&commit_file(1), "");
    pass(world, 0).await;
}

/// These are a client's passes, since a daemon's could crash and never end.
async fn trim_a_log_while_some_deletes_fail(world: &Arc<World>) {
    workload::begin(world).await;
    for _ in 0..3 {
        sleep(WRITER_GRACE * 2).await;
        collect(&process::client(world), &PassOptions::default()).await;
    }
}

async fn fork_from_a_head_that_is_replaced(world: &Arc<World>) {
    workload::begin(world).await;
    sleep(WRITER_GRACE * 2).await;
    let head = world.oracle.visible().pop().unwrap();
    let fork = Write::new(world, "dev", WRITER_GRACE / 2);
    workload::build_now(world, MAIN).await;
    pass(world, 0).await;
    table::rely_on(&fork, WriteKind::Fork, &head).await;
}
