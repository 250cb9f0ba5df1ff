//! What the steps of one lookup share.

use super::budget::{Budget, Charge};
use crate::data::{Batch, Changes, Table};
use crate::error::{Error, error};
use crate::host::Connection;
use crate::pending::cells;
use crate::sql;
use crate::store::{Position, Store};
use arrow::array::{ArrowPrimitiveType, AsArray, PrimitiveArray};
use arrow::datatypes::{Int64Type, UInt64Type};
use std::time::Instant;

/// Why the index gives no answer.
pub enum Miss {
    /// It lacks time or memory, or has met something that it leaves to DuckLake.
    Declined,
    Failed(Error),
}

pub type Found<T> = Result<T, Miss>;

impl<E: Into<Error>> From<E> for Miss {
    fn from(cause: E) -> Self {
        Self::Failed(cause.into())
    }
}

pub struct Lookup<'a> {
    pub store: &'a Store,
    pub connection: &'a Connection,
    pub position: &'a Position,
    pub table: &'a Table,
    pub budget: &'a Budget,
    /// No step of building begins after this.
    pub deadline: Instant,
}

/// Hashes are DuckDB's, so they exist for every type, and are equal for the two zeros and for all NaNs.
pub struct Key {
    pub hash: u64,
    /// One for each of the key's columns.
    pub cell_hashes: Vec<u64>,
    /// Its first integer, if it has one that fits.
    pub number: Option<i64>,
}

impl Lookup<'_> {
    pub fn check_time(&self) -> Found<()> {
        if Instant::now() < self.deadline { Ok(()) } else { Err(Miss::Declined) }
    }

    pub fn charge(&self, bytes: usize) -> Found<Charge> {
        self.budget.charge(bytes).ok_or(Miss::Declined)
    }

    /// The position of the key's first integer column.
    pub fn integer(&self) -> Option<usize> {
        self.table.key.iter().copied().find(|at| self.table.fields[*at].ty.is_integer())
    }

    /// SQL for [`Key::number`].
    pub fn number_sql(&self) -> String {
        self.integer().map_or("NULL::BIGINT".into(), |at| format!("TRY_CAST(c{at} AS BIGINT)"))
    }

    /// SQL for [`Key::hash`].
    pub fn hash_sql(&self) -> String {
        format!("hash({})", sql::list(self.table.key.iter().map(|at| format!("c{at}"))))
    }

    pub fn keys(&self, keys: &Changes) -> Found<Vec<Key>> {
        let staged = self.connection.stage(cells(keys, self.table.key.iter().copied(), 0..keys.len()));
        let hashes = sql::list(self.table.key.iter().map(|at| format!("hash(c{at})")));
        let found = self.connection.batch(&format!(
            "SELECT {}, {}, {hashes} FROM {staged}",
            self.number_sql(),
            self.hash_sql()
        ))?;
        let key = |(row, number)| {
            let hash = |column| Ok(numbers::<UInt64Type>(&found, column)?.value(row));
            Ok(Key { number, hash: hash(1)?, cell_hashes: (2..found.columns.len()).map(hash).collect::<Found<_>>()? })
        };
        numbers::<Int64Type>(&found, 0)?.iter().enumerate().map(key).collect()
    }
}

pub fn numbers<T: ArrowPrimitiveType>(batch: &Batch, position: usize) -> Found<&PrimitiveArray<T>> {
    let numbers = batch.columns.get(position).and_then(|column| column.values.as_primitive_opt());
    Ok(numbers.ok_or_else(|| error!(Internal, "column {position} holds no such numbers"))?)
}
