//! Expires snapshots that nobody needs, and purges the inlined rows that only they could see.

use super::{Done, Run, WORKING};
use crate::data::Batch;
use crate::error::{Result, bail};
use crate::host::Connection;
use crate::lake::{Expiry, Lake, Purge};
use crate::store::{Store, visit};
use crate::time::{micros, now_micros};
use crate::wal::{Locks, Log, Source};

/// How many snapshots one transaction expires.
const BATCH: usize = 5_000;
/// For how many snapshots the books keep their old rows, whatever the retention. A position is read just after its snapshot.
const BOOKS_HISTORY: i64 = 256;

pub(super) fn step(run: &Run) -> Result<Done> {
    let Run { store, connection, options, .. } = *run;
    if store.lake.is_working_catalog() {
        return Ok(Done::skipped(WORKING));
    }
    let Some(retention) = options.retention.or(store.settings(connection)?.retention) else {
        return Ok(Done::skipped("the lake has no retention, so every snapshot is kept"));
    };
    let mut ids = store.lake.expirable(connection, &Expiry::OlderThan(now_micros() - micros(retention)))?;
    let notes = keep_needed(&mut ids, &store.log, &store.locks)?;
    for batch in ids.chunks(BATCH).filter(|_| !options.dry_run) {
        store.lake.expire(connection, batch, false)?;
        run.breathe()?;
    }
    Ok(Done { count: ids.len() as u64, bytes: 0, notes })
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
    if !dry_run && (lake.read_only || store.is_some_and(|store| store.read_only)) {
        bail!(Invalid, "it is read-only: open or attach it for writing");
    }
    lake.check_format(connection)?;
    let mut ids = lake.expirable(connection, expiry)?;
    if let Some(store) = store {
        keep_needed(&mut ids, &store.log, &store.locks)?;
    } else if let Some((log, locks)) = visit(connection, lake)? {
        keep_needed(&mut ids, &log, &locks)?;
    }
    ids.chunks(BATCH).map(|batch| lake.expire(connection, batch, dry_run)).collect()
}

/// Takes out the snapshots that are needed, and says for whom. They were listed first: whoever comes later rests on a
/// newer one.
fn keep_needed(ids: &mut Vec<i64>, log: &Log, locks: &Locks) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    for (oldest, who) in [(log.oldest_position(Source::Lake)?, "a consumer"), (locks.oldest_base()?, "an open commit")]
    {
        let listed = ids.len();
        ids.retain(|id| oldest.is_none_or(|oldest| *id < oldest));
        notes.extend((ids.len() < listed).then(|| format!("{} spared for {who}", listed - ids.len())));
    }
    Ok(notes)
}

pub(super) fn purge_step(run: &Run) -> Result<Done> {
    let Run { store, connection, options, .. } = *run;
    let (oldest, _) = store.lake.bounds(connection, None)?.range.unwrap_or_default();
    let (schema, mut done) = (store.schema(connection)?, Done::default());
    for table_id in store.lake.tables_with_stores(connection)? {
        let purge = Purge { table_id: Some(table_id), oldest, below_lsn: None, at_least: 1, dry_run: options.dry_run };
        let outcome = store.lake.purge_inlined(connection, purge).map(|count| done.count += count);
        let name = schema.tables.get(&table_id).map_or(format!("table {table_id}"), ToString::to_string);
        done.note_failure(&name, outcome)?;
    }
    Ok(done)
}

/// Each flush leaves a dead watermark behind, and a dead setting while a table is held back, and each write on the path `'lake'` may leave a dead producer.
pub fn purge_books(store: &Store, connection: &Connection) -> Result<()> {
    let (newest, schema) = (store.snapshot(connection)?, store.schema(connection)?);
    let oldest = store.locks.oldest_base()?.unwrap_or(i64::MAX).min(newest.id - BOOKS_HISTORY);
    for table in
        schema.books.iter().filter(|table| oldest > 0 && ["watermark", "producers", "settings"].contains(&&*table.name))
    {
        // Repair replays the log from an old watermark.
        let is_logged = table.name == "watermark" && store.has_wal();
        let below_lsn = is_logged.then(|| store.log.control()).transpose()?.map(|control| control.trimmed);
        let purge = Purge { table_id: Some(table.id), oldest, below_lsn, at_least: 64, dry_run: false };
        store.lake.purge_inlined(connection, purge)?;
    }
    Ok(())
}
