//! Sorts entries into rows for each table, and dead letters.

use super::align::{align, check_same_key};
use super::letters::with_lsns;
use crate::data::{Changes, Entry};
use crate::ducklake::Schema;
use crate::error::{Context, Kind, Result, error};
use crate::host::Connection;
use crate::ids::TableId;
use std::collections::BTreeMap;

pub type Resolved = lakefront_core::entry::Resolved<Changes>;

/// Adds `entries`, which follow those that `resolved` holds. `schema` must be no older than any of them.
pub fn resolve(connection: &Connection, schema: &Schema, entries: &[Entry], resolved: &mut Resolved) -> Result<()> {
    match (align_all(connection, schema, entries), entries) {
        (Ok(aligned), _) => {
            aligned.into_iter().for_each(|part| resolved.tables.entry(part.table.id).or_default().push(part))
        }
        (Err(cause), _) if cause.kind != Kind::Invalid => return Err(cause),
        (Err(cause), [entry]) => resolved.dead.push((entry.clone(), cause)),
        (Err(_), _) => {
            let (first, second) = entries.split_at(entries.len() / 2);
            resolve(connection, schema, first, resolved)?;
            resolve(connection, schema, second, resolved)?;
        }
    }
    Ok(())
}

/// Steps of one layout are joined first, so that a cast is made once for all of them.
fn align_all(connection: &Connection, schema: &Schema, entries: &[Entry]) -> Result<Vec<Changes>> {
    let mut steps: BTreeMap<TableId, Vec<&Changes>> = BTreeMap::new();
    for step in entries.iter().flat_map(|entry| &entry.steps) {
        let table = schema.any_table(step.table.id);
        let table = table.ok_or_else(|| error!(Invalid, "table {} has been dropped or replaced", step.table))?;
        check_same_key(&step.table, table).context(|| format!("table {table}"))?;
        steps.entry(table.id).or_default().push(step);
    }
    let runs = steps.values().flat_map(|steps| steps.chunk_by(|one, next| one.table.layout == next.table.layout));
    runs.map(|run| {
        let table = schema.any_table(run[0].table.id).unwrap_or(&run[0].table);
        align(connection, with_lsns(Changes::concat(run)?)?, table).context(|| format!("table {table}"))
    })
    .collect()
}
