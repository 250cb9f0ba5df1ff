//! Removing snapshots.

use super::Lake;
use super::metadata::timestamp;
use crate::data::Batch;
use crate::error::Result;
use crate::host::Connection;
use crate::ids::SnapshotId;
use crate::sql;
use crate::time::retry_conflicts;

/// Which snapshots to expire. The newest never is.
#[derive(Clone, Debug)]
pub enum Expiry {
    /// Microseconds since 1970.
    OlderThan(i64),
    Versions(Vec<u64>),
    /// As the lake's option `expire_older_than` says, if it has one.
    ByOption,
}

impl Lake {
    /// In order.
    pub fn expirable(&self, connection: &Connection, expiry: &Expiry) -> Result<Vec<SnapshotId>> {
        if let Some(ids) = self.expirable_in_sqlite(connection, expiry)? {
            return Ok(ids);
        }
        let criterion = match expiry {
            Expiry::OlderThan(time) => format!(", older_than => {}", timestamp(*time)),
            Expiry::Versions(ids) if ids.is_empty() => return Ok(Vec::new()),
            Expiry::Versions(ids) => versions(ids),
            Expiry::ByOption => String::new(),
        };
        let lake = sql::literal(&self.name);
        let query = format!("SELECT snapshot_id FROM ducklake_expire_snapshots({lake}, dry_run => true{criterion})");
        connection.rows(&query)?.iter().map(|row| row.get(0)).collect()
    }

    /// When the oldest snapshot was made, in microseconds since 1970.
    pub fn oldest_time(&self, connection: &Connection) -> Result<i64> {
        let query = "SELECT CAST(snapshot_time AS TIMESTAMPTZ) FROM {ducklake_snapshot} ORDER BY snapshot_id LIMIT 1";
        self.catalog_value(connection, query)
    }
}

/// Returns stock's columns, and `dry_run`. `ids` is not empty.
///
/// DuckLake caches statistics for each attachment, table and snapshot. It frees only those of the attachment that expires them.
pub fn expire(connection: &Connection, attachment: &str, ids: &[SnapshotId], dry_run: bool) -> Result<Batch> {
    let (lake, ids) = (sql::literal(attachment), versions(ids));
    let query = format!("SELECT *, {dry_run} FROM ducklake_expire_snapshots({lake}, dry_run => {dry_run}{ids})");
    retry_conflicts(|| connection.transaction(|| connection.query(&query)))
}

fn versions(ids: &[impl ToString]) -> String {
    format!(", versions => [{}]", sql::list(ids.iter().map(ToString::to_string)))
}
