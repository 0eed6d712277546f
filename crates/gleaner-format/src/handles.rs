//! Keeps one handle for each table across discoveries.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use crate::{format::ListedTable, table::Table};

/// A daemon keeps the first handle that it is given, and discovers again on every tick. With ten
/// thousand tables, each further set of handles would take megabytes.
#[derive(Default)]
pub struct Handles(Mutex<Vec<Arc<dyn Table>>>);

impl Handles {
    /// Gives each of `found` the last call's handle, if that has the same name, format and homes.
    pub fn reuse(&self, found: impl Iterator<Item = ListedTable>) -> Vec<ListedTable> {
        let mut last = self.0.lock();
        let by_name: HashMap<_, _> = last.iter().map(|it| (&it.info().name, it)).collect();
        let reuse = |listed: ListedTable| {
            let new = listed.table.info();
            match by_name.get(&new.name).filter(|old| old.info().has_the_homes_of(new)) {
                Some(old) => ListedTable { table: Arc::clone(old), ..listed },
                None => listed,
            }
        };
        let tables: Vec<_> = found.map(reuse).collect();
        *last = tables.iter().map(|listed| listed.table.clone()).collect();
        tables
    }
}
