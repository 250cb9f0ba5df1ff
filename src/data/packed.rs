//! Arrays without Arrow's header and padding, which outweigh a few rows many times. docs/design.md gives the format.

use super::{list_array, struct_array};
use arrow::array::{Array, ArrayData, ArrayRef, AsArray, BooleanArray, LargeBinaryArray, LargeStringArray, NullArray};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use std::sync::Arc;

/// Seven bits a byte, lowest first. The top bit says that more follow.
pub fn put_number(out: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// It reads five bytes at most, so that no sum of such numbers overflows.
pub fn take_number(rest: &mut &[u8]) -> Option<usize> {
    let len = rest.iter().take(5).position(|byte| *byte < 0x80)? + 1;
    Some(rest.split_off(..len)?.iter().rev().fold(0, |number, byte| number << 7 | usize::from(byte & 0x7F)))
}

fn width(ty: &DataType) -> usize {
    if let DataType::FixedSizeBinary(width) = ty { *width as usize } else { ty.primitive_width().unwrap_or_default() }
}

pub fn put_array(out: &mut Vec<u8>, array: &dyn Array) {
    let put_bits = |out: &mut Vec<u8>, bits: &BooleanBuffer| out.extend(&bits.sliced()[..bits.len().div_ceil(8)]);
    let put_lengths = |out: &mut Vec<u8>, offsets: &OffsetBuffer<i64>| {
        offsets.lengths().for_each(|length| put_number(out, length));
        offsets[0] as usize..offsets[array.len()] as usize
    };
    let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
    out.push(nulls.is_some().into());
    nulls.into_iter().for_each(|nulls| put_bits(out, nulls.inner()));
    match array.data_type() {
        DataType::Null => {}
        DataType::Boolean => put_bits(out, array.as_boolean().values()),
        DataType::LargeUtf8 => {
            let span = put_lengths(out, array.as_string().offsets());
            out.extend(&array.as_string::<i64>().value_data()[span]);
        }
        DataType::LargeBinary => {
            let span = put_lengths(out, array.as_binary().offsets());
            out.extend(&array.as_binary::<i64>().value_data()[span]);
        }
        DataType::LargeList(_) => {
            let span = put_lengths(out, array.as_list().offsets());
            put_array(out, &array.as_list::<i64>().values().slice(span.start, span.len()));
        }
        DataType::Struct(_) => array.as_struct().columns().iter().for_each(|field| put_array(out, field)),
        ty => {
            let data = array.to_data();
            out.extend(&data.buffers()[0][data.offset() * width(ty)..][..data.len() * width(ty)]);
        }
    }
}

/// `None` if the bytes are no such array.
pub fn take_array(rest: &mut &[u8], ty: &DataType, len: usize) -> Option<ArrayRef> {
    let take_bytes = |rest: &mut &[u8], count: usize| Some(Buffer::from(rest.split_off(..count)?));
    let take_bits = |rest: &mut &[u8]| Some(BooleanBuffer::new(take_bytes(rest, len.div_ceil(8))?, 0, len));
    let take_lengths = |rest: &mut &[u8]| {
        let offsets =
            OffsetBuffer::<i64>::from_lengths((0..len).map(|_| take_number(rest)).collect::<Option<Vec<_>>>()?);
        Some((offsets[len] as usize, offsets))
    };
    let nulls = if *rest.split_off_first()? == 0 { None } else { Some(NullBuffer::new(take_bits(rest)?)) };
    Some(match ty {
        DataType::Null => Arc::new(NullArray::new(len)),
        DataType::Boolean => Arc::new(BooleanArray::new(take_bits(rest)?, nulls)),
        DataType::LargeUtf8 => {
            let (total, offsets) = take_lengths(rest)?;
            Arc::new(LargeStringArray::try_new(offsets, take_bytes(rest, total)?, nulls).ok()?)
        }
        DataType::LargeBinary => {
            let (total, offsets) = take_lengths(rest)?;
            Arc::new(LargeBinaryArray::try_new(offsets, take_bytes(rest, total)?, nulls).ok()?)
        }
        DataType::LargeList(element) => {
            let (total, offsets) = take_lengths(rest)?;
            list_array(offsets, take_array(rest, element.data_type(), total)?, nulls).ok()?
        }
        DataType::Struct(fields) => {
            let fields = fields.iter().map(|field| take_array(rest, field.data_type(), len));
            struct_array(fields.collect::<Option<_>>()?, nulls).ok()?
        }
        _ => {
            let values = take_bytes(rest, len.checked_mul(width(ty))?)?;
            arrow::array::make_array(
                ArrayData::builder(ty.clone()).len(len).add_buffer(values).nulls(nulls).build().ok()?,
            )
        }
    })
}
