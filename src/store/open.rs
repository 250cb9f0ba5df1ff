//! Opening: attach the lake, make its books and its log if they are missing, and check that they belong together.

use super::{DatedSchema, OpenOptions, Store};
use crate::data::Value;
use crate::disk::{self, Mode};
use crate::error::{Result, bail, error};
use crate::host::Connection;
use crate::lake::books::{self, Settings, WritePath};
use crate::lake::{Attach, Catalog, Lake, Schema, Twin, retry_conflicts};
use crate::pg::{self, Session};
use crate::storage::data_path::check_scheme;
use crate::time::WAIT_LIMIT;
use crate::wal::{Guard, Lock, Locks, Log, PostgresLog, SqliteLog, short_id};
use parking_lot::Mutex;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

const NEW_LAKE_RETENTION: Duration = Duration::from_secs(7 * 86_400);

struct Opening<'a> {
    connection: &'a Connection,
    options: &'a OpenOptions,
    read_only: bool,
    locks: Locks,
    postgres: Option<Arc<Session>>,
    create_lock: Option<Guard>,
}

impl Store {
    pub fn open(connection: &Connection, name: &str, options: &OpenOptions) -> Result<Self> {
        options.check()?;
        let (adopted, catalog) = match &options.catalog {
            Some(catalog) => (None, Catalog::parse(catalog)?),
            None => Lake::find(connection, name).map(|lake| (Some(lake.clone()), lake.catalog))?,
        };
        adopted.as_ref().map_or(Ok(()), |lake| lake.check_adoptable(connection))?;
        let namespace = adopted.as_ref().map(|lake| lake.metadata_schema.clone()).or(options.namespace.clone());
        let namespace = namespace.unwrap_or("lakefront".into());
        // A read-only database attaches the lake so too, and its flusher could commit nothing.
        let cannot_flush = options.tuning.flusher && connection.setting(c"access_mode").as_deref() == Some("read_only");
        let read_only = options.read_only || adopted.as_ref().map_or(cannot_flush, |lake| lake.read_only);
        let required = catalog.prepare_host(connection, read_only)?;
        let mut opening = Opening::new(connection, options, &catalog, &namespace, read_only)?;
        let open_lock = opening.announce(&catalog)?;
        if options.s3.is_some() {
            connection.load_extension("httpfs")?;
        }
        let is_adopted = adopted.is_some();
        let (lake, created) =
            adopted.map_or_else(|| opening.attach(name, &catalog, &namespace), |lake| Ok((lake, false)))?;
        let undo = |twin: Option<&Twin>| {
            if !is_adopted {
                // The error that led here is the one to report.
                let _ = (twin.map(|twin| twin.detach(connection)), lake.detach(connection));
            }
        };
        catalog.prepare_host(connection, read_only || lake.read_only).inspect_err(|_| undo(None))?;
        let (twin, settings) = opening.attach_twin(&lake, created, undo)?;
        if !read_only {
            // Before the twin reads the books. Without it only old snapshots suffer, so a failure does not stop the open.
            let _ = lake.date_schema_versions(connection);
        }
        let (schema, log) = opening.open_log(&lake, &twin).inspect_err(|_| undo(Some(&twin)))?;
        let Opening { locks, postgres, create_lock, .. } = opening;
        drop(create_lock);
        let (lake_id, history) = (schema.lake_id.clone(), log.history());
        let schema = Mutex::new(Some(DatedSchema { history, schema: Arc::new(schema) }));
        let (position, joined, rejoining, checked, is_abandoned) = Default::default();
        let write_path = if lake.is_working_catalog() { WritePath::Lake } else { settings.write_path };
        let open_lock = Mutex::new(open_lock);
        let mut store = Self {
            lake,
            twin,
            log,
            locks,
            write_path,
            read_only,
            created,
            is_adopted,
            required: Mutex::new(required),
            lake_id,
            postgres,
            open_lock,
            schema,
            position,
            joined,
            rejoining,
            checked,
            is_abandoned,
            tuning: options.tuning,
        };
        store.settle(connection, options, settings).inspect_err(|_| drop(store.close(connection)))?;
        Ok(store)
    }

    fn settle(&mut self, connection: &Connection, options: &OpenOptions, settings: Settings) -> Result<()> {
        if let Some(s3) = &options.s3 {
            s3.create_secret(connection, &self.lake.data_path)?;
        }
        if !self.read_only {
            // Storage may be down while the log takes writes. The worker tries again, and reports.
            let _ = self.put_back_lost_files(connection);
            // Again, for the books and the log.
            self.postgres()
                .map_or(Ok(()), |postgres| self.lake.prepare_for_publications(connection, postgres, self.created))?;
        }
        // The first look at the lake holds it against the log.
        self.snapshot(connection)?;
        self.change_settings(connection, options, settings)
    }

    /// Takes the lock by which others see that the lake is open.
    pub(super) fn announce(locks: &Locks, catalog: &Catalog, read_only: bool) -> Result<Option<Guard>> {
        // DuckDB's own lock does not keep a second database of the same process out of its file.
        let is_sole = matches!(catalog, Catalog::DuckDb(_)) && !read_only;
        let limit = if matches!(catalog, Catalog::DuckDb(_)) { Duration::from_secs(2) } else { WAIT_LIMIT };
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
}

impl<'a> Opening<'a> {
    fn new(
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
                (Locks::postgres(session.clone(), namespace), Some(session))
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
                (Locks::Folder(folder), None)
            }
        };
        Ok(Self { connection, options, read_only, locks, postgres, create_lock: None })
    }

    fn announce(&self, catalog: &Catalog) -> Result<Option<Guard>> {
        Store::announce(&self.locks, catalog, self.read_only)
    }

    fn exclude_creators(&mut self) -> Result<()> {
        if self.create_lock.is_none() && !self.read_only {
            self.create_lock = Some(self.locks.wait_for(Lock::Create)?);
        }
        Ok(())
    }

    fn attach(&mut self, name: &str, catalog: &Catalog, namespace: &str) -> Result<(Lake, bool)> {
        let is_made = |postgres: &Arc<Session>| -> Result<bool> {
            Ok(PostgresLog::new(postgres.clone(), namespace).exists()? && Lake::exists_in(postgres, namespace)?)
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
    fn attach_twin(&mut self, lake: &Lake, created: bool, undo: impl Fn(Option<&Twin>)) -> Result<(Twin, Settings)> {
        let checked =
            self.postgres.as_ref().map_or(Ok(()), |postgres| check_same_database(self.connection, postgres, lake));
        let twin = checked.and_then(|()| Twin::attach(self.connection, lake));
        let twin = twin.inspect_err(|_| undo(None))?;
        let settings = self.prepare(lake, created).and_then(|()| self.open_books(lake, &twin, created));
        settings.inspect_err(|_| undo(Some(&twin))).map(|settings| (twin, settings))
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

    fn open_books(&mut self, lake: &Lake, twin: &Twin, created: bool) -> Result<Settings> {
        let (connection, options) = (self.connection, self.options);
        let stored = || books::settings(connection, &twin.name);
        // A working catalog gets its books when it needs them, so that opening it changes nothing.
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
            stored()?.map_or_else(|| books::create(connection, &twin.name, &new, true).map(|()| new), Ok)
        })
    }

    fn open_log(&mut self, lake: &Lake, twin: &Twin) -> Result<(Schema, Log)> {
        let schema = Schema::load(self.connection, lake, &twin.name, lake.snapshot(self.connection)?)?;
        let log_id = if lake.is_working_catalog() { Some("working") } else { schema.lake_id.as_deref() };
        let log = match (log_id, lake.catalog.file()) {
            (Some(id), Some(file)) => self.file_log(file, id)?,
            (Some(id), None) => self.postgres_log(lake, id)?,
            (None, _) => None,
        };
        let log = log.map_or_else(|| Log::new(Box::new(SqliteLog::in_memory("")?)), Ok)?;
        Ok((schema, log))
    }

    /// The file is named after its lake, so one that a deleted lake left is never even opened.
    fn file_log(&mut self, catalog: &Path, lake_id: &str) -> Result<Option<Log>> {
        let file = log_file(catalog, lake_id);
        if self.read_only && !file.exists() {
            return Ok(None);
        }
        self.exclude_creators()?;
        let log = Log::new(Box::new(SqliteLog::open(&file, lake_id, self.read_only)?))?;
        if log.control()?.lake_id != lake_id {
            bail!(Corrupt, "{} is the WAL of another lake: move it away", file.display());
        }
        Ok(Some(log))
    }

    fn postgres_log(&mut self, lake: &Lake, lake_id: &str) -> Result<Option<Log>> {
        let session = self.postgres.clone().ok_or_else(|| error!(Internal, "no connection to Postgres"))?;
        let backend = || PostgresLog::new(session.clone(), &lake.metadata_schema);
        loop {
            let found = backend().exists()?.then(|| Log::new(Box::new(backend()))).transpose()?;
            let owner = found.as_ref().map(Log::control).transpose()?.map(|control| control.lake_id);
            if owner.as_deref() == Some(lake_id) && !self.read_only {
                backend().renew_append(&lake.schema_version_sql())?;
            }
            if owner.as_deref() == Some(lake_id) || self.read_only {
                return Ok(found.filter(|_| owner.as_deref() == Some(lake_id)));
            }
            if self.create_lock.is_some() {
                owner.map_or(Ok(()), |owner| backend().set_aside(&owner))?;
                backend().create(lake_id, &lake.schema_version_sql())?;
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
