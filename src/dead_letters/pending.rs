//! The dead letters that the next flush will store: entries that no longer fit their tables, and rejected rows.

use super::rejected::PendingRejects;
use crate::data::Entry;
use crate::error::{Error, Result};
use crate::host::Connection;
use crate::ids::{History, Lsn};
use crate::pending::{Resolved, resolve};
use crate::store::{Position, Store};
use lakefront_core::log::Gaps;
use parking_lot::Mutex;
use std::collections::BTreeMap;

type Unfit = Vec<(Entry, Error)>;

/// An entry fits the schema that it was written under, so the log is searched only once for each schema.
#[derive(Default)]
pub struct PendingLetters(Mutex<Option<((History, i64), Unfit)>>, PendingRejects);

pub struct Pending {
    /// At which they are pending.
    pub position: Position,
    pub unfit: Unfit,
    /// By entry, how many rows it has rejected.
    pub rejected: BTreeMap<Lsn, u64>,
}

impl PendingLetters {
    pub fn find(&self, store: &Store, connection: &Connection) -> Result<Pending> {
        let mut known = self.0.lock();
        let before = store.session(connection).schema()?.date();
        let (end, position) = store.session(connection).end_and_position(Gaps::Await)?;
        let (date, watermark) = (position.dated_schema().date(), &position.watermark);
        let is_pending = |entry: &Entry| entry.table_ids().any(|id| entry.lsn > watermark.of(id));
        let mut unfit = match known.take().filter(|(then, _)| *then == date) {
            Some((_, unfit)) => unfit,
            None => {
                let mut resolved = Resolved::default();
                for entries in store.log().pages(watermark.floor(), end) {
                    let entries: Vec<_> = entries?.into_iter().filter(is_pending).collect();
                    resolve(connection, &position.schema, &entries, &mut resolved)?;
                    resolved.tables.clear();
                }
                resolved.dead
            }
        };
        unfit.retain(|(entry, _)| is_pending(entry));
        // If the schema has changed only just now, an entry above `end` may still be of the old one.
        *known = (before == date).then(|| (date, unfit.clone()));
        Ok(Pending { rejected: self.1.counts(store, &position, end)?, position, unfit })
    }
}
