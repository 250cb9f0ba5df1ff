//! The casts that need no query, which would double the cost of a small write. Each gives just what DuckDB gives, and
//! leaves to DuckDB whatever is in doubt, every error included.

use crate::data::{Column, Type};
use arrow::array::*;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{Decimal128Type, DecimalType, Float32Type, Float64Type, TimestampMicrosecondType};
use chrono::{NaiveDate, NaiveDateTime, Timelike};
use std::ops::Range;
use std::sync::Arc;

/// The times that all calendars and zones can hold, as microseconds: from 1600 to 9999.
const PLAIN_TIMES: Range<i64> = -11_676_096_000_000_000..253_402_300_800_000_000;

pub fn cast(column: &Column, to: &Type, time_zone: Option<&str>) -> Option<ArrayRef> {
    let values = &column.values;
    let is_utc = matches!(time_zone, Some("UTC" | "Etc/UTC"));
    let is_same_in_arrow = match (&column.ty, to) {
        (Type::Varchar, _) => return parse(values.as_string::<i64>().iter(), to, is_utc),
        (Type::Double, Type::Decimal(width @ ..=18, scale)) => return round(values.as_primitive(), *width, *scale),
        (Type::Decimal(..=7, scale), Type::Float) => {
            let divisor = 10i32.pow((*scale).into()) as f32;
            let digits = values.as_primitive::<Decimal128Type>();
            return Some(Arc::new(digits.unary::<_, Float32Type>(|digits| digits as f32 / divisor)));
        }
        (Type::Timestamp, Type::TimestampTz) | (Type::TimestampTz, Type::Timestamp) => {
            let mut times = values.as_primitive::<TimestampMicrosecondType>().iter().flatten();
            is_utc && times.all(|time| PLAIN_TIMES.contains(&time))
        }
        (from, Type::Varchar) if from.is_integer() => true,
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

fn round(numbers: &Float64Array, width: u8, scale: u8) -> Option<ArrayRef> {
    let [limit, factor] = [width, scale].map(|digits| 10i64.pow(digits.into()) as f64);
    let digits = |number: f64| Some((number * factor).round()).filter(|digits| digits.abs() < limit);
    let rounded =
        numbers.try_unary::<_, Decimal128Type, _>(|number| digits(number).map(|digits| digits as i128).ok_or(()));
    Some(Arc::new(rounded.ok()?.with_data_type(Type::Decimal(width, scale).arrow())))
}

/// `None` unless every text is plain.
pub fn parse<'a>(texts: impl ExactSizeIterator<Item = Option<&'a str>>, to: &Type, is_utc: bool) -> Option<ArrayRef> {
    fn all<'a, T, A: From<Vec<Option<T>>>>(
        texts: impl ExactSizeIterator<Item = Option<&'a str>>,
        one: impl Fn(&'a str) -> Option<T>,
    ) -> Option<A> {
        let mut values = Vec::with_capacity(texts.len());
        for text in texts {
            values.push(text.map_or(Some(None), |text| one(text).map(Some))?);
        }
        Some(values.into())
    }
    Some(match to {
        Type::Boolean => Arc::new(all::<_, BooleanArray>(texts, |text| text.parse::<bool>().ok())?),
        _ if to.is_integer() => checked(&all::<_, Int64Array>(texts, |text| text.parse::<i64>().ok())?, to)?,
        Type::Double => Arc::new(all::<_, Float64Array>(texts, |text| {
            text.parse::<f64>().ok().filter(|number| number.is_finite())
        })?),
        Type::Float => Arc::new(all::<_, Float32Array>(texts, |text| {
            text.parse::<f32>().ok().filter(|number| number.is_finite())
        })?),
        // Building the value checks more than skipping over it does.
        Type::Json => Arc::new(all::<_, LargeStringArray>(texts, |text| {
            serde_json::from_str::<serde_json::Value>(text).is_ok().then_some(text)
        })?),
        Type::Uuid => {
            let bits = all::<_, Vec<_>>(texts, uuid)?.into_iter();
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(bits, 16).ok()?)
        }
        Type::Decimal(width, scale) => {
            Arc::new(all::<_, Decimal128Array>(texts, |text| decimal(text, *width, *scale))?.with_data_type(to.arrow()))
        }
        Type::Date => Arc::new(all::<_, Date32Array>(texts, date)?),
        Type::Timestamp => Arc::new(all::<_, TimestampMicrosecondArray>(texts, |text| {
            timestamp(text.strip_suffix('Z').unwrap_or(text))
        })?),
        Type::TimestampTz => Arc::new(all::<_, TimestampMicrosecondArray>(texts, |text| {
            let (time, offset) = split_offset(text).or(is_utc.then_some((text, 0)))?;
            Some(timestamp(time)? - offset)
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

/// DuckDB flips the top bit, so that UUIDs sort as signed numbers.
fn uuid(text: &str) -> Option<[u8; 16]> {
    let id = uuid::Uuid::try_parse(text).ok().filter(|_| text.len() == 36)?;
    Some((id.as_u128() ^ 1 << 127).to_le_bytes())
}

/// A time's text without its `Z` or `+01:00`, and that offset in microseconds.
fn split_offset(text: &str) -> Option<(&str, i64)> {
    if let Some(time) = text.strip_suffix('Z') {
        return Some((time, 0));
    }
    let (time, offset) = text.split_at_checked(text.len().checked_sub(6)?)?;
    let [b'+' | b'-', b'0'..=b'1', b'0'..=b'9', b':', b'0'..=b'5', b'0'..=b'9'] = offset.as_bytes() else {
        return None;
    };
    Some((time, i64::from(offset.parse::<chrono::FixedOffset>().ok()?.local_minus_utc()) * 1_000_000))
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
