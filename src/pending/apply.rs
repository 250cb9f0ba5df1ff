//! Writes a net effect into a table, in the caller's transaction.

use super::Net;
use crate::error::{Context, Result};
use crate::host::Connection;
use crate::sql;

/// `catalog` is the attached database that holds the table.
pub fn apply(connection: &Connection, catalog: &str, net: &Net) -> Result<()> {
    let (table, path, same_key) = (&net.table, net.table.path(catalog), net.same_key());
    let run = |part: &crate::data::Batch, statement: &dyn Fn(String) -> String| match part.len() {
        0 => Ok(()),
        _ => {
            let staged = connection.stage(part.clone());
            connection.execute(&statement(format!("{staged} AS pending"))).context(|| format!("table {table}"))
        }
    };
    let assign =
        |position: usize, value: String| format!("{} = {value}", sql::identifier(&table.fields[position].name));
    run(&net.deletes, &|pending| format!("DELETE FROM {path} AS lake_row USING {pending} WHERE {same_key}"))?;
    run(&net.patches, &|pending| {
        let cells = sql::list(net.patched.iter().map(|position| assign(*position, net.patched_column(*position))));
        format!("UPDATE {path} AS lake_row SET {cells} FROM {pending} WHERE {same_key}")
    })?;
    run(&net.rows, &|pending| {
        if !table.is_keyed() {
            return format!("INSERT INTO {path} FROM {pending}");
        }
        let others = (0..table.fields.len()).filter(|position| !table.key.contains(position));
        let cells = sql::list(others.map(|position| assign(position, format!("pending.c{position}"))));
        let update = if cells.is_empty() { cells } else { format!("WHEN MATCHED THEN UPDATE SET {cells}") };
        format!("MERGE INTO {path} AS lake_row USING {pending} ON {same_key} {update} WHEN NOT MATCHED THEN INSERT")
    })
}
