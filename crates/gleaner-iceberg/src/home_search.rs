//! Searches the store for homes of gleaner's that no table of the catalog has.
//!
//! Such a home was left by a table that has moved, or by one that has been dropped.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use gleaner_format::{DROPPED_MARK, Kind, MAX_DEPTH, Result, is_hidden, last_name_in};
use gleaner_store::{ErrorKind, Key, Listing, OWN_FOLDER};

use crate::{
    catalog::{Entry, is_in_namespace},
    dropped::DroppedTable,
    files::Files,
    handle::TableHandle,
    info::Identity,
    names::{DATA, METADATA, is_entropy, is_partition},
    tasks::join_buffered,
    warehouse::Warehouse,
};

#[derive(Default)]
pub(crate) struct FoundHomes {
    /// Those with the uuid of a live table. Each is an earlier home of it, or a copy of one.
    pub(crate) of_live_tables: Arc<[Identity]>,
    pub(crate) dropped: Vec<Arc<DroppedTable>>,
}

/// `tables` are the catalog's own, and `entries` its whole listing.
pub(crate) async fn search(
    warehouse: &Arc<Warehouse>,
    tables: &[Arc<TableHandle>],
    entries: &[Entry],
) -> Result<FoundHomes> {
    let taken: HashSet<_> = tables.iter().filter_map(|table| table.identity.as_ref()).collect();
    let live: HashSet<_> = tables.iter().filter_map(|table| table.uuid()).collect();
    let mut homes =
        all_homes(&warehouse.files, &taken.iter().map(|id| &id.folder).collect()).await?;
    homes.retain(|home| !taken.contains(home));
    let has_live_uuid = |home: &Identity| home.uuid.as_deref().is_some_and(|id| live.contains(id));
    let (of_live_tables, mut others): (Vec<_>, _) = homes.into_iter().partition(has_live_uuid);

    // A table of another catalog in the same database is alive, and most likely has the home beside
    // its metadata.
    let foreign = entries.iter().filter(|entry| entry.is_foreign);
    let foreign =
        foreign.filter_map(|e| warehouse.files.paths.key(e.metadata_path.as_ref()?).ok()?);
    let foreign: HashSet<_> =
        foreign.flat_map(|key| [key.parent().parent(), key.parent()]).collect();
    others.retain(|home| !foreign.contains(&home.folder));
    let dropped = dropped_tables(warehouse, tables, others).await?;
    Ok(FoundHomes { of_live_tables: of_live_tables.into(), dropped })
}

async fn dropped_tables(
    warehouse: &Arc<Warehouse>,
    tables: &[Arc<TableHandle>],
    homes: Vec<Identity>,
) -> Result<Vec<Arc<DroppedTable>>> {
    let folders: Vec<_> = homes.iter().map(|home| home.home().folder).collect();
    let reads = folders.iter().map(|folder| last_name_in(&*warehouse.files.backend, folder));
    let (mut named, mut emptied) = (Vec::new(), Vec::new());
    for (home, name) in homes.into_iter().zip(join_buffered(reads).await) {
        match name {
            Ok(Some(name)) => named.push((home, name)),
            // A pass has carried the records over to the table's next home, and left the trash.
            Ok(None) if home.uuid.is_some() => emptied.push(home),
            Err(error) if error.kind() == Kind::Retry => return Err(error),
            _ => {}
        }
    }
    let (mut found, mut uses) = (Vec::new(), HashMap::<String, usize>::new());
    for (home, name) in named {
        let uuid = home.home().folder;
        let suffix = format!("{DROPPED_MARK}{}", uuid.name().split('-').next().unwrap_or_default());
        let name = name.rsplit_once(&suffix).map_or(&*name, |(name, _)| name);
        let counts = warehouse.namespaces.is_empty()
            || warehouse.namespaces.iter().any(|namespace| is_in_namespace(name, namespace));
        // A table of that name that cannot be loaded may well be the home's owner.
        if !counts || tables.iter().any(|table| table.name() == name && table.identity.is_none()) {
            continue;
        }
        // A table that moved may leave records in two homes. Each is cleared by itself.
        let name = match *uses.entry(format!("{name}{suffix}")).and_modify(|n| *n += 1).or_insert(1)
        {
            1 => format!("{name}{suffix}"),
            number => format!("{name}{suffix}-{number}"),
        };
        let earlier = emptied.iter().filter(|earlier| earlier.uuid == home.uuid);
        let earlier = earlier.map(Identity::home).collect();
        found.push(Arc::new(DroppedTable::new(warehouse.clone(), &name, home, earlier)));
    }
    Ok(found)
}

/// In order. The search leaves out partitions and the folders of a table's files, which can be
/// countless. `taken` are the folders that hold the live tables' homes.
async fn all_homes(files: &Files, taken: &HashSet<&Key>) -> Result<Vec<Identity>> {
    let list = |folder: Key| async move {
        match files.backend.list_folder(&folder).await {
            Err(error) if error.kind == ErrorKind::Denied => Ok(Listing::default()),
            listing => listing,
        }
    };
    let (mut level, mut own_folders) = (vec![Key::root()], Vec::new());
    for _ in 0..=MAX_DEPTH {
        let listings = std::mem::take(&mut level).into_iter().map(list);
        for listing in join_buffered(listings).await {
            let folders = listing?.folders;
            let has = |name| folders.iter().any(|folder| folder.name() == name);
            let (is_table, has_homes) = (has(METADATA), has(OWN_FOLDER));
            // On disk a home may lie in a `write.metadata.path`, which is often called `metadata`.
            let may_be_a_write_path = files.paths.is_on_disk() && !has_homes;
            for folder in folders {
                match folder.name() {
                    OWN_FOLDER => own_folders.push(folder),
                    METADATA if may_be_a_write_path && !taken.contains(&folder.parent()) => {
                        level.push(folder);
                    }
                    DATA | METADATA if is_table && folder.parent() != Key::root() => {}
                    name if is_hidden(&folder) || is_partition(name) || is_entropy(name) => {}
                    _ => level.push(folder),
                }
            }
        }
    }
    let mut homes = Vec::new();
    for listing in join_buffered(own_folders.into_iter().map(list)).await {
        homes.extend(listing?.folders.iter().map(Identity::of_home));
    }
    homes.sort();
    Ok(homes)
}
