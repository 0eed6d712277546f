//! Hands a snapshot's live files to a mark in groups, each a block of one manifest's lines.
//!
//! A group's name says exactly which lines those are. So snapshots share every group in which no
//! file was deleted between them, and a mark opens each only once.

use std::{collections::HashMap, sync::Arc};

use gleaner_format::{Error, Manifest, Reference, References, Result, Search};
use gleaner_store::Key;
use parking_lot::Mutex;

use crate::{
    layout::INDEX,
    lines::Block,
    manifest::{Entry, Kind, base_name},
    partition::Partition,
    reader::{ManifestFile, Reader},
    schema::Schema,
};

/// The number that stands for `bucket-postpone`.
const POSTPONED: i64 = -2;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Group {
    pub(crate) manifest: ManifestFile,
    pub(crate) need: Need,
    pub(crate) block: Block,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Required,
    /// Kept if it is there, since Paimon's own expiry may have had the right to take it.
    IfPresent,
}

/// Opens the groups of one table.
#[derive(Default)]
pub(crate) struct GroupOpener {
    /// A manifest's groups come one after the other, and it may be too large for the reader's cache.
    last_manifest: Mutex<Option<(Key, Arc<[Entry]>)>>,
}

impl Group {
    /// Its key lies below the manifest's, so that a manifest's groups sort together.
    pub(crate) fn as_manifest(&self) -> Manifest {
        let Self { manifest: ManifestFile { key, kind, size }, need, block } = self;
        let kind = if *kind == Kind::Index { "index" } else { "data" };
        let need = if *need == Need::Required { "required" } else { "optional" };
        let key = key.join(format_args!("{kind}-{need}-{}-{:x}", block.first_line, block.bits));
        Manifest { key, size: *size }
    }

    fn of(Manifest { key, size }: &Manifest) -> Option<Self> {
        let [kind, need, first_line, bits] = *Vec::from_iter(key.name().split('-')) else {
            return None;
        };
        let kind = if kind == "index" { Kind::Index } else { Kind::Data };
        let bits = u128::from_str_radix(bits, 16).ok()?;
        Some(Self {
            manifest: ManifestFile { key: key.parent(), kind, size: *size },
            need: if need == "required" { Need::Required } else { Need::IfPresent },
            block: Block { first_line: first_line.parse().ok()?, bits },
        })
    }
}

impl GroupOpener {
    /// `group` is from [`Group::as_manifest`].
    pub(crate) async fn references(
        &self,
        reader: &Reader,
        (table, schema): (&Key, &Schema),
        group: &Manifest,
    ) -> Result<References> {
        let Some(Group { manifest, need, block }) = Group::of(group) else {
            return Err(Error::corrupt(&group.key, "names no group of a manifest's lines"));
        };
        let entries = self.entries(reader, &manifest).await?.unwrap_or_default();
        let live: Option<Vec<_>> = block.lines().map(|line| entries.get(line)).collect();
        Ok(match live {
            Some(live) => references_to(&live, need, table, schema),
            // The manifest has gone since the snapshot was opened.
            None => {
                let missing = (need == Need::Required).then_some(manifest.key);
                References { missing_manifests: Vec::from_iter(missing), ..References::default() }
            }
        })
    }

    async fn entries(&self, reader: &Reader, file: &ManifestFile) -> Result<Option<Arc<[Entry]>>> {
        let last = self.last_manifest.lock().clone();
        if let Some((_, entries)) = last.filter(|(key, _)| *key == file.key) {
            return Ok(Some(entries));
        }
        let entries = reader.entries(file).await?;
        *self.last_manifest.lock() = entries.clone().map(|entries| (file.key.clone(), entries));
        Ok(entries)
    }
}

/// Files go by name alone: under legacy names, a binary partition's folder cannot be computed.
/// The folder given here only says, in a message, about where one was expected.
fn references_to(live: &[&Entry], need: Need, table: &Key, schema: &Schema) -> References {
    let (mut references, mut folders) = (References::default(), HashMap::new());
    for entry in live {
        let file = &entry.file;
        let folder: &Arc<[Key]> = folders
            .entry((&file.partition, file.bucket))
            .or_insert_with(|| [folder_of(entry, table, schema)].into());
        let reference = |name: &str, size| Reference {
            required: need == Need::Required && file.external_path.is_none(),
            size,
            ..Reference::new(base_name(name), folder.clone(), Search::Anywhere)
        };
        references.objects.push(reference(&file.name, entry.size));
        references.objects.extend(file.extra_files.iter().map(|name| reference(name, None)));
    }
    if live.iter().any(|entry| entry.file.external_path.is_some()) {
        let note = "files at external paths are never deleted, and only `verify` looks for them";
        references.notes.push(note.into());
    }
    references
}

fn folder_of(entry: &Entry, table: &Key, schema: &Schema) -> Key {
    if entry.index.is_some() {
        return table.join(INDEX);
    }
    let top = schema.options.data_folder().map_or(table.clone(), |folder| table.join(folder));
    let partition = Partition::decode(schema, &entry.file.partition).folder();
    match entry.file.bucket {
        POSTPONED => top.join(format_args!("{partition}bucket-postpone")),
        number => top.join(format_args!("{partition}bucket-{number}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_groups_name_says_all_about_it() {
        for (kind, need) in [(Kind::Data, Need::IfPresent), (Kind::Index, Need::Required)] {
            let key = Key::parse("t/manifest/manifest-a-0").unwrap();
            let block = Block { first_line: 256, bits: 1 << 127 | 5 };
            let group = Group { manifest: ManifestFile { key, kind, size: Some(7) }, need, block };
            assert_eq!(Group::of(&group.as_manifest()), Some(group));
            assert_eq!(Vec::from_iter(block.lines()), [256, 258, 383]);
        }
    }
}
