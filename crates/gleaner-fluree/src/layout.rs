//! Where index objects lie. Only a key that matches a row here exactly is ever claimed: ledgers
//! nest, so one can lie inside another's folders.

use gleaner_store::Key;

use crate::cid::{Cid, Digest, Kind};

pub(crate) const SHARED: &str = "@shared";
/// The folders of a branch that hold index objects.
pub(crate) const INDEX_FOLDERS: [&str; 2] = ["index", "blob"];
/// Roots were once stored with this extension.
const LEGACY_ROOT: &str = "json";

/// The kinds that a root names. The four annotation kinds share one place.
pub(crate) const NAMED_KINDS: [Kind; 11] = [
    Kind::Dictionary,
    Kind::GarbageRecord,
    Kind::Sketch,
    Kind::Spatial,
    Kind::History,
    Kind::GraphBranch,
    Kind::Leaf,
    Kind::ForwardBranch,
    Kind::ForwardLeaf,
    Kind::ReverseBranch,
    Kind::ReverseLeaf,
];

/// The folder within a branch, and the extension. For dictionaries this is the legacy address.
fn place(kind: Kind) -> (&'static str, &'static str) {
    match kind {
        Kind::Dictionary => ("index/objects/dicts", "dict"),
        Kind::GarbageRecord => ("index/garbage", "json"),
        Kind::Sketch => ("index/stats", "hll"),
        Kind::Spatial => ("index/spatial", "bin"),
        Kind::History => ("index/objects/history", "fhs1"),
        Kind::GraphBranch => ("index/objects/branches", "fbr"),
        Kind::Leaf => ("index/objects/leaves", "fli"),
        Kind::Root => ("index/roots", "fir6"),
        Kind::ForwardBranch | Kind::ForwardLeaf | Kind::ReverseBranch | Kind::ReverseLeaf => {
            ("blob", "bin")
        }
    }
}

pub(crate) fn folder(branch: &Key, kind: Kind) -> Key {
    branch.join(place(kind).0)
}

pub(crate) fn shared_dictionaries(ledger: &Key) -> Key {
    ledger.join(SHARED).join("dicts")
}

pub(crate) fn file_name(cid: Cid) -> String {
    cid.digest.with_extension(place(cid.kind).1)
}

/// The digest that a file's name states, whatever its extension.
pub(crate) fn stated_digest(key: &Key) -> Option<Digest> {
    Digest::from_hex(key.name().split_once('.')?.0)
}

/// The digest of `key`, if it is a file of `kind` directly in `folder`.
pub(crate) fn digest_in(folder: &Key, kind: Kind, key: &Key) -> Option<Digest> {
    let (digest, extension) = key.below(folder)?.split_once('.')?;
    let known = extension == place(kind).1 || (kind == Kind::Root && extension == LEGACY_ROOT);
    Digest::from_hex(digest).filter(|_| known)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_exact_match_is_claimed() {
        let leaves = folder(&Key::parse("db/main").unwrap(), Kind::Leaf);
        let claims = |tail: String| digest_in(&leaves, Kind::Leaf, &leaves.join(tail)).is_some();
        let digest = "ab".repeat(32);
        assert!(claims(format!("{digest}.fli")));
        for tail in [
            format!("{digest}.fli.tmp"),
            format!("{digest}.dict"),
            format!("{}.fli", digest.to_uppercase()),
            format!("{}.fli", &digest[2..]),
            format!("nested/{digest}.fli"),
        ] {
            assert!(!claims(tail.clone()), "{tail}");
        }
    }
}
