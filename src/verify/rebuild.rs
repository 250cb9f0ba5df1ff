//! Writes a table anew: its last snapshot from before the damage, with the log's entries since then laid over it.

use crate::data::{Changes, Table};
use crate::error::{Kind, Result, bail, error};

use crate::host::Connection;
use crate::lake::books::{self, FLUSH_MESSAGE};
use crate::lake::{Doubts, REPAIR, REWRITE, Touch, Watermark, retry_conflicts};
use crate::live::{Part, overlay};
use crate::pending::{Net, Resolved, fold, resolve};
use crate::store::{Commit, Position, Store};
use crate::wal::{Entry, Hold, Lock};
use crate::{fault, sql, time};

/// `base` is that snapshot. An error says why it cannot be done.
pub(super) fn rebuild(store: &Store, connection: &Connection, table_id: i64, base: i64, dry_run: bool) -> Result<()> {
    let lock = (!dry_run).then(|| store.locks.wait_for(Lock::Commit)).transpose()?;
    let (attachment, mut pauses) = (&store.twin.name, Vec::new());
    let outcome = retry_conflicts(|| {
        let position = &store.position(connection)?;
        let table = position.schema.tables.get(&table_id).filter(|_| !position.schema.books.is_empty());
        let table = table.ok_or_else(|| error!(Invalid, "the WAL has nothing of this table"))?;
        check_history(store, connection, position, table, base)?;
        let net = replay(store, connection, position, table, base)?;
        let stage = |net: &Net| -> Result<Vec<_>> {
            let parts = [Part::Keys, Part::Rows, Part::Patches].into_iter();
            parts.map(|part| Ok(connection.stage(part.of(net)?))).collect()
        };
        let staged = net.as_ref().map(stage).transpose()?.unwrap_or_default();
        let path = table.path(attachment);
        let stored = Doubts::of_all(table).source(table, attachment, base);
        let rows = overlay(&stored, net.as_ref(), |part| staged[part as usize].to_string());
        if dry_run {
            return connection.execute(&format!("SELECT count(COLUMNS(*)) FROM ({rows})"));
        }
        let message = &format!("{REPAIR} {table_id} after snapshot {}", position.snapshot.id);
        store.twin.follow_options(connection, &store.lake)?;
        // Spares of a whole table could be too much for the log. If the reply is lost, the next repair starts over.
        let commit = Commit { attachment, message, position, tables: &[table], lock: lock.as_ref() };
        store.compact(connection, commit, || {
            position.watermark.move_to(connection, attachment, &position.watermark)?;
            let doubts = store.doubts(connection, position, table)?;
            let cells =
                sql::list((0..table.fields.len()).map(|position| doubts.write(position, format!("c{position}"))));
            let names = table.numbered_columns();
            connection.execute(&format!("INSERT INTO {path} SELECT {cells} FROM ({rows}) AS rebuilt({names})"))?;
            // No flush may build on the table while it holds the old rows and the new.
            store.log.prolong(Hold::Pause, time::WAIT_LIMIT).map(|pause| pauses.push(pause))
        })?;
        fault::point("repair.before_retire")?;
        store.lake.retire_rows(connection, table_id, position.snapshot.id, message)
    });
    pauses.into_iter().rev().try_for_each(|pause| store.log.undo(pause))?;
    outcome
}

/// The log explains the table only if nothing but flushes has changed it.
fn check_history(store: &Store, connection: &Connection, position: &Position, table: &Table, base: i64) -> Result<()> {
    let touches = |table_id| store.lake.touches(connection, table_id, base, position.snapshot.id);
    let history = touches(table.id)?;
    if history.len() as i64 != position.snapshot.id - base + 1 {
        bail!(Invalid, "snapshot {base}, the last without the damage, or a later one has expired");
    }
    let is_foreign = |touch: &&Touch| {
        let message = touch.own_message.as_deref().unwrap_or_default();
        touch.snapshot > base
            && touch.changes_table
            && !message.starts_with(FLUSH_MESSAGE)
            && !message.starts_with(REPAIR)
            && message != REWRITE
    };
    if let Some(touch) = history.iter().find(is_foreign) {
        bail!(Invalid, "snapshot {} changed the table, and did not come from the WAL", touch.snapshot);
    }
    for letters in position.schema.books.iter().filter(|table| table.name == "dead_letters") {
        if let Some(touch) = touches(letters.id)?.iter().find(is_foreign) {
            bail!(Invalid, "snapshot {} changed the dead letters, which say what was not applied", touch.snapshot);
        }
    }
    Ok(())
}

/// What the flushes after `base` did to the table.
fn replay(
    store: &Store,
    connection: &Connection,
    position: &Position,
    table: &Table,
    base: i64,
) -> Result<Option<Net>> {
    // Old watermarks are purged once the entries after them are.
    let then = Watermark::read(connection, &store.twin.name, base).map_err(|cause| match cause.kind {
        Kind::Corrupt => {
            error!(Invalid, "the WAL no longer has the entries after snapshot {base}")
        }
        _ => cause,
    })?;
    let (last, until) = (then.of(table.id), position.watermark.of(table.id));
    if last < until && store.log.control()?.trimmed > last {
        bail!(Invalid, "the WAL no longer has the entries after LSN {last}");
    }
    let dead = connection.rows(&format!("SELECT lsn FROM {}", books::table(&store.twin.name, "dead_letters")))?;
    let dead = dead.iter().map(|row| row.get(0)).collect::<Result<std::collections::HashSet<u64>>>()?;
    let (mut resolved, mut bytes) = (Resolved::default(), 0);
    for entries in store.log.pages(last, until) {
        let mut entries = entries?;
        entries.iter_mut().for_each(|entry| entry.steps.retain(|step| step.table.id == table.id));
        entries.retain(|entry: &Entry| !entry.steps.is_empty() && !dead.contains(&entry.lsn));
        bytes += entries.iter().map(|entry| entry.size).sum::<u64>();
        if bytes > store.tuning.max_pending_bytes {
            bail!(Invalid, "the entries to replay exceed max_pending_bytes: open the lake with a higher one");
        }
        resolve(connection, &position.schema, &entries, &mut resolved)?;
    }
    if let Some((entry, cause)) = resolved.dead.first() {
        bail!(Invalid, "WAL entry {} no longer fits the table: {cause}", entry.lsn);
    }
    let parts = resolved.tables.get(&table.id);
    parts.map(|parts| fold(&Changes::concat(parts)?)).transpose()
}
