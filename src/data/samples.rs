//! A small table and changes to it, for unit tests.

use super::{Changes, Column, Field, Op, Row, Table, Type, Value};
use crate::ids::{ColumnId, TableId};
use proptest::prelude::*;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// An operation, a key, and for each of two columns what the row says of it, if it names it.
pub type Change = (Op, i64, [Option<Option<i64>>; 2]);

pub fn table() -> Arc<Table> {
    let field = |(id, name): (i64, &str)| {
        let (children, initial, default) = Default::default();
        Field { id: ColumnId(id), name: name.into(), ty: Type::BigInt, nullable: true, children, initial, default }
    };
    let fields = (1..).zip(["id", "a", "b"]).map(field).collect();
    Arc::new(
        Table { id: TableId(7), schema: "main".into(), name: "t".into(), fields, key: vec![0], ..Table::default() }
            .sealed(),
    )
}

pub fn changes(rows: &[Change]) -> Changes {
    let column = |cell: &dyn Fn(&Change) -> Option<i64>| {
        Column::from_values(&Type::BigInt, rows.iter().map(|row| Value::from(cell(row))).collect()).unwrap()
    };
    let ops = rows.iter().map(|row| row.0 as u8).collect();
    Changes {
        table: table(),
        lsns: vec![0; rows.len()].into(),
        named: Changes::name_columns(&ops, 3, |row, position| position == 0 || rows[row].2[position - 1].is_some()),
        ops,
        columns: vec![column(&|row| Some(row.1)), column(&|row| row.2[0].flatten()), column(&|row| row.2[1].flatten())],
    }
}

pub fn history() -> impl Strategy<Value = Vec<Change>> {
    let op = prop::sample::select(&Op::ALL[1..4]);
    prop::collection::vec((op, 0..6i64, any::<[Option<Option<i64>>; 2]>()), 1..40)
}

/// The cells of each key.
pub type Contents = BTreeMap<i64, [Option<i64>; 2]>;

/// What the table holds before the changes.
pub fn start() -> Contents {
    (0..3).map(|key| (key, [Some(-key), None])).collect()
}

pub fn one_by_one(rows: &[Change]) -> Contents {
    let mut contents = start();
    for (op, key, cells) in rows {
        match op {
            Op::Delete => drop(contents.remove(key)),
            Op::Update => {
                contents.entry(*key).and_modify(|row| *row = [0, 1].map(|at| cells[at].unwrap_or(row[at])));
            }
            _ => drop(contents.insert(*key, cells.map(Option::flatten))),
        }
    }
    contents
}

/// `row` has a key, the values of the columns `patched`, and whether it sets each.
pub fn patch(cells: &mut [Option<i64>; 2], patched: &BTreeSet<usize>, row: &Row) {
    for (at, position) in (1..).zip(patched).filter(|(at, _)| row.get(at + patched.len()).unwrap()) {
        cells[position - 1] = row.get(at).unwrap();
    }
}
