//! Queries whose results are fetched a chunk at a time.

use super::connection::{QueryResult, read_chunk};
use super::handle::{Owned, borrowed_text};
use super::logical_type::LogicalType;
use super::{Bound, Connection, PooledConnection};
use crate::data::{Batch, Row, Type};
use crate::error::Result;
use libduckdb_sys as ffi;

/// Holds its connection until it is dropped. As a function's output it passes values of any type on untouched.
pub struct Stream {
    pub(super) result: QueryResult,
    pub(super) types: Vec<Type>,
    names: Vec<String>,
    _statement: Owned<ffi::duckdb_prepared_statement>,
    connection: PooledConnection,
    /// Whether it reads [`KEPT`].
    is_kept: bool,
}

/// The temporary table of [`Connection::keep`].
const KEPT: &str = "temp.main.lakefront_kept";

impl PooledConnection {
    /// As [`PooledConnection::stream`], in a transaction in which `check` runs first.
    pub fn stream_after(self, check: impl FnOnce(&Connection) -> Result<()>, sql: &str) -> Result<Stream> {
        self.execute("BEGIN")?;
        crate::error::guard(|| check(&self)).inspect_err(|_| self.roll_back())?;
        self.stream(sql)
    }

    /// Reads what [`Connection::keep`] has kept, which ends with the stream.
    pub fn stream_kept(self) -> Result<Stream> {
        let mut stream = self.stream(&format!("FROM {KEPT} ORDER BY rowid ASC"))?;
        stream.is_kept = true;
        Ok(stream)
    }

    /// Starts a query. A transaction that is open on the connection is rolled back when the stream is dropped.
    pub fn stream(self, sql: &str) -> Result<Stream> {
        let statement = self.prepare(sql).inspect_err(|_| self.roll_back())?;
        let mut result = start(&statement).inspect_err(|_| self.roll_back())?;
        let (names, types) = result.columns().into_iter().map(|(name, ty)| (name, ty.describe())).unzip();
        Ok(Stream { result, types, names, _statement: statement, connection: self, is_kept: false })
    }
}

/// The caller keeps the statement for as long as it reads the result.
fn start(statement: &Owned<ffi::duckdb_prepared_statement>) -> Result<QueryResult> {
    // SAFETY: the statement is alive.
    QueryResult::of(|result| unsafe { ffi::duckdb_execute_prepared_streaming(statement.raw(), result) })
}

impl Iterator for Stream {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        let chunk = self.result.next_chunk().transpose()?;
        Some(chunk.and_then(|chunk| Ok(Batch { names: self.names.clone(), columns: read_chunk(&chunk)? })))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // Any statement also closes an unfinished result, which would keep its transaction open.
        self.connection.roll_back();
        if self.is_kept {
            let _ = self.connection.execute(&format!("DROP TABLE {KEPT}"));
        }
    }
}

impl Connection {
    /// For a result that is too large to hold. It takes a transaction of its own, so `visit` must not use the connection.
    pub fn each_row(&self, sql: &str, mut visit: impl FnMut(Row) -> Result<()>) -> Result<()> {
        self.transaction(|| {
            let statement = self.prepare(sql)?;
            let mut result = start(&statement)?;
            let names: Vec<_> = result.columns().into_iter().map(|(name, _)| name).collect();
            while let Some(chunk) = result.next_chunk()? {
                let batch = Batch { names: names.clone(), columns: read_chunk(&chunk)? };
                batch.rows()?.into_iter().try_for_each(&mut visit)?;
            }
            Ok(())
        })
    }

    /// Stores the result of a query whose sources will be gone by the time that it is read.
    pub fn keep(&self, sql: &str) -> Result<()> {
        self.execute(&format!("CREATE OR REPLACE TEMPORARY TABLE {KEPT} AS {sql}"))
    }

    /// The columns that `sql` would return.
    pub fn describe(&self, sql: &str) -> Result<Bound> {
        let statement = self.prepare(sql)?;
        let raw = statement.raw();
        // SAFETY: the statement is alive and has these columns. Their names and types are copies.
        let columns = unsafe {
            let column = |position| {
                let name = ffi::duckdb_prepared_statement_column_name(raw, position);
                let text = borrowed_text(name);
                ffi::duckdb_free(name.cast_mut().cast());
                (text, LogicalType::own(ffi::duckdb_prepared_statement_column_logical_type(raw, position)))
            };
            (0..ffi::duckdb_prepared_statement_column_count(raw)).map(column).collect()
        };
        Ok(Bound::of_logical_types(columns))
    }
}
