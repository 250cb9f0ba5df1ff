//! The log in a SQLite file of its own. Its writers take turns, so its LSNs commit in order.

use super::database::Driver;
use super::deciding::{Decide, Decisions, KEY_AGAIN, PRODUCER_AGAIN};
use super::migrations::{Migration, new_log_script};
use super::store::progress;
use super::tables::TABLES;
use crate::data::{Row, Value, row};
use crate::error::{Context, Error, Result, error};
use crate::ids::{ConnectionNumber, Lsn};
use crate::time::{WAIT_LIMIT, micros, now_micros};
use lakefront_core::admission::{Answer, Append, SchemaFence, Sequence, unknown_outcome};
use parking_lot::Mutex;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, Transaction, TransactionBehavior};
use std::path::Path;
use std::time::Duration;

const BUSY_PAUSE: Duration = Duration::from_micros(250);

/// The catalog is another file, so its snapshots cannot be seen from here.
const NEWEST: &str = "FROM (SELECT NULL AS snapshot_id, NULL AS schema_version)";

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
                main.execute_batch("PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL").map_err(explain)?;
                create(&main, lake_id).map_err(explain)?;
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
        let connection = Connection::open_in_memory().map_err(explain)?;
        create(&connection, lake_id).map_err(explain)?;
        Ok(Self { main: Mutex::new(connection), slow: None })
    }
}

fn connect(file: &Path, read_only: bool) -> Result<Connection> {
    crate::host::keep_sqlite_locks(file)?;
    let flags = if read_only { OpenFlags::SQLITE_OPEN_READ_ONLY } else { OpenFlags::default() };
    let mut connection = Connection::open_with_flags(file, flags - OpenFlags::SQLITE_OPEN_URI).map_err(explain)?;
    // SQLite's own handler sleeps ever longer, and so starves whoever has waited longest.
    connection
        .busy_handler(Some(|attempts: i32| {
            std::thread::sleep(BUSY_PAUSE);
            BUSY_PAUSE * attempts.unsigned_abs() < WAIT_LIMIT * 2 / 3
        }))
        .map_err(explain)?;
    connection.set_prepared_statement_cache_capacity(64);
    connection
        .execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 16777216")
        .map_err(explain)?;
    Ok(connection)
}

fn create(connection: &Connection, lake_id: &str) -> rusqlite::Result<()> {
    if connection.table_exists(None, "control")? {
        return Ok(());
    }
    transact(connection, &(TABLES.replace("{lsn}", "INTEGER").replace("{bytes}", "BLOB") + &new_log_script(lake_id)))
}

fn transact(connection: &Connection, script: &str) -> rusqlite::Result<()> {
    let transaction = Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
    transaction.execute_batch(&script.replace("{p}", ""))?;
    transaction.commit()
}

fn run(connection: &Connection, sql: &str, parameters: &[Value]) -> Result<Vec<Row>> {
    try_run(connection, sql, parameters).map_err(explain)
}

fn try_run(connection: &Connection, sql: &str, parameters: &[Value]) -> rusqlite::Result<Vec<Row>> {
    let mut statement =
        connection.prepare_cached(&sql.replace("{p}", "").replace("{now}", ":now").replace("{newest}", NEWEST))?;
    if let Some(index) = statement.parameter_index(":now")? {
        statement.raw_bind_parameter(index, now_micros())?;
    }
    for (number, value) in (1..).zip(parameters) {
        let value = match value {
            Value::Null => ValueRef::Null,
            Value::Int(number) => ValueRef::Integer(*number),
            Value::Text(text) => ValueRef::Text(text.as_bytes()),
            Value::Blob(bytes) => ValueRef::Blob(bytes),
            other => return Err(rusqlite::Error::ToSqlConversionFailure(format!("cannot bind {other:?}").into())),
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
    let row =
        |row: &rusqlite::Row| (0..width).map(|column| read(row, column)).collect::<rusqlite::Result<_>>().map(Row);
    statement.raw_query().and_then(row).collect()
}

fn add(connection: &Connection, write: Append, epoch: i64, lsn: Lsn) -> Result<Answer> {
    let stored = |sequence: &Sequence| {
        let rows = run(connection, "SELECT sequence, lsn FROM producers WHERE name = $1", &row![&sequence.producer].0)?;
        rows.first().map(progress).transpose()
    };
    // The schema's version cannot be seen from here. The writer has checked the catalog's stamp.
    let now = SchemaFence { epoch, ..write.fence };
    if let Some(refusal) = write.refusal(now, write.sequence.as_ref().map_or(Ok(None), stored)?) {
        return Ok(refusal);
    }
    insert(connection, write, Some(lsn)).map(|()| Answer::Written(lsn))
}

/// Without an LSN it gets no entry.
fn insert(connection: &Connection, write: Append, lsn: Option<Lsn>) -> Result<()> {
    if let Some(sequence) = &write.sequence {
        let sql = format!("INSERT INTO producers VALUES ($1, $2, $3) {PRODUCER_AGAIN}");
        run(connection, &sql, &row![&sequence.producer, sequence.last, lsn].0)?;
    }
    if lsn.is_some() {
        let entry = row![lsn, write.row_count, write.weight, Value::Blob(write.bytes)];
        run(connection, "INSERT INTO wal VALUES ($1, {now}, $2, $3, $4)", &entry.0)?;
    }
    Ok(())
}

/// A transaction that has the file to itself, the epoch, and the last LSN that is used.
fn begin(connection: &mut Connection) -> Result<(Transaction<'_>, i64, u64)> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate).map_err(explain)?;
    let sql = "SELECT epoch, max(trimmed, flushed, coalesce((SELECT max(lsn) FROM wal), 0)) FROM control";
    let found = transaction.prepare_cached(sql).and_then(|mut query| query.query_row([], |row| row.try_into()));
    found.map(|(epoch, last)| (transaction, epoch, last)).map_err(explain)
}

impl Driver for SqliteLog {
    fn query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>> {
        run(&self.main.lock(), sql, parameters)
    }

    fn slow_query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>> {
        run(&self.slow.as_ref().unwrap_or(&self.main).lock(), sql, parameters)
    }

    fn run_on(&self, _: ConnectionNumber, sql: &str, parameters: &[Value]) -> Result<bool> {
        self.query(sql, parameters).map(|_| true)
    }

    fn revision(&self) -> Result<usize> {
        if self.query("SELECT 1 FROM pragma_table_info('control') WHERE name = 'revision'", &[])?.is_empty() {
            return Ok(0);
        }
        Ok(Row::first_value::<u64>(&self.query("SELECT revision FROM control", &[])?)? as usize)
    }

    fn is_owner(&self) -> Result<bool> {
        Ok(true)
    }

    fn migrate(&self, _: &[Migration], script: &str) -> Result<()> {
        transact(&self.main.lock(), script).map_err(explain)
    }

    /// A file is never swapped under its connection.
    fn connection(&self) -> ConnectionNumber {
        ConnectionNumber::default()
    }

    /// An LSN is drawn and committed under one lock, so none is ever on its way.
    fn barrier(&self) -> Result<()> {
        Ok(())
    }

    fn skip_to(&self, _: Lsn) -> Result<()> {
        Ok(())
    }

    fn append(&self, _: ConnectionNumber, writes: Vec<Append>) -> Result<Vec<Answer>> {
        let mut connection = self.main.lock();
        let (transaction, epoch, mut last) = begin(&mut connection)?;
        let mut answers = Vec::new();
        for write in writes {
            let answer = add(&transaction, write, epoch, Lsn(last + 1))?;
            last += u64::from(matches!(answer, Answer::Written(_)));
            answers.push(answer);
        }
        transaction.commit().map_err(|cause| unknown_outcome(explain(cause)))?;
        Ok(answers)
    }

    fn append_alone(
        &self,
        _: ConnectionNumber,
        _: Duration,
        reads: &[(&str, Row)],
        decide: Decide,
    ) -> Result<Decisions> {
        let mut connection = self.main.lock();
        let (transaction, _, mut last) = begin(&mut connection)?;
        let results = reads.iter().map(|(sql, parameters)| run(&transaction, sql, &parameters.0));
        let mut lsns = Vec::new();
        for (write, key) in decide(results.collect::<Result<_>>()?)? {
            let lsn = (!write.bytes.is_empty()).then_some(Lsn(last + 1));
            last += u64::from(lsn.is_some());
            insert(&transaction, write, lsn)?;
            if let Some(key) = key {
                let sql = format!("INSERT INTO idempotency VALUES ($1, $2, {{now}} + $3) {KEY_AGAIN}");
                run(&transaction, &sql, &row![key.name, lsn, micros(key.retention)].0)?;
            }
            lsns.push(lsn);
        }
        transaction.commit().map_err(|cause| unknown_outcome(explain(cause)))?;
        Ok(Some(lsns))
    }
}

fn explain(cause: rusqlite::Error) -> Error {
    match cause.sqlite_error_code() {
        Some(rusqlite::ErrorCode::DatabaseCorrupt | rusqlite::ErrorCode::NotADatabase) => {
            error!(Corrupt, "the WAL's SQLite file is damaged: {cause}")
        }
        _ => error!(Unavailable, "SQLite: {cause}"),
    }
}
