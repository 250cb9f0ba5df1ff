//! The pending entries, decoded and kept, so that a read fetches only what is new.

use super::Pin;
use crate::data::{Changes, Table};
use crate::error::Result;
use crate::host::Connection;
use crate::ids::{History, Lsn, TableId};
use crate::pending::{Net, Resolved, fold, resolve};
use crate::store::Store;
use lakefront_core::log::PAGE_BYTES;
use std::collections::HashMap;
use std::sync::Arc;

/// Holds every entry above `floor` and up to `end`, as one version of the schema sees it.
#[derive(Default)]
pub struct Tail {
    /// If it is for one table, it passes over the entries that do not touch it.
    table_id: Option<TableId>,
    /// Of the schema.
    date: (History, i64),
    floor: Lsn,
    end: Lsn,
    resolved: Resolved,
    /// By table id, the last fold, and the first and last LSN in it.
    folds: HashMap<TableId, ((Lsn, Lsn), Arc<Net>)>,
}

impl Tail {
    pub fn of_table(table_id: TableId) -> Self {
        Self { table_id: Some(table_id), ..Self::default() }
    }

    pub fn net(
        &mut self,
        store: &Store,
        connection: &Connection,
        pin: &Pin,
        table: &Table,
    ) -> Result<Option<Arc<Net>>> {
        let (date, watermark) = (pin.position.dated_schema().date(), pin.position.watermark.of(table.id));
        let empty = Self { table_id: self.table_id, date, floor: watermark, end: watermark, ..Self::default() };
        // It only moves forward, so an old transaction reads what it needs for itself.
        if self.date > date || self.date == date && self.floor > watermark {
            return { empty }.fold(store, connection, pin, table);
        }
        if self.date < date || self.end < watermark {
            *self = empty;
        }
        self.fold(store, connection, pin, table)
    }

    fn fold(&mut self, store: &Store, connection: &Connection, pin: &Pin, table: &Table) -> Result<Option<Arc<Net>>> {
        let (schema, watermark) = (&pin.position.schema, pin.position.watermark.of(table.id));
        while self.end < pin.end {
            let mut entries = store.log().read(self.end, pin.end, PAGE_BYTES)?;
            store.log().check_history(pin.position.history)?;
            let last = entries.last().map_or(pin.end, |entry| entry.lsn);
            entries.retain(|entry| self.table_id.is_none_or(|own| entry.table_ids().any(|id| id == own)));
            let mut page = Resolved::default();
            resolve(connection, schema, &entries, &mut page)?;
            self.end = last;
            for part in page.tables.into_values().flatten() {
                push(self.resolved.tables.entry(part.table.id).or_default(), part);
            }
        }
        let parts = self.resolved.tables.get(&table.id).into_iter().flatten();
        let parts: Vec<_> = parts.map(|part| part.between(watermark, pin.end)).filter(|part| part.len() > 0).collect();
        let (Some(first), Some(last)) = (parts.first(), parts.last()) else { return Ok(None) };
        let span = (first.lsn(0), last.lsn(last.len() - 1));
        if let Some((_, net)) = self.folds.get(&table.id).filter(|(folded, _)| *folded == span) {
            return Ok(Some(net.clone()));
        }
        let net = Arc::new(fold(&Changes::concat(&parts)?)?);
        self.folds.insert(table.id, (span, net.clone()));
        Ok(Some(net))
    }

    pub fn evict(&mut self, flushed: Lsn) {
        if flushed > self.floor {
            (self.floor, self.end) = (flushed, self.end.max(flushed));
            self.resolved.tables.retain(|_, parts| {
                parts.retain(|part| part.lsn(part.len() - 1) > flushed);
                !parts.is_empty()
            });
            self.folds.retain(|_, ((first, _), _)| *first > flushed);
        }
    }
}

/// Keeps the parts few, as a binary counter does its digits, and none so long that it outstays its flush by much.
fn push(parts: &mut Vec<Changes>, mut part: Changes) {
    while let Some(last) = parts.last().filter(|last| last.len() <= part.len() && part.len() < 8192)
        && let Ok(joined) = Changes::concat(&[last, &part])
    {
        parts.pop();
        part = joined;
    }
    parts.push(part);
}
