//! What DuckLake needs of its host: locks on a file catalog that stay, and some global settings. It reads its catalog on
//! connections of its own, which follow those settings whatever ours have set.

use crate::ducklake::Catalog;
use crate::error::Result;
use crate::host::{self, Connection, Required, Requirement};

static ORDER: Requirement = Requirement {
    name: c"default_order",
    values: &["ASC", "ASCENDING"],
    harm: "DuckLake reads a table's columns in reverse",
};
static SQLITE_TYPES: Requirement = Requirement {
    name: c"sqlite_all_varchar",
    values: &["false"],
    harm: "DuckLake compares the numbers in a SQLite catalog as text",
};
static SQLITE_TIMES: Requirement = Requirement {
    name: c"Calendar",
    // DuckDB writes a time as the Gregorian calendar does in each of these.
    values: &["gregorian", "buddhist", "japanese", "roc"],
    harm: "DuckLake writes wrong times into a SQLite catalog, and maintenance would delete too early",
};
/// By default DuckDB scans a SQLite table on a new connection, outside the transaction.
static SQLITE_SCANS: Requirement = Requirement {
    name: c"sqlite_disable_multithreaded_scans",
    values: &["true"],
    harm: "a read of a SQLite catalog that another's commit overtakes shows deleted rows",
};

impl Catalog {
    /// Loads the extension that reads this catalog, and sees to what DuckLake needs. The settings are checked for as long
    /// as the result is kept. A DuckDB file's lock can be kept only once it is attached, so call this again then.
    pub fn prepare_host(&self, connection: &Connection, read_only: bool) -> Result<Vec<Required>> {
        match self {
            Self::Sqlite(file) => {
                load_sqlite(connection)?;
                host::keep_sqlite_locks(file)?;
                return connection.require(&[&ORDER, &SQLITE_TYPES, &SQLITE_TIMES, &SQLITE_SCANS]);
            }
            Self::DuckDb(file) => host::keep_duckdb_lock(file, read_only)?,
            Self::Postgres(_) | Self::Other(_) => {}
        }
        connection.require(&[&ORDER])
    }
}

/// Loads DuckDB's sqlite extension, with its scans kept inside their transactions if that can be arranged.
pub fn load_sqlite(connection: &Connection) -> Result<()> {
    let name = SQLITE_SCANS.name;
    // A locked configuration takes no SET. A setting that does not exist yet gets its value from whoever declares it.
    if connection.setting(name).is_none() && connection.is_configuration_locked() {
        connection.declare_flag(name, c"Make all scans of a SQLite database use a single thread", true)?;
    }
    connection.load_extension("sqlite_scanner")?;
    if connection.setting(name).as_deref() != Some("true") {
        // If the lock refuses this, the requirement says what to do.
        let _ = connection.execute(&format!("SET GLOBAL {} = true", name.to_string_lossy()));
    }
    Ok(())
}

/// By default DuckDB scans a SQLite table on a new connection, outside the transaction. A read that another's commit
/// overtakes then misses a delete file, and shows deleted rows. DuckLake's connections heed only the global setting.
pub fn isolate_sqlite_scans(connection: &Connection) -> Result<()> {
    if connection.setting(c"sqlite_disable_multithreaded_scans").as_deref() == Some("true") {
        return Ok(());
    }
    connection.execute("SET GLOBAL sqlite_disable_multithreaded_scans = true")
}
