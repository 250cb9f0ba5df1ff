//! Casts that succeed by rounding or cutting a value. Under `evolve` those count as failures.

use super::numbers::plain_digits;
use super::{BadValue, Caster};
use crate::data::{Column, Type};
use crate::error::Result;
use arrow::array::{AsArray, make_comparator};

impl Caster<'_> {
    /// The rows in which `cast` is not what `given` was. Neither is nested.
    pub(super) fn altered(&self, given: &Column, cast: &Column) -> Result<Vec<BadValue>> {
        let is_text = |ty: &Type| matches!(ty, Type::Varchar | Type::Json);
        let rows: Vec<_> = if is_text(&cast.ty) || given.ty.is_integer() && cast.ty.is_integer() {
            Vec::new()
        } else if let Some(texts) = given.values.as_string_opt::<i64>() {
            let is_cut = |text: Option<&str>| text.is_some_and(|text| is_cut(text.trim_ascii(), &cast.ty));
            texts.iter().enumerate().filter(|(_, text)| is_cut(*text)).map(|(row, _)| row).collect()
        } else {
            let back = super::with_plain_zeros(self.cast_or_null(cast, &given.ty)?)?;
            let compare =
                make_comparator(&super::with_plain_zeros(given.clone())?.values, &back.values, Default::default())?;
            (0..given.len()).filter(|row| compare(*row, *row).is_ne()).collect()
        };
        let bad = |row| BadValue::new(row, format!("{} would be rounded or cut to fit {}", given.show(row), cast.ty));
        Ok(rows.into_iter().filter(|row| !cast.is_null(*row)).map(bad).collect())
    }
}

/// Whether a `DOUBLE` would alter the number that this text spells. One with a fraction is taken to be a float already.
pub fn is_too_long_for_double(text: &str) -> bool {
    let digits = text.trim_start_matches(['-', '+']).trim_start_matches('0');
    digits.len() > 15
        && digits.bytes().all(|digit| digit.is_ascii_digit())
        && digits.parse::<f64>().is_ok_and(|float| format!("{float:.0}") != digits)
}

/// Whether any digit but 0 follows the first `kept` after the point.
pub fn has_more_digits(text: &str, kept: usize) -> bool {
    let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction).bytes().filter(|digit| *digit != b'_');
    fraction.take_while(u8::is_ascii_digit).skip(kept).any(|digit| digit != b'0')
}

/// Whether a cast to `ty` would round or cut the value that this text spells.
pub fn is_cut(text: &str, ty: &Type) -> bool {
    let is_nonzero = |text: &str| text.bytes().any(|digit| matches!(digit, b'1'..=b'9'));
    let time = text.find(':').map_or("", |colon| text.get(colon.saturating_sub(2)..).unwrap_or_default());
    let has_offset = || time.split_once(['+', '-']).is_some_and(|(_, offset)| is_nonzero(offset));
    let exceeds = |scale: u8| has_more_digits(plain_digits(text).as_deref().unwrap_or(text), scale.into());
    match ty {
        Type::Decimal(_, scale) => exceeds(*scale),
        Type::HugeInt | Type::UHugeInt => exceeds(0),
        _ if ty.is_integer() => exceeds(0),
        Type::Double => is_too_long_for_double(text),
        Type::Float => {
            let kept = text
                .parse::<f32>()
                .ok()
                .filter(|float| float.is_finite())
                .map(|float| (float.to_string().parse().ok(), f64::from(float)));
            kept.zip(text.parse::<f64>().ok())
                .is_some_and(|((spelled, exact), meant)| spelled != Some(meant) && exact != meant)
        }
        Type::Date => is_nonzero(time),
        Type::TimestampTz | Type::TimeTz => has_more_digits(time, 6),
        Type::Timestamp | Type::Time => has_more_digits(time, 6) || has_offset(),
        Type::TimestampS => has_more_digits(time, 0) || has_offset(),
        Type::TimestampMs => has_more_digits(time, 3) || has_offset(),
        Type::TimestampNs => has_more_digits(time, 9) || has_offset(),
        _ => false,
    }
}
