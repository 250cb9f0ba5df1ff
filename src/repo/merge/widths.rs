//! Which of two types holds the values of the other.

use crate::data::Type;
use crate::error::{Kind, Result};
use crate::host::Connection;
use crate::repo::frozen::FrozenColumn;

/// The type to which DuckLake would let each of the others be changed.
pub fn widest<'a>(connection: &Connection, columns: &[&'a FrozenColumn]) -> Result<Option<&'a FrozenColumn>> {
    let holds = |wide: &FrozenColumn, other: &FrozenColumn| {
        if wide.ty == other.ty || !wide.parts.is_empty() || !other.parts.is_empty() {
            return Ok(wide.ty == other.ty);
        }
        let (wide, other) = (wide.duckdb_type(), other.duckdb_type());
        match connection.value(&format!("SELECT typeof(coalesce(NULL::{other}, NULL::{wide})) = typeof(NULL::{wide})"))
        {
            Err(cause) if cause.kind == Kind::Invalid => Ok(false),
            outcome => outcome,
        }
    };
    for wide in columns {
        if columns.iter().try_fold(true, |all, other| holds(wide, other).map(|holds| all && holds))? {
            return Ok(Some(wide));
        }
    }
    Ok(None)
}

/// Whether the change to `wide`, their [`widest`], leaves every value as it is. That from `INTEGER` to `FLOAT` does not.
pub fn keeps_values(wide: &FrozenColumn, columns: &[&FrozenColumn]) -> bool {
    let is_small = |ty: &Type, bytes| ty.is_integer() && ty.arrow().primitive_width() <= Some(bytes);
    let keeps = |other: Type| match wide.duckdb_type() {
        Type::Float => is_small(&other, 2),
        Type::Double => is_small(&other, 4) || other == Type::Float,
        Type::Decimal(_, scale) => !matches!(other, Type::Decimal(_, finer) if finer > scale),
        Type::Timestamp => other != Type::TimestampNs,
        Type::TimestampTz | Type::TimestampS | Type::TimestampMs => other == Type::Date,
        _ => true,
    };
    columns.iter().all(|other| other.ty == wide.ty || keeps(other.duckdb_type()))
}
