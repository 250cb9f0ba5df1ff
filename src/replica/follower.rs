//! Keeping a replica current.

use super::{Mode, Replica};
use crate::error::{Kind, Result};
use crate::feed::{CatalogWatch, IDLE_PAUSE};
use crate::host::Pool;
use crate::store::Store;
use lakefront_core::log::Gaps;
use std::sync::Arc;
use std::time::Duration;

/// The pause after a change. It lets writes gather, since a sync costs about the same for one row as for twenty.
const BUSY_PAUSE: Duration = Duration::from_millis(8);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(8);

impl Replica {
    /// Returns once the replica is stopped. An error shows in its status, and is tried again.
    pub fn follow(&self, store: &Store, pool: &Arc<Pool>) {
        let (mut watch, mut pause) = (CatalogWatch::new(), BUSY_PAUSE);
        while self.signal.sleep(pause) {
            pause = match crate::error::guard(|| self.turn(store, pool, &mut watch)) {
                Ok(Mode::None) => (pause + BUSY_PAUSE / 2).min(IDLE_PAUSE),
                Ok(_) => BUSY_PAUSE,
                Err(cause) if cause.kind == Kind::Closed => LAST_RETRY,
                Err(_) => (pause * 2).clamp(FIRST_RETRY, LAST_RETRY),
            };
        }
    }

    fn turn(&self, store: &Store, pool: &Arc<Pool>, watch: &mut CatalogWatch) -> Result<Mode> {
        let has_new_entries = || {
            let lsn = self.last.lock().0.and_then(|synced| synced.lsn);
            lsn.is_some() && store.log().end(Gaps::Await).ok() != lsn
        };
        if watch.is_worth_asking(store) || has_new_entries() {
            return Ok(self.sync(store, &*pool.get()?)?.mode);
        }
        Ok(Mode::None)
    }
}
