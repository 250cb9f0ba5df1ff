//! The tables beside a lake's catalog, as they were first released. `migrations` has what was changed since.
//!
//! `control`, `wal`, `layouts` and `producers` are the log. `coordination` uses the others; `spares` holds its backups.

/// In the SQL of [`super::Database`]. `{lsn}` and `{bytes}` are types that the server chooses.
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

/// SQL, in a query on the control row, for the highest LSN that the log knows to be used.
pub const LAST_USED: &str = "(
    SELECT max(lsn) FROM (SELECT max(lsn) AS lsn FROM {p}wal UNION ALL SELECT flushed UNION ALL SELECT trimmed) AS used)";
