//! What the name of a file says. No I/O.

use std::borrow::Cow;

use gleaner_store::Key;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

pub(crate) const VERSIONS: &str = "_versions";
pub(crate) const HINT: &str = "latest_version_hint.json";
pub(crate) const TREE: &str = "tree";
pub(crate) const DATA: &str = "data";
const DELETIONS: &str = "_deletions";
pub(crate) const INDICES: &str = "_indices";
pub(crate) const TRANSACTIONS: &str = "_transactions";
/// The folders of a branch whose files its manifests name.
pub(crate) const FILE_FOLDERS: [&str; 4] = [DATA, DELETIONS, INDICES, TRANSACTIONS];
/// The folders of a graph that hold its tables.
pub(crate) const TABLE_FOLDERS: [&str; 2] = ["nodes", "edges"];
/// The catalog's folder in a graph, and also in a LanceDB namespace.
pub(crate) const CATALOG: &str = "__manifest";
pub(crate) const MAIN: &str = "main";
pub(crate) const BLOB_ENDING: &str = ".blob";

const SUFFIX: &str = ".manifest";
const DESCENDING_DIGITS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NamingScheme {
    /// V1.
    Ascending,
    /// V2, which lists the newest first.
    Descending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ManifestName {
    Linear(u64, NamingScheme),
    /// Committed, but never the head.
    Detached(u64),
    /// On its way to a final name, through an external manifest store.
    Staged(u64),
}

impl ManifestName {
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let (stem, rest) = name.split_once(SUFFIX)?;
        let named = match stem.strip_prefix('d') {
            Some(digits) => Self::Detached(number(digits)?),
            None if stem.len() == DESCENDING_DIGITS => {
                Self::Linear(u64::MAX - number(stem)?, NamingScheme::Descending)
            }
            None => Self::Linear(number(stem)?, NamingScheme::Ascending),
        };
        match rest.strip_prefix('-') {
            Some(id) if is_uuid(id) => Some(Self::Staged(named.number())),
            _ => rest.is_empty().then_some(named),
        }
    }

    pub(crate) fn number(self) -> u64 {
        let (Self::Linear(number, _) | Self::Detached(number) | Self::Staged(number)) = self;
        number
    }
}

impl NamingScheme {
    /// The final name of a version, detached or not.
    pub(crate) fn file_name(self, number: u64) -> String {
        match self {
            _ if is_detached(number) => format!("d{number}{SUFFIX}"),
            Self::Ascending => format!("{number}{SUFFIX}"),
            Self::Descending => format!("{:020}{SUFFIX}", u64::MAX - number),
        }
    }
}

/// A file that Lance writes, by its path in a branch's folder.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum FileKind<'a> {
    /// A file that is written by itself.
    Single,
    /// A member of the index with this id.
    OfIndex(&'a str),
    Blob,
}

impl<'a> FileKind<'a> {
    pub(crate) fn of(path: &'a str) -> Option<Self> {
        let (top, rest) = without_upload_suffix(path).split_once('/')?;
        let is_known = match (top, rest.split_once('/')) {
            (DATA | DELETIONS | TRANSACTIONS, _) if is_temporary(rest) => true,
            (INDICES, Some((id, _))) if is_uuid(id) => return Some(Self::OfIndex(id)),
            (DATA, Some((_, name))) => {
                let id = name.strip_suffix(BLOB_ENDING)?;
                // Earlier writers spell the id in hexadecimal.
                let is_id =
                    |digits, radix| id.len() == digits && id.chars().all(|c| c.is_digit(radix));
                return (is_id(32, 2) || is_id(8, 16)).then_some(Self::Blob);
            }
            (DATA, None) => rest.ends_with(".lance"),
            (DELETIONS, None) => {
                let stem = rest.strip_suffix(".arrow").or(rest.strip_suffix(".bin"))?;
                stem.split('-').map(number).collect::<Option<Vec<_>>>()?.len() == 3
            }
            (TRANSACTIONS, None) => is_uuid(parse_transaction_name(rest)?.1),
            // Only abandoned manifests are asked about.
            (VERSIONS, None) => {
                rest.starts_with(".tmp") || rest == HINT || ManifestName::parse(rest).is_some()
            }
            _ => false,
        };
        is_known.then_some(Self::Single)
    }
}

/// How a file is named, for an engine whose names [`FileKind`] does not know.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct NamePattern {
    top: Box<str>,
    extension: Box<str>,
}

impl NamePattern {
    /// Of a path in a branch's folder. `None` if it has no extension, and so could be anything, or
    /// lies in a subfolder, where Lance would not look for it.
    pub(crate) fn of(path: &str) -> Option<Self> {
        let (top, name) = path.split_once('/').filter(|(_, name)| !name.contains('/'))?;
        let (_, extension) = name.rsplit_once('.').filter(|(stem, _)| !stem.is_empty())?;
        Some(Self { top: top.into(), extension: extension.into() })
    }
}

/// The version that a transaction read, and its id.
pub(crate) fn parse_transaction_name(name: &str) -> Option<(u64, &str)> {
    let (read_version, id) = name.strip_suffix(".txn")?.split_once('-')?;
    Some((number(read_version)?, id))
}

pub(crate) fn is_detached(number: u64) -> bool {
    number >> 63 == 1
}

pub(crate) fn branch_folder(root: &Key, branch: &str) -> Key {
    if branch == MAIN { root.clone() } else { root.join(TREE).join(branch) }
}

pub(crate) fn is_write_ahead_log(name: &str) -> bool {
    name.starts_with('_') && name.ends_with("_mem_wal")
}

pub(crate) fn is_lances_folder(name: &str) -> bool {
    [VERSIONS, TREE, DATA, DELETIONS, INDICES, TRANSACTIONS, "_refs", "_blobs", "_fri"]
        .contains(&name)
        || name.ends_with("_mem_wal")
}

/// A writer on disk fills a file of such a name, and then renames it.
fn is_temporary(path: &str) -> bool {
    let random = path.rsplit('/').next().and_then(|name| name.strip_prefix(".tmp"));
    random.is_some_and(|random| {
        random.len() == 6 && random.bytes().all(|b| b.is_ascii_alphanumeric())
    })
}

/// On disk, object_store fills `NAME#1` and then renames it.
fn without_upload_suffix(path: &str) -> &str {
    path.rsplit_once('#').filter(|(_, serial)| number(serial).is_some()).map_or(path, |it| it.0)
}

/// A data file's path as object_store spells it on storage.
pub(crate) fn stored_spelling(path: &str) -> Cow<'_, str> {
    const ESCAPED: AsciiSet = {
        let (mut set, mut rest) = (CONTROLS.add(b'\\'), b"/{}[]<>^%`\"~#|*?".as_slice());
        while let [first, others @ ..] = rest {
            (set, rest) = (set.add(*first), others);
        }
        set
    };
    utf8_percent_encode(path, &ESCAPED).into()
}

fn number(digits: &str) -> Option<u64> {
    digits.parse().ok().filter(|_| digits.bytes().all(|digit| digit.is_ascii_digit()))
}

fn is_uuid(text: &str) -> bool {
    uuid::Uuid::try_parse(text).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "07498eff-926a-496f-b29b-787349f9b940";

    #[test]
    fn each_kind_of_manifest_is_told_by_its_name() {
        use {ManifestName::*, NamingScheme::*};
        let parse = ManifestName::parse;
        assert_eq!(parse("10.manifest"), Some(Linear(10, Ascending)));
        assert_eq!(parse("18446744073709551614.manifest"), Some(Linear(1, Descending)));
        assert_eq!(parse("d9223372036854775809.manifest"), Some(Detached((1 << 63) + 1)));
        assert_eq!(parse(&format!("7.manifest-{ID}")), Some(Staged(7)));
        for other in ["7.manifest.bak", "7.manifest#1", "+7.manifest", "7.manifest-old", HINT] {
            assert_eq!(parse(other), None, "{other}");
        }
    }

    #[test]
    fn a_users_file_in_one_of_lances_folders_is_of_no_kind() {
        let index_file = format!("_indices/{ID}/a/b");
        assert_eq!(FileKind::of(&index_file), Some(FileKind::OfIndex(ID)));
        let others = ["data/notes.txt", "data/data/a.lance", "data/a/b.blob", "_indices/mine/a"];
        for path in others.into_iter().chain(["_deletions/a.arrow", "_transactions/a.txn"]) {
            assert_eq!(FileKind::of(path), None, "{path}");
        }
    }
}
