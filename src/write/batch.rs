//! The argument of `lakefront_write`, as steps.

use super::input::{as_text, check_argument_size, unlist};
use super::{Bounds, Step, Verb, json};
use crate::data::{Column, FromValue, Op, Type};
use crate::error::{Context, Result, bail};
use arrow::array::{Array, AsArray};

const SHAPE: &str = "a batch is like {orders: {upsert: [...]}}, or a JSON array of steps like {\"table\": \"orders\", \"upsert\": [...]}";

pub fn parse_batch(batch: &Column, bounds: Bounds) -> Result<Vec<Step>> {
    check_argument_size(batch)?;
    let items = unlist(batch);
    let is_padded = items.len() > 1 && matches!(items.ty, Type::Struct(_));
    let mut objects = Vec::new();
    for item in (0..items.len()).map(|item| items.slice(item, 1)) {
        let item = as_text(item)?;
        match item.values.as_string_opt::<i64>().filter(|text| text.is_valid(0)) {
            Some(text) => {
                let documents = json::documents(text.value(0))?;
                bounds.check_steps(documents.len())?;
                objects.extend(documents.into_iter().map(json_value).collect::<Result<Vec<_>>>()?)
            }
            None => objects.push(item),
        }
    }
    let mut steps = Vec::new();
    for object in objects {
        let mut members = members(&object, bounds)?;
        // A table that is itself named `table` has operations there, and no text.
        match members.iter().position(|(key, value)| key.eq_ignore_ascii_case("table") && table_name(value).is_some()) {
            Some(position) => {
                let table = table_name(&members.remove(position).1).unwrap_or_default();
                add_steps(&mut steps, &table, members, is_padded)?;
            }
            None => {
                for (table, operations) in members {
                    let operations = self::members(&operations, bounds).context(|| format!("table {table}"))?;
                    add_steps(&mut steps, &table, operations, is_padded)?;
                    bounds.check_steps(steps.len())?;
                }
            }
        }
        bounds.check_steps(steps.len())?;
    }
    Ok(steps)
}

fn add_steps(steps: &mut Vec<Step>, table: &str, operations: Vec<(String, Column)>, is_padded: bool) -> Result<()> {
    let earlier = steps.len();
    for (name, rows) in operations {
        let Some(verb) = Verb::parse(&name, Verb::OF_STEPS) else {
            bail!(Invalid, "table {table}: {name} is none of {}", Verb::list(Verb::OF_STEPS));
        };
        // In a list of steps, DuckDB fills in the operations that only others have.
        if rows.values.logical_null_count() > 0 {
            continue;
        }
        if verb == Verb::All(Op::Truncate) && !matches!(rows.show(0).as_str(), "true" | "'true'") {
            bail!(
                Invalid,
                "table {table}: a truncate empties the whole table, and takes no rows: write truncate: true"
            );
        }
        steps.push(Step { table: table.to_owned(), verb, rows, is_padded });
    }
    if is_padded && steps.len() > earlier + 1 {
        bail!(
            Invalid,
            "table {table}: in a list of structs DuckDB reorders a step's operations. Give each a step of its own, or send JSON"
        );
    }
    Ok(())
}

fn json_value(value: json::Json) -> Result<Column> {
    Column::from_values(&Type::Json, vec![Some(value).filter(|value| *value != "null").into()])
}

fn members(object: &Column, bounds: Bounds) -> Result<Vec<(String, Column)>> {
    match object.ty {
        _ if object.values.logical_null_count() > 0 => Ok(Vec::new()),
        Type::Struct(_) => Ok(object.fields()),
        Type::Json => {
            let members = json::members(object.values.as_string::<i64>().value(0)).context(|| SHAPE)?;
            bounds.check_steps(members.len())?;
            members.into_iter().map(|(key, value)| Ok((key.into_owned(), json_value(value)?))).collect()
        }
        _ => bail!(Invalid, "{SHAPE}, not {}", object.ty),
    }
}

fn table_name(value: &Column) -> Option<String> {
    let text = String::from_value(value.values.as_string_opt::<i64>().and_then(|_| value.value(0).ok())?).ok()?;
    if value.ty == Type::Json { serde_json::from_str(&text).ok() } else { Some(text) }
}
