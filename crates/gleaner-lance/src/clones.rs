//! Shallow clones, which borrow a dataset's files and leave no record in it.

use std::{collections::BTreeMap, sync::Arc};

use gleaner_format::{
    Borrowers, Error, GcRoot, Lent, MAX_DEPTH, ReadMode, References, Result, Sharing, Tolerance,
};
use gleaner_store::{Key, Location, Object, Site};
use tokio::{
    sync::{Mutex, OnceCell},
    time::Instant,
};

use crate::{
    borrow_index::BorrowIndex,
    dataset::{Dataset, Role},
    manifest::Summary,
    names::BLOB_ENDING,
    neighbours::{Folder, Neighbour, NeighbourSearch, Neighbours},
    reader::Reader,
    references,
};

/// How many folders below the one that holds the store a clone is found.
const DEPTH_BESIDE: usize = 2;
const MAX_PLACES_NAMED: usize = 5;

/// Looks for clones in the store, beside it, behind its links, and where `--clone` says.
pub(crate) struct CloneFinder {
    site: Site,
    reader: Arc<Reader>,
    configured: Vec<(Location, OnceCell<Reader>)>,
    index: Mutex<BorrowIndex>,
    beside: NeighbourSearch,
    linked: NeighbourSearch,
    pub(crate) tolerance: Tolerance,
}

/// The manifests that may borrow from one dataset or graph. Each is a GC root, and has its id here.
#[derive(Default)]
pub(crate) struct CloneManifests {
    manifests: BTreeMap<String, CloneManifest>,
    /// The folders in which no clone could be looked for, with the store's answers.
    refused: BTreeMap<Key, String>,
    /// The same outside the store.
    unsearched: BTreeMap<String, String>,
    summaries: OnceCell<Vec<Arc<Summary>>>,
}

struct CloneManifest {
    clone: Location,
    reader: Arc<Reader>,
    file: Object,
    /// The clone was configured, or has a base with the lender's name. Otherwise it has a base that
    /// matches no table here and so might be any, and damage to it does not stop the lender.
    is_certain: bool,
}

impl CloneFinder {
    pub(crate) fn new(site: Site, reader: Arc<Reader>, configured: Vec<Location>) -> Self {
        let configured = configured.into_iter().map(|clone| (clone, OnceCell::new())).collect();
        let index = Mutex::new(BorrowIndex::new(reader.clone(), site.location.clone()));
        let (beside, linked) = (
            NeighbourSearch::new(site.clone(), DEPTH_BESIDE),
            NeighbourSearch::new(site.clone(), MAX_DEPTH),
        );
        Self { site, reader, configured, index, beside, linked, tolerance: Tolerance::default() }
    }

    /// The clones of the table at `lender`, as of now.
    pub(crate) async fn find(&self, lender: &Key, mode: ReadMode) -> Result<CloneManifests> {
        let (asked, mut clones) = (Instant::now(), CloneManifests::default());
        let (store, reader) = (&self.site.location, self.reader.with_mode(mode));
        let within = async {
            let mut index = self.index.lock().await;
            mode.or_skip(index.refresh(lender, asked, &self.tolerance).await)?;
            let (links, seen) =
                (index.links(), (index.borrowers_of(lender), index.refused.clone()));
            drop(index);
            Ok::<_, Error>((seen, mode.or_skip(self.linked.find(links, asked).await)?))
        };
        let beside = self.beside.find(store.parent().into_iter().collect(), asked);
        let (within, beside) = futures::join!(within, beside);
        let (((in_store, refused), linked), beside) = (within?, mode.or_skip(beside)?);
        clones.refused = refused;
        clones
            .unsearched
            .extend(beside.unsearched.clone().into_iter().chain(linked.unsearched.clone()));
        for (Folder { reader, top, key }, is_certain) in
            self.borrowers_among([&beside, &linked], lender).await
        {
            let clone = Dataset::open(&reader.with_mode(mode), &top, &key, Role::Plain).await;
            if let Some(clone) = mode.or_skip(of_a_clone(clone.map(Some), is_certain))? {
                clones.add(&clone, is_certain);
            }
        }
        for (folder, is_certain) in in_store {
            let clone = Dataset::open(&reader, store, &folder, Role::Plain).await;
            if let Some(clone) = mode.or_skip(of_a_clone(clone.map(Some), is_certain))? {
                clones.add(&clone, is_certain);
            }
        }
        for (location, reader) in &self.configured {
            let clone =
                mode.or_skip(self.open_configured(location, reader, mode).await.map(Some))?;
            if let Some(clone) = clone.filter(|_| *location != store.join(lender)) {
                clones.add(&clone, true);
            }
        }
        Ok(clones)
    }

    /// The datasets outside the store that may borrow from `lender`, and whether each surely does.
    /// A base that matches no dataset's path may be another way to any.
    async fn borrowers_among(&self, found: [&Neighbours; 2], lender: &Key) -> Vec<(Folder, bool)> {
        let (index, lender) = (self.index.lock().await, self.site.location.join(lender));
        let is_known = |base| index.holds(base) || found.iter().any(|found| found.hold(base));
        let datasets = found.into_iter().flat_map(|found| found.datasets.values());
        let mut borrowers = Vec::new();
        for Neighbour { folder, bases } in datasets {
            let is_certain = bases.iter().any(|base| base.is_within(&lender));
            if is_certain || !bases.iter().all(is_known) {
                borrowers.push((folder.clone(), is_certain));
            }
        }
        borrowers
    }

    async fn open_configured(
        &self,
        location: &Location,
        reader: &OnceCell<Reader>,
        mode: ReadMode,
    ) -> Result<Dataset> {
        let connect = || async {
            Ok::<_, Error>(Reader::new(self.site.connector.open(location).await?.backend))
        };
        let reader = reader.get_or_try_init(connect).await?.with_mode(mode);
        let clone = Dataset::open(&reader, location, &Key::root(), Role::Plain).await;
        match of_a_clone(clone.map(Some), true)? {
            Some(clone) if clone.main().head().is_some() => Ok(clone),
            _ => Err(Error::usage(
                format!("--clone {location} is no Lance dataset"),
                "Correct it, or leave it out if it was dropped",
            )),
        }
    }
}

impl CloneManifests {
    fn add(&mut self, clone: &Dataset, is_certain: bool) {
        for (_, file) in clone.manifests() {
            let name = file.key.below(&clone.root).unwrap_or_default();
            // A clone that is dropped and made again has the same names, so the id has the time
            // too.
            let id = format!("{}/{name} of {:?}", clone.location, file.stamp.modified);
            let (clone, reader, file) =
                (clone.location.clone(), clone.reader.clone(), file.clone());
            self.manifests.insert(id, CloneManifest { clone, reader, file, is_certain });
        }
    }

    /// A root has no [`GcRoot::file`], since the manifest is another table's, or another store's.
    pub(crate) fn roots(&self) -> Vec<GcRoot> {
        let root = |(id, manifest): (&String, &CloneManifest)| {
            GcRoot::new(id, format!("the shallow clone {}", manifest.clone))
        };
        self.manifests.iter().map(root).collect()
    }

    pub(crate) async fn sharing(&self, lender: &Key) -> Result<Sharing> {
        // With managed blobs, a clone's rows may name those of data files that it no longer has.
        let has_managed_blobs = self.summaries().await?.iter().any(|it| it.has_managed_blobs);
        let mut sharing = Sharing {
            endings: if has_managed_blobs { &[BLOB_ENDING] } else { &[] },
            lent: if self.manifests.is_empty() {
                Lent::Nothing
            } else {
                Lent::Within(lender.clone())
            },
            ..Sharing::default()
        };
        self.add_doubt(&mut sharing);
        Ok(sharing)
    }

    /// Objects wait for the clones that may lie in the store's folders which cannot be read. A
    /// folder outside the store is only reported, since it may be closed to gleaner for good.
    fn add_doubt(&self, sharing: &mut Sharing) {
        if !self.unsearched.is_empty() {
            let named = self.unsearched.iter().take(MAX_PLACES_NAMED);
            let mut places: Vec<_> = named.map(|(place, why)| format!("{place} ({why})")).collect();
            let more = self.unsearched.len() - places.len();
            places.extend((more > 0).then(|| format!("and {more} more")));
            sharing.notes.push(format!(
                "could not look for shallow clones in {}. Name any that is there with --clone",
                places.join(", ")
            ));
        }
        for (folder, answer) in &self.refused {
            sharing.borrowers =
                Borrowers::Unknown { could_borrow: |_| true, binds_without_undo: true };
            sharing.notes.push(format!(
                "{folder} cannot be read ({answer}), so orphans and the trash stay in case a clone there \
                 needs them. Let gleaner read it, or give a STORE that does not hold it"
            ));
        }
    }

    /// Reads every manifest, once for all callers.
    pub(crate) async fn summaries(&self) -> Result<&[Arc<Summary>]> {
        let read = || async {
            let mut summaries = Vec::new();
            for CloneManifest { reader, file, is_certain, .. } in self.manifests.values() {
                summaries.extend(of_a_clone(reader.summary(file).await, *is_certain)?);
            }
            Ok::<_, Error>(summaries)
        };
        Ok(self.summaries.get_or_try_init(read).await?)
    }

    /// What `root` borrows from any of `lenders`.
    pub(crate) async fn references(
        &self,
        root: &GcRoot,
        lenders: &[&Dataset],
    ) -> Result<References> {
        let mut borrowed = References::default();
        let Some(CloneManifest { reader, file, is_certain, .. }) = self.manifests.get(&root.id)
        else {
            return Ok(borrowed);
        };
        // A manifest that has gone needs nothing. Its successor was listed, or will be next time.
        let Some(manifest) = of_a_clone(reader.manifest(file).await, *is_certain)? else {
            return Ok(borrowed);
        };
        for lender in lenders {
            let objects = references::of_clone(lender, lender.summaries().await?, &manifest);
            borrowed.objects.extend(of_a_clone(objects, *is_certain)?);
        }
        Ok(borrowed)
    }
}

/// Says in an error that the damage is a clone's, or ignores it if the clone may be another
/// table's.
fn of_a_clone<T: Default>(read: Result<T>, is_certain: bool) -> Result<T> {
    match read {
        Err(Error::Damaged { .. }) if !is_certain => Ok(T::default()),
        Err(Error::Damaged { place, cause, remedy }) => {
            let place = format!("{place}, of a shallow clone that borrows from this one");
            Err(Error::Damaged { place, cause, remedy })
        }
        read => read,
    }
}
