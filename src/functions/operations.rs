//! Files, snapshots, changes and maintenance.

use super::{Function, cast_argument, named_lake, on_lake};
use crate::data::{Type, row};
use crate::ducklake::{Expiry, Lake, Moment};
use crate::error::{Context, Result, bail};
use crate::feed::ChangeFeed;
use crate::host::{Bound, Call, Connection, Output, Parameter};
use crate::ids::SnapshotId;
use crate::runtime::Database;
use crate::store::Store;
use crate::{maintain, sql};

const FILE_COLUMNS: [[&str; 4]; 2] = [
    ["data_file", "data_file_size_bytes", "data_file_footer_size", "data_file_encryption_key"],
    ["delete_file", "delete_file_size_bytes", "delete_file_footer_size", "delete_file_encryption_key"],
];

pub fn functions() -> Vec<Function> {
    vec![
        Function::new("lakefront_tables", |database, call| on_lake(database, call, maintain::tables).map(Output::Rows))
            .about("A row for each table: its key, and how many of its rows are pending, inlined and in files.")
            .example("FROM lakefront_tables('lake')")
            .argument("lake", Type::Varchar)
            .returns(&["schema_name", "table_name"], Type::Varchar)
            .returns(&["key"], Type::list(Type::Varchar))
            .returns(&["pending_rows", "inlined_rows", "file_count", "small_file_count", "file_bytes"], Type::BigInt),
        Function::new("lakefront_flush_inlined_data", flush_inlined_data)
            .about("Moves pending writes, and then inlined rows and deletes, to Parquet.")
            .example("CALL lakefront_flush_inlined_data('lake', table_name => 'orders')")
            .argument("lake", Type::Varchar)
            .option("table_name", Type::Varchar)
            .option("schema_name", Type::Varchar)
            .returns(&["schema_name", "table_name"], Type::Varchar)
            .returns(&["rows_flushed"], Type::HugeInt),
        FILE_COLUMNS
            .into_iter()
            .fold(Function::new("lakefront_list_files", list_files), |function, [path, size, footer, key]| {
                function
                    .returns(&[path], Type::Varchar)
                    .returns(&[size, footer], Type::UBigInt)
                    .returns(&[key], Type::Blob)
            })
            .returns(&["record_count"], Type::BigInt)
            .about("A table's Parquet files, now or at a snapshot.")
            .example("FROM lakefront_list_files('lake', 'orders')")
            .argument("lake", Type::Varchar)
            .argument("table", Type::Varchar)
            .option("schema", Type::Varchar)
            .option("snapshot_version", Type::BigInt)
            .option("snapshot_time", Type::TimestampTz),
        Function::new("lakefront_expire_snapshots", expire_snapshots)
            .about("Expires snapshots, except those that a consumer or an open flush needs.")
            .example("CALL lakefront_expire_snapshots('lake', older_than => now() - INTERVAL 7 DAYS)")
            .argument("lake", Type::Varchar)
            .option("older_than", Type::TimestampTz)
            .option("versions", Type::list(Type::BigInt))
            .option("dry_run", Type::Boolean)
            .returns(&["snapshot_id"], Type::BigInt)
            .returns(&["snapshot_time"], Type::TimestampTz)
            .returns(&["schema_version"], Type::BigInt)
            .returns(&["changes"], Type::Map(Box::new(Type::Varchar), Box::new(Type::list(Type::Varchar))))
            .returns(&["author", "commit_message", "commit_extra_info"], Type::Varchar)
            .returns(&["dry_run"], Type::Boolean),
        Function::new("lakefront_table_changes", table_changes)
            .about("Each change that the snapshots from lo to hi made to a table, exactly once.")
            .example("FROM lakefront_table_changes('lake', 'orders', 3, 7)")
            .argument("lake", Type::Varchar)
            .argument("table", Type::Varchar)
            .argument("lo", Parameter::Any)
            .argument("hi", Parameter::Any)
            .option("schema", Type::Varchar)
            .binds(bind_table_changes),
        Function::new("lakefront_snapshot_bounds", snapshot_bounds)
            .about("The snapshots above a watermark, and whether some of their changes have expired.")
            .example("FROM lakefront_snapshot_bounds('lake', after => 3)")
            .argument("lake", Type::Varchar)
            .option("after", Type::BigInt)
            .returns(&["lo", "hi"], Type::BigInt)
            .returns(&["expired"], Type::Boolean),
        Function::new("lakefront_maintain", maintain)
            .about("Flushes, compacts, expires, deletes unneeded files and trims the WAL. A row for each step.")
            .example("CALL lakefront_maintain('lake', dry_run => true)")
            .argument("lake", Type::Varchar)
            .option("retention", Type::Interval)
            .option("wal_retention", Type::Interval)
            .option("grace", Type::Interval)
            .option("dry_run", Type::Boolean)
            .returns(&["step"], Type::Varchar)
            .returns(&["count", "bytes"], Type::BigInt)
            .returns(&["elapsed"], Type::Interval)
            .returns(&["note"], Type::Varchar)
            .returns(&["dry_run"], Type::Boolean),
    ]
}

/// Runs `work` on the DuckLake that the argument `lake` names, whoever attached it, with its store if it is open.
fn on_any_lake<T>(
    database: &Database,
    call: &Call,
    work: impl FnOnce(&Connection, &Lake, Option<&Store>) -> Result<T>,
) -> Result<T> {
    let name: String = call.get("lake")?;
    if let Some(open) = database.find(&name) {
        return open.with(|store, connection| work(connection, store.lake(), Some(store)));
    }
    let connection = database.pool.get()?;
    work(&connection, &Lake::find(&connection, &name)?, None).context(|| format!("lake '{name}'"))
}

fn flush_inlined_data(database: &Database, call: &Call) -> Result<Output> {
    let schema: Option<String> = call.get("schema_name")?;
    let table = call.get::<Option<String>>("table_name")?.map(|name| table_name(name, schema.clone())).transpose()?;
    on_any_lake(database, call, |connection, lake, store| {
        maintain::flush_inlined_data(connection, lake, store, schema.as_deref(), table.as_deref()).map(Output::Rows)
    })
}

fn list_files(database: &Database, call: &Call) -> Result<Output> {
    let table = table_name(call.get("table")?, call.get("schema")?)?;
    let moment = match (call.get::<Option<SnapshotId>>("snapshot_version")?, call.get::<Option<i64>>("snapshot_time")?)
    {
        (Some(_), Some(_)) => bail!(Invalid, "give snapshot_version or snapshot_time, not both"),
        (id, time) => id.map(Moment::Id).or(time.map(Moment::Time)),
    };
    on_any_lake(database, call, |connection, lake, _| lake.list_files(connection, &table, moment).map(Output::batch))
}

fn expire_snapshots(database: &Database, call: &Call) -> Result<Output> {
    let expiry = match (call.get("older_than")?, call.get::<Option<Vec<u64>>>("versions")?) {
        (Some(_), Some(_)) => bail!(Invalid, "give older_than or versions, not both"),
        (Some(time), None) => Expiry::OlderThan(time),
        (None, Some(ids)) => Expiry::Versions(ids),
        (None, None) => Expiry::ByOption,
    };
    let expired = on_any_lake(database, call, |connection, lake, store| {
        maintain::expire_snapshots(connection, lake, store, &expiry, call.flag("dry_run")?)
    })?;
    Ok(Output::Batches(Box::new(expired.into_iter().map(Ok))))
}

fn maintain(database: &Database, call: &Call) -> Result<Output> {
    let options = maintain::Options {
        retention: call.get("retention")?,
        wal_retention: call.get("wal_retention")?,
        grace: call.get_or("grace", maintain::Options::default().grace)?,
        dry_run: call.flag("dry_run")?,
        is_thorough: true,
    };
    let lake = named_lake(database, call)?;
    lake.with(|_, connection| lake.maintain(connection, options)).map(Output::Rows)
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
    let (name, connection): (String, _) = (call.get("lake")?, database.pool.get()?);
    let lake =
        database.find(&name).map_or_else(|| Lake::find(&connection, &name), |open| Ok(open.store.lake().clone()))?;
    let feed = ChangeFeed::between(&connection, &lake, &table, lo, hi);
    feed.and_then(|feed| work(feed, &connection)).context(|| format!("lake '{}'", lake.name))
}

fn bind_table_changes(database: &Database, call: &Call) -> Result<Bound> {
    // Like every call that names a table, it brings the live views up to date.
    on_any_lake(database, call, |_, _, _| Ok(()))?;
    with_feed(database, call, |feed, connection| feed.describe(connection))
}

fn table_changes(database: &Database, call: &Call) -> Result<Output> {
    with_feed(database, call, |feed, _| Ok(Output::Streams(Box::new(feed.streams(database.pool.clone())?))))
}

fn snapshot_bounds(database: &Database, call: &Call) -> Result<Output> {
    let after: Option<SnapshotId> = call.get("after")?;
    on_any_lake(database, call, |connection, lake, _| {
        let Some(after) = after else {
            return lake.snapshot_range(connection).map(|(lo, hi)| Output::row(row![lo, hi, false]));
        };
        let bounds = lake.bounds(connection, after, None)?;
        let (lo, hi) = bounds.range.unzip();
        Ok(Output::row(row![lo, hi, bounds.expired]))
    })
}
