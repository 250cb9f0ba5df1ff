//! Files, snapshots, changes and maintenance.

use super::{Function, cast_argument};
use crate::data::{Type, row};
use crate::error::{Context, Result, bail};
use crate::host::{Call, Connection, Output, Parameter};
use crate::lake::{ChangeFeed, Lake, Moment, Schema};
use crate::runtime::Database;
use crate::sql;

pub fn functions() -> Vec<Function> {
    vec![
        Function::new("lakefront_table_changes", table_changes)
            .about("Each change that the snapshots from lo to hi made to a table, exactly once.")
            .example("FROM lakefront_table_changes('lake', 'orders', 3, 7)")
            .argument("lake", Type::Varchar)
            .argument("table", Type::Varchar)
            .argument("lo", Parameter::Any)
            .argument("hi", Parameter::Any)
            .option("schema", Type::Varchar)
            .binds(|database, call| with_feed(database, call, |feed, connection| feed.describe(connection))),
        Function::new("lakefront_snapshot_bounds", snapshot_bounds)
            .about("The snapshots above a watermark, and whether some of their changes have expired.")
            .example("FROM lakefront_snapshot_bounds('lake', after => 3)")
            .argument("lake", Type::Varchar)
            .option("after", Type::BigInt)
            .returns(&["lo", "hi"], Type::BigInt)
            .returns(&["expired"], Type::Boolean),
    ]
}

/// Runs `work` on the DuckLake that the argument `lake` names, whoever attached it.
fn on_any_lake<T>(database: &Database, call: &Call, work: impl FnOnce(&Lake, &Connection) -> Result<T>) -> Result<T> {
    let (name, connection) = (call.get::<String>("lake")?, database.pool.get()?);
    let lake = Lake::find(&connection, &name)?;
    work(&lake, &connection).context(|| format!("lake '{name}'"))
}

/// A table's name, with the schema that an option of its own may give.
fn table_name(table: String, schema: Option<String>) -> Result<String> {
    match (schema, &sql::split_path(&table)?[..]) {
        (Some(schema), [name]) => Ok(sql::path(&[&schema, name])),
        (Some(schema), [given, _]) if !given.eq_ignore_ascii_case(&schema) => {
            bail!(Invalid, "the table {table} is not in the schema {schema}: name the schema once")
        }
        _ => Ok(table),
    }
}

fn moment(database: &Database, call: &Call, name: &str) -> Result<Moment> {
    let ty = call.column(name)?.map_or(Type::Null, |column| column.ty);
    match ty {
        Type::Null => bail!(Invalid, "argument {name} is NULL: give a snapshot's id or a timestamp"),
        _ if ty.is_integer() || ty == Type::HugeInt => call.get(name).map(Moment::Id),
        _ => cast_argument(database, call, name, &Type::TimestampTz).map(Moment::Time),
    }
}

fn with_feed<T>(
    database: &Database,
    call: &Call,
    work: impl FnOnce(ChangeFeed, &Connection) -> Result<T>,
) -> Result<T> {
    let (lo, hi) = (moment(database, call, "lo")?, moment(database, call, "hi")?);
    let table = table_name(call.get("table")?, call.get("schema")?)?;
    on_any_lake(database, call, |lake, connection| {
        let (lo, hi) = (lake.first_id_from(connection, lo)?, lake.snapshot_at(connection, hi)?);
        if !(0..=hi.id + 1).contains(&lo) {
            bail!(Invalid, "the range from snapshot {lo} to {} makes no sense: give the earlier end first", hi.id);
        }
        let table = Schema::load(connection, lake, &lake.name, hi)?.find(&table)?.clone();
        work(ChangeFeed::new(lake, &lake.name, table, lo, hi.id), connection)
    })
}

fn table_changes(database: &Database, call: &Call) -> Result<Output> {
    with_feed(database, call, |feed, _| Ok(Output::Streams(Box::new(feed.streams(database.pool.clone())?))))
}

fn snapshot_bounds(database: &Database, call: &Call) -> Result<Output> {
    let bounds = on_any_lake(database, call, |lake, connection| lake.bounds(connection, call.get("after")?))?;
    let (lo, hi) = bounds.range.unzip();
    Ok(Output::row(row![lo, hi, bounds.expired]))
}
