//! A connection of our own to the host database, and the results of its queries.

use super::Shared;
use super::context::ClientContext;
use super::fork::Section;
use super::handle::{Owned, borrowed_text, c_string};
use super::logical_type::LogicalType;
use super::settings::Pinned;
use super::stage::Staged;
use super::vector_read::read_vector;
use crate::data::{Batch, Column, FromValue, Row};
use crate::error::{Context, Error, Kind, Reason, Result, bail};
use crate::symptom::Symptom;
use crate::time::retry_on;
use crate::{sql, symptom};
use libduckdb_sys as ffi;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::Arc;
use std::time::Duration;

const MAX_PREPARED: usize = 64;
const DETACH_WAIT: Duration = Duration::from_secs(2);

pub(super) type Chunk = Owned<ffi::duckdb_data_chunk>;

pub struct Connection {
    // Declared first, so that statements are dropped before their connection.
    prepared: RefCell<HashMap<String, Owned<ffi::duckdb_prepared_statement>>>,
    handle: Owned<ffi::duckdb_connection>,
    pub(super) shared: Arc<Shared>,
    pub(super) pinned: Cell<Pinned>,
}

impl Connection {
    /// # Safety
    /// `database` must be alive.
    pub(super) unsafe fn open(database: ffi::duckdb_database, shared: Arc<Shared>) -> Result<Self> {
        let mut raw = std::ptr::null_mut();
        // SAFETY: the contract above. The new connection is ours.
        let handle = unsafe {
            if ffi::duckdb_connect(database, &raw mut raw) != ffi::DuckDBSuccess {
                bail!(Unavailable, "cannot connect to the host database");
            }
            Owned::new(raw, ffi::duckdb_disconnect)
        };
        Ok(Self { prepared: RefCell::default(), handle, shared, pinned: Cell::default() })
    }

    pub(super) fn raw(&self) -> ffi::duckdb_connection {
        self.handle.raw()
    }

    /// Runs one statement or several, and discards their results.
    pub fn execute(&self, sql: &str) -> Result<()> {
        self.run(sql).map(drop)
    }

    /// For small results. Users' rows go through [`Connection::batch`] or a stream.
    pub fn rows(&self, sql: &str) -> Result<Vec<Row>> {
        self.query(sql)?.rows()
    }

    /// For a small result of any types.
    pub fn query(&self, sql: &str) -> Result<Batch> {
        self.run(sql)?.collect()
    }

    /// The first value of a result, or NULL if it has no rows.
    pub fn value<T: FromValue>(&self, sql: &str) -> Result<T> {
        Row::first_value(&self.rows(sql)?)
    }

    /// Runs a statement that comes again and again. It is prepared once.
    pub fn batch(&self, sql: &str) -> Result<Batch> {
        let mut prepared = self.prepared.borrow_mut();
        if prepared.len() >= MAX_PREPARED {
            prepared.clear();
        }
        let statement = match prepared.get(sql) {
            Some(statement) => statement.raw(),
            None => prepared.entry(sql.to_owned()).or_insert(self.prepare(sql)?).raw(),
        };
        // SAFETY: the statement is alive while `prepared` is borrowed.
        QueryResult::of(|result| unsafe { ffi::duckdb_execute_prepared(statement, result) })?.collect()
    }

    /// Commits if `work` succeeds, and rolls back otherwise.
    pub fn transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.execute("BEGIN")?;
        let outcome = crate::error::guard(work).and_then(|value| self.execute("COMMIT").map(|()| value));
        if outcome.is_err() {
            self.roll_back();
        }
        outcome
    }

    /// Ends the open transaction, if there is one.
    pub fn roll_back(&self) {
        // After a fatal error DuckLake cannot roll back. It would try again on disconnecting, and abort the process.
        if self.execute("ROLLBACK").is_err_and(|cause| Symptom::Invalidated.is_in(&cause)) {
            self.handle.leak();
        }
    }

    /// Runs an `ATTACH`. A file that was just detached stays taken until every query that has seen it has ended.
    pub fn attach(&self, statement: &str) -> Result<()> {
        retry_on(Symptom::FileIsAttached, DETACH_WAIT, || self.execute(statement))
    }

    /// Does nothing if no database has that name.
    pub fn detach(&self, database: &str) -> Result<()> {
        self.execute(&format!("DETACH DATABASE IF EXISTS {}", sql::identifier(database)))
    }

    /// Lets SQL read `batch`, as the table that the result displays as, until the result is dropped.
    pub fn stage(&self, batch: Batch) -> Staged {
        self.shared.stage.add(batch)
    }

    /// Loads one of DuckDB's own extensions. It is installed first only if the user lets DuckDB do that by itself.
    pub fn load_extension(&self, name: &str) -> Result<()> {
        let mut outcome = self.execute(&format!("LOAD {name}"));
        if outcome.is_err() && self.setting(c"autoinstall_known_extensions").as_deref() == Some("true") {
            outcome = self.execute(&format!("INSTALL {name}; LOAD {name}"));
        }
        outcome.context(|| format!("lakefront needs DuckDB's {name} extension: get it with INSTALL {name}"))
    }

    /// As this connection sees it.
    pub fn setting(&self, name: &CStr) -> Option<String> {
        self.context().setting(name)
    }

    pub(super) fn context(&self) -> ClientContext {
        // SAFETY: the connection is alive, and callers keep it so.
        unsafe { ClientContext::new(|context| ffi::duckdb_connection_get_client_context(self.raw(), context)) }
    }

    fn run(&self, sql: &str) -> Result<QueryResult> {
        let sql = c_string(sql)?;
        // SAFETY: the connection and the text are alive.
        QueryResult::of(|result| unsafe { ffi::duckdb_query(self.raw(), sql.as_ptr(), result) })
    }

    pub(super) fn prepare(&self, sql: &str) -> Result<Owned<ffi::duckdb_prepared_statement>> {
        let sql = c_string(sql)?;
        let _section = Section::enter();
        // SAFETY: a statement is made, and has to be destroyed, even when preparing fails.
        unsafe {
            let mut statement = Owned::new(std::ptr::null_mut(), ffi::duckdb_destroy_prepare);
            if ffi::duckdb_prepare(self.raw(), sql.as_ptr(), statement.as_mut_ptr()) != ffi::DuckDBSuccess {
                return Err(duckdb_error(Kind::Invalid, &borrowed_text(ffi::duckdb_prepare_error(statement.raw()))));
            }
            Ok(statement)
        }
    }
}

pub(super) struct QueryResult(Owned<ffi::duckdb_result>);

impl QueryResult {
    /// `run` is a C API call that fills in a result.
    pub fn of(run: impl FnOnce(*mut ffi::duckdb_result) -> ffi::duckdb_state) -> Result<Self> {
        let _section = Section::enter();
        // SAFETY: a zeroed result is an empty one, and can be destroyed.
        let mut result = Self(unsafe { Owned::new(std::mem::zeroed(), ffi::duckdb_destroy_result) });
        let state = run(result.0.as_mut_ptr());
        result.check()?;
        if state != ffi::DuckDBSuccess {
            bail!(Internal, "DuckDB failed without giving a reason");
        }
        Ok(result)
    }

    fn check(&mut self) -> Result<()> {
        let raw = self.0.as_mut_ptr();
        // SAFETY: the result is alive.
        let (message, ty) = unsafe { (ffi::duckdb_result_error(raw), ffi::duckdb_result_error_type(raw)) };
        if message.is_null() {
            return Ok(());
        }
        let kind = match ty {
            ffi::duckdb_error_type_DUCKDB_ERROR_TRANSACTION => Kind::Conflict,
            ffi::duckdb_error_type_DUCKDB_ERROR_INTERRUPT | ffi::duckdb_error_type_DUCKDB_ERROR_FATAL => Kind::Closed,
            ffi::duckdb_error_type_DUCKDB_ERROR_CONVERSION
            | ffi::duckdb_error_type_DUCKDB_ERROR_OUT_OF_RANGE
            | ffi::duckdb_error_type_DUCKDB_ERROR_CONSTRAINT
            | ffi::duckdb_error_type_DUCKDB_ERROR_INVALID_INPUT
            | ffi::duckdb_error_type_DUCKDB_ERROR_MISMATCH_TYPE
            | ffi::duckdb_error_type_DUCKDB_ERROR_NOT_IMPLEMENTED
            | ffi::duckdb_error_type_DUCKDB_ERROR_BINDER
            | ffi::duckdb_error_type_DUCKDB_ERROR_CATALOG => Kind::Invalid,
            _ => Kind::Unavailable,
        };
        // SAFETY: the message is a C string that the result owns.
        Err(duckdb_error(kind, &unsafe { borrowed_text(message) }))
    }

    pub fn columns(&mut self) -> Vec<(String, LogicalType)> {
        let raw = self.0.as_mut_ptr();
        // SAFETY: the result is alive and has these columns. Names are borrowed and types are copies.
        unsafe {
            let column = |position| {
                let name = borrowed_text(ffi::duckdb_column_name(raw, position));
                (name, LogicalType::own(ffi::duckdb_column_logical_type(raw, position)))
            };
            (0..ffi::duckdb_column_count(raw)).map(column).collect()
        }
    }

    pub fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        let _section = Section::enter();
        // SAFETY: the result is alive, and a chunk is ours.
        let chunk = unsafe { Owned::new(ffi::duckdb_fetch_chunk(self.0.raw()), ffi::duckdb_destroy_data_chunk) };
        if chunk.raw().is_null() { self.check().map(|()| None) } else { Ok(Some(chunk)) }
    }

    fn collect(mut self) -> Result<Batch> {
        let mut chunks = Vec::new();
        while let Some(chunk) = self.next_chunk()? {
            chunks.push(read_chunk(&chunk)?);
        }
        let mut batch = Batch::default();
        for (position, (name, ty)) in self.columns().into_iter().enumerate() {
            let mut column = Column::nulls(&ty.describe(), 0);
            if !chunks.is_empty() {
                let parts: Vec<_> = chunks.iter().map(|chunk| chunk[position].values.as_ref()).collect();
                column.values = arrow::compute::concat(&parts)?;
            }
            batch.push(name, column);
        }
        Ok(batch)
    }
}

pub(super) fn read_chunk(chunk: &Chunk) -> Result<Vec<Column>> {
    let raw = chunk.raw();
    // SAFETY: a fetched chunk is flat, and has these columns and rows.
    unsafe {
        let rows = 0..ffi::duckdb_data_chunk_get_size(raw) as usize;
        let column = |position| read_vector(ffi::duckdb_data_chunk_get_vector(raw, position), rows.clone());
        (0..ffi::duckdb_data_chunk_get_column_count(raw)).map(column).collect()
    }
}

fn duckdb_error(kind: Kind, message: &str) -> Error {
    let message = from_json(message).unwrap_or_else(|| message.to_owned());
    let cause = Error::new(kind, symptom::without_sql(&message).to_owned());
    // DuckDB passes a catalog's conflicts on as errors of any type.
    if kind == Kind::Unavailable && Symptom::Conflict.is_in(&cause) {
        Error { kind: Kind::Conflict, ..cause }
    } else if Symptom::OutOfMemory.is_in(&cause) {
        cause.because(Reason::OutOfMemory)
    } else {
        cause
    }
}

/// The usual text of an error that was given under `errors_as_json`.
fn from_json(message: &str) -> Option<String> {
    let parts: serde_json::Value = serde_json::from_str(message).ok()?;
    Some(format!("{} Error: {}", parts["exception_type"].as_str()?, parts["exception_message"].as_str()?))
}
