//! Keeps blob files while any neighbour's rows can point into them.
//!
//! A `blob-descriptor-field` holds a file's path in each row, and a `blob-view-field` a row of
//! another table. gleaner decodes no rows, so it cannot tell which files those are.

use std::{sync::Arc, time::Duration};

use gleaner_format::{GcRoot, Reference, References, Search};
use gleaner_store::Key;

use crate::neighbours::Neighbours;

/// How old a look at the tables outside STORE may be.
pub(crate) const SURVEY_SLACK: Duration = Duration::from_mins(1);
/// A `video-frame-field` is a blob column whose files have an ending of their own.
pub(crate) const ENDINGS: &[&str] = &[".blob", ".video"];
const ROOT_ID: &str = "blobs";

pub(crate) fn is_blob(key: &Key) -> bool {
    ENDINGS.iter().any(|ending| key.name().ends_with(ending))
}

/// The GC root that stands for the neighbours' rows, if there may be such rows.
pub(crate) fn root(neighbours: &Neighbours) -> Option<GcRoot> {
    let fields = "a blob-descriptor-field or a blob-view-field";
    let description = match neighbours.tables.iter().find(|table| table.declared.borrows_blobs) {
        Some(table) => format!("the table at {}, which has {fields}", table.location),
        None if neighbours.is_incomplete => {
            format!("a table that could not be read, which may have {fields}")
        }
        None => return None,
    };
    Some(GcRoot::new(ROOT_ID, description))
}

pub(crate) fn is_the_root(root: &GcRoot) -> bool {
    root.branch.is_none() && root.id == ROOT_ID
}

pub(crate) fn references(root: &GcRoot, table: &Key, blobs: &[Key]) -> References {
    let folders = Arc::<[Key]>::from([table.clone()]);
    let reference = |blob: &Key| Reference {
        required: false,
        ..Reference::new(blob.name(), folders.clone(), Search::Anywhere)
    };
    let note = format!("no .blob or .video file goes, since any of them may be needed by {root}");
    let objects = blobs.iter().map(reference).collect();
    References { objects, notes: vec![note], ..References::default() }
}
