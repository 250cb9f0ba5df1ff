//! A step's cells, as the operations and the columns of its table.

use super::input::{Cells, Input};
use super::sieve::Sieve;
use super::{Step, Verb, Write, defaults};
use crate::coerce::{BadValue, Caster, with_plain_zeros};
use crate::data::{Changes, Column, Field, NullArrays, Op, Table, Type};
use crate::error::{Result, bail, error};
use arrow::array::{Array, AsArray, UInt8Array, UInt64Array};
use arrow::buffer::BooleanBuffer;
use std::cell::RefCell;
use std::sync::Arc;

pub fn check_verb(table: &Table, verb: Verb) -> Result<()> {
    match (verb, table.is_keyed()) {
        (Verb::All(Op::Insert), true) => {
            bail!(Invalid, "it has a key, which an insert could repeat: use lakefront_upsert")
        }
        (Verb::All(Op::Insert | Op::Truncate) | Verb::Apply, false) | (_, true) => Ok(()),
        (_, false) => bail!(Invalid, "it has no key, which {} needs: declare one with lakefront_set_key", verb.name()),
    }
}

/// What the checks of one step have in common.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub caster: &'a Caster<'a>,
    pub sieve: &'a Sieve,
    pub table: &'a Arc<Table>,
    pub input: &'a Input<'a>,
    pub step: &'a Step,
    pub write: &'a Write,
    /// The time of the call.
    pub now: i64,
}

/// `None` if no row is marked.
fn marked(len: usize, is_marked: impl FnMut(usize) -> bool) -> Option<BooleanBuffer> {
    Some(BooleanBuffer::collect_bool(len, is_marked)).filter(|marks| marks.count_set_bits() > 0)
}

impl Reader<'_> {
    /// The rows that the sieve has rejected are among them, with any values.
    pub fn changes(&self, op_position: usize) -> Result<Changes> {
        let Self { table, input, step, .. } = *self;
        let ops = match (step.verb.op(), input.cells.get(op_position)) {
            (Some(op), _) => UInt8Array::from_value(op as u8, input.len),
            (None, Some(Some(cells))) => self.ops(cells)?,
            // No row has got as far as its fields.
            (None, _) if self.sieve.is_lenient => self.ops(&Cells::Json(vec![None; input.len]))?,
            (None, _) => bail!(
                Invalid,
                "the rows have no field {}: name the one that says what a row does with op_column",
                self.write.op_column
            ),
        };
        let [truncates, keyless] =
            [Op::Truncate, Op::Delete].map(|first| marked(input.len, |row| ops.value(row) >= first as u8));
        let nulls = &RefCell::new(NullArrays::new(input.len));
        let column = |(position, field): (usize, &Field)| {
            let is_key = table.key.contains(&position);
            let cells = input.cells[position].as_ref().filter(|_| step.verb != Verb::Add || is_key);
            let skipped = if is_key { &truncates } else { &keyless };
            let given = match (cells, skipped) {
                (Some(cells), None) => self.sieve.cast(self.caster, &field.name, cells, &field.ty)?,
                (Some(cells), Some(skipped)) if skipped.count_set_bits() < input.len => {
                    self.sieve.cast(self.caster, &field.name, &cells.blank(skipped)?, &field.ty)?
                }
                _ => nulls.borrow_mut().column(&field.ty),
            };
            cells.filter(|_| !is_key).map_or(Ok(()), |cells| self.check_nulls(&ops, field, cells))?;
            self.with_defaults(&ops, field, cells, given).and_then(with_plain_zeros)
        };
        let is_named = |row, position: usize| input.cells[position].as_ref().is_some_and(|cells| cells.is_given(row));
        Ok(Changes {
            table: table.clone(),
            lsns: UInt64Array::from_value(0, input.len),
            named: Changes::name_columns(&ops, table.fields.len(), is_named),
            columns: table.fields.iter().enumerate().map(column).collect::<Result<_>>()?,
            ops,
        })
    }

    fn ops(&self, cells: &Cells) -> Result<UInt8Array> {
        let (table, name) = (self.table, self.write.op_column.trim_start_matches('\0'));
        let words = self.sieve.cast(self.caster, name, cells, &Type::Varchar)?;
        let op = |word: Option<&str>| {
            let op = match word.unwrap_or("NULL").to_ascii_lowercase().as_str() {
                "insert" | "c" | "r" if !table.is_keyed() => Op::Insert,
                "insert" | "c" | "r" | "upsert" | "update" | "u" => Op::Upsert,
                "patch" => Op::Update,
                "delete" | "d" => Op::Delete,
                "truncate" | "t" => Op::Truncate,
                other => {
                    return Err(error!(
                        Invalid,
                        "{other:.60} is none of insert, upsert, update, delete, c, r, u and d, nor patch, truncate or t"
                    ));
                }
            };
            check_verb(table, Verb::All(op)).map(|()| op as u8)
        };
        // No cell of a truncate is read, so a row whose operation is bad meets no other fault.
        let reject = |row, cause| self.sieve.reject_value(name, BadValue { row, cause }).map(|()| Op::Truncate as u8);
        let ops = words.values.as_string::<i64>().iter().enumerate();
        Ok(ops.map(|(row, word)| op(word).or_else(|cause| reject(row, cause))).collect::<Result<Vec<_>>>()?.into())
    }

    fn check_nulls(&self, ops: &UInt8Array, field: &Field, cells: &Cells) -> Result<()> {
        let is_padded = if self.step.verb == Verb::Expect { self.step.is_padded } else { self.input.is_padded };
        let Cells::Typed(column) = cells else { return Ok(()) };
        let nulls = column.values.logical_nulls().filter(|_| is_padded && !self.write.set_nulls);
        match nulls.and_then(|nulls| (!nulls.inner()).set_indices().find(|row| ops.value(*row) == Op::Update as u8)) {
            None => Ok(()),
            Some(row) => Err(BadValue::new(
                row,
                "it is NULL, perhaps only because DuckDB gives every struct of a list the same fields. \
                 Pass set_nulls => true if it is meant, or send JSON, where a key can be absent",
            )
            .in_column(&field.name)),
        }
    }

    fn with_defaults(&self, ops: &UInt8Array, field: &Field, cells: Option<&Cells>, given: Column) -> Result<Column> {
        let is_missing =
            |row| Op::from_code(ops.value(row)).is_whole() && !cells.is_some_and(|cells| cells.is_given(row));
        let missing = field.default.as_ref().and_then(|default| Some((default, marked(ops.len(), is_missing)?)));
        let Some((default, missing)) = missing else { return Ok(given) };
        // A default is cast as the table's own INSERT would cast it.
        let caster = &Caster { evolves: false, ..*self.caster };
        let defaults = defaults::evaluate(caster, default, &field.ty, ops.len(), self.now)
            .map_err(|bad| bad.in_column(&field.name))?;
        if missing.count_set_bits() == ops.len() { Ok(defaults) } else { given.replace(&missing, &defaults) }
    }
}
