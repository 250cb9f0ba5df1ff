//! The lake: a row of snapshots, to which anyone may commit, with or without lakefront.

use super::{DataFiles, Guard, NewFile};
use crate::clock::Timestamp;
use crate::entry::{Entry, Layouts, Resolved, Step};
use crate::error::{Error, Result};
use crate::ids::{History, Lsn, SnapshotId, TableId};
use crate::watermark::Watermark;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub id: SnapshotId,
    pub schema_version: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Newest {
    pub snapshot: Snapshot,
    /// Given only by a lake that can move backwards while it is open, and then uses ids again. It tells those apart.
    pub made_at: Option<Timestamp>,
}

/// The lake at one snapshot.
pub struct Position<S> {
    pub history: History,
    pub snapshot: Snapshot,
    pub schema: Arc<S>,
    pub watermark: Watermark,
}

impl<S> Clone for Position<S> {
    fn clone(&self) -> Self {
        Self { schema: self.schema.clone(), watermark: self.watermark.clone(), ..*self }
    }
}

/// The size and time of a catalog's file and of its journal. Every commit changes them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp(pub [Option<(u64, Timestamp)>; 2]);

impl Stamp {
    /// A commit reaches the file before it can be read, and file times are coarse. So a stamp vouches for what is read
    /// only once it is this old.
    pub const SETTLES_IN: Duration = Duration::from_millis(250);
}

/// A commit that is to be made.
pub struct Commit<'a, S> {
    /// What the work was planned on. The outcome is a conflict if one of `tables` or `watched` has been altered since.
    /// If there are none, it is so after any change of the schema.
    pub position: &'a Position<S>,
    pub message: &'a str,
    /// The users' tables that it writes to.
    pub tables: &'a [TableId],
    /// Those of them whose sort order is not to be applied.
    pub unsorted: &'a [TableId],
    /// Other tables whose columns the work rests on.
    pub watched: &'a [TableId],
    /// Where the watermark moves to. Of two commits that give one, from the same position, only one succeeds.
    pub watermark: Option<&'a Watermark>,
    /// A lock that must still be held.
    pub lock: Option<&'a Guard>,
    pub style: Style,
}

impl<'a, S> Commit<'a, S> {
    pub fn new(position: &'a Position<S>, message: &'a str) -> Self {
        let (tables, unsorted, watched, watermark, lock) = Default::default();
        Self { position, message, tables, unsorted, watched, watermark, lock, style: Style::Files }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// Users' rows go into new files.
    Files,
    /// The lake may keep a few rows in its catalog instead.
    Inlining,
    /// As `Files`, for work whose files the lake never deletes, or that can be done again if it does.
    WithoutBackups,
}

/// Whether the lake may carry a commit over the ones that rivals make first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rivals {
    /// If its own check finds no conflict.
    Checked,
    Refused,
}

/// What the lake has answered to a commit. After any but the first, it has deleted the transaction's new files.
#[derive(Debug)]
pub enum Outcome {
    Committed,
    /// It says that it has rolled back, because of a rival.
    Conflict(Error),
    /// It says that it has rolled back, for another reason.
    Refused(Error),
    /// It may have committed.
    Unknown(Error),
}

/// An open transaction on the lake.
pub trait Transaction {
    /// Fails with a conflict unless the lake is still at `from`. Of two open transactions that do this, one fails to commit.
    fn move_watermark(&mut self, from: &Watermark, to: &Watermark) -> Result<()>;

    /// Makes the files that it has written survive power loss.
    fn sync_files(&mut self) -> Result<()>;

    /// The files that it has written, once they are synced. Some may be a rival's.
    fn new_files(&mut self) -> Result<Vec<NewFile>>;

    /// An error means that the lake was not even asked.
    fn commit(&mut self, rivals: Rivals) -> Result<Outcome>;
}

/// The lake, as one call reaches it.
pub trait Lake: DataFiles {
    type Schema: Layouts<Self::Step>;
    type Step: Step;

    /// Fails once the lake has been closed or detached.
    fn check_open(&self) -> Result<()>;

    /// Gives back the connection that the calls so far have used, if the caller is about to wait.
    fn release(&self) {}

    fn newest(&self) -> Result<Newest>;

    /// When a snapshot was made. `None` if it has expired.
    fn made_at(&self, id: SnapshotId) -> Result<Option<Timestamp>>;

    /// `None` if the log's store can see the schema's version, and so checks it within each append.
    fn stamp(&self) -> Option<Stamp>;

    /// `known` is an earlier schema of the same history, whose tables need not be read again unless they have changed.
    fn load_schema(&self, snapshot: Snapshot, known: Option<&Self::Schema>) -> Result<Self::Schema>;

    /// Those of `tables` that may have been altered, renamed or dropped between `then` and the snapshot `now`. It may be
    /// called within a transaction that began before `now`.
    fn altered_tables(&self, then: &Self::Schema, now: Snapshot, tables: &[TableId]) -> Result<Vec<TableId>>;

    /// Fails if the newest schema shows that another lake has taken this one's place.
    fn check_identity(&self, newest: &Self::Schema) -> Result<()>;

    /// `known` is another position of the same history, from which the answer may be cheaper to find.
    fn watermark(
        &self,
        snapshot: Snapshot,
        schema: &Self::Schema,
        known: Option<&Position<Self::Schema>>,
    ) -> Result<Watermark>;

    /// How long flushed entries are to be kept.
    fn wal_retention(&self) -> Result<Duration>;

    /// After a new connection: fails if others, who took this process for gone, have changed the write path.
    fn check_write_path(&self) -> Result<()>;

    /// Drops what it has cached by the ids of snapshots, which the lake will now use again.
    fn drop_caches(&self) -> Result<()>;

    /// Those of `tables` that a snapshot above `after` has deleted from, or compacted.
    fn moved_tables(&self, after: SnapshotId, tables: &[TableId]) -> Result<Vec<TableId>>;

    /// The tables whose rows the snapshots above `then` and up to `now` may have changed, other than by flushing entries.
    /// `None` if that cannot be told.
    fn written_tables(&self, then: SnapshotId, now: &Position<Self::Schema>) -> Result<Option<Vec<TableId>>>;

    /// Runs `routine` in a new transaction, which is rolled back unless `routine` commits it.
    fn transact<T>(
        &self,
        commit: &Commit<'_, Self::Schema>,
        routine: impl FnOnce(&mut dyn Transaction) -> Result<T>,
    ) -> Result<T>;
}

/// What a flush does with rows. `apply` and `add_dead_letters` run within [`Lake::transact`].
pub trait Tables: Lake {
    /// What some steps do to one table, all in all.
    type Net;
    type DeadLetters;

    /// Adds `entries`, which follow those that `resolved` holds. `schema` is no older than any of them.
    fn resolve(
        &self,
        schema: &Self::Schema,
        entries: &[Entry<Self::Step>],
        resolved: &mut Resolved<Self::Step>,
    ) -> Result<()>;

    /// `steps` are of one table, and in order.
    fn fold(&self, steps: Vec<Self::Step>) -> Result<Self::Net>;

    /// It works on rows of about `room` bytes at a time.
    fn apply(&self, position: &Position<Self::Schema>, net: &Self::Net, room: u64) -> Result<()>;

    /// How many bytes of these files only repeat what older files hold.
    fn repeated_bytes(&self, files: &[NewFile]) -> u64;

    fn dead_letters(&self, dead: &[(Entry<Self::Step>, Error)]) -> Result<Self::DeadLetters>;

    /// For an entry that cannot be decoded.
    fn letter_of_bytes(&self, lsn: Lsn, bytes: &[u8]) -> Result<Self::DeadLetters>;

    fn add_dead_letters(&self, letters: Self::DeadLetters) -> Result<()>;
}
