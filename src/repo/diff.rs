//! How the tables of two versions differ.

use super::Repository;
use super::index::{full_name, is_users};
use crate::error::Result;
use crate::host::Connection;
use crate::ids::ColumnId;
use crate::repo::frozen::{FrozenColumn, FrozenTable};

pub struct Difference {
    pub table: String,
    pub change: &'static str,
    pub column: Option<String>,
    /// A name or a type, in each version.
    pub values: [Option<String>; 2],
    /// The table's, in each version.
    pub row_counts: [Option<u64>; 2],
}

impl Repository {
    pub fn diff(&self, connection: &Connection, old: &str, new: &str) -> Result<Vec<Difference>> {
        let tables = |name| -> Result<Vec<_>> {
            let version = self.live_version(&self.resolve(Some(name))?)?;
            Ok(self.fetch(connection, &version)?.catalog.tables()?.into_iter().filter(is_users).collect())
        };
        let (old, new) = (tables(old)?, tables(new)?);
        // A table that was replaced whole is still the one of that name to its readers.
        let pairs = pair(&old, &new, |old, new| old.uuid == new.uuid, |old, new| full_name(old) == full_name(new));
        let mut differences: Vec<_> = pairs.into_iter().flat_map(|(old, new)| compare_tables(old, new)).collect();
        differences.sort_by(|left, right| left.table.cmp(&right.table));
        Ok(differences)
    }
}

type Change = (&'static str, Option<String>, [Option<String>; 2]);

fn compare_tables(old: Option<&FrozenTable>, new: Option<&FrozenTable>) -> Vec<Difference> {
    let mut changes: Vec<Change> = Vec::new();
    match (old, new) {
        (Some(old), Some(new)) => {
            if full_name(old) != full_name(new) {
                changes.push(("table_renamed", None, [Some(full_name(old)), Some(full_name(new))]));
            }
            compare_columns([old, new], [None, None], "", &mut changes);
            if old.files != new.files {
                changes.push(("data_changed", None, [None, None]));
            }
        }
        (None, _) => changes.push(("table_added", None, [None, None])),
        (_, None) => changes.push(("table_dropped", None, [None, None])),
    }
    let table = new.or(old).map(full_name).unwrap_or_default();
    let row_counts = [old, new].map(|table| table.map(FrozenTable::row_count));
    let difference = |(change, column, values)| Difference { table: table.clone(), change, column, values, row_counts };
    changes.into_iter().map(difference).collect()
}

/// Compares the fields of one column in each table, or with `None` the tables' own columns.
fn compare_columns(tables: [&FrozenTable; 2], parents: [Option<ColumnId>; 2], prefix: &str, changes: &mut Vec<Change>) {
    // A field's id is above its parent's. The test keeps a damaged catalog from making this endless.
    let [old, new] = [0, 1].map(|side| -> Vec<_> {
        let is_field = |column: &&FrozenColumn| column.parent == parents[side] && Some(column.id) > parents[side];
        tables[side].columns.iter().filter(is_field).cloned().collect()
    });
    let same_table = tables[0].uuid == tables[1].uuid;
    for (old, new) in
        pair(&old, &new, |old, new| same_table && old.id == new.id, |old, new| !same_table && old.name == new.name)
    {
        let name = new.or(old).map(|column| format!("{prefix}{}", column.name));
        let types = [old, new].map(|column| column.map(type_text));
        let (Some(old), Some(new)) = (old, new) else {
            changes.push((if old.is_none() { "column_added" } else { "column_dropped" }, name, types));
            continue;
        };
        if old.name != new.name {
            changes.push(("column_renamed", name.clone(), [Some(old.name.clone()), Some(new.name.clone())]));
        }
        if types[0] != types[1] {
            changes.push(("column_type_changed", name, types));
        }
        compare_columns(tables, [Some(old.id), Some(new.id)], &format!("{prefix}{}.", new.name), changes);
    }
}

/// DuckLake records an added field as not nullable, and enforces that only for whole columns.
fn type_text(column: &FrozenColumn) -> String {
    format!("{}{}", column.ty, if column.nullable || column.parent.is_some() { "" } else { " not null" })
}

/// Matches items that are the same, then those left that are alike. The rest stand alone.
fn pair<'a, T>(
    old: &'a [T],
    new: &'a [T],
    same: impl Fn(&T, &T) -> bool,
    alike: impl Fn(&T, &T) -> bool,
) -> Vec<(Option<&'a T>, Option<&'a T>)> {
    let mut unmatched: Vec<_> = old.iter().collect();
    let mut pairs: Vec<_> = new.iter().map(|new| (None, new)).collect();
    for matches in [&same as &dyn Fn(&T, &T) -> bool, &alike] {
        for (partner, new) in pairs.iter_mut().filter(|(partner, _)| partner.is_none()) {
            *partner = unmatched.iter().position(|old| matches(old, new)).map(|position| unmatched.remove(position));
        }
    }
    let dropped = unmatched.into_iter().map(|old| (Some(old), None));
    dropped.chain(pairs.into_iter().map(|(old, new)| (old, Some(new)))).collect()
}
