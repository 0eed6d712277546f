//! From a manifest to the files that it references.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use gleaner_format::{
    Error, Manifest as SharedNode, ReadMode, Reference, References, Result, Search, fingerprint,
};
use gleaner_store::{Key, Object};

use crate::{
    bases::{self, Binding},
    dataset::{Dataset, Role, Summaries},
    fragments::Group,
    manifest::Manifest,
    names::{DATA, INDICES, TRANSACTIONS, stored_spelling},
    proto::{DataFile, ExternalFile, Fragment, Index},
    reader::WholeManifest,
    sources::{BoundGroup, Source, Sources},
};

/// Lance uses these indices for its own bookkeeping, and their details may all lie in the manifest.
const INDICES_WITHOUT_FILES: [&str; 2] = ["FragmentReuseIndexDetails", "MemWalIndexDetails"];

struct ReferenceBuilder<'a> {
    dataset: &'a Dataset,
    manifest: &'a Manifest,
    sources: &'a Sources,
    found: References,
}

/// What a version of `branch` references. If it is hidden, `contents` stands in for its `file`.
/// Its fragments' files are left to [`of_group`].
pub(crate) async fn of_version(
    dataset: &Dataset,
    branch: &str,
    file: &Object,
    contents: Option<&Bytes>,
) -> Result<References> {
    let summaries = dataset.summaries().await?;
    let whole = match contents {
        Some(bytes) => Some(dataset.reader.decode(&file.key, bytes)?),
        None => dataset.reader.manifest(file).await?,
    };
    let Some(whole) = whole else {
        let missing_manifests = vec![file.key.clone()];
        return Ok(References { missing_manifests, ..References::default() });
    };
    let manifest = &whole.manifest;
    manifest.check_features()?;
    let sources = Arc::new(Sources {
        own: Some(Source::new(&dataset.root, branch, Search::First, true)),
        bases: bind_bases(dataset, summaries, &whole).await?,
        blob_folders: blob_folders(dataset, summaries, manifest, contents.is_some()),
    });
    let mut builder = ReferenceBuilder::new(dataset, manifest, &sources);
    builder.add_indices_and_transaction()?;

    // Equal fragments name other files where their bases are bound otherwise.
    let prefix = dataset.root.join(fingerprint(format!("{sources:?}")));
    let mut bound_groups = dataset.bound_groups.lock();
    let bind = |group: Group| {
        let key = prefix.join(&group.id);
        let bound = || BoundGroup { group, manifest: manifest.clone(), sources: sources.clone() };
        bound_groups.entry(key.clone()).or_insert_with(bound);
        SharedNode { key, size: None }
    };
    Ok(References {
        manifests: whole.groups.into_iter().map(bind).collect(),
        as_of: summaries.by_key.get(&file.key).and_then(|summary| summary.committed),
        hides_rows: manifest.summary.has_deletions,
        ..builder.found
    })
}

/// `node` is one of the manifests that [`of_version`] gave for this `dataset`.
pub(crate) fn of_group(dataset: &Dataset, node: &SharedNode) -> Result<References> {
    let bound = dataset.bound_groups.lock().get(&node.key).cloned();
    let BoundGroup { group, manifest, sources } = bound
        .ok_or_else(|| Error::corrupt(&node.key, "is no part of any version that was read"))?;
    let mut builder = ReferenceBuilder::new(dataset, &manifest, &sources);
    builder.add_group(&group)?;
    Ok(builder.found)
}

/// What a clone's manifest may have borrowed from `lender`, whose summaries are given.
pub(crate) fn of_clone(
    lender: &Dataset,
    summaries: &Summaries,
    WholeManifest { manifest, groups }: &WholeManifest,
) -> Result<Vec<Reference>> {
    manifest.check_features()?;
    let anywhere = Source::anywhere(&lender.root);
    let sources = Sources {
        own: None,
        bases: manifest.bases().iter().map(|base| (base.id, anywhere.clone())).collect(),
        blob_folders: blob_folders(lender, summaries, manifest, false),
    };
    let mut builder = ReferenceBuilder::new(lender, manifest, &sources);
    groups.iter().try_for_each(|group| builder.add_group(group))?;
    builder.add_indices_and_transaction()?;
    Ok(builder.found.objects)
}

async fn bind_bases(
    dataset: &Dataset,
    summaries: &Summaries,
    whole: &WholeManifest,
) -> Result<BTreeMap<u32, Source>> {
    let (location, key, mut sources) = (&dataset.location, whole.manifest.key(), BTreeMap::new());
    for base in whole.manifest.bases() {
        let binding = match dataset.role {
            Role::Plain => bases::bind(base, location, &summaries.main_bases, key)?,
            Role::InGraph => Binding::Branch(bases::bind_in_graph(base, location, key)?),
        };
        let in_branch = |branch| Source::new(&dataset.root, branch, Search::Anywhere, true);
        let source = match binding {
            Binding::Branch(branch) => in_branch(branch),
            Binding::Ambiguous(branch, _) if has_a_file_under(dataset, whole, base.id).await? => {
                in_branch(branch)
            }
            Binding::Ambiguous(_, path) | Binding::Outside(path) => {
                let note = format!(
                    "files under the outside base {path} are neither checked nor collected"
                );
                Source { note: Some(note), ..Source::anywhere(&dataset.root) }
            }
        };
        sources.insert(base.id, source);
    }
    Ok(sources)
}

/// Whether `dataset` has any of the data files that the manifest names under `base`.
async fn has_a_file_under(dataset: &Dataset, whole: &WholeManifest, base: u32) -> Result<bool> {
    for group in &whole.groups {
        for file in whole.manifest.fragments(group)?.iter().flat_map(data_files) {
            if file.base == Some(base) && dataset.has_data_file(&file.path).await? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Blobs would double the references of a dataset that has none, so they are left out unless a
/// manifest has a blob column. The orphan rule keeps any that this misses. A put-back looks for them
/// regardless, since the manifests that had the column may be in the trash too.
fn blob_folders(
    dataset: &Dataset,
    summaries: &Summaries,
    manifest: &Manifest,
    is_hidden: bool,
) -> Option<Arc<[Key]>> {
    let may_have_blobs = summaries.has_blob_column
        || is_hidden
        || dataset.reader.mode == ReadMode::Salvage
        || manifest.summary.has_blob_column;
    let all_data = dataset.branches.values().map(|branch| branch.folder.join(DATA));
    may_have_blobs.then(|| all_data.collect())
}

impl<'a> ReferenceBuilder<'a> {
    fn new(dataset: &'a Dataset, manifest: &'a Manifest, sources: &'a Sources) -> Self {
        Self { dataset, manifest, sources, found: References::default() }
    }

    fn add_group(&mut self, group: &Group) -> Result<()> {
        let manifest = self.manifest;
        for fragment in &manifest.fragments(group)? {
            for file in data_files(fragment) {
                self.add_data_file(file)?;
            }
            for file in external_files(fragment) {
                // The file has no base id, and today's readers ignore it.
                let key = self.dataset.root.join(manifest.relative_key(&file.path)?);
                self.found.objects.push(Source::anywhere(&self.dataset.root).reference(&key));
            }
            if let Some(file) = &fragment.deletions
                && file.inline.is_empty()
                && let Some(source) = self.source(file.base)?
            {
                let path = manifest.relative_key(&manifest.deletions_path(fragment.id, file)?)?;
                self.found.objects.push(source.reference(&source.branch.join(path)));
            }
        }
        Ok(())
    }

    fn add_indices_and_transaction(&mut self) -> Result<()> {
        let manifest = self.manifest;
        for (id, index) in manifest.indices()? {
            self.add_index(&id, &index)?;
        }
        if let Some((own, name)) = self.sources.own.as_ref().zip(manifest.transaction_file()) {
            // No reader opens the transaction file, so the version is whole without it.
            let key = own.branch.join(TRANSACTIONS).join(manifest.relative_key(name)?);
            self.found.objects.push(Reference { required: false, ..own.reference(&key) });
        }
        Ok(())
    }

    fn add_data_file(&mut self, file: &DataFile) -> Result<()> {
        let Some(source) = self.source(file.base)? else { return Ok(()) };
        if let Some(note) = &source.note
            && !self.found.notes.contains(note)
        {
            self.found.notes.push(note.clone());
        }
        let stored = stored_spelling(&file.path);
        if stored != file.path {
            // Writers differ on whether they escape the path, so neither spelling can be required.
            let either = Source { required: false, ..source.clone() };
            self.add_data_path(&stored, 0, &either)?;
            return self.add_data_path(&file.path, 0, &either);
        }
        self.add_data_path(&file.path, file.size, source)
    }

    fn add_data_path(&mut self, path: &str, size: u64, source: &Source) -> Result<()> {
        let mut reference = match path.contains('/') {
            true => source.reference(&source.data[0].join(self.manifest.relative_key(path)?)),
            false => Reference::new(path, source.data.clone(), source.search),
        };
        reference.required = source.required;
        reference.size = Some(size).filter(|size| *size > 0 && source.required);
        // No manifest names a blob. It lives as long as the data file whose stem its folder has.
        if let Some(folders) = &self.sources.blob_folders
            && let Some(stem) = path.strip_suffix(".lance")
        {
            let blobs = Reference::new(stem, folders.clone(), Search::Within);
            self.found.objects.push(Reference { required: false, ..blobs });
        }
        self.found.objects.push(reference);
        Ok(())
    }

    /// A branch of a branch may record an index under the wrong ancestor, so the folder of that id
    /// is kept in every branch.
    fn add_index(&mut self, id: &str, index: &Index) -> Result<()> {
        let Some(source) = self.source(index.base)? else { return Ok(()) };
        let others = self.dataset.branches.values().map(|branch| &branch.folder);
        let branches = [&source.branch].into_iter().chain(others.filter(|f| **f != source.branch));
        let folders: Arc<[Key]> = branches.map(|branch| branch.join(INDICES)).collect();
        let kind = index.details.as_ref().map_or("", |details| &details.type_url);
        let may_have_none = INDICES_WITHOUT_FILES.iter().any(|name| kind.ends_with(name));
        let required = source.required && !may_have_none;
        for file in &index.files {
            let path = Key::root().join(id).join(self.manifest.relative_key(&file.path)?);
            let places = folders.iter().map(|folder| folder.join(path.folder())).collect();
            let member = Reference::new(path.name(), places, Search::Every);
            self.found.objects.push(Reference { required, ..member });
        }
        let whole = Reference::new(id, folders, Search::Within);
        self.found.objects.push(Reference { required, ..whole });
        Ok(())
    }

    fn source(&self, base: Option<u32>) -> Result<Option<&'a Source>> {
        match base.map(|id| self.sources.bases.get(&id)) {
            None => Ok(self.sources.own.as_ref()),
            Some(None) => Err(self.manifest.unlisted_base()),
            Some(source) => Ok(source),
        }
    }
}

fn external_files(fragment: &Fragment) -> impl Iterator<Item = &ExternalFile> {
    let Fragment { external_row_ids, external_update_versions, external_creation_versions, .. } =
        fragment;
    [external_row_ids, external_update_versions, external_creation_versions].into_iter().flatten()
}

fn data_files(fragment: &Fragment) -> impl Iterator<Item = &DataFile> {
    fragment.files.iter().chain(fragment.overlays.iter().flat_map(|overlay| &overlay.file))
}
