//! Which process flushes and maintains a lake. The lease only spares wasted work: two flushers at once do no harm.

use crate::clock::{Clock, unique_name};
use crate::error::Result;
use crate::ports::{Hold, Holds};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub struct Lease {
    holds: Arc<dyn Holds>,
    owner: String,
    is_ours: AtomicBool,
}

impl Lease {
    /// A holder that is dead or frozen loses the lease after this time.
    pub const LASTS: Duration = Duration::from_secs(6);
    pub const RENEW_EVERY: Duration = Duration::from_secs(2);

    pub(crate) fn new(holds: Arc<dyn Holds>, clock: &dyn Clock) -> Self {
        Self { holds, owner: unique_name(clock), is_ours: AtomicBool::new(false) }
    }

    /// As of the last renewal.
    pub fn is_ours(&self) -> bool {
        self.is_ours.load(Ordering::Relaxed)
    }

    /// Also takes the lease, if it is free.
    pub fn renew(&self) -> Result<()> {
        let is_granted = self.holds.take(Hold::Lease, &self.owner, Self::LASTS);
        self.is_ours.store(matches!(is_granted, Ok(true)), Ordering::Relaxed);
        is_granted.map(drop)
    }

    /// Whether no other process has it, so that nobody else will do what cannot wait.
    pub fn is_ours_or_free(&self) -> Result<bool> {
        Ok(self.is_ours() || self.holds.time_left(Hold::Lease)?.is_none())
    }

    pub fn give_up(&self) {
        if self.is_ours.swap(false, Ordering::Relaxed) {
            // If this fails, the lease ends by itself.
            let _ = self.holds.take(Hold::Lease, &self.owner, Duration::ZERO);
        }
    }
}
