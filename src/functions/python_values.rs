//! Rows as JSON from which the Python package makes its own values. `python/lakefront/_values.py` is the other side.
//!
//! A value that JSON has no exact form for is an object with the one key NUL, which no column or field can have.

use crate::data::{Changes, Column, Interval, Type};
use crate::error::{Result, bail};
use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type, UInt64Type};
use arrow::util::display::array_value_to_string;
use serde_json::{Value as Json, json};

pub fn rows(changes: &Changes) -> Result<Json> {
    let names = changes.table.fields.iter().map(|field| field.name.clone());
    let fields: Vec<_> = names.zip(changes.columns.iter().cloned()).collect();
    (0..changes.len()).map(|row| object(&fields, row)).collect()
}

fn object(fields: &[(String, Column)], row: usize) -> Result<Json> {
    fields.iter().map(|(name, column)| Ok((name.clone(), value(column, row)?))).collect()
}

fn value(column: &Column, row: usize) -> Result<Json> {
    if column.is_null(row) {
        return Ok(Json::Null);
    }
    let (one, tagged) = (column.slice(row, 1), |tag: &str, content: Json| json!({"\0": [tag, content]}));
    let number = || -> Result<i64> { Ok(cast(&one.values, &DataType::Int64)?.as_primitive::<Int64Type>().value(0)) };
    let elements = || -> Result<Vec<Json>> {
        let elements = one.elements().into_iter().flat_map(|(_, all)| (0..all.len()).map(move |at| value(&all, at)));
        elements.collect()
    };
    // Infinity is the largest number in any unit.
    let time = |tag, micros: fn(i64) -> i64| -> Result<Json> {
        number().map(|ticks| {
            tagged(tag, if ticks.unsigned_abs() == i64::MAX as u64 { ticks } else { micros(ticks) }.into())
        })
    };
    Ok(match &column.ty {
        Type::Boolean => one.values.as_boolean().value(0).into(),
        Type::Varchar => one.values.as_string::<i64>().value(0).into(),
        Type::Json => tagged("json", one.values.as_string::<i64>().value(0).into()),
        Type::UBigInt => one.values.as_primitive::<UInt64Type>().value(0).into(),
        ty if ty.is_integer() => number()?.into(),
        Type::HugeInt => tagged("int", array_value_to_string(&one.values, 0)?.into()),
        Type::UHugeInt => tagged("int", one.bits(0).to_string().into()),
        Type::Decimal(..) => tagged("decimal", array_value_to_string(&one.values, 0)?.into()),
        Type::Float | Type::Double => {
            match cast(&one.values, &DataType::Float64)?.as_primitive::<Float64Type>().value(0) {
                float if float.is_finite() => float.into(),
                float => tagged("float", float.to_string().into()),
            }
        }
        Type::Date => tagged("date", number()?.into()),
        Type::Time => tagged("time", number()?.into()),
        Type::TimeNs => tagged("time", (number()? / 1000).into()),
        Type::TimeTz => {
            let bits = one.values.as_primitive::<UInt64Type>().value(0);
            tagged("timetz", json!([bits >> 24, 16 * 3600 - 1 - (bits & 0xFF_FFFF) as i64]))
        }
        Type::Timestamp => time("timestamp", |micros| micros)?,
        Type::TimestampS => time("timestamp", |seconds| seconds.saturating_mul(1_000_000))?,
        Type::TimestampMs => time("timestamp", |millis| millis.saturating_mul(1000))?,
        Type::TimestampNs => time("timestamp", |nanos| nanos.div_euclid(1000))?,
        Type::TimestampTz => time("timestamptz", |micros| micros)?,
        Type::Interval => {
            let Interval { months, days, micros } = Interval::from_bits(one.bits(0));
            tagged("interval", json!([i64::from(months) * 30 + i64::from(days), micros]))
        }
        Type::Uuid => tagged("uuid", format!("{:032x}", one.bits(0) ^ 1 << 127).into()),
        Type::Blob | Type::Geometry => tagged("bytes", array_value_to_string(&one.values, 0)?.into()),
        Type::Struct(_) => object(&one.fields(), 0)?,
        Type::List(_) => elements()?.into(),
        Type::Map(..) => tagged("map", elements()?.into()),
        ty => bail!(Invalid, "a {ty} has no value in Python: read it by SQL"),
    })
}
