//! From a store's configuration to a [`Store`].

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use gleaner_core::{Discovery, ExternalRecords, Storage, Store};
use gleaner_format::{Error, Focus, READS_AT_ONCE};
use gleaner_store::{
    Connector, ErrorKind, Key, Location, Meter, Site, StoreError,
    memory::{Memory, Versioning},
};

use crate::{
    config::{self, StoreConfig},
    dynamodb,
    enclosing::folders_above,
    exit::{Failure, Result},
    formats::{self, Formats},
};

/// An endpoint that accepts a connection and then says nothing is given this long.
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(12);
/// More answers than this within one timeout count as progress. A few prove nothing, since one
/// endpoint may answer while another hangs.
const FEW_ANSWERS: u64 = 8;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Read,
    Write,
}

pub(crate) struct OpenStore {
    pub(crate) store: Arc<Store>,
    pub(crate) location: Location,
    pub(crate) meter: Meter,
    pub(crate) has_catalog: bool,
}

/// Sends no request to a bucket or a table.
pub(crate) async fn open(
    config: StoreConfig,
    connector: &Connector,
    purpose: Purpose,
) -> Result<OpenStore> {
    open_with_focus(config, connector, purpose, Arc::default()).await
}

pub(crate) async fn open_with_focus(
    config: StoreConfig,
    connector: &Connector,
    purpose: Purpose,
    focus: Arc<Focus>,
) -> Result<OpenStore> {
    let StoreConfig { location, place, rules, delete_rate } = config;
    rules.policies(gleaner_fluree::DEFAULTS)?;
    let catalog = formats::iceberg::catalog(&place)?;
    let has_catalog = catalog.as_ref().is_some_and(|catalog| !catalog.is_hadoop());
    let connector = &match &catalog {
        Some(catalog) => connector.for_catalog(catalog.s3()?),
        None => connector.clone(),
    };
    let opened = connector.open(&location).await?;
    let enclosing = folders_above(&location, connector).await;
    let site = Site {
        backend: opened.backend.clone(),
        location: location.clone(),
        connector: connector.clone(),
    };
    let Formats { collected, all } = formats::open(&site, &place, catalog, &focus).await?;
    let mut storage = Storage::new(opened.name, opened.backend, opened.records);
    if let Some(url) = &place.state {
        storage.state = Some(state(url, connector, purpose).await?);
    }
    if let Some(url) = &place.gate {
        let table = dynamodb::table("--gate", url, connector).await?;
        storage.gate = Some(ExternalRecords { url: table.url().into(), records: Arc::new(table) });
    }
    let mut store = Store::new(storage, collected, enclosing);
    store.look_for_borrowers(all);
    store.focus_on(focus);
    store.rules = rules;
    store.limit_deletes(delete_rate);
    Ok(OpenStore {
        store: Arc::new(store),
        location,
        meter: connector.meter().clone(),
        has_catalog,
    })
}

impl OpenStore {
    /// `None` if nothing here is of a known format.
    pub(crate) async fn discover(&self) -> Result<Option<Arc<Discovery>>, Error> {
        let store = &self.store;
        // A catalog's credentials may not reach the top of the store.
        if !self.has_catalog {
            // This is not waited for. A listing that needs the answer waits for it by itself.
            let backend = store.storage.backend.clone();
            tokio::spawn(async move { backend.prepare_to_list(&Key::root()).await });
        }
        let first_contact = async {
            for external in store.storage.external().collect::<Vec<_>>() {
                external.records.keys(&Key::root().join("probe")).await?;
            }
            // A catalog has timeouts of its own, and a large one may take long to list.
            if self.has_catalog { Ok(None) } else { store.discover().await.map(Some) }
        };
        let silence = |_| {
            let cause = "the endpoint gave no answer. Check it and the network";
            StoreError::new(ErrorKind::Unavailable, store.name(), cause)
        };
        let mut first_contact = std::pin::pin!(first_contact);
        let found = loop {
            // A search through many folders may take long, so long as the store keeps answering.
            let answered = self.meter.answered();
            match tokio::time::timeout(FIRST_ANSWER_TIMEOUT, &mut first_contact).await {
                Err(_) if self.meter.answered() > answered + FEW_ANSWERS => {}
                answer => break answer.map_err(silence)??,
            }
        };
        let found = match found {
            Some(found) => found,
            None => store.discover().await?,
        };
        if found.formats.is_empty() {
            return Ok(None);
        }
        store.check_patterns()?;
        Ok(Some(found))
    }

    /// The names of the tables that this process is to work on.
    pub(crate) async fn selected(&self) -> Result<Vec<String>> {
        let found = self.discover().await?.ok_or_else(|| self.no_store(""))?;
        self.refuse_if_all_elsewhere(&found).await?;
        let selected = found.tables.iter().filter(|table| self.store.selects(table));
        Ok(selected.map(|table| table.name.clone()).collect())
    }

    /// Fails if a catalog lists tables, and STORE holds none of any format. Each would be skipped, so
    /// a mistyped STORE would go on succeeding for ever.
    pub(crate) async fn refuse_if_all_elsewhere(&self, found: &Discovery) -> Result<()> {
        let tables = || found.tables.iter().map(|found| &found.listed.table);
        if !self.has_catalog || tables().any(|table| !table.info().folders.is_empty()) {
            return Ok(());
        }
        // A table also has no folder if it could not be loaded, which its own report will say.
        let of_catalog: Vec<_> =
            tables().filter(|it| found.formats.contains(&it.info().format)).collect();
        let asked: Vec<_> = of_catalog.iter().map(|table| table.ensure_collectable()).collect();
        let (mut answers, mut first) = (stream::iter(asked).buffered(READS_AT_ONCE), None);
        while let Some(answer) = answers.next().await {
            let Err(Error::NotCollectable { cause, .. }) = answer else { return Ok(()) };
            first.get_or_insert(cause);
        }
        first.map_or(Ok(()), |cause| {
            Err(Failure::usage(format!(
                "{} holds no table, although the catalog has some: {cause}. Correct STORE",
                self.store.name(),
            )))
        })
    }

    pub(crate) fn no_store(&self, further_remedy: &str) -> Failure {
        Failure::usage(format!(
            "{} holds no store that gleaner knows: there is no Fluree record, and no Lance, \
             OmniGraph, Iceberg, Paimon or Delta table. Give the store's top folder{further_remedy}",
            self.store.name()
        ))
    }
}

/// A directory is made on first use, but not its parents: they may be a volume that is not mounted.
async fn state(url: &str, connector: &Connector, purpose: Purpose) -> Result<ExternalRecords> {
    let location = config::location("--state", url)?;
    if let Location::Directory(path) = &location
        && let (false, Ok(path)) = (path.exists(), std::path::absolute(path))
        && let (Some(Ok(parent)), Some(name)) =
            (path.parent().map(|p| p.canonicalize()), path.file_name())
    {
        if purpose == Purpose::Read {
            let url = parent.join(name).display().to_string();
            return Ok(ExternalRecords { url, records: Arc::new(Memory::new(Versioning::Off)) });
        }
        std::fs::create_dir_all(&path)
            .map_err(Failure::io(format!("create {}", path.display())))?;
    }
    let opened = connector.open(&location).await?;
    Ok(ExternalRecords { url: opened.name, records: opened.records })
}
