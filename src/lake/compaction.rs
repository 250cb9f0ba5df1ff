//! The two ways to put rows into fewer files, and what makes each of them safe.
//!
//! A merge is DuckLake's own. It keeps history and conflicts with no insert, but takes only files without deletes.
//! A rewrite is an `UPDATE` that changes no value. DuckLake's own rewrite narrows the statistics by which old snapshots
//! are read, and brings back rows that a rival has deleted.

pub use super::commit::retries::unrivalled;
use super::inlined::{IS_INLINED, NEVER};
use super::{DataFile, Doubts, Lake};
use crate::data::Table;
use crate::error::{Result, bail};
use crate::host::Connection;
use crate::sql;
use std::ops::Range;

/// Every position in a file.
pub const ALL_ROWS: Range<u64> = 0..i64::MAX as u64;

/// What one call of DuckLake's merge takes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Merge {
    /// It takes every file without deletes that is smaller than this.
    pub below_bytes: u64,
    pub target_bytes: u64,
    pub most_outputs: u64,
}

impl Merge {
    /// In the open transaction. Returns how many files it replaced.
    pub fn run(self, connection: &Connection, attachment: &str, table: &Table) -> Result<u64> {
        let [lake, schema, name] = [attachment, &table.schema, &table.name].map(sql::literal);
        connection.value(&format!(
            "SELECT coalesce(sum(files_processed), 0)::BIGINT FROM ducklake_merge_adjacent_files({lake}, {name},
                 schema => {schema}, max_file_size => {}, max_compacted_files => {})",
            self.below_bytes, self.most_outputs
        ))
    }
}

impl Lake {
    /// Runs `commit`, which commits a merge of the table. The caller keeps other mergers out.
    ///
    /// DuckLake sees no conflict between a merge and an inlined delete, and the delete is lost. So the merge commits only
    /// if nobody else has committed since it began, and its snapshot is marked as a flush of inlined rows, which later
    /// deletes do conflict with. Until it is, a row of changes far in the future stands in for the mark.
    pub fn guard_merge<T>(
        &self,
        connection: &Connection,
        table_id: i64,
        merge: Merge,
        commit: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.finish_merges(connection)?;
        let fence = format!(
            "INSERT INTO {{ducklake_snapshot_changes}} (snapshot_id, changes_made)
             VALUES ({NEVER} + {table_id}, 'inline_flush:{table_id}')"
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
                    "UPDATE {{ducklake_snapshot_changes}} SET changes_made = changes_made || ',inline_flush:{id}'
                     WHERE changes_made = 'merge_adjacent:{id}' AND author = 'lakefront';
                     DELETE FROM {{ducklake_snapshot_changes}} WHERE snapshot_id = {NEVER} + {id}"
                ),
            )?;
        }
        Ok(())
    }

    /// The ids of their tables.
    pub fn unfinished_merges(&self, connection: &Connection) -> Result<Vec<i64>> {
        let query =
            format!("SELECT snapshot_id - {NEVER} FROM {{ducklake_snapshot_changes}} WHERE snapshot_id >= {NEVER}");
        self.catalog_rows(connection, &query)?.iter().map(|row| row.get(0)).collect()
    }

    /// Whether a merge would sort files that have older columns than the table, on which DuckLake trips.
    pub fn sorts_old_layouts(&self, connection: &Connection, table_id: i64, files: &[&DataFile]) -> Result<bool> {
        let oldest = files.iter().map(|file| file.layout).min().unwrap_or(i64::MAX);
        let query = format!(
            "SELECT EXISTS (SELECT 1 FROM {{ducklake_sort_info}} WHERE table_id = {table_id} AND end_snapshot IS NULL)
                AND (SELECT count(*) FROM {{ducklake_schema_versions}} WHERE table_id = {table_id}) > {oldest} AS trips"
        );
        self.catalog_value(connection, &query)
    }

    /// Fails with a conflict if a snapshot after `planned_at` has given the table a file.
    pub fn check_no_new_files(&self, connection: &Connection, table_id: i64, planned_at: i64) -> Result<()> {
        let query = format!(
            "SELECT count(*) FROM {{ducklake_data_file}} WHERE table_id = {table_id}
             AND data_file_id >= (SELECT next_file_id FROM {{ducklake_snapshot}} WHERE snapshot_id = {planned_at})"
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
    let mut folders = std::collections::HashMap::new();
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
    let (starts, ends): (std::collections::HashSet<_>, std::collections::HashSet<_>) =
        spans.clone().map(|(_, start, end)| (start, end)).unzip();
    let in_runs: Vec<_> = spans.filter(|(_, start, end)| ends.contains(start) || starts.contains(end)).collect();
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

/// Whether the table's own columns leave a way to name the rows of a file.
pub fn can_rewrite(table: &Table) -> bool {
    !hides_files(table) || table.position("rowid").is_none()
}

fn hides_files(table: &Table) -> bool {
    ["filename", "file_row_number"].iter().any(|name| table.position(name).is_some())
}

/// Writes the live rows at these positions of these files anew, in the open transaction. Returns their number.
pub fn rewrite(
    connection: &Connection,
    attachment: &str,
    table: &Table,
    doubts: &Doubts,
    files: &[DataFile],
    positions: Range<u64>,
) -> Result<u64> {
    let files = in_files(files.iter().map(|file| file.path.as_str()));
    let rows = format!("{files} AND file_row_number >= {} AND file_row_number < {}", positions.start, positions.end);
    rewrite_where(connection, attachment, table, doubts, rows)
}

/// As [`rewrite`], for the live rows that are inlined. The attachment must not inline them again.
pub fn rewrite_inlined(connection: &Connection, attachment: &str, table: &Table, doubts: &Doubts) -> Result<u64> {
    rewrite_where(connection, attachment, table, doubts, IS_INLINED.into())
}

fn rewrite_where(
    connection: &Connection,
    attachment: &str,
    table: &Table,
    doubts: &Doubts,
    mut rows: String,
) -> Result<u64> {
    if hides_files(table) {
        rows = format!("rowid IN (SELECT rowid FROM {} WHERE {rows})", renamed(attachment, table));
    }
    let assign = |position: usize| {
        let column = sql::identifier(&table.fields[position].name);
        format!("{column} = {}", doubts.write(position, column.clone()))
    };
    let cells = (0..table.fields.len()).filter(|position| *position == 0 || doubts.fragile().contains(position));
    connection.value(&format!("UPDATE {} SET {} WHERE {rows}", table.path(attachment), sql::list(cells.map(assign))))
}

pub(super) fn in_files<'a>(paths: impl Iterator<Item = &'a str>) -> String {
    format!("filename IN ({})", sql::list(paths.map(sql::literal)))
}

/// The table, with none of its columns hiding one of DuckLake's own.
pub(super) fn renamed(attachment: &str, table: &Table) -> String {
    format!("{} AS stored({})", table.path(attachment), table.numbered_columns())
}
