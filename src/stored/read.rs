//! Reads the rows of some keys from the row groups that may have them.

use super::block::Block;
use super::file::Deleted;
use super::{Found, Key, Lookup, numbers};
use crate::data::{self, Batch, Changes, Column, Field, Op, Table, Type};
use crate::sql;
use arrow::array::{BooleanArray, UInt32Array};
use arrow::compute::{concat, filter, take};
use arrow::datatypes::Int64Type;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub struct Read {
    /// For the table's columns and the position. It may also give deleted rows, and those of other keys.
    query: String,
    deleted: Option<Arc<Deleted>>,
    /// By position, which of the keys a row has. If that is known, the query need not decompress the key's column.
    known: Option<HashMap<u64, u32>>,
}

impl Read {
    /// `None` if the rows are known to be deleted.
    pub fn new(
        lookup: &Lookup,
        source: &str,
        block: &Block,
        keys: &[Key],
        deleted: Option<Arc<Deleted>>,
    ) -> Option<Self> {
        let (table, keys) = (lookup.table, keys.iter().zip(0..).filter(|(key, _)| block.may_have(key)));
        let mut known: Option<HashMap<_, _>> =
            keys.clone().map(|(key, place)| Some((block.row_of(key)?, place))).collect();
        let condition = if let Some(known) = &mut known {
            known.retain(|row, _| !is_deleted(deleted.as_deref(), *row));
            known.keys().next()?;
            format!("file_row_number IN ({}) LIMIT {}", sql::list(known.keys().map(u64::to_string)), known.len())
        } else {
            // A filter on a hash reaches the scan, and is not checked against statistics, which may be wrong.
            let has_hash = |(place, at): (usize, &usize)| {
                let hashes = keys.clone().map(|(key, _)| format!("{}::UBIGINT", key.cell_hashes[place]));
                format!(" AND hash(c{at}) IN ({})", sql::list(hashes))
            };
            block.has_row_sql() + &table.key.iter().enumerate().map(has_hash).collect::<String>()
        };
        let cells = sql::list(table.fields.iter().enumerate().map(|(at, field)| {
            let is_left_out = matches!(field.ty, Type::Opaque(_)) || known.is_some() && table.key.contains(&at);
            if is_left_out { "NULL".into() } else { format!("c{at}") }
        }));
        Some(Self { query: format!("SELECT {cells}, file_row_number FROM {source} WHERE {condition}"), deleted, known })
    }
}

fn is_deleted(deleted: Option<&Deleted>, row: u64) -> bool {
    deleted.is_some_and(|deleted| deleted.has(row))
}

pub fn rows(lookup: &Lookup, reads: &[Read], keys: &Changes) -> Found<Vec<Column>> {
    let wanted = data::keys(keys)?;
    let wanted: HashSet<_> = wanted.iter().map(|key| key.data()).collect();
    let mut columns: Vec<_> = lookup.table.fields.iter().map(|field| Column::nulls(&field.ty, 0)).collect();
    for Read { query, deleted, known } in reads {
        let batch = lookup.connection.query(query)?;
        let positions = numbers::<Int64Type>(&batch, columns.len())?.clone();
        let mut found = Changes::all(Op::Upsert, keys.table.clone(), typed(lookup.table, batch));
        if let Some((known, at)) = known.as_ref().zip(lookup.integer()) {
            let places: UInt32Array = positions.values().iter().map(|row| known.get(&(*row as u64)).copied()).collect();
            found.columns[at].values = take(&keys.columns[at].values, &places, None)?;
        }
        let is_wanted = |(key, row): (arrow::row::Row, &i64)| {
            Some(wanted.contains(key.data()) && !is_deleted(deleted.as_deref(), *row as u64))
        };
        let kept: BooleanArray = data::keys(&found)?.iter().zip(positions.values()).map(is_wanted).collect();
        for (column, more) in columns.iter_mut().zip(&found.columns) {
            column.values = concat(&[&column.values, &filter(&more.values, &kept)?])?;
        }
    }
    Ok(columns)
}

/// The first columns of a result, with the table's own types.
pub fn typed(table: &Table, batch: Batch) -> Vec<Column> {
    let typed = |(column, field): (Column, &Field)| match field.ty {
        Type::Opaque(_) => Column::nulls(&field.ty, column.len()),
        _ => Column { ty: field.ty.clone(), ..column },
    };
    batch.columns.into_iter().zip(&table.fields).map(typed).collect()
}
