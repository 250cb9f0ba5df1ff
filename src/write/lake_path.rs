//! The write path `'lake'`: each call is a DuckLake commit. Callers take turns, or two could add the same key.

use super::check::check;
use super::{Write, Written};
use crate::data::{Batch, Changes};
use crate::error::{Kind, Result};
use crate::fit::{can_inline, inlining_may_alter};
use crate::host::Connection;
use crate::lake::{Catalog, books, retry_conflicts};
use crate::pending::{Net, fold};
use crate::sql;
use crate::store::{Commit, Position, Store};
use crate::wal::{Lock, check_size};
use std::collections::BTreeMap;

pub fn write(store: &Store, connection: &Connection, write: &Write) -> Result<Written> {
    let lock = store.locks.wait_for(Lock::Commit)?;
    if write.sequence.is_some() {
        store.ensure_books(connection)?;
    }
    retry_conflicts(|| {
        let position = &store.position(connection)?;
        let steps = check(connection, &position.schema, write);
        let written = Written::new(position.dated_schema(), steps.as_deref().unwrap_or_default());
        if let Some(sequence) = &write.sequence
            && let Some(stored) = books::producer(connection, &store.twin.name, &sequence.producer)?
            && let Some(refusal) = sequence.refusal(stored, None)
        {
            return written.answered(write, refusal);
        }
        let steps = steps?;
        if steps.is_empty() {
            return Ok(written);
        }
        check_size(steps.iter().flat_map(|step| &step.columns).map(|column| column.size()).sum())?;
        let mut by_table: BTreeMap<i64, Vec<&Changes>> = BTreeMap::new();
        steps.iter().for_each(|step| by_table.entry(step.table.id).or_default().push(step));
        let nets = by_table.values().map(|steps| fold(&Changes::concat(steps)?)).collect::<Result<Vec<_>>>()?;
        let tables: &Vec<_> = &nets.iter().map(|net| net.table.as_ref()).collect();
        let inlines = nets
            .iter()
            .try_fold(true, |all, net| -> Result<bool> { Ok(all && inlines(store, connection, position, net)?) })?;
        let attachment = if inlines { &store.lake.name } else { &store.twin.name };
        if !inlines {
            store.twin.follow_options(connection, &store.lake)?;
        }
        // A lock in Postgres can be lost while its holder lives, so what relies on it is fenced as well.
        let is_fenced = matches!(store.lake.catalog, Catalog::Postgres(_))
            && (write.sequence.is_some() || tables.iter().any(|table| table.is_keyed()));
        store.commit(connection, Commit { attachment, message: "write", position, tables, lock: Some(&lock) }, || {
            if is_fenced {
                position.watermark.move_to(connection, attachment, &position.watermark)?;
            }
            if let Some(sequence) = &write.sequence {
                books::set_producer(connection, attachment, &sequence.producer, Some(sequence.last))?;
            }
            nets.iter().try_for_each(|net| net.apply_to_lake(store, connection, attachment, position))?;
            Ok(written)
        })
    })
}

/// Whether the rows that `net` writes would read back if DuckLake inlined them. If not, they go into Parquet.
fn inlines(store: &Store, connection: &Connection, position: &Position, net: &Net) -> Result<bool> {
    let (fields, is_duckdb) = (&net.table.fields, matches!(store.lake.catalog, Catalog::DuckDb(_)));
    let are_fit = |batch: &Batch| batch.columns.iter().all(|column| can_inline(column, is_duckdb));
    if fields.iter().any(|field| field.ty.is_nested()) || !are_fit(&net.rows) || !are_fit(&net.patches) {
        return Ok(false);
    }
    // An update writes the cells that it leaves alone again.
    let is_at_risk =
        |position: &usize| inlining_may_alter(&fields[*position].ty, is_duckdb) && !net.table.key.contains(position);
    let cells = sql::list((0..fields.len()).filter(is_at_risk).map(|position| net.patched_column(position)));
    if net.patches.len() == 0 || cells.is_empty() {
        return Ok(true);
    }
    let stored =
        store.doubts(connection, position, &net.table)?.source(&net.table, &store.twin.name, position.snapshot.id);
    let patches = connection.stage(net.patches.clone());
    let query = format!("SELECT {cells} FROM {stored} JOIN {patches} AS pending ON {}", net.same_key());
    match connection.query(&query) {
        // The table has changed meanwhile, which the commit will find out too.
        Err(cause) if cause.kind == Kind::Invalid => Ok(false),
        patched => Ok(are_fit(&patched?)),
    }
}
