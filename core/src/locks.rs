//! Waiting for the locks that processes share.

use crate::clock::{Clock, WAIT_LIMIT, poll};
use crate::error::{Result, error};
use crate::ids::SnapshotId;
use crate::ports::{Guard, Lock, LockStore, Mode};
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone)]
pub struct Locks {
    store: Arc<dyn LockStore>,
    clock: Arc<dyn Clock>,
}

impl Locks {
    pub fn new(store: Arc<dyn LockStore>, clock: Arc<dyn Clock>) -> Self {
        Self { store, clock }
    }

    /// Returns `None` if others have held the lock for all of `limit`.
    pub fn acquire(&self, lock: Lock, mode: Mode, limit: Duration) -> Result<Option<Guard>> {
        poll(&*self.clock, limit, || self.store.try_lock(lock, mode))
    }

    /// As [`Locks::acquire`], exclusively and with the usual limit.
    pub fn wait_for(&self, lock: Lock) -> Result<Guard> {
        let (guard, name) = (self.acquire(lock, Mode::Exclusive, WAIT_LIMIT)?, lock.name());
        guard
            .ok_or_else(|| error!(Unavailable, "others have held the lake's {name} lock for {WAIT_LIMIT:?}: try again"))
    }

    /// The oldest snapshot on which an open transaction rests.
    pub fn oldest_base(&self) -> Result<Option<SnapshotId>> {
        self.store.oldest_base()
    }
}
