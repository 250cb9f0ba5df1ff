//! What a step does with its rows besides writing them, and the checks that each kind of step needs.

use super::columns::Reader;
use super::input::Cells;
use super::rule::{Action, Addend};
use super::{Verb, sums};
use crate::coerce::{BadValue, Caster, check_type, with_plain_zeros};
use crate::data::{Changes, Column, Field, Op, Type};
use crate::error::{Context, Result, bail};
use crate::pending::check_values;
use arrow::buffer::BooleanBuffer;

pub fn check_readable(field: &Field) -> Result<()> {
    if let Type::Opaque(name) = &field.ty {
        bail!(Invalid, "column {} is a {name}, which only SQL on the live view can read", field.name);
    }
    Ok(())
}

impl Reader<'_> {
    pub fn action(&self, changes: &Changes) -> Result<Action> {
        let (table, verb) = (self.table, self.step.verb);
        let others = || (0..table.fields.len()).filter(|position| !table.key.contains(position));
        match verb {
            Verb::All(_) | Verb::Apply => {
                (0..table.fields.len()).try_for_each(|position| self.check_column(changes, position))?;
                let orders = table.order_by.map(|position| self.orders(changes, position)).transpose()?;
                Ok(orders.filter(|orders| !orders.is_all_null()).map_or(Action::Write, Action::WriteInOrder))
            }
            Verb::Add => {
                // Whether a column can go without a value matters only if a row has to be made.
                let written = others()
                    .filter(|position| table.fields[*position].nullable || !changes.columns[*position].is_all_null());
                table
                    .key
                    .iter()
                    .copied()
                    .chain(written)
                    .try_for_each(|position| self.check_column(changes, position))?;
                others()
                    .filter_map(|position| self.addend(position).transpose())
                    .collect::<Result<_>>()
                    .map(Action::Add)
            }
            Verb::Expect | Verb::ExpectAbsent | Verb::Get => {
                // A key that is only looked for need not be one that could be written.
                let mut with_nulls =
                    table.key.iter().filter(|position| changes.columns[**position].values.logical_null_count() > 0);
                with_nulls.try_for_each(|position| self.check_column(changes, *position))?;
                let is_read = |position: &usize| {
                    verb == Verb::Get || verb == Verb::Expect && self.input.cells[*position].is_some()
                };
                others().filter(is_read).try_for_each(|position| check_readable(&table.fields[position]))?;
                Ok(if verb == Verb::Expect { Action::Expect } else { Action::ExpectAbsent })
            }
        }
    }

    fn check_column(&self, changes: &Changes, position: usize) -> Result<()> {
        let field = &self.table.fields[position];
        check_type(&field.ty).context(|| format!("column {}", field.name))?;
        self.sieve
            .check(&field.name, changes.len(), |rows| check_values(self.caster, changes, position, rows))
            .map(drop)
    }

    fn orders(&self, changes: &Changes, position: usize) -> Result<Column> {
        let (field, mut orders, rows) =
            (&self.table.fields[position], changes.columns[position].clone(), 0..changes.len());
        for row in rows.clone().filter(|row| changes.names(*row, position) && orders.is_null(*row)) {
            let reason = "it is the table's order_by, and cannot be NULL or left out";
            self.sieve.reject_value(&field.name, BadValue::new(row, reason))?;
        }
        // A delete keeps no cell but its key's.
        let deletes: BooleanBuffer = rows.map(|row| changes.op(row) == Op::Delete).collect();
        if let Some(cells) = self.input.cells[position].as_ref().filter(|_| deletes.count_set_bits() > 0) {
            let given = self.sieve.cast(self.caster, &field.name, &cells.blank(&!&deletes)?, &field.ty)?;
            orders = orders.replace(&deletes, &with_plain_zeros(given)?)?;
        }
        Ok(orders)
    }

    /// `None` if no row adds to the column.
    fn addend(&self, position: usize) -> Result<Option<Addend>> {
        let (field, caster) = (&self.table.fields[position], &Caster { evolves: false, ..*self.caster });
        // DuckDB fills a list of structs up with NULLs, in columns of any type.
        let is_given = |cells: &&Cells| !matches!(cells, Cells::Typed(column) if column.is_all_null());
        let Some(cells) = self.input.cells[position].as_ref().filter(is_given) else { return Ok(None) };
        let wide = sums::amount_type(&field.ty).context(|| format!("column {}", field.name))?;
        let read = |cells: &Cells| sums::amounts(caster, &cells.column(&wide, caster)?, &field.ty);
        let amounts = self
            .sieve
            .read(&field.name, cells, |cells| read(cells).inspect_err(|_| self.sieve.may_be_drift.set(true)))?;
        let floor = |text: &String| -> Result<_> {
            let number =
                read(&Cells::Typed(Column::from_values(&Type::Varchar, vec![text.into()])?)).map_err(|bad| bad.cause);
            let number = number.context(|| format!("option at_least, for column {}", field.name))?;
            Ok(number[0].map(|number| (number, text.clone())))
        };
        Ok(Some(Addend { position, amounts, at_least: self.write.at_least.as_ref().map_or(Ok(None), floor)? }))
    }
}
