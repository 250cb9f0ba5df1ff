//! Declaring a key: hold the table's writers off, drain the log, check the rows, commit.

use crate::data::{Field, Table, Type};
use crate::ducklake::Doubts;
use crate::error::{Context, Result, bail, error};
use crate::host::Connection;
use crate::ids::TableId;
use crate::store::{Commit, Store};
use crate::time::retry_conflicts;
use crate::{fault, sql, system_tables};
use lakefront_core::ports::{Guard, Lock};
use std::sync::Arc;

/// Returns the table with its key.
pub fn set_key(store: &Store, connection: &Connection, name: &str, columns: &[String]) -> Result<Arc<Table>> {
    store.check_writable()?;
    let table = store.schema(connection)?.find(name)?.clone();
    let in_table = || format!("table {table}");
    if key_fields(&table, columns).context(in_table)?.into_iter().eq(table.key_fields()) {
        return Ok(table);
    }
    let lock = store.locks().wait_for(Lock::Commit)?;
    store.ensure_system_tables(connection)?;
    let session = store.session(connection);
    let flush_and_declare = || {
        fault::point("key.after_barrier")?;
        let flushed = session.flush_locked(&lock)?;
        if flushed.waiting.contains(&table.id) {
            flushed.whole()?;
        }
        retry_conflicts(|| declare(store, connection, table.id, columns, &lock))
    };
    session.without_writers(table.id, &lock, flush_and_declare).context(in_table)?;
    Ok(store.schema(connection)?.find(name)?.clone())
}

fn declare(store: &Store, connection: &Connection, id: TableId, columns: &[String], lock: &Guard) -> Result<()> {
    let position = &store.position(connection)?;
    let table = position.schema.tables.get(&id).ok_or_else(|| error!(Invalid, "it has been dropped meanwhile"))?;
    let fields = key_fields(table, columns)?;
    let names: Vec<_> = fields.iter().map(|field| sql::identifier(&field.name)).collect();
    let (key, has_null) = (names.join(", "), format!("{} IS NULL", names.join(" IS NULL OR ")));
    let commit = Commit { lock: Some(lock), ..Commit::new(position, "declare a key") };
    store.commit(connection, commit, |attachment| {
        let unfit = connection.rows(&format!(
            "SELECT {has_null}, left(row({key})::VARCHAR, 200), count(*) FROM {} GROUP BY {key}
             HAVING count(*) > 1 OR {has_null} LIMIT 1",
            Doubts::of_all(table).source(table, attachment, position.snapshot.id)
        ))?;
        if let Some(row) = unfit.first() {
            let (value, count): (String, u64) = (row.get(1)?, row.get(2)?);
            let fault = if row.get(0)? { "holds NULL" } else { "repeats" };
            bail!(
                Invalid,
                "({key}) cannot be its key, as it {fault}: {count} rows have {value}. Mend those rows first"
            );
        }
        system_tables::set_key(connection, attachment, id, &fields.iter().map(|field| field.id).collect::<Vec<_>>())
    })
}

fn key_fields<'a>(table: &'a Table, columns: &[String]) -> Result<Vec<&'a Field>> {
    let mut fields: Vec<&Field> = Vec::new();
    for name in columns {
        let unknown = || {
            let known = sql::list(table.fields.iter().map(|field| field.name.clone()));
            error!(Invalid, "there is no column {name}. The columns are {known:.500}")
        };
        let field = &table.fields[table.position(name).ok_or_else(unknown)?];
        // Two values of these types can be equal and yet differ.
        if field.ty.is_nested() || matches!(field.ty, Type::Interval | Type::TimeTz | Type::Geometry | Type::Opaque(_))
        {
            bail!(Invalid, "column {name} is a {}, which cannot be part of a key", field.ty);
        }
        if fields.contains(&field) {
            bail!(Invalid, "column {name} is named twice");
        }
        fields.push(field);
    }
    if fields.is_empty() {
        bail!(Invalid, "a key needs at least one column");
    }
    Ok(fields)
}
