//! Cuts a plan into pieces that each have a bin of their own.

use std::collections::VecDeque;

use gleaner_format::{TableInfo, Version};
use gleaner_store::Object;

use super::remove::{Origin, Target};
use crate::{
    collector::Collector,
    plan::{outcome::Plan, verdict::Verdict},
    records::bin::Keeping,
    report::Safety,
    sabotage::{Guard, is_on},
};

const MAX_OBJECTS: usize = 10_000;
/// Each window validates every version. Where there are thousands, slices grow with their number, so
/// that the total time is not quadratic.
const OBJECTS_PER_REMAINING_VERSION: usize = 8;
const MAX_OBJECTS_OF_A_LONG_HISTORY: usize = 50_000;
const MAX_VERSIONS: usize = 1_000;
/// A bin may have to hold the versions' own files in full.
const MAX_VERSION_BYTES: u64 = 32 << 20;
/// One commit hides all of a pass's versions, unless its bin would then be past this.
const MAX_OBJECTS_IN_A_COMMIT: usize = 200_000;
/// An open window lists its slice's versions in the gate, and a DynamoDB item holds 400 KB.
const MAX_BYTES_IN_THE_GATE: usize = 200_000;
/// The JSON around a listed version's branch and id.
const BYTES_AROUND_AN_ID: usize = r#"{"branch":"","id":""},"#.len();

pub(super) struct Slice<'a> {
    pub(super) versions: Vec<&'a Version>,
    /// What is left to do, in this order.
    pub(super) files: VecDeque<Target<'a>>,
    pub(super) objects: VecDeque<Target<'a>>,
    /// In place of `files`, where a commit hides versions.
    pub(super) needs_commit: bool,
}

/// A slice before its turn has come, at four bytes for each object.
#[derive(Default)]
pub(super) struct SliceSpec<'a> {
    versions: Vec<&'a Version>,
    /// Positions in the plan's inventory.
    objects: Vec<u32>,
    needs_commit: bool,
    bytes_in_the_gate: usize,
    /// `objects` are entries of a log, in the order in which they must go.
    pub(super) is_of_a_log: bool,
}

/// Oldest versions first. An object is in the slice of the last version that names it, so that no
/// version that is still visible ever lacks one.
pub(super) fn cut<'a>(
    plan: &'a Plan,
    table: &TableInfo,
    most_versions: usize,
) -> Vec<SliceSpec<'a>> {
    let expired = plan.nodes.expired();
    let mut by_last_referrer = vec![Vec::new(); expired.len()];
    let mut unreferenced = Vec::new();
    let goes = |at: &usize| plan.verdicts.of(*at) == Verdict::Goes;
    for at in (0..plan.inventory.len()).filter(|at| goes(at) && !plan.old_log.contains(at)) {
        plan.marks[at]
            .last_referrer()
            .map_or(&mut unreferenced, |version| &mut by_last_referrer[version])
            .push(at as u32);
    }

    let mut slices = Vec::new();
    let by_commit = plan.reading.catalog.is_some();
    let mut open = SliceSpec { needs_commit: !plan.upkeep.is_empty(), ..SliceSpec::default() };
    for (at, (judged, objects)) in expired.iter().zip(by_last_referrer).enumerate() {
        open.versions.push(&judged.version);
        open.objects.extend(objects);
        open.needs_commit = by_commit;
        let listed = judged
            .version
            .ids()
            .map(|v| v.branch.as_ref().map_or(0, String::len) + v.id.len() + BYTES_AROUND_AN_ID);
        open.bytes_in_the_gate += listed.sum::<usize>();
        let is_full = match by_commit && !table.has_a_floor() {
            true => open.objects.len() >= MAX_OBJECTS_IN_A_COMMIT,
            false => open.is_full(most_versions.min(MAX_VERSIONS), plan.nodes.versions.len() - at),
        };
        if is_full || open.bytes_in_the_gate >= MAX_BYTES_IN_THE_GATE {
            open.objects.shrink_to_fit();
            slices.push(std::mem::take(&mut open));
        }
    }
    let room = MAX_OBJECTS.saturating_sub(open.objects.len());
    let (first, rest) = unreferenced.split_at(unreferenced.len().min(room));
    open.objects.extend(first);
    slices.push(open);
    let of_objects = |objects: &[_]| SliceSpec { objects: objects.into(), ..SliceSpec::default() };
    slices.extend(rest.chunks(MAX_OBJECTS).map(of_objects));
    let log: Vec<_> = plan.old_log.iter().copied().filter(goes).map(|at| at as u32).collect();
    slices.extend(
        log.chunks(MAX_OBJECTS).map(|run| SliceSpec { is_of_a_log: true, ..of_objects(run) }),
    );
    slices.retain(|slice| slice.len() > 0 || slice.needs_commit);
    slices
}

impl<'a> SliceSpec<'a> {
    pub(super) fn len(&self) -> usize {
        self.files().count() + self.objects.len()
    }

    /// `keeping` is the bin's.
    pub(super) fn fill_in(
        mut self,
        collector: &Collector,
        plan: &Plan,
        keeping: Keeping,
    ) -> Slice<'a> {
        // The inventory keeps each folder's objects together, which makes them cheaper to delete.
        if !self.is_of_a_log {
            self.objects.sort_unstable();
        }
        let file = |(version, file): (_, &Object)| {
            Target::new(file.clone(), Origin::FileOf(version), keeping)
        };
        let table_folder = collector.trash_paths().trash.table;
        let object = |at: &u32| {
            let object = plan.inventory.get(*at as usize);
            let stays = match keeping {
                Keeping::Moved => object.key.below(&table_folder).is_none(),
                // A delete marker would also cover a copy that a writer has just uploaded. So the
                // object stays in place, and the purge deletes it by its version id.
                Keeping::Marked => plan.safety == Safety::Guarded,
                _ => false,
            };
            // An object is not purged while a table that may borrow it is unread. It stays in place, so
            // that the borrower's reads do not fail meanwhile.
            let is_in_doubt = keeping != Keeping::Deleted && plan.borrowers.may_need(&object.key);
            let keeping = if stays || is_in_doubt { Keeping::InPlace } else { keeping };
            let mut target = Target::new(object, Origin::Inventory(*at as usize), keeping);
            target.is_in_a_log = self.is_of_a_log && is_on(Guard::TrimmingOneEntryAtATime);
            target
        };
        let (files, mut objects) =
            (self.files().map(file).collect(), Vec::from_iter(self.objects.iter().map(object)));
        objects.sort_by_key(|target| target.keeping != Keeping::InPlace);
        Slice {
            versions: self.versions,
            files,
            objects: objects.into(),
            needs_commit: self.needs_commit,
        }
    }

    fn files(&self) -> impl Iterator<Item = (&'a Version, &'a Object)> {
        self.versions
            .iter()
            .flat_map(|version| version.files.iter().map(move |file| (*version, file)))
    }

    fn is_full(&self, most_versions: usize, versions_left: usize) -> bool {
        let target = versions_left * OBJECTS_PER_REMAINING_VERSION;
        self.objects.len() >= target.clamp(MAX_OBJECTS, MAX_OBJECTS_OF_A_LONG_HISTORY)
            || self.versions.len() >= most_versions
            || self.files().map(|(_, file)| file.stamp.size).sum::<u64>() >= MAX_VERSION_BYTES
    }
}

impl Slice<'_> {
    /// Leaves only what can go while the versions stay visible.
    pub(super) fn retain_only_unreferenced(&mut self, plan: &Plan) {
        let has_referrer = |origin| matches!(origin, Origin::Inventory(at) if plan.marks[at].last_referrer().is_some());
        self.objects.retain(|target| !has_referrer(target.origin));
        self.needs_commit = false;
        self.versions.clear();
        self.files.clear();
    }

    pub(super) fn is_done(&self) -> bool {
        self.files.is_empty() && self.objects.is_empty() && !self.needs_commit
    }
}
