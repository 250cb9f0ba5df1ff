//! An event's `schema`: how each column's values are encoded, and which type holds them.

use super::json::Json;
use crate::data::Type;
use crate::error::{Result, bail, error};
use std::collections::HashMap;

pub const MILLIS: i64 = 1_000;
pub const MICROS: i64 = 1_000_000;
pub const NANOS: i64 = 1_000_000_000;

/// A time's number is that of its ticks in a second. Dates, times and intervals may also come as ISO text.
pub enum Encoding {
    /// As lakefront reads JSON.
    Plain(Type),
    Bytes,
    Bits {
        length: usize,
    },
    Decimal {
        precision: i32,
        scale: i32,
    },
    VariableDecimal,
    Json,
    Date,
    Time(i64),
    ZonedTime,
    Timestamp(i64),
    ZonedTimestamp,
    Interval,
    Array(Box<Encoding>),
    Struct(Vec<(String, Encoding)>),
}

/// Kafka Connect's description of a value.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Schema {
    r#type: String,
    name: Option<String>,
    field: String,
    parameters: HashMap<String, serde_json::Value>,
    fields: Vec<Schema>,
    items: Option<Box<Schema>>,
}

/// Those of an envelope's rows, or of a flattened row without the fields that flattening adds.
pub fn columns(text: Json) -> Result<Vec<(String, Encoding)>> {
    let schema: Schema =
        serde_json::from_str(text).map_err(|cause| error!(Invalid, "the schema is not Kafka Connect's: {cause}"))?;
    match schema.fields.iter().find(|field| field.r#type == "struct" && ["before", "after"].contains(&&*field.field)) {
        Some(row) => row.fields(),
        None => Ok(schema.fields()?.into_iter().filter(|(name, _)| !name.starts_with("__")).collect()),
    }
}

impl Schema {
    fn fields(&self) -> Result<Vec<(String, Encoding)>> {
        self.fields.iter().map(|field| Ok((field.field.clone(), field.encoding()?))).collect()
    }

    fn parameter<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.parameters.get(name)?.as_str()?.parse().ok()
    }

    fn encoding(&self) -> Result<Encoding> {
        let name = self.name.as_deref().unwrap_or_default();
        let name = name.strip_prefix("io.debezium.").or(name.strip_prefix("org.apache.kafka.connect."));
        Ok(match (name.unwrap_or_default(), self.r#type.as_str(), &self.items) {
            ("data.Decimal", ..) => Encoding::Decimal {
                precision: self.parameter("connect.decimal.precision").unwrap_or(38),
                scale: self.parameter("scale").ok_or_else(|| error!(Invalid, "a decimal's schema has no scale"))?,
            },
            ("data.VariableScaleDecimal", ..) => Encoding::VariableDecimal,
            ("data.Bits", ..) => Encoding::Bits { length: self.parameter("length").unwrap_or(0) },
            ("data.Json", ..) => Encoding::Json,
            ("data.Uuid", ..) => Encoding::Plain(Type::Uuid),
            ("time.Date" | "data.Date" | "time.IsoDate", ..) => Encoding::Date,
            ("time.Time" | "data.Time", ..) => Encoding::Time(MILLIS),
            ("time.MicroTime" | "time.IsoTime", ..) => Encoding::Time(MICROS),
            ("time.NanoTime", ..) => Encoding::Time(NANOS),
            ("time.ZonedTime", ..) => Encoding::ZonedTime,
            ("time.Timestamp" | "data.Timestamp", ..) => Encoding::Timestamp(MILLIS),
            ("time.MicroTimestamp" | "time.IsoTimestamp", ..) => Encoding::Timestamp(MICROS),
            ("time.NanoTimestamp", ..) => Encoding::Timestamp(NANOS),
            ("time.ZonedTimestamp", ..) => Encoding::ZonedTimestamp,
            ("time.MicroDuration" | "time.Interval", ..) => Encoding::Interval,
            (_, "boolean", _) => Encoding::Plain(Type::Boolean),
            (_, "int8", _) => Encoding::Plain(Type::TinyInt),
            (_, "int16", _) => Encoding::Plain(Type::SmallInt),
            (_, "int32", _) => Encoding::Plain(Type::Integer),
            (_, "int64", _) => Encoding::Plain(Type::BigInt),
            (_, "float" | "float32", _) => Encoding::Plain(Type::Float),
            (_, "double" | "float64", _) => Encoding::Plain(Type::Double),
            (_, "string", _) => Encoding::Plain(Type::Varchar),
            (_, "bytes", _) => Encoding::Bytes,
            (_, "array", Some(items)) => Encoding::Array(Box::new(items.encoding()?)),
            (_, "struct", _) if !self.fields.is_empty() => Encoding::Struct(self.fields()?),
            (_, "struct" | "map", _) => Encoding::Plain(Type::Json),
            (_, other, _) => bail!(Invalid, "the schema is not Kafka Connect's: it has the type '{other:.60}'"),
        })
    }
}

impl Encoding {
    /// A type in which the lake keeps every such value as it is.
    pub fn ty(&self) -> Type {
        match self {
            Self::Plain(ty) => ty.clone(),
            Self::Bytes => Type::Blob,
            &Self::Decimal { precision: precision @ 1..=38, scale } if (0..=precision).contains(&scale) => {
                Type::Decimal(precision as u8, scale as u8)
            }
            Self::Decimal { .. } | Self::VariableDecimal | Self::Bits { .. } => Type::Varchar,
            Self::Interval | Self::Time(NANOS) => Type::Varchar,
            Self::Json => Type::Json,
            Self::Date => Type::Date,
            Self::Time(_) => Type::Time,
            Self::ZonedTime => Type::TimeTz,
            Self::Timestamp(NANOS) => Type::TimestampNs,
            Self::Timestamp(_) => Type::Timestamp,
            Self::ZonedTimestamp => Type::TimestampTz,
            Self::Array(item) => Type::list(item.ty()),
            Self::Struct(fields) => {
                Type::Struct(fields.iter().map(|(name, field)| (name.clone(), field.ty())).collect())
            }
        }
    }
}
