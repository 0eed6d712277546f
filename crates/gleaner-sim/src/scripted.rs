//! Cases that chance would seldom produce.

use std::time::Duration;

use gleaner_core::{Outcome, PassOptions, Writers};
use gleaner_store::memory::Versioning;
use tokio::time::{Instant, sleep};

use crate::{
    Scenario,
    database::{Blob, MAIN},
    link::Link,
    scenario::WRITER_GRACE,
    world::World,
    writer,
};

/// Here a copy stays for twice the grace, so a later delete would have less than a grace of cover.
#[tokio::test(start_paused = true)]
async fn a_slow_slice_stops_before_its_safety_copies_are_too_old_and_later_passes_finish_it() {
    let is_slow_and_recoverable = |seed: &u64| {
        let Scenario { versioning, writers, delete_rate, latency, .. } = Scenario::of(*seed);
        (versioning, writers, delete_rate) == (Versioning::Off, Writers::Unknown, 2)
            && latency < Duration::from_millis(100)
    };
    let world = World::new((0..).find(is_slow_and_recoverable).unwrap(), false);
    world.end_faults();
    writer::begin(&world).await;
    let orphans: Vec<_> = (10..=u8::MAX).map(|number| Blob::Leaf(number).key(MAIN)).collect();
    orphans.iter().for_each(|orphan| world.store.put(orphan, "blob"));
    sleep(WRITER_GRACE * 2).await;
    let (collector, options, began) =
        (Link::client(&world), PassOptions::default(), Instant::now());

    let report = collector.collect(&options).await;

    assert!(began.elapsed() <= WRITER_GRACE, "it deleted for {:?}", began.elapsed());
    assert_eq!(report.outcome, Outcome::Deferred);
    for _ in 0..5 {
        collector.collect(&options).await;
    }
    assert!(!orphans.iter().any(|orphan| world.has(orphan)));
    assert_eq!(world.result().violation, None);
}
