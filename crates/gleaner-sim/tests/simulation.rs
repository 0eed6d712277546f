use std::ops::Range;

use gleaner_sim::{Coverage, FIRST_SEED_WITH_A_FLOOR, FIRST_SEED_WITH_PROCESSES, Scenario, run};

const SEEDS: u64 = 200;
const SEEDS_WITH_PROCESSES: u64 = 40;
const SEEDS_WITH_A_FLOOR: u64 = 30;

fn assert_promises_are_kept(seeds: Range<u64>, events: &[&str]) {
    let mut coverage = Coverage::default();
    for seed in seeds {
        let run = run(seed, false);
        assert_eq!(run.violation, None, "seed {seed}: {:?}", Scenario::of(seed));
        coverage.absorb(run.coverage);
    }
    for event in events {
        assert!(coverage.0.contains_key(event), "no run had {event:?}: {coverage:?}");
    }
}

#[test]
fn a_fixed_set_of_seeds_keeps_every_promise() {
    let writes = ["build", "append", "fork", "rebase", "rollback", "drop", "tag", "consumer"];
    let clients = ["pin", "hold", "restore", "empty", "lost record"];
    let passes = ["commit", "copy", "declined", "removed", "purged", "put back"];
    let faults = ["crash", "stall", "error", "throttled", "lost reply", "late delete"];
    let races = ["short lease", "late write", "pin came too late"];
    assert_promises_are_kept(0..SEEDS, &[&writes[..], &clients, &passes, &faults, &races].concat());
}

#[test]
fn seeds_with_imitated_raft_nodes_and_servers_keep_every_promise() {
    let nodes = ["stale node", "all nodes stale", "silent node", "scoped token"];
    let servers = ["served", "silent server", "refused branch"];
    let dns = ["server leaves DNS", "no address", "unresolved"];
    let ends = ["node lags for good", "server lags for good", "removed", "purged"];
    let seeds = FIRST_SEED_WITH_PROCESSES..FIRST_SEED_WITH_PROCESSES + SEEDS_WITH_PROCESSES;
    assert_promises_are_kept(seeds, &[&nodes[..], &servers, &dns, &ends].concat());
}

#[test]
fn seeds_with_a_floor_keep_every_promise() {
    let events =
        ["append", "rollback", "late write", "pin", "restore", "trimmed", "purged", "put back"];
    let seeds = FIRST_SEED_WITH_A_FLOOR..FIRST_SEED_WITH_A_FLOOR + SEEDS_WITH_A_FLOOR;
    assert_promises_are_kept(seeds, &events);
}

#[test]
fn a_seed_replays_exactly() {
    for seed in (0..8).chain((FIRST_SEED_WITH_PROCESSES..).take(4)) {
        assert_eq!(run(seed, false), run(seed, false));
    }
    assert_ne!(run(0, false).trace, run(1, false).trace);
}
