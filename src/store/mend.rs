//! Leaves the tables that lakefront commits to in a state that stock DuckLake reads rightly.

use super::{Commit, Position, Store};
use crate::data::Table;
use crate::ducklake::{DataFile, Doubts, REWRITE, compaction};
use crate::error::Result;
use crate::host::Connection;
use lakefront_core::ports::{Guard, Style};
use std::ops::Range;
use std::sync::Arc;

/// How much of a table is written anew in the wake of a write. More is left to maintenance.
const SMALL_TABLE_BYTES: u64 = 8 << 20;

impl Store {
    /// `table` is of the position's schema.
    pub fn doubts(&self, connection: &Connection, position: &Position, table: &Table) -> Result<Arc<Doubts>> {
        self.lake.doubts(connection, &position.schema, table, position.snapshot)
    }

    /// After a commit, which may have made DuckLake forget bounds.
    pub(super) fn mend_after(&self, connection: &Connection, commit: &Commit<'_>) -> Result<()> {
        let base = commit.position.snapshot;
        if self.snapshot(connection)?.schema_version != base.schema_version {
            self.lake.date_schema_versions(connection)?;
        }
        // A commit without backups may be the first half of a repair, which moving rows would spoil.
        let may_move_rows = commit.style != Style::WithoutBackups && commit.message != REWRITE;
        for &id in commit.tables {
            let Position { snapshot, schema, .. } = self.position(connection)?;
            let Some(table) = schema.tables.get(&id) else { continue };
            let outdated = &self.lake.doubts(connection, &schema, table, snapshot)?.outdated;
            self.lake.mend_after_commit(connection, self.attachment(), (&schema, table), (base, snapshot))?;
            if (1..=SMALL_TABLE_BYTES).contains(&outdated.iter().map(|file| file.bytes).sum())
                && may_move_rows
                && compaction::can_rewrite(table)
                && self.lake.may_compact(connection, id)?
            {
                let position = &self.position(connection)?;
                let Some(table) = position.schema.tables.get(&id) else { continue };
                self.rewrite(connection, position, table, (outdated, compaction::ALL_ROWS), commit.lock)?;
            }
        }
        Ok(())
    }

    /// Writes the live rows at these positions of these files anew, by the table's present types and partitions. Returns
    /// their number.
    pub fn rewrite(
        &self,
        connection: &Connection,
        position: &Position,
        table: &Table,
        (files, rows): (&[DataFile], Range<u64>),
        lock: Option<&Guard>,
    ) -> Result<u64> {
        let doubts = self.doubts(connection, position, table)?;
        let commit = Commit { tables: &[table.id], lock, ..Commit::new(position, REWRITE) };
        self.commit(connection, commit, |attachment| {
            compaction::rewrite(connection, attachment, table, &doubts, files, rows)
        })
    }

    /// Moves the table's live inlined rows to files, and returns their number. The deleted ones stay until they expire.
    pub fn rewrite_inlined(
        &self,
        connection: &Connection,
        position: &Position,
        table: &Table,
        lock: Option<&Guard>,
    ) -> Result<u64> {
        let doubts = self.doubts(connection, position, table)?;
        let commit = Commit { tables: &[table.id], lock, ..Commit::new(position, REWRITE) };
        self.commit(connection, commit, |attachment| {
            compaction::rewrite_inlined(connection, attachment, table, &doubts)
        })
    }
}
