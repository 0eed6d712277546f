//! The checks, and the order in which a table goes through them.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use futures::{StreamExt, future::ready, stream};
use gleaner_format::{Catalog, Error, Hiding, Kind, ReadMode, Result, duration};
use gleaner_store::{Copied, Disposal, Key, Object, Removal};
use tokio_util::sync::CancellationToken;

use super::{
    finding::{Check, Finding, Verdict},
    scratch::Scratch,
};
use crate::{collector::Collector, gate::probe, records::location::Access, trash::sweep};

const TABLES_AT_ONCE: usize = 16;
/// A bucket's clock and its dates each have whole seconds.
const MAX_CLOCK_ERROR: Duration = Duration::from_secs(5);
const DECLINED: &str = "a copy would get another encryption key or storage class, so removed \
                        objects stay in place until their purge";

/// Answers with the findings of all `tables`, which are of one store. Once `cancel` has fired no
/// table begins, and those that have begun still clear their objects away.
pub async fn examine(tables: &[Collector], cancel: &CancellationToken) -> Vec<Finding> {
    let has_tried_expiry = AtomicBool::new(false);
    let examine = |table| Box::pin(Examination::new(table).run(&has_tried_expiry, cancel));
    let begun = stream::iter(tables).take_while(|_| ready(!cancel.is_cancelled()));
    let findings = begun.map(examine).buffered(TABLES_AT_ONCE).concat().await;
    // Tables may share the folder above their homes, so none goes until all are done.
    for table in tables {
        let home = &table.info().home;
        let top = home.table_folder.clone().unwrap_or_else(Key::root);
        // An empty folder harms nothing.
        let _ = table.backend().prune_folders(vec![home.folder.clone()], &top).await;
    }
    findings
}

/// What the checks need to know of a table.
#[derive(Default)]
struct Sample {
    /// The file of a current version. It is read and copied, and never changed.
    file: Option<Object>,
    catalog: Option<Catalog>,
}

struct Examination<'a> {
    table: &'a Collector,
    scratch: Scratch<'a>,
    findings: Vec<Finding>,
}

impl<'a> Examination<'a> {
    fn new(table: &'a Collector) -> Self {
        Self { table, scratch: Scratch::new(table), findings: Vec::new() }
    }

    async fn run(
        mut self,
        has_tried_expiry: &AtomicBool,
        cancel: &CancellationToken,
    ) -> Vec<Finding> {
        // A write in the home of a table that has been dropped would bring its folder back.
        if let Err(error) = self.table.table.ensure_collectable().await {
            match error.kind() {
                Kind::Skip => self.note(Check::Read, Verdict::Skipped(error.to_string())),
                _ => self.note(Check::Read, Verdict::Fails(error)),
            };
            return self.findings;
        }
        let sample = read(self.table).await;
        self.note(Check::Read, sample.as_ref().map(drop).map_err(Error::clone));
        let Sample { file, catalog } = sample.unwrap_or_default();
        self.note(Check::List, list(self.table).await);
        self.note(Check::ConditionalWrite, write_conditionally(self.table).await);
        Box::pin(self.try_objects(file, has_tried_expiry)).await;
        if let Some(catalog) = catalog {
            let verdict = match catalog.committer.try_commit(cancel).await {
                Ok(false) => Verdict::Skipped("a commit is a new file in the table".into()),
                tried => tried.map(drop).into(),
            };
            self.note(Check::Commit, verdict);
        }
        self.scratch.clear().await;
        self.findings
    }

    /// The checks that need an object of the doctor's own.
    async fn try_objects(&mut self, file: Option<Object>, has_tried_expiry: &AtomicBool) {
        let (backend, before) = (self.table.backend(), self.table.now());
        let object = match self.scratch.write().await {
            Ok(object) => object,
            Err(error) => {
                self.note(Check::Write, Verdict::Fails(error));
                for check in [Check::Clock, Check::Versioning, Check::Copy, Check::Delete] {
                    self.note(check, Verdict::Skipped("nothing could be written".into()));
                }
                return;
            }
        };
        self.note(Check::Write, Ok(()));
        let written = object.stamp.modified;
        self.note(
            Check::Clock,
            check_clock(before.since(written), written.since(self.table.now())),
        );

        let removal = async {
            backend.check_removal(&object.key).await?;
            self.table.removal().await
        };
        let removal = match removal.await {
            Ok(removal) => removal,
            Err(error) => {
                self.note(Check::Versioning, Verdict::Fails(error));
                for check in [Check::Copy, Check::Delete] {
                    self.note(check, Verdict::Skipped("it depends on the versioning".into()));
                }
                return;
            }
        };
        self.note(Check::Versioning, Verdict::Works(Some(describe(removal))));
        let copied = self.copy(removal, file.as_ref().unwrap_or(&object)).await;
        self.note(Check::Copy, copied.unwrap_or_else(Verdict::Fails));
        let deleted = self.delete(removal, object, file).await;
        if !self.note(Check::Delete, deleted) {
            return;
        }
        if removal == Removal::Marker {
            let put_back = self.put_back().await;
            self.note(Check::PutBack, put_back);
        }
        // Only a store that takes a timely delete proves anything by refusing a late one.
        if !backend.capabilities().deletes_end_with_the_process
            && !has_tried_expiry.swap(true, Ordering::Relaxed)
        {
            let verdict = self.delete_late().await.into();
            self.findings.push(Finding { check: Check::ExpiringDelete, ledger: None, verdict });
        }
    }

    /// What fills the trash, or brings an object back from it.
    async fn copy(&mut self, removal: Removal, source: &Object) -> Result<Verdict> {
        let (backend, target) = (self.table.backend(), self.scratch.key());
        let copied = match removal {
            Removal::Copy => backend.copy(source, &target).await?,
            Removal::Marker => backend.copy_back(source, &target).await?,
            Removal::Rename => {
                let has_moved = backend.rename(&self.scratch.write().await?.key, &target).await?;
                if has_moved { Copied::Done } else { Copied::Absent }
            }
        };
        match copied {
            Copied::Done => Ok(Verdict::Works(None)),
            Copied::Declined => Ok(Verdict::Works(Some(DECLINED))),
            Copied::Absent => Err(Error::busy("the object went before it could be copied")),
        }
    }

    async fn delete(&self, removal: Removal, object: Object, file: Option<Object>) -> Result<()> {
        let (store, key) = (&*self.table.store, object.key.clone());
        let marked = match removal {
            Removal::Marker => sweep::delete_scratch(store, &object, Disposal::Marker).await,
            Removal::Copy | Removal::Rename => Ok(()),
        };
        self.scratch.purge(object).await.and(marked)?;
        if store.backend().stat(&key).await?.is_some() {
            let cause = "the store still shows an object that it has deleted";
            return Err(Error::usage(cause, "Reach it directly, and not through a cache"));
        }
        // A policy may treat the table's own folders otherwise than its home.
        sweep::probe(store, Vec::from_iter(file)).await
    }

    /// Hides an object by a marker, and brings it back as a pass does a version's file.
    async fn put_back(&mut self) -> Result<()> {
        let (object, backend) = (self.scratch.write().await?, self.table.backend());
        let put_back = async {
            sweep::delete_scratch(&self.table.store, &object, Disposal::Marker).await?;
            match backend.read_version(&object).await? {
                Some(bytes) if backend.create(&object.key, bytes.clone()).await? => Ok(()),
                _ => Err(Error::usage(
                    "the store does not read a version under a delete marker, or refuses \
                     If-None-Match there, so a hidden version could not come back",
                    "Use a bucket without versioning, where the trash is a copy",
                )),
            }
        };
        let put_back = put_back.await;
        put_back.and(self.scratch.purge(object).await)
    }

    async fn delete_late(&mut self) -> Result<()> {
        let object = self.scratch.write().await?;
        sweep::delete_scratch_late(&self.table.store, &object).await?;
        self.table.backend().stat(&object.key).await?.map(drop).ok_or_else(|| {
            Error::usage(
                "the store carried out a delete whose signature had expired, so a process that \
                 stalls could delete after its window",
                "Have the store, and any proxy before it, check the dates of signatures",
            )
        })
    }

    /// Answers whether the check passed.
    fn note(&mut self, check: Check, verdict: impl Into<Verdict>) -> bool {
        let (ledger, verdict) = (Some(self.table.name.clone()), verdict.into());
        let works = matches!(verdict, Verdict::Works(_));
        self.findings.push(Finding { check, ledger, verdict });
        works
    }
}

async fn read(table: &Collector) -> Result<Sample> {
    table.gate.read().await?;
    let history = table.table.read(ReadMode::Strict, &[]).await?.history().await?;
    let catalog = match history.hiding {
        Hiding::Commit(catalog) => Some(catalog),
        Hiding::Files => None,
    };
    let with_files = history.versions.iter().filter(|version| !version.files.is_empty());
    let newest = with_files.min_by_key(|version| version.rank).map(|version| &version.files[0].key);
    let file = match catalog.as_ref().map(|catalog| &catalog.metadata_file).or(newest) {
        Some(key) => table.backend().stat(key).await?.map(|stamp| Object::new(key.clone(), stamp)),
        None => None,
    };
    Ok(Sample { file, catalog })
}

/// A table's own folders may hold millions of objects, so only the top of each is listed.
async fn list(table: &Collector) -> Result<()> {
    for folder in &table.info().folders {
        table.backend().list_folder(folder).await?;
    }
    // Where the bucket keeps versions, this lists those.
    table.backend().list(&table.info().home.folder.join("doctor")).await?;
    Ok(())
}

/// Tries the place of the gate, and that of the other records if it is another.
async fn write_conditionally(table: &Collector) -> Result<()> {
    let name = format!("{}{}", sweep::SCRATCH_PREFIX, table.new_id());
    // Access to write would leave a marker, which binds other processes to these flags.
    let mut places = vec![table.records.beside_gate(&name, Access::Read).await?];
    if table.store.storage.gate.is_some() && table.store.storage.state.is_some() {
        places.push(table.records.state(&name, Access::Read).await?);
    }
    for record in places {
        let honoured = probe::check_conditions(&record).await;
        honoured.and(record.remove().await)?;
    }
    Ok(())
}

/// The store dated a new object `early` before it was written, or `late` after, by the clock that
/// gleaner judges ages by.
fn check_clock(early: Duration, late: Duration) -> Result<()> {
    let (error, direction) = if early > late { (early, "past") } else { (late, "future") };
    if error <= MAX_CLOCK_ERROR {
        return Ok(());
    }
    let error = duration::show(Duration::from_secs(error.as_secs()));
    Err(Error::usage(
        format!("a new object was dated {error} in the {direction}, so ages would be misjudged"),
        "Set the clocks of this machine, the store, and any proxy between them",
    ))
}

fn describe(removal: Removal) -> &'static str {
    match removal {
        Removal::Rename => "none: files are renamed into the trash",
        Removal::Marker => "on: a delete marker removes an object",
        Removal::Copy => "not in use: objects are copied into the trash",
    }
}
