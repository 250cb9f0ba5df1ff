//! Keeps a table's least and greatest text true, by which DuckDB drops filters and joins.
//!
//! A file has no bounds for a column if they hold NUL, or begin with 256 bytes that are not ASCII. DuckLake then forgets
//! the table's, takes that for a column of NULLs, and adopts those of the next file: earlier rows are no longer found.
//! The empty text is a true lower bound that keeps the upper one unknown. As that may be needed after every commit, it
//! is set here without the snapshot that `statistics` makes.

use crate::data::{Field, Table, Type};
use crate::ducklake::Lake;
use crate::error::Result;
use crate::host::Connection;
use crate::ids::{ColumnId, TableId};

impl Lake {
    /// Runs `commit`, which writes files of `tables`.
    pub(in crate::ducklake) fn keeping_bounds<T>(
        &self,
        connection: &Connection,
        tables: &[&Table],
        commit: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let mut texts = Vec::new();
        tables.iter().for_each(|table| add_texts(&mut texts, table.id, &table.fields));
        if texts.is_empty() {
            return commit();
        }
        let lost = self.mend_bounds(connection, tables, &texts, Vec::new())?;
        let value = commit()?;
        // The commit stands. What fails here is mended before the next.
        let _ = self.mend_bounds(connection, tables, &texts, lost);
        Ok(value)
    }

    /// Mends those of `texts` that have no bounds, and `lost`, for which DuckLake may have used what it had in memory.
    fn mend_bounds(
        &self,
        connection: &Connection,
        tables: &[&Table],
        texts: &[(TableId, ColumnId)],
        mut lost: Vec<(TableId, ColumnId)>,
    ) -> Result<Vec<(TableId, ColumnId)>> {
        let stats = "{ducklake_table_column_stats}";
        let ids = crate::sql::list(tables.iter().map(|table| table.id.to_string()));
        for row in self.catalog_rows(connection, &format!(
            "SELECT table_id, column_id FROM {stats} WHERE table_id IN ({ids}) AND min_value IS NULL AND max_value IS NULL"
        ))? {
            lost.extend(Some((row.get(0)?, row.get(1)?)).filter(|column| texts.contains(column)));
        }
        if !lost.is_empty() {
            let columns: Vec<_> =
                lost.iter().map(|(table, column)| format!("table_id = {table} AND column_id = {column}")).collect();
            let (inexact, columns) = (self.inexact_sql(connection)?, columns.join(" OR "));
            let update = format!("UPDATE {stats} SET min_value = '', max_value = NULL{inexact} WHERE {columns}");
            self.change_catalog(connection, &update)?;
        }
        Ok(lost)
    }
}

/// Adds the ids of a table and of each of its text columns, nested ones included.
fn add_texts(texts: &mut Vec<(TableId, ColumnId)>, table_id: TableId, fields: &[Field]) {
    for field in fields {
        texts.extend(matches!(field.ty, Type::Varchar | Type::Json).then_some((table_id, field.id)));
        add_texts(texts, table_id, &field.children);
    }
}
