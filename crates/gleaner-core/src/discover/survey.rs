//! Asks every format, about every folder of the store, which files its tables use.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, future::join_all, stream};
use gleaner_format::{
    Borrower, Error, Format, Gap, Kind, Lenders, MAX_DEPTH, Mounts, is_hidden, is_lost_and_found,
    list_for_search,
};
use gleaner_store::{Backend, ErrorKind, Key, Listing, OWN_FOLDER};
use tokio::time::Instant;

/// Few, since a format reads many files of a table at once.
const FOLDERS_AT_ONCE: usize = 16;

pub(super) struct Survey {
    pub(super) began: Instant,
    pub(super) took: Duration,
    /// How many folders it visited, or tables it served if those are more.
    pub(super) size: usize,
    pub(super) lenders: Lenders,
    /// The folders inside tables that were visited too.
    pub(super) lodgers: BTreeSet<Key>,
    /// By the folder in which they were found.
    found: BTreeMap<Key, Vec<Borrower>>,
    failures: BTreeMap<Key, Error>,
}

/// What a survey has to say to each table.
pub(super) struct Findings<'a> {
    pub(super) borrowers: Vec<&'a Borrower>,
    pub(super) gaps: Vec<(Gap, String)>,
    /// Some of the gaps may be gone by the next try.
    pub(super) has_passing_gap: bool,
}

struct Place {
    folder: Key,
    is_in_a_table: bool,
}

#[derive(Default)]
struct Visit {
    borrowers: Vec<Borrower>,
    below: Vec<Place>,
    failure: Option<Error>,
}

impl Survey {
    /// The folders in `left_out` are known to hold only files of some table.
    pub(super) async fn run(
        backend: &dyn Backend,
        formats: &[Arc<dyn Format>],
        lenders: Lenders,
        lodgers: BTreeSet<Key>,
        left_out: &HashSet<Key>,
        earlier: Option<&Self>,
    ) -> Self {
        let (began, mut visited) = (Instant::now(), HashSet::new());
        let (mut found, mut failures) = (BTreeMap::new(), BTreeMap::new());
        let mut level = vec![Place { folder: Key::root(), is_in_a_table: false }];
        level.extend(lodgers.iter().map(|it| Place { folder: it.clone(), is_in_a_table: true }));
        for _ in 0..=MAX_DEPTH {
            level.retain(|place| visited.insert(place.folder.clone()));
            let lenders = &lenders;
            let visits = stream::iter(std::mem::take(&mut level)).map(|place| async move {
                (visit(backend, formats, &place, lenders).await, place)
            });
            for (visit, place) in visits.buffer_unordered(FOLDERS_AT_ONCE).collect::<Vec<_>>().await
            {
                level.extend(visit.below.into_iter().filter(|it| !left_out.contains(&it.folder)));
                failures.extend(visit.failure.map(|error| (place.folder.clone(), error)));
                if !visit.borrowers.is_empty() {
                    found.insert(place.folder, visit.borrowers);
                }
            }
        }
        let (took, size) = (began.elapsed(), visited.len().max(lenders.count()));
        let mut survey = Self { began, took, size, lenders, lodgers, found, failures };
        earlier.inspect(|earlier| survey.keep_unread_borrowers(earlier));
        survey
    }

    /// A folder that could not be read is not an empty one.
    fn keep_unread_borrowers(&mut self, earlier: &Self) {
        for (folder, borrowers) in &earlier.found {
            if folder.ancestors().any(|outer| self.failures.contains_key(&outer)) {
                let known = self.found.entry(folder.clone()).or_default();
                let is_unread =
                    |old: &&Borrower| known.iter().all(|it| it.description != old.description);
                let unread: Vec<_> = borrowers.iter().filter(is_unread).cloned().collect();
                known.extend(unread);
            }
        }
    }

    pub(super) fn borrowers(&self) -> Findings<'_> {
        let gap = |(folder, error): (&Key, &Error)| {
            let gap = if error.kind() == Kind::Inspect { Gap::Damaged } else { Gap::Imports };
            (gap, format!("a table in {folder}/ cannot be read ({error})"))
        };
        Findings {
            borrowers: self.found.values().flatten().collect(),
            gaps: self.failures.iter().map(gap).collect(),
            has_passing_gap: self
                .failures
                .values()
                .any(|error| matches!(error.kind(), Kind::Retry | Kind::Wait)),
        }
    }
}

/// Every format is asked, since a folder can be a table of two formats over the same files.
async fn visit(
    backend: &dyn Backend,
    formats: &[Arc<dyn Format>],
    Place { folder, is_in_a_table }: &Place,
    lenders: &Lenders,
) -> Visit {
    let mut visit = Visit::default();
    let listing = match list_for_search(backend, folder).await {
        Ok(listing) => listing,
        Err(error) => {
            let is_expected =
                error.kind == ErrorKind::Denied && is_closed_by_design(folder, formats);
            visit.failure = (!is_expected).then(|| error.into());
            Listing::default()
        }
    };
    let mut file_folders = HashSet::new();
    for found in join_all(formats.iter().map(|it| it.borrowers(folder, &listing, lenders))).await {
        match found {
            Ok(found) => {
                visit.borrowers.extend(found.borrowers.into_iter().filter(|it| !it.is_empty()));
                file_folders.extend(found.file_folders);
            }
            Err(error) => _ = visit.failure.get_or_insert(error),
        }
    }
    visit.borrowers.iter_mut().for_each(|borrower| Mounts::widen(lenders, borrower));
    let is_in_a_table = *is_in_a_table || !file_folders.is_empty();
    let may_hold_a_table = |below: &Key| {
        let is_a_partition = is_in_a_table && below.name().contains('=');
        below.name() != OWN_FOLDER && !is_a_partition && !file_folders.contains(below)
    };
    let below = listing.folders.into_iter().filter(may_hold_a_table);
    Visit { below: below.map(|folder| Place { folder, is_in_a_table }).collect(), ..visit }
}

/// Whether a refusal to list `folder` is no reason for doubt. A catalog's tables can be collected
/// with no right to list the store, and a volume has folders of its own that only root may read.
fn is_closed_by_design(folder: &Key, formats: &[Arc<dyn Format>]) -> bool {
    let is_the_volumes = is_lost_and_found(folder) || folder.ancestors().any(|it| is_hidden(&it));
    *folder == Key::root()
        || is_the_volumes
        || formats.iter().any(|format| format.expects_refusal(folder))
}
