//! A table's objects, found by name.

use std::{collections::HashSet, ops::Range};

use gleaner_format::{Error, ObjectList, Reference, Result, Search};
use gleaner_store::{Key, Object};
use indexmap::IndexSet;

use super::{blocking::off_thread, name_index::NameIndex};

/// The positions of [`Objects::old_log`](gleaner_format::Objects::old_log), in its order.
pub(crate) type OldLog = IndexSet<usize>;

pub(crate) struct Inventory {
    /// By folder, which also keeps a folder's objects together when they are deleted.
    objects: ObjectList,
    by_name: NameIndex,
}

impl Inventory {
    /// It is async because sorting millions of names takes seconds.
    pub(crate) async fn of(objects: ObjectList) -> Result<Self> {
        off_thread(objects.len(), || Self::new(objects)).await?
    }

    pub(crate) async fn with(mut self, more: Vec<Object>) -> Result<Self> {
        if more.is_empty() {
            return Ok(self);
        }
        self.objects.extend(more);
        Self::of(self.objects).await
    }

    fn new(mut objects: ObjectList) -> Result<Self> {
        if u32::try_from(objects.len()).is_err() {
            let cause = format!("a table can have at most {} objects", u32::MAX);
            return Err(Error::usage(cause, "Leave this one out with --exclude"));
        }
        objects.group_by_folder();
        let mut inventory = Self::index(objects);
        // A key that is listed twice would be marked once, and its twin would look like an orphan.
        let repeats = inventory.repeats();
        if !repeats.is_empty() {
            inventory.objects.retain(|at| !repeats.contains(&at));
            inventory = Self::index(inventory.objects);
        }
        Ok(inventory)
    }

    fn index(objects: ObjectList) -> Self {
        let by_name = NameIndex::new((0..objects.len()).map(|at| objects.name(at)));
        Self { objects, by_name }
    }

    fn repeats(&self) -> HashSet<usize> {
        let mut repeats = HashSet::new();
        for positions in self.by_name.collisions() {
            let mut seen = HashSet::new();
            repeats.extend(positions.filter(|at| !seen.insert(self.objects.key(*at))));
        }
        repeats
    }

    pub(crate) fn len(&self) -> usize {
        self.objects.len()
    }

    pub(crate) fn get(&self, at: usize) -> Object {
        self.objects.get(at)
    }

    pub(crate) fn size(&self, at: usize) -> u64 {
        self.objects.size(at)
    }

    pub(crate) fn objects(&self) -> impl Iterator<Item = Object> {
        (0..self.len()).map(|at| self.get(at))
    }

    pub(crate) fn position(&self, key: &Key) -> Option<usize> {
        self.named(key.name()).find(|at| self.objects.folder(*at).as_str() == key.folder())
    }

    pub(crate) fn find(&self, key: &Key) -> Option<Object> {
        self.position(key).map(|at| self.get(at))
    }

    /// The objects with this last segment, in any folder.
    pub(crate) fn named(&self, name: &str) -> impl Iterator<Item = usize> + Clone {
        self.by_name.like(name).filter(move |at| self.objects.is_named(*at, name))
    }

    /// The objects anywhere below `folder`.
    pub(crate) fn within(&self, folder: &str) -> Range<usize> {
        if folder.is_empty() {
            return 0..self.len();
        }
        let inside = format!("{folder}/");
        let spelt = |at| format!("{}/", self.objects.folder(at));
        let first = first_where_not(0..self.len(), |at| spelt(at) < inside);
        first..first_where_not(first..self.len(), |at| spelt(at).starts_with(&inside))
    }

    /// Every copy that a reader of `reference` could come to, in the order of its search.
    pub(crate) fn candidates(&self, reference: &Reference) -> impl Iterator<Item = usize> {
        let (search, name) = (reference.search, &*reference.name);
        let anywhere = (search == Search::Anywhere).then(|| self.named(name));
        let within = (search == Search::Within)
            .then(|| reference.keys().flat_map(|folder| self.within(folder.as_str())));
        let in_its_folders = matches!(search, Search::First | Search::Every).then(|| {
            let alike = self.by_name.like(name);
            reference.folders.iter().filter_map(move |folder| {
                let is_it = |at: &usize| {
                    self.objects.folder(*at) == folder && self.objects.is_named(*at, name)
                };
                alike.clone().find(is_it)
            })
        });
        let exact = in_its_folders.into_iter().flatten();
        exact.chain(anywhere.into_iter().flatten()).chain(within.into_iter().flatten())
    }

    /// The copies that `reference` keeps alive.
    pub(crate) fn resolve(&self, reference: &Reference) -> impl Iterator<Item = usize> {
        let most = match reference.search {
            Search::First => 1,
            Search::Every | Search::Anywhere | Search::Within => usize::MAX,
        };
        self.candidates(reference).take(most)
    }
}

/// The first position for which `holds` is false, as `partition_point` finds it in a slice.
fn first_where_not(mut range: Range<usize>, holds: impl Fn(usize) -> bool) -> usize {
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        range = if holds(middle) { middle + 1..range.end } else { range.start..middle };
    }
    range.start
}

#[cfg(test)]
mod tests {
    use gleaner_store::{Stamp, Timestamp};

    use super::*;

    fn inventory(keys: &[&str]) -> Inventory {
        let stamp = Stamp { size: 1, modified: Timestamp::EPOCH, tag: "".into() };
        let objects = keys.iter().map(|key| Object::new(Key::parse(key).unwrap(), stamp.clone()));
        Inventory::new(objects.collect()).unwrap()
    }

    #[test]
    fn a_key_that_was_listed_twice_is_there_once() {
        let inventory = inventory(&["a/x", "b/x", "a/x"]);
        assert_eq!((inventory.len(), inventory.named("x").count()), (2, 2));
    }

    #[test]
    fn a_folder_holds_its_subfolders_and_no_longer_name() {
        let inventory = inventory(&["a/b/y", "a.b/x", "a", "a/x", "a0/x", "a-/x", "a/z"]);
        let mut keys: Vec<_> =
            inventory.within("a").map(|at| inventory.get(at).key.to_string()).collect();
        keys.sort();
        assert_eq!(keys, ["a/b/y", "a/x", "a/z"]);
    }
}
