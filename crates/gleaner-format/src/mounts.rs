//! Finds the lenders' files that a borrower names by the paths of another mount.
//!
//! A mount changes how a path starts. So a path that leads to no lender's folder counts for each
//! lender whose folder's name occurs in it.

use std::{collections::BTreeSet, sync::Arc};

use gleaner_store::Key;

use crate::borrower::{Borrower, Lenders};

/// Matches one borrower's paths with the lenders. The default has none.
///
/// Paths outside the store are matched as they are read. Only the matches are kept, since a table
/// can have millions of files in another store.
#[derive(Clone, Copy, Default)]
pub struct Mounts<'a> {
    lenders: Option<&'a Lenders>,
    /// Its description.
    borrower: &'a str,
}

/// Which lenders a reading's outside paths were matched with, if it had any.
#[derive(Clone, Copy, Default)]
pub struct MatchedWith(Option<u64>);

impl<'a> Mounts<'a> {
    pub fn new(lenders: &'a Lenders, borrower: &'a str) -> Self {
        Self { lenders: Some(lenders), borrower }
    }

    /// The keys that the file at `path`, which seems to lie outside the store, may have.
    pub fn keys_of(self, path: &str, matched: &mut MatchedWith) -> Vec<Key> {
        matched.0 = Some(self.lenders.map_or(0, Lenders::id));
        let (folder, name) = path.rsplit_once('/').unwrap_or_default();
        self.folders_like(folder).iter().map(|folder| folder.join(name)).collect()
    }

    /// Whether an earlier reading has all the matches that a new one would.
    pub fn accepts(self, matched: MatchedWith) -> bool {
        self.lenders.zip(matched.0).is_none_or(|(lenders, id)| lenders.id() == id)
    }

    /// Adds the matches of those files that seem to lie in the store, but in no lender's folder.
    pub fn widen(lenders: &Lenders, borrower: &mut Borrower) {
        let mounts = Mounts::new(lenders, &borrower.description);
        let is_placed = |folder: &Key| {
            lenders.formats_around(folder).next().is_some()
                || borrower.folder.as_ref().is_some_and(|own| folder.is_within(own))
        };
        let (mut last, mut like, mut more) = (None, Vec::new(), BTreeSet::new());
        for file in borrower.files.iter() {
            if last.replace(file.folder()) != Some(file.folder()) {
                like = match is_placed(&file.parent()) {
                    true => Vec::new(),
                    false => mounts.folders_like(file.folder()),
                };
            }
            more.extend(like.iter().map(|folder| folder.join(file.name())));
        }
        if !more.is_empty() {
            Arc::make_mut(&mut borrower.files).append(&mut more);
        }
    }

    fn folders_like(self, path: &str) -> Vec<Key> {
        let Some(lenders) = self.lenders else { return Vec::new() };
        let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
        let mut folders = Vec::new();
        for (at, name) in segments.iter().enumerate() {
            // A lender that is the store itself can go by any name.
            let tops = [*name, ""].into_iter().flat_map(|it| lenders.named(it, self.borrower));
            let below =
                |top: &Key| segments[at + 1..].iter().fold(top.clone(), |key, it| key.join(it));
            folders.extend(tops.map(below));
        }
        folders
    }
}
