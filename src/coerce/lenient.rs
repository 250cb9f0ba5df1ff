//! Casts that go on past a bad value, so that one query at most finds them all.

use super::{BadValue, Caster, native, numbers};
use crate::data::{Batch, Column, Type};
use crate::error::Result;
use arrow::array::AsArray;
use arrow::buffer::BooleanBuffer;

impl Caster<'_> {
    /// For a type that is not nested. The rows that do not fit are NULL in the column.
    pub fn cast_what_fits(&self, given: &Column, to: &Type) -> Result<(Column, Vec<BadValue>)> {
        if given.ty == *to {
            return Ok((given.clone(), Vec::new()));
        }
        let cast = self.cast_or_null(given, to)?;
        let mut bad = if self.evolves { self.altered(given, &cast)? } else { Vec::new() };
        if cast.values.logical_null_count() > given.values.logical_null_count() {
            let failed = (0..given.len()).filter(|row| cast.is_null(*row) && !given.is_null(*row));
            bad.extend(failed.map(|row| BadValue::new(row, format!("{} cannot be cast to {to}", given.show(row)))));
        }
        Ok((cast, bad))
    }

    pub(super) fn cast_or_null(&self, given: &Column, to: &Type) -> Result<Column> {
        let native = |given: &Column| match given.is_all_null() {
            true => Some(Column::nulls(to, given.len())),
            false => native::cast(given, to, self.time_zone).map(|values| Column { ty: to.clone(), values }),
        };
        if let Some(cast) = native(given) {
            return Ok(cast);
        }
        let mut rest = given.clone();
        if let Some(texts) =
            given.values.as_string_opt::<i64>().filter(|_| given.ty == Type::Varchar && needs_a_digit(to))
        {
            let hopeless: BooleanBuffer = texts.iter().map(|text| text.is_some_and(is_no_number)).collect();
            rest = given.blank(&hopeless)?;
            rest = numbers::is_exact(to).then(|| numbers::without_exponents(&rest)).flatten().unwrap_or(rest);
            if let Some(cast) = native(&rest) {
                return Ok(cast);
            }
        }
        let staged = self.connect.connection()?.stage(Batch { names: vec!["value".into()], columns: vec![rest] });
        self.select(&format!("TRY_CAST(value AS {to})"), &staged.to_string(), to)
    }
}

fn needs_a_digit(ty: &Type) -> bool {
    numbers::is_exact(ty) || matches!(ty, Type::Float | Type::Double | Type::Date | Type::Timestamp | Type::TimestampTz)
}

/// Such as `NA`, or no text at all. The three words are the only numbers and times that have no digit.
fn is_no_number(text: &str) -> bool {
    let has_word = || ["inf", "nan", "epoch"].iter().any(|word| text.to_ascii_lowercase().contains(word));
    !text.bytes().any(|byte| byte.is_ascii_digit()) && !has_word()
}
