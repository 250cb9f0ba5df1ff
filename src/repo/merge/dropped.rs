//! Finds the columns and fields that one side has dropped, and whose values matter to what the other has done.

use super::alignment::{Alignment, identity};
use super::columns::Aligned;
use super::sides::{BASE, OURS, Side, THEIRS};
use crate::data::Type;
use crate::error::Result;
use crate::sql;

struct Dropped {
    /// With its parents', as in `address.town`.
    name: String,
    /// The side that still has it.
    keeper: Side,
    /// SQL for all its values in one cell.
    values: String,
}

/// In `aligned`, of which `value` is the SQL.
fn dropped(aligned: &Aligned, value: &str) -> Vec<Dropped> {
    let name = &aligned.column.name;
    if let Some(keeper) = aligned.keeper() {
        return vec![Dropped { name: name.clone(), keeper, values: value.into() }];
    }
    let (item, mut all) = (&format!("part{}", value.len() + name.len()), Vec::new());
    for part in &aligned.parts {
        let field = |whole| format!("struct_extract({whole}, {})", sql::literal(&part.column.name));
        let (items, inner) = match aligned.column.ty.as_str() {
            "list" => (Some(value.to_owned()), item.clone()),
            "map" => (Some(format!("map_entries({value})")), field(item.as_str())),
            _ => (None, field(value)),
        };
        all.extend(dropped(part, &inner).into_iter().map(|found| Dropped {
            name: format!("{name}.{}", found.name),
            keeper: found.keeper,
            values: match &items {
                Some(items) => format!("list_transform({items}, lambda {item}: {})", found.values),
                None => found.values,
            },
        }));
    }
    all
}

/// The names of those in which the other side has changed a value. Without a key, also of those that alone could tell
/// whether both sides have deleted the same row.
pub fn edited(table: &Alignment) -> Result<Vec<String>> {
    let mut edited = Vec::new();
    for (position, aligned) in table.columns.iter().enumerate() {
        let group: Vec<_> = table.group().into_iter().filter(|other| *other != position).collect();
        for Dropped { name, keeper, values } in dropped(aligned, &format!("r.c{position}")) {
            let cell = identity([(values, Type::Varchar)].into_iter());
            let [old, new, other] = [BASE, keeper, OURS + THEIRS - keeper]
                .map(|side| format!("(SELECT g, {cell} AS cell FROM {})", table.rows(side, &group)));
            let mut query =
                format!("SELECT EXISTS (FROM ({new} EXCEPT {old}) SEMI JOIN ({old} EXCEPT ALL {new}) USING (g))");
            if table.key().is_empty() {
                let [ours, theirs] =
                    [new, other].map(|rows| format!("(SELECT g FROM {old} EXCEPT ALL SELECT g FROM {rows})"));
                query += &format!(
                    " OR EXISTS (SELECT g FROM {old} GROUP BY g HAVING count(DISTINCT cell) > 1 INTERSECT {ours} INTERSECT {theirs})"
                );
            }
            if table.has_other_files(keeper) && table.reading(|| table.connection.value(&query))? {
                edited.push(name);
            }
        }
    }
    Ok(edited)
}
