//! Tables with no catalog, whose current metadata is the file with the highest number.

use std::{collections::HashSet, sync::Arc};

use async_trait::async_trait;
use gleaner_format::{
    Commit, Error, Result, Searched, Tolerance, checksum_update, has_folder, refuse_links, walk,
};
use gleaner_store::{Key, Listing, Location};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{
    client::Catalog,
    entry::{Entry, TableId, disambiguate},
    listing::CatalogListing,
};
use crate::{
    change::Change,
    files::Files,
    metadata_file::MetadataFile,
    names::{
        HADOOP_EXTENSIONS, METADATA, VERSION_HINT, catalog_version, hadoop_version,
        is_metadata_file, name_of,
    },
    owner, rewrite,
    tasks::decode,
    version_hint::{MAX_HINT_BYTES, VersionHint},
};

/// How often a load starts again because a commit changed the files under it.
const MAX_LOAD_ATTEMPTS: usize = 3;

pub(crate) struct Hadoop {
    files: Arc<Files>,
    /// False if the user has said that no catalog owns the tables.
    needs_hints: bool,
    /// Folders that were tables when last loaded, which a search need not list again.
    known: Mutex<HashSet<Key>>,
    pub(crate) tolerance: Tolerance,
}

/// What to do with a table that shows another owner.
#[derive(Clone, Copy)]
enum Exports {
    Skip,
    Read,
}

impl Hadoop {
    pub(crate) fn new(files: Arc<Files>, needs_hints: bool) -> Self {
        Self { files, needs_hints, known: Mutex::default(), tolerance: Tolerance::default() }
    }

    /// A catalog's table counts too, so that its pass can tell the user to give `--catalog`.
    pub(crate) async fn is_table(&self, folder: &Key, listing: &Listing) -> Result<bool> {
        if !has_folder(listing, METADATA) || listing.links.contains(&folder.join(METADATA)) {
            return Ok(false);
        }
        if self.known.lock().contains(folder) {
            return Ok(true);
        }
        let inside = self.files.metadata_files_in(&folder.join(METADATA)).await?;
        let mut keys = inside.objects.iter().map(|file| &file.key).chain(&inside.links);
        Ok(keys.any(|key| is_metadata_file(key.name())))
    }

    pub(crate) fn entries<'a>(&self, folders: impl Iterator<Item = &'a Key>) -> Vec<Entry> {
        disambiguate(folders.map(|folder| self.entry(folder)).collect())
    }

    /// A table is named by its path. STORE's own folders are added until the name has a database.
    fn entry(&self, folder: &Key) -> Entry {
        let mut namespace: Vec<_> = folder.as_str().split('/').map(String::from).collect();
        let name = namespace.pop().unwrap_or_default();
        let mut entry = Entry::new(TableId { namespace, name }, None);
        if entry.id.namespace.is_empty() {
            let place = self.files.paths.store().join(folder);
            let database = place.parent().filter(|parent| !parent.name().is_empty());
            let parts: Vec<_> = database.iter().chain([&place]).map(Location::name).collect();
            entry.name = parts.join(".");
        }
        entry
    }

    /// The numbered files in order. They are listed, because counting up from a hint that lags
    /// could stop at a gap, and take old metadata for the current.
    async fn numbered_files(&self, folder: &Key) -> Result<Vec<(u64, Key)>> {
        let listed = self.files.metadata_files_in(folder).await?;
        refuse_links(&listed)?;
        let keys = || listed.objects.iter().map(|file| &file.key);
        let mut numbered: Vec<_> =
            keys().filter_map(|key| Some((hadoop_version(key.name())?, key.clone()))).collect();
        numbered.sort();
        let is_named_otherwise = keys().any(|key| catalog_version(key.name()).is_some())
            || (numbered.is_empty() && keys().any(|key| is_metadata_file(key.name())));
        match &numbered[..] {
            _ if is_named_otherwise => Err(Error::usage(
                "its metadata files are a catalog's, and only that knows which is current",
                "Give it as --catalog",
            )),
            [.., (a, _), (b, key)] if a == b => {
                let cause =
                    "has the number of another file, and each may hold rows that the other lacks";
                let remedy = "Copy those out of one, and then move it out of the table";
                Err(Error::damaged(key, cause, remedy))
            }
            _ => Ok(numbered),
        }
    }

    /// `None` if the file is absent.
    async fn read_unless_owned(&self, number: u64, key: &Key) -> Result<Option<String>> {
        let Some(json) = self.files.json(key).await? else { return Ok(None) };
        decode(key, json.len(), move || owner::ensure_no_export(number, &json).map(|()| Some(json)))
            .await
    }

    /// `None` if the files changed while they were read.
    async fn read_newest(
        &self,
        folder: &Key,
        numbered: &[(u64, Key)],
        exports: Exports,
    ) -> Result<Option<MetadataFile>> {
        let (files, hint_key) = (&*self.files, folder.join(METADATA).join(VERSION_HINT));
        let Some((number, key)) = numbered.last() else { return Ok(None) };
        let hint = files.backend.read(&hint_key, MAX_HINT_BYTES).await?;
        // BigQuery marks only the file that it creates the table with.
        if let (Exports::Skip, [(0, first), _, ..]) = (exports, numbered) {
            self.read_unless_owned(0, first).await?;
        }
        let json = match exports {
            Exports::Skip => self.read_unless_owned(*number, key).await?,
            Exports::Read => files.json(key).await?,
        };
        let Some(json) = json.filter(|_| hint.is_some() || !self.needs_hints) else {
            return Ok(None);
        };
        let mut loaded = MetadataFile::decode(key.to_string(), json).await?;
        let location = loaded.metadata.location.trim_end_matches('/');
        if files.paths.key(location)?.as_ref() != Some(folder) {
            let cause = format!(
                "its metadata is that of a table at {location}, so it is a copy, or was generated \
                 for that table"
            );
            return Err(Error::not_collectable(cause, "Collect that one"));
        }
        loaded.path = format!("{location}/{METADATA}/{}", key.name());
        loaded.is_hadoop = true;
        loaded.hint = hint.map(|hint| VersionHint::new(hint_key, &hint.bytes, numbered));
        Ok(Some(loaded))
    }

    async fn load_current(
        &self,
        table: &TableId,
        exports: Exports,
    ) -> Result<Option<MetadataFile>> {
        let folder = folder_of(table);
        for _ in 0..MAX_LOAD_ATTEMPTS {
            let numbered = self.numbered_files(&folder.join(METADATA)).await?;
            let Some((newest, _)) = numbered.last() else {
                self.known.lock().remove(&folder);
                return Ok(None);
            };
            let Some(loaded) = self.read_newest(&folder, &numbered, exports).await? else {
                continue;
            };
            match loaded
                .hint
                .as_ref()
                .and_then(|hint| hint.version)
                .filter(|hinted| hinted > newest)
            {
                None => {}
                Some(hinted) if self.numbered_files(&folder.join(METADATA)).await? == numbered => {
                    let key = folder.join(METADATA).join(format!("v{hinted}.metadata.json"));
                    return Err(Error::Missing { key, needed_by: VERSION_HINT.into() });
                }
                Some(_) => {}
            }
            self.known.lock().insert(folder);
            return Ok(Some(loaded));
        }
        if !self.needs_hints {
            return Err(Error::busy("its metadata files keep changing while they are read"));
        }
        // Some REST catalogs number their files in the same way.
        Err(Error::usage(
            "it has no metadata/version-hint.text, so a catalog may own it",
            "Give that as --catalog, or give --catalog hadoop if there is none",
        ))
    }
}

#[async_trait]
impl Catalog for Hadoop {
    async fn list(&self) -> Result<CatalogListing> {
        let known = |folder: &Key| self.known.lock().contains(folder).then_some(());
        let recognise = |folder: Key, listing: Listing| async move {
            Ok(self.is_table(&folder, &listing).await?.then_some(()))
        };
        let Searched { found, refused } =
            walk(&*self.files.backend, &self.tolerance, known, recognise).await?;
        let unlisted =
            refused.into_iter().map(|(folder, answer)| (folder.to_string(), answer)).collect();
        Ok(CatalogListing {
            unlisted,
            ..CatalogListing::all(self.entries(found.iter().map(|(folder, ())| folder)))
        })
    }

    /// A drop deletes the table's folder, and its trash with it.
    fn address(&self) -> Option<String> {
        None
    }

    async fn load(&self, table: &TableId) -> Result<Option<MetadataFile>> {
        self.load_current(table, Exports::Skip).await
    }

    async fn load_neighbour(&self, table: &TableId) -> Result<Option<MetadataFile>> {
        self.load_current(table, Exports::Read).await
    }

    /// The hint is brought up to date once the table has been loaded again.
    async fn commit(
        &self,
        table: &TableId,
        base: &MetadataFile,
        change: &Change,
        _: &CancellationToken,
    ) -> Result<Commit> {
        let backend = &self.files.backend;
        let next = rewrite::next_file(base, change, backend.now())?;
        let number = hadoop_version(name_of(&base.path)).unwrap_or(0).saturating_add(1);
        let key =
            |extension| folder_of(table).join(METADATA).join(format!("v{number}.{extension}"));
        // A commit that changed the codec has taken this number under the other name.
        for extension in HADOOP_EXTENSIONS {
            if extension != next.extension && backend.stat(&key(extension)).await?.is_some() {
                return Ok(Commit::Conflict);
            }
        }
        let key = key(next.extension);
        if !backend.create(&key, next.bytes.clone()).await? {
            return Ok(Commit::Conflict);
        }
        // An earlier file of this name may have left its checksum. It is corrected only now: until
        // the name was won, the checksum could have been a rival commit's.
        if let Some((key, checksum)) = checksum_update(&**backend, &key, &next.bytes).await? {
            backend.replace(&key, checksum).await?;
        }
        Ok(Commit::Landed { lost_refs: Vec::new() })
    }
}

fn folder_of(table: &TableId) -> Key {
    table.parts().fold(Key::root(), |folder, part| folder.join(part))
}
