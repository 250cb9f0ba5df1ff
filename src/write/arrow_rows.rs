//! Arrow tables from other programs, as the argument `rows`. Their types become ours, and values that DuckDB cannot hold are
//! refused.

use crate::data::{Column, Interval, Type, list_array, struct_array};
use crate::error::{Context, Error, Kind, Result, bail, error, guard};
use crate::log::check_size;
use crate::time::DAY_MICROS;
use arrow::array::*;
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options, concat, take};
use arrow::datatypes::{DataType, Decimal128Type, Field, Int64Type, IntervalMonthDayNanoType, IntervalUnit, TimeUnit};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamDecoder;
use std::sync::Arc;

/// An IPC stream. Its decoder allocates only for the bytes that are there, whatever lengths they claim.
pub fn from_arrow_stream(bytes: bytes::Bytes) -> Result<Column> {
    let (mut rest, mut decoder) = (Buffer::from(bytes), StreamDecoder::new());
    let batches = std::iter::from_fn(|| match decoder.decode(&mut rest) {
        Ok(None) => decoder.finish().err().map(Err),
        outcome => outcome.transpose(),
    });
    from_arrow(batches)
}

/// One value: the rows of all batches, as a list of structs.
pub fn from_arrow(batches: impl Iterator<Item = Result<RecordBatch, ArrowError>>) -> Result<Column> {
    // Arrow panics on some damage.
    guard(|| Reader::default().batches(batches)).map_err(|cause| match cause.kind {
        Kind::Internal => {
            let words = cause.message.trim_start_matches(crate::error::BUG);
            Error::new(Kind::Invalid, format!("the Arrow data cannot be read: {words:.300}"))
        }
        _ => cause,
    })
}

#[derive(Default)]
struct Reader {
    /// The bytes of the values so far. A dictionary, a view or a column of NULLs can stand for far more than it takes, so
    /// they are counted before they are made.
    size: usize,
}

impl Reader {
    fn batches(&mut self, batches: impl Iterator<Item = Result<RecordBatch, ArrowError>>) -> Result<Column> {
        let mut parts = Vec::new();
        for batch in batches {
            let batch = batch?;
            if batch.num_rows() > 0 {
                parts.push(self.fields(&batch.into())?);
            }
        }
        let Some(ty) = parts.first().map(|part| part.ty.clone()) else { return Ok(Column::nulls(&Type::Null, 1)) };
        if parts.iter().any(|part| part.ty != ty) {
            bail!(Invalid, "the Arrow batches differ in their columns: send one table");
        }
        let rows = concat(&parts.iter().map(|part| part.values.as_ref()).collect::<Vec<_>>())?;
        Ok(Column { ty: Type::list(ty), values: list_array(OffsetBuffer::from_lengths([rows.len()]), rows, None)? })
    }

    fn count(&mut self, bytes: usize) -> Result<()> {
        self.size = self.size.saturating_add(bytes);
        check_size(self.size)
    }

    fn fields(&mut self, structs: &StructArray) -> Result<Column> {
        let (mut types, mut arrays) = (Vec::<(String, Type)>::new(), Vec::new());
        let mut names = std::collections::HashSet::new();
        for (field, values) in structs.fields().iter().zip(structs.flatten().1) {
            let name = field.name();
            if name.is_empty() || !names.insert(name.to_ascii_lowercase()) {
                bail!(Invalid, "each Arrow column needs a name of its own, which '{name:.200}' is not");
            }
            let column = self.column(field, &values).context(|| format!("column {name:.200}"))?;
            types.push((name.clone(), column.ty));
            arrays.push(column.values);
        }
        if arrays.is_empty() {
            bail!(Invalid, "the Arrow table or struct has no columns");
        }
        Ok(Column { ty: Type::Struct(types), values: struct_array(arrays, structs.nulls().cloned())? })
    }

    fn column(&mut self, field: &Field, values: &ArrayRef) -> Result<Column> {
        self.count(values.len().saturating_mul(values.data_type().primitive_width().unwrap_or(1)))?;
        let column = match values.data_type() {
            DataType::Struct(_) => self.fields(values.as_struct())?,
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                let lists = cast(values, &DataType::LargeList(item.clone()))?;
                self.list(item, lists.as_list::<i64>())?
            }
            DataType::Map(entry, _) => self.map(entry, values.as_map())?,
            DataType::Dictionary(_, inner) if !inner.is_nested() => self.dictionary(field, values)?,
            _ => {
                self.count(variable_bytes(values))?;
                plain(field, values)?
            }
        };
        // Arrow lets anything lie under a NULL.
        match column.values.nulls() {
            Some(nulls) if nulls.null_count() > 0 => column.blank(&!nulls.inner()),
            _ => Ok(column),
        }
    }

    fn list<O: OffsetSizeTrait>(&mut self, item: &Field, lists: &GenericListArray<O>) -> Result<Column> {
        let offsets = lists.offsets();
        let (first, last) = (offsets[0].as_usize(), offsets[lists.len()].as_usize());
        let items = self.column(item, &lists.values().slice(first, last - first))?;
        let values = list_array(OffsetBuffer::from_lengths(offsets.lengths()), items.values, lists.nulls().cloned())?;
        Ok(Column { ty: Type::list(items.ty), values })
    }

    fn map(&mut self, entry: &Arc<Field>, maps: &MapArray) -> Result<Column> {
        let entries = Arc::new(maps.entries().clone());
        let lists = ListArray::try_new(entry.clone(), maps.offsets().clone(), entries, maps.nulls().cloned())?;
        let column = self.list(entry, &lists)?;
        match column.ty.element() {
            Some(Type::Struct(parts)) if parts.len() == 2 => {
                Ok(Column { ty: Type::Map(parts[0].1.clone().into(), parts[1].1.clone().into()), ..column })
            }
            _ => bail!(Invalid, "a map's entries must be pairs"),
        }
    }

    fn dictionary(&mut self, field: &Field, values: &ArrayRef) -> Result<Column> {
        let dictionary = values.as_any_dictionary();
        let words = self.column(field, dictionary.values())?;
        if words.len() > 0 {
            let sizes: Vec<_> = (0..words.len()).map(|word| variable_bytes(&words.values.slice(word, 1))).collect();
            dictionary.normalized_keys().into_iter().try_for_each(|key| self.count(sizes[key]))?;
        }
        Ok(Column { values: take(&words.values, dictionary.keys(), None)?, ..words })
    }
}

/// The bytes of all texts or blobs.
fn variable_bytes(values: &ArrayRef) -> usize {
    fn span<O: OffsetSizeTrait>(offsets: &[O]) -> usize {
        offsets[offsets.len() - 1].as_usize() - offsets[0].as_usize()
    }
    match values.data_type() {
        DataType::Utf8 => span(values.as_string::<i32>().value_offsets()),
        DataType::LargeUtf8 => span(values.as_string::<i64>().value_offsets()),
        DataType::Binary => span(values.as_binary::<i32>().value_offsets()),
        DataType::LargeBinary => span(values.as_binary::<i64>().value_offsets()),
        DataType::Utf8View => values.as_string_view().lengths().map(|len| len as usize).sum(),
        DataType::BinaryView => values.as_binary_view().lengths().map(|len| len as usize).sum(),
        DataType::FixedSizeBinary(width) => values.len().saturating_mul(*width as usize),
        _ => 0,
    }
}

fn cast(values: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    let options = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(values, to, &options).map_err(|cause| error!(Invalid, "{cause}"))
}

fn plain(field: &Field, values: &ArrayRef) -> Result<Column> {
    use DataType as Arrow;
    let extension = field.extension_type_name();
    let ty = match values.data_type() {
        Arrow::Null => Type::Null,
        Arrow::Boolean => Type::Boolean,
        Arrow::Int8 if extension == Some("arrow.bool8") => Type::Boolean,
        Arrow::Int8 => Type::TinyInt,
        Arrow::Int16 => Type::SmallInt,
        Arrow::Int32 => Type::Integer,
        Arrow::Int64 => Type::BigInt,
        Arrow::UInt8 => Type::UTinyInt,
        Arrow::UInt16 => Type::USmallInt,
        Arrow::UInt32 => Type::UInteger,
        Arrow::UInt64 => Type::UBigInt,
        Arrow::Float16 | Arrow::Float32 => Type::Float,
        Arrow::Float64 => Type::Double,
        Arrow::Decimal32(width, scale)
        | Arrow::Decimal64(width, scale)
        | Arrow::Decimal128(width, scale)
        | Arrow::Decimal256(width, scale) => match u8::try_from(*scale) {
            Ok(scale) if scale <= *width && (1..=38).contains(width) => Type::Decimal(*width, scale),
            _ => Type::Varchar,
        },
        Arrow::Date32 | Arrow::Date64 => Type::Date,
        Arrow::Time32(_) | Arrow::Time64(_) => Type::Time,
        // Without the zone, the ticks stay as they are, and count from 1970 in UTC.
        Arrow::Timestamp(unit, Some(_)) => {
            let ticks = cast(&cast(values, &Arrow::Int64)?, &Arrow::Timestamp(*unit, None))?;
            return Ok(Column { ty: Type::TimestampTz, values: cast(&ticks, &Type::TimestampTz.arrow())? });
        }
        Arrow::Timestamp(TimeUnit::Second, _) => Type::TimestampS,
        Arrow::Timestamp(TimeUnit::Millisecond, _) => Type::TimestampMs,
        Arrow::Timestamp(TimeUnit::Microsecond, _) => Type::Timestamp,
        Arrow::Timestamp(TimeUnit::Nanosecond, _) => Type::TimestampNs,
        Arrow::Duration(_) | Arrow::Interval(_) => return intervals(values),
        Arrow::FixedSizeBinary(16) if extension == Some("arrow.uuid") => {
            let ids = values.as_fixed_size_binary().iter();
            let texts = ids.map(|id| Some(uuid::Uuid::from_slice(id?).ok()?.to_string()));
            return Ok(Column::new(Type::Varchar, texts.collect::<LargeStringArray>()));
        }
        // DuckDB gives this name to the bits of a HUGEINT, a TIMETZ and others.
        _ if extension == Some("arrow.opaque") => bail!(Invalid, "its Arrow type is opaque: cast it to text"),
        Arrow::Utf8 | Arrow::LargeUtf8 | Arrow::Utf8View => Type::Varchar,
        Arrow::Binary | Arrow::LargeBinary | Arrow::BinaryView | Arrow::FixedSizeBinary(_) => Type::Blob,
        other => bail!(Invalid, "lakefront cannot read the Arrow type {other}: cast it to a plain one"),
    };
    let column = Column { values: cast(values, &ty.arrow())?, ty };
    check_range(&column).map(|()| column)
}

/// Arrow does not hold values to their type's range, and DuckDB relies on that range.
fn check_range(column: &Column) -> Result<()> {
    let range = match column.ty {
        Type::Decimal(width, _) => {
            let checked = column.values.as_primitive::<Decimal128Type>().validate_decimal_precision(width);
            return checked.map_err(|cause| error!(Invalid, "{cause}"));
        }
        Type::Date => i64::from(-i32::MAX)..=i64::from(i32::MAX),
        Type::Time => 0..=DAY_MICROS,
        _ => return Ok(()),
    };
    let ticks = cast(&column.values, &DataType::Int64)?;
    match ticks.as_primitive::<Int64Type>().iter().flatten().find(|ticks| !range.contains(ticks)) {
        Some(ticks) => bail!(Invalid, "{ticks} is outside the range of a {}", column.ty),
        None => Ok(()),
    }
}

/// A duration is split into days and the rest, as DuckDB splits Python's `timedelta`.
fn intervals(values: &ArrayRef) -> Result<Column> {
    let intervals: Vec<_> = if let DataType::Duration(_) = values.data_type() {
        let micros = cast(&cast(values, &DataType::Duration(TimeUnit::Microsecond))?, &DataType::Int64)?;
        let split = |micros| Interval { months: 0, days: (micros / DAY_MICROS) as i32, micros: micros % DAY_MICROS };
        micros.as_primitive::<Int64Type>().iter().map(|micros| micros.map(split)).collect()
    } else {
        let parts = cast(values, &DataType::Interval(IntervalUnit::MonthDayNano))?;
        let parts = parts.as_primitive::<IntervalMonthDayNanoType>().iter();
        parts
            .map(|one| one.map(|one| Interval { months: one.months, days: one.days, micros: one.nanoseconds / 1000 }))
            .collect()
    };
    let values = intervals.into_iter().map(|one| one.map_or(crate::data::Value::Null, crate::data::Value::Interval));
    Column::from_values(&Type::Interval, values.collect())
}
