//! The SQL that a live view stands for. It is made anew for each statement, and leaves out the parts that are empty.

use super::{Live, Overlay, Part, Reader};
use crate::error::{Result, bail, error};
use crate::host::Connection;
use crate::ids::TableId;
use crate::store::Store;
use crate::{fault, sql};
use std::sync::Arc;

/// DuckLake's rewrite makes older snapshots read wrongly. None can have committed within this time of a pin, so the check
/// for one is skipped.
const FRESH: std::time::Duration = std::time::Duration::from_millis(10);

impl Live {
    pub fn table_sql(
        &self,
        store: &Store,
        connection: &Connection,
        reader: Reader,
        schema: &str,
        name: &str,
    ) -> Result<String> {
        if let Some(columns) = self.views.being_created(reader, schema, name) {
            return Ok(columns);
        }
        let pin = self.pin(store, connection, reader)?;
        fault::point("live.after_pin")?;
        let table = pin.position.schema.get(schema, name);
        let table = table.ok_or_else(|| {
            error!(Invalid, "the table {schema}.{name} does not exist at the snapshot that this transaction reads")
        })?;
        if pin.made.elapsed() > FRESH
            && store.lake().has_narrowed(
                connection,
                table.id,
                pin.position.snapshot.id,
                store.snapshot(connection)?.id,
            )?
        {
            bail!(Conflict, "this transaction is too old, as DuckLake has rewritten {table} since: start a new one");
        }
        let overlay = self.overlay(store, connection, &pin, table)?;
        let pending = |part: Part| {
            let (lake, Reader { connection, transaction }) = (sql::literal(&store.lake().name), reader);
            format!("__lakefront_pending({lake}, {connection}, {transaction}, {}, {})", table.id, part as u8)
        };
        let doubts = store.doubts(connection, &pin.position, table)?;
        Ok(overlay_sql(
            &doubts.intact_source(store.lake(), table, store.attachment(), pin.position.snapshot.id),
            overlay.as_deref(),
            pending,
        ))
    }

    pub fn pending(
        &self,
        store: &Store,
        connection: &Connection,
        reader: Reader,
        table_id: TableId,
    ) -> Result<Arc<Overlay>> {
        let pin = self.pin(store, connection, reader)?;
        let overlay =
            pin.position.schema.tables.get(&table_id).map(|table| self.overlay(store, connection, &pin, table));
        overlay.transpose()?.flatten().ok_or_else(|| error!(Invalid, "nothing is pending for that table"))
    }

    pub fn position_sql(&self, store: &Store, connection: &Connection, reader: Reader) -> Result<String> {
        let pin = self.pin(store, connection, reader)?;
        let (schema, snapshot) = (&pin.position.schema, pin.position.snapshot.id);
        let lsn = store.write_path().show(pin.end).map_or("NULL".into(), |lsn| lsn.to_string());
        // DuckDB binds a prepared statement anew each time only if it names a table of the lake.
        let any_table = schema.system_tables.first().or(schema.tables.values().next());
        let rebind = any_table.map(|table| {
            format!("WHERE NOT EXISTS (FROM {} WHERE false)", table.at_snapshot(store.attachment(), snapshot))
        });
        Ok(format!("SELECT {lsn}::BIGINT AS lsn, {snapshot}::BIGINT AS snapshot_id {}", rebind.unwrap_or_default()))
    }
}

/// `stored` is a table as `lake_row`, and `pending` gives a part of `overlay` as a table.
pub fn overlay_sql(stored: &str, overlay: Option<&Overlay>, pending: impl Fn(Part) -> String) -> String {
    let Some(overlay @ Overlay { outline, .. }) = overlay else { return format!("FROM {stored}") };
    let join = |kind, part| format!("FROM {stored} {kind} JOIN {} AS pending ON {}", pending(part), outline.same_key());
    let mut branches = vec![match outline.table.key.first() {
        _ if overlay.truncates => format!("FROM {stored} WHERE false"),
        // DuckDB hands a filter on the key to both sides of this join. An anti join would hash every pending key.
        Some(key) => format!("SELECT lake_row.* {} WHERE pending.c{key} IS NULL", join("LEFT", Part::Keys)),
        None => format!("FROM {stored}"),
    }];
    if overlay.len(Part::Rows) > 0 {
        branches.push(format!("FROM {}", pending(Part::Rows)));
    }
    if overlay.len(Part::Patches) > 0 && !overlay.truncates {
        let columns = sql::list((0..outline.table.fields.len()).map(|position| outline.patched_column(position)));
        branches.push(format!("SELECT {columns} {}", join("INNER", Part::Patches)));
    }
    branches.join(" UNION ALL ")
}
