//! Values that DuckDB holds, and that the lake would alter or choke on.

use super::{BadValue, Caster, Coerced, check_text};
use crate::data::{Column, Interval, Type};
use crate::disk::NAME_BYTES;
use crate::error::{Result, bail};
use crate::time::DAY_MICROS;
use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Int64Type, UInt64Type};
use arrow::row::{RowConverter, SortField};
use std::collections::HashSet;
use std::ops::RangeInclusive;

/// How much of a text can end up in a file's statistics.
const STATISTICS_BYTES: usize = 256;
/// The longest that a number, a time or an interval gets in a URL.
const PLAIN_VALUE_BYTES: usize = 120;
/// A deeper type would not fit into a layout that can be read back.
const MAX_DEPTH: usize = 32;

/// The low 24 bits of a `TIMETZ` in UTC.
const UTC_OFFSET: u64 = 16 * 3600 - 1;
/// DuckDB can hold earlier times, and cannot write them as text.
const FIRST_MICROS: i64 = i64::MIN / DAY_MICROS * DAY_MICROS;
const FIRST_NANOS: i64 = i64::MIN / (DAY_MICROS * 1000) * (DAY_MICROS * 1000);

/// Refuses a type that keeps DuckLake from writing any file of its table, even if it holds only NULL.
pub fn check_type(ty: &Type) -> Result<()> {
    fn check(ty: &Type, depth: usize) -> Result<()> {
        match ty {
            _ if depth > MAX_DEPTH => bail!(Invalid, "its type is nested more than {MAX_DEPTH} deep: use JSON"),
            Type::TimeNs => bail!(Invalid, "DuckLake cannot write TIME_NS to Parquet: use TIME, or a BIGINT"),
            Type::Opaque(name) if depth > 0 => {
                bail!(Invalid, "DuckLake cannot write a {name} inside another type to Parquet: use JSON")
            }
            Type::List(element) => check(element, depth + 1),
            Type::Map(key, value) => check(key, depth + 1).and(check(value, depth + 1)),
            Type::Struct(fields) => fields.iter().try_for_each(|(_, ty)| check(ty, depth + 1)),
            _ => Ok(()),
        }
    }
    check(ty, 0)
}

pub fn check_faithful(column: &Column) -> Coerced<()> {
    let values = &column.values;
    let refuse = |is_unfit: &dyn Fn(usize) -> bool, reason: &str| {
        let row = (0..values.len()).find(|row| values.is_valid(*row) && is_unfit(*row));
        row.map_or(Ok(()), |row| Err(BadValue::new(row, reason)))
    };
    let times = |finite: RangeInclusive<i64>, has_infinity: bool| {
        let ticks = arrow::compute::cast(values, &DataType::Int64)?;
        let ticks = ticks.as_primitive::<Int64Type>().values();
        refuse(
            &|row| !(finite.contains(&ticks[row]) || has_infinity && ticks[row].checked_abs() == Some(i64::MAX)),
            "DuckLake cannot keep a time so far off in a column of this type: write NULL, or a nearer one",
        )
    };
    let too_wide = "DuckLake stores a 128-bit integer as a DOUBLE, which alters one beyond 2^53: use DECIMAL(38,0)";
    match &column.ty {
        Type::HugeInt => {
            refuse(&|row| values.as_primitive::<Decimal128Type>().value(row).unsigned_abs() > 1 << 53, too_wide)
        }
        Type::UHugeInt => refuse(&|row| column.bits(row) > 1 << 53, too_wide),
        Type::Interval => refuse(
            &|row| {
                let Interval { months, days, micros } = Interval::from_bits(column.bits(row));
                months < 0 || days < 0 || micros % 1000 != 0 || u32::try_from(micros / 1000).is_err()
            },
            "Parquet holds only intervals without a negative part, in whole milliseconds, with less than 1193 hours: \
             store a number instead",
        ),
        Type::TimeTz => refuse(
            &|row| {
                let bits = values.as_primitive::<UInt64Type>().value(row);
                bits & 0xFF_FFFF != UTC_OFFSET || bits >> 24 >= DAY_MICROS as u64
            },
            "Parquet drops the offset of a TIMETZ: give the time in UTC, and before 24:00",
        ),
        Type::TimestampS => times(FIRST_MICROS / 1_000_000..=i64::MAX / 1_000_000, false),
        Type::TimestampMs => times(FIRST_MICROS / 1000..=i64::MAX / 1000, true),
        Type::Timestamp => times(FIRST_MICROS..=i64::MAX, true),
        Type::TimestampTz => times(FIRST_MICROS..=-FIRST_MICROS, true),
        Type::TimestampNs => times(FIRST_NANOS..=i64::MAX, true),
        Type::Varchar | Type::Json => each_text(column, check_bounds),
        Type::Struct(_) => {
            column.fields().iter().try_for_each(|(name, field)| check_faithful(field).map_err(|bad| bad.in_field(name)))
        }
        _ => {
            let Some((offsets, elements)) = column.elements() else { return Ok(()) };
            if let (Type::Map(..), Some((_, keys))) = (&column.ty, elements.fields().first()) {
                let converter = RowConverter::new(vec![SortField::new(keys.ty.arrow())])?;
                let rows = converter.convert_columns(std::slice::from_ref(&keys.values))?;
                let is_unfit = |row: usize| {
                    let mut seen = HashSet::new();
                    (offsets[row] as usize..offsets[row + 1] as usize)
                        .any(|at| keys.values.is_null(at) || !seen.insert(rows.row(at)))
                };
                refuse(&is_unfit, "a map's keys must differ, and none may be NULL")?;
            }
            check_faithful(&elements).map_err(|bad| bad.in_list(&offsets))
        }
    }
}

/// Checks what a text leaves in a file's statistics. A long one is cut, and as an upper bound has its last ASCII byte
/// raised by one, which turns `|` into the `}` that ends a placeholder.
fn check_bounds(text: &[u8]) -> Coerced<()> {
    let start = &text[..text.len().min(STATISTICS_BYTES)];
    check_text(start)?;
    match start.iter().rposition(|byte| *byte < 0x7F) {
        Some(last) if start[last] == b'|' && start.len() < text.len() => check_text(&[&start[..last], b"}"].concat()),
        _ => Ok(()),
    }
}

/// The values of a column that partitions its table become the names of folders, and text in the catalog.
pub fn check_partition(caster: &Caster, name: &str, column: &Column) -> Coerced<()> {
    let in_url = |text: &[u8]| -> usize {
        text.iter().map(|byte| if byte.is_ascii_alphanumeric() || b"_-~.".contains(byte) { 1 } else { 3 }).sum()
    };
    let room = NAME_BYTES.saturating_sub(in_url(name.as_bytes()) + 1);
    let is_plain = !column.ty.is_nested() && !matches!(column.ty.arrow(), DataType::LargeUtf8 | DataType::LargeBinary);
    if is_plain && room >= PLAIN_VALUE_BYTES {
        return Ok(());
    }
    // The catalog takes the raw bytes for text.
    let blobs = column.values.as_binary_opt::<i64>();
    let is_binary = |bytes: &[u8]| column.ty != Type::Blob || bytes.contains(&0) || str::from_utf8(bytes).is_err();
    if let Some(row) = blobs.and_then(|blobs| blobs.iter().position(|bytes| bytes.is_some_and(is_binary))) {
        return Err(BadValue::new(
            row,
            "the table is partitioned by it, which works only for text: partition by bucket",
        ));
    }
    each_text(&caster.cast(column, &Type::Varchar)?, |text| {
        if in_url(text) > room || room == 0 || text.contains(&0) {
            let reason = format!(
                "the table is partitioned by it, so its value names a folder: it cannot hold NUL, or take more than \
                 {room} bytes when URL-encoded. Shorten it, or partition by bucket"
            );
            return Err(BadValue::new(0, reason));
        }
        check_text(text)
    })
}

fn each_text(column: &Column, check: impl Fn(&[u8]) -> Coerced<()>) -> Coerced<()> {
    let mut texts = column.values.as_string::<i64>().iter().enumerate();
    texts.try_for_each(|(row, text)| check(text.unwrap_or_default().as_bytes()).map_err(|bad| BadValue { row, ..bad }))
}
