//! The casts that need no query, which would double the cost of a small write. Each gives just what DuckDB gives, and
//! leaves to DuckDB whatever is in doubt, every error included.

use crate::data::{Column, Type};
use arrow::array::*;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{Decimal128Type, DecimalType, Float64Type};
use chrono::{NaiveDate, NaiveDateTime, Timelike};
use std::sync::Arc;

pub fn cast(column: &Column, to: &Type) -> Option<ArrayRef> {
    let values = &column.values;
    let is_same_in_arrow = match (&column.ty, to) {
        (Type::Varchar, _) => return parse(values.as_string(), to),
        (from, Type::Double | Type::Decimal(..) | Type::HugeInt) if from.is_integer() => true,
        (from, to) if from.is_integer() => to.is_integer() || *to == Type::Float,
        (Type::Float, Type::Double) | (Type::Decimal(..=15, _), Type::Double) | (Type::Json, Type::Varchar) => true,
        (Type::Decimal(_, from), Type::Decimal(_, to)) => from <= to,
        (Type::Double, Type::Float) => {
            values.as_primitive::<Float64Type>().values().iter().all(|number| number.abs() <= f32::MAX.into())
        }
        _ => false,
    };
    is_same_in_arrow.then(|| checked(values, to))?
}

fn checked(values: &dyn Array, to: &Type) -> Option<ArrayRef> {
    cast_with_options(values, &to.arrow(), &CastOptions { safe: false, ..CastOptions::default() }).ok()
}

fn parse(texts: &LargeStringArray, to: &Type) -> Option<ArrayRef> {
    fn all<T, A: FromIterator<Option<T>>>(texts: &LargeStringArray, one: impl Fn(&str) -> Option<T>) -> Option<A> {
        texts.iter().map(|text| text.map_or(Some(None), |text| one(text).map(Some))).collect()
    }
    Some(match to {
        Type::Boolean => Arc::new(all::<_, BooleanArray>(texts, |text| text.parse::<bool>().ok())?),
        _ if to.is_integer() => checked(&all::<_, Int64Array>(texts, |text| text.parse::<i64>().ok())?, to)?,
        Type::Double => Arc::new(all::<_, Float64Array>(texts, |text| {
            text.parse::<f64>().ok().filter(|number| number.is_finite())
        })?),
        Type::Decimal(width, scale) => {
            Arc::new(all::<_, Decimal128Array>(texts, |text| decimal(text, *width, *scale))?.with_data_type(to.arrow()))
        }
        Type::Date => Arc::new(all::<_, Date32Array>(texts, date)?),
        Type::Timestamp => Arc::new(all::<_, TimestampMicrosecondArray>(texts, timestamp)?),
        Type::TimestampTz => Arc::new(all::<_, TimestampMicrosecondArray>(texts, |text| {
            timestamp(text.strip_suffix('Z').or(text.strip_suffix("+00:00"))?)
        })?),
        _ => return None,
    })
}

fn decimal(text: &str, width: u8, scale: u8) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let padding = u32::from(scale).checked_sub(fraction.len().try_into().ok()?)?;
    let digits = format!("{whole}{fraction}").parse::<i128>().ok()?.checked_mul(10i128.checked_pow(padding)?)?;
    let is_plain = whole.ends_with(|last: char| last.is_ascii_digit());
    (is_plain && Decimal128Type::is_valid_decimal_precision(digits, width)).then_some(digits)
}

/// Whether `text` begins as `pattern` does, with any digit for a `0`, and a year in which all calendars agree.
fn is_shaped(text: &str, pattern: &str) -> bool {
    let fits = |(letter, wanted): (u8, u8)| if wanted == b'0' { letter.is_ascii_digit() } else { letter == wanted };
    text.len() >= pattern.len() && text.bytes().zip(pattern.bytes()).all(fits) && text >= "1600"
}

fn date(text: &str) -> Option<i32> {
    let date = text.parse::<NaiveDate>().ok().filter(|_| text.len() == 10 && is_shaped(text, "0000-00-00"))?;
    Some(arrow::datatypes::Date32Type::from_naive_date(date))
}

fn timestamp(text: &str) -> Option<i64> {
    let text = text.replacen(' ', "T", 1);
    let is_plain = text.len() <= 26 && is_shaped(&text, "0000-00-00T00:00:00") && !text.ends_with(char::is_whitespace);
    let time = text.parse::<NaiveDateTime>().ok().filter(|time| is_plain && time.nanosecond() < 1_000_000_000)?;
    Some(time.and_utc().timestamp_micros())
}
