//! Folds a table's changes by key, so that each key has one.

use crate::data::{Changes, Column, NullArrays, Op, keys};
use crate::error::Result;
use arrow::array::{UInt8Array, UInt32Array};
use arrow::compute::take;
use std::collections::HashMap;
use xxhash_rust::xxh3::Xxh3DefaultBuilder;

/// What has become of one key.
struct Fate {
    /// Its last upsert or delete. Without one, its first update.
    row: u32,
    /// The updates since.
    updates: Vec<u32>,
}

/// Changes with the same effect, and one for each key: first the whole rows, then the updates, then the deletes. Folding
/// them with later ones gives what folding all at once would.
pub fn fold(changes: &Changes) -> Result<Changes> {
    if !changes.table.is_keyed() {
        return Ok(changes.clone());
    }
    let mut fates = fates(changes)?;
    let op = |fate: &Fate| changes.op(fate.row as usize);
    let rank = |fate: &Fate| (op(fate) as u8).max(Op::Upsert as u8);
    if fates.len() == changes.len() && fates.is_sorted_by_key(rank) {
        return Ok(changes.clone());
    }
    fates.sort_by_key(rank);
    // The last row that gives the column a value.
    let source = |fate: &Fate, position: usize| {
        fate.updates.iter().rev().chain([&fate.row]).copied().find(|row| changes.names(*row as usize, position))
    };
    let mut nulls = NullArrays::new(fates.len());
    let column = |(position, column): (usize, &Column)| {
        if column.is_all_null() {
            return Ok(nulls.column(&column.ty));
        }
        let sources: UInt32Array = fates.iter().map(|fate| source(fate, position)).collect();
        Ok(Column { ty: column.ty.clone(), values: take(&column.values, &sources, None)? })
    };
    let ops: UInt8Array = fates.iter().map(|fate| op(fate) as u8).collect();
    Ok(Changes {
        table: changes.table.clone(),
        lsns: fates.iter().map(|fate| changes.lsns.value(fate.row as usize)).collect(),
        named: Changes::name_columns(&ops, changes.columns.len(), |row, position| {
            source(&fates[row], position).is_some()
        }),
        ops,
        columns: changes.columns.iter().enumerate().map(column).collect::<Result<_>>()?,
    })
}

fn fates(changes: &Changes) -> Result<Vec<Fate>> {
    let keys = keys(changes)?;
    let mut places = HashMap::with_capacity_and_hasher(changes.len(), Xxh3DefaultBuilder::new());
    let mut fates: Vec<Fate> = Vec::new();
    for (row, key) in (0..).zip(&keys) {
        let place = *places.entry(key).or_insert(fates.len());
        match fates.get_mut(place) {
            None => fates.push(Fate { row, updates: Vec::new() }),
            Some(fate) if changes.op(row as usize) != Op::Update => *fate = Fate { row, updates: Vec::new() },
            Some(fate) if changes.op(fate.row as usize) != Op::Delete => fate.updates.push(row),
            Some(_) => {}
        }
    }
    Ok(fates)
}
