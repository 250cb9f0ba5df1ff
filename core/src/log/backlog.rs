//! Counting the entries that wait for a flush.

use super::Log;
use crate::clock::Clock;
use crate::error::Result;
use crate::ids::{History, Lsn};
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    history: History,
    pub flushed: Lsn,
    pub last: Lsn,
    pub rows: u64,
    pub bytes: u64,
    /// The age of the oldest, and the clock's uptime at which it had that age. The time of day would not do: after it was
    /// set back, no flush would fall due.
    pub(crate) oldest: Option<(Duration, Duration)>,
}

impl Backlog {
    /// Of its oldest entry.
    pub fn age(&self, clock: &dyn Clock) -> Option<Duration> {
        self.oldest.map(|(age, then)| age + clock.uptime().saturating_sub(then))
    }
}

impl<S> Log<S> {
    pub fn backlog(&self) -> Result<Backlog> {
        self.backlog_since(&Backlog::default())
    }

    /// Brings `known` up to date. Between flushes only the new entries are counted.
    pub(crate) fn backlog_since(&self, known: &Backlog) -> Result<Backlog> {
        let growth = self.store.growth(known.flushed, known.last)?;
        let history = self.history();
        if known.last > Lsn::default() && (known.history != history || growth.last < known.last) {
            if known.history == history {
                self.end_history(history);
            }
            return self.backlog();
        }
        let known = if growth.flushed == known.flushed { *known } else { Backlog::default() };
        Ok(Backlog {
            history,
            flushed: growth.flushed,
            last: growth.last,
            rows: known.rows + growth.rows,
            bytes: known.bytes + growth.bytes,
            oldest: known.oldest.or(growth.age.map(|age| (age, self.clock.uptime()))),
        })
    }
}
