//! How the outlines of two versions differ. It reads no rows.

use super::Repository;
use super::frozen::{Definition, FrozenColumn, FrozenTable, Item, Outline};
use super::pairing::{are_related, pair_columns, pair_outlines};
use crate::error::Result;
use crate::host::Connection;
use crate::sql;
use std::collections::BTreeSet;

#[derive(Default)]
pub struct Difference {
    /// Or the name of a view, a macro or a schema. An option of the whole lake has none.
    pub table: Option<String>,
    pub change: String,
    /// Or the name of an option.
    pub column: Option<String>,
    /// What has changed, in each version.
    pub values: [Option<String>; 2],
    /// The table's, in each version.
    pub row_counts: [Option<u64>; 2],
}

impl Repository {
    pub fn diff(&self, connection: &Connection, old: &str, new: &str) -> Result<Vec<Difference>> {
        Ok(compare(&self.read(connection, old)?.outline, &self.read(connection, new)?.outline))
    }
}

pub(super) fn compare(old: &Outline, new: &Outline) -> Vec<Difference> {
    let mut differences: Vec<_> =
        pair_outlines(old, new).into_iter().flat_map(|(old, new)| compare_tables(old, new)).collect();
    for name in old.items.keys().chain(new.items.keys()).collect::<BTreeSet<_>>() {
        let (items, mut found) = ([old, new].map(|outline| outline.items.get(name)), Found::default());
        let texts = items.map(|item| item.map(|item| item.definition.text()));
        let comments = items.map(|item| match item {
            Some(Item { definition: Definition::View { comment, .. }, .. }) => comment.clone(),
            _ => None,
        });
        match (name.kind.trim_start_matches("table_"), items) {
            ("option", _) => found.note("option_changed", Some(&name.name), texts),
            (kind, [Some(old), Some(new)]) => {
                found.note("comment_changed", None, comments);
                if texts[0] != texts[1] || found.0.is_empty() && old.definition != new.definition {
                    found.add(&format!("{kind}_changed"), None, texts);
                }
            }
            (kind, [old, _]) => {
                found.add(&format!("{kind}_{}", if old.is_some() { "dropped" } else { "added" }), None, texts)
            }
        }
        let table = items.into_iter().flatten().last().and_then(|item| name.full_name(item));
        differences.extend(found.0.into_iter().map(|difference| Difference { table: table.clone(), ..difference }));
    }
    for (has, lacks, change) in [(old, new, "schema_dropped"), (new, old, "schema_added")] {
        // One that has tables shows in their names.
        let is_bare = |name: &String| !has.tables.iter().any(|table| table.schema.eq_ignore_ascii_case(name));
        let alone = has.schemas.iter().filter(|(name, _)| !lacks.schemas.contains_key(*name) && is_bare(name));
        let named =
            |name: &String| Difference { table: Some(name.clone()), change: change.into(), ..Difference::default() };
        differences.extend(alone.map(|(_, schema)| named(&schema.name)));
    }
    differences.sort_by(|left, right| left.table.cmp(&right.table));
    differences
}

#[derive(Default)]
struct Found(Vec<Difference>);

impl Found {
    fn add(&mut self, change: &str, column: Option<&String>, values: [Option<String>; 2]) {
        self.0.push(Difference { change: change.into(), column: column.cloned(), values, ..Difference::default() });
    }

    /// Adds it only if the values differ.
    fn note(&mut self, change: &str, column: Option<&String>, values: [Option<String>; 2]) {
        if values[0] != values[1] {
            self.add(change, column, values);
        }
    }
}

pub(super) const DATA_CHANGED: &str = "data_changed";

pub(super) fn compare_tables(old: Option<&FrozenTable>, new: Option<&FrozenTable>) -> Vec<Difference> {
    let mut found = Found::default();
    match (old, new) {
        (Some(old), Some(new)) => {
            let tables = [old, new];
            found.note("table_renamed", None, tables.map(|table| Some(table.full_name())));
            compare_columns([&old.columns, &new.columns], !are_related(old, new), "", &mut found);
            // A column that was only renamed changes none of these.
            let mut renamed = old.clone();
            let pairs = pair_columns(&Vec::from_iter(&old.columns), &Vec::from_iter(&new.columns), false);
            for column in &mut renamed.columns {
                let partner = pairs.iter().find(|(old, _)| old.is_some_and(|old| old.id == column.id));
                column.name = partner.and_then(|(_, new)| *new).unwrap_or(column).name.clone();
            }
            for (change, text) in
                [("key_changed", key_text as fn(&FrozenTable) -> _), ("partitioning_changed", partitioning_text)]
            {
                if text(&renamed) != text(new) {
                    found.add(change, None, tables.map(text));
                }
            }
            found.note("sort_order_changed", None, tables.map(sorting_text));
            found.note("comment_changed", None, tables.map(|table| table.comment.clone()));
            for option in old.options.keys().chain(new.options.keys()).collect::<BTreeSet<_>>() {
                found.note("option_changed", Some(option), tables.map(|table| table.options.get(option).cloned()));
            }
            if old.files != new.files {
                found.add(DATA_CHANGED, None, [None, None]);
            }
        }
        (None, _) => found.add("table_added", None, [None, None]),
        (_, None) => found.add("table_dropped", None, [None, None]),
    }
    let (table, row_counts) =
        (new.or(old).map(FrozenTable::full_name), [old, new].map(|table| table.map(FrozenTable::row_count)));
    found.0.into_iter().map(|difference| Difference { table: table.clone(), row_counts, ..difference }).collect()
}

fn compare_columns([old, new]: [&[FrozenColumn]; 2], by_name: bool, prefix: &str, found: &mut Found) {
    for (old, new) in pair_columns(&Vec::from_iter(old), &Vec::from_iter(new), by_name) {
        let name = new.or(old).map(|column| format!("{prefix}{}", column.name));
        let (name, types) = (name.as_ref(), [old, new].map(|column| column.map(type_text)));
        let (Some(old), Some(new)) = (old, new) else {
            found.add(if old.is_none() { "column_added" } else { "column_dropped" }, name, types);
            continue;
        };
        found.note("column_renamed", name, [old, new].map(|column| Some(column.name.clone())));
        found.note("column_type_changed", name, types);
        if old.default != new.default {
            found.add("column_default_changed", name, [old, new].map(default_text));
        }
        found.note("comment_changed", name, [old, new].map(|column| column.comment.clone()));
        compare_columns([&old.parts, &new.parts], by_name, &format!("{prefix}{}.", new.name), found);
    }
}

pub(super) fn type_text(column: &FrozenColumn) -> String {
    format!("{}{}", column.ty, if column.nullable { "" } else { " not null" })
}

pub(super) fn default_text(column: &FrozenColumn) -> Option<String> {
    column.default.clone().map(|[text, ..]| text)
}

pub(super) fn key_text(table: &FrozenTable) -> Option<String> {
    let name = |id: &_| Some(table.column(*id)?.name.clone());
    let order_by = table.key.order_by.as_ref().and_then(name).map(|name| format!(" order by {name}"));
    listed(table.key.columns.iter().filter_map(name)).map(|columns| columns + &order_by.unwrap_or_default())
}

pub(super) fn partitioning_text(table: &FrozenTable) -> Option<String> {
    listed(table.partitioning.iter().filter_map(|(id, transform)| {
        let name = &table.column(*id)?.name;
        Some(if transform == "identity" { name.clone() } else { format!("{transform} of {name}") })
    }))
}

pub(super) fn sorting_text(table: &FrozenTable) -> Option<String> {
    listed(table.sorting.iter().map(|key| format!("{} {}", key.expression, key.manner[1..].join(" "))))
}

fn listed(parts: impl Iterator<Item = String>) -> Option<String> {
    Some(sql::list(parts)).filter(|text| !text.is_empty())
}
