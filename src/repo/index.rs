//! `tables.json`: a version's tables and files, for readers that cannot open its catalog.

use super::Repository;
use super::format::{self, Version};
use crate::error::{Context, Result};
use crate::ids::{ColumnId, TableId};
use crate::repo::frozen::{FrozenTable, Outline};
use serde_json::{Map, Value, json};
use std::collections::{HashMap, HashSet};

/// The ids of each table's key columns, by the table's id.
pub type Keys = HashMap<TableId, Vec<ColumnId>>;

/// Held as plain JSON, so that what other tools added is carried forward.
#[derive(Default)]
pub(super) struct Index(pub Value);

impl Repository {
    pub(super) fn index(&self, version: &Version) -> Result<Index> {
        let Some(part) = &version.tables else { return Ok(Index::default()) };
        let mut bytes = Vec::new();
        self.download(version, part, &mut bytes)?;
        format::from_json(&bytes).map(Index).context(|| format!("{} of version {}", part.path, version.id))
    }
}

impl Index {
    pub fn paths(&self) -> HashSet<&str> {
        let tables = self.0["tables"].as_object().into_iter().flat_map(Map::values);
        let files = tables.flat_map(|table| items(&table["files"]));
        files.flat_map(|file| [&file["path"], &file["deletes"]["path"]]).filter_map(Value::as_str).collect()
    }

    /// The index of a child version.
    pub fn next(&self, outline: &Outline, keys: &Keys) -> Self {
        let entry = |table: &FrozenTable| {
            let name = table.full_name();
            let entry = table_entry(&self.0["tables"][&name], table, keys.get(&table.id));
            (name, entry)
        };
        let tables: Map<_, _> = outline.users_tables().map(entry).collect();
        Self(merged(&self.0, json!({"tables": tables})))
    }
}

fn table_entry(old: &Value, table: &FrozenTable, key: Option<&Vec<ColumnId>>) -> Value {
    let by = |list: &'static str, field: &'static str| -> HashMap<_, _> {
        items(&old[list]).filter_map(|item| Some((item[field].as_str()?, item))).collect()
    };
    let (old_files, old_columns) = (by("files", "path"), by("columns", "name"));
    let files = table.files.iter().map(|data| {
        let mut entry = merged(old_files.get(data.file.path.as_str()).unwrap_or(&&Value::Null), json!(data));
        if let Some(entry) = entry.as_object_mut().filter(|_| data.deletes.is_none()) {
            entry.shift_remove("deletes");
        }
        entry
    });
    let top_level = || table.columns.iter();
    let columns = top_level().map(|column| {
        let known = json!({"id": column.id, "name": column.name, "type": column.ty, "nullable": column.nullable});
        merged(old_columns.get(column.name.as_str()).unwrap_or(&&Value::Null), known)
    });
    let declared = key.is_some();
    // A key that another tool declared stays for as long as its columns do.
    let key: Option<Vec<_>> = match key {
        Some(ids) => ids.iter().map(|id| top_level().find(|column| column.id == *id)).collect(),
        None if old["lakefront_key"] == true => None,
        None => items(&old["primary_key"]).map(|name| top_level().find(|column| *name == column.name)).collect(),
    }
    .map(|columns: Vec<_>| columns.iter().map(|column| &column.name).collect());
    merged(
        old,
        json!({
            "files": files.collect::<Vec<_>>(),
            "columns": columns.collect::<Vec<_>>(),
            "primary_key": key.unwrap_or_default(),
            "lakefront_key": declared,
            "renamed_columns": table.all_columns().iter().any(|column| column.was_renamed),
        }),
    )
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// `new`, and the keys of `old` that it lacks.
fn merged(old: &Value, mut new: Value) -> Value {
    if let (Some(old), Some(new)) = (old.as_object(), new.as_object_mut()) {
        for (key, value) in old {
            new.entry(key).or_insert_with(|| value.clone());
        }
    }
    new
}
