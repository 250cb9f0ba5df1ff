//! What an event says has happened, whether it is an envelope or was flattened.

use super::json::{self, Json};
use crate::data::Table;
use crate::error::{Context, Result, bail, error};
use std::borrow::Cow;

pub type Members<'a> = [(Cow<'a, str>, Json<'a>)];
type Row<'a> = Vec<(Cow<'a, str>, Json<'a>)>;

pub enum Event<'a> {
    /// An insert, or a snapshot's read.
    Create(Row<'a>),
    Update {
        before: Option<Row<'a>>,
        after: Row<'a>,
    },
    /// A flattened create or update, which does not say which it is.
    Unmarked(Row<'a>),
    Delete(Row<'a>),
    Truncate,
    Tombstone,
    /// A heartbeat, a message, a change of schema, or a transaction's begin or end.
    Other,
}

/// `None` if it is absent or null.
pub fn member<'a>(members: &Members<'a>, name: &str) -> Option<Json<'a>> {
    members.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| *value).filter(|v| *v != "null")
}

/// The event, after its schema if it has one.
pub fn read<'a>(text: &'a str, table: Option<&Table>) -> Result<(Option<Json<'a>>, Event<'a>)> {
    if text.trim() == "null" {
        return Ok((None, Event::Tombstone));
    }
    let members = json::members(text)?;
    let schema = member(&members, "schema");
    if members.len() != 2 || !has(&members, &["schema", "payload"]) || schema.is_some_and(|text| !is_object(text)) {
        return Ok((None, payload(members, table)?));
    }
    let event = member(&members, "payload").map(|text| payload(json::members(text)?, table));
    Ok((schema, event.unwrap_or(Ok(Event::Tombstone))?))
}

fn has(members: &Members, names: &[&str]) -> bool {
    names.iter().all(|name| members.iter().any(|(key, _)| key == name))
}

fn is_object(value: Json) -> bool {
    value.starts_with('{')
}

fn payload<'a>(mut members: Row<'a>, table: Option<&Table>) -> Result<Event<'a>> {
    let is_column = |name: &str| table.is_some_and(|table| table.position(name).is_some());
    // A flattened row may have columns of these names, but even its JSON comes as strings.
    let is_nested = ["source", "after", "before"].iter().any(|name| member(&members, name).is_some_and(is_object));
    if let Some(op) = member(&members, "op").filter(|_| is_nested || !is_column("op") && has(&members, &["after"])) {
        let row = |name| member(&members, name).map(json::members).transpose().context(|| name);
        return event(op, row("before")?, row("after")?);
    }
    if is_nested && has(&members, &["ddl"])
        || has(&members, &["status", "id", "event_count", "data_collections"])
        || members.len() == 1 && has(&members, &["ts_ms"]) && !is_column("ts_ms")
    {
        return Ok(Event::Other);
    }
    let (op, is_deleted) =
        (member(&members, "__op"), matches!(member(&members, "__deleted"), Some("\"true\"" | "true")));
    members.retain(|(name, _)| !name.starts_with("__") || is_column(name));
    match op {
        _ if is_deleted || op == Some("\"d\"") => Ok(Event::Delete(members)),
        Some(op) => event(op, None, Some(members)),
        None => Ok(Event::Unmarked(members)),
    }
}

fn event<'a>(op: Json, before: Option<Row<'a>>, after: Option<Row<'a>>) -> Result<Event<'a>> {
    let after = after.ok_or_else(|| error!(Invalid, "the event has no row in after"));
    Ok(match (json::text(op)?.as_ref(), before) {
        ("c" | "r", _) => Event::Create(after?),
        ("u", before) => Event::Update { before, after: after? },
        ("d", Some(before)) => Event::Delete(before),
        ("d", None) => bail!(Invalid, "the delete has no row in before: give the source's table a REPLICA IDENTITY"),
        ("t", _) => Event::Truncate,
        ("m", _) => Event::Other,
        _ => bail!(Invalid, "the event's op is {op:.60}, which is none of Debezium's c, r, u, d, t and m"),
    })
}
