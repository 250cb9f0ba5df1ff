//! Rows on their way into one table, each with what it does there.

use super::{Column, NullArrays, Table, key_rows};
use crate::error::{Result, error};
use crate::ids::{Lsn, TableId};
use arrow::array::{Array, ArrayRef, AsArray, LargeBinaryArray, UInt8Array, UInt32Array, UInt64Array};
use arrow::compute::take;
use arrow::datatypes::{UInt8Type, UInt64Type};
use arrow::util::bit_util::{get_bit, set_bit};
use std::borrow::Borrow;
use std::sync::Arc;

/// The numbers are part of the WAL's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Insert = 0,
    Upsert = 1,
    Update = 2,
    Delete = 3,
    /// Empties the table. All its cells are NULL.
    Truncate = 4,
}

impl Op {
    pub const ALL: [Self; 5] = [Self::Insert, Self::Upsert, Self::Update, Self::Delete, Self::Truncate];

    pub fn from_code(code: u8) -> Self {
        Self::ALL[usize::from(code) % Self::ALL.len()]
    }

    pub fn name(self) -> &'static str {
        ["insert", "upsert", "update", "delete", "truncate"][self as usize]
    }

    /// Whether a row with this operation has a value for every column.
    pub fn is_whole(self) -> bool {
        matches!(self, Self::Insert | Self::Upsert)
    }
}

#[derive(Clone, Debug)]
pub struct Changes {
    pub table: Arc<Table>,
    /// In rising order. Zero until the rows are in the log.
    pub lsns: UInt64Array,
    pub ops: UInt8Array,
    /// For an update, a bit for each column that it names. NULL for other rows.
    pub named: LargeBinaryArray,
    /// One for each of the table's. A cell that its row does not name is NULL.
    pub columns: Vec<Column>,
}

/// One call's writes, as the log holds them.
pub type Entry = lakefront_core::entry::Entry<Changes>;

impl lakefront_core::entry::Step for Changes {
    fn table_id(&self) -> TableId {
        self.table.id
    }

    fn row_count(&self) -> u64 {
        self.len() as u64 - self.rejected()
    }

    fn rejected(&self) -> u64 {
        if self.table.is_system() { self.len() as u64 } else { 0 }
    }

    fn truncates(&self) -> bool {
        self.first_kept() > 0
    }

    fn weight(&self) -> u64 {
        weigh(&self.table, self.len(), self.columns.iter().map(Column::size).sum())
    }

    fn overhead(&self) -> u64 {
        ARRAY_BYTES * (self.columns.len() as u64 + 3)
    }

    fn each_key(&self, visit: &mut dyn FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
        if !self.table.is_keyed() {
            return Ok(());
        }
        key_rows::keys(self)?
            .iter()
            .enumerate()
            .skip(self.first_kept())
            .try_for_each(|(row, key)| visit(row, key.data()))
    }

    fn apply(&self, row: usize, before: &[u8]) -> Result<Arc<[u8]>> {
        Ok(key_rows::apply(self, row, before))
    }

    fn replaces(&self, row: usize) -> bool {
        self.op(row) != Op::Update
    }
}

/// What an array takes however short it is.
const ARRAY_BYTES: u64 = 256;

/// The memory that pending rows take whose cells have so many bytes. With a key, they are kept as they were written and
/// as they are folded, and have a place in an index.
pub fn weigh(table: &Table, row_count: usize, cell_bytes: usize) -> u64 {
    const LSN_OP_AND_NAMED: usize = 17;
    const INDEX: usize = 32;
    let bytes = cell_bytes + row_count * LSN_OP_AND_NAMED;
    (if table.is_keyed() { 2 * bytes + row_count * INDEX } else { bytes }) as u64
}

impl Changes {
    /// Rows whose cells are all NULL.
    pub fn blank(op: Op, table: &Arc<Table>, len: usize) -> Self {
        Self::all(op, table.clone(), table.fields.iter().map(|field| Column::nulls(&field.ty, len)).collect())
    }

    /// Rows that are not in the log, and that all do `op`, which is no update.
    pub fn all(op: Op, table: Arc<Table>, columns: Vec<Column>) -> Self {
        let len = columns.first().map_or(0, Column::len);
        let (lsns, ops) = (UInt64Array::from_value(0, len), UInt8Array::from_value(op as u8, len));
        Self { table, lsns, ops, named: LargeBinaryArray::new_null(len), columns }
    }

    pub fn len(&self) -> usize {
        self.ops.len()
    }

    pub fn lsn(&self, row: usize) -> Lsn {
        Lsn(self.lsns.value(row))
    }

    pub fn op(&self, row: usize) -> Op {
        Op::from_code(self.ops.value(row))
    }

    /// The row that follows the last truncate, or 0.
    pub fn first_kept(&self) -> usize {
        memchr::memrchr(Op::Truncate as u8, self.ops.values()).map_or(0, |row| row + 1)
    }

    /// The rows that follow the last truncate.
    pub fn kept(&self) -> Self {
        self.slice(self.first_kept(), self.len() - self.first_kept())
    }

    /// Whether `row` gives a value, NULL included, for the column at `position`.
    pub fn names(&self, row: usize, position: usize) -> bool {
        match self.op(row) {
            Op::Insert | Op::Upsert => true,
            Op::Update => get_bit(self.named.value(row), position),
            Op::Delete => self.table.key.contains(&position),
            Op::Truncate => false,
        }
    }

    /// Builds the field `named`, from whether an update's row names a column's position.
    pub fn name_columns(ops: &UInt8Array, width: usize, names: impl Fn(usize, usize) -> bool) -> LargeBinaryArray {
        let mask = |row| {
            let mut mask = vec![0; width.div_ceil(8)];
            (0..width).filter(|position| names(row, *position)).for_each(|position| set_bit(&mut mask, position));
            mask
        };
        ops.values().iter().enumerate().map(|(row, op)| (*op == Op::Update as u8).then(|| mask(row))).collect()
    }

    pub fn slice(&self, offset: usize, len: usize) -> Self {
        Self {
            table: self.table.clone(),
            lsns: self.lsns.slice(offset, len),
            ops: self.ops.slice(offset, len),
            named: self.named.slice(offset, len),
            columns: self.columns.iter().map(|column| column.slice(offset, len)).collect(),
        }
    }

    /// The rows with an LSN above `after` and up to `until`.
    pub fn between(&self, after: Lsn, until: Lsn) -> Self {
        let count = |limit: Lsn| self.lsns.values().partition_point(|lsn| *lsn <= limit.0);
        self.slice(count(after), count(until).saturating_sub(count(after)))
    }

    pub fn take(&self, rows: &UInt32Array) -> Result<Self> {
        let mut nulls = NullArrays::new(rows.len());
        let column = |column: &Column| match column.is_all_null() {
            true => Ok(nulls.column(&column.ty)),
            false => Ok(Column { ty: column.ty.clone(), values: take(&column.values, rows, None)? }),
        };
        Ok(Self {
            table: self.table.clone(),
            lsns: take(&self.lsns, rows, None)?.as_primitive::<UInt64Type>().clone(),
            ops: take(&self.ops, rows, None)?.as_primitive::<UInt8Type>().clone(),
            named: take(&self.named, rows, None)?.as_binary::<i64>().clone(),
            columns: self.columns.iter().map(column).collect::<Result<_>>()?,
        })
    }

    /// Joins parts that have one layout.
    pub fn concat(parts: &[impl Borrow<Self>]) -> Result<Self> {
        let parts: Vec<&Self> = parts.iter().map(Borrow::borrow).collect();
        let first = *parts.first().ok_or_else(|| error!(Internal, "no changes to join"))?;
        if parts.len() == 1 {
            return Ok(first.clone());
        }
        let join = |array: &dyn Fn(&Self) -> &dyn Array| -> Result<ArrayRef> {
            Ok(arrow::compute::concat(&parts.iter().map(|part| array(part)).collect::<Vec<_>>())?)
        };
        let mut nulls = NullArrays::new(parts.iter().map(|part| part.len()).sum());
        let column = |(position, column): (usize, &Column)| {
            if parts.iter().all(|part| part.columns[position].is_all_null()) {
                return Ok(nulls.column(&column.ty));
            }
            Ok(Column { ty: column.ty.clone(), values: join(&|part| part.columns[position].values.as_ref())? })
        };
        Ok(Self {
            table: first.table.clone(),
            lsns: join(&|part| &part.lsns)?.as_primitive::<UInt64Type>().clone(),
            ops: join(&|part| &part.ops)?.as_primitive::<UInt8Type>().clone(),
            named: join(&|part| &part.named)?.as_binary::<i64>().clone(),
            columns: first.columns.iter().enumerate().map(column).collect::<Result<_>>()?,
        })
    }
}
