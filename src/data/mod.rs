//! Data in memory: DuckDB's types, columns of them held as Arrow arrays, and single values.
//!
//! Nothing here calls DuckDB.

mod column;
mod types;
mod value;

pub use column::{Batch, Column, list_array, struct_array};
pub use types::Type;
pub(crate) use value::row;
pub use value::{FromValue, Interval, Row, Value};
