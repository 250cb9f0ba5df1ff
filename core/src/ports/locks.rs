//! Locks on one lake that all processes share, and that end with their holder.

use crate::error::Result;
use crate::ids::SnapshotId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// Shared by all who have the lake open.
    Open,
    /// For creating the lake or its log.
    Create,
    /// For committing to the lake. It spares wasted work, and orders keyed writes that bypass the log.
    Commit,
    /// Shared by transactions that began at this snapshot or later. Their check for conflicts needs every later one.
    Base(SnapshotId),
}

impl Lock {
    pub fn name(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Create => "create",
            Self::Commit => "commit",
            Self::Base(_) => "base",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Shared,
    Exclusive,
}

/// Has a lock until it is dropped.
pub trait LockHolder: Send + Sync {
    /// Fails with a conflict if the lock was lost with its connection.
    fn check(&self) -> Result<()>;
}

pub type Guard = Box<dyn LockHolder>;

pub trait LockStore: Send + Sync {
    /// `None` if someone else has it, be that another thread of this process.
    fn try_lock(&self, lock: Lock, mode: Mode) -> Result<Option<Guard>>;

    /// The oldest snapshot for which anyone holds [`Lock::Base`].
    fn oldest_base(&self) -> Result<Option<SnapshotId>>;
}
