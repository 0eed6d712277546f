//! Turns the absolute paths in a table's metadata into keys of the store.
//!
//! One table can spell a place in several ways, and all must come to one key.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use gleaner_store::{Cloud, Key, Location, Uri, azure_account};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::error::{Error, Result};

const FOLDERS_KEPT_FOR: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ResolvedPath {
    Inside(Key),
    /// As the table spells it.
    Outside(Box<str>),
}

#[derive(Clone)]
pub struct Paths {
    /// Symbolic links in it are resolved.
    store: Location,
    recent_folders: Arc<Mutex<RecentFolders>>,
}

/// Where folders on disk led a moment ago. Finding that takes a system call for each segment.
struct RecentFolders {
    since: Instant,
    targets: HashMap<PathBuf, PathBuf>,
}

impl ResolvedPath {
    pub fn key(&self) -> Option<&Key> {
        match self {
            Self::Inside(key) => Some(key),
            Self::Outside(_) => None,
        }
    }
}

impl Paths {
    pub fn new(store: &Location) -> Self {
        let recent_folders = Arc::new(Mutex::new(RecentFolders::new()));
        Self { store: canonical(store.clone()), recent_folders }
    }

    pub fn store(&self) -> &Location {
        &self.store
    }

    pub fn is_on_disk(&self) -> bool {
        matches!(self.store, Location::Directory(_))
    }

    pub fn resolve(&self, text: &str) -> Result<ResolvedPath> {
        let inside = match locate(text)? {
            Some(place) => self.canonical(place).key_in(&self.store)?,
            None => None,
        };
        Ok(inside.map_or_else(|| ResolvedPath::Outside(text.into()), ResolvedPath::Inside))
    }

    fn canonical(&self, place: Location) -> Location {
        if let Location::Directory(path) = &place
            && let Some((folder, name)) = path.parent().zip(path.file_name())
            && !path.is_symlink()
        {
            return Location::Directory(self.recent_folders.lock().target_of(folder).join(name));
        }
        canonical(place)
    }

    /// [`Self::resolve`] for the many files of one manifest. It parses a folder once for all the
    /// files there that follow each other.
    pub fn resolver(&self) -> impl FnMut(&str) -> Result<ResolvedPath> {
        let (mut last_folder, mut its_key) = (String::new(), None::<Key>);
        move |text| {
            let (folder, name) = text.rsplit_once('/').unwrap_or_default();
            if folder != last_folder {
                folder.clone_into(&mut last_folder);
                // A slash at its end may be half of the two before an authority.
                its_key = self.key(folder).ok().flatten().filter(|_| !folder.ends_with('/'));
            }
            let is_a_link = || Uri::parse(text).is_none_or(|uri| Path::new(uri.path).is_symlink());
            match &its_key {
                Some(key) if Key::parse(name).is_ok() && !(self.is_on_disk() && is_a_link()) => {
                    Ok(ResolvedPath::Inside(key.join(name)))
                }
                _ => self.resolve(text),
            }
        }
    }

    pub fn key(&self, text: &str) -> Result<Option<Key>> {
        Ok(self.resolve(text)?.key().cloned())
    }

    /// The key of something that the table cannot be collected without.
    pub fn inside(&self, text: &str) -> Result<Key> {
        self.key(text)?.ok_or_else(|| self.outside(text))
    }

    pub fn outside(&self, text: &str) -> Error {
        let account = match (&self.store, azure_account()) {
            (Location::Bucket { cloud: Cloud::Azure, .. }, Some(name)) => {
                format!(" of the storage account {name}")
            }
            _ => String::new(),
        };
        Error::not_collectable(
            format!("{text} lies outside {}{account}", self.store),
            "To collect the table, give a STORE that holds it",
        )
    }

    /// Outside the store, but on disk as it is, or in the same cloud.
    pub fn is_beside_the_store(&self, text: &str) -> Result<bool> {
        let is_alike = match (locate(text)?, &self.store) {
            (Some(Location::Directory(_)), Location::Directory(_)) => true,
            (Some(Location::Bucket { cloud, .. }), Location::Bucket { cloud: ours, .. }) => {
                cloud == *ours
            }
            _ => false,
        };
        Ok(is_alike && self.key(text)?.is_none())
    }

    /// The part of the store that a folder takes up, which is all of it if the folder holds it.
    pub fn area(&self, text: &str) -> Result<Option<Key>> {
        match (self.key(text)?, locate(text)?) {
            (None, Some(place)) => Ok(self.store.key_in(&canonical(place))?.map(|_| Key::root())),
            (key, _) => Ok(key),
        }
    }

    /// The key that an outside path would have, if its scheme and host meant this store after all.
    pub fn lookalike(&self, text: &str) -> Option<Key> {
        let path = Key::from_path(Uri::parse(text)?.path).ok()?;
        let tail = match &self.store {
            Location::Directory(store) => path.below(&Key::from_path(store.to_str()?).ok()?),
            Location::Bucket { bucket, prefix, .. } => {
                let with_bucket = Key::from_path(&format!("{bucket}/{prefix}")).ok()?;
                path.below(&with_bucket).or(path.below(prefix))
            }
        };
        Key::parse(tail?).ok()
    }
}

impl RecentFolders {
    fn new() -> Self {
        Self { since: Instant::now(), targets: HashMap::new() }
    }

    fn target_of(&mut self, folder: &Path) -> &Path {
        if self.since.elapsed() > FOLDERS_KEPT_FOR {
            *self = Self::new();
        }
        self.targets.entry(folder.into()).or_insert_with(|| follow(folder))
    }
}

/// For comparing paths within one process. It is never stored.
pub fn path_hash(path: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(path)
}

/// `None` for storage that gleaner cannot open.
pub fn locate(text: &str) -> Result<Option<Location>> {
    let Some(uri) = Uri::parse(text) else {
        let cause = "is a relative path, and nothing says what to";
        return Err(Error::damaged(text, cause, "Write the table with an absolute location"));
    };
    Ok(uri.location(azure_account())?)
}

fn canonical(place: Location) -> Location {
    if let Location::Directory(path) = &place { Location::Directory(follow(path)) } else { place }
}

/// Follows links and `..` for as much of a path as exists.
fn follow(path: &Path) -> PathBuf {
    let through =
        |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    let resolved = path.ancestors().find_map(through);
    resolved.map_or_else(|| path.into(), |path| path.components().collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn key(store: &str, text: &str) -> Option<String> {
        Paths::new(&store.parse().unwrap()).key(text).unwrap().map(|key| key.to_string())
    }

    #[test]
    fn every_spelling_comes_to_one_key() {
        for text in ["/w/t/f", "file:/w/t/f", "FILE:///w/t/f", "file://localhost/w//t/./f"] {
            assert_eq!(key("/w", text).as_deref(), Some("t/f"), "{text}");
        }
        for text in ["s3://b/w/t/f", "s3a://b/w/t/f", "s3n://b/w/t//f"] {
            assert_eq!(key("s3://b/w", text).as_deref(), Some("t/f"), "{text}");
        }
        assert_eq!(key("az://c", "abfss://c/t/f").as_deref(), Some("t/f"));
        assert_eq!(key("s3://b/w", "s3://b/w/").as_deref(), Some(""));
    }

    proptest! {
        #![proptest_config(gleaner_testing::seeded())]

        #[test]
        fn no_path_leads_out_of_the_store(text in "(s3a?://b|file:/{0,3})?(/|w|\\.|%|é|:){0,12}") {
            for store in ["/w", "s3://b/w"] {
                let paths = Paths::new(&store.parse().unwrap());
                for key in paths.key(&text).into_iter().flatten().chain(paths.lookalike(&text)) {
                    prop_assert!(key == Key::root() || Key::parse(key.as_str()).is_ok());
                }
            }
        }
    }

    #[test]
    fn a_resolver_answers_as_if_each_path_came_alone() {
        let top = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(top.path().join("w/t")).unwrap();
        std::fs::write(top.path().join("w/t/f"), "").unwrap();
        for (link, target) in
            [("w/t/in", "f"), ("w/t/out", "../.."), ("w/to", "t"), ("to", "w/t/f")]
        {
            std::os::unix::fs::symlink(target, top.path().join(link)).unwrap();
        }
        let on_disk = top.path().to_str().unwrap();
        let parts = ["", ".", "..", "w", "t", "f", "in", "out", "to", "absent", "\0"];
        let paths = parts.iter().flat_map(|a| parts.iter().map(move |b| format!("{a}/{b}")));
        let tails: Vec<_> = paths.flat_map(|it| parts.map(|name| format!("{it}/{name}"))).collect();
        let (in_top, in_bucket) = (format!("{on_disk}/w"), "s3://b/w");
        for (store, start) in [(&*in_top, on_disk), ("/", "file:"), (in_bucket, "s3a://b")] {
            let paths = Paths::new(&store.parse().unwrap());
            let mut resolve = paths.resolver();
            for text in tails.iter().map(|tail| format!("{start}/{tail}")) {
                assert_eq!(resolve(&text).ok(), paths.resolve(&text).ok(), "{text:?}");
            }
        }
    }

    #[test]
    fn nothing_is_decoded() {
        assert_eq!(key("/w", "file:///w/k=x%2Fy+z/f?#").as_deref(), Some("k=x%2Fy+z/f?#"));
    }

    #[test]
    fn a_place_beside_the_store_is_outside() {
        for text in ["/w2/f", "/w/../etc/f", "file://host/w/f", "s3://w/f", "hdfs:///w/f"] {
            assert_eq!(key("/w", text), None, "{text}");
        }
        for text in ["s3://b/w2/f", "s3://b2/w/f", "gs://b/w/f"] {
            assert_eq!(key("s3://b/w", text), None, "{text}");
        }
    }

    #[test]
    fn a_path_that_cannot_be_placed_is_an_error() {
        let paths = Paths::new(&"s3://b/w".parse().unwrap());
        for text in ["", "w/f", "file:w/f", "s3://b/w/../f"] {
            assert!(paths.resolve(text).is_err(), "{text}");
        }
    }

    #[test]
    fn the_same_path_on_another_host_is_a_lookalike() {
        let paths = Paths::new(&"s3://b/w".parse().unwrap());
        for text in ["oss://b/w/t/f", "s3://alias/w/t/f", "https://host/b/w/t/f"] {
            assert_eq!(paths.lookalike(text).unwrap().as_str(), "t/f", "{text}");
        }
        assert_eq!(paths.area("s3://b").unwrap(), Some(Key::root()));
    }
}
