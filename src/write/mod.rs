//! A call's rows, checked against their tables and sent down the lake's write path.

mod batch;
mod check;
mod defaults;
mod input;
mod json;
mod key;
mod lake_path;
mod producers;
mod wal_path;

pub use batch::parse_batch;
pub use key::set_key;
pub use producers::{producers, reset_producer, sequence};

use crate::data::{Changes, Column, Op};
use crate::error::{Result, bail, error};
use crate::host::Pool;

use crate::lake::books::WritePath;
use crate::store::{DatedSchema, Store};
use crate::wal::{Appended, Sequence};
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

pub struct Written {
    pub lsn: Option<u64>,
    pub row_count: u64,
    pub duplicate: bool,
    /// What it added to the log.
    pub bytes: u64,
    /// What it was checked against.
    pub schema: DatedSchema,
}

pub fn write(store: &Store, pool: &Arc<Pool>, write: &Write) -> Result<Written> {
    store.check_writable()?;
    match store.write_path {
        WritePath::Wal => wal_path::write(store, pool, write),
        WritePath::Lake => lake_path::write(store, &*pool.get()?, write),
    }
}

impl Written {
    /// Without an LSN, as yet.
    fn new(schema: DatedSchema, steps: &[Changes]) -> Self {
        let row_count = steps.iter().map(|step| step.len() as u64).sum();
        Self { lsn: None, row_count, duplicate: false, bytes: 0, schema }
    }

    fn answered(self, write: &Write, answer: Appended) -> Result<Self> {
        match (answer, &write.sequence) {
            (Appended::Written(lsn), _) => Ok(Self { lsn: Some(lsn), ..self }),
            (Appended::Duplicate(lsn), _) => Ok(Self { lsn, duplicate: true, bytes: 0, ..self }),
            (Appended::Straddles(stored), Some(Sequence { producer, first, last })) => bail!(
                Invalid,
                "nothing was written: producer {producer} is at sequence {stored}, inside this batch of {first} to \
                 {last}. Send what follows {stored}"
            ),
            _ => Err(error!(Internal, "unexpected answer {answer:?}")),
        }
    }
}
