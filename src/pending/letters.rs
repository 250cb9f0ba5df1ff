//! Rows of `_lakefront.dead_letters`: entries that can no longer be applied, and the bad rows that a write has rejected.
//!
//! Rejected rows travel in their write's entry, as a step on that table.

use super::json_rows;
use crate::coerce::escape_placeholders;
use crate::data::{Batch, Changes, Entry, Op, Row, Table, Type, Value, row};
use crate::error::{Error, Result};
use crate::host::Connection;
use crate::ids::Lsn;
use std::sync::Arc;

/// A row for each run of one operation on one table.
pub fn compose(connection: &Connection, dead: &[(Entry, Error)]) -> Result<Batch> {
    let steps: Vec<_> =
        dead.iter().flat_map(|(entry, _)| &entry.steps).filter(|step| !step.table.is_system()).collect();
    let mut objects = json_rows(connection, &steps)?.into_iter();
    let mut letters = Vec::new();
    for (entry, cause) in dead {
        letters.extend(rejected_in(entry)?);
        let runs = entry.steps.iter().filter(|step| !step.table.is_system()).flat_map(|step| {
            step.ops.values().chunk_by(PartialEq::eq).map(move |run| (step, Op::from_code(run[0]), run.len()))
        });
        for (number, (step, op, len)) in runs.enumerate() {
            let mut rows: Vec<_> = objects.by_ref().take(len).collect();
            if op == Op::Truncate {
                rows.clear();
            }
            letters.push(letter(Some(entry.lsn), number as i64, (&step.table, op.name()), &rows.join(","), cause));
        }
    }
    batch(letters)
}

/// `rows` is JSON values with commas between them.
fn letter(lsn: Option<Lsn>, step: i64, (table, op): (&Table, &str), rows: &str, cause: &Error) -> Row {
    // In JSON a placeholder can stand only inside a string, where the escape means the same.
    let rows = escape_placeholders(format!("[{rows}]"), "\\u007B");
    row![lsn, step, table.to_string(), op, rows, escape_placeholders(cause.redacted(), "{ ").replace('\0', "\\0")]
}

/// A bad row of a write.
pub struct Rejected {
    pub table: Arc<Table>,
    pub verb: &'static str,
    /// As it was sent, which need not be JSON.
    pub text: String,
    pub cause: Error,
}

/// The step that stores them. `table` is the dead letters'. Their own `step` counts up to -1.
pub fn step_of(table: &Arc<Table>, rejected: &[Rejected]) -> Result<Changes> {
    let letter = |(step, one): (i64, &Rejected)| {
        let is_json = serde_json::from_str::<serde_json::Value>(&one.text).is_ok();
        let text = if is_json { one.text.clone() } else { serde_json::json!(one.text).to_string() };
        letter(None, step, (&one.table, one.verb), &text, &one.cause)
    };
    Ok(Changes::all(
        Op::Insert,
        table.clone(),
        batch((-(rejected.len() as i64)..).zip(rejected).map(letter).collect())?.columns,
    ))
}

/// Gives rejected rows the LSNs of their entries. Other changes stay as they are.
pub(super) fn with_lsns(mut changes: Changes) -> Result<Changes> {
    if changes.table.is_system() {
        changes.columns[0].values = arrow::compute::cast(&changes.lsns, &Type::BigInt.arrow())?;
    }
    Ok(changes)
}

pub fn rejected_in(entry: &Entry) -> Result<Vec<Row>> {
    let Some(step) = entry.steps.iter().find(|step| step.table.is_system()) else { return Ok(Vec::new()) };
    Batch { names: Vec::new(), columns: with_lsns(step.clone())?.columns }.rows()
}

/// Its rows cannot be read, so the letter holds its bytes.
pub fn for_damaged(lsn: Lsn, bytes: &[u8]) -> Result<Batch> {
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let (rows, error) = (format!(r#"[{{"bytes":"{hex}"}}]"#), "the entry was damaged, and lakefront_repair gave it up");
    batch(vec![row![lsn, 0u64, Value::Null, Value::Null, rows, error]])
}

pub fn batch(letters: Vec<Row>) -> Result<Batch> {
    let numbers = ["lsn", "step"].map(|name| (name, Type::BigInt));
    let texts = ["table_name", "op", "rows", "error"].map(|name| (name, Type::Varchar));
    Batch::from_rows(&[&numbers[..], &texts].concat(), letters)
}
