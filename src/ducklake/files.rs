//! The Parquet files that a catalog names.

use super::{Lake, Moment, Schema};
use crate::data::{Batch, Table};
use crate::error::{Context, Result};
use crate::host::Connection;
use crate::ids::{SnapshotId, TableId};
use crate::sql;
use std::collections::{HashMap, HashSet};

/// How many of a table's files one round of compaction looks at.
const MOST_FILES: usize = 20_000;

/// A data file of the newest snapshot.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DataFile {
    pub id: i64,
    pub path: String,
    pub bytes: u64,
    pub rows: u64,
    /// How many rows its delete file names.
    pub deleted: u64,
    /// The size of its delete file, and how often one has been written. That is zero until it has been counted.
    pub delete_bytes: u64,
    pub delete_writes: u64,
    /// The id of its first row, unless its rows carry their own.
    pub first_row_id: Option<i64>,
    /// Equal for the files of one partition.
    pub partition: String,
    /// Equal for the files that were written with the same columns.
    pub layout: i64,
}

/// One table's files in the newest snapshot.
#[derive(Clone, Copy, Debug, Default)]
pub struct FileTotals {
    pub count: u64,
    pub small_count: u64,
    /// With its delete files.
    pub bytes: u64,
    /// The most rows that are deleted from one file, and the size of the largest delete file.
    pub most_deleted: u64,
    pub most_delete_bytes: u64,
}

const LIVE_FILES: &str = "
    {ducklake_data_file} AS data LEFT JOIN {ducklake_delete_file} AS deletes
    ON deletes.data_file_id = data.data_file_id AND deletes.end_snapshot IS NULL
    WHERE data.end_snapshot IS NULL";

impl Lake {
    /// Stock's columns, and `record_count`. Without a moment, of the newest snapshot.
    pub fn list_files(&self, connection: &Connection, table: &str, moment: Option<Moment>) -> Result<Batch> {
        let snapshot =
            moment.map_or_else(|| self.snapshot(connection), |moment| self.snapshot_at(connection, moment))?;
        let tables = Schema::load(connection, self, &self.name, snapshot)?;
        let table = tables.find(table).context(|| format!("at snapshot {}", snapshot.id))?;
        let (folder, snapshot) = (tables.folder(table), snapshot.id);
        let [lake, schema, name] = [&self.name, &table.schema, &table.name].map(|name| sql::literal(name));
        let counts = self.catalog_table(&format!(
            "SELECT {} AS full_path, max(record_count) AS record_count FROM {{ducklake_data_file}} AS data
             WHERE table_id = {} AND begin_snapshot <= {snapshot} AND coalesce(end_snapshot > {snapshot}, true) GROUP BY 1",
            full_path("data", &sql::literal(folder)),
            table.id
        ));
        connection.query(&format!(
            "SELECT files.*, record_count::BIGINT AS record_count
             FROM ducklake_list_files({lake}, {name}, schema => {schema}, snapshot_version => {snapshot}) AS files
             LEFT JOIN {counts} ON replace(full_path, '\\', '/') = replace(data_file, '\\', '/') ORDER BY data_file"
        ))
    }

    /// By table id.
    pub fn file_totals(&self, connection: &Connection, small_bytes: u64) -> Result<HashMap<TableId, FileTotals>> {
        let query = format!(
            "SELECT data.table_id, count(*) AS files, count(*) FILTER (WHERE data.file_size_bytes < {small_bytes}) AS small,
                    CAST(sum(data.file_size_bytes + coalesce(deletes.file_size_bytes, 0)) AS BIGINT) AS bytes,
                    coalesce(max(delete_count), 0) AS most_deleted, coalesce(max(deletes.file_size_bytes), 0) AS largest
             FROM {LIVE_FILES} GROUP BY 1"
        );
        let totals = self.catalog_rows(connection, &query)?.into_iter().map(|row| {
            let (count, small_count, bytes, most_deleted) = (row.get(1)?, row.get(2)?, row.get(3)?, row.get(4)?);
            Ok((row.get(0)?, FileTotals { count, small_count, bytes, most_deleted, most_delete_bytes: row.get(5)? }))
        });
        totals.collect()
    }

    /// What a row of the table takes in its files, on average.
    pub fn row_bytes(&self, connection: &Connection, table_id: TableId) -> Result<u64> {
        let query = format!(
            "SELECT CAST(coalesce(sum(file_size_bytes) / (1 + sum(record_count)), 0) AS BIGINT) AS bytes
             FROM {{ducklake_data_file}} WHERE table_id = {table_id} AND end_snapshot IS NULL"
        );
        self.catalog_value(connection, &query)
    }

    /// The files that are small or have a delete file, oldest first. One with inlined deletes is left out.
    pub fn files_to_compact(
        &self,
        connection: &Connection,
        schema: &Schema,
        table: &Table,
        small_bytes: u64,
    ) -> Result<Vec<DataFile>> {
        let id = table.id;
        let mut held = HashSet::<i64>::new();
        if let Some(store) = self.delete_store(connection, id)? {
            let rows = self.catalog_rows(connection, &format!("SELECT DISTINCT file_id FROM {{{store}}}"))?;
            held = rows.iter().map(|row| row.get(0)).collect::<Result<_>>()?;
        }
        let query = format!(
            "SELECT files.*, coalesce(CAST(partition_id AS VARCHAR) || partition_values, '') AS partition_key FROM (
                 SELECT data.data_file_id, {} AS full_path, data.file_size_bytes, record_count,
                        coalesce(delete_count, 0) AS deleted, row_id_start,
                        (SELECT count(*) FROM {{ducklake_schema_versions}}
                         WHERE table_id = {id} AND begin_snapshot <= data.begin_snapshot) AS layout, partition_id,
                        coalesce(deletes.file_size_bytes, 0) AS delete_bytes
                 FROM {LIVE_FILES} AND data.table_id = {id} AND (data.file_size_bytes < {small_bytes} OR delete_count > 0)
             ) AS files LEFT JOIN (
                 SELECT data_file_id, CAST(array_agg(partition_value ORDER BY partition_key_index) AS VARCHAR) AS partition_values
                 FROM {{ducklake_file_partition_value}} WHERE table_id = {id} GROUP BY 1
             ) AS partitions USING (data_file_id) ORDER BY 1 DESC LIMIT {MOST_FILES}",
            full_path("data", &sql::literal(schema.folder(table)))
        );
        let mut files = Vec::new();
        for row in self.catalog_rows(connection, &query)?.iter().rev() {
            if !held.contains(&row.get(0)?) {
                let (path, bytes, rows, deleted) = (row.get(1)?, row.get(2)?, row.get(3)?, row.get(4)?);
                let (first_row_id, layout, partition) = (row.get(5)?, row.get(6)?, row.get(9)?);
                let (id, delete_bytes, delete_writes) = (row.get(0)?, row.get(8)?, 0);
                files.push(DataFile {
                    id,
                    path,
                    bytes,
                    rows,
                    deleted,
                    delete_bytes,
                    delete_writes,
                    first_row_id,
                    partition,
                    layout,
                });
            }
        }
        Ok(files)
    }

    /// The path and the size of the files of a snapshot that meet `condition`, which is SQL on the catalog. Oldest first.
    pub(super) fn files_where(
        &self,
        connection: &Connection,
        schema: &Schema,
        table: &Table,
        snapshot: SnapshotId,
        condition: &str,
    ) -> Result<Vec<DataFile>> {
        let query = format!(
            "SELECT {} AS full_path, file_size_bytes, record_count FROM {{ducklake_data_file}} AS data
             WHERE table_id = {} AND begin_snapshot <= {snapshot} AND coalesce(end_snapshot > {snapshot}, true)
               AND record_count > 0 AND ({condition}) ORDER BY data_file_id LIMIT {MOST_FILES}",
            full_path("data", &sql::literal(schema.folder(table))),
            table.id
        );
        let rows = self.catalog_rows(connection, &query)?;
        let files = rows.iter().map(|row| {
            Ok(DataFile { path: row.get(0)?, bytes: row.get(1)?, rows: row.get(2)?, ..DataFile::default() })
        });
        files.collect()
    }

    /// Ends the files whose rows are all deleted, at the newest snapshot. That changes what no snapshot reads.
    pub fn end_dead_files(&self, connection: &Connection, table_id: TableId) -> Result<()> {
        let statement = format!(
            "UPDATE {{ducklake_data_file}} SET end_snapshot = (SELECT max(snapshot_id) FROM {{ducklake_snapshot}})
             WHERE data_file_id IN (
                 SELECT data.data_file_id FROM {LIVE_FILES} AND data.table_id = {table_id} AND delete_count = record_count
             )"
        );
        self.change_catalog(connection, &statement)
    }

    /// Whether the option `auto_compact` lets a table's files be replaced.
    pub fn may_compact(&self, connection: &Connection, table_id: TableId) -> Result<bool> {
        Ok(self.table_option(connection, table_id, "auto_compact")?.is_none_or(|is_on| is_on == "true"))
    }

    /// An option that `set_option` has stored for a table, its schema or the lake.
    pub fn table_option(&self, connection: &Connection, table_id: TableId, key: &str) -> Result<Option<String>> {
        let query = format!(
            "SELECT value FROM {{ducklake_metadata}} WHERE key = {} AND (
                 scope IS NULL OR scope = 'table' AND scope_id = {table_id} OR scope = 'schema' AND scope_id IN (
                     SELECT schema_id FROM {{ducklake_table}} WHERE table_id = {table_id} AND end_snapshot IS NULL))
             ORDER BY scope DESC NULLS LAST LIMIT 1",
            sql::literal(key)
        );
        self.catalog_value(connection, &query)
    }

    /// `id, full_path, bytes` for each file that any snapshot names, as a query on the catalog.
    pub(super) fn named_files_sql(&self) -> String {
        let schema = full_path("parent", &sql::literal(&self.data_path));
        format!(
            "SELECT DISTINCT id, {} AS full_path, bytes FROM (
                 SELECT data_file_id AS id, table_id, path, path_is_relative, file_size_bytes AS bytes FROM {{ducklake_data_file}}
                 UNION ALL
                 SELECT delete_file_id, table_id, path, path_is_relative, file_size_bytes FROM {{ducklake_delete_file}}
             ) AS file
             LEFT JOIN {{ducklake_table}} AS holder USING (table_id) LEFT JOIN {{ducklake_schema}} AS parent USING (schema_id)",
            full_path("file", &full_path("holder", &schema))
        )
    }
}

/// SQL for the path in a row of the catalog, given SQL for the folder that it may be relative to.
pub(super) fn full_path(row: &str, folder: &str) -> String {
    format!("CASE WHEN CAST({row}.path_is_relative AS BOOLEAN) THEN {folder} || {row}.path ELSE {row}.path END")
}
