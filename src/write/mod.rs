//! A call's rows, checked against their tables and sent down the lake's write path. SQL, HTTP and Python all make a [`Write`].

mod arrow_rows;
mod batch;
mod check;
mod defaults;
mod input;
mod json;
mod json_rows;
mod key;
mod producers;
mod request;

pub use arrow_rows::{from_arrow, from_arrow_stream};
pub use batch::parse_batch;
pub use json::column as json_column;
pub use key::set_key;
pub use producers::{producers, reset_producer};
pub use request::{Body, Bounds, Options, Target};

use crate::data::{Column, Op};
use crate::error::Result;
use crate::host::{Connect, NoConnection, Pool};
use crate::store::{Store, Submission, Written};
use lakefront_core::admission::Sequence;
use lakefront_core::log::Executor;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    /// Every row does this.
    All(Op),
    /// Each row says what it does.
    Apply,
}

impl Verb {
    pub const NAMES: &str = "insert, upsert, update, delete and apply";

    pub fn parse(name: &str) -> Option<Self> {
        let op = Op::ALL.into_iter().find(|op| op.name().eq_ignore_ascii_case(name));
        op.map(Self::All).or(name.eq_ignore_ascii_case("apply").then_some(Self::Apply))
    }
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
pub struct Write {
    steps: Vec<Step>,
    sequence: Option<Sequence>,
    ignore_unknown: bool,
    /// Whether a NULL in an update's list of structs is meant.
    set_nulls: bool,
    op_column: String,
    time_zone: Option<String>,
    bounds: Bounds,
}

/// `patience` is how long it waits for room in the backlog.
pub fn write(store: &Store, pool: &Arc<Pool>, write: &Write, patience: Duration) -> Result<Written> {
    let check = &|connect: &dyn Connect, schema: &_| check::check(connect, schema, write);
    store.write_path().write(store, pool, Submission { sequence: write.sequence.as_ref(), patience, check })
}

/// For a task. `None` says that nothing was written, and that [`write`] has to take over.
pub async fn write_at_once(store: &Store, write: &Write, executor: &impl Executor) -> Option<Result<Written>> {
    store.write_at_once(write.sequence.as_ref(), |schema| check::check(&NoConnection, schema, write), executor).await
}
