//! DuckLake sees no conflict between its merge of files and an inlined delete, and the delete is lost. So a merge commits
//! only if nobody else has committed since it began, and its snapshot is marked as a flush of inlined rows, which later
//! deletes do conflict with. Until it is, a row of changes far in the future stands in for the mark.
//!
//! There are also files that its merge gets wrong, or fails on. The checks for those say how.

use super::retries::unrivalled;
use crate::data::Table;
use crate::ducklake::compaction::{Merge, in_files, renamed};
use crate::ducklake::inlined::NEVER;
use crate::ducklake::snapshot::next_file_sql;
use crate::ducklake::{Change, DataFile, Lake};
use crate::error::{Result, bail};
use crate::host::Connection;
use crate::ids::{SnapshotId, TableId};
use crate::sql;
use std::collections::{HashMap, HashSet};

impl Lake {
    /// Runs `commit`, which commits a merge of the table. The caller keeps other mergers out.
    pub fn guard_merge<T>(
        &self,
        connection: &Connection,
        table_id: TableId,
        merge: Merge,
        commit: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.finish_merges(connection)?;
        let fence = format!(
            "INSERT INTO {{ducklake_snapshot_changes}} (snapshot_id, changes_made) VALUES ({NEVER} + {table_id}, '{}')",
            Change::InlinedFlush.of(table_id)
        );
        self.change_catalog(connection, &fence)?;
        let target = format!("'{} bytes'", merge.target_bytes);
        let outcome = connection.with_setting("ducklake_target_file_size", &target, || unrivalled(connection, commit));
        let finished = self.finish_merges(connection);
        outcome.and_then(|value| finished.map(|()| value))
    }

    /// The last step of [`Lake::guard_merge`], also for a process that died before it.
    pub fn finish_merges(&self, connection: &Connection) -> Result<()> {
        for id in self.unfinished_merges(connection)? {
            self.change_catalog(
                connection,
                &format!(
                    "UPDATE {{ducklake_snapshot_changes}} SET changes_made = changes_made || ',{}'
                     WHERE changes_made = '{}' AND author = 'lakefront';
                     DELETE FROM {{ducklake_snapshot_changes}} WHERE snapshot_id = {NEVER} + {id}",
                    Change::InlinedFlush.of(id),
                    Change::Merge.of(id)
                ),
            )?;
        }
        Ok(())
    }

    /// The ids of their tables.
    pub fn unfinished_merges(&self, connection: &Connection) -> Result<Vec<TableId>> {
        let query =
            format!("SELECT snapshot_id - {NEVER} FROM {{ducklake_snapshot_changes}} WHERE snapshot_id >= {NEVER}");
        self.catalog_rows(connection, &query)?.iter().map(|row| row.get(0)).collect()
    }

    /// Whether a merge would sort files that have older columns than the table, on which DuckLake trips.
    pub fn sorts_old_layouts(&self, connection: &Connection, table_id: TableId, files: &[&DataFile]) -> Result<bool> {
        let oldest = files.iter().map(|file| file.layout).min().unwrap_or(i64::MAX);
        let query = format!(
            "SELECT {} AND (SELECT count(*) FROM {{ducklake_schema_versions}} WHERE table_id = {table_id}) > {oldest} AS trips",
            is_sorted(table_id)
        );
        self.catalog_value(connection, &query)
    }

    /// A merge that sorts one run of ids numbers its rows afresh. Once these files are rewritten, no run is left.
    pub fn files_that_join_sorted_runs<'a>(
        &self,
        connection: &Connection,
        table_id: TableId,
        files: &[&'a DataFile],
    ) -> Result<Vec<&'a DataFile>> {
        if !self.catalog_value::<bool>(connection, &format!("SELECT {} AS is_sorted", is_sorted(table_id)))? {
            return Ok(Vec::new());
        }
        let mut files = files.to_vec();
        files.sort_by_key(|file| (&file.partition, file.first_row_id));
        // From the end, since the new file's ids follow those of the last.
        let (mut joints, mut rest) = (Vec::new(), &files[..]);
        while let [.., before, last] = rest {
            let follows =
                before.first_row_id.is_some_and(|first| Some(first + before.rows as i64) == last.first_row_id);
            let is_joint = follows && before.partition == last.partition;
            joints.extend(is_joint.then_some(*last));
            rest = &rest[..rest.len() - 1 - usize::from(is_joint)];
        }
        Ok(joints)
    }

    /// Fails with a conflict if a snapshot after `planned_at` has given the table a file.
    pub fn check_no_new_files(&self, connection: &Connection, table_id: TableId, planned_at: SnapshotId) -> Result<()> {
        let query = format!(
            "SELECT count(*) FROM {{ducklake_data_file}} WHERE table_id = {table_id} AND data_file_id >= {}",
            next_file_sql(planned_at)
        );
        if self.catalog_value::<u64>(connection, &query)? > 0 {
            bail!(Conflict, "another writer has added files meanwhile");
        }
        Ok(())
    }
}

/// Whether a merge would meet a partition whose files are not all in one folder of the table's, as after
/// `ducklake_add_data_files`. DuckLake takes the new file's folder from the first, and raises an internal error if they differ.
pub fn merge_mixes_folders(table_folder: &str, files: &[&DataFile]) -> bool {
    let mut folders = HashMap::new();
    files.iter().filter(|file| !file.partition.is_empty()).any(|file| {
        let folder = file.path.trim_end_matches(|letter| letter != '/' && letter != '\\');
        let first = folders.insert((&file.partition, file.layout), folder);
        first.is_some_and(|first| first != folder || !folder.starts_with(table_folder))
    })
}

/// Whether a merge could give rows new ids. It numbers them afresh if the catalog shows its files as one run of ids,
/// although the rows in a file that an `UPDATE` wrote have ids of their own.
pub fn merge_renumbers(connection: &Connection, attachment: &str, table: &Table, files: &[&DataFile]) -> Result<bool> {
    let spans = files.iter().filter_map(|file| file.first_row_id.map(|first| (file, first, first + file.rows as i64)));
    let (starts, ends): (HashSet<_>, HashSet<_>) =
        spans.clone().map(|(file, start, end)| ((&file.partition, start), (&file.partition, end))).unzip();
    let in_runs: Vec<_> = spans
        .filter(|(file, start, end)| {
            ends.contains(&(&file.partition, *start)) || starts.contains(&(&file.partition, *end))
        })
        .collect();
    if in_runs.is_empty() {
        return Ok(false);
    }
    let starts = sql::list(in_runs.iter().map(|(file, start, _)| format!("({}, {start})", sql::literal(&file.path))));
    connection.value(&format!(
        "SELECT EXISTS (
             FROM (SELECT filename, rowid - file_row_number AS start FROM {} WHERE {}) AS found
             JOIN (VALUES {starts}) AS named(filename, start) USING (filename) WHERE found.start <> named.start
         )",
        renamed(attachment, table),
        in_files(in_runs.iter().map(|(file, ..)| file.path.as_str()))
    ))
}

/// SQL on the catalog.
fn is_sorted(table_id: TableId) -> String {
    format!("EXISTS (SELECT 1 FROM {{ducklake_sort_info}} WHERE table_id = {table_id} AND end_snapshot IS NULL)")
}
