//! The lake feed: what the snapshots after a cursor changed, for one table in its present columns, or for the lake as JSON.

use super::changes::{ChangeFeed, Window};
use super::wait::{CatalogWatch, wait_until};
use super::{Limits, Quota, columns_changed, have_same_columns};
use crate::data::{Table, Type};
use crate::ducklake::{Activity, Change};
use crate::error::{Error, Result, error};
use crate::host::{Bound, Connection, Pool, Stream};
use crate::ids::{SnapshotId, TableId};
use crate::pending::strict_json;
use crate::sql;
use crate::store::Store;
use lakefront_core::ports::Snapshot;
use std::collections::BTreeSet;
use std::sync::Arc;

/// How many snapshots one query of the whole lake's feed covers.
const PART_SNAPSHOTS: usize = 256;

/// One read of the feed.
pub struct Snapshots {
    /// No snapshot up to here has a row for this read.
    pub skipped_to: SnapshotId,
    parts: Vec<Part>,
    quota: Quota,
}

/// Some whole snapshots, as one query.
struct Part {
    sql: String,
    reads: Vec<(ChangeFeed, Window)>,
}

impl Part {
    /// For the transaction that is to run the query.
    fn check(&self, connection: &Connection) -> Result<()> {
        self.reads.iter().try_for_each(|(feed, window)| feed.check(connection, window))
    }
}

/// A table as it is now or, if it was dropped after the snapshot `after`, as it last was. With that snapshot's id.
pub fn last_state(
    store: &Store,
    connection: &Connection,
    id: TableId,
    after: SnapshotId,
) -> Result<Option<(Arc<Table>, SnapshotId)>> {
    let at = |snapshot: Snapshot| -> Result<_> {
        Ok(store.session(connection).schema_at(snapshot)?.tables.get(&id).map(|table| (table.clone(), snapshot.id)))
    };
    let newest = store.snapshot(connection)?;
    if let Some(found) = at(newest)? {
        return Ok(Some(found));
    }
    let activity = store.activity(connection, after + 1, newest.id)?;
    let before_drop = activity.iter().rev().skip_while(|one| !one.has(Change::SCHEMA, id)).nth(1);
    before_drop.map_or(Ok(None), |one| at(one.snapshot))
}

pub fn expired(after: SnapshotId) -> Error {
    error!(
        Invalid,
        "snapshots have expired or were repaired, so the changes after snapshot {after} are gone. To start again, unsubscribe, subscribe \
         without after, and read the table AT (VERSION => the position that this returns)"
    )
}

fn check_retained(store: &Store, connection: &Connection, after: SnapshotId, table: Option<&Table>) -> Result<()> {
    if store.lake().bounds(connection, after, table.map(|table| table.id))?.expired {
        Err(expired(after))
    } else {
        Ok(())
    }
}

impl Snapshots {
    pub fn describe(store: &Store, connection: &Connection, table: Option<(Arc<Table>, SnapshotId)>) -> Result<Bound> {
        let Some((table, at)) = table else {
            let numbers = [("snapshot_id", Type::BigInt), ("rowid", Type::BigInt)];
            let texts = [("change_type", Type::Varchar), ("table_name", Type::Varchar), ("row", Type::Json)];
            return Bound::new(&[&numbers[..], &texts].concat());
        };
        ChangeFeed::new(store.lake(), store.attachment(), table, at, at).describe(connection)
    }

    /// Returns once there is a row or the wait is over. `table` is as it was described.
    pub fn open(
        store: &Store,
        pool: &Arc<Pool>,
        table: Option<&Table>,
        after: SnapshotId,
        limits: Limits,
    ) -> Result<Self> {
        let mut read = Self { skipped_to: after, parts: Vec::new(), quota: Quota::new(limits) };
        let (mut watch, mut has_waited) = (CatalogWatch::new(), false);
        wait_until(store, limits.wait, || {
            let had_waited = std::mem::replace(&mut has_waited, true);
            if !watch.is_worth_asking(store) && had_waited {
                return Ok(false);
            }
            let connection = pool.get()?;
            let newest = store.snapshot(&connection)?.id;
            if newest <= read.skipped_to {
                return Ok(false);
            }
            check_retained(store, &connection, read.skipped_to, table)?;
            let Some(described) = table else { return read.plan_lake(store, &connection, newest) };
            let found = last_state(store, &connection, described.id, read.skipped_to)?;
            match found.filter(|(table, _)| have_same_columns(table, described)) {
                Some((table, at)) => read.plan_table(store, &connection, table, at),
                // The next call has the new columns.
                None if had_waited => Ok(true),
                None => Err(columns_changed(described)),
            }
        })?;
        Ok(read)
    }

    /// Each holds a connection, so drop it before taking the next.
    pub fn streams(self, pool: Arc<Pool>) -> impl Iterator<Item = Result<Stream>> + Send + use<> {
        self.parts
            .into_iter()
            .map(move |part| pool.get_for_stream()?.stream_after(|connection| part.check(connection), &part.sql))
    }

    fn plan_table(
        &mut self,
        store: &Store,
        connection: &Connection,
        table: Arc<Table>,
        hi: SnapshotId,
    ) -> Result<bool> {
        let feed = ChangeFeed::new(store.lake(), store.attachment(), table, self.skipped_to + 1, hi);
        let part = |window: Window| Ok(Part { sql: window.sql.clone(), reads: vec![(feed.clone(), window)] });
        self.plan(connection, feed.windows(connection)?.into_iter().map(part), hi)
    }

    /// Each run of snapshots is read in its own schema, so tables and columns that are gone by now still show.
    fn plan_lake(&mut self, store: &Store, connection: &Connection, hi: SnapshotId) -> Result<bool> {
        let mut activity = store.activity(connection, self.skipped_to + 1, hi)?;
        check_retained(store, connection, self.skipped_to, None)?;
        activity.retain(|one| one.written().next().is_some());
        let runs = activity.chunk_by(|one, next| one.snapshot.schema_version == next.snapshot.schema_version);
        let size = self.quota.max_rows.min(PART_SNAPSHOTS as u64) as usize;
        let parts = runs.flat_map(|run| run.chunks(size)).map(|run| lake_part(store, connection, run));
        self.plan(connection, parts.filter_map(Result::transpose), hi)
    }

    /// Takes parts until the quota is full, and returns whether they have any row.
    fn plan(
        &mut self,
        connection: &Connection,
        parts: impl Iterator<Item = Result<Part>>,
        hi: SnapshotId,
    ) -> Result<bool> {
        for part in parts {
            let mut part = part?;
            if self.quota.taken > 0 && self.quota.max_rows == u64::MAX {
                self.parts.push(part);
                continue;
            }
            let count = format!("SELECT snapshot_id, count(*) FROM ({}) GROUP BY 1 ORDER BY 1", part.sql);
            let mut last = None;
            for row in connection.transaction(|| part.check(connection).and_then(|()| connection.rows(&count)))? {
                let snapshot: SnapshotId = row.get(0)?;
                if self.quota.taken == 0 {
                    self.skipped_to = snapshot - 1;
                }
                if self.quota.take(row.get(1)?) {
                    last = Some(snapshot);
                }
            }
            if let Some(last) = last {
                part.sql = format!("FROM ({}) WHERE snapshot_id <= {last}", part.sql);
                self.parts.push(part);
            }
            if self.quota.is_full {
                break;
            }
        }
        if self.parts.is_empty() {
            self.skipped_to = hi;
        }
        Ok(!self.parts.is_empty())
    }
}

/// `run` is some snapshots with one schema.
fn lake_part(store: &Store, connection: &Connection, run: &[Activity]) -> Result<Option<Part>> {
    let (Some(first), Some(last)) = (run.first(), run.last()) else { return Ok(None) };
    let schema = store.session(connection).schema_at(last.snapshot)?;
    let written: BTreeSet<_> = run.iter().flat_map(Activity::written).collect();
    let (mut queries, mut reads) = (Vec::new(), Vec::new());
    for table in written.into_iter().filter_map(|id| schema.tables.get(&id)) {
        let feed =
            ChangeFeed::new(store.lake(), store.attachment(), table.clone(), first.snapshot.id, last.snapshot.id);
        let members = table.fields.iter().enumerate();
        let members = sql::list(members.map(|(position, field)| format!("{}, c{position}", sql::literal(&field.name))));
        let row = strict_json("object", table.fields.iter().map(|field| &field.ty));
        for window in feed.windows(connection)? {
            queries.push(format!(
                "SELECT snapshot_id, rowid, change_type, {} AS table_name, ({row})::JSON AS row
                 FROM (SELECT snapshot_id, rowid, change_type, json_object({members})::VARCHAR AS object FROM {})",
                sql::literal(&table.to_string()),
                window.numbered(table),
            ));
            reads.push((feed.clone(), window));
        }
    }
    let order = "snapshot_id, table_name, change_type IN ('insert', 'update_postimage'), rowid";
    let sql = format!("FROM ({}) ORDER BY {order}", queries.join(" UNION ALL "));
    Ok((!reads.is_empty()).then_some(Part { sql, reads }))
}
