//! A table's first inlined rows can raise the schema's version without a record of the snapshot that began it. To read
//! those rows, DuckLake then loads the whole schema as of the table's creation, and caches that as this version. The
//! version's snapshots then lack every later table.

use crate::ducklake::Lake;
use crate::error::Result;
use crate::host::Connection;

impl Lake {
    /// Adds the records that are missing.
    pub fn date_schema_versions(&self, connection: &Connection) -> Result<()> {
        let undated = "SELECT min(snapshot_id) AS begin_snapshot, schema_version, table_id
             FROM {ducklake_inlined_data_tables} AS store JOIN {ducklake_snapshot} USING (schema_version)
             WHERE NOT EXISTS (SELECT 1 FROM {ducklake_schema_versions} AS dated
                               WHERE dated.table_id = store.table_id AND dated.schema_version = store.schema_version)
             GROUP BY schema_version, table_id";
        if self.catalog_rows(connection, undated)?.is_empty() {
            return Ok(());
        }
        let columns = "begin_snapshot, schema_version, table_id";
        self.change_catalog(connection, &format!("INSERT INTO {{ducklake_schema_versions}} ({columns}) {undated}"))
    }
}
