//! The rejected rows of pending entries. The log's store tells which entries may have any, so the others are not fetched.

use crate::data::{Entry, Row};
use crate::error::Result;
use crate::ids::{History, Lsn};
use crate::pending::letters::rejected_in;
use crate::store::{Position, Store};
use lakefront_core::entry::Step;
use parking_lot::Mutex;
use std::collections::BTreeMap;

#[derive(Default)]
pub(super) struct PendingRejects(Mutex<Found>);

/// How many each entry has, of those up to `end`.
#[derive(Default)]
struct Found {
    history: History,
    end: Lsn,
    counts: BTreeMap<Lsn, u64>,
}

fn entry(store: &Store, lsn: Lsn) -> Result<Option<Entry>> {
    Ok(store.log().read(lsn - 1, lsn, 1)?.pop())
}

impl PendingRejects {
    /// By entry, for those that are pending at `position`. Calls must come in the order of their positions.
    pub fn counts(&self, store: &Store, position: &Position, end: Lsn) -> Result<BTreeMap<Lsn, u64>> {
        let Some(letters) = position.schema.system_table("dead_letters") else { return Ok(BTreeMap::new()) };
        let (mut found, flushed) = (self.0.lock(), position.watermark.of(letters.id));
        if found.history != position.history {
            *found = Found { history: position.history, ..Found::default() };
        }
        found.counts = found.counts.split_off(&(flushed + 1));
        let after = found.end.max(flushed);
        for lsn in if after < end { store.log_database().extended_entries(after, end)? } else { Vec::new() } {
            let count = entry(store, lsn)?.iter().flat_map(|entry| &entry.steps).map(Step::rejected).sum();
            found.counts.extend((count > 0).then_some((lsn, count)));
        }
        found.end = end;
        Ok(found.counts.clone())
    }
}

pub(super) fn letters_of(store: &Store, lsn: Lsn) -> Result<Vec<Row>> {
    entry(store, lsn)?.as_ref().map_or(Ok(Vec::new()), rejected_in)
}
