//! Says what a file is to its table, and finds the faults that only `verify` reports.

use std::collections::{BTreeSet, HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use gleaner_format::{Error, Node, READS_AT_ONCE, Result};
use gleaner_store::{Backend, Key, Object, Site};

use crate::{
    contents::LiveFile,
    external::{ExternalFile, ExternalStores},
    group::Need,
    layout::INDEX,
    listing::{OpenNode, TableListing},
    manifest::base_name,
    options::LEGACY_NAMES,
    partition::Partition,
    schema::Schema,
};

/// How Java prints the address of a byte array, as a folder's name spells it.
const ADDRESS: &str = "=%5BB@";
const MAX_DATA_FILES_NAMED: usize = 5;
/// Larger files are only looked for, and not read.
const MAX_CHECKED_BYTES: u64 = 256 << 20;

type ByName<'a> = dyn Fn(&str) -> Vec<Object> + Sync + 'a;
type PartitionAndBucket = (Box<[u8]>, i64);

struct Inspection<'a> {
    by_name: &'a ByName<'a>,
    external_stores: ExternalStores<'a>,
    findings: Vec<String>,
    external_checks: Vec<ExternalCheck>,
    /// For each name, the partitions and buckets that have a file of it. Paimon's own names are
    /// unique, but a migrated table can have one name in every partition.
    places: HashMap<String, HashSet<PartitionAndBucket>>,
}

/// A file outside the table that is yet to be looked for.
struct ExternalCheck {
    uri: String,
    file: ExternalFile,
    size: Option<u64>,
    description: String,
    /// The snapshot, tag or changelog that references it.
    referrer: Key,
}

pub(crate) async fn find_faults(
    site: &Site,
    listing: &TableListing,
    kept: &[Node<'_>],
    by_name: &ByName<'_>,
) -> Result<Vec<String>> {
    let (findings, external_checks, places) = Default::default();
    let external_stores = ExternalStores::new(&site.connector);
    let mut inspection = Inspection { by_name, external_stores, findings, external_checks, places };
    // A file is reported for the first node that has it. Heads matter most, and come last.
    for node in kept.iter().rev() {
        if let Some(node) = listing.open(*node).await? {
            inspection.inspect_node(&node).await?;
        }
    }
    let Inspection { findings, external_checks: checks, .. } = inspection;
    let checks = stream::iter(0..checks.len()).map(|at| checks[at].run(&*site.backend));
    let external: Vec<_> = checks.buffered(READS_AT_ONCE).try_collect().await?;
    Ok(external.into_iter().flatten().chain(findings).collect())
}

/// What the missing `key` is to the node that references it.
pub(crate) async fn describe_missing(node: &OpenNode<'_>, key: &Key) -> Result<String> {
    let has_the_name = |live: &LiveFile<'_>| {
        let file = &live.entry.file;
        file.extra_files.iter().chain([&file.name]).any(|name| base_name(name) == key.name())
    };
    for part in &node.contents.parts {
        if let Some(live) = part.files(&part.entries().await?).into_iter().find(has_the_name) {
            return Ok(describe(node, live, key.name()));
        }
    }
    Ok(format!("metadata of {node}"))
}

/// Checks that a data file is not cut short. Metadata needs no check, since the mark decodes it.
pub(crate) async fn check_contents(backend: &dyn Backend, object: &Object) -> Result<()> {
    if !object.key.name().ends_with(".parquet") || object.stamp.size > MAX_CHECKED_BYTES {
        return Ok(());
    }
    match backend.read(&object.key, u64::MAX).await? {
        Some(blob) if !blob.bytes.ends_with(b"PAR1") => {
            Err(Error::damaged(&object.key, "does not end as a Parquet file does", "Restore it"))
        }
        _ => Ok(()),
    }
}

impl Inspection<'_> {
    async fn inspect_node(&mut self, node: &OpenNode<'_>) -> Result<()> {
        let mut schemas = BTreeSet::from([node.snapshot.schema_id]);
        for part in node.contents.parts.iter().filter(|part| part.need == Need::Required) {
            for live in part.files(&part.entries().await?) {
                schemas.extend(live.entry.schema_id.and_then(|id| u64::try_from(id).ok()));
                self.inspect_file(node, live).await?;
            }
        }
        let present = &node.branch.schemas;
        for id in schemas.iter().filter(|id| !present.is_empty() && !present.contains_key(id)) {
            self.findings.push(format!("schema-{id} is missing, and {node} needs it. Restore it"));
        }
        Ok(())
    }

    async fn inspect_file(&mut self, node: &OpenNode<'_>, live: LiveFile<'_>) -> Result<()> {
        let (file, name) = (&live.entry.file, base_name(&live.entry.file.name));
        let places = self.places.entry(name.into()).or_default();
        if !places.insert((file.partition.clone(), file.bucket)) {
            return Ok(());
        }
        let Some(uri) = &file.external_path else {
            let what = || describe(node, live, name);
            self.findings.extend(match (self.by_name)(name).get(places.len() - 1) {
                Some(found) if is_unreachable(&node.branch.schema, live, found) => {
                    Some(unreachable(found, &what()))
                }
                Some(_) => None,
                // The mark reports a name that is missing altogether.
                None if places.len() == 1 => None,
                None => Some(format!(
                    "several partitions need a file {name}, and one of them is missing. Look for \
                     each, such as {}, and restore it",
                    what()
                )),
            });
            return Ok(());
        };
        let folder = uri.rsplit_once('/').map_or("", |(folder, _)| folder);
        let mut files = vec![(uri.to_string(), name, live.entry.size)];
        files.extend(
            file.extra_files.iter().map(|name| (format!("{folder}/{name}"), &**name, None)),
        );
        for (uri, name, size) in files {
            if let Some(file) = self.external_stores.find(&uri).await? {
                let (description, referrer) = (describe(node, live, name), node.file.key.clone());
                self.external_checks.push(ExternalCheck { uri, file, size, description, referrer });
            }
        }
        Ok(())
    }
}

impl ExternalCheck {
    async fn run(&self, store: &dyn Backend) -> Result<Option<String>> {
        let Self { uri, file, size, description, referrer } = self;
        let stamp = match file {
            Some((backend, key)) => backend.stat(key).await?,
            None => None,
        };
        let fault = match (stamp, size) {
            (None, _) => "is missing".into(),
            (Some(stamp), Some(size)) if stamp.size != *size => {
                format!("has {} bytes, not {size}", stamp.size)
            }
            _ => return Ok(None),
        };
        // Someone else may have expired the snapshot, and its files with it.
        let is_kept = store.stat(referrer).await?.is_some();
        Ok(is_kept.then(|| format!("{uri} {fault}: {description}. Restore it from a backup")))
    }
}

/// `name` is that of the entry's file, or of an extra file beside it.
fn describe(node: &OpenNode<'_>, LiveFile { manifest, entry }: LiveFile<'_>, name: &str) -> String {
    let file = &entry.file;
    let what = match &entry.index {
        _ if name != base_name(&file.name) => format!("an extra file of data file {}", file.name),
        Some(index) if index.data_files.is_empty() => {
            format!("an index file of type {}", index.kind)
        }
        Some(index) => {
            let (named, more) =
                index.data_files.split_at(index.data_files.len().min(MAX_DATA_FILES_NAMED));
            let more =
                if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
            format!("the deletion vector of data file {}{more}", named.join(", "))
        }
        None => "a data or changelog file".into(),
    };
    let partition = Partition::decode(&node.branch.schema, &file.partition);
    let (bucket, manifest) = (file.bucket, manifest.name());
    format!("{what} in {node}, partition {partition}, bucket {bucket}, listed in {manifest}")
}

/// Java readers compute a file's folder. Under legacy names, they get another folder for a binary
/// partition each time.
fn is_unreachable(schema: &Schema, live: LiveFile<'_>, found: &Object) -> bool {
    let is_in_its_partition = found.key.parent().name() != INDEX;
    let is_misnamed = schema.options.has_legacy_names() || found.key.folder().contains(ADDRESS);
    is_misnamed
        && is_in_its_partition
        && Partition::decode(schema, &live.entry.file.partition).is_binary()
}

fn unreachable(found: &Object, what: &str) -> String {
    format!(
        "{} is there, but Java readers cannot find it: {what}. Under {LEGACY_NAMES}=true a binary \
         value's folder is named after an address in memory. Changing the option moves no file: \
         set it to false, and write the partition again from its source or a copy",
        found.key
    )
}
