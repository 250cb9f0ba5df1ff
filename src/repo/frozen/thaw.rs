//! From a frozen catalog to a working one.

use super::{Attached, Blank, CHECKOUT_KEY, FILE_TABLES, FOLDERS, Frozen, catalog_tables};
use crate::error::{Result, bail};
use crate::host::Connection;
use crate::sql;
use std::path::Path;

/// Where a copy of a catalog finds its files.
pub struct Placement<'a> {
    /// Where it writes new files.
    pub data_path: &'a str,
    /// Where the files of the version are.
    pub repository_data_path: &'a str,
}

impl Placement<'_> {
    /// Makes a working catalog at `file`: a copy of `frozen`, or else an empty lake.
    pub fn thaw(&self, connection: &Connection, frozen: Option<&Frozen>, file: &Path, checkout: &str) -> Result<()> {
        crate::ducklake::load_sqlite(connection)?;
        let blank = Blank::new(connection, &format!("sqlite:{}", file.to_string_lossy()))?;
        let working = &blank.catalog;
        connection.transaction(|| {
            if let Some(frozen) = frozen {
                self.copy(&frozen.0, working)?;
            }
            working.localise(self.data_path)?;
            let options = working.table("ducklake_metadata");
            let add = |key: &str, value: &str| {
                let row = format!("({}, {})", sql::literal(key), sql::literal(value));
                connection.execute(&format!("INSERT INTO {options} (key, value) VALUES {row}"))
            };
            // A partition's folder has escapes such as %20 in its name, which DuckDB cannot find on a web server.
            if working.option("hive_file_pattern")?.is_none() {
                add("hive_file_pattern", "false")?;
            }
            add(CHECKOUT_KEY, checkout)
        })
    }

    pub(super) fn copy(&self, frozen: &Attached, working: &Attached) -> Result<()> {
        let connection = working.connection;
        frozen.check_format(working)?;
        let found = connection.rows(&format!(
            "SELECT table_name FROM duckdb_tables() WHERE database_name = '{}' AND schema_name = 'main'",
            frozen.name
        ))?;
        let found = found.iter().map(|row| row.get(0)).collect::<Result<Vec<String>>>()?;
        if let Some(missing) = catalog_tables().find(|table| !found.contains(table)) {
            bail!(Corrupt, "the catalog has no table {missing}: check out another version");
        }
        frozen.check_nothing_inlined(&found, "ask its publisher to flush them and commit again")?;
        for table in catalog_tables() {
            let (source, target) = (frozen.table(&table), working.table(&table));
            let rows = match table.as_str() {
                "ducklake_files_scheduled_for_deletion" | "ducklake_inlined_data_tables" => continue,
                table if FILE_TABLES.contains(&table) && self.data_path != self.repository_data_path => format!(
                    "SELECT f.* REPLACE ({} || folder || f.path AS path, false AS path_is_relative)
                     FROM {source} f JOIN {} USING (table_id)",
                    sql::literal(self.repository_data_path),
                    frozen.sql(FOLDERS),
                ),
                _ => format!("FROM {source}"),
            };
            connection.execute(&format!("DELETE FROM {target}; INSERT INTO {target} BY NAME {rows}"))?;
        }
        Ok(())
    }
}
