//! One table: whether gleaner may collect it, and where its head is.

use std::sync::Arc;

use async_trait::async_trait;
use gleaner_format::{
    ExpiryOrder, Head, Kind, ReadMode, Result, Table, TableInfo, TableState, is_newest,
};
use gleaner_store::{Key, Location, Object, Stamp};
use parking_lot::Mutex;

use crate::{
    layout::{LOG, MAIN, NAME, commit_name},
    log::Log,
    orphans::is_data_file,
    places::Places,
    replays::Replays,
    settings::DEFAULTS,
    state::DeltaState,
};

/// A bucket lists so many keys in one request.
const LONG_LOG: usize = 1_000;

pub(crate) struct DeltaTable {
    replays: Arc<Replays>,
    folder: Key,
    places: Places,
    info: TableInfo,
    /// The head as it was last listed, if the log was long.
    head_of_a_long_log: Mutex<Option<LogHead>>,
    /// The last head whose protocol was found to be understood.
    collectable: Mutex<Option<LogHead>>,
}

#[derive(Clone, PartialEq, Eq)]
struct LogHead {
    version: u64,
    file: Object,
}

impl DeltaTable {
    pub(crate) fn new(replays: Arc<Replays>, name: &str, store: &Location, folder: Key) -> Self {
        let info = TableInfo {
            expiry_order: ExpiryOrder::Floor,
            is_data_file,
            ..TableInfo::in_folder(name, NAME, DEFAULTS, &folder)
        };
        let (head_of_a_long_log, collectable) = Default::default();
        let places = Places::new(store.join(&folder));
        Self { replays, folder, places, info, head_of_a_long_log, collectable }
    }

    /// Takes one request. While a long log's head stays, it takes two, and not one for each page.
    async fn head(&self) -> Result<LogHead> {
        let (backend, folder) = (&self.replays.reader.backend, self.folder.join(LOG));
        let known = self.head_of_a_long_log.lock().clone();
        if let Some(known) = known {
            // Commits are trimmed in order. So if the head is still there, its successor is not yet.
            let next = backend.stat(&folder.join(commit_name(known.version + 1))).await?;
            let is_same = |stamp: Stamp| stamp.size == known.file.stamp.size;
            if next.is_none() && backend.stat(&known.file.key).await?.is_some_and(is_same) {
                return Ok(known);
            }
        }
        let objects = backend.list_folder(&folder).await?.objects;
        let is_long = objects.len() > LONG_LOG;
        let head = LogHead::of(&Log::of(folder, objects, None)?);
        *self.head_of_a_long_log.lock() = is_long.then(|| head.clone());
        Ok(head)
    }

    async fn state(&self, mode: ReadMode) -> Result<DeltaState> {
        let log = Log::list(&*self.replays.reader.backend, &self.folder).await?;
        let shared = match self.replays.of(&log, &self.places).await {
            Err(damage) if mode == ReadMode::Salvage && damage.kind() == Kind::Inspect => {
                self.replays.anew(&log, &self.places, mode).await?
            }
            shared => shared?,
        };
        let head = LogHead::of(&log);
        let state = DeltaState::new(self.replays.clone(), log, shared, mode)?;
        *self.collectable.lock() = Some(head);
        Ok(state)
    }
}

impl LogHead {
    fn of(log: &Log) -> Self {
        Self { version: log.head().version, file: log.head().file().clone() }
    }
}

#[async_trait]
impl Table for DeltaTable {
    fn info(&self) -> &TableInfo {
        &self.info
    }

    /// Damage passes here. The plan reports it, once what can be has been put back.
    async fn ensure_collectable(&self) -> Result<()> {
        let collectable = self.collectable.lock().clone();
        if collectable.is_some() && collectable == Some(self.head().await?) {
            return Ok(());
        }
        self.state(ReadMode::Salvage).await.map(drop)
    }

    async fn heads(&self, _only: Option<&[String]>) -> Result<Vec<Head>> {
        let id = Some(self.head().await?.version.to_string());
        Ok(vec![Head { branch: MAIN.into(), id }])
    }

    /// A log is trimmed from its start. So once the next commit has been trimmed, this one has too.
    async fn are_newest(&self, heads: &[Head]) -> Result<bool> {
        let [Head { id: Some(id), .. }] = heads else { return Ok(false) };
        let Ok(version) = id.parse::<u64>() else { return Ok(false) };
        let commit = |version| self.folder.join(LOG).join(commit_name(version));
        let next = commit(version.saturating_add(1));
        is_newest(&*self.replays.reader.backend, &commit(version), &[next]).await
    }

    async fn read(&self, mode: ReadMode, _leased: &[String]) -> Result<Arc<dyn TableState>> {
        Ok(Arc::new(self.state(mode).await?))
    }
}

#[cfg(test)]
mod tests {
    use gleaner_store::memory::{Memory, Versioning};

    use super::*;
    use crate::{layout::checkpoint_name, reader::Reader};

    /// Reads the heads of the log `before`, and asks about them once it is `after`.
    async fn seem_newest(before: &[String], after: &[String]) -> bool {
        let (store, folder) = (Arc::new(Memory::new(Versioning::Off)), Key::root().join("t"));
        let key = |name: &String| folder.join(LOG).join(name);
        let replays = Arc::new(Replays::new(Reader::new(store.clone())));
        let table = DeltaTable::new(replays, "t", &"s3://b".parse().unwrap(), folder.clone());
        before.iter().for_each(|name| store.put(&key(name), "{}"));
        let heads = table.heads(None).await.unwrap();
        before.iter().for_each(|name| store.erase(&key(name)));
        after.iter().for_each(|name| store.put(&key(name), "{}"));
        table.are_newest(&heads).await.unwrap()
    }

    fn log(commits: impl IntoIterator<Item = u64>, checkpoint: Option<u64>) -> Vec<String> {
        commits.into_iter().map(commit_name).chain(checkpoint.map(checkpoint_name)).collect()
    }

    #[tokio::test]
    async fn a_checkpoint_or_a_trim_moves_no_head() {
        for after in [log(0..=2, None), log(0..=2, Some(2)), log([2], Some(2))] {
            assert!(seem_newest(&log(0..=2, None), &after).await, "{after:?}");
        }
    }

    #[tokio::test]
    async fn a_new_commit_shows_even_if_the_next_one_has_been_trimmed() {
        for after in [log(0..=3, None), log([3], Some(3)), log([9], Some(9))] {
            assert!(!seem_newest(&log(0..=2, None), &after).await, "{after:?}");
        }
    }

    #[tokio::test]
    async fn a_drop_shows_and_so_does_a_new_table_with_another_head() {
        for after in [log([], None), log([0], None), log(0..=5, None)] {
            assert!(!seem_newest(&log(0..=2, None), &after).await, "{after:?}");
        }
    }

    #[tokio::test]
    async fn a_head_that_has_only_a_checkpoint_is_left_to_a_listing() {
        assert!(!seem_newest(&log([], Some(2)), &log([], Some(2))).await);
    }
}
