//! Typed columns, and batches of them.

use super::types::{element_field, numbered_fields};
use super::{FromValue, Interval, Row, Type, Value};
use crate::error::{Result, bail};
use arrow::array::*;
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use arrow::util::display::array_value_to_string;
use std::sync::Arc;

/// `values` has the Arrow type that [`Type::arrow`] gives for `ty`.
#[derive(Clone, Debug)]
pub struct Column {
    pub ty: Type,
    pub values: ArrayRef,
}

impl Column {
    pub fn new(ty: Type, values: impl Array + 'static) -> Self {
        Self { ty, values: Arc::new(values) }
    }

    pub fn nulls(ty: &Type, len: usize) -> Self {
        Self { ty: ty.clone(), values: new_null_array(&ty.arrow(), len) }
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        let values = &self.values;
        // The common cases, without the allocation of `to_data`.
        let bytes = match (values.data_type().primitive_width(), values.as_string_opt::<i64>()) {
            (Some(width), _) => width * values.len(),
            (_, Some(texts)) => 8 * texts.len() + (texts.offsets()[texts.len()] - texts.offsets()[0]) as usize,
            _ => return values.to_data().get_slice_memory_size().unwrap_or(usize::MAX),
        };
        bytes + values.nulls().map_or(0, |nulls| nulls.len().div_ceil(8))
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.values.data_type() == &DataType::Null || self.values.is_null(row)
    }

    pub fn is_all_null(&self) -> bool {
        self.values.logical_null_count() == self.len()
    }

    pub fn slice(&self, offset: usize, len: usize) -> Self {
        Self { ty: self.ty.clone(), values: self.values.slice(offset, len) }
    }

    /// NULL in the rows that `blanked` marks, with nothing of their values left underneath.
    pub fn blank(&self, blanked: &BooleanBuffer) -> Result<Self> {
        self.replace(blanked, &Self::nulls(&self.ty, self.len()))
    }

    /// Takes the rows that `replaced` marks from `other`, which has the same type and length.
    pub fn replace(&self, replaced: &BooleanBuffer, other: &Self) -> Result<Self> {
        let sources: Vec<_> =
            replaced.iter().enumerate().map(|(row, is_replaced)| (usize::from(is_replaced), row)).collect();
        Ok(Self { ty: self.ty.clone(), values: arrow::compute::interleave(&[&self.values, &other.values], &sources)? })
    }

    pub fn from_values(ty: &Type, values: Vec<Value>) -> Result<Self> {
        fn collect<T: FromValue, A: FromIterator<Option<T>>>(values: Vec<Value>) -> Result<A> {
            values.into_iter().map(Option::<T>::from_value).collect()
        }
        let values: ArrayRef = match ty {
            Type::Boolean => Arc::new(collect::<bool, BooleanArray>(values)?),
            Type::Double => Arc::new(collect::<f64, Float64Array>(values)?),
            Type::Varchar | Type::Json => Arc::new(collect::<String, LargeStringArray>(values)?),
            Type::Blob => Arc::new(collect::<Vec<u8>, LargeBinaryArray>(values)?),
            Type::Interval => {
                let bits = values.into_iter().map(|value| match value {
                    Value::Interval(interval) => Some(interval.to_bits().to_le_bytes()),
                    _ => None,
                });
                Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(bits, 16)?)
            }
            Type::List(element) => {
                let lists: Vec<Option<Vec<Value>>> = collect::<Vec<Value>, _>(values)?;
                let offsets = OffsetBuffer::from_lengths(lists.iter().map(|list| list.as_ref().map_or(0, Vec::len)));
                let nulls = lists.iter().map(Option::is_some).collect();
                let items = Self::from_values(element, lists.into_iter().flatten().flatten().collect())?;
                list_array(offsets, items.values, Some(nulls))?
            }
            _ => cast(&collect::<i64, Int64Array>(values)?, &ty.arrow())?,
        };
        Ok(Self { ty: ty.clone(), values })
    }

    pub fn value(&self, row: usize) -> Result<Value> {
        let values = &self.values;
        if self.is_null(row) {
            return Ok(Value::Null);
        }
        let one = |ty: DataType| cast(&values.slice(row, 1), &ty);
        Ok(match &self.ty {
            Type::Boolean => Value::Bool(values.as_boolean().value(row)),
            Type::BigInt => Value::Int(values.as_primitive::<Int64Type>().value(row)),
            Type::Varchar | Type::Json => Value::from(values.as_string::<i64>().value(row)),
            Type::Blob => Value::from(values.as_binary::<i64>().value(row)),
            Type::Float | Type::Double | Type::Decimal(..) => {
                Value::Float(one(DataType::Float64)?.as_primitive::<Float64Type>().value(0))
            }
            Type::Interval => Value::Interval(Interval::from_bits(self.bits(row))),
            Type::List(element) => {
                let items = Self { ty: (**element).clone(), values: values.as_list::<i64>().value(row) };
                Value::List((0..items.len()).map(|item| items.value(item)).collect::<Result<_>>()?)
            }
            Type::Struct(_) => Value::Struct(
                self.fields().into_iter().map(|(name, field)| Ok((name, field.value(row)?))).collect::<Result<_>>()?,
            ),
            ty if ty.is_integer() || matches!(ty, Type::HugeInt | Type::Timestamp | Type::TimestampTz) => {
                Value::from(one(DataType::Int64)?.as_primitive::<Int64Type>().iter().next().flatten())
            }
            ty => bail!(Invalid, "a value of type {ty} cannot be used here"),
        })
    }

    /// A value for an error's message, cut short if it is long.
    pub fn show(&self, row: usize) -> String {
        let text = || array_value_to_string(&self.values, row).unwrap_or_else(|_| "a value that has no text".into());
        match self.ty {
            _ if self.is_null(row) => "NULL".into(),
            Type::Uuid => uuid::Uuid::from_u128(self.bits(row) ^ 1 << 127).to_string(),
            Type::UHugeInt => self.bits(row).to_string(),
            Type::Varchar | Type::Json => crate::sql::literal(&format!("{:.100}", text())),
            _ => format!("{:.100}", text()),
        }
    }

    /// The first row that holds more than NULLs and empty lists.
    pub fn first_with_value(&self) -> Option<usize> {
        match (self.elements(), &self.ty) {
            (Some((offsets, elements)), _) => {
                elements.first_with_value().map(|at| offsets.partition_point(|start| *start as usize <= at) - 1)
            }
            (_, Type::Struct(_)) => self.fields().iter().filter_map(|(_, field)| field.first_with_value()).min(),
            _ => (0..self.len()).find(|row| !self.is_null(*row)),
        }
    }

    /// One value of a 16-byte type: `UHUGEINT`, `INTERVAL` or `UUID`.
    pub fn bits(&self, row: usize) -> u128 {
        self.values.as_fixed_size_binary().value(row).try_into().map_or(0, u128::from_le_bytes)
    }

    /// The fields of a struct column. Other columns have none.
    pub fn fields(&self) -> Vec<(String, Column)> {
        let (Type::Struct(fields), Some(array)) = (&self.ty, self.values.as_struct_opt()) else { return Vec::new() };
        let column = |ty: &Type, values: &ArrayRef| Self { ty: ty.clone(), values: values.clone() };
        fields.iter().zip(array.columns()).map(|((name, ty), values)| (name.clone(), column(ty, values))).collect()
    }

    /// The elements of a list column or the entries of a map column, and where each row's begin among them.
    pub fn elements(&self) -> Option<(OffsetBuffer<i64>, Column)> {
        let ty = self.ty.element()?;
        let list = self.values.as_list_opt::<i64>()?;
        let offsets = list.offsets();
        let (first, last) = (offsets[0] as usize, offsets[list.len()] as usize);
        let values = list.values().slice(first, last - first);
        Some((OffsetBuffer::from_lengths(offsets.lengths()), Self { ty, values }))
    }
}

/// Arrays of NULLs of one length. Columns of one type share theirs, so a wide table's deletes take little memory.
pub struct NullArrays {
    len: usize,
    made: Vec<ArrayRef>,
}

impl NullArrays {
    pub fn new(len: usize) -> Self {
        Self { len, made: Vec::new() }
    }

    pub fn of(&mut self, ty: &DataType) -> ArrayRef {
        let known = self.made.iter().find(|array| array.data_type() == ty).cloned();
        known.unwrap_or_else(|| {
            let array = new_null_array(ty, self.len);
            self.made.push(array.clone());
            array
        })
    }

    pub fn column(&mut self, ty: &Type) -> Column {
        Column { ty: ty.clone(), values: self.of(&ty.arrow()) }
    }
}

pub fn list_array(offsets: OffsetBuffer<i64>, elements: ArrayRef, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    Ok(Arc::new(LargeListArray::try_new(element_field(elements.data_type().clone()), offsets, elements, nulls)?))
}

pub fn struct_array(fields: Vec<ArrayRef>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    let types = numbered_fields(fields.iter().map(|field| field.data_type().clone()));
    Ok(Arc::new(StructArray::try_new(types, fields, nulls)?))
}

/// Named columns of one length.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub names: Vec<String>,
    pub columns: Vec<Column>,
}

impl Batch {
    pub fn push(&mut self, name: impl Into<String>, column: Column) {
        self.names.push(name.into());
        self.columns.push(column);
    }

    pub fn len(&self) -> usize {
        self.columns.first().map_or(0, Column::len)
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        self.columns.iter().map(Column::size).sum()
    }

    pub fn slice(&self, offset: usize, len: usize) -> Self {
        Self {
            names: self.names.clone(),
            columns: self.columns.iter().map(|column| column.slice(offset, len)).collect(),
        }
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.get(self.names.iter().position(|known| known == name)?)
    }

    pub fn from_rows(shape: &[(impl AsRef<str>, Type)], mut rows: Vec<Row>) -> Result<Self> {
        let mut batch = Self::default();
        for (position, (name, ty)) in shape.iter().enumerate() {
            let values = rows.iter_mut().map(|row| row.take(position)).collect::<Result<_>>()?;
            batch.push(name.as_ref(), Column::from_values(ty, values)?);
        }
        Ok(batch)
    }

    pub fn rows(&self) -> Result<Vec<Row>> {
        let row = |row| self.columns.iter().map(|column| column.value(row)).collect::<Result<_>>().map(Row);
        (0..self.len()).map(row).collect()
    }
}
