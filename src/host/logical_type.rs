//! Between [`Type`] and DuckDB's own description of a type.

use super::handle::{Owned, c_string, owned_text};
use crate::data::Type;
use crate::error::{Result, error};
use libduckdb_sys as ffi;

pub struct LogicalType(Owned<ffi::duckdb_logical_type>);

// SAFETY: a logical type is only read once it is made.
unsafe impl Sync for LogicalType {}

const PLAIN: [(ffi::duckdb_type, Type); 30] = [
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_BIGINT, Type::BigInt),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_VARCHAR, Type::Varchar),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_INTEGER, Type::Integer),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_BOOLEAN, Type::Boolean),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_DOUBLE, Type::Double),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_SQLNULL, Type::Null),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_TINYINT, Type::TinyInt),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_SMALLINT, Type::SmallInt),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_HUGEINT, Type::HugeInt),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_UTINYINT, Type::UTinyInt),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_USMALLINT, Type::USmallInt),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_UINTEGER, Type::UInteger),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_UBIGINT, Type::UBigInt),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_UHUGEINT, Type::UHugeInt),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_FLOAT, Type::Float),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_DATE, Type::Date),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_TIME, Type::Time),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_TIME_NS, Type::TimeNs),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_TIME_TZ, Type::TimeTz),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_TIMESTAMP, Type::Timestamp),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_TIMESTAMP_S, Type::TimestampS),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_TIMESTAMP_MS, Type::TimestampMs),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_TIMESTAMP_NS, Type::TimestampNs),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_TIMESTAMP_TZ, Type::TimestampTz),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_INTERVAL, Type::Interval),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_UUID, Type::Uuid),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_BLOB, Type::Blob),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_BIT, Type::Bit),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_BIGNUM, Type::Bignum),
    (ffi::DUCKDB_TYPE_DUCKDB_TYPE_GEOMETRY, Type::Geometry),
];

impl LogicalType {
    /// # Safety
    /// The caller must own `raw`.
    pub(super) unsafe fn own(raw: ffi::duckdb_logical_type) -> Self {
        // SAFETY: the contract above.
        Self(unsafe { Owned::new(raw, ffi::duckdb_destroy_logical_type) })
    }

    pub(super) fn raw(&self) -> ffi::duckdb_logical_type {
        self.0.raw()
    }

    pub(super) fn any() -> Self {
        Self::plain(ffi::DUCKDB_TYPE_DUCKDB_TYPE_ANY)
    }

    fn plain(id: ffi::duckdb_type) -> Self {
        // SAFETY: the function takes any id and returns a new type.
        unsafe { Self::own(ffi::duckdb_create_logical_type(id)) }
    }

    pub(super) fn id(&self) -> ffi::duckdb_type {
        // SAFETY: the handle is alive.
        unsafe { ffi::duckdb_get_type_id(self.raw()) }
    }

    pub(super) fn new(ty: &Type) -> Result<Self> {
        // SAFETY: each constructor copies its arguments, which outlive the call, and returns a new type.
        unsafe {
            Ok(match ty {
                Type::Decimal(width, scale) => Self::own(ffi::duckdb_create_decimal_type(*width, *scale)),
                Type::Json => {
                    let json = Self::new(&Type::Varchar)?;
                    ffi::duckdb_logical_type_set_alias(json.raw(), c"JSON".as_ptr());
                    json
                }
                Type::List(element) => Self::own(ffi::duckdb_create_list_type(Self::new(element)?.raw())),
                Type::Map(key, value) => {
                    Self::own(ffi::duckdb_create_map_type(Self::new(key)?.raw(), Self::new(value)?.raw()))
                }
                Type::Struct(fields) => {
                    let names = fields.iter().map(|(name, _)| c_string(name)).collect::<Result<Vec<_>>>()?;
                    let types = fields.iter().map(|(_, ty)| Self::new(ty)).collect::<Result<Vec<_>>>()?;
                    let mut raw_names: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
                    let mut raw_types: Vec<_> = types.iter().map(Self::raw).collect();
                    let count = fields.len() as u64;
                    Self::own(ffi::duckdb_create_struct_type(raw_types.as_mut_ptr(), raw_names.as_mut_ptr(), count))
                }
                Type::Opaque(_) => Self::new(&Type::Null)?,
                _ => {
                    let known = PLAIN.iter().find(|(_, plain)| plain == ty);
                    Self::plain(known.ok_or_else(|| error!(Internal, "no DuckDB type for {ty}"))?.0)
                }
            })
        }
    }

    /// An `ENUM` is described as text and an `ARRAY` as a list, which is how their values are read.
    pub fn describe(&self) -> Type {
        let raw = self.raw();
        // SAFETY: each accessor is called on the kind of type that it is for, and returns something that we own.
        unsafe {
            let child = |child| Box::new(Self::own(child).describe());
            match self.id() {
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_VARCHAR
                    if owned_text(ffi::duckdb_logical_type_get_alias(raw)) == "JSON" =>
                {
                    Type::Json
                }
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_ENUM => Type::Varchar,
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_DECIMAL => {
                    Type::Decimal(ffi::duckdb_decimal_width(raw), ffi::duckdb_decimal_scale(raw))
                }
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_LIST => Type::List(child(ffi::duckdb_list_type_child_type(raw))),
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_ARRAY => Type::List(child(ffi::duckdb_array_type_child_type(raw))),
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_MAP => {
                    Type::Map(child(ffi::duckdb_map_type_key_type(raw)), child(ffi::duckdb_map_type_value_type(raw)))
                }
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_STRUCT => {
                    let field = |position| {
                        let name = owned_text(ffi::duckdb_struct_type_child_name(raw, position));
                        (name, *child(ffi::duckdb_struct_type_child_type(raw, position)))
                    };
                    Type::Struct((0..ffi::duckdb_struct_type_child_count(raw)).map(field).collect())
                }
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_VARIANT => Type::Opaque("VARIANT".into()),
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_UNION => Type::Opaque("UNION".into()),
                id => match PLAIN.iter().find(|(plain, _)| *plain == id) {
                    Some((_, ty)) => ty.clone(),
                    None => Type::Opaque(format!("type {id}")),
                },
            }
        }
    }
}

/// How many bytes DuckDB gives a decimal of this many digits.
pub(super) fn decimal_bytes(width: u8) -> usize {
    match width {
        ..=4 => 2,
        5..=9 => 4,
        10..=18 => 8,
        _ => 16,
    }
}
