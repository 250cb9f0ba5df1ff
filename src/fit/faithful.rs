//! Values that DuckDB holds, and that the lake would alter or choke on.

use super::{Fit, Misfit};
use crate::data::{Column, Interval, Type};
use arrow::array::{Array, AsArray};
use arrow::datatypes::{Decimal128Type, UInt64Type};
use arrow::row::{RowConverter, SortField};
use std::collections::HashSet;

/// DuckLake replaces these wherever they stand in its own SQL, which includes the least and greatest value of a file.
const PLACEHOLDERS: [&str; 14] = [
    "{METADATA_CATALOG_NAME_LITERAL}",
    "{METADATA_CATALOG_NAME_IDENTIFIER}",
    "{METADATA_SCHEMA_NAME_LITERAL}",
    "{METADATA_CATALOG}",
    "{METADATA_SCHEMA_ESCAPED}",
    "{METADATA_PATH}",
    "{DATA_PATH}",
    "{SNAPSHOT_ID}",
    "{SCHEMA_VERSION}",
    "{NEXT_CATALOG_ID}",
    "{NEXT_FILE_ID}",
    "{AUTHOR}",
    "{COMMIT_MESSAGE}",
    "{COMMIT_EXTRA_INFO}",
];

/// The low 24 bits of a `TIMETZ` in UTC.
const UTC_OFFSET: u64 = 16 * 3600 - 1;

pub fn check_faithful(column: &Column) -> Fit<()> {
    let values = &column.values;
    let refuse = |is_unfit: &dyn Fn(usize) -> bool, reason: &str| {
        let row = (0..values.len()).find(|row| values.is_valid(*row) && is_unfit(*row));
        row.map_or(Ok(()), |row| Err(Misfit::new(row, reason)))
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
            &|row| values.as_primitive::<UInt64Type>().value(row) & 0xFF_FFFF != UTC_OFFSET,
            "Parquet drops the offset of a TIMETZ: give the time in UTC",
        ),
        Type::Varchar | Type::Json => check_texts(values.as_string::<i64>().iter().map(|text| text.map(str::as_bytes))),
        Type::Blob => check_texts(values.as_binary::<i64>().iter()),
        Type::Struct(_) => column
            .fields()
            .iter()
            .try_for_each(|(name, field)| check_faithful(field).map_err(|misfit| misfit.in_field(name))),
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
            check_faithful(&elements).map_err(|misfit| misfit.in_list(&offsets))
        }
    }
}

fn check_texts<'a>(texts: impl Iterator<Item = Option<&'a [u8]>>) -> Fit<()> {
    texts
        .enumerate()
        .try_for_each(|(row, text)| check_text(text.unwrap_or_default()).map_err(|misfit| Misfit { row, ..misfit }))
}

pub fn check_text(text: &[u8]) -> Fit<()> {
    let starts =
        memchr::memchr_iter(b'{', text).filter(|start| text.get(start + 1).is_some_and(u8::is_ascii_uppercase));
    let mut found =
        starts.filter_map(|start| PLACEHOLDERS.iter().find(|name| text[start..].starts_with(name.as_bytes())));
    found.next().map_or(Ok(()), |name| {
        Err(Misfit::new(
            0,
            format!("DuckLake takes the text {name} for a placeholder of its own, and alters it: escape it"),
        ))
    })
}
