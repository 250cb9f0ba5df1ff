//! Deciding what of a replica can be kept on its way to a newer pin.
//!
//! A flush changes nothing that the entries did not say, so only other snapshots are read as changes.

use super::Mode;
use super::catch_up::CatchUp;
use super::state::State;
use crate::data::Table;
use crate::ducklake::{Activity, Change};
use crate::error::Result;
use crate::ids::{SnapshotId, TableId};
use crate::pending::{Resolved, resolve};
use crate::sql;
use lakefront_core::entry::Step;
use std::collections::{BTreeMap, BTreeSet};

/// Deleted rows that are not worth a copy, in any table.
const BLOAT_ROWS: i64 = 100_000;

/// The default keeps nothing.
#[derive(Default)]
pub struct Plan {
    /// The tables that need no copy, each with the snapshots other than flushes that wrote to it.
    pub kept: BTreeMap<TableId, Vec<SnapshotId>>,
    /// Of the pin's snapshot, if it is known.
    pub snapshot_time: Option<i64>,
}

impl Plan {
    /// `None` if the lake cannot tell the way from `old`. That is trusted if it has been seen to be of this history.
    pub fn between(catch_up: &CatchUp<'_>, old: &State, is_trusted: bool) -> Result<Option<Self>> {
        let CatchUp { store, connection, pin, tables, .. } = *catch_up;
        let (new, lake_id) = (pin.position.snapshot, &pin.position.schema.lake_id);
        if old.lake_id != *lake_id || new.id < old.snapshot.id || pin.end < old.lsn {
            return Ok(None);
        }
        let (mut activity, mut snapshot_time) = (Vec::new(), old.snapshot_time);
        if new != old.snapshot || !is_trusted {
            activity = store.activity(connection, old.snapshot.id, new.id)?;
            snapshot_time = activity.last().map_or(snapshot_time, |last| last.time);
            let has_start = activity.first().is_some_and(|first| first.snapshot.id == old.snapshot.id);
            let is_same_history =
                if has_start { activity.remove(0).time == old.snapshot_time } else { lake_id.is_some() };
            if !is_same_history || activity.len() as i64 != new.id.steps_from(old.snapshot.id) {
                return Ok(None);
            }
        }
        if !is_trusted
            && let Some(time) = old.entry_time
            && store.log().control()?.trimmed < old.lsn
            && store.log().first_after(old.lsn - 1)?.map(|entry| entry.written_at) != Some(time)
        {
            return Ok(None);
        }
        let doubtful = match new.schema_version == old.snapshot.schema_version {
            true => BTreeSet::new(),
            false => doubtful_tables(catch_up, old, &activity)?,
        };
        let writers = |id: TableId| {
            let writers = activity.iter().filter(|one| !one.is_flush() && one.written().any(|written| written == id));
            (id, writers.map(|one| one.snapshot.id).collect())
        };
        let is_kept = |table: &Table| {
            !doubtful.contains(&table.id) && old.tables.get(&table.id).is_some_and(|had| had.layout == table.layout)
        };
        let mut kept: BTreeMap<_, Vec<_>> =
            tables.values().filter(|table| is_kept(table)).map(|table| writers(table.id)).collect();
        // Plain SQL's changes cannot be replayed on either side of a truncate that they came before or after.
        if kept.values().any(|writers| !writers.is_empty()) {
            catch_up.each_page(old.watermark, pin.end, |entries| {
                let truncates = entries.iter().flat_map(|entry| &entry.steps).filter(|step| step.truncates());
                truncates.for_each(|step| kept.retain(|id, writers| *id != step.table.id || writers.is_empty()));
                Ok(())
            })?;
        }
        Ok(Some(Self { kept, snapshot_time: Some(snapshot_time) }))
    }

    /// DuckDB does not reclaim deleted rows from a table that has an index.
    pub fn drop_bloated(&mut self, catch_up: &CatchUp<'_>) -> Result<()> {
        for table in catch_up.tables.values().filter(|table| table.is_keyed()) {
            let [database, schema, name] = [catch_up.database, &table.schema, &table.name].map(sql::literal);
            let is_bloated = format!(
                "SELECT estimated_size > 2 * (SELECT count(*) FROM {}) + {BLOAT_ROWS} FROM duckdb_tables()
                 WHERE database_name = {database} AND schema_name = {schema} AND table_name = {name}",
                table.path(catch_up.database)
            );
            if self.kept.contains_key(&table.id) && catch_up.connection.value(&is_bloated)? {
                self.kept.remove(&table.id);
            }
        }
        Ok(())
    }

    pub fn mode(&self, old: &State, new: &State, row_count: u64) -> Mode {
        if new.tables.keys().any(|id| old.tables.contains_key(id) && !self.kept.contains_key(id)) {
            Mode::Rebuild
        } else if row_count > 0 || !new.has_tables_of(old) {
            Mode::Incremental
        } else {
            Mode::None
        }
    }
}

/// An entry lives or dies whole, by the schema that its flush meets. So after a change of schema, the replica may hold
/// an entry that died since, or take one for dead that was flushed in time. These are the tables of such entries.
fn doubtful_tables(catch_up: &CatchUp<'_>, old: &State, activity: &[Activity]) -> Result<BTreeSet<TableId>> {
    let altered: BTreeSet<_> = activity.iter().flat_map(|one| one.tables(Change::SCHEMA)).collect();
    let position = &catch_up.pin.position;
    let mut doubtful = BTreeSet::new();
    catch_up.each_page(old.watermark, old.lsn.max(position.watermark.lsn), |entries| {
        let mut resolved = Resolved::default();
        resolve(catch_up.connection, &position.schema, entries, &mut resolved)?;
        let touched = entries.iter().filter(|entry| entry.steps.iter().any(|step| altered.contains(&step.table.id)));
        let entries = touched.chain(resolved.dead.iter().map(|(entry, _)| entry));
        doubtful.extend(entries.flat_map(|entry| &entry.steps).map(|step| step.table.id));
        Ok(())
    })?;
    Ok(doubtful)
}
