//! Finds rows by their keys in the lake, at one snapshot. It knows nothing of what is pending.
//!
//! A few keys are read straight from the row groups that may have them. Whatever that route is unsure of, DuckLake answers.

mod block;
mod budget;
mod file;
mod filters;
mod index;
mod lookup;
mod read;

use crate::data::{Changes, Column, Type};
use crate::error::{Kind, Result};
use crate::host::Connection;
use crate::ids::TableId;
use crate::pending::{Outline, cells};
use crate::store::{Position, Store};
use crate::{fault, sql};
use budget::{Budget, Charge};
use index::Index;
use lookup::{Found, Key, Lookup, Miss, numbers};
use parking_lot::Mutex;
use read::typed;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

const MOST_KEYS: usize = 64;
/// When memory is short, the index of a table that nobody has asked for so long makes room.
const IDLE: Duration = Duration::from_secs(60);

pub struct StoredRows {
    budget: Budget,
    tables: Mutex<HashMap<TableId, Known>>,
}

struct Known {
    /// With the time that lookups have spent on it beyond their allowance, which the next ones make up for.
    index: Arc<Mutex<(Index, Duration)>>,
    /// What a lookup may spend on the index: as much as DuckLake last took to answer.
    allowance: Duration,
    used_at: Instant,
    _charge: Charge,
}

impl StoredRows {
    /// What it keeps in memory stays within `most_bytes`.
    pub fn new(most_bytes: u64) -> Self {
        Self { budget: Budget::new(most_bytes), tables: Mutex::default() }
    }

    /// The rows that have these keys, in any order, as a column for each of the table's. `keys` are deletes, each of
    /// another key, for a table of the position's schema. A column whose type is opaque is NULL.
    pub fn find(
        &self,
        store: &Store,
        connection: &Connection,
        position: &Position,
        keys: &Changes,
    ) -> Result<Vec<Column>> {
        fault::point("get.before_lake")?;
        if keys.len() > MOST_KEYS {
            return through_ducklake(store, connection, position, keys);
        }
        match self.through_index(store, connection, position, keys) {
            Ok(columns) => return Ok(columns),
            Err(Miss::Failed(cause)) if cause.kind == Kind::Closed => return Err(cause),
            Err(_) => {}
        }
        let start = Instant::now();
        let columns = through_ducklake(store, connection, position, keys)?;
        self.allow(position, keys.table.id, start.elapsed());
        Ok(columns)
    }

    fn through_index(
        &self,
        store: &Store,
        connection: &Connection,
        position: &Position,
        keys: &Changes,
    ) -> Found<Vec<Column>> {
        let known = self.tables.lock().get_mut(&keys.table.id).map(|known| {
            known.used_at = Instant::now();
            (known.index.clone(), known.allowance)
        });
        let (index, allowance) = known.ok_or(Miss::Declined)?;
        let (table, budget) = (&keys.table, &self.budget);
        let mut lookup = Lookup { store, connection, position, table, budget, deadline: Instant::now() };
        let wanted = lookup.keys(keys)?;
        let reads = {
            let (index, debt) = &mut *index.try_lock_for(allowance).ok_or(Miss::Declined)?;
            let start = Instant::now();
            lookup.deadline = start + allowance.saturating_sub(*debt);
            let reads = index.plan(&lookup, &wanted);
            *debt = (*debt + start.elapsed()).saturating_sub(allowance);
            reads
        };
        let outcome = reads.and_then(|reads| read::rows(&lookup, &reads, keys));
        if let Err(Miss::Failed(_)) = outcome
            && let Some(mut index) = index.try_lock_for(allowance)
        {
            index.0.distrust();
        }
        outcome
    }

    fn allow(&self, position: &Position, table_id: TableId, allowance: Duration) {
        let (mut tables, is_short) = (self.tables.lock(), self.budget.is_half_used());
        tables.retain(|id, known| {
            position.schema.tables.contains_key(id) && !(is_short && known.used_at.elapsed() > IDLE)
        });
        if let Some(known) = tables.get_mut(&table_id) {
            known.allowance = allowance;
        } else if let Some(_charge) = self.budget.charge(2 * size_of::<(Known, Index)>()) {
            tables.insert(table_id, Known { index: Arc::default(), allowance, used_at: Instant::now(), _charge });
        }
    }
}

fn through_ducklake(
    store: &Store,
    connection: &Connection,
    position: &Position,
    keys: &Changes,
) -> Result<Vec<Column>> {
    let (table, outline) = (&keys.table, Outline::of(keys));
    let (doubts, snapshot) = (store.doubts(connection, position, table)?, position.snapshot.id);
    let wanted = connection.stage(cells(keys, table.key.iter().copied(), 0..keys.len()));
    let cell = |at: usize| {
        if matches!(table.fields[at].ty, Type::Opaque(_)) { "NULL".into() } else { outline.lake_column(at) }
    };
    let cells = sql::list((0..table.fields.len()).map(cell));
    let read_at = |snapshot| {
        let stored = doubts.source(table, store.attachment(), snapshot);
        connection
            .query(&format!("SELECT {cells} FROM {stored} SEMI JOIN {wanted} AS pending ON {}", outline.same_key()))
    };
    let found = read_at(snapshot)?;
    let intact = store.lake().intact_snapshot(connection, table.id, snapshot, store.snapshot(connection)?.id)?;
    Ok(typed(table, if intact == snapshot { found } else { read_at(intact)? }))
}
