//! Removes entries that are flushed and no longer wanted.

use crate::error::Result;
use crate::host::Connection;
use crate::store::Store;
use crate::wal::Source;
use std::time::Duration;

/// `retention` stands in for the lake's `wal_retention`.
pub fn trim(store: &Store, connection: &Connection, retention: Option<Duration>) -> Result<()> {
    let history = store.log.history();
    let lsn = trim_point(store, connection, retention)?;
    // A lost reply can leave a flush without its files. Put those back first, while the entries that could rebuild them exist.
    store.put_back_lost_files(connection)?;
    store.log.trim(history, lsn)
}

/// The LSN up to which [`trim`] removes entries. Some below the floor are left if a process died while it trimmed.
pub fn trim_point(store: &Store, connection: &Connection, retention: Option<Duration>) -> Result<u64> {
    let control = store.log.control()?;
    if control.trimmed >= control.flushed {
        return Ok(control.trimmed);
    }
    let retention = retention.map_or_else(|| store.settings(connection).map(|settings| settings.wal_retention), Ok)?;
    let flushed = control.flushed.min(store.position(connection)?.watermark.floor());
    let needed = store.log.oldest_position(Source::Wal)?.map_or(flushed, |position| position as u64);
    store.log.trim_point(flushed.min(needed), retention)
}
