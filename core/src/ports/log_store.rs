//! The store that holds the log. `sim/src/contract.rs` tests every implementation against what is said here.

use super::Snapshot;
use crate::admission::{Answer, Append, IdempotencyKey, Progress};
use crate::clock::Timestamp;
use crate::error::Result;
use crate::ids::{ConnectionNumber, Lsn, TableId};
use std::collections::BTreeMap;
use std::time::Duration;

/// The log's one row of bookkeeping.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Control {
    pub lake_id: String,
    /// Rises when every writer must look at this row again.
    pub epoch: i64,
    /// The table whose key is being declared. Its writers wait.
    pub keying: Option<TableId>,
    /// The trim floor: entries up to here may be gone.
    pub trimmed: Lsn,
    /// The lake's watermark is at least this.
    pub flushed: Lsn,
    pub last_flush_at: Option<Timestamp>,
    pub last_maintained_at: Option<Timestamp>,
}

/// A change to [`Control`] that rests on what was read from the lake, or on a lock. Both hold for one connection only.
#[derive(Clone, Copy, Debug)]
pub enum ControlChange {
    /// Raises `trimmed`, and never lowers it.
    RaiseFloor(Lsn),
    /// Raises `flushed` and notes the time, unless it is that high already.
    NoteFlush(Lsn),
    /// Moves `flushed` either way, if it still is `from`.
    ResetFlushed { from: Lsn, to: Lsn },
    /// Sets `keying`, and raises the epoch.
    SetKeying(Option<TableId>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredEntry {
    pub lsn: Lsn,
    pub written_at: Timestamp,
    pub bytes: Vec<u8>,
}

/// What is known of an entry without reading it.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub lsn: Lsn,
    pub written_at: Timestamp,
    pub age: Duration,
}

/// The answer of [`LogStore::extent`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub flushed: Lsn,
    /// Of the last entry, or the default if there is none.
    pub last: Lsn,
    /// How many entries lie above both `flushed` and the LSN that was asked for.
    pub count: u64,
}

/// The answer of [`LogStore::growth`].
#[derive(Clone, Copy, Debug)]
pub struct Growth {
    pub flushed: Lsn,
    /// Of the last entry, or the trim floor if that is higher.
    pub last: Lsn,
    /// The rows, weight and greatest age of the entries that were counted.
    pub rows: u64,
    pub bytes: u64,
    pub age: Option<Duration>,
}

/// The answer of [`LogStore::latest`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Latest {
    pub epoch: i64,
    /// The lake's newest, if the store can see it.
    pub snapshot: Option<Snapshot>,
    /// All that lie above the LSN that was asked for. `None` if they are too many, if some may have been trimmed, or if
    /// the log has not got as far as that LSN.
    pub entries: Option<Vec<StoredEntry>>,
}

/// What [`LogStore::append_alone`] reads before it appends.
#[derive(Clone, Debug, Default)]
pub struct Inquiry {
    /// The arguments of [`LogStore::latest`].
    pub after: Lsn,
    pub max_bytes: u64,
    pub producers: Vec<String>,
    pub keys: Vec<String>,
    /// A server that can ends the connection of a caller who takes longer than this to decide.
    pub patience: Duration,
}

/// The answer to an [`Inquiry`]. It lacks the producers and idempotency keys that are not stored, or have expired.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Findings {
    pub latest: Latest,
    pub producers: BTreeMap<String, Progress>,
    pub keys: BTreeMap<String, Option<Lsn>>,
}

/// A write that has been judged already. One without bytes gets no entry, and its producer and key are stored all the same.
pub type Decided = (Append, Option<IdempotencyKey>);

/// Each answer is of one moment. Ages are by the store's own clock.
pub trait LogStore: Send + Sync {
    fn connection(&self) -> ConnectionNumber;

    fn control(&self) -> Result<Control>;

    /// Returns false, having done nothing, if `connection` is gone.
    fn change_control(&self, connection: ConnectionNumber, change: ControlChange) -> Result<bool>;

    fn note_maintenance(&self) -> Result<()>;

    /// Judges each write by [`Append::refusal`], and adds those that pass, in one durable commit. If `connection` is
    /// gone, all are stale. An error of the kind `Unknown` means that the commit may have happened.
    ///
    /// LSNs may be skipped, and rival appends may commit out of their order. None is at or below [`LogStore::last_used`].
    fn append(&self, connection: ConnectionNumber, writes: Vec<Append>) -> Result<Vec<Answer>>;

    /// Waits for the appends that are under way, and keeps all others out until it returns. Meanwhile it answers the
    /// inquiry, and adds what `decide` makes of that, in order and in one durable commit. `decide` must not use the store.
    ///
    /// Returns an LSN for each write that has bytes. `None` says that nothing was added, and that another try may work.
    fn append_alone(
        &self,
        connection: ConnectionNumber,
        inquiry: &Inquiry,
        decide: &mut dyn FnMut(Findings) -> Vec<Decided>,
    ) -> Result<Option<Vec<Option<Lsn>>>>;

    /// The entries above `after` may weigh `max_bytes`.
    fn latest(&self, after: Lsn, max_bytes: u64) -> Result<Latest>;

    /// Frees the room of the idempotency keys that have expired.
    fn delete_expired_keys(&self) -> Result<()>;

    /// Returns once every LSN that was handed out before the call is committed or abandoned.
    fn barrier(&self) -> Result<()>;

    /// The highest of the last entry's LSN, `flushed` and `trimmed`.
    fn last_used(&self) -> Result<Lsn>;

    /// Makes later LSNs higher than `lsn`. Only a store whose server can be swapped under a process has to.
    fn skip_to(&self, lsn: Lsn) -> Result<()>;

    fn extent(&self, after: Lsn) -> Result<Extent>;

    /// How many entries lie above `after` and up to `until`.
    fn count(&self, after: Lsn, until: Lsn) -> Result<u64>;

    /// How many entries there are up to `lsn`, and their bytes as they are stored. It may take long.
    fn size_up_to(&self, lsn: Lsn) -> Result<(u64, u64)>;

    /// Counts the entries above `flushed`. If that still is `known_flushed`, it leaves out those up to `known_last`.
    fn growth(&self, known_flushed: Lsn, known_last: Lsn) -> Result<Growth>;

    /// The first entries above `after` and up to `until`, in order. It stops once they weigh `max_bytes`, or sooner,
    /// and gives none only if there are none.
    fn read(&self, after: Lsn, until: Lsn, max_bytes: u64) -> Result<Vec<StoredEntry>>;

    fn first_after(&self, lsn: Lsn) -> Result<Option<Header>>;

    /// The first entry up to `until` that is younger than `age`.
    fn first_younger_than(&self, age: Duration, until: Lsn) -> Result<Option<Lsn>>;

    /// Deletes the entries up to `until`, and none above the trim floor.
    fn delete_trimmed(&self, until: Lsn) -> Result<()>;

    fn producer(&self, name: &str) -> Result<Option<Progress>>;

    /// In the order of their names.
    fn producers(&self) -> Result<Vec<(String, Progress)>>;

    /// Moves a producer, or with `None` forgets it.
    fn set_producer(&self, name: &str, sequence: Option<i64>) -> Result<()>;
}
