//! An entry is one call's writes. The protocol knows of each step only its table and its number of rows.

use crate::clock::Timestamp;
use crate::error::{Error, Result};
use crate::ids::{Lsn, TableId};
use std::collections::BTreeMap;

pub const MAX_ENTRY_BYTES: usize = 64 << 20;

/// Some rows for one table.
pub trait Step: Clone {
    fn table_id(&self) -> TableId;
    fn row_count(&self) -> u64;
}

/// Turns the steps of an entry into bytes, and back.
pub trait Codec<S>: Send + Sync {
    /// Also stores whatever another process needs in order to decode them.
    fn encode(&self, steps: &[S]) -> Result<Vec<u8>>;

    /// Whether `encode` has nothing to store, and so will not wait.
    fn is_ready_for(&self, steps: &[S]) -> bool;

    /// Damage is an error of the kind `Corrupt`.
    fn decode(&self, lsn: Lsn, bytes: &[u8]) -> Result<Vec<S>>;

    /// Stores again what `encode` has stored, as a store that moved backwards may have lost it.
    fn store_again(&self) -> Result<()>;
}

#[derive(Clone, Debug)]
pub struct Entry<S> {
    pub lsn: Lsn,
    /// By the clock of the log's store.
    pub written_at: Timestamp,
    /// In bytes, as it is stored.
    pub size: u64,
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

impl<S> Default for Resolved<S> {
    fn default() -> Self {
        Self { tables: BTreeMap::new(), dead: Vec::new() }
    }
}
