//! From a call's rows to changes that its tables are sure to take.

use super::action::Reader;
use super::input::{self, Cells, Input, Names};
use super::rule::{self, Action, Planned};
use super::{Step, Verb, Write, defaults};
use crate::coerce::{BadValue, Caster, Coerced, with_plain_zeros};
use crate::data::{Changes, Column, Field, NullArrays, Op, Table, Type};
use crate::ducklake::Schema;
use crate::error::{Context, Result, bail, error};
use crate::host::Connect;
use crate::store::Checked;
use crate::time::now_micros;
use arrow::array::{Array, AsArray, UInt8Array, UInt64Array};
use arrow::buffer::BooleanBuffer;
use std::cell::RefCell;
use std::sync::Arc;

/// Leaves out the steps that have no rows.
pub fn check(connect: &dyn Connect, schema: &Schema, write: &Write) -> Result<Checked> {
    plan(connect, schema, write).map(rule::checked)
}

pub(super) fn plan(connect: &dyn Connect, schema: &Schema, write: &Write) -> Result<Vec<Planned>> {
    let caster =
        Caster { time_zone: write.time_zone.as_deref(), ignore_unknown: write.ignore_unknown, ..Caster::new(connect) };
    let (now, mut cells) = (now_micros(), 0);
    let step = |(number, step): (usize, &Step)| {
        let (table, number) = (schema.find(&step.table)?, Some(number).filter(|_| write.steps.len() > 1));
        let checked = check_step(&caster, table, step, write, (now, cells)).context(|| rule::place(number, table))?;
        cells += checked.as_ref().map_or(0, |(changes, _)| changes.len() * table.fields.len());
        Ok(checked.map(|(changes, action)| Planned { changes, action, number }))
    };
    (1..).zip(&write.steps).map(step).filter_map(Result::transpose).collect()
}

fn check_step(
    caster: &Caster,
    table: &Arc<Table>,
    step: &Step,
    write: &Write,
    (now, earlier_cells): (i64, usize),
) -> Result<Option<(Changes, Action)>> {
    check_verb(table, step.verb)?;
    input::check_argument_size(&step.rows)?;
    let mut known: Vec<_> = table.fields.iter().map(|field| field.name.as_str()).collect();
    let op_position = table.position(&write.op_column).unwrap_or(known.len());
    if step.verb == Verb::Apply && op_position == known.len() {
        known.push(&write.op_column);
    }
    let rows = input::rows(&step.rows)?;
    let names = Names { known: &known, ignore_unknown: write.ignore_unknown, bounds: write.bounds, earlier_cells };
    let input = Input::read(&rows, names, step.is_padded)?;
    if input.len == 0 {
        return Ok(None);
    }
    let ops = match (step.verb.op(), input.cells.get(op_position)) {
        (Some(op), _) => UInt8Array::from_value(op as u8, input.len),
        (None, Some(Some(cells))) => read_ops(caster, table, cells).map_err(|bad| bad.in_column(&write.op_column))?,
        (None, _) => bail!(
            Invalid,
            "the rows have no field {}: name the one that says what a row does with op_column",
            write.op_column
        ),
    };
    let may_be_filler =
        step.verb == Verb::All(Op::Update) && input.is_padded || step.verb == Verb::Expect && step.is_padded;
    let rows = Rows {
        caster,
        deletes: marked(ops.len(), |row| ops.value(row) == Op::Delete as u8),
        ops: &ops,
        refuses_nulls: may_be_filler && !write.set_nulls,
        now,
        nulls: RefCell::new(NullArrays::new(ops.len())),
    };
    let is_key = |position: usize| table.key.contains(&position);
    let column = |(position, field): (usize, &Field)| {
        let cells = input.cells[position].as_ref().filter(|_| step.verb != Verb::Add || is_key(position));
        rows.column(field, cells, is_key(position)).map_err(|bad| bad.in_column(&field.name)).and_then(with_plain_zeros)
    };
    let is_named = |row, position: usize| input.cells[position].as_ref().is_some_and(|cells| cells.is_given(row));
    let changes = Changes {
        table: table.clone(),
        lsns: UInt64Array::from_value(0, input.len),
        named: Changes::name_columns(&ops, table.fields.len(), is_named),
        columns: table.fields.iter().enumerate().map(column).collect::<Result<_>>()?,
        ops,
    };
    let action = Reader { caster, changes: &changes, cells: &input.cells, write }.action(step.verb)?;
    Ok(Some((changes, action)))
}

fn check_verb(table: &Table, verb: Verb) -> Result<()> {
    match (verb, table.is_keyed()) {
        (Verb::All(Op::Insert), true) => {
            bail!(Invalid, "it has a key, which an insert could repeat: use lakefront_upsert")
        }
        (Verb::All(Op::Insert) | Verb::Apply, false) | (_, true) => Ok(()),
        (_, false) => bail!(Invalid, "it has no key, which {} needs: declare one with lakefront_set_key", verb.name()),
    }
}

fn read_ops(caster: &Caster, table: &Table, cells: &Cells) -> Coerced<UInt8Array> {
    let words = caster.cast(&cells.column(&Type::Varchar, None, false)?, &Type::Varchar)?;
    let op = |word: Option<&str>| {
        let op = match word.unwrap_or("NULL").to_ascii_lowercase().as_str() {
            "insert" | "c" | "r" if !table.is_keyed() => Op::Insert,
            "insert" | "c" | "r" | "upsert" | "update" | "u" => Op::Upsert,
            "delete" | "d" => Op::Delete,
            other => {
                return Err(error!(Invalid, "{other:.60} is none of insert, upsert, update, delete, c, r, u and d"));
            }
        };
        check_verb(table, Verb::All(op)).map(|()| op as u8)
    };
    let ops = words.values.as_string::<i64>().iter().enumerate();
    Ok(ops.map(|(row, word)| op(word).map_err(|cause| BadValue { row, cause })).collect::<Coerced<Vec<_>>>()?.into())
}

/// `None` if no row is marked.
fn marked(len: usize, is_marked: impl FnMut(usize) -> bool) -> Option<BooleanBuffer> {
    Some(BooleanBuffer::collect_bool(len, is_marked)).filter(|marks| marks.count_set_bits() > 0)
}

/// What the columns of one step have in common.
struct Rows<'a> {
    caster: &'a Caster<'a>,
    ops: &'a UInt8Array,
    deletes: Option<BooleanBuffer>,
    refuses_nulls: bool,
    now: i64,
    nulls: RefCell<NullArrays>,
}

impl Rows<'_> {
    fn column(&self, field: &Field, cells: Option<&Cells>, is_key: bool) -> Coerced<Column> {
        let len = self.ops.len();
        let skipped = self.deletes.as_ref().filter(|_| !is_key);
        let given = match cells.filter(|_| skipped.is_none_or(|skipped| skipped.count_set_bits() < len)) {
            Some(cells) => {
                self.caster.cast(&cells.column(&field.ty, skipped, self.caster.ignore_unknown)?, &field.ty)?
            }
            None => self.nulls.borrow_mut().column(&field.ty),
        };
        if self.refuses_nulls
            && cells.is_some()
            && !is_key
            && let Some(row) = given.values.logical_nulls().and_then(|nulls| (!nulls.inner()).set_indices().next())
        {
            return Err(BadValue::new(
                row,
                "it is NULL, perhaps only because DuckDB gives every struct of a list the same fields. \
                 Pass set_nulls => true if it is meant, or send JSON, where a key can be absent",
            ));
        }
        let is_missing =
            |row| Op::from_code(self.ops.value(row)).is_whole() && !cells.is_some_and(|cells| cells.is_given(row));
        let Some((default, missing)) =
            field.default.as_ref().and_then(|default| Some((default, marked(len, is_missing)?)))
        else {
            return Ok(given);
        };
        let defaults = defaults::evaluate(self.caster, default, &field.ty, len, self.now)?;
        if missing.count_set_bits() == len {
            return Ok(defaults);
        }
        Ok(given.replace(&missing, &defaults)?)
    }
}
