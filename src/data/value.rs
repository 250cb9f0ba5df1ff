//! Single values, for arguments, small results and bookkeeping. Users' rows never take this form.

use crate::error::{Result, bail, error};
use crate::ids::{ColumnId, Lsn, SnapshotId, TableId};
use crate::time::DAY_MICROS;
use std::time::Duration;

/// DuckDB's `INTERVAL`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl Interval {
    pub fn from_bits(bits: u128) -> Self {
        Self { months: bits as i32, days: (bits >> 32) as i32, micros: (bits >> 64) as i64 }
    }

    pub fn to_bits(self) -> u128 {
        u128::from(self.months as u32) | u128::from(self.days as u32) << 32 | u128::from(self.micros as u64) << 64
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Bool(bool),
    /// Any integer, or a timestamp in microseconds.
    Int(i64),
    Float(f64),
    Text(String),
    Blob(Vec<u8>),
    Interval(Interval),
    List(Vec<Value>),
    Struct(Vec<(String, Value)>),
}

/// One row of a result, from DuckDB, Postgres or SQLite.
#[derive(Clone, Debug, PartialEq)]
pub struct Row(pub Vec<Value>);

/// Builds a [`Row`] from anything that converts to a [`Value`].
macro_rules! row {
    ($($value:expr),* $(,)?) => { $crate::data::Row(vec![$($crate::data::Value::from($value)),*]) };
}

pub(crate) use row;

impl Row {
    pub fn get<T: FromValue>(&self, position: usize) -> Result<T> {
        T::from_value(self.0.get(position).cloned().ok_or_else(|| error!(Internal, "no column {position}"))?)
    }

    /// The first value of a result, or NULL if it has no rows.
    pub fn first_value<T: FromValue>(rows: &[Self]) -> Result<T> {
        rows.first().map_or_else(|| T::from_value(Value::Null), |row| row.get(0))
    }

    /// A span of time that is given in microseconds. One that a clock's jump has made negative is none.
    pub fn micros(&self, position: usize) -> Result<Duration> {
        Ok(Duration::from_micros(self.get::<i64>(position)?.max(0) as u64))
    }

    /// As [`Row::get`], without a copy. Leaves NULL behind.
    pub fn take<T: FromValue>(&mut self, position: usize) -> Result<T> {
        let value = self.0.get_mut(position).ok_or_else(|| error!(Internal, "no column {position}"))?;
        T::from_value(std::mem::replace(value, Value::Null))
    }
}

pub trait FromValue: Sized {
    fn from_value(value: Value) -> Result<Self>;
}

macro_rules! from_value {
    ($ty:ty, $expected:literal, $($pattern:pat => $result:expr),+) => {
        impl FromValue for $ty {
            fn from_value(value: Value) -> Result<Self> {
                match value {
                    $($pattern => Ok($result),)+
                    Value::Null => bail!(Invalid, "expected {}, not NULL", $expected),
                    _ => bail!(Invalid, "expected {}", $expected),
                }
            }
        }
    };
}

// SQLite, as a catalog too, has integers for booleans.
from_value!(bool, "true or false", Value::Bool(flag) => flag, Value::Int(number) => number != 0);
from_value!(i64, "an integer", Value::Int(number) => number);
from_value!(u64, "an integer of 0 or more", Value::Int(number @ 0..) => number as u64);
from_value!(f64, "a number", Value::Float(number) => number, Value::Int(number) => number as f64);
from_value!(String, "text", Value::Text(text) => text);
from_value!(Vec<u8>, "bytes", Value::Blob(bytes) => bytes);
from_value!(Duration, "a duration such as '5 seconds'", Value::Interval(interval) => duration(interval)?);

fn duration(interval: Interval) -> Result<Duration> {
    let days = i128::from(interval.months) * 30 + i128::from(interval.days);
    let micros = days * i128::from(DAY_MICROS) + i128::from(interval.micros);
    if micros < 0 {
        bail!(Invalid, "a duration cannot be negative");
    }
    Ok(Duration::from_micros(micros.min(i128::from(i64::MAX / 2)) as u64))
}

impl FromValue for Value {
    fn from_value(value: Value) -> Result<Self> {
        Ok(value)
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: Value) -> Result<Self> {
        if value == Value::Null { Ok(None) } else { T::from_value(value).map(Some) }
    }
}

impl<T: FromValue> FromValue for Vec<T> {
    fn from_value(value: Value) -> Result<Self> {
        match value {
            Value::List(items) => items.into_iter().map(T::from_value).collect(),
            _ => bail!(Invalid, "expected a list"),
        }
    }
}

macro_rules! into_value {
    ($($name:ident: $ty:ty => $result:expr),+ $(,)?) => {
        $(impl From<$ty> for Value {
            fn from($name: $ty) -> Self {
                $result
            }
        })+
    };
}

into_value! {
    flag: bool => Self::Bool(flag),
    number: i64 => Self::Int(number),
    number: u64 => Self::Int(i64::try_from(number).unwrap_or(i64::MAX)),
    number: usize => Self::from(number as u64),
    number: f64 => Self::Float(number),
    text: String => Self::Text(text),
    text: &String => Self::Text(text.clone()),
    text: &str => Self::Text(text.to_owned()),
    bytes: &[u8] => Self::Blob(bytes.to_vec()),
    duration: Duration => {
        let micros = crate::time::micros(duration);
        Self::Interval(Interval { months: 0, days: (micros / DAY_MICROS) as i32, micros: micros % DAY_MICROS })
    },
}

/// An id is stored and shown as its number.
macro_rules! id_values {
    ($($id:ident),+) => {$(
        impl FromValue for $id {
            fn from_value(value: Value) -> Result<Self> {
                FromValue::from_value(value).map(Self)
            }
        }

        impl From<$id> for Value {
            fn from(id: $id) -> Self {
                id.0.into()
            }
        }
    )+};
}

id_values!(Lsn, SnapshotId, TableId, ColumnId);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}
