//! Entries that can no longer be applied, as rows of `_lakefront.dead_letters`.

use super::{Doomed, Scope};
use crate::data::{Batch, Op, Row, Type, Value, row};
use crate::error::{Error, Result};
use crate::fit::escape_placeholders;
use crate::host::{Connection, Pool};
use crate::lake::books;
use crate::pending::json_rows;
use crate::store::Store;
use crate::wal::Entry;
use std::sync::Arc;

/// A row for each run of one operation on one table.
pub fn compose(connection: &Connection, dead: &[(Entry, Error)]) -> Result<Batch> {
    let steps: Vec<_> = dead.iter().flat_map(|(entry, _)| &entry.steps).collect();
    let mut objects = json_rows(connection, &steps)?.into_iter();
    let mut letters = Vec::new();
    for (entry, cause) in dead {
        let runs = entry.steps.iter().flat_map(|step| {
            step.ops.values().chunk_by(PartialEq::eq).map(move |run| (step, Op::from_code(run[0]), run.len()))
        });
        for (number, (step, op, len)) in runs.enumerate() {
            let rows: Vec<_> = objects.by_ref().take(len).collect();
            // In JSON a placeholder can stand only inside a string, where the escape means the same.
            let rows = escape_placeholders(format!("[{}]", rows.join(",")), "\\u007B");
            let cause = escape_placeholders(cause.redacted(), "{ ");
            letters.push(row![entry.lsn, number, step.table.to_string(), op.name(), rows, cause]);
        }
    }
    batch(letters)
}

/// Its rows cannot be read, so the letter holds its bytes.
pub fn for_damaged(lsn: u64, bytes: &[u8]) -> Result<Batch> {
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let (rows, error) = (format!(r#"[{{"bytes":"{hex}"}}]"#), "the entry was damaged, and lakefront_repair gave it up");
    batch(vec![row![lsn, 0u64, Value::Null, Value::Null, rows, error]])
}

/// `lsn, table_name, op, rows, error`: those that the lake has, and then those that are still pending.
pub fn list(
    store: &Store,
    pool: &Arc<Pool>,
    doomed: &Doomed,
) -> Result<impl Iterator<Item = Result<Batch>> + Send + use<>> {
    let connection = pool.get_for_stream()?;
    let (position, unfit) = doomed.find(store, &connection)?;
    let mut pending = compose(&connection, &unfit)?;
    pending.columns.remove(1);
    pending.columns[3].ty = Type::Json;
    let query = books::dead_letters_sql(&store.twin.name, position.snapshot.id);
    let stored = (!position.schema.books.is_empty()).then(|| connection.stream(&query)).transpose()?;
    Ok(stored.into_iter().flatten().chain([Ok(pending)]))
}

/// How many entries are dead, the pending ones included.
pub fn count(store: &Store, connection: &Connection, doomed: &Doomed) -> Result<u64> {
    let (position, unfit) = doomed.find(store, connection)?;
    if position.schema.books.is_empty() {
        return Ok(0);
    }
    Ok(books::dead_letter_count(connection, &store.twin.name, position.snapshot.id)? + unfit.len() as u64)
}

/// Deletes those up to an LSN, and returns their number.
pub fn purge(store: &Store, connection: &Connection, doomed: &Doomed, up_to: i64) -> Result<u64> {
    if doomed.find(store, connection)?.1.iter().any(|(entry, _)| entry.lsn as i64 <= up_to) {
        super::flush(store, connection, Scope::All)?;
    }
    let purge = || books::purge_dead_letters(connection, &store.twin.name, up_to);
    if store.has_books(connection)? { store.change_books(connection, "purge dead letters", purge) } else { Ok(0) }
}

fn batch(letters: Vec<Row>) -> Result<Batch> {
    let numbers = ["lsn", "step"].map(|name| (name, Type::BigInt));
    let texts = ["table_name", "op", "rows", "error"].map(|name| (name, Type::Varchar));
    Batch::from_rows(&[&numbers[..], &texts].concat(), letters)
}
