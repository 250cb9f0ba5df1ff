//! Expires snapshots that nobody needs, and purges the inlined rows that only they could see.

use super::{Done, Run, WORKING};
use crate::coordination::ConsumerTable;
use crate::data::Batch;
use crate::ducklake::{Expiry, Lake, Purge, expire};
use crate::error::{Result, bail};
use crate::host::Connection;
use crate::ids::SnapshotId;
use crate::store::{Store, open_log_only};
use crate::time::{micros, now_micros};
use lakefront_core::expiry::keep_needed;

/// How many snapshots one transaction expires.
const BATCH: usize = 5_000;
/// For how many snapshots the system tables keep their old rows, whatever the retention. A position is read just after its snapshot.
const SYSTEM_HISTORY: i64 = 256;

pub(super) fn step(run: &Run) -> Result<Done> {
    let Run { store, connection, options, .. } = *run;
    if store.lake().is_working_catalog() {
        return Ok(Done::skipped(WORKING));
    }
    let Some(retention) = options.retention.or(store.settings(connection)?.retention) else {
        return Ok(Done::skipped("the lake has no retention, so every snapshot is kept"));
    };
    let mut ids = store.lake().expirable(connection, &Expiry::OlderThan(now_micros() - micros(retention)))?;
    let notes = keep_needed(&mut ids, store.consumers(), store.locks())?;
    for batch in ids.chunks(BATCH).filter(|_| !options.dry_run) {
        expire(connection, busiest_attachment(store), batch, false)?;
        run.let_others_work()?;
    }
    Ok(Done { count: ids.len() as u64, bytes: 0, notes })
}

/// The one through which writes are committed, and which has therefore cached the most.
fn busiest_attachment(store: &Store) -> &str {
    if store.write_path().uses_log() { store.attachment() } else { &store.lake().name }
}

/// Stock's columns and `dry_run`, for each snapshot that it expired. `store` is the lake's, if it is open.
pub fn expire_snapshots(
    connection: &Connection,
    lake: &Lake,
    store: Option<&Store>,
    expiry: &Expiry,
    dry_run: bool,
) -> Result<Vec<Batch>> {
    if lake.is_working_catalog() {
        bail!(Invalid, "its snapshots cannot be expired, since {WORKING}");
    }
    if !dry_run && (lake.read_only || store.is_some_and(|store| store.is_read_only())) {
        bail!(Invalid, "it is read-only: open or attach it for writing");
    }
    lake.check_format(connection)?;
    let mut ids = lake.expirable(connection, expiry)?;
    if let Some(store) = store {
        keep_needed(&mut ids, store.consumers(), store.locks())?;
    } else if let Some((log, locks)) = open_log_only(connection, lake)? {
        keep_needed(&mut ids, &ConsumerTable(log), &locks)?;
    }
    let attachment = store.map_or(&*lake.name, busiest_attachment);
    ids.chunks(BATCH).map(|batch| expire(connection, attachment, batch, dry_run)).collect()
}

pub(super) fn purge_step(run: &Run) -> Result<Done> {
    let Run { store, connection, options, .. } = *run;
    let (oldest, _) = store.lake().snapshot_range(connection)?;
    let (schema, mut done) = (store.schema(connection)?, Done::default());
    for table_id in store.lake().tables_with_stores(connection)? {
        let purge = Purge { table_id: Some(table_id), oldest, below_lsn: None, at_least: 1, dry_run: options.dry_run };
        let outcome = store.lake().purge_inlined(connection, purge).map(|count| done.count += count);
        let name = schema.tables.get(&table_id).map_or(format!("table {table_id}"), ToString::to_string);
        done.note_failure(&name, outcome)?;
    }
    Ok(done)
}

/// Each flush leaves a dead row of the watermark behind, and one of the settings while a table is held back. Each write on
/// the path `'lake'` may leave one of a producer.
pub fn purge_system_tables(store: &Store, connection: &Connection) -> Result<()> {
    let (newest, schema) = (store.snapshot(connection)?, store.schema(connection)?);
    let oldest = store.locks().oldest_base()?.unwrap_or(newest.id).min(newest.id - SYSTEM_HISTORY);
    for table in schema
        .system_tables
        .iter()
        .filter(|table| oldest > SnapshotId(0) && ["watermark", "producers", "settings"].contains(&&*table.name))
    {
        // Repair replays the log from an old watermark.
        let is_logged = table.name == "watermark" && store.write_path().uses_log();
        let below_lsn = is_logged.then(|| store.log().control()).transpose()?.map(|control| control.trimmed);
        let purge = Purge { table_id: Some(table.id), oldest, below_lsn, at_least: 64, dry_run: false };
        store.lake().purge_inlined(connection, purge)?;
    }
    Ok(())
}
