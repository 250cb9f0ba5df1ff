//! From a working catalog to a frozen one.

use super::{
    Attached, Blank, CHECKOUT_KEY, FILE_TABLES, FOLDERS, LOCAL_KEYS, MERGED_KEY, STORAGE_VERSION, is_inlined_table,
    sqlite_query, sqlite_tables,
};
use crate::error::{Result, bail};
use crate::host::Connection;
use crate::sql;
use crate::time::WAIT_LIMIT;
use std::path::Path;
use xxhash_rust::xxh3::xxh3_64;

/// Leaves what expiring every snapshot but the last would. A live table keeps its past columns, partitions and schema
/// versions: compaction reads old files by them, and ids must not be given twice.
const KEEP_LAST_SNAPSHOT: &str = "
    DELETE FROM {db}.ducklake_snapshot WHERE snapshot_id < (SELECT max(snapshot_id) FROM {db}.ducklake_snapshot);
    DELETE FROM {db}.ducklake_snapshot_changes WHERE snapshot_id NOT IN (SELECT snapshot_id FROM {db}.ducklake_snapshot);
    DELETE FROM {db}.ducklake_table
    WHERE table_id NOT IN (SELECT table_id FROM {db}.ducklake_table WHERE end_snapshot IS NULL);
    DELETE FROM {db}.ducklake_files_scheduled_for_deletion;
    DELETE FROM {db}.ducklake_inlined_data_tables";

/// Tables whose rows go once they have ended.
const ENDING: [&str; 6] = ["data_file", "delete_file", "schema", "view", "tag", "macro"];

/// An owner, its id, and the tables whose rows go with it. Owners come before what they own.
const OWNED: [(&str, &str, &[&str]); 4] = [
    (
        "table",
        "table_id",
        &[
            "data_file",
            "delete_file",
            "table_stats",
            "table_column_stats",
            "column",
            "column_tag",
            "column_mapping",
            "partition_info",
            "partition_column",
            "sort_info",
            "sort_expression",
        ],
    ),
    ("data_file", "data_file_id", &["delete_file", "file_column_stats", "file_variant_stats", "file_partition_value"]),
    ("column_mapping", "mapping_id", &["name_mapping"]),
    ("macro", "macro_id", &["macro_impl", "macro_parameters"]),
];

/// A working catalog's SQLite file, read apart from any lake that is attached to it.
pub struct WorkingCatalog<'a>(pub(super) Attached<'a>);

impl<'a> WorkingCatalog<'a> {
    pub fn open(connection: &'a Connection, file: &Path) -> Result<Self> {
        crate::ducklake::load_sqlite(connection)?;
        let options = format!("TYPE sqlite, READ_ONLY, HIDDEN true, BUSY_TIMEOUT {}", WAIT_LIMIT.as_millis());
        Attached::new(connection, &file.to_string_lossy(), &options).map(Self)
    }

    /// The id of the checkout that made it.
    pub fn checkout(&self) -> Result<Option<String>> {
        self.0.option(CHECKOUT_KEY)
    }

    /// The versions that it has merged since it came to stand on `base`.
    pub fn merged(&self, base: Option<&str>) -> Result<Vec<String>> {
        let stored = self.0.option(MERGED_KEY)?.unwrap_or_default();
        let mut ids = stored.split(' ');
        Ok(if ids.next() == Some(base.unwrap_or_default()) { ids.map(String::from).collect() } else { Vec::new() })
    }

    /// The tables that have inlined rows or deletes, each with words for them.
    pub fn inlined(&self) -> Result<Vec<(String, String)>> {
        self.0.inlined(&sqlite_tables(&self.0)?)
    }

    /// Changes whenever the lake does. `set_option` makes no snapshot, so the options are part of it.
    pub fn fingerprint(&self) -> Result<String> {
        self.0.connection.transaction(|| fingerprint(&self.0))
    }

    /// Writes the last snapshot to a new `file`, for a repository whose data is at `data_path`. Returns its fingerprint.
    pub fn freeze(&self, file: &Path, data_path: &str, lake: &str) -> Result<String> {
        let connection = self.0.connection;
        let draft = Blank::new(connection, ":memory:")?;
        let draft = &draft.catalog;
        connection.transaction(|| self.check_nothing_inlined(lake).and_then(|()| self.copy_into(draft)))?;
        keep_last_snapshot(draft)?;
        check_no_keys(draft)?;
        make_paths_relative(draft, data_path)?;
        draft.localise(data_path)?;
        let options = format!("TYPE duckdb, HIDDEN true, BLOCK_SIZE 16384, STORAGE_VERSION '{STORAGE_VERSION}'");
        let frozen = Attached::new(connection, &file.to_string_lossy(), &options)?;
        connection.execute(&format!("COPY FROM DATABASE {} TO {1}; CHECKPOINT {1}", draft.name, frozen.name))?;
        fingerprint(draft)
    }

    /// `lake` is the name by which the user knows it.
    pub fn check_nothing_inlined(&self, lake: &str) -> Result<()> {
        let remedy = format!("run CALL ducklake_flush_inlined_data({}), and try again", sql::literal(lake));
        self.0.check_nothing_inlined(&sqlite_tables(&self.0)?, &remedy)
    }

    pub(super) fn copy_into(&self, draft: &Attached) -> Result<()> {
        let tables = sqlite_tables(&self.0)?;
        self.0.check_format(draft)?;
        for table in tables.iter().filter(|table| table.starts_with("ducklake_") && !is_inlined_table(table)) {
            let source = sqlite_query(&self.0, &format!("SELECT * FROM {}", sql::identifier(table)));
            let target = draft.table(table);
            draft.connection.execute(&format!("DELETE FROM {target}; INSERT INTO {target} BY NAME FROM {source}"))?;
        }
        Ok(())
    }
}

pub(super) fn fingerprint(catalog: &Attached) -> Result<String> {
    let snapshot: i64 =
        catalog.connection.value(&catalog.sql("SELECT max(snapshot_id) FROM {db}.ducklake_snapshot"))?;
    let options: String = catalog.connection.value(&format!(
        "SELECT string_agg(concat_ws('/', key, value, scope, scope_id), ';' ORDER BY concat_ws('/', key, scope, scope_id) COLLATE C)
         FROM {} WHERE key NOT IN ({LOCAL_KEYS})",
        catalog.table("ducklake_metadata")
    ))?;
    Ok(format!("{snapshot}-{:016x}", xxh3_64(options.as_bytes())))
}

fn keep_last_snapshot(draft: &Attached) -> Result<()> {
    let mut statements = vec![KEEP_LAST_SNAPSHOT.to_owned()];
    statements
        .extend(ENDING.map(|table| format!("DELETE FROM {{db}}.ducklake_{table} WHERE end_snapshot IS NOT NULL")));
    for (owner, id, tables) in OWNED {
        let orphans = format!("{id} NOT IN (SELECT {id} FROM {{db}}.ducklake_{owner})");
        statements.extend(tables.iter().map(|table| format!("DELETE FROM {{db}}.ducklake_{table} WHERE {orphans}")));
    }
    draft.connection.execute(&draft.sql(&statements.join(";")))
}

fn check_no_keys(draft: &Attached) -> Result<()> {
    let has_keys = draft.connection.value(&draft.sql(
        "SELECT EXISTS (FROM {db}.ducklake_data_file WHERE encryption_key <> '')
             OR EXISTS (FROM {db}.ducklake_delete_file WHERE encryption_key <> '')",
    ))?;
    if has_keys || draft.option("encrypted")?.as_deref() == Some("true") {
        bail!(
            Invalid,
            "the catalog is encrypted, and a version would publish its encryption keys: copy the tables that may be \
             read by anyone into a new checkout"
        );
    }
    Ok(())
}

/// A checkout over HTTP names the repository's files by URL.
fn make_paths_relative(draft: &Attached, data_path: &str) -> Result<()> {
    let prefix = format!("({} || folder)", sql::literal(data_path));
    FILE_TABLES.iter().try_for_each(|table| {
        draft.connection.execute(&format!(
            "UPDATE {} f SET path = substr(f.path, length({prefix}) + 1), path_is_relative = true FROM {} folders
             WHERE f.table_id = folders.table_id AND NOT f.path_is_relative AND starts_with(f.path, {prefix})",
            draft.table(table),
            draft.sql(FOLDERS),
        ))
    })
}
