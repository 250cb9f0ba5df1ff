//! Rows by key, and the writes that depend on them.

use crate::entry::Step;
use crate::error::Result;
use crate::ids::{Lsn, SnapshotId, TableId};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// What a key takes in memory besides its own bytes and those of its rows.
const SLOT_BYTES: usize = 96;

/// The rows that have one key, in bytes that only a [`Step`] understands. They are empty if no row has it.
pub type KeyRows = Arc<[u8]>;

/// The rows of some keys, all as of one moment.
#[derive(Clone, Default)]
pub struct Known {
    tables: BTreeMap<TableId, HashMap<Box<[u8]>, KeyRows>>,
    weight: u64,
}

/// Rows, and the moment that they are of: a snapshot, with the entries up to `end` laid over it.
pub struct Reading {
    pub snapshot: SnapshotId,
    pub end: Lsn,
    pub rows: Known,
}

/// A write whose steps depend on the rows that it finds at its place in the log.
pub trait Rule<S>: Send + Sync {
    /// Steps with the keys whose rows it needs.
    fn reads(&self) -> &[S];

    /// The steps to write, given those rows. Other writers wait meanwhile, so it must not.
    fn decide(&self, rows: Known) -> Result<Vec<S>>;
}

/// A call, checked against a schema.
pub struct Checked<S> {
    /// As they were sent. A rule may leave out some of their rows, or give them other values.
    pub steps: Vec<S>,
    pub rule: Option<Box<dyn Rule<S>>>,
}

impl<S> Checked<S> {
    pub fn plain(steps: Vec<S>) -> Self {
        Self { steps, rule: None }
    }

    /// Those that it writes to or reads.
    pub(crate) fn all_steps(&self) -> impl Iterator<Item = &S> {
        self.steps.iter().chain(self.rule.iter().flat_map(|rule| rule.reads()))
    }
}

fn weigh(key: &[u8], rows: &KeyRows) -> u64 {
    (SLOT_BYTES + key.len() + rows.len()) as u64
}

impl Known {
    pub fn get(&self, table_id: TableId, key: &[u8]) -> Option<&KeyRows> {
        self.tables.get(&table_id)?.get(key)
    }

    pub fn insert(&mut self, table_id: TableId, key: &[u8], rows: KeyRows) {
        self.weight += weigh(key, &rows);
        let old = self.tables.entry(table_id).or_default().insert(key.into(), rows);
        self.weight -= old.map_or(0, |old| weigh(key, &old));
    }

    /// Applies a step to the keys that are known.
    pub fn follow(&mut self, step: &impl Step) -> Result<()> {
        if step.truncates() {
            self.truncate(step.table_id());
        }
        let Some(table) = self.tables.get_mut(&step.table_id()) else { return Ok(()) };
        step.each_key(&mut |row, key| {
            if let Some(rows) = table.get_mut(key) {
                let new = step.apply(row, rows)?;
                self.weight = self.weight + new.len() as u64 - rows.len() as u64;
                *rows = new;
            }
            Ok(())
        })
    }

    /// No key of the table has rows any more.
    pub fn truncate(&mut self, table_id: TableId) {
        let all = self.tables.get_mut(&table_id).into_iter().flat_map(HashMap::values_mut);
        self.weight -= all.map(|rows| std::mem::take(rows).len() as u64).sum::<u64>();
    }

    /// Those of the keys of `steps` that are known.
    pub(crate) fn select(&self, steps: &[impl Step]) -> Result<Self> {
        let mut some = Self::default();
        for step in steps {
            let id = step.table_id();
            step.each_key(&mut |_, key| {
                self.get(id, key).into_iter().for_each(|rows| some.insert(id, key, rows.clone()));
                Ok(())
            })?;
        }
        Ok(some)
    }

    /// Where both have a key, `other` counts.
    pub(crate) fn extend(&mut self, other: &Self) {
        for (id, table) in &other.tables {
            table.iter().for_each(|(key, rows)| self.insert(*id, key, rows.clone()));
        }
    }

    pub(crate) fn has_table(&self, table_id: TableId) -> bool {
        self.tables.contains_key(&table_id)
    }

    pub(crate) fn forget_table(&mut self, table_id: TableId) {
        let table = self.tables.remove(&table_id).unwrap_or_default();
        self.weight -= table.iter().map(|(key, rows)| weigh(key, rows)).sum::<u64>();
    }

    /// In bytes of memory.
    pub(crate) fn weight(&self) -> u64 {
        self.weight
    }
}
