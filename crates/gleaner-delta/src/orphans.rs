//! Sorts the files in a table's folder, and says which may go although no version names them. No I/O.

use std::{
    collections::{BTreeSet, HashSet},
    hash::{BuildHasher, RandomState},
};

use gleaner_format::{Borrowers, Doubt, ObjectList, Objects, Orphan, Uncollected, lodger_shown_by};
use gleaner_store::{Key, OWN_FOLDER, Object};

use crate::{
    files::Files,
    folders::{DataFolders, is_deltas},
    late::LateFiles,
    layout::{Kind, LOG, SIDECARS},
    log::Log,
    vector::{FILE_PREFIX, FILE_SUFFIX},
};

/// The start of the names that Trino gives its data files, which have no extension.
const TRINOS_QUERY_ID: &str = "00000000_000000_00000_";

/// UniForm and XTable keep other formats' metadata for the same data files in these folders.
const ICEBERG_VIEW: &str = "metadata";
const HUDI_VIEW: &str = ".hoodie";

/// Folders at the top whose records no format reads, each with whose they are.
const UNREAD_RECORDS: [(&str, &str); 2] =
    [(HUDI_VIEW, "Hudi"), ("_spark_metadata", "a Spark stream")];

/// Takes a listing of a table's folder, piece by piece.
pub(crate) struct Sorter<'a> {
    table: &'a Key,
    /// A file that has joined the log since its listing belongs to no known version, and is left out.
    in_the_log: HashSet<&'a Key>,
    list: ObjectList,
    /// Hadoop's `.NAME.crc` files.
    checksums: ObjectList,
    /// The rest of the log's folder.
    others: Uncollected,
    lodgers: BTreeSet<Key>,
    unread_records: BTreeSet<(&'static str, &'static str)>,
    folders: DataFolders,
    late: LateFiles,
}

impl<'a> Sorter<'a> {
    pub(crate) fn new(table: &'a Key, log: &'a Log, folders: DataFolders, late: LateFiles) -> Self {
        let sidecars = log.sidecars.iter().map(|sidecar| &sidecar.key);
        let in_the_log = log.files.iter().map(|file| &file.key).chain(sidecars).collect();
        let (list, checksums, others, lodgers, unread_records) = Default::default();
        Self { table, in_the_log, list, checksums, others, lodgers, unread_records, folders, late }
    }

    pub(crate) fn take(&mut self, objects: Vec<Object>) {
        for object in objects {
            let path = object.key.below(self.table).unwrap_or_default();
            if path.split('/').any(|segment| segment == OWN_FOLDER) {
                continue;
            }
            self.lodgers.extend(lodger_shown_by(path).map(|folder| self.table.join(folder)));
            let top = path.split('/').next();
            self.unread_records.extend(UNREAD_RECORDS.iter().find(|(name, _)| top == Some(name)));
            if subject_of(object.key.name()).is_some() {
                self.checksums.extend([object]);
            } else if top != Some(LOG) || self.in_the_log.contains(&object.key) {
                self.late.offer(path, object.stamp.modified, self.list.len());
                self.list.extend([object]);
            } else {
                count(&mut self.others, &object);
            }
        }
    }

    /// `named` has the log's files. A checksum file becomes an orphan once its subject has gone.
    pub(crate) fn finish(self, named: &Files) -> Objects {
        let Self { mut list, checksums, mut others, folders, mut late, .. } = self;
        let is_a_lodgers = |key: &Key| key.ancestors().any(|it| self.lodgers.contains(&it));
        late.narrow(named, |at| {
            let key = list.get(at).key;
            is_data_file(&key) && is_known(self.table, &folders, &key) && !is_a_lodgers(&key)
        });
        late.narrow_markers(|at| {
            let folder = list.get(at).key.parent();
            folders.contains(folder.below(self.table).unwrap_or_default()) && !is_a_lodgers(&folder)
        });
        if !checksums.is_empty() {
            let hasher = RandomState::new();
            let hash = |at| hasher.hash_one((list.folder(at).as_str(), &*list.name(at)));
            let mut present: Vec<_> = (0..list.len()).map(hash).collect();
            present.sort_unstable();
            for checksum in (0..checksums.len()).map(|at| checksums.get(at)) {
                let subject =
                    (checksum.key.folder(), subject_of(checksum.key.name()).unwrap_or_default());
                let is_spent = present.binary_search(&hasher.hash_one(subject)).is_err()
                    && is_known(self.table, &folders, &checksum.key);
                if is_spent { list.extend([checksum]) } else { count(&mut others, &checksum) }
            }
        }
        let (table, for_folders) = (self.table.clone(), self.table.clone());
        let warning = late.warning(&list);
        // Late files wait for the youngest of them, since more may follow.
        let if_late = match warning {
            Some(_) => Orphan::Stays(Doubt::SharedLocation),
            None => Orphan::With(table.clone()),
        };
        let classify = move |key: &Key| match is_known(&table, &folders, key) {
            true if late.contains(key.below(&table).unwrap_or_default()) => if_late.clone(),
            true => Orphan::Alone,
            false => Orphan::Stays(Doubt::UnknownKind),
        };
        let mut objects = Objects {
            notes: Vec::from_iter(warning),
            lodgers: self.lodgers,
            prune_rule: Box::new(move |folder| prunes_below(&for_folders, folder)),
            uncollected: vec![others],
            ..Objects::new(list, classify)
        };
        // Such records can lag, or be the original. Iceberg's are read, and make it a borrower.
        for (folder, user) in self.unread_records {
            let could_borrow = |key: &Key| !is_in_a_log(key);
            objects.borrowers = Borrowers::Unknown { could_borrow, binds_without_undo: true };
            objects.notes.push(format!(
                "{folder}/ shows that {user} uses this table's files, and gleaner cannot read \
                 which, so all data files stay"
            ));
        }
        objects
    }
}

/// Whether a Delta writer could have put such a file there.
pub(crate) fn is_known(table: &Key, folders: &DataFolders, key: &Key) -> bool {
    let (folder, name) = (key.parent(), subject_of(key.name()).unwrap_or(key.name()));
    let folder = if folder == *table { "" } else { folder.below(table).unwrap_or_default() };
    match folder.split_once('/').unwrap_or((folder, "")) {
        (LOG, "") => Kind::of(name).is_some(),
        (LOG, SIDECARS) => name.ends_with(".parquet"),
        (ICEBERG_VIEW | HUDI_VIEW, _) => false,
        // Only Delta names a file as a vector's, and a writer may give those a prefix of their own.
        _ => {
            is_for_data(folder) && is_data(name) && (is_a_vectors(name) || folders.contains(folder))
        }
    }
}

/// Spark's VACUUM removes empty folders too. A writer creates them again with its next file.
fn prunes_below(table: &Key, folder: &Key) -> Option<Key> {
    folder.below(table).filter(|path| !path.is_empty() && is_for_data(path)).map(|_| table.clone())
}

/// Whether another table could use the file, as a clone does a vector's too.
pub(crate) fn is_data_file(key: &Key) -> bool {
    is_data(key.name()) && !is_in_a_log(key)
}

fn is_in_a_log(key: &Key) -> bool {
    key.folder().split('/').any(|name| name == LOG)
}

/// A partition column's name may start as that of a hidden folder does.
fn is_for_data(folder: &str) -> bool {
    folder.split('/').all(|name| !is_hidden(name) || is_deltas(name))
}

fn is_data(name: &str) -> bool {
    let fits =
        |(mark, byte): (u8, u8)| if mark == b'0' { byte.is_ascii_digit() } else { byte == mark };
    let is_trinos = name.len() > TRINOS_QUERY_ID.len()
        && !name.contains('.')
        && TRINOS_QUERY_ID.bytes().zip(name.bytes()).all(fits);
    !is_hidden(name) && (name.ends_with(".parquet") || is_a_vectors(name) || is_trinos)
}

fn is_a_vectors(name: &str) -> bool {
    name.starts_with(FILE_PREFIX) && name.ends_with(FILE_SUFFIX)
}

fn is_hidden(name: &str) -> bool {
    name.starts_with(['_', '.'])
}

fn subject_of(checksum: &str) -> Option<&str> {
    checksum.strip_prefix('.')?.strip_suffix(".crc")
}

fn count(all: &mut Uncollected, object: &Object) {
    all.objects += 1;
    all.bytes = all.bytes.saturating_add(object.stamp.size);
}
