//! DuckDB's types, and the Arrow type that holds each.

use crate::sql;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::sync::Arc;

/// The variant names are part of the WAL's format.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Type {
    Null,
    Boolean,
    TinyInt,
    SmallInt,
    Integer,
    BigInt,
    HugeInt,
    UTinyInt,
    USmallInt,
    UInteger,
    UBigInt,
    UHugeInt,
    Float,
    Double,
    Decimal(u8, u8),
    Date,
    Time,
    TimeNs,
    TimeTz,
    Timestamp,
    TimestampS,
    TimestampMs,
    TimestampNs,
    TimestampTz,
    Interval,
    Uuid,
    Varchar,
    Json,
    Blob,
    Bit,
    Bignum,
    Geometry,
    List(Box<Type>),
    Struct(Vec<(String, Type)>),
    Map(Box<Type>, Box<Type>),
    /// A type whose values the C API cannot reach, by name. Only its NULLs can be held.
    Opaque(String),
}

impl Type {
    pub fn list(element: Type) -> Self {
        Self::List(Box::new(element))
    }

    /// Values keep DuckDB's own bits, so no setting of the host and no gap in Arrow's types can alter one.
    /// Struct fields are named by position, so renaming one changes no array.
    pub fn arrow(&self) -> DataType {
        match self {
            Self::Null | Self::Opaque(_) => DataType::Null,
            Self::Boolean => DataType::Boolean,
            Self::TinyInt => DataType::Int8,
            Self::SmallInt => DataType::Int16,
            Self::Integer => DataType::Int32,
            Self::BigInt => DataType::Int64,
            Self::UTinyInt => DataType::UInt8,
            Self::USmallInt => DataType::UInt16,
            Self::UInteger => DataType::UInt32,
            Self::UBigInt | Self::TimeTz => DataType::UInt64,
            Self::HugeInt => DataType::Decimal128(38, 0),
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal(width, scale) => DataType::Decimal128(*width, *scale as i8),
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::TimeNs => DataType::Time64(TimeUnit::Nanosecond),
            Self::Timestamp | Self::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::TimestampS => DataType::Timestamp(TimeUnit::Second, None),
            Self::TimestampMs => DataType::Timestamp(TimeUnit::Millisecond, None),
            Self::TimestampNs => DataType::Timestamp(TimeUnit::Nanosecond, None),
            Self::UHugeInt | Self::Interval | Self::Uuid => DataType::FixedSizeBinary(16),
            Self::Varchar | Self::Json => DataType::LargeUtf8,
            Self::Blob | Self::Bit | Self::Bignum | Self::Geometry => DataType::LargeBinary,
            Self::List(element) => DataType::LargeList(element_field(element.arrow())),
            Self::Struct(fields) => DataType::Struct(numbered_fields(fields.iter().map(|(_, ty)| ty.arrow()))),
            Self::Map(key, value) => Self::list(Self::map_entry(key, value)).arrow(),
        }
    }

    /// A map is held as a list of these.
    pub fn map_entry(key: &Type, value: &Type) -> Self {
        Self::Struct(vec![("key".into(), key.clone()), ("value".into(), value.clone())])
    }

    /// A list's element, or a map's entry.
    pub fn element(&self) -> Option<Self> {
        match self {
            Self::List(element) => Some((**element).clone()),
            Self::Map(key, value) => Some(Self::map_entry(key, value)),
            _ => None,
        }
    }

    pub fn is_nested(&self) -> bool {
        matches!(self, Self::List(_) | Self::Struct(_) | Self::Map(..))
    }

    pub fn is_number(&self) -> bool {
        self.is_integer()
            || matches!(self, Self::HugeInt | Self::UHugeInt | Self::Float | Self::Double | Self::Decimal(..))
    }

    pub fn is_integer(&self) -> bool {
        *self != Self::TimeTz && self.arrow().is_integer()
    }
}

pub(super) fn element_field(ty: DataType) -> FieldRef {
    Arc::new(Field::new_list_field(ty, true))
}

pub(super) fn numbered_fields(types: impl Iterator<Item = DataType>) -> Fields {
    types.enumerate().map(|(position, ty)| Field::new(position.to_string(), ty, true)).collect()
}

/// The type as DuckDB's SQL spells it.
impl fmt::Display for Type {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => out.write_str("\"NULL\""),
            Self::Decimal(width, scale) => write!(out, "DECIMAL({width},{scale})"),
            Self::TimeNs => out.write_str("TIME_NS"),
            Self::TimestampS => out.write_str("TIMESTAMP_S"),
            Self::TimestampMs => out.write_str("TIMESTAMP_MS"),
            Self::TimestampNs => out.write_str("TIMESTAMP_NS"),
            Self::List(element) => write!(out, "{element}[]"),
            Self::Struct(fields) => {
                let fields = fields.iter().map(|(name, ty)| format!("{} {ty}", sql::identifier(name)));
                write!(out, "STRUCT({})", sql::list(fields))
            }
            Self::Map(key, value) => write!(out, "MAP({key}, {value})"),
            Self::Opaque(name) => out.write_str(name),
            plain => out.write_str(&format!("{plain:?}").to_uppercase()),
        }
    }
}
