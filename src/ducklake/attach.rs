//! Attaching a lake, and creating one.

use super::quirks::passwords;
use super::{Catalog, InternalAttachment, Lake, format, working};
use crate::data::Value;
use crate::error::{Result, bail};
use crate::host::Connection;
use crate::storage::data_path::check_scheme;
use crate::symptom::Symptom;
use crate::{disk, sql};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::Ordering;

const SQLITE_OPTIONS: &str = "META_JOURNAL_MODE 'WAL', META_BUSY_TIMEOUT 30000";

pub struct Attach<'a> {
    pub name: &'a str,
    pub catalog: &'a Catalog,
    pub namespace: &'a str,
    pub data_path: Option<&'a str>,
    pub inlining_row_limit: u64,
    pub encrypted: bool,
    pub read_only: bool,
}

impl Attach<'_> {
    /// Also returns whether the lake is new. Unless it is read-only, the caller keeps other creators out.
    pub fn run(&self, connection: &Connection) -> Result<(Lake, bool)> {
        self.data_path
            .filter(|_| !self.read_only && !working::is_working_catalog(self.catalog))
            .map_or(Ok(()), check_scheme)?;
        connection.load_extension("ducklake")?;
        if !matches!(self.catalog, Catalog::DuckDb(_)) {
            connection.load_extension(&format!("{}_scanner", self.catalog.kind()))?;
        }
        let created = !self.attach_existing(connection)?;
        if created {
            self.create(connection)?;
        }
        let lake = Lake::find(connection, self.name).inspect_err(|_| drop(connection.detach(self.name)))?;
        self.check_data_path(&lake).inspect_err(|_| drop(lake.detach(connection)))?;
        Ok((lake, created))
    }

    fn attach_existing(&self, connection: &Connection) -> Result<bool> {
        if self.catalog.file().is_some_and(|file| !file.exists()) {
            return Ok(false);
        }
        let mut options = vec!["CREATE_IF_NOT_EXISTS false".to_owned()];
        if let Some(data_path) = working::data_path(self.catalog)? {
            options.push(format!("DATA_PATH {}, OVERRIDE_DATA_PATH true", sql::literal(&data_path)));
        }
        match self.attach(connection, options) {
            Err(cause) if Symptom::NoSuchLake.is_in(&cause) => Ok(false),
            Err(cause) if matches!(self.catalog, Catalog::DuckDb(_)) && Symptom::IsSqliteFile.is_in(&cause) => {
                bail!(Invalid, "its catalog is a SQLite file: put 'sqlite:' in front of the path")
            }
            Err(cause) if matches!(self.catalog, Catalog::Sqlite(_)) && Symptom::IsNoSqliteFile.is_in(&cause) => {
                bail!(
                    Invalid,
                    "its catalog is not a SQLite file, or is damaged: for a DuckDB file, leave out 'sqlite:'"
                )
            }
            outcome => outcome.map(|()| true).map_err(format::explain_refusal),
        }
    }

    fn create(&self, connection: &Connection) -> Result<()> {
        if self.read_only {
            bail!(Invalid, "there is no such lake, and a read-only open creates none: check catalog and namespace");
        }
        let beside_catalog = self.catalog.file().map(|file| disk::beside(file, ".files").display().to_string());
        let Some(data_path) = self.data_path.map(String::from).or(beside_catalog) else {
            bail!(Invalid, "namespace {} holds no lake yet: to create one, give the option data_path", self.namespace);
        };
        let data_path = absolute(&data_path)?;
        disk::local_path(&data_path).map_or(Ok(()), disk::create_folder)?;
        let data_path = format!("DATA_PATH {}", sql::literal(&data_path));
        format::creating(|format| {
            self.attach(connection, format.into_iter().chain([data_path.as_str()]).map(String::from).collect())
        })?;
        self.catalog.file().and_then(Path::parent).map_or(Ok(()), disk::sync_path)
    }

    fn attach(&self, connection: &Connection, mut options: Vec<String>) -> Result<()> {
        let limit = if working::is_working_catalog(self.catalog) { 0 } else { self.inlining_row_limit };
        options.push(format!("DATA_INLINING_ROW_LIMIT {limit}"));
        options.extend(self.encrypted.then(|| "ENCRYPTED true".into()));
        options.extend(self.read_only.then(|| "READ_ONLY".into()));
        options.extend(match self.catalog {
            Catalog::Postgres(_) => Some(format!("METADATA_SCHEMA {0}, META_SCHEMA {0}", sql::literal(self.namespace))),
            Catalog::Sqlite(_) if self.read_only => Some("META_BUSY_TIMEOUT 30000".into()),
            Catalog::Sqlite(_) => Some(SQLITE_OPTIONS.into()),
            _ => None,
        });
        let Catalog::Postgres(text) = self.catalog else {
            return attach(connection, &self.catalog.attach_path(), self.name, options);
        };
        let (text, secret) = passwords::hide_passwords(connection, self.name, text)?;
        options.extend(secret.map(|secret| format!("META_SECRET {}", sql::literal(&secret))));
        attach(connection, &Catalog::Postgres(text).attach_path(), self.name, options)
            .inspect_err(|_| drop(passwords::drop_secret(connection, self.name)))
    }

    fn check_data_path(&self, lake: &Lake) -> Result<()> {
        match self.data_path {
            Some(given) if absolute(given)? != absolute(&lake.data_path)? => bail!(
                Invalid,
                "data_path is {given}, but this lake keeps its files in {}: leave the option out. If they have moved, \
                 ATTACH the lake with OVERRIDE_DATA_PATH and open it without catalog",
                lake.data_path
            ),
            _ => Ok(()),
        }
    }
}

/// A relative path would mean another folder to each process.
fn absolute(data_path: &str) -> Result<String> {
    match disk::local_path(data_path) {
        Some(_) if data_path.is_empty() => bail!(Invalid, "data_path is empty: name a folder or an s3:// prefix"),
        Some(folder) => Ok(disk::resolve(folder)?.display().to_string()),
        None => Ok(data_path.trim_end_matches('/').to_owned()),
    }
}

pub fn is_name_taken(connection: &Connection, name: &str) -> Result<bool> {
    let taken = format!("SELECT 1 FROM duckdb_databases() WHERE lower(database_name) = lower({})", sql::literal(name));
    Ok(name.eq_ignore_ascii_case("main") || !connection.rows(&taken)?.is_empty())
}

/// DuckDB finds that a name is taken only after DuckLake has made its catalog, and can crash as it undoes that.
pub fn check_name_is_free(connection: &Connection, name: &str) -> Result<()> {
    if is_name_taken(connection, name)? {
        bail!(
            Invalid,
            "the name {name} is taken: choose another, or DETACH that database. \
             To adopt a DuckLake that is attached, leave out the option catalog"
        );
    }
    Ok(())
}

fn attach(connection: &Connection, path: &str, name: &str, options: Vec<String>) -> Result<()> {
    let path = sql::literal(&format!("ducklake:{path}"));
    connection.attach(&format!("ATTACH {path} AS {} ({})", sql::identifier(name), sql::list(options)))
}

impl Lake {
    pub fn detach(&self, connection: &Connection) -> Result<()> {
        connection.detach(&self.name)?;
        if self.options.contains_key("meta_secret") { passwords::drop_secret(connection, &self.name) } else { Ok(()) }
    }

    /// Replaces both attachments by new ones of the same names. After an error it can be called again.
    pub fn attach_anew(&self, connection: &Connection, internal: &InternalAttachment) -> Result<()> {
        if !self.is_attached(connection)? {
            bail!(Closed, "it has been closed or detached: open it again");
        }
        self.oid.store(super::ATTACHING, Ordering::SeqCst);
        internal.detach(connection).and(connection.detach(&self.name))?;
        self.failed_commits.store(0, Ordering::SeqCst);
        self.known_doubts.clear();
        self.attach_as(connection, &self.name, self.options.clone())?;
        internal.attach_to(connection, self)?;
        self.oid.store(Self::find(connection, &self.name)?.oid.load(Ordering::SeqCst), Ordering::SeqCst);
        Ok(())
    }

    /// `options` are as `duckdb_databases()` shows them.
    pub(super) fn attach_as(
        &self,
        connection: &Connection,
        name: &str,
        mut options: BTreeMap<String, String>,
    ) -> Result<()> {
        options.remove("metadata_parameters");
        let options = options.iter().map(|(option, value)| {
            // DuckLake does not take these two as text.
            let is_flag = matches!(option.as_str(), "encrypted" | "override_data_path");
            format!("{} {}{}", sql::identifier(option), sql::literal(value), if is_flag { "::BOOLEAN" } else { "" })
        });
        attach(connection, &self.path, name, options.chain(self.read_only.then(|| "READ_ONLY".into())).collect())
    }

    /// Refuses a lake that the user attached in a way that lakefront cannot work with.
    pub fn check_adoptable(&self, connection: &Connection) -> Result<()> {
        if self.options.keys().any(|option| option.starts_with("snapshot_")) {
            bail!(Invalid, "it is attached at a past snapshot: attach it without SNAPSHOT_VERSION or SNAPSHOT_TIME");
        }
        if matches!(self.catalog, Catalog::Sqlite(_))
            && self.native_value(connection, "SELECT journal_mode FROM pragma_journal_mode")? != Value::from("wal")
        {
            bail!(
                Invalid,
                "its SQLite catalog is not in WAL journal mode, so a reader would jam the flusher: \
                 DETACH it, and ATTACH it with ({SQLITE_OPTIONS})"
            );
        }
        Ok(())
    }
}
