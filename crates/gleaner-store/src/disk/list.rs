//! Lists folders, and reports symbolic links without following them.

use rustix::{
    fs::{Dir, DirEntry, FileType},
    io,
};

use super::{
    sys::{failure, file_type, stamp, stat_in},
    tree::Tree,
};
use crate::{
    backend::{Listing, NameFilter, Object},
    error::Result,
    key::{Key, OWN_FOLDER},
};

const CHUNK_SIZE: usize = 1_000;
const MAX_SORTED_ENTRIES: usize = 50_000;

pub(super) fn one_level(tree: &Tree, folder: &Key, is_left_out: NameFilter) -> Result<Listing> {
    let mut listing = Listing::default();
    extend(&mut listing, tree, folder, is_left_out, &mut |_| true)?;
    Ok(listing)
}

pub(super) fn all_below(tree: &Tree, folder: &Key) -> Result<Listing> {
    descend(tree, folder, |_| true)
}

/// Stops early once `send` answers false.
pub(super) fn in_chunks(
    tree: &Tree,
    folder: &Key,
    send: impl Fn(Vec<Object>) -> bool,
) -> Result<()> {
    let send_if_full =
        |objects: &mut Vec<_>| objects.len() < CHUNK_SIZE || send(std::mem::take(objects));
    send(descend(tree, folder, send_if_full)?.objects);
    Ok(())
}

/// Lists `folder` recursively. `keep_going` is called after each entry, and may take the objects
/// found so far.
fn descend(
    tree: &Tree,
    folder: &Key,
    mut keep_going: impl FnMut(&mut Vec<Object>) -> bool,
) -> Result<Listing> {
    let mut listing = Listing { folders: vec![folder.clone()], ..Listing::default() };
    while let Some(next) = listing.folders.pop() {
        // Skip gleaner's own folder unless it was asked for, since a table's trash can be far
        // larger than the table.
        if next.name() != OWN_FOLDER || next == *folder {
            extend(&mut listing, tree, &next, |_| false, &mut keep_going)?;
        }
    }
    Ok(listing)
}

fn extend(
    listing: &mut Listing,
    tree: &Tree,
    folder: &Key,
    is_left_out: NameFilter,
    keep_going: &mut impl FnMut(&mut Vec<Object>) -> bool,
) -> Result<()> {
    let Some(opened) = tree.folder(folder.as_str())? else { return Ok(()) };
    for entry in by_inode(Dir::read_from(&opened).map_err(failure(folder))?) {
        let entry = entry.map_err(failure(folder))?;
        // No format has names that are not UTF-8, so such a file is somebody else's.
        let Ok(name) = entry.file_name().to_str() else { continue };
        // Most file systems give an entry's type, which saves the `stat` of a file that is left out.
        let is_a_file = entry.file_type() == FileType::RegularFile;
        if name == "." || name == ".." || (is_a_file && is_left_out(name)) {
            continue;
        }
        let key = folder.join(name);
        let Some(stat) = stat_in(&opened, name, &key)? else { continue };
        match file_type(&stat) {
            FileType::RegularFile if is_left_out(name) => {}
            FileType::RegularFile => listing.objects.push(Object::new(key, stamp(&stat))),
            FileType::Directory => listing.folders.push(key),
            _ => listing.links.push(key),
        }
        if !keep_going(&mut listing.objects) {
            listing.folders.clear();
            break;
        }
    }
    Ok(())
}

/// Sorts a folder's entries by inode, since it lists them in hash order. Files with neighbouring
/// inodes lie together on the device, so they are quicker to stat and, later, to unlink.
fn by_inode(mut entries: Dir) -> impl Iterator<Item = io::Result<DirEntry>> {
    let runs = std::iter::from_fn(move || {
        let mut run: Vec<_> = entries.by_ref().take(MAX_SORTED_ENTRIES).collect();
        run.sort_unstable_by_key(|entry| entry.as_ref().map(DirEntry::ino).ok());
        (!run.is_empty()).then_some(run)
    });
    runs.flatten()
}
