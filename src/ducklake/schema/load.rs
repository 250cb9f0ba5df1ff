//! Reads a schema from the catalog.

use super::partitions::Partitioning;
use super::since::Since;
use super::{Described, Keys, Schema, parse_type};
use crate::data::{DefaultValue, Field, Row, Table};
use crate::ducklake::Lake;
use crate::error::Result;
use crate::host::Connection;
use crate::ids::{ColumnId, SnapshotId, TableId};
use crate::{sql, system_tables};
use lakefront_core::ports::Snapshot;
use std::collections::HashMap;
use std::sync::Arc;

/// The rows of `ducklake_column`, by table and parent.
type Columns = HashMap<(TableId, Option<ColumnId>), Vec<Row>>;

/// The catalog at one snapshot.
struct Reader<'a> {
    connection: &'a Connection,
    lake: &'a Lake,
    snapshot_id: SnapshotId,
}

/// A row of `ducklake_table`.
#[derive(PartialEq)]
pub(super) struct Listed {
    id: TableId,
    schema: String,
    name: String,
    pub folder: String,
    /// When it got its name.
    named_at: SnapshotId,
}

impl Schema {
    /// `attachment` is the name of the lake or of its internal attachment.
    pub fn load(connection: &Connection, lake: &Lake, attachment: &str, snapshot: Snapshot) -> Result<Self> {
        Self::load_after(connection, lake, attachment, snapshot, None)
    }

    /// As [`Schema::load`]. The tables that have not changed since the earlier schema `known` are taken from that.
    pub fn load_after(
        connection: &Connection,
        lake: &Lake,
        attachment: &str,
        snapshot: Snapshot,
        known: Option<&Self>,
    ) -> Result<Self> {
        let reader = Reader { connection, lake, snapshot_id: snapshot.id };
        let since = known.map_or(Ok(None), |known| Since::find(connection, lake, known, snapshot.id))?;
        let mut loaded = Self { version: snapshot.schema_version, snapshot_id: snapshot.id, ..Self::default() };
        let listed = reader.list(&mut loaded)?;
        let keys_id = listed.iter().find(|table| table.schema == system_tables::SCHEMA && table.name == "keys");
        loaded.keys = match (keys_id, &since) {
            (None, _) => Arc::default(),
            (Some(_), Some(since)) if !since.have_keys_changed => since.known.keys.clone(),
            (Some(_), _) => Arc::new(system_tables::keys(connection, attachment, snapshot.id)?),
        };
        let mut changed = Vec::new();
        for table in listed {
            let is_same = |since: &&Since| {
                !since.altered.contains(&table.id) && since.known.keys.get(&table.id) == loaded.keys.get(&table.id)
            };
            match since.as_ref().filter(is_same).and_then(|since| since.known.described.get(&table.id)) {
                Some(known) if known.listed == table => loaded.add(known.clone()),
                _ => changed.push(table),
            }
        }
        let described = reader.describe(changed, since.is_some(), &loaded.keys)?;
        described.into_iter().for_each(|table| loaded.add(Arc::new(table)));
        loaded.system_tables.sort_by_key(|table| table.id);
        Ok(loaded)
    }

    /// For a lake that is only attached. An open one keeps its schema in its store.
    pub fn newest(connection: &Connection, lake: &Lake) -> Result<Self> {
        Self::load(connection, lake, &lake.name, lake.snapshot(connection)?)
    }

    fn add(&mut self, described: Arc<Described>) {
        let table = described.table.clone();
        self.described.insert(table.id, described);
        if table.schema == system_tables::SCHEMA {
            self.system_tables.push(table);
        } else {
            self.ids.insert((table.schema.to_ascii_lowercase(), table.name.to_ascii_lowercase()), table.id);
            self.tables.insert(table.id, table);
        }
    }
}

impl Reader<'_> {
    /// The rows of one of the catalog's tables that the snapshot sees, and that meet `condition`.
    fn current(&self, columns: &str, table: &str, condition: &str) -> Result<Vec<Row>> {
        let (table, id) = (self.lake.metadata(table), self.snapshot_id);
        self.connection.rows(&format!(
            "SELECT {columns} FROM {table}
             WHERE begin_snapshot <= {id} AND coalesce(end_snapshot > {id}, true) AND {condition} ORDER BY 1"
        ))
    }

    /// Also tells `loaded` of the schemas.
    fn list(&self, loaded: &mut Schema) -> Result<Vec<Listed>> {
        let Self { connection, lake, .. } = *self;
        let folder = |parent: &str, row: &Row| -> Result<String> {
            let path = row.get::<Option<String>>(2)?.unwrap_or_default();
            Ok(if row.get::<Option<bool>>(3)? == Some(false) { path } else { format!("{parent}{path}") })
        };
        // A schema inside another is left to plain SQL. By its own name alone, it could pass for one at the top.
        let can_nest = lake.columns_of(connection, "ducklake_schema")?.iter().any(|name| name == "parent_schema_id");
        let is_at_top = if can_nest { "parent_schema_id IS NULL" } else { "true" };
        let (mut schemas, wanted) =
            (HashMap::new(), "schema_id, schema_name, path, path_is_relative, schema_uuid::VARCHAR");
        for row in self.current(wanted, "ducklake_schema", is_at_top)? {
            let name: String = row.get(1)?;
            if name == system_tables::SCHEMA {
                loaded.lake_id = row.get(4)?;
            }
            loaded.schemas.push(name.clone());
            schemas.insert(row.get::<i64>(0)?, (name, folder(&lake.data_path, &row)?));
        }
        for row in self.current("DISTINCT schema_id", "ducklake_macro", "true")? {
            loaded.macro_schemas.extend(schemas.get(&row.get::<i64>(0)?).map(|(name, _)| name.clone()));
        }
        let (mut listed, wanted) =
            (Vec::new(), "table_id, table_name, path, path_is_relative, schema_id, begin_snapshot");
        for row in self.current(wanted, "ducklake_table", "true")? {
            let Some((schema, parent)) = schemas.get(&row.get::<i64>(4)?) else { continue };
            let (id, name, named_at) = (row.get(0)?, row.get(1)?, row.get(5)?);
            listed.push(Listed { id, schema: schema.clone(), name, folder: folder(parent, &row)?, named_at });
        }
        Ok(listed)
    }

    /// `are_some` says that the snapshot has other tables too.
    fn describe(&self, tables: Vec<Listed>, are_some: bool, keys: &Keys) -> Result<Vec<Described>> {
        if tables.is_empty() {
            return Ok(Vec::new());
        }
        let ids = tables.iter().map(|table| table.id.to_string());
        let condition = if are_some { format!("table_id IN ({})", sql::list(ids)) } else { "true".into() };
        let mut columns = Columns::new();
        let wanted = "column_order, table_id, parent_column, column_id, column_name, column_type, nulls_allowed,
                      initial_default, default_value, default_value_type";
        for row in self.current(wanted, "ducklake_column", &condition)? {
            columns.entry((row.get(1)?, row.get(2)?)).or_default().push(row);
        }
        let schemes = self.current("partition_id", "ducklake_partition_info", &condition)?;
        let mut partitionings = Partitioning::load(self.connection, self.lake, schemes)?;
        let describe = |listed: Listed| {
            let (id, schema, name) = (listed.id, listed.schema.clone(), listed.name.clone());
            let (fields, partitioning) = (fields(&columns, id, None)?, partitionings.remove(&id).unwrap_or_default());
            // A key that has lost a column is no key.
            let position = |id: &ColumnId| fields.iter().position(|field| field.id == *id);
            let key: Option<Vec<_>> = keys.get(&id).and_then(|key| key.columns.iter().map(position).collect());
            let order_by = key.as_ref().and_then(|_| position(&keys.get(&id)?.order_by?));
            let (key, partitions) = (key.unwrap_or_default(), partitioning.plain_columns());
            let table = Table { id, schema, name, fields, key, order_by, partitions, layout: 0 };
            let obstacle = partitioning.obstacle(&table, &listed.folder);
            Ok(Described { table: Arc::new(table.sealed()), listed, partitioning, obstacle })
        };
        tables.into_iter().map(describe).collect()
    }
}

fn fields(columns: &Columns, table_id: TableId, parent: Option<ColumnId>) -> Result<Vec<Field>> {
    let field = |row: &Row| {
        let id = row.get(3)?;
        let children = fields(columns, table_id, Some(id))?;
        let is_expression = row.get::<Option<String>>(9)?.as_deref() == Some("expression");
        // DuckLake itself reads the text NULL as no default.
        let default = row.get::<Option<String>>(8)?.filter(|text| text != "NULL");
        Ok(Field {
            id,
            name: row.get(4)?,
            ty: parse_type(&row.get::<String>(5)?, &children),
            nullable: parent.is_some() || row.get::<Option<bool>>(6)? != Some(false),
            initial: row.get(7)?,
            default: default.map(if is_expression { DefaultValue::Expression } else { DefaultValue::Literal }),
            children,
        })
    };
    columns.get(&(table_id, parent)).into_iter().flatten().map(field).collect()
}
