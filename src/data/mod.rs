//! Data in memory: DuckDB's types, columns of them held as Arrow arrays, single values, tables and changes to them.
//!
//! Nothing here calls DuckDB.

mod changes;
mod column;
pub mod key_rows;
pub mod packed;
#[cfg(test)]
pub mod samples;
mod table;
mod types;
mod value;

pub use changes::{Changes, Entry, Op, weigh};
pub use column::{Batch, Column, NullArrays, list_array, struct_array};
pub use key_rows::keys;
pub use table::{DefaultValue, Field, SYSTEM_SCHEMA, Table};
pub use types::Type;
pub(crate) use value::row;
pub use value::{FromValue, Interval, Row, Value};
