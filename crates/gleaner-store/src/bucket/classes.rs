//! Remembers which keys a listing showed outside the standard storage class, or in an encryption
//! scope.
//!
//! Asking about each object would double the requests of a removal. A pass has listed its garbage
//! already, but object_store drops both, so they are read here from the listing's own text.

use std::hash::{DefaultHasher, Hash, Hasher};

use parking_lot::Mutex;

/// The filter's size is a mebibyte. It is allocated when the first such key is seen.
const FILTER_WORDS: usize = 1 << 17;
/// The XML elements of a listing's entry, key and class: first for S3 and Google Cloud, and then
/// for Azure.
const LISTING_ELEMENTS: [[&str; 3]; 2] =
    [["<Contents>", "<Key>", "<StorageClass>"], ["<Blob>", "<Name>", "<AccessTier>"]];
/// Only Azure's listings have it. S3's say nothing about encryption.
const ENCRYPTION_SCOPE: &str = "<EncryptionScope>";

/// A Bloom filter of full keys. A false alarm costs one request.
#[derive(Debug, Default)]
pub(super) struct UnusualKeys(Mutex<Vec<u64>>);

/// Whether `class` charges no fee for reading and has no minimum stay. Any other class is called
/// cold.
pub(super) fn is_standard(class: &str) -> bool {
    matches!(class, "" | "STANDARD" | "MULTI_REGIONAL" | "REGIONAL" | "Hot" | "Premium")
}

impl UnusualKeys {
    pub(super) fn note(&self, path: &str) {
        let ((word, bit), mut words) = (position(path), self.0.lock());
        words.resize(FILTER_WORDS, 0);
        words[word] |= bit;
    }

    pub(super) fn note_listing(&self, xml: &[u8]) {
        let Ok(xml) = str::from_utf8(xml) else { return };
        for [entry, key, class] in LISTING_ELEMENTS {
            let unusual = xml.split(entry).skip(1).filter(|entry| {
                !is_standard(text_of(entry, class)) || !text_of(entry, ENCRYPTION_SCOPE).is_empty()
            });
            let paths = unusual.filter_map(|e| quick_xml::escape::unescape(text_of(e, key)).ok());
            paths.for_each(|path| self.note(&path));
        }
    }

    pub(super) fn may_hold(&self, path: &str) -> bool {
        let (word, bit) = position(path);
        self.0.lock().get(word).is_some_and(|word| word & bit != 0)
    }
}

fn position(path: &str) -> (usize, u64) {
    let mut hasher = DefaultHasher::new();
    path.hash(&mut hasher);
    let hash = hasher.finish();
    ((hash >> 6) as usize % FILTER_WORDS, 1 << (hash % 64))
}

fn text_of<'a>(xml: &'a str, element: &str) -> &'a str {
    xml.split_once(element).and_then(|(_, rest)| rest.split('<').next()).unwrap_or_default()
}
