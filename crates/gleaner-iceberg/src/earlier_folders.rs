//! The folders that a table no longer writes to, and in which it still has files to expire.
//!
//! Another table may have taken such a folder over. So nothing there is ever an orphan: a file goes
//! only because a snapshot of this table referenced it, and no table does any more.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_format::Result;
use gleaner_store::{ErrorKind, Key, Object};

use crate::{
    earlier::{Clue, SAMPLED_FILES, file_folders, location_around, suggested_by_files},
    layout::{add_outermost, other_format},
    loaded_table::LoadedTable,
    tasks::join_buffered,
};

#[derive(Default)]
pub(crate) struct EarlierFolders {
    /// None lies in another, or in one of the table's present folders.
    pub(crate) folders: Vec<Key>,
    /// For the report: why an earlier location is left alone.
    pub(crate) notes: Vec<String>,
}

impl EarlierFolders {
    /// The folders `with_trash` count too. Once the last snapshot there has expired, nothing else
    /// may lead to them, and the trash in them would never be purged.
    pub(crate) async fn find(table: &LoadedTable, with_trash: &[Key]) -> Result<Self> {
        let (handle, files, layout) = (&table.handle, table.files(), &table.layout);
        let with_trash: Vec<_> =
            with_trash.iter().filter(|key| !layout.contains(key) && **key != Key::root()).collect();
        let mut suggested = suggested_by_files(files, &table.file, layout).await?;
        suggested.extend(with_trash.iter().filter_map(|folder| location_around(folder)));
        handle.earlier.examine(&handle.warehouse, &table.file, suggested, Clue::File).await?;

        let mut locations = handle.earlier.all();
        locations.retain(|location| !layout.contains(location));
        let listings = locations.iter().map(|location| files.backend.list_folder(location));
        let (mut found, mut examined) = (Self::default(), BTreeSet::new());
        for (location, listing) in locations.iter().zip(join_buffered(listings).await) {
            let obstacle = match listing {
                Err(error) if error.kind == ErrorKind::Denied => Some("cannot be listed".into()),
                listing => other_format(&listing?).map(|format| format!("holds a {format} table")),
            };
            examined.extend(file_folders(location));
            match obstacle {
                None => {
                    file_folders(location).into_iter().for_each(|folder| found.add(table, folder))
                }
                Some(obstacle) => found.notes.push(format!(
                    "its earlier location {location} {obstacle}, so nothing there is deleted"
                )),
            }
        }
        for folder in with_trash {
            if !examined.iter().any(|outer| folder.is_within(outer)) {
                found.add(table, folder.clone());
            }
        }
        handle.earlier.add_folders(&found.folders);
        Ok(found)
    }

    fn add(&mut self, table: &LoadedTable, folder: Key) {
        if !table.layout.contains(&folder) {
            add_outermost(&mut self.folders, folder);
        }
    }

    pub(crate) fn contains(&self, key: &Key) -> bool {
        self.folders.iter().any(|folder| key.is_within(folder))
    }

    /// The newest few of `metadata_files` in each folder here. They show whether another table
    /// uses the folder, or this one has had commits there through another catalog.
    pub(crate) fn newest_of<'a>(&self, metadata_files: Vec<&'a Object>) -> Vec<&'a Object> {
        let mut by_folder = BTreeMap::<_, Vec<_>>::new();
        for file in metadata_files.into_iter().filter(|file| self.contains(&file.key)) {
            by_folder.entry(file.key.folder()).or_default().push(file);
        }
        let newest = |mut files: Vec<&'a Object>| {
            files.sort_by_key(|file| file.stamp.modified);
            files.into_iter().rev().take(SAMPLED_FILES)
        };
        by_folder.into_values().flat_map(newest).collect()
    }
}
