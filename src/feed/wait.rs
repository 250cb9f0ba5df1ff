//! Waiting for changes. Readers poll, since Postgres's NOTIFY would make all writers take one lock as they commit.

use crate::error::{Result, bail};
use crate::store::Store;
use crate::time::{backoff, check_interrupt};
use lakefront_core::ports::Stamp;
use std::time::{Duration, Instant};

/// The longest pause between two looks.
pub const IDLE_PAUSE: Duration = Duration::from_millis(40);

/// Repeats `look` until it returns true, or `limit` has passed.
pub(super) fn wait_until(store: &Store, limit: Duration, mut look: impl FnMut() -> Result<bool>) -> Result<()> {
    let mut backoff = backoff(limit, IDLE_PAUSE);
    while !look()? && backoff.pause() {
        if store.is_abandoned() {
            bail!(Closed, "it was closed while this call waited");
        }
    }
    check_interrupt()
}

/// Has a file catalog asked ever more rarely while its files stay as they are. Postgres is cheap to ask.
pub struct CatalogWatch {
    stamp: Stamp,
    changed_at: Instant,
    asked_at: Instant,
}

impl CatalogWatch {
    pub fn new() -> Self {
        Self { stamp: Stamp::default(), changed_at: Instant::now(), asked_at: Instant::now() }
    }

    pub fn is_worth_asking(&mut self, store: &Store) -> bool {
        let stamp = store.lake().file_stamp();
        if store.lake().catalog.file().is_none() || stamp != self.stamp {
            (self.stamp, self.changed_at) = (stamp, Instant::now());
        }
        let quiet = self.changed_at.elapsed();
        let is_worth_it = quiet < Stamp::SETTLES_IN || self.asked_at.elapsed() > quiet / 2;
        if is_worth_it {
            self.asked_at = Instant::now();
        }
        is_worth_it
    }
}
