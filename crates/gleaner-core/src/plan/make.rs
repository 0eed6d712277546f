//! Makes a plan: scan, retention, mark, classify, and then what to do about the trash.

use std::sync::Arc;

use gleaner_format::{Error, Naming, Objects, Result, TableInfo, Version};
use gleaner_store::{Key, Removal, Timestamp};

use super::{
    arrival,
    blocking::off_thread,
    classify::{Evidence, classify},
    doubts::keep_claimed_orphans,
    findings::Findings,
    inventory::{Inventory, OldLog},
    lending::{self, Neighbours},
    mark::{MAX_REPORTED, Marked, mark},
    other_catalogs,
    outcome::Plan,
    purging::Purging,
    reading::Reading,
    retention::Retention,
    scan::{Scan, Stored},
    served::Served,
    stalled::StalledCommits,
    strays::Strays,
    trim,
    trust::{self, Standstill},
    upkeep, vanished,
    verdict::{Nodes, Verdict},
};
use crate::{
    collector::Collector,
    discover::borrow_index::Extent,
    options::PassOptions,
    policy::{Policy, Writers},
    progress::Phase,
    records::{
        bin::Keeping,
        state::{DropSeen, GcState},
    },
    report::Safety,
};

/// Enough for the largest bin's record.
pub(crate) const ROOM_FOR_RECORDS: u64 = 64 << 20;

pub(crate) async fn plan(
    collector: &Collector,
    stored: Stored,
    policy: Policy,
    purging: Purging,
    options: &PassOptions,
) -> Result<Plan> {
    // An earlier home may be another table's present one, and a trash is always at stake.
    if !collector.info().earlier_homes.is_empty() || !stored.bins.is_empty() {
        lending::ensure_sight_of_neighbours(collector)?;
    }
    let observer = &options.observer;
    observer.begin(Phase::Listing, 0);
    let Scan { now, state, history, objects, gate, in_place, removal } =
        Scan::read(collector, &stored, &policy).await?;
    let Objects {
        list,
        more_folders,
        lodgers,
        roots: listed_roots,
        unknown_commits,
        orphan_rule,
        prune_rule,
        lent,
        borrowers,
        notes,
        last_metadata,
        uncollected,
        is_retracted,
        pending_commits,
        old_log,
        orphan_age,
    } = objects;
    let policy = policy.with_orphan_age_of_table(orphan_age);
    let (reading, versions, mut roots) = Reading::split(state, history);
    roots.extend(listed_roots);
    roots.extend(other_catalogs::roots(unknown_commits, &stored.bins, &policy).await?);

    // What has happened since the last pass.
    let (info, mut gc_state) = (collector.info(), GcState::clone(&stored.gc_state));
    let heads = reading.heads(&stored.gate);
    let lost_a_branch = gc_state.heads.as_ref().is_some_and(|seen| seen.lost_a_branch_in(&heads));
    let distrusted_until = trust::note_heads(&mut gc_state, &heads, &gate, &policy, now);
    let policy = if distrusted_until.is_some() { policy.distrusting_writers() } else { policy };
    note_registration(&mut gc_state, info, &reading, last_metadata, now)?;
    let strays = Strays::of(&versions, &gc_state.strays, &policy, collector.now());
    gc_state.strays = strays.to_vec();

    // Retention: which versions expire.
    let (branches, leases) = (&reading.branches, gate.leases());
    let ended = &Served::ended(&gc_state.served);
    let retention =
        Retention { policy: &policy, now, branches, leases, strays: &strays, served: ended };
    let served =
        ask_processes(collector, &retention, &reading, &versions, &mut gc_state, options).await;
    let stalled = StalledCommits::of(pending_commits, &stored, &in_place, &policy, now);
    let retention = Retention { served: &served, ..retention };
    let arrival_waits = arrival::version_waits(collector, &retention, &reading, &versions).await?;
    let versions =
        retention.judge_all(versions, &stalled, &arrival_waits, info.expires_oldest_first());
    let mut nodes = Arc::new(Nodes { versions, roots });

    // Mark: which node is the last to reference each object.
    let inventory = Inventory::of(list).await?;
    let old_log =
        Arc::new(OldLog::from_iter(old_log.iter().filter_map(|key| inventory.position(key))));
    let mut marked = Marked::new(Findings::new(info, &retention, &nodes, inventory.len()));
    mark(&reading, &nodes, &inventory, &mut marked, observer).await?;
    marked.notes.extend(vanished::warning(&gc_state.oldest_kept, &nodes, &*reading.state).await?);
    marked.notes.extend(served.warnings.iter().cloned());
    marked.notes.extend(stalled.warnings(&nodes.versions).into_iter().take(MAX_REPORTED));
    marked.notes.extend(notes.into_iter().take(MAX_REPORTED));
    marked.notes.extend(Standstill::of(&policy, &gate, now).as_ref().map(ToString::to_string));
    gc_state.oldest_kept = vanished::oldest_kept(&nodes.versions);
    let upkeep = upkeep::due(&reading, &nodes, &mut marked, &policy, now, &mut gc_state).await?;

    // Lending: what other tables use is marked too.
    collector.store.borrowers.note_extent(info, Extent { more_folders, lodgers: lodgers.clone() });
    let neighbours = match !upkeep.is_empty() || lending::is_at_stake(&nodes, &marked, &stored) {
        true => lending::look(collector, &*reading.state).await?,
        false => Neighbours::default(),
    };
    if !neighbours.clones.is_empty() {
        Arc::make_mut(&mut nodes).roots.extend(neighbours.clones);
        mark(&reading, &nodes, &inventory, &mut marked, observer).await?;
    }
    let used = neighbours.borrowed.clone().unwrap_or_default();
    let orphan_rule = lending::orphan_rule(collector, orphan_rule, lodgers, used.clone());
    let evidence = (&*orphan_rule, lent.or(neighbours.lent), &gc_state.fork_only);
    let lent = lending::mark(&used, (&nodes, &mut marked), &inventory, evidence);
    let borrowers = used.widen(info, borrowers.or(neighbours.borrowers));

    // Classify: which objects go. The closure owns its inputs, since it may run on another thread.
    let (table, bins, its_nodes) = (collector.table.clone(), stored.bins.clone(), nodes.clone());
    let its_log = old_log.clone();
    let (verdicts, inventory, marked, gc_state, orphan_rule) =
        off_thread(inventory.len(), move || {
            let evidence = Evidence {
                policy: &policy,
                table: table.info(),
                now,
                nodes: &its_nodes,
                inventory: &inventory,
                marked: &marked,
                orphan_rule: &*orphan_rule,
                old_log: &its_log,
                lent: &lent,
                borrowers,
                bins: &bins,
                in_place: &in_place,
                lost_a_branch,
            };
            (classify(&evidence, &mut gc_state), inventory, marked, gc_state, orphan_rule)
        })
        .await?;

    let Marked { marks, damage, wanted, kept_manifests, notes, findings, .. } = marked;
    let mut plan = Plan {
        policy,
        distrusted_until,
        safety: safety(&policy, info.naming, removal),
        removal,
        now,
        gate,
        reading,
        heads,
        strays,
        served,
        arrival_waits,
        first_arrival_due: None,
        nodes,
        inventory,
        marks,
        verdicts,
        old_log,
        prune_rule,
        borrowers,
        borrowed: neighbours.borrowed,
        uncollected,
        is_retracted,
        damage,
        wanted,
        kept_manifests,
        notes,
        findings,
        upkeep,
        bins: stored.bins.clone(),
        purging,
        due_bins: Vec::new(),
        keeping: Keeping::Deleted,
        bytes_short: bytes_short(collector, &policy, purging).await?,
        gc_state,
        stored,
    };
    plan.first_arrival_due = arrival::hold_orphans(collector, &mut plan, &*orphan_rule).await?;
    keep_claimed_orphans(&mut plan).await?;
    trim::keep_in_order(&mut plan).await?;
    with_trash(plan).await
}

/// Learns which versions the database's processes use, and puts that on record in `state`.
async fn ask_processes(
    collector: &Collector,
    retention: &Retention<'_>,
    Reading { processes, .. }: &Reading,
    versions: &[Version],
    state: &mut GcState,
    options: &PassOptions,
) -> Served {
    let expiring = processes.servers.as_ref().map(|_| retention.expiring_branches(versions));
    let may_ask = !options.expires_nothing && !options.only_empties_the_trash;
    let clock = || collector.now();
    let mut served =
        Served::look(&state.served, processes, expiring.unwrap_or_default(), may_ask, clock).await;
    served.expire(retention.branches, retention.policy.min_age, retention.now);
    state.served.clone_from(&served.uses);
    served
}

/// Counts the bins against what the plan saw, and decides which are purged and how the next is kept.
async fn with_trash(mut plan: Plan) -> Result<Plan> {
    let trashed =
        plan.verdicts.iter().filter(|verdict| *verdict == Verdict::Trashed).count() as u64;
    let visible = plan.nodes.ids();
    let index =
        plan.bins.recount(trashed, |id| !visible.contains(id), plan.has_left(), plan.now).await?;

    // A version that an older bin can still restore may need what goes now.
    let is_needed_by_a_bin = index.restorable_until().is_some_and(|until| plan.now < until);
    let needs_no_trash = plan.policy.undo.is_zero()
        && plan.safety != Safety::Recoverable
        && !plan.borrowers.need_a_trash();
    plan.keeping = match plan.removal {
        _ if needs_no_trash && !is_needed_by_a_bin => Keeping::Deleted,
        Removal::Rename | Removal::Copy => Keeping::Moved,
        Removal::Marker => Keeping::Marked,
    };
    let to_free = if plan.purging == Purging::All { u64::MAX } else { plan.bytes_short };
    plan.due_bins = plan.purge_rules().due(&index, plan.now, to_free);
    plan.gc_state.trash = Some(index);
    Ok(plan)
}

/// Keeps on record whose table this is. Fails for a dropped one that another catalog turns out to have.
fn note_registration(
    state: &mut GcState,
    table: &TableInfo,
    reading: &Reading,
    last_metadata: Option<Key>,
    now: Timestamp,
) -> Result<()> {
    if !table.is_dropped {
        // Once the catalog has lost the table, only metadata in its folder shows what it still needs.
        let place = reading.catalog.as_ref().zip(table.home.table_folder.as_ref());
        let is_findable =
            place.is_none_or(|(catalog, folder)| catalog.metadata_file.is_within(folder));
        state.registration = table.registration.clone().filter(|_| is_findable);
        state.dropped = None;
        return Ok(());
    }
    let metadata = last_metadata.map(|file| file.name().to_owned());
    let seen = state.dropped.get_or_insert(DropSeen { at: now, metadata: metadata.clone() });
    let has_committed = metadata.is_some() && metadata != seen.metadata;
    if has_committed || state.registration != table.registration {
        return Err(Error::not_collectable(
            "the table has been used since it left this catalog, so another has it",
            "Its trash stays: collect it through that catalog",
        ));
    }
    // Its versions went with the table, and not to another collector.
    state.oldest_kept.clear();
    Ok(())
}

fn safety(policy: &Policy, naming: Naming, removal: Removal) -> Safety {
    match (policy.writers, naming, removal) {
        (Writers::Leased | Writers::Stopped, ..) => Safety::Leased,
        (Writers::Unknown, Naming::Unique, _) => Safety::Ordered,
        (Writers::Unknown, Naming::Content, Removal::Rename | Removal::Marker) => Safety::Guarded,
        (Writers::Unknown, Naming::Content, Removal::Copy) => Safety::Recoverable,
    }
}

async fn bytes_short(collector: &Collector, policy: &Policy, purging: Purging) -> Result<u64> {
    if policy.min_free == 0 {
        return Ok(0);
    }
    let short = collector.space().await?.map_or(0, |space| policy.bytes_short(space));
    // A quota or a lack of inodes refuses writes while the volume has space.
    Ok(if purging == Purging::ForRoom { short.max(ROOM_FOR_RECORDS) } else { short })
}
