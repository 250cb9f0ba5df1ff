//! What the catalog says that a table consists of at one snapshot, for a reader that opens the files itself.

use super::changes_made::may_name_sql;
use super::files::full_path;
use super::quirks::early_deletes::is_newer_sql;
use super::{Change, Lake, REPAIR, Schema};
use crate::data::{Row, Table};
use crate::error::Result;
use crate::host::Connection;
use crate::ids::{SnapshotId, TableId};
use crate::sql;

pub struct ListedFile {
    pub id: i64,
    pub path: String,
    pub rows: u64,
    pub delete_path: Option<String>,
}

impl Lake {
    /// `None` unless all are plain Parquet that DuckLake wrote, with no rows or delete files from after the snapshot.
    pub fn plain_files(
        &self,
        connection: &Connection,
        (schema, table): (&Schema, &Table),
        snapshot: SnapshotId,
    ) -> Result<Option<Vec<ListedFile>>> {
        let [data, deletes] = ["data", "deletes"].map(|row| full_path(row, &sql::literal(schema.folder(table))));
        let [sees_data, sees_deletes] = ["data", "deletes"].map(|row| {
            format!(
                "{row}.table_id = {} AND {row}.begin_snapshot <= {snapshot} AND coalesce({row}.end_snapshot > {snapshot}, true)",
                table.id
            )
        });
        let is_newer = is_newer_sql(snapshot);
        let query = format!(
            "SELECT data.data_file_id, {data} AS full_path, record_count, {deletes} AS delete_path,
                    file_format = 'parquet' AND coalesce(deletes.format, 'parquet') = 'parquet' AND mapping_id IS NULL
                    AND coalesce(data.encryption_key, deletes.encryption_key) IS NULL
                    AND coalesce(data.partial_max, 0) <= {snapshot} AND NOT coalesce({is_newer}, false) AS is_plain
             FROM {{ducklake_data_file}} AS data
             LEFT JOIN {{ducklake_delete_file}} AS deletes ON deletes.data_file_id = data.data_file_id AND {sees_deletes}
             WHERE {sees_data}"
        );
        let file = |row: &Row| {
            let file = ListedFile { id: row.get(0)?, path: row.get(1)?, rows: row.get(2)?, delete_path: row.get(3)? };
            Ok(row.get::<bool>(4)?.then_some(file))
        };
        self.catalog_rows(connection, &query)?.iter().map(file).collect()
    }

    /// Each as the id of a data file and a position in it, in order.
    pub fn inlined_deletes_at(
        &self,
        connection: &Connection,
        table_id: TableId,
        snapshot: SnapshotId,
    ) -> Result<Vec<(i64, u64)>> {
        let Some(store) = self.delete_store(connection, table_id)? else { return Ok(Vec::new()) };
        let query = format!(
            "SELECT DISTINCT file_id, row_id FROM {{{store}}} WHERE begin_snapshot <= {snapshot} ORDER BY 1, 2"
        );
        self.catalog_rows(connection, &query)?.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect()
    }

    /// Whether the table's last repair has yet to retire the old rows. That will change snapshots which exist already.
    pub fn is_half_repaired(&self, connection: &Connection, table_id: TableId) -> Result<bool> {
        let query = format!(
            "SELECT NOT {} AS is_open FROM {{ducklake_snapshot_changes}}
             WHERE commit_message LIKE '{REPAIR} {table_id} %' ORDER BY snapshot_id DESC LIMIT 1",
            may_name_sql(Some(Change::Delete), table_id)
        );
        Ok(self.catalog_value::<Option<bool>>(connection, &query)? == Some(true))
    }
}
