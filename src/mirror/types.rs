//! Postgres's types as the lake's, and Postgres's text as their values.

use super::describe::Attribute;
use crate::coerce::{BadValue, Caster, Coerced};
use crate::data::{Column, Type, list_array};
use arrow::array::{Array, BooleanArray, LargeBinaryArray, LargeStringArray};
use arrow::buffer::OffsetBuffer;
use postgres_types::Type as Postgres;
use std::borrow::Cow;

/// One that holds every value as it is, or else text.
pub fn lake_type(column: &Attribute) -> Type {
    let ty = match Postgres::from_oid(column.type_id).unwrap_or(Postgres::TEXT) {
        Postgres::BOOL => Type::Boolean,
        Postgres::INT2 => Type::SmallInt,
        Postgres::INT4 => Type::Integer,
        Postgres::INT8 => Type::BigInt,
        Postgres::FLOAT4 => Type::Float,
        Postgres::FLOAT8 => Type::Double,
        Postgres::NUMERIC => match ((column.modifier - 4) >> 16, (column.modifier - 4) & 0xFFFF) {
            (width @ 1..=38, scale) if scale <= width => Type::Decimal(width as u8, scale as u8),
            _ => Type::Varchar,
        },
        Postgres::BYTEA => Type::Blob,
        Postgres::UUID => Type::Uuid,
        Postgres::DATE => Type::Date,
        Postgres::TIME => Type::Time,
        Postgres::TIMESTAMP => Type::Timestamp,
        Postgres::TIMESTAMPTZ => Type::TimestampTz,
        Postgres::JSON | Postgres::JSONB => Type::Json,
        _ => Type::Varchar,
    };
    match column.dimensions {
        0 => ty,
        1 => Type::list(ty),
        _ => Type::Varchar,
    }
}

/// Whether DuckLake can alter the one to the other.
pub fn widens(old: &Type, new: &Type) -> bool {
    match (old, new) {
        (Type::SmallInt, Type::Integer | Type::BigInt)
        | (Type::Integer, Type::BigInt)
        | (Type::Float, Type::Double) => true,
        (Type::Decimal(width, scale), Type::Decimal(wider, finer)) => scale <= finer && width - scale <= wider - finer,
        _ => old == new,
    }
}

/// Whether each value of the one has the same text in the other.
pub fn spells_alike(old: &Type, new: &Type) -> bool {
    old == new
        || matches!((old, new), (Type::Decimal(width, old), Type::Decimal(wider, new)) if old == new && width <= wider)
}

/// Whether DuckLake, given this text as a new column's default, reads in the old rows what Postgres does.
pub fn can_be_default(text: &str, ty: &Type) -> bool {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" .:_+-".contains(&byte));
    let is_word = ["null", "nan"].iter().any(|word| text.eq_ignore_ascii_case(word)) || text.ends_with(" BC");
    is_plain && !is_word && !ty.is_nested() && !matches!(ty, Type::Blob | Type::Json | Type::Float)
}

/// `caster` is in UTC.
pub fn decode(caster: &Caster, texts: &LargeStringArray, ty: &Type) -> Coerced<Column> {
    let given = match ty {
        Type::Boolean if texts.iter().flatten().all(|text| matches!(text, "t" | "f")) => {
            Column::new(Type::Boolean, texts.iter().map(|text| text.map(|text| text == "t")).collect::<BooleanArray>())
        }
        Type::Blob => Column::new(Type::Blob, LargeBinaryArray::from_iter(each(texts, bytes, "it is no bytea")?)),
        Type::Date | Type::Timestamp | Type::TimestampTz => {
            Column::new(Type::Varchar, texts.iter().map(|text| text.map(moment)).collect::<LargeStringArray>())
        }
        Type::List(element) => {
            let lists = each(texts, elements, "a list holds only an array of one dimension that counts from 1")?;
            let offsets = OffsetBuffer::from_lengths(lists.iter().map(|list| list.as_ref().map_or(0, Vec::len)));
            let items: LargeStringArray = lists.into_iter().flatten().flatten().collect();
            let items = decode(caster, &items, element).map_err(|bad| bad.in_list(&offsets))?;
            Column { ty: ty.clone(), values: list_array(offsets, items.values, texts.nulls().cloned())? }
        }
        _ => Column::new(Type::Varchar, texts.clone()),
    };
    caster.cast(&given, ty)
}

fn each<T>(texts: &LargeStringArray, read: fn(&str) -> Option<T>, fault: &str) -> Coerced<Vec<Option<T>>> {
    let one = |(row, text): (usize, Option<&str>)| {
        text.map(|text| read(text).ok_or_else(|| BadValue::new(row, fault))).transpose()
    };
    texts.iter().enumerate().map(one).collect()
}

fn bytes(text: &str) -> Option<Vec<u8>> {
    let digits = text.strip_prefix("\\x")?;
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok()).collect()
}

/// Without its offset, which is zero, and with the era where DuckDB has it.
fn moment(text: &str) -> Cow<'_, str> {
    let Some(early) = text.strip_suffix(" BC") else { return text.strip_suffix("+00").unwrap_or(text).into() };
    let (date, time) = early.split_once(' ').unwrap_or((early, ""));
    format!("{date} (BC) {}", time.trim_end_matches("+00")).trim_end().to_owned().into()
}

/// Those of an array's text. `None` unless it has one dimension, which counts from 1.
pub fn elements(text: &str) -> Option<Vec<Option<String>>> {
    let inner = text.strip_prefix('{')?.strip_suffix('}').filter(|inner| !inner.starts_with('{'))?;
    let (mut letters, mut items) = (inner.chars().peekable(), Vec::new());
    while letters.peek().is_some() {
        let (is_quoted, mut item) = (letters.next_if_eq(&'"').is_some(), String::new());
        while let Some(letter) = letters.next_if(|letter| *letter != if is_quoted { '"' } else { ',' }) {
            item.push(if letter == '\\' { letters.next()? } else { letter });
        }
        letters.nth(is_quoted.into());
        items.push((is_quoted || item != "NULL").then_some(item));
    }
    Some(items)
}
