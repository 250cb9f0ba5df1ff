//! Where each table's rows are.

use super::compact::sizes;
use super::plan::SMALL_BYTES;
use crate::data::{Row, row};
use crate::error::Result;
use crate::host::Connection;
use crate::ids::TableId;
use crate::store::Store;
use lakefront_core::log::Gaps;
use lakefront_core::watermark::Watermark;
use std::collections::HashMap;
use std::collections::hash_map::Entry;

/// `schema_name, table_name, key, pending_rows, inlined_rows, file_count, small_file_count, file_bytes`.
pub fn tables(store: &Store, connection: &Connection) -> Result<Vec<Row>> {
    let (lake, position) = (store.lake(), store.position(connection)?);
    let pending = pending_rows(store, &position.watermark)?;
    let mut totals = HashMap::from([(SMALL_BYTES, lake.file_totals(connection, SMALL_BYTES)?)]);
    let mut tables: Vec<_> = position.schema.tables.values().collect();
    tables.sort_by_key(|table| (&table.schema, &table.name));
    let mut rows = Vec::new();
    for table in tables {
        let (small_bytes, _) = sizes(lake, connection, table.id)?;
        let totals = match totals.entry(small_bytes) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => slot.insert(lake.file_totals(connection, small_bytes)?),
        };
        let files = totals.get(&table.id).copied().unwrap_or_default();
        let key = table.is_keyed().then(|| table.key_fields().map(|field| &field.name).collect::<Vec<_>>());
        let (pending, inlined) = (pending.get(&table.id).copied().unwrap_or(0), lake.inlined(connection, table.id)?);
        rows.push(row![
            &table.schema,
            &table.name,
            key,
            pending,
            inlined.live_rows,
            files.count,
            files.small_count,
            files.bytes
        ]);
    }
    Ok(rows)
}

/// By table id.
fn pending_rows(store: &Store, watermark: &Watermark) -> Result<HashMap<TableId, usize>> {
    let (mut rows, end) = (HashMap::new(), store.log().end(Gaps::Force)?);
    for entries in store.log().pages(watermark.floor(), end) {
        for step in
            entries?.iter().flat_map(|entry| entry.steps.iter().filter(|step| entry.lsn > watermark.of(step.table.id)))
        {
            *rows.entry(step.table.id).or_default() += step.len();
        }
    }
    Ok(rows)
}
