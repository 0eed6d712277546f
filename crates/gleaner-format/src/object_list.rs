//! A list of objects at about 60 bytes each, so that ten million fit in memory.
//!
//! Folders are stored once, and so are the [`Shapes`] of names and tags.

use std::collections::HashMap;

use futures::{Stream, TryStreamExt, future::ready};
use gleaner_store::{Key, Object, Stamp, Timestamp};
use prost::encoding::{decode_varint, encode_varint};

use crate::shapes::{PackedText, Shapes};

#[derive(Default)]
pub struct ObjectList {
    folders: Vec<Key>,
    folder_numbers: HashMap<Box<str>, usize>,
    shapes: Shapes,
    records: Vec<u8>,
    starts: Vec<Start>,
}

/// Where an object's record begins. Five bytes reach a terabyte, which no list comes near.
#[derive(Clone, Copy)]
struct Start([u8; 5]);

impl Start {
    fn at(offset: usize) -> Self {
        let [low @ .., _, _, _] = (offset as u64).to_le_bytes();
        Self(low)
    }

    fn offset(self) -> usize {
        let [a, b, c, d, e] = self.0;
        u64::from_le_bytes([a, b, c, d, e, 0, 0, 0]) as usize
    }
}

/// Reads one record. Only [`ObjectList::push`] writes them, so none is ever cut short.
struct Cursor<'a> {
    list: &'a ObjectList,
    rest: &'a [u8],
}

impl ObjectList {
    /// Packs each piece as it comes.
    pub async fn gather<E>(pieces: impl Stream<Item = Result<Vec<Object>, E>>) -> Result<Self, E> {
        let add = |mut list: Self, piece| {
            list.extend(piece);
            ready(Ok(list))
        };
        pieces.try_fold(Self::default(), add).await
    }

    pub fn len(&self) -> usize {
        self.starts.len()
    }

    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    pub fn get(&self, at: usize) -> Object {
        let mut record = self.cursor(self.starts[at]);
        let key = record.folder().join(record.text().unpack());
        let (size, seconds, nanos) = (record.number(), record.number(), record.number());
        let modified = Timestamp::from_unix(seconds as i64, nanos as u32);
        let stamp = Stamp { size, modified, tag: record.text().unpack().into() };
        let earlier = (0..record.number()).map(|_| record.text().unpack().into()).collect();
        Object { key, stamp, earlier }
    }

    pub fn key(&self, at: usize) -> Key {
        self.folder(at).join(self.name(at))
    }

    pub fn size(&self, at: usize) -> u64 {
        let mut record = self.cursor(self.starts[at]);
        record.folder();
        record.text();
        record.number()
    }

    pub fn folder(&self, at: usize) -> &Key {
        self.cursor(self.starts[at]).folder()
    }

    pub fn name(&self, at: usize) -> String {
        let mut record = self.cursor(self.starts[at]);
        record.folder();
        record.text().unpack()
    }

    pub fn is_named(&self, at: usize, name: &str) -> bool {
        let mut record = self.cursor(self.starts[at]);
        record.folder();
        record.text().is(name)
    }

    /// Brings each folder's objects together, with those of the folders below it after them.
    pub fn group_by_folder(&mut self) {
        let mut order: Vec<_> = (0..self.folders.len()).collect();
        order.sort_by_cached_key(|number| format!("{}/", self.folders[*number]));
        let mut groups = vec![Vec::new(); order.len()];
        for start in std::mem::take(&mut self.starts) {
            groups[self.cursor(start).number() as usize].push(start);
        }
        self.starts = order.into_iter().flat_map(|at| std::mem::take(&mut groups[at])).collect();
    }

    pub fn retain(&mut self, mut is_kept: impl FnMut(usize) -> bool) {
        let mut positions = 0..;
        self.starts.retain(|_| positions.next().is_some_and(&mut is_kept));
    }

    fn push(&mut self, Object { key, stamp, earlier }: &Object) {
        let folder = self.folder_numbers.get(key.folder()).copied().unwrap_or_else(|| {
            self.folder_numbers.insert(key.folder().into(), self.folders.len());
            self.folders.push(key.parent());
            self.folders.len() - 1
        });
        self.starts.push(Start::at(self.records.len()));
        self.put_number(folder as u64);
        self.put_text(key.name());
        let modified = stamp.modified.since(Timestamp::EPOCH);
        for number in [stamp.size, modified.as_secs(), modified.subsec_nanos().into()] {
            self.put_number(number);
        }
        self.put_text(&stamp.tag);
        self.put_number(earlier.len() as u64);
        earlier.iter().for_each(|version| self.put_text(version));
    }

    fn put_number(&mut self, number: u64) {
        encode_varint(number, &mut self.records);
    }

    fn put_text(&mut self, text: &str) {
        self.shapes.pack(text, &mut self.records);
    }

    fn cursor(&self, start: Start) -> Cursor<'_> {
        Cursor { list: self, rest: &self.records[start.offset()..] }
    }
}

impl<'a> Cursor<'a> {
    fn number(&mut self) -> u64 {
        decode_varint(&mut self.rest).unwrap_or_default()
    }

    fn folder(&mut self) -> &'a Key {
        &self.list.folders[self.number() as usize]
    }

    fn text(&mut self) -> PackedText<'a> {
        self.list.shapes.take(&mut self.rest)
    }
}

impl Extend<Object> for ObjectList {
    fn extend<I: IntoIterator<Item = Object>>(&mut self, objects: I) {
        objects.into_iter().for_each(|object| self.push(&object));
    }
}

impl FromIterator<Object> for ObjectList {
    fn from_iter<I: IntoIterator<Item = Object>>(objects: I) -> Self {
        let mut list = Self::default();
        list.extend(objects);
        list
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    const TEXT: &str = "[a-gé.-]{1,9}([0-9a-f]{1,20}-?){0,4}[a-gA.é]{0,9}[x7]";

    fn object() -> impl Strategy<Value = Object> {
        let stamp = (any::<u64>(), 0..i64::MAX, 0..1_000_000_000_u32, TEXT);
        (vec(TEXT, 1..3), stamp, vec(TEXT, 0..3)).prop_map(|(path, stamp, earlier)| {
            let (size, seconds, nanos, tag) = stamp;
            Object {
                key: Key::parse(&path.join("/")).unwrap(),
                stamp: Stamp {
                    size,
                    modified: Timestamp::from_unix(seconds >> 28, nanos),
                    tag: tag.into(),
                },
                earlier: earlier.into_iter().map(Into::into).collect(),
            }
        })
    }

    #[test]
    fn a_start_reaches_past_four_gigabytes() {
        let offset = usize::try_from(0x05_4321_9876_u64).unwrap_or(usize::MAX);
        assert_eq!(Start::at(offset).offset(), offset);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 40,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn every_object_comes_back_as_it_went_in(objects in vec(object(), 0..400)) {
            let list: ObjectList = objects.iter().cloned().collect();
            for (at, object) in objects.iter().enumerate() {
                prop_assert_eq!((&list.key(at), list.size(at)), (&object.key, object.stamp.size));
            }
            prop_assert_eq!((0..list.len()).map(|at| list.get(at)).collect::<Vec<_>>(), objects);
        }

        #[test]
        fn an_object_has_its_name_and_no_other(a in object(), b in object(), cut: prop::sample::Index) {
            let (list, name) = (ObjectList::from_iter([a.clone()]), a.key.name());
            let mut shorter: Vec<_> = name.chars().collect();
            shorter.remove(cut.index(shorter.len()));
            prop_assert!(list.is_named(0, name));
            prop_assert!(!list.is_named(0, &String::from_iter(shorter)));
            prop_assert_eq!(list.is_named(0, b.key.name()), b.key.name() == name);
        }
    }
}
