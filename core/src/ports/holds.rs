//! Claims that end by themselves. Unlike a lock, one is not kept by a process that is frozen.

use crate::error::Result;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    /// Its owner flushes and maintains the lake.
    Lease,
    /// Nobody does.
    Pause,
}

pub trait Holds: Send + Sync {
    /// Takes or renews a hold for `duration`, unless another owner has it. A duration of zero gives it up.
    fn take(&self, hold: Hold, owner: &str, duration: Duration) -> Result<bool>;

    /// For how much longer anyone has the hold.
    fn time_left(&self, hold: Hold) -> Result<Option<Duration>>;
}
