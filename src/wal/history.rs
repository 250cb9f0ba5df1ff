//! Noticing that the log has moved backwards.
//!
//! After a failover to a lagging standby, or a restore, the store is in an earlier state and uses numbers again. So all
//! that a process knows of the log and the lake holds only within one [`History`].

use super::Log;
use crate::data::{Row, row};
use crate::error::{Result, bail};
use std::ops::RangeInclusive;

/// A span of time in which the store cannot have moved backwards. A later one compares higher.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct History {
    /// Counts the connections to the store. Each may lead to another server.
    pub(super) connection: u64,
    /// Counts the times that the log was seen to shrink on one connection.
    rewinds: u64,
}

/// What this process has seen of the log.
#[derive(Default)]
pub(super) struct Seen {
    rewinds: u64,
    /// In that history, no entry at or below that LSN is still on its way.
    settled: (History, u64),
    /// The highest LSN that was ever read or written.
    highest: u64,
    /// The LSNs that were seen, and then were gone.
    lost: Vec<RangeInclusive<u64>>,
}

impl Log {
    pub fn history(&self) -> History {
        History { connection: self.backend.generation(), rewinds: self.seen.lock().rewinds }
    }

    /// Fails if what was read in `history` may no longer hold.
    pub fn check_history(&self, history: History) -> Result<()> {
        if self.history() != history {
            bail!(Conflict, "{MOVED}");
        }
        Ok(())
    }

    /// Ends `history`, for a caller who has seen the log or the lake move backwards in it.
    pub fn end_history(&self, history: History) {
        let mut seen = self.seen.lock();
        seen.rewinds = seen.rewinds.max(history.rewinds + 1);
    }

    /// Runs a statement that rests on what was read in `history`.
    pub(super) fn run_in(&self, history: History, sql: &str, parameters: Row) -> Result<()> {
        self.check_history(history)?;
        if !self.backend.run_in(history.connection, sql, &parameters.0)? {
            bail!(Conflict, "{MOVED}");
        }
        Ok(())
    }

    pub(super) fn settled(&self, history: History) -> u64 {
        let (then, lsn) = self.seen.lock().settled;
        if then == history { lsn } else { 0 }
    }

    pub(super) fn note_settled(&self, history: History, lsn: u64) {
        let mut seen = self.seen.lock();
        seen.settled = seen.settled.max((history, lsn));
        seen.highest = seen.highest.max(lsn);
    }

    /// Returns the highest LSN that has been seen, `lsn` included.
    pub(super) fn note_seen(&self, lsn: u64) -> u64 {
        let mut seen = self.seen.lock();
        seen.highest = seen.highest.max(lsn);
        seen.highest
    }

    /// Starts on a new history. The LSNs that the log has lost are not used again, so that nobody takes a new entry for
    /// one that they have had.
    pub fn rejoin(&self, read_only: bool) -> Result<()> {
        let highest = self.note_seen(0);
        let last: u64 = self.value(&format!("SELECT {LAST_LSN} FROM {{p}}control"), row![])?;
        if !read_only {
            self.backend.skip_to(highest)?;
            self.save_layouts_again()?;
        }
        if last < highest {
            let mut seen = self.seen.lock();
            seen.lost.push(last + 1..=highest);
            seen.highest = last;
        }
        Ok(())
    }

    /// Whether this process saw an entry with this LSN, which the log has lost since.
    pub fn has_lost(&self, lsn: u64) -> Result<bool> {
        let was_lost = self.seen.lock().lost.iter().any(|range| range.contains(&lsn));
        // Another process, which never saw it, may have used the number again.
        Ok(was_lost && self.rows("SELECT 1 FROM {p}wal WHERE lsn = $1", row![lsn])?.is_empty())
    }
}

const MOVED: &str = "the connection to the WAL was lost meanwhile, or the WAL was restored: try again";

/// SQL, in a query on the control row, for the highest LSN that the log knows to be used.
pub(super) const LAST_LSN: &str = "(
    SELECT max(lsn) FROM (SELECT max(lsn) AS lsn FROM {p}wal UNION ALL SELECT flushed UNION ALL SELECT trimmed) AS used)";
