//! Changes as JSON, for dead letters and for feeds that cover many tables.

use crate::data::{Batch, Changes};
use crate::error::Result;
use crate::host::Connection;
use crate::sql;
use std::collections::HashMap;

/// An object for each row of `steps`, with the columns that the row names. The write functions read it back.
/// It takes one query for each layout.
pub fn json_rows(connection: &Connection, steps: &[&Changes]) -> Result<Vec<String>> {
    let mut by_layout: HashMap<i64, Vec<&Changes>> = HashMap::new();
    steps.iter().for_each(|step| by_layout.entry(step.table.layout).or_default().push(step));
    let mut objects = HashMap::new();
    for (layout, steps) in by_layout {
        objects.insert(layout, objects_of(connection, &Changes::concat(&steps)?)?.into_iter());
    }
    let mut rows = Vec::new();
    for step in steps {
        rows.extend(objects.get_mut(&step.table.layout).into_iter().flatten().take(step.len()));
    }
    Ok(rows)
}

fn objects_of(connection: &Connection, changes: &Changes) -> Result<Vec<String>> {
    let names: Vec<_> = (0..changes.columns.len()).map(|position| format!("c{position}")).collect();
    let cells = sql::list(names.iter().map(|name| format!("coalesce(to_json({name})::VARCHAR, 'null')")));
    let staged = connection.stage(Batch { names, columns: changes.columns.clone() });
    let keys: Vec<_> = changes.table.fields.iter().map(|field| serde_json::json!(field.name)).collect();
    let object = |(row, mut cells): (usize, crate::data::Row)| {
        let named = keys.iter().enumerate().filter(|(position, _)| changes.names(row, *position));
        let members = named.map(|(position, key)| Ok(format!("{key}:{}", cells.take::<String>(position)?)));
        Ok(quote_non_finite(format!("{{{}}}", members.collect::<Result<Vec<_>>>()?.join(","))))
    };
    connection.rows(&format!("SELECT {cells} FROM {staged}"))?.into_iter().enumerate().map(object).collect()
}

/// DuckDB writes `NaN` and `Infinity` bare, which is not JSON. As strings, they are cast back.
fn quote_non_finite(json: String) -> String {
    if !json.contains("NaN") && !json.contains("Infinity") {
        return json;
    }
    let (mut quoted, mut rest, mut in_string) = (String::new(), json.as_str(), false);
    while let Some(first) = rest.chars().next() {
        let word = ["NaN", "Infinity", "-Infinity"].into_iter().find(|word| !in_string && rest.starts_with(word));
        let len = match word {
            Some(word) => word.len(),
            None if rest.starts_with("\\\"") || rest.starts_with("\\\\") => 2,
            None => first.len_utf8(),
        };
        let mark = if word.is_some() { "\"" } else { "" };
        quoted.extend([mark, &rest[..len], mark]);
        in_string ^= first == '"';
        rest = &rest[len..];
    }
    quoted
}
