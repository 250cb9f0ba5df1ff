//! What a lake table looks like. As JSON, this is the layout that WAL entries refer to.

use super::Type;
use crate::ids::{ColumnId, SnapshotId, TableId};
use serde::{Deserialize, Serialize};
use std::fmt;
use xxhash_rust::xxh3::xxh3_64;

pub const SYSTEM_SCHEMA: &str = "_lakefront";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub id: TableId,
    pub schema: String,
    pub name: String,
    pub fields: Vec<Field>,
    /// The positions of the key's columns. Empty if there is no key.
    pub key: Vec<usize>,
    /// The position of the column by which a late write to a key is passed over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order_by: Option<usize>,
    /// The ids of the columns whose values, as they are, partition it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partitions: Vec<ColumnId>,
    /// Stands for all of the above. [`Table::sealed`] sets it.
    #[serde(skip)]
    pub layout: i64,
}

/// A column, or a part of a nested one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub id: ColumnId,
    pub name: String,
    #[serde(rename = "type")]
    pub ty: Type,
    pub nullable: bool,
    /// A struct's fields, a list's element, or a map's key and value.
    pub children: Vec<Field>,
    /// What the rows that were written before the column was added hold in it.
    pub initial: Option<String>,
    pub default: Option<DefaultValue>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DefaultValue {
    Literal(String),
    Expression(String),
}

impl Table {
    pub fn sealed(self) -> Self {
        Self { layout: xxh3_64(self.to_json().as_bytes()) as i64, ..self }
    }

    pub fn from_json(json: &str) -> Option<Self> {
        Some(Self { layout: xxh3_64(json.as_bytes()) as i64, ..serde_json::from_str(json).ok()? })
    }

    pub fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// Whether it is one of lakefront's own. Of those, only the dead letters get rows through the log.
    pub fn is_system(&self) -> bool {
        self.schema == SYSTEM_SCHEMA
    }

    pub fn is_keyed(&self) -> bool {
        !self.key.is_empty()
    }

    pub fn key_fields(&self) -> impl Iterator<Item = &Field> {
        self.key.iter().filter_map(|position| self.fields.get(*position))
    }

    /// Finds a column as DuckDB does, in any letter case.
    pub fn position(&self, column: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.name.eq_ignore_ascii_case(column))
    }

    /// The columns' names in a result that has the columns `own` too. One that would collide gets `_1` added.
    pub fn names_beside(&self, own: &[&str]) -> Vec<String> {
        let name = |(position, field): (usize, &Field)| {
            let mut name = field.name.clone();
            while own.iter().any(|own| own.eq_ignore_ascii_case(&name))
                || self.position(&name).is_some_and(|other| other != position)
            {
                name.push_str("_1");
            }
            name
        };
        self.fields.iter().enumerate().map(name).collect()
    }

    /// `c0, c1, ...`: names for the columns that hide none of DuckLake's own.
    pub fn numbered_columns(&self) -> String {
        crate::sql::list((0..self.fields.len()).map(|position| format!("c{position}")))
    }

    /// The table at a snapshot of the lake attached as `catalog`, in SQL, as `lake_row`.
    pub fn at_snapshot(&self, catalog: &str, snapshot: SnapshotId) -> String {
        format!("{} AS lake_row AT (VERSION => {snapshot})", self.path(catalog))
    }

    /// The table's name in SQL, in the database attached as `catalog`.
    pub fn path(&self, catalog: &str) -> String {
        crate::sql::path(&[catalog, &self.schema, &self.name])
    }
}

/// The name as a user would pass it to a function.
impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |name: &str| if name.contains(['.', '"']) { crate::sql::identifier(name) } else { name.to_owned() };
        if self.schema != "main" {
            write!(out, "{}.", part(&self.schema))?;
        }
        out.write_str(&part(&self.name))
    }
}
