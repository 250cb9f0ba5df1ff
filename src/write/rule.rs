//! Decides a call whose steps depend on the rows that they find: conditions, sums, and writes that may come too late.
//!
//! The log gets only the outcome, as ordinary rows. So folds, feeds and replicas know nothing of all this.

use super::sums::{self, Number};
use crate::coerce::with_plain_zeros;
use crate::data::key_rows::{cell, column_of, join, split};
use crate::data::{Changes, Column, Op, Table, Type};
use crate::error::{Context, Error, Result, bail, error};
use crate::sql;
use crate::store::Checked;
use arrow::array::{AsArray, UInt8Array, UInt32Array, make_comparator};
use arrow::compute::take;
use lakefront_core::entry::Step;
use lakefront_core::rows::{KeyRows, Known, Rule};
use std::cmp::Ordering;

/// One step, checked against its table.
pub struct Planned {
    pub changes: Changes,
    pub action: Action,
    /// Says in an error which step it is, if the call has several.
    pub number: Option<usize>,
}

pub enum Action {
    Write,
    /// With each row's value of the column `order_by`. A row that has none is applied in any case.
    WriteInOrder(Column),
    /// Its changes are updates, whose cells are compared instead of set.
    Expect,
    ExpectAbsent,
    /// Its changes are the rows to start from where there are none.
    Add(Vec<Addend>),
}

/// What is added to one column.
pub struct Addend {
    pub position: usize,
    /// For each row.
    pub amounts: Vec<Option<Number>>,
    /// With its text.
    pub at_least: Option<(Number, String)>,
}

struct Plan {
    steps: Vec<Planned>,
    reads: Vec<Changes>,
}

impl Planned {
    /// With only these of its rows.
    pub fn take(self, rows: &UInt32Array) -> Result<Self> {
        let action = match self.action {
            Action::WriteInOrder(orders) => {
                Action::WriteInOrder(Column { values: take(&orders.values, rows, None)?, ..orders })
            }
            Action::Add(mut addends) => {
                for Addend { amounts, .. } in &mut addends {
                    *amounts = rows.values().iter().map(|row| amounts[*row as usize]).collect();
                }
                Action::Add(addends)
            }
            other => other,
        };
        Ok(Self { changes: self.changes.take(rows)?, action, ..self })
    }

    /// Only the rows after a step's last truncate are compared. Late ones before it must not reach the log's feed either.
    fn split_at_truncates(self) -> Vec<Self> {
        let (orders, count) = match &self.action {
            Action::WriteInOrder(orders) if self.changes.first_kept() > 1 => (orders, self.changes.len()),
            _ => return vec![self],
        };
        let truncates = (1..count).filter(|row| self.changes.op(*row) == Op::Truncate);
        let bounds: Vec<_> = [0].into_iter().chain(truncates).chain([count]).collect();
        let part = |(start, end): (&usize, &usize)| Self {
            changes: self.changes.slice(*start, end - start),
            action: Action::WriteInOrder(orders.slice(*start, end - start)),
            number: self.number,
        };
        bounds.iter().zip(&bounds[1..]).map(part).collect()
    }
}

pub fn checked(steps: Vec<Planned>) -> Checked {
    let steps: Vec<_> = steps.into_iter().flat_map(Planned::split_at_truncates).collect();
    let reads = steps.iter().filter(|step| !matches!(step.action, Action::Write));
    let reads: Vec<_> = reads.map(|step| step.changes.clone()).collect();
    if reads.is_empty() {
        return Checked::plain(steps.into_iter().map(|step| step.changes).collect());
    }
    let writes = steps.iter().filter(|step| !matches!(step.action, Action::Expect | Action::ExpectAbsent));
    Checked { steps: writes.map(|step| step.changes.clone()).collect(), rule: Some(Box::new(Plan { steps, reads })) }
}

impl Rule<Changes> for Plan {
    fn reads(&self) -> &[Changes] {
        &self.reads
    }

    fn decide(&self, mut rows: Known) -> Result<Vec<Changes>> {
        let decided = self.steps.iter().map(|step| step.decide(&mut rows));
        decided.filter_map(Result::transpose).collect()
    }
}

/// Where in a call an error lies.
pub fn place(number: Option<usize>, table: &Table) -> String {
    format!("{}table {table}", number.map(|number| format!("step {number}, ")).unwrap_or_default())
}

impl Planned {
    /// What it writes, if anything. That is applied to `rows`, for the later steps to see.
    fn decide(&self, rows: &mut Known) -> Result<Option<Changes>> {
        let (changes, table) = (&self.changes, &self.changes.table);
        if let Action::Write = self.action {
            return rows.follow(changes).map(|()| Some(changes.clone()));
        }
        if changes.truncates() {
            rows.truncate(table.id);
        }
        let (mut kept, mut sums) = (Vec::from_iter(0..changes.first_kept() as u32), Vec::new());
        changes.each_key(&mut |row, key| {
            let before = rows.get(table.id, key).ok_or_else(|| error!(Internal, "a key's rows were not read"))?;
            let stored = &split(before, table.fields.len());
            let after = match &self.action {
                Action::Expect => return self.expect(row, stored),
                Action::ExpectAbsent if stored.is_empty() => return Ok(()),
                Action::ExpectAbsent => return Err(self.failure(row, "expected no such row, and found one")),
                Action::WriteInOrder(orders) if self.is_late(orders, row, stored)? => return Ok(()),
                Action::Write | Action::WriteInOrder(_) => {
                    changes.apply(row, before).inspect(|_| kept.push(row as u32))?
                }
                Action::Add(addends) => {
                    self.add(addends, row, stored).inspect(|after| sums.push((stored.is_empty(), after.clone())))?
                }
            };
            rows.insert(table.id, key, after);
            Ok(())
        })?;
        match &self.action {
            Action::Add(addends) => self.sums_as_changes(addends, &sums).map(Some),
            _ if kept.len() == changes.len() => Ok(Some(changes.clone())),
            _ => (!kept.is_empty()).then(|| changes.take(&kept.into())).transpose(),
        }
    }

    fn expect(&self, row: usize, stored: &[Vec<&[u8]>]) -> Result<()> {
        let Changes { table, columns, .. } = &self.changes;
        if stored.is_empty() {
            return Err(self.failure(row, "expected a row, and found none"));
        }
        for position in (0..columns.len()).filter(|at| self.changes.names(row, *at) && !table.key.contains(at)) {
            for cells in stored {
                let found = self.decode(position, cells[position])?;
                if compare(&columns[position], row, &found)?.is_ne() && !is_same_json(&columns[position], row, &found) {
                    let (name, wanted, found) =
                        (&table.fields[position].name, columns[position].show(row), found.show(0));
                    return Err(self.failure(row, &format!("expected {name} = {wanted}, and found {found}")));
                }
            }
        }
        Ok(())
    }

    fn is_late(&self, orders: &Column, row: usize, stored: &[Vec<&[u8]>]) -> Result<bool> {
        let Some(position) = self.changes.table.order_by.filter(|_| !orders.is_null(row)) else { return Ok(false) };
        stored.iter().try_fold(false, |is_late, cells| {
            Ok(is_late || compare(orders, row, &self.decode(position, cells[position])?)?.is_lt())
        })
    }

    /// The row with its sums.
    fn add(&self, addends: &[Addend], row: usize, stored: &[Vec<&[u8]>]) -> Result<KeyRows> {
        let Changes { table, columns, .. } = &self.changes;
        let mut cells: Vec<_> = match stored {
            [] => columns.iter().map(|column| cell(column, row)).collect(),
            [cells] => cells.iter().map(|cell| cell.to_vec()).collect(),
            _ => bail!(
                Invalid,
                "{}: plain SQL has made {} rows of it. Upsert it, to leave one",
                self.place(row),
                stored.len()
            ),
        };
        for Addend { position, amounts, at_least } in addends {
            let (Some(amount), field) = (amounts[row], &table.fields[*position]) else { continue };
            let old = sums::numbers(&self.decode(*position, &cells[*position])?)?.pop().flatten();
            let sum = amount.plus(old);
            // This comes first, since a column without a sign overflows just where it falls below 0.
            if let Some((_, text)) = at_least.as_ref().filter(|(floor, _)| sum < *floor) {
                let (name, found) = (&field.name, self.decode(*position, &cells[*position])?.show(0));
                return Err(self.failure(row, &format!("found {name} = {found}, and the sum would be below {text}")));
            }
            cells[*position] =
                cell(&sum.column(&field.ty).context(|| format!("{}, column {}", self.place(row), field.name))?, 0);
        }
        if let Some((field, _)) = table
            .fields
            .iter()
            .zip(&cells)
            .find(|(field, cell)| stored.is_empty() && !field.nullable && cell.is_empty())
        {
            bail!(
                Invalid,
                "{}: there is no such row, and none can be made: column {} is NOT NULL, and has no default",
                self.place(row),
                field.name
            );
        }
        Ok(join(cells.iter()))
    }

    /// A row that was there gets an update of its sums alone, which leaves what plain SQL does to its other cells.
    fn sums_as_changes(&self, addends: &[Addend], sums: &[(bool, KeyRows)]) -> Result<Changes> {
        let table = &self.changes.table;
        let is_summed =
            |row: usize, at| addends.iter().any(|addend| addend.position == at && addend.amounts[row].is_some());
        let is_named = |row: usize, at| sums[row].0 || table.key.contains(&at) || is_summed(row, at);
        let rows: Vec<_> = sums.iter().flat_map(|(_, row)| split(row, table.fields.len())).collect();
        let column = |(at, sent): (usize, &Column)| {
            let cells = rows.iter().enumerate().map(|(row, cells)| if is_named(row, at) { cells[at] } else { &[] });
            if table.key.contains(&at) { Ok(sent.clone()) } else { column_of(&sent.ty, cells) }
        };
        let ops: UInt8Array =
            sums.iter().map(|(is_new, _)| if *is_new { Op::Upsert } else { Op::Update } as u8).collect();
        Ok(Changes {
            named: Changes::name_columns(&ops, table.fields.len(), is_named),
            columns: self.changes.columns.iter().enumerate().map(column).collect::<Result<_>>()?,
            ops,
            ..self.changes.clone()
        })
    }

    fn decode(&self, position: usize, cell: &[u8]) -> Result<Column> {
        with_plain_zeros(column_of(&self.changes.table.fields[position].ty, [cell].into_iter())?)
    }

    fn place(&self, row: usize) -> String {
        let Changes { table, columns, .. } = &self.changes;
        let key = table.key.iter().map(|at| format!("{} = {}", table.fields[*at].name, columns[*at].show(row)));
        format!("{}, key ({})", place(self.number, table), sql::list(key))
    }

    fn failure(&self, row: usize, found: &str) -> Error {
        error!(ConditionFailed, "condition failed: {}: {found}. Nothing was written", self.place(row))
    }
}

/// A client that has read a JSON value may spell it anew, and cannot send JSON's own null apart from NULL.
fn is_same_json(column: &Column, row: usize, stored: &Column) -> bool {
    let parse = |column: &Column, row| {
        let text = if column.is_null(row) { "null" } else { column.values.as_string::<i64>().value(row) };
        serde_json::from_str::<serde_json::Value>(text).ok()
    };
    column.ty == Type::Json && parse(column, row).is_some_and(|wanted| Some(wanted) == parse(stored, 0))
}

/// A row of `column` against the one of `stored`. NULL equals NULL, and is below every value.
fn compare(column: &Column, row: usize, stored: &Column) -> Result<Ordering> {
    if matches!(column.ty, Type::Uuid | Type::UHugeInt) && !column.is_null(row) && !stored.is_null(0) {
        return Ok((column.bits(row) as i128).cmp(&(stored.bits(0) as i128)));
    }
    Ok(make_comparator(&column.values, &stored.values, Default::default())?(row, 0))
}
