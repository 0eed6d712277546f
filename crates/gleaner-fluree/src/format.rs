//! The Fluree format in one store.

use std::sync::Arc;

use async_trait::async_trait;
use gleaner_format::{
    Claim, Focus, Format, FormatInfo, Handles, ListedTable, ProcessHealth, Result, SharedHomes,
    Table, TableFolder, Tables,
};
use gleaner_store::{Backend, Key, Listing};

use crate::{
    decode::envelope::Keys,
    discovery::Discovery,
    layout,
    nameservice::{files::InStore, raft::Raft, records::Nameservice},
    process::{
        client::Client,
        network::{Endpoint, Network, Offline},
    },
    store::Store,
    table::{FlureeTable, NAME},
};

pub struct Fluree {
    store: Arc<Store>,
    discovery: Discovery,
    health: Arc<ProcessHealth>,
    handles: Handles,
}

pub struct Settings {
    pub keys: Keys,
    pub heads: Heads,
    /// The processes whose roots stay for as long as they serve them.
    pub served_by: Vec<Endpoint>,
    pub network: Arc<dyn Network>,
    pub focus: Arc<Focus>,
}

/// Where the nameservice is.
pub enum Heads {
    InStore,
    #[cfg(feature = "dynamodb")]
    DynamoDb(gleaner_store::dynamo::Table),
    /// Every node of the cluster.
    Raft(Vec<Endpoint>),
}

impl Default for Settings {
    fn default() -> Self {
        let (keys, served_by, focus) = Default::default();
        Self { keys, heads: Heads::InStore, served_by, network: Arc::new(Offline), focus }
    }
}

impl Fluree {
    /// Sends no request.
    pub fn new(backend: Arc<dyn Backend>, settings: Settings) -> Self {
        let (Settings { keys, heads, served_by, network, focus }, health) =
            (settings, Arc::default());
        let client = |role, at| Client::new(network.clone(), Arc::clone(&health), role, at);
        let nameservice: Box<dyn Nameservice> = match heads {
            Heads::InStore => Box::new(InStore::new(&backend, &focus)),
            #[cfg(feature = "dynamodb")]
            Heads::DynamoDb(table) => Box::new(crate::nameservice::dynamo::Dynamo::new(table)),
            Heads::Raft(nodes) => Box::new(Raft::new(backend.clone(), client("node", nodes))),
        };
        let servers = (!served_by.is_empty()).then(|| Arc::new(client("server", served_by)));
        let store = Arc::new(Store::new(backend, nameservice, keys, servers));
        Self {
            discovery: Discovery::new(store.clone()),
            store,
            health,
            handles: Handles::default(),
        }
    }
}

#[async_trait]
impl Format for Fluree {
    fn info(&self) -> FormatInfo {
        let store = self.store.clone();
        let by_name = move |name: &str| -> Result<Arc<dyn Table>> {
            let table = FlureeTable::new(store.clone(), name);
            table.folder()?;
            Ok(Arc::new(table))
        };
        let homes = SharedHomes { folder: layout::homes(), table: Arc::new(by_name) };
        FormatInfo {
            shared_homes: Some(homes),
            health: Some(self.health.clone()),
            owns_its_folders: true,
            ..FormatInfo::new(NAME)
        }
    }

    async fn claim(&self, folder: &Key, listing: &Listing) -> Result<Claim> {
        if *folder == Key::root() {
            Ok(self.discovery.claim_store(listing).await)
        } else {
            self.discovery.claim_folder(folder, listing).await
        }
    }

    async fn tables(&self, claimed: &[TableFolder], _is_complete: bool) -> Result<Tables> {
        let (ledgers, has_catalog) = self.discovery.ledgers(claimed).await?;
        let tables = self.handles.reuse(ledgers.into_iter().map(|ledger| {
            let table = Arc::new(FlureeTable::new(self.store.clone(), &ledger.name));
            ListedTable { table, change_token: ledger.change_token, branches: ledger.branches }
        }));
        Ok(Tables { tables, has_catalog, ..Tables::default() })
    }
}
