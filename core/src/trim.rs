//! Removes entries that are flushed and no longer wanted, and idempotency keys that have expired.

use crate::error::{Result, bail};
use crate::ids::Lsn;
use crate::node::Session;
use crate::ports::{Cursor, Lake, Source};
use std::time::Duration;

impl<L: Lake> Session<'_, L> {
    /// `retention` stands in for the lake's own.
    pub fn trim(&self, retention: Option<Duration>) -> Result<()> {
        let history = self.node.log().history();
        let lsn = self.trim_point(retention)?;
        // A lost reply can leave a flush without its files. Put those back first, while the entries that could rebuild
        // them still exist.
        self.put_back_lost_files()?;
        self.node.log().trim(history, lsn)?;
        self.node.log().delete_expired_keys()
    }

    /// The LSN up to which [`Session::trim`] removes entries.
    pub fn trim_point(&self, retention: Option<Duration>) -> Result<Lsn> {
        let control = self.node.log().control()?;
        if control.trimmed >= control.flushed {
            // Entries below the floor are left if a process died while it trimmed.
            return Ok(control.trimmed);
        }
        let retention = retention.map_or_else(|| self.lake.wal_retention(), Ok)?;
        let mut limit = control.flushed.min(self.position()?.watermark.floor());
        if let Some(Cursor::Wal(needed)) = self.node.shared.consumers.oldest(Source::Wal)? {
            limit = limit.min(needed);
        }
        self.node.log().last_older_than(retention, limit)
    }

    /// Trims up to an entry that is flushed, whoever has yet to read it. Only a repair asks for that.
    pub fn force_trim(&self, lsn: Lsn) -> Result<()> {
        let position = self.position()?;
        if position.watermark.floor() < lsn {
            bail!(Conflict, "WAL entry {lsn} is still pending, and so cannot be trimmed");
        }
        self.node.log().trim(position.history, lsn)
    }
}
