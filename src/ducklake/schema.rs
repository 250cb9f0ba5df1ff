//! A lake's tables at one snapshot, read from its catalog by id.

mod partitions;

use super::Lake;
use crate::data::{DefaultValue, Field, Row, Table, Type};
use crate::error::{Result, bail, error};
use crate::host::Connection;
use crate::ids::{ColumnId, TableId};
use crate::{sql, system_tables};
use lakefront_core::ports::Snapshot;
use partitions::Partitioning;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

pub struct Schema {
    pub version: i64,
    /// The uuid of the schema `_lakefront`, if the lake has it. It is the lake's identity.
    pub lake_id: Option<String>,
    /// The users' tables, by id.
    pub tables: BTreeMap<TableId, Arc<Table>>,
    pub system_tables: Vec<Arc<Table>>,
    /// The names of the schemas that have macros.
    pub macro_schemas: Vec<String>,
    ids: HashMap<(String, String), TableId>,
    folders: HashMap<TableId, String>,
    /// By table id, why DuckLake can write no file of it.
    obstacles: HashMap<TableId, String>,
    schemas: Vec<String>,
}

/// The rows of `ducklake_column`, by table and parent.
type Columns = HashMap<(TableId, Option<ColumnId>), Vec<Row>>;

impl Schema {
    /// `attachment` is the name of the lake or of its internal attachment.
    pub fn load(connection: &Connection, lake: &Lake, attachment: &str, snapshot: Snapshot) -> Result<Self> {
        let current = |columns: &str, table: &str| {
            let (table, id) = (lake.metadata(table), snapshot.id);
            connection.rows(&format!(
                "SELECT {columns} FROM {table} WHERE begin_snapshot <= {id} AND coalesce(end_snapshot > {id}, true) ORDER BY 1"
            ))
        };
        let folder = |parent: &str, row: &Row| -> Result<String> {
            let path = row.get::<Option<String>>(2)?.unwrap_or_default();
            Ok(if row.get::<Option<bool>>(3)? == Some(false) { path } else { format!("{parent}{path}") })
        };
        let (lake_id, tables, system_tables, macro_schemas, ids, folders, obstacles, schemas) = Default::default();
        let mut loaded = Self {
            version: snapshot.schema_version,
            lake_id,
            tables,
            system_tables,
            macro_schemas,
            ids,
            folders,
            obstacles,
            schemas,
        };

        let mut schemas = HashMap::new();
        let can_nest = lake.columns_of(connection, "ducklake_schema")?.iter().any(|name| name == "parent_schema_id");
        let wanted = format!(
            "schema_id, schema_name, path, path_is_relative, schema_uuid::VARCHAR, {}",
            if can_nest { "parent_schema_id IS NOT NULL" } else { "false" }
        );
        for row in current(&wanted, "ducklake_schema")? {
            // A schema inside another is left to plain SQL. By its own name alone, it could pass for one at the top.
            if row.get(5)? {
                continue;
            }
            let name: String = row.get(1)?;
            if name == system_tables::SCHEMA {
                loaded.lake_id = row.get(4)?;
            }
            loaded.schemas.push(name.clone());
            schemas.insert(row.get::<i64>(0)?, (name, folder(&lake.data_path, &row)?));
        }
        for row in current("DISTINCT schema_id", "ducklake_macro")? {
            loaded.macro_schemas.extend(schemas.get(&row.get::<i64>(0)?).map(|(name, _)| name.clone()));
        }
        let mut columns = Columns::new();
        let wanted = "column_order, table_id, parent_column, column_id, column_name, column_type, nulls_allowed,
                      initial_default, default_value, default_value_type";
        for row in current(wanted, "ducklake_column")? {
            columns.entry((row.get(1)?, row.get(2)?)).or_default().push(row);
        }
        let mut partitionings =
            Partitioning::load(connection, lake, current("partition_id", "ducklake_partition_info")?)?;
        let mut found = Vec::new();
        for row in current("table_id, table_name, path, path_is_relative, schema_id", "ducklake_table")? {
            let Some((schema, parent)) = schemas.get(&row.get::<i64>(4)?) else { continue };
            let id = row.get(0)?;
            loaded.folders.insert(id, folder(parent, &row)?);
            let fields = fields(&columns, id, None)?;
            let partitioning = partitionings.remove(&id).unwrap_or_default();
            let partitions = partitioning.plain_columns();
            let table = Table { id, schema: schema.clone(), name: row.get(1)?, fields, partitions, ..Table::default() };
            loaded
                .obstacles
                .extend(partitioning.obstacle(&table, loaded.folder(&table)).map(|obstacle| (id, obstacle)));
            found.push(table);
        }
        let has_keys = found.iter().any(|table| table.schema == system_tables::SCHEMA && table.name == "keys");
        let keys = if has_keys { system_tables::keys(connection, attachment, snapshot.id)? } else { HashMap::new() };
        found.into_iter().for_each(|table| loaded.add(table, &keys));
        Ok(loaded)
    }

    /// For a lake that is only attached. An open one keeps its schema in its store.
    pub fn newest(connection: &Connection, lake: &Lake) -> Result<Self> {
        Self::load(connection, lake, &lake.name, lake.snapshot(connection)?)
    }

    fn add(&mut self, mut table: Table, keys: &HashMap<TableId, Vec<ColumnId>>) {
        // A key that has lost a column is no key.
        let position = |id: &ColumnId| table.fields.iter().position(|field| field.id == *id);
        table.key = keys.get(&table.id).and_then(|ids| ids.iter().map(position).collect()).unwrap_or_default();
        let table = Arc::new(table.sealed());
        if table.schema == system_tables::SCHEMA {
            self.system_tables.push(table);
        } else {
            self.ids.insert((table.schema.to_ascii_lowercase(), table.name.to_ascii_lowercase()), table.id);
            self.tables.insert(table.id, table);
        }
    }

    pub fn get(&self, schema: &str, table: &str) -> Option<&Arc<Table>> {
        self.tables.get(self.ids.get(&(schema.to_ascii_lowercase(), table.to_ascii_lowercase()))?)
    }

    pub fn has_schema(&self, name: &str) -> bool {
        self.schemas.iter().any(|known| known.eq_ignore_ascii_case(name))
    }

    /// A table by the name that a user gave.
    pub fn find(&self, name: &str) -> Result<&Arc<Table>> {
        let path = sql::split_path(name)?;
        let (schema, table) = match &path[..] {
            [table] => ("main", table),
            [schema, table] => (schema.as_str(), table),
            _ => bail!(Invalid, "{name} is no table's name: write 'table' or 'schema.table', without the lake"),
        };
        self.get(schema, table).ok_or_else(|| {
            let advice = match self.schemas.iter().find_map(|schema| self.get(schema, table)) {
                Some(other) if !self.has_schema(schema) || path.len() == 1 => {
                    format!(
                        "did you mean '{}.{}'? That is its schema and name, without the lake",
                        other.schema, other.name
                    )
                }
                _ => "check the name, or CREATE it in the lake and commit that first".into(),
            };
            error!(Invalid, "there is no table {name}: {advice}").because(crate::error::Reason::NoSuchTable)
        })
    }

    /// Refuses a table of which no flush could succeed.
    pub fn check_flushable(&self, table: &Table) -> Result<()> {
        self.obstacles
            .get(&table.id)
            .map_or(Ok(()), |obstacle| bail!(Invalid, "table {table} cannot be flushed, as {obstacle}"))
    }

    pub fn system_table(&self, name: &str) -> Option<&Arc<Table>> {
        self.system_tables.iter().find(|table| table.name == name)
    }

    /// Where a table's new files go.
    pub fn folder(&self, table: &Table) -> &str {
        self.folders.get(&table.id).map_or("", String::as_str)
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

pub(super) fn parse_type(name: &str, children: &[Field]) -> Type {
    let decimal = || {
        let (width, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
        Some(Type::Decimal(width.trim().parse().ok()?, scale.trim().parse().ok()?))
    };
    match (name, children) {
        ("boolean", _) => Type::Boolean,
        ("int8", _) => Type::TinyInt,
        ("int16", _) => Type::SmallInt,
        ("int32", _) => Type::Integer,
        ("int64", _) => Type::BigInt,
        ("int128", _) => Type::HugeInt,
        ("uint8", _) => Type::UTinyInt,
        ("uint16", _) => Type::USmallInt,
        ("uint32", _) => Type::UInteger,
        ("uint64", _) => Type::UBigInt,
        ("uint128", _) => Type::UHugeInt,
        ("float32", _) => Type::Float,
        ("float64", _) => Type::Double,
        ("date", _) => Type::Date,
        ("time", _) => Type::Time,
        ("time_ns", _) => Type::TimeNs,
        ("timetz", _) => Type::TimeTz,
        ("timestamp" | "timestamp_us", _) => Type::Timestamp,
        ("timestamp_s", _) => Type::TimestampS,
        ("timestamp_ms", _) => Type::TimestampMs,
        ("timestamp_ns", _) => Type::TimestampNs,
        ("timestamptz", _) => Type::TimestampTz,
        ("interval", _) => Type::Interval,
        ("uuid", _) => Type::Uuid,
        ("varchar", _) => Type::Varchar,
        ("json", _) => Type::Json,
        ("blob", _) => Type::Blob,
        ("geometry", _) => Type::Geometry,
        ("list", [element]) => Type::list(element.ty.clone()),
        ("map", [key, value]) => Type::Map(Box::new(key.ty.clone()), Box::new(value.ty.clone())),
        ("struct", _) => Type::Struct(children.iter().map(|field| (field.name.clone(), field.ty.clone())).collect()),
        // The name goes into SQL as it is, and the catalog may be a stranger's.
        _ => decimal().unwrap_or_else(|| {
            Type::Opaque(name.to_uppercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "_"))
        }),
    }
}
