//! Parquet's writer says only of a file's last row group whether it has a NaN. DuckLake stores that for the whole file, so
//! filters miss a NaN in an earlier group.

use super::statistics::leaves;
use crate::data::{Table, Type};
use crate::ducklake::audit::Scope;
use crate::ducklake::compaction::in_files;
use crate::ducklake::snapshot::next_file_sql;
use crate::ducklake::{Lake, Schema};
use crate::error::Result;
use crate::host::Connection;
use crate::ids::SnapshotId;

impl Lake {
    /// Mends the statistics of the files that were added above the snapshot `after`.
    pub(in crate::ducklake) fn mend_nans(
        &self,
        connection: &Connection,
        attachment: &str,
        (schema, table): (&Schema, &Table),
        (after, snapshot): (SnapshotId, SnapshotId),
    ) -> Result<()> {
        let mut leaves = leaves(table);
        leaves.retain(|leaf| matches!(leaf.field.ty, Type::Float | Type::Double));
        if leaves.is_empty() {
            return Ok(());
        }
        // A row group may be written when it is half full.
        let may_have_groups = format!(
            "data_file_id >= {}
             AND (record_count > {ROW_GROUP} / 2
                  OR EXISTS (SELECT 1 FROM {{ducklake_metadata}} WHERE key LIKE 'parquet_row_group_size%'))",
            next_file_sql(after)
        );
        let files = self.files_where(connection, schema, table, snapshot, &may_have_groups)?;
        if files.is_empty() {
            return Ok(());
        }
        let scope = Scope { leaves, buckets: Vec::new(), rows: in_files(files.iter().map(|file| file.path.as_str())) };
        let wrong = self.audit_within(connection, attachment, (schema, table), snapshot, scope)?.statistics;
        if wrong.is_empty() {
            Ok(())
        } else {
            self.void_statistics(connection, (schema, table), &Vec::from_iter(&wrong))
        }
    }
}

/// How many rows DuckDB puts into a row group, unless an option says otherwise.
const ROW_GROUP: u64 = 122_880;
