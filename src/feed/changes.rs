//! The changes that a range of snapshots made to a table, each exactly once.
//!
//! DuckLake's scans of insertions and deletions give the candidates. They repeat rows, show rewrites and rows that never
//! left their transaction, date some deletes too early, and skip what has expired. All that is put right here.

use crate::data::Table;
use crate::ducklake::{Effect, IS_INLINED, LOOK_BACK, Lake, Moment, Schema};
use crate::error::{Result, bail};
use crate::host::{Bound, Connection, Pool, Stream};
use crate::ids::SnapshotId;
use crate::sql;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

/// One query covers at most this many snapshots that change rows, and this many new rows unless it covers just one.
const WINDOW_SNAPSHOTS: usize = 256;
const WINDOW_ROWS: i64 = 250_000;
/// Rows that one transaction inserts and then updates get ids from here on, and the next such transaction uses them again.
const REUSED_IDS: i64 = 1_000_000_000_000_000_000;

pub const FEED_COLUMNS: [&str; 3] = ["snapshot_id", "rowid", "change_type"];

/// Its rows have [`FEED_COLUMNS`] and then the table's columns as of `hi`. They come by snapshot, and within one every
/// `delete` and `update_preimage` comes before any `insert` and `update_postimage`.
#[derive(Clone)]
pub struct ChangeFeed {
    pub table: Arc<Table>,
    lake: Lake,
    attachment: String,
    lo: SnapshotId,
    hi: SnapshotId,
}

/// Some whole snapshots of a feed, as one query.
pub struct Window {
    pub sql: String,
    /// The snapshots that the query reads.
    needs: (SnapshotId, SnapshotId),
}

impl Window {
    /// The query as a table, in which the columns of the feed's `table` are `c0`, `c1` and so on.
    pub fn numbered(&self, table: &Table) -> String {
        format!("({}) AS change({}, {})", self.sql, FEED_COLUMNS.join(", "), table.numbered_columns())
    }
}

impl ChangeFeed {
    /// `table` is as of snapshot `hi`, and `attachment` is the name of the lake or of its internal attachment. Both ends are included.
    pub fn new(lake: &Lake, attachment: &str, table: Arc<Table>, lo: SnapshotId, hi: SnapshotId) -> Self {
        Self { table, lake: lake.clone(), attachment: attachment.into(), lo, hi }
    }

    /// For a table and a range as a user names them.
    pub fn between(connection: &Connection, lake: &Lake, table: &str, lo: Moment, hi: Moment) -> Result<Self> {
        let (lo, hi) = (lake.first_id_from(connection, lo)?, lake.snapshot_at(connection, hi)?);
        if !(SnapshotId(0)..=hi.id + 1).contains(&lo) {
            bail!(Invalid, "the range from snapshot {lo} to {} makes no sense: give the earlier end first", hi.id);
        }
        let table = Schema::load(connection, lake, &lake.name, hi)?.find(table)?.clone();
        Ok(Self::new(lake, &lake.name, table, lo, hi.id))
    }

    /// The result's columns. A table's column that is named like one of the feed's gets `_1` added.
    pub fn describe(&self, connection: &Connection) -> Result<Bound> {
        connection.describe(&self.insertions_sql(self.hi, self.hi))
    }

    /// The changes, for `Output::Streams`. Each stream holds a connection, so drop it before taking the next.
    pub fn streams(self, pool: Arc<Pool>) -> Result<impl Iterator<Item = Result<Stream>> + Send + use<>> {
        let windows = self.windows(&*pool.get()?)?;
        Ok(windows.into_iter().map(move |window| {
            pool.get_for_stream()?.stream_after(|connection| self.check(connection, &window), &window.sql)
        }))
    }

    /// The queries that give the changes, in order. Run each in a transaction, after [`ChangeFeed::check`].
    pub fn windows(&self, connection: &Connection) -> Result<Vec<Window>> {
        let mut effects = self.effects(connection)?;
        let is_wanted = |one: &Effect| one.snapshot >= self.lo && one.changes_rows();
        if !effects.iter().any(is_wanted) {
            return Ok(Vec::new());
        }
        let self_deleting = self.self_deleting(connection)?;
        effects.iter_mut().for_each(|one| one.deletes |= one.inserts && self_deleting.contains(&one.snapshot));
        self.check_dates(connection, &effects)?;
        let laid_out_at = self.lake.laid_out_at(connection, self.table.id, self.hi)?;
        let new_rows = self.new_rows(connection)?;
        let mut misdated = self.misdated_spans(connection)?;
        misdated.extend(self.deletes_shared_ids(connection, &effects)?.then_some(self.lo..=self.hi));
        let undated = self.undated_deletes(connection)?;
        // A scan reaches as far as `laid_out_at`, and so meets the undated deletes of later snapshots.
        misdated.extend(undated.range(..=laid_out_at).next_back().map(|last| self.lo..=*last - 1));
        let is_misdated =
            |effect: &Effect| effect.deletes && misdated.iter().any(|span| span.contains(&effect.snapshot));
        let mut groups: Vec<(i64, Vec<&Effect>)> = Vec::new();
        for effect in effects.iter().filter(|one| is_wanted(one)) {
            // Too many for any window to share.
            let alone = is_misdated(effect).then_some(WINDOW_ROWS + 1);
            let rows = alone.or(new_rows.get(&effect.snapshot).copied()).unwrap_or_default();
            // Undated deletes go to the first snapshot of their window that deletes.
            let can_join = |group: &[&Effect]| {
                let since = group[group.len() - 1].snapshot + 1;
                group.len() < WINDOW_SNAPSHOTS && undated.range(since..=effect.snapshot).next().is_none()
            };
            match groups.last_mut() {
                Some((total, group)) if *total + rows <= WINDOW_ROWS && can_join(group) => {
                    *total += rows;
                    group.push(effect);
                }
                _ => groups.push((rows, vec![effect])),
            }
        }
        let window = |(_, group): &(i64, Vec<&Effect>)| {
            // A scan has the columns of the snapshot at which it ends.
            let end = group[group.len() - 1].snapshot.max(laid_out_at);
            self.window(group, &effects, end, is_misdated(group[0]))
        };
        Ok(groups.iter().map(window).collect())
    }

    /// Fixes what the open transaction sees of the lake, and fails if the window has expired by then.
    pub fn check(&self, connection: &Connection, window: &Window) -> Result<()> {
        connection.execute(&format!("FROM ducklake_current_snapshot({})", sql::literal(&self.attachment)))?;
        let (first, last) = window.needs;
        let query = format!("SELECT count(*) FROM {{ducklake_snapshot}} WHERE snapshot_id BETWEEN {first} AND {last}");
        if self.lake.catalog_value::<i64>(connection, &query)? != last.steps_from(first) + 1 {
            bail!(Invalid, "snapshots from {first} to {last} expired while they were read: read the table itself anew");
        }
        Ok(())
    }

    /// Of the range, and of the unbroken run of snapshots that leads up to it.
    fn effects(&self, connection: &Connection) -> Result<Vec<Effect>> {
        if self.lo > self.hi {
            return Ok(Vec::new());
        }
        let mut effects = self.lake.effects(connection, self.table.id, self.lo - LOOK_BACK, self.hi)?;
        let run = effects
            .iter()
            .rev()
            .zip((0..=self.hi.0).rev().map(SnapshotId))
            .take_while(|(one, id)| one.snapshot == *id)
            .count();
        let effects = effects.split_off(effects.len() - run);
        let missing = self.hi - run as i64;
        // Deleted rows are read from the snapshot before.
        let lacks_deletes =
            effects.first().is_some_and(|one| one.snapshot == self.lo && one.deletes && !one.is_rewrite);
        if missing >= self.lo.max(SnapshotId(0)) || lacks_deletes {
            bail!(
                Invalid,
                "snapshot {missing} has expired, so the changes of {} from {} to {} are incomplete: read the table \
                 itself, and go on from its snapshot",
                self.table,
                self.lo,
                self.hi
            );
        }
        if let Some(Effect { snapshot, .. }) = effects.iter().rfind(|one| one.is_repair && one.snapshot >= self.lo) {
            bail!(
                Invalid,
                "snapshot {snapshot} repaired {}, so its changes up to there cannot be read: read the table itself, \
                 and go on from its snapshot. For a consumer, unsubscribe and subscribe anew",
                self.table
            );
        }
        Ok(effects)
    }

    /// Fails if the range has deletes that are dated before an earlier snapshot's, where no scan would find them.
    fn check_dates(&self, connection: &Connection, effects: &[Effect]) -> Result<()> {
        let Some(first) = effects.iter().find(|one| one.snapshot >= self.lo && one.deletes) else { return Ok(()) };
        let before = earliest_date(effects, first.snapshot) - 1;
        if self.lake.has_early_deletes(connection, self.table.id, before, self.hi)? {
            bail!(
                Invalid,
                "a delete from {} has overlapped with snapshot {before}, and DuckLake cannot tell their rows apart: read \
                 the table itself, and go on from its snapshot. For a consumer, unsubscribe and subscribe anew",
                self.table
            );
        }
        Ok(())
    }

    /// Roughly how many rows each snapshot wrote to files.
    fn new_rows(&self, connection: &Connection) -> Result<HashMap<SnapshotId, i64>> {
        let query = format!(
            "SELECT begin_snapshot, CAST(sum(record_count) AS BIGINT) AS total FROM {{ducklake_data_file}}
             WHERE table_id = {} AND begin_snapshot BETWEEN {} AND {} GROUP BY 1",
            self.table.id, self.lo, self.hi
        );
        self.lake.catalog_rows(connection, &query)?.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect()
    }

    /// The snapshots that deleted rows from a file which they wrote themselves. DuckLake lists them as inserts only.
    fn self_deleting(&self, connection: &Connection) -> Result<HashSet<SnapshotId>> {
        let query = format!(
            "SELECT DISTINCT data.begin_snapshot
             FROM {{ducklake_data_file}} AS data JOIN {{ducklake_delete_file}} AS deletes USING (data_file_id)
             WHERE data.table_id = {} AND deletes.begin_snapshot <= data.begin_snapshot",
            self.table.id
        );
        self.lake.catalog_rows(connection, &query)?.iter().map(|row| row.get(0)).collect()
    }

    /// The spans of snapshots that replaced rows whose versions now lie in one file, as after a flush of inlined rows.
    /// DuckLake gives all the deleted versions of such a row one date.
    fn misdated_spans(&self, connection: &Connection) -> Result<Vec<RangeInclusive<SnapshotId>>> {
        let query = format!(
            "SELECT deletes.begin_snapshot, data.partial_max
             FROM {{ducklake_data_file}} AS data JOIN {{ducklake_delete_file}} AS deletes USING (data_file_id)
             WHERE data.table_id = {} AND deletes.begin_snapshot <= data.partial_max",
            self.table.id
        );
        self.lake.catalog_rows(connection, &query)?.iter().map(|row| Ok(row.get(0)?..=row.get(1)?)).collect()
    }

    /// The snapshots that wrote the first delete file of a file that has rows of many snapshots, as after a merge. That
    /// delete file has no dates, and DuckLake gives each of its rows the date at which it was inserted.
    fn undated_deletes(&self, connection: &Connection) -> Result<BTreeSet<SnapshotId>> {
        let query = format!(
            "SELECT DISTINCT deletes.begin_snapshot
             FROM {{ducklake_data_file}} AS data JOIN {{ducklake_delete_file}} AS deletes USING (data_file_id)
             WHERE data.table_id = {} AND data.partial_max IS NOT NULL AND deletes.partial_max IS NULL",
            self.table.id
        );
        self.lake.catalog_rows(connection, &query)?.iter().map(|row| row.get(0)).collect()
    }

    /// Whether the range deletes rows that share a file and an id, to which DuckLake gives one date too.
    fn deletes_shared_ids(&self, connection: &Connection, effects: &[Effect]) -> Result<bool> {
        let mut deleting = effects.iter().filter(|one| one.snapshot >= self.lo && one.deletes);
        let (Some(first), Some(_)) = (deleting.next(), deleting.next()) else { return Ok(false) };
        connection.value(&format!(
            "SELECT EXISTS (
                 SELECT 1 FROM (SELECT snapshot_id, rowid, filename, file_row_number FROM {} OFFSET 0)
                 WHERE rowid >= {REUSED_IDS} GROUP BY filename, rowid HAVING count(DISTINCT file_row_number) > 1
             )",
            self.source("deletions", earliest_date(effects, first.snapshot), self.hi)
        ))
    }

    /// SQL for the snapshot of a row that a scan up to `end` shows as deleted, where dates in files cannot be trusted:
    /// `last`, unless a scan of the later snapshots shows it too. Stock's rewrites are dated right, and delete nothing.
    fn date_by_difference(&self, effects: &[Effect], last: SnapshotId, end: SnapshotId) -> String {
        let rewrites = effects.iter().filter(|one| one.snapshot > last && one.is_stock_rewrite());
        let rewrites = sql::list(rewrites.map(|one| one.snapshot.to_string()));
        let is_rewrite = format!("list_contains([{rewrites}]::BIGINT[], snapshot_id)");
        if end == last {
            return last.to_string();
        }
        format!(
            "CASE WHEN {IS_INLINED} THEN CASE WHEN snapshot_id <= {last} THEN {last} END
                  WHEN NOT {is_rewrite} AND hash(filename, file_row_number) NOT IN (
                      SELECT hash(filename, file_row_number)
                      FROM (SELECT snapshot_id, filename, file_row_number, rowid FROM {} OFFSET 0) WHERE NOT {is_rewrite}
                  ) THEN {last} END",
            self.source("deletions", last + 1, end)
        )
    }

    /// A window in which DuckLake may have misdated deletes is one snapshot.
    fn window(&self, group: &[&Effect], effects: &[Effect], end: SnapshotId, is_misdated: bool) -> Window {
        let (first, last) = (group[0].snapshot, group[group.len() - 1].snapshot);
        let Some(first_delete) = group.iter().find(|one| one.deletes).map(|one| one.snapshot) else {
            if first == end {
                return Window { sql: self.insertions_sql(first, end), needs: (first, end) };
            }
            return Window {
                sql: self.paired_sql(group, &self.scan(true, first, end, "snapshot_id")),
                needs: (first, end),
            };
        };
        // A delete belongs to the first snapshot, from its date on, that deleted from the table.
        let start = earliest_date(effects, first_delete);
        let deleting = effects.iter().filter(|one| one.deletes && (start..=last).contains(&one.snapshot));
        let cases: String = deleting.map(|one| format!("WHEN snapshot_id <= {0} THEN {0} ", one.snapshot)).collect();
        let date = if is_misdated { self.date_by_difference(effects, last, end) } else { format!("CASE {cases}END") };
        let deletions = self.scan(false, start, end, &date);
        let candidates = format!("{deletions} UNION ALL {}", self.scan(true, first, end, "snapshot_id"));
        Window { sql: self.paired_sql(group, &candidates), needs: (first.min(start - 1).max(effects[0].snapshot), end) }
    }

    /// `TRY` hides the table's statistics, by which DuckDB would pack the cells, and which a rewrite may have narrowed
    /// since. `place` tells the versions of a row apart, and `OFFSET` keeps filters out of the scan.
    fn scan(&self, is_new: bool, start: SnapshotId, end: SnapshotId, snapshot: &str) -> String {
        let cells = self.table.numbered_columns();
        format!(
            "(SELECT ({snapshot})::BIGINT AS snapshot, rowid AS id, {is_new} AS is_new, TRY(struct_pack({cells})) AS cells,
                     hash(filename, CASE WHEN {IS_INLINED} THEN {} ELSE file_row_number END)
                     AS place
              FROM (SELECT snapshot_id, rowid, filename, file_row_number, * FROM {} OFFSET 0))",
            i64::from(is_new),
            self.source(if is_new { "insertions" } else { "deletions" }, start, end),
        )
    }

    /// A version that a snapshot both wrote and deleted was never seen.
    fn paired_sql(&self, group: &[&Effect], candidates: &str) -> String {
        let snapshots = sql::list(group.iter().map(|one| one.snapshot.to_string()));
        let columns = self.columns("cells.");
        let versions = format!("FROM ({candidates}) WHERE snapshot IN ({snapshots})");
        if !group.iter().any(|one| one.deletes) {
            return format!(
                "SELECT snapshot AS snapshot_id, id AS rowid, 'insert' AS change_type, {columns}
                 FROM ({versions} ORDER BY snapshot, id)"
            );
        }
        format!(
            "SELECT snapshot AS snapshot_id, id AS rowid,
                    CASE WHEN is_new AND is_pair THEN 'update_postimage' WHEN is_new THEN 'insert'
                         WHEN is_pair THEN 'update_preimage' ELSE 'delete' END AS change_type, {columns}
             FROM (
                 SELECT *, min(is_new) OVER same_row <> max(is_new) OVER same_row AS is_pair
                 FROM (
                     SELECT * {versions} WINDOW version AS (PARTITION BY snapshot, id, place)
                     QUALIFY row_number() OVER version = 1 AND min(is_new) OVER version = max(is_new) OVER version
                 )
                 WINDOW same_row AS (PARTITION BY snapshot, id) ORDER BY snapshot, is_new, id
             )"
        )
    }

    /// Needs no sort, and so no memory.
    fn insertions_sql(&self, start: SnapshotId, end: SnapshotId) -> String {
        let (columns, source) = (self.columns(""), self.source("insertions", start, end));
        format!("SELECT scan.snapshot_id, scan.rowid, 'insert' AS change_type, {columns} FROM {source}")
    }

    /// The columns are renamed, so that none hides `rowid` or another of DuckLake's own.
    fn source(&self, kind: &str, start: SnapshotId, end: SnapshotId) -> String {
        let names = [&self.attachment, &self.table.schema, &self.table.name].map(|name| sql::literal(name));
        let cells = self.table.numbered_columns();
        format!("ducklake_table_{kind}({}, {start}::BIGINT, {end}::BIGINT) AS scan({cells})", sql::list(names))
    }

    fn columns(&self, prefix: &str) -> String {
        let column = |(position, name): (usize, &String)| format!("{prefix}c{position} AS {}", sql::identifier(name));
        sql::list(self.table.names_beside(&FEED_COLUMNS).iter().enumerate().map(column))
    }
}

/// The earliest date that DuckLake can have given to a delete of the snapshot `deleting`.
fn earliest_date(effects: &[Effect], deleting: SnapshotId) -> SnapshotId {
    let before = effects.iter().rev().find(|one| one.snapshot < deleting && one.deletes).or(effects.first());
    before.map_or(deleting, |one| one.snapshot + 1).min(deleting)
}
