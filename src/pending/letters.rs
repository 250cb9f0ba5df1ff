//! Entries that can no longer be applied, as rows of `_lakefront.dead_letters`.

use super::json_rows;
use crate::coerce::escape_placeholders;
use crate::data::{Batch, Entry, Op, Row, Type, Value, row};
use crate::error::{Error, Result};
use crate::host::Connection;
use crate::ids::Lsn;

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
pub fn for_damaged(lsn: Lsn, bytes: &[u8]) -> Result<Batch> {
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let (rows, error) = (format!(r#"[{{"bytes":"{hex}"}}]"#), "the entry was damaged, and lakefront_repair gave it up");
    batch(vec![row![lsn, 0u64, Value::Null, Value::Null, rows, error]])
}

fn batch(letters: Vec<Row>) -> Result<Batch> {
    let numbers = ["lsn", "step"].map(|name| (name, Type::BigInt));
    let texts = ["table_name", "op", "rows", "error"].map(|name| (name, Type::Varchar));
    Batch::from_rows(&[&numbers[..], &texts].concat(), letters)
}
