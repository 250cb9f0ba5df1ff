//! What the log needs from a store.

use super::{Append, Appended};
use crate::data::{Row, Value};
use crate::error::Result;

/// The version of the log's tables.
pub const FORMAT: i64 = 1;

/// The log's tables, in the SQL of [`Backend::query`]. `{lsn}` and `{bytes}` are types that the store chooses.
pub const TABLES: &str = "
    CREATE TABLE {p}control (
        format BIGINT NOT NULL,
        lake_id TEXT NOT NULL,
        epoch BIGINT NOT NULL DEFAULT 0,
        keying BIGINT,
        trimmed BIGINT NOT NULL DEFAULT 0,
        flushed BIGINT NOT NULL DEFAULT 0,
        last_flush_at BIGINT,
        last_maintained_at BIGINT
    );
    CREATE TABLE {p}wal (
        lsn {lsn} PRIMARY KEY,
        written_at BIGINT NOT NULL,
        row_count BIGINT NOT NULL,
        size BIGINT NOT NULL,
        entry {bytes} NOT NULL
    );
    CREATE TABLE {p}layouts (id BIGINT PRIMARY KEY, definition TEXT NOT NULL);
    CREATE TABLE {p}producers (name TEXT PRIMARY KEY, sequence BIGINT NOT NULL, lsn BIGINT);
    CREATE TABLE {p}consumers (
        name TEXT PRIMARY KEY,
        source TEXT NOT NULL,
        table_id BIGINT,
        table_name TEXT,
        position BIGINT NOT NULL,
        max_lag BIGINT NOT NULL,
        current_at BIGINT NOT NULL
    );
    CREATE TABLE {p}spares (
        owner TEXT NOT NULL,
        path TEXT NOT NULL,
        part BIGINT NOT NULL,
        size BIGINT NOT NULL,
        kept_at BIGINT NOT NULL,
        bytes {bytes} NOT NULL,
        PRIMARY KEY (owner, path, part)
    );
    CREATE TABLE {p}holds (name TEXT PRIMARY KEY, owner TEXT NOT NULL, expires_at BIGINT NOT NULL);";

pub trait Backend: Send + Sync {
    /// Runs one statement that does no harm twice, in the SQL that Postgres and SQLite share. `{p}` goes before the name
    /// of a table of the log, `{now}` is the store's time in microseconds, and parameters are `$1`, `$2`.
    fn query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>>;

    /// As [`Backend::query`], for a statement that may take long. Appends do not queue behind it.
    fn slow_query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>> {
        self.query(sql, parameters)
    }

    /// Rises with each new connection to the store.
    fn generation(&self) -> u64 {
        0
    }

    /// Runs a statement on the connection of `generation`. Returns false, having done nothing, if that one is gone.
    fn run_in(&self, _generation: u64, sql: &str, parameters: &[Value]) -> Result<bool> {
        self.query(sql, parameters).map(|_| true)
    }

    /// Judges each write and adds those that pass, in one durable commit. No LSN is at or below one that the store
    /// knows to be used. If the connection of `generation` is gone, all are stale.
    fn append(&self, generation: u64, writes: Vec<Append>) -> Result<Vec<Appended>>;

    /// Returns once every LSN that was handed out before the call is committed or abandoned.
    fn barrier(&self) -> Result<()> {
        Ok(())
    }

    /// Makes later LSNs higher than `lsn` if the store can, and than all that it knows to be used.
    fn skip_to(&self, _lsn: u64) -> Result<()> {
        Ok(())
    }
}
