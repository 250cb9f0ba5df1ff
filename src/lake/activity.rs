//! Which tables each snapshot touched, for those who follow a whole lake.

use super::{Lake, REWRITE, Snapshot};
use crate::data::{Row, row};
use crate::error::Result;
use crate::host::Connection;
use crate::pg::Session;

pub struct Activity {
    pub snapshot: Snapshot,
    /// Microseconds since 1970.
    pub time: i64,
    /// Its commit message, if lakefront made it. Otherwise empty.
    pub our_message: String,
    /// The ids of the tables whose rows it may have changed.
    pub written: Vec<i64>,
    /// The ids of the tables that it altered or dropped.
    pub altered: Vec<i64>,
}

impl Lake {
    /// In order, for the snapshots from `lo` to `hi` that have not expired.
    pub fn activity(&self, connection: &Connection, lo: i64, hi: i64) -> Result<Vec<Activity>> {
        let query = query("CAST(snapshot_time AS TIMESTAMPTZ)", &format!("{lo} AND {hi}"));
        self.catalog_rows(connection, &query)?.iter().map(Activity::from_row).collect()
    }

    /// As [`Lake::activity`], in one round trip on a connection of our own.
    pub fn activity_in(&self, postgres: &Session, lo: i64, hi: i64) -> Result<Vec<Activity>> {
        let query = query("CAST(date_part('epoch', snapshot_time) * 1000000 AS BIGINT)", "$1 AND $2");
        postgres.query(&self.expand(&query), &row![lo, hi].0)?.iter().map(Activity::from_row).collect()
    }
}

/// Both arguments are SQL.
fn query(time: &str, range: &str) -> String {
    format!(
        "SELECT snapshot_id, schema_version, {time} AS made_at,
                coalesce(CASE WHEN author = 'lakefront' THEN commit_message END, '') AS our_message,
                coalesce(CASE WHEN author = 'lakefront' AND commit_message = '{REWRITE}' THEN '' ELSE changes_made END, '')
                AS changes
         FROM {{ducklake_snapshot}} LEFT JOIN {{ducklake_snapshot_changes}} USING (snapshot_id)
         WHERE snapshot_id BETWEEN {range} ORDER BY 1"
    )
}

impl Activity {
    fn from_row(row: &Row) -> Result<Self> {
        let changes: String = row.get(4)?;
        Ok(Self {
            snapshot: Snapshot { id: row.get(0)?, schema_version: row.get(1)? },
            time: row.get(2)?,
            our_message: row.get(3)?,
            written: tables_with(
                &changes,
                &["inserted_into_table", "inlined_insert", "deleted_from_table", "inlined_delete"],
            ),
            altered: tables_with(&changes, &["altered_table", "dropped_table"]),
        })
    }
}

/// The ids of the tables to which a snapshot's `changes_made` says that one of `kinds` was done.
pub(super) fn tables_with(changes: &str, kinds: &[&str]) -> Vec<i64> {
    // Names are quoted, and may hold anything.
    let unquoted: String = changes.split('"').step_by(2).collect();
    let changes = unquoted.split(',').filter_map(|change| change.split_once(':'));
    changes.filter(|(kind, _)| kinds.contains(kind)).filter_map(|(_, id)| id.parse().ok()).collect()
}
