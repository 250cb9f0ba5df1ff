//! Deleting files: those that the catalog has scheduled, and those that it has never heard of. DuckDB does the I/O.

use super::Lake;
use super::files::full_path;
use super::inlined::NEVER;
use super::metadata::timestamp;
use crate::data::Row;
use crate::error::Result;
use crate::host::Connection;
use crate::sql;
use crate::symptom::Symptom;
use crate::time::{WAIT_LIMIT, retry_conflicts, retry_on};

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub count: u64,
    pub bytes: u64,
}

impl Tally {
    fn of(rows: &[Row]) -> Result<Self> {
        rows.first().map_or(Ok(Self::default()), |row| Ok(Self { count: row.get(0)?, bytes: row.get(1)? }))
    }
}

/// The Parquet files under the data path that the catalog does not name.
#[derive(Clone, Debug, Default)]
pub struct Orphans {
    /// Those that are old enough.
    pub old: Tally,
    /// One that DuckLake wrote, for a table that this lake does not have.
    pub foreign: Option<String>,
    /// One that the catalog may name by another spelling of its path.
    pub doubtful: Option<String>,
}

/// DuckDB lists a folder and then opens each file, and fails if another process has removed one in between.
fn relisting<T>(query: impl Fn() -> Result<T>) -> Result<T> {
    retry_on(Symptom::FileIsGone, WAIT_LIMIT, query)
}

impl Lake {
    /// `id, full_path` for the files that were scheduled for deletion before `cutoff`, as a table.
    fn scheduled(&self, cutoff: i64) -> String {
        self.catalog_table(&format!(
            "SELECT data_file_id AS id, {} AS full_path FROM {{ducklake_files_scheduled_for_deletion}} AS file
             WHERE CAST(schedule_start AS TIMESTAMPTZ) < {}",
            full_path("file", &sql::literal(&self.data_path)),
            timestamp(cutoff)
        ))
    }

    pub fn has_scheduled(&self, connection: &Connection, cutoff: i64) -> Result<bool> {
        connection.value(&format!("SELECT EXISTS (FROM {})", self.scheduled(cutoff)))
    }

    /// Deletes the files that were scheduled before `cutoff`. Also returns how many it took off the schedule instead.
    ///
    /// A file that was added by name may be another table's too, and one outside the data path is somebody else's.
    /// `keep` has the names of more to leave.
    pub fn delete_scheduled(
        &self,
        connection: &Connection,
        cutoff: i64,
        keep: &[String],
        dry_run: bool,
    ) -> Result<(Tally, usize)> {
        let scheduled = self.scheduled(cutoff);
        let (root, named) = (sql::literal(&self.data_path), self.catalog_table(&self.named_files_sql()));
        let is_spared = format!(
            "(NOT starts_with(full_path, {root}) OR contains(full_path[length({root}):], '/../')
              OR list_contains([{}]::VARCHAR[], parse_filename(full_path))
              OR parse_filename(full_path) IN (SELECT parse_filename(full_path) FROM {named} WHERE full_path NOTNULL))",
            sql::list(keep.iter().map(|name| sql::literal(name)))
        );
        let spared = connection.rows(&format!("SELECT DISTINCT id::BIGINT FROM {scheduled} WHERE {is_spared}"))?;
        let sizes = format!(
            "SELECT count(*), coalesce(sum(size), 0)::BIGINT
             FROM (SELECT DISTINCT full_path FROM {scheduled} WHERE NOT {is_spared}) LEFT JOIN {} ON filename = full_path",
            self.listing()
        );
        let tally = Tally::of(&relisting(|| connection.rows(&sizes))?)?;
        if !dry_run {
            if !spared.is_empty() {
                let ids = spared.iter().map(|row| Ok(row.get::<i64>(0)?.to_string())).collect::<Result<Vec<_>>>()?;
                let forget = "DELETE FROM {ducklake_files_scheduled_for_deletion} WHERE data_file_id IN";
                self.change_catalog(connection, &format!("{forget} ({})", sql::list(ids)))?;
            }
            let cutoff = self.single_out_scheduled(connection, cutoff)?;
            retry_conflicts(|| self.delete(connection, "cleanup_old_files", cutoff))?;
        }
        Ok((tally, spared.len()))
    }

    pub fn orphans(&self, connection: &Connection, cutoff: i64) -> Result<Orphans> {
        let root = sql::literal(&self.data_path);
        let folders = self.catalog_table(&format!(
            "SELECT {} AS folder FROM {{ducklake_table}} AS holder JOIN {{ducklake_schema}} AS parent USING (schema_id)",
            full_path("holder", &full_path("parent", &root))
        ));
        // A table's files lie two folders down, or in `key=value` folders below that.
        let query = format!(
            "WITH known AS MATERIALIZED (
                 SELECT full_path FROM {} WHERE full_path NOTNULL UNION ALL SELECT full_path FROM {}
             ),
             unknown AS (
                 SELECT filename, size, last_modified < {} AS is_old, parse_filename(filename) AS name,
                        {root} || regexp_extract(filename[length({root}) + 1:], '^(([^/=]+/)*)', 1) AS folder
                 FROM {} WHERE suffix(filename, '.parquet') AND filename NOT IN (FROM known)
             )
             SELECT count(*) FILTER (is_old), coalesce(sum(size) FILTER (is_old), 0)::BIGINT,
                    min(filename) FILTER (
                        starts_with(name, 'ducklake-') AND folder[length({root}) + 1:] LIKE '%/%/%'
                        AND folder NOT IN (SELECT folder FROM {folders} WHERE folder NOTNULL)),
                    min(filename) FILTER (
                        name IN (SELECT parse_filename(full_path) FROM known WHERE full_path NOT IN (SELECT filename FROM {3})))
             FROM unknown",
            self.catalog_table(&self.named_files_sql()),
            self.scheduled(i64::MAX),
            timestamp(cutoff),
            self.listing(),
        );
        let rows = relisting(|| connection.rows(&query))?;
        let old = Tally::of(&rows)?;
        rows.first()
            .map_or(Ok(Orphans::default()), |row| Ok(Orphans { old, foreign: row.get(2)?, doubtful: row.get(3)? }))
    }

    /// Deletes every Parquet file under the data path that the catalog does not name and that is older than `cutoff`.
    pub fn delete_orphans(&self, connection: &Connection, cutoff: i64) -> Result<()> {
        relisting(|| self.delete(connection, "delete_orphaned_files", cutoff))
    }

    /// The files that any snapshot names.
    pub fn named_files(&self, connection: &Connection) -> Result<Tally> {
        let files = format!("SELECT DISTINCT full_path, bytes FROM {}", self.catalog_table(&self.named_files_sql()));
        Tally::of(&connection.rows(&format!("SELECT count(*), coalesce(sum(bytes), 0)::BIGINT FROM ({files})"))?)
    }

    /// Moves every file from the lake's tables to the schedule, and adds `also`, which is in the data path. The lake is of
    /// no use afterwards.
    pub fn schedule_all_files(&self, connection: &Connection, also: &str) -> Result<()> {
        let statements = format!(
            "INSERT INTO {{ducklake_files_scheduled_for_deletion}} (data_file_id, path, path_is_relative, schedule_start)
             SELECT id, full_path, false, now() FROM ({}) AS named WHERE full_path IS NOT NULL
             UNION ALL SELECT {NEVER}, {}, true, now();
             DELETE FROM {{ducklake_data_file}}; DELETE FROM {{ducklake_delete_file}}",
            self.named_files_sql(),
            sql::literal(also)
        );
        self.change_catalog(connection, &statements)
    }

    fn delete(&self, connection: &Connection, function: &str, cutoff: i64) -> Result<()> {
        let (lake, cutoff) = (sql::literal(&self.name), timestamp(cutoff));
        connection.execute(&format!("SELECT count(*) FROM ducklake_{function}({lake}, older_than => {cutoff})"))
    }

    /// `filename, size, last_modified` for everything under the data path.
    fn listing(&self) -> String {
        let pattern = sql::literal(&format!("{}**", sql::glob(&self.data_path)));
        format!("(SELECT filename, size, last_modified FROM read_blob({pattern}))")
    }
}
