//! One table as the others see it: where it writes, and which files it references.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use futures::{StreamExt, stream};
use gleaner_format::{
    Borrower, Gap, Kind, MatchedWith, Mounts, READS_AT_ONCE, ResolvedPath, Result, Scope,
};
use gleaner_store::Key;
use serde::Deserialize;

use crate::{
    files::{Files, ManifestContents},
    info::NAME,
    layout::spelt_folders,
    metadata::or_empty,
    metadata_file::MetadataFile,
    names::name_of,
    tears::TearCheck,
};

pub(crate) struct Neighbour {
    pub(crate) name: String,
    /// In lower case.
    pub(crate) uuid: Option<String>,
    pub(crate) metadata_path: String,
    pub(crate) location: Option<Key>,
    /// The parts of the store that it writes to.
    pub(crate) folders: Vec<Key>,
    scope: Scope,
    /// The files within its scope that it references.
    pub(crate) referenced: Arc<BTreeSet<Key>>,
    pub(crate) matched: MatchedWith,
    /// False if only its folders could be read.
    pub(crate) is_loaded: bool,
    /// False if a manifest could not be read, so that `referenced` may lack something.
    pub(crate) is_complete: bool,
    /// Storage denied a manifest.
    pub(crate) is_denied: bool,
    pub(crate) is_damaged: bool,
}

impl Neighbour {
    /// Has what the metadata file itself references. [`Self::read_manifests`] adds the rest.
    pub(crate) fn new(
        name: &str,
        file: &MetadataFile,
        files: &Files,
        scope: Scope,
    ) -> Result<Self> {
        let (metadata, paths) = (&file.metadata, &files.paths);
        let folders = spelt_folders(&metadata.location, &metadata.properties);
        let mut table = Self {
            name: name.into(),
            uuid: metadata.uuid(),
            metadata_path: file.path.clone(),
            location: paths.key(&metadata.location)?,
            folders: folders.filter_map(|f| paths.area(f).transpose()).collect::<Result<_>>()?,
            scope,
            referenced: Arc::default(),
            matched: MatchedWith::default(),
            is_loaded: true,
            is_complete: true,
            is_denied: false,
            is_damaged: false,
        };
        let statistics = metadata.all_statistics().map(|entry| entry.statistics_path.as_str());
        for path in file.log_and_self().chain(statistics).chain(metadata.manifest_lists()) {
            table.add(&paths.resolve(path)?);
        }
        Ok(table)
    }

    /// Reads only where a table writes, from metadata that is of a later format or is otherwise
    /// refused.
    pub(crate) async fn outline(name: &str, metadata_path: &str, files: &Files) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "kebab-case")]
        struct Outline {
            table_uuid: Option<String>,
            location: String,
            #[serde(default, deserialize_with = "or_empty")]
            properties: HashMap<String, String>,
        }
        let Outline { table_uuid, location, properties } =
            serde_json::from_str(&files.json_at(metadata_path).await.ok()??).ok()?;
        let folders = spelt_folders(&location, &properties);
        Some(Self {
            name: name.into(),
            uuid: table_uuid.as_deref().map(str::to_ascii_lowercase),
            metadata_path: metadata_path.into(),
            location: files.paths.key(&location).ok()?,
            folders: folders.filter_map(|folder| files.paths.area(folder).ok()?).collect(),
            scope: Scope::All,
            referenced: Arc::default(),
            matched: MatchedWith::default(),
            is_loaded: false,
            is_complete: false,
            is_denied: false,
            is_damaged: false,
        })
    }

    pub(crate) fn covers(&self, scope: Scope) -> bool {
        self.scope >= scope
    }

    pub(crate) fn borrower(&self, description: String) -> Borrower {
        let is_elsewhere =
            |folder: &&Key| !self.location.as_ref().is_some_and(|own| folder.is_within(own));
        let gap = match (self.is_denied, self.is_complete) {
            (true, _) => Some((Gap::Imports, format!("{description} cannot be read"))),
            (_, false) => Some((Gap::Damaged, format!("{description} cannot be read in full"))),
            _ => None,
        };
        Borrower {
            files: self.referenced.clone(),
            write_paths: self.folders.iter().filter(is_elsewhere).cloned().collect(),
            gaps: gap.into_iter().collect(),
            ..Borrower::new(NAME, description, self.location.clone())
        }
    }

    pub(crate) async fn read_manifests(
        &mut self,
        file: &MetadataFile,
        files: &Files,
        mounts: Mounts<'_>,
    ) -> Result<()> {
        let (metadata, tears) = (&file.metadata, TearCheck::default());
        let reads: Vec<_> =
            metadata.snapshots.iter().map(|s| TearCheck::list(files, metadata, s)).collect();
        let mut lists = stream::iter(reads).buffer_unordered(READS_AT_ONCE);
        let mut manifests = HashMap::new();
        while let Some(list) = lists.next().await {
            let Some(list) = self.add_all(list)? else { continue };
            for manifest in &list.entries {
                manifests.extend(manifest.path.key().map(|key| (key.clone(), manifest.size)));
            }
        }
        let reads: Vec<_> = manifests
            .iter()
            .map(|(key, size)| tears.manifest(files, metadata, key, *size))
            .collect();
        let mut opened = stream::iter(reads).buffer_unordered(READS_AT_ONCE);
        while let Some(manifest) = opened.next().await {
            self.add_manifest(manifest, file, mounts)?;
        }
        Ok(())
    }

    /// For a table that is not where its location says, as under another mount. Its lists and
    /// manifests are looked for by name in `folder`, which holds its metadata file.
    pub(crate) async fn read_manifests_in(
        &mut self,
        folder: &Key,
        file: &MetadataFile,
        files: &Files,
        mounts: Mounts<'_>,
    ) -> Result<()> {
        let beside = |path: &str| Some(folder.join(Key::parse(name_of(path)).ok()?));
        let lists: Vec<_> = file.metadata.manifest_lists().filter_map(beside).collect();
        let reads: Vec<_> = lists.iter().map(|key| files.list(key)).collect();
        let mut lists = stream::iter(reads).buffer_unordered(READS_AT_ONCE);
        let unlisted = file.metadata.snapshots.iter().flat_map(|s| s.manifests.iter().flatten());
        let mut manifests: BTreeSet<_> = unlisted.filter_map(|path| beside(path)).collect();
        while let Some(list) = lists.next().await {
            let Some(list) = list.transpose() else { continue };
            let Some(list) = self.add_all(list.map(Some))? else { continue };
            manifests.extend(list.entries.iter().filter_map(|entry| match &entry.path {
                ResolvedPath::Inside(key) => beside(key.as_str()),
                ResolvedPath::Outside(path) => beside(path),
            }));
        }
        let reads: Vec<_> = manifests.iter().map(|key| files.manifest(key)).collect();
        let mut opened = stream::iter(reads).buffer_unordered(READS_AT_ONCE);
        while let Some(manifest) = opened.next().await {
            self.add_manifest(manifest, file, mounts)?;
        }
        Ok(())
    }

    fn add_manifest(
        &mut self,
        read: Result<Option<Arc<ManifestContents>>>,
        file: &MetadataFile,
        mounts: Mounts<'_>,
    ) -> Result<()> {
        let own = format!("{}/", file.metadata.location.trim_end_matches('/'));
        for entry in self.add_all(read)?.iter().flat_map(|manifest| &manifest.entries) {
            if let ResolvedPath::Outside(path) = &entry.path
                && (self.scope == Scope::All || !path.starts_with(&own))
            {
                let keys = mounts.keys_of(path, &mut self.matched);
                Arc::make_mut(&mut self.referenced).extend(keys);
            }
        }
        Ok(())
    }

    /// One bad table must not stop the others, so only a transient failure is an error.
    fn add_all(
        &mut self,
        read: Result<Option<Arc<ManifestContents>>>,
    ) -> Result<Option<Arc<ManifestContents>>> {
        match &read {
            Ok(Some(contents)) => contents.entries.iter().for_each(|entry| self.add(&entry.path)),
            Ok(None) => self.is_complete = false,
            Err(error) => match error.kind() {
                Kind::Retry => return read,
                // The table's manifests lie in another store.
                Kind::Skip => {}
                Kind::Intervene => (self.is_complete, self.is_denied) = (false, true),
                _ => (self.is_complete, self.is_damaged) = (false, true),
            },
        }
        Ok(read.ok().flatten())
    }

    fn add(&mut self, path: &ResolvedPath) {
        let is_own = |key: &Key| self.location.as_ref().is_some_and(|own| key.is_within(own));
        if let Some(key) = path.key().filter(|key| self.scope == Scope::All || !is_own(key)) {
            Arc::make_mut(&mut self.referenced).insert(key.clone());
        }
    }
}
