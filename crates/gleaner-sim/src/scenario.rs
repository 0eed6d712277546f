use std::{num::NonZeroUsize, time::Duration};

use gleaner_core::{Settings, Writers};
use gleaner_format::Naming;
use gleaner_store::memory::Versioning;

pub(crate) const WRITER_GRACE: Duration = Duration::from_secs(60);
/// How far a process's reading of the store's clock can be from it.
pub(crate) const MAX_CLOCK_SKEW: Duration = Duration::from_secs(1);
/// Writers finish this much before their limits, to allow for clock skew.
const CLOCK_MARGIN: Duration = Duration::from_secs(5);
/// The longest that a write takes if its writer keeps to the writer grace.
pub(crate) const MAX_WRITE_TIME: Duration = WRITER_GRACE.saturating_sub(CLOCK_MARGIN);
pub(crate) const ORPHAN_AGE: Duration = Duration::from_secs(70);
/// From this seed on, each ledger is Fluree's, and has Raft nodes, servers or both.
pub const FIRST_SEED_WITH_PROCESSES: u64 = 1_000_000;
/// From this seed on, the model table has a floor, as Delta's has, and there are no processes.
pub const FIRST_SEED_WITH_A_FLOOR: u64 = 2_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// An imitation of Fluree, which the production reader reads.
    Fluree,
    /// The model format.
    Table(Hiding, Naming),
}

/// The imitations of Fluree's processes that gleaner is told to ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Processes {
    /// With no Raft node, the heads are in storage.
    pub nodes: usize,
    /// Storage has records from before the cluster, which end at the first root.
    pub has_stale_records: bool,
    pub servers: usize,
}

impl Processes {
    pub const NONE: Self = Self { nodes: 0, has_stale_records: false, servers: 0 };
}

/// What a seed fixes before its run begins.
#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub engine: Engine,
    pub processes: Processes,
    pub versioning: Versioning,
    pub writers: Writers,
    pub keep: usize,
    pub min_age: Duration,
    /// The undo period of each of the two daemons.
    pub undo: [Duration; 2],
    /// Some writes outlast the writer grace and the orphan age, though not the undo period.
    pub has_late_writers: bool,
    /// Somebody deletes a bin's record or the index.
    pub loses_records: bool,
    /// The bucket will not copy some objects, which then stay in place.
    pub declines_copies: bool,
    /// A low rate cuts a pass into many slices and windows.
    pub delete_rate: u32,
    /// The share of requests that go wrong.
    pub fault_rate: f64,
    /// The longest that an ordinary request takes. A slow store widens every race.
    pub latency: Duration,
}

impl Scenario {
    pub fn of(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed ^ 0x5ce0_a410);
        let mut pick = |count: usize| rng.usize(..count);
        let hiding = [Hiding::Files, Hiding::FilesInOrder, Hiding::Commit][pick(3)];
        let naming = [Naming::Unique, Naming::Unique, Naming::Content][pick(3)];
        let engine = if pick(3) == 0 { Engine::Fluree } else { Engine::Table(hiding, naming) };
        let has_processes = (FIRST_SEED_WITH_PROCESSES..FIRST_SEED_WITH_A_FLOOR).contains(&seed);
        let engine = match seed {
            FIRST_SEED_WITH_A_FLOOR.. => Engine::Table(Hiding::Floor, Naming::Unique),
            _ if has_processes => Engine::Fluree,
            _ => engine,
        };
        let writers = [Writers::Leased, Writers::Unknown, Writers::Unknown][pick(3)];
        let undo = [[0, 0], [0, 0], [40, 40], [200, 0], [200, 20], [200, 200], [200, 260]][pick(7)];
        let has_late_writers = writers == Writers::Unknown && undo[1] >= 200;
        Self {
            engine,
            versioning: [Versioning::Off, Versioning::On][pick(2)],
            writers,
            keep: [1, 1, 2][pick(3)],
            min_age: Duration::from_secs([0, 0, 30, 90][pick(4)]),
            undo: undo.map(Duration::from_secs),
            has_late_writers,
            loses_records: !has_late_writers && pick(4) == 0,
            declines_copies: matches!(engine, Engine::Table(_, Naming::Unique)) && pick(4) == 0,
            delete_rate: [0, 0, 0, 2][pick(4)],
            fault_rate: [0.0, 0.01, 0.03, 0.06][pick(4)],
            latency: Duration::from_millis([60, 600, 3_000][pick(3)]),
            processes: if has_processes {
                let (nodes, servers) = [(3, 0), (2, 0), (0, 1), (0, 3), (1, 2), (3, 2)][pick(6)];
                Processes { nodes, has_stale_records: nodes > 0 && pick(2) == 0, servers }
            } else {
                Processes::NONE
            },
        }
    }

    /// A scenario for a scripted test: it has no faults, and every version but the head may go.
    pub fn calm(engine: Engine, versioning: Versioning, writers: Writers, undo: Duration) -> Self {
        Self {
            engine,
            processes: Processes::NONE,
            versioning,
            writers,
            keep: 1,
            min_age: Duration::ZERO,
            undo: [undo; 2],
            has_late_writers: false,
            loses_records: false,
            declines_copies: false,
            delete_rate: 0,
            fault_rate: 0.0,
            latency: Duration::ZERO,
        }
    }

    pub fn naming(&self) -> Naming {
        match self.engine {
            Engine::Fluree => Naming::Content,
            Engine::Table(_, naming) => naming,
        }
    }

    /// Whether a delete can take an object that a writer has just written again.
    pub(crate) fn deletes_blindly(&self) -> bool {
        (self.naming(), self.versioning, self.writers)
            == (Naming::Content, Versioning::Off, Writers::Unknown)
    }

    pub(crate) fn max_late_write_time(&self) -> Duration {
        self.undo[0].min(self.undo[1]).saturating_sub(CLOCK_MARGIN)
    }

    pub(crate) fn settings(&self, undo: Duration) -> Settings {
        Settings {
            keep: NonZeroUsize::new(self.keep),
            min_age: Some(self.min_age),
            orphan_age: Some(ORPHAN_AGE),
            undo: Some(undo),
            writers: Some(self.writers),
            writer_grace: Some(WRITER_GRACE),
            force: Some(true),
            ..Settings::default()
        }
    }
}

/// How the model format hides a version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hiding {
    Files,
    /// Strictly from the oldest on.
    FilesInOrder,
    Commit,
    /// By gleaner's own record. A snapshot opens from a log, whose old part is trimmed.
    Floor,
}

impl Hiding {
    /// Whether the catalog lists the snapshots, which then have no files.
    pub(crate) fn is_listed(self) -> bool {
        matches!(self, Self::Commit | Self::Floor)
    }
}
