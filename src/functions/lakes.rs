//! Opening, closing, flushing and watching lakes.

use super::{Function, cast_argument, named_lake, on_lake};
use crate::data::{Type, row};
use crate::ducklake::Catalog;
use crate::error::Result;
use crate::system_tables::PathKind;
use lakefront_core::flush::Scope;

use crate::host::{Call, Output, Parameter};
use crate::runtime::Database;
use crate::store::{OpenOptions, Tuning};
use crate::time::{micros, now_micros};

pub fn functions() -> Vec<Function> {
    vec![
        Function::new("lakefront_open", open)
            .about(
                "Attaches a lake, creating it if need be, with its live views as <name>_live, and starts its worker.",
            )
            .example("CALL lakefront_open('lake', catalog => 'demo.ducklake')")
            .argument("name", Type::Varchar)
            .option("catalog", Type::Varchar)
            .option("data_path", Type::Varchar)
            .option("namespace", Type::Varchar)
            .option("inlining_row_limit", Type::BigInt)
            .option("s3", Parameter::Any)
            .option("write_path", Type::Varchar)
            .option("wal", Type::Varchar)
            .option("encrypted", Type::Boolean)
            .option("read_only", Type::Boolean)
            .option("flusher", Type::Boolean)
            .option("flush_interval", Type::Interval)
            .option("flush_rows", Type::BigInt)
            .option("max_pending_bytes", Type::BigInt)
            .option("maintain_interval", Type::Interval)
            .option("key_cache_bytes", Type::BigInt)
            .option("idempotency_retention", Type::Interval)
            .option("retention", Type::Interval)
            .option("wal_retention", Type::Interval)
            .returns(&["name", "catalog_type", "namespace", "data_path", "write_path"], Type::Varchar)
            .returns(&["created"], Type::Boolean),
        Function::new("lakefront_close", close)
            .about("Flushes, stops the worker, and detaches what lakefront_open attached. It also closes a replica.")
            .example("CALL lakefront_close('lake')")
            .argument("name", Type::Varchar)
            .returns(&["name"], Type::Varchar),
        Function::new("lakefront_status", |database, _| {
            Ok(Output::Rows(database.lakes().iter().map(|lake| lake.status()).collect()))
        })
        .about("A row for each open lake: how far its flush is behind, and what went wrong.")
        .example("FROM lakefront_status()")
        .returns(&["name", "write_path"], Type::Varchar)
        .returns(&["is_flusher"], Type::Boolean)
        .returns(&["last_lsn", "flushed_lsn", "pending_rows", "pending_bytes"], Type::BigInt)
        .returns(&["flush_lag"], Type::Interval)
        .returns(&["last_flush_at", "last_maintained_at"], Type::TimestampTz)
        .returns(&["dead_letters"], Type::BigInt)
        .returns(&["last_error"], Type::Varchar),
        Function::new("lakefront_flush", flush)
            .about("Returns once all earlier writes are in the lake.")
            .example("CALL lakefront_flush('lake')")
            .argument("lake", Type::Varchar)
            .returns(&["flushed_lsn", "row_count", "snapshot_id"], Type::BigInt),
        Function::new("lakefront_pause", pause)
            .about("Holds flushes and maintenance in every process. '0 seconds' resumes.")
            .example("CALL lakefront_pause('lake', '10 minutes')")
            .argument("lake", Type::Varchar)
            .argument("duration", Parameter::Any)
            .returns(&["paused_until"], Type::TimestampTz),
    ]
}

fn open(database: &Database, call: &Call) -> Result<Output> {
    let default = Tuning::default();
    let options = OpenOptions {
        catalog: call.get("catalog")?,
        data_path: call.get("data_path")?,
        namespace: call.get("namespace")?,
        inlining_row_limit: call.get("inlining_row_limit")?,
        s3: call.get("s3")?,
        wal: call.get("wal")?,
        encrypted: call.flag("encrypted")?,
        read_only: call.flag("read_only")?,
        write_path: call.get::<Option<String>>("write_path")?.as_deref().map(PathKind::parse).transpose()?,
        retention: call.get("retention")?,
        wal_retention: call.get("wal_retention")?,
        tuning: Tuning {
            flusher: call.get_or("flusher", default.flusher)?,
            flush_interval: call.get_or("flush_interval", default.flush_interval)?,
            longest_flush_interval: call.get_or("flush_interval", default.longest_flush_interval)?,
            flush_rows: call.get_or("flush_rows", default.flush_rows)?,
            max_pending_bytes: call.get_or("max_pending_bytes", default.max_pending_bytes)?,
            maintain_interval: call.get_or("maintain_interval", default.maintain_interval)?,
            key_cache_bytes: call.get_or("key_cache_bytes", default.key_cache_bytes)?,
            idempotency_retention: call.get_or("idempotency_retention", default.idempotency_retention)?,
        },
    };
    let (open, created) = database.open(&call.get::<String>("name")?, options)?;
    let lake = open.store.lake();
    let namespace = matches!(lake.catalog, Catalog::Postgres(_)).then_some(&lake.metadata_schema);
    Ok(Output::row(row![
        &lake.name,
        lake.catalog.kind(),
        namespace,
        &lake.data_path,
        open.store.write_path().kind().name(),
        created
    ]))
}

fn close(database: &Database, call: &Call) -> Result<Output> {
    let name: String = call.get("name")?;
    database.close(&name)?;
    Ok(Output::row(row![name]))
}

fn flush(database: &Database, call: &Call) -> Result<Output> {
    let lake = named_lake(database, call)?;
    let flushed = lake.with(|_, connection| lake.flush(connection, Scope::All))?;
    let lsn = lake.store.write_path().show(flushed.lsn);
    Ok(Output::row(row![lsn, flushed.row_count, flushed.snapshot_id]))
}

fn pause(database: &Database, call: &Call) -> Result<Output> {
    let (duration, now) = (cast_argument(database, call, "duration", &Type::Interval)?, now_micros());
    on_lake(database, call, |store, _| store.node().pause(duration))?;
    Ok(Output::row(row![now + micros(duration)]))
}
