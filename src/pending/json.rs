//! Changes as JSON, for dead letters and for feeds that cover many tables.

use crate::data::{Batch, Changes, Column, Type};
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
    let cell = |(name, column): (&String, &Column)| {
        strict_json(&format!("coalesce(to_json({name})::VARCHAR, 'null')"), [&column.ty].into_iter())
    };
    let cells = sql::list(names.iter().zip(&changes.columns).map(cell));
    let staged = connection.stage(Batch { names, columns: changes.columns.clone() });
    let keys: Vec<_> = changes.table.fields.iter().map(|field| serde_json::json!(field.name)).collect();
    let object = |(row, mut cells): (usize, crate::data::Row)| {
        let named = keys.iter().enumerate().filter(|(position, _)| changes.names(row, *position));
        let members = named.map(|(position, key)| Ok(format!("{key}:{}", cells.take::<String>(position)?)));
        Ok(format!("{{{}}}", members.collect::<Result<Vec<_>>>()?.join(",")))
    };
    connection.rows(&format!("SELECT {cells} FROM {staged}"))?.into_iter().enumerate().map(object).collect()
}

/// SQL for the JSON text `json`, which DuckDB has made of values of `types`. It writes `NaN` and `Infinity` bare, which is
/// not JSON, so they are put in quotes. The write functions cast such strings back.
pub fn strict_json<'a>(json: &str, mut types: impl Iterator<Item = &'a Type>) -> String {
    // DuckDB's type JSON takes them in any letter case, and keeps that.
    const WORD: &str = "-?(?i:nan|inf(?:inity)?)";
    const BEFORE: &str = r#"(?:"(?:[^"\\]|\\.)*"|[^"])*?"#;
    if !types.any(may_hold_non_finite) {
        return json.into();
    }
    // One more word is added at the end, and cut off again. So every search succeeds, and none starts inside a string.
    format!(
        r#"CASE WHEN regexp_matches({json}, '{WORD}')
                THEN left(regexp_replace({json} || 'NaN', '({BEFORE})({WORD})', '\1"\2"', 'g'), -5) ELSE {json} END"#
    )
}

fn may_hold_non_finite(ty: &Type) -> bool {
    match ty {
        Type::Float | Type::Double | Type::Json | Type::Opaque(_) => true,
        Type::Struct(fields) => fields.iter().any(|(_, ty)| may_hold_non_finite(ty)),
        _ => ty.element().is_some_and(|element| may_hold_non_finite(&element)),
    }
}
