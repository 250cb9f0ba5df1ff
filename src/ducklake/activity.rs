//! What each snapshot did to which tables.

use super::{Change, Lake, REWRITE};
use crate::data::{Row, row};
use crate::error::Result;
use crate::host::Connection;
use crate::ids::{SnapshotId, TableId};
use crate::pg::Session;
use lakefront_core::ports::Snapshot;

pub struct Activity {
    pub snapshot: Snapshot,
    /// Microseconds since 1970.
    pub time: i64,
    /// Its commit message, if lakefront made it. Otherwise empty.
    pub our_message: String,
    changes: Vec<(Change, TableId)>,
}

impl Lake {
    /// In order, for the snapshots from `lo` to `hi` that have not expired.
    pub fn activity(&self, connection: &Connection, lo: SnapshotId, hi: SnapshotId) -> Result<Vec<Activity>> {
        let query = query("CAST(snapshot_time AS TIMESTAMPTZ)", &format!("{lo} AND {hi}"));
        self.catalog_rows(connection, &query)?.iter().map(Activity::from_row).collect()
    }

    /// As [`Lake::activity`], in one round trip on a connection of our own.
    pub fn activity_in(&self, postgres: &Session, lo: SnapshotId, hi: SnapshotId) -> Result<Vec<Activity>> {
        let query = query("CAST(date_part('epoch', snapshot_time) * 1000000 AS BIGINT)", "$1 AND $2");
        postgres.query(&self.expand(&query), &row![lo, hi].0)?.iter().map(Activity::from_row).collect()
    }
}

/// Both arguments are SQL.
fn query(time: &str, range: &str) -> String {
    format!(
        "SELECT snapshot_id, schema_version, {time} AS made_at,
                coalesce(CASE WHEN author = 'lakefront' THEN commit_message END, '') AS our_message,
                coalesce(changes_made, '') AS changes
         FROM {{ducklake_snapshot}} LEFT JOIN {{ducklake_snapshot_changes}} USING (snapshot_id)
         WHERE snapshot_id BETWEEN {range} ORDER BY 1"
    )
}

impl Activity {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            snapshot: Snapshot { id: row.get(0)?, schema_version: row.get(1)? },
            time: row.get(2)?,
            our_message: row.get(3)?,
            changes: super::changes_made::parse(&row.get::<String>(4)?),
        })
    }

    /// The tables to which it did one of these things.
    pub fn tables(&self, kinds: &[Change]) -> impl Iterator<Item = TableId> {
        self.changes.iter().filter(|(change, _)| kinds.contains(change)).map(|(_, id)| *id)
    }

    pub fn has(&self, kinds: &[Change], table_id: TableId) -> bool {
        self.tables(kinds).any(|id| id == table_id)
    }

    /// Whether it did anything to the table.
    pub fn names(&self, table_id: TableId) -> bool {
        self.changes.iter().any(|(_, id)| *id == table_id)
    }

    /// The tables whose rows it may have changed. A rewrite by lakefront looks like an update, and changes none.
    pub fn written(&self) -> impl Iterator<Item = TableId> {
        self.tables(if self.our_message == REWRITE { &[] } else { Change::WRITES })
    }

    pub fn is_flush(&self) -> bool {
        self.our_message.starts_with(lakefront_core::flush::FLUSH_MESSAGE)
    }
}
