//! Moves inlined rows and deletes to Parquet, a table at a time. lakefront's own tables stay inlined.

use super::{Done, Run, first_line};
use crate::coerce::check_faithful;
use crate::data::{Field, Row, Table, Type, row};
use crate::ducklake::compaction::can_rewrite;
use crate::ducklake::{FLUSH_INLINED, Lake, LakeFiles, Plan, Schema, flush_inlined, keeping_rows, unrivalled};
use crate::error::{Context, Error, Kind, Result, bail};
use crate::host::Connection;
use crate::store::{Commit, Store};
use crate::time::{SystemClock, retry_conflicts};
use lakefront_core::commit::commit_unopened;
use lakefront_core::flush::Scope;
use lakefront_core::ports::{DataFiles, Lock};
use lakefront_core::recovery::new_owner;

pub(super) fn step(run: &Run) -> Result<Done> {
    let Run { store, connection, .. } = *run;
    let mut done = Done::default();
    for table in store.schema(connection)?.tables.values() {
        let outcome = take_turn(run, table, &mut done);
        done.note_failure(table, outcome)?;
    }
    if !run.options.dry_run {
        store.lake().retire_empty_stores(connection)?;
    }
    Ok(done)
}

fn take_turn(run: &Run, table: &Table, done: &mut Done) -> Result<()> {
    let Run { store, connection, .. } = *run;
    let inlined = store.lake().inlined(connection, table.id)?;
    if run.options.dry_run || inlined.is_empty() {
        done.count += inlined.rows;
        return Ok(());
    }
    if let Some(obstacle) = obstacle(connection, store.lake(), table)? {
        done.notes.push(obstacle);
        return Ok(());
    }
    match flush_or_rewrite(connection, store.lake(), Some(store), table, &mut done.notes) {
        Err(cause) if cause.kind == Kind::Conflict => {
            done.notes.push(format!("{table} left for next time: other writers kept committing first"));
        }
        rows => done.count += rows?,
    }
    run.let_others_work()
}

/// `schema_name, table_name, rows_flushed` for each table that had inlined rows. `store` is the lake's, if it is open.
pub fn flush_inlined_data(
    connection: &Connection,
    lake: &Lake,
    store: Option<&Store>,
    schema_name: Option<&str>,
    table_name: Option<&str>,
) -> Result<Vec<Row>> {
    if lake.read_only || store.is_some_and(|store| store.is_read_only()) {
        bail!(Invalid, "it is read-only: open or attach it for writing");
    }
    lake.check_format(connection)?;
    let schema = Schema::newest(connection, lake)?;
    let tables = match (table_name, schema_name) {
        (Some(name), _) => vec![schema.find(name)?],
        (None, Some(name)) if !schema.has_schema(name) => bail!(Invalid, "there is no schema {name}"),
        _ => schema
            .tables
            .values()
            .filter(|table| schema_name.is_none_or(|name| table.schema.eq_ignore_ascii_case(name)))
            .collect(),
    };
    let flushed = store.map(|store| store.session(connection).flush(Scope::All)).transpose()?;
    let flushed = flushed.filter(|flushed| tables.iter().any(|table| flushed.waiting.contains(&table.id)));
    let mut obstacles: Vec<_> =
        flushed.and_then(|flushed| flushed.trouble()).into_iter().map(|cause| cause.message).collect();
    let mut rows = Vec::new();
    for table in tables {
        if lake.inlined(connection, table.id)?.is_empty() {
            continue;
        }
        if let Some(obstacle) = obstacle(connection, lake, table)? {
            obstacles.push(obstacle);
        } else {
            match flush_or_rewrite(connection, lake, store, table, &mut Vec::new()) {
                Err(cause) if is_of_table(&cause) => {
                    obstacles.push(format!("{table} stays inlined: {}", first_line(&cause)))
                }
                flushed => {
                    let flushed = flushed.context(|| format!("table {table}"))?;
                    rows.extend((flushed > 0).then(|| row![&table.schema, &table.name, flushed]));
                }
            }
        }
    }
    lake.retire_empty_stores(connection)?;
    if !obstacles.is_empty() {
        bail!(Invalid, "{}. Any other tables are flushed", obstacles.join("; "));
    }
    Ok(rows)
}

/// Why a table's rows must stay inlined. Plain SQL can inline values that would not survive the flush.
fn obstacle(connection: &Connection, lake: &Lake, table: &Table) -> Result<Option<String>> {
    if lake.has_unreadable_inlined(connection, table)? {
        return Ok(Some(format!(
            "{table} stays inlined: DuckLake cannot read a nested value that plain SQL inlined in it"
        )));
    }
    for (position, field) in table.fields.iter().enumerate().filter(|(_, field)| is_lossy(field)) {
        if let Err(bad) = lake.inlined_column(connection, table, position)?.columns.iter().try_for_each(check_faithful)
        {
            return Ok(Some(format!("{table} stays inlined: column {}: {}", field.name, bad.cause)));
        }
    }
    Ok(None)
}

/// Whether Parquet holds only some of a column's values.
fn is_lossy(field: &Field) -> bool {
    matches!(field.ty, Type::HugeInt | Type::UHugeInt | Type::Interval | Type::TimeTz)
        || field.children.iter().any(is_lossy)
}

/// Where DuckLake's flush fails, the live rows are written anew.
fn flush_or_rewrite(
    connection: &Connection,
    lake: &Lake,
    store: Option<&Store>,
    table: &Table,
    notes: &mut Vec<String>,
) -> Result<u64> {
    match flush_table(connection, lake, store, table, false) {
        Err(cause)
            if is_of_table(&cause)
                && store.is_some()
                && can_rewrite(table)
                && lake.may_compact(connection, table.id)? =>
        {
            notes
                .push(format!("DuckLake cannot flush {table}, so its live rows are rewritten: {}", first_line(&cause)));
            flush_table(connection, lake, store, table, true)
        }
        outcome => outcome,
    }
}

/// Whether the same would fail again, as opposed to an outage or a rival.
fn is_of_table(cause: &Error) -> bool {
    matches!(cause.kind, Kind::Invalid | Kind::Corrupt | Kind::Internal)
}

fn flush_table(
    connection: &Connection,
    lake: &Lake,
    store: Option<&Store>,
    table: &Table,
    has_failed: bool,
) -> Result<u64> {
    let attempt = || {
        let lock = store.map(|store| store.locks().wait_for(Lock::Commit)).transpose()?;
        store.map_or(Ok(()), super::check_not_paused)?;
        let inlined = lake.inlined(connection, table.id)?;
        let may_misplace = lake.flush_may_misplace(connection, table.id, inlined)?;
        let may_crash = inlined.rows > 0 && lake.flush_may_crash(connection, table)?;
        if let Some(store) = store.filter(|_| (has_failed || may_misplace || may_crash) && can_rewrite(table)) {
            let position = &store.position(connection)?;
            let table = position.schema.tables.get(&table.id).filter(|_| inlined.live_rows > 0);
            return table.map_or(Ok(0), |table| store.rewrite_inlined(connection, position, table, lock.as_ref()));
        }
        if may_crash {
            bail!(Invalid, "DuckLake's flush can crash on a bucket of this type: open the lake with lakefront_open");
        }
        lake.prepare_inlined_flush(connection, table.id)?;
        let flush = |attachment: &str, table: &Table| {
            let flush = || flush_inlined(connection, attachment, table);
            if may_misplace { keeping_rows(connection, attachment, table, flush) } else { flush() }
        };
        let commit = || match store {
            Some(store) => {
                let position = &store.position(connection)?;
                let Some(table) = position.schema.tables.get(&table.id) else { return Ok(0) };
                let commit =
                    Commit { tables: &[table.id], lock: lock.as_ref(), ..Commit::new(position, FLUSH_INLINED) };
                store.commit(connection, commit, |attachment| flush(attachment, table))
            }
            None => flush_unopened(connection, lake, table, || flush(&lake.name, table)),
        };
        // If DuckLake repeats this commit, the inlined deletes stay beside their copies, and deleted rows come back.
        if inlined.deletes.is_some() { unrivalled(connection, commit) } else { commit() }
    };
    retry_conflicts(attempt)
}

fn flush_unopened(
    connection: &Connection,
    lake: &Lake,
    table: &Table,
    flush: impl FnOnce() -> Result<u64>,
) -> Result<u64> {
    let snapshot = lake.snapshot(connection)?;
    let schema = &Schema::load(connection, lake, &lake.name, snapshot)?;
    let Some(table) = schema.tables.get(&table.id) else { return Ok(0) };
    let partitions = &Default::default();
    let plan =
        Plan { internal: None, message: FLUSH_INLINED, snapshot, schema, tables: &[table], unsorted: &[], partitions };
    let (files, owner) = (LakeFiles(lake, connection), &new_owner(&SystemClock));
    let outcome = lake.transact(connection, &plan, |transaction| {
        let rows = flush()?;
        commit_unopened(transaction, &files, owner).map(|()| rows)
    });
    if !outcome.as_ref().is_err_and(|cause| cause.kind == Kind::Unknown) {
        // Backups that stay are only a waste of room.
        let _ = files.discard_backups(owner);
    }
    outcome
}
