//! The core's port `Lake`, answered from DuckLake.

use super::{Commit, Position, Store};
use crate::data::{Changes, Table};
use crate::ducklake::{Activity, Change, Partitions, Plan, Schema};
use crate::error::{Result, bail};
use crate::host::{Connection, Pool, PooledConnection};
use crate::ids::{SnapshotId, TableId};
use crate::pending::Net;
use crate::system_tables;
use lakefront_core::flush::{PAST_DAMAGE, watermark_in};
use lakefront_core::ports::{self, Newest, Snapshot, Stamp, Style, Transaction};
use lakefront_core::watermark::Watermark;
use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

/// Over more snapshots than this, reading the watermark is cheaper than following it.
const MOST_FOLLOWED: i64 = 1000;

pub struct Port<'a> {
    pub(super) store: &'a Store,
    via: Via<'a>,
    /// Where the next commit writes.
    partitions: RefCell<Partitions>,
}

pub(super) enum Via<'a> {
    Connection(&'a Connection),
    /// For a write, which must hold no connection while it waits for the log. It takes one when it first needs it.
    Pool(&'a Arc<Pool>, &'a RefCell<Option<PooledConnection>>),
}

impl<'a> Port<'a> {
    pub(super) fn new(store: &'a Store, via: Via<'a>) -> Self {
        Self { store, via, partitions: RefCell::default() }
    }

    /// `net` is all that the next commit writes to its table. An update or a truncate does not say in which partitions its rows are.
    pub(super) fn note_partitions(&self, schema: &Schema, net: &Net) -> Result<()> {
        if net.patches.len() == 0 && !net.truncates || !schema.is_partitioned(net.table()) {
            let folders = self.with(|connection| schema.partitions_of(connection, net.table(), &net.rows))?;
            self.partitions.borrow_mut().extend(folders.map(|folders| (net.table().id, folders)));
        }
        Ok(())
    }

    pub(super) fn with<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        match self.via {
            Via::Connection(connection) => work(connection),
            Via::Pool(pool, held) => {
                let connection = held.take().map_or_else(|| pool.get(), Ok)?;
                let outcome = work(&connection);
                held.replace(Some(connection));
                outcome
            }
        }
    }

    /// It does not wait, since the others may all be held by callers that wait for this one.
    pub(super) fn second_connection(&self) -> Result<Option<PooledConnection>> {
        self.with(|connection| Ok(connection.pool()?.get_for_stream().ok()))
    }

    fn activity(&self, lo: SnapshotId, hi: SnapshotId) -> Result<Vec<Activity>> {
        self.with(|connection| self.store.activity(connection, lo, hi))
    }

    /// On Postgres, DuckLake takes a dozen round trips to read the watermark's row. The messages of the snapshots since a
    /// known one tell it in one, provided that none has expired, and that nothing but flushes wrote to that row.
    fn follow_watermark(&self, known: &Position, now: Snapshot) -> Result<Option<Watermark>> {
        let (then, steps) = (known.snapshot, now.id.steps_from(known.snapshot.id));
        let is_near = then.schema_version == now.schema_version && (1..=MOST_FOLLOWED).contains(&steps);
        let table = known.schema.system_table("watermark").filter(|_| is_near && self.store.postgres.is_some());
        let Some(table) = table else { return Ok(None) };
        let activity = self.activity(then.id + 1, now.id)?;
        let mut moves = activity.iter().filter(|one| one.is_flush() || one.has(Change::WRITES, table.id));
        let watermark = moves.try_fold(known.watermark.clone(), |_, one| watermark_in(&one.our_message));
        Ok(watermark.filter(|_| activity.len() as i64 == steps))
    }
}

impl ports::Lake for Port<'_> {
    type Schema = Schema;
    type Step = Changes;

    fn check_open(&self) -> Result<()> {
        self.with(|connection| self.store.check_attached(connection))
    }

    fn release(&self) {
        if let Via::Pool(_, held) = self.via {
            held.take();
        }
    }

    /// It takes a connection even for Postgres. The core may take a turn next, for which others wait with connections in
    /// hand, so the pool could be empty by then.
    fn newest(&self) -> Result<Newest> {
        self.with(|connection| match self.store.postgres() {
            Some(postgres) => self.store.lake.snapshot_in(postgres),
            None => Ok(Newest { snapshot: self.store.lake.snapshot(connection)?, made_at: None }),
        })
    }

    fn made_at(&self, id: SnapshotId) -> Result<Option<i64>> {
        Ok(self.activity(id, id)?.pop().map(|one| one.time))
    }

    fn stamp(&self) -> Option<Stamp> {
        self.store.stamp()
    }

    fn load_schema(&self, snapshot: Snapshot, known: Option<&Schema>) -> Result<Schema> {
        self.with(|connection| {
            Schema::load_after(connection, &self.store.lake, self.store.attachment(), snapshot, known)
        })
    }

    fn altered_tables(&self, then: &Schema, now: Snapshot, tables: &[TableId]) -> Result<Vec<TableId>> {
        // This connection's transaction may not see that snapshot.
        let Some(other) = self.second_connection()? else { return Ok(tables.to_vec()) };
        let now = Schema::load_after(&other, &self.store.lake, self.store.attachment(), now, Some(then))?;
        Ok(tables.iter().copied().filter(|id| !now.has_same_table(then, *id)).collect())
    }

    fn check_identity(&self, newest: &Schema) -> Result<()> {
        if newest.lake_id != self.store.lake_id && !self.store.lake.is_working_catalog() {
            bail!(
                Unavailable,
                "its schema _lakefront was made or dropped since it was opened: close it and open it again"
            );
        }
        Ok(())
    }

    fn watermark(&self, snapshot: Snapshot, schema: &Schema, known: Option<&Position>) -> Result<Watermark> {
        let found = match known {
            Some(known) if !self.store.path.uses_log() => Some(known.watermark.clone()),
            _ if schema.system_tables.is_empty() => Some(Watermark::default()),
            Some(known) => self.follow_watermark(known, snapshot)?,
            None => None,
        };
        let read = |connection: &_| system_tables::read_watermark(connection, self.store.attachment(), snapshot.id);
        found.map_or_else(|| self.with(read), Ok)
    }

    fn wal_retention(&self) -> Result<Duration> {
        // So an idle lake leaves DuckLake's connection to Postgres alone, which then closes.
        let newest = self.newest()?;
        let known = self.store.wal_retention.lock().filter(|(at, _)| *at == newest);
        let read = || self.with(|connection| Ok(self.store.settings(connection)?.wal_retention));
        let retention = known.map_or_else(read, |(_, retention)| Ok(retention))?;
        *self.store.wal_retention.lock() = Some((newest, retention));
        Ok(retention)
    }

    fn check_write_path(&self) -> Result<()> {
        let stored = self.with(|connection| system_tables::settings(connection, self.store.attachment()))?;
        match stored.map(|settings| settings.write_path) {
            Some(kind) if kind != self.store.path.kind() && !self.store.lake.is_working_catalog() => bail!(
                Unavailable,
                "its write_path was changed to '{}' while this process had no connection: close it and open it again",
                kind.name()
            ),
            _ => Ok(()),
        }
    }

    /// DuckLake forgets its cached columns and statistics only with the attachment.
    fn drop_caches(&self) -> Result<()> {
        let Store { lake, internal, is_adopted, postgres, .. } = self.store;
        if *is_adopted {
            bail!(
                Unavailable,
                "its catalog has moved backwards, as after a failover or a restore, and DuckLake remembers what is gone: \
                 close it, DETACH it, and attach and open it again"
            );
        }
        self.with(|connection| {
            lake.attach_anew(connection, internal)?;
            postgres.as_ref().map_or(Ok(()), |postgres| lake.keep_backslashes(connection, postgres))
        })
    }

    fn moved_tables(&self, after: SnapshotId, tables: &[TableId]) -> Result<Vec<TableId>> {
        let activity = self.activity(after + 1, SnapshotId(i64::MAX))?;
        Ok(activity.iter().flat_map(|one| one.tables(Change::MOVES)).filter(|id| tables.contains(id)).collect())
    }

    fn written_tables(&self, then: SnapshotId, now: &Position) -> Result<Option<Vec<TableId>>> {
        let steps = now.snapshot.id.steps_from(then);
        let activity = if steps <= MOST_FOLLOWED { self.activity(then + 1, now.snapshot.id)? } else { Vec::new() };
        // That entry may have been read before it was damaged.
        let has_skipped = activity.iter().any(|one| one.our_message.contains(PAST_DAMAGE));
        let written = activity.iter().filter(|one| !one.is_flush()).flat_map(Activity::written);
        Ok((activity.len() as i64 == steps && !has_skipped).then(|| written.collect()))
    }

    fn transact<T>(&self, commit: &Commit<'_>, routine: impl FnOnce(&mut dyn Transaction) -> Result<T>) -> Result<T> {
        let (store, Position { snapshot, schema, .. }) = (self.store, commit.position);
        let find =
            |ids: &[TableId]| -> Vec<&Table> { ids.iter().filter_map(|id| Some(&**schema.tables.get(id)?)).collect() };
        let (tables, unsorted) = (&find(commit.tables), &find(commit.unsorted));
        let internal = Some(&store.internal).filter(|_| commit.style != Style::Inlining);
        let (message, partitions) = (commit.message, &self.partitions);
        let plan = Plan { internal, message, snapshot: *snapshot, schema, tables, unsorted, partitions };
        self.with(|connection| {
            let outcome = store.lake.transact(connection, &plan, routine);
            partitions.take();
            let value = outcome?;
            // The commit stands. What fails here is found again before the next, and by maintenance.
            let _ = store.mend_after(connection, commit);
            Ok(value)
        })
    }
}
