//! Finding the log's end although appends commit out of order.
//!
//! An LSN that is missing below the highest may be abandoned, or its entry may be on its way. Whoever read past it would
//! miss that entry for good. The store's barrier settles which it is.

use super::Log;
use crate::clock::Backoff;
use crate::error::Result;
use crate::ids::Lsn;
use std::time::Duration;

/// What to do at a gap.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gaps {
    /// Use the barrier at once.
    Force,
    /// Give it a moment to fill first. The barrier holds writers up, so this is for those who ask all the time.
    Await,
}

const MOMENT: Duration = Duration::from_millis(25);

impl<S> Log<S> {
    /// An LSN that covers every write which has returned, and below which nothing more will appear.
    pub fn end(&self, gaps: Gaps) -> Result<Lsn> {
        loop {
            let history = self.history();
            let settled = self.settled(history);
            let extent = self.store.extent(settled)?;
            let (start, end) = (extent.flushed.max(settled), extent.flushed.max(extent.last));
            if end < start && self.history() == history {
                self.end_history(history);
            }
            if self.history() != history {
                continue;
            }
            let mut has_gap = extent.count < end.steps_from(start);
            let mut backoff = Backoff::new(&*self.clock, MOMENT, Duration::from_millis(4));
            while has_gap && gaps == Gaps::Await && backoff.pause() {
                has_gap = self.store.count(start, end)? < end.steps_from(start);
            }
            if has_gap {
                self.store.barrier()?;
            }
            self.note_settled(history, end);
            return Ok(end);
        }
    }
}
