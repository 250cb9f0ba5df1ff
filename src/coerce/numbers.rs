//! Numbers that DuckDB would misread, or that the lake would not keep as they are.

use crate::data::{Column, Type, list_array, struct_array};
use crate::error::Result;
use arrow::array::{Array, ArrayRef, AsArray, LargeStringArray};
use arrow::datatypes::{Float32Type, Float64Type};
use std::borrow::Cow;
use std::sync::Arc;

/// More digits than any exact type has, on either side of the point.
const MOST_DIGITS: i64 = 40;

pub(super) fn is_exact(ty: &Type) -> bool {
    ty.is_integer() || matches!(ty, Type::Decimal(..) | Type::HugeInt | Type::UHugeInt)
}

/// Spells out the exponents in texts that are to become exact numbers. DuckDB rounds those by the wrong digit, so that
/// `7e-05` becomes 0.01.
pub(super) fn without_exponents(texts: &Column) -> Option<Column> {
    let texts = texts.values.as_string_opt::<i64>()?;
    let plain = |text| plain_digits(text).map_or(Cow::Borrowed(text), Cow::Owned);
    let has_any = texts.iter().flatten().any(|text| plain_digits(text).is_some());
    has_any.then(|| Column::new(Type::Varchar, texts.iter().map(|text| text.map(plain)).collect::<LargeStringArray>()))
}

/// `None` if the text is no number with an exponent.
pub(super) fn plain_digits(text: &str) -> Option<String> {
    let (number, exponent) = text.trim_ascii().split_once(['e', 'E'])?;
    let unsigned = number.strip_prefix(['-', '+']).unwrap_or(number).replace('_', "");
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((&unsigned, ""));
    let (digits, sign) = (format!("{whole}{fraction}"), if number.starts_with('-') { "-" } else { "" });
    if digits.is_empty() || !digits.bytes().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let significant = digits.trim_start_matches('0');
    // How many of the significant digits stand before the point. A number that is cut here is too large, or is zero.
    let point =
        exponent.replace('_', "").parse::<i64>().ok()?.saturating_add(significant.len() as i64 - fraction.len() as i64);
    let zeros = |count: i64| "0".repeat(count.min(MOST_DIGITS) as usize);
    Some(match significant.split_at_checked(point.max(0) as usize) {
        _ if significant.is_empty() => "0".into(),
        Some(("", fraction)) => format!("{sign}0.{}{fraction}", zeros(point.saturating_neg())),
        Some((whole, fraction)) if !fraction.is_empty() => format!("{sign}{whole}.{fraction}"),
        _ => format!("{sign}{significant}{}", zeros(point - significant.len() as i64)),
    })
}

/// Gives every zero and every NaN the same bits. Parquet's dictionary takes `-0.0` for `0.0`, and keeps whichever comes
/// first in a file, so any flush or merge could change their signs.
pub fn with_plain_zeros(column: Column) -> Result<Column> {
    let (values, nulls) = (&column.values, column.values.nulls().cloned());
    let values: ArrayRef = match (&column.ty, column.elements()) {
        (ty, _) if !has_floats(ty) => return Ok(column),
        (Type::Float, _) => {
            let plain = |number: f32| if number.is_nan() { f32::NAN } else { number + 0.0 };
            Arc::new(values.as_primitive::<Float32Type>().unary::<_, Float32Type>(plain))
        }
        (Type::Double, _) => {
            let plain = |number: f64| if number.is_nan() { f64::NAN } else { number + 0.0 };
            Arc::new(values.as_primitive::<Float64Type>().unary::<_, Float64Type>(plain))
        }
        (_, Some((offsets, elements))) => list_array(offsets, with_plain_zeros(elements)?.values, nulls)?,
        _ => {
            let fields = column.fields().into_iter().map(|(_, field)| Ok(with_plain_zeros(field)?.values));
            struct_array(fields.collect::<Result<_>>()?, nulls)?
        }
    };
    Ok(Column { values, ..column })
}

fn has_floats(ty: &Type) -> bool {
    match ty {
        Type::List(element) => has_floats(element),
        Type::Map(key, value) => has_floats(key) || has_floats(value),
        Type::Struct(fields) => fields.iter().any(|(_, ty)| has_floats(ty)),
        ty => matches!(ty, Type::Float | Type::Double),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn spelling_an_exponent_out_keeps_the_number(text in "-?[0-9]{1,6}(\\.[0-9]{1,6})?[eE][-+]?[0-2]?[0-9]") {
            let plain = plain_digits(&text).unwrap();
            assert!(!plain.contains(['e', 'E']));
            assert_eq!(plain.parse::<f64>().unwrap(), text.parse::<f64>().unwrap());
        }
    }

    #[test]
    fn other_texts_are_left_alone() {
        for text in ["1.5", "e5", "1e", "0x1e5", "true", "1e2e3", "--1e2"] {
            assert_eq!(plain_digits(text), None, "{text}");
        }
    }
}
