//! A stock DuckLake: attaching it, reading its catalog, and committing to it. `quirks` works around its faults.
//!
//! It knows nothing of the log.

mod activity;
mod attach;
mod audit;
mod catalog;
mod changes_made;
mod cleanup;
mod commit;
pub mod compaction;
mod expiry;
mod files;
pub mod format;
mod history;
mod inlined;
mod internal;
mod inventory;
mod listing;
mod metadata;
mod namespaces;
mod orphans;
mod quirks;
mod schema;
mod snapshot;
pub mod working;

pub use activity::Activity;
pub use attach::{Attach, check_name_is_free, is_name_taken};
pub use audit::WrongStatistics;
pub use catalog::{Catalog, check_namespace};
pub use changes_made::{Change, created, dropped};
pub use cleanup::Tally;
pub use commit::{Plan, inline_small_writes, sign};
pub use expiry::{Expiry, expire};
pub use files::DataFile;
pub use history::{Effect, FLUSH_INLINED, Moment, REPAIR, REWRITE};
pub use inlined::{IS_INLINED, Purge, flush_inlined};
pub use internal::InternalAttachment;
pub use inventory::StoredFile;
pub use listing::ListedFile;
pub use namespaces::{Namespace, OWN_NAMES};
pub use quirks::backups::LakeFiles;
pub use quirks::doubts::Doubts;
pub use quirks::early_deletes::{INTACT_SNAPSHOT, LOOK_BACK};
pub use quirks::host_settings::load_sqlite;
pub use quirks::inlined_order::keeping_rows;
pub use quirks::merges::{merge_mixes_folders, merge_renumbers};
pub use quirks::new_files::{Partitions, holds_deletes};
pub use quirks::retries::unrivalled;
pub use schema::{Schema, parse_type};

use crate::data::Value;
use crate::error::{Result, bail};
use crate::host::Connection;
use crate::sql;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};

/// Stands for the id of an attachment while lakefront replaces it.
const ATTACHING: i64 = -1;

/// An attached DuckLake, whoever attached it.
#[derive(Clone)]
pub struct Lake {
    pub name: String,
    pub catalog: Catalog,
    /// The database and the schema in which DuckDB sees the catalog's tables.
    pub metadata_catalog: String,
    pub metadata_schema: String,
    /// Ends with a separator.
    pub data_path: String,
    pub read_only: bool,
    /// What followed `ducklake:` in its `ATTACH`, and the options.
    path: String,
    options: BTreeMap<String, String>,
    /// Tells this attachment from a later one of the same name, or is [`ATTACHING`].
    oid: Arc<AtomicI64>,
    /// DuckLake keeps a connection to the database for each commit that failed, until the lake is detached.
    failed_commits: Arc<AtomicUsize>,
    /// How many flushes in a row have met a conflict.
    lost_flushes: Arc<AtomicUsize>,
    known_doubts: Arc<quirks::doubts::KnownDoubts>,
    known_repeats: Arc<quirks::delete_files::KnownRepeats>,
}

impl Lake {
    /// Refuses a lake of a format that lakefront does not know.
    pub fn find(connection: &Connection, name: &str) -> Result<Self> {
        let lake = Self::find_of_any_format(connection, name)?;
        lake.check_format(connection).map(|()| lake)
    }

    fn find_of_any_format(connection: &Connection, name: &str) -> Result<Self> {
        let found = connection.rows(&format!(
            "SELECT database_name, type, path, readonly, map_keys(options), map_values(options), database_oid
             FROM duckdb_databases() WHERE lower(database_name) = lower({})",
            sql::literal(name)
        ))?;
        let Some(found) = found.first() else {
            bail!(Invalid, "no lake named {name} is attached: call lakefront_open with the option catalog first");
        };
        let name: String = found.get(0)?;
        if found.get::<String>(1)? != "ducklake" {
            bail!(Invalid, "{name} is attached, but is not a DuckLake");
        }
        let path: String = found.get(2)?;
        let options: BTreeMap<_, _> = found.get::<Vec<String>>(4)?.into_iter().zip(found.get::<Vec<_>>(5)?).collect();
        let settings = format!("SELECT [catalog_type, data_path] FROM ducklake_settings({})", sql::literal(&name));
        let [kind, data_path] = &connection.value::<Vec<String>>(&settings)?[..] else {
            bail!(Internal, "ducklake_settings gave no row");
        };
        let catalog = Catalog::of_kind(kind, &path)?;
        if matches!(catalog, Catalog::Sqlite(_)) {
            quirks::host_settings::isolate_sqlite_scans(connection)?;
        }
        let default_schema = if matches!(catalog, Catalog::Postgres(_)) { "public" } else { "main" };
        let schema = options.get("metadata_schema").or(options.get("meta_schema"));
        Ok(Self {
            metadata_catalog: options.get("metadata_catalog").cloned().unwrap_or(format!("__ducklake_metadata_{name}")),
            metadata_schema: schema.map_or(default_schema, String::as_str).to_owned(),
            data_path: data_path.clone(),
            read_only: found.get(3)?,
            oid: Arc::new(AtomicI64::new(found.get(6)?)),
            failed_commits: Arc::default(),
            lost_flushes: Arc::default(),
            known_doubts: Arc::default(),
            known_repeats: Arc::default(),
            name,
            catalog,
            path,
            options,
        })
    }

    pub fn is_attached(&self, connection: &Connection) -> Result<bool> {
        let oid = self.oid.load(Ordering::SeqCst);
        let attached = connection.batch("SELECT database_oid FROM duckdb_databases()")?.rows()?;
        let is_replaced = oid == ATTACHING || oid != self.oid.load(Ordering::SeqCst);
        Ok(is_replaced || attached.iter().any(|row| row.0 == [Value::Int(oid)]))
    }

    /// One of the catalog's tables, in DuckDB's SQL: `lake.metadata("ducklake_table")`.
    pub fn metadata(&self, table: &str) -> String {
        sql::path(&[&self.metadata_catalog, &self.metadata_schema, table])
    }

    /// The first value of a query that runs in the SQLite or Postgres server itself.
    pub fn native_value(&self, connection: &Connection, query: &str) -> Result<Value> {
        let (catalog, query) = (sql::literal(&self.metadata_catalog), sql::literal(query));
        connection.value(&format!("FROM {}_query({catalog}, {query})", self.catalog.kind()))
    }

    /// How many connections to the host database DuckLake keeps because of commits that failed.
    pub fn leaked_connections(&self) -> usize {
        self.failed_commits.load(Ordering::SeqCst)
    }

    pub fn is_working_catalog(&self) -> bool {
        working::is_working_catalog(&self.catalog)
    }
}
