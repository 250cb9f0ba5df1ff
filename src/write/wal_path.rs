//! The write path `'wal'`: check against the schema that was last seen, and append if it still holds.

use super::check::check;
use super::{Write, Written};
use crate::data::Changes;
use crate::error::{Kind, Result, bail};
use crate::host::Pool;
use crate::lake::Watermark;
use crate::store::Store;
use crate::time::{WAIT_LIMIT, poll};
use crate::wal::{Appended, Lock};
use std::sync::Arc;
use std::time::Instant;

pub fn write(store: &Store, pool: &Arc<Pool>, write: &Write) -> Result<Written> {
    let started = Instant::now();
    let mut cached = store.cached_basis();
    while started.elapsed() < WAIT_LIMIT {
        let connection = pool.get()?;
        let is_fresh = cached.is_none();
        let checked = cached.take().map_or_else(|| store.fresh_basis(&connection), Ok)?;
        let outcome = check(&connection, &checked.schema, write).and_then(|steps| {
            steps.iter().try_for_each(|step| checked.schema.check_flushable(&step.table)).map(|()| steps)
        });
        drop(connection);
        let steps = match outcome {
            Err(cause) if cause.kind == Kind::Invalid && !is_fresh => continue,
            // A message that was stored once is a duplicate, even if the table would no longer take it.
            Err(cause) => {
                return as_duplicate(store, write)
                    .map(|answer| Written::new(checked.dated_schema(), &[]).answered(write, answer))
                    .unwrap_or(Err(cause));
            }
            Ok(steps) => steps,
        };
        let written = Written::new(checked.dated_schema(), &steps);
        if steps.is_empty() {
            return match as_duplicate(store, write) {
                Some(answer) => written.answered(write, answer),
                None => Ok(written),
            };
        }
        if steps.iter().any(|step| checked.keying == Some(step.table.id)) {
            wait_for_key(store)?;
            continue;
        }
        wait_for_held_tables(store, pool, &steps)?;
        match store.log.append(&steps, checked.basis, write.sequence.clone())? {
            (Appended::Stale, _) => {}
            (answer, bytes) => return Written { bytes, ..written }.answered(write, answer),
        }
    }
    bail!(Conflict, "nothing was written: the lake's schema kept changing for {WAIT_LIMIT:?}. Try again")
}

fn as_duplicate(store: &Store, write: &Write) -> Option<Appended> {
    let sequence = write.sequence.as_ref()?;
    let (stored, lsn) = store.log.producer(&sequence.producer).ok()??;
    sequence.refusal(stored, lsn)
}

/// What waits for the tables that are held back has a limit of its own, so that it takes no room from the others.
fn wait_for_held_tables(store: &Store, pool: &Arc<Pool>, steps: &[Changes]) -> Result<()> {
    let limit = store.tuning.max_pending_bytes;
    let is_full = |watermark: &Watermark| {
        steps.iter().any(|step| watermark.held.contains_key(&step.table.id))
            && watermark.held.values().map(|held| held.bytes).sum::<u64>() > limit
    };
    let has_room = || Ok((!is_full(&store.position(&*pool.get()?)?.watermark)).then_some(()));
    if is_full(&store.known_watermark()) && poll(WAIT_LIMIT, has_room)?.is_none() {
        bail!(
            Unavailable,
            "nothing was written: the table cannot be flushed, and more than max_pending_bytes ({limit}) is waiting. \
         lakefront_flush says why"
        );
    }
    Ok(())
}

/// `set_key` holds the commit lock. If its mark outlasts the lock, it has died.
fn wait_for_key(store: &Store) -> Result<()> {
    let _lock = store.locks.wait_for(Lock::Commit)?;
    store.log.control()?.keying.map_or(Ok(()), |_| store.log.set_keying(None))
}
