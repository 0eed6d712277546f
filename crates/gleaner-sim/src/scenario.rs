use std::{num::NonZeroUsize, time::Duration};

use gleaner_core::{Settings, Writers};
use gleaner_store::memory::Versioning;

pub(crate) const WRITER_GRACE: Duration = Duration::from_secs(60);
/// Within the grace, by a margin for the clocks.
pub(crate) const LONGEST_WRITE: Duration = WRITER_GRACE.saturating_sub(Duration::from_secs(5));
const ORPHAN_AGE: Duration = Duration::from_secs(70);

/// What a seed fixes before its run begins.
#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub versioning: Versioning,
    pub writers: Writers,
    pub keep: usize,
    pub min_age: Duration,
    pub undo: Duration,
    /// A low rate cuts a pass into many slices and windows.
    pub delete_rate: u32,
    /// The share of requests that go wrong.
    pub fault_rate: f64,
    /// The longest that an ordinary request takes. A slow store widens every race.
    pub latency: Duration,
}

impl Scenario {
    pub fn of(seed: u64) -> Self {
        let mut dice = fastrand::Rng::with_seed(seed ^ 0x5ce0_a410);
        let mut pick = |count: usize| dice.usize(..count);
        Self {
            versioning: [Versioning::Off, Versioning::On][pick(2)],
            writers: [Writers::Leased, Writers::Unknown][pick(2)],
            keep: [1, 1, 2][pick(3)],
            min_age: Duration::from_secs([0, 0, 30, 90][pick(4)]),
            undo: Duration::from_secs([0, 0, 0, 40][pick(4)]),
            delete_rate: [0, 0, 0, 2][pick(4)],
            fault_rate: [0.0, 0.01, 0.03, 0.06][pick(4)],
            latency: Duration::from_millis([60, 600, 3_000][pick(3)]),
        }
    }

    pub(crate) fn settings(&self) -> Settings {
        Settings {
            keep: NonZeroUsize::new(self.keep),
            min_age: Some(self.min_age),
            orphan_age: Some(ORPHAN_AGE),
            undo: Some(self.undo),
            writers: Some(self.writers),
            writer_grace: Some(WRITER_GRACE),
            force: Some(true),
            ..Settings::default()
        }
    }
}
