//! An entry is one call's writes. The protocol knows of each step only its table, and its rows' number and keys.

use crate::clock::Timestamp;
use crate::error::{Error, Result};
use crate::ids::{Lsn, TableId};
use std::collections::BTreeMap;
use std::sync::Arc;

pub const MAX_ENTRY_BYTES: usize = 64 << 20;

/// Some rows for one table.
pub trait Step: Clone + Send + Sync + 'static {
    fn table_id(&self) -> TableId;
    fn row_count(&self) -> u64;

    /// The bytes of memory that its rows take while they are pending.
    fn weight(&self) -> u64;

    /// The bytes that it takes besides, until it is joined with other steps.
    fn overhead(&self) -> u64;

    /// How many bad rows it keeps as dead letters. They are not among its rows.
    fn rejected(&self) -> u64 {
        0
    }

    /// Whether it empties its table.
    fn truncates(&self) -> bool;

    /// Gives the number and the key of each row that follows its last truncate, in order. A table without a key has none.
    fn each_key(&self, visit: &mut dyn FnMut(usize, &[u8]) -> Result<()>) -> Result<()>;

    /// What the rows of a key are once `row` is applied to them. No bytes stand for no rows.
    fn apply(&self, row: usize, before: &[u8]) -> Result<Arc<[u8]>>;

    /// Whether the result of [`Step::apply`] is the same whatever came before.
    fn replaces(&self, row: usize) -> bool;
}

/// A schema, as far as the protocol looks into it.
pub trait Layouts<S>: Send + Sync + 'static {
    /// Whether the step was checked against its table as that is here, and so applies as it stands.
    fn is_current(&self, step: &S) -> bool;
}

/// What an entry counts for in a batch and in the backlog.
pub(crate) fn weigh(steps: &[impl Step], stored: &[u8]) -> u64 {
    steps.iter().map(Step::weight).sum::<u64>().max(stored.len() as u64)
}

/// Turns the steps of an entry into bytes, and back.
pub trait Codec<S>: Send + Sync {
    /// Also stores whatever another process needs in order to decode them.
    fn encode(&self, steps: &[S]) -> Result<Vec<u8>>;

    /// Whether `encode` has nothing to store, and so will not wait.
    fn is_ready_for(&self, steps: &[S]) -> bool;

    /// Damage is an error of the kind `Corrupt`.
    fn decode(&self, lsn: Lsn, bytes: &[u8]) -> Result<Vec<S>>;

    /// As `decode`. `None` if that would fail, or ask the store.
    fn decode_at_once(&self, lsn: Lsn, bytes: &[u8]) -> Option<Vec<S>>;

    /// Stores again what `encode` has stored, as a store that moved backwards may have lost it.
    fn store_again(&self) -> Result<()>;
}

#[derive(Clone, Debug)]
pub struct Entry<S> {
    pub lsn: Lsn,
    /// By the clock of the log's store.
    pub written_at: Timestamp,
    /// The bytes of memory that it takes while it is pending.
    pub weight: u64,
    pub steps: Vec<S>,
}

impl<S: Step> Entry<S> {
    pub fn table_ids(&self) -> impl Iterator<Item = TableId> {
        self.steps.iter().map(Step::table_id)
    }
}

/// Entries as they stand against a newer schema than they may have been written under.
pub struct Resolved<S> {
    /// The steps that fit, in the present layout of their table and in order.
    pub tables: BTreeMap<TableId, Vec<S>>,
    /// The entries of which any part can no longer be applied.
    pub dead: Vec<(Entry<S>, Error)>,
}

impl<S: Step> Resolved<S> {
    /// It can be above that of the entries, as when a column with a long default was added since.
    pub(crate) fn weight(&self) -> u64 {
        self.tables.values().flatten().map(Step::weight).sum()
    }
}

impl<S> Default for Resolved<S> {
    fn default() -> Self {
        Self { tables: BTreeMap::new(), dead: Vec::new() }
    }
}
