//! The parsers, for the targets in `fuzz/`. This is no part of the library's interface.

use std::sync::Arc;

use futures::executor::block_on;
use gleaner_format::Result;
use gleaner_store::{
    Key, Location,
    memory::{Memory, Versioning},
};

use crate::{
    bases::BasePath,
    dataset::{Dataset, Role},
    manifest::Manifest,
    names::{FileKind, ManifestName, stored_spelling},
    reader::Reader,
    references,
};

/// The samples are all of version 3.
const MANIFESTS: [&str; 2] = ["t/_versions/3.manifest", "t/tree/dev/_versions/3.manifest"];
const REFS: [&str; 2] = ["t/_refs/tags/kept.json", "t/_refs/branches/dev.json"];

/// Parses `bytes` as a manifest, as a ref, and as a name on each line.
pub fn metadata(bytes: &[u8]) {
    let key = Key::root().join(MANIFESTS[0]);
    let decode = |bytes: &[u8]| Manifest::decode(&key, &bytes.to_vec().into()).ok();
    let whole = decode(bytes).map(|_| bytes.to_vec()).or_else(|| reframed(bytes));
    if let Some(bytes) = whole
        && let Some((manifest, _)) = decode(&bytes)
    {
        manifest.bases().iter().for_each(|base| name(&base.path));
        let _ = block_on(read(&MANIFESTS, &bytes));
    }
    if bytes.starts_with(b"{") {
        REFS.into_iter().for_each(|key| _ = block_on(read(&[key], bytes)));
    }
    str::from_utf8(bytes).unwrap_or_default().lines().for_each(name);
}

/// Corrects a manifest's length field, so that an input may grow and shrink.
fn reframed(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = bytes.to_vec();
    let (body, tail) = bytes.split_last_chunk_mut::<16>()?;
    let offset = usize::try_from(u64::from_le_bytes(*tail.first_chunk()?)).ok()?;
    let (length, message) = body.get_mut(offset..)?.split_first_chunk_mut()?;
    *length = u32::try_from(message.len()).ok()?.to_le_bytes();
    Some(bytes)
}

async fn read(keys: &[&str], bytes: &[u8]) -> Result<()> {
    let bucket = Arc::new(Memory::new(Versioning::On));
    keys.iter().for_each(|key| bucket.put(&Key::root().join(key), bytes.to_vec()));
    let (reader, root) = (Arc::new(Reader::new(bucket)), Key::root().join("t"));
    let dataset = Dataset::open(&reader, &store(), &root, Role::Plain).await?;
    let _ = dataset.refs.protection("main", 2);
    for (branch, file) in dataset.manifests() {
        let mut named = references::of_version(&dataset, branch, file, None).await?;
        for group in &named.manifests {
            named.objects.extend(references::of_group(&dataset, group)?.objects);
        }
        for folder in named.objects.iter().flat_map(|reference| &*reference.folders) {
            assert!(Key::parse(folder.as_str()).is_ok());
            assert!(*folder == root || folder.below(&root).is_some());
        }
    }
    Ok(())
}

fn name(text: &str) {
    let file_name = text.rsplit('/').next().unwrap_or_default();
    if let Some(ManifestName::Linear(number, scheme)) = ManifestName::parse(file_name) {
        let again = ManifestName::parse(&scheme.file_name(number));
        assert_eq!(again.map(ManifestName::number), Some(number));
    }
    assert!(stored_spelling(text).is_ascii());
    let path = BasePath::new(text);
    assert_eq!(path.folders_in(&store()).count() > 0, path.is_within(&store()));
    let _ = (FileKind::of(text), path.mentions("t"));
}

fn store() -> Location {
    Location::Directory("/tmp".into())
}

#[cfg(test)]
mod tests {
    use gleaner_testing::altered;
    use proptest::prelude::*;

    use super::*;

    const METADATA: [&[u8]; 5] = [
        include_bytes!("../samples/main.manifest"),
        include_bytes!("../samples/branch.manifest"),
        include_bytes!("../samples/tag.json"),
        include_bytes!("../samples/branch.json"),
        include_bytes!("../samples/names"),
    ];

    #[test]
    fn the_samples_are_whole() {
        for manifest in &METADATA[..2] {
            block_on(read(&MANIFESTS, manifest)).unwrap();
        }
        for (key, record) in REFS.into_iter().zip(&METADATA[2..]) {
            block_on(read(&[key], record)).unwrap();
        }
    }

    proptest! {
        #![proptest_config(gleaner_testing::seeded())]

        #[test]
        fn an_altered_file_names_nothing_outside_its_dataset(bytes in altered(&METADATA)) {
            metadata(&bytes);
        }
    }
}
