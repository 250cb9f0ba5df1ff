//! The WAL feed: writes as they were made, for one table in its present columns, or for the lake as JSON.

use super::wait::wait_until;
use super::{Limits, Quota, columns_changed, have_same_columns};
use crate::data::{Batch, Changes, Column, Entry, Field, Op, Table, Type, Value, row};
use crate::error::{Error, Kind, Result, bail, error};
use crate::host::{Bound, Connection, Pool};
use crate::ids::{ColumnId, History, Lsn};
use crate::pending::{align, json_rows};
use crate::store::Store;
use lakefront_core::log::{Gaps, PAGE_BYTES};
use std::sync::Arc;

/// A guess that keeps a read with a small `max_rows` from fetching a whole page.
const BYTES_A_ROW: u64 = 1024;

/// One read of the feed, a page at a time.
pub struct Entries {
    /// `None` covers the lake.
    table: Option<Arc<Table>>,
    /// In which `end` was found.
    history: History,
    /// No entry up to here has a row for this read.
    pub skipped_to: Lsn,
    after: Lsn,
    end: Lsn,
    quota: Quota,
    first_page: Option<Batch>,
}

fn own_columns() -> Vec<(String, Type)> {
    let texts = Type::list(Type::Varchar);
    let own =
        [("lsn", Type::BigInt), ("op", Type::Varchar), ("written_at", Type::TimestampTz), ("changed_columns", texts)];
    own.map(|(name, ty)| (name.to_owned(), ty)).into()
}

pub(super) fn trimmed(store: &Store, after: Lsn) -> Error {
    error!(Invalid, "the WAL has been trimmed, so the writes after LSN {after} are gone. {}", start_again(store))
}

/// Fails if a reader that stands at `lsn` has had entries that the log no longer has.
pub(super) fn check_not_lost(store: &Store, lsn: Lsn) -> Result<()> {
    if store.log().has_lost(lsn)? {
        bail!(
            Invalid,
            "LSN {lsn} is of a write that the WAL has lost, as in a failover or a restore. {}",
            start_again(store)
        );
    }
    Ok(())
}

fn start_again(store: &Store) -> String {
    format!(
        "To start again, read the live views and {}_live._lakefront.position in one transaction, and give that lsn as \
         after (unsubscribe a consumer first)",
        store.lake().name
    )
}

impl Entries {
    pub fn describe(store: &Store, table: Option<&Table>) -> Result<Bound> {
        store.write_path().check_has_feed()?;
        let mut columns = own_columns();
        match table {
            None => columns.extend([("table_name".into(), Type::Varchar), ("row".into(), Type::Json)]),
            Some(table) => {
                let names = table.names_beside(&columns.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>());
                columns.extend(names.into_iter().zip(table.fields.iter().map(|field| field.ty.clone())));
            }
        }
        Bound::new(&columns)
    }

    /// Returns once there is a row or the wait is over. `table` is as it was described. Without `after`, it reads all
    /// that the log still has.
    pub fn open(
        store: &Store,
        pool: &Arc<Pool>,
        table: Option<Arc<Table>>,
        after: Option<Lsn>,
        limits: Limits,
    ) -> Result<Self> {
        store.write_path().check_has_feed()?;
        // After a lost connection, this finds out what the log has lost.
        let history = store.session(&*pool.get()?).schema()?.history;
        let after = after.map_or_else(|| store.log().control().map(|control| control.trimmed), Ok)?;
        let mut read =
            Self { table, history, skipped_to: after, after, end: after, quota: Quota::new(limits), first_page: None };
        let mut has_waited = false;
        wait_until(store, limits.wait, || {
            let (end, had_waited) = (store.log().end(Gaps::Await)?, std::mem::replace(&mut has_waited, true));
            if store.log().history() != read.history {
                read.history = store.session(&*pool.get()?).schema()?.history;
                (read.after, read.skipped_to) = (after, after);
            }
            check_not_lost(store, after)?;
            if after > end {
                bail!(Invalid, "after is {after}, past the WAL's end at {end}: pass an LSN that this lake has given");
            }
            if had_waited && end <= read.after {
                return Ok(false);
            }
            let connection = pool.get()?;
            if let Some(described) = &read.table {
                // It is loaded after the end, so it has every column that the entries name.
                let schema = store.schema(&connection)?;
                match schema.tables.get(&described.id).filter(|table| have_same_columns(table, described)) {
                    Some(table) => read.table = Some(table.clone()),
                    // The next call has the new columns.
                    None if had_waited => return Ok(true),
                    None => return Err(columns_changed(described)),
                }
            }
            read.end = end;
            read.first_page = read.next_page(store, &connection)?;
            Ok(read.first_page.is_some())
        })?;
        Ok(read)
    }

    pub fn next_page(&mut self, store: &Store, connection: &Connection) -> Result<Option<Batch>> {
        if let Some(page) = self.first_page.take() {
            return Ok(Some(page));
        }
        while self.after < self.end && !self.quota.is_full {
            let entries = self.read(store)?;
            store.log().check_history(self.history)?;
            self.after = entries.last().map_or(self.end, |entry| entry.lsn);
            let mut steps = Vec::new();
            for entry in &entries {
                let is_wanted = |step: &&Changes| {
                    self.table.as_ref().map_or(!step.table.is_system(), |table| table.id == step.table.id)
                };
                let wanted = entry.steps.iter().filter(is_wanted);
                if self.quota.take(wanted.clone().map(|step| step.len() as u64).sum()) {
                    steps.extend(wanted.map(|step| (entry.written_at, step)));
                }
                if self.quota.taken == 0 {
                    self.skipped_to = entry.lsn;
                }
            }
            if !steps.is_empty() {
                return self.page(connection, &steps).map(Some);
            }
        }
        Ok(None)
    }

    fn read(&self, store: &Store) -> Result<Vec<Entry>> {
        let bytes = self.quota.max_rows.saturating_mul(BYTES_A_ROW).clamp(PAGE_BYTES / 128, PAGE_BYTES);
        let entries = store.log().read(self.after, self.end, bytes);
        entries.map_err(|cause| if cause.kind == Kind::Conflict { trimmed(store, self.after) } else { cause })
    }

    fn page(&self, connection: &Connection, steps: &[(i64, &Changes)]) -> Result<Batch> {
        let runs = steps.chunk_by(|(_, one), (_, next)| one.table.layout == next.table.layout);
        let runs = runs.map(|run| Changes::concat(&run.iter().map(|(_, step)| *step).collect::<Vec<_>>()));
        let mut runs = runs.collect::<Result<Vec<_>>>()?;
        let keys: Vec<_> = runs.iter().map(|run| key_ids(&run.table)).collect();
        if let Some(table) = &self.table {
            runs = runs.into_iter().map(|run| carry(connection, run, table)).collect::<Result<_>>()?;
        }
        let mut times = steps.iter().flat_map(|(time, step)| std::iter::repeat_n(*time, step.len()));
        let mut heads = Vec::new();
        for (run, key) in runs.iter().zip(keys) {
            for row in 0..run.len() {
                let set = run.table.fields.iter().enumerate().filter(|(position, _)| run.names(row, *position));
                let set = set.filter(|(_, field)| !key.contains(&field.id)).map(|(_, field)| &field.name);
                let changed = (run.op(row) == Op::Update).then(|| set.collect::<Vec<_>>());
                heads.push(row![run.lsns.value(row), run.op(row).name(), times.next(), changed]);
            }
        }
        let mut page = Batch::from_rows(&own_columns(), heads)?;
        let columns = match self.table {
            Some(_) => Changes::concat(&runs)?.columns,
            None => as_json(connection, &runs)?,
        };
        columns.into_iter().for_each(|column| page.push("", column));
        Ok(page)
    }
}

fn key_ids(table: &Table) -> Vec<ColumnId> {
    table.key_fields().map(|field| field.id).collect()
}

/// Into the table's present columns. A key or a NOT NULL that came later does not undo that the write was made.
fn carry(connection: &Connection, changes: Changes, table: &Arc<Table>) -> Result<Changes> {
    if changes.table.layout == table.layout {
        return Ok(changes);
    }
    let lenient = |table: &Table| {
        let fields = table.fields.iter().map(|field| Field { nullable: true, ..field.clone() }).collect();
        Arc::new(Table { fields, key: Vec::new(), ..table.clone() }.sealed())
    };
    align(connection, Changes { table: lenient(&changes.table), ..changes }, &lenient(table))
}

/// The columns `table_name` and `row`, with the names that held when each row was written.
fn as_json(connection: &Connection, runs: &[Changes]) -> Result<Vec<Column>> {
    let names =
        runs.iter().flat_map(|run| std::iter::repeat_n(Value::from(run.table.to_string()), run.len())).collect();
    let rows = json_rows(connection, &runs.iter().collect::<Vec<_>>())?.into_iter().map(Value::from).collect();
    Ok(vec![Column::from_values(&Type::Varchar, names)?, Column::from_values(&Type::Json, rows)?])
}
