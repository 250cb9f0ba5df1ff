//! Catalogs as files: a working catalog frozen into a DuckDB file, and such a file thawed into a working catalog.
//!
//! This module reads and writes the catalog's tables directly. Rows are left to DuckLake, on a [`PrivateLake`].

mod alter;
mod contents;
mod freeze;
mod load;
mod outline;
mod private;
mod splice;
mod thaw;

pub use contents::File;
pub use freeze::WorkingCatalog;
pub use outline::{
    DataFile, Definition, FrozenColumn, FrozenSchema, FrozenTable, Item, ItemName, Outline, SortKey, full_name,
};
pub use private::PrivateLake;
pub use thaw::Placement;

use crate::data::Row;
use crate::error::{Result, bail};
use crate::host::Connection;
use crate::sql;
use std::path::Path;

/// DuckDB's storage format for frozen catalogs.
pub const STORAGE_VERSION: &str = "v1.5.0";

/// Ties a working catalog to the state file beside it.
const CHECKOUT_KEY: &str = "lakefront_checkout";

/// The version that a working catalog stood on at its last merge, and then those that it had merged, between spaces.
const MERGED_KEY: &str = "lakefront_merged";

/// The tag of a table that has, as JSON by column id, the [`FrozenColumn::origins`] that merges have given its columns.
const ORIGINS_TAG: &str = "lakefront_origins";

/// Stored options that belong to one copy of a catalog, and do not pass from version to version.
const LOCAL_KEYS: &str =
    "'data_path', 'data_inlining_row_limit', 'delete_older_than', 'lakefront_checkout', 'lakefront_merged'";

/// The tables of a catalog of format 1.0, each after `ducklake_`.
const CATALOG_TABLES: &str = "metadata snapshot snapshot_changes schema table view tag column_tag data_file
    file_column_stats file_variant_stats delete_file column table_stats table_column_stats partition_info partition_column
    file_partition_value files_scheduled_for_deletion inlined_data_tables column_mapping name_mapping schema_versions macro
    macro_impl macro_parameters sort_info sort_expression";

fn catalog_tables() -> impl Iterator<Item = String> {
    CATALOG_TABLES.split_whitespace().map(|name| format!("ducklake_{name}"))
}

/// A frozen catalog, attached for reading.
pub struct Frozen<'a>(Attached<'a>);

impl<'a> Frozen<'a> {
    pub fn open(connection: &'a Connection, file: &Path) -> Result<Self> {
        let catalog = Attached::new(connection, &file.to_string_lossy(), "TYPE duckdb, READ_ONLY")?;
        // The file may be a stranger's, and a view in place of a table would run their SQL. Only tables have storage.
        for table in contents::TABLES_READ {
            connection
                .execute(&format!("FROM pragma_storage_info({}) LIMIT 0", sql::literal(&catalog.table(table))))?;
        }
        Ok(Self(catalog))
    }
}

/// A database that is attached under a name of its own, until this is dropped.
struct Attached<'a> {
    connection: &'a Connection,
    name: String,
}

impl<'a> Attached<'a> {
    fn new(connection: &'a Connection, path: &str, options: &str) -> Result<Self> {
        let name = format!("__lakefront_{}", uuid::Uuid::new_v4().simple());
        connection.attach(&format!("ATTACH {} AS {name} ({options})", sql::literal(path)))?;
        Ok(Self { connection, name })
    }

    fn table(&self, table: &str) -> String {
        sql::path(&[&self.name, "main", table])
    }

    /// Fills in the name of this database's schema wherever `template` has `{db}`. Only for SQL without users' text.
    fn sql(&self, template: &str) -> String {
        template.replace("{db}", &format!("{}.main", self.name))
    }

    fn rows(&self, template: &str) -> Result<Vec<Row>> {
        self.connection.rows(&self.sql(template))
    }

    fn option(&self, key: &str) -> Result<Option<String>> {
        let (table, key) = (self.table("ducklake_metadata"), sql::literal(key));
        self.connection.value(&format!("SELECT value FROM {table} WHERE key = {key} AND scope IS NULL"))
    }

    /// Refuses a catalog whose tables are not shaped like those of `blank`.
    fn check_format(&self, blank: &Attached) -> Result<()> {
        let (found, known) =
            (self.option("version")?.unwrap_or_default(), blank.option("version")?.unwrap_or_default());
        if found != known {
            bail!(
                Invalid,
                "the catalog has DuckLake format {found}, and a version must have {known}: check out or commit one that has"
            );
        }
        Ok(())
    }

    /// Replaces the options that belong to this copy.
    ///
    /// A stored inlining limit beats that of `ATTACH`, so 0 is stored. Stock `CHECKPOINT` deletes the files that this
    /// catalog no longer names, which other versions may, once they are older than `delete_older_than`.
    fn localise(&self, data_path: &str) -> Result<()> {
        let (table, data_path) = (self.table("ducklake_metadata"), sql::literal(data_path));
        self.connection.execute(&format!(
            "DELETE FROM {table} WHERE key IN ({LOCAL_KEYS});
             INSERT INTO {table} (key, value)
             VALUES ('data_path', {data_path}), ('data_inlining_row_limit', '0'), ('delete_older_than', '1000 years')"
        ))
    }

    /// Refuses a catalog whose last snapshot has rows or deletes that are in no file. `tables` are all its tables.
    fn check_nothing_inlined(&self, tables: &[String], remedy: &str) -> Result<()> {
        match self.inlined(tables)?.first() {
            Some((name, what)) => bail!(Invalid, "the table {name} has {what}, which a version cannot hold: {remedy}"),
            None => Ok(()),
        }
    }

    /// The name of each table that has some, and words for them.
    fn inlined(&self, tables: &[String]) -> Result<Vec<(String, String)>> {
        let mut found = Vec::new();
        let candidates = self.connection.rows(&self.sql(
            "SELECT t.table_name, i.table_name, true
             FROM {db}.ducklake_table t JOIN {db}.ducklake_inlined_data_tables i USING (table_id)
             WHERE t.end_snapshot IS NULL
             UNION ALL
             SELECT table_name, 'ducklake_inlined_delete_' || table_id, false
             FROM {db}.ducklake_table WHERE end_snapshot IS NULL",
        ))?;
        let of_live_files =
            self.sql("file_id IN (SELECT data_file_id FROM {db}.ducklake_data_file WHERE end_snapshot IS NULL)");
        for row in candidates {
            let (name, inlined): (String, String) = (row.get(0)?, row.get(1)?);
            if !tables.contains(&inlined) {
                continue;
            }
            let (what, live) =
                if row.get(2)? { ("rows", "end_snapshot IS NULL") } else { ("deletes", &*of_live_files) };
            let count: i64 =
                self.connection.value(&format!("SELECT count(*) FROM {} WHERE {live}", self.table(&inlined)))?;
            if count > 0 {
                found.push((name, format!("inlined {what} ({count})")));
            }
        }
        Ok(found)
    }
}

impl Drop for Attached<'_> {
    fn drop(&mut self) {
        let _ = self.connection.detach(&self.name);
    }
}

/// An empty catalog of format 1.0, made by DuckLake itself.
struct Blank<'a> {
    // Declared first: detaching a lake detaches its catalog.
    lakes: Vec<Attached<'a>>,
    catalog: Attached<'a>,
}

impl<'a> Blank<'a> {
    fn new(connection: &'a Connection, path: &str) -> Result<Self> {
        connection.load_extension("ducklake")?;
        let name = format!("__lakefront_{}", uuid::Uuid::new_v4().simple());
        let options = format!("DATA_PATH 'unused/', METADATA_CATALOG '{name}', HIDDEN true, META_HIDDEN true");
        let lake = crate::ducklake::format::creating(|format| {
            let options = sql::list(format.into_iter().chain([options.as_str()]).map(String::from));
            Attached::new(connection, &format!("ducklake:{path}"), &options)
        })?;
        Ok(Self { lakes: vec![lake], catalog: Attached { connection, name } })
    }
}

/// The tables of a SQLite catalog.
fn sqlite_tables(catalog: &Attached) -> Result<Vec<String>> {
    let query = sqlite_query(catalog, "SELECT name FROM sqlite_master WHERE type = 'table'");
    catalog.connection.rows(&format!("FROM {query}"))?.iter().map(|row| row.get(0)).collect()
}

/// A table expression, all text, that reads in the open transaction. A plain scan may open connections of its own.
fn sqlite_query(catalog: &Attached, query: &str) -> String {
    format!("sqlite_query('{}', {})", catalog.name, sql::literal(query))
}

fn is_inlined_table(name: &str) -> bool {
    name.starts_with("ducklake_inlined_") && name != "ducklake_inlined_data_tables"
}

/// Each table's folder, relative to the data path.
const FOLDERS: &str = "(SELECT DISTINCT table_id, s.path || t.path AS folder
    FROM {db}.ducklake_table t JOIN {db}.ducklake_schema s USING (schema_id))";

const FILE_TABLES: [&str; 2] = ["ducklake_data_file", "ducklake_delete_file"];
