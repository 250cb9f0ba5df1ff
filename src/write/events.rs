//! Debezium's events as the rows of an `apply`, and the way back from a bad row to its event.

use super::debezium::{Change, Translator};
use super::{check, json};
use crate::coerce::Caster;
use crate::data::{Column, Table, Type};
use crate::error::{Error, Kind, Result, bail, error};
use arrow::array::{AsArray, LargeStringArray};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The field that says what a translated row does. No column can have this name.
pub const OP_COLUMN: &str = "\0op";

pub struct Events {
    /// JSON objects.
    pub rows: Column,
    /// The source's columns, if the events have said what they are.
    pub types: Vec<(String, Type)>,
    texts: Vec<String>,
    /// For each row, the number of its event.
    origins: Vec<usize>,
    /// By number, those that could not be translated.
    bad: BTreeMap<usize, Error>,
}

impl Events {
    pub fn translate(caster: &Caster, sent: &Column, table: Option<&Table>) -> Result<Self> {
        let texts: Vec<String> = match sent.values.as_string_opt::<i64>() {
            Some(texts) => texts.iter().flatten().flat_map(json::pieces).map(String::from).collect(),
            None if sent.len() == 0 => Vec::new(),
            None => check::as_json(caster, sent.clone())?,
        };
        let (mut translator, mut rows, mut origins, mut bad) =
            (Translator::default(), Vec::new(), Vec::new(), BTreeMap::new());
        for (number, text) in texts.iter().enumerate() {
            match json::documents(text).and_then(|_| translator.changes(text, table)) {
                Ok(changes) => {
                    origins.extend(changes.iter().map(|_| number));
                    rows.extend(changes.iter().map(row));
                }
                Err(cause) if cause.kind == Kind::Invalid => {
                    _ = bad.insert(number, error!(Invalid, "event {}: {cause}", number + 1))
                }
                Err(cause) => return Err(cause),
            }
        }
        let rows = Column::new(Type::Json, LargeStringArray::from(rows));
        Ok(Self { rows, types: translator.source_types(), texts, origins, bad })
    }

    /// Fails if any event could not be translated.
    pub fn check(&self) -> Result<()> {
        let causes: Vec<_> = self.bad.values().take(5).map(|cause| cause.message.as_str()).collect();
        if causes.is_empty() { Ok(()) } else { Err(Error::new(Kind::Invalid, causes.join("\n"))) }
    }

    /// Whether all are sound, and at most empty the table.
    pub fn has_no_rows(&self) -> bool {
        let truncate = row(&Change::Truncate);
        self.bad.is_empty() && self.rows.values.as_string::<i64>().iter().all(|row| row == Some(&truncate))
    }

    /// Turns bad rows into bad events, none of whose rows is good. Returns the texts of those.
    pub fn spread(&self, bad: &mut BTreeMap<usize, Error>, is_good: &mut [bool]) -> Vec<String> {
        let of_rows = std::mem::replace(bad, self.bad.clone());
        of_rows.into_iter().for_each(|(row, cause)| _ = bad.entry(self.origins[row]).or_insert(cause));
        is_good.iter_mut().zip(&self.origins).for_each(|(is_good, event)| *is_good = !bad.contains_key(event));
        bad.keys().map(|event| self.texts[*event].clone()).collect()
    }
}

fn row(change: &Change) -> String {
    let (op, object) = match change {
        // On a table with a key, it replaces the row.
        Change::Upsert(object) => ("insert", object.as_str()),
        Change::Patch(object) => ("patch", object.as_str()),
        Change::Delete(object) => ("delete", object.as_str()),
        Change::Truncate => ("truncate", "{}"),
    };
    let members = object.trim_ascii().strip_prefix('{').unwrap_or_default().trim_ascii_start();
    format!(r#"{{"\u0000op":"{op}"{}{members}"#, if members.starts_with('}') { "" } else { "," })
}

/// Fails if the first of these rows is one of Debezium's envelopes, and `table` is not made to hold such.
pub fn refuse_envelope(rows: &Column, table: Option<&Arc<Table>>) -> Result<()> {
    let Some(table) = table else { return Ok(()) };
    if is_envelope(rows) && ["after", "payload"].iter().all(|name| table.position(name).is_none()) {
        bail!(Invalid, "{ENVELOPE}");
    }
    Ok(())
}

pub const ENVELOPE: &str = "these are Debezium's envelopes: send them to lakefront_apply with format => 'debezium'";

pub fn is_envelope(rows: &Column) -> bool {
    let names: Vec<String> = match rows.values.as_string_opt::<i64>() {
        Some(texts) => {
            let first = texts.iter().flatten().find_map(json::first_document);
            first.and_then(|first| json::members(first).ok()).into_iter().flatten().map(|(key, _)| key.into()).collect()
        }
        None => rows.fields().into_iter().map(|(name, _)| name).collect(),
    };
    let has = |name: &str| names.iter().any(|known| known == name);
    has("op") && (has("before") || has("after")) || has("schema") && has("payload")
}
