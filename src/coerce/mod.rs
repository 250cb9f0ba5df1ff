//! Making values fit a column: casts as `INSERT` makes them, and the refusal of what the lake would not keep as it is.

mod cast;
mod exact;
mod faithful;
mod lenient;
mod native;
mod numbers;
mod spelling;

pub use cast::Caster;
pub use exact::{has_more_digits, is_cut, is_too_long_for_double};
pub use faithful::{check_faithful, check_partition, check_type};
pub use native::parse;
pub use numbers::with_plain_zeros;
pub use spelling::{can_filter_by, can_inline, check_text, escape_placeholders, inlining_may_alter};

use crate::error::{Error, Kind};
use arrow::buffer::OffsetBuffer;

/// Why one row of a column does not fit.
#[derive(Debug)]
pub struct BadValue {
    pub row: usize,
    pub cause: Error,
}

pub type Coerced<T> = Result<T, BadValue>;

impl BadValue {
    pub fn new(row: usize, reason: impl Into<String>) -> Self {
        Self { row, cause: Error::new(Kind::Invalid, reason.into()) }
    }

    /// From a struct's field to the struct.
    pub fn in_field(mut self, name: &str) -> Self {
        self.cause.message = format!("field {name}: {}", self.cause);
        self
    }

    /// From an element to the list that holds it.
    pub fn in_list(self, offsets: &OffsetBuffer<i64>) -> Self {
        Self { row: offsets.partition_point(|start| *start as usize <= self.row).saturating_sub(1), ..self }
    }

    /// Rows count from 1. A fault that is not the value's names no row.
    pub fn in_column(self, name: &str) -> Error {
        let place = if self.cause.kind == Kind::Invalid { format!("row {}, ", self.row + 1) } else { String::new() };
        Error { message: format!("{place}column {name}: {}", self.cause), ..self.cause }
    }
}

impl<E: Into<Error>> From<E> for BadValue {
    fn from(cause: E) -> Self {
        Self { row: 0, cause: cause.into() }
    }
}
