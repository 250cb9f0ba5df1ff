//! Durable cursors, which all processes share. The protocol keeps what they have yet to read.

use crate::error::{Result, error};
use crate::ids::{Lsn, SnapshotId, TableId};
use std::time::Duration;

/// What a consumer reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Lake,
    Wal,
}

impl Source {
    pub fn parse(name: &str) -> Result<Self> {
        let found = [Self::Lake, Self::Wal].into_iter().find(|source| source.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| error!(Invalid, "source is 'lake' or 'wal', not '{name}'"))
    }

    /// As users give it, and as it is stored.
    pub fn name(self) -> &'static str {
        if self == Self::Wal { "wal" } else { "lake" }
    }
}

/// A place in a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cursor {
    Lake(SnapshotId),
    Wal(Lsn),
}

impl Cursor {
    /// `number` is as users give it, and as it is stored.
    pub fn new(source: Source, number: i64) -> Self {
        match source {
            Source::Lake => Self::Lake(SnapshotId(number)),
            Source::Wal => Self::Wal(Lsn(number.max(0) as u64)),
        }
    }

    pub fn source(self) -> Source {
        match self {
            Self::Lake(_) => Source::Lake,
            Self::Wal(_) => Source::Wal,
        }
    }

    pub fn number(self) -> i64 {
        match self {
            Self::Lake(id) => id.0,
            Self::Wal(lsn) => lsn.0 as i64,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Consumer {
    pub name: String,
    /// Its table, and the name that the table had then. `None` covers the lake.
    pub table: Option<(TableId, String)>,
    /// It has dealt with everything up to here.
    pub cursor: Cursor,
    /// Whether it has acknowledged changes that its source has lost since. Its cursor then means nothing.
    pub is_cut_off: bool,
    pub max_lag: Duration,
    /// How long ago the moment is up to which it is known to have everything.
    pub lag: Duration,
}

pub trait Consumers: Send + Sync {
    fn all(&self) -> Result<Vec<Consumer>>;

    /// The lowest cursor of any consumer of `source` that is within its `max_lag`.
    fn oldest(&self, source: Source) -> Result<Option<Cursor>>;

    /// Cuts a consumer off for good, unless it has moved since it was read.
    fn cut_off(&self, consumer: &Consumer) -> Result<()>;
}
