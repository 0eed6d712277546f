//! Finds objects by a hash of their name, in a time that does not grow with their number.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// About one line of the processor's cache.
const ENTRIES_PER_RUN: usize = 8;

/// Nine bytes or less for each object, which is far smaller than a map of names.
pub(super) struct NameIndex {
    /// Each name's hash with its position, sorted.
    entries: Vec<(u32, u32)>,
    /// The range of hashes is cut into equal runs. This is where each begins, and the last ends.
    runs: Vec<u32>,
}

impl NameIndex {
    /// There must be no more than `u32::MAX` names.
    pub(super) fn new(names: impl Iterator<Item = String>) -> Self {
        let mut entries: Vec<_> = names.enumerate().map(|(at, n)| (hash(&n), at as u32)).collect();
        entries.sort_unstable();
        let count = entries.len() / ENTRIES_PER_RUN + 1;
        let mut runs = vec![0; count + 1];
        entries.iter().for_each(|(hash, _)| runs[run_of(*hash, count) + 1] += 1);
        (0..count).for_each(|run| runs[run + 1] += runs[run]);
        Self { entries, runs }
    }

    /// The positions of `name`, in order, and of any other name with its hash.
    pub(super) fn like(&self, name: &str) -> impl Iterator<Item = usize> + Clone + use<'_> {
        let wanted = hash(name);
        let run = run_of(wanted, self.runs.len() - 1);
        let entries = &self.entries[self.runs[run] as usize..self.runs[run + 1] as usize];
        entries.iter().filter(move |(hash, _)| *hash == wanted).map(|(_, at)| *at as usize)
    }

    /// Each set of positions that share a hash.
    pub(super) fn collisions(&self) -> impl Iterator<Item = impl Iterator<Item = usize>> {
        let alike = self.entries.chunk_by(|a, b| a.0 == b.0).filter(|alike| alike.len() > 1);
        alike.map(|alike| alike.iter().map(|(_, at)| *at as usize))
    }
}

fn hash(name: &str) -> u32 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(name) as u32
}

fn run_of(hash: u32, runs: usize) -> usize {
    ((u64::from(hash) * runs as u64) >> u32::BITS) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_is_found_at_each_of_its_positions() {
        for count in [0, 1, 7, 8, 9, 5_000] {
            let index = NameIndex::new((0..count * 2).map(|at| format!("n{}", at / 2)));
            for name in 0..count {
                let found: Vec<_> = index.like(&format!("n{name}")).collect();
                assert_eq!(found, [name * 2, name * 2 + 1]);
            }
            assert_eq!(index.like("absent").count(), 0);
        }
    }
}
