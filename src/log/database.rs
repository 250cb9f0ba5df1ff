//! The database that holds the log, be it Postgres or SQLite.
//!
//! Statements are in the SQL that both share. `{p}` goes before the name of one of our tables, `{now}` is the database's
//! time in microseconds, and parameters are `$1`, `$2`. `{newest}` ends a query for the lake's newest snapshot, whose columns
//! are NULL in SQLite. A statement may run twice, so it must do no harm then.

use super::deciding::{Decide, Decisions};
use super::migrations::Migration;
use crate::data::{FromValue, Row, Value};
use crate::error::Result;
use crate::ids::{ConnectionNumber, Lsn};
use lakefront_core::admission::{Answer, Append};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

/// What differs between the two. The methods without a comment are those of `LogStore`.
pub trait Driver: Send + Sync {
    fn query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>>;

    /// As [`Driver::query`], for a statement that may take long. Appends do not queue behind it.
    fn slow_query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>>;

    /// Runs a statement on that connection. Returns false, having done nothing, if it is gone.
    fn run_on(&self, connection: ConnectionNumber, sql: &str, parameters: &[Value]) -> Result<bool>;

    /// How many migrations the tables have had.
    fn revision(&self) -> Result<usize>;

    /// Whether this connection may alter the tables.
    fn is_owner(&self) -> Result<bool>;

    /// Runs `script` as one transaction, between two appends. It is the last of `migrations`, with its bookkeeping.
    fn migrate(&self, migrations: &[Migration], script: &str) -> Result<()>;

    fn connection(&self) -> ConnectionNumber;

    fn append(&self, connection: ConnectionNumber, writes: Vec<Append>) -> Result<Vec<Answer>>;

    /// Runs `reads` and adds what `decide` makes of their rows, as `LogStore::append_alone` says.
    fn append_alone(
        &self,
        connection: ConnectionNumber,
        patience: Duration,
        reads: &[(&str, Row)],
        decide: Decide,
    ) -> Result<Decisions>;

    fn barrier(&self) -> Result<()>;

    fn skip_to(&self, lsn: Lsn) -> Result<()>;
}

/// With whether it is known to have the table of idempotency keys.
#[derive(Clone)]
pub struct Database(pub(super) Arc<dyn Driver>, pub(super) Arc<AtomicBool>);

impl Database {
    /// Refuses tables of a newer format.
    pub fn new(driver: impl Driver + 'static) -> Result<Self> {
        let database = Self(Arc::new(driver), Arc::default());
        database.check_format().map(|()| database)
    }

    pub fn rows(&self, sql: &str, parameters: Row) -> Result<Vec<Row>> {
        self.0.query(sql, &parameters.0)
    }

    /// For a statement that may take long. Appends do not queue behind it.
    pub fn slow_rows(&self, sql: &str, parameters: Row) -> Result<Vec<Row>> {
        self.0.slow_query(sql, &parameters.0)
    }

    pub fn run(&self, sql: &str, parameters: Row) -> Result<()> {
        self.rows(sql, parameters).map(drop)
    }

    /// The first value of a result, or NULL if it has no rows.
    pub fn value<T: FromValue>(&self, sql: &str, parameters: Row) -> Result<T> {
        Row::first_value(&self.rows(sql, parameters)?)
    }
}
