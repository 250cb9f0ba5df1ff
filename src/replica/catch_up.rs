//! Carrying a plan out, in one transaction on the replica.
//!
//! Plain SQL is ordered before whatever is still pending. So the kept tables first get the entries that have been flushed,
//! then plain SQL's changes, and then the pending entries: again, where those changes went underneath them.

use super::Replica;
use super::lookalikes::apply;
use super::plan::Plan;
use super::state::State;
use super::tables::{self, Delta};
use crate::data::{Changes, Entry, Table};
use crate::error::{Context, Result, error};
use crate::fault;
use crate::feed::ChangeFeed;
use crate::host::Connection;
use crate::ids::{Lsn, SnapshotId, TableId};
use crate::live::Pin;
use crate::pending::{Net, Resolved, resolve};
use crate::store::Store;
use lakefront_core::watermark::Watermark;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Up to this many keys, a join looks each up in the index. DuckDB's own limit is 50, and beyond it scans the table.
const INDEX_LOOKUPS: usize = 2048;

#[derive(Clone, Copy)]
pub struct CatchUp<'a> {
    pub replica: &'a Replica,
    pub store: &'a Store,
    pub connection: &'a Connection,
    /// The name under which the database is attached.
    pub database: &'a str,
    pub pin: &'a Pin,
    /// Those of the pin's schema that the replica is to have.
    pub tables: &'a BTreeMap<TableId, Arc<Table>>,
}

impl CatchUp<'_> {
    /// Also returns how many rows were copied or changed.
    pub fn run(&self, old: Option<&State>, plan: &Plan) -> Result<(State, u64)> {
        let connection = self.connection;
        let mut new = self.new_state(plan)?;
        let commit = || {
            connection.transaction(|| {
                let row_count = self.change_rows(old, plan, &mut new)?;
                new.save(connection, self.database, old, self.store.write_path().uses_log())?;
                fault::point("replica.before_commit")?;
                Ok(row_count)
            })
        };
        let row_count = connection.with_setting("dynamic_or_filter_threshold", &INDEX_LOOKUPS.to_string(), commit)?;
        fault::point("replica.after_commit")?;
        Ok((new, row_count))
    }

    fn new_state(&self, plan: &Plan) -> Result<State> {
        let (position, id) = (&self.pin.position, self.pin.position.snapshot.id);
        let look_up = || {
            let found = self.store.activity(self.connection, id, id)?.pop().map(|one| one.time);
            found.ok_or_else(|| error!(Unavailable, "snapshot {id} expired as it was read: try again"))
        };
        Ok(State {
            lake_id: position.schema.lake_id.clone(),
            snapshot: position.snapshot,
            watermark: position.watermark.floor(),
            lsn: self.pin.end,
            snapshot_time: plan.snapshot_time.map_or_else(look_up, Ok)?,
            entry_time: None,
            tables: self.tables.clone(),
        })
    }

    fn change_rows(&self, old: Option<&State>, plan: &Plan, new: &mut State) -> Result<u64> {
        let (watermark, had_lsn) = (&self.pin.position.watermark, old.map_or(Lsn::default(), |old| old.lsn));
        // By table, the LSN up to which it has the entries.
        let mut applied: BTreeMap<_, _> = plan.kept.keys().map(|id| (*id, had_lsn)).collect();
        new.entry_time = old.filter(|old| old.lsn == new.lsn && !plan.kept.is_empty()).and_then(|old| old.entry_time);
        let mut row_count = self.apply_entries(&mut applied, watermark, new)?;
        fault::point("replica.after_entries")?;

        let had = old.iter().flat_map(|old| old.tables.values());
        for table in had.filter(|table| !plan.kept.contains_key(&table.id)) {
            tables::remove(self.connection, self.database, table)?;
        }
        for table in self.tables.values() {
            self.replica.check_running()?;
            let source = || -> Result<String> {
                let doubts = self.store.doubts(self.connection, &self.pin.position, table)?;
                Ok(doubts.intact_source(self.store.lake(), table, self.store.attachment(), new.snapshot.id))
            };
            let changed = match old.zip(plan.kept.get(&table.id)) {
                Some((_, writers)) if writers.is_empty() => continue,
                Some((old, writers)) => self.gather(old, table, writers).and_then(|delta| {
                    // Where entries met the same keys, the changes do not start from the rows that the replica has.
                    if table.is_keyed() && old.watermark < self.pin.end {
                        applied.insert(table.id, watermark.of(table.id));
                        delta.fetch_keys(&source()?)
                    } else {
                        delta.replay()
                    }
                }),
                None => {
                    applied.insert(table.id, watermark.of(table.id));
                    tables::copy(self.connection, self.database, table, &source()?)
                }
            };
            row_count += changed.context(|| format!("table {table}"))?;
            fault::point("replica.after_table")?;
        }
        Ok(row_count + self.apply_entries(&mut applied, &Watermark::at(self.pin.end), new)?)
    }

    /// What the snapshots `writers` changed in a table.
    fn gather<'a>(&'a self, old: &State, table: &'a Arc<Table>, writers: &[SnapshotId]) -> Result<Delta<'a>> {
        let newest = self.pin.position.snapshot;
        let is_laid_out_alike = newest.schema_version == old.snapshot.schema_version;
        let (lo, hi) = (writers.first().unwrap_or(&newest.id), writers.last().filter(|_| is_laid_out_alike));
        let feed =
            ChangeFeed::new(self.store.lake(), self.store.attachment(), table.clone(), *lo, *hi.unwrap_or(&newest.id));
        Delta::gather(self.connection, self.database, table, &feed, writers)
    }

    /// Brings each table of `applied` up to its LSN in `until`. A keyed table comes to no harm if it gets entries again.
    fn apply_entries(&self, applied: &mut BTreeMap<TableId, Lsn>, until: &Watermark, new: &mut State) -> Result<u64> {
        let mut row_count = 0;
        self.each_page(applied.values().copied().min().unwrap_or(until.lsn), until.lsn, |entries| {
            let mut resolved = Resolved::default();
            resolve(self.connection, &self.pin.position.schema, entries, &mut resolved)?;
            for (id, parts) in resolved.tables {
                let Some(after) = applied.get(&id) else { continue };
                let changes = Changes::concat(&parts)?.between(*after, until.of(id));
                if changes.len() > 0 {
                    row_count += changes.len() as u64;
                    apply(self.connection, self.database, &Net::of(&changes)?)?;
                }
            }
            new.entry_time = entries.last().filter(|last| last.lsn == new.lsn).map(|last| last.written_at);
            Ok(())
        })?;
        applied.iter_mut().for_each(|(id, lsn)| *lsn = until.of(*id).max(*lsn));
        Ok(row_count)
    }

    pub fn each_page(&self, after: Lsn, until: Lsn, mut work: impl FnMut(&[Entry]) -> Result<()>) -> Result<()> {
        for entries in self.store.log().pages(after, until) {
            self.replica.check_running()?;
            work(&entries?)?;
        }
        Ok(())
    }
}
