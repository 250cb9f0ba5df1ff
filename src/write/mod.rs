//! A call's rows, checked against their tables and sent down the lake's write path.

mod batch;
mod check;
mod defaults;
mod input;
mod json;
mod key;

mod producers;

pub use batch::parse_batch;
pub use key::set_key;
pub use producers::{producers, reset_producer, sequence};

use crate::data::{Column, Op};
use crate::error::Result;
use crate::host::Pool;
use lakefront_core::admission::Sequence;

use crate::store::{Store, Written};
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    /// Every row does this.
    All(Op),
    /// Each row says what it does.
    Apply,
}

pub struct Step {
    /// As the user wrote it.
    pub table: String,
    pub verb: Verb,
    /// One value: a struct, JSON text, or a list of either.
    pub rows: Column,
    /// Whether it comes from a list of steps, to all of whose rows DuckDB has given the same fields.
    pub is_padded: bool,
}

impl Step {
    pub fn new(table: String, verb: Verb, rows: Column) -> Self {
        Self { table, verb, rows, is_padded: false }
    }
}

/// One call.
pub struct Write<'a> {
    pub steps: Vec<Step>,
    pub sequence: Option<Sequence>,
    pub ignore_unknown: bool,
    /// Whether a NULL in an update's list of structs is meant.
    pub set_nulls: bool,
    pub op_column: &'a str,
    pub time_zone: Option<&'a str>,
}

pub fn write(store: &Store, pool: &Arc<Pool>, write: &Write) -> Result<Written> {
    let check = |connection: &_, schema: &_| check::check(connection, schema, write);
    store.write_path().write(store, pool, write.sequence.as_ref(), &check)
}
