//! The pending entries, decoded and kept, so that a read fetches only what is new.

use super::Pin;
use crate::data::{Changes, Table};
use crate::error::Result;
use crate::host::Connection;
use crate::pending::{Net, Resolved, fold, resolve};
use crate::store::Store;
use crate::wal::PAGE_BYTES;
use std::collections::HashMap;
use std::sync::Arc;

/// Holds every entry above `floor` and up to `end`, as one version of the schema sees it.
#[derive(Default)]
pub struct Tail {
    schema_version: i64,
    floor: u64,
    end: u64,
    resolved: Resolved,
    /// By table id, the last fold, and the first and last LSN in it.
    folds: HashMap<i64, ((u64, u64), Arc<Net>)>,
}

impl Tail {
    /// It only moves forward.
    pub fn can_serve(&self, pin: &Pin) -> bool {
        self.schema_version <= pin.position.schema.version && self.floor <= pin.position.watermark
    }

    pub fn net(
        &mut self,
        store: &Store,
        connection: &Connection,
        pin: &Pin,
        table: &Table,
    ) -> Result<Option<Arc<Net>>> {
        let (schema, watermark) = (&pin.position.schema, pin.position.watermark);
        if self.schema_version != schema.version || self.end < watermark {
            *self = Self { schema_version: schema.version, floor: watermark, end: watermark, ..Self::default() };
        }
        while self.end < pin.end {
            let entries = store.log.read(self.end, pin.end, PAGE_BYTES)?;
            let mut page = Resolved::default();
            resolve(connection, schema, &entries, &mut page)?;
            self.end = entries.last().map_or(pin.end, |entry| entry.lsn);
            for part in page.tables.into_values().flatten() {
                push(self.resolved.tables.entry(part.table.id).or_default(), part);
            }
        }
        let parts = self.resolved.tables.get(&table.id).into_iter().flatten();
        let parts: Vec<_> = parts.map(|part| part.between(watermark, pin.end)).filter(|part| part.len() > 0).collect();
        let (Some(first), Some(last)) = (parts.first(), parts.last()) else { return Ok(None) };
        let span = (first.lsns.value(0), last.lsns.value(last.len() - 1));
        if let Some((_, net)) = self.folds.get(&table.id).filter(|(folded, _)| *folded == span) {
            return Ok(Some(net.clone()));
        }
        let net = Arc::new(fold(&Changes::concat(&parts)?)?);
        self.folds.insert(table.id, (span, net.clone()));
        Ok(Some(net))
    }

    pub fn evict(&mut self, flushed: u64) {
        if flushed > self.floor {
            (self.floor, self.end) = (flushed, self.end.max(flushed));
            self.resolved.tables.retain(|_, parts| {
                parts.retain(|part| part.lsns.value(part.len() - 1) > flushed);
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
