//! The write-ahead log: its entries, the two stores that hold them, and the locks that processes share.
//!
//! It knows nothing of DuckDB, and of the lake only that entries were checked against some version of its schema.

mod append;
mod backend;
mod consumers;
mod entry;
mod history;
mod holds;
mod locks;
mod log;
mod postgres;
mod read;
mod spares;
mod sqlite;

pub use append::{Append, Appended, Basis, Sequence, unknown_outcome};
pub use consumers::{Consumer, Source};
pub use entry::{Entry, MAX_ENTRY_BYTES, check_size};
pub use history::History;
pub use holds::Hold;
pub use locks::{Guard, Lock, Locks};
pub use log::{Backlog, Control, Log};
pub use postgres::PostgresLog;
pub use read::PAGE_BYTES;
pub use sqlite::SqliteLog;

/// Names a lake in its log's file or tables. It is the end of the id, whose start is only a time.
pub fn short_id(lake_id: &str) -> String {
    let digits: Vec<_> = lake_id.chars().filter(char::is_ascii_hexdigit).collect();
    digits[digits.len().saturating_sub(8)..].iter().collect()
}
