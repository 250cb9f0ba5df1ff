//! Writes a table anew: its last snapshot from before the damage, with the log's entries since then laid over it.

use crate::data::{Changes, Entry, Table};
use crate::error::{Kind, Result, bail, error};
use crate::ids::{Lsn, SnapshotId, TableId};
use crate::time::retry_conflicts;
use lakefront_core::entry::Step;
use lakefront_core::ports::{Lock, Style};

use crate::ducklake::{Activity, Change, Doubts, REPAIR};
use crate::host::Connection;
use crate::live::{Layer, Overlay, Part, Shown, overlay_sql};
use crate::pending::{Resolved, resolve};
use crate::store::{Commit, Position, Store};
use crate::{fault, sql, system_tables, time};

/// `base` is that snapshot. An error says why it cannot be done.
pub(super) fn rebuild(
    store: &Store,
    connection: &Connection,
    table_id: TableId,
    base: SnapshotId,
    dry_run: bool,
) -> Result<()> {
    let lock = (!dry_run).then(|| store.locks().wait_for(Lock::Commit)).transpose()?;
    let (attachment, mut pauses) = (store.attachment(), Vec::new());
    let outcome = retry_conflicts(|| {
        let position = &store.position(connection)?;
        let table = position.schema.tables.get(&table_id).filter(|_| !position.schema.system_tables.is_empty());
        let table = table.ok_or_else(|| error!(Invalid, "the WAL has nothing of this table"))?;
        check_history(store, connection, position, table, base)?;
        let replayed = replay(store, connection, position, table, base)?;
        let layer = replayed.as_ref().map(|changes| Layer::new(&changes.kept())).transpose()?;
        let truncated = replayed.filter(Changes::truncates).map(|changes| changes.table);
        let stage = |layer: &Layer| Part::ALL.map(|part| connection.stage(layer.part(part, &layer.outline)));
        let staged: Vec<_> = layer.iter().flat_map(stage).collect();
        let path = table.path(attachment);
        let intact = store.lake().intact_snapshot(connection, table_id, base, position.snapshot.id)?;
        let stored = Doubts::of_all(table).source(table, attachment, intact);
        let overlay = layer.and_then(|layer| Overlay::new(vec![Shown::whole(layer)], truncated.as_ref()));
        let rows = overlay_sql(&stored, overlay.as_ref(), |part| staged[part as usize].to_string());
        if dry_run {
            return connection.execute(&format!("SELECT count(COLUMNS(*)) FROM ({rows})"));
        }
        let message = &format!("{REPAIR} {table_id} after snapshot {}", position.snapshot.id);
        // Backups of a whole table could be too much for the log. If the reply is lost, the next repair starts over.
        let (tables, watermark, style) = (&[table_id], Some(&position.watermark), Style::WithoutBackups);
        let commit = Commit { tables, watermark, lock: lock.as_ref(), style, ..Commit::new(position, message) };
        store.commit(connection, commit, |_| {
            let doubts = store.doubts(connection, position, table)?;
            let cells =
                sql::list((0..table.fields.len()).map(|position| doubts.write(position, format!("c{position}"))));
            let names = table.numbered_columns();
            connection.execute(&format!("INSERT INTO {path} SELECT {cells} FROM ({rows}) AS rebuilt({names})"))?;
            // No flush may build on the table while it holds the old rows and the new.
            store.holds().prolong_pause(time::WAIT_LIMIT).map(|pause| pauses.push(pause))
        })?;
        fault::point("repair.before_retire")?;
        store.lake().retire_rows(connection, table_id, position.snapshot.id, message)
    });
    pauses.into_iter().rev().try_for_each(|pause| store.holds().undo(pause))?;
    outcome
}

/// The log explains the table only if nothing but flushes has changed it.
fn check_history(
    store: &Store,
    connection: &Connection,
    position: &Position,
    table: &Table,
    base: SnapshotId,
) -> Result<()> {
    let history = store.activity(connection, base, position.snapshot.id)?;
    if history.len() as i64 != position.snapshot.id.steps_from(base) + 1 {
        bail!(Invalid, "snapshot {base}, the last without the damage, or a later one has expired");
    }
    let is_foreign = |one: &&Activity| !one.is_flush() && !one.our_message.starts_with(REPAIR);
    let foreign_change = |id: TableId| {
        let changes = |one: &&Activity| one.written().any(|written| written == id) || one.has(Change::SCHEMA, id);
        history.iter().skip(1).filter(is_foreign).find(changes).map(|one| one.snapshot.id)
    };
    if let Some(snapshot) = foreign_change(table.id) {
        bail!(Invalid, "snapshot {snapshot} changed the table, and did not come from the WAL");
    }
    if let Some(snapshot) = position.schema.system_table("dead_letters").and_then(|letters| foreign_change(letters.id))
    {
        bail!(Invalid, "snapshot {snapshot} changed the dead letters, which say what was not applied");
    }
    Ok(())
}

/// What the flushes after `base` did to the table.
fn replay(
    store: &Store,
    connection: &Connection,
    position: &Position,
    table: &Table,
    base: SnapshotId,
) -> Result<Option<Changes>> {
    // Old watermarks are purged once the entries after them are.
    let then =
        system_tables::read_watermark(connection, store.attachment(), base).map_err(|cause| match cause.kind {
            Kind::Corrupt => {
                error!(Invalid, "the WAL no longer has the entries after snapshot {base}")
            }
            _ => cause,
        })?;
    let (last, until) = (then.of(table.id), position.watermark.of(table.id));
    if last < until && store.log().control()?.trimmed > last {
        bail!(Invalid, "the WAL no longer has the entries after LSN {last}");
    }
    let dead = connection.rows(&format!(
        "SELECT lsn FROM {} WHERE step >= 0 AND lsn > 0",
        system_tables::table(store.attachment(), "dead_letters")
    ))?;
    let dead = dead.iter().map(|row| row.get(0)).collect::<Result<std::collections::HashSet<Lsn>>>()?;
    let (mut resolved, mut bytes) = (Resolved::default(), 0);
    for entries in store.log().pages(last, until) {
        let mut entries = entries?;
        entries.iter_mut().for_each(|entry| entry.steps.retain(|step| step.table.id == table.id));
        entries.retain(|entry: &Entry| !entry.steps.is_empty() && !dead.contains(&entry.lsn));
        bytes += entries.iter().map(|entry| entry.weight).sum::<u64>();
        if bytes > store.tuning().max_pending_bytes {
            bail!(Invalid, "the entries to replay exceed max_pending_bytes: open the lake with a higher one");
        }
        resolve(connection, &position.schema, &entries, &mut resolved)?;
    }
    if let Some((entry, cause)) = resolved.dead.first() {
        bail!(Invalid, "WAL entry {} no longer fits the table: {cause}", entry.lsn);
    }
    let parts = resolved.tables.get(&table.id);
    parts.map(|parts| Changes::concat(parts)).transpose()
}
