//! Finds rows by their keys in the lake, at one snapshot. It knows nothing of what is pending.

use crate::data::{Batch, Changes, Column, Type};
use crate::error::Result;
use crate::host::Connection;
use crate::pending::{Outline, cells};
use crate::sql;
use crate::store::{Position, Store};

pub struct StoredRows {}

impl StoredRows {
    /// What it keeps in memory stays within `most_bytes`.
    pub fn new(_most_bytes: u64) -> Self {
        Self {}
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
        through_ducklake(store, connection, position, keys)
    }
}

fn through_ducklake(
    store: &Store,
    connection: &Connection,
    position: &Position,
    keys: &Changes,
) -> Result<Vec<Column>> {
    let (table, outline) = (&keys.table, Outline::of(keys));
    let stored = store.doubts(connection, position, table)?.source(table, store.attachment(), position.snapshot.id);
    let wanted = connection.stage(cells(keys, table.key.iter().copied(), 0..keys.len()));
    let cell = |at: usize| {
        if matches!(table.fields[at].ty, Type::Opaque(_)) { "NULL".into() } else { outline.lake_column(at) }
    };
    let cells = sql::list((0..table.fields.len()).map(cell));
    let query = format!("SELECT {cells} FROM {stored} SEMI JOIN {wanted} AS pending ON {}", outline.same_key());
    let Batch { columns, .. } = connection.query(&query)?;
    let typed = |(column, ty): (Column, &Type)| match ty {
        Type::Opaque(_) => Column::nulls(ty, column.len()),
        _ => Column { ty: ty.clone(), ..column },
    };
    Ok(columns.into_iter().zip(table.fields.iter().map(|field| &field.ty)).map(typed).collect())
}
