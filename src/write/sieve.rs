//! Collects the bad rows of a step, so that a refusal can name several, or the good ones can be stored without them.

use super::input::Cells;
use crate::coerce::{BadValue, Caster, Coerced};
use crate::data::{Column, Type};
use crate::error::{Error, Kind, Reason, Result, error};
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

/// How many bad rows a refusal names.
const NAMED_ROWS: usize = 5;
const NAMED_FIELDS: usize = 1000;
const REFUSED_NAME: &str = "DuckLake cannot take a column of that name, so evolve adds none: rename the field";

#[derive(Default)]
pub struct Sieve {
    /// Whether every bad row has to be found, since the others will be stored.
    pub is_lenient: bool,
    /// Whether a field that is no column gets one, if its name allows that.
    evolves: bool,
    /// By row, with the first thing that was found wrong with it.
    bad: RefCell<BTreeMap<usize, Error>>,
    /// The fields that are no column, in the order of their coming, and the first row that has one.
    unknown: RefCell<(Vec<String>, HashSet<String>, usize)>,
    /// Whether a new or a wider column could make a bad row good.
    pub may_be_drift: Cell<bool>,
}

impl Sieve {
    pub fn new(is_lenient: bool, evolves: bool) -> Self {
        Self { is_lenient, evolves, ..Self::default() }
    }

    /// `cause` names the row already.
    pub fn reject(&self, row: usize, cause: impl FnOnce() -> Error) {
        let mut bad = self.bad.borrow_mut();
        if self.is_lenient || bad.len() < NAMED_ROWS || bad.last_key_value().is_some_and(|(last, _)| row < *last) {
            bad.entry(row).or_insert_with(cause);
        }
    }

    /// Only what is the value's fault makes a bad row. Any other error fails the call.
    pub fn reject_value(&self, column: &str, bad: BadValue) -> Result<()> {
        if bad.cause.kind != Kind::Invalid || bad.cause.reason.is_some() {
            return Err(bad.in_column(column));
        }
        self.reject(bad.row, || bad.in_column(column));
        Ok(())
    }

    pub fn reject_field(&self, row: usize, name: &str) {
        self.may_be_drift.set(true);
        if self.is_lenient {
            let why = if self.evolves { format!(". {REFUSED_NAME}") } else { String::new() };
            return self.reject(row, || error!(Invalid, "row {}: there is no column {name:.200}{why}", row + 1));
        }
        let (names, seen, first_row) = &mut *self.unknown.borrow_mut();
        *first_row = if names.is_empty() { row } else { *first_row };
        if names.len() < NAMED_FIELDS && seen.insert(name.to_ascii_lowercase()) {
            names.push(format!("{name:.200}"));
        }
    }

    /// Takes back what was found from this row on.
    pub fn forget_from(&self, row: usize) {
        self.bad.borrow_mut().split_off(&row);
    }

    pub fn is_clean(&self) -> bool {
        self.bad.borrow().is_empty() && self.unknown.borrow().0.is_empty()
    }

    pub fn into_bad_rows(self) -> BTreeMap<usize, Error> {
        self.bad.into_inner()
    }

    pub fn refusal(&self, columns: &[&str]) -> Error {
        let ((names, _, row), bad) = (&*self.unknown.borrow(), self.bad.borrow());
        let advice = match self.evolves {
            true => REFUSED_NAME,
            false => "Leave the field out, or pass ignore_unknown => true, or evolve => true to add it",
        };
        let unknown = names.first().map(|_| {
            format!(
                "row {}: there is no column {}. The columns are {:.500}. {advice}",
                row + 1,
                names.join(", nor "),
                columns.join(", ")
            )
        });
        let causes = unknown.into_iter().chain(bad.values().take(NAMED_ROWS).map(|cause| cause.message.clone()));
        Error::new(Kind::Invalid, causes.collect::<Vec<_>>().join("\n"))
    }

    pub fn drift() -> Error {
        error!(Invalid, "the table does not take the rows as it is").because(Reason::Drift)
    }

    /// Rejects the rows on which `check` fails, and returns them.
    pub fn check(&self, column: &str, len: usize, check: impl Fn(Range<usize>) -> Coerced<()>) -> Result<Vec<usize>> {
        let (mut ranges, mut rejected) = (vec![Range { start: 0, end: len }], Vec::new());
        while let Some(Range { start, end }) = ranges.pop().filter(|_| self.is_lenient || rejected.len() < NAMED_ROWS) {
            let Some(bad) = (start < end).then(|| check(start..end).err()).flatten() else { continue };
            // A check need not find the first bad row first. The rest is halved, or many would take a pass each.
            let row = (start + bad.row).min(end - 1);
            let middle = (row + 1 + end) / 2;
            ranges.extend([middle..end, row + 1..middle, start..row]);
            rejected.push(row);
            self.reject_value(column, BadValue { row, ..bad })?;
        }
        Ok(rejected)
    }

    /// What `read` makes of the cells, once those that it fails on are rejected and taken for NULL.
    pub fn read<T>(&self, column: &str, cells: &Cells, read: impl Fn(&Cells) -> Coerced<T>) -> Result<T> {
        if let Ok(all) = read(cells) {
            return Ok(all);
        }
        let rejected: HashSet<_> =
            self.check(column, cells.len(), |rows| read(&cells.slice(rows)).map(drop))?.into_iter().collect();
        // The search stops early in a call that will be refused, and then no value is of any use.
        let blanked = (0..cells.len()).map(|row| !self.is_lenient || rejected.contains(&row)).collect();
        read(&cells.blank(&blanked)?).map_err(|bad| bad.in_column(column))
    }

    /// The cells in the type of their column. Those that do not fit are rejected, and NULL.
    pub fn cast(&self, caster: &Caster, column: &str, cells: &Cells, ty: &Type) -> Result<Column> {
        let strict = |cells: &Cells| caster.cast(&cells.column(ty, caster)?, ty);
        if ty.is_nested() || matches!(ty, Type::Opaque(_)) {
            return self.read(column, cells, |cells| strict(cells).inspect_err(|_| self.may_be_drift.set(true)));
        }
        let given = self.read(column, cells, |cells| cells.column(ty, caster))?;
        let first = match (!self.is_lenient).then(|| caster.cast(&given, ty)) {
            Some(Ok(cast)) => return Ok(cast),
            Some(Err(bad)) => self.reject_value(column, bad).map(|()| true)?,
            None => false,
        };
        let (cast, bad) = match caster.cast_what_fits(&given, ty) {
            Err(_) if first => (Column::nulls(ty, given.len()), Vec::new()),
            outcome => outcome.map_err(|cause| BadValue::from(cause).in_column(column))?,
        };
        if ty.is_number() && bad.iter().any(|bad| cells.is_number(bad.row)) {
            self.may_be_drift.set(true);
        }
        bad.into_iter().try_for_each(|bad| self.reject_value(column, bad)).map(|()| cast)
    }
}
