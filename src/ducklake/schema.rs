//! A lake's tables at one snapshot, read from its catalog by id.

mod load;
mod partitions;
mod since;

use crate::data::{Batch, Changes, Field, Table, Type};
use crate::error::{Result, bail, error};
use crate::host::Connection;
use crate::ids::{SnapshotId, TableId};
use crate::sql;
use crate::system_tables::StoredKey;
use lakefront_core::entry::Layouts;
use partitions::Partitioning;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

#[derive(Default)]
pub struct Schema {
    pub version: i64,
    /// The uuid of the schema `_lakefront`, if the lake has it. It is the lake's identity.
    pub lake_id: Option<String>,
    /// The users' tables, by id.
    pub tables: BTreeMap<TableId, Arc<Table>>,
    pub system_tables: Vec<Arc<Table>>,
    /// The names of the schemas that have macros.
    pub macro_schemas: Vec<String>,
    /// At which it was read.
    pub(super) snapshot_id: SnapshotId,
    ids: HashMap<(String, String), TableId>,
    described: HashMap<TableId, Arc<Described>>,
    keys: Arc<Keys>,
    schemas: Vec<String>,
}

type Keys = HashMap<TableId, StoredKey>;

/// All that is known of one table. Schemas share it for as long as the table does not change.
struct Described {
    table: Arc<Table>,
    listed: load::Listed,
    partitioning: Partitioning,
    /// Why DuckLake can write no file of it.
    obstacle: Option<String>,
}

impl Layouts<Changes> for Schema {
    fn is_current(&self, step: &Changes) -> bool {
        self.any_table(step.table.id).is_some_and(|table| table.layout == step.table.layout)
    }
}

impl Schema {
    /// Whether a table is known to be as it was in `earlier`, after which this schema was loaded.
    pub fn has_same_table(&self, earlier: &Self, id: TableId) -> bool {
        self.described.get(&id).map(Arc::as_ptr) == earlier.described.get(&id).map(Arc::as_ptr)
    }

    pub fn get(&self, schema: &str, table: &str) -> Option<&Arc<Table>> {
        self.tables.get(self.ids.get(&(schema.to_ascii_lowercase(), table.to_ascii_lowercase()))?)
    }

    /// A user's table, or a system table.
    pub fn any_table(&self, id: TableId) -> Option<&Arc<Table>> {
        self.described.get(&id).map(|described| &described.table)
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
        let obstacle = self.described.get(&table.id).and_then(|described| described.obstacle.as_ref());
        obstacle.map_or(Ok(()), |obstacle| bail!(Invalid, "table {table} cannot be flushed, as {obstacle}"))
    }

    pub fn system_table(&self, name: &str) -> Option<&Arc<Table>> {
        self.system_tables.iter().find(|table| table.name == name)
    }

    /// Where a table's new files go.
    pub fn folder(&self, table: &Table) -> &str {
        self.described.get(&table.id).map_or("", |described| &described.listed.folder)
    }

    pub fn is_partitioned(&self, table: &Table) -> bool {
        self.described.get(&table.id).is_some_and(|described| !described.partitioning.is_empty())
    }

    /// The folders within the table's that these whole rows are expected to go to, if that can be said. They are none if the
    /// table has no partitions.
    pub fn partitions_of(
        &self,
        connection: &Connection,
        table: &Table,
        rows: &Batch,
    ) -> Result<Option<BTreeSet<String>>> {
        if rows.len() == 0 || !self.is_partitioned(table) {
            return Ok(Some(BTreeSet::new()));
        }
        let folder = self.described.get(&table.id).and_then(|described| described.partitioning.folder_sql(table));
        let Some(folder) = folder else { return Ok(None) };
        let staged = connection.stage(rows.clone());
        connection
            .rows(&format!("SELECT DISTINCT {folder} FROM {staged}"))?
            .iter()
            .map(|row| row.get(0).map(Some))
            .collect()
    }
}

pub fn parse_type(name: &str, children: &[Field]) -> Type {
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
