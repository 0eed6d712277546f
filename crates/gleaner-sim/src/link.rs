//! One process's connection to the store. It injects latency, errors, stalls and crashes.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use gleaner_store::{
    Backend, Blob, Capabilities, Clock, Copied, DeleteOutcome, Deletion, Disposal, ErrorKind,
    FileLock, Guard, History, Key, Listing, Object, Record, Records, Removal, Result, Revision,
    Stamp, StoreError, Timestamp,
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::{
    fluree::servers::UseId,
    names::{FLOOR_RECORD, LEDGER, STATE_RECORD},
    scenario::{Engine, MAX_CLOCK_SKEW},
    table_layout::{LOG, path},
    world::World,
};

/// Longer than a pass lock lasts.
const MAX_STALL: Duration = Duration::from_secs(45);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// The first or the second daemon. Unlike a client, a daemon also stalls and crashes.
    Daemon(usize),
    Client,
}

pub(crate) struct Link {
    pub(crate) world: Arc<World>,
    /// The undo period that the process was given.
    pub(crate) undo: Duration,
    role: Role,
    /// Added to the store's time, less [`MAX_CLOCK_SKEW`].
    clock_offset: Duration,
    pub(crate) crashed: CancellationToken,
    stalled_until: Mutex<Instant>,
    /// What servers have told the current plan. A pass that ends before it saves has learnt nothing.
    answers: Mutex<Vec<UseId>>,
}

impl Link {
    pub(crate) fn new(world: &Arc<World>, role: Role) -> Arc<Self> {
        Arc::new(Self {
            world: world.clone(),
            undo: world.scenario.undo[if let Role::Daemon(at) = role { at } else { 0 }],
            role,
            clock_offset: world.duration(MAX_CLOCK_SKEW * 2),
            crashed: CancellationToken::new(),
            stalled_until: Mutex::new(Instant::now()),
            answers: Mutex::default(),
        })
    }

    pub(crate) fn crash(&self) {
        self.crashed.cancel();
    }

    pub(crate) fn has_crashed(&self) -> bool {
        self.crashed.is_cancelled()
    }

    pub(crate) fn note_answer(&self, told: UseId) {
        self.answers.lock().push(told);
    }

    /// Runs when a pass saves its state. It also runs before any delete, so that gleaner cannot
    /// escape a promise by saving nothing.
    fn make_answers_binding(&self) {
        let oracle = &self.world.oracle;
        for told in std::mem::take(&mut *self.answers.lock()) {
            let visible = oracle.visible();
            oracle.servers().note_stored(told, &visible);
        }
    }

    /// Simulates one direction of a request. `risk` scales the chance that it is slow, or that the
    /// process stalls or crashes.
    pub(crate) async fn travel(&self, risk: f64) {
        let world = &self.world;
        if self.role != Role::Client && !self.has_crashed() {
            if world.fault("crash", risk / 40.0) {
                self.crash();
            } else if world.fault("stall", risk / 20.0) {
                *self.stalled_until.lock() = Instant::now() + world.duration(MAX_STALL);
            }
        }
        // Most legs take no time, which keeps a run short and loses no interleaving.
        let latency =
            if world.chance(risk / 8.0) { world.scenario.latency } else { Duration::ZERO };
        let arrival = (Instant::now() + world.duration(latency)).max(*self.stalled_until.lock());
        if arrival > Instant::now() {
            sleep_until(arrival).await;
        }
        if self.has_crashed() {
            std::future::pending::<()>().await;
        }
    }

    async fn request<T>(&self, key: &Key, call: impl Future<Output = Result<T>>) -> Result<T> {
        let delay = self.world.delay_of(key);
        if !delay.is_zero() {
            sleep(delay).await;
        }
        self.travel(1.0).await;
        self.world.recorder.trace(key);
        if self.world.fault("error", 0.3) {
            return Err(StoreError::new(ErrorKind::Unavailable, key, "refused"));
        }
        let answer = call.await;
        self.travel(1.0).await;
        answer
    }

    /// Sends a write, and may lose its reply. The caller then sees an error, or the `false` of a
    /// retry that collided with the first attempt.
    pub(crate) async fn write(
        &self,
        key: &Key,
        call: impl Future<Output = Result<bool>>,
    ) -> Result<bool> {
        let written = self.request(key, call).await?;
        match self.world.fault("lost reply", 1.0) {
            true if self.world.chance(0.5) => Ok(false),
            true => Err(StoreError::new(ErrorKind::Unavailable, key, "no reply")),
            false => Ok(written),
        }
    }

    fn check_put_back(&self, key: &Key) {
        let is_obsolete = match self.world.scenario.engine {
            Engine::Fluree => self.world.database().is_obsolete(key),
            Engine::Table(..) => self.world.table().is_obsolete(key, &self.world.store),
        };
        self.world.oracle.check_put_back(key, is_obsolete);
    }
}

/// Deletes one object at a time, so that the promises are checked between any two.
async fn land(
    world: &World,
    objects: &[Object],
    disposal: Disposal<'static>,
    deadline: Timestamp,
    undo: Duration,
) -> Vec<DeleteOutcome> {
    let mut outcomes = Vec::new();
    for object in objects {
        let was_in_place = world.has(&object.key);
        let objects = std::slice::from_ref(object);
        let one = Deletion {
            objects,
            disposal,
            guard: Guard::Off,
            deadline,
            durable: false,
            in_order: false,
        };
        #[expect(clippy::disallowed_methods, reason = "this passes on a delete of the sweep's")]
        let outcome = match world.fault("throttled", 2.0) {
            true => DeleteOutcome::Failed(StoreError::new(
                ErrorKind::Throttled,
                &object.key,
                "slow down",
            )),
            false => world.store.delete(one).await.remove(0),
        };
        if matches!(outcome, DeleteOutcome::Deleted) {
            let has_left = was_in_place && !world.has(&object.key);
            let is_removal = has_left && object.key.below(&world.home).is_none();
            let event = match is_removal {
                true if object.key.parent() == path(LOG) => "trimmed",
                true => "removed",
                false => "purged",
            };
            world.note(event, &object.key);
            world.oracle.check_delete(&object.key, is_removal, undo);
        }
        outcomes.push(outcome);
    }
    outcomes
}

impl Clock for Link {
    fn now(&self) -> Timestamp {
        self.world.store.now() + self.clock_offset - MAX_CLOCK_SKEW
    }
}

#[async_trait]
impl Backend for Link {
    fn capabilities(&self) -> Capabilities {
        Capabilities::BUCKET
    }

    async fn removal(&self) -> Result<Removal> {
        self.world.store.removal().await
    }

    async fn list(&self, folder: &Key) -> Result<Listing> {
        let listing = self.request(folder, self.world.store.list(folder)).await?;
        if ["dicts", LEDGER].contains(&folder.name()) && self.world.chance(0.3) {
            // A plan makes this listing last, so a write from now on is one that the plan has
            // missed.
            self.world.announce_hot_keys(
                listing.objects.iter().map(|object| object.key.clone()).collect(),
            );
            self.travel(8.0).await;
        }
        Ok(listing)
    }

    async fn list_folder(&self, folder: &Key) -> Result<Listing> {
        self.request(folder, self.world.store.list_folder(folder)).await
    }

    async fn stat(&self, key: &Key) -> Result<Option<Stamp>> {
        self.request(key, self.world.store.stat(key)).await
    }

    async fn read(&self, key: &Key, limit: u64) -> Result<Option<Blob>> {
        self.request(key, self.world.store.read(key, limit)).await
    }

    async fn create(&self, key: &Key, bytes: Bytes) -> Result<bool> {
        let create = async {
            let created = self.world.store.create(key, bytes).await?;
            if created {
                self.check_put_back(key);
            }
            Ok(created)
        };
        self.write(key, create).await
    }

    async fn replace(&self, key: &Key, bytes: Bytes) -> Result<()> {
        self.request(key, self.world.store.replace(key, bytes)).await
    }

    async fn histories(&self, keys: &[Key]) -> Result<Vec<History>> {
        let Some(first) = keys.first() else { return Ok(Vec::new()) };
        self.request(first, self.world.store.histories(keys)).await
    }

    async fn read_version(&self, object: &Object) -> Result<Option<Bytes>> {
        self.request(&object.key, self.world.store.read_version(object)).await
    }

    async fn copy(&self, from: &Object, to: &Key) -> Result<Copied> {
        if self.world.scenario.declines_copies && self.world.chance(0.2) {
            self.world.note("declined", &from.key);
            return Ok(Copied::Declined);
        }
        let copy = async {
            self.world.note("copy", to);
            self.world.store.copy(from, to).await
        };
        self.request(&from.key, copy).await
    }

    async fn copy_back(&self, from: &Object, to: &Key) -> Result<Copied> {
        let copy = async {
            let copied = self.world.store.copy(from, to).await?;
            match copied {
                Copied::Done if to.below(&self.world.home).is_some() => self.world.note("copy", to),
                Copied::Done => self.check_put_back(to),
                Copied::Absent | Copied::Declined => {}
            }
            Ok(copied)
        };
        self.request(&from.key, copy).await
    }

    async fn delete(
        &self,
        Deletion { objects, disposal, deadline, .. }: Deletion<'_>,
    ) -> Vec<DeleteOutcome> {
        let disposal =
            if disposal == Disposal::Marker { Disposal::Marker } else { Disposal::Destroy };
        self.world.announce_hot_keys(objects.iter().map(|object| object.key.clone()).collect());
        self.make_answers_binding();
        self.travel(60.0).await;
        self.world.recorder.trace(objects.len());
        let delete_delay = *self.world.delete_delay.lock();
        let outcomes = if delete_delay.is_some() || self.world.fault("late delete", 4.0) {
            let (world, delayed, undo) = (self.world.clone(), objects.to_vec(), self.undo);
            tokio::spawn(async move {
                let longest = if world.chance(0.5) { MAX_STALL } else { MAX_STALL / 10 };
                sleep(delete_delay.unwrap_or_else(|| world.duration(longest))).await;
                land(&world, &delayed, disposal, deadline, undo).await
            });
            let unanswered =
                |object: &Object| StoreError::new(ErrorKind::Unanswered, &object.key, "no reply");
            objects.iter().map(unanswered).map(DeleteOutcome::Failed).collect()
        } else {
            land(&self.world, objects, disposal, deadline, self.undo).await
        };
        self.travel(20.0).await;
        outcomes
    }

    async fn lock_shared(&self, _key: &Key) -> Result<Option<FileLock>> {
        Ok(None)
    }
}

#[async_trait]
impl Records for Link {
    async fn load(&self, key: &Key) -> Result<Option<Record>> {
        // No actor pauses the store. This read draws no random numbers, since that would make each
        // recorded seed another run.
        if key.name() == "pause.json" {
            return Ok(None);
        } else if key.name() == STATE_RECORD {
            // Each plan begins with this read.
            self.answers.lock().clear();
        }
        self.request(key, self.world.store.load(key)).await
    }

    async fn swap(&self, key: &Key, expected: Option<&Revision>, bytes: Bytes) -> Result<bool> {
        let swap = async {
            let swapped = self.world.store.swap(key, expected, bytes.clone()).await?;
            if swapped {
                self.world.note("record", format_args!("{} {}", key.name(), Text(&bytes)));
                if key.name() == STATE_RECORD {
                    self.make_answers_binding();
                } else if key.name() == FLOOR_RECORD {
                    self.world.oracle.check_floor(&bytes, self.undo);
                }
            }
            Ok(swapped)
        };
        self.write(key, swap).await
    }

    async fn remove(&self, key: &Key) -> Result<()> {
        self.write(key, async { self.world.store.remove(key).await.map(|()| true) }).await.map(drop)
    }

    async fn keys(&self, folder: &Key) -> Result<Vec<Key>> {
        self.request(folder, self.world.store.keys(folder)).await
    }
}

/// Bytes that are converted to text only if they are printed.
struct Text<'a>(&'a [u8]);

impl std::fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        String::from_utf8_lossy(self.0).trim_end().fmt(f)
    }
}
