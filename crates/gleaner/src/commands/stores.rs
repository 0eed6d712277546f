//! Opens every store of a command that takes several.

use std::sync::Arc;

use gleaner_core::Pattern;
use gleaner_format::Focus;
use gleaner_store::{Connector, Location};

use crate::{
    config::{Config, SelectionOptions, StoreConfig},
    exit::{Failure, Result},
    open::{OpenStore, Purpose, open_with_focus},
};

pub(super) struct ChosenStore {
    pub(super) name: String,
    /// With the names of the tables to work on.
    pub(super) found: Result<(OpenStore, Vec<String>)>,
    /// How to open all of it, if a [`Focus`] has left a part out.
    whole: Option<Opening>,
}

struct Opening {
    config: StoreConfig,
    connector: Connector,
    purpose: Purpose,
}

impl ChosenStore {
    /// One store's failure spares the others. It ends the command only if there is no other.
    /// A pattern in `flags` has to match a table of some store, and not of each.
    pub(super) async fn all(
        config: Config,
        flags: &SelectionOptions,
        connector: impl Fn() -> Connector,
        purpose: Purpose,
    ) -> Result<Vec<Self>> {
        let (is_alone, mut stores) = (config.stores.len() == 1, Vec::new());
        let shared =
            if is_alone { Vec::new() } else { [&flags.ledger[..], &flags.exclude].concat() };
        for mut store in config.stores {
            store.rules.shared_patterns.clone_from(&shared);
            let opening = || Opening { config: store.clone(), connector: connector(), purpose };
            match Self::open(opening, is_alone).await {
                Self { found: Err(failure), .. } if is_alone => return Err(failure),
                chosen => stores.push(chosen),
            }
        }
        match shared.iter().find(|text| !stores.iter().any(|store| store.has(&Pattern::new(text))))
        {
            None => Ok(stores),
            Some(idle) => {
                // The table may be in a store that could not be opened.
                let failure = stores.into_iter().find_map(|store| store.found.err());
                Err(failure.unwrap_or(Failure::usage(format!(
                    "{idle:?} matches no table in any of the file's stores. Correct it, or leave it out"
                ))))
            }
        }
    }

    /// There is no focus on disk, where the other tables cost little to read. Nor is there one among
    /// several stores, where a table that it missed would be taken for another store's.
    async fn open(opening: impl Fn() -> Opening, is_alone: bool) -> Self {
        let (first, whole) = (opening(), opening());
        let (name, rules) = (first.config.location.to_string(), &first.config.rules);
        let has_focus = is_alone && !matches!(first.config.location, Location::Directory(_));
        let focus = Arc::new(if has_focus { Focus::on(rules.named()) } else { Focus::default() });
        let found = first.select(focus.clone()).await;
        let mut chosen = Self { name, found, whole: focus.is_narrow().then_some(whole) };
        if chosen.found.is_err() {
            chosen.widen().await;
        }
        if let Ok((opened, _)) = &chosen.found {
            chosen.name = opened.store.name().into();
        }
        chosen
    }

    /// Opens all of the store, if a part was left out. Says whether it was.
    pub(super) async fn widen(&mut self) -> bool {
        let Some(whole) = self.whole.take() else { return false };
        self.found = whole.select(Arc::default()).await;
        true
    }

    fn has(&self, pattern: &Pattern) -> bool {
        self.found.as_ref().is_ok_and(|(opened, _)| {
            opened.store.last_discovery().tables.iter().any(|table| pattern.matches(table.ledger()))
        })
    }

    pub(super) fn new(opened: OpenStore, names: Vec<String>) -> Self {
        Self { name: opened.store.name().into(), found: Ok((opened, names)), whole: None }
    }
}

impl Opening {
    async fn select(self, focus: Arc<Focus>) -> Result<(OpenStore, Vec<String>)> {
        let opened =
            Box::pin(open_with_focus(self.config, &self.connector, self.purpose, focus)).await?;
        Box::pin(opened.selected()).await.map(|names| (opened, names))
    }
}
