//! A SQLite catalog holds times as text in their writer's zone, and DuckLake compares that text. So it would expire
//! snapshots and delete files up to a day early.

use crate::ducklake::metadata::timestamp;
use crate::ducklake::{Catalog, Expiry, Lake};
use crate::error::Result;
use crate::host::Connection;
use crate::ids::SnapshotId;

/// Before 1970, even as text and in any zone.
pub(in crate::ducklake) const LONG_AGO: &str = "1969-01-01 00:00:00+00";

impl Lake {
    /// The snapshots that `expiry` names by their time, in order. `None` if DuckLake can be asked for them.
    pub(in crate::ducklake) fn expirable_in_sqlite(
        &self,
        connection: &Connection,
        expiry: &Expiry,
    ) -> Result<Option<Vec<SnapshotId>>> {
        let cutoff = match expiry {
            _ if !matches!(self.catalog, Catalog::Sqlite(_)) => return Ok(None),
            Expiry::Versions(_) => return Ok(None),
            Expiry::OlderThan(time) => timestamp(*time),
            Expiry::ByOption => "(SELECT now() - CAST(nullif(max(value), '') AS INTERVAL) FROM {ducklake_metadata}
                                  WHERE key = 'expire_older_than' AND scope IS NULL)"
                .into(),
        };
        let query = format!(
            "SELECT snapshot_id FROM {{ducklake_snapshot}} WHERE CAST(snapshot_time AS TIMESTAMPTZ) < {cutoff}
             AND snapshot_id < (SELECT max(snapshot_id) FROM {{ducklake_snapshot}}) ORDER BY 1"
        );
        self.catalog_rows(connection, &query)?.iter().map(|row| row.get(0)).collect::<Result<_>>().map(Some)
    }

    /// Dates the files that are due for deletion back to before any other. Returns the cutoff to give to DuckLake.
    pub(in crate::ducklake) fn single_out_scheduled(&self, connection: &Connection, cutoff: i64) -> Result<i64> {
        if !matches!(self.catalog, Catalog::Sqlite(_)) {
            return Ok(cutoff);
        }
        let date_back = format!(
            "UPDATE {{ducklake_files_scheduled_for_deletion}} SET schedule_start = '{LONG_AGO}'
             WHERE CAST(schedule_start AS TIMESTAMPTZ) < {}",
            timestamp(cutoff)
        );
        self.change_catalog(connection, &date_back).map(|()| 0)
    }
}
