//! Reading a version as a lake.

use super::Repository;
use super::format::version_key;
use crate::error::{Context, Result};
use crate::host::Connection;
use crate::sql;

impl Repository {
    /// Attaches the version of `source` as `name`. Returns it, and the statement that does the same in any client.
    pub fn attach(&self, connection: &Connection, name: &str, source: Option<&str>) -> Result<(String, String)> {
        let version = self.live_version(&self.resolve(source)?)?;
        let statement = |catalog: &str| {
            format!(
                "ATTACH {} AS {} (READ_ONLY, DATA_PATH {}, OVERRIDE_DATA_PATH true)",
                sql::literal(&format!("ducklake:{catalog}")),
                sql::identifier(name),
                sql::literal(&self.data_path()),
            )
        };
        // The copy is what was checked, and it is local. DuckDB holds it open, so it is read after its name is gone.
        let fetched = self.fetch(connection, &version)?;
        connection.load_extension("ducklake")?;
        self.share_access(connection)?;
        let attached = connection.execute(&statement(&fetched.copy.to_string_lossy()));
        attached.context(|| format!("cannot attach version {} as {name}", version.id))?;
        let published = format!("{}{}", self.root(), version_key(&version.id, &version.metadata.path));
        Ok((version.id, statement(&published)))
    }
}
