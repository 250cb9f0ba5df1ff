//! The write-ahead log, as one process sees it.

mod backlog;
mod deciding;
mod gaps;
mod group_commit;
mod history;
mod read;

pub use backlog::Backlog;
pub(crate) use deciding::{CATCH_UP_BYTES, Run, Undecided};
pub use gaps::Gaps;
pub use group_commit::Executor;
pub(crate) use group_commit::{Receipt, Ticket};
pub use read::PAGE_BYTES;

use crate::admission::Progress;
use crate::clock::Clock;
use crate::entry::Codec;
use crate::error::Result;
use crate::ids::{History, Lsn, TableId};
use crate::ports::{Control, ControlChange, Guard, Header, LogStore};
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;

/// How many LSNs one request trims, so that none holds the store for long.
const TRIM_STEP: u64 = 5_000;

/// `S` is a step of an entry.
pub struct Log<S> {
    store: Arc<dyn LogStore>,
    codec: Arc<dyn Codec<S>>,
    clock: Arc<dyn Clock>,
    queue: Mutex<group_commit::Queue<S>>,
    seen: Mutex<history::Seen>,
}

impl<S> Log<S> {
    pub fn new(store: Arc<dyn LogStore>, codec: Arc<dyn Codec<S>>, clock: Arc<dyn Clock>) -> Self {
        Self { store, codec, clock, queue: Mutex::new(group_commit::Queue::new()), seen: Mutex::default() }
    }

    pub fn control(&self) -> Result<Control> {
        self.store.control()
    }

    pub fn first_after(&self, lsn: Lsn) -> Result<Option<Header>> {
        self.store.first_after(lsn)
    }

    /// How many entries there are up to `lsn`, and their bytes.
    pub fn size_up_to(&self, lsn: Lsn) -> Result<(u64, u64)> {
        self.store.size_up_to(lsn)
    }

    pub fn note_maintenance(&self) -> Result<()> {
        self.store.note_maintenance()
    }

    pub(crate) fn producer(&self, name: &str) -> Result<Option<Progress>> {
        self.store.producer(name)
    }

    pub fn producers(&self) -> Result<Vec<(String, Progress)>> {
        self.store.producers()
    }

    /// Moves a producer, or with `None` forgets it.
    pub fn set_producer(&self, name: &str, sequence: Option<i64>) -> Result<()> {
        self.store.set_producer(name, sequence)
    }

    /// Holds the writers of a table off, or with `None` lets them go on. Appends that were under way have ended on return.
    pub(crate) fn set_keying(&self, table_id: Option<TableId>, commit_lock: &Guard) -> Result<()> {
        // Whoever has lost the lock must not touch the mark: by now it may be another's.
        let history = self.history();
        commit_lock.check()?;
        self.change_control(history, ControlChange::SetKeying(table_id))?;
        self.store.barrier()
    }

    pub(crate) fn delete_expired_keys(&self) -> Result<()> {
        self.store.delete_expired_keys()
    }

    pub(crate) fn note_flush(&self, history: History, watermark: Lsn) -> Result<()> {
        self.change_control(history, ControlChange::NoteFlush(watermark))
    }

    /// The highest LSN up to `limit` at which all entries so far are older than `retention`.
    pub(crate) fn last_older_than(&self, retention: Duration, limit: Lsn) -> Result<Lsn> {
        Ok(self.store.first_younger_than(retention, limit)?.map_or(limit, |young| young - 1))
    }

    /// Deletes the entries up to `lsn`. The floor rises first, so that no reader takes the hole for skipped LSNs.
    pub(crate) fn trim(&self, history: History, lsn: Lsn) -> Result<()> {
        while let Some(oldest) = self.first_after(Lsn::default())?.filter(|oldest| oldest.lsn <= lsn) {
            self.change_control(history, ControlChange::RaiseFloor(lsn))?;
            self.store.delete_trimmed(lsn.min(oldest.lsn + TRIM_STEP))?;
        }
        Ok(())
    }
}
