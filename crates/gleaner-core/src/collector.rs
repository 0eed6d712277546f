//! The handle on one table, which every stage is given.

use std::sync::Arc;

use gleaner_format::{Head, ReadMode, Result, Table, TableInfo, TableState};
use gleaner_store::{Backend, Removal, Space, Timestamp};

use crate::{
    discover::{borrow_index::Purpose, borrowed::Borrowed, discovery::Discovered},
    floor::Floor,
    gate::{handle::Gate, state::GateState},
    policy::Policy,
    records::{digest::DigestCache, location::RecordStore, trash_paths::TrashPaths},
    report::Report,
    store::Store,
};

/// One table, with its policy, its records and its gate. Making one reads nothing.
pub struct Collector {
    /// As reports give it.
    pub(crate) name: String,
    pub(crate) store: Arc<Store>,
    pub(crate) table: Arc<dyn Table>,
    pub(crate) policy: Policy,
    pub(crate) records: Arc<RecordStore>,
    pub(crate) gate: Arc<Gate>,
    pub(crate) digests: Arc<DigestCache>,
    floor: Option<Arc<Floor>>,
    is_selected: bool,
}

impl Collector {
    pub fn new(store: &Arc<Store>, found: &Discovered) -> Result<Self> {
        let table = found.listed.table.clone();
        let records = Arc::new(RecordStore::of(&store.storage, &table));
        Ok(Self {
            name: found.name.clone(),
            store: store.clone(),
            policy: store.rules.policy(found.ledger(), table.info().defaults)?,
            gate: Arc::new(Gate::new(&store.gates, &records)),
            floor: table.info().has_a_floor().then(|| Floor::new(&store.storage, &records)),
            table,
            records,
            digests: Arc::default(),
            is_selected: store.selects(found),
        })
    }

    /// For a table of the last discovery, or one whose gate can exist without it.
    pub fn named(store: &Arc<Store>, name: &str) -> Result<Self> {
        Self::new(store, &store.discoverer.table(name)?)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn info(&self) -> &TableInfo {
        self.table.info()
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn policy(&self) -> Policy {
        self.policy
    }

    pub fn gate(&self) -> &Gate {
        &self.gate
    }

    /// Whether this process is to work on the table.
    pub fn is_selected(&self) -> bool {
        self.is_selected
    }

    /// False once the table has moved or been replaced, so that `found` needs a new collector.
    pub fn is_for(&self, found: &Discovered) -> bool {
        self.info().has_the_homes_of(found.listed.table.info())
    }

    /// See [`Table::heads`].
    pub async fn heads(&self, only: Option<&[String]>) -> Result<Vec<Head>> {
        self.table.heads(only).await
    }

    /// See [`Table::are_newest`].
    pub async fn are_newest(&self, heads: &[Head]) -> Result<bool> {
        self.table.are_newest(heads).await
    }

    /// Of the volume that holds the table's trash. A bucket has none.
    pub async fn space(&self) -> Result<Option<Space>> {
        Ok(self.backend().space(&self.info().home.folder).await?)
    }

    /// Reads the heads. A lease in `gate` may name a branch that no listing shows yet.
    pub(crate) async fn read(&self, gate: &GateState) -> Result<Arc<dyn TableState>> {
        let leased = gate.leases().iter().filter_map(|lease| lease.terms.branch.clone());
        self.read_as(ReadMode::Strict, &leased.collect::<Vec<_>>()).await
    }

    /// Reads the heads as far as damage allows, to tell what to put back.
    pub(crate) async fn salvage(&self) -> Result<Arc<dyn TableState>> {
        self.read_as(ReadMode::Salvage, &[]).await
    }

    /// [`Table::read`], less the versions that lie below the table's floor.
    pub(crate) async fn read_as(
        &self,
        mode: ReadMode,
        leased_branches: &[String],
    ) -> Result<Arc<dyn TableState>> {
        let reading = self.table.read(mode, leased_branches);
        match &self.floor {
            Some(floor) => Box::pin(floor.apply_to(reading, mode)).await,
            None => reading.await,
        }
    }

    pub(crate) async fn ensure_collectable(&self) -> Result<()> {
        let folder = self.info().home.table_folder.iter();
        let mark_outdated = |_: &_| folder.for_each(|it| self.store.discoverer.mark_outdated(it));
        self.table.ensure_collectable().await.inspect_err(mark_outdated)
    }

    /// What other tables use of this one.
    pub(crate) async fn borrowed(&self, purpose: Purpose) -> Borrowed {
        let Store { borrowers, discoverer, .. } = &*self.store;
        borrowers.borrowed_from((self.backend(), discoverer), self.info(), purpose).await
    }

    pub(crate) async fn removal(&self) -> Result<Removal> {
        // The bucket is asked near the table first, since the only credentials may be those vended
        // for the table.
        self.backend().prepare_to_list(&self.info().home.folder).await?;
        Ok(self.backend().removal().await?)
    }

    pub(crate) fn trash_paths(&self) -> TrashPaths {
        TrashPaths::of(&self.info().home)
    }

    pub(crate) fn new_report(&self) -> Report {
        Report::new(&self.name, self.info().format, self.now())
    }

    pub(crate) fn new_id(&self) -> String {
        self.store.storage.ids.next()
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        self.store.backend()
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.store.now()
    }
}
