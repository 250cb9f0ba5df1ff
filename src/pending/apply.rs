//! Writes a net effect into a table, in the caller's transaction.

use super::Net;
use crate::error::{Context, Result};
use crate::host::Connection;
use crate::sql;

/// `catalog` is the attached database that holds the table.
pub fn apply(connection: &Connection, catalog: &str, net: &Net) -> Result<()> {
    let (table, path, same_key) = (&net.table, net.table.path(catalog), net.same_key());
    let run = |part: &crate::data::Batch, statement: &dyn Fn(String) -> String| match part.len() {
        0 => Ok(0),
        _ => {
            let staged = connection.stage(part.clone());
            connection.value::<u64>(&statement(format!("{staged} AS pending"))).context(|| format!("table {table}"))
        }
    };
    let assign =
        |position: usize, value: String| format!("{} = {value}", sql::identifier(&table.fields[position].name));
    let delete = |pending| format!("DELETE FROM {path} AS lake_row USING {pending} WHERE {same_key}");
    let insert = |pending| format!("INSERT INTO {path} FROM {pending}");
    run(&net.deletes, &delete)?;
    run(&net.patches, &|pending| {
        let cells = sql::list(net.patched.iter().map(|position| assign(*position, net.patched_column(*position))));
        format!("UPDATE {path} AS lake_row SET {cells} FROM {pending} WHERE {same_key}")
    })?;
    if !table.is_keyed() {
        return run(&net.rows, &insert).map(drop);
    }
    let others = (0..table.fields.len()).filter(|position| !table.key.contains(position));
    let cells = sql::list(others.map(|position| assign(position, format!("pending.c{position}"))));
    let update = if cells.is_empty() { String::new() } else { format!("WHEN MATCHED THEN UPDATE SET {cells}") };
    let mut row_count = run(&net.rows, &|pending| {
        format!("MERGE INTO {path} AS lake_row USING {pending} ON {same_key} {update} WHEN NOT MATCHED THEN INSERT")
    })?;
    if cells.is_empty() && row_count < net.rows.len() as u64 {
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
