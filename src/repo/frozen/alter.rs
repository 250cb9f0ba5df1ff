//! Gives a private lake another outline, in one snapshot, by writing the rows that DuckLake's own DDL would.
//!
//! No order of `ALTER` statements is right for every pair of outlines, and the other side's SQL would have to be run.

use super::{Attached, Definition, FrozenColumn, FrozenTable, Item, ItemName, ORIGINS_TAG, Outline, PrivateLake};
use crate::data::{Row, Value, row};
use crate::ducklake::{Change, created, dropped};
use crate::error::{Result, bail, error};
use crate::ids::{ColumnId, SnapshotId};
use crate::sql;
use std::collections::{BTreeMap, HashMap};

/// The statements of one snapshot.
struct Script<'a> {
    catalog: &'a Attached<'a>,
    snapshot: SnapshotId,
    schema_version: i64,
    next_id: i64,
    /// By their names in lower case.
    schema_ids: HashMap<String, i64>,
    statements: Vec<String>,
    changes: Vec<String>,
}

impl PrivateLake<'_> {
    /// A table of `wanted` is one that the lake has, by its uuid, or is made. Its files and its key are not looked at.
    pub fn alter(&self, wanted: &Outline, message: &str) -> Result<()> {
        let (catalog, snapshot) = (self.catalog(), self.snapshot()?);
        let newest = format!("FROM {{db}}.ducklake_snapshot WHERE snapshot_id = {snapshot}");
        let number = |name: &str| catalog.connection.value::<i64>(&catalog.sql(&format!("SELECT {name} {newest}")));
        let mut script = Script {
            catalog,
            snapshot: snapshot + 1,
            schema_version: number("schema_version")? + 1,
            next_id: number("next_catalog_id")?,
            schema_ids: HashMap::new(),
            statements: Vec::new(),
            changes: Vec::new(),
        };
        script.schemas(&self.outline, wanted)?;
        for old in self.outline.tables.iter().filter(|old| wanted.tables.iter().all(|new| new.uuid != old.uuid)) {
            script.drop_table(old)?;
        }
        for new in &wanted.tables {
            script.table(self.outline.tables.iter().find(|old| old.uuid == new.uuid), new)?;
        }
        script.items(&self.outline, wanted)?;
        if !script.changes.is_empty() {
            let Script { snapshot, schema_version, next_id, .. } = script;
            script.statements.push(catalog.sql(&format!(
                "INSERT INTO {{db}}.ducklake_snapshot SELECT {snapshot}, now(), {schema_version}, {next_id}, next_file_id {newest}"
            )));
            script.add("snapshot_changes", row![snapshot, script.changes.join(","), "lakefront", message, NULL])?;
        }
        script.statements.iter().try_for_each(|statement| catalog.connection.execute(statement))
    }
}

const NULL: Value = Value::Null;

impl Script<'_> {
    fn add(&mut self, table: &str, row: Row) -> Result<()> {
        let literal = |value: Value| match value {
            Value::Null => Ok("NULL".into()),
            Value::Bool(flag) => Ok(flag.to_string()),
            Value::Int(number) => Ok(number.to_string()),
            Value::Text(text) => Ok(sql::literal(&text)),
            _ => bail!(Corrupt, "the catalog's table ducklake_{table} has a value of the wrong type"),
        };
        let values = sql::list(row.0.into_iter().map(literal).collect::<Result<Vec<_>>>()?);
        self.statements
            .push(format!("INSERT INTO {} VALUES ({values})", self.catalog.table(&format!("ducklake_{table}"))));
        Ok(())
    }

    fn end(&mut self, table: &str, condition: &str) {
        let (table, snapshot) = (self.catalog.table(&format!("ducklake_{table}")), self.snapshot);
        self.statements
            .push(format!("UPDATE {table} SET end_snapshot = {snapshot} WHERE end_snapshot IS NULL AND {condition}"));
    }

    fn new_id(&mut self) -> i64 {
        self.next_id += 1;
        self.next_id - 1
    }

    fn schema_id(&self, name: &str) -> Result<i64> {
        self.schema_ids.get(&name.to_ascii_lowercase()).copied().ok_or_else(|| error!(Internal, "no schema {name}"))
    }

    fn schemas(&mut self, old: &Outline, new: &Outline) -> Result<()> {
        for (_, schema) in old.schemas.iter().filter(|(name, _)| !new.schemas.contains_key(*name)) {
            self.end("schema", &format!("schema_id = {}", schema.id));
            self.changes.push(dropped("schema", schema.id));
        }
        for (name, schema) in &new.schemas {
            let id = old.schemas.get(name).map_or_else(|| self.new_id(), |known| known.id);
            self.schema_ids.insert(name.clone(), id);
            if !old.schemas.contains_key(name) {
                self.add("schema", row![id, new_uuid(), self.snapshot, NULL, &schema.name, &schema.path, true])?;
                self.changes.push(created("schema", &[&schema.name]));
            }
        }
        Ok(())
    }

    fn drop_table(&mut self, old: &FrozenTable) -> Result<()> {
        for table in ["table", "column", "column_tag", "partition_info", "sort_info", "data_file", "delete_file"] {
            self.end(table, &format!("table_id = {}", old.id));
        }
        self.end("tag", &format!("object_id = {}", old.id));
        self.changes.push(Change::Drop.of(old.id));
        self.options("table", Some(old.id.0), &old.options, &[].into())
    }

    fn table(&mut self, old: Option<&FrozenTable>, new: &FrozenTable) -> Result<()> {
        let (none, at) = (FrozenTable::default(), self.snapshot);
        let (id, uuid) = old.map_or_else(|| (self.new_id(), new_uuid()), |old| (old.id.0, old.uuid.clone()));
        let (is_new, old, of_table) = (old.is_none(), old.unwrap_or(&none), format!("table_id = {id}"));
        self.options("table", Some(id), &old.options, &new.options)?;
        let start = self.statements.len();
        if old.name != new.name {
            self.end("table", &of_table);
            self.add("table", row![id, uuid, at, NULL, self.schema_id(&new.schema)?, &new.name, &new.path, true])?;
            self.changes.push(created("table", &[&new.schema, &new.name]));
        }
        let before_layout = self.statements.len();
        for column in old.all_columns().into_iter().filter(|column| new.column(column.id).is_none()) {
            self.end("column", &format!("{of_table} AND column_id = {}", column.id));
        }
        let old_columns = old.all_columns().into_iter().map(|column| (column.id, column)).collect();
        self.columns(id, &old_columns, None, &new.columns)?;
        if old.partitioning != new.partitioning {
            self.end("partition_info", &of_table);
            let scheme = self.new_id();
            new.partitioning.first().map_or(Ok(()), |_| self.add("partition_info", row![scheme, id, at, NULL]))?;
            for (index, (column, transform)) in new.partitioning.iter().enumerate() {
                self.add("partition_column", row![scheme, id, index, *column, transform])?;
            }
        }
        if self.statements.len() > before_layout {
            self.add("schema_versions", row![at, self.schema_version, id])?;
        }
        if old.sorting != new.sorting {
            self.end("sort_info", &of_table);
            let order = self.new_id();
            new.sorting.first().map_or(Ok(()), |_| self.add("sort_info", row![order, id, at, NULL]))?;
            for (index, key) in new.sorting.iter().enumerate() {
                let [dialect, direction, nulls] = &key.manner;
                self.add("sort_expression", row![order, id, index, &key.expression, dialect, direction, nulls])?;
            }
        }
        self.tag(id, "comment", &old.comment, &new.comment)?;
        self.tag(id, ORIGINS_TAG, &origins(old), &origins(new))?;
        if !is_new && self.statements.len() > start {
            self.changes.push(Change::Alter.of(old.id));
        }
        Ok(())
    }

    fn columns(
        &mut self,
        table: i64,
        old: &HashMap<ColumnId, &FrozenColumn>,
        parent: Option<ColumnId>,
        new: &[FrozenColumn],
    ) -> Result<()> {
        for column in new {
            let (FrozenColumn { id, name, ty, nullable, initial, default, comment, .. }, at) = (column, self.snapshot);
            let (known, of_column) = (old.get(id), format!("table_id = {table} AND column_id = {id}"));
            if known
                .is_none_or(|old| (&old.name, &old.ty, old.nullable, &old.default) != (name, ty, *nullable, default))
            {
                let [value, kind, dialect] = default.clone().unwrap_or(["NULL", "literal", "duckdb"].map(String::from));
                known.inspect(|_| self.end("column", &of_column));
                let row =
                    row![*id, at, NULL, table, *id, name, ty, initial.clone(), value, *nullable, parent, kind, dialect];
                self.add("column", row)?;
            }
            if known.and_then(|old| old.comment.as_ref()) != comment.as_ref() {
                self.end("column_tag", &of_column);
                comment
                    .iter()
                    .try_for_each(|text| self.add("column_tag", row![table, *id, at, NULL, "comment", text]))?;
            }
            self.columns(table, old, Some(*id), &column.parts)?;
        }
        Ok(())
    }

    fn tag(&mut self, object: i64, key: &str, old: &Option<String>, new: &Option<String>) -> Result<()> {
        if old == new {
            return Ok(());
        }
        self.end("tag", &format!("object_id = {object} AND key = '{key}'"));
        new.iter().try_for_each(|value| self.add("tag", row![object, self.snapshot, NULL, key, value]))
    }

    /// Without an id, they are those of the whole lake.
    fn options(
        &mut self,
        scope: &str,
        id: Option<i64>,
        old: &BTreeMap<String, String>,
        new: &BTreeMap<String, String>,
    ) -> Result<()> {
        let of_scope = id.map_or("scope IS NULL".into(), |id| format!("scope = '{scope}' AND scope_id = {id}"));
        for (key, _) in old.iter().filter(|(key, value)| new.get(*key) != Some(value)) {
            let (options, key) = (self.catalog.table("ducklake_metadata"), sql::literal(key));
            self.statements.push(format!("DELETE FROM {options} WHERE key = {key} AND {of_scope}"));
        }
        let mut changed = new.iter().filter(|(key, value)| old.get(*key) != Some(value));
        changed.try_for_each(|(key, value)| self.add("metadata", row![key, value, id.map(|_| scope), id]))
    }

    fn items(&mut self, old: &Outline, new: &Outline) -> Result<()> {
        let is_in = |other: &Outline, name: &ItemName, item: &Item| {
            other
                .items
                .get(name)
                .is_some_and(|found| (&found.name, &found.definition) == (&item.name, &item.definition))
        };
        for (name, item) in old.items.iter().filter(|(name, item)| !is_in(new, name, item)) {
            match &item.definition {
                Definition::View { comment, .. } => {
                    self.end("view", &format!("view_id = {}", item.id));
                    self.tag(item.id, "comment", comment, &None)?;
                }
                Definition::Macro { .. } => self.end("macro", &format!("macro_id = {}", item.id)),
                Definition::Option(value) => {
                    let schema = name.schema.as_ref().and_then(|schema| Some(old.schemas.get(schema)?.id));
                    self.options("schema", schema, &[(item.name.clone(), value.clone())].into(), &[].into())?;
                    continue;
                }
            }
            self.changes.push(dropped(ducklake_kind(name), item.id));
        }
        new.items
            .iter()
            .filter(|(name, item)| !is_in(old, name, item))
            .try_for_each(|(name, item)| self.add_item(name, item))
    }

    fn add_item(&mut self, name: &ItemName, item: &Item) -> Result<()> {
        let (schema, at) = (name.schema.as_deref().map(|schema| self.schema_id(schema)).transpose()?, self.snapshot);
        match &item.definition {
            Definition::View { dialect, sql, aliases, comment } => {
                let id = self.new_id();
                self.add("view", row![id, new_uuid(), at, NULL, schema, &item.name, dialect, sql, aliases])?;
                self.tag(id, "comment", &None, comment)?;
            }
            Definition::Macro { bodies, parameters } => {
                let id = self.new_id();
                let with_id = |row: &Row| Row([&[Value::Int(id)], &row.0[..]].concat());
                self.add("macro", row![schema, id, &item.name, at, NULL])?;
                bodies.iter().try_for_each(|row| self.add("macro_impl", with_id(row)))?;
                parameters.iter().try_for_each(|row| self.add("macro_parameters", with_id(row)))?;
            }
            Definition::Option(value) => {
                return self.options("schema", schema, &[].into(), &[(item.name.clone(), value.clone())].into());
            }
        }
        self.changes.push(created(ducklake_kind(name), &[name.schema.as_deref().unwrap_or_default(), &item.name]));
        Ok(())
    }
}

fn ducklake_kind(name: &ItemName) -> &'static str {
    if name.kind == "macro" { "scalar_macro" } else { name.kind }
}

fn new_uuid() -> String {
    uuid::Uuid::now_v7().to_string()
}

/// The value of the tag [`ORIGINS_TAG`].
fn origins(table: &FrozenTable) -> Option<String> {
    let merged_in = |column: &FrozenColumn| {
        let origins: Vec<_> = column.origins.iter().filter(|origin| **origin != column.birth).cloned().collect();
        (!origins.is_empty()).then(|| (column.id.to_string(), origins))
    };
    let origins: BTreeMap<_, _> = table.all_columns().into_iter().filter_map(merged_in).collect();
    (!origins.is_empty()).then(|| serde_json::json!(origins).to_string())
}
