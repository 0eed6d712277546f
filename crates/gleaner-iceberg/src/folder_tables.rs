//! The tables that a folder of metadata files shows, whatever catalog they are in, if any.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
};

use gleaner_format::{Borrower, Error, FileCache, Gap, Lenders, Mounts, Result, Scope, file_id};
use gleaner_store::{Key, Object};

use crate::{
    files::Files,
    header::Header,
    info::{Identity, NAME, description},
    metadata_file::MetadataFile,
    names::{name_of, number_of},
    neighbour::Neighbour,
};

const CACHE_BYTES: u64 = 64 << 20;
const USUAL_KEY_BYTES: usize = 150;

/// `None` stands for a file that is no table's metadata: a view's, a torn one or somebody else's.
pub(crate) struct TipCache(FileCache<Option<Arc<Tip>>>);

/// One reading of one folder.
pub(crate) struct FolderSearch<'a> {
    pub(crate) files: &'a Files,
    pub(crate) cache: &'a TipCache,
    pub(crate) lenders: &'a Lenders,
    /// The name of the collected table that a metadata file belongs to, if any does.
    pub(crate) name_of: &'a (dyn Fn(&Identity) -> Option<String> + Sync),
    /// A catalog gives those tables' current files, and says what they lack.
    pub(crate) has_catalog: bool,
}

#[derive(Default)]
pub(crate) struct FolderTables {
    pub(crate) borrowers: Vec<Borrower>,
    pub(crate) locations: Vec<Key>,
}

/// A metadata file that may be some catalog's current one.
struct Tip {
    identity: Identity,
    /// Its location does not hold it, as with a copy, or a table under another mount.
    is_elsewhere: bool,
    /// The names of the files before it, and its own.
    logged: HashSet<Box<str>>,
    oldest_logged: Option<u64>,
    contents: Contents,
}

enum Contents {
    /// Nobody had a use for them when the file was read.
    Unread,
    Read(Neighbour),
    /// The file is a table's, and gleaner cannot follow it. The text says why.
    Refused(Option<Neighbour>, String),
}

impl Default for TipCache {
    fn default() -> Self {
        Self(FileCache::new(CACHE_BYTES))
    }
}

impl FolderSearch<'_> {
    /// Only a catalog knows which of `metadata_files` is current. So each counts that no other leads
    /// on from.
    pub(crate) async fn run(&self, mut metadata_files: Vec<&Object>) -> Result<FolderTables> {
        metadata_files.sort_by_key(|file| Reverse((number(file), file.stamp.modified)));
        let (mut left, mut found) = (VecDeque::from(metadata_files), FolderTables::default());
        // By uuid, the number at which the log of a table's newest file begins.
        let mut logs = HashMap::<Option<String>, Option<u64>>::new();
        let (mut newest_unreadable, mut highest_readable) = (None, None);
        while let Some(file) = left.pop_front() {
            let scope_of = |identity: &Identity| {
                let log = logs.get(&identity.uuid).copied().flatten();
                let is_history = number(file).zip(log).is_some_and(|(number, log)| number < log);
                let description = self.describe(identity, &file.key);
                self.lenders.scope_of(&description, Some(&identity.folder)).filter(|_| !is_history)
            };
            let Some(tip) = self.tip(file, &scope_of).await? else {
                newest_unreadable.get_or_insert(file);
                continue;
            };
            highest_readable = highest_readable.max(number(file));
            let is_newest = !logs.contains_key(&tip.identity.uuid);
            if scope_of(&tip.identity).is_some() {
                found.borrowers.extend(self.borrower(&tip, file, is_newest));
            }
            if is_newest && tip.is_elsewhere {
                found.borrowers.push(unread_view(file, "has its location elsewhere"));
            }
            found.locations.push(tip.identity.folder.clone());
            logs.entry(tip.identity.uuid.clone()).or_insert(tip.oldest_logged);
            left.retain(|other| !tip.logged.contains(other.key.name()));
            drop_history(&mut left, tip.oldest_logged.unwrap_or(0));
        }
        let may_be_current = newest_unreadable.filter(|file| number(file) > highest_readable);
        found.borrowers.extend(may_be_current.map(|file| unread_view(file, "cannot be read")));
        Ok(found)
    }

    fn describe(&self, identity: &Identity, file: &Key) -> String {
        match (self.name_of)(identity) {
            Some(name) => description(&name),
            None => format!("the {NAME} table of {file}"),
        }
    }

    fn borrower(&self, tip: &Tip, file: &Object, is_newest: bool) -> Option<Borrower> {
        let description = self.describe(&tip.identity, &file.key);
        match &tip.contents {
            Contents::Unread => None,
            Contents::Read(table) => {
                let is_current =
                    is_newest && !(self.has_catalog && (self.name_of)(&tip.identity).is_some());
                let mut borrower = table.borrower(description);
                // Old metadata outlives the manifests of its expired snapshots, and that is no damage.
                borrower.gaps.retain(|_| is_current || table.is_denied);
                Some(borrower)
            }
            Contents::Refused(outline, cause) => {
                let cause = format!("{description} cannot be read ({cause})");
                let (borrower, gap) = match outline {
                    Some(table) => (table.borrower(description), Gap::Damaged),
                    None => (Borrower::new(NAME, description, None), Gap::Imports),
                };
                Some(Borrower { gaps: vec![(gap, cause)], ..borrower })
            }
        }
    }

    async fn tip(&self, file: &Object, scope_of: ScopeOf<'_>) -> Result<Option<Arc<Tip>>> {
        let suffices = |tip: &Arc<Tip>| match (scope_of(&tip.identity), &tip.contents) {
            (Some(scope), Contents::Read(table)) => {
                let description = self.describe(&tip.identity, &file.key);
                let mounts = Mounts::new(self.lenders, &description);
                table.is_complete && table.covers(scope) && mounts.accepts(table.matched)
            }
            (Some(_), Contents::Unread) => false,
            (None, _) | (_, Contents::Refused(..)) => true,
        };
        if let Some(tip) = self.cache.0.get(&file_id(file)).filter(|tip| tip.iter().all(suffices)) {
            return Ok(tip);
        }
        let tip = match self.read(&file.key, scope_of).await {
            Err(error @ Error::Damaged { .. }) => self.refused(&file.key, &error).await?,
            read => Some(read?),
        };
        let (tip, keys) = (tip.map(Arc::new), |tip: &Arc<Tip>| tip.keys());
        self.cache.0.insert(
            file_id(file),
            tip.clone(),
            tip.as_ref().map_or(0, keys) * USUAL_KEY_BYTES,
        );
        Ok(tip)
    }

    async fn read(&self, key: &Key, scope_of: ScopeOf<'_>) -> Result<Tip> {
        let Some(file) = MetadataFile::read(self.files, &self.path_of(key)).await? else {
            // Its successor came too late for the listing.
            return Err(Error::busy(format!("{key} went while it was read")));
        };
        let identity = self.identity(key, &file.metadata.location, file.metadata.uuid());
        let is_elsewhere = self.is_elsewhere(key, &file.metadata.location);
        let contents = match scope_of(&identity) {
            None => Contents::Unread,
            Some(scope) => {
                let mut table = Neighbour::new("", &file, self.files, scope)?;
                let description = self.describe(&identity, key);
                let mounts = Mounts::new(self.lenders, &description);
                table.read_manifests(&file, self.files, mounts).await?;
                if is_elsewhere {
                    table.read_manifests_in(&key.parent(), &file, self.files, mounts).await?;
                }
                Contents::Read(table)
            }
        };
        let logged: HashSet<Box<str>> = file.log_and_self().map(name_of).map(Into::into).collect();
        let oldest_logged = logged.iter().filter_map(|name| number_of(name)).min();
        Ok(Tip { identity, is_elsewhere, logged, oldest_logged, contents })
    }

    /// Of a table of a later format, say, or with relative paths.
    async fn refused(&self, key: &Key, cause: &Error) -> Result<Option<Tip>> {
        let json = match self.files.json(key).await {
            Err(Error::Damaged { .. }) => None,
            json => json?,
        };
        let Some(Header::Table(header)) = json.as_deref().map(Header::parse) else {
            return Ok(None);
        };
        let outline = Neighbour::outline("", &self.path_of(key), self.files).await;
        Ok(Some(Tip {
            identity: self.identity(key, &header.location, header.uuid),
            is_elsewhere: self.is_elsewhere(key, &header.location),
            logged: HashSet::new(),
            oldest_logged: number_of(key.name()),
            contents: Contents::Refused(outline, cause.to_string()),
        }))
    }

    fn path_of(&self, key: &Key) -> String {
        self.files.paths.store().join(key).to_string()
    }

    fn identity(&self, file: &Key, location: &str, uuid: Option<String>) -> Identity {
        Identity { folder: self.place(location).unwrap_or_else(|| folder_around(file)), uuid }
    }

    fn is_elsewhere(&self, file: &Key, location: &str) -> bool {
        self.place(location).is_none_or(|folder| !file.is_within(&folder))
    }

    fn place(&self, location: &str) -> Option<Key> {
        self.files.paths.key(location).ok().flatten()
    }
}

type ScopeOf<'a> = &'a (dyn Fn(&Identity) -> Option<Scope> + Sync);

impl Tip {
    fn keys(&self) -> usize {
        let referenced =
            if let Contents::Read(table) = &self.contents { table.referenced.len() } else { 0 };
        self.logged.len() + referenced
    }
}

/// Copies and crashed writers leave such files, so they hold back no table but one of another format
/// in the same folder, whose files they would name.
fn unread_view(Object { key, .. }: &Object, fault: &str) -> Borrower {
    let description = format!("the {NAME} table of {key}");
    let gap_as_a_view = Some(format!("{description} {fault}"));
    Borrower { gap_as_a_view, ..Borrower::new(NAME, description, Some(folder_around(key))) }
}

/// A table's folder, going by where its metadata lies.
fn folder_around(metadata_file: &Key) -> Key {
    metadata_file.parent().parent()
}

/// Takes out the files that have dropped off a log which begins at `oldest_logged`, unread. One table
/// has each number once, so a gap or a twin may be another table's file, and ends the run.
fn drop_history(files: &mut VecDeque<&Object>, oldest_logged: u64) {
    let mut counts = HashMap::<u64, usize>::new();
    files
        .iter()
        .filter_map(|file| number(file))
        .for_each(|number| *counts.entry(number).or_default() += 1);
    let run = (0..oldest_logged).rev().take_while(|number| counts.get(number) == Some(&1));
    let history = run.last().unwrap_or(oldest_logged)..oldest_logged;
    files.retain(|file| !number(file).is_some_and(|number| history.contains(&number)));
}

fn number(file: &Object) -> Option<u64> {
    number_of(file.key.name())
}
