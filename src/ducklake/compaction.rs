//! The two ways to put rows into fewer files, and what makes each of them safe.
//!
//! A merge is DuckLake's own. It keeps history and conflicts with no insert, but takes only files without deletes.
//! A rewrite is an `UPDATE` that changes no value. DuckLake's own rewrite narrows the statistics by which old snapshots
//! are read, and brings back rows that a rival has deleted.

use super::inlined::IS_INLINED;
use super::{DataFile, Doubts};
use crate::data::Table;
use crate::error::Result;
use crate::host::Connection;
use crate::sql;
use std::ops::Range;

/// Every position in a file.
pub const ALL_ROWS: Range<u64> = 0..i64::MAX as u64;

/// What one call of DuckLake's merge takes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Merge {
    /// It takes every file without deletes that is smaller than this.
    pub below_bytes: u64,
    pub target_bytes: u64,
    pub most_outputs: u64,
}

impl Merge {
    /// In the open transaction. Returns how many files it replaced.
    pub fn run(self, connection: &Connection, attachment: &str, table: &Table) -> Result<u64> {
        let [lake, schema, name] = [attachment, &table.schema, &table.name].map(sql::literal);
        connection.value(&format!(
            "SELECT coalesce(sum(files_processed), 0)::BIGINT FROM ducklake_merge_adjacent_files({lake}, {name},
                 schema => {schema}, max_file_size => {}, max_compacted_files => {})",
            self.below_bytes, self.most_outputs
        ))
    }
}

/// Whether the table's own columns leave a way to name the rows of a file.
pub fn can_rewrite(table: &Table) -> bool {
    !hides_files(table) || table.position("rowid").is_none()
}

fn hides_files(table: &Table) -> bool {
    ["filename", "file_row_number"].iter().any(|name| table.position(name).is_some())
}

/// Writes the live rows at these positions of these files anew, in the open transaction. Returns their number.
pub fn rewrite(
    connection: &Connection,
    attachment: &str,
    table: &Table,
    doubts: &Doubts,
    files: &[DataFile],
    positions: Range<u64>,
) -> Result<u64> {
    let files = in_files(files.iter().map(|file| file.path.as_str()));
    let rows = format!("{files} AND file_row_number >= {} AND file_row_number < {}", positions.start, positions.end);
    rewrite_where(connection, attachment, table, doubts, rows)
}

/// As [`rewrite`], for the live rows that are inlined. The attachment must not inline them again.
pub fn rewrite_inlined(connection: &Connection, attachment: &str, table: &Table, doubts: &Doubts) -> Result<u64> {
    rewrite_where(connection, attachment, table, doubts, IS_INLINED.into())
}

fn rewrite_where(
    connection: &Connection,
    attachment: &str,
    table: &Table,
    doubts: &Doubts,
    mut rows: String,
) -> Result<u64> {
    if hides_files(table) {
        rows = format!("rowid IN (SELECT rowid FROM {} WHERE {rows})", renamed(attachment, table));
    }
    let assign = |position: usize| {
        let column = sql::identifier(&table.fields[position].name);
        format!("{column} = {}", doubts.write(position, column.clone()))
    };
    let cells = (0..table.fields.len()).filter(|position| *position == 0 || doubts.fragile().contains(position));
    connection.value(&format!("UPDATE {} SET {} WHERE {rows}", table.path(attachment), sql::list(cells.map(assign))))
}

pub(super) fn in_files<'a>(paths: impl Iterator<Item = &'a str>) -> String {
    format!("filename IN ({})", sql::list(paths.map(sql::literal)))
}

/// The table, with none of its columns hiding one of DuckLake's own.
pub(super) fn renamed(attachment: &str, table: &Table) -> String {
    format!("{} AS stored({})", table.path(attachment), table.numbered_columns())
}
