//! From what a caller sends to a [`Write`]: its options, which are the same at every door, and its body.

use super::events::OP_COLUMN;
use super::{Step, Verb, Write, parse_batch, producers};
use crate::data::{Column, Op, Type};
use crate::error::{Context, Reason, Result, bail, error};
use arrow::array::LargeBinaryArray;
use arrow::buffer::OffsetBuffer;
use bytes::Bytes;

/// What a request writes to.
pub enum Target {
    Table(String, Verb),
    /// Its body has steps, each of which names a table.
    Several,
}

pub enum Body {
    Json(Bytes),
    /// A list of structs, from [`super::from_arrow`].
    Table(Column),
}

/// What one write may hold besides its bytes. Each step and each cell takes memory, however little of the body it is.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub steps: usize,
    /// Over all steps, the rows times their table's columns.
    pub cells: usize,
}

impl Bounds {
    pub const NONE: Self = Self { steps: usize::MAX, cells: usize::MAX };

    pub fn check_steps(self, count: usize) -> Result<()> {
        Self::check(count, self.steps, "steps")
    }

    pub fn check_cells(self, count: usize) -> Result<()> {
        Self::check(count, self.cells, "cells (its rows times their table's columns)")
    }

    fn check(count: usize, most: usize, what: &str) -> Result<()> {
        if count > most {
            return Err(error!(Invalid, "the call has more than {most} {what}: split it").because(Reason::TooLarge));
        }
        Ok(())
    }
}

/// `None` is an option that was left out.
#[derive(Default)]
pub struct Options {
    pub producer: Option<String>,
    pub sequence: Option<i64>,
    pub first_sequence: Option<i64>,
    pub idempotency_key: Option<String>,
    /// A number, as text.
    pub at_least: Option<String>,
    pub evolve: Option<bool>,
    pub key: Option<Vec<String>>,
    pub on_error: Option<String>,
    pub format: Option<String>,
    pub ignore_unknown: Option<bool>,
    pub set_nulls: Option<bool>,
    pub op_column: Option<String>,
}

impl Options {
    /// Those that a verb takes. `None` stands for a write of several steps.
    pub fn declared(verb: Option<Verb>) -> impl Iterator<Item = (&'static str, Type)> {
        let is_for = move |wanted| verb.is_none_or(|verb| verb == wanted);
        let is_write = verb != Some(Verb::Get);
        let has_rows = verb != Some(Verb::All(Op::Truncate));
        let all = [
            ("producer", Type::Varchar, is_write),
            ("sequence", Type::BigInt, is_write),
            ("first_sequence", Type::BigInt, is_write),
            ("idempotency_key", Type::Varchar, is_write),
            ("at_least", Type::Varchar, is_for(Verb::Add)),
            ("evolve", Type::Boolean, is_write && has_rows),
            ("key", Type::list(Type::Varchar), is_write && has_rows),
            ("on_error", Type::Varchar, is_write && has_rows),
            ("format", Type::Varchar, is_for(Verb::Apply)),
            ("ignore_unknown", Type::Boolean, has_rows),
            ("set_nulls", Type::Boolean, is_for(Verb::All(Op::Update)) || is_for(Verb::Apply)),
            ("op_column", Type::Varchar, is_for(Verb::Apply)),
        ];
        all.into_iter().filter(|(.., is_taken)| *is_taken).map(|(name, ty, _)| (name, ty))
    }

    pub fn may_reject(&self) -> Result<bool> {
        match self.on_error.as_deref().map(str::to_ascii_lowercase).as_deref() {
            None | Some("refuse") => Ok(false),
            Some("dead_letter") => Ok(true),
            Some(other) => bail!(Invalid, "on_error is 'refuse' or 'dead_letter', not '{other:.60}'"),
        }
    }

    /// Sets an option from its text. A list is JSON, or has commas between its items.
    pub fn set(&mut self, target: &Target, name: &str, text: &str) -> Result<()> {
        let verb = if let Target::Table(_, verb) = target { Some(*verb) } else { None };
        let names = || Self::declared(verb).map(|(name, _)| name);
        let subject = || format!("option {name}");
        let number = || text.parse().map_err(|_| error!(Invalid, "expected an integer, not '{text:.60}'"));
        let flag = || match text.to_ascii_lowercase().as_str() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err(error!(Invalid, "expected true or false, not '{text:.60}'")),
        };
        let list = || match text.starts_with('[') {
            true => {
                serde_json::from_str(text).map_err(|_| error!(Invalid, "expected a list of names, not '{text:.60}'"))
            }
            false => Ok(text.split(',').map(String::from).collect()),
        };
        let was_set = match names().find(|known| *known == name) {
            Some("producer") => self.producer.replace(text.into()).is_some(),
            Some("sequence") => self.sequence.replace(number().context(subject)?).is_some(),
            Some("first_sequence") => self.first_sequence.replace(number().context(subject)?).is_some(),
            Some("idempotency_key") => self.idempotency_key.replace(text.into()).is_some(),
            Some("at_least") => self.at_least.replace(text.into()).is_some(),
            Some("evolve") => self.evolve.replace(flag().context(subject)?).is_some(),
            Some("key") => self.key.replace(list().context(subject)?).is_some(),
            Some("on_error") => self.on_error.replace(text.into()).is_some(),
            Some("format") => self.format.replace(text.into()).is_some(),
            Some("ignore_unknown") => self.ignore_unknown.replace(flag().context(subject)?).is_some(),
            Some("set_nulls") => self.set_nulls.replace(flag().context(subject)?).is_some(),
            Some("op_column") => self.op_column.replace(text.into()).is_some(),
            _ => {
                bail!(Invalid, "there is no option {name:.60}: this call takes {}", Vec::from_iter(names()).join(", "))
            }
        };
        if was_set {
            bail!(Invalid, "option {name} is given twice");
        }
        Ok(())
    }
}

impl Write {
    /// Values are cast in `time_zone`.
    pub fn new(steps: Vec<Step>, options: Options, time_zone: Option<String>) -> Result<Self> {
        let is_debezium = match options.format.as_deref() {
            Some(name) if !name.eq_ignore_ascii_case("debezium") => {
                bail!(Invalid, "format is 'debezium' or left out, not '{name:.60}'")
            }
            format => format.is_some(),
        };
        if is_debezium && options.op_column.is_some() {
            bail!(Invalid, "Debezium's events say what they do: leave op_column out");
        }
        if options.key.is_some() && options.evolve != Some(true) {
            bail!(Invalid, "the option key is for evolve => true. Without it, use lakefront_set_key");
        }
        if options.key.as_ref().is_some_and(Vec::is_empty) {
            bail!(Invalid, "the option key needs at least one column");
        }
        Ok(Self {
            steps,
            may_reject: options.may_reject()?,
            evolves: options.evolve.unwrap_or(false),
            key: options.key,
            is_debezium,
            sequence: producers::sequence(options.producer, options.first_sequence, options.sequence)?,
            idempotency_key: options.idempotency_key.as_deref().map(producers::stored_key).transpose()?,
            at_least: options.at_least,
            ignore_unknown: options.ignore_unknown.unwrap_or(false),
            set_nulls: options.set_nulls.unwrap_or(false),
            op_column: options.op_column.unwrap_or_else(|| if is_debezium { OP_COLUMN } else { "op" }.into()),
            time_zone,
            bounds: Bounds::NONE,
        })
    }

    pub fn of_body(
        target: Target,
        (body, bounds): (Body, Bounds),
        mut options: Options,
        time_zone: Option<String>,
    ) -> Result<Self> {
        let steps = match (target, body) {
            (Target::Table(_, Verb::All(Op::Truncate)), body) if !matches!(&body, Body::Json(text) if text.trim_ascii().is_empty()) =>
            {
                bail!(Invalid, "a truncate empties the whole table, and takes no rows: send no body, or use delete")
            }
            (Target::Table(table, verb), Body::Json(text)) => vec![Step::new(table, verb, blob(text)?)],
            (Target::Table(table, verb), Body::Table(rows)) => {
                // A table's rows all have the same columns, so a NULL in one is meant.
                options.set_nulls.get_or_insert(true);
                vec![Step::new(table, verb, rows)]
            }
            (Target::Several, Body::Json(text)) => parse_batch(&blob(text)?, bounds)?,
            (Target::Several, Body::Table(_)) => {
                bail!(Invalid, "a write of several steps is JSON: an Arrow table goes to one table")
            }
        };
        Ok(Self { bounds, ..Self::new(steps, options, time_zone)? })
    }
}

/// One value, which shares the bytes.
fn blob(bytes: Bytes) -> Result<Column> {
    Ok(Column::new(
        Type::Blob,
        LargeBinaryArray::try_new(OffsetBuffer::from_lengths([bytes.len()]), bytes.into(), None)?,
    ))
}
