//! How much of the log a snapshot holds. It changes in the same commits as the rows.
//!
//! As a rule that is one LSN. A table that cannot be flushed is held back at a lower one, so that the others go on.

use crate::ids::{Lsn, TableId};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Watermark {
    /// The snapshot holds the entries up to here, less those of `held`, and none after it.
    pub lsn: Lsn,
    /// An entry is in the lake whole or not at all, so every table of one that waits is here.
    pub held: BTreeMap<TableId, Held>,
}

/// A table that is behind the others. As JSON, this is part of the system tables' format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Held {
    /// The snapshot holds the table's entries up to here.
    pub lsn: Lsn,
    /// What waits above that, up to the watermark.
    pub rows: u64,
    pub bytes: u64,
}

impl Watermark {
    pub fn at(lsn: Lsn) -> Self {
        Self { lsn, held: BTreeMap::new() }
    }

    /// The LSN above which a table's entries are pending.
    pub fn of(&self, table_id: TableId) -> Lsn {
        self.held.get(&table_id).map_or(self.lsn, |held| held.lsn)
    }

    /// The LSN up to which nothing is pending, for any table.
    pub fn floor(&self) -> Lsn {
        self.held.values().map(|held| held.lsn).min().unwrap_or(self.lsn)
    }

    /// Moves every table that is not `waiting` up to `lsn`.
    pub(crate) fn advance(&mut self, waiting: &BTreeSet<TableId>, lsn: Lsn) {
        self.lsn = self.lsn.max(lsn);
        self.held.retain(|id, held| {
            if !waiting.contains(id) {
                held.lsn = held.lsn.max(lsn);
            }
            held.lsn < self.lsn
        });
    }
}
