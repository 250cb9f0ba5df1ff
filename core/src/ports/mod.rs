//! What the protocol needs from outside. Each method is one request to a server or a file, and may fail or take long.

mod backups;
mod consumers;
mod holds;
mod lake;
mod locks;
mod log_store;

pub use backups::{Backup, Backups, DataFiles, NewFile};
pub use consumers::{Consumer, Consumers, Cursor, Source};
pub use holds::{Hold, Holds};
pub use lake::{Commit, Lake, Newest, Outcome, Position, Rivals, Snapshot, Stamp, Style, Tables, Transaction};
pub use locks::{Guard, Lock, LockHolder, LockStore, Mode};
pub use log_store::{
    Control, ControlChange, Decided, Extent, Findings, Growth, Header, Inquiry, Latest, LogStore, StoredEntry,
};
