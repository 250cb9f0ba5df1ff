//! Where the write-ahead log is kept: tables in Postgres or in a SQLite file, and the bytes of an entry.
//!
//! It implements the core's `LogStore` and `Codec`. It knows nothing of DuckDB.

mod codec;
#[cfg(test)]
mod contract;
mod database;
mod deciding;
mod entry;
mod migrations;
mod postgres;
mod postgres_alone;
mod postgres_append;
mod sqlite;
mod store;
mod tables;

pub use database::Database;
pub use entry::{SEE_VERIFY, check_size};
pub use migrations::LEASE_OWNER_PREFIX;
pub use postgres::PostgresLog;
pub use sqlite::SqliteLog;

use crate::data::Changes;
use crate::error::Result;
use crate::time::SystemClock;
use std::sync::Arc;

pub type Log = lakefront_core::log::Log<Changes>;

impl Database {
    /// The log that this database holds.
    pub fn log(&self) -> Result<Log> {
        Ok(Log::new(Arc::new(self.clone()), Arc::new(codec::Layouts::new(self.clone())?), Arc::new(SystemClock)))
    }
}

/// Names a lake in its log's file or tables. It is the end of the id, whose start is only a time.
pub fn short_id(lake_id: &str) -> String {
    let digits: Vec<_> = lake_id.chars().filter(char::is_ascii_hexdigit).collect();
    digits[digits.len().saturating_sub(8)..].iter().collect()
}
