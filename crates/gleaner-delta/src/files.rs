//! Every file that a log names, at about 70 bytes each. No I/O.
//!
//! A file here is what Delta calls a logical one: a path together with a deletion vector. One that is
//! removed and added again is here twice. Files are only ever appended, and known by their numbers.

use std::hash::{BuildHasher, RandomState};

use hashbrown::HashTable;

use crate::{
    action::FileAction,
    places::{Place, Places},
};

/// How many files share one allocation, and one [group](crate::group).
pub(crate) const BLOCK: usize = 1_024;
const LIVE: u32 = u32::MAX;

pub(crate) struct Files {
    pub(crate) places: Places,
    blocks: Vec<Block>,
    /// The numbers of the live files, by their places and vectors.
    live: HashTable<u32>,
    hasher: RandomState,
}

#[derive(Default)]
struct Block {
    /// Paths mostly differ only in a UUID. So each leaves out the ends that it shares with this one.
    first_path: String,
    /// The rest of each file's path, and then the id of its vector.
    text: String,
    records: Vec<Record>,
}

#[derive(Clone, Copy)]
struct Record {
    shared_start: u8,
    shared_end: u8,
    path_end: u32,
    end: u32,
    /// The step of the replay that removed it, or [`LIVE`].
    removed_by: u32,
    /// 0 if it is unknown or does not fit.
    size: u32,
    need: Need,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Required,
    /// It is kept, but another vacuum may have had a right to take it.
    Optional,
    /// Optional, because a checkpoint lacks it although no commit has removed it.
    LeftOut,
    /// Optional, because a commit removed it under another spelling. Some readers go on reading it.
    Disputed,
}

#[derive(Clone, Copy)]
pub(crate) struct File<'a> {
    path: [&'a str; 3],
    pub(crate) vector: &'a str,
    pub(crate) size: Option<u64>,
    pub(crate) need: Need,
    removed_by: u32,
}

/// A live file that an action means.
#[derive(Clone, Copy)]
pub(crate) enum Match {
    Exact(u32),
    /// The action spells its path in another way.
    Respelt(u32),
}

impl Files {
    pub(crate) fn new(places: Places) -> Self {
        Self { places, blocks: Vec::new(), live: HashTable::new(), hasher: RandomState::new() }
    }

    pub(crate) fn len(&self) -> usize {
        self.blocks.last().map_or(0, |last| (self.blocks.len() - 1) * BLOCK + last.records.len())
    }

    pub(crate) fn bytes(&self) -> usize {
        let of_a_block = |block: &Block| block.text.len() + size_of_val(&block.records[..]);
        self.blocks.iter().map(of_a_block).sum::<usize>() + self.live.allocation_size()
    }

    pub(crate) fn get(&self, number: u32) -> File<'_> {
        file_in(&self.blocks, number)
    }

    pub(crate) fn live(&self) -> impl Iterator<Item = u32> {
        self.live.iter().copied()
    }

    /// Visits where each file from the number `first` on lies, and where its vector does.
    pub(crate) fn for_each_place(&self, first: usize, mut visit: impl FnMut(Place<'_>)) {
        for file in (first..self.len()).map(|number| self.get(number as u32)) {
            visit(self.places.place(&file.path()));
            self.places.place_of_vector(file.vector).into_iter().for_each(&mut visit);
        }
    }

    /// The same for all spellings of one file.
    pub(crate) fn fingerprint(&self, path: &str, vector: &str) -> u64 {
        self.hasher.hash_one((self.places.place(path), vector))
    }

    pub(crate) fn find(&self, action: &FileAction) -> Option<Match> {
        let (place, mut found) = (self.places.place(&action.path), None);
        for &number in self.live.iter_hash(self.hasher.hash_one((&place, &*action.vector))) {
            let file = self.get(number);
            let path = file.path();
            if file.vector == action.vector && path == action.path {
                return Some(Match::Exact(number));
            } else if file.vector == action.vector && self.places.place(&path) == place {
                found = Some(Match::Respelt(number));
            }
        }
        found
    }

    /// Appends a file that [`Self::find`] finds from now on.
    pub(crate) fn add(&mut self, action: &FileAction) -> u32 {
        let number = self.append(action, Need::Required);
        let hash = self.fingerprint(&action.path, &action.vector);
        let Self { places, blocks, live, hasher } = self;
        let rehash = |number: &u32| {
            let file = file_in(blocks, *number);
            hasher.hash_one((places.place(&file.path()), file.vector))
        };
        live.insert_unique(hash, number, rehash);
        number
    }

    /// Appends a file that no action can remove.
    pub(crate) fn append(&mut self, action: &FileAction, need: Need) -> u32 {
        let number = self.len();
        if number.is_multiple_of(BLOCK) {
            self.blocks.last_mut().into_iter().for_each(|full| full.text.shrink_to_fit());
            self.blocks.push(Block { first_path: action.path.clone(), ..Block::default() });
        }
        let Block { first_path, text, records } = &mut self.blocks[number / BLOCK];
        let path = &*action.path;
        let shared_start = shared_length(path.chars().zip(first_path.chars()));
        let rest = &path[shared_start.into()..];
        let shared_end = shared_length(rest.chars().rev().zip(first_path.chars().rev()));
        text.push_str(&rest[..rest.len() - usize::from(shared_end)]);
        let path_end = text.len() as u32;
        text.push_str(&action.vector);
        let size = action.size.and_then(|size| size.try_into().ok()).unwrap_or(0);
        records.push(Record {
            shared_start,
            shared_end,
            path_end,
            end: text.len() as u32,
            removed_by: LIVE,
            size,
            need,
        });
        number as u32
    }

    pub(crate) fn remove(&mut self, number: u32, step: usize) {
        let file = self.get(number);
        let hash = self.fingerprint(&file.path(), file.vector);
        if let Ok(entry) = self.live.find_entry(hash, |live| *live == number) {
            entry.remove();
        }
        self.record(number).removed_by = step as u32;
    }

    pub(crate) fn set_need(&mut self, number: u32, need: Need) {
        self.record(number).need = need;
    }

    fn record(&mut self, number: u32) -> &mut Record {
        &mut self.blocks[number as usize / BLOCK].records[number as usize % BLOCK]
    }
}

impl File<'_> {
    /// A URI.
    pub(crate) fn path(&self) -> String {
        self.path.concat()
    }

    pub(crate) fn outlives(&self, step: usize) -> bool {
        self.removed_by as usize > step
    }
}

fn file_in(blocks: &[Block], number: u32) -> File<'_> {
    let (Block { first_path, text, records }, at) =
        (&blocks[number as usize / BLOCK], number as usize % BLOCK);
    let start = at.checked_sub(1).map_or(0, |before| records[before].end);
    let Record { shared_start, shared_end, path_end, end, removed_by, size, need } = records[at];
    File {
        path: [
            &first_path[..shared_start.into()],
            &text[start as usize..path_end as usize],
            &first_path[first_path.len() - usize::from(shared_end)..],
        ],
        vector: &text[path_end as usize..end as usize],
        size: (size > 0).then_some(size.into()),
        need,
        removed_by,
    }
}

/// How many bytes the leading pairs take that are alike, as far as a byte can count.
fn shared_length(pairs: impl Iterator<Item = (char, char)>) -> u8 {
    let alike = pairs.take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8() as u8);
    let sums = alike.scan(0_u8, |sum, length| sum.checked_add(length).inspect(|next| *sum = *next));
    sums.last().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(gleaner_testing::seeded())]

        #[test]
        fn each_path_comes_back_as_it_went_in(paths in vec("é{0,200}[aé/]{0,6}(x{300})?", 1..9)) {
            let mut files = Files::new(Places::new("s3://b/t".parse().unwrap()));
            for path in paths {
                let action = FileAction { path, vector: "i1@".into(), size: None, deleted_at: None };
                let number = files.add(&action);
                prop_assert_eq!((files.get(number).path(), files.get(number).vector), (action.path.clone(), "i1@"));
                prop_assert!(matches!(files.find(&action), Some(Match::Exact(_))));
            }
        }
    }
}
