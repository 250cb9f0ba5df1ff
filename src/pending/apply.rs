//! Writes a net effect into a table, in the caller's transaction.

use super::Net;
use crate::data::Batch;
use crate::ducklake::Doubts;
use crate::error::{Context, Result};
use crate::host::Connection;
use crate::sql;
use std::collections::BTreeSet;

/// `catalog` is the attached database that holds the table. A native table has no doubts.
pub fn apply(connection: &Connection, catalog: &str, net: &Net, doubts: &Doubts) -> Result<()> {
    let (outline, table) = (&net.outline, net.table());
    let (path, same_key) = (table.path(catalog), outline.same_key_despite(doubts));
    let run = |part: &Batch, statement: &dyn Fn(String) -> String| match part.len() {
        0 => Ok(0),
        _ => {
            let staged = connection.stage(part.clone());
            connection.value::<u64>(&statement(format!("{staged} AS pending"))).context(|| format!("table {table}"))
        }
    };
    let positions = 0..table.fields.len();
    let assign = |position: usize, value: String| {
        format!("{} = {}", sql::identifier(&table.fields[position].name), doubts.write(position, value))
    };
    let update = |pending, changed: &BTreeSet<usize>, value: &dyn Fn(usize) -> String| {
        let set =
            positions.clone().filter(|position| changed.contains(position) || doubts.fragile().contains(position));
        let cells = sql::list(set.map(|position| assign(position, value(position))));
        format!("UPDATE {path} AS lake_row SET {cells} FROM {pending} WHERE {same_key}")
    };
    let delete = |pending| format!("DELETE FROM {path} AS lake_row USING {pending} WHERE {same_key}");
    let insert = |pending| {
        let cells = sql::list(positions.clone().map(|position| doubts.write(position, format!("pending.c{position}"))));
        format!("INSERT INTO {path} SELECT {cells} FROM {pending}")
    };
    if net.truncates {
        connection.execute(&format!("DELETE FROM {path}")).context(|| format!("table {table}"))?;
    }
    run(&net.deletes, &delete)?;
    run(&net.patches, &|pending| update(pending, &outline.patched, &|position| outline.patched_column(position)))?;
    if !table.is_keyed() {
        return run(&net.rows, &insert).map(drop);
    }
    let others: BTreeSet<_> = positions.clone().filter(|position| !table.key.contains(position)).collect();
    let new_value = |position| format!("pending.c{position}");
    let mut row_count = if doubts.fragile().is_empty() {
        let cells = sql::list(others.iter().map(|position| assign(*position, new_value(*position))));
        let update = if cells.is_empty() { String::new() } else { format!("WHEN MATCHED THEN UPDATE SET {cells}") };
        run(&net.rows, &|pending| {
            format!("MERGE INTO {path} AS lake_row USING {pending} ON {same_key} {update} WHEN NOT MATCHED THEN INSERT")
        })?
    } else {
        let updated =
            if others.is_empty() { 0 } else { run(&net.rows, &|pending| update(pending, &others, &new_value))? };
        updated + run(&net.rows, &|pending| format!("{} ANTI JOIN {path} AS lake_row ON {same_key}", insert(pending)))?
    };
    if others.is_empty() && row_count < net.rows.len() as u64 {
        let count = |pending| format!("SELECT count(*) FROM {path} AS lake_row SEMI JOIN {pending} ON {same_key}");
        row_count = run(&net.rows, &count)?;
    }
    // Plain SQL has repeated a key. An upsert leaves one row of it, as the live view has shown.
    if row_count > net.rows.len() as u64 {
        run(&net.rows, &delete)?;
        run(&net.rows, &insert)?;
    }
    Ok(())
}
