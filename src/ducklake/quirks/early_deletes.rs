//! DuckLake dates a delete by the snapshot that followed its transaction's start, and puts it into the delete file that older
//! snapshots read too. If others commit first, their snapshots lose those rows once the delete commits, and do not have the
//! rows that replace them. So a reader that has chosen such a snapshot must go back to one before the delete's start. It has
//! the same rows, since almost any change to the table in between would have been a conflict.

use super::statistics::MEND;
use crate::data::Table;
use crate::ducklake::snapshot::next_file_sql;
use crate::ducklake::{Activity, Change, Lake};
use crate::error::{Result, bail};
use crate::host::Connection;
use crate::ids::{SnapshotId, TableId};
use crate::sql;

/// How many snapshots too early a delete is taken to be dated, at most.
pub const LOOK_BACK: i64 = 1_000;
/// The SQL function for [`Lake::intact_snapshot`].
pub const INTACT_SNAPSHOT: &str = "__lakefront_intact_snapshot";

/// The table at a snapshot, as `lake_row`. The empty branch is bound first, and fixes what the transaction sees of the
/// catalog. So the function knows of every delete that the read can meet.
pub(super) fn source(lake: &str, table: &Table, attachment: &str, snapshot: SnapshotId) -> String {
    let intact = format!("{INTACT_SNAPSHOT}({}, {}, {snapshot})", sql::literal(lake), table.id);
    let (first, second) = (table.at_snapshot(attachment, snapshot), table.path(attachment));
    format!("(FROM {first} WHERE false UNION ALL FROM {second} AT (VERSION => {intact})) AS lake_row")
}

/// Only a file's second delete file has dates.
pub(super) fn has_deletes_sql(table_id: TableId) -> String {
    format!("EXISTS (SELECT 1 FROM {{ducklake_delete_file}} WHERE table_id = {table_id})")
}

/// SQL for whether the delete file `deletes` was written after `snapshot`.
pub(in crate::ducklake) fn is_newer_sql(snapshot: SnapshotId) -> String {
    format!("deletes.delete_file_id >= {}", next_file_sql(snapshot))
}

impl Lake {
    /// A snapshot at which the table still reads as it did at `wanted`, whatever has committed up to `newest`.
    pub fn intact_snapshot(
        &self,
        connection: &Connection,
        table_id: TableId,
        wanted: SnapshotId,
        newest: SnapshotId,
    ) -> Result<SnapshotId> {
        let later = if wanted < newest { self.activity(connection, wanted + 1, newest)? } else { Vec::new() };
        if !later.iter().any(|one| one.has(&[Change::Delete], table_id)) {
            return Ok(wanted);
        }
        let first = self.laid_out_at(connection, table_id, wanted)?.max(wanted - LOOK_BACK);
        let leaves_alone = |one: &Activity| !one.names(table_id) && one.our_message != MEND;
        let mut intact = wanted;
        for pair in self.activity(connection, first, wanted)?.windows(2).rev() {
            if pair[0].snapshot.id + 1 != intact || !leaves_alone(&pair[1]) {
                break;
            }
            intact = pair[0].snapshot.id;
        }
        if self.has_early_deletes(connection, table_id, intact, newest)? {
            bail!(Conflict, "two deletes from the table have overlapped with this read: start a new transaction");
        }
        Ok(intact)
    }
}
