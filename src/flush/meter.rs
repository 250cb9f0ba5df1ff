//! This process's estimate of the backlog, by which flushes fall due and writers are held back.

use crate::error::{Result, bail};
use crate::store::Store;
use crate::time::{WAIT_LIMIT, micros, now_micros, poll};
use crate::wal::Backlog;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Default)]
pub struct Meter {
    /// What the log last said.
    polled: Mutex<Backlog>,
    /// That, and what this process has written since.
    estimate: Mutex<Backlog>,
    /// The bytes that this process has written since it last looked for tables that are held back.
    unwatched: AtomicU64,
}

impl Meter {
    pub fn estimate(&self) -> Backlog {
        *self.estimate.lock()
    }

    pub fn refresh(&self, store: &Store) -> Result<Backlog> {
        let mut polled = self.polled.lock();
        *polled = store.log.backlog(&polled)?;
        *self.estimate.lock() = *polled;
        Ok(*polled)
    }

    pub fn add(&self, lsn: u64, rows: u64, bytes: u64) {
        let mut estimate = self.estimate.lock();
        estimate.last = estimate.last.max(lsn);
        estimate.rows += rows;
        estimate.bytes += bytes;
        estimate.since.get_or_insert_with(now_micros);
    }

    /// Counts a write, and says whether so much has been written that a table which is held back may be full by now.
    pub fn is_time_to_look(&self, store: &Store, bytes: u64) -> bool {
        let is_time = self.unwatched.fetch_add(bytes, Ordering::Relaxed) + bytes > store.tuning.max_pending_bytes / 4;
        if is_time {
            self.unwatched.store(0, Ordering::Relaxed);
        }
        is_time
    }

    /// At half the limit in bytes too, so that writers seldom meet it.
    pub fn is_due(&self, store: &Store) -> bool {
        let (backlog, tuning) = (self.estimate(), &store.tuning);
        // An entry that committed out of order may not have been counted.
        let is_old = backlog.since.is_none_or(|since| now_micros() - since >= micros(tuning.flush_interval));
        backlog.last > backlog.flushed
            && (is_old || backlog.rows >= tuning.flush_rows || backlog.bytes >= tuning.max_pending_bytes / 2)
    }

    pub fn wait_for_room(&self, store: &Store) -> Result<()> {
        let limit = store.tuning.max_pending_bytes;
        let has_room = || Ok((self.refresh(store)?.bytes <= limit).then_some(()));
        if self.estimate().bytes > limit && poll(WAIT_LIMIT, has_room)?.is_none() {
            bail!(
                Unavailable,
                "nothing was written: more than max_pending_bytes ({limit}) has been waiting for a flush for \
                 {WAIT_LIMIT:?}. See last_error in lakefront_status(), call lakefront_flush, or raise the limit"
            );
        }
        Ok(())
    }
}
