//! From a call's rows to changes that its tables are sure to take.

use super::columns::{Reader, check_verb};
use super::events::{self, Events};
use super::evolve::has_no_rows;
use super::input::{self, Input, Names};
use super::rule::{self, Action, Planned};
use super::sieve::Sieve;
use super::{Step, Verb, Write, json};
use crate::coerce::Caster;
use crate::data::{Batch, Changes, Column, Op, Table};
use crate::ducklake::Schema;
use crate::error::{Context, Error, Reason, Result, error};
use crate::host::Connect;
use crate::pending::letters::{self, Rejected};
use crate::pending::strict_json;
use crate::store::Checked;
use crate::time::now_micros;
use arrow::array::{AsArray, UInt32Array};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The checks of one call.
struct Checker<'a> {
    caster: Caster<'a>,
    write: &'a Write,
    /// Whether it gives up with [`Reason::Drift`] where a change to a table might help.
    may_evolve: bool,
    now: i64,
    /// Those of the steps so far.
    cells: usize,
    rejected: Vec<Rejected>,
}

/// Leaves out the steps that have no rows. With `may_evolve`, an error has the reason `Drift` if a table should evolve.
pub fn check(connect: &dyn Connect, schema: &Schema, write: &Write, may_evolve: bool) -> Result<Checked> {
    plan(connect, schema, write, may_evolve).map(rule::checked)
}

pub(super) fn plan(connect: &dyn Connect, schema: &Schema, write: &Write, may_evolve: bool) -> Result<Vec<Planned>> {
    let (time_zone, ignore_unknown) = (write.time_zone.as_deref(), write.ignore_unknown && !may_evolve);
    let caster = Caster { time_zone, ignore_unknown, evolves: write.evolves, ..Caster::new(connect) };
    let mut checker = Checker { caster, write, may_evolve, now: now_micros(), cells: 0, rejected: Vec::new() };
    let mut planned = Vec::new();
    for (number, step) in (1..).zip(&write.steps) {
        let table = match schema.find(&step.table) {
            Err(Error { reason: Some(Reason::NoSuchTable), .. })
                if write.evolves && has_no_rows(&caster, write, step) =>
            {
                continue;
            }
            Err(Error { reason: Some(Reason::NoSuchTable), .. }) if may_evolve => return Err(Sieve::drift()),
            Ok(table) if may_evolve && !write.has_key_of(table) => return Err(Sieve::drift()),
            table => table?,
        };
        let number = Some(number).filter(|_| write.steps.len() > 1);
        planned.extend(checker.step(table, step, number).context(|| rule::place(number, table))?);
    }
    if !checker.rejected.is_empty() {
        let table = schema
            .system_table("dead_letters")
            .ok_or_else(|| error!(Invalid, "the lake has no table of dead letters"))?;
        planned.push(Planned {
            changes: letters::step_of(table, &checker.rejected)?,
            action: Action::Write,
            number: None,
        });
    }
    Ok(planned)
}

impl Checker<'_> {
    fn step(&mut self, table: &Arc<Table>, step: &Step, number: Option<usize>) -> Result<Option<Planned>> {
        // A misspelt column must not weaken a condition.
        let ignore_unknown = self.caster.ignore_unknown && step.verb != Verb::Expect;
        let (write, caster) = (self.write, &Caster { ignore_unknown, ..self.caster });
        if step.verb == Verb::All(Op::Truncate) {
            return Ok(Some(Planned {
                changes: Changes::blank(Op::Truncate, table, 1),
                action: Action::Write,
                number,
            }));
        }
        check_verb(table, step.verb)?;
        input::check_argument_size(&step.rows)?;
        // A call must not go ahead without one of its conditions.
        let is_condition = matches!(step.verb, Verb::Expect | Verb::ExpectAbsent);
        let sieve = Sieve::new(write.may_reject && !is_condition, caster.evolves && !is_condition);
        let sent = input::rows(&step.rows, sieve.is_lenient)?;
        let events = (write.is_debezium && step.verb == Verb::Apply)
            .then(|| Events::translate(caster, &sent, Some(table)))
            .transpose()?;
        let rows = events.as_ref().map_or(&sent, |events| &events.rows);

        let mut known: Vec<_> = table.fields.iter().map(|field| field.name.as_str()).collect();
        let op_position = table.position(&write.op_column).unwrap_or(known.len());
        if step.verb == Verb::Apply && op_position == known.len() {
            known.push(&write.op_column);
        }
        let evolves = caster.evolves;
        let (column_count, bounds, earlier_cells) = (table.fields.len(), write.bounds, self.cells);
        let names =
            Names { known: &known, column_count, ignore_unknown, evolves, sieve: &sieve, bounds, earlier_cells };
        let input = &Input::read(rows, names, step.is_padded)?;
        if events.is_none() && (!sieve.is_clean() || ignore_unknown && step.verb == Verb::Apply) {
            events::refuse_envelope(rows, Some(table).filter(|_| step.verb == Verb::Apply || !evolves))?;
        }
        if self.may_evolve && sieve.may_be_drift.get() {
            return Err(Sieve::drift());
        }
        self.cells += input.len * column_count;
        let reader = Reader { caster, sieve: &sieve, table, input, step, write, now: self.now };
        let read = |changes: Changes| Ok::<_, Error>(Planned { action: reader.action(&changes)?, changes, number });
        let planned = (input.len > 0).then(|| reader.changes(op_position).and_then(read)).transpose();
        if self.may_evolve && sieve.may_be_drift.get() {
            return Err(Sieve::drift());
        }
        if !sieve.is_lenient {
            events.as_ref().map_or(Ok(()), Events::check)?;
            return if sieve.is_clean() { planned } else { Err(sieve.refusal(&known)) };
        }
        let (planned, mut bad) = (planned?, sieve.into_bad_rows());
        let mut is_good: Vec<_> = (0..input.len).map(|row| !bad.contains_key(&row)).collect();
        let texts = match &events {
            Some(events) => events.spread(&mut bad, &mut is_good),
            None => texts_of(caster, rows, &bad)?,
        };
        if bad.is_empty() {
            return Ok(planned);
        }
        let rejected = |(text, cause)| Rejected { table: table.clone(), verb: step.verb.name(), text, cause };
        self.rejected.extend(texts.into_iter().zip(bad.into_values()).map(rejected));
        let good: UInt32Array = (0..).zip(is_good).filter(|(_, is_good)| *is_good).map(|(row, _)| row).collect();
        planned.filter(|_| !good.is_empty()).map(|planned| planned.take(&good)).transpose()
    }
}

/// The text of each of these rows: as it was sent, or as JSON if it came as a struct.
fn texts_of(caster: &Caster, rows: &Column, wanted: &BTreeMap<usize, Error>) -> Result<Vec<String>> {
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    if let Some(texts) = rows.values.as_string_opt::<i64>() {
        let pieces = texts.iter().flatten().flat_map(json::pieces).enumerate();
        return Ok(pieces.filter(|(row, _)| wanted.contains_key(row)).map(|(_, text)| text.to_owned()).collect());
    }
    let wanted: UInt32Array = wanted.keys().map(|row| *row as u32).collect();
    as_json(caster, Column { values: arrow::compute::take(&rows.values, &wanted, None)?, ..rows.clone() })
}

pub(super) fn as_json(caster: &Caster, rows: Column) -> Result<Vec<String>> {
    let (connection, json) =
        (caster.connect.connection()?, strict_json("to_json(value)::VARCHAR", [&rows.ty].into_iter()));
    let staged = connection.stage(Batch { names: vec!["value".into()], columns: vec![rows] });
    connection.rows(&format!("SELECT {json} FROM {staged}"))?.iter().map(|row| row.get(0)).collect()
}
