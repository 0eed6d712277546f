//! Tables that use files in other tables' folders, and the tables that they may use.
//!
//! An import, a shallow clone or a write path leaves no trace in the table whose files are at stake.
//! So each format says what its tables use, and the collector keeps that wherever it lies.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use gleaner_store::Key;

use crate::{folder_map::FolderMap, table::TableInfo};

/// What a format has found in one folder.
#[derive(Default)]
pub struct Found {
    pub borrowers: Vec<Borrower>,
    /// If the folder is a table: the subfolders that hold only its files. The search leaves those
    /// out, and its partitions too.
    pub file_folders: Vec<Key>,
}

/// A table as the others see it. It need not be one that gleaner collects.
#[derive(Clone)]
pub struct Borrower {
    pub format: &'static str,
    /// If gleaner collects the table, this is its [`TableInfo::description`].
    pub description: String,
    /// Its own folder, if that lies in the store.
    pub folder: Option<Key>,
    /// The files within its [`Scope`] that any of its versions references.
    pub files: Arc<BTreeSet<Key>>,
    /// The other folders that it writes to.
    pub write_paths: Vec<Key>,
    /// Its rows may point into any file whose name has one of these endings.
    pub endings: &'static [&'static str],
    /// Why `files` may lack some, in words such as "table db.t cannot be read".
    pub gaps: Vec<(Gap, String)>,
    /// A gap that concerns only a table of another format in whose folder this one lies.
    pub gap_as_a_view: Option<String>,
}

/// What a borrower that was not read in full may be using. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    /// It is damaged, so its own readers may see no more. What it was last seen to use stays.
    Damaged,
    /// Any data file that looks like an orphan may be one that it wrote.
    Writes,
    /// It may have imported any data file.
    Imports,
}

/// Which of a table's files matter: only those that another table's pass could remove.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    OutsideItsFolder,
    All,
}

/// The tables that gleaner may remove files from.
#[derive(Default)]
pub struct Lenders {
    folders: FolderMap<(&'static str, Arc<str>)>,
    folders_by_name: HashMap<Box<str>, Vec<Key>>,
    descriptions: BTreeSet<Arc<str>>,
    formats: BTreeSet<&'static str>,
}

impl Borrower {
    /// One that borrows nothing.
    pub fn new(format: &'static str, description: String, folder: Option<Key>) -> Self {
        let (files, write_paths, endings, gaps, gap_as_a_view) = Default::default();
        Self { format, description, folder, files, write_paths, endings, gaps, gap_as_a_view }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
            && self.write_paths.is_empty()
            && self.endings.is_empty()
            && self.gaps.is_empty()
            && self.gap_as_a_view.is_none()
    }
}

impl Lenders {
    pub fn add(&mut self, table: &TableInfo, folders: &[Key]) {
        let description = Arc::<str>::from(&*table.description);
        for folder in folders {
            self.folders.add(folder.clone(), (table.format, description.clone()));
            self.folders_by_name.entry(folder.name().into()).or_default().push(folder.clone());
        }
        self.descriptions.insert(description);
        self.formats.insert(table.format);
    }

    pub fn covers(&self, table: &TableInfo, folders: &[Key]) -> bool {
        folders
            .iter()
            .all(|folder| self.folders.at(folder).iter().any(|(_, it)| **it == table.description))
    }

    /// How much to read of the table in `folder`. `None` if it has nobody to borrow from.
    pub fn scope_of(&self, description: &str, folder: Option<&Key>) -> Option<Scope> {
        let is_another = |lender: &Arc<str>| **lender != *description;
        let shares = folder
            .is_some_and(|folder| self.folders.overlapping(folder).any(|(_, it)| is_another(it)));
        let scope = if shares { Scope::All } else { Scope::OutsideItsFolder };
        self.descriptions.iter().any(is_another).then_some(scope)
    }

    /// The folders of lenders that the folder at `path`, which seems to lie outside the store, would
    /// be under another mount. A mount changes how a path starts, so each of its tails is tried.
    pub fn folders_like(&self, path: &str) -> Vec<Key> {
        let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
        let mut folders = Vec::new();
        for (at, name) in segments.iter().enumerate() {
            // A lender that is the store itself can go by any name.
            let named = [*name, ""].into_iter().filter_map(|name| self.folders_by_name.get(name));
            let below =
                |top: &Key| segments[at + 1..].iter().fold(top.clone(), |key, it| key.join(it));
            folders.extend(named.flatten().map(below));
        }
        folders
    }

    /// The formats of the lenders that hold `key`.
    pub fn formats_around(&self, key: &Key) -> impl Iterator<Item = &'static str> {
        key.ancestors().flat_map(|folder| self.folders.at(&folder)).map(|(format, _)| *format)
    }

    pub fn count(&self) -> usize {
        self.descriptions.len()
    }

    pub fn formats(&self) -> impl Iterator<Item = &'static str> {
        self.formats.iter().copied()
    }
}
