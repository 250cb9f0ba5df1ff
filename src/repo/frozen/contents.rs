//! The files that a frozen catalog names. Paths are relative to the data path.

use super::{FOLDERS, Frozen};
use crate::data::Row;
use crate::error::{Result, bail};
use crate::sql;
use crate::storage::check_key;
use percent_encoding::percent_decode_str;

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

impl Frozen<'_> {
    pub fn format(&self) -> Result<String> {
        Ok(self.0.option("version")?.unwrap_or_default())
    }

    pub fn last_snapshot(&self) -> Result<i64> {
        self.0.connection.value(&self.0.sql("SELECT max(snapshot_id) FROM {db}.ducklake_snapshot"))
    }

    /// The files of every snapshot. It is an error if one of them, or a folder for new ones, is outside the data path.
    pub fn files(&self) -> Result<Vec<File>> {
        let folders = self.0.rows(
            "SELECT path, path_is_relative FROM {db}.ducklake_schema
             UNION SELECT path, path_is_relative FROM {db}.ducklake_table",
        )?;
        for row in folders {
            let folder: String = row.get(0)?;
            check_inside(&format!("{folder}file"), row.get(1)?, &folder)?;
        }
        let files = self.0.rows(&format!(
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
}

pub(super) fn file(row: &Row, first: usize) -> Result<File> {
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
