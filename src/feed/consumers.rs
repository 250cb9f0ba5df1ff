//! Durable cursors over either feed.

use super::entries::{check_not_lost, trimmed};
use super::snapshots::{Snapshots, expired, last_state};
use super::{Entries, Limits};
use crate::data::{Row, Table, row};
use crate::error::{Context, Result, bail, error};
use crate::host::{Bound, Connection, Pool};
use crate::ids::{SnapshotId, TableId};
use crate::sql;
use crate::store::Store;
use crate::time::now_micros;
use lakefront_core::log::Gaps;
use lakefront_core::ports::{Consumer, Consumers, Cursor, Source};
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
    if store.consumers().find(name)?.is_none() {
        let cursor = wanted.after.map_or(head, |after| Cursor::new(*source, after as i64));
        let (name, table, max_lag) = (name.clone(), table.clone(), max_lag.unwrap_or(DEFAULT_MAX_LAG));
        let mut new = Consumer { name, table, cursor, is_cut_off: false, max_lag, lag: Duration::ZERO };
        check_not_ahead(store, connection, cursor)?;
        if is_expired(store, connection, &new)? {
            return Err(match cursor {
                Cursor::Wal(lsn) => trimmed(store, lsn),
                Cursor::Lake(id) => expired(id),
            });
        }
        new.lag = lag(store, connection, cursor)?;
        if store.consumers().add(&new)? {
            return Ok((new, true));
        }
    }
    let old = find(store, name)?;
    if old.cursor.source() != *source || old.table.as_ref().map(|(id, _)| id) != table.as_ref().map(|(id, _)| id) {
        bail!(
            Invalid,
            "consumer {} exists with another source, or a table that is not this one: unsubscribe it, or choose another name",
            sql::literal(name)
        );
    }
    max_lag.map_or(Ok(()), |max_lag| store.consumers().set_max_lag(name, max_lag))?;
    Ok((old, false))
}

/// Returns whether there was such a consumer.
pub fn unsubscribe(store: &Store, name: &str) -> Result<bool> {
    store.check_writable()?;
    let exists = store.consumers().find(name)?.is_some();
    store.consumers().remove(name).map(|()| exists)
}

/// Returns where the consumer stands afterwards. It never moves back, and without a position it stays.
pub fn ack(store: &Store, connection: &Connection, name: &str, position: Option<u64>) -> Result<i64> {
    store.check_writable()?;
    let old = find(store, name)?.cursor;
    let new = position.map(|position| Cursor::new(old.source(), position as i64));
    let Some(new) = new.filter(|new| new.number() > old.number()) else { return Ok(old.number()) };
    check_not_ahead(store, connection, new).context(|| subject(name))?;
    store.consumers().advance(name, new, lag(store, connection, new)?)?;
    Ok(new.number())
}

/// The columns of a poll, and the table that they are of.
pub fn describe(store: &Store, connection: &Connection, name: &str) -> Result<(Bound, Option<Arc<Table>>)> {
    let consumer = find(store, name)?;
    let mut table = None;
    if let Some((id, table_name)) = &consumer.table {
        table = match consumer.cursor {
            Cursor::Lake(after) => last_state(store, connection, *id, after)?,
            Cursor::Wal(_) => {
                store.schema(connection)?.tables.get(id).map(|table| (table.clone(), SnapshotId::default()))
            }
        };
        if table.is_none() {
            let subject = subject(name);
            bail!(
                Invalid,
                "{subject}: its table {table_name} has been dropped or replaced: unsubscribe, and subscribe anew"
            );
        }
    }
    let bound = match consumer.cursor.source() {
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
    let read = match consumer.cursor {
        Cursor::Lake(after) => Snapshots::open(store, pool, table.as_deref(), after, limits)
            .map(|read| (Cursor::Lake(read.skipped_to), Polled::Snapshots(read))),
        Cursor::Wal(after) => Entries::open(store, pool, table, Some(after), limits)
            .map(|read| (Cursor::Wal(read.skipped_to), Polled::Entries(read))),
    };
    let (skipped_to, polled) = read.context(|| subject(name))?;
    // A poll gives no row for what concerns other tables, or when nothing has happened, so the user has nothing to
    // acknowledge. The consumer is moved here instead, or it would seem to lag.
    if !store.is_read_only() && (skipped_to != consumer.cursor || consumer.lag + limits.wait > consumer.max_lag / 100) {
        store.consumers().advance(name, skipped_to, lag(store, &*pool.get()?, skipped_to)?)?;
    }
    Ok(polled)
}

/// `consumer, source, table_name, position, behind, lag, max_lag, expired`.
pub fn list(store: &Store, connection: &Connection) -> Result<Vec<Row>> {
    let consumers = store.consumers().all()?;
    let (lsn, position) = (store.log().end(Gaps::Force)?, store.position(connection)?);
    let describe = |consumer: &Consumer| {
        let name =
            |(id, then): &(TableId, String)| position.schema.tables.get(id).map_or(then.clone(), |now| now.to_string());
        let behind = match consumer.cursor {
            Cursor::Wal(at) => lsn.steps_from(at) as i64,
            Cursor::Lake(at) => position.snapshot.id.steps_from(at).max(0),
        };
        let expired = is_expired(store, connection, consumer)?;
        Ok(row![
            &consumer.name,
            consumer.cursor.source().name(),
            consumer.table.as_ref().map(name),
            Some(consumer.cursor.number()).filter(|_| !consumer.is_cut_off),
            behind,
            if expired { consumer.lag } else { lag(store, connection, consumer.cursor)? },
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
    let found = store.consumers().find(name)?;
    let found =
        found.ok_or_else(|| error!(Invalid, "there is no {}: call lakefront_subscribe first", subject(name)))?;
    if found.is_cut_off {
        bail!(
            Invalid,
            "{} has acknowledged changes that the lake has lost, as in a restore: unsubscribe, and start on the full table again",
            subject(name)
        );
    }
    Ok(found)
}

/// The newest position.
fn head(store: &Store, connection: &Connection, source: Source) -> Result<Cursor> {
    // After a lost connection, this also finds out what the log has lost.
    let newest = store.snapshot(connection)?;
    match source {
        Source::Lake => Ok(Cursor::Lake(newest.id)),
        Source::Wal => store.write_path().check_has_feed().and_then(|()| store.log().end(Gaps::Await)).map(Cursor::Wal),
    }
}

/// The age of the first change after a position.
fn lag(store: &Store, connection: &Connection, cursor: Cursor) -> Result<Duration> {
    let age = match cursor {
        Cursor::Lake(id) => store
            .activity(connection, id + 1, id + 1)?
            .pop()
            .map(|next| Duration::from_micros((now_micros() - next.time).max(0) as u64)),
        Cursor::Wal(lsn) => store.log().first_after(lsn)?.map(|next| next.age),
    };
    Ok(age.unwrap_or_default())
}

fn check_not_ahead(store: &Store, connection: &Connection, cursor: Cursor) -> Result<()> {
    let (position, head) = (cursor.number(), head(store, connection, cursor.source())?.number());
    if let Cursor::Wal(lsn) = cursor {
        check_not_lost(store, lsn)?;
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
    match consumer.cursor {
        _ if consumer.is_cut_off => Ok(true),
        Cursor::Lake(id) => {
            Ok(store.lake().bounds(connection, id, consumer.table.as_ref().map(|(id, _)| *id))?.expired)
        }
        Cursor::Wal(lsn) => Ok(store.log().control()?.trimmed > lsn),
    }
}
