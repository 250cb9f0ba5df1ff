//! The newest snapshot, as cheaply as each catalog gives it.

use super::{Catalog, Lake};
use crate::data::{Row, row};
use crate::error::{Result, error};
use crate::host::Connection;
use crate::ids::SnapshotId;
use crate::pg::Session;
use crate::{disk, sql};
use lakefront_core::ports::{Newest, Snapshot, Stamp};

const NEWEST: &str = "ORDER BY snapshot_id DESC LIMIT 1";

fn from_rows(rows: &[Row]) -> Result<Snapshot> {
    let row = rows.first().ok_or_else(|| error!(Corrupt, "the catalog has no snapshot"))?;
    Ok(Snapshot { id: row.get(0)?, schema_version: row.get(1)? })
}

/// SQL on the catalog for the lowest id that a data file or delete file from after `snapshot` can have.
pub(super) fn next_file_sql(snapshot: SnapshotId) -> String {
    format!("(SELECT next_file_id FROM {{ducklake_snapshot}} WHERE snapshot_id = {snapshot})")
}

impl Lake {
    pub fn snapshot(&self, connection: &Connection) -> Result<Snapshot> {
        let newest = |table: &str| format!("SELECT snapshot_id::BIGINT, schema_version::BIGINT FROM {table} {NEWEST}");
        let native = |table: &str| {
            let query = sql::literal(&format!("SELECT snapshot_id, schema_version FROM {table} {NEWEST}"));
            let call = format!("{}_query({}, {query})", self.catalog.kind(), sql::literal(&self.metadata_catalog));
            // Prepared, these functions crash on their second run: they keep the transaction that bound them.
            connection.rows(&newest(&call))
        };
        from_rows(&match self.catalog {
            Catalog::Sqlite(_) => native("ducklake_snapshot")?,
            Catalog::Postgres(_) => native(&self.postgres_table("ducklake_snapshot"))?,
            _ => connection.batch(&newest(&self.metadata("ducklake_snapshot")))?.rows()?,
        })
    }

    /// As [`Lake::snapshot`], in one round trip on a connection of our own, and with its time.
    pub fn snapshot_in(&self, postgres: &Session) -> Result<Newest> {
        let (table, time) =
            (self.postgres_table("ducklake_snapshot"), "CAST(date_part('epoch', snapshot_time) * 1000000 AS BIGINT)");
        let rows = postgres.query(&format!("SELECT snapshot_id, schema_version, {time} FROM {table} {NEWEST}"), &[])?;
        Ok(Newest { snapshot: from_rows(&rows)?, made_at: rows[0].get(2)? })
    }

    /// Postgres's SQL for the newest snapshot's row, from `FROM` on.
    pub fn newest_sql(&self) -> String {
        format!("FROM {} {NEWEST}", self.postgres_table("ducklake_snapshot"))
    }

    pub fn exists_in(postgres: &Session, namespace: &str) -> Result<bool> {
        postgres.value("SELECT to_regclass($1) IS NOT NULL", &row![sql::path(&[namespace, "ducklake_snapshot"])].0)
    }

    pub(super) fn postgres_table(&self, table: &str) -> String {
        sql::path(&[&self.metadata_schema, table])
    }

    /// The size and time of a file catalog and of its journal. Every commit changes it. Neither file is opened:
    /// closing one would release the locks that DuckDB holds on it.
    pub fn file_stamp(&self) -> Stamp {
        let journal = if matches!(self.catalog, Catalog::Sqlite(_)) { "-wal" } else { ".wal" };
        Stamp(["", journal].map(|suffix| {
            let metadata = disk::beside(self.catalog.file()?, suffix).metadata().ok()?;
            Some((metadata.len(), chrono::DateTime::<chrono::Utc>::from(metadata.modified().ok()?).timestamp_micros()))
        }))
    }
}
