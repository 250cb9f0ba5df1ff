//! Which snapshots a lake still has, and what each did to a table.

use super::activity::tables_with;
use super::metadata::timestamp;
use super::{Lake, Snapshot};
use crate::data::Row;
use crate::error::{Result, bail, error};
use crate::host::Connection;

/// The commit message of a snapshot in which lakefront moved rows to other files without changing them.
pub const REWRITE: &str = "rewrite files";
/// With a table's id, it starts the commit message of a snapshot that wrote the table anew, in place of damaged files.
pub const REPAIR: &str = "repair table";

/// A snapshot, as a user names it.
#[derive(Clone, Copy, Debug)]
pub enum Moment {
    Id(i64),
    /// Microseconds since 1970.
    Time(i64),
}

/// The snapshots above a watermark.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// The lowest and the highest. `None` if there is none.
    pub range: Option<(i64, i64)>,
    /// Some changes since the watermark can no longer be read.
    pub expired: bool,
}

/// What one snapshot did to one table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Effect {
    pub snapshot: i64,
    pub inserts: bool,
    pub deletes: bool,
    /// Its inserts and deletes only move rows between files.
    pub is_rewrite: bool,
    pub is_repair: bool,
}

impl Effect {
    fn parse(snapshot: i64, changes: &str, table_id: i64, our_message: &str) -> Self {
        let has = |kinds: &[&str]| tables_with(changes, kinds).contains(&table_id);
        let by_stock = has(&["rewrite_delete", "compacted_table"]);
        Self {
            snapshot,
            inserts: has(&["inserted_into_table", "inlined_insert"]),
            deletes: by_stock || has(&["deleted_from_table", "inlined_delete"]),
            is_rewrite: by_stock || our_message == REWRITE,
            is_repair: our_message.starts_with(&format!("{REPAIR} {table_id} ")),
        }
    }

    /// lakefront's own is an update, and so inserts.
    pub fn is_stock_rewrite(&self) -> bool {
        self.is_rewrite && self.deletes && !self.inserts
    }

    pub fn changes_rows(&self) -> bool {
        (self.inserts || self.deletes) && !self.is_rewrite
    }
}

impl Lake {
    /// Deleted rows are read from the snapshot before their deletion, so that one counts as needed too.
    pub fn bounds(&self, connection: &Connection, after: Option<i64>) -> Result<Bounds> {
        let floor = after.unwrap_or(-1).max(-1);
        let next = floor.saturating_add(1);
        let query = format!(
            "SELECT min(snapshot_id) AS lo, max(snapshot_id) AS hi, count(*) AS kept,
                    NOT EXISTS (SELECT 1 FROM {{ducklake_snapshot}} WHERE snapshot_id = {floor}) AND EXISTS (
                        SELECT 1 FROM {{ducklake_snapshot_changes}} WHERE snapshot_id = {next}
                        AND (changes_made LIKE '%deleted_from_table:%' OR changes_made LIKE '%inlined_delete:%')
                    ) AS lacks_deletes
             FROM {{ducklake_snapshot}} WHERE snapshot_id > {floor}"
        );
        let row = self.catalog_rows(connection, &query)?.pop().ok_or_else(|| error!(Internal, "no bounds"))?;
        let range = row.get::<Option<i64>>(0)?.zip(row.get(1)?);
        let (kept, lacks_deletes): (i64, bool) = (row.get(2)?, row.get(3)?);
        Ok(Bounds {
            range,
            expired: after.is_some() && range.is_some_and(|(_, hi)| hi - floor != kept || lacks_deletes),
        })
    }

    /// Whether a snapshot above `after` repaired the table, or any. The rows that it replaced cannot be read.
    pub fn was_repaired(&self, connection: &Connection, table_id: Option<i64>, after: i64) -> Result<bool> {
        let table = table_id.map(|id| format!("{id} ")).unwrap_or_default();
        let query = format!(
            "SELECT count(*) FROM {{ducklake_snapshot_changes}}
             WHERE snapshot_id > {after} AND author = 'lakefront' AND commit_message LIKE '{REPAIR} {table}%'"
        );
        Ok(self.catalog_value::<i64>(connection, &query)? > 0)
    }

    /// The snapshot with that id, or the last one at or before that time.
    pub fn snapshot_at(&self, connection: &Connection, moment: Moment) -> Result<Snapshot> {
        let filter = match moment {
            Moment::Id(id) => format!("snapshot_id = {id}"),
            Moment::Time(time) => format!("CAST(snapshot_time AS TIMESTAMPTZ) <= {}", timestamp(time)),
        };
        let query = format!(
            "SELECT snapshot_id, schema_version FROM {{ducklake_snapshot}} WHERE {filter} ORDER BY 1 DESC LIMIT 1"
        );
        if let Some(row) = self.catalog_rows(connection, &query)?.first() {
            return Ok(Snapshot { id: row.get(0)?, schema_version: row.get(1)? });
        }
        let (oldest, newest) = self.bounds(connection, None)?.range.unwrap_or_default();
        let problem = match moment {
            Moment::Id(id) if (0..newest).contains(&id) => format!("snapshot {id} has expired"),
            Moment::Id(id) => format!("there is no snapshot {id}"),
            Moment::Time(_) => "no snapshot is that old, or it has expired".into(),
        };
        bail!(Invalid, "{problem}: the oldest is {oldest}, and the newest {newest}")
    }

    /// The lowest id that a snapshot at or after `moment` can have had. That one may have expired.
    pub fn first_id_from(&self, connection: &Connection, moment: Moment) -> Result<i64> {
        match moment {
            Moment::Id(id) => Ok(id),
            Moment::Time(time) => self.catalog_value(
                connection,
                &format!(
                    "SELECT coalesce(max(snapshot_id), -1) + 1 FROM {{ducklake_snapshot}}
                     WHERE CAST(snapshot_time AS TIMESTAMPTZ) < {}",
                    timestamp(time)
                ),
            ),
        }
    }

    /// Whether stock's rewrite may have narrowed a table's statistics after `lo`. DuckLake reads old snapshots by them.
    pub fn has_narrowed(&self, connection: &Connection, table_id: i64, lo: i64, hi: i64) -> Result<bool> {
        Ok(lo < hi && self.effects(connection, table_id, lo + 1, hi)?.iter().any(Effect::is_stock_rewrite))
    }

    /// In order, for the snapshots from `lo` to `hi` that have not expired.
    pub(super) fn effects(&self, connection: &Connection, table_id: i64, lo: i64, hi: i64) -> Result<Vec<Effect>> {
        let query = format!(
            "SELECT snapshot_id, coalesce(changes_made, '') AS changes,
                    coalesce(CASE WHEN author = 'lakefront' THEN commit_message END, '') AS our_message
             FROM {{ducklake_snapshot_changes}} WHERE snapshot_id BETWEEN {lo} AND {hi} ORDER BY 1"
        );
        let rows = self.catalog_rows(connection, &query)?;
        let parse =
            |row: &Row| Ok(Effect::parse(row.get(0)?, &row.get::<String>(1)?, table_id, &row.get::<String>(2)?));
        rows.iter().map(parse).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_no_change() {
        let changes = r#"created_table:"main"."a"",inlined_delete:1,",inserted_into_table:1,deleted_from_table:11"#;
        assert_eq!(Effect::parse(7, changes, 1, ""), Effect { snapshot: 7, inserts: true, ..Effect::default() });
    }
}
