//! The numbers of the step `add`: exact, unless their column is of floats.

use crate::coerce::{BadValue, Caster, Coerced, check_faithful, is_cut};
use crate::data::{Column, Type};
use crate::error::{Result, bail, error};
use arrow::array::{Array, AsArray, Decimal128Array, FixedSizeBinaryArray, Float32Array, Float64Array};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type, DecimalType, Float64Type};

/// How far a float may be from the exact number that it stands for, as a part of that.
const ROUNDING: f64 = 1e-14;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Number {
    /// In units of its column's last digit.
    Exact(i128),
    Float(f64),
}

/// The type in which amounts for a column are read. It is wider than the column's, and has a sign.
pub fn amount_type(ty: &Type) -> Result<Type> {
    Ok(match ty {
        Type::Float | Type::Double => Type::Double,
        Type::Decimal(_, scale) => Type::Decimal(38, *scale),
        _ if ty.is_integer() || matches!(ty, Type::HugeInt | Type::UHugeInt) => Type::Decimal(38, 0),
        _ => bail!(Invalid, "its type is {ty}, and only numbers can be added to: set it with a step 'update'"),
    })
}

/// Amounts for a column of type `ty`. One that would have to be rounded is refused.
pub fn amounts(caster: &Caster, given: &Column, ty: &Type) -> Coerced<Vec<Option<Number>>> {
    let wide = amount_type(ty)?;
    let amounts = numbers(&caster.cast(given, &wide)?)?;
    let is_float = matches!(given.ty, Type::Float | Type::Double);
    if wide != Type::Double && !(is_float || given.ty == wide || given.ty.is_integer()) {
        let texts = caster.cast(given, &Type::Varchar)?;
        let is_cut = |text: Option<&str>| text.is_some_and(|text| is_cut(text, &wide));
        if let Some(row) = texts.values.as_string::<i64>().iter().position(is_cut) {
            return Err(too_fine(row, texts.show(row), ty));
        }
    }
    let is_exact = given.ty == wide || given.ty.is_integer() || wide == Type::Double;
    let floats = if is_exact { amounts.clone() } else { numbers(&caster.cast(given, &Type::Double)?)? };
    let unit = 10f64.powi(if let Type::Decimal(_, scale) = wide { scale.into() } else { 0 });
    for (row, pair) in amounts.iter().zip(floats).enumerate() {
        match pair {
            (Some(Number::Float(float)), _) if !float.is_finite() => {
                return Err(BadValue::new(row, format!("{float} is no amount")));
            }
            (Some(Number::Exact(exact)), Some(Number::Float(float)))
                if (*exact as f64 / unit - float).abs() > float.abs() * ROUNDING =>
            {
                return Err(too_fine(row, float, ty));
            }
            _ => {}
        }
    }
    Ok(amounts)
}

fn too_fine(row: usize, amount: impl std::fmt::Display, ty: &Type) -> BadValue {
    BadValue::new(row, format!("{amount} has more digits after the point than {ty} keeps"))
}

pub fn numbers(column: &Column) -> Result<Vec<Option<Number>>> {
    let exact =
        |values: &dyn Array| values.as_primitive::<Decimal128Type>().iter().map(|one| one.map(Number::Exact)).collect();
    Ok(match column.ty {
        Type::Float | Type::Double => {
            let floats = cast(&column.values, &DataType::Float64)?;
            floats.as_primitive::<Float64Type>().iter().map(|one| one.map(Number::Float)).collect()
        }
        Type::Decimal(..) | Type::HugeInt => exact(&column.values),
        Type::UHugeInt => {
            let number = |row| Number::Exact(column.bits(row).try_into().unwrap_or(i128::MAX));
            (0..column.len()).map(|row| (!column.is_null(row)).then(|| number(row))).collect()
        }
        _ => exact(&cast(&column.values, &DataType::Decimal128(38, 0))?),
    })
}

impl Number {
    /// NULL counts as 0. No column holds an exact number that has reached the end of its range.
    pub fn plus(self, cell: Option<Self>) -> Self {
        match (self, cell) {
            (Self::Exact(amount), Some(Self::Exact(cell))) => Self::Exact(cell.saturating_add(amount)),
            (Self::Float(amount), Some(Self::Float(cell))) => Self::Float(cell + amount),
            _ => self,
        }
    }

    /// As a column of one row.
    pub fn column(self, ty: &Type) -> Result<Column> {
        let column = column_of(self, ty).ok_or_else(|| error!(Invalid, "the sum would overflow its type, {ty}"))?;
        check_faithful(&column).map(|()| column).map_err(|bad| bad.cause)
    }
}

/// `None` if the type cannot hold it.
fn column_of(number: Number, ty: &Type) -> Option<Column> {
    let decimal = |digits: i128| Decimal128Array::from(vec![digits]);
    match (number, ty) {
        (Number::Float(float), Type::Float) => Some(float as f32)
            .filter(|float| float.is_finite())
            .map(|float| Column::new(Type::Float, Float32Array::from(vec![float + 0.0]))),
        (Number::Float(float), _) => {
            float.is_finite().then(|| Column::new(Type::Double, Float64Array::from(vec![float + 0.0])))
        }
        (Number::Exact(digits), Type::UHugeInt) => {
            let bits = [u128::try_from(digits).ok()?.to_le_bytes()];
            Some(Column::new(Type::UHugeInt, FixedSizeBinaryArray::try_from_iter(bits.into_iter()).ok()?))
        }
        (Number::Exact(digits), Type::Decimal(..) | Type::HugeInt) => {
            let width = if let Type::Decimal(width, _) = ty { *width } else { 38 };
            let fits = Decimal128Type::is_valid_decimal_precision(digits, width);
            fits.then(|| Column::new(ty.clone(), decimal(digits).with_data_type(ty.arrow())))
        }
        (Number::Exact(digits), _) => {
            let (whole, strict) = (
                decimal(digits).with_data_type(DataType::Decimal128(38, 0)),
                CastOptions { safe: false, ..CastOptions::default() },
            );
            Some(Column { ty: ty.clone(), values: cast_with_options(&whole, &ty.arrow(), &strict).ok()? })
        }
    }
}
