//! Deleting files, by way of the catalog's schedule. DuckDB does the I/O.

use super::Lake;
use super::files::full_path;
use super::inlined::NEVER;
use super::metadata::timestamp;
use super::quirks::sqlite_times::LONG_AGO;
use crate::error::Result;
use crate::host::Connection;
use crate::storage::listing::{Listed, each_file};
use crate::time::retry_conflicts;
use crate::{fault, sql};
use std::collections::HashSet;

const SCHEDULE: &str =
    "INSERT INTO {ducklake_files_scheduled_for_deletion} (data_file_id, path, path_is_relative, schedule_start)";
/// The id under which orphans are scheduled, for just as long as it takes to delete them.
const ORPHAN: i64 = NEVER + 1;
/// How many files one statement schedules.
const BATCH: usize = 1_000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub count: u64,
    pub bytes: u64,
}

/// The files that were scheduled for deletion before some time.
pub struct Due {
    cutoff: i64,
    pub paths: HashSet<String>,
    /// The ids of those that must stay, and are not among the paths.
    pub spared: HashSet<i64>,
}

impl Lake {
    /// SQL on the catalog for `id, full_path` of the files that were scheduled for deletion before `cutoff`.
    pub(super) fn scheduled_sql(&self, cutoff: i64) -> String {
        format!(
            "SELECT data_file_id AS id, {} AS full_path FROM {{ducklake_files_scheduled_for_deletion}} AS file
             WHERE CAST(schedule_start AS TIMESTAMPTZ) < {} AND data_file_id <> {ORPHAN}",
            full_path("file", &sql::literal(&self.data_path)),
            timestamp(cutoff)
        )
    }

    pub fn has_scheduled(&self, connection: &Connection, cutoff: i64) -> Result<bool> {
        self.catalog_value(connection, &format!("SELECT EXISTS ({}) AS is_due", self.scheduled_sql(cutoff)))
    }

    /// A file that was added by name may be another table's too, and one outside the data path is somebody else's. Those
    /// are spared. `keep` has the names of more to spare.
    pub fn due_files(&self, connection: &Connection, cutoff: i64, keep: &[String]) -> Result<Due> {
        let (root, named) = (sql::literal(&self.data_path), self.catalog_table(&self.named_files_sql()));
        let query = format!(
            "SELECT id::BIGINT, full_path,
                    NOT starts_with(full_path, {root}) OR contains(full_path[length({root}):], '/../')
                    OR list_contains([{}]::VARCHAR[], parse_filename(full_path))
                    OR parse_filename(full_path) IN (SELECT parse_filename(full_path) FROM {named} WHERE full_path NOTNULL)
             FROM {} WHERE full_path NOTNULL",
            sql::list(keep.iter().map(|name| sql::literal(name))),
            self.catalog_table(&self.scheduled_sql(cutoff))
        );
        let mut due = Due { cutoff, paths: HashSet::new(), spared: HashSet::new() };
        connection.each_row(&query, |row| {
            match row.get(2)? {
                true => due.spared.insert(row.get(0)?),
                false => due.paths.insert(row.get(1)?),
            };
            Ok(())
        })?;
        Ok(due)
    }

    /// The spared ones are only taken off the schedule.
    pub fn delete_due(&self, connection: &Connection, Due { cutoff, spared, .. }: &Due) -> Result<()> {
        self.unschedule(connection, spared)?;
        self.delete_scheduled(connection, self.single_out_scheduled(connection, *cutoff)?)
    }

    /// Deletes these files, unless the catalog has come to name them.
    pub fn delete_orphans(&self, connection: &Connection, files: &[Listed]) -> Result<()> {
        files.chunks(BATCH).try_for_each(|batch| {
            let schedule = format!(
                "{SCHEDULE} SELECT {ORPHAN}, path, false, '{LONG_AGO}' FROM (VALUES {}) AS orphan(path)
                 WHERE NOT EXISTS (SELECT 1 FROM ({}) AS named WHERE full_path = orphan.path)",
                sql::list(batch.iter().map(|file| format!("({})", sql::literal(&file.path)))),
                self.named_files_sql()
            );
            fault::point("orphans.before_schedule")?;
            self.unschedule(connection, [])?;
            let outcome = self.change_catalog(connection, &schedule).and_then(|()| {
                fault::point("orphans.after_schedule")?;
                self.delete_scheduled(connection, 0)
            });
            // A file that cannot be deleted would fail every later cleanup, stock's too.
            outcome.inspect_err(|_| drop(self.unschedule(connection, [])))
        })
    }

    /// Also takes off the orphans that a sweep has left there when it died, since they may be needed by now.
    fn unschedule<'a>(&self, connection: &Connection, ids: impl IntoIterator<Item = &'a i64>) -> Result<()> {
        let ids = sql::list(ids.into_iter().chain([&ORPHAN]).map(i64::to_string));
        let forget = format!("DELETE FROM {{ducklake_files_scheduled_for_deletion}} WHERE data_file_id IN ({ids})");
        self.change_catalog(connection, &forget)
    }

    fn delete_scheduled(&self, connection: &Connection, cutoff: i64) -> Result<()> {
        let (lake, cutoff) = (sql::literal(&self.name), timestamp(cutoff));
        let query = format!("SELECT count(*) FROM ducklake_cleanup_old_files({lake}, older_than => {cutoff})");
        retry_conflicts(|| connection.execute(&query))
    }

    /// Lists the data path. `most_bytes` is the memory to aim for.
    pub fn each_file(&self, connection: &Connection, most_bytes: u64, visit: impl FnMut(Listed)) -> Result<()> {
        let count = "SELECT (SELECT count(*) FROM {ducklake_data_file}) + (SELECT count(*) FROM {ducklake_delete_file})
                            + (SELECT count(*) FROM {ducklake_files_scheduled_for_deletion}) AS file_count";
        each_file(connection, &self.data_path, (self.catalog_value(connection, count)?, most_bytes), visit)
    }

    /// The files that any snapshot names.
    pub fn named_files(&self, connection: &Connection) -> Result<Tally> {
        let files = format!("SELECT DISTINCT full_path, bytes FROM {}", self.catalog_table(&self.named_files_sql()));
        let rows = connection.rows(&format!("SELECT count(*), coalesce(sum(bytes), 0)::BIGINT FROM ({files})"))?;
        rows.first().map_or(Ok(Tally::default()), |row| Ok(Tally { count: row.get(0)?, bytes: row.get(1)? }))
    }

    /// Moves every file from the lake's tables to the schedule, and adds `also`, which is in the data path. The lake is of
    /// no use afterwards.
    pub fn schedule_all_files(&self, connection: &Connection, also: &str) -> Result<()> {
        let statements = format!(
            "{SCHEDULE} SELECT id, full_path, false, now() FROM ({}) AS named WHERE full_path IS NOT NULL
             UNION ALL SELECT {NEVER}, {}, true, now();
             DELETE FROM {{ducklake_data_file}}; DELETE FROM {{ducklake_delete_file}}",
            self.named_files_sql(),
            sql::literal(also)
        );
        self.change_catalog(connection, &statements)
    }
}
