//! The types that a call's values need, given those that their columns have.

use crate::coerce::{Caster, check_text, check_type, has_more_digits, is_too_long_for_double};
use crate::data::{Column, Type};
use crate::error::{Kind, Result, bail};
use crate::write::json::{self, Json};
use std::collections::HashMap;

/// A table evolves to so many columns and fields of structs at most.
pub const MOST_FIELDS: usize = 1000;
/// What is nested deeper is kept as JSON.
const MOST_LEVELS: usize = 16;

pub type Fields = Vec<(String, Type)>;

/// The values of one column or field.
pub enum Values<'a> {
    /// Without the nulls.
    Json(Vec<Json<'a>>),
    Typed(Column),
}

pub struct Inference<'a> {
    pub caster: &'a Caster<'a>,
    /// Whether a number's type may be widened.
    pub widens: bool,
    /// Names that no column can be given.
    pub reserved: &'a [&'a str],
}

pub fn too_many<T>() -> Result<T> {
    bail!(
        Invalid,
        "it would have more than {MOST_FIELDS} columns and fields. If an object's keys are data, such as ids, give it \
         a column of the type MAP or JSON first"
    )
}

/// DuckLake could not store the others as they are.
pub fn can_be_named(name: &str) -> bool {
    !name.is_empty() && !name.contains('\0') && check_text(name.as_bytes()).is_ok()
}

impl<'a> Values<'a> {
    /// The fields of those that are objects, in the order of their coming. Names that differ only in case are one.
    pub fn fields(&self) -> Vec<(String, Self)> {
        let objects = match self {
            Self::Typed(column) => {
                return column.fields().into_iter().map(|(name, field)| (name, Self::Typed(field))).collect();
            }
            Self::Json(values) => values.iter().filter_map(|value| json::members(value).ok()),
        };
        let (mut fields, mut places) = (Vec::<(String, Vec<Json>)>::new(), HashMap::new());
        for (key, value) in objects.flatten().filter(|(_, value)| *value != "null") {
            let place = *places.entry(key.to_ascii_lowercase()).or_insert(fields.len());
            if place == fields.len() {
                fields.push((key.into_owned(), Vec::new()));
            }
            fields[place].1.push(value);
        }
        fields.into_iter().map(|(name, values)| (name, Self::Json(values))).collect()
    }

    /// The elements of those that are lists, or the values of those that are maps.
    fn elements(&self, is_map: bool) -> Option<Self> {
        let values = match self {
            Self::Typed(column) if is_map => return Some(Self::Typed(column.elements()?.1.fields().pop()?.1)),
            Self::Typed(column) => return Some(Self::Typed(column.elements()?.1)),
            Self::Json(values) => values,
        };
        let of = |value: &Json<'a>| match is_map {
            true => json::members(value).ok().map(|members| members.into_iter().map(|(_, member)| member).collect()),
            false => json::items(value).ok(),
        };
        Some(Self::Json(values.iter().filter_map(of).flatten().filter(|value| *value != "null").collect()))
    }
}

impl Inference<'_> {
    /// `known` with the fields that are new, and with wider types. `declared` are types that the source has stated.
    pub fn fields(
        &self,
        known: &Fields,
        given: &[(String, Values)],
        declared: &Fields,
        level: usize,
    ) -> Result<Fields> {
        let position =
            |fields: &Fields, name: &str| fields.iter().position(|(known, _)| known.eq_ignore_ascii_case(name));
        let is_free = |name: &str| {
            can_be_named(name) && !(level == 0 && self.reserved.iter().any(|own| own.eq_ignore_ascii_case(name)))
        };
        let mut fields = known.clone();
        fields.extend(declared.iter().filter(|(name, _)| position(known, name).is_none() && is_free(name)).cloned());
        for (name, values) in given {
            match position(&fields, name) {
                Some(at) => fields[at].1 = self.wider(&fields[at].1, values, level)?,
                None if is_free(name) => fields.extend(self.new_type(values, level)?.map(|ty| (name.clone(), ty))),
                None => {}
            }
            if fields.len() > MOST_FIELDS.max(known.len()) {
                return too_many();
            }
        }
        Ok(fields)
    }

    fn wider(&self, ty: &Type, values: &Values, level: usize) -> Result<Type> {
        let inner = |ty: &Type, is_map| {
            values.elements(is_map).map_or(Ok(ty.clone()), |inner| self.wider(ty, &inner, level + 1))
        };
        Ok(match ty {
            Type::Struct(fields) => Type::Struct(self.fields(fields, &values.fields(), &Vec::new(), level + 1)?),
            Type::List(element) => Type::list(inner(element, false)?),
            Type::Map(key, value) => Type::Map(key.clone(), Box::new(inner(value, true)?)),
            _ if ty.is_number() && self.widens => self.wider_number(ty, values)?.unwrap_or_else(|| ty.clone()),
            _ => ty.clone(),
        })
    }

    /// `None` if the numbers among `values` fit, or no wider type would take more of them.
    fn wider_number(&self, ty: &Type, values: &Values) -> Result<Option<Type>> {
        let (numbers, needed) = match values {
            Values::Typed(column) if column.ty.is_number() => (column.clone(), column.ty.clone()),
            Values::Typed(_) => return Ok(None),
            Values::Json(values) => {
                let numbers: Vec<_> = values.iter().copied().filter(|value| is_number(value)).collect();
                let exact = decimal_type(&numbers).filter(|_| matches!(ty, Type::Decimal(..)));
                let needed = exact.unwrap_or_else(|| number_type(&numbers));
                (Column::new(Type::Varchar, arrow::array::LargeStringArray::from(numbers)), needed)
            }
        };
        let misfits = |ty: &Type| match self.caster.cast_what_fits(&numbers, ty) {
            Err(cause) if cause.kind == Kind::Invalid => Ok(usize::MAX),
            outcome => outcome.map(|(_, bad)| bad.len()),
        };
        let before = misfits(ty)?;
        let Some(wider) = common_type(ty, &needed).filter(|_| before > 0) else { return Ok(None) };
        Ok((misfits(&wider)? < before).then_some(wider))
    }

    /// `None` while there is no value.
    fn new_type(&self, values: &Values, level: usize) -> Result<Option<Type>> {
        let list =
            || Ok(values.elements(false).map_or(Ok(None), |inner| self.new_type(&inner, level + 1))?.map(Type::list));
        let object = || {
            let fields = values.fields();
            if level >= MOST_LEVELS || !fields.iter().all(|(name, _)| can_be_named(name)) {
                return Ok(Some(Type::Json));
            }
            let fields = self.fields(&Vec::new(), &fields, &Vec::new(), level + 1)?;
            Ok((!fields.is_empty()).then_some(Type::Struct(fields)))
        };
        let values = match values {
            Values::Json(values) if values.iter().all(|value| json::is_empty(value)) => return Ok(None),
            Values::Json(values) => values,
            Values::Typed(column) if column.first_with_value().is_none() => return Ok(None),
            Values::Typed(column) => {
                return match &column.ty {
                    Type::Struct(_) => object(),
                    Type::List(_) => list(),
                    Type::HugeInt | Type::UHugeInt => Ok(Some(Type::Decimal(38, 0))),
                    ty if check_type(ty).is_err() || matches!(ty, Type::Bit | Type::Bignum) => Ok(Some(Type::Varchar)),
                    ty => Ok(Some(ty.clone())),
                };
            }
        };
        let all = |is_so: &dyn Fn(Json) -> bool| values.iter().all(|value| is_so(value));
        Ok(Some(match values[0].as_bytes()[0] {
            b'{' if all(&|value| value.starts_with('{')) => return object(),
            b'[' if all(&|value| value.starts_with('[')) && level < MOST_LEVELS => return list(),
            b'"' if all(&is_instant) => Type::TimestampTz,
            b'"' if all(&|value| value.starts_with('"')) => Type::Varchar,
            _ if all(&|value| matches!(value, "true" | "false")) => Type::Boolean,
            _ if all(&is_number) => match number_type(values) {
                Type::Double if values.iter().any(|value| is_too_long_for_double(value)) => Type::Json,
                ty => ty,
            },
            _ => Type::Json,
        }))
    }
}

fn is_number(value: Json) -> bool {
    value.starts_with(|first: char| first == '-' || first.is_ascii_digit())
}

/// RFC 3339, which a `TIMESTAMPTZ` keeps whole.
fn is_instant(value: Json) -> bool {
    let text = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or_default();
    let is_plain = !has_more_digits(text, 6) && !text.contains(['t', 'z']) && !text.contains(":60");
    is_plain && chrono::DateTime::parse_from_rfc3339(text).is_ok()
}

fn number_type(numbers: &[Json]) -> Type {
    if numbers.iter().all(|number| number.parse::<i64>().is_ok()) {
        return Type::BigInt;
    }
    let fits = |number: &Json| number.parse::<i128>().is_ok_and(|number| number.unsigned_abs() < 10u128.pow(38));
    if numbers.iter().all(fits) { Type::Decimal(38, 0) } else { Type::Double }
}

/// `None` if one has an exponent, or they have too many digits.
fn decimal_type(numbers: &[Json]) -> Option<Type> {
    let digits = |(whole, scale): (usize, usize), number: &Json| {
        let (before, after) = number.split_once('.').unwrap_or((number, ""));
        let (before, after) = (before.trim_start_matches('-').len(), after.trim_end_matches('0').len());
        (!number.contains(['e', 'E'])).then_some((whole.max(before), scale.max(after)))
    };
    let (whole, scale) = numbers.iter().try_fold((1, 0), digits)?;
    (whole + scale <= 38).then_some(Type::Decimal((whole + scale) as u8, scale as u8))
}

/// A type for the values of both, to which DuckLake can widen the first.
fn common_type(old: &Type, new: &Type) -> Option<Type> {
    // The digits before the point, and after it.
    let digits = |ty: &Type| match ty {
        Type::Decimal(width, scale) => Some((width - scale, *scale)),
        Type::UBigInt => Some((20, 0)),
        Type::BigInt => Some((19, 0)),
        Type::HugeInt | Type::UHugeInt => Some((38, 0)),
        _ => ty.is_integer().then_some((10, 0)),
    };
    let wider = match digits(old).zip(digits(new)) {
        None => Type::Double,
        Some(((one, _), (other, _))) if old.is_integer() && new.is_integer() && one.max(other) <= 19 => Type::BigInt,
        Some((one, other)) => {
            let (whole, scale) = (one.0.max(other.0), one.1.max(other.1));
            if whole + scale <= 38 { Type::Decimal(whole + scale, scale) } else { Type::Double }
        }
    };
    Some(wider).filter(|wider| wider != old && !matches!(old, Type::HugeInt | Type::UHugeInt))
}
