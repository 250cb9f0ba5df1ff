//! All that a catalog says of its last snapshot, other than statistics.

use super::File;
use crate::data::{Field, Row, SYSTEM_SCHEMA, Type};
use crate::ducklake::parse_type;
use crate::ids::{ColumnId, TableId};
use crate::sql;
use crate::system_tables::StoredKey;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Default)]
pub struct Outline {
    /// By their names in lower case.
    pub schemas: BTreeMap<String, FrozenSchema>,
    pub tables: Vec<FrozenTable>,
    pub items: BTreeMap<ItemName, Item>,
}

#[derive(Clone)]
pub struct FrozenSchema {
    pub id: i64,
    pub name: String,
    pub path: String,
}

#[derive(Clone, Default)]
pub struct FrozenTable {
    pub id: TableId,
    /// Empty for a table that is yet to be made.
    pub uuid: String,
    pub schema: String,
    pub name: String,
    /// Within its schema's.
    pub path: String,
    pub columns: Vec<FrozenColumn>,
    /// The highest that it has ever given.
    pub last_column_id: ColumnId,
    /// The [`FrozenColumn::birth`] of each column that it has dropped.
    pub dropped: BTreeSet<String>,
    pub files: Vec<DataFile>,
    pub key: StoredKey,
    /// Each column with its transform, such as `identity`.
    pub partitioning: Vec<(ColumnId, String)>,
    pub sorting: Vec<SortKey>,
    pub comment: Option<String>,
    pub options: BTreeMap<String, String>,
}

/// A column, or a part of a nested one.
#[derive(Clone, Default)]
pub struct FrozenColumn {
    pub id: ColumnId,
    pub name: String,
    /// DuckLake's name for it.
    pub ty: String,
    /// A struct's fields, a list's element, or a map's key and value.
    pub parts: Vec<FrozenColumn>,
    pub nullable: bool,
    /// What the rows that were written before it was added hold in it.
    pub initial: Option<String>,
    /// The default's text, whether that is a `literal` or an `expression`, and its dialect.
    pub default: Option<[String; 3]>,
    pub comment: Option<String>,
    pub was_renamed: bool,
    /// Names the statement that added it. Its id would not: two branches give the same id to different columns.
    pub birth: String,
    /// Its birth, and those of the columns that were merged into it. Columns that share one are the same column.
    pub origins: BTreeSet<String>,
}

#[derive(Clone, PartialEq, Eq, serde::Serialize)]
pub struct DataFile {
    #[serde(skip)]
    pub id: i64,
    #[serde(flatten)]
    pub file: File,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletes: Option<File>,
}

#[derive(Clone, PartialEq)]
pub struct SortKey {
    pub expression: String,
    /// Its dialect, direction and order of NULLs.
    pub manner: [String; 3],
}

/// What a view, a macro or an option of a schema or of the lake is known by. The names are in lower case.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ItemName {
    /// `view`, `macro`, `table_macro` or `option`.
    pub kind: &'static str,
    pub schema: Option<String>,
    pub name: String,
}

#[derive(Clone)]
pub struct Item {
    pub id: i64,
    pub name: String,
    pub definition: Definition,
}

#[derive(Clone, PartialEq)]
pub enum Definition {
    View {
        dialect: String,
        sql: String,
        aliases: String,
        comment: Option<String>,
    },
    /// The catalog's rows, without the macro's id.
    Macro {
        bodies: Vec<Row>,
        parameters: Vec<Row>,
    },
    Option(String),
}

impl Outline {
    /// All but lakefront's own.
    pub fn users_tables(&self) -> impl Iterator<Item = &FrozenTable> {
        self.tables.iter().filter(|table| table.schema != SYSTEM_SCHEMA)
    }

    pub fn system_table(&self, name: &str) -> Option<&FrozenTable> {
        self.tables.iter().find(|table| table.schema == SYSTEM_SCHEMA && table.name == name)
    }
}

impl FrozenTable {
    pub fn full_name(&self) -> String {
        full_name(&self.schema, &self.name)
    }

    pub fn row_count(&self) -> u64 {
        let rows = |data: &DataFile| data.file.rows.saturating_sub(data.deletes.as_ref().map_or(0, |file| file.rows));
        self.files.iter().map(rows).fold(0, u64::saturating_add)
    }

    /// Each column, followed by its parts.
    pub fn all_columns(&self) -> Vec<&FrozenColumn> {
        fn add<'a>(all: &mut Vec<&'a FrozenColumn>, columns: &'a [FrozenColumn]) {
            for column in columns {
                all.push(column);
                add(all, &column.parts);
            }
        }
        let mut all = Vec::new();
        add(&mut all, &self.columns);
        all
    }

    pub fn column(&self, id: ColumnId) -> Option<&FrozenColumn> {
        self.all_columns().into_iter().find(|column| column.id == id)
    }
}

impl FrozenColumn {
    pub fn duckdb_type(&self) -> Type {
        let field = |part: &Self| Field {
            id: part.id,
            name: part.name.clone(),
            ty: part.duckdb_type(),
            nullable: true,
            children: Vec::new(),
            initial: None,
            default: None,
        };
        parse_type(&self.ty, &self.parts.iter().map(field).collect::<Vec<_>>())
    }

    /// Whether they are defined alike. Their parts may differ.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.name, &self.ty, self.nullable) == (&other.name, &other.ty, other.nullable)
            && (&self.default, &self.comment) == (&other.default, &other.comment)
    }
}

impl ItemName {
    /// For an option, that of its schema, if it has one.
    pub fn full_name(&self, item: &Item) -> Option<String> {
        let schema = self.schema.as_ref()?;
        Some(if self.kind == "option" { schema.clone() } else { full_name(schema, &item.name) })
    }
}

impl Definition {
    /// For people to read.
    pub fn text(&self) -> String {
        let texts = |rows: &[Row], at| sql::list(rows.iter().filter_map(|row| row.get(at).ok()));
        match self {
            Self::View { sql, aliases, .. } if aliases.is_empty() => sql.clone(),
            Self::View { sql, aliases, .. } => format!("({aliases}) AS {sql}"),
            Self::Macro { bodies, parameters } => format!("({}) AS {}", texts(parameters, 2), texts(bodies, 2)),
            Self::Option(value) => value.clone(),
        }
        .replace("{DUCKLAKE_CATALOG}.", "")
    }
}

/// `schema.table`, with quotes only where it would be misread without.
pub fn full_name(schema: &str, name: &str) -> String {
    let part = |name: &str| if name.contains(['.', '"']) { sql::identifier(name) } else { name.to_owned() };
    format!("{}.{}", part(schema), part(name))
}
