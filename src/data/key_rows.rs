//! Keys as bytes, and the rows of one key as bytes, which take far less memory than arrays of one row.
//!
//! The rows follow one another, and so do their cells. A cell is its length and a packed array of one value. NULL has length 0.

use super::packed::{put_array, put_number, take_array, take_number};
use super::{Changes, Column, Op, Type};
use crate::error::{Result, error};
use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, Float64Type};
use arrow::row::{RowConverter, Rows, SortField};
use std::sync::Arc;

/// Each row's key as bytes, which are equal if DuckDB takes the keys for equal.
pub fn keys(changes: &Changes) -> Result<Rows> {
    let keys =
        changes.table.key.iter().map(|position| comparable(&changes.columns[*position])).collect::<Result<Vec<_>>>()?;
    let converter = RowConverter::new(keys.iter().map(|key| SortField::new(key.data_type().clone())).collect())?;
    Ok(converter.convert_columns(&keys)?)
}

/// DuckDB takes the two zeros for equal, and all NaNs.
fn comparable(key: &Column) -> Result<ArrayRef> {
    if !matches!(key.ty, Type::Float | Type::Double) {
        return Ok(key.values.clone());
    }
    let numbers = cast(&key.values, &DataType::Float64)?;
    let same = |number: f64| if number.is_nan() { f64::NAN } else { number + 0.0 };
    Ok(Arc::new(numbers.as_primitive::<Float64Type>().unary::<_, Float64Type>(same)))
}

/// Without its length.
pub fn cell(column: &Column, row: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    if !column.is_null(row) {
        put_array(&mut bytes, &column.values.slice(row, 1));
    }
    bytes
}

/// The cells of each row, for a table of `width` columns.
pub fn split(mut bytes: &[u8], width: usize) -> Vec<Vec<&[u8]>> {
    let mut next = || take_number(&mut bytes).and_then(|len| bytes.split_off(..len));
    std::iter::from_fn(|| (0..width).map(|_| next()).collect()).collect()
}

pub fn join(cells: impl Iterator<Item = impl AsRef<[u8]>>) -> Arc<[u8]> {
    let mut bytes = Vec::new();
    for cell in cells {
        put_number(&mut bytes, cell.as_ref().len());
        bytes.extend(cell.as_ref());
    }
    bytes.into()
}

pub fn column_of<'a>(ty: &Type, cells: impl Iterator<Item = &'a [u8]>) -> Result<Column> {
    let held = ty.arrow();
    let array = |mut cell: &[u8]| {
        if cell.is_empty() { Some(new_null_array(&held, 1)) } else { take_array(&mut cell, &held, 1) }
    };
    let arrays: Vec<_> =
        cells.map(array).collect::<Option<_>>().ok_or_else(|| error!(Internal, "a cell is no {ty}"))?;
    let values = match &arrays[..] {
        [] => new_null_array(&held, 0),
        [one] => one.clone(),
        _ => concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?,
    };
    Ok(Column { ty: ty.clone(), values })
}

/// What the rows of a key are once a row of `changes` is applied to them.
pub(super) fn apply(changes: &Changes, row: usize, before: &[u8]) -> Arc<[u8]> {
    match changes.op(row) {
        Op::Insert | Op::Upsert => join(changes.columns.iter().map(|column| cell(column, row))),
        Op::Delete | Op::Truncate => Arc::default(),
        Op::Update => {
            let is_set = |at: usize| changes.names(row, at) && !changes.table.key.contains(&at);
            let new: Vec<_> =
                (0..).zip(&changes.columns).map(|(at, column)| is_set(at).then(|| cell(column, row))).collect();
            let rows = split(before, new.len());
            join(rows.iter().flat_map(|old| old.iter().zip(&new).map(|(old, new)| new.as_deref().unwrap_or(old))))
        }
    }
}
