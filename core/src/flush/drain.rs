//! Flushing batch after batch, around the tables that fail.

use super::batch::Batch;
use crate::clock::{WAIT_LIMIT, retry_conflicts};
use crate::error::{Error, Kind, Reason, Result, bail, error};
use crate::ids::{Lsn, SnapshotId, TableId};
use crate::log::Gaps;
use crate::node::Session;
use crate::ports::{Position, Tables};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// How many conflicts in a row a table may cause before the others go first.
const MOST_CONFLICTS: u32 = 4;

pub struct Flushed {
    /// Nothing is pending up to here.
    pub lsn: Lsn,
    /// How many rows this call moved.
    pub row_count: u64,
    pub snapshot_id: SnapshotId,
    /// Why a table's writes are still pending.
    troubles: BTreeMap<TableId, Error>,
    /// Those tables, and the ones that share a pending entry with them.
    pub waiting: BTreeSet<TableId>,
}

impl Flushed {
    /// What kept any table from being flushed.
    pub fn trouble(&self) -> Option<Error> {
        let first = self.troubles.values().next()?;
        let causes: BTreeSet<_> = self.troubles.values().map(|cause| cause.message.as_str()).collect();
        let causes = causes.into_iter().take(3).collect::<Vec<_>>().join("; ");
        let message = format!("{causes}. Those writes wait in the WAL, and the tables without trouble are flushed");
        Some(Error::new(first.kind, message))
    }

    /// Fails unless every table was flushed.
    pub fn whole(self) -> Result<Self> {
        self.trouble().map_or(Ok(self), Err)
    }
}

/// Which tables a flush is for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Scope {
    #[default]
    All,
    /// All, but it soon gives up on a table that plain SQL keeps changing.
    Retry,
    /// As `Retry`, for those that an earlier flush has not held back.
    Healthy,
}

/// What one flush has learnt so far.
#[derive(Default)]
struct Drain {
    scope: Scope,
    row_count: u64,
    /// The tables that it has given up on.
    waiting: BTreeSet<TableId>,
    troubles: BTreeMap<TableId, Error>,
    /// After a failure that names no table: those that are left out until the others have had their turn.
    deferred: Vec<BTreeSet<TableId>>,
    /// The tables that have failed once. A passing failure should hold nothing back.
    warned: BTreeSet<TableId>,
    /// The tables that are written without their sort order, which may be what they fail on.
    unsorted: Vec<TableId>,
    /// By table, how many conflicts it has caused.
    conflicts: BTreeMap<TableId, u32>,
    /// The clock's uptime at the first of the failures since the last commit.
    failing_since: Option<Duration>,
}

impl<L: Tables> Session<'_, L> {
    pub(super) fn drain(&self, end: Lsn, scope: Scope) -> Result<Flushed> {
        let mut drain = Drain { scope, ..Drain::default() };
        if scope == Scope::Healthy {
            drain.waiting.extend(self.position()?.watermark.held.keys());
        }
        let position = loop {
            match retry_conflicts(&*self.node.clock, || drain.step(self, end)) {
                Ok(None) => {}
                Ok(Some(position)) => break position,
                Err(cause) if cause.kind == Kind::Conflict => bail!(
                    Conflict,
                    "other writers have kept committing first for {WAIT_LIMIT:?}. The pending writes are safe, and show \
                     in the live views: flush again when plain SQL leaves their tables alone for a moment ({cause})"
                ),
                Err(cause) => return Err(cause),
            }
        };
        let Drain { row_count, troubles, waiting, .. } = drain;
        Ok(Flushed { lsn: position.watermark.floor(), row_count, snapshot_id: position.snapshot.id, troubles, waiting })
    }
}

impl Drain {
    /// Commits one batch, or learns which tables to leave out. Returns where the lake stands once nothing is left to do.
    fn step<L: Tables>(&mut self, session: &Session<'_, L>, end: Lsn) -> Result<Option<Position<L::Schema>>> {
        // The log has less than `end` if it has moved backwards since.
        let (newest, position) = session.end_and_position(Gaps::Force)?;
        let end = end.min(newest);
        session.note_flush(&position)?;
        let left_out = self.deferred.iter().flatten().chain(&self.waiting).copied().collect();
        let mut batch = Batch::new(session, &position, left_out);
        let outcome = if batch.start() < end { self.run(session, &mut batch, end) } else { Ok(false) };
        match outcome {
            Ok(has_committed) => {
                if has_committed {
                    self.failing_since = None;
                    self.conflicts.retain(|id, _| batch.waiting.contains(id));
                }
                if self.deferred.is_empty() {
                    self.waiting = batch.waiting;
                }
                Ok((!has_committed && self.deferred.pop().is_none()).then_some(position))
            }
            Err(cause) if cause.kind == Kind::Conflict => self.give_way(&batch, cause).map(|()| None),
            // No table is to blame for these.
            Err(cause) if matches!(cause.kind, Kind::Closed | Kind::Unknown) => Err(cause),
            Err(Error { reason: Some(Reason::OutOfMemory), .. }) if session.node.pace.lock().halve(batch.weight) => {
                Ok(None)
            }
            Err(cause) if batch.suspects.is_empty() => Err(cause),
            Err(cause) => self.narrow(&batch, cause, session.node.clock.uptime()).map(|()| None),
        }
    }

    /// Returns false if there was nothing to commit.
    fn run<L: Tables>(&mut self, session: &Session<'_, L>, batch: &mut Batch<'_, L>, end: Lsn) -> Result<bool> {
        if let Some(left) = session.node.paused_for()? {
            bail!(Unavailable, "flushes are paused for {left:.0?} more: lakefront_pause with '0 seconds' resumes them");
        }
        if !batch.fill(end)? {
            return Ok(false);
        }
        self.row_count += batch.commit(&self.unsorted)?;
        Ok(true)
    }

    /// Leaves out the tables that keep causing conflicts. Without any, it gives `cause` back for another attempt.
    fn give_way<L: Tables>(&mut self, batch: &Batch<'_, L>, cause: Error) -> Result<()> {
        let mut contested: BTreeSet<_> = batch.contested().unwrap_or_default().into_iter().collect();
        contested.retain(|id| {
            let count = self.conflicts.entry(*id).or_default();
            *count += 1;
            *count == MOST_CONFLICTS
        });
        if contested.is_empty() {
            return Err(cause);
        }
        if self.scope == Scope::All {
            self.deferred.push(contested);
        } else {
            let cause = error!(Conflict, "plain SQL keeps changing a table under its flush ({cause})");
            self.troubles.extend(contested.iter().map(|id| (*id, cause.clone())));
            self.waiting.extend(contested);
        }
        Ok(())
    }

    /// Tries again, then with half of the suspects, until one table is known to fail by itself.
    fn narrow<L: Tables>(&mut self, batch: &Batch<'_, L>, cause: Error, now: Duration) -> Result<()> {
        // With storage down every table fails, and each takes its time to.
        if now > *self.failing_since.get_or_insert(now) + WAIT_LIMIT {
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
