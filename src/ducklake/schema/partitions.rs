//! How tables are partitioned, and which of them DuckLake lets be declared although it can write no file of them.

use crate::data::{Row, Table, Type};
use crate::disk::{self, NAME_BYTES};
use crate::ducklake::Lake;
use crate::error::Result;
use crate::host::Connection;
use crate::ids::{ColumnId, TableId};
use crate::sql;
use std::collections::HashMap;

/// A table's `PARTITIONED BY`: the id of each column, with its transform.
#[derive(Default)]
pub struct Partitioning(Vec<(ColumnId, String)>);

impl Partitioning {
    /// By table id. `schemes` are rows of `ducklake_partition_info`.
    pub fn load(connection: &Connection, lake: &Lake, schemes: Vec<Row>) -> Result<HashMap<TableId, Self>> {
        let mut tables: HashMap<TableId, Self> = HashMap::new();
        if schemes.is_empty() {
            return Ok(tables);
        }
        let ids = schemes.iter().map(|row| Ok(row.get::<i64>(0)?.to_string())).collect::<Result<Vec<_>>>()?;
        for row in connection.rows(&format!(
            "SELECT table_id, column_id, transform FROM {} WHERE partition_id IN ({}) ORDER BY partition_key_index ASC",
            lake.metadata("ducklake_partition_column"),
            sql::list(ids)
        ))? {
            tables.entry(row.get(0)?).or_default().0.push((row.get(1)?, row.get(2)?));
        }
        Ok(tables)
    }

    /// The columns that partition the table without a transform.
    pub fn plain_columns(&self) -> Vec<ColumnId> {
        let mut ids: Vec<_> =
            self.0.iter().filter(|(_, transform)| transform == "identity").map(|(id, _)| *id).collect();
        ids.sort();
        ids
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// SQL for the folder that DuckLake gives a row whose columns are `c0, c1, ...`, within the table's. It ends before the
    /// first bucket, since DuckLake does not always hash the right value. `None` if that leaves nothing.
    pub fn folder_sql(&self, table: &Table) -> Option<String> {
        let (mut names, mut parts) = (Vec::<String>::new(), Vec::new());
        for (id, transform) in &self.0 {
            let position = table.fields.iter().position(|field| field.id == *id)?;
            let column = &table.fields[position].name;
            let (name, value) = match transform.as_str() {
                "identity" => (column, format!("c{position}")),
                "year" | "month" | "day" | "hour" => (transform, format!("{transform}(c{position})")),
                _ => break,
            };
            let is_taken = names.iter().any(|taken| taken.eq_ignore_ascii_case(name));
            let name = if is_taken { format!("{name}_{column}") } else { name.clone() };
            parts.push(format!(
                "url_encode({}) || '=' || coalesce(url_encode({value}::VARCHAR), '__HIVE_DEFAULT_PARTITION__') || '/'",
                sql::literal(&name)
            ));
            names.push(name);
        }
        Some(parts.join(" || ")).filter(|sql| !sql.is_empty())
    }

    /// Why no row of `table` can be written to `folder`, whatever its values.
    pub fn obstacle(&self, table: &Table, folder: &str) -> Option<String> {
        if disk::local_path(folder).is_some_and(|folder| folder.iter().any(|name| name.len() > NAME_BYTES)) {
            return Some(format!("its folder's name has more than {NAME_BYTES} bytes: create it under a shorter name"));
        }
        let plain = self.plain_columns();
        self.0.iter().find_map(|(id, transform)| {
            let field = table.fields.iter().find(|field| field.id == *id)?;
            let fault = match transform.as_str() {
                "identity" if plain.iter().filter(|other| *other == id).count() > 1 => format!("{} twice", field.name),
                "year" | "month" | "day" | "hour" if !has_part(&field.ty, transform) => {
                    format!("{transform}({}), which the type {} does not have", field.name, field.ty)
                }
                _ => return None,
            };
            Some(format!("it is partitioned by {fault}: SET PARTITIONED BY something else"))
        })
    }
}

fn has_part(ty: &Type, part: &str) -> bool {
    match ty {
        Type::Date | Type::Interval => true,
        Type::Timestamp | Type::TimestampS | Type::TimestampMs | Type::TimestampNs | Type::TimestampTz => true,
        Type::Time | Type::TimeNs | Type::TimeTz => part == "hour",
        _ => false,
    }
}
