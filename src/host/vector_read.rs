//! Copies DuckDB vectors into Arrow arrays.
//!
//! DuckDB's own Arrow export is not used: what it keeps of a value depends on the host's global settings.

use super::handle::{Owned, owned_text};
use super::logical_type::{LogicalType, decimal_bytes};
use crate::data::{Column, Type, list_array, struct_array};
use crate::error::{Context, Result, bail, error};
use arrow::array::*;
use arrow::buffer::{Buffer, MutableBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use libduckdb_sys as ffi;
use std::ops::Range;
use std::sync::Arc;

/// # Safety
/// `value` must be alive.
pub unsafe fn read_value(value: ffi::duckdb_value) -> Result<Column> {
    // SAFETY: the value's type is borrowed from it. A vector that references a value holds it as row 0.
    unsafe {
        let vector = ffi::duckdb_create_vector(ffi::duckdb_get_value_type(value), 1);
        if vector.is_null() {
            bail!(Invalid, "an argument has no type: cast it");
        }
        let vector = Owned::new(vector, ffi::duckdb_destroy_vector);
        ffi::duckdb_vector_reference_value(vector.raw(), value);
        read_vector(vector.raw(), 0..1)
    }
}

/// # Safety
/// `vector` must be alive and flat, and hold `rows`.
pub unsafe fn read_vector(vector: ffi::duckdb_vector, rows: Range<usize>) -> Result<Column> {
    // SAFETY: the contract above.
    unsafe {
        let ty = LogicalType::own(ffi::duckdb_vector_get_column_type(vector)).describe();
        let values = Source { vector, ranges: &[rows] }.read(&ty)?;
        Ok(Column { ty, values })
    }
}

/// Some rows of a flat vector. Rows outside `ranges` may be uninitialized, and are never touched.
#[derive(Clone, Copy)]
struct Source<'a> {
    vector: ffi::duckdb_vector,
    ranges: &'a [Range<usize>],
}

/// Every method relies on the contract of [`read_vector`], and on `ty` being the vector's type.
impl Source<'_> {
    fn len(&self) -> usize {
        self.ranges.iter().map(Range::len).sum()
    }

    /// The position of each row in the vector, or `None` for a NULL.
    fn rows<'a>(&'a self, nulls: Option<&'a NullBuffer>) -> impl Iterator<Item = Option<usize>> + 'a {
        let rows = self.ranges.iter().cloned().flatten().enumerate();
        rows.map(move |(index, row)| nulls.is_none_or(|nulls| nulls.is_valid(index)).then_some(row))
    }

    fn data<T>(&self) -> *const T {
        // SAFETY: the vector is alive.
        unsafe { ffi::duckdb_vector_get_data(self.vector).cast() }
    }

    fn nulls(&self) -> Option<NullBuffer> {
        // SAFETY: a validity mask, where there is one, has a bit for each row.
        unsafe {
            let mask = ffi::duckdb_vector_get_validity(self.vector);
            if mask.is_null() {
                return None;
            }
            let nulls: NullBuffer =
                self.rows(None).flatten().map(|row| *mask.add(row / 64) >> (row % 64) & 1 == 1).collect();
            Some(nulls).filter(|nulls| nulls.null_count() > 0)
        }
    }

    fn read(&self, ty: &Type) -> Result<ArrayRef> {
        let nulls = self.nulls();
        let (arrow, len) = (ty.arrow(), self.len());
        if *ty == Type::Null || nulls.as_ref().map_or(0, NullBuffer::null_count) == len {
            return Ok(new_null_array(&arrow, len));
        }
        match ty {
            Type::Opaque(name) => bail!(Invalid, "{name} values cannot pass through lakefront: use plain SQL for them"),
            Type::Boolean => {
                let flags = self.copy(1).iter().map(|byte| *byte != 0).collect();
                Ok(Arc::new(BooleanArray::new(flags, nulls)))
            }
            Type::Decimal(width, _) if decimal_bytes(*width) < 16 => {
                let narrow = self.copy(decimal_bytes(*width));
                let wide: Vec<i128> = match decimal_bytes(*width) {
                    2 => narrow.typed_data::<i16>().iter().map(|digits| i128::from(*digits)).collect(),
                    4 => narrow.typed_data::<i32>().iter().map(|digits| i128::from(*digits)).collect(),
                    _ => narrow.typed_data::<i64>().iter().map(|digits| i128::from(*digits)).collect(),
                };
                Ok(Arc::new(Decimal128Array::new(wide.into(), nulls).with_data_type(arrow)))
            }
            Type::Varchar if self.logical_type().id() == ffi::DUCKDB_TYPE_DUCKDB_TYPE_ENUM => Ok(self.labels(nulls)),
            Type::Varchar | Type::Json => Ok(Arc::new(LargeStringArray::try_from_binary(self.strings(nulls)?)?)),
            _ if arrow == DataType::LargeBinary => Ok(Arc::new(self.strings(nulls)?)),
            Type::List(element) => self.list(element, nulls),
            Type::Map(key, value) => self.list(&Type::map_entry(key, value), nulls),
            Type::Struct(fields) => {
                let field = |(position, (name, ty)): (usize, &(String, Type))| {
                    // SAFETY: the struct has this field, with as many rows as itself.
                    let vector = unsafe { ffi::duckdb_struct_vector_get_child(self.vector, position as u64) };
                    Source { vector, ..*self }.read(ty).context(|| format!("field {name}"))
                };
                struct_array(fields.iter().enumerate().map(field).collect::<Result<_>>()?, nulls)
            }
            _ => {
                let values = self.copy(fixed_width(&arrow)?);
                Ok(make_array(ArrayData::builder(arrow).len(len).add_buffer(values).nulls(nulls).build()?))
            }
        }
    }

    fn logical_type(&self) -> LogicalType {
        // SAFETY: the vector is alive, and the type is a copy.
        unsafe { LogicalType::own(ffi::duckdb_vector_get_column_type(self.vector)) }
    }

    /// The rows of a vector whose values are `width` bytes each. NULL rows are zeros, and are not read: DuckDB may
    /// never have initialised them.
    fn copy(&self, width: usize) -> Buffer {
        let (mut bytes, nulls) = (MutableBuffer::new(self.len() * width), self.nulls());
        // SAFETY: the rows are in the vector, and none is NULL, so each holds a value.
        let values = |rows: Range<usize>| unsafe {
            std::slice::from_raw_parts(self.data::<u8>().add(rows.start * width), rows.len() * width)
        };
        if nulls.is_none() {
            self.ranges.iter().for_each(|range| bytes.extend_from_slice(values(range.clone())));
            return bytes.into();
        }
        for row in self.rows(nulls.as_ref()) {
            match row {
                Some(row) => bytes.extend_from_slice(values(row..row + 1)),
                None => bytes.extend_zeros(width),
            }
        }
        bytes.into()
    }

    fn strings(&self, nulls: Option<NullBuffer>) -> Result<LargeBinaryArray> {
        let data = self.data::<ffi::duckdb_string_t>();
        let mut bytes = Vec::new();
        let offsets = OffsetBuffer::from_lengths(self.rows(nulls.as_ref()).map(|row| {
            let Some(row) = row else { return 0 };
            // SAFETY: a row that is not NULL holds a string: up to 12 bytes in place, or a pointer to more.
            let text = unsafe {
                let string = &(*data.add(row)).value;
                let len = string.inlined.length as usize;
                let start = if len <= 12 { string.inlined.inlined.as_ptr() } else { string.pointer.ptr.cast_const() };
                std::slice::from_raw_parts(start.cast::<u8>(), len)
            };
            bytes.extend_from_slice(text);
            text.len()
        }));
        Ok(LargeBinaryArray::try_new(offsets, bytes.into(), nulls)?)
    }

    fn labels(&self, nulls: Option<NullBuffer>) -> ArrayRef {
        let ty = self.logical_type();
        let mut labels = std::collections::HashMap::new();
        let mut texts = LargeStringBuilder::new();
        for row in self.rows(nulls.as_ref()) {
            // SAFETY: an ENUM's rows are positions in its dictionary, in integers of the width that the type names.
            texts.append_option(row.map(|row| unsafe {
                let position = match ffi::duckdb_enum_internal_type(ty.raw()) {
                    ffi::DUCKDB_TYPE_DUCKDB_TYPE_UTINYINT => u64::from(*self.data::<u8>().add(row)),
                    ffi::DUCKDB_TYPE_DUCKDB_TYPE_USMALLINT => u64::from(*self.data::<u16>().add(row)),
                    _ => u64::from(*self.data::<u32>().add(row)),
                };
                labels
                    .entry(position)
                    .or_insert_with(|| owned_text(ffi::duckdb_enum_dictionary_value(ty.raw(), position)))
            }));
        }
        Arc::new(texts.finish())
    }

    fn list(&self, element: &Type, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let ty = self.logical_type();
        let is_array = ty.id() == ffi::DUCKDB_TYPE_DUCKDB_TYPE_ARRAY;
        let mut ranges: Vec<Range<usize>> = Vec::new();
        let offsets = OffsetBuffer::from_lengths(self.rows(nulls.as_ref()).map(|row| {
            let Some(row) = row else { return 0 };
            // SAFETY: an ARRAY's rows lie one after another in its child. A LIST's row says where it lies.
            let (start, len) = unsafe {
                if is_array {
                    let size = ffi::duckdb_array_type_array_size(ty.raw()) as usize;
                    (row * size, size)
                } else {
                    let entry = *self.data::<ffi::duckdb_list_entry>().add(row);
                    (entry.offset as usize, entry.length as usize)
                }
            };
            match ranges.last_mut() {
                Some(last) if last.end == start => last.end += len,
                _ if len > 0 => ranges.push(start..start + len),
                _ => {}
            }
            len
        }));
        let child = if is_array { ffi::duckdb_array_vector_get_child } else { ffi::duckdb_list_vector_get_child };
        // SAFETY: the accessor fits the vector's type, and the child holds the ranges that its parent names.
        let vector = unsafe { child(self.vector) };
        list_array(offsets, Source { vector, ranges: &ranges }.read(element)?, nulls)
    }
}

pub(super) fn fixed_width(ty: &DataType) -> Result<usize> {
    match ty {
        DataType::FixedSizeBinary(width) => Ok(*width as usize),
        _ => ty.primitive_width().ok_or_else(|| error!(Internal, "{ty} has no fixed width")),
    }
}
