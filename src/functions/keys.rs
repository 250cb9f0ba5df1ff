//! Keys, and reads by key.

use super::writes::column_or_null;
use super::{Function, named_lake, on_lake};
use crate::data::{Batch, Table, Type, row};
use crate::error::{Result, bail};
use crate::host::{Bound, Call, Output, Parameter};
use crate::runtime::Database;
use crate::write::{self, Options, Step, Verb, Write};
use std::sync::Arc;

pub fn functions() -> Vec<Function> {
    let of_table = |function: Function| function.argument("lake", Type::Varchar).argument("table", Type::Varchar);
    let keys = |function: Function| {
        function.returns(&["table_name"], Type::Varchar).returns(&["key"], Type::list(Type::Varchar))
    };
    vec![
        keys(of_table(Function::new("lakefront_set_key", set_key)))
            .about("Declares a table's key, which upsert, update, delete, add and get need.")
            .example("CALL lakefront_set_key('lake', 'orders', ['id'])")
            .argument("columns", Type::list(Type::Varchar))
            .option("order_by", Type::Varchar),
        keys(of_table(Function::new("lakefront_drop_key", drop_key)))
            .about("Removes a table's key, and returns it.")
            .example("CALL lakefront_drop_key('lake', 'orders')"),
        of_table(Function::new("lakefront_get", get))
            .about("The rows that have these keys, with every write that has returned.")
            .example("FROM lakefront_get('lake', 'orders', {id: 1})")
            .argument("keys", Parameter::Any)
            .option("ignore_unknown", Type::Boolean)
            .binds(bind_get),
    ]
}

fn key_of(table: &Table) -> Output {
    Output::row(row![table.to_string(), table.key_fields().map(|field| &field.name).collect::<Vec<_>>()])
}

fn set_key(database: &Database, call: &Call) -> Result<Output> {
    let (table, columns): (String, Vec<String>) = (call.get("table")?, call.get("columns")?);
    let order_by: Option<String> = call.get("order_by")?;
    on_lake(database, call, |store, connection| {
        write::set_key(store, connection, &table, &columns, order_by.as_deref())
    })
    .map(|table| key_of(&table))
}

fn drop_key(database: &Database, call: &Call) -> Result<Output> {
    let table: String = call.get("table")?;
    on_lake(database, call, |store, connection| write::drop_key(store, connection, &table)).map(|table| key_of(&table))
}

fn bind_get(database: &Database, call: &Call) -> Result<Bound> {
    let (lake, name): (_, String) = (named_lake(database, call)?, call.get("table")?);
    let now = lake.store.on_demand(&database.pool, |session| session.now());
    let table = lake.named(now.and_then(|now| now.position.schema.find(&name).cloned()))?;
    lake.named(table.fields.iter().try_for_each(write::check_readable))?;
    let columns: Vec<_> = table.fields.iter().map(|field| (&field.name, field.ty.clone())).collect();
    Ok(Bound::new(&columns)?.with_state(table))
}

fn get(database: &Database, call: &Call) -> Result<Output> {
    let options = Options { ignore_unknown: call.get("ignore_unknown")?, ..Options::default() };
    let steps = vec![Step::new(call.get("table")?, Verb::Get, column_or_null(call, "keys")?)];
    let rows = named_lake(database, call)?.get(|| Write::new(steps, options, call.time_zone.clone()))?;
    let names: Vec<_> = rows.table.fields.iter().map(|field| field.name.clone()).collect();
    if !call.state::<Arc<Table>>()?.fields.iter().map(|field| &field.name).eq(&names) {
        bail!(Conflict, "the table's columns have changed since the statement was prepared: run it anew");
    }
    Ok(Output::batch(Batch { names, columns: rows.columns }))
}
