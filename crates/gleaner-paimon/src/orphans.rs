//! Which files may go although no snapshot, tag or changelog references them.

use std::{
    collections::{BTreeSet, HashSet},
    sync::{Arc, OnceLock},
    time::Duration,
};

use gleaner_format::{
    Doubt, Doubts, History, Node, Orphan, Position, ReadMode, Result, lodger_shown_by,
};
use gleaner_store::{Key, Object};
use tokio::time::Instant;

use crate::{
    layout::{Area, INDEX, MAIN, in_a_branch},
    listing::TableListing,
    manifest::base_name,
    naming::{Name, pattern},
    warehouse::Warehouse,
};

/// A look at the neighbours may be a tenth as old as the youngest orphan, up to this. A commit that
/// it misses has then taken nearly `orphan-age`.
const LONGEST_SLACK: Duration = Duration::from_mins(10);

pub(crate) struct OrphanRule {
    warehouse: Arc<Warehouse>,
    table: Key,
    /// Each branch's `data-file.path-directory`.
    data_folders: Vec<String>,
    has_snapshots: bool,
    /// The folders of the tables inside this one.
    pub(crate) lodgers: BTreeSet<Key>,
    has_foreign_names: bool,
    /// Of the live files that Paimon did not name.
    live_patterns: HashSet<String>,
    neighbours: OnceLock<Option<Doubt>>,
}

impl OrphanRule {
    pub(crate) fn new(warehouse: Arc<Warehouse>, listing: &TableListing) -> Self {
        let data_folders = listing.branches.values().filter_map(|b| b.schema.options.data_folder());
        Self {
            warehouse,
            table: listing.folder.clone(),
            data_folders: data_folders.map(Into::into).collect(),
            has_snapshots: listing.branches[MAIN].head().is_some(),
            lodgers: BTreeSet::new(),
            has_foreign_names: false,
            live_patterns: HashSet::new(),
            neighbours: OnceLock::new(),
        }
    }

    /// Takes note of a listed file, and says whether it lies where gleaner deletes.
    pub(crate) fn note(&mut self, key: &Key) -> bool {
        let area = self.area(key);
        match area {
            Some(_) => self.has_foreign_names |= Name::of(key.name()) == Name::Foreign,
            None => {
                let path = key.below(&self.table).filter(|path| in_a_branch(path).is_none());
                self.lodgers.extend(path.and_then(lodger_shown_by).map(|it| self.table.join(it)));
            }
        }
        area.is_some()
    }

    /// Learns how the heads' files are named, if any listed name leaves room for doubt.
    pub(crate) async fn learn_names(
        &mut self,
        listing: &TableListing,
        history: &History,
    ) -> Result<()> {
        if !self.has_foreign_names || listing.reader.mode == ReadMode::Salvage {
            return Ok(());
        }
        for head in history.versions.iter().filter(|version| version.position == Position::Head) {
            let Some(head) = listing.open(Node::Version(head)).await? else { continue };
            for part in &head.contents.parts {
                let entries = part.entries().await?;
                let names =
                    part.files(&entries).into_iter().map(|it| base_name(&it.entry.file.name));
                let foreign = names.filter(|name| Name::of(name) == Name::Foreign);
                self.live_patterns.extend(foreign.filter_map(pattern));
            }
        }
        Ok(())
    }

    pub(crate) fn classify(&self, key: &Key) -> Orphan {
        if !self.is_of_a_known_kind(key) {
            Orphan::Stays(Doubt::UnknownKind)
        } else if !self.has_snapshots {
            // "No snapshot" never means "all garbage": a catalog server may be keeping them.
            Orphan::Stays(Doubt::NoRecord)
        } else {
            // Resolving every neighbour's paths takes time, so it waits for the first orphan.
            let location = || self.warehouse.site.location.join(&self.table);
            let doubt = || self.warehouse.under_store().doubt_about(&location());
            self.neighbours.get_or_init(doubt).map_or(Orphan::Alone, Orphan::Stays)
        }
    }

    /// Which of `orphans` another table may own, by what only a survey shows: the tables outside
    /// STORE, and the paths that no schema has. The table's heads were read at `asked`.
    pub(crate) async fn doubts(&self, orphans: &[Object], asked: Instant) -> Doubts {
        let may_be_external = |(_, file): &(usize, &Object)| {
            self.area(&file.key) == Some(Area::Bucket) || file.key.parent().name() == INDEX
        };
        let orphans: Vec<_> = orphans.iter().enumerate().filter(may_be_external).collect();
        let Some(newest) = orphans.iter().map(|(_, file)| file.stamp.modified).max() else {
            return Doubts::default();
        };
        let site = &self.warehouse.site;
        let slack = LONGEST_SLACK.min(site.backend.now().since(newest) / 10);
        let (survey, location) =
            (self.warehouse.survey(asked, slack), site.location.join(&self.table));
        let (names, neighbours) = survey.external_names(&location).await;
        let about_all = neighbours.doubt_about(&location);
        let doubt = |(at, file): (usize, &Object)| {
            let is_named = names.iter().any(|names| names.contains(file.key.name()));
            Some((at, is_named.then_some(Doubt::SharedLocation).or(about_all)?))
        };
        let kept = orphans.into_iter().filter_map(doubt).collect();
        Doubts { kept, notes: Vec::from_iter(neighbours.warning()) }
    }

    /// Paimon's orphan cleaner removes empty bucket and partition folders, whatever the options say.
    /// A writer creates them again with its next file.
    pub(crate) fn prunes_below(&self, folder: &Key) -> Option<Key> {
        if self.area(&folder.join("file")) != Some(Area::Bucket) {
            return None;
        }
        let mut data_folders = self.data_folders.iter().map(|name| self.table.join(name));
        data_folders.find(|top| folder.is_within(top)).or(Some(self.table.clone()))
    }

    /// `None` if `key` lies where gleaner never deletes.
    fn area(&self, key: &Key) -> Option<Area> {
        Area::of(key.below(&self.table)?, &self.data_folders)
    }

    fn is_of_a_known_kind(&self, key: &Key) -> bool {
        match (self.area(key), Name::of(key.name())) {
            (Some(Area::PerhapsBucket), _) => false,
            (_, Name::Paimons) => true,
            (Some(Area::Bucket), Name::Foreign) => {
                pattern(key.name()).is_some_and(|pattern| self.live_patterns.contains(&pattern))
            }
            _ => false,
        }
    }
}
