//! Lists folders, and reports symbolic links without following them.

use std::os::fd::BorrowedFd;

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

/// Takes a chunk, and says whether it wants more.
type Sink<'a> = &'a dyn Fn(Vec<Object>) -> bool;

const CHUNK_SIZE: usize = 1_000;
const MAX_SORTED_ENTRIES: usize = 50_000;

pub(super) fn one_level(tree: &Tree, folder: &Key, is_left_out: NameFilter) -> Result<Listing> {
    let mut listing = Listing::default();
    extend(&mut listing, tree, folder, is_left_out, &mut |_| true)?;
    Ok(listing)
}

pub(super) fn all_below(tree: &Tree, folder: &Key) -> Result<Listing> {
    descend(tree, [folder.clone()], |_| true)
}

/// [`one_level`] in chunks. Answers with the subfolders that [`all_below`] would go into.
pub(super) fn one_level_in_chunks(tree: &Tree, folder: &Key, send: Sink<'_>) -> Result<Vec<Key>> {
    let mut listing = Listing::default();
    extend(&mut listing, tree, folder, |_| false, &mut |objects| send_if_full(objects, send))?;
    send(listing.objects);
    Ok(listing.folders.into_iter().filter(|below| below.name() != OWN_FOLDER).collect())
}

/// [`all_below`] each of `folders`, in chunks. A chunk spans folders: each wakes another thread, and a
/// partition may hold a single file.
pub(super) fn all_below_in_chunks(
    tree: &Tree,
    folders: impl Iterator<Item = Key>,
    send: Sink<'_>,
) -> Result<()> {
    send(descend(tree, folders, |objects| send_if_full(objects, send))?.objects);
    Ok(())
}

fn send_if_full(objects: &mut Vec<Object>, send: Sink<'_>) -> bool {
    objects.len() < CHUNK_SIZE || send(std::mem::take(objects))
}

/// Lists each of `tops` recursively. `keep_going` is called after each entry, and may take the objects
/// found so far.
fn descend(
    tree: &Tree,
    tops: impl IntoIterator<Item = Key>,
    mut keep_going: impl FnMut(&mut Vec<Object>) -> bool,
) -> Result<Listing> {
    let (mut listing, mut tops) = (Listing::default(), tops.into_iter());
    // gleaner's own folder is skipped unless it was asked for, since a table's trash can be far larger
    // than the table.
    let next_below = |listing: &mut Listing| {
        std::iter::from_fn(|| listing.folders.pop()).find(|below| below.name() != OWN_FOLDER)
    };
    while let Some(folder) = next_below(&mut listing).or_else(|| tops.next()) {
        if !extend(&mut listing, tree, &folder, |_| false, &mut keep_going)? {
            break;
        }
    }
    Ok(listing)
}

/// Adds the entries of `folder`. Answers false if `keep_going` did.
fn extend(
    listing: &mut Listing,
    tree: &Tree,
    folder: &Key,
    is_left_out: NameFilter,
    keep_going: &mut impl FnMut(&mut Vec<Object>) -> bool,
) -> Result<bool> {
    let Some(opened) = tree.folder(folder.as_str())? else { return Ok(true) };
    let mut entries = Dir::new(opened).map_err(failure(folder))?;
    loop {
        let run = next_by_inode(&mut entries).map_err(failure(folder))?;
        let opened = entries.fd().map_err(failure(folder))?;
        for entry in &run {
            add(listing, (opened, folder), entry, is_left_out)?;
            if !keep_going(&mut listing.objects) {
                return Ok(false);
            }
        }
        if run.len() < MAX_SORTED_ENTRIES {
            return Ok(true);
        }
    }
}

fn add(
    listing: &mut Listing,
    (opened, folder): (BorrowedFd<'_>, &Key),
    entry: &DirEntry,
    is_left_out: NameFilter,
) -> Result<()> {
    // No format has names that are not UTF-8, so such a file is somebody else's.
    let Ok(name) = entry.file_name().to_str() else { return Ok(()) };
    // Most file systems give an entry's type, which often saves a `stat`.
    match entry.file_type() {
        _ if name == "." || name == ".." => {}
        FileType::RegularFile if is_left_out(name) => {}
        FileType::Directory => listing.folders.push(folder.join(name)),
        _ => {
            let key = folder.join(name);
            let Some(stat) = stat_in(opened, name, &key)? else { return Ok(()) };
            match file_type(&stat) {
                FileType::RegularFile if is_left_out(name) => {}
                FileType::RegularFile => listing.objects.push(Object::new(key, stamp(&stat))),
                FileType::Directory => listing.folders.push(key),
                _ => listing.links.push(key),
            }
        }
    }
    Ok(())
}

/// Sorts a folder's next entries by inode, since it lists them in hash order. Files with neighbouring
/// inodes lie together on the device, so they are quicker to stat and, later, to unlink.
fn next_by_inode(entries: &mut Dir) -> io::Result<Vec<DirEntry>> {
    let mut run = entries.take(MAX_SORTED_ENTRIES).collect::<io::Result<Vec<_>>>()?;
    run.sort_unstable_by_key(DirEntry::ino);
    Ok(run)
}
