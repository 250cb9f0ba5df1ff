//! Folds a table's changes by key into their net effect.

use crate::data::{Batch, Changes, Column, Op, Table, Type};
use crate::ducklake::Doubts;
use crate::error::Result;
use arrow::array::{ArrayRef, AsArray, BooleanArray, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Float64Type};
use arrow::row::{RowConverter, SortField};
use std::collections::HashMap;
use std::sync::Arc;
use xxhash_rust::xxh3::Xxh3DefaultBuilder;

/// No key is in two of the parts. A column is named `c` and its position in the table.
#[derive(Clone)]
pub struct Net {
    pub table: Arc<Table>,
    /// Whole rows, which replace any of the same key.
    pub rows: Batch,
    /// Keys.
    pub deletes: Batch,
    /// Keys, and for each of `patched` a column and a flag `set<position>` that says whether the row sets it.
    pub patches: Batch,
    pub patched: Vec<usize>,
}

/// What has become of one key.
struct Fate {
    /// Its last upsert or delete. Without one, its first update.
    row: u32,
    /// The updates since.
    updates: Vec<u32>,
}

pub fn fold(changes: &Changes) -> Result<Net> {
    let table = &changes.table;
    let mut net = Net {
        table: table.clone(),
        rows: Batch::default(),
        deletes: Batch::default(),
        patches: Batch::default(),
        patched: Vec::new(),
    };
    if !table.is_keyed() {
        (0..)
            .zip(&changes.columns)
            .for_each(|(position, column)| net.rows.push(format!("c{position}"), column.clone()));
        return Ok(net);
    }
    let fates = fates(changes)?;
    let of = |is_wanted: fn(Op) -> bool| -> Vec<&Fate> {
        fates.iter().filter(|fate| is_wanted(changes.op(fate.row as usize))).collect()
    };
    let (whole, deleted, patched) = (of(Op::is_whole), of(|op| op == Op::Delete), of(|op| op == Op::Update));
    // For each key, the last row that gives the column a value.
    let sources = |fates: &[&Fate], position: usize| -> UInt32Array {
        let source = |fate: &&Fate| {
            fate.updates.iter().rev().chain([&fate.row]).copied().find(|row| changes.names(*row as usize, position))
        };
        fates.iter().map(source).collect()
    };
    for (position, column) in changes.columns.iter().enumerate() {
        let add = |batch: &mut Batch, sources: &UInt32Array| -> Result<()> {
            batch.push(
                format!("c{position}"),
                Column { ty: column.ty.clone(), values: take(&column.values, sources, None)? },
            );
            Ok(())
        };
        add(&mut net.rows, &sources(&whole, position))?;
        let patches = sources(&patched, position);
        if table.key.contains(&position) {
            add(&mut net.deletes, &sources(&deleted, position))?;
            add(&mut net.patches, &patches)?;
        } else if patches.iter().any(|source| source.is_some()) {
            add(&mut net.patches, &patches)?;
            let is_set: BooleanArray = patches.iter().map(|source| Some(source.is_some())).collect();
            net.patches.push(format!("set{position}"), Column::new(Type::Boolean, is_set));
            net.patched.push(position);
        }
    }
    if net.patched.is_empty() {
        net.patches = Batch::default();
    }
    Ok(net)
}

fn fates(changes: &Changes) -> Result<Vec<Fate>> {
    let keys =
        changes.table.key.iter().map(|position| comparable(&changes.columns[*position])).collect::<Result<Vec<_>>>()?;
    let converter = RowConverter::new(keys.iter().map(|key| SortField::new(key.data_type().clone())).collect())?;
    let keys = converter.convert_columns(&keys)?;
    let mut places = HashMap::with_capacity_and_hasher(changes.len(), Xxh3DefaultBuilder::new());
    let mut fates: Vec<Fate> = Vec::new();
    for (row, key) in (0..).zip(&keys) {
        let place = *places.entry(key).or_insert(fates.len());
        match fates.get_mut(place) {
            None => fates.push(Fate { row, updates: Vec::new() }),
            Some(fate) if changes.op(row as usize) == Op::Update => fate.updates.push(row),
            Some(fate) => *fate = Fate { row, updates: Vec::new() },
        }
    }
    Ok(fates)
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

impl Net {
    /// SQL that matches a row of the lake, as `lake_row`, with a row of one of the parts, as `pending`.
    pub fn same_key(&self) -> String {
        self.same_key_despite(&Doubts::default())
    }

    /// As [`Net::same_key`], where `lake_row` is the table itself and not [`Doubts::source`].
    pub(super) fn same_key_despite(&self, doubts: &Doubts) -> String {
        let equal = |position: &usize| {
            let (stored, name) = (doubts.read(*position, self.lake_column(*position)), format!("c{position}"));
            let mut parts =
                [&self.rows, &self.deletes, &self.patches].into_iter().filter_map(|part| part.column(&name));
            // A join hands its keys to the scan as a filter, but not those that are inside a list.
            if parts.all(crate::coerce::can_filter_by) {
                // A live view runs under its reader's default_collation, which does not reach into a list.
                let by_bytes = match self.table.fields[*position].ty {
                    Type::Varchar => " COLLATE C",
                    // DuckDB fails with an internal error on a JSON column that is given a collation.
                    Type::Json => "::VARCHAR COLLATE C",
                    _ => "",
                };
                format!("{stored}{by_bytes} = pending.{name}{by_bytes}")
            } else {
                format!("[{stored}] = [pending.{name}]")
            }
        };
        self.table.key.iter().map(equal).collect::<Vec<_>>().join(" AND ")
    }

    pub fn lake_column(&self, position: usize) -> String {
        format!("lake_row.{}", crate::sql::identifier(&self.table.fields[position].name))
    }

    /// SQL for a cell of `lake_row` once the patch `pending` is applied.
    pub fn patched_column(&self, position: usize) -> String {
        let old = self.lake_column(position);
        if self.patched.contains(&position) {
            format!("CASE WHEN pending.set{position} THEN pending.c{position} ELSE {old} END")
        } else {
            old
        }
    }

    /// Every key whose row in the lake is replaced, deleted or patched.
    pub fn keys(&self) -> Result<Batch> {
        let mut keys = Batch::default();
        for position in &self.table.key {
            let name = format!("c{position}");
            let parts = [&self.rows, &self.deletes, &self.patches].map(|part| part.column(&name));
            let parts: Vec<_> = parts.iter().flatten().map(|column| column.values.as_ref()).collect();
            keys.push(
                name,
                Column { ty: self.table.fields[*position].ty.clone(), values: arrow::compute::concat(&parts)? },
            );
        }
        Ok(keys)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::samples::{changes, history};
    use std::collections::BTreeMap;

    proptest::proptest! {
        #[test]
        fn the_net_effect_is_that_of_the_rows_one_by_one(rows in history()) {
            let start: BTreeMap<i64, [Option<i64>; 2]> = (0..3).map(|key| (key, [Some(-key), None])).collect();
            let mut expected = start.clone();
            for (op, key, cells) in &rows {
                match op {
                    Op::Delete => drop(expected.remove(key)),
                    Op::Update => drop(expected.entry(*key).and_modify(|row| *row = [0, 1].map(|at| cells[at].unwrap_or(row[at])))),
                    _ => drop(expected.insert(*key, cells.map(Option::flatten))),
                }
            }
            let (net, mut actual) = (fold(&changes(&rows)).unwrap(), start);
            for row in net.deletes.rows().unwrap() {
                actual.remove(&row.get(0).unwrap());
            }
            for row in net.rows.rows().unwrap() {
                actual.insert(row.get(0).unwrap(), [1, 2].map(|at| row.get(at).unwrap()));
            }
            for patch in net.patches.rows().unwrap() {
                for (at, position) in net.patched.iter().enumerate().filter(|(at, _)| patch.get(2 + 2 * at).unwrap()) {
                    actual.entry(patch.get(0).unwrap()).and_modify(|row| row[position - 1] = patch.get(1 + 2 * at).unwrap());
                }
            }
            assert_eq!(actual, expected);
        }
    }
}
