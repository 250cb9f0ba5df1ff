//! How a working catalog is known: by the file `<catalog>.fdl.json` beside it.

use super::Catalog;
use crate::disk::beside;
use crate::error::{Context, Result, error};
use crate::host::Connection;
use crate::sql;
use std::path::{Path, PathBuf};

pub const STATE_SUFFIX: &str = ".fdl.json";

fn marker(catalog: &Catalog) -> Option<PathBuf> {
    let Catalog::Sqlite(file) = catalog else { return None };
    Some(beside(file, STATE_SUFFIX)).filter(|marker| marker.exists())
}

pub fn is_working_catalog(catalog: &Catalog) -> bool {
    marker(catalog).is_some()
}

/// Where a working catalog's files go. `None` for any other catalog.
pub fn data_path(catalog: &Catalog) -> Result<Option<String>> {
    #[derive(serde::Deserialize)]
    struct Marker {
        data_path: String,
    }
    let Some(file) = marker(catalog) else { return Ok(None) };
    let bytes = std::fs::read(&file).context(|| file.display())?;
    let marker: Marker = serde_json::from_slice(&bytes).map_err(|cause| error!(Corrupt, "{file:?}: {cause}"))?;
    Ok(Some(marker.data_path))
}

/// The statement with which a client without lakefront attaches a working catalog.
pub fn attach_sql(file: &Path, name: &str, data_path: &str) -> String {
    format!(
        "ATTACH {} AS {} (DATA_PATH {}, OVERRIDE_DATA_PATH true, META_TYPE 'sqlite', DATA_INLINING_ROW_LIMIT 0, \
         META_JOURNAL_MODE 'WAL', BUSY_TIMEOUT 5000)",
        sql::literal(&format!("ducklake:{}", file.display())),
        sql::identifier(name),
        sql::literal(data_path),
    )
}

/// The name of every attached database, and whether it is `file` or a lake on it.
pub fn attachments(connection: &Connection, file: &Path) -> Result<Vec<(String, bool)>> {
    let has_file = |path: String| Catalog::parse(&path).is_ok_and(|catalog| catalog.file() == Some(file));
    let rows = connection.rows("SELECT database_name, coalesce(path, '') FROM duckdb_databases()")?;
    rows.iter().map(|row| Ok((row.get(0)?, has_file(row.get(1)?)))).collect()
}
