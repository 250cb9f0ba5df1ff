//! What the catalog says of files and deletes, for checking it, and the two changes that a repair makes behind DuckLake.

use super::{Change, Lake, Schema};
use crate::data::{Row, Table};
use crate::error::{Result, error};
use crate::host::Connection;
use crate::ids::{SnapshotId, TableId};
use crate::sql;
use std::sync::Arc;

/// A data file or a delete file.
#[derive(Clone)]
pub struct StoredFile {
    pub table: Arc<Table>,
    pub path: String,
    pub size: u64,
    pub row_count: u64,
    pub begin_snapshot: SnapshotId,
    /// Whether its footer can be read: it is Parquet, and not encrypted.
    pub is_plain: bool,
    /// For a delete file, the id of its data file.
    pub deletes_from: Option<i64>,
}

impl Lake {
    /// The files of the newest snapshot.
    pub fn live_files(&self, connection: &Connection, schema: &Schema) -> Result<Vec<StoredFile>> {
        let live = |table, [count, format, target]: [&str; 3]| {
            format!(
                "SELECT table_id, path, path_is_relative, file_size_bytes, {count}, begin_snapshot,
                        {format} = 'parquet' AND encryption_key IS NULL, {target}
                 FROM {} WHERE end_snapshot IS NULL",
                self.metadata(table)
            )
        };
        let data = live("ducklake_data_file", ["record_count", "file_format", "NULL::BIGINT"]);
        let deletes = live("ducklake_delete_file", ["delete_count", "format", "data_file_id"]);
        let mut files = Vec::new();
        for row in connection.rows(&format!("{data} UNION ALL {deletes} ORDER BY 1, 2"))? {
            let id = row.get(0)?;
            let Some(table) = schema.tables.get(&id).or(schema.system_tables.iter().find(|table| table.id == id))
            else {
                continue;
            };
            let folder = if row.get(2)? { schema.folder(table) } else { "" };
            files.push(StoredFile {
                table: table.clone(),
                path: format!("{folder}{}", row.get::<String>(1)?),
                size: row.get(3)?,
                row_count: row.get(4)?,
                begin_snapshot: row.get(5)?,
                is_plain: row.get(6)?,
                deletes_from: row.get(7)?,
            });
        }
        Ok(files)
    }

    /// For each data file that was gone when rows were deleted from it: the table's id, the file's, and how many rows.
    pub fn stray_deletes(&self, connection: &Connection, with_inlined: &[TableId]) -> Result<Vec<Row>> {
        let mut deletes = vec![format!(
            "SELECT table_id, data_file_id, delete_count, begin_snapshot FROM {} WHERE end_snapshot IS NULL",
            self.metadata("ducklake_delete_file")
        )];
        // Inlined deletes are never removed. Those of a snapshot that has expired may well outlive their file.
        deletes.extend(with_inlined.iter().map(|&id| {
            let (inlined, snapshots) = (self.inlined_deletes(id), self.metadata("ducklake_snapshot"));
            format!(
                "SELECT {id}, file_id, 1, begin_snapshot FROM {inlined}
                 WHERE begin_snapshot IN (SELECT snapshot_id FROM {snapshots})"
            )
        }));
        connection.rows(&format!(
            "SELECT d.table_id::BIGINT, d.data_file_id, sum(d.delete_count)::BIGINT FROM ({}) AS d
             ANTI JOIN {} AS f ON f.data_file_id = d.data_file_id AND coalesce(f.end_snapshot >= d.begin_snapshot, true)
             GROUP BY ALL ORDER BY ALL",
            deletes.join(" UNION ALL "),
            self.metadata("ducklake_data_file")
        ))
    }

    /// The catalog does not list them.
    pub fn tables_with_inlined_deletes(&self, connection: &Connection, schema: &Schema) -> Result<Vec<TableId>> {
        let mut ids = Vec::new();
        for id in schema.tables.keys() {
            ids.extend(self.delete_store(connection, *id)?.map(|_| *id));
        }
        Ok(ids)
    }

    fn inlined_deletes(&self, table_id: TableId) -> String {
        self.metadata(&format!("ducklake_inlined_delete_{table_id}"))
    }

    /// The inlined deletes that a plain delete file has too, as `FROM ... WHERE ...`.
    fn doubles(&self, file: &StoredFile) -> String {
        format!(
            "FROM {} WHERE file_id = {} AND row_id IN (SELECT pos FROM read_parquet({}))",
            self.inlined_deletes(file.table.id),
            file.deletes_from.unwrap_or(-1),
            sql::literal(&file.path)
        )
    }

    /// DuckLake's scan stops applying a file's deletes at the first row that is deleted twice.
    pub fn count_double_deletes(&self, connection: &Connection, file: &StoredFile) -> Result<u64> {
        connection.value(&format!("SELECT count(*) {}", self.doubles(file)))
    }

    pub fn remove_double_deletes(&self, connection: &Connection, file: &StoredFile) -> Result<()> {
        self.check_layout(connection, &format!("DELETE FROM {{ducklake_inlined_delete_{}}}", file.table.id))?;
        connection.execute(&format!("DELETE {}", self.doubles(file)))
    }

    /// Makes the snapshot with this message delete all that a table held at `last`. `DELETE` would have to read it.
    pub fn retire_rows(
        &self,
        connection: &Connection,
        table_id: TableId,
        last: SnapshotId,
        message: &str,
    ) -> Result<()> {
        let (changes, message) = (self.metadata("ducklake_snapshot_changes"), sql::literal(message));
        let found = format!("SELECT max(snapshot_id) FROM {changes} WHERE commit_message = {message}");
        let end = connection
            .value::<Option<SnapshotId>>(&found)?
            .ok_or_else(|| error!(Conflict, "its snapshot has expired"))?;
        let retire = |table: &str, (begins, ends): (&str, &str), filter: &str| {
            format!("UPDATE {{{table}}} SET {ends} = {end} WHERE {ends} IS NULL AND {begins} <= {last} {filter};")
        };
        let of_table = format!("AND table_id = {table_id}");
        let files = ["ducklake_data_file", "ducklake_delete_file"];
        let mut script = files.map(|table| retire(table, ("begin_snapshot", "end_snapshot"), &of_table)).concat();
        for store in self.inlined_stores(connection, &format!("table_id = {table_id}"))? {
            let own = self.own_columns(connection, &store)?;
            script += &retire(&store, (&own.begin, &own.end), "");
        }
        script += &format!(
            "UPDATE {{ducklake_snapshot_changes}} SET changes_made = changes_made || ',{}' WHERE snapshot_id = {end}",
            Change::Delete.of(table_id)
        );
        self.change_catalog(connection, &script)
    }
}
