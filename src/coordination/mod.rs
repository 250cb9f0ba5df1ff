//! What the processes of a lake share besides the log: locks, holds, consumers' cursors, and backups of new files.
//!
//! All but the locks are tables in the log's database. Each file implements the core's port of its name.

mod advisory_locks;
mod backups;
mod consumers;
mod holds;
mod lock_files;

pub use backups::BackupTable;
pub use consumers::ConsumerTable;
pub use holds::HoldTable;

use crate::pg::Session;
use crate::time::SystemClock;
use lakefront_core::locks::Locks;
use std::path::PathBuf;
use std::sync::Arc;

/// The locks of a lake with a Postgres catalog.
pub fn postgres_locks(session: Arc<Session>, namespace: &str) -> Locks {
    Locks::new(Arc::new(advisory_locks::AdvisoryLocks::new(session, namespace)), Arc::new(SystemClock))
}

/// The locks of a lake with a file catalog.
pub fn folder_locks(folder: PathBuf) -> Locks {
    Locks::new(Arc::new(lock_files::LockFiles(folder)), Arc::new(SystemClock))
}
