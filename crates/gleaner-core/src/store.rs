//! One store, with everything that its tables share.

use std::{num::NonZeroU32, sync::Arc};

use gleaner_format::{Error, Focus, Format, Result};
use gleaner_store::{Backend, Pace, Timestamp};
use tokio::sync::Semaphore;

use crate::{
    discover::{
        borrow_index::BorrowIndex,
        discovery::{Discovered, Discoverer, Discovery},
        walk::Reach,
    },
    gate::{
        pause::{Enclosing, Pause, Pauses},
        shared::Gates,
    },
    records::storage::Storage,
    rules::Rules,
};

/// How many of a store's tables may have deletes in flight, so that its readers are not starved.
const DELETING_TABLES: usize = 2;

pub struct Store {
    pub storage: Arc<Storage>,
    pub rules: Rules,
    pub(crate) discoverer: Discoverer,
    pub(crate) borrowers: BorrowIndex,
    pub(crate) gates: Arc<Gates>,
    pub(crate) pace: Pace,
    pub(crate) deleting: Semaphore,
}

impl Store {
    /// A folder goes to the first of `formats` that claims it as a table.
    pub fn new(storage: Storage, formats: Vec<Arc<dyn Format>>, enclosing: Vec<Enclosing>) -> Self {
        let storage = Arc::new(storage);
        let pauses = Pauses::new(storage.clone(), enclosing, formats.clone());
        Self {
            rules: Rules::default(),
            discoverer: Discoverer::new(storage.clone(), formats),
            borrowers: BorrowIndex::default(),
            gates: Arc::new(Gates::new(storage.clone(), pauses)),
            pace: Pace::new(None),
            deleting: Semaphore::new(DELETING_TABLES),
            storage,
        }
    }

    /// Its path or URL, as reports and metrics give it.
    pub fn name(&self) -> &str {
        &self.storage.name
    }

    pub fn backend(&self) -> &dyn Backend {
        &*self.storage.backend
    }

    pub fn now(&self) -> Timestamp {
        self.storage.backend.now()
    }

    /// Keeps what the tables of `formats` use of this store's. They need not be among those collected.
    pub fn look_for_borrowers(&mut self, formats: Vec<Arc<dyn Format>>) {
        self.borrowers = BorrowIndex::new(formats);
    }

    /// The formats must have been given the same.
    pub fn focus_on(&mut self, focus: Arc<Focus>) {
        self.discoverer.focus = focus;
    }

    /// See [`Focus::is_narrow`].
    pub fn is_narrow(&self) -> bool {
        self.discoverer.focus.is_narrow()
    }

    pub fn limit_deletes(&mut self, objects_per_second: Option<NonZeroU32>) {
        self.pace = Pace::new(objects_per_second);
    }

    /// Sets the check that runs before each batch: `refusal` gets the time, and answers with an error
    /// to forbid deleting. Later calls are ignored.
    pub fn set_delete_schedule(
        &self,
        refusal: impl Fn(Timestamp) -> Option<Error> + Send + Sync + 'static,
    ) {
        let _ = self.gates.schedule.set(Box::new(refusal));
    }

    /// Takes over what another handle on the same store has seen of its clock.
    pub fn inherit_clock_history(&self, earlier: &Self) {
        self.gates.inherit_clock_history(&earlier.gates);
    }

    pub async fn discover(&self) -> Result<Arc<Discovery>> {
        Box::pin(self.discoverer.discover(Reach::Everywhere)).await
    }

    /// A discovery for a caller that repeats it on every tick. Where requests cost money, each lists
    /// only a few of the folders that earlier ones saw, so a new table may take 90 calls to show.
    pub async fn discover_in_turns(&self) -> Result<Arc<Discovery>> {
        let is_billed = self.backend().capabilities().charges_for_requests;
        let reach = if is_billed { Reach::InTurns } else { Reach::Everywhere };
        Box::pin(self.discoverer.discover(reach)).await
    }

    /// What the last discovery that worked found.
    pub fn last_discovery(&self) -> Arc<Discovery> {
        self.discoverer.last()
    }

    /// Whether this process is to work on `table`.
    pub fn selects(&self, table: &Discovered) -> bool {
        self.rules.selects(table.ledger())
    }

    /// Fails if a pattern of the rules matches no table of the last discovery.
    pub fn check_patterns(&self) -> Result<()> {
        self.discoverer.last().check_patterns(&self.rules)
    }

    /// Whether a table that has been dropped, or has yet to be created, can have a gate.
    pub fn has_gates_without_tables(&self) -> bool {
        self.discoverer.shared_homes().is_some()
    }

    /// The names of the tables that have such a gate, among those whose fingerprint `is_wanted`.
    pub async fn names_with_gates(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<String>> {
        self.discoverer.names_with_gates(is_wanted).await
    }

    /// The database's processes that have been asked lately, and whether each then gave a good answer.
    pub fn process_health(&self) -> Vec<(String, bool)> {
        self.discoverer.process_health()
    }

    pub fn pauses(&self) -> &Pauses {
        &self.gates.pauses
    }

    /// The pause that covers the whole store, if there is one.
    pub async fn paused(&self) -> Result<Option<Pause>> {
        self.pauses().of_store(self.discoverer.shared_homes().is_none()).await
    }
}
