//! What makes a write safe to repeat: producers, where each has got to, and idempotency keys.

use crate::coerce::check_text;
use crate::data::{Row, row};
use crate::error::{Context, Result, bail};
use crate::host::Connection;
use crate::store::Store;
use lakefront_core::admission::Sequence;
use sha2::{Digest, Sha256};

const LONGEST_NAME: usize = 512;

/// Reads the arguments `producer`, `first_sequence` and `sequence`.
pub(super) fn sequence(producer: Option<String>, first: Option<i64>, last: Option<i64>) -> Result<Option<Sequence>> {
    let (producer, last) = match (producer, first, last) {
        (None, None, None) => return Ok(None),
        (Some(producer), _, Some(last)) => (producer, last),
        _ => bail!(Invalid, "producer and sequence go together: give both, or neither"),
    };
    check_name(&producer)?;
    let first = first.unwrap_or(last);
    if first > last {
        bail!(Invalid, "first_sequence is {first}, above sequence, which is {last} and names the batch's last message");
    }
    Ok(Some(Sequence { producer, first, last }))
}

fn check_name(producer: &str) -> Result<()> {
    if producer.is_empty() || producer.len() > LONGEST_NAME || producer.contains('\0') {
        bail!(Invalid, "a producer's name has 1 to {LONGEST_NAME} bytes, none of them NUL");
    }
    check_text(producer.as_bytes()).map_err(|bad| bad.cause).context(|| "argument producer")
}

/// An idempotency key as it is stored: a hash, so that each takes the same room, and any text will do.
pub(super) fn stored_key(key: &str) -> Result<String> {
    if key.is_empty() || key.len() > LONGEST_NAME {
        bail!(Invalid, "an idempotency_key has 1 to {LONGEST_NAME} bytes");
    }
    Ok(format!("{:.32x}", Sha256::digest(key)))
}

/// `producer, sequence, lsn`.
pub fn producers(store: &Store, connection: &Connection) -> Result<Vec<Row>> {
    let producers = store.write_path().producers(store, connection)?;
    Ok(producers.into_iter().map(|(name, progress)| row![name, progress.sequence, progress.lsn]).collect())
}

/// Forgets a producer, and returns where it stood.
pub fn reset_producer(store: &Store, connection: &Connection, name: &str) -> Result<Vec<Row>> {
    store.check_writable()?;
    let mut known = producers(store, connection)?;
    known.retain(|row| row.0[0] == name.into());
    if !known.is_empty() {
        store.write_path().forget_producer(store, connection, name)?;
    }
    Ok(known)
}
