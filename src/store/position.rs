//! Where the lake stands: its newest snapshot, with that snapshot's schema and watermark.

use super::Store;
use crate::error::{Result, bail};
use crate::host::Connection;
use crate::lake::books::{FLUSH_MESSAGE, WritePath};
use crate::lake::{Schema, Snapshot, Watermark};
use crate::wal::{History, Log};
use std::sync::Arc;

/// Over more snapshots than this, reading the watermark is the cheaper way.
const MOST_FOLLOWED: i64 = 1000;

/// The lake at one snapshot.
#[derive(Clone)]
pub struct Position {
    pub history: History,
    pub snapshot: Snapshot,
    pub schema: Arc<Schema>,
    pub watermark: Watermark,
}

impl Position {
    pub fn dated_schema(&self) -> DatedSchema {
        DatedSchema { history: self.history, schema: self.schema.clone() }
    }
}

impl Store {
    /// The newest snapshot.
    pub fn snapshot(&self, connection: &Connection) -> Result<Snapshot> {
        Ok(self.joined_snapshot(connection)?.0)
    }

    /// The newest schema.
    pub fn schema(&self, connection: &Connection) -> Result<Arc<Schema>> {
        let (snapshot, history) = self.joined_snapshot(connection)?;
        self.schema_in(connection, snapshot, history)
    }

    /// The schema of any snapshot.
    pub fn schema_at(&self, connection: &Connection, snapshot: Snapshot) -> Result<Arc<Schema>> {
        let known = self.schema.lock().clone();
        match known
            .filter(|known| known.history == self.log.history() && known.schema.version == snapshot.schema_version)
        {
            Some(known) => Ok(known.schema),
            None => Schema::load(connection, &self.lake, &self.twin.name, snapshot).map(Arc::new),
        }
    }

    /// The newest schema, with what orders it among those that this process has seen.
    pub fn dated_schema(&self, connection: &Connection) -> Result<DatedSchema> {
        let (snapshot, history) = self.joined_snapshot(connection)?;
        Ok(DatedSchema { history, schema: self.schema_in(connection, snapshot, history)? })
    }

    fn schema_in(&self, connection: &Connection, snapshot: Snapshot, history: History) -> Result<Arc<Schema>> {
        let (mut newest, wanted) = (self.schema.lock(), (history, snapshot.schema_version));
        if let Some(known) = newest.as_ref().filter(|known| known.date() == wanted) {
            return Ok(known.schema.clone());
        }
        let schema = Arc::new(Schema::load(connection, &self.lake, &self.twin.name, snapshot)?);
        if newest.as_ref().is_none_or(|newest| newest.date() < wanted) {
            if schema.lake_id != self.lake_id && !self.lake.is_working_catalog() {
                bail!(
                    Unavailable,
                    "its schema _lakefront was made or dropped since it was opened: close it and open it again"
                );
            }
            *newest = Some(DatedSchema { history, schema: schema.clone() });
        }
        Ok(schema)
    }

    pub fn position(&self, connection: &Connection) -> Result<Position> {
        let (snapshot, history) = self.joined_snapshot(connection)?;
        self.position_at(connection, snapshot, history)
    }

    /// The end of the log as `find_end` gives it, and then the position. Its snapshot knows every table that the entries
    /// name, and both are of one history.
    pub fn end_and_position(
        &self,
        connection: &Connection,
        find_end: fn(&Log) -> Result<u64>,
    ) -> Result<(u64, Position)> {
        loop {
            let history = self.log.history();
            let end = if self.has_wal() { find_end(&self.log)? } else { 0 };
            let position = self.position(connection)?;
            if position.history == history {
                return Ok((end.max(position.watermark.lsn), position));
            }
        }
    }

    pub(super) fn position_at(
        &self,
        connection: &Connection,
        snapshot: Snapshot,
        history: History,
    ) -> Result<Position> {
        let schema = self.schema_in(connection, snapshot, history)?;
        let known = self.position.lock().clone().filter(|known| known.history == history);
        let watermark = match known {
            // Only a flush moves it.
            Some(known) if known.snapshot == snapshot || self.write_path == WritePath::Lake => Some(known.watermark),
            _ if schema.books.is_empty() => Some(Watermark::default()),
            Some(known) => self.follow_watermark(&known, snapshot)?,
            None => None,
        };
        let watermark = watermark.map_or_else(|| Watermark::read(connection, &self.twin.name, snapshot.id), Ok)?;
        let position = Position { history, snapshot, schema, watermark };
        *self.position.lock() = Some(position.clone());
        Ok(position)
    }

    /// The watermark as this process last saw it, without a query.
    pub fn known_watermark(&self) -> Watermark {
        self.position.lock().as_ref().map(|known| known.watermark.clone()).unwrap_or_default()
    }

    /// On Postgres, DuckLake takes a dozen round trips to read the watermark's row. The messages of the snapshots since
    /// a known one tell it in one, provided that none has expired, and that nothing but flushes wrote to that row. The
    /// message of a flush that holds a table back does not end in its LSN.
    fn follow_watermark(&self, known: &Position, now: Snapshot) -> Result<Option<Watermark>> {
        let then = known.snapshot;
        let is_near = then.schema_version == now.schema_version && (1..=MOST_FOLLOWED).contains(&(now.id - then.id));
        let table = known.schema.books.iter().find(|table| table.name == "watermark");
        let (true, Some(postgres), Some(table)) = (is_near, self.postgres(), table) else { return Ok(None) };
        let activity = self.lake.activity_in(postgres, then.id + 1, now.id)?;
        let mut moves =
            activity.iter().filter(|one| one.written.contains(&table.id) || one.our_message.starts_with(FLUSH_MESSAGE));
        let watermark = moves.try_fold(known.watermark.clone(), |_, one| {
            one.our_message.strip_prefix(FLUSH_MESSAGE)?.trim().parse().ok().map(Watermark::at)
        });
        Ok(watermark.filter(|_| activity.len() as i64 == now.id - then.id))
    }
}

/// A schema, and the history that it was read in. A lake that has moved backwards uses its versions again.
#[derive(Clone)]
pub struct DatedSchema {
    pub history: History,
    pub schema: Arc<Schema>,
}

impl DatedSchema {
    /// Higher for one that was current later.
    pub fn date(&self) -> (History, i64) {
        (self.history, self.schema.version)
    }
}
