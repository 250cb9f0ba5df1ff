//! Reads the rows of some keys from the row groups that may have them.

use super::block::Block;
use super::file::Deleted;
use super::{Found, Key, Lookup, numbers};
use crate::data::{Batch, Changes, Column, Field, Table, Type};
use crate::{pending, sql};
use arrow::array::BooleanArray;
use arrow::compute::{concat, filter};
use arrow::datatypes::Int64Type;
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub struct Read {
    /// For the table's columns and the position. It may also give deleted rows, and those of other keys.
    query: String,
    deleted: Option<Arc<Deleted>>,
    was_in_vain: Arc<AtomicBool>,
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
        let (table, keys) = (lookup.table, keys.iter().filter(|key| block.may_have(lookup, key)));
        let cell = |(at, field): (usize, &Field)| match field.ty {
            Type::Opaque(_) => "NULL".into(),
            _ => format!("c{at}"),
        };
        let mut cells: Vec<_> = table.fields.iter().enumerate().map(cell).collect();
        let rows: Option<Vec<_>> = keys.clone().map(|key| block.row_of(key).zip(key.number)).collect();
        let condition = if let Some((mut rows, at)) = rows.zip(lookup.integer()) {
            rows.retain(|(row, _)| !deleted.as_ref().is_some_and(|deleted| deleted.has(*row)));
            rows.first()?;
            // Each row's key is known, which spares decompressing that column.
            let cases: String = rows.iter().map(|(row, key)| format!("WHEN {row} THEN '{key}' ")).collect();
            cells[at] = format!("CAST(CASE file_row_number {cases}END AS {})", table.fields[at].ty);
            format!("file_row_number IN ({})", sql::list(rows.iter().map(|(row, _)| row.to_string())))
        } else {
            // A filter on a hash reaches the scan, and is not checked against statistics, which may be wrong.
            let has_hash = |(place, at): (usize, &usize)| {
                format!(
                    "hash(c{at}) IN ({})",
                    sql::list(keys.clone().map(|key| format!("{}::UBIGINT", key.cell_hashes[place])))
                )
            };
            table.key.iter().enumerate().map(has_hash).collect::<Vec<_>>().join(" AND ")
        };
        let query = format!("SELECT {}, file_row_number {} AND {condition}", sql::list(cells), block.rows_sql(source));
        Some(Self { query, deleted, was_in_vain: block.was_read_in_vain.clone() })
    }
}

pub fn rows(lookup: &Lookup, reads: &[Read], keys: &Changes) -> Found<Vec<Column>> {
    let wanted = pending::keys(keys)?;
    let wanted: HashSet<_> = wanted.iter().map(|key| key.data()).collect();
    let mut columns: Vec<_> = lookup.table.fields.iter().map(|field| Column::nulls(&field.ty, 0)).collect();
    for Read { query, deleted, was_in_vain } in reads {
        let batch = lookup.connection.query(query)?;
        was_in_vain.fetch_or(batch.len() == 0, Relaxed);
        let positions = numbers::<Int64Type>(&batch, columns.len())?.clone();
        let found = Changes { columns: typed(lookup.table, batch), ..keys.clone() };
        let is_live = |row: i64| !deleted.as_ref().is_some_and(|deleted| deleted.has(row as u64));
        let is_wanted = |(key, row): (arrow::row::Row, &i64)| Some(wanted.contains(key.data()) && is_live(*row));
        let kept: BooleanArray = pending::keys(&found)?.iter().zip(positions.values()).map(is_wanted).collect();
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
