//! Copies Arrow arrays into DuckDB vectors.

use super::handle::Owned;
use super::logical_type::{LogicalType, decimal_bytes};
use super::vector_read::fixed_width;
use crate::data::{Column, Type};
use crate::error::{Result, bail};
use arrow::array::{Array, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Decimal128Type};
use libduckdb_sys as ffi;

const INLINED_BYTES: usize = 12;

/// # Safety
/// `vector` must be flat, fresh, of the column's type, and have room for it.
pub unsafe fn write_vector(vector: ffi::duckdb_vector, column: &Column) -> Result<()> {
    if *column.values.data_type() != column.ty.arrow() {
        bail!(Internal, "a column of type {} holds {}", column.ty, column.values.data_type());
    }
    // SAFETY: the contract above, and the array has just been seen to be of that type. A reference shares the buffers.
    unsafe {
        if !column.ty.is_nested() && !matches!(column.values.data_type(), DataType::LargeUtf8 | DataType::LargeBinary) {
            return write(vector, column, None);
        }
        // The room for texts and lists in a query's own vector counts towards `memory_limit`. There the C API throws an
        // exception, which would abort the process. A vector that we make has no such limit.
        let ty = LogicalType::own(ffi::duckdb_vector_get_column_type(vector));
        let own =
            Owned::new(ffi::duckdb_create_vector(ty.raw(), ffi::duckdb_vector_size()), ffi::duckdb_destroy_vector);
        if own.raw().is_null() {
            bail!(Unavailable, "DuckDB has no room for a vector of type {}", column.ty);
        }
        write(own.raw(), column, None)?;
        ffi::duckdb_vector_reference_vector(vector, own.raw());
    }
    Ok(())
}

/// DuckDB wants the fields of a NULL struct to be NULL too, so `inherited` carries the parent's NULLs down.
unsafe fn write(vector: ffi::duckdb_vector, column: &Column, inherited: Option<&NullBuffer>) -> Result<()> {
    let values = &column.values;
    if values.is_empty() {
        return Ok(());
    }
    let nulls = NullBuffer::union(inherited, values.logical_nulls().as_ref());
    // SAFETY: every write is to one of the column's rows, in the layout of the vector's type.
    unsafe {
        if let Some(nulls) = nulls.as_ref().filter(|nulls| nulls.null_count() > 0) {
            ffi::duckdb_vector_ensure_validity_writable(vector);
            let mask = ffi::duckdb_vector_get_validity(vector);
            (!nulls.inner()).set_indices().for_each(|row| *mask.add(row / 64) &= !(1 << (row % 64)));
        }
        let data = ffi::duckdb_vector_get_data(vector).cast::<u8>();
        let assign = |(row, bytes): (usize, Option<&[u8]>)| {
            let bytes = bytes.unwrap_or_default();
            // A short text lies in its slot, after its length and before zeros. That saves a call for each row.
            if bytes.len() <= INLINED_BYTES {
                let slot = data.add(row * size_of::<ffi::duckdb_string_t>());
                slot.write_bytes(0, size_of::<ffi::duckdb_string_t>());
                slot.cast::<u32>().write(bytes.len() as u32);
                slot.add(size_of::<u32>()).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
                return;
            }
            // "Unsafe" as it skips the check for UTF-8, which Arrow has made.
            ffi::duckdb_unsafe_vector_assign_string_element_len(
                vector,
                row as u64,
                bytes.as_ptr().cast(),
                bytes.len() as u64,
            );
        };
        match (&column.ty, values.data_type()) {
            (_, DataType::Null) => {}
            (_, DataType::Boolean) => {
                values.as_boolean().values().iter().enumerate().for_each(|(row, flag)| *data.add(row) = u8::from(flag));
            }
            (_, DataType::LargeUtf8) => {
                values.as_string::<i64>().iter().map(|text| text.map(str::as_bytes)).enumerate().for_each(assign);
            }
            (_, DataType::LargeBinary) => values.as_binary::<i64>().iter().enumerate().for_each(assign),
            (Type::Decimal(width, _), _) => {
                let width = decimal_bytes(*width);
                for (row, digits) in values.as_primitive::<Decimal128Type>().values().iter().enumerate() {
                    data.add(row * width).copy_from_nonoverlapping(digits.to_le_bytes().as_ptr(), width);
                }
            }
            (Type::Struct(_), _) => {
                for (position, (_, field)) in column.fields().iter().enumerate() {
                    write(ffi::duckdb_struct_vector_get_child(vector, position as u64), field, nulls.as_ref())?;
                }
            }
            (_, arrow) => match column.elements() {
                Some((offsets, elements)) => {
                    for (row, bounds) in offsets.windows(2).enumerate() {
                        let entry =
                            ffi::duckdb_list_entry { offset: bounds[0] as u64, length: (bounds[1] - bounds[0]) as u64 };
                        *data.cast::<ffi::duckdb_list_entry>().add(row) = entry;
                    }
                    if ffi::duckdb_list_vector_reserve(vector, elements.len() as u64) != ffi::DuckDBSuccess {
                        bail!(Unavailable, "DuckDB has no room for a list of {} elements", elements.len());
                    }
                    ffi::duckdb_list_vector_set_size(vector, elements.len() as u64);
                    write(ffi::duckdb_list_vector_get_child(vector), &elements, None)?;
                }
                None => {
                    let (array, width) = (values.to_data(), fixed_width(arrow)?);
                    let bytes = &array.buffers()[0][array.offset() * width..][..array.len() * width];
                    data.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
                }
            },
        }
    }
    Ok(())
}
