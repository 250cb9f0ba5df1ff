//! Leaves the tables that lakefront commits to in a state that stock DuckLake reads rightly.

use super::{Commit, Position, Store};
use crate::data::Table;
use crate::error::Result;
use crate::host::Connection;
use crate::lake::{DataFile, Doubts, REWRITE, compaction};
use crate::wal::Guard;
use std::ops::Range;
use std::sync::Arc;

/// How much of a table is written anew in the wake of a write. More is left to maintenance.
const SMALL_TABLE_BYTES: u64 = 8 << 20;

impl Store {
    /// `table` is of the position's schema.
    pub fn doubts(&self, connection: &Connection, position: &Position, table: &Table) -> Result<Arc<Doubts>> {
        self.lake.doubts(connection, &position.schema, table, position.snapshot)
    }

    /// Before a commit, which would make wrong bounds of forgotten ones.
    pub(super) fn mend_before(&self, connection: &Connection, commit: &Commit<'_>) -> Result<()> {
        let Position { schema, snapshot, .. } = commit.position;
        commit
            .tables
            .iter()
            .try_for_each(|table| self.lake.mend_statistics(connection, schema, table, *snapshot).map(drop))
    }

    /// After a commit, which may have made DuckLake forget bounds. One that `compacts` may be half of a repair, so no rows
    /// are moved after it.
    pub(super) fn mend_after(&self, connection: &Connection, commit: &Commit<'_>, compacts: bool) -> Result<()> {
        if self.snapshot(connection)?.schema_version != commit.position.snapshot.schema_version {
            self.lake.date_schema_versions(connection)?;
        }
        for id in commit.tables.iter().map(|table| table.id) {
            let snapshot = self.snapshot(connection)?;
            let schema = self.schema_at(connection, snapshot)?;
            let Some(table) = schema.tables.get(&id) else { continue };
            let outdated = &self.lake.doubts(connection, &schema, table, snapshot)?.outdated;
            self.lake.mend_statistics(connection, &schema, table, snapshot)?;
            let added = (commit.position.snapshot.id, snapshot.id);
            self.lake.mend_nans(connection, &self.twin.name, (&schema, table), added)?;
            if (1..=SMALL_TABLE_BYTES).contains(&outdated.iter().map(|file| file.bytes).sum())
                && !compacts
                && commit.message != REWRITE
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
        self.twin.follow_options(connection, &self.lake)?;
        let (attachment, doubts) = (&self.twin.name, self.doubts(connection, position, table)?);
        let commit = Commit { attachment, message: REWRITE, position, tables: &[table], lock };
        self.commit(connection, commit, || compaction::rewrite(connection, attachment, table, &doubts, files, rows))
    }

    /// Moves the table's live inlined rows to files, and returns their number. The deleted ones stay until they expire.
    pub fn rewrite_inlined(
        &self,
        connection: &Connection,
        position: &Position,
        table: &Table,
        lock: Option<&Guard>,
    ) -> Result<u64> {
        let (attachment, doubts) = (&self.twin.name, self.doubts(connection, position, table)?);
        let commit = Commit { attachment, message: REWRITE, position, tables: &[table], lock };
        self.commit(connection, commit, || compaction::rewrite_inlined(connection, attachment, table, &doubts))
    }
}
