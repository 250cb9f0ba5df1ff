//! The write path `'wal'`: check against the schema that was last seen, and append if it still holds.

use super::check::check;
use super::{Write, Written};
use crate::error::{Kind, Result, bail};
use crate::host::Pool;
use crate::store::Store;
use crate::time::WAIT_LIMIT;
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
        let outcome = check(&connection, &checked.schema, write);
        drop(connection);
        let steps = match outcome {
            Err(cause) if cause.kind == Kind::Invalid && !is_fresh => continue,
            // A message that was stored once is a duplicate, even if the table would no longer take it.
            Err(cause) => {
                return as_duplicate(store, write)
                    .map(|answer| Written::new(&checked.schema, &[]).answered(write, answer))
                    .unwrap_or(Err(cause));
            }
            Ok(steps) => steps,
        };
        let written = Written::new(&checked.schema, &steps);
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

/// `set_key` holds the commit lock. If its mark outlasts the lock, it has died.
fn wait_for_key(store: &Store) -> Result<()> {
    let _lock = store.locks.wait_for(Lock::Commit)?;
    store.log.control()?.keying.map_or(Ok(()), |_| store.log.set_keying(None))
}
