//! A manifest's fragments, in groups that versions share. No I/O.
//!
//! Each manifest repeats every fragment, though a commit changes few. So the list is cut at places
//! that depend only on the fragments there, and the groups between two changes come out the same in
//! each version. Such a group is stored once and marked once.

use std::sync::Arc;

use bytes::Bytes;
use gleaner_format::{MetadataCache, fingerprint};
use prost::{DecodeError, Message};

use crate::proto::{EncodedFragments, Fragment, Fragments};

const USUAL_GROUP_LENGTH: u32 = 256;
/// Enough for two million fragments.
const CACHE_BYTES: u64 = 256 << 20;

/// The hash of a group's contents.
pub(crate) type GroupId = Arc<str>;

#[derive(Clone)]
pub(crate) struct Group {
    pub(crate) id: GroupId,
    encoded: Bytes,
}

pub(crate) struct GroupCache(MetadataCache<GroupId, Group>);

impl Group {
    pub(crate) fn decode(&self) -> Result<Vec<Fragment>, DecodeError> {
        Ok(Fragments::decode(self.encoded.clone())?.fragments)
    }
}

impl GroupCache {
    pub(crate) fn new() -> Self {
        Self(MetadataCache::new(CACHE_BYTES))
    }

    pub(crate) fn get(&self, id: &GroupId) -> Option<Group> {
        self.0.get(id)
    }

    /// The groups are copies, so that none keeps a whole manifest in memory.
    pub(crate) fn split(&self, fragments: &[Bytes]) -> Vec<Group> {
        let is_last = |encoded: &Bytes| crc32fast::hash(encoded).is_multiple_of(USUAL_GROUP_LENGTH);
        fragments.split_inclusive(is_last).map(|fragments| self.share(fragments)).collect()
    }

    fn share(&self, fragments: &[Bytes]) -> Group {
        let encoded = EncodedFragments { fragments: fragments.to_vec() }.encode_to_vec();
        let id = GroupId::from(fingerprint(&encoded));
        self.get(&id).unwrap_or_else(|| {
            let group = Group { id: id.clone(), encoded: encoded.into() };
            self.0.insert(id, group.clone(), group.encoded.len());
            group
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn groups_of(ids: impl Iterator<Item = u64>) -> Vec<Group> {
        let encoded = ids.map(|id| Fragment { id, ..Fragment::default() }.encode_to_vec().into());
        GroupCache::new().split(&Vec::from_iter(encoded))
    }

    #[test]
    fn the_groups_hold_every_fragment_in_order() {
        for count in [0, 1, 10_000] {
            let groups = groups_of(0..count);
            let fragments = groups.iter().flat_map(|group| group.decode().unwrap());
            assert!(fragments.map(|fragment| fragment.id).eq(0..count));
        }
    }

    #[test]
    fn dropping_a_fragment_changes_one_group() {
        let (before, after) = (groups_of(0..10_000), groups_of((0..10_000).filter(|id| *id != 7)));
        let is_new = |group: &&Group| before.iter().all(|old| old.id != group.id);
        assert!(before.len() > 20);
        assert_eq!(after.iter().filter(is_new).count(), 1);
    }
}
