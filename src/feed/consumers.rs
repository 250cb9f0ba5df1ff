//! Durable cursors over either feed.

use super::entries::{check_has_wal, check_not_lost, trimmed};
use super::snapshots::{Snapshots, expired, last_state};
use super::{Entries, Limits};
use crate::data::{Row, Table, row};
use crate::error::{Context, Result, bail, error};
use crate::host::{Bound, Connection, Pool};
use crate::sql;
use crate::store::Store;
use crate::time::now_micros;
use crate::wal::{Consumer, Source};
use std::sync::Arc;
use std::time::Duration;

const DEFAULT_MAX_LAG: Duration = Duration::from_secs(7 * 24 * 3600);
const MAX_NAME_BYTES: usize = 255;

pub struct Subscription {
    pub name: String,
    pub table: Option<String>,
    pub source: Source,
    pub after: Option<u64>,
    pub max_lag: Option<Duration>,
}

/// One poll's rows.
pub enum Polled {
    Entries(Entries),
    Snapshots(Snapshots),
}

/// Also returns whether the consumer is new. One that exists keeps its position, so a program can subscribe at each start.
pub fn subscribe(store: &Store, connection: &Connection, wanted: &Subscription) -> Result<(Consumer, bool)> {
    let Subscription { name, source, max_lag, .. } = wanted;
    store.check_writable()?;
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains('\0') {
        bail!(Invalid, "a consumer's name has 1 to {MAX_NAME_BYTES} bytes, and no NUL");
    }
    let head = head(store, connection, *source)?;
    let schema = store.schema(connection)?;
    let table = wanted.table.as_ref().map(|table| schema.find(table)).transpose()?;
    let table = table.map(|table| (table.id, table.to_string()));
    if store.log.consumer(name)?.is_none() {
        let position = wanted.after.map_or(head, |after| after as i64);
        let max_lag = max_lag.unwrap_or(DEFAULT_MAX_LAG);
        let mut new = Consumer {
            name: name.clone(),
            source: *source,
            table: table.clone(),
            position,
            max_lag,
            lag: Duration::ZERO,
        };
        check_not_ahead(store, connection, *source, position)?;
        if is_expired(store, connection, &new)? {
            return Err(if *source == Source::Wal { trimmed(store, position as u64) } else { expired(position) });
        }
        new.lag = lag(store, connection, *source, position)?;
        if store.log.add_consumer(&new)? {
            return Ok((new, true));
        }
    }
    let old = find(store, name)?;
    if old.source != *source || old.table.as_ref().map(|(id, _)| id) != table.as_ref().map(|(id, _)| id) {
        bail!(
            Invalid,
            "consumer {} exists with another source, or a table that is not this one: unsubscribe it, or choose another name",
            sql::literal(name)
        );
    }
    max_lag.map_or(Ok(()), |max_lag| store.log.set_max_lag(name, max_lag))?;
    Ok((old, false))
}

/// Returns whether there was such a consumer.
pub fn unsubscribe(store: &Store, name: &str) -> Result<bool> {
    store.check_writable()?;
    let exists = store.log.consumer(name)?.is_some();
    store.log.remove_consumer(name).map(|()| exists)
}

/// Returns where the consumer stands afterwards. It never moves back, and without a position it stays.
pub fn ack(store: &Store, connection: &Connection, name: &str, position: Option<u64>) -> Result<i64> {
    store.check_writable()?;
    let consumer = find(store, name)?;
    let Some(position) = position.map(|position| position as i64).filter(|position| *position > consumer.position)
    else {
        return Ok(consumer.position);
    };
    check_not_ahead(store, connection, consumer.source, position).context(|| subject(name))?;
    store.log.move_consumer(name, position, lag(store, connection, consumer.source, position)?)?;
    Ok(position)
}

/// The columns of a poll, and the table that they are of.
pub fn describe(store: &Store, connection: &Connection, name: &str) -> Result<(Bound, Option<Arc<Table>>)> {
    let consumer = find(store, name)?;
    let mut table = None;
    if let Some((id, table_name)) = &consumer.table {
        table = match consumer.source {
            Source::Lake => last_state(store, connection, *id, consumer.position)?,
            Source::Wal => store.schema(connection)?.tables.get(id).map(|table| (table.clone(), 0)),
        };
        if table.is_none() {
            let subject = subject(name);
            bail!(
                Invalid,
                "{subject}: its table {table_name} has been dropped or replaced: unsubscribe, and subscribe anew"
            );
        }
    }
    let bound = match consumer.source {
        Source::Lake => Snapshots::describe(store, connection, table.clone()),
        Source::Wal => Entries::describe(store, table.as_ref().map(|(table, _)| table.as_ref())),
    };
    Ok((bound?, table.map(|(table, _)| table)))
}

/// `table` is what [`describe`] gave.
pub fn poll(store: &Store, pool: &Arc<Pool>, name: &str, table: Option<Arc<Table>>, limits: Limits) -> Result<Polled> {
    let consumer = find(store, name)?;
    if consumer.table.as_ref().map(|(id, _)| *id) != table.as_ref().map(|table| table.id) {
        bail!(Conflict, "{} has been replaced since this statement was prepared: run it anew", subject(name));
    }
    let after = consumer.position;
    let read = match consumer.source {
        Source::Lake => Snapshots::open(store, pool, table.as_deref(), after, limits)
            .map(|read| (read.skipped_to, Polled::Snapshots(read))),
        Source::Wal => Entries::open(store, pool, table, Some(after as u64), limits)
            .map(|read| (read.skipped_to as i64, Polled::Entries(read))),
    };
    let (skipped_to, polled) = read.context(|| subject(name))?;
    // There is no row by which to acknowledge what concerns other tables, or that nothing has happened.
    if !store.read_only && (skipped_to > after || consumer.lag + limits.wait > consumer.max_lag / 100) {
        store.log.move_consumer(name, skipped_to, lag(store, &*pool.get()?, consumer.source, skipped_to)?)?;
    }
    Ok(polled)
}

/// `consumer, source, table_name, position, behind, lag, max_lag, expired`.
pub fn list(store: &Store, connection: &Connection) -> Result<Vec<Row>> {
    let consumers = store.log.consumers()?;
    let (lsn, position) = (store.log.end()?, store.position(connection)?);
    let describe = |consumer: &Consumer| {
        let name =
            |(id, then): &(i64, String)| position.schema.tables.get(id).map_or(then.clone(), |now| now.to_string());
        let head = if consumer.source == Source::Wal { lsn as i64 } else { position.snapshot.id };
        let expired = is_expired(store, connection, consumer)?;
        Ok(row![
            &consumer.name,
            consumer.source.name(),
            consumer.table.as_ref().map(name),
            Some(consumer.position).filter(|_| !consumer.is_cut_off()),
            (head - consumer.position).max(0),
            if expired { consumer.lag } else { lag(store, connection, consumer.source, consumer.position)? },
            consumer.max_lag,
            expired,
        ])
    };
    consumers.iter().map(describe).collect()
}

fn subject(name: &str) -> String {
    format!("consumer {}", sql::literal(name))
}

fn find(store: &Store, name: &str) -> Result<Consumer> {
    let found = store.log.consumer(name)?;
    let found =
        found.ok_or_else(|| error!(Invalid, "there is no {}: call lakefront_subscribe first", subject(name)))?;
    if found.is_cut_off() {
        bail!(
            Invalid,
            "{} has acknowledged changes that the lake has lost, as in a restore: unsubscribe, and start on the full table again",
            subject(name)
        );
    }
    Ok(found)
}

/// The newest position.
fn head(store: &Store, connection: &Connection, source: Source) -> Result<i64> {
    // After a lost connection, this also finds out what the log has lost.
    let newest = store.snapshot(connection)?;
    match source {
        Source::Lake => Ok(newest.id),
        Source::Wal => check_has_wal(store).and_then(|()| store.log.end_patiently()).map(|end| end as i64),
    }
}

/// The age of the first change after a position.
fn lag(store: &Store, connection: &Connection, source: Source, position: i64) -> Result<Duration> {
    let age = match source {
        Source::Lake => {
            store.activity(connection, position + 1, position + 1)?.pop().map(|next| now_micros() - next.time)
        }
        Source::Wal => store.log.first_after(position as u64)?.map(|(_, age)| age),
    };
    Ok(Duration::from_micros(age.unwrap_or_default().max(0) as u64))
}

fn check_not_ahead(store: &Store, connection: &Connection, source: Source, position: i64) -> Result<()> {
    let head = head(store, connection, source)?;
    if source == Source::Wal {
        check_not_lost(store, position as u64)?;
    }
    if position > head {
        bail!(
            Invalid,
            "position {position} lies ahead of the newest, {head}: give a snapshot_id for the source 'lake', and an lsn for 'wal'"
        );
    }
    Ok(())
}

fn is_expired(store: &Store, connection: &Connection, consumer: &Consumer) -> Result<bool> {
    match consumer.source {
        _ if consumer.is_cut_off() => Ok(true),
        Source::Lake => Ok(store.lake.bounds(connection, Some(consumer.position))?.expired
            || store.lake.was_repaired(connection, consumer.table.as_ref().map(|(id, _)| *id), consumer.position)?),
        Source::Wal => Ok(store.log.control()?.trimmed as i64 > consumer.position),
    }
}
