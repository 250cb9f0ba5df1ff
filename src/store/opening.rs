//! The steps of opening a lake: attach it, make its system tables and its log if they are missing, and check that they
//! belong together.

use super::OpenOptions;
use crate::coordination::{folder_locks, postgres_locks};
use crate::data::Value;
use crate::disk::{self};
use crate::ducklake::{Attach, Catalog, InternalAttachment, Lake, Schema};
use crate::error::{Result, bail, error};
use crate::host::Connection;
use crate::log::{Database, PostgresLog, SqliteLog, short_id};
use crate::pg::{self, Session};
use crate::storage::data_path::check_scheme;
use crate::system_tables;
use crate::system_tables::Settings;
use crate::time::{WAIT_LIMIT, retry_conflicts};
use lakefront_core::locks::Locks;
use lakefront_core::ports::{Guard, Lock, LogStore, Mode};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

const NEW_LAKE_RETENTION: Duration = Duration::from_secs(7 * 86_400);
/// How long others get to finish opening or closing, before they count as having the lake open.
pub(super) const CLOSING: Duration = Duration::from_secs(2);

pub(super) struct Opening<'a> {
    connection: &'a Connection,
    options: &'a OpenOptions,
    read_only: bool,
    pub locks: Locks,
    pub open_lock: Option<Guard>,
    pub postgres: Option<Arc<Session>>,
    create_lock: Option<Guard>,
}

impl<'a> Opening<'a> {
    pub fn new(
        connection: &'a Connection,
        options: &'a OpenOptions,
        catalog: &Catalog,
        namespace: &str,
        read_only: bool,
    ) -> Result<Self> {
        let (locks, postgres) = match catalog {
            Catalog::Postgres(text) => {
                let text = options.wal.as_deref().map_or(text.as_str(), |wal| {
                    wal.strip_prefix("postgres:").filter(|rest| !rest.starts_with("//")).unwrap_or(wal)
                });
                let session = Arc::new(Session::new(pg::Settings::parse(text)?));
                (postgres_locks(session.clone(), namespace), Some(session))
            }
            Catalog::Other(_) => {
                bail!(Invalid, "the catalog must be a local DuckDB file, 'sqlite:file' or 'postgres:...'")
            }
            _ if options.namespace.is_some() || options.wal.is_some() => {
                bail!(Invalid, "the options namespace and wal are for Postgres catalogs: leave them out for a file")
            }
            Catalog::DuckDb(file) | Catalog::Sqlite(file) => {
                let folder = locks_folder(file);
                if !read_only {
                    disk::create_folder(&folder)?;
                }
                (folder_locks(folder), None)
            }
        };
        let open_lock = announce(&locks, catalog, read_only)?;
        Ok(Self { connection, options, read_only, locks, open_lock, postgres, create_lock: None })
    }

    fn exclude_creators(&mut self) -> Result<()> {
        if self.create_lock.is_none() && !self.read_only {
            self.create_lock = Some(self.locks.wait_for(Lock::Create)?);
        }
        Ok(())
    }

    pub fn attach(&mut self, name: &str, catalog: &Catalog, namespace: &str) -> Result<(Lake, bool)> {
        let is_made = |postgres: &Arc<Session>| -> Result<bool> {
            Ok(PostgresLog::exists_in(postgres, namespace)? && Lake::exists_in(postgres, namespace)?)
        };
        if !self.postgres.as_ref().map_or(Ok(false), is_made)? {
            self.exclude_creators()?;
        }
        let options = self.options;
        let attach = Attach {
            name,
            catalog,
            namespace,
            data_path: options.data_path.as_deref(),
            inlining_row_limit: options.inlining_row_limit.unwrap_or(10_000),
            encrypted: options.encrypted,
            read_only: self.read_only,
        };
        attach.run(self.connection)
    }

    /// `undo` detaches what is attached by then.
    pub fn attach_internal(
        &mut self,
        lake: &Lake,
        created: bool,
        undo: impl Fn(Option<&InternalAttachment>),
    ) -> Result<(InternalAttachment, Settings)> {
        let checked =
            self.postgres.as_ref().map_or(Ok(()), |postgres| check_same_database(self.connection, postgres, lake));
        let internal = checked.and_then(|()| InternalAttachment::attach(self.connection, lake));
        let internal = internal.inspect_err(|_| undo(None))?;
        let settings = self.prepare(lake, created).and_then(|()| self.open_system_tables(lake, &internal, created));
        settings.inspect_err(|_| undo(Some(&internal))).map(|settings| (internal, settings))
    }

    /// Before anything is written to the lake.
    fn prepare(&self, lake: &Lake, created: bool) -> Result<()> {
        self.postgres.as_ref().map_or(Ok(()), |postgres| lake.keep_backslashes(self.connection, postgres))?;
        if self.read_only || lake.is_working_catalog() {
            return Ok(());
        }
        check_scheme(&lake.data_path)?;
        self.postgres
            .as_ref()
            .map_or(Ok(()), |postgres| lake.prepare_for_publications(self.connection, postgres, created))
    }

    fn open_system_tables(&mut self, lake: &Lake, internal: &InternalAttachment, created: bool) -> Result<Settings> {
        let (connection, options) = (self.connection, self.options);
        let stored = || system_tables::settings(connection, &internal.name);
        // A working catalog gets its system tables when it needs them, so that opening it changes nothing.
        match stored()? {
            None if !self.read_only && !lake.is_working_catalog() => self.exclude_creators()?,
            settings => return Ok(settings.unwrap_or_default()),
        }
        let default = Settings::default();
        let new = Settings {
            write_path: options.write_path.unwrap_or(default.write_path),
            retention: options.retention.or(created.then_some(NEW_LAKE_RETENTION)),
            wal_retention: options.wal_retention.unwrap_or(default.wal_retention),
        };
        retry_conflicts(|| {
            stored()?.map_or_else(
                || super::settings::create_system_tables(connection, &internal.name, &new, true).map(|()| new),
                Ok,
            )
        })
    }

    pub fn open_log(&mut self, lake: &Lake, internal: &InternalAttachment) -> Result<(Schema, Database)> {
        let schema = Schema::load(self.connection, lake, &internal.name, lake.snapshot(self.connection)?)?;
        let log_id = if lake.is_working_catalog() { Some("working") } else { schema.lake_id.as_deref() };
        let log = match (log_id, lake.catalog.file()) {
            (Some(id), Some(file)) => self.file_log(file, id)?,
            (Some(id), None) => self.postgres_log(lake, id)?,
            (None, _) => None,
        };
        if let Some(log) = log.as_ref().filter(|_| !self.read_only) {
            self.migrate(lake, log)?;
        }
        self.create_lock = None;
        let log = log.map_or_else(|| Database::new(SqliteLog::in_memory("")?), Ok)?;
        Ok((schema, log))
    }

    fn migrate(&mut self, lake: &Lake, log: &Database) -> Result<()> {
        if log.needs_migration()? {
            self.exclude_creators()?;
            let outcome = log.migrate(|can_wait| {
                self.open_lock = None;
                let patience = if can_wait { Duration::ZERO } else { CLOSING };
                self.locks.acquire(Lock::Open, Mode::Exclusive, patience)?.ok_or_else(|| {
                    error!(
                        Unavailable,
                        "its WAL needs a new format, and others have it open: close it elsewhere, and try again"
                    )
                })
            });
            if self.open_lock.is_none() {
                self.open_lock = announce(&self.locks, &lake.catalog, false)?;
            }
            outcome?;
        }
        let Some(session) = self.postgres.clone() else { return Ok(()) };
        PostgresLog::new(session, &lake.metadata_schema, &lake.newest_sql()).renew_append()
    }

    /// The file is named after its lake, so one that a deleted lake left is never even opened.
    fn file_log(&mut self, catalog: &Path, lake_id: &str) -> Result<Option<Database>> {
        let file = log_file(catalog, lake_id);
        if self.read_only && !file.exists() {
            return Ok(None);
        }
        self.exclude_creators()?;
        let log = Database::new(SqliteLog::open(&file, lake_id, self.read_only)?)?;
        if log.control()?.lake_id != lake_id {
            bail!(Corrupt, "{} is the WAL of another lake: move it away", file.display());
        }
        Ok(Some(log))
    }

    fn postgres_log(&mut self, lake: &Lake, lake_id: &str) -> Result<Option<Database>> {
        let session = self.postgres.clone().ok_or_else(|| error!(Internal, "no connection to Postgres"))?;
        let backend = || PostgresLog::new(session.clone(), &lake.metadata_schema, &lake.newest_sql());
        loop {
            let found = PostgresLog::exists_in(&session, &lake.metadata_schema)?
                .then(|| Database::new(backend()))
                .transpose()?;
            let owner = found.as_ref().map(Database::control).transpose()?.map(|control| control.lake_id);

            if owner.as_deref() == Some(lake_id) || self.read_only {
                return Ok(found.filter(|_| owner.as_deref() == Some(lake_id)));
            }
            if self.create_lock.is_some() {
                owner.map_or(Ok(()), |owner| backend().set_aside(&owner))?;
                backend().create(lake_id)?;
            }
            self.exclude_creators()?;
        }
    }
}

pub fn locks_folder(catalog: &Path) -> PathBuf {
    disk::beside(catalog, ".lakefront-locks")
}

pub(super) fn log_file(catalog: &Path, lake_id: &str) -> PathBuf {
    disk::beside(catalog, &format!(".lakefront-{}.sqlite", short_id(lake_id)))
}

/// The catalog's string may leave things to a DuckDB secret, which we cannot read.
pub(super) fn check_same_database(connection: &Connection, postgres: &Session, lake: &Lake) -> Result<()> {
    let query = "SELECT current_database() || date_part('epoch', pg_postmaster_start_time())::BIGINT";
    if postgres.value::<Value>(query, &[])? != lake.native_value(connection, query)? {
        bail!(Invalid, "the WAL's connection leads to another database than the catalog's: set the option wal right");
    }
    Ok(())
}

/// Takes the lock by which others see that the lake is open.
pub(super) fn announce(locks: &Locks, catalog: &Catalog, read_only: bool) -> Result<Option<Guard>> {
    // DuckDB's own lock does not keep a second database of the same process out of its file.
    let is_sole = matches!(catalog, Catalog::DuckDb(_)) && !read_only;
    let limit = if matches!(catalog, Catalog::DuckDb(_)) { CLOSING } else { WAIT_LIMIT };
    match locks.acquire(Lock::Open, if is_sole { Mode::Exclusive } else { Mode::Shared }, limit) {
        Ok(None) if matches!(catalog, Catalog::DuckDb(_)) => bail!(
            Unavailable,
            "its catalog is a DuckDB file, and is open elsewhere: close it there, \
                 or use a sqlite: or postgres: catalog, which many can open"
        ),
        Ok(None) => bail!(Unavailable, "it is being dropped, or its write path is being changed: try again"),
        // A reader may have no right to the folder of locks.
        Err(_) if read_only && catalog.file().is_some() => Ok(None),
        outcome => outcome,
    }
}
