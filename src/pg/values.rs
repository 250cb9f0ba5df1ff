//! Values to and from Postgres's binary form, by the id of their type there.

use crate::data::{FromValue, Value};
use crate::error::{Result, bail, error};
use bytes::BytesMut;
use postgres_types::{FromSql, IsNull, ToSql, Type};

/// `None` is NULL.
pub(super) fn encode<'a>(type_id: u32, value: &'a Value) -> Result<Option<BytesMut>> {
    fn write(ty: &Type, value: impl ToSql) -> Result<Option<BytesMut>> {
        let mut bytes = BytesMut::new();
        let is_null = value.to_sql(ty, &mut bytes).map_err(|cause| error!(Invalid, "cannot send a {ty}: {cause}"))?;
        Ok(matches!(is_null, IsNull::No).then_some(bytes))
    }
    fn convert<T: FromValue + ToSql>(ty: &Type, value: &Value) -> Result<Option<BytesMut>> {
        write(ty, Option::<T>::from_value(value.clone())?)
    }
    let bytes = |value: &'a Value| if let Value::Blob(bytes) = value { Some(bytes.as_slice()) } else { None };
    let ty = &known(type_id)?;
    match (ty, value) {
        (&Type::BYTEA, _) => write(ty, bytes(value)),
        (&Type::BYTEA_ARRAY, Value::List(items)) => write(ty, items.iter().map(bytes).collect::<Vec<_>>()),
        (&Type::BOOL, _) => convert::<bool>(ty, value),
        (&Type::INT8, _) => convert::<i64>(ty, value),
        (&Type::INT8_ARRAY, _) => convert::<Vec<Option<i64>>>(ty, value),
        (&Type::TEXT | &Type::VARCHAR | &Type::NAME, _) => convert::<String>(ty, value),
        (&Type::TEXT_ARRAY, _) => convert::<Vec<Option<String>>>(ty, value),
        _ => bail!(Internal, "cannot bind a Postgres {ty}"),
    }
}

pub(super) fn decode(type_id: u32, bytes: Option<&[u8]>) -> Result<Value> {
    fn read<'a, T: FromSql<'a>>(ty: &Type, bytes: &'a [u8]) -> Result<T> {
        T::from_sql(ty, bytes).map_err(|cause| error!(Internal, "cannot read a Postgres {ty}: {cause}"))
    }
    let (ty, Some(bytes)) = (&known(type_id)?, bytes) else { return Ok(Value::Null) };
    Ok(match *ty {
        Type::VOID => Value::Null,
        Type::BOOL => read::<bool>(ty, bytes)?.into(),
        Type::INT4 => i64::from(read::<i32>(ty, bytes)?).into(),
        Type::INT8 => read::<i64>(ty, bytes)?.into(),
        Type::BYTEA => bytes.into(),
        _ if <String as FromSql>::accepts(ty) => read::<String>(ty, bytes)?.into(),
        _ => bail!(Internal, "cannot read a Postgres {ty}"),
    })
}

fn known(type_id: u32) -> Result<Type> {
    Type::from_oid(type_id).ok_or_else(|| error!(Internal, "Postgres has named the unknown type {type_id}"))
}
