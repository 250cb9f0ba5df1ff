//! Whether a write may be appended. A store asks within the commit that appends it.

use crate::error::{Error, error};
use crate::ids::Lsn;
use std::time::Duration;

/// What a write was checked against. It is appended only while that still holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SchemaFence {
    pub schema_version: i64,
    /// Of the log's control row. It rises when every writer must look at that row again.
    pub epoch: i64,
}

/// The messages of a producer that one call covers.
#[derive(Clone, Debug)]
pub struct Sequence {
    pub producer: String,
    pub first: i64,
    pub last: i64,
}

/// Names one call, so that its repeats are known.
#[derive(Clone, Debug)]
pub struct IdempotencyKey {
    pub name: String,
    /// How long it is remembered.
    pub retention: Duration,
}

/// What makes a write safe to repeat.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub sequence: Option<Sequence>,
    pub key: Option<IdempotencyKey>,
}

impl Identity {
    pub fn is_given(&self) -> bool {
        self.sequence.is_some() || self.key.is_some()
    }
}

/// How far a producer has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub sequence: i64,
    /// Of its last write, if that went through the log.
    pub lsn: Option<Lsn>,
}

/// A write on its way into the log.
#[derive(Clone, Debug)]
pub struct Append {
    pub fence: SchemaFence,
    pub sequence: Option<Sequence>,
    pub row_count: u64,
    /// The bytes of memory that it takes while it is pending.
    pub weight: u64,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Written(Lsn),
    /// It has succeeded, and has left no row to write.
    Empty,
    /// It was sent before. With the LSN of the first call that had its key, or of its producer's last.
    Duplicate(Option<Lsn>),
    /// The producer has sent some of these messages before. With its last sequence.
    Straddles(i64),
    /// What the write was checked against no longer holds. Check it again.
    Stale,
}

impl Sequence {
    /// The answer to this call if it must not be applied.
    pub fn refusal(&self, stored: Progress) -> Option<Answer> {
        if self.last <= stored.sequence {
            Some(Answer::Duplicate(stored.lsn))
        } else {
            (self.first <= stored.sequence).then_some(Answer::Straddles(stored.sequence))
        }
    }
}

impl Append {
    /// The answer to this write if it must not be appended. `stored` is of its producer.
    ///
    /// Postgres has this rule in its append function, to save a round trip. The contract test holds the two together.
    pub fn refusal(&self, now: SchemaFence, stored: Option<Progress>) -> Option<Answer> {
        if self.fence != now {
            return Some(Answer::Stale);
        }
        self.sequence.as_ref()?.refusal(stored?)
    }
}

/// For an append that was sent, and then failed.
pub fn unknown_outcome(cause: Error) -> Error {
    error!(
        Unknown,
        "the outcome of this write is unknown: it may have been stored ({cause}). \
         Check before you repeat it, or make a retry safe with idempotency_key, or producer and sequence"
    )
}
