//! What a frozen catalog holds. Paths are relative to the data path.

use super::{FOLDERS, Frozen};
use crate::data::Row;
use crate::error::{Result, bail};
use crate::ids::{ColumnId, TableId};
use crate::sql;
use crate::storage::check_key;
use percent_encoding::percent_decode_str;
use std::collections::BTreeMap;

pub(super) const TABLES_READ: [&str; 7] = [
    "ducklake_metadata",
    "ducklake_snapshot",
    "ducklake_schema",
    "ducklake_table",
    "ducklake_column",
    "ducklake_data_file",
    "ducklake_delete_file",
];

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct File {
    pub path: String,
    pub rows: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct DataFile {
    #[serde(flatten)]
    pub file: File,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletes: Option<File>,
}

#[derive(Clone, Debug)]
pub struct FrozenColumn {
    pub id: ColumnId,
    /// The column of which this is a field or the element.
    pub parent: Option<ColumnId>,
    pub name: String,
    /// DuckLake's name for it.
    pub ty: String,
    pub nullable: bool,
    pub was_renamed: bool,
}

#[derive(Clone, Debug, Default)]
pub struct FrozenTable {
    pub id: TableId,
    pub uuid: String,
    pub schema: String,
    pub name: String,
    pub columns: Vec<FrozenColumn>,
    pub files: Vec<DataFile>,
}

impl FrozenTable {
    pub fn row_count(&self) -> u64 {
        let rows = |data: &DataFile| data.file.rows.saturating_sub(data.deletes.as_ref().map_or(0, |file| file.rows));
        self.files.iter().map(rows).fold(0, u64::saturating_add)
    }
}

impl Frozen<'_> {
    pub fn format(&self) -> Result<String> {
        Ok(self.0.option("version")?.unwrap_or_default())
    }

    pub fn last_snapshot(&self) -> Result<i64> {
        self.0.connection.value(&self.0.sql("SELECT max(snapshot_id) FROM {db}.ducklake_snapshot"))
    }

    /// The files of every snapshot. It is an error if one of them, or a folder for new ones, is outside the data path.
    pub fn files(&self) -> Result<Vec<File>> {
        let folders = self.rows(
            "SELECT path, path_is_relative FROM {db}.ducklake_schema
             UNION SELECT path, path_is_relative FROM {db}.ducklake_table",
        )?;
        for row in folders {
            let folder: String = row.get(0)?;
            check_inside(&format!("{folder}file"), row.get(1)?, &folder)?;
        }
        let files = self.rows(&format!(
            "SELECT if(path_is_relative, folder || path, path), rows, file_size_bytes, path_is_relative FROM (
                 SELECT table_id, path, path_is_relative, record_count AS rows, file_size_bytes FROM {{db}}.ducklake_data_file
                 UNION ALL
                 SELECT table_id, path, path_is_relative, delete_count, file_size_bytes FROM {{db}}.ducklake_delete_file
             ) LEFT JOIN {FOLDERS} USING (table_id) ORDER BY 1"
        ))?;
        let checked = |row: &Row| {
            let file = file(row, 0)?;
            check_inside(&file.path, row.get(3)?, &file.path).map(|()| file)
        };
        files.iter().map(checked).collect()
    }

    /// The tables of the last snapshot.
    pub fn tables(&self) -> Result<Vec<FrozenTable>> {
        let mut tables = BTreeMap::new();
        for row in self.rows(
            "SELECT table_id, table_uuid::VARCHAR, schema_name, table_name
             FROM {db}.ducklake_table t JOIN {db}.ducklake_schema s USING (schema_id)
             WHERE t.end_snapshot IS NULL AND s.end_snapshot IS NULL",
        )? {
            let (id, uuid, schema, name) = (row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?);
            tables.insert(id, FrozenTable { id, uuid, schema, name, ..FrozenTable::default() });
        }
        for row in self.rows(
            "SELECT table_id, column_id, parent_column, column_name, column_type, nulls_allowed,
                 count(DISTINCT column_name) OVER (PARTITION BY table_id, column_id) > 1
             FROM {db}.ducklake_column QUALIFY end_snapshot IS NULL ORDER BY column_order ASC",
        )? {
            let Some(table) = tables.get_mut(&row.get(0)?) else { continue };
            let (id, parent, name, ty) = (row.get(1)?, row.get(2)?, row.get(3)?, row.get(4)?);
            table.columns.push(FrozenColumn { id, parent, name, ty, nullable: row.get(5)?, was_renamed: row.get(6)? });
        }
        for row in self.rows(&format!(
            "SELECT f.table_id, folder || f.path, record_count, f.file_size_bytes, folder || d.path, delete_count, d.file_size_bytes
             FROM {{db}}.ducklake_data_file f JOIN {FOLDERS} USING (table_id)
             LEFT JOIN {{db}}.ducklake_delete_file d ON d.data_file_id = f.data_file_id AND d.end_snapshot IS NULL
             WHERE f.end_snapshot IS NULL ORDER BY f.data_file_id ASC"
        ))? {
            let Some(table) = tables.get_mut(&row.get(0)?) else { continue };
            let deletes = row.get::<Option<String>>(4)?.map(|_| file(&row, 4)).transpose()?;
            table.files.push(DataFile { file: file(&row, 1)?, deletes });
        }
        Ok(tables.into_values().collect())
    }

    fn rows(&self, template: &str) -> Result<Vec<Row>> {
        self.0.connection.rows(&self.0.sql(template))
    }
}

fn file(row: &Row, first: usize) -> Result<File> {
    Ok(File { path: row.get(first)?, rows: row.get(first + 1)?, bytes: row.get(first + 2)? })
}

fn check_inside(path: &str, relative: bool, shown: &str) -> Result<()> {
    // A web server decodes the path before it follows it.
    let climbs = path.split('/').any(|part| percent_decode_str(part).decode_utf8_lossy() == "..");
    if !relative || climbs || check_key(path).is_err() {
        bail!(
            Invalid,
            "the catalog names {}, which is outside its table's place in the data folder",
            sql::literal(shown)
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::check_inside;

    #[test]
    fn paths_that_leave_the_data_folder_are_refused() {
        for path in ["main/../../x", "/etc/x", "main/%2e%2E/x", "main\\..\\x", "s3://bucket/x"] {
            assert!(check_inside(path, true, path).is_err(), "{path}");
        }
        assert!(check_inside("main/t/x", false, "").is_err());
        assert!(check_inside("main/t/k=a%2F..%2Fb/x", true, "").is_ok());
    }
}
