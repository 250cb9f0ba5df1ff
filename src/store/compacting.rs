//! A flush soon stops waiting for the commit lock, as its holder may be frozen. A compaction that takes longer would then
//! lose to every flush. One in this process is not frozen, so flushes wait for that.

use super::Store;
use crate::error::Result;
use crate::time::{WAIT_LIMIT, poll};
use lakefront_core::ports::{Guard, Lock, LockHolder};
use std::sync::Arc;

struct Compacting {
    lock: Guard,
    _counted: Arc<()>,
}

impl LockHolder for Compacting {
    fn check(&self) -> Result<()> {
        self.lock.check()
    }
}

impl Store {
    pub fn lock_for_compaction(&self) -> Result<Guard> {
        let counted = self.compactions.clone();
        Ok(Box::new(Compacting { lock: self.locks().wait_for(Lock::Commit)?, _counted: counted }))
    }

    /// It goes on after the usual limit, whatever is under way.
    pub fn wait_for_compaction(&self) -> Result<()> {
        poll(WAIT_LIMIT, || Ok((Arc::strong_count(&self.compactions) == 1).then_some(()))).map(drop)
    }
}
