//! Declaring or dropping a key: hold the table's writers off, drain the log, check the rows, commit.

use crate::data::{Field, Table, Type};
use crate::ducklake::Doubts;
use crate::error::{Context, Result, bail, error};
use crate::host::Connection;
use crate::ids::TableId;
use crate::store::{Commit, Store};
use crate::system_tables::StoredKey;
use crate::time::retry_conflicts;
use crate::{fault, sql, system_tables};
use lakefront_core::ports::{Guard, Lock};
use std::sync::Arc;

/// A key as the user names it. One without columns is none.
#[derive(Clone, Copy)]
struct Wanted<'a> {
    columns: &'a [String],
    order_by: Option<&'a str>,
}

/// Returns the table with its key.
pub fn set_key(
    store: &Store,
    connection: &Connection,
    name: &str,
    columns: &[String],
    order_by: Option<&str>,
) -> Result<Arc<Table>> {
    if columns.is_empty() {
        let table = store.schema(connection)?.find(name)?.clone();
        bail!(Invalid, "table {table}: a key needs at least one column. lakefront_drop_key removes one");
    }
    change(store, connection, name, Wanted { columns, order_by })
}

/// Returns the table as it was before.
pub fn drop_key(store: &Store, connection: &Connection, name: &str) -> Result<Arc<Table>> {
    let table = store.schema(connection)?.find(name)?.clone();
    change(store, connection, name, Wanted { columns: &[], order_by: None }).map(|_| table)
}

fn change(store: &Store, connection: &Connection, name: &str, wanted: Wanted) -> Result<Arc<Table>> {
    store.check_writable()?;
    let table = store.schema(connection)?.find(name)?.clone();
    let in_table = || format!("table {table}");
    let (fields, order_by) = resolve(&table, wanted).context(in_table)?;
    if fields.into_iter().eq(table.key_fields()) && order_by == table.order_by.map(|position| &table.fields[position]) {
        return Ok(table);
    }
    order_by.map_or(Ok(()), |_| store.log_database().check_takes_order_by())?;
    let lock = store.locks().wait_for(Lock::Commit)?;
    store.ensure_system_tables(connection)?;
    let session = store.session(connection);
    let flush_and_declare = || {
        fault::point("key.after_barrier")?;
        let flushed = session.flush_locked(&lock)?;
        if flushed.waiting.contains(&table.id) {
            flushed.whole()?;
        }
        retry_conflicts(|| declare(store, connection, table.id, wanted, &lock))
    };
    session.without_writers(table.id, &lock, flush_and_declare).context(in_table)?;
    Ok(store.schema(connection)?.find(name)?.clone())
}

fn declare(store: &Store, connection: &Connection, id: TableId, wanted: Wanted, lock: &Guard) -> Result<()> {
    let position = &store.position(connection)?;
    let table = position.schema.tables.get(&id).ok_or_else(|| error!(Invalid, "it has been dropped meanwhile"))?;
    let (fields, order_by) = resolve(table, wanted)?;
    let message = if fields.is_empty() { "drop a key" } else { "declare a key" };
    store.commit(connection, Commit { lock: Some(lock), ..Commit::new(position, message) }, |attachment| {
        if !fields.is_empty() {
            check_rows(connection, &Doubts::of_all(table).source(table, attachment, position.snapshot.id), &fields)?;
        }
        let key = StoredKey {
            columns: fields.iter().map(|field| field.id).collect(),
            order_by: order_by.map(|field| field.id),
        };
        system_tables::set_key(connection, attachment, id, &key)
    })
}

fn check_rows(connection: &Connection, source: &str, fields: &[&Field]) -> Result<()> {
    let names: Vec<_> = fields.iter().map(|field| sql::identifier(&field.name)).collect();
    let (key, has_null) = (names.join(", "), format!("{} IS NULL", names.join(" IS NULL OR ")));
    let unfit = connection.rows(&format!(
        "SELECT {has_null}, left(row({key})::VARCHAR, 200), count(*) FROM {source} GROUP BY {key}
         HAVING count(*) > 1 OR {has_null} LIMIT 1"
    ))?;
    if let Some(row) = unfit.first() {
        let (value, count): (String, u64) = (row.get(1)?, row.get(2)?);
        let fault = if row.get(0)? { "holds NULL" } else { "repeats" };
        bail!(Invalid, "({key}) cannot be its key, as it {fault}: {count} rows have {value}. Mend those rows first");
    }
    Ok(())
}

fn resolve<'a>(table: &'a Table, Wanted { columns, order_by }: Wanted) -> Result<(Vec<&'a Field>, Option<&'a Field>)> {
    let mut fields: Vec<&Field> = Vec::new();
    let named = columns
        .iter()
        .map(|name| (name.as_str(), "be part of a key"))
        .chain(order_by.map(|name| (name, "order writes")));
    for (name, role) in named {
        let unknown = || {
            let known = sql::list(table.fields.iter().map(|field| field.name.clone()));
            error!(Invalid, "there is no column {name}. The columns are {known:.500}")
        };
        let field = &table.fields[table.position(name).ok_or_else(unknown)?];
        // Two values of these types can be equal and yet differ.
        if field.ty.is_nested() || matches!(field.ty, Type::Interval | Type::TimeTz | Type::Geometry | Type::Opaque(_))
        {
            bail!(Invalid, "column {name} is a {}, which cannot {role}", field.ty);
        }
        if fields.contains(&field) {
            bail!(Invalid, "column {name} is named twice");
        }
        fields.push(field);
    }
    let order_by = order_by.and_then(|_| fields.pop());
    Ok((fields, order_by))
}
