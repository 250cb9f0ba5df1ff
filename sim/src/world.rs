//! Everything that exists in one run: the server, the data files, the processes, and the commits that are on their way.

use crate::faults::Fault;
use crate::scheduler;
use crate::server::{Changes, Counts, Row, Server};
use lakefront_core::admission::{IdempotencyKey, Progress, Sequence};
use lakefront_core::clock::{Timestamp, micros};
use lakefront_core::ids::{ConnectionNumber, Lsn, SnapshotId, TableId};
use lakefront_core::ports::{Lock, Mode, Rivals, StoredEntry};
use parking_lot::{Mutex, MutexGuard};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// A part of the protocol that a run can do without, to show that the invariants notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Guardrail {
    /// Of two flushes from one watermark, only one commits.
    WatermarkFence,
    /// A reader waits for the appends that are on their way.
    GapBarrier,
    /// No LSN is handed out that was used before.
    LsnGuard,
    /// The floor rises before a trim deletes.
    TrimFloor,
    /// An append is refused if the schema or the epoch has moved on.
    SchemaFence,
    /// A commit's files are backed up first.
    Backups,
    /// Expiry spares the snapshots that an open commit needs.
    BaseLock,
    /// A commit gives way if one of its tables has been altered.
    AlterCheck,
    /// Other appends wait while a write is decided.
    AppendLock,
    /// A decision or a read takes in the entries that have come since the cache last looked.
    CatchUp,
    /// The cache drops a table that plain SQL has changed.
    PlainSqlCheck,
    /// A repeat is known by its idempotency key.
    IdempotencyKeys,
}

#[derive(Default)]
pub struct Process {
    pub is_dead: bool,
    pub frozen_until: Duration,
    /// How far its time of day is off.
    pub skew: i64,
    /// Of its connection to the log, which it may have lost.
    pub connection: ConnectionNumber,
    pub is_connected: bool,
    /// How often it has lost its connections.
    pub breaks: u64,
    /// The last LSN that it was told of a write of its own, and the world's `rewinds` then.
    pub last_written: (Lsn, u64),
}

/// What the server is still working on. It finishes whether or not the client waits.
pub enum InFlight {
    Append(Vec<NewEntry>),
    /// One whose client has given up.
    Commit(LakeCommit),
}

pub struct NewEntry {
    /// Without bytes, only its producer and its key are stored.
    pub entry: StoredEntry,
    pub counts: Counts,
    pub sequence: Option<Sequence>,
    pub key: Option<IdempotencyKey>,
}

/// What was so when a call began.
#[derive(Clone, Copy)]
pub struct Start {
    pub rewinds: u64,
    pub snapshot: SnapshotId,
    pub acknowledged: Lsn,
}

pub struct LakeCommit {
    /// The newest snapshot when its transaction began.
    pub base: SnapshotId,
    pub rivals: Rivals,
    pub changes: Changes,
}

pub struct World {
    pub rng: fastrand::Rng,
    pub without: Option<Guardrail>,
    /// A file catalog, in place of Postgres. Its log commits in order, and cannot see the schema.
    pub is_on_file: bool,
    pub server: Server,
    pub standby: Option<Server>,
    pub server_skew: i64,
    pub down_until: Duration,
    /// How often the server, or its sequence, has moved backwards.
    pub rewinds: u64,
    /// By when they finish, and a number that tells them apart.
    pub in_flight: BTreeMap<(Duration, u64), InFlight>,
    /// By a number, with the holder's process.
    pub locks: BTreeMap<u64, (usize, Lock, Mode)>,
    /// The process that keeps other appends out, and when the server will end its connection for taking too long.
    pub deciding: Option<(usize, Duration)>,
    /// The data files, and whether each is synced.
    pub files: BTreeMap<String, bool>,
    /// The backups among them, by owner and path.
    pub copies: BTreeSet<(String, String)>,
    pub processes: Vec<Process>,
    /// No flush of this table succeeds.
    pub broken_table: Option<TableId>,
    /// A flush fails that works on more bytes than this at a time.
    pub memory: Option<u64>,
    /// Plain SQL deletes from this table whenever a flush writes to it.
    pub busy_table: Option<TableId>,
    /// The kinds that strike in this run. It is emptied when they stop.
    pub faults: Vec<Fault>,
    pub struck: BTreeMap<Fault, u64>,
    /// The highest end of the log that any reader was told, and the highest LSN of any write that has returned.
    pub settled: Lsn,
    pub acknowledged: Lsn,
    /// By write, for those with a condition.
    pub starts: BTreeMap<i64, Start>,
    /// The writes whose callers were told that nothing was written.
    pub refused: BTreeSet<i64>,
    /// They are of the log and the lake together, so a test of the log's store alone goes without.
    pub has_invariants: bool,
    pub violation: Option<String>,
    pub is_traced: bool,
    counter: u64,
}

#[derive(Clone)]
pub struct Shared(Arc<Mutex<World>>);

impl Shared {
    pub fn new(seed: u64, without: Option<Guardrail>) -> Self {
        Self(Arc::new(Mutex::new(World {
            rng: fastrand::Rng::with_seed(seed),
            without,
            is_on_file: false,
            server: Server::new(),
            standby: None,
            server_skew: 0,
            down_until: Duration::ZERO,
            rewinds: 0,
            in_flight: BTreeMap::new(),
            locks: BTreeMap::new(),
            deciding: None,
            starts: BTreeMap::new(),
            files: BTreeMap::new(),
            processes: Vec::new(),
            broken_table: None,
            memory: None,
            busy_table: None,
            copies: BTreeSet::new(),
            faults: Vec::new(),
            struck: BTreeMap::new(),
            settled: Lsn::default(),
            acknowledged: Lsn::default(),
            refused: BTreeSet::new(),
            has_invariants: true,
            violation: None,
            is_traced: false,
            counter: 0,
        })))
    }

    /// The world as it is by now. Never sleep while holding it.
    pub fn lock(&self) -> MutexGuard<'_, World> {
        let mut world = self.0.lock();
        while let Some(next) = world.in_flight.first_entry().filter(|next| next.key().0 <= scheduler::now()) {
            match next.remove() {
                InFlight::Append(entries) => entries.into_iter().for_each(|new| world.commit_entry(new)),
                InFlight::Commit(commit) => _ = world.commit_to_lake(commit),
            }
        }
        if let Some((process, _)) = world.deciding.filter(|(_, end)| *end <= scheduler::now()) {
            world.disconnect(process);
        }
        world
    }
}

/// The time of day at which every run begins.
const START: Timestamp = 1_800_000_000_000_000;

pub fn true_time() -> Timestamp {
    START + micros(scheduler::now())
}

impl World {
    pub fn has(&self, guardrail: Guardrail) -> bool {
        self.without != Some(guardrail)
    }

    pub fn start(&self) -> Start {
        Start { rewinds: self.rewinds, snapshot: self.server.newest.id, acknowledged: self.acknowledged }
    }

    pub fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    /// Up to `millis`, and mostly far less.
    pub fn some_time(&mut self, millis: u64) -> Duration {
        let most = (millis * 1000) >> self.rng.u32(..6);
        Duration::from_micros(self.rng.u64(1..=most))
    }

    pub fn server_time(&self) -> Timestamp {
        true_time() + self.server_skew
    }

    pub fn age(&self, time: Timestamp) -> Duration {
        Duration::from_micros((self.server_time() - time).max(0) as u64)
    }

    pub fn trace(&self, event: impl FnOnce() -> String) {
        if self.is_traced {
            println!("{:>12.6} {}", scheduler::now().as_secs_f64(), event());
        }
    }

    /// The server releases its locks, and rolls its open transactions back.
    pub fn disconnect(&mut self, process: usize) {
        self.processes[process].is_connected = false;
        self.processes[process].breaks += 1;
        self.locks.retain(|_, (holder, ..)| *holder != process);
        self.deciding.take_if(|(holder, _)| *holder == process);
    }

    /// Its requests fail from now on, so its tasks soon end.
    pub fn kill(&mut self, process: usize) {
        self.disconnect(process);
        self.processes[process].is_dead = true;
    }

    fn commit_entry(&mut self, NewEntry { entry, counts, sequence, key }: NewEntry) {
        let (lsn, rows) = (Some(entry.lsn).filter(|_| !entry.bytes.is_empty()), Row::from_bytes(&entry.bytes));
        self.trace(|| format!("entry {lsn:?} commits: {rows:?}"));
        self.check_no_repeat(sequence.as_ref(), key.as_ref());
        self.server.producers.extend(sequence.map(|new| (new.producer, Progress { sequence: new.last, lsn })));
        self.server.keys.extend(key.map(|key| (key.name, (lsn, entry.written_at + micros(key.retention)))));
        if let Some(lsn) = lsn {
            self.check_new_entry(lsn, &rows);
            self.server.truth.insert(lsn, rows.into());
            self.server.wal.insert(lsn, Arc::new((entry, counts)));
        }
    }

    /// Returns false at a conflict. Like DuckLake, it sees only the rivals whose snapshots have not expired.
    pub fn commit_to_lake(&mut self, LakeCommit { base, rivals, changes }: LakeCommit) -> bool {
        let is_fenced = changes.watermark.is_some() && self.has(Guardrail::WatermarkFence);
        let mut others = self.server.snapshots.range(base + 1..).map(|(_, other)| &other.changes);
        let has_conflict = rivals == Rivals::Refused && self.server.snapshots.contains_key(&(base + 1))
            || others.any(|other| {
                let is_altered = changes.rows.iter().any(|row| Some(row.table) == other.reshapes);
                is_fenced && other.watermark.is_some()
                    || other.is_ddl && changes.is_ddl
                    || is_altered && self.has(Guardrail::AlterCheck)
            });
        if !has_conflict {
            self.trace(|| format!("snapshot {} commits: {changes:?}", self.server.newest.id + 1));
            self.check_new_snapshot(&changes);
            self.server.add_snapshot(changes, self.server_time());
        }
        !has_conflict
    }
}
