//! Which of a dataset's files can be collected, and what becomes of those that nothing references.

use std::{collections::HashSet, sync::Arc};

use futures::TryStreamExt;
use gleaner_format::{
    Check, Doubt, Error, GcRoot, ObjectList, Orphan, PendingCommit, References, Result, Search,
};
use gleaner_store::{Backend, Key, Object};

use crate::{
    dataset::Dataset,
    lodgers,
    manifest::MAGIC,
    names::{BLOB_ENDING, FileKind, INDICES, NamePattern, branch_folder, parse_transaction_name},
    pending, references,
};

/// `verify` does not read a larger file: reading terabytes for their last bytes would prove little.
const MAX_VERIFIED_BYTES: u64 = 256 << 20;

pub(crate) struct Listed {
    pub(crate) files: ObjectList,
    pub(crate) rule: OrphanRule,
    /// Those of the other tables that lie among the files.
    pub(crate) roots: Vec<GcRoot>,
    pub(crate) pending_commits: Vec<PendingCommit>,
}

pub(crate) struct OrphanRule {
    dataset: Arc<Dataset>,
    /// The names of the folders that hold blobs of a present data file, where no manifest has a
    /// blob column and so no version references them. Either the column was dropped, or gleaner
    /// does not know its marker. Such blobs stay until the data file has gone.
    undeclared_blob_folders: HashSet<Box<str>>,
    /// How the heads' files are named, where Lance itself would name them otherwise.
    live_patterns: HashSet<NamePattern>,
}

/// The few files of a listing that call for more than a mark.
#[derive(Default)]
struct Notable {
    /// They are of no kind of Lance's.
    unknown: Vec<Key>,
    transactions: Vec<Object>,
    /// The names of the folders that hold blobs.
    blob_folders: HashSet<Box<str>>,
}

/// Lists the files while the manifests are read. If the dataset has managed blobs, only rows can
/// tell which blobs are live, so every blob is left out.
pub(crate) async fn list(dataset: &Arc<Dataset>) -> Result<Listed> {
    let mut notable = Notable::default();
    let pieces = dataset.scan_files().inspect_ok(|files| notable.note(dataset, files));
    let (mut files, summaries) =
        futures::try_join!(ObjectList::gather(pieces), dataset.summaries())?;
    let Notable { unknown, transactions, blob_folders } = notable;
    let paths = unknown.iter().filter_map(|key| Some((key, dataset.branch_and_path(key)?.1)));
    let roots = lodgers::roots(&Vec::from_iter(paths));
    let live_patterns = match unknown.is_empty() {
        true => HashSet::new(),
        false => dataset.reader.mode.or_skip(live_patterns(dataset).await)?,
    };
    let pending_commits = pending::commits(dataset, summaries, &transactions);
    let mut undeclared_blob_folders = HashSet::new();
    let names = (0..files.len()).map(|at| files.name(at));
    if summaries.has_managed_blobs {
        let is_blob: Vec<_> = names.map(|name| name.ends_with(BLOB_ENDING)).collect();
        files.retain(|at| !is_blob[at]);
    } else if !summaries.has_blob_column && !blob_folders.is_empty() {
        let folder_of = |name: String| blob_folders.get(name.strip_suffix(".lance")?).cloned();
        undeclared_blob_folders.extend(names.filter_map(folder_of));
    }
    let rule = OrphanRule { dataset: dataset.clone(), undeclared_blob_folders, live_patterns };
    Ok(Listed { files, rule, roots, pending_commits })
}

impl Notable {
    fn note(&mut self, dataset: &Dataset, files: &[Object]) {
        for file @ Object { key, .. } in files {
            if dataset.branch_and_path(key).is_some_and(|(_, path)| FileKind::of(path).is_none()) {
                self.unknown.push(key.clone());
            }
            if parse_transaction_name(key.name()).is_some() {
                self.transactions.push(file.clone());
            }
            if key.name().ends_with(BLOB_ENDING) {
                self.blob_folders.insert(folder_name(key).into());
            }
        }
    }
}

async fn live_patterns(dataset: &Dataset) -> Result<HashSet<NamePattern>> {
    let mut patterns = HashSet::new();
    let mut learn = |named: &References| {
        let files = named.objects.iter().filter(|it| it.search != Search::Within);
        for key in files.flat_map(|it| it.keys()) {
            let path = dataset.branch_and_path(&key).map(|(_, path)| path);
            patterns.extend(path.filter(|it| FileKind::of(it).is_none()).and_then(NamePattern::of));
        }
    };
    for (name, branch) in &dataset.branches {
        let Some((_, head)) = branch.head() else { continue };
        let named = references::of_version(dataset, name, head, None).await?;
        learn(&named);
        for group in &named.manifests {
            learn(&references::of_group(dataset, group)?);
        }
    }
    Ok(patterns)
}

/// As in Lance's own cleanup, only the folders of indices go. No writer uses one again, since each
/// index has a new id.
pub(crate) fn prune_below(dataset: &Dataset, folder: &Key) -> Option<Key> {
    let (branch, path) = dataset.branch_and_path(folder)?;
    let is_of_an_index = path.split_once('/').is_some_and(|(top, _)| top == INDICES);
    is_of_an_index.then(|| branch_folder(&dataset.root, branch).join(INDICES))
}

impl OrphanRule {
    pub(crate) fn classify(&self, key: &Key) -> Orphan {
        let Some((branch, path)) = self.dataset.branch_and_path(key) else {
            return Orphan::Stays(Doubt::UnknownKind);
        };
        let is_like_a_live_file =
            || NamePattern::of(path).is_some_and(|pattern| self.live_patterns.contains(&pattern));
        match FileKind::of(path).or_else(|| is_like_a_live_file().then_some(FileKind::Single)) {
            None => Orphan::Stays(Doubt::UnknownKind),
            Some(_) if !self.dataset.is_recorded(branch) => Orphan::Stays(Doubt::NoRecord),
            Some(_) if self.undeclared_blob_folders.contains(folder_name(key)) => {
                Orphan::Stays(Doubt::UnknownKind)
            }
            Some(FileKind::OfIndex(id)) => {
                Orphan::With(branch_folder(&self.dataset.root, branch).join(INDICES).join(id))
            }
            Some(FileKind::Blob) => Orphan::With(key.parent()),
            Some(FileKind::Single) => Orphan::Alone,
        }
    }
}

/// Lance's files have no checksum, so this only checks that a data file is not cut short.
pub(crate) async fn verify(backend: &dyn Backend, check: Check<'_>) -> Result<Vec<String>> {
    if let Check::Contents(Object { key, stamp, .. }) = check
        && key.name().ends_with(".lance")
        && stamp.size <= MAX_VERIFIED_BYTES
        && backend.read(key, u64::MAX).await?.is_some_and(|file| !file.bytes.ends_with(MAGIC))
    {
        return Err(Error::damaged(key, "does not end as a Lance file does", "Restore it"));
    }
    Ok(Vec::new())
}

fn folder_name(key: &Key) -> &str {
    key.folder().rsplit('/').next().unwrap_or_default()
}
