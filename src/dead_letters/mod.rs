//! Listing, counting and purging dead letters: entries that can no longer be applied, and rows that were rejected.

mod pending;
mod rejected;

pub use pending::PendingLetters;

use crate::data::{Batch, Type};
use crate::error::Result;
use crate::host::{Connection, Pool};
use crate::ids::Lsn;
use crate::pending::letters::{batch, compose};
use crate::store::Store;
use crate::system_tables;
use lakefront_core::flush::Scope;
use pending::Pending;
use std::sync::Arc;

/// `lsn, table_name, op, rows, error`: those that the lake has, and then those that are still pending.
pub fn list(
    store: &Store,
    pool: &Arc<Pool>,
    pending_letters: &PendingLetters,
) -> Result<impl Iterator<Item = Result<Batch>> + Send + use<>> {
    let connection = pool.get_for_stream()?;
    let Pending { position, unfit, mut rejected } = pending_letters.find(store, &connection)?;
    rejected.retain(|lsn, _| unfit.binary_search_by_key(lsn, |(entry, _)| entry.lsn).is_err());
    let mut letters = compose(&connection, &unfit)?.rows()?;
    rejected.keys().try_for_each(|lsn| rejected::letters_of(store, *lsn).map(|more| letters.extend(more)))?;
    letters.sort_by_key(|letter| letter.get::<Lsn>(0).ok());
    let mut pending = batch(letters)?;
    pending.columns.remove(1);
    pending.columns[3].ty = Type::Json;
    let query = system_tables::dead_letters_sql(store.attachment(), position.snapshot.id);
    let stored = (!position.schema.system_tables.is_empty()).then(|| connection.stream(&query)).transpose()?;
    Ok(stored.into_iter().flatten().chain([Ok(pending)]))
}

/// How many entries are dead and how many rows were rejected, the pending ones included.
pub fn count(store: &Store, connection: &Connection, pending_letters: &PendingLetters) -> Result<u64> {
    let Pending { position, unfit, rejected } = pending_letters.find(store, connection)?;
    if position.schema.system_tables.is_empty() {
        return Ok(0);
    }
    let stored = system_tables::dead_letter_count(connection, store.attachment(), position.snapshot.id)?;
    Ok(stored + unfit.len() as u64 + rejected.values().sum::<u64>())
}

/// Deletes those up to an LSN, and returns their number.
pub fn purge(store: &Store, connection: &Connection, pending_letters: &PendingLetters, up_to: Lsn) -> Result<u64> {
    let Pending { unfit, rejected, .. } = pending_letters.find(store, connection)?;
    if unfit.iter().map(|(entry, _)| &entry.lsn).chain(rejected.keys()).any(|lsn| *lsn <= up_to) {
        store.session(connection).flush(Scope::All)?;
    }
    let purge = |attachment: &str| system_tables::purge_dead_letters(connection, attachment, up_to);
    if store.has_system_tables(connection)? {
        store.change_system_tables(connection, "purge dead letters", purge)
    } else {
        Ok(0)
    }
}
