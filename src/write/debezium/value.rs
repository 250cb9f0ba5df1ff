//! One of Debezium's values, as the JSON that lakefront reads for its column.

use super::event::member;
use super::json::{self, Json};
use super::schema::{Encoding, MICROS};
use super::time;
use crate::data::Type;
use crate::error::{Error, Result, bail, error};
use base64::prelude::{BASE64_STANDARD, Engine};
use num_bigint::{BigInt, BigUint};
use serde_json::value::RawValue;
use std::borrow::Cow;

/// Postgres's longest number fits. The time to write one out grows with the square of its length.
const MAX_NUMBER_BYTES: usize = 64 << 10;
const SEND_SCHEMA: &str = "Send the events with their schema (schemas.enable=true in the JSON converter)";

/// `encoding` is `None` without a schema, and `column` if the table has no such column.
pub fn decode<'a>(value: Json<'a>, encoding: Option<&Encoding>, column: Option<&Type>) -> Result<Cow<'a, str>> {
    match (encoding, column) {
        _ if value == "null" => Ok(value.into()),
        (Some(encoding), Some(ty)) => convert(value, encoding, ty),
        (Some(encoding), None) => convert(value, encoding, &encoding.ty()),
        (None, Some(Type::List(item))) if value.starts_with('[') => array(value, None, Some(item)),
        (None, Some(Type::Struct(types))) if value.starts_with('{') => fields(value, &[], types),
        (None, _) => {
            let ty = column.unwrap_or(&Type::Varchar);
            convert(value, &guess(value, ty)?, ty)
        }
    }
}

pub fn object(members: &[(&str, Cow<str>)]) -> String {
    let members: Vec<_> = members.iter().map(|(name, value)| quoted(name) + ":" + value).collect();
    format!("{{{}}}", members.join(","))
}

/// The encoding of a value without a schema, if only one can be meant for such a column.
fn guess(value: Json, ty: &Type) -> Result<Encoding> {
    let (is_string, text) = (value.starts_with('"'), value.trim_matches('"'));
    let is_timestamp =
        matches!(ty, Type::Timestamp | Type::TimestampS | Type::TimestampMs | Type::TimestampNs | Type::TimestampTz);
    Ok(match ty {
        _ if value.starts_with('{') && variable_decimal(value).is_some() => Encoding::VariableDecimal,
        _ if !is_string && (is_timestamp || *ty == Type::Time) => bail!(
            Invalid,
            "{value:.60} may count milliseconds, microseconds or nanoseconds. {SEND_SCHEMA}, or set \
             time.precision.mode=isostring"
        ),
        _ if is_string && ty.is_number() && text != "Infinity" && BASE64_STANDARD.decode(text).is_ok() => bail!(
            Invalid,
            "{value:.60} may be a decimal in base64, whose scale is not given. {SEND_SCHEMA}, or have decimals sent \
             as numbers (decimal.format=numeric in that converter)"
        ),
        Type::Blob if !text.is_empty() && text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f')) => {
            bail!(Invalid, "{value:.60} may be base64 or hex. {SEND_SCHEMA}, and with binary.handling.mode=bytes")
        }
        _ if is_timestamp => Encoding::Timestamp(MICROS),
        Type::Blob => Encoding::Bytes,
        Type::Date => Encoding::Date,
        Type::Time => Encoding::Time(MICROS),
        Type::TimeTz => Encoding::ZonedTime,
        Type::Interval => Encoding::Interval,
        _ if is_string && (*ty == Type::Json || ty.is_nested()) => Encoding::Json,
        _ => Encoding::Plain(Type::Varchar),
    })
}

fn convert<'a>(value: Json<'a>, encoding: &Encoding, ty: &Type) -> Result<Cow<'a, str>> {
    let unread = |what: &str| -> Error { error!(Invalid, "{value:.60} is not {what} as Debezium writes it") };
    let text = || json::text(value);
    let bytes = || BASE64_STANDARD.decode(text()?.as_bytes()).map_err(|_| unread("base64"));
    let text = match (encoding, ty) {
        (Encoding::Plain(_), Type::Blob) => {
            bail!(Invalid, "the schema does not say how these bytes are encoded: set binary.handling.mode=bytes")
        }
        (Encoding::Plain(_), Type::Float | Type::Double) if value == "\"POSITIVE_INFINITY\"" => "inf".into(),
        (Encoding::Plain(_), Type::Float | Type::Double) if value == "\"NEGATIVE_INFINITY\"" => "-inf".into(),
        (Encoding::Plain(_), _) | (Encoding::Json, Type::Varchar) => return Ok(value.into()),
        (Encoding::Decimal { .. }, _) if !value.starts_with('"') => text()?.into(),
        (Encoding::Interval, _) if ty.is_number() => return Ok(value.into()),
        (Encoding::Json, _) => {
            return Ok(serde_json::from_str::<&RawValue>(&text()?)
                .map_err(|_| unread("JSON"))?
                .get()
                .to_owned()
                .into());
        }
        (Encoding::Array(item), Type::List(ty)) => return array(value, Some(item), Some(ty)),
        (Encoding::Array(item), _) => return array(value, Some(item), None),
        (Encoding::Struct(encodings), Type::Struct(types)) => return fields(value, encodings, types),
        (Encoding::Struct(_), _) => return Ok(value.into()),
        (Encoding::Bytes, _) => blob(&bytes()?),
        (Encoding::Bits { length }, _) => bits(&bytes()?, *length, ty).ok_or_else(|| unread("a string of bits"))?,
        (Encoding::Decimal { scale, .. }, _) => decimal(&bytes()?, *scale).ok_or_else(|| unread("a decimal"))?,
        (Encoding::VariableDecimal, _) => variable_decimal(value).ok_or_else(|| unread("a decimal"))?,
        (Encoding::Date, _) => time::date(&text()?).ok_or_else(|| unread("a date"))?,
        (Encoding::Time(per_second), _) => time::time(&text()?, *per_second),
        (Encoding::ZonedTime, _) => text()?.replace('Z', "+00"),
        (Encoding::Timestamp(per_second), _) => {
            let time = time::timestamp(&text()?, *per_second).ok_or_else(|| unread("a timestamp"))?;
            if *ty == Type::TimestampTz { time } else { time.trim_end_matches('Z').into() }
        }
        (Encoding::ZonedTimestamp, _) => time::timestamp(&text()?, MICROS).ok_or_else(|| unread("a timestamp"))?,
        (Encoding::Interval, _) => time::interval(&text()?).ok_or_else(|| unread("an interval"))?,
    };
    if matches!(ty, Type::Time | Type::Timestamp | Type::TimestampTz) && time::has_nanos(&text) {
        bail!(Invalid, "a {ty} would drop the nanoseconds of {text:.60}: make the column a TIMESTAMP_NS or a VARCHAR");
    }
    // As a number, it can make its column evolve.
    let is_number = matches!(ty, Type::Decimal(..)) && text.parse::<serde_json::Number>().is_ok();
    Ok(if is_number { text } else { quoted(&text) }.into())
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn array(value: Json, encoding: Option<&Encoding>, ty: Option<&Type>) -> Result<Cow<'static, str>> {
    let items = json::items(value)?.into_iter().map(|item| decode(item, encoding, ty));
    Ok(format!("[{}]", items.collect::<Result<Vec<_>>>()?.join(",")).into())
}

fn fields(value: Json, encodings: &[(String, Encoding)], types: &[(String, Type)]) -> Result<Cow<'static, str>> {
    fn named<'a, T>(items: &'a [(String, T)], name: &str) -> Option<&'a T> {
        items.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, item)| item)
    }
    let members = json::members(value)?;
    let fields =
        members.iter().map(|(name, value)| Ok((&**name, decode(value, named(encodings, name), named(types, name))?)));
    Ok(object(&fields.collect::<Result<Vec<_>>>()?).into())
}

/// As DuckDB writes a `BLOB`.
fn blob(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for &byte in bytes {
        let digit = |half: u8| char::from(b"0123456789ABCDEF"[usize::from(half)]);
        match byte {
            b' '..=b'~' if byte != b'\\' => text.push(byte.into()),
            _ => text.extend(['\\', 'x', digit(byte >> 4), digit(byte & 15)]),
        }
    }
    text
}

/// Debezium drops leading zeros, and gives a column that has no limit the greatest length.
fn bits(bytes: &[u8], length: usize, ty: &Type) -> Option<String> {
    let number = BigUint::from_bytes_le(bytes);
    if ty.is_number() {
        return (bytes.len() <= MAX_NUMBER_BYTES).then(|| number.to_string());
    }
    let width = if length == i32::MAX as usize { 0 } else { usize::from(u16::try_from(length).ok()?) };
    Some(format!("{number:0width$b}"))
}

fn variable_decimal(value: Json) -> Option<String> {
    let members = json::members(value).ok().filter(|members| members.len() == 2)?;
    let bytes = BASE64_STANDARD.decode(json::text(member(&members, "value")?).ok()?.as_bytes()).ok()?;
    decimal(&bytes, member(&members, "scale")?.parse().ok()?)
}

/// `bytes` are the digits as one integer, in two's complement.
fn decimal(bytes: &[u8], scale: i32) -> Option<String> {
    let number =
        (1..=MAX_NUMBER_BYTES).contains(&bytes.len()).then(|| BigInt::from_signed_bytes_be(bytes))?.to_string();
    let (sign, digits) = number.split_at(usize::from(number.starts_with('-')));
    Some(match usize::try_from(scale) {
        Ok(0) => number,
        Ok(scale) if scale <= digits.len() + 100 => {
            let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
            format!("{sign}{whole:0>1}.{}{fraction}", "0".repeat(scale - fraction.len()))
        }
        _ => format!("{number}e{}", -i64::from(scale)),
    })
}
