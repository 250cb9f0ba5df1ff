//! The values of columns that a row leaves out.

use crate::coerce::{Caster, Coerced};
use crate::data::{Column, DefaultValue, Type};
use crate::log::check_size;
use arrow::array::{BooleanArray, TimestampMicrosecondArray};

/// `len` rows of a default. `now` is the time of the call, which like a transaction's is the same in every column.
///
/// The commonest expressions need no query. They are matched as DuckLake spells them.
pub fn evaluate(caster: &Caster, default: &DefaultValue, ty: &Type, len: usize, now: i64) -> Coerced<Column> {
    let flags = |flag| Column::new(Type::Boolean, BooleanArray::from(vec![flag; len]));
    let expression = match default {
        DefaultValue::Literal(text) => {
            check_size(text.len().saturating_mul(len))?;
            return caster.repeat(Some(text), ty, len);
        }
        DefaultValue::Expression(expression) => expression,
    };
    let values = match expression.to_ascii_lowercase().as_str() {
        "now()" | "current_timestamp" | "get_current_timestamp()" | "transaction_timestamp()" => {
            Column::new(Type::TimestampTz, TimestampMicrosecondArray::from_value(now, len))
        }
        "cast('t' as boolean)" => flags(true),
        "cast('f' as boolean)" => flags(false),
        _ => caster.select(expression, &format!("range({len})"), ty)?,
    };
    caster.cast(&values, ty)
}
