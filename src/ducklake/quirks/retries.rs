//! Commits that must fail if anyone else commits first.
//!
//! DuckLake carries a commit over its rivals' unless it sees a conflict, and it misses some. A setting turns that off.
//! Under `lock_configuration` it cannot be changed, so for the time of the commit the catalog gets a row of changes far
//! in the future. DuckLake reads that row only when it retries, and then finds the conflict.

use crate::ducklake::inlined::NEVER;
use crate::ducklake::{Catalog, Change, Lake};
use crate::error::Result;
use crate::host::Connection;
use crate::ids::TableId;
use crate::time::uninterruptible;
use std::cell::Cell;

const RETRIES: &str = "ducklake_max_retry_count";

thread_local!(static IS_UNRIVALLED: Cell<bool> = const { Cell::new(false) });

/// Runs `work`, whose commits fail if anyone else has committed since their transactions began.
pub fn unrivalled<T>(connection: &Connection, work: impl FnOnce() -> Result<T>) -> Result<T> {
    connection.try_setting(RETRIES, "0", |is_set| {
        let before = IS_UNRIVALLED.replace(!is_set);
        let outcome = crate::error::guard(work);
        IS_UNRIVALLED.set(before);
        outcome
    })
}

/// Whether this thread is within [`unrivalled`], and the setting could not see to that.
pub(in crate::ducklake) fn is_unrivalled() -> bool {
    IS_UNRIVALLED.get()
}

impl Lake {
    /// Runs `commit` so that DuckLake does not retry it. It changes these tables. The outer error means that
    /// `commit` has not run.
    pub(in crate::ducklake) fn without_retries(
        &self,
        connection: &Connection,
        table_ids: &[TableId],
        commit: impl FnOnce() -> Result<()>,
    ) -> Result<Result<()>> {
        connection.try_setting(RETRIES, "0", |is_set| {
            // SQLite refuses a write from a transaction that another has overtaken, and DuckLake does not retry that.
            if is_set || table_ids.is_empty() || matches!(self.catalog, Catalog::Sqlite(_)) {
                return Ok(commit());
            }
            let other = connection.pool()?.get()?;

            // Deletes, merges and flushes of inlined rows conflict with one of these. For inserts, DuckLake's check is enough.
            let changes: Vec<_> = table_ids
                .iter()
                .map(|id| [Change::Merge, Change::InlinedFlush].map(|change| change.of(*id)).join(","))
                .collect();
            // Above the rows that stand for merges. Maintenance removes one that a crash has left, as it does those.
            let id = NEVER + NEVER / 2 + i64::from(uuid::Uuid::new_v4().as_fields().0);
            let table = "{ducklake_snapshot_changes}";
            let insert =
                format!("INSERT INTO {table} (snapshot_id, changes_made) VALUES ({id}, '{}')", changes.join(","));
            let outcome = self.change_catalog(&other, &insert).map(|()| commit());
            let _ = uninterruptible(|| {
                self.change_catalog(&other, &format!("DELETE FROM {table} WHERE snapshot_id = {id}"))
            });
            outcome
        })
    }
}
