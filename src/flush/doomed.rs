//! Pending entries that no longer fit their tables. Live views hide them already, and the next flush makes them dead letters.

use crate::error::{Error, Result};
use crate::host::Connection;
use crate::pending::{Resolved, resolve};
use crate::store::{Position, Store};
use crate::wal::{Entry, History, Log};
use parking_lot::Mutex;

type Unfit = Vec<(Entry, Error)>;

/// An entry fits the schema that it was written under, so the log is searched only once for each schema.
#[derive(Default)]
pub struct Doomed(Mutex<Option<((History, i64), Unfit)>>);

impl Doomed {
    /// Also returns the position at which they are pending.
    pub fn find(&self, store: &Store, connection: &Connection) -> Result<(Position, Unfit)> {
        let mut known = self.0.lock();
        let before = store.dated_schema(connection)?.date();
        let (end, position) = store.end_and_position(connection, Log::end_patiently)?;
        let (date, watermark) = (position.dated_schema().date(), &position.watermark);
        let is_pending = |entry: &Entry| entry.table_ids().any(|id| entry.lsn > watermark.of(id));
        let mut unfit = match known.take().filter(|(then, _)| *then == date) {
            Some((_, unfit)) => unfit,
            None => {
                let mut resolved = Resolved::default();
                for entries in store.log.pages(watermark.floor(), end) {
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
        Ok((position, unfit))
    }
}
