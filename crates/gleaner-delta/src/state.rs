//! A table as of one listing of its log.

use std::{collections::HashSet, sync::Arc};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, future::ready, stream};
use gleaner_format::{
    Branch, Check, Error, GcRoot, History, Kind, Limits, Manifest, Needs, Node, Objects, OwnLimits,
    Position, READS_AT_ONCE, ReadMode, References, Result, Succession, TableState, Version,
    VersionId,
};
use gleaner_store::{Key, Object, Timestamp};

use crate::{
    action::Actions,
    checkpoint::Wanted,
    cuts::cuts,
    features,
    files::Need,
    folders::DataFolders,
    group::{Group, Referrer},
    late::LateFiles,
    layout::{MAIN, checkpoint_name},
    log::Log,
    orphans::Sorter,
    places::Places,
    reader::Reader,
    replay::Replay,
    replays::{Replays, Shared},
    settings::{LOG_CLEANUP, LOG_RETENTION, Settings},
    trim::Trim,
};

const PARQUET_MAGIC: &[u8] = b"PAR1";
/// A file whose footer is encrypted ends with this.
const ENCRYPTED_PARQUET_MAGIC: &[u8] = b"PARE";

pub(crate) struct DeltaState {
    replays: Arc<Replays>,
    folder: Key,
    places: Places,
    log: Log,
    shared: Arc<Shared>,
    /// The head's position among the replay's steps.
    head: usize,
    settings: Settings,
    trim: Trim,
}

impl DeltaState {
    /// `shared` must have played all of `log`.
    pub(crate) fn new(
        replays: Arc<Replays>,
        log: Log,
        shared: Arc<Shared>,
        mode: ReadMode,
    ) -> Result<Self> {
        let replay = shared.replay.read();
        let head = replay.step_of(log.head().version).unwrap_or_default();
        let step = &replay.steps[head];
        // A table that a catalog manages can seem damaged, so that is looked for first.
        step.protocol.iter().try_for_each(|protocol| features::check(protocol, &log.folder))?;
        mode.or_skip(log.check_head_opens())?;
        let settings =
            mode.or_skip(match step.protocol.as_ref().zip(step.properties.as_ref()) {
                Some((protocol, properties)) => Settings::of(protocol, properties, &log.folder),
                None => {
                    Err(Error::corrupt(&log.folder, "lacks the table's protocol or its metadata"))
                }
            })?;
        let time_of = |version| replay.step_of(version).map(|at| replay.steps[at].time);
        let now = replays.reader.backend.now();
        let trim = Trim::of(&log, &settings, step.converted.is_some(), now, time_of);
        let (folder, places) = (log.folder.parent(), replay.files.places.clone());
        drop(replay);
        Ok(Self { replays, folder, places, log, shared, head, settings, trim })
    }

    fn reader(&self) -> &Reader {
        &self.replays.reader
    }

    /// Oldest first. The first may be one that only the tombstones of the first checkpoint show.
    fn versions(&self, replay: &Replay) -> Vec<Version> {
        let steps = &replay.steps[..=self.head];
        let superseded = |successor: &Object, at: Timestamp| {
            let written = successor.stamp.modified;
            let succession = Succession { at, written, published_by: Some(written) };
            // A VACUUM leaves versions without their files, and that is no damage.
            Position::Superseded { succession, chained: false }
        };
        let mut versions = Vec::new();
        if let Some(number) =
            steps[0].version.checked_sub(1).filter(|_| !steps[0].removed.is_empty())
        {
            let at = steps[0].last_deletion.map_or(steps[0].time, |at| at.min(steps[0].time));
            let position = superseded(&steps[0].file, at);
            versions.push(Version::new(
                VersionId::new(MAIN, number),
                Vec::new(),
                position,
                steps.len(),
            ));
        }
        for (at, step) in steps.iter().enumerate() {
            let position =
                steps.get(at + 1).map_or(Position::Head, |next| superseded(&next.file, next.time));
            let (id, files) = (VersionId::new(MAIN, step.version), vec![step.file.clone()]);
            versions.push(Version::new(id, files, position, self.head - at));
        }
        versions
    }

    fn roots(&self) -> Vec<GcRoot> {
        let (head, retained) = (self.log.head().file(), self.trim.retained.len());
        let why = match self.settings.log_retention {
            Some(_) => format!("the part of the log that {LOG_RETENTION} or its checkpoints keep"),
            None => format!("the log, since {LOG_CLEANUP} is false"),
        };
        let id = format!("log:{retained}:{}:{}", head.key.name(), head.stamp.tag);
        let staged = self.log.staged.iter().map(|file| {
            GcRoot::new(
                file.key.as_str(),
                format!("{}, a commit that may yet be published", file.key),
            )
        });
        std::iter::once(GcRoot::new(id, why)).chain(staged).collect()
    }

    /// What the version references and no later one does.
    fn of_version(&self, version: u64) -> References {
        let replay = self.shared.replay.read();
        let next = replay.steps.partition_point(|step| step.version <= version);
        let groups: Vec<_> = match next > self.head {
            true => Group::live(&replay, self.head).collect(),
            false => Group::removed(&replay, next).collect(),
        };
        let mut referrer = Referrer::new(&self.folder, &self.places);
        let segment = self.trim.ending_with(version).into_iter();
        segment.flat_map(|segment| &segment.files).for_each(|key| referrer.add_log_file(key));
        let opens = self.log.entry(version).is_some_and(|entry| entry.opens);
        let checkpoint = (!opens).then(|| self.log.folder.join(checkpoint_name(version)));
        let manifests = groups.iter().map(|group| group.as_manifest(self.shared.id)).collect();
        let mut files = groups.into_iter().flat_map(|group| group.numbers(&replay, self.head));
        References {
            objects: referrer.references,
            manifests,
            as_of: next.checked_sub(1).map(|at| replay.steps[at].time),
            hides_rows: files.any(|number| !replay.files.get(number).vector.is_empty()),
            missing_manifests: Vec::from_iter(checkpoint),
            ..References::default()
        }
    }

    fn of_group(&self, manifest: &Manifest) -> Result<References> {
        let group = Group::of(manifest, self.shared.id).ok_or(Error::Outdated)?;
        let (replay, mut referrer) =
            (self.shared.replay.read(), Referrer::new(&self.folder, &self.places));
        for file in group.numbers(&replay, self.head).into_iter().map(|at| replay.files.get(at)) {
            referrer.add(&file.path(), file.vector, file.size, file.need);
        }
        Ok(References { objects: referrer.references, ..References::default() })
    }

    async fn of_root(&self, root: &GcRoot) -> Result<References> {
        let mut referrer = Referrer::new(&self.folder, &self.places);
        if let Some(staged) = self.log.staged.iter().find(|file| file.key.as_str() == root.id) {
            let mut add = |actions: Actions| {
                for file in actions.adds.iter().chain(&actions.changes) {
                    referrer.add(&file.path, &file.vector, None, Need::Optional);
                }
            };
            self.reader().lines(staged, &mut add).await?;
        } else {
            let sidecars = self.sidecars_in_use().await?;
            self.trim.retained.iter().chain(&sidecars).for_each(|key| referrer.add_log_file(key));
        }
        Ok(References { objects: referrer.references, ..References::default() })
    }

    /// Those of every checkpoint that is there. So a sidecar goes in the pass after its last checkpoint.
    async fn sidecars_in_use(&self) -> Result<HashSet<Key>> {
        if self.log.sidecars.is_empty() {
            return Ok(HashSet::new());
        }
        let parts: Vec<_> =
            self.log.entries.iter().flat_map(|entry| &entry.checkpoints).flatten().collect();
        let named = stream::iter(0..parts.len()).map(|at| self.reader().sidecars(parts[at]));
        let add = |mut all: HashSet<Key>, keys: Arc<[Key]>| {
            all.extend(keys.iter().cloned());
            ready(Ok(all))
        };
        match named.buffer_unordered(READS_AT_ONCE).try_fold(HashSet::new(), add).await {
            // A checkpoint that cannot be read may name any.
            Err(error) if error.kind() == Kind::Inspect => {
                Ok(self.log.sidecars.iter().map(|sidecar| sidecar.key.clone()).collect())
            }
            named => named,
        }
    }

    /// Fails unless every checkpoint of `version` can be read and agrees with the commits, since a
    /// reader may pick any.
    async fn check_checkpoints(&self, version: u64) -> Result<()> {
        for parts in self.log.entry(version).map_or(&[][..], |entry| &entry.checkpoints) {
            let (shared, checkpoint) = (&self.shared, (version, &parts[..]));
            if !self.replays.agrees_with_checkpoint(shared, checkpoint, Wanted::AllChecked).await? {
                let remedy = "Have the engine write the checkpoint again from the commits";
                return Err(Error::damaged(
                    &parts[0].key,
                    "has other files than the commits do",
                    remedy,
                ));
            }
        }
        Ok(())
    }

    async fn check_contents(&self, Object { key, stamp, .. }: &Object) -> Result<()> {
        if !key.name().ends_with(".parquet") {
            return Ok(());
        }
        let last = stamp.size.saturating_sub(PARQUET_MAGIC.len() as u64)..stamp.size;
        let is_whole = !last.is_empty()
            && (self.reader().backend.read_range(key, last).await?).is_none_or(|end| {
                [PARQUET_MAGIC, ENCRYPTED_PARQUET_MAGIC].contains(&&end.bytes[..])
            });
        is_whole
            .then_some(())
            .ok_or_else(|| Error::corrupt(key, "does not end as a Parquet file does"))
    }
}

#[async_trait]
impl TableState for DeltaState {
    async fn history(&self) -> Result<History> {
        let head = self.log.head();
        let table = Limits { min_age: self.settings.file_retention, ..Limits::default() };
        let written = Some(head.file().stamp.modified);
        let main = Branch {
            name: MAIN.into(),
            head: Some(head.version.to_string()),
            source: None,
            recorded: written,
            published: written,
            limits: OwnLimits { table, ..OwnLimits::default() },
        };
        let versions = self.versions(&self.shared.replay.read());
        Ok(History { branches: vec![main], versions, roots: self.roots(), ..History::default() })
    }

    /// Nothing points at an old version. A RESTORE names its files again in a new one.
    async fn needs(&self, hidden: &[VersionId]) -> Result<Needs> {
        let head = self.log.head().version;
        Ok(Needs::of(
            hidden,
            |_| false,
            |version| version.id.parse().is_ok_and(|id: u64| id > head),
        ))
    }

    async fn references(&self, node: Node<'_>) -> Result<References> {
        match node {
            Node::Version(Version { id, .. }) | Node::Hidden { id, .. } => {
                Ok(self.of_version(id.id.parse().map_err(|_| Error::Outdated)?))
            }
            Node::Manifest(manifest) => self.of_group(manifest),
            Node::Root(root) => self.of_root(root).await,
        }
    }

    async fn list(&self, _with_trash: &[Key]) -> Result<Objects> {
        let mut sorter = {
            let replay = self.shared.replay.read();
            let late = LateFiles::after(&replay.steps[self.head]);
            Sorter::new(&self.folder, &self.log, DataFolders::of(&replay), late)
        };
        let backend = &self.reader().backend;
        let cuts = match backend.capabilities().charges_for_requests {
            true => cuts(&self.shared.replay.read(), self.head, &self.folder),
            false => Vec::new(),
        };
        let mut pieces = backend.scan_in_ranges(self.folder.clone(), cuts);
        while let Some(objects) = pieces.try_next().await? {
            sorter.take(objects);
        }
        let mut objects = sorter.finish(&self.shared.replay.read().files);
        objects.notes.extend(self.trim.warning.map(Into::into));
        Ok(Objects {
            old_log: self.trim.old.iter().flat_map(|segment| segment.files.clone()).collect(),
            orphan_age: self.settings.file_retention,
            ..objects
        })
    }

    async fn objection_to_trim(&self, last: &Key) -> Result<Option<String>> {
        let Some(segment) = self.trim.holding(last) else {
            return Ok(Some(format!("the log stays, since {last} is not old enough")));
        };
        match self.check_checkpoints(segment.end).await {
            Err(damage) if damage.kind() == Kind::Inspect => Ok(Some(format!(
                "the log stays, since version {} would no longer open: {damage}",
                segment.end
            ))),
            checked => checked.map(|()| None),
        }
    }

    fn successor_in_log(&self, key: &Key) -> Option<Key> {
        if key.folder() != self.log.folder.as_str() {
            return None;
        }
        // What is in no segment is a checksum whose subject has gone before.
        let cut = self.trim.holding(key).and_then(|segment| self.log.entry(segment.end));
        Some(cut.unwrap_or(&self.log.entries[0]).file().key.clone())
    }

    async fn verify(&self, check: Check<'_>) -> Result<Vec<String>> {
        match check {
            Check::Metadata { kept, .. } => {
                let number = |node: &Node<'_>| match node {
                    Node::Version(version) => version.id.id.parse::<u64>().ok(),
                    _ => None,
                };
                let oldest = kept.iter().filter_map(number).min().unwrap_or_default();
                let all: Vec<_> = self.log.checkpointed().map(|entry| entry.version).collect();
                let first_in_use =
                    all.partition_point(|version| *version <= oldest).saturating_sub(1);
                let mut findings = Vec::new();
                for version in &all[first_in_use..] {
                    match self.check_checkpoints(*version).await {
                        Err(damage) if damage.kind() == Kind::Inspect => {
                            findings.push(damage.to_string())
                        }
                        checked => checked?,
                    }
                }
                Ok(findings)
            }
            Check::Missing { .. } => Ok(Vec::new()),
            Check::Contents(object) => self.check_contents(object).await.map(|()| Vec::new()),
        }
    }
}
