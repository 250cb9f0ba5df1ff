//! The log and the locks of a lake that is attached here, but open only elsewhere or nowhere.

use super::opening::{check_same_database, locks_folder, log_file};
use crate::coordination::{folder_locks, postgres_locks};
use crate::ducklake::{Catalog, Lake, Schema};
use crate::error::{Context, Result};
use crate::host::Connection;
use crate::log::{Database, PostgresLog, SqliteLog};
use crate::pg::{self, Session};
use lakefront_core::locks::Locks;
use std::sync::Arc;

/// `None` if lakefront has never had the lake open.
pub fn open_log_only(connection: &Connection, lake: &Lake) -> Result<Option<(Database, Locks)>> {
    let Some(lake_id) = Schema::newest(connection, lake)?.lake_id else {
        return Ok(None);
    };
    let reach = || match &lake.catalog {
        Catalog::Postgres(text) => {
            let session = Arc::new(Session::new(pg::Settings::parse(text)?));
            check_same_database(connection, &session, lake)?;
            let log = postgres_log(&session, &lake.metadata_schema)?;
            Ok(log.map(|log| (log, postgres_locks(session, &lake.metadata_schema))))
        }
        Catalog::DuckDb(file) | Catalog::Sqlite(file) if log_file(file, &lake_id).exists() => {
            let log = Database::new(SqliteLog::open(&log_file(file, &lake_id), &lake_id, true)?)?;
            crate::disk::create_folder(&locks_folder(file))?;
            Ok(Some((log, folder_locks(locks_folder(file)))))
        }
        _ => Ok::<_, crate::error::Error>(None),
    };
    reach().context(|| "cannot reach its WAL, to see who needs its snapshots (lakefront_open can be told how)")
}

/// The log in a namespace, if it has one. It knows no schema version, and so takes no append.
pub fn postgres_log(session: &Arc<Session>, namespace: &str) -> Result<Option<Database>> {
    let open = || {
        Database::new(PostgresLog::new(
            session.clone(),
            namespace,
            "FROM (VALUES (-1, -1)) AS unknown (snapshot_id, schema_version)",
        ))
    };
    PostgresLog::exists_in(session, namespace)?.then(open).transpose()
}
