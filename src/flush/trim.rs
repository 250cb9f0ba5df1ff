//! Removes entries that are flushed and no longer wanted.

use crate::error::Result;
use crate::host::Connection;
use crate::store::Store;
use crate::wal::Source;
use std::time::Duration;

/// `retention` stands in for the lake's `wal_retention`.
pub fn trim(store: &Store, connection: &Connection, retention: Option<Duration>) -> Result<()> {
    let control = store.log.control()?;
    if control.trimmed < control.flushed {
        let retention =
            retention.map_or_else(|| store.settings(connection).map(|settings| settings.wal_retention), Ok)?;
        let flushed = control.flushed.min(store.position(connection)?.watermark);
        let needed = store.log.oldest_position(Source::Wal)?.map_or(flushed, |position| position as u64);
        // Only behind flushes that are whole.
        store.put_back_lost_files(connection)?;
        store.log.trim(store.log.trim_point(flushed.min(needed), retention)?)?;
    }
    Ok(())
}
