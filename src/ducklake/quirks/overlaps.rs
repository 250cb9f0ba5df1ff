//! Deletes from two files of a table are no conflict. So one of the [`super::early_deletes`] can be dated before another
//! delete, and then no snapshot and no scan of changes tells their rows apart. This finds out whether that has happened.

use crate::ducklake::changes_made::may_name_sql;
use crate::ducklake::files::full_path;
use crate::ducklake::{Activity, Change, FLUSH_INLINED, Lake};
use crate::error::Result;
use crate::host::Connection;
use crate::ids::{SnapshotId, TableId};
use crate::sql;
use crate::storage::data_path;
use std::collections::BTreeSet;

/// Of so many plain deletes, the files that have been replaced are read. A later one would have overlapped with them all.
const MOST_READ: usize = 64;

/// SQL that joins a file, whose id is `file_id`, to the snapshot `writer` that wrote it.
fn writer_sql(file_id: &str) -> String {
    format!(
        "JOIN {{ducklake_snapshot}} AS writer ON {file_id} < writer.next_file_id
         JOIN {{ducklake_snapshot}} AS earlier
             ON earlier.snapshot_id = writer.snapshot_id - 1 AND {file_id} >= earlier.next_file_id"
    )
}

impl Lake {
    /// Whether a snapshot above `after` and up to `last` is known to have dated its deletes at `after` or earlier.
    pub fn has_early_deletes(
        &self,
        connection: &Connection,
        table_id: TableId,
        after: SnapshotId,
        last: SnapshotId,
    ) -> Result<bool> {
        // What was inlined has old dates by right.
        let flushes =
            |one: &Activity| one.has(&[Change::InlinedFlush], table_id) || one.our_message.starts_with(FLUSH_INLINED);
        let mut deleting = self.activity(connection, after + 1, last)?;
        deleting.retain(|one| one.has(&[Change::Delete], table_id) && !flushes(one));
        let query = format!(
            "SELECT writer.snapshot_id FROM {{ducklake_delete_file}} AS deletes {}
             WHERE table_id = {table_id} AND partial_max <= {after}
               AND writer.snapshot_id BETWEEN {after} + 1 AND {last} AND earlier.snapshot_id BETWEEN {after} AND {last}",
            writer_sql("delete_file_id")
        );
        let mut early: BTreeSet<SnapshotId> =
            self.catalog_rows(connection, &query)?.iter().map(|row| row.get(0)).collect::<Result<_>>()?;
        let plain: Vec<_> = deleting.iter().filter(|one| !one.is_flush()).take(MOST_READ).collect();
        for (writer, path) in self.replaced_delete_files(connection, table_id, &plain)? {
            early.extend(newest_date(connection, &path)?.filter(|date| *date <= after).map(|_| writer));
        }
        for one in deleting.iter().filter(|one| early.contains(&one.snapshot.id)) {
            if !self.may_have_flushed_deletes(connection, table_id, one.snapshot.id)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Those that `writers` wrote and that wait for cleanup. The catalog has forgotten their dates, and their keys.
    fn replaced_delete_files(
        &self,
        connection: &Connection,
        table_id: TableId,
        writers: &[&Activity],
    ) -> Result<Vec<(SnapshotId, String)>> {
        if writers.is_empty() {
            return Ok(Vec::new());
        }
        let ids = |steps: i64| sql::list(writers.iter().map(|one| (one.snapshot.id - steps).to_string()));
        let query = format!(
            "SELECT writer.snapshot_id, {} AS full_path FROM {{ducklake_files_scheduled_for_deletion}} AS file {}
             WHERE writer.snapshot_id IN ({}) AND earlier.snapshot_id IN ({}) AND path LIKE '%-delete.parquet'
               AND NOT EXISTS (SELECT 1 FROM {{ducklake_data_file}} WHERE table_id = {table_id} AND encryption_key IS NOT NULL)",
            full_path("file", &sql::literal(&self.data_path)),
            writer_sql("file.data_file_id"),
            ids(0),
            ids(1)
        );
        self.catalog_rows(connection, &query)?.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect()
    }

    /// Stock's flush of inlined deletes alone is listed as a delete. A snapshot was none if older deletes are still
    /// inlined, or if there have been none since lakefront flushed the table.
    fn may_have_flushed_deletes(&self, connection: &Connection, table_id: TableId, id: SnapshotId) -> Result<bool> {
        let Some(store) = self.delete_store(connection, table_id)? else { return Ok(false) };
        let query = format!(
            "SELECT NOT EXISTS (SELECT 1 FROM {{{store}}} WHERE begin_snapshot < {id}) AND coalesce((
                 SELECT {inlines} FROM {{ducklake_snapshot_changes}} WHERE snapshot_id < {id} AND (
                     {inlines} OR author = 'lakefront' AND commit_message LIKE '{FLUSH_INLINED}%' AND {})
                 ORDER BY snapshot_id DESC LIMIT 1
             ), true) AS may_have",
            may_name_sql(None, table_id),
            inlines = may_name_sql(Some(Change::InlinedDelete), table_id)
        );
        self.catalog_value(connection, &query)
    }
}

/// `None` if the file has no dates, or is gone.
fn newest_date(connection: &Connection, path: &str) -> Result<Option<SnapshotId>> {
    if data_path::size(connection, path)?.is_none() {
        return Ok(None);
    }
    connection.value(&format!(
        "SELECT max(stats_max_value::BIGINT) FROM parquet_metadata({}) WHERE path_in_schema = '_ducklake_internal_snapshot_id'",
        sql::literal(&sql::glob(path))
    ))
}
