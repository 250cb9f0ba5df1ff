//! The pending entries, decoded and kept, so that a read fetches only what is new.

use super::Pin;
use super::stack::Stack;
use crate::data::{Changes, Table};
use crate::error::Result;
use crate::host::Connection;
use crate::ids::{Lsn, TableId};
use crate::pending::{Resolved, resolve};
use crate::store::{DatedSchema, Store};
use lakefront_core::entry::Step;
use std::collections::{HashMap, HashSet};

/// Parts are joined until they weigh about this much.
const PART_WEIGHT: u64 = 1 << 20;

/// What a read makes of a table's changes. The stack begins at the table's watermark, and is not past the read's end.
pub type View<'a, T> = &'a dyn Fn(&mut Stack, &[Changes]) -> Result<T>;

/// Holds every entry above `floor` and up to `end`, as one version of the schema sees it.
#[derive(Default)]
pub struct Tail {
    /// If it is for one table, it passes over the entries that do not touch it.
    table_id: Option<TableId>,
    schema: Option<DatedSchema>,
    floor: Lsn,
    end: Lsn,
    /// By table id, in order.
    parts: HashMap<TableId, Vec<Changes>>,
    /// The sets of tables that share an entry, each with the LSN of the last.
    linked: HashMap<Vec<TableId>, Lsn>,
    /// The tables whose parts a change of schema has outdated. They are fetched again when they are next read.
    outdated: HashSet<TableId>,
    stacks: HashMap<TableId, Stack>,
}

impl Tail {
    pub fn of_table(table_id: TableId) -> Self {
        Self { table_id: Some(table_id), ..Self::default() }
    }

    pub fn read<T>(
        &mut self,
        store: &Store,
        connection: &Connection,
        pin: &Pin,
        table: &Table,
        view: View<T>,
    ) -> Result<T> {
        let (schema, watermark) = (pin.position.dated_schema(), pin.position.watermark.of(table.id));
        let empty = |table_id| Self {
            table_id,
            schema: Some(schema.clone()),
            floor: watermark,
            end: watermark,
            ..Self::default()
        };
        match self.schema.clone().filter(|known| known.history >= schema.history) {
            // It only moves forward, so an old transaction reads what it needs for itself.
            Some(known) if known.date() > schema.date() || self.floor > watermark => {
                return empty(Some(table.id)).read(store, connection, pin, table, view);
            }
            Some(known) if self.end >= watermark => self.follow(&known, &schema),
            _ => *self = empty(self.table_id),
        }
        if self.outdated.contains(&table.id) {
            let mut own = empty(Some(table.id));
            own.fetch(store, connection, &schema, self.end)?;
            self.evict(watermark);
            self.parts.insert(table.id, own.parts.remove(&table.id).unwrap_or_default());
            self.outdated.remove(&table.id);
        }
        self.fetch(store, connection, &schema, pin.end)?;
        self.fold(store, table, (watermark, pin.end), view)
    }

    /// An entry is applied whole or not at all, so a table's change also concerns those that share an entry with it.
    fn follow(&mut self, old: &DatedSchema, new: &DatedSchema) {
        if old.version == new.version {
            return;
        }
        let is_same = |table: &Table| new.schema.tables.get(&table.id).is_some_and(|now| now.layout == table.layout);
        let changed: HashSet<_> =
            old.schema.tables.values().filter(|table| !is_same(table)).map(|table| table.id).collect();
        let linked = self.linked.keys().filter(|ids| ids.iter().any(|id| changed.contains(id))).flatten();
        self.outdated.extend(linked.chain(&changed));
        self.outdated.retain(|id| {
            self.parts.remove(id);
            self.stacks.remove(id);
            new.schema.tables.contains_key(id)
        });
        self.schema = Some(new.clone());
    }

    fn fetch(&mut self, store: &Store, connection: &Connection, schema: &DatedSchema, end: Lsn) -> Result<()> {
        for entries in store.log().pages(self.end, end) {
            let mut entries = entries?;
            store.log().check_history(schema.history)?;
            let last = entries.last().map_or(end, |entry| entry.lsn);
            entries.retain(|entry| self.table_id.is_none_or(|own| entry.table_ids().any(|id| id == own)));
            let mut page = Resolved::default();
            resolve(connection, &schema.schema, &entries, &mut page)?;
            self.end = last;
            let spanning = entries.iter().filter(|entry| entry.steps.len() > 1);
            self.linked.extend(spanning.map(|entry| (entry.table_ids().collect(), entry.lsn)));
            for (id, parts) in page.tables.into_iter().filter(|(id, _)| !self.outdated.contains(id)) {
                parts.into_iter().for_each(|part| push(self.parts.entry(id).or_default(), part));
            }
        }
        Ok(())
    }

    fn fold<T>(&mut self, store: &Store, table: &Table, (after, end): (Lsn, Lsn), view: View<T>) -> Result<T> {
        let parts = self.parts.get(&table.id).map_or(&[][..], Vec::as_slice);
        let new = || Stack::new(after, store.tuning().max_pending_bytes);
        let stack = self.stacks.entry(table.id).or_insert_with(new);
        if stack.after < after {
            *stack = new();
        }
        if stack.after > after || stack.end > end {
            return view(&mut new(), parts);
        }
        view(stack, parts).inspect_err(|_| *stack = new())
    }

    pub fn evict(&mut self, flushed: Lsn) {
        if flushed > self.floor {
            (self.floor, self.end) = (flushed, self.end.max(flushed));
            self.parts.retain(|_, parts| {
                parts.retain(|part| part.lsn(part.len() - 1) > flushed);
                !parts.is_empty()
            });
            self.linked.retain(|_, last| *last > flushed);
            self.stacks.retain(|_, stack| stack.after >= flushed);
        }
    }
}

/// Keeps the parts few, each at most half as long as the one before, and none so large that it outstays its flush by much.
fn push(parts: &mut Vec<Changes>, mut part: Changes) {
    let is_joined =
        |last: &Changes, part: &Changes| last.len() <= 2 * part.len() && last.weight() + part.weight() < PART_WEIGHT;
    while let Some(last) = parts.last().filter(|last| is_joined(last, &part))
        && let Ok(joined) = Changes::concat(&[last, &part])
    {
        parts.pop();
        part = joined;
    }
    parts.push(part);
}
