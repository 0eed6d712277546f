//! The metrics that are worked out afresh for each scrape.

use std::collections::BTreeMap;

use gleaner_core::LeaseKind;
use gleaner_store::Timestamp;
use prometheus::{IntGauge, Registry, TextEncoder};

use crate::{
    gauges::{Gauges, PlanGauges},
    metrics::{Labels, TABLE_LABELS, WELL_FORMED, counters, gauges},
    registry::StoreRegistry,
    store::StoreState,
    store_set::StoreSet,
};

pub(crate) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The text of a scrape. This sends no request to a store.
pub(crate) fn render(registry: &StoreRegistry) -> String {
    // Derived metrics go in a registry of their own, so that two scrapes share no state.
    let (derived, stores, mut text) = (Registry::new(), registry.current(), String::new());
    encode(&registry.metrics.registry, &mut text);
    add_stores(&derived, &stores.stores);
    let tables = samples(&stores);
    encode_tables(&tables, &mut text);
    add_breakdowns(&derived, &tables);
    let help = "Requests to stores and tables.";
    let requests =
        counters(&derived, "gleaner_store_requests_total", help, &["operation", "outcome"]);
    for ((operation, outcome), count) in registry.metrics.meter.totals() {
        requests.with_label_values(&[operation.label(), outcome]).inc_by(count);
    }
    encode(&derived, &mut text);
    text
}

fn encode(registry: &Registry, text: &mut String) {
    TextEncoder::new().encode_utf8(&registry.gather(), text).expect(WELL_FORMED);
}

fn add_stores(derived: &Registry, states: &[StoreState]) {
    let by_store = |name, help| gauges(derived, name, help, &["store"]);
    let up = by_store("gleaner_store_up", "Whether the last listing worked.");
    let paused = by_store("gleaner_paused", "Whether `gleaner pause` is in force.");
    let oldest_hold = by_store(
        "gleaner_oldest_hold_age_seconds",
        "Since the oldest hold was granted; 0 with none.",
    );
    let leases = gauges(derived, "gleaner_leases", "Leases, as last seen.", &["kind"]);
    for kind in LeaseKind::ALL {
        leases.with_label_values(&[kind.to_string()]);
    }
    let help =
        "Whether a Raft node or a serving process gave a good answer when it was last asked.";
    let process_up = gauges(derived, "gleaner_process_up", help, &["store", "process"]);
    for state in states {
        for (process, is_up) in state.store.process_health() {
            process_up.with_label_values(&[state.store.name(), &process]).set(is_up.into());
        }
        let (store, status) = ([state.store.name()], state.status.lock().clone());
        if let Some(listing) = status.listing {
            up.with_label_values(&store).set(listing.is_ok().into());
        }
        paused.with_label_values(&store).set(status.pause.is_some().into());
        let now = state.store.now();
        let mut held_since = now;
        for table in state.tables().iter().filter(|table| table.is_selected()) {
            for lease in table.collector.gate().last_seen().leases() {
                leases.with_label_values(&[lease.terms.kind.to_string()]).inc();
                if lease.terms.kind == LeaseKind::Hold {
                    held_since = held_since.min(lease.granted_at);
                }
            }
        }
        oldest_hold.with_label_values(&store).set(gauge_value(now.since(held_since).as_secs()));
    }
}

/// One table at the time of a scrape.
struct Sample {
    labels: Labels,
    gauges: Gauges,
    reclaimed_last_day: u64,
    now: Timestamp,
}

impl Sample {
    fn plan(&self) -> Option<&PlanGauges> {
        self.gauges.plan.as_ref()
    }
}

fn samples(stores: &StoreSet) -> Vec<Sample> {
    let samples = stores.tables().filter_map(|table| {
        let metrics = table.metrics.as_ref()?;
        Some(Sample {
            labels: metrics.labels.clone(),
            gauges: metrics.gauges(),
            reclaimed_last_day: table.reclaimed_last_day(),
            now: table.now(),
        })
    });
    samples.collect()
}

/// Each gauge is encoded by itself, since a series takes far more memory than its text.
fn encode_tables(tables: &[Sample], text: &mut String) {
    // `merge` combines tables that share a label. A table whose value is `None` has no series.
    let mut by_table =
        |name, help, merge: fn(u64, u64) -> u64, value_of: fn(&Sample) -> Option<u64>| {
            let mut merged = BTreeMap::<&Labels, u64>::new();
            for (labels, own) in tables.iter().filter_map(|t| Some((&t.labels, value_of(t)?))) {
                merged.entry(labels).and_modify(|all| *all = merge(*all, own)).or_insert(own);
            }
            let own = Registry::new();
            let gauge = gauges(&own, name, help, &TABLE_LABELS);
            for (labels, value) in merged {
                gauge.with_label_values(labels).set(gauge_value(value));
            }
            encode(&own, text);
        };
    let sum = u64::saturating_add;
    by_table("gleaner_garbage_bytes", "Bytes that may go and have not.", sum, |t| {
        Some(t.gauges.bytes().garbage)
    });
    by_table("gleaner_waiting_bytes", "Bytes that wait for an age, pin or guard.", sum, |t| {
        Some(t.gauges.bytes().waiting)
    });
    by_table("gleaner_live_bytes", "Bytes that heads and keep hold.", sum, |t| {
        Some(t.gauges.bytes().live)
    });
    by_table("gleaner_trash_bytes", "Bytes that were removed, and can be put back.", sum, |t| {
        Some(t.gauges.bytes().trash)
    });
    let help = "For how long the oldest trash could have been purged; 0 with none.";
    by_table("gleaner_overdue_trash_seconds", help, u64::max, |t| {
        Some(t.plan()?.overdue_trash_seconds(t.now))
    });
    let help = "Bytes that any process deleted in this hour and the 23 before it.";
    by_table("gleaner_reclaimed_last_day_bytes", help, sum, |t| Some(t.reclaimed_last_day));
    let help = "Garbage, and waiting bytes whose wait has ended since the last plan.";
    by_table("gleaner_overdue_bytes", help, sum, |t| Some(t.plan()?.overdue_bytes(t.now)));
    let help = "For how long the oldest garbage could have gone; 0 with none.";
    by_table("gleaner_overdue_seconds", help, u64::max, |t| Some(t.plan()?.overdue_seconds(t.now)));
    let help = "Whether writers that should take leases count as unknown.";
    by_table("gleaner_writers_distrusted", help, u64::max, |t| {
        Some(t.plan()?.writers_distrusted.into())
    });
    by_table("gleaner_damaged", "Whether damage stops the ledger.", u64::max, |t| {
        Some(t.gauges.damaged.into())
    });
    // Among tables that share a label, the oldest success is the one to alert on.
    let help = "When a pass last succeeded; 0 if none has.";
    by_table("gleaner_last_success_timestamp_seconds", help, u64::min, |t| {
        Some(t.gauges.last_success.map_or(0, |at| at.since(Timestamp::EPOCH).as_secs()))
    });
}

/// A table has series only for its own safety level and reasons. With a zero for each of the
/// others, 1,000 tables would make 17,000 series.
fn add_breakdowns(derived: &Registry, tables: &[Sample]) {
    let by =
        |label, name, help| gauges(derived, name, help, &[&TABLE_LABELS[..], &[label]].concat());
    let safety = by("level", "gleaner_safety_level", "1 for the safety level of the last plan.");
    let waiting = by("reason", "gleaner_waiting_reason_bytes", "Waiting bytes, by why they wait.");
    let overdue =
        by("cause", "gleaner_overdue_trash_bytes", "Trash past its time, by why it stays.");
    let add = |gauge: IntGauge, bytes| gauge.set(gauge.get().saturating_add(gauge_value(bytes)));
    for sample in tables {
        let ([store, table], Some(plan)) = (&sample.labels, sample.plan()) else { continue };
        safety.with_label_values(&[store, table, &plan.safety.to_string()]).inc();
        for own in &plan.waiting {
            add(
                waiting.with_label_values(&[store, table, &own.reason.to_string()]),
                own.tally.bytes,
            );
        }
        let bytes = plan.overdue_trash_bytes(sample.now);
        if bytes > 0 {
            let cause = sample.gauges.overdue_cause.unwrap_or("queued");
            add(overdue.with_label_values(&[store.as_str(), table, cause]), bytes);
        }
    }
}

fn gauge_value(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}
