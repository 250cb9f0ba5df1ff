//! What a step does with its rows besides writing them, and the checks that each kind of step needs.

use super::input::Cells;
use super::rule::{Action, Addend};
use super::{Verb, Write, sums};
use crate::coerce::{BadValue, Caster, Coerced, with_plain_zeros};
use crate::data::{Changes, Column, Field, Op, Type};
use crate::error::{Context, Result, bail};
use crate::pending::check_column;
use arrow::buffer::BooleanBuffer;

pub struct Reader<'a> {
    pub caster: &'a Caster<'a>,
    /// The step's rows as its table takes them.
    pub changes: &'a Changes,
    /// And as they were sent, for each column.
    pub cells: &'a [Option<Cells<'a>>],
    pub write: &'a Write,
}

pub fn check_readable(field: &Field) -> Result<()> {
    if let Type::Opaque(name) = &field.ty {
        bail!(Invalid, "column {} is a {name}, which only SQL on the live view can read", field.name);
    }
    Ok(())
}

impl Reader<'_> {
    pub fn action(&self, verb: Verb) -> Result<Action> {
        let Self { caster, changes, .. } = *self;
        let table = &changes.table;
        let others = || (0..table.fields.len()).filter(|position| !table.key.contains(position));
        match verb {
            Verb::All(_) | Verb::Apply => {
                (0..table.fields.len()).try_for_each(|position| check_column(caster, changes, position))?;
                let orders = table.order_by.map(|position| self.orders(position)).transpose()?;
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
                    .try_for_each(|position| check_column(caster, changes, position))?;
                others()
                    .filter_map(|position| self.addend(position).transpose())
                    .collect::<Result<_>>()
                    .map(Action::Add)
            }
            Verb::Expect | Verb::ExpectAbsent | Verb::Get => {
                table.key.iter().try_for_each(|position| self.check_key(*position))?;
                let is_read =
                    |position: &usize| verb == Verb::Get || verb == Verb::Expect && self.cells[*position].is_some();
                others().filter(is_read).try_for_each(|position| check_readable(&table.fields[position]))?;
                Ok(if verb == Verb::Expect { Action::Expect } else { Action::ExpectAbsent })
            }
        }
    }

    /// A key that is only looked for need not be one that could be written.
    fn check_key(&self, position: usize) -> Result<()> {
        let is_whole = self.changes.columns[position].values.logical_null_count() == 0;
        if is_whole { Ok(()) } else { check_column(self.caster, self.changes, position) }
    }

    fn orders(&self, position: usize) -> Result<Column> {
        let (changes, field) = (self.changes, &self.changes.table.fields[position]);
        let (mut orders, rows) = (changes.columns[position].clone(), 0..changes.len());
        if let Some(row) = rows.clone().find(|row| changes.names(*row, position) && orders.is_null(*row)) {
            let reason = "it is the table's order_by, and cannot be NULL or left out";
            return Err(BadValue::new(row, reason).in_column(&field.name));
        }
        // A delete keeps no cell but its key's.
        let deletes: BooleanBuffer = rows.map(|row| changes.op(row) == Op::Delete).collect();
        if let Some(cells) = self.cells[position].as_ref().filter(|_| deletes.count_set_bits() > 0) {
            let given =
                cells.column(&field.ty, Some(&!&deletes), false).and_then(|given| self.caster.cast(&given, &field.ty));
            orders = orders.replace(&deletes, &with_plain_zeros(given.map_err(|bad| bad.in_column(&field.name))?)?)?;
        }
        Ok(orders)
    }

    /// `None` if no row adds to the column.
    fn addend(&self, position: usize) -> Result<Option<Addend>> {
        let field = &self.changes.table.fields[position];
        // DuckDB fills a list of structs up with NULLs, in columns of any type.
        let is_given = |cells: &&Cells| !matches!(cells, Cells::Typed(column) if column.is_all_null());
        let Some(cells) = self.cells[position].as_ref().filter(is_given) else { return Ok(None) };
        let wide = sums::amount_type(&field.ty).context(|| format!("column {}", field.name))?;
        let read = |given: Coerced<Column>| sums::amounts(self.caster, &given?, &field.ty);
        let amounts = read(cells.column(&wide, None, false)).map_err(|bad| bad.in_column(&field.name))?;
        let floor = |text: &String| -> Result<_> {
            let given = Column::from_values(&Type::Varchar, vec![text.into()]).map_err(BadValue::from);
            let number = read(given)
                .map_err(|bad| bad.cause)
                .context(|| format!("option at_least, for column {}", field.name))?;
            Ok(number[0].map(|number| (number, text.clone())))
        };
        Ok(Some(Addend { position, amounts, at_least: self.write.at_least.as_ref().map_or(Ok(None), floor)? }))
    }
}
