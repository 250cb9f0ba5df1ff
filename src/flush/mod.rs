//! Moves entries from the log into the lake, exactly once. Any process may, at any time: the watermark is the fence.

mod batch;
pub mod dead_letters;
mod doomed;
mod drain;
mod meter;
mod trim;

pub use doomed::Doomed;
pub use drain::{Flushed, Scope, drain};
pub use meter::Meter;
pub use trim::{trim, trim_point};

use crate::disk::Mode;
use crate::error::Result;
use crate::host::Connection;
use crate::lake::{books, retry_conflicts};
use crate::store::{Commit, Store};
use crate::time::{WAIT_LIMIT, poll};
use crate::wal::{Hold, Lock};
use std::collections::BTreeSet;
use std::time::Duration;

/// How long a flush lets another go first. That one may be frozen, so it then goes ahead without the lock.
const COURTESY: Duration = Duration::from_secs(3);

/// Returns once every write that returned before the call is in the lake, or its table is found to be in trouble.
pub fn flush(store: &Store, connection: &Connection, scope: Scope) -> Result<Flushed> {
    let end = store.log.end()?;
    let has_work = store.position(connection)?.watermark.floor() < end;
    if has_work {
        store.check_writable()?;
        poll(WAIT_LIMIT, || Ok(paused_for(store)?.is_none_or(|left| left > WAIT_LIMIT).then_some(())))?;
    }
    let _lock = has_work.then(|| store.locks.acquire(Lock::Commit, Mode::Exclusive, COURTESY)).transpose()?;
    drain(store, connection, end, scope)
}

/// Flushes up to a damaged entry, and then past it, leaving a dead letter with its bytes. Only a repair asks for that.
pub fn bury(store: &Store, connection: &Connection, lsn: u64) -> Result<()> {
    let lock = store.locks.wait_for(Lock::Commit)?;
    drain(store, connection, lsn - 1, Scope::All)?.whole()?;
    retry_conflicts(|| {
        let position = &store.position(connection)?;
        if position.watermark.floor() >= lsn {
            return Ok(());
        }
        let letter = dead_letters::for_damaged(lsn, &store.log.raw_entry(lsn)?)?;
        let mut watermark = position.watermark.clone();
        batch::advance(&mut watermark, &BTreeSet::new(), lsn);
        let (attachment, message) = (&store.twin.name, &batch::message(&watermark, ", past a damaged entry"));
        // Both rows are inlined. So there is no file to copy, and the data path need not be reachable.
        store.compact(connection, Commit { attachment, message, position, tables: &[], lock: Some(&lock) }, || {
            position.watermark.move_to(connection, attachment, &watermark)?;
            books::add_dead_letters(connection, attachment, letter)
        })
    })?;
    let position = store.position(connection)?;
    store.log.note_flush(position.history, position.watermark.lsn)
}

/// Holds flushes and maintenance in every process, and waits for what is under way. Zero resumes.
pub fn pause(store: &Store, duration: Duration) -> Result<()> {
    store.check_writable()?;
    store.log.hold(Hold::Pause, "", duration)?;
    if !duration.is_zero() {
        store.locks.wait_for(Lock::Commit)?;
    }
    Ok(())
}

pub fn paused_for(store: &Store) -> Result<Option<Duration>> {
    Ok(store.log.holder(Hold::Pause)?.map(|(_, left)| left))
}
