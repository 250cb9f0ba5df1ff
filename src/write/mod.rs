//! A call's rows, checked against their tables and sent down the lake's write path. SQL, HTTP and Python all make a [`Write`].

mod action;
mod arrow_rows;
mod batch;
mod check;
mod columns;
mod debezium;
mod defaults;
mod events;
mod evolve;
mod get;
mod input;
mod json;
mod json_rows;
mod key;
mod producers;
mod request;
mod rule;
mod sieve;
mod sums;

pub use action::check_readable;
pub use arrow_rows::{from_arrow, from_arrow_stream};
pub use batch::parse_batch;
pub use get::get;
pub use json::column as json_column;
pub use key::{drop_key, set_key};
pub use producers::{producers, reset_producer};
pub use request::{Body, Bounds, Options, Target};

use crate::data::{Column, Op, Table};
use crate::error::{Reason, Result};
use crate::host::{Connect, NoConnection, Pool};
use crate::store::{Load, Store, Submission, Written};
use lakefront_core::admission::{IdempotencyKey, Identity, Sequence};
use lakefront_core::log::Executor;
use lakefront_core::ports::Lock;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    /// Every row does this.
    All(Op),
    /// Each row says what it does.
    Apply,
    Add,
    Expect,
    ExpectAbsent,
    /// No write, but a read of the rows that have these keys.
    Get,
}

impl Verb {
    /// Those that are a call of their own.
    pub const OF_CALLS: &[Self] = &[
        Self::All(Op::Insert),
        Self::All(Op::Upsert),
        Self::All(Op::Update),
        Self::All(Op::Delete),
        Self::Apply,
        Self::All(Op::Truncate),
        Self::Add,
        Self::Get,
    ];
    /// Those that a step of `lakefront_write` may have.
    pub const OF_STEPS: &[Self] = &[
        Self::All(Op::Insert),
        Self::All(Op::Upsert),
        Self::All(Op::Update),
        Self::All(Op::Delete),
        Self::Apply,
        Self::Add,
        Self::Expect,
        Self::ExpectAbsent,
        Self::All(Op::Truncate),
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::All(op) => op.name(),
            Self::Apply => "apply",
            Self::Add => "add",
            Self::Expect => "expect",
            Self::ExpectAbsent => "expect_absent",
            Self::Get => "get",
        }
    }

    pub fn parse(name: &str, among: &[Self]) -> Option<Self> {
        among.iter().copied().find(|verb| verb.name().eq_ignore_ascii_case(name))
    }

    pub fn list(verbs: &[Self]) -> String {
        crate::sql::list(verbs.iter().map(|verb| verb.name().to_owned()))
    }

    /// The operation as whose rows its own are read, unless each names one.
    fn op(self) -> Option<Op> {
        match self {
            Self::All(op) => Some(op),
            Self::Apply => None,
            Self::Add => Some(Op::Upsert),
            Self::Expect => Some(Op::Update),
            Self::ExpectAbsent | Self::Get => Some(Op::Delete),
        }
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
    /// As it is stored.
    idempotency_key: Option<String>,
    at_least: Option<String>,
    evolves: bool,
    /// The columns of the key that `evolves` gives a table.
    key: Option<Vec<String>>,
    /// Whether bad rows become dead letters.
    may_reject: bool,
    is_debezium: bool,
    ignore_unknown: bool,
    /// Whether a NULL in an update's list of structs is meant.
    set_nulls: bool,
    op_column: String,
    time_zone: Option<String>,
    bounds: Bounds,
}

impl Write {
    /// Whether the option `key`, if it is given, names the table's.
    fn has_key_of(&self, table: &Table) -> bool {
        let is_its =
            |key: &Vec<String>| key.iter().map(|name| table.position(name)).eq(table.key.iter().copied().map(Some));
        self.key.as_ref().is_none_or(is_its)
    }

    fn identity(&self, store: &Store) -> Identity {
        let retention = store.tuning().idempotency_retention;
        let key = self.idempotency_key.clone().map(|name| IdempotencyKey { name, retention });
        Identity { sequence: self.sequence.clone(), key }
    }
}

/// `patience` is how long it waits for room in the backlog.
pub fn write(store: &Store, pool: &Arc<Pool>, write: &Write, patience: Duration, load: Load) -> Result<Written> {
    if write.idempotency_key.is_some() {
        store.check_writable()?;
        store.log_database().check_takes_idempotency_keys()?;
    }
    if write.may_reject && store.lake().is_working_catalog() {
        let _lock = store.check_writable().and_then(|()| store.locks().wait_for(Lock::Commit))?;
        store.ensure_system_tables(&*pool.get()?)?;
    }
    let attempt = |may_evolve| {
        let check = &|connect: &dyn Connect, schema: &_| check::check(connect, schema, write, may_evolve);
        store.write_path().write(store, pool, Submission { identity: &write.identity(store), patience, check, load })
    };
    match attempt(write.evolves) {
        Err(cause) if cause.reason == Some(Reason::Drift) => {
            evolve::evolve(store, &*pool.get()?, write)?;
            attempt(false)
        }
        outcome => outcome,
    }
}

/// For a task. `None` says that nothing was written, and that [`write`] has to take over.
pub async fn write_at_once(store: &Store, write: &Write, executor: &impl Executor) -> Option<Result<Written>> {
    store
        .write_at_once(
            &write.identity(store),
            |schema| check::check(&NoConnection, schema, write, write.evolves),
            executor,
        )
        .await
}
