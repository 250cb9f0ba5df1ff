//! Which snapshots a lake still has, and what each did to a table.

use super::metadata::timestamp;
use super::{Activity, Change, Lake};
use crate::error::{Result, bail, error};
use crate::host::Connection;
use crate::ids::{SnapshotId, TableId};
use lakefront_core::ports::Snapshot;

/// The commit message of a snapshot in which lakefront moved rows to other files without changing them.
pub const REWRITE: &str = "rewrite files";
/// The commit message of a snapshot in which lakefront moved inlined rows and deletes to files.
pub const FLUSH_INLINED: &str = "flush_inlined data";
/// With a table's id, it starts the commit message of a snapshot that wrote the table anew, in place of damaged files.
pub const REPAIR: &str = "repair table";

/// A snapshot, as a user names it.
#[derive(Clone, Copy, Debug)]
pub enum Moment {
    Id(SnapshotId),
    /// Microseconds since 1970.
    Time(i64),
}

/// The snapshots above a watermark.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// The lowest and the highest. `None` if there is none.
    pub range: Option<(SnapshotId, SnapshotId)>,
    /// Some changes since the watermark can no longer be read: their snapshots have expired, or a repair replaced the rows.
    pub expired: bool,
}

/// What one snapshot did to one table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effect {
    pub snapshot: SnapshotId,
    pub inserts: bool,
    pub deletes: bool,
    /// Its inserts and deletes only move rows between files.
    pub is_rewrite: bool,
    pub is_repair: bool,
}

impl Effect {
    fn of(one: &Activity, table_id: TableId) -> Self {
        let by_stock = one.has(&[Change::Rewrite, Change::Compaction], table_id);
        Self {
            snapshot: one.snapshot.id,
            inserts: one.has(Change::INSERTS, table_id),
            deletes: by_stock || one.has(Change::DELETES, table_id),
            is_rewrite: by_stock || one.our_message == REWRITE,
            is_repair: one.our_message.starts_with(&repair_of(Some(table_id))),
        }
    }

    /// A rewrite by lakefront is an `UPDATE`, so it inserts too. One by stock does not.
    pub fn is_stock_rewrite(&self) -> bool {
        self.is_rewrite && self.deletes && !self.inserts
    }

    pub fn changes_rows(&self) -> bool {
        (self.inserts || self.deletes) && !self.is_rewrite
    }
}

/// How the commit message of a repair of this table, or of any, begins.
fn repair_of(table_id: Option<TableId>) -> String {
    format!("{REPAIR} {}", table_id.map(|id| format!("{id} ")).unwrap_or_default())
}

impl Lake {
    /// The oldest snapshot and the newest.
    pub fn snapshot_range(&self, connection: &Connection) -> Result<(SnapshotId, SnapshotId)> {
        let query = "SELECT min(snapshot_id) AS lo, max(snapshot_id) AS hi FROM {ducklake_snapshot}";
        self.catalog_rows(connection, query)?
            .first()
            .map_or(Ok(Default::default()), |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// For a reader of this table or, with `None`, of the whole lake.
    pub fn bounds(&self, connection: &Connection, after: SnapshotId, table_id: Option<TableId>) -> Result<Bounds> {
        let (after, repair) = (after.max(SnapshotId(-1)), repair_of(table_id));
        let query = format!(
            "SELECT min(snapshot_id) AS lo, max(snapshot_id) AS hi, count(*) AS kept,
                    EXISTS (SELECT 1 FROM {{ducklake_snapshot}} WHERE snapshot_id = {after}) AS has_start,
                    EXISTS (SELECT 1 FROM {{ducklake_snapshot_changes}} WHERE snapshot_id > {after}
                            AND author = 'lakefront' AND commit_message LIKE '{repair}%') AS was_repaired
             FROM {{ducklake_snapshot}} WHERE snapshot_id > {after}"
        );
        let row = self.catalog_rows(connection, &query)?.pop().ok_or_else(|| error!(Internal, "no bounds"))?;
        let range = row.get::<Option<SnapshotId>>(0)?.zip(row.get::<Option<SnapshotId>>(1)?);
        let (kept, has_start, was_repaired): (i64, bool, bool) = (row.get(2)?, row.get(3)?, row.get(4)?);
        // Deleted rows are read from the snapshot before their deletion, so that one is needed too.
        let next = if has_start { Vec::new() } else { self.activity(connection, after + 1, after + 1)? };
        let lacks_deletes = next.iter().any(|one| one.tables(Change::DELETES).next().is_some());
        let has_hole = range.is_some_and(|(_, hi)| hi.steps_from(after) != kept);
        Ok(Bounds { range, expired: has_hole || lacks_deletes || was_repaired })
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
        let (oldest, newest) = self.snapshot_range(connection)?;
        let problem = match moment {
            Moment::Id(id) if (SnapshotId(0)..newest).contains(&id) => format!("snapshot {id} has expired"),
            Moment::Id(id) => format!("there is no snapshot {id}"),
            Moment::Time(_) => "no snapshot is that old, or it has expired".into(),
        };
        bail!(Invalid, "{problem}: the oldest is {oldest}, and the newest {newest}")
    }

    /// The lowest id that a snapshot at or after `moment` can have had. That one may have expired.
    pub fn first_id_from(&self, connection: &Connection, moment: Moment) -> Result<SnapshotId> {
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

    /// The snapshot from which a table has had the name and columns that it has at `hi`.
    pub fn laid_out_at(&self, connection: &Connection, table_id: TableId, hi: SnapshotId) -> Result<SnapshotId> {
        let query = format!(
            "SELECT max(CASE WHEN end_snapshot <= {hi} THEN end_snapshot ELSE begin_snapshot END) FROM (
                 SELECT table_id, begin_snapshot, end_snapshot FROM {{ducklake_column}}
                 UNION ALL SELECT table_id, begin_snapshot, end_snapshot FROM {{ducklake_table}}
             ) AS parts WHERE table_id = {table_id} AND begin_snapshot <= {hi}"
        );
        self.catalog_value(connection, &query)
    }

    /// Whether stock's rewrite may have narrowed a table's statistics after `lo`. DuckLake reads old snapshots by them.
    pub fn has_narrowed(
        &self,
        connection: &Connection,
        table_id: TableId,
        lo: SnapshotId,
        hi: SnapshotId,
    ) -> Result<bool> {
        Ok(lo < hi && self.effects(connection, table_id, lo + 1, hi)?.iter().any(Effect::is_stock_rewrite))
    }

    /// In order, for the snapshots from `lo` to `hi` that have not expired.
    pub fn effects(
        &self,
        connection: &Connection,
        table_id: TableId,
        lo: SnapshotId,
        hi: SnapshotId,
    ) -> Result<Vec<Effect>> {
        Ok(self.activity(connection, lo, hi)?.iter().map(|one| Effect::of(one, table_id)).collect())
    }
}
