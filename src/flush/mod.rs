//! Moves entries from the log into the lake, exactly once. Any process may, at any time: the watermark is the fence.

pub mod dead_letters;
mod meter;
mod trim;

pub use meter::Meter;
pub use trim::{trim, trim_point};

use crate::data::Changes;
use crate::disk::Mode;
use crate::error::{Kind, Result, bail, error};
use crate::fault;
use crate::host::Connection;
use crate::lake::books::{self, FLUSH_MESSAGE};
use crate::lake::retry_conflicts;
use crate::pending::{Resolved, fold, resolve};
use crate::store::{Commit, Position, Store};
use crate::time::{WAIT_LIMIT, poll};
use crate::wal::{Hold, Lock, PAGE_BYTES};
use std::time::Duration;

/// How long a flush lets another go first. That one may be frozen, so it then goes ahead without the lock.
const COURTESY: Duration = Duration::from_secs(3);

pub struct Flushed {
    pub lsn: u64,
    /// How many rows this call moved.
    pub row_count: u64,
    pub snapshot_id: i64,
}

/// Returns once every write that returned before the call is in the lake.
pub fn flush(store: &Store, connection: &Connection) -> Result<Flushed> {
    let end = store.log.end()?;
    let has_work = store.position(connection)?.watermark < end;
    if has_work {
        store.check_writable()?;
        poll(WAIT_LIMIT, || Ok(paused_for(store)?.is_none_or(|left| left > WAIT_LIMIT).then_some(())))?;
    }
    let _lock = has_work.then(|| store.locks.acquire(Lock::Commit, Mode::Exclusive, COURTESY)).transpose()?;
    drain(store, connection, end)
}

/// Flushes up to `end`, for a caller that holds the commit lock.
pub fn drain(store: &Store, connection: &Connection, end: u64) -> Result<Flushed> {
    let mut row_count = 0;
    loop {
        let step = retry_conflicts(|| {
            let position = store.position(connection)?;
            // This also makes up for a flusher that died between its commit and its note.
            if !store.read_only {
                store.log.note_flush(position.watermark)?;
            }
            if position.watermark >= end {
                return Ok(Some(position));
            }
            row_count += flush_batch(store, connection, &position, end)?;
            Ok(None)
        });
        let step = step.map_err(|cause| match cause.kind {
            Kind::Conflict => error!(
                Conflict,
                "other writers have kept committing first for {WAIT_LIMIT:?}. The pending writes are safe, and show in \
                 the live views: flush again when plain SQL leaves their tables alone for a moment ({cause})"
            ),
            _ => cause,
        })?;
        if let Some(position) = step {
            return Ok(Flushed { lsn: position.watermark, row_count, snapshot_id: position.snapshot.id });
        }
    }
}

fn flush_batch(store: &Store, connection: &Connection, position: &Position, end: u64) -> Result<u64> {
    if let Some(left) = paused_for(store)? {
        bail!(Unavailable, "flushes are paused for {left:.0?} more: lakefront_pause with '0 seconds' resumes them");
    }
    // Decoded, joined and folded, a batch is in memory three times.
    let mut room = (store.tuning.max_pending_bytes / 4).clamp(1 << 20, 64 << 20);
    let (mut resolved, mut last) = (Resolved::default(), position.watermark);
    while room > 0 && last < end {
        let entries = store.log.read(last, end, room.min(PAGE_BYTES))?;
        room = room.saturating_sub(entries.iter().map(|entry| entry.size).sum());
        last = entries.last().map_or(end, |entry| entry.lsn);
        resolve(connection, &position.schema, &entries, &mut resolved)?;
    }
    let mut row_count = 0;
    let mut nets = Vec::new();
    for parts in resolved.tables.into_values() {
        let changes = Changes::concat(&parts)?;
        drop(parts);
        row_count += changes.len() as u64;
        nets.push(fold(&changes)?);
    }
    let letters = dead_letters::compose(connection, &resolved.dead)?;
    fault::point("flush.after_read")?;

    store.twin.follow_options(connection, &store.lake)?;
    let (attachment, message) = (&store.twin.name, &format!("{FLUSH_MESSAGE} {last}"));
    let tables: &Vec<_> = &nets.iter().map(|net| net.table.as_ref()).collect();
    store.commit(connection, Commit { attachment, message, position, tables, lock: None }, || {
        books::move_watermark(connection, attachment, position.watermark, last)?;
        nets.iter().try_for_each(|net| net.apply_to_lake(store, connection, attachment, position))?;
        if letters.len() > 0 {
            books::add_dead_letters(connection, attachment, letters)?;
        }
        Ok(row_count)
    })
}

/// Flushes up to a damaged entry, and then past it, leaving a dead letter with its bytes. Only a repair asks for that.
pub fn bury(store: &Store, connection: &Connection, lsn: u64) -> Result<()> {
    let lock = store.locks.wait_for(Lock::Commit)?;
    drain(store, connection, lsn - 1)?;
    retry_conflicts(|| {
        let position = &store.position(connection)?;
        if position.watermark >= lsn {
            return Ok(());
        }
        let letter = dead_letters::for_damaged(lsn, &store.log.raw_entry(lsn)?)?;
        let (attachment, message) = (&store.twin.name, &format!("{FLUSH_MESSAGE} {lsn}, which is damaged"));
        // Both rows are inlined. So there is no file to copy, and the data path need not be reachable.
        store.compact(connection, Commit { attachment, message, position, tables: &[], lock: Some(&lock) }, || {
            books::move_watermark(connection, attachment, position.watermark, lsn)?;
            books::add_dead_letters(connection, attachment, letter)
        })
    })?;
    store.log.note_flush(lsn)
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
