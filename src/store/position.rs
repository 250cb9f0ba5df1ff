//! Where the lake stands: its newest snapshot, with that snapshot's schema and watermark.

use super::Store;
use crate::error::Result;
use crate::host::Connection;
use crate::lake::books::{self, FLUSH_MESSAGE, WritePath};
use crate::lake::{Schema, Snapshot};
use std::sync::Arc;

/// Over more snapshots than this, reading the watermark is the cheaper way.
const MOST_FOLLOWED: i64 = 1000;

/// The lake at one snapshot.
#[derive(Clone)]
pub struct Position {
    pub snapshot: Snapshot,
    pub schema: Arc<Schema>,
    /// The snapshot holds the log up to this LSN, and nothing after it.
    pub watermark: u64,
}

impl Store {
    pub fn position(&self, connection: &Connection) -> Result<Position> {
        let snapshot = self.snapshot(connection)?;
        let schema = self.schema_at(connection, snapshot)?;
        let known = *self.watermark.lock();
        let watermark = match known {
            // Only a flush moves it.
            Some((then, lsn)) if then == snapshot || self.write_path == WritePath::Lake => Some(lsn),
            _ if schema.books.is_empty() => Some(0),
            Some(known) => self.follow_watermark(&schema, known, snapshot)?,
            None => None,
        };
        let watermark = watermark.map_or_else(|| books::watermark(connection, &self.twin.name, snapshot.id), Ok)?;
        *self.watermark.lock() = Some((snapshot, watermark));
        Ok(Position { snapshot, schema, watermark })
    }

    /// On Postgres, DuckLake takes a dozen round trips to read the watermark's row. The messages of the snapshots since
    /// a known one tell it in one, provided that none has expired, and that nothing but flushes wrote to that row.
    fn follow_watermark(&self, schema: &Schema, (then, lsn): (Snapshot, u64), now: Snapshot) -> Result<Option<u64>> {
        let is_near = then.schema_version == now.schema_version && (1..=MOST_FOLLOWED).contains(&(now.id - then.id));
        let table = schema.books.iter().find(|table| table.name == "watermark");
        let (true, Some(postgres), Some(table)) = (is_near, self.postgres(), table) else { return Ok(None) };
        let activity = self.lake.activity_in(postgres, then.id + 1, now.id)?;
        let mut moves =
            activity.iter().filter(|one| one.written.contains(&table.id) || one.our_message.starts_with(FLUSH_MESSAGE));
        let lsn = moves.try_fold(lsn, |_, one| one.our_message.strip_prefix(FLUSH_MESSAGE)?.trim().parse().ok());
        Ok(lsn.filter(|_| activity.len() as i64 == now.id - then.id))
    }
}
