//! Settings from flags, variables and the file, merged in that order of rank.

mod file;
mod options;
mod syntax;
pub(crate) mod text;
mod variables;

use std::path::Path;

use gleaner_core::{Pattern, Rules, Settings};
use gleaner_store::{Location, azure_account, parse_location};

use self::file::{File, StoreTable};
pub(crate) use self::{
    options::{
        DaemonOptions, DryRunSetting, FORMAT_NAMES, PlaceOptions, RunOptions, SelectionOptions,
        StoreOptions, address,
    },
    variables::{LEASE_VARIABLE, read_token, refuse_misspelt_variables, token},
};
use crate::exit::{Failure, Result};

pub(crate) struct Config {
    pub(crate) daemon: DaemonOptions,
    /// Never empty.
    pub(crate) stores: Vec<StoreConfig>,
}

#[derive(Clone)]
pub(crate) struct StoreConfig {
    pub(crate) location: Location,
    pub(crate) place: PlaceOptions,
    pub(crate) rules: Rules,
    pub(crate) delete_rate: Option<std::num::NonZeroU32>,
}

impl Config {
    /// With `store`, loads only that store, with the settings of its `[[store]]` table if it has
    /// one.
    pub(crate) fn load(
        store: Option<&str>,
        path: Option<&Path>,
        given: &StoreOptions,
    ) -> Result<Self> {
        Self::try_load(store, path, given)?.map_err(|_| no_store())
    }

    /// If nothing names a store, gives the settings that one would have had.
    pub(crate) fn try_load(
        store: Option<&str>,
        path: Option<&Path>,
        given: &StoreOptions,
    ) -> Result<Result<Self, PlaceOptions>> {
        let file = path.map(|path| {
            file::load(path).map_err(|cause| Failure::usage(format!("{}: {cause}", path.display())))
        });
        let File { top, stores: tables } = file.transpose()?.unwrap_or_default();
        let mut stores = Vec::<StoreConfig>::new();
        for table in &tables {
            let location = location("a store's url", &table.url)?;
            if stores.iter().any(|earlier| earlier.location == location) {
                return Err(Failure::usage(format!(
                    "the file has two tables for {location}. Merge them"
                )));
            }
            stores.push(merge(location, given, Some(table), &top.defaults));
        }
        if let Some(store) = store {
            let location = location("STORE", store)?;
            stores.retain(|store| store.location == location);
            if stores.is_empty() && !tables.is_empty() {
                // STORE may be another spelling of a store in the file, whose settings would be
                // lost.
                return Err(Failure::usage(format!(
                    "{location} is none of the file's stores. Add a [[store]] table for it, or \
                     leave out STORE or --config"
                )));
            } else if stores.is_empty() {
                stores.push(merge(location, given, None, &top.defaults));
            }
        }
        if stores.is_empty() {
            return Ok(Err(given.place.clone().or(top.defaults.place)));
        }
        Ok(Ok(Self { daemon: top.daemon, stores }))
    }

    pub(crate) fn only_store(mut self) -> Result<StoreConfig> {
        if self.stores.len() == 1 {
            return Ok(self.stores.remove(0));
        }
        let names: Vec<_> = self.stores.iter().map(|store| store.location.to_string()).collect();
        Err(Failure::usage(format!("the file has several stores. Give one as STORE: {names:?}")))
    }
}

pub(crate) fn no_store() -> Failure {
    Failure::usage("give a STORE, or a --config file with a [[store]] table")
}

fn merge(
    location: Location,
    given: &StoreOptions,
    table: Option<&StoreTable>,
    top: &StoreOptions,
) -> StoreConfig {
    let own = table.map(|table| table.options.clone()).unwrap_or_default();
    let selection = given.selection.clone().or(own.selection).or(top.selection.clone());
    let patterns = |texts: &[String]| texts.iter().map(|text| Pattern::new(text)).collect();
    let overrides = table.iter().flat_map(|table| &table.overrides);
    StoreConfig {
        location,
        place: given.place.clone().or(own.place).or(top.place.clone()),
        delete_rate: selection.delete_rate,
        rules: Rules {
            given: given.policy.into(),
            overrides: overrides
                .map(|(glob, policy)| (Pattern::new(glob), (*policy).into()))
                .collect(),
            base: Settings::from(own.policy).or(top.policy.into()),
            include: patterns(&selection.ledger),
            exclude: patterns(&selection.exclude),
            shard: selection.shard,
            shared_patterns: Vec::new(),
        },
    }
}

/// Parses a location and resolves its links, so that two spellings of a directory compare equal.
pub(crate) fn location(what: &str, text: &str) -> Result<Location> {
    let parsed = parse_location(text, azure_account());
    match parsed.map_err(|cause| Failure::usage(format!("{what}: {cause}")))? {
        Location::Directory(path) => Ok(Location::Directory(path.canonicalize().unwrap_or(path))),
        bucket => Ok(bucket),
    }
}

#[cfg(test)]
mod tests;
