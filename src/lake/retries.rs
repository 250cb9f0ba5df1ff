//! Commits that must fail if anyone else commits first.
//!
//! DuckLake carries a commit over its rivals' unless it sees a conflict, and it misses some. A setting turns that off.
//! Under `lock_configuration` it cannot be changed, so for the time of the commit the catalog gets a row of changes far
//! in the future. DuckLake reads that row only when it retries, and then finds the conflict.

use super::inlined::NEVER;
use super::{Catalog, Lake};
use crate::error::Result;
use crate::host::Connection;
use crate::time::uninterruptible;
use std::cell::Cell;

thread_local!(static IS_UNRIVALLED: Cell<bool> = const { Cell::new(false) });

/// Runs `work`, whose commits fail if anyone else has committed since their transactions began.
pub fn unrivalled<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let before = IS_UNRIVALLED.replace(true);
    let outcome = crate::host::guard(work);
    IS_UNRIVALLED.set(before);
    outcome
}

pub(super) fn is_unrivalled() -> bool {
    IS_UNRIVALLED.get()
}

impl Lake {
    /// Runs `commit`, which commits changes to these tables, so that DuckLake does not retry it. An error from here, as
    /// against one in the result, means that `commit` has not run.
    pub(super) fn without_retries(
        &self,
        connection: &Connection,
        table_ids: &[i64],
        commit: impl FnOnce() -> Result<()>,
    ) -> Result<Result<()>> {
        connection.try_setting("ducklake_max_retry_count", "0", |is_set| {
            // SQLite refuses a write from a transaction that another has overtaken, and DuckLake does not retry that.
            if is_set || table_ids.is_empty() || matches!(self.catalog, Catalog::Sqlite(_)) {
                return Ok(commit());
            }
            // Deletes, merges and flushes of inlined rows conflict with one of these. For inserts, DuckLake's check is enough.
            let changes: Vec<_> = table_ids.iter().map(|id| format!("merge_adjacent:{id},inline_flush:{id}")).collect();
            // Above the rows that stand for merges. Maintenance removes one that a crash has left, as it does those.
            let id = NEVER + NEVER / 2 + i64::from(uuid::Uuid::new_v4().as_fields().0);
            let (other, table) = (connection.pool()?.get()?, "{ducklake_snapshot_changes}");
            let insert = format!("INSERT INTO {table} (snapshot_id, changes_made) VALUES ({id}, '{}')", changes.join(","));
            let outcome = self.change_catalog(&other, &insert).map(|()| commit());
            let _ = uninterruptible(|| self.change_catalog(&other, &format!("DELETE FROM {table} WHERE snapshot_id = {id}")));
            outcome
        })
    }
}
