//! Tracks what the writers have written, and checks the store against gleaner's promises.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use gleaner_core::Lease;
use gleaner_format::{Naming, VersionId};
use gleaner_store::{
    Clock, Key, Timestamp, TrashFolder,
    memory::{Memory, Versioning},
};
use parking_lot::{Mutex, MutexGuard};

use crate::{
    fluree::servers::Servers,
    names::{LEDGER, bins_in, key},
    recorder::{Recorder, Violation},
    scenario::Hiding,
    scenario::{Engine, MAX_CLOCK_SKEW, MAX_WRITE_TIME, Scenario},
    table_layout::{commit_file, decode, number},
};

/// How long a collector may go on acting on what it last saw: a stall, and some slow requests.
const MAX_STALENESS: Duration = Duration::from_secs(100);

/// A version that was written and not dropped, whether or not it is still there.
pub(crate) struct VersionRecord {
    /// The version's own file. `None` where a catalog lists the version.
    file: Option<Key>,
    is_listed: bool,
    /// For each object that it needs, the keys that a reader tries.
    needs: Vec<Vec<Key>>,
    pub(crate) written: Timestamp,
    /// Once it is no longer the head: when its successor, or a rival of that, was first written.
    pub(crate) superseded: Option<Timestamp>,
    restorable_until: Timestamp,
}

/// What the holder of a lease may count on.
pub(crate) enum Claim {
    NoDeletes,
    StaysVisible(Vec<VersionId>),
}

struct Removal {
    at: Timestamp,
    /// The end of its undo period.
    until: Timestamp,
}

#[derive(Default)]
pub(crate) struct Expectations {
    pub(crate) versions: BTreeMap<VersionId, VersionRecord>,
    /// What heads, tags and consumers point at.
    pub(crate) wanted: BTreeSet<VersionId>,
    /// Objects that are live although no version names them.
    pub(crate) gc_roots: Vec<Key>,
    /// Each lease's claim and expiry, by lease id.
    claims: BTreeMap<String, (Claim, Timestamp)>,
    /// The roots that Raft nodes name, by who names them.
    named: BTreeMap<String, Vec<VersionId>>,
    /// The last time that a collector took each key from its place.
    removals: BTreeMap<Key, Removal>,
    /// When a writer last came to rely on each key in a way that no collector can see coming.
    pub(crate) reused: BTreeMap<Key, Timestamp>,
    last_drop: Option<Timestamp>,
    /// When an operator last finished emptying the trash. While one is emptying it, this is in the
    /// future.
    pub(crate) emptied: Option<Timestamp>,
    /// The text of every bin record that was lost. A delete marker of a key in it may stay.
    pub(crate) unrecorded: String,
}

impl VersionRecord {
    pub(crate) fn new(file: Option<Key>, needs: Vec<Vec<Key>>, written: Timestamp) -> Self {
        let (superseded, restorable_until) = (None, Timestamp::EPOCH);
        Self { is_listed: file.is_none(), file, needs, written, superseded, restorable_until }
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.file.iter().chain(self.needs.iter().flatten())
    }

    fn first_missing(&self, is_there: impl Fn(&Key) -> bool) -> Option<&Key> {
        self.needs.iter().find(|keys| !keys.iter().any(&is_there)).map(|keys| &keys[0])
    }
}

impl Expectations {
    pub(crate) fn end_restorability(&mut self) {
        self.versions.values_mut().for_each(|record| record.restorable_until = Timestamp::EPOCH);
    }

    pub(crate) fn end_periods(&mut self) {
        self.end_restorability();
        self.removals.values_mut().for_each(|removal| removal.until = Timestamp::EPOCH);
    }

    /// The one exception to "a visible version is whole": a writer with no lease came to rely on
    /// the key just before a collector removed it, or afterwards.
    fn was_reused_unseen(&self, key: &Key) -> bool {
        let times = self.reused.get(key).zip(self.removals.get(key));
        times.is_some_and(|(reused, removal)| removal.at < *reused + MAX_STALENESS)
    }
}

pub(crate) struct Oracle {
    scenario: Scenario,
    store: Arc<Memory>,
    recorder: Arc<Recorder>,
    pub(crate) trash: TrashFolder,
    expected: Mutex<Expectations>,
    servers: Mutex<Servers>,
}

/// What actors tell the oracle, and ask of it.
impl Oracle {
    pub(crate) fn new(
        scenario: Scenario,
        store: Arc<Memory>,
        recorder: Arc<Recorder>,
        trash: TrashFolder,
    ) -> Self {
        // Two readings of the clock date a move and its end.
        let min_age = scenario.min_age.saturating_sub(MAX_CLOCK_SKEW * 2);
        let servers = Mutex::new(Servers::new(scenario.processes.servers, min_age));
        Self { scenario, store, recorder, trash, expected: Mutex::default(), servers }
    }

    pub(crate) fn expected(&self) -> MutexGuard<'_, Expectations> {
        self.expected.lock()
    }

    pub(crate) fn servers(&self) -> MutexGuard<'_, Servers> {
        self.servers.lock()
    }

    /// These roots must stay visible, in place of those that `process` named before.
    pub(crate) fn note_named(&self, process: String, roots: Vec<VersionId>) {
        self.expected().named.insert(process, roots);
    }

    pub(crate) fn named_by(&self, process: &str) -> Vec<VersionId> {
        self.expected().named.get(process).cloned().unwrap_or_default()
    }

    pub(crate) fn claim(&self, lease: &Lease, claim: Claim) {
        self.expected().claims.insert(lease.id.clone(), (claim, lease.expires_at - MAX_CLOCK_SKEW));
    }

    pub(crate) fn release_claim(&self, lease: &Lease) {
        self.expected().claims.remove(&lease.id);
    }

    pub(crate) fn note_reuse(&self, key: &Key) {
        self.expected().reused.insert(key.clone(), self.store.now());
    }

    pub(crate) fn note_reuse_of_version(&self, id: &VersionId) {
        let keys: Vec<_> = self.expected().versions[id].keys().cloned().collect();
        keys.iter().for_each(|key| self.note_reuse(key));
    }

    /// A drop or a rollback takes these versions, pinned or not, and erases these keys.
    pub(crate) fn drop_versions(&self, is_dropped: impl Fn(&VersionId) -> bool, keys: &[Key]) {
        let mut expected = self.expected();
        expected.versions.retain(|id, _| !is_dropped(id));
        expected.wanted.retain(|id| !is_dropped(id));
        expected.named.values_mut().for_each(|ids| ids.retain(|id| !is_dropped(id)));
        expected.last_drop = Some(self.store.now());
        for (claim, _) in expected.claims.values_mut() {
            if let Claim::StaysVisible(ids) = claim {
                ids.retain(|id| !is_dropped(id));
            }
        }
        for key in keys {
            self.store.erase(key);
            expected.removals.remove(key);
        }
    }

    pub(crate) fn visible(&self) -> Vec<VersionId> {
        let expected = self.expected();
        let visible = expected.versions.iter().filter(|(_, record)| self.is_visible(record));
        visible.map(|(id, _)| id.clone()).collect()
    }

    /// The versions that are hidden, and still within their undo period.
    pub(crate) fn restorable(&self) -> Vec<VersionId> {
        let (now, expected) = (self.store.now(), self.expected());
        let owed = expected.versions.iter().filter(|(_, record)| now < record.restorable_until);
        owed.filter(|(_, record)| !self.is_visible(record)).map(|(id, _)| id.clone()).collect()
    }

    /// Whether the object is in place, under a delete marker or in the trash folder.
    pub(crate) fn can_recover(&self, key: &Key) -> bool {
        self.store.has_a_version_of(key) || self.trash.place_of(key).is_some_and(|p| self.has(&p))
    }

    fn has(&self, key: &Key) -> bool {
        self.store.get(key).is_some()
    }

    fn is_visible(&self, record: &VersionRecord) -> bool {
        record.file.as_ref().map_or(record.is_listed, |file| self.has(file))
    }
}

/// The checks of gleaner's promises.
impl Oracle {
    /// Runs after every change to the store.
    pub(crate) fn check(&self) {
        if let Some(loss) = self.first_loss(&self.expected()) {
            self.recorder.violate(Violation::Loss(loss));
        }
    }

    fn first_loss(&self, expected: &Expectations) -> Option<String> {
        let now = self.store.now();
        let may_be_away = |key: &Key| expected.was_reused_unseen(key) && self.can_recover(key);
        for (id, record) in &expected.versions {
            let is_visible = self.is_visible(record);
            if is_visible
                && let Some(key) = record.first_missing(|key| self.has(key) || may_be_away(key))
            {
                let outcome = if self.can_recover(key) { "in the trash" } else { "lost" };
                return Some(format!("{id} is visible and names {key}, which is {outcome}"));
            }
            let is_owed = expected.wanted.contains(id) || now < record.restorable_until;
            if is_owed
                && !is_visible
                && let Some(key) = record.first_missing(|key| self.can_recover(key))
            {
                return Some(format!("{id} should be able to come back, and {key} is lost"));
            }
        }
        let is_hidden = |id: &&VersionId| {
            let record = &expected.versions[*id];
            !self.is_visible(record) && !record.file.as_ref().is_some_and(may_be_away)
        };
        for (process, ids) in &expected.named {
            if let Some(id) = ids.iter().find(is_hidden) {
                return Some(format!("{id} is hidden, and {process} names it"));
            }
        }
        if let Some((server, id)) = self.servers().owed(now).find(|(_, id)| is_hidden(id)) {
            return Some(format!("{id} is hidden, and server {server} may still read it"));
        }
        for (lease, (claim, until)) in &expected.claims {
            if let (Claim::StaysVisible(ids), true) = (claim, now < *until)
                && let Some(id) = ids.iter().find(is_hidden)
            {
                return Some(format!("{id} was hidden under {lease}"));
            }
        }
        // No collector can tell whether a blind delete hit a revived object until that write has ended.
        let cover = if self.scenario.deletes_blindly() { MAX_WRITE_TIME } else { Duration::ZERO };
        let mut covered = expected.removals.iter().filter(|(_, r)| now < r.until.max(r.at + cover));
        if let Some((key, _)) = covered.find(|(key, _)| !self.can_recover(key)) {
            return Some(format!("{key} was purged within its period"));
        }
        if let Some(commit) = self.gap_in_the_log(expected) {
            return Some(format!("{commit} has gone before an earlier commit"));
        }
        self.gap(expected).map(|id| format!("{id} is hidden between two that are visible"))
    }

    fn gap_in_the_log(&self, expected: &Expectations) -> Option<Key> {
        if !matches!(self.scenario.engine, Engine::Table(Hiding::Floor, _)) {
            return None;
        }
        let commits = expected.versions.keys().map(|id| commit_file(number(id)));
        commits.skip_while(|commit| !self.has(commit)).find(|commit| !self.has(commit))
    }

    fn gap<'a>(&self, expected: &'a Expectations) -> Option<&'a VersionId> {
        let is_in_order = matches!(self.scenario.engine, Engine::Table(Hiding::FilesInOrder, _));
        let pairs = expected.versions.iter().zip(expected.versions.iter().skip(1));
        let mut neighbours = pairs.filter(|((a, _), (b, _))| is_in_order && a.branch == b.branch);
        let found = neighbours.find(|((_, a), (_, b))| self.is_visible(a) && !self.is_visible(b));
        found.map(|(_, (id, _))| id)
    }

    /// Runs when a collector with the period `undo` has deleted `key`, or one of its old versions.
    /// `is_removal` says that this took one of the database's objects from its place.
    pub(crate) fn check_delete(&self, key: &Key, is_removal: bool, undo: Duration) {
        self.check_no_lease_forbids(key.as_str());
        let (now, mut expected) = (self.store.now(), self.expected());
        if expected.emptied.is_some_and(|end| now <= end) {
            expected.end_periods();
        }
        if is_removal {
            // The object may have spent its undo period in place, and then it may go for good now.
            // `first_loss` still checks that restorable versions are whole.
            let Scenario { declines_copies, versioning, .. } = self.scenario;
            let is_guarded =
                (self.scenario.naming(), versioning) == (Naming::Content, Versioning::On);
            let has_waited = declines_copies || (is_guarded && !self.can_recover(key));
            let until = if has_waited { now } else { now + undo - MAX_CLOCK_SKEW * 2 };
            expected.removals.insert(key.clone(), Removal { at: now, until });
            let was_revived = expected.was_reused_unseen(key);
            let is_its = |(_, record): &(_, &mut VersionRecord)| record.file.as_ref() == Some(key);
            if let Some((id, record)) = expected.versions.iter_mut().find(is_its) {
                self.check_hiding(id, record, undo, was_revived);
            }
        }
        drop(expected);
        self.check();
    }

    /// Runs when a collector with the period `undo` has had the catalog list these versions.
    pub(crate) fn check_commit(&self, listed: &[VersionId], undo: Duration) {
        let mut has_hidden = false;
        for (id, record) in &mut self.expected().versions {
            if std::mem::replace(&mut record.is_listed, listed.contains(id)) && !record.is_listed {
                self.check_hiding(id, record, undo, false);
                has_hidden = true;
            }
        }
        if has_hidden {
            self.check_no_lease_forbids("a version");
        }
        self.check();
    }

    /// Runs when a collector with the period `undo` has written this record of its floor.
    pub(crate) fn check_floor(&self, record: &[u8], undo: Duration) {
        let floor = decode::<serde_json::Value>(record)["hidden_through"]["version"].as_u64();
        let mut above: Vec<_> = self.expected().versions.keys().cloned().collect();
        above.retain(|id| Some(number(id)) > floor);
        self.check_commit(&above, undo);
    }

    fn check_no_lease_forbids(&self, deleted: &str) {
        let (now, expected) = (self.store.now(), self.expected());
        let mut running = expected.claims.iter().filter(|(_, (_, until))| now < *until);
        if let Some((lease, _)) = running.find(|(_, (claim, _))| matches!(claim, Claim::NoDeletes))
        {
            self.recorder.violate(Violation::Loss(format!("{deleted} was deleted under {lease}")));
        }
    }

    fn check_hiding(
        &self,
        id: &VersionId,
        record: &mut VersionRecord,
        undo: Duration,
        was_revived: bool,
    ) {
        let now = self.store.now();
        record.restorable_until = now + undo - MAX_CLOCK_SKEW * 2;
        let is_young = |superseded| now + MAX_CLOCK_SKEW * 2 < superseded + self.scenario.min_age;
        if !was_revived && record.superseded.is_some_and(is_young) {
            self.recorder.violate(Violation::Loss(format!("{id} was hidden within min-age")));
        }
    }

    /// Runs when a collector has written `key`. `is_obsolete` says that a drop or a rollback has
    /// taken what it belongs to.
    pub(crate) fn check_put_back(&self, key: &Key, is_obsolete: bool) {
        self.recorder.note("put back", key);
        if is_obsolete {
            // A put-back cannot be made conditional on another key, so it can race a drop. The
            // operator has to clean up after that, as the erase below does.
            match self.expected().last_drop.is_some_and(|at| self.store.now() < at + MAX_STALENESS)
            {
                true => self.recorder.note("raced a drop", key),
                false => self
                    .recorder
                    .violate(Violation::Loss(format!("{key} came back after its drop"))),
            }
            self.store.erase(key);
        }
        self.check();
    }

    /// Something that should have gone or come back by the end, if there is any.
    pub(crate) fn leftover(&self) -> Option<Violation> {
        let expected = self.expected();
        let mut needed: BTreeSet<_> = expected.gc_roots.iter().collect();
        let mut unwanted = BTreeMap::<&str, usize>::new();
        for (id, record) in &expected.versions {
            let is_wanted = expected.wanted.contains(id);
            if !self.is_visible(record) {
                if is_wanted {
                    return Some(Violation::Loss(format!("{id} was not put back")));
                }
                continue;
            }
            if let Some(absent) = record.first_missing(|key| self.has(key)) {
                return Some(Violation::Loss(format!("{absent} was not put back")));
            }
            *unwanted.entry(id.branch.as_deref().unwrap_or_default()).or_default() +=
                usize::from(!is_wanted);
            let found =
                record.needs.iter().filter_map(|keys| keys.iter().find(|key| self.has(key)));
            needed.extend(found.chain(&record.file));
        }
        if let Some((branch, more)) = unwanted.into_iter().find(|(_, n)| *n >= self.scenario.keep) {
            return Some(Violation::Leak(format!("{branch} still has {more} old versions")));
        }
        let home = self.trash.folder.parent();
        let folders = [key(LEDGER), self.trash.folder.clone(), bins_in(&home)];
        let objects = folders.iter().flat_map(|folder| self.store.objects_below(folder));
        let is_a_record = |key: &Key| key.below(&home).is_some();
        let is_trash = |key: &Key| folders[1..].iter().any(|folder| key.below(folder).is_some());
        let mut garbage = objects.map(|object| object.key).filter(|key| !needed.contains(key));
        if let Some(key) = garbage.find(|key| is_trash(key) || !is_a_record(key)) {
            return Some(Violation::Leak(format!("{key} stayed")));
        }
        // Only a bin's record tells gleaner's delete markers from somebody else's. So those of a
        // lost record may stay.
        let mut marked = self.store.marked_below(&key(LEDGER)).into_iter();
        let marked = marked.find(|key| !expected.unrecorded.contains(key.name()));
        marked.map(|key| Violation::Leak(format!("a delete marker of {key} stayed")))
    }
}
