//! Casts. DuckDB makes them, except for the commonest, and except that a struct never loses a field in silence.

use super::{BadValue, Coerced, native, numbers};
use crate::data::{Batch, Column, Type, Value, list_array, struct_array};
use crate::error::{Error, Kind, Result, error};
use crate::host::Connect;
use crate::sql;
use arrow::array::{Array, UInt32Array};

#[derive(Clone, Copy)]
pub struct Caster<'a> {
    pub connect: &'a dyn Connect,
    /// The caller's.
    pub time_zone: Option<&'a str>,
    pub ignore_unknown: bool,
    /// Whether a value that would be rounded or cut is refused, and an unknown field is let by while it has no value.
    pub evolves: bool,
    /// Whether there is known to be a cast between the types, so that only a value can be at fault.
    pub types_are_sound: bool,
}

impl<'a> Caster<'a> {
    pub fn new(connect: &'a dyn Connect) -> Self {
        Self { connect, time_zone: None, ignore_unknown: false, evolves: false, types_are_sound: false }
    }

    pub fn cast(&self, column: &Column, to: &Type) -> Coerced<Column> {
        let first_value = || column.values.logical_nulls().map_or(Some(0), |nulls| nulls.valid_indices().next());
        if column.ty == *to {
            return Ok(column.clone());
        }
        let Some(first_value) = first_value().filter(|_| column.len() > 0) else {
            return Ok(Column::nulls(to, column.len()));
        };
        let nulls = column.values.nulls().cloned();
        let values = match (&column.ty, to, column.elements()) {
            (_, Type::Opaque(name), _) => {
                return Err(BadValue::new(
                    first_value,
                    format!("lakefront cannot write {name} values: use a plain INSERT"),
                ));
            }
            (Type::Struct(from), Type::Struct(fields), _) if from.iter().all(|(name, _)| !name.is_empty()) => {
                let given = column.fields();
                let is_known = |name: &str| fields.iter().any(|(known, _)| known.eq_ignore_ascii_case(name));
                let is_waiting = |field: &Column| self.evolves && field.first_with_value().is_none();
                let mut unknown = given.iter().filter(|(name, field)| !is_known(name) && !is_waiting(field));
                if let Some((name, field)) = unknown.next().filter(|_| !self.ignore_unknown) {
                    let row = field.first_with_value().filter(|_| self.evolves).unwrap_or(first_value);
                    return Err(BadValue::new(row, format!("there is no field {name} in {to}")));
                }
                let field = |(name, ty): &(String, Type)| match given
                    .iter()
                    .find(|(given, _)| given.eq_ignore_ascii_case(name))
                {
                    Some((_, field)) => Ok(self.cast(field, ty).map_err(|bad| bad.in_field(name))?.values),
                    None => Ok(Column::nulls(ty, column.len()).values),
                };
                struct_array(fields.iter().map(field).collect::<Coerced<_>>()?, nulls)?
            }
            (Type::List(_), Type::List(_), Some((offsets, elements)))
            | (Type::Map(..), Type::Map(..), Some((offsets, elements))) => {
                let element = to.element().ok_or_else(|| error!(Internal, "{to} has no elements"))?;
                let elements = self.cast(&elements, &element).map_err(|bad| bad.in_list(&offsets))?;
                list_array(offsets, elements.values, nulls)?
            }
            _ => {
                let cast = self.cast_plain(column, to)?;
                let altered = if self.evolves && !to.is_nested() { self.altered(column, &cast)? } else { Vec::new() };
                return altered.into_iter().next().map_or(Ok(cast), Err);
            }
        };
        Ok(Column { ty: to.clone(), values })
    }

    fn cast_plain(&self, column: &Column, to: &Type) -> Coerced<Column> {
        if let Some(values) = native::cast(column, to, self.time_zone) {
            return Ok(Column { ty: to.clone(), values });
        }
        let plain = (numbers::is_exact(to) && column.ty == Type::Varchar).then(|| numbers::without_exponents(column));
        plain.flatten().map_or_else(|| self.cast_or_blame(column, to), |plain| self.cast_plain(&plain, to))
    }

    /// `len` rows of the value that `text` spells.
    pub fn repeat(&self, text: Option<&str>, to: &Type, len: usize) -> Coerced<Column> {
        let one = self.cast(&Column::from_values(&Type::Varchar, vec![Value::from(text)])?, to)?;
        Ok(Column { values: arrow::compute::take(&one.values, &UInt32Array::from_value(0, len), None)?, ..one })
    }

    /// An expression for each row of `source`, in the caller's time zone.
    pub fn select(&self, expression: &str, source: &str, ty: &Type) -> Result<Column> {
        // A prepared statement keeps the zone that it was bound in, so each zone gets its own.
        let zone = sql::identifier(self.time_zone.unwrap_or("none"));
        let query = format!("SELECT CAST(({expression}) AS {ty}) AS {zone} FROM {source}");
        let mut result = self.connect.connection()?.batch_in_time_zone(self.time_zone, &query)?;
        let values =
            result.columns.pop().map(|column| column.values).filter(|values| *values.data_type() == ty.arrow());
        Ok(Column { ty: ty.clone(), values: values.ok_or_else(|| error!(Internal, "a query gave no {ty}"))? })
    }

    fn cast_in_sql(&self, column: &Column, to: &Type) -> Result<Column> {
        let staged =
            self.connect.connection()?.stage(Batch { names: vec!["value".into()], columns: vec![column.clone()] });
        self.select("value", &staged.to_string(), to)
    }

    /// DuckDB's error names no row, so the first that fails is found by halving.
    fn cast_or_blame(&self, column: &Column, to: &Type) -> Coerced<Column> {
        let mut cause = match self.cast_in_sql(column, to) {
            Err(cause) if cause.kind == Kind::Invalid => cause,
            outcome => return Ok(outcome?),
        };
        let (mut row, mut len) = (0, column.len());
        while len > 1 {
            match self.cast_in_sql(&column.slice(row, len / 2), to) {
                Ok(_) => (row, len) = (row + len / 2, len - len / 2),
                Err(earlier) => (cause, len) = (earlier, len / 2),
            }
        }
        // A failure that is not the value's own must not be put down to it: that could make a stored write a dead letter.
        match (self.cast_in_sql(&column.slice(row, 1), to), self.cast_in_sql(&Column::nulls(&column.ty, 1), to)) {
            (Err(again), Ok(_)) if again.kind == Kind::Invalid => cause = again,
            (Err(again), Err(_)) if again.kind == Kind::Invalid && !self.types_are_sound => cause = again,
            (outcome, _) => return Err(Error { kind: Kind::Unavailable, ..outcome.err().unwrap_or(cause) }.into()),
        }
        cause.message = crate::symptom::without_cast_column(&cause.message).chars().take(500).collect();
        Err(BadValue { row, cause })
    }
}
