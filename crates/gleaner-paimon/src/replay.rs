//! Which lines of a snapshot's manifests are live. No I/O.
//!
//! Paimon replays the entries in order: an ADD makes a file live and a DELETE ends that, and a file
//! that was deleted can be added again. So a file is live exactly if it has an ADD that no later
//! DELETE matches. Put that way, a snapshot costs only as much as it has DELETEs.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    sync::LazyLock,
};

use gleaner_format::path_hash;

use crate::{
    lines::Lines,
    manifest::{Entry, File},
};

/// What a replay needs of one manifest, in an eighth of the memory that its entries take.
pub(crate) struct Changes {
    /// Each ADD with its line, sorted.
    additions: Vec<(FileId, usize)>,
    deletions: Vec<FileId>,
    pub(crate) added: Lines,
    /// The ADDs that no later line of this manifest deletes.
    lasting: Lines,
    /// The files that have records which delete rows of other files.
    deleting_rows: Lines,
    /// Of an index manifest: the hashed names of the data files that have deletion vectors.
    with_vectors: Vec<u64>,
}

/// Stands for a [`File`]. Ids of one name sort together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct FileId {
    name: u64,
    /// A collision would take a live file for deleted. So this has 128 bits, under secret keys.
    whole: [u64; 2],
}

/// For each of a snapshot's `manifests`, in their order, the lines that are live.
pub(crate) fn live_lines(manifests: &[&Changes]) -> Vec<Lines> {
    let (mut deleted_later, mut live) = (HashSet::new(), Vec::new());
    for manifest in manifests.iter().rev() {
        live.push(manifest.lasting_despite(&deleted_later));
        deleted_later.extend(&manifest.deletions);
    }
    live.reverse();
    live
}

/// Whether the `live` lines have a file with hidden rows. A compaction can leave the vector of a file
/// that it has replaced, and that hides nothing.
pub(crate) fn hides_rows(live: &[(&Changes, &Lines)]) -> bool {
    let is_live = |name: &u64| {
        live.iter().any(|(it, lines)| it.named(*name).iter().any(|(_, line)| lines.has(*line)))
    };
    live.iter().any(|(manifest, lines)| {
        manifest.deleting_rows.overlaps(lines) || manifest.with_vectors.iter().any(is_live)
    })
}

impl Changes {
    pub(crate) fn of(entries: &[Entry]) -> Self {
        let (mut additions, mut deleted_later) = (Vec::new(), HashSet::new());
        let (mut added, mut lasting, mut deleting_rows) = <(Lines, Lines, Lines)>::default();
        let mut with_vectors = Vec::new();
        for (line, entry) in entries.iter().enumerate().rev() {
            let id = FileId::of(&entry.file);
            if !entry.is_added {
                deleted_later.insert(id);
                continue;
            }
            additions.push((id, line));
            added.set(line, true);
            lasting.set(line, !deleted_later.contains(&id));
            deleting_rows.set(line, entry.deletes_rows);
            let data_files = entry.index.iter().flat_map(|index| &index.data_files);
            with_vectors.extend(data_files.map(|name| path_hash(name)));
        }
        additions.sort_unstable();
        additions.shrink_to_fit();
        let deletions = deleted_later.into_iter().collect();
        Self { additions, deletions, added, lasting, deleting_rows, with_vectors }
    }

    pub(crate) fn bytes_in_memory(&self) -> usize {
        size_of_val(&*self.additions)
            + size_of_val(&*self.deletions)
            + size_of_val(&*self.with_vectors)
    }

    /// Goes through whichever is shorter: the DELETEs, or this manifest's ADDs.
    fn lasting_despite(&self, deleted: &HashSet<FileId>) -> Lines {
        let mut lines = self.lasting.clone();
        let mut end = |(_, line): &(FileId, usize)| lines.set(*line, false);
        if deleted.len() < self.additions.len() {
            deleted.iter().flat_map(|id| self.additions_by(*id, |it| it)).for_each(&mut end);
        } else {
            self.additions.iter().filter(|(id, _)| deleted.contains(id)).for_each(&mut end);
        }
        lines
    }

    fn named(&self, name: u64) -> &[(FileId, usize)] {
        self.additions_by(name, |id| id.name)
    }

    /// Those whose id has this `part`, which must sort as the ids do.
    fn additions_by<T: Ord>(&self, wanted: T, part: fn(FileId) -> T) -> &[(FileId, usize)] {
        let rest = &self.additions[self.additions.partition_point(|it| part(it.0) < wanted)..];
        &rest[..rest.iter().take_while(|it| part(it.0) == wanted).count()]
    }
}

impl FileId {
    fn of(file: &File) -> Self {
        static KEYS: LazyLock<[RandomState; 2]> = LazyLock::new(Default::default);
        Self { name: path_hash(&file.name), whole: KEYS.each_ref().map(|key| key.hash_one(file)) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::manifest::Index;

    /// So few files that each is often deleted and added again. All but the name can differ too.
    fn entry(names: u8) -> impl Strategy<Value = (bool, u8, [bool; 3])> {
        (prop::bool::weighted(0.6), 0..names, any::<[bool; 3]>())
    }

    fn manifests() -> impl Strategy<Value = Vec<Vec<(bool, u8, [bool; 3])>>> {
        let manifest = |names| prop_oneof![vec(entry(names), 0..4), vec(entry(names), 0..300)];
        prop_oneof![Just(1), Just(4), Just(40)].prop_flat_map(move |n| vec(manifest(n), 0..7))
    }

    fn build(&(is_added, name, [level, bucket, partition]): &(bool, u8, [bool; 3])) -> Entry {
        let file = File {
            name: name.to_string().into(),
            partition: [partition.into()].into(),
            bucket: bucket.into(),
            level: Some(level.into()),
            ..File::default()
        };
        let deletes_rows = name == 3 && level && bucket;
        Entry { is_added, file, size: None, schema_id: None, deletes_rows, index: None }
    }

    fn plain_replay(manifests: &[Vec<Entry>]) -> HashSet<(&File, bool)> {
        let mut live = HashSet::new();
        for entry in manifests.iter().flatten() {
            match entry.is_added {
                true => live.insert((&entry.file, entry.deletes_rows)),
                false => live.remove(&(&entry.file, entry.deletes_rows)),
            };
        }
        live
    }

    proptest! {
        #![proptest_config(gleaner_testing::seeded())]

        #[test]
        fn each_snapshot_has_the_files_of_a_plain_replay(drawn in manifests(), vector in 0..9_u8) {
            let manifests: Vec<Vec<_>> =
                drawn.iter().map(|lines| lines.iter().map(build).collect()).collect();
            let changes: Vec<_> = manifests.iter().map(|entries| Changes::of(entries)).collect();
            let index = Index { kind: "".into(), data_files: [vector.to_string().into()].into() };
            let index = Entry { index: Some(index.into()), ..build(&(true, 99, [false; 3])) };
            let index = Changes::of(&[index]);
            for count in 0..=manifests.len() {
                let lines = live_lines(&Vec::from_iter(&changes[..count]));
                let entries = manifests.iter().zip(&lines).flat_map(|(entries, lines)| {
                    lines.iter().map(|line| (&entries[line].file, entries[line].deletes_rows))
                });
                let expected = plain_replay(&manifests[..count]);
                prop_assert!(entries.collect::<HashSet<_>>() == expected);

                let live = Vec::from_iter(changes.iter().zip(&lines).chain([(&index, &index.added)]));
                let hides = |(file, deletes): &(&File, bool)| *deletes || *file.name == vector.to_string();
                prop_assert_eq!(hides_rows(&live), expected.iter().any(hides));
            }
        }
    }
}
