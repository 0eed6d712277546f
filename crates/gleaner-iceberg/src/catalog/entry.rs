//! A table in a catalog's listing, and the name that gleaner gives it.

use std::collections::HashMap;

#[derive(Clone, Debug)]
pub(crate) struct TableId {
    pub(super) namespace: Vec<String>,
    pub(crate) name: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    /// The name in reports.
    pub(crate) name: String,
    pub(crate) id: TableId,
    /// The current metadata file, if the listing tells.
    pub(crate) metadata_path: Option<String>,
    /// The table belongs to another catalog in the same database, or to a namespace that does not
    /// count. It is never collected, but what it is seen to borrow stays.
    pub(crate) is_foreign: bool,
}

impl TableId {
    pub(crate) fn namespace(&self) -> String {
        self.namespace.join(".")
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = &str> {
        self.namespace.iter().chain([&self.name]).map(String::as_str)
    }
}

impl Entry {
    pub(super) fn new(id: TableId, metadata_path: Option<String>) -> Self {
        let name = id.parts().collect::<Vec<_>>().join(".");
        Self { name, id, metadata_path, is_foreign: false }
    }
}

/// Table `a.b` in `c` and table `b` in `c.a` would have one name, so their parts are quoted.
pub(super) fn disambiguate(mut entries: Vec<Entry>) -> Vec<Entry> {
    let mut uses = HashMap::<String, usize>::new();
    entries.iter().for_each(|entry| *uses.entry(entry.name.clone()).or_default() += 1);
    for entry in entries.iter_mut().filter(|entry| uses[&entry.name] > 1) {
        let quote = |part: &str| if part.contains('.') { format!("`{part}`") } else { part.into() };
        entry.name = entry.id.parts().map(quote).collect::<Vec<_>>().join(".");
    }
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_tables_never_have_one_name() {
        let entry = |namespace: &str, name: &str| {
            Entry::new(TableId { namespace: vec![namespace.into()], name: name.into() }, None)
        };
        let entries = disambiguate(vec![entry("a.b", "c"), entry("a", "b.c"), entry("x.y", "z")]);
        let names: Vec<_> = entries.iter().map(|entry| entry.name.as_str()).collect();
        assert_eq!(names, ["`a.b`.c", "a.`b.c`", "x.y.z"]);
    }
}
