//! Which files a table uses in other tables' folders, as a shallow clone does.
//!
//! Every version that is still in the log counts. Only the table's own pass knows which have expired.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use gleaner_format::{
    Borrower, Error, Gap, Kind, Lenders, MatchedWith, MetadataCache, Mounts, Paths, ReadMode,
    Result, Scope, TableInfo,
};
use gleaner_store::{Key, Location, Object};

use crate::{
    features,
    layout::{LOG, NAME},
    log::Log,
    places::{Place, Places},
    replay::Replay,
    replays::Replays,
};

const CACHE_BYTES: u64 = 64 << 20;
const USUAL_KEY_BYTES: usize = 150;

pub(crate) struct Borrowers {
    paths: Paths,
    /// By the table's folder. An idle table is so not played again, however large it is.
    known: MetadataCache<Key, Arc<Borrowing>>,
}

/// What one reading of a table showed.
struct Borrowing {
    /// The first and the last entry of the log.
    ends: [Object; 2],
    scope: Scope,
    /// The id of the replay, and how many of its files have been looked at.
    progress: (u64, usize),
    files: Arc<BTreeSet<Key>>,
    matched: MatchedWith,
    damage: Option<Error>,
}

impl Borrowers {
    pub(crate) fn new(store: &Location) -> Self {
        Self { paths: Paths::new(store), known: MetadataCache::new(CACHE_BYTES) }
    }

    /// Takes one request while the log stays as it is.
    pub(crate) async fn of(
        &self,
        replays: &Replays,
        folder: &Key,
        lenders: &Lenders,
    ) -> Result<Option<Borrower>> {
        let description = TableInfo::description_in(NAME, folder);
        let Some(scope) = lenders.scope_of(&description, Some(folder)) else { return Ok(None) };
        let listing = replays.reader.backend.list_folder(&folder.join(LOG)).await?;
        let Ok(log) = Log::of(folder.join(LOG), listing.objects, None) else { return Ok(None) };
        let mounts = Mounts::new(lenders, &description);
        let earlier =
            self.known.get(folder).filter(|it| it.scope == scope && mounts.accepts(it.matched));
        let borrowing = match earlier {
            Some(known) if known.ends == ends_of(&log) && known.damage.is_none() => known,
            earlier => Arc::new(self.read(replays, &log, scope, mounts, earlier).await?),
        };
        self.known.insert(
            folder.clone(),
            borrowing.clone(),
            borrowing.files.len() * USUAL_KEY_BYTES,
        );
        let gap =
            |damage| (Gap::Damaged, format!("{description} cannot be read in full ({damage})"));
        let gaps = borrowing.damage.iter().map(gap).collect();
        let borrower = Borrower::new(NAME, description, Some(folder.clone()));
        Ok(Some(Borrower { files: borrowing.files.clone(), gaps, ..borrower }))
    }

    async fn read(
        &self,
        replays: &Replays,
        log: &Log,
        scope: Scope,
        mounts: Mounts<'_>,
        earlier: Option<Arc<Borrowing>>,
    ) -> Result<Borrowing> {
        let table = log.folder.parent();
        let places = Places::new(self.paths.store().join(&table));
        let (shared, damage) = match replays.of(log, &places).await {
            Err(damage) if damage.kind() == Kind::Inspect => {
                (replays.anew(log, &places, ReadMode::Salvage).await?, Some(damage))
            }
            shared => (shared?, log.check_head_opens().err()),
        };
        let replay = shared.replay.read();
        let protocol = replay.steps.last().and_then(|step| step.protocol.as_deref());
        let refusal = protocol.and_then(|protocol| features::check(protocol, &log.folder).err());
        let damage = damage.or(refusal.filter(|refusal| refusal.kind() == Kind::Inspect));
        let (seen, files, matched) = match earlier.filter(|earlier| earlier.progress.0 == shared.id)
        {
            Some(earlier) => (earlier.progress.1, earlier.files.clone(), earlier.matched),
            None => Default::default(),
        };
        let progress = (shared.id, replay.files.len());
        let mut borrowing =
            Borrowing { ends: ends_of(log), scope, progress, files, matched, damage };
        self.add_files(&mut borrowing, &replay, seen, &table, mounts);
        Ok(borrowing)
    }

    /// Adds the replay's files from the number `first` on, with their vectors.
    fn add_files(
        &self,
        to: &mut Borrowing,
        replay: &Replay,
        first: usize,
        table: &Key,
        mounts: Mounts<'_>,
    ) {
        let mut folders = HashMap::new();
        replay.files.for_each_place(first, |place| match place {
            Place::Own(path) if to.scope == Scope::All => {
                Arc::make_mut(&mut to.files).insert(table.join(path));
            }
            Place::Own(_) => {}
            // Following links takes calls to the system, so it is done once for each folder.
            Place::Outside(path) => {
                let Some((folder, name)) = path.rsplit_once('/') else { return };
                let resolve = || self.paths.key(folder).ok().flatten();
                let keys = match folders.entry(folder.to_owned()).or_insert_with(resolve) {
                    Some(folder) => vec![folder.join(name)],
                    None => mounts.keys_of(&path, &mut to.matched),
                };
                keys.into_iter().for_each(|key| _ = Arc::make_mut(&mut to.files).insert(key));
            }
        });
    }
}

fn ends_of(log: &Log) -> [Object; 2] {
    [&log.entries[0], log.head()].map(|entry| entry.file().clone())
}
