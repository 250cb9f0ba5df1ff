//! Flushing batch after batch, around the tables that fail.

use super::batch::{Batch, is_trouble};
use super::paused_for;
use crate::error::{Error, Kind, Result, bail};
use crate::host::Connection;
use crate::lake::retry_conflicts;
use crate::store::{Position, Store};
use crate::time::WAIT_LIMIT;
use crate::wal::Log;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

pub struct Flushed {
    /// Nothing is pending up to here.
    pub lsn: u64,
    /// How many rows this call moved.
    pub row_count: u64,
    pub snapshot_id: i64,
    /// By id, why a table's writes are still pending.
    pub troubles: BTreeMap<i64, Error>,
    /// Those tables, and the ones that share a pending entry with them.
    pub waiting: BTreeSet<i64>,
}

impl Flushed {
    /// What kept any table from being flushed.
    pub fn trouble(&self) -> Option<Error> {
        let first = self.troubles.values().next()?;
        let causes: BTreeSet<_> = self.troubles.values().map(|cause| cause.message.as_str()).collect();
        let causes = causes.into_iter().take(3).collect::<Vec<_>>().join("; ");
        let message = format!("{causes}. Those writes wait in the WAL, and the tables without trouble are flushed");
        Some(Error { kind: first.kind, message })
    }

    /// Fails unless every table was flushed.
    pub fn whole(self) -> Result<Self> {
        self.trouble().map_or(Ok(self), Err)
    }
}

/// Which tables a flush is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    All,
    /// Those that an earlier flush has not held back.
    Healthy,
}

struct Drain<'a> {
    store: &'a Store,
    connection: &'a Connection,
    row_count: u64,
    /// The tables that this flush has given up on.
    waiting: BTreeSet<i64>,
    troubles: BTreeMap<i64, Error>,
    /// After a failure that names no table: those that are left out until the others have had their turn.
    deferred: Vec<BTreeSet<i64>>,
    /// The tables that have failed once. A passing failure should hold nothing back.
    warned: BTreeSet<i64>,
    /// The tables that are written without their sort order, which may be what they fail on.
    unsorted: BTreeSet<i64>,
    /// When the first of the failures since the last commit came.
    failing_since: Option<Instant>,
}

/// Flushes up to `end`, for a caller that holds the commit lock.
pub fn drain(store: &Store, connection: &Connection, end: u64, scope: Scope) -> Result<Flushed> {
    let (waiting, troubles, deferred, warned, unsorted, failing_since) = Default::default();
    let mut drain =
        Drain { store, connection, row_count: 0, waiting, troubles, deferred, warned, unsorted, failing_since };
    if scope == Scope::Healthy {
        drain.waiting.extend(store.position(connection)?.watermark.held.keys());
    }
    let position = loop {
        match retry_conflicts(|| drain.step(end)) {
            Ok(None) => {}
            Ok(Some(position)) => break position,
            Err(cause) if cause.kind == Kind::Conflict => bail!(
                Conflict,
                "other writers have kept committing first for {WAIT_LIMIT:?}. The pending writes are safe, and show in \
                 the live views: flush again when plain SQL leaves their tables alone for a moment ({cause})"
            ),
            Err(cause) => return Err(cause),
        }
    };
    let Drain { row_count, troubles, waiting, .. } = drain;
    Ok(Flushed { lsn: position.watermark.floor(), row_count, snapshot_id: position.snapshot.id, troubles, waiting })
}

impl Drain<'_> {
    /// Commits one batch, or learns which tables to leave out. Returns where the lake stands once nothing is left to do.
    fn step(&mut self, end: u64) -> Result<Option<Position>> {
        let Self { store, connection, .. } = *self;
        // The log has less than `end` if it has moved backwards since.
        let (newest, position) = store.end_and_position(connection, Log::end)?;
        let end = end.min(newest);
        // This also makes up for a flusher that died between its commit and its note.
        if !store.read_only {
            store.log.note_flush(position.history, position.watermark.lsn)?;
        }
        let left_out = self.deferred.iter().flatten().chain(&self.waiting).copied().collect();
        let mut batch = Batch::new(&position, left_out);
        let outcome = if batch.start() < end { self.run(&mut batch, &position, end) } else { Ok(false) };
        match outcome {
            Ok(has_committed) => {
                self.failing_since = self.failing_since.filter(|_| !has_committed);
                if self.deferred.is_empty() {
                    self.waiting = batch.waiting;
                }
                Ok((!has_committed && self.deferred.pop().is_none()).then_some(position))
            }
            Err(cause) if is_trouble(&cause) && !batch.suspects.is_empty() => self.narrow(&batch, cause).map(|()| None),
            Err(cause) => Err(cause),
        }
    }

    /// Returns false if there was nothing to commit.
    fn run(&mut self, batch: &mut Batch, position: &Position, end: u64) -> Result<bool> {
        let Self { store, connection, .. } = *self;
        if let Some(left) = paused_for(store)? {
            bail!(Unavailable, "flushes are paused for {left:.0?} more: lakefront_pause with '0 seconds' resumes them");
        }
        if !batch.fill(store, connection, end)? {
            return Ok(false);
        }
        let unsorted: Vec<_> = self.unsorted.iter().filter_map(|id| position.schema.tables.get(id)).collect();
        self.row_count +=
            store.twin.without_sorting(connection, &store.lake, &unsorted, || batch.commit(store, connection))?;
        Ok(true)
    }

    /// Tries again, then with half of the suspects, until one table is known to fail by itself.
    fn narrow(&mut self, batch: &Batch, cause: Error) -> Result<()> {
        // With storage down every table fails, and each takes its time to.
        if self.failing_since.get_or_insert_with(Instant::now).elapsed() > WAIT_LIMIT {
            return Err(cause);
        }
        let suspects = &batch.suspects;
        if !suspects.is_subset(&self.warned) {
            self.warned.extend(suspects);
            self.unsorted.extend(suspects.iter().filter(|_| cause.kind == Kind::Invalid));
        } else if let Some(some) = batch.some_suspects() {
            self.deferred.push(some);
        } else {
            self.troubles.extend(suspects.iter().map(|id| (*id, cause.clone())));
            self.waiting.extend(suspects);
        }
        Ok(())
    }
}
