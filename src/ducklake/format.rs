//! DuckLake's formats. lakefront reads the catalog's tables itself and writes to some, so it must know their layout.
//!
//! It makes lakes of format 1.0, and also works on 1.1. That adds tables and columns, lets schemas nest, and renames the
//! columns that DuckLake keeps beside inlined rows, whose old names may then be a user's.

use super::{Catalog, Lake};
use crate::error::{Error, Result, bail, error};
use crate::host::Connection;
use crate::sql;
use crate::symptom::Symptom;

/// The tables that lakefront writes to, by the start of their name, each with the columns that it relies on.
const WRITTEN: [(&str, &str); 12] = [
    ("ducklake_data_file", "data_file_id table_id begin_snapshot end_snapshot path path_is_relative record_count"),
    ("ducklake_delete_file", "delete_file_id table_id begin_snapshot end_snapshot data_file_id delete_count"),
    ("ducklake_file_column_stats", "data_file_id table_id column_id value_count null_count min_value max_value"),
    ("ducklake_files_scheduled_for_deletion", "data_file_id path path_is_relative schedule_start"),
    ("ducklake_inlined_data_tables", "table_id table_name schema_version"),
    // Whoever writes to one has its columns from `Lake::own_columns`.
    ("ducklake_inlined_data_", ""),
    ("ducklake_inlined_delete_", "file_id row_id begin_snapshot"),
    ("ducklake_schema_versions", "begin_snapshot schema_version table_id"),
    ("ducklake_snapshot_changes", "snapshot_id changes_made author commit_message"),
    ("ducklake_snapshot", "snapshot_id snapshot_time schema_version next_catalog_id next_file_id"),
    ("ducklake_table_column_stats", "table_id column_id contains_null contains_nan min_value max_value"),
    ("ducklake_table_stats", "table_id record_count"),
];

/// The names of DuckLake's own columns in a table of inlined rows.
pub(super) struct OwnColumns {
    pub row_id: String,
    pub begin: String,
    pub end: String,
}

/// Runs `attach`, which may create a lake, with the `ATTACH` option that asks for format 1.0. A ducklake that has no
/// such option writes no other format, and `attach` runs again without.
pub fn creating<T>(attach: impl Fn(Option<&str>) -> Result<T>) -> Result<T> {
    match attach(Some("DUCKLAKE_VERSION '1.0'")) {
        Err(cause) if Symptom::NoFormatOption.is_in(&cause) => attach(None),
        outcome => outcome,
    }
}

/// Rewords ducklake's refusal of a later format than its own, which advises a migration that cannot work.
pub(super) fn explain_refusal(cause: Error) -> Error {
    let found = crate::symptom::refused_format(&cause).filter(|version| !version.starts_with("0."));
    match found.map(|version| (version, check_version(version))) {
        Some((_, Err(unknown))) => unknown,
        Some((version, Ok(()))) if version != "1.0" => {
            error!(
                Invalid,
                "its catalog has DuckLake format {version}, which this DuckDB cannot read: use a newer DuckDB"
            )
        }
        _ => cause,
    }
}

fn check_version(version: &str) -> Result<()> {
    if !matches!(version.split('-').next(), Some("1.0" | "1.1")) {
        bail!(
            Invalid,
            "its catalog has DuckLake format {version:.20}, and this lakefront knows only 1.0 and 1.1: upgrade lakefront"
        );
    }
    Ok(())
}

/// The catalog's tables that `statements` change.
fn written_tables(statements: &str) -> impl Iterator<Item = &str> {
    let code = statements.split('\'').step_by(2);
    code.flat_map(|code| ["INSERT INTO {", "UPDATE {", "DELETE FROM {"].map(|verb| code.split(verb).skip(1)))
        .flatten()
        .filter_map(|rest| rest.split('}').next())
}

impl Lake {
    /// Asks the catalog each time: another process may migrate it while it is attached here.
    pub fn check_format(&self, connection: &Connection) -> Result<()> {
        let query = "SELECT value FROM {ducklake_metadata} WHERE key = 'version' AND scope IS NULL";
        check_version(&self.catalog_value::<Option<String>>(connection, query)?.unwrap_or_default())
    }

    /// Refuses `statements` unless the format is known, and each table that they change is laid out as they assume.
    pub(super) fn check_layout(&self, connection: &Connection, statements: &str) -> Result<()> {
        self.check_format(connection)?;
        for table in written_tables(statements).collect::<std::collections::BTreeSet<_>>() {
            let known = WRITTEN.iter().find(|(name, _)| table.starts_with(name));
            let (_, needed) = known.ok_or_else(|| error!(Internal, "the layout of {table} is not on record"))?;
            let found = self.columns_of(connection, table)?;
            if let Some(missing) = needed.split_whitespace().find(|name| !found.iter().any(|found| found == name)) {
                return Err(unknown_layout(table, &format!("has no column {missing}")));
            }
        }
        Ok(())
    }

    /// They come first in any format, so a user's column is never taken for one.
    pub(super) fn own_columns(&self, connection: &Connection, store: &str) -> Result<OwnColumns> {
        let found = self.columns_of(connection, store)?;
        let names = ["", "_ducklake_"]
            .map(|prefix| ["row_id", "begin_snapshot", "end_snapshot"].map(|name| format!("{prefix}{name}")));
        let known = names.into_iter().find(|names| found.starts_with(names));
        let [row_id, begin, end] =
            known.ok_or_else(|| unknown_layout(store, "does not begin with a row's id and snapshots"))?;
        Ok(OwnColumns { row_id, begin, end })
    }

    /// What to add to a `SET` of a table's bounds that no value need attain. Format 1.1 says whether one does.
    pub(super) fn inexact_sql(&self, connection: &Connection) -> Result<&'static str> {
        let found = self.columns_of(connection, "ducklake_table_column_stats")?;
        let says = found.iter().any(|name| name == "min_is_exact");
        Ok(if says { ", min_is_exact = false, max_is_exact = false" } else { "" })
    }

    /// In order, and as they are now. DuckDB's own list of a SQLite or Postgres table's columns may be stale.
    pub(super) fn columns_of(&self, connection: &Connection, table: &str) -> Result<Vec<String>> {
        let rows = match self.catalog {
            Catalog::Sqlite(_) => {
                let query = format!("SELECT name FROM pragma_table_info({}) ORDER BY cid", sql::literal(table));
                let arguments = [&self.metadata_catalog, &query].map(|text| sql::literal(text));
                connection.rows(&format!("FROM sqlite_query({})", sql::list(arguments)))?
            }
            _ => connection
                .rows(&format!("DESCRIBE FROM {}", self.catalog_table(&format!("SELECT * FROM {{{table}}}"))))?,
        };
        rows.iter().map(|row| row.get(0)).collect()
    }
}

fn unknown_layout(table: &str, how: &str) -> Error {
    error!(
        Invalid,
        "the catalog's table {table} {how}, so its DuckLake format is not one that lakefront knows: upgrade lakefront"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_written_is_checked() {
        let statements = "UPDATE {a} SET x = 'DELETE FROM {b}' FROM {c}; INSERT INTO {d} SELECT 1; DELETE FROM {e}";
        let mut tables: Vec<_> = written_tables(statements).collect();
        tables.sort_unstable();
        assert_eq!(tables, ["a", "d", "e"]);
    }

    #[test]
    fn a_ducklake_that_has_the_option_is_asked_for_the_old_format() {
        assert_eq!(creating(|option| Ok(option.map(String::from))).unwrap().unwrap(), "DUCKLAKE_VERSION '1.0'");
    }
}
