//! The write path `'lake'`: each call is a DuckLake commit. Callers take turns, or two could add the same key.

use super::{Submission, WritePath, Written};
use crate::coerce::{can_inline, inlining_may_alter};
use crate::data::{Batch, Changes};
use crate::ducklake::Catalog;
use crate::error::{Kind, Result, bail};
use crate::host::{Connection, Pool};
use crate::ids::{Lsn, TableId};
use crate::log::check_size;
use crate::pending::{self, Net};
use crate::store::{Checked, Commit, Moment, Position, Store};
use crate::system_tables::PathKind;
use crate::time::retry_conflicts;
use crate::{sql, system_tables};
use lakefront_core::admission::{Answer, IdempotencyKey, Identity, Progress};
use lakefront_core::ports::{Lock, Style};
use std::collections::BTreeMap;
use std::sync::Arc;

pub struct Direct;

impl WritePath for Direct {
    fn kind(&self) -> PathKind {
        PathKind::Lake
    }

    fn write(&self, store: &Store, pool: &Arc<Pool>, submission: Submission) -> Result<Written> {
        store.check_writable()?;
        write(store, &*pool.get()?, submission)
    }

    fn producers(&self, store: &Store, connection: &Connection) -> Result<Vec<(String, Progress)>> {
        if !store.has_system_tables(connection)? {
            return Ok(Vec::new());
        }
        system_tables::producers(connection, store.attachment())
    }

    fn forget_producer(&self, store: &Store, connection: &Connection, name: &str) -> Result<()> {
        let forget = |attachment: &str| system_tables::set_producer(connection, attachment, name, None);
        store.change_system_tables(connection, "reset a producer", forget)
    }

    fn show(&self, _: Lsn) -> Option<Lsn> {
        None
    }

    fn check_has_feed(&self) -> Result<()> {
        bail!(Invalid, "its write_path is 'lake', so it has no WAL feed: use lakefront_table_changes or source 'lake'")
    }

    fn uses_log(&self) -> bool {
        false
    }
}

fn write(store: &Store, connection: &Connection, submission: Submission) -> Result<Written> {
    let Submission { identity: identity @ Identity { sequence, key }, check, load, .. } = submission;
    let lock = store.locks().wait_for(Lock::Commit)?;
    if identity.is_given() {
        store.ensure_system_tables(connection)?;
    }
    retry_conflicts(|| {
        let position = &store.position(connection)?;
        let checked = check(connection, &position.schema);
        let written = Written::new(position.dated_schema(), checked.as_ref().map_or(&[][..], |checked| &checked.steps));
        if key.as_ref().map_or(Ok(false), |key| is_repeat(store, connection, key))? {
            return written.answered(Answer::Duplicate(None), None);
        }
        if let Some(sequence) = sequence
            && let Some(stored) = system_tables::producer(connection, store.attachment(), &sequence.producer)?
            && let Some(refusal) = sequence.refusal(Progress { sequence: stored, lsn: None })
        {
            return written.answered(refusal, Some(sequence));
        }
        let Checked { mut steps, rule } = checked?;
        if let Some(rule) = &rule {
            let now = &Moment { position: position.clone(), end: position.watermark.lsn, stamp: None };
            store.session(connection).move_cache(now);
            steps = rule.decide(store.session(connection).read_at(now, rule.reads(), load)?.rows)?;
        }
        if steps.is_empty() && key.is_none() && (rule.is_none() || sequence.is_none()) {
            return Ok(written);
        }
        let bytes = steps.iter().flat_map(|step| &step.columns).map(|column| column.size()).sum();
        check_size(bytes)?;
        let mut by_table: BTreeMap<TableId, Vec<&Changes>> = BTreeMap::new();
        let letters = steps.pop_if(|step| step.table.is_system());
        steps.iter().for_each(|step| by_table.entry(step.table.id).or_default().push(step));
        let nets = by_table.values().map(|steps| Net::of(&Changes::concat(steps)?)).collect::<Result<Vec<_>>>()?;
        let tables: &Vec<_> = &by_table.into_keys().collect();
        let inlines = nets
            .iter()
            .try_fold(true, |all, net| -> Result<bool> { Ok(all && inlines(store, connection, position, net)?) })?;
        let style = if inlines { Style::Inlining } else { Style::Files };
        // A lock in Postgres can be lost while its holder lives. So a write that relies on it also rewrites the watermark,
        // which two commits cannot both do.
        let relies_on_lock = identity.is_given() || rule.is_some() || nets.iter().any(|net| net.table().is_keyed());
        let watermark = Some(&position.watermark).filter(|_| relies_on_lock && store.postgres.is_some());
        let commit = Commit { tables, watermark, lock: Some(&lock), style, ..Commit::new(position, "write") };
        store.commit_rows(connection, commit, &nets, |attachment| {
            if let Some(sequence) = sequence {
                system_tables::set_producer(connection, attachment, &sequence.producer, Some(sequence.last))?;
            }
            key.iter().try_for_each(|key| system_tables::set_last_idempotency_key(connection, attachment, key))?;
            if let Some(Changes { table, columns, .. }) = letters {
                let names = table.fields.iter().map(|field| field.name.clone()).collect();
                system_tables::add_dead_letters(connection, attachment, Batch { names, columns })?;
            }
            for net in &nets {
                pending::apply(connection, attachment, net, &*store.doubts(connection, position, net.table())?)?;
            }
            Ok(Written { bytes: bytes as u64, ..written })
        })
    })
}

/// A key must commit with its rows, and the lake would be slow to search many. So the lake has only the last, and the
/// next write that has a key first copies that one to the log's store.
fn is_repeat(store: &Store, connection: &Connection, key: &IdempotencyKey) -> Result<bool> {
    match system_tables::last_idempotency_key(connection, store.attachment())? {
        Some(last) if last.name == key.name => Ok(true),
        last => store.log().exchange_keys(last, Some(&key.name)),
    }
}

/// Whether the rows that `net` writes would read back if DuckLake inlined them. If not, they go into Parquet.
fn inlines(store: &Store, connection: &Connection, position: &Position, net: &Net) -> Result<bool> {
    let (fields, is_duckdb) = (&net.table().fields, matches!(store.lake().catalog, Catalog::DuckDb(_)));
    let are_fit = |batch: &Batch| batch.columns.iter().all(|column| can_inline(column, is_duckdb));
    if fields.iter().any(|field| field.ty.is_nested()) || !are_fit(&net.rows) || !are_fit(&net.patches) {
        return Ok(false);
    }
    // An update writes the cells that it leaves alone again.
    let is_at_risk =
        |position: &usize| inlining_may_alter(&fields[*position].ty, is_duckdb) && !net.table().key.contains(position);
    let cells = sql::list((0..fields.len()).filter(is_at_risk).map(|position| net.outline.patched_column(position)));
    if net.patches.len() == 0 || cells.is_empty() {
        return Ok(true);
    }
    let stored =
        store.doubts(connection, position, net.table())?.source(net.table(), store.attachment(), position.snapshot.id);
    let patches = connection.stage(net.patches.clone());
    let query = format!("SELECT {cells} FROM {stored} JOIN {patches} AS pending ON {}", net.outline.same_key());
    match connection.query(&query) {
        // The table has changed meanwhile, which the commit will find out too.
        Err(cause) if cause.kind == Kind::Invalid => Ok(false),
        patched => Ok(are_fit(&patched?)),
    }
}
