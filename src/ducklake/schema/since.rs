//! Which tables have changed since an earlier schema was loaded, so that the others need not be read again.

use super::Schema;
use crate::ducklake::changes_made::{may_name_sql, may_say_sql, parse};
use crate::ducklake::{Change, Lake};
use crate::error::Result;
use crate::host::Connection;
use crate::ids::{SnapshotId, TableId};
use std::collections::HashSet;

/// Over more snapshots than this, reading every table is cheaper.
const MOST_FOLLOWED: i64 = 100_000;

/// A new name is no change here: the list of tables shows it.
pub struct Since<'a> {
    pub known: &'a Schema,
    pub altered: HashSet<TableId>,
    pub have_keys_changed: bool,
}

impl<'a> Since<'a> {
    /// `None` if the snapshots up to `now` do not tell, as some have expired.
    pub fn find(connection: &Connection, lake: &Lake, known: &'a Schema, now: SnapshotId) -> Result<Option<Self>> {
        let (then, steps) = (known.snapshot_id, now.steps_from(known.snapshot_id));
        if !(0..=MOST_FOLLOWED).contains(&steps) {
            return Ok(None);
        }
        let keys = known.system_table("keys").map(|table| table.id);
        let query = format!(
            "SELECT count(*) AS snapshots,
                    coalesce(string_agg(CASE WHEN {} OR {} THEN changes_made END, ','), '') AS changes
             FROM {{ducklake_snapshot_changes}} WHERE snapshot_id > {then} AND snapshot_id <= {now}",
            may_say_sql(Change::Alter),
            keys.map_or("false".into(), |id| may_name_sql(None, id)),
        );
        let Some(row) = lake.catalog_rows(connection, &query)?.pop() else { return Ok(None) };
        let changes = parse(&row.get::<String>(1)?);
        let have_keys_changed = keys.is_none() || changes.iter().any(|(_, id)| Some(*id) == keys);
        let altered = changes.into_iter().filter(|(change, _)| *change == Change::Alter).map(|(_, id)| id).collect();
        Ok((row.get::<i64>(0)? == steps).then_some(Self { known, altered, have_keys_changed }))
    }
}
