//! This process's estimate of the backlog, by which flushes fall due and writers are held back.

use super::Node;
use crate::clock::poll;
use crate::error::{Reason, Result, error};
use crate::ids::Lsn;
use crate::log::Backlog;
use std::time::Duration;

#[derive(Default)]
pub(super) struct Meter {
    /// What the log last said.
    polled: Backlog,
    /// That, and what this process has written since.
    estimate: Backlog,
    /// The bytes that this process has written since it last looked for tables that are held back.
    unwatched: u64,
}

impl<Schema, Step> Node<Schema, Step> {
    /// It asks the log nothing.
    pub fn estimated_backlog(&self) -> Backlog {
        self.meter.lock().estimate
    }

    /// Asks the log, and so renews the estimate.
    pub fn measure_backlog(&self) -> Result<Backlog> {
        let known = self.meter.lock().polled;
        let backlog = self.log().backlog_since(&known)?;
        let mut meter = self.meter.lock();
        (meter.polled, meter.estimate) = (backlog, backlog);
        Ok(backlog)
    }

    /// At half the limit in bytes too, so that writers seldom meet it.
    pub fn is_flush_due(&self) -> bool {
        let (backlog, limits) = (self.estimated_backlog(), &self.limits);
        // An entry that committed out of order may not have been counted, and then nothing says how old it is.
        let is_old = backlog.age(&*self.clock).is_none_or(|age| age >= self.pace.lock().interval);
        backlog.last > backlog.flushed
            && (is_old || backlog.rows >= limits.flush_rows || backlog.bytes >= limits.max_pending_bytes / 2)
    }

    pub(crate) fn count_write(&self, lsn: Lsn, rows: u64, bytes: u64) {
        let Meter { estimate, unwatched, .. } = &mut *self.meter.lock();
        estimate.last = estimate.last.max(lsn);
        estimate.rows += rows;
        estimate.bytes += bytes;
        estimate.oldest.get_or_insert_with(|| (Duration::ZERO, self.clock.uptime()));
        *unwatched += bytes;
    }

    /// Whether so much has been written that a table which is held back may be full by now.
    pub(crate) fn is_time_to_look(&self) -> bool {
        self.meter.lock().unwatched > self.limits.max_pending_bytes / 4
    }

    pub(crate) fn note_look(&self) {
        self.meter.lock().unwatched = 0;
    }

    pub(crate) fn has_room(&self) -> bool {
        self.estimated_backlog().bytes <= self.limits.max_pending_bytes
    }

    /// Fails if the backlog stays above its limit for longer than `patience`.
    pub fn wait_for_room(&self, patience: Duration) -> Result<()> {
        let limit = self.limits.max_pending_bytes;
        let has_room = || Ok((self.measure_backlog()?.bytes <= limit).then_some(()));
        if !self.has_room() && poll(&*self.clock, patience, has_room)?.is_none() {
            let how_long = if patience.is_zero() { String::new() } else { format!(" for {patience:?}") };
            let cause = error!(
                Unavailable,
                "nothing was written: more than max_pending_bytes ({limit}) has been waiting for a flush{how_long}. \
                 See last_error in lakefront_status(), call lakefront_flush, or raise the limit"
            );
            return Err(cause.because(Reason::Full));
        }
        Ok(())
    }
}
