//! What lies in a table's folders, and how much of it is the table's alone.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use gleaner_format::{
    Borrowers, Doubt, Error, ObjectList, Orphan, Result, Sharing, list_for_search, lodger_shown_by,
};
use gleaner_store::{Key, Object, Timestamp};

use crate::{
    earlier_folders::EarlierFolders,
    handle::Rival,
    header::Header,
    info::is_data_file,
    layout::{TableLayout, ensure_no_other_format},
    lineage::Lineage,
    loaded_table::LoadedTable,
    marker_files::MarkerFiles,
    metadata_file::MetadataFile,
    name_patterns::NamePatterns,
    names::{hadoop_version, name_of},
    neighbours::Neighbours,
    unknown_commits::{Evidence, Tip, tips},
};

pub(crate) struct OwnedFolders {
    pub(crate) markers: MarkerFiles,
    pub(crate) tips: Vec<Tip>,
    layout: TableLayout,
    /// The present folders and the earlier ones.
    pub(crate) listed: Vec<Key>,
    /// The files in earlier locations, if an unknown table lies there.
    pub(crate) in_doubt: BTreeSet<Key>,
    /// The metadata files in the location that the table does not list.
    unlisted: Vec<(Key, Arc<Header>)>,
    has_earlier_folders: bool,
    pub(crate) notes: Vec<String>,
}

/// A metadata file in the table's folders that the table does not list.
type Unlisted<'a> = (&'a Object, Arc<Header>);

impl OwnedFolders {
    pub(crate) async fn list(
        table: &LoadedTable,
        with_trash: &[Key],
    ) -> Result<(Self, ObjectList)> {
        let (backend, layout) = (&*table.files().backend, &table.layout);
        ensure_no_other_format(&list_for_search(backend, &layout.location).await?)?;
        let ((mut markers, mut objects), earlier) = futures::try_join!(
            MarkerFiles::list(backend, &layout.folders),
            Box::pin(EarlierFolders::find(table, with_trash)),
        )?;
        markers.list_more(backend, &earlier.folders, &mut objects).await?;

        let (here, there) = read_unlisted(table, &markers.metadata_files, &earlier).await?;
        let unlisted =
            here.iter().map(|(file, header)| (file.key.clone(), header.clone())).collect();
        let stranger = match there.is_empty() {
            true => None,
            false => stranger_in(table, &there, &*neighbours_of(table).await?),
        };
        let here = [here, read_pooled(table, &markers.metadata_files).await?].concat();
        let tips = Box::pin(unknown_tips(table, &markers, (&here, &there))).await?;

        let mut notes = Vec::from_iter(earlier.notes);
        let mut in_doubt = BTreeSet::new();
        if let Some(file) = stranger {
            let keys = (0..objects.len()).map(|at| objects.key(at));
            in_doubt.extend(keys.filter(|key| !layout.contains(key)));
            notes.push(format!(
                "{file} is of a table that is not in the catalog and may have imported any file \
                 there, so nothing in earlier locations is deleted"
            ));
        }
        let folders = Self {
            markers,
            tips,
            layout: layout.clone(),
            listed: [&layout.folders[..], &earlier.folders].concat(),
            in_doubt,
            unlisted,
            has_earlier_folders: !earlier.folders.is_empty(),
            notes,
        };
        Ok((folders, objects))
    }

    /// Where another table may have files in the location, no file there is known to be an orphan.
    pub(crate) async fn sharing(&self, table: &LoadedTable) -> Result<Sharing> {
        let (index, mut sharing) = (neighbours_of(table).await?, Sharing::default());
        // A table that lies in an earlier location now may have imported all that was there.
        let unread = index.unread(table.handle.name()).filter(|_| self.has_earlier_folders);
        sharing.notes.extend(unread.map(|other| {
            format!(
                "table {other} cannot be read in full, so data files and orphans stay in case it \
                 has imported them"
            )
        }));
        if unread.is_some() || !index.refusals.is_empty() {
            sharing.doubt = Some(Doubt::UnreadNeighbour);
            sharing.borrowers =
                Borrowers::Unknown { could_borrow: is_data_file, binds_without_undo: false };
        }
        let sharer = overlapping_table(table, &index)?;
        if let Some(why) = sharer.or_else(|| foreign_metadata(table, &self.unlisted, &index)) {
            sharing.doubt = Some(Doubt::SharedLocation);
            sharing.notes.push(format!("no orphans are removed, because {why}"));
        }
        Ok(sharing)
    }

    /// The tables inside the location. The table's own metadata is no sign of one, wherever it lies.
    pub(crate) fn lodgers(&self, objects: &ObjectList, metadata_file: &Key) -> BTreeSet<Key> {
        let location = &self.layout.location;
        let shown_by = |key: Key| {
            let path = key.below(location).filter(|_| key.folder() != metadata_file.folder())?;
            Some(location.join(lodger_shown_by(path)?))
        };
        (0..objects.len()).filter_map(|at| shown_by(objects.key(at))).collect()
    }

    pub(crate) fn orphan_rule(&self, key: &Key, live: &NamePatterns) -> Orphan {
        let name = self.markers.absent_subject_of(key).unwrap_or(key.name());
        if !key.is_within(&self.layout.location) {
            Orphan::Stays(Doubt::SharedLocation)
        } else if !self.layout.is_known_kind(key, name, live) {
            Orphan::Stays(Doubt::UnknownKind)
        } else {
            Orphan::Alone
        }
    }
}

async fn neighbours_of(table: &LoadedTable) -> Result<Arc<Neighbours>> {
    table.handle.warehouse.neighbours.for_table(table.handle.name()).await
}

/// Returns all those in the location, and the newest of those in `earlier` folders.
async fn read_unlisted<'a>(
    table: &LoadedTable,
    metadata_files: &'a [Object],
    earlier: &EarlierFolders,
) -> Result<(Vec<Unlisted<'a>>, Vec<Unlisted<'a>>)> {
    let (files, headers) = (table.files(), &table.handle.warehouse.headers);
    let listed = table.file.log_and_self().map(|path| files.paths.key(path));
    let listed: HashSet<_> = listed.filter_map(Result::transpose).collect::<Result<_>>()?;
    let unlisted = metadata_files.iter().filter(|file| !listed.contains(&file.key));
    let (here, elsewhere) = unlisted.partition(|file| file.key.is_within(&table.layout.location));
    futures::try_join!(
        headers.read_all(files, here),
        headers.read_all(files, earlier.newest_of(elsewhere))
    )
}

/// The unlisted files beside the current one, if that lies in a write path outside the location.
async fn read_pooled<'a>(
    table: &LoadedTable,
    metadata_files: &'a [Object],
) -> Result<Vec<Unlisted<'a>>> {
    if table.file_key.is_within(&table.layout.location) {
        return Ok(Vec::new());
    }
    let logged: HashSet<_> = table.file.log_and_self().map(name_of).collect();
    let is_pooled = |file: &&Object| {
        file.key.folder() == table.file_key.folder() && !logged.contains(file.key.name())
    };
    let headers = &table.handle.warehouse.headers;
    headers.read_all(table.files(), metadata_files.iter().filter(is_pooled).collect()).await
}

/// In words, a table of the catalog that also writes to the location, if one does.
fn overlapping_table(table: &LoadedTable, index: &Neighbours) -> Result<Option<String>> {
    let others = index.overlapping(table.handle.name(), &table.layout.location);
    let uuid = table.handle.uuid();
    if let Some(twin) = others.iter().find(|other| uuid.is_some() && other.uuid.as_deref() == uuid)
    {
        return Err(Error::not_collectable(
            format!(
                "it is also registered as {}, and a commit to one does not reach the other",
                twin.name
            ),
            "Unregister one of them, as with Trino's unregister_table or pyiceberg's drop_table. \
             Never use DROP TABLE, which can delete the files of both",
        ));
    }
    Ok(others
        .first()
        .map(|other| format!("its location overlaps a folder of table {}", other.name)))
}

/// In words, one of the `unlisted` files that is not known to be the table's own, if any is.
fn foreign_metadata(
    table: &LoadedTable,
    unlisted: &[(Key, Arc<Header>)],
    index: &Neighbours,
) -> Option<String> {
    unlisted.iter().find_map(|(key, header)| match (&**header, index.unloaded.first()) {
        (Header::Absent, _) => None,
        (header, _) if header.of_table(table.handle.uuid()).is_some() => None,
        (Header::Table(_) | Header::View, _) => Some(format!(
            "{key} is of another table or view. Once no catalog has that one any more, move its \
             metadata files out of this location. Its other files will then be deleted as orphans"
        )),
        (Header::Unreadable, Some(other)) => Some(format!(
            "{key} cannot be read, and may be of table {other}, which cannot be loaded"
        )),
        // A writer of this table that crashed leaves such a file.
        (Header::Unreadable, None) if key.folder() == table.file_key.folder() => None,
        (Header::Unreadable, None) => {
            Some(format!("{key} cannot be read, and may be another table's"))
        }
    })
}

/// One of the `unlisted` files whose table the catalog does not have, so that its imports are unknown.
/// While a table cannot be loaded, the file may be that one's, which counts as unread.
fn stranger_in(table: &LoadedTable, unlisted: &[Unlisted<'_>], index: &Neighbours) -> Option<Key> {
    let is_strange = |header: &Header| {
        matches!(header, Header::Table(_))
            && index.uuids().chain([table.handle.uuid()]).all(|id| header.of_table(id).is_none())
    };
    let found = unlisted.iter().find(|(_, header)| index.unloaded.is_empty() && is_strange(header));
    found.map(|(file, _)| file.key.clone())
}

/// The table's own files among `unlisted` that may be another catalog's current one. `here` are those
/// in its present folders, and `there` a sample of those in earlier ones.
async fn unknown_tips(
    table: &LoadedTable,
    markers: &MarkerFiles,
    (here, there): (&[Unlisted<'_>], &[Unlisted<'_>]),
) -> Result<Vec<Tip>> {
    // A sample cannot tell old files from history, so only those that follow on the log count.
    let logged: HashSet<_> = table.file.log_and_self().map(name_of).collect();
    let follows_the_log = |(_, header): &&Unlisted<'_>| {
        let parent = header.of_table(table.handle.uuid()).and_then(|header| header.parent.as_ref());
        parent.is_some_and(|parent| logged.contains(name_of(&parent.metadata_file)))
    };
    let unlisted =
        &Vec::from_iter(here.iter().chain(there.iter().filter(follows_the_log)).cloned());
    let tips = tips_beside(table, &table.file, markers, unlisted).await?;
    let fork_in = |current: &MetadataFile| {
        let lineage = Lineage::of(current);
        let is_fork = |header: &Header| {
            header.of_table(table.handle.uuid()).is_some_and(|header| lineage.is_forked_by(header))
        };
        // With no catalog there are no tips, so this is the only look at the present folders.
        let here = if current.is_hadoop { here } else { &[] };
        here.iter().chain(there).find(|(_, header)| is_fork(header)).map(|(file, _)| &file.key)
    };
    if fork_in(&table.file).is_none() && tips.iter().all(|tip| !tip.is_ahead) {
        return Ok(tips);
    }
    // Commits between the load and the listing look the same, until the table is loaded again.
    let (current, _) = table.handle.load().await?;
    let tips = tips_beside(table, &current, markers, unlisted).await?;
    // A failed commit has no child. And beside a version hint, writing a numbered file commits it.
    let has_moved_on = |tip: &&Tip| {
        tip.is_ahead
            && (tip.commits > 1 || (markers.has_hint && hadoop_version(tip.key.name()).is_some()))
    };
    if let Some(key) = fork_in(&current).or(tips.iter().find(has_moved_on).map(|tip| &tip.key)) {
        return Err(Error::damaged(
            key,
            "shows commits to this table that the catalog never saw, so another catalog has it too",
            "Collect it through that one. Only if no catalog needs those commits, move their \
             metadata files out of this location: the rows that they added will then be deleted",
        ));
    }
    if table.handle.warehouse.catalog.signature(&table.handle.entry.id).is_none() {
        let newest = tips.iter().filter(|tip| tip.is_ahead).max_by_key(|tip| tip.updated_ms);
        *table.handle.rival.lock() = newest.map(|tip| Rival {
            key: tip.key.clone(),
            written: Timestamp::from_unix_millis(tip.updated_ms),
            base: current.path,
        });
    }
    Ok(tips)
}

async fn tips_beside(
    table: &LoadedTable,
    current: &MetadataFile,
    markers: &MarkerFiles,
    unlisted: &[Unlisted<'_>],
) -> Result<Vec<Tip>> {
    let (warehouse, uuid) = (&table.handle.warehouse, table.handle.uuid());
    // With no catalog every numbered file was current once, and any other is a draft.
    if current.is_hadoop || unlisted.iter().all(|(_, header)| header.of_table(uuid).is_none()) {
        return Ok(Vec::new());
    }
    // The oldest logged file leads on to those that have dropped off the log.
    let oldest = current.log_and_self().next().map(name_of);
    let oldest = markers.metadata_files.iter().filter(|file| Some(file.key.name()) == oldest);
    let oldest = warehouse.headers.read_all(table.files(), oldest.collect()).await?;
    let files = unlisted.iter().chain(&oldest);
    let is_absent = |path: &str| {
        let key = table.files().paths.key(path).ok().flatten();
        key.is_some_and(|key| table.layout.contains(&key) && markers.lacks(&key))
    };
    let mut tips = tips(&Evidence {
        current,
        files: files
            .filter_map(|(file, header)| Some((&file.key, header.of_table(uuid)?)))
            .collect(),
        signature: warehouse.catalog.signature(&table.handle.entry.id).as_deref(),
        is_absent: &is_absent,
    });
    // Beside a version hint, writing a numbered file commits it. So no such file has lost a race.
    let is_commit = |tip: &&mut Tip| markers.has_hint && hadoop_version(tip.key.name()).is_some();
    tips.iter_mut().filter(is_commit).for_each(|tip| tip.lost_by = None);
    Ok(tips)
}
