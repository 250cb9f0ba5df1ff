//! The log and the locks of a lake that is attached here, but open only elsewhere or nowhere.

use super::open::{locks_folder, log_file};
use crate::error::{Context, Result};
use crate::host::Connection;
use crate::lake::{Catalog, Lake, Schema};
use crate::pg::{self, Session};
use crate::wal::{Locks, Log, PostgresLog, SqliteLog};
use std::sync::Arc;

/// `None` if lakefront has never had the lake open.
pub fn visit(connection: &Connection, lake: &Lake) -> Result<Option<(Log, Locks)>> {
    let Some(lake_id) = Schema::newest(connection, lake)?.lake_id else {
        return Ok(None);
    };
    let reach = || match &lake.catalog {
        Catalog::Postgres(text) => {
            let session = Arc::new(Session::new(pg::Settings::parse(text)?));
            super::open::check_same_database(connection, &session, lake)?;
            let log = postgres_log(&session, &lake.metadata_schema)?;
            Ok(log.map(|log| (log, Locks::postgres(session, &lake.metadata_schema))))
        }
        Catalog::DuckDb(file) | Catalog::Sqlite(file) if log_file(file, &lake_id).exists() => {
            let log = Log::new(Box::new(SqliteLog::open(&log_file(file, &lake_id), &lake_id, true)?))?;
            crate::disk::create_folder(&locks_folder(file))?;
            Ok(Some((log, Locks::Folder(locks_folder(file)))))
        }
        _ => Ok::<_, crate::error::Error>(None),
    };
    reach().context(|| "cannot reach its WAL, to see who needs its snapshots (lakefront_open can be told how)")
}

/// The log in a namespace, if it has one.
pub fn postgres_log(session: &Arc<Session>, namespace: &str) -> Result<Option<Log>> {
    let backend = PostgresLog::new(session.clone(), namespace);
    backend.exists()?.then(|| Log::new(Box::new(backend))).transpose()
}
