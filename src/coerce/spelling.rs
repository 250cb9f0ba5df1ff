//! DuckLake spells values out in its own SQL: those that it inlines, the least and greatest of a file, a partition's,
//! and those of a filter. Some do not survive that.

use super::{BadValue, Coerced};
use crate::data::{Column, Type};
use arrow::array::{AsArray, GenericByteArray};
use arrow::datatypes::{ByteArrayType, Float32Type, Float64Type};

/// DuckLake replaces these wherever they stand in its SQL, inside quotes too.
const PLACEHOLDERS: [&str; 14] = [
    "{METADATA_CATALOG_NAME_LITERAL}",
    "{METADATA_CATALOG_NAME_IDENTIFIER}",
    "{METADATA_SCHEMA_NAME_LITERAL}",
    "{METADATA_CATALOG}",
    "{METADATA_SCHEMA_ESCAPED}",
    "{METADATA_PATH}",
    "{DATA_PATH}",
    "{SNAPSHOT_ID}",
    "{SCHEMA_VERSION}",
    "{NEXT_CATALOG_ID}",
    "{NEXT_FILE_ID}",
    "{AUTHOR}",
    "{COMMIT_MESSAGE}",
    "{COMMIT_EXTRA_INFO}",
];

fn placeholder(text: &[u8]) -> Option<&'static str> {
    let starts =
        memchr::memchr_iter(b'{', text).filter(|start| text.get(start + 1).is_some_and(u8::is_ascii_uppercase));
    starts.filter_map(|start| PLACEHOLDERS.into_iter().find(|name| text[start..].starts_with(name.as_bytes()))).next()
}

/// Refuses a text that holds a placeholder.
pub fn check_text(text: &[u8]) -> Coerced<()> {
    let Some(name) = placeholder(text) else { return Ok(()) };
    Err(BadValue::new(
        0,
        format!(
            "DuckLake takes the text {name} for a placeholder of its own, and alters it: escape it, or use a BLOB column"
        ),
    ))
}

/// `text` with `brace` for the first character of each placeholder.
pub fn escape_placeholders(text: String, brace: &str) -> String {
    if placeholder(text.as_bytes()).is_none() {
        return text;
    }
    PLACEHOLDERS.iter().fold(text, |text, name| text.replace(name, &name.replacen('{', brace, 1)))
}

/// The values one after another. What is found across two of them only errs on the side of care.
fn joined<T: ByteArrayType<Offset = i64>>(values: &GenericByteArray<T>) -> &[u8] {
    let offsets = values.offsets();
    &values.value_data()[offsets[0] as usize..offsets[offsets.len() - 1] as usize]
}

fn has_placeholder(column: &Column) -> bool {
    let texts = column.values.as_string_opt().map(joined).or(column.values.as_binary_opt().map(joined));
    texts.and_then(placeholder).is_some()
}

/// Whether DuckLake, filtering by these values, is sure to look in every file that holds one. It reads a float back as
/// another number, ends its query at a NUL, and asks Parquet's Bloom filter for a blob's text instead of its bytes.
pub fn can_filter_by(column: &Column) -> bool {
    let has_nul = column.values.as_string_opt().is_some_and(|texts| memchr::memchr(0, joined(texts)).is_some());
    !matches!(column.ty, Type::Float | Type::Double | Type::Blob) && !has_nul && !has_placeholder(column)
}

/// Whether [`can_inline`] depends on the values of a column that is not nested.
pub fn inlining_may_alter(ty: &Type, is_duckdb_catalog: bool) -> bool {
    matches!(ty, Type::Varchar | Type::Json | Type::Blob)
        || is_duckdb_catalog && matches!(ty, Type::Float | Type::Double)
}

/// Whether these values read back once they are inlined. A DuckDB catalog reads a float as a decimal first, which is
/// exact only for a few digits.
pub fn can_inline(column: &Column, is_duckdb_catalog: bool) -> bool {
    let is_short = |number: String, digits| number.bytes().filter(u8::is_ascii_digit).count() <= digits;
    match column.ty {
        Type::Float if is_duckdb_catalog => column
            .values
            .as_primitive::<Float32Type>()
            .iter()
            .flatten()
            .all(|number| is_short(format!("{number:?}"), 7)),
        Type::Double if is_duckdb_catalog => column
            .values
            .as_primitive::<Float64Type>()
            .iter()
            .flatten()
            .all(|number| is_short(format!("{number:?}"), 15)),
        _ => !column.ty.is_nested() && !has_placeholder(column),
    }
}
