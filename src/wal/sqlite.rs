//! The log in a SQLite file of its own. Its writers take turns, so its LSNs commit in order.

use super::backend::{Backend, FORMAT, TABLES};
use super::{Append, Appended, unknown_outcome};
use crate::data::{Row, Value, row};
use crate::error::{Context, Error, Result, bail, error};
use crate::time::{WAIT_LIMIT, now_micros};
use parking_lot::Mutex;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, TransactionBehavior};
use std::path::Path;
use std::time::Duration;

const BUSY_PAUSE: Duration = Duration::from_micros(250);

pub struct SqliteLog {
    main: Mutex<Connection>,
    /// A log in memory has only the one connection.
    slow: Option<Mutex<Connection>>,
}

impl SqliteLog {
    /// Unless it is read-only, the caller holds the lake's creation lock.
    pub fn open(file: &Path, lake_id: &str, read_only: bool) -> Result<Self> {
        let open = || -> Result<Self> {
            let is_new = !file.exists();
            let main = connect(file, read_only)?;
            if !read_only {
                // Only a file without tables takes `auto_vacuum`.
                main.execute_batch("PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL")?;
                create(&main, lake_id)?;
            }
            if let Some(folder) = file.parent().filter(|_| is_new) {
                crate::disk::sync_path(folder)?;
            }
            Ok(Self { main: Mutex::new(main), slow: Some(Mutex::new(connect(file, read_only)?)) })
        };
        open().context(|| format!("cannot open the WAL {}", file.display()))
    }

    /// An empty log, for reading a lake that has none.
    pub fn in_memory(lake_id: &str) -> Result<Self> {
        let connection = Connection::open_in_memory()?;
        create(&connection, lake_id)?;
        Ok(Self { main: Mutex::new(connection), slow: None })
    }
}

fn connect(file: &Path, read_only: bool) -> Result<Connection> {
    crate::host::keep_sqlite_locks(file)?;
    let flags = if read_only { OpenFlags::SQLITE_OPEN_READ_ONLY } else { OpenFlags::default() };
    let mut connection = Connection::open_with_flags(file, flags - OpenFlags::SQLITE_OPEN_URI)?;
    // SQLite's own handler sleeps ever longer, and so starves whoever has waited longest.
    connection.busy_handler(Some(|attempts: i32| {
        std::thread::sleep(BUSY_PAUSE);
        BUSY_PAUSE * attempts.unsigned_abs() < WAIT_LIMIT * 2 / 3
    }))?;
    connection.set_prepared_statement_cache_capacity(64);
    connection
        .execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 16777216")?;
    Ok(connection)
}

fn create(connection: &Connection, lake_id: &str) -> Result<()> {
    if connection.table_exists(None, "control")? {
        return Ok(());
    }
    let transaction = connection.unchecked_transaction()?;
    transaction.execute_batch(&TABLES.replace("{p}", "").replace("{lsn}", "INTEGER").replace("{bytes}", "BLOB"))?;
    run(&transaction, "INSERT INTO control (format, lake_id) VALUES ($1, $2)", &row![FORMAT, lake_id].0)?;
    Ok(transaction.commit()?)
}

fn run(connection: &Connection, sql: &str, parameters: &[Value]) -> Result<Vec<Row>> {
    let mut statement = connection.prepare_cached(&sql.replace("{p}", "").replace("{now}", ":now"))?;
    if let Some(index) = statement.parameter_index(":now")? {
        statement.raw_bind_parameter(index, now_micros())?;
    }
    for (number, value) in (1..).zip(parameters) {
        let value = match value {
            Value::Null => ValueRef::Null,
            Value::Int(number) => ValueRef::Integer(*number),
            Value::Text(text) => ValueRef::Text(text.as_bytes()),
            Value::Blob(bytes) => ValueRef::Blob(bytes),
            other => bail!(Internal, "cannot bind {other:?} in SQLite"),
        };
        statement.raw_bind_parameter(format!("${number}").as_str(), value)?;
    }
    let width = statement.column_count();
    let read = |row: &rusqlite::Row, column| {
        Ok(match row.get_ref(column)? {
            ValueRef::Null => Value::Null,
            ValueRef::Integer(number) => Value::Int(number),
            ValueRef::Real(number) => Value::Float(number),
            ValueRef::Text(_) => Value::Text(row.get(column)?),
            ValueRef::Blob(bytes) => bytes.into(),
        })
    };
    let row = |row: &rusqlite::Row| (0..width).map(|column| read(row, column)).collect::<Result<_>>().map(Row);
    statement.raw_query().and_then(row).collect()
}

fn add(connection: &Connection, write: Append, epoch: i64, lsn: u64) -> Result<Appended> {
    if write.basis.epoch != epoch {
        return Ok(Appended::Stale);
    }
    if let Some(sequence) = &write.sequence {
        let stored =
            run(connection, "SELECT sequence, lsn FROM producers WHERE name = $1", &row![&sequence.producer].0)?;
        if let Some(stored) = stored.first()
            && let Some(refusal) = sequence.refusal(stored.get(0)?, stored.get(1)?)
        {
            return Ok(refusal);
        }
        let sql = "INSERT INTO producers VALUES ($1, $2, $3) ON CONFLICT DO UPDATE SET sequence = $2, lsn = $3";
        run(connection, sql, &row![&sequence.producer, sequence.last, lsn].0)?;
    }
    let entry = row![lsn, write.row_count, write.bytes.len(), Value::Blob(write.bytes)];
    run(connection, "INSERT INTO wal VALUES ($1, {now}, $2, $3, $4)", &entry.0)?;
    Ok(Appended::Written(lsn))
}

impl Backend for SqliteLog {
    fn query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>> {
        run(&self.main.lock(), sql, parameters)
    }

    fn slow_query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>> {
        run(&self.slow.as_ref().unwrap_or(&self.main).lock(), sql, parameters)
    }

    fn append(&self, _generation: u64, writes: Vec<Append>) -> Result<Vec<Appended>> {
        let mut connection = self.main.lock();
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let sql = "SELECT epoch, max(trimmed, flushed, coalesce((SELECT max(lsn) FROM wal), 0)) FROM control";
        let (epoch, mut last): (i64, u64) = transaction.prepare_cached(sql)?.query_row([], |row| row.try_into())?;
        let mut answers = Vec::new();
        for write in writes {
            let answer = add(&transaction, write, epoch, last + 1)?;
            last += u64::from(matches!(answer, Appended::Written(_)));
            answers.push(answer);
        }
        transaction.commit().map_err(|cause| unknown_outcome(cause.into()))?;
        Ok(answers)
    }
}

impl From<rusqlite::Error> for Error {
    fn from(cause: rusqlite::Error) -> Self {
        match cause.sqlite_error_code() {
            Some(rusqlite::ErrorCode::DatabaseCorrupt | rusqlite::ErrorCode::NotADatabase) => {
                error!(Corrupt, "the WAL's SQLite file is damaged: {cause}")
            }
            _ => error!(Unavailable, "SQLite: {cause}"),
        }
    }
}
