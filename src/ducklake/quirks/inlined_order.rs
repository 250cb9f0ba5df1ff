//! The tables whose inlined rows DuckLake's own flush gets wrong.
//!
//! It writes deleted rows too, and then finds their places in the files by sorting and partitioning the catalog's copy of
//! them again. That copy has other types and may come in another order, so the wrong rows are marked as deleted. It also
//! looks up a sort's columns by their present positions in rows that were inlined under other columns.

use super::buckets::is_hashed_as_text;
use crate::data::Table;
use crate::ducklake::compaction::renamed;
use crate::ducklake::inlined::Inlined;
use crate::ducklake::{Catalog, Lake};
use crate::error::{Result, bail};
use crate::host::Connection;
use crate::ids::{ColumnId, TableId};

impl Lake {
    pub fn flush_may_misplace(&self, connection: &Connection, table_id: TableId, inlined: Inlined) -> Result<bool> {
        let of_table = |name: &str| format!("FROM {{{name}}} WHERE table_id = {table_id}");
        let is_sorted = format!("EXISTS (SELECT 1 {} AND end_snapshot IS NULL)", of_table("ducklake_sort_info"));
        let is_at_risk = if inlined.rows > inlined.live_rows {
            format!("{is_sorted} OR EXISTS (SELECT 1 {})", of_table("ducklake_partition_info"))
        } else {
            format!("{is_sorted} AND (SELECT count(*) {}) > 1", of_table("ducklake_schema_versions"))
        };
        self.catalog_value(connection, &format!("SELECT {is_at_risk} AS is_at_risk"))
    }

    /// In a DuckDB file, it hashes rows that do not lie side by side: see `buckets`.
    pub fn flush_may_crash(&self, connection: &Connection, table: &Table) -> Result<bool> {
        if !matches!(self.catalog, Catalog::DuckDb(_)) {
            return Ok(false);
        }
        let query = format!(
            "SELECT column_id FROM {{ducklake_partition_column}} WHERE table_id = {} AND transform LIKE 'bucket%'",
            table.id
        );
        let ids =
            self.catalog_rows(connection, &query)?.iter().map(|row| row.get(0)).collect::<Result<Vec<ColumnId>>>()?;
        // Rows are flushed by the partitions and types that they were inlined under, which may be gone.
        let types = format!("SELECT column_id, column_type FROM {{ducklake_column}} WHERE table_id = {}", table.id);
        for row in self.catalog_rows(connection, &types)? {
            let name: String = row.get(1)?;
            let is_nested = ["struct", "list", "map"].contains(&name.as_str());
            if ids.contains(&row.get(0)?)
                && (is_nested || is_hashed_as_text(&crate::ducklake::schema::parse_type(&name, &[])))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Runs `flush` in the open transaction, and fails if the table's rows are no longer the same afterwards.
pub fn keeping_rows<T>(
    connection: &Connection,
    attachment: &str,
    table: &Table,
    flush: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let digest = format!("SELECT coalesce(sum(hash(stored::VARCHAR)), 0)::VARCHAR FROM {}", renamed(attachment, table));
    let before: String = connection.value(&digest)?;
    let flushed = flush()?;
    if connection.value::<String>(&digest)? != before {
        bail!(Invalid, "DuckLake's flush would change its rows: open the lake with lakefront_open");
    }
    Ok(flushed)
}
