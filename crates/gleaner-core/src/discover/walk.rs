//! Offers each folder of the store to each format.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use gleaner_format::{
    Claim, Error, Focus, Format, MAX_DEPTH, READS_AT_ONCE, TableFolder, is_hidden,
    is_lost_and_found, list_for_search,
};
use gleaner_store::{Backend, ErrorKind, Key, Listing};
use parking_lot::Mutex;
use tokio::time::Instant;

/// With more tables than this, a walk does not list a folder that an earlier walk saw claimed.
const FEW_TABLES: usize = 16;
const CLAIMS_KEPT_FOR: Duration = Duration::from_mins(10);
/// A walk in turns lists at least so many of the folders in which a new table could appear.
const FOLDERS_PER_WALK: usize = 2;
/// It lists more where it would otherwise take more walks than this to get round.
const MAX_WALKS_PER_ROUND: usize = 90;
/// A bucket lists so many for one request.
const ENTRIES_PER_PAGE: usize = 1_000;

/// Which folders a walk lists, of those that an earlier one did. A new folder is always listed, and
/// so is STORE unless it is a table.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    /// All, but for those of tables that a large store has had claimed lately.
    Everywhere,
    /// One table's folder and a few others: those that were listed longest ago.
    InTurns,
}

/// What one walk found. Formats go by their position in the store's list.
#[derive(Default)]
pub(super) struct Walk {
    /// For each format that made any claim, the tables that it claimed, in the order of keys.
    pub(super) claimed: BTreeMap<usize, Vec<TableFolder>>,
    /// The folders that could not be read, but for those of tables that are known.
    pub(super) unreadable: BTreeMap<Key, Error>,
    /// Every folder was read.
    pub(super) is_complete: bool,
    /// The folders that were left out, and that can hold no table of another format.
    pub(super) file_folders: Arc<HashSet<Key>>,
    /// It took from an earlier walk what [`Reach::Everywhere`] would have listed again.
    pub(super) is_partial: bool,
    /// Of each folder that could be read.
    visits: HashMap<Key, Visit>,
    /// How many of those are claimed, with nothing below them to visit.
    leaves: usize,
    /// The folders that are known to have changed since. The next walk lists them.
    pub(super) outdated: Mutex<HashSet<Key>>,
}

type Claims = Vec<(usize, Claim)>;

/// What came of offering one folder.
#[derive(Clone)]
struct Visit {
    began: Instant,
    claims: Claims,
    subfolders: Vec<Key>,
    /// For how many more walks it gets no turn: one for each further page that its listing took. A
    /// Delta table may have a million files at its top.
    rest: u32,
    failure: Option<Box<Error>>,
}

impl Visit {
    fn new() -> Self {
        let (claims, subfolders) = Default::default();
        Self { began: Instant::now(), claims, subfolders, rest: 0, failure: None }
    }

    /// As the next walk has it, if that does not list the folder.
    fn carried_over(&self) -> Self {
        Self { rest: self.rest.saturating_sub(1), ..self.clone() }
    }

    fn is_table(&self) -> bool {
        self.claims.iter().any(|(_, claim)| matches!(claim, Claim::Table(_)))
    }

    /// Those that it leaves out, and that can hold no table of another format.
    fn owned_folders(&self, formats: &[Arc<dyn Format>]) -> impl Iterator<Item = &Key> {
        self.claims.iter().flat_map(|(format, claim)| match claim {
            Claim::Folders(folders) if formats[*format].info().owns_its_folders => &folders[..],
            _ => &[],
        })
    }

    fn is_leaf(&self) -> bool {
        !self.claims.is_empty() && self.subfolders.is_empty()
    }
}

impl Walk {
    pub(super) async fn run(
        backend: &dyn Backend,
        formats: &[Arc<dyn Format>],
        earlier: &Self,
        (reach, focus): (Reach, &Focus),
    ) -> Self {
        let (mut walk, mut left_out, mut owned) = (Self::default(), HashSet::new(), HashSet::new());
        let mut note = |walk: &mut Self, folder: Key, mut visit: Visit| {
            focus.narrow_folders(&folder, &mut visit.subfolders);
            owned.extend(visit.owned_folders(formats).cloned());
            walk.note(folder, visit, &mut left_out)
        };
        let resting_top = earlier.resting_top().filter(|_| reach == Reach::InTurns);
        walk.is_partial = resting_top.is_some();
        let top = match resting_top {
            Some(visit) => visit.carried_over(),
            None => offer(backend, formats, &Key::root()).await,
        };
        // What a format makes of a folder can depend on its catalog, which its claim on STORE reflects.
        let is_top_unchanged =
            earlier.visits.get(&Key::root()).is_some_and(|before| before.claims == top.claims);
        let turns = (reach == Reach::InTurns && is_top_unchanged).then(|| earlier.next_in_turn());
        let mut level = note(&mut walk, Key::root(), top);
        for _ in 0..MAX_DEPTH {
            let mut due = Vec::new();
            for folder in std::mem::take(&mut level) {
                let is_waiting = turns.as_ref().is_some_and(|turns| !turns.contains(&folder));
                match earlier.unless_outdated(&folder) {
                    Some(visit) if is_waiting || earlier.is_recent_leaf(visit) => {
                        walk.is_partial |= !earlier.is_recent_leaf(visit);
                        level.extend(note(&mut walk, folder, visit.carried_over()));
                    }
                    _ => due.push(folder),
                }
            }
            let visit = |folder: Key| async move {
                let visit = offer(backend, formats, &folder).await;
                (folder, visit)
            };
            let visits = stream::iter(due).map(visit);
            for (folder, visit) in visits.buffer_unordered(READS_AT_ONCE).collect::<Vec<_>>().await
            {
                level.extend(note(&mut walk, folder, visit));
            }
        }
        walk.file_folders = Arc::new(owned);
        walk.is_complete = walk.unreadable.is_empty();
        walk.keep_unreadable_tables(earlier);
        walk.claimed.values_mut().for_each(|tables| tables.sort_by(|a, b| a.folder.cmp(&b.folder)));
        walk
    }

    fn unless_outdated(&self, folder: &Key) -> Option<&Visit> {
        self.visits.get(folder).filter(|_| !self.outdated.lock().contains(folder))
    }

    /// Any other claim on STORE may stand for a catalog or a nameservice, which each walk must ask.
    fn resting_top(&self) -> Option<&Visit> {
        let is_only_a_table = |top: &Visit| matches!(top.claims[..], [(_, Claim::Table(_))]);
        self.unless_outdated(&Key::root()).filter(|top| top.rest > 0 && is_only_a_table(top))
    }

    fn is_recent_leaf(&self, visit: &Visit) -> bool {
        self.leaves > FEW_TABLES && visit.is_leaf() && visit.began.elapsed() < CLAIMS_KEPT_FOR
    }

    /// The folders whose turn it is. No new table can be found in a table's folder, so those get
    /// few turns.
    fn next_in_turn(&self) -> HashSet<&Key> {
        let below = self.visits.iter().filter(|(folder, _)| **folder != Key::root());
        let mut oldest_first: Vec<_> = below.collect();
        oldest_first.sort_unstable_by_key(|(folder, visit)| (visit.began, *folder));
        let (tables, mut others): (Vec<_>, Vec<_>) =
            oldest_first.into_iter().partition(|(_, visit)| visit.is_table());
        let share = others.len().div_ceil(MAX_WALKS_PER_ROUND).max(FOLDERS_PER_WALK);
        others.retain(|(_, visit)| !self.is_recent_leaf(visit));
        let is_rested = |(_, visit): &(_, &Visit)| visit.rest == 0;
        let others = others.into_iter().filter(is_rested).take(share);
        let turns = others.chain(tables.into_iter().find(is_rested));
        turns.map(|(folder, _)| folder).collect()
    }

    /// Answers with the subfolders that are still to be visited.
    fn note(&mut self, folder: Key, mut visit: Visit, left_out: &mut HashSet<Key>) -> Vec<Key> {
        for (format, claim) in &visit.claims {
            let tables = self.claimed.entry(*format).or_default();
            match claim {
                Claim::Table(table) => tables.push(table.clone()),
                Claim::Folders(folders) => left_out.extend(folders.iter().cloned()),
                Claim::None => {}
            }
        }
        visit.subfolders.retain(|subfolder| !is_hidden(subfolder) && !left_out.contains(subfolder));
        visit.subfolders.shrink_to_fit();
        let subfolders = visit.subfolders.clone();
        if let Some(error) = &visit.failure {
            self.unreadable.insert(folder, Error::clone(error));
        } else {
            self.leaves += usize::from(visit.is_leaf() && folder != Key::root());
            self.visits.insert(folder, visit);
        }
        subfolders
    }

    /// A folder that could not be read is not an empty one. A daemon must not take the tables that
    /// it knew there for dropped, and their own passes say what is wrong.
    fn keep_unreadable_tables(&mut self, earlier: &Self) {
        let mut explained = Vec::new();
        for (format, tables) in &earlier.claimed {
            let is_unread = |table: &&TableFolder| {
                self.unreadable.keys().any(|folder| table.folder.is_within(folder))
            };
            for table in tables.iter().filter(is_unread) {
                let known = self.claimed.entry(*format).or_default();
                if known.iter().all(|known| known.folder != table.folder) {
                    known.push(table.clone());
                }
                explained.push(&table.folder);
            }
        }
        self.unreadable.retain(|folder, _| !explained.contains(&folder) || *folder == Key::root());
    }
}

async fn offer(backend: &dyn Backend, formats: &[Arc<dyn Format>], folder: &Key) -> Visit {
    let mut visit = Visit::new();
    let listed = match formats.iter().any(|format| format.info().needs_walk) {
        true => list_for_search(backend, folder).await,
        false => Ok(Listing::default()),
    };
    let listing = match listed {
        Ok(listing) => listing,
        Err(error) if error.kind == ErrorKind::Denied && is_lost_and_found(folder) => {
            return visit;
        }
        Err(error) => {
            visit.failure = Some(Box::new(error.into()));
            // A catalog can still list its tables, and their credentials may be the only ones.
            if *folder != Key::root() {
                return visit;
            }
            Listing::default()
        }
    };
    let entries = listing.objects.len() + listing.folders.len() + listing.left_out;
    visit.rest = (entries / ENTRIES_PER_PAGE).min(MAX_WALKS_PER_ROUND - 1) as u32;
    for (at, format) in formats.iter().enumerate() {
        match format.claim(folder, &listing).await {
            Ok(Claim::None) => {}
            Ok(claim @ Claim::Folders(_)) => visit.claims.push((at, claim)),
            Ok(claim @ Claim::Table(_)) => {
                visit.claims.push((at, claim));
                visit.claims.shrink_to_fit();
                return visit;
            }
            // The folder may be a table of this format. Then neither what a later format makes of
            // it, nor what lies inside it, can be collected by itself.
            Err(error) => return Visit { failure: visit.failure.or(Some(error.into())), ..visit },
        }
    }
    Visit { subfolders: listing.folders, ..visit }
}
