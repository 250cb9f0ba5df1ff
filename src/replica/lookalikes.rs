//! DuckDB's `UPDATE` of a native table keeps the old value if the new one compares equal to it. So 30 days would not
//! become 1 month in a replica, nor -0.0 become 0.0.

use crate::data::{Column, Type};
use crate::ducklake::Doubts;
use crate::error::Result;
use crate::host::Connection;
use crate::pending::{self, Net};
use crate::sql;
use arrow::array::{Array, AsArray};
use arrow::datatypes::{Float32Type, Float64Type};

/// As [`pending::apply`], and then writes the rows anew in which a cell has kept its old value.
pub fn apply(connection: &Connection, database: &str, net: &Net) -> Result<()> {
    pending::apply(connection, database, net, &Doubts::default())?;
    let table = net.table();
    let Some(&key) = table.key.first() else { return Ok(()) };
    for (part, is_patch) in [(&net.rows, false), (&net.patches, true)] {
        let is_doubtful = |position: &usize| {
            !table.key.contains(position) && part.column(&format!("c{position}")).is_some_and(has_lookalike)
        };
        let cell = |position| {
            (position, if is_patch { net.outline.patched_column(position) } else { format!("pending.c{position}") })
        };
        let cells: Vec<_> = (0..table.fields.len()).filter(is_doubtful).map(cell).collect();
        if cells.is_empty() {
            continue;
        }
        let differs = |(position, new): &(usize, String)| {
            format!("{}::VARCHAR <> ({new})::VARCHAR", net.outline.lake_column(*position))
        };
        let assign =
            |(position, new): &(usize, String)| format!("{} = {new}", sql::identifier(&table.fields[*position].name));
        let staged = connection.stage(part.clone());
        // An update that names a column of an index is carried out as a delete and an insert.
        connection.execute(&format!(
            "UPDATE {} AS lake_row SET {}, {} FROM {staged} AS pending WHERE {} AND ({})",
            table.path(database),
            assign(&(key, net.outline.lake_column(key))),
            sql::list(cells.iter().map(assign)),
            net.outline.same_key(),
            cells.iter().map(differs).collect::<Vec<_>>().join(" OR "),
        ))?;
    }
    Ok(())
}

/// Whether a value may compare equal to another. Lists and maps need no look: DuckDB never updates them in place.
fn has_lookalike(column: &Column) -> bool {
    let values = &column.values;
    match column.ty {
        Type::Float => values.as_primitive::<Float32Type>().iter().any(|number| number == Some(0.0)),
        Type::Double => values.as_primitive::<Float64Type>().iter().any(|number| number == Some(0.0)),
        Type::Interval => values.null_count() < values.len(),
        _ => column.fields().iter().any(|(_, field)| has_lookalike(field)),
    }
}
