//! Follows a snapshot, tag or changelog to the files that it keeps.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use gleaner_format::{Error, READS_AT_ONCE, Reference, References, Result, Search};
use gleaner_store::Key;

use crate::{
    group::{Group, Need},
    layout::{MANIFEST, STATISTICS},
    lines::Lines,
    manifest::{Entry, Kind},
    reader::{ManifestFile, Reader},
    replay::{self, Changes},
    schema::Schema,
    snapshot::{Role, Snapshot},
};

pub(crate) struct Contents<'a> {
    reader: &'a Reader,
    table: &'a Key,
    manifests: Arc<[Key]>,
    schema: &'a Schema,
    /// The references to lists, manifests and statistics.
    metadata: References,
    pub(crate) parts: Vec<Part<'a>>,
}

struct OpenManifest {
    file: ManifestFile,
    changes: Arc<Changes>,
}

/// What a snapshot keeps of one manifest.
pub(crate) struct Part<'a> {
    reader: &'a Reader,
    manifest: OpenManifest,
    lines: Lines,
    pub(crate) need: Need,
}

/// A data, changelog or index file that a snapshot keeps.
#[derive(Clone, Copy)]
pub(crate) struct LiveFile<'a> {
    pub(crate) manifest: &'a Key,
    pub(crate) entry: &'a Entry,
}

impl Part<'_> {
    /// All of the manifest's entries. None, if it has gone since the snapshot was opened.
    pub(crate) async fn entries(&self) -> Result<Arc<[Entry]>> {
        Ok(self.reader.entries(&self.manifest.file).await?.unwrap_or_default())
    }

    /// Those of [`Self::entries`] that the snapshot keeps.
    pub(crate) fn files<'e>(&'e self, entries: &'e [Entry]) -> Vec<LiveFile<'e>> {
        let kept = self.lines.iter().filter_map(|line| entries.get(line));
        kept.map(|entry| LiveFile { manifest: &self.manifest.file.key, entry }).collect()
    }
}

impl<'a> Contents<'a> {
    pub(crate) async fn read(
        reader: &'a Reader,
        table: &'a Key,
        schema: &'a Schema,
        snapshot: &Snapshot,
        role: Role,
    ) -> Result<Self> {
        let (metadata, parts) = Default::default();
        let manifests = [table.join(MANIFEST)].into();
        let mut contents = Self { reader, table, manifests, schema, metadata, parts };
        match role {
            Role::Changelog => contents.add_delta(snapshot).await?,
            _ => contents.add_table(snapshot).await?,
        }
        // A tag names a changelog list too, and does not hold it.
        if let Some(list) = snapshot.changelog_manifest_list.as_ref().filter(|_| role != Role::Tag)
        {
            let manifests = contents
                .open_list(list, snapshot.changelog_manifest_list_size, Need::Required)
                .await?;
            contents.keep_added(manifests, Need::Required);
            if role == Role::OldestSnapshot {
                contents.excuse_changelog(list, snapshot.id);
            }
        }
        Ok(contents)
    }

    pub(crate) fn into_references(self) -> References {
        let mut references = self.metadata;
        for Part { manifest, lines, need, .. } in self.parts {
            let group = |block| Group { manifest: manifest.file.clone(), need, block };
            references.manifests.extend(lines.blocks().map(|block| group(block).as_manifest()));
        }
        references
    }

    /// A snapshot that was made from a tag may lack its changelog list, and that is no damage.
    fn excuse_changelog(&mut self, list: &str, snapshot: u64) {
        let References { objects, missing_manifests, notes, .. } = &mut self.metadata;
        if missing_manifests.pop_if(|absent| absent.name() == list).is_some() {
            objects.iter_mut().filter(|r| *r.name == *list).for_each(|r| r.required = false);
            notes.push(format!(
                "snapshot {snapshot} has lost its changelog, {list}, as one does that was made from a tag"
            ));
        }
    }

    /// Keeps the table as it was at that snapshot.
    async fn add_table(&mut self, snapshot: &Snapshot) -> Result<()> {
        let (mut manifests, delta) = self.open_base_and_delta(snapshot, Need::Required).await?;
        manifests.extend(delta);
        let live = replay::live_lines(&Vec::from_iter(manifests.iter().map(|it| &*it.changes)));
        for (manifest, lines) in manifests.into_iter().zip(live) {
            self.parts.push(Part { reader: self.reader, manifest, lines, need: Need::Required });
        }

        if let Some(name) = &snapshot.index_manifest {
            let key = self.keep_manifest(name, None, Need::Required)?;
            let file = ManifestFile { key, kind: Kind::Index, size: None };
            let index = self.open_manifests(vec![file], Need::Required).await?;
            self.keep_added(index, Need::Required);
        }
        let live = self.parts.iter().map(|part| (&*part.manifest.changes, &part.lines));
        self.metadata.hides_rows = replay::hides_rows(&Vec::from_iter(live));
        if let Some(name) = &snapshot.statistics {
            self.keep([self.table.join(STATISTICS)].into(), name, None, Need::Required)?;
        }
        Ok(())
    }

    /// Where nothing produces changelog files, the data files that a commit added stand for them.
    async fn add_delta(&mut self, snapshot: &Snapshot) -> Result<()> {
        let has_own = snapshot.changelog_manifest_list.is_some();
        if has_own && self.schema.options.produces_changelogs() {
            return Ok(());
        }
        // The option may have been different when the snapshot expired.
        let is_certain = !has_own && !self.schema.options.produces_changelogs();
        let need = if is_certain { Need::Required } else { Need::IfPresent };
        let (_, delta) = self.open_base_and_delta(snapshot, need).await?;
        match &*snapshot.commit_kind {
            "COMPACT" => {}
            "APPEND" => self.keep_added(delta, need),
            _ => self.keep_added(delta, Need::IfPresent),
        }
        Ok(())
    }

    async fn open_base_and_delta(
        &mut self,
        snapshot: &Snapshot,
        need: Need,
    ) -> Result<(Vec<OpenManifest>, Vec<OpenManifest>)> {
        let Snapshot { base_manifest_list: base, delta_manifest_list: delta, .. } = snapshot;
        let base = self.open_list(base, snapshot.base_manifest_list_size, need).await?;
        Ok((base, self.open_list(delta, snapshot.delta_manifest_list_size, need).await?))
    }

    /// Opens a list and its manifests.
    async fn open_list(
        &mut self,
        name: &str,
        size: Option<u64>,
        need: Need,
    ) -> Result<Vec<OpenManifest>> {
        let key = self.keep_manifest(name, size, need)?;
        let Some(listed) = self.reader.manifest_list(&key, size).await? else {
            self.note_absent(key, need);
            return Ok(Vec::new());
        };
        let mut files = Vec::new();
        for manifest in listed.iter() {
            let key = self.keep_manifest(&manifest.name, manifest.size, need)?;
            files.push(ManifestFile { key, kind: Kind::Data, size: manifest.size });
            for name in &manifest.extra_files {
                self.keep_manifest(name, None, need)?;
            }
        }
        self.open_manifests(files, need).await
    }

    async fn open_manifests(
        &mut self,
        files: Vec<ManifestFile>,
        need: Need,
    ) -> Result<Vec<OpenManifest>> {
        let reader = self.reader;
        let read = stream::iter(0..files.len()).map(|at| reader.changes(&files[at]));
        let read: Vec<_> = read.buffered(READS_AT_ONCE).try_collect().await?;
        let mut opened = Vec::new();
        for (file, read) in files.into_iter().zip(read) {
            match read {
                // With its true size, a later reading shows whether it has been cut since this one.
                Some((changes, size)) => opened.push(OpenManifest {
                    file: ManifestFile { size: Some(size), ..file },
                    changes,
                }),
                None => self.note_absent(file.key, need),
            }
        }
        Ok(opened)
    }

    fn note_absent(&mut self, key: Key, need: Need) {
        self.metadata.missing_manifests.extend((need == Need::Required).then_some(key));
    }

    /// Keeps every file that `manifests` add.
    fn keep_added(&mut self, manifests: Vec<OpenManifest>, need: Need) {
        for manifest in manifests {
            let lines = manifest.changes.added.clone();
            self.parts.push(Part { reader: self.reader, manifest, lines, need });
        }
    }

    fn keep_manifest(&mut self, name: &str, size: Option<u64>, need: Need) -> Result<Key> {
        self.keep(self.manifests.clone(), name, size, need)
    }

    fn keep(
        &mut self,
        place: Arc<[Key]>,
        name: &str,
        size: Option<u64>,
        need: Need,
    ) -> Result<Key> {
        let folder = &place[0];
        if name.contains('/') || Key::parse(name).is_err() {
            let cause = format!("has no room for {name:?}, which a root names");
            return Err(Error::damaged(folder, cause, "Restore that root"));
        }
        let key = folder.join(name);
        let reference = Reference::new(name, place, Search::First);
        self.metadata.objects.push(Reference {
            required: need == Need::Required,
            size,
            ..reference
        });
        Ok(key)
    }
}
