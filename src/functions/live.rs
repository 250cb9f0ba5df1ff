//! What the live views call. Users do not.

use super::{Function, named_lake};
use crate::data::{Type, Value};
use crate::ducklake::INTACT_SNAPSHOT;
use crate::error::Result;
use crate::host::{Bound, Call, Connection, Output, ScalarCall, ScalarFunction};
use crate::live::{Overlay, Part, Reader};
use crate::runtime::{Database, OpenLake};
use std::sync::Arc;

pub fn scalars() -> Vec<ScalarFunction<Database>> {
    let scalar = |name, more: &[&'static str], run| {
        let mut arguments = vec![("lake", Type::Varchar.into())];
        arguments.extend(["connection", "transaction"].map(|name| (name, Type::UBigInt.into())));
        arguments.extend(more.iter().map(|name| (*name, Type::Varchar.into())));
        ScalarFunction { name, arguments, optional: 0, returns: Type::Varchar, run }
    };
    vec![
        scalar("__lakefront_view", &["schema", "table"], |database, call| {
            let (schema, table): (String, String) = (call.get("schema")?, call.get("table")?);
            view_sql(database, call, |lake, connection, reader| {
                lake.live.table_sql(&lake.store, connection, reader, &schema, &table)
            })
        }),
        scalar("__lakefront_position", &[], |database, call| {
            view_sql(database, call, |lake, connection, reader| lake.live.position_sql(&lake.store, connection, reader))
        }),
        ScalarFunction {
            name: INTACT_SNAPSHOT,
            arguments: vec![
                ("lake", Type::Varchar.into()),
                ("table_id", Type::BigInt.into()),
                ("snapshot", Type::BigInt.into()),
            ],
            optional: 0,
            returns: Type::BigInt,
            run: intact_snapshot,
        },
    ]
}

fn intact_snapshot(database: &Database, call: &ScalarCall) -> Result<Value> {
    let (lake, connection) = (database.get(&call.get::<String>("lake")?)?, database.pool.get()?);
    let (table_id, wanted, newest) =
        (call.get("table_id")?, call.get("snapshot")?, lake.store.snapshot(&connection)?.id);
    lake.named(lake.store.lake().intact_snapshot(&connection, table_id, wanted, newest)).map(Value::from)
}

fn view_sql(
    database: &Database,
    call: &ScalarCall,
    sql: impl FnOnce(&OpenLake, &Connection, Reader) -> Result<String>,
) -> Result<Value> {
    let lake = database.get(&call.get::<String>("lake")?)?;
    let reader = Reader { connection: call.get("connection")?, transaction: call.get("transaction")? };
    lake.named(sql(&lake, &*database.pool.get()?, reader)).map(Value::Text)
}

pub fn pending() -> Function {
    Function::new("__lakefront_pending", scan_pending)
        .argument("lake", Type::Varchar)
        .argument("connection", Type::BigInt)
        .argument("transaction", Type::BigInt)
        .argument("table_id", Type::BigInt)
        .argument("part", Type::BigInt)
        .binds(bind_pending)
}

fn bind_pending(database: &Database, call: &Call) -> Result<Bound> {
    let lake = named_lake(database, call)?;
    let reader = Reader { connection: call.get("connection")?, transaction: call.get("transaction")? };
    let (table_id, part) = (call.get("table_id")?, Part::from_number(call.get("part")?)?);
    let overlay = lake.named(lake.live.pending(&lake.store, &*database.pool.get()?, reader, table_id))?;
    let sample = overlay.clone().batches(part).next().map(|(batch, _)| batch).unwrap_or_default();
    Ok(Bound::like(&sample)?.with_row_count(overlay.len(part)).with_state((overlay, part)))
}

fn scan_pending(_: &Database, call: &Call) -> Result<Output> {
    let (overlay, part) = call.state::<(Arc<Overlay>, Part)>()?.clone();
    Ok(Output::Selections(Box::new(overlay.batches(part))))
}
