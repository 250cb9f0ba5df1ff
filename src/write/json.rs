//! JSON text as columns. A column's type says how its values are read, and numbers stay text until they are cast.

use crate::coerce::{self, BadValue, Caster, Coerced};
use crate::data::{Column, Type, list_array, struct_array};
use crate::error::{Result, bail, error};
use arrow::array::{LargeStringArray, LargeStringBuilder};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use std::borrow::Cow;

/// DuckDB walks a JSON value by recursion.
const MAX_DEPTH: usize = 100;

/// A JSON value, as its text.
pub type Json<'a> = &'a str;

#[derive(serde::Deserialize)]
pub struct Key<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// The items of an array, or the values that follow one another in `text`.
pub fn documents(text: &str) -> Result<Vec<Json<'_>>> {
    check_depth(text, 0).and_then(|()| documents_of_any_depth(text))
}

/// The first of [`documents`], without a look at the others.
pub fn first_document(text: &str) -> Option<Json<'_>> {
    let rest = text.trim_start_matches(['\u{feff}', ' ', '\t', '\r', '\n', '[']);
    let mut values = serde_json::Deserializer::from_str(rest).into_iter::<&RawValue>().map_while(|value| value.ok());
    values.find(|value| value.get() != "null").map(RawValue::get)
}

/// As [`documents`]. Of a text that is not JSON, each line or indented document that is not either stands for itself.
pub fn pieces(text: &str) -> Vec<&str> {
    documents_of_any_depth(text).unwrap_or_else(|_| {
        let (mut rest, mut pieces) = (text.trim_start_matches('\u{feff}'), Vec::new());
        if rest.trim_ascii().lines().next().is_some_and(|first| matches!(first.trim_ascii(), "[" | "{" | "[{")) {
            return vec![rest.trim_ascii()];
        }
        while !rest.is_empty() {
            let piece;
            (piece, rest) = rest.split_at(piece_length(rest));
            pieces.extend(documents_of_any_depth(piece).unwrap_or_else(|_| vec![piece.trim_ascii()]));
        }
        pieces
    })
}

/// That of the first line, with the lines that are indented under it if it leaves a document open. Those are no rows,
/// though some may look it.
fn piece_length(text: &str) -> usize {
    let (mut lines, indent) = (text.split_inclusive('\n'), |line: &str| line.len() - line.trim_ascii_start().len());
    let first = lines.next().unwrap_or_default();
    let is_open = first.trim_ascii_end().ends_with(['[', '{', ',', ':']);
    let is_inner = |line: &&str| {
        indent(line) > indent(first) || matches!(line.trim_ascii().bytes().next(), None | Some(b'}' | b']'))
    };
    first.len() + lines.take_while(|line| is_open && is_inner(line)).map(str::len).sum::<usize>()
}

/// Whether it holds nothing but nulls, empty arrays and empty objects.
pub fn is_empty(value: Json) -> bool {
    match value.as_bytes().first() {
        Some(b'[') => items(value).is_ok_and(|items| items.into_iter().all(is_empty)),
        Some(b'{') => members(value).is_ok_and(|members| members.into_iter().all(|(_, member)| is_empty(member))),
        _ => value == "null",
    }
}

fn documents_of_any_depth(text: &str) -> Result<Vec<Json<'_>>> {
    let text = text.trim_start_matches('\u{feff}');
    let mut documents = Vec::new();
    for value in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let value = value.map_err(|cause| not_json(text, &cause))?.get();
        match value.as_bytes().first() {
            Some(b'[') => documents.extend(items(value)?),
            Some(b'n') => {}
            _ => documents.push(value),
        }
    }
    Ok(documents)
}

fn not_json(text: &str, cause: &serde_json::Error) -> crate::error::Error {
    let line = text.split('\n').nth(cause.line().saturating_sub(1)).unwrap_or_default().as_bytes();
    let rest = line.get(cause.column().saturating_sub(1)..).unwrap_or_default();
    let advice = match rest {
        _ if cause.is_eof() => "It is cut short: send whole values",
        [b'N', b'a', b'N', ..] | [b'I', b'n', b'f', ..] => "Write null, or put NaN and Infinity in double quotes",
        [b'\'', ..] => "JSON has double quotes only",
        _ if !text.contains(['{', '[']) => {
            "Send rows as structs or JSON objects. Those of a table or data frame t go in as in \
             SELECT lakefront_upsert(lake, table, list(t)) FROM t"
        }
        _ => "Send an object, an array of objects, or one object a line",
    };
    error!(Invalid, "the text is not JSON: {cause}. {advice}")
}

/// Half of a surrogate pair gets past a parser that only skips over strings, and DuckDB takes it for no JSON.
fn check_escapes(text: Json) -> Result<()> {
    if text.contains("\\ud") || text.contains("\\uD") {
        let parsed = serde_json::from_str::<serde_json::Value>(text);
        parsed.map_err(|cause| error!(Invalid, "the value is not valid JSON: {cause}"))?;
    }
    Ok(())
}

/// serde limits the depth only of what it builds, and nothing is built here. `depth` is that at which `text` stands.
pub fn check_depth(text: &str, mut depth: usize) -> Result<()> {
    let (mut in_string, mut bytes) = (false, text.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string && depth == MAX_DEPTH => {
                bail!(Invalid, "the JSON is nested more than {MAX_DEPTH} deep")
            }
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

pub fn items(array: Json<'_>) -> Result<Vec<Json<'_>>> {
    let items: Vec<&RawValue> = serde_json::from_str(array).map_err(|_| expected("an array", array))?;
    Ok(items.into_iter().map(RawValue::get).collect())
}

/// An object's members in their order, with any that repeat.
pub fn members(object: Json<'_>) -> Result<Vec<(Cow<'_, str>, Json<'_>)>> {
    struct Members;
    impl<'a> Visitor<'a> for Members {
        type Value = Vec<(Cow<'a, str>, Json<'a>)>;

        fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
            out.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let member = |(Key(key), value): (Key<'a>, &'a RawValue)| (key, value.get());
            std::iter::from_fn(|| map.next_entry().transpose()).map(|entry| entry.map(member)).collect()
        }
    }
    serde_json::Deserializer::from_str(object).deserialize_map(Members).map_err(|_| expected("an object", object))
}

/// A string's content, or the text of any other value.
pub fn text(value: Json<'_>) -> Result<Cow<'_, str>> {
    match value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        None => Ok(value.into()),
        Some(plain) if !plain.contains('\\') => Ok(plain.into()),
        Some(_) => {
            let decoded = String::deserialize(&mut serde_json::Deserializer::from_str(value));
            Ok(decoded.map_err(|cause| error!(Invalid, "the string is not Unicode: {cause}"))?.into())
        }
    }
}

/// The text from which a value is cast to `ty`. Not every text that would cast is meant so: `1000000` is no interval.
fn plain_value<'a>(value: Json<'a>, ty: &Type) -> Result<Cow<'a, str>> {
    let is_numeric = ty.is_number();
    let is_meant = match value.as_bytes().first() {
        _ if matches!(ty, Type::Varchar | Type::Opaque(_)) => true,
        Some(b'"') => true,
        Some(b't' | b'f') => *ty == Type::Boolean,
        Some(b'[' | b'{') => false,
        _ => is_numeric || *ty == Type::Boolean,
    };
    if !is_meant {
        let wanted = if is_numeric {
            "a number"
        } else if *ty == Type::Boolean {
            "true or false"
        } else {
            "a string"
        };
        return Err(expected(&format!("{wanted} for a {ty}"), value));
    }
    let text = text(value)?;
    let is_infinite = match ty {
        Type::Float => text.trim().parse().is_ok_and(f32::is_infinite),
        Type::Double => text.trim().parse().is_ok_and(f64::is_infinite),
        _ => false,
    };
    if is_infinite && text.contains(|letter: char| letter.is_ascii_digit()) {
        bail!(Invalid, "{text:.60} is too large for a {ty}");
    }
    Ok(text)
}

fn expected(what: &str, found: Json) -> crate::error::Error {
    error!(Invalid, "expected {what} in the JSON, not {found:.60}")
}

/// A column that is shaped like `ty`, with text where its plain values have yet to be cast.
pub fn column(values: &[Option<Json>], ty: &Type, caster: &Caster) -> Coerced<Column> {
    let values = values.iter().map(|value| value.filter(|value| *value != "null"));
    let nulls = || Some(values.clone().map(|value| value.is_some()).collect::<NullBuffer>());
    let at = |row| move |cause| BadValue { row, cause };
    let present = || values.clone().enumerate().filter_map(|(row, value)| Some((row, value?)));
    let may_round =
        || *ty == Type::Float || *ty == Type::Double && values.clone().flatten().any(coerce::is_too_long_for_double);
    if (ty.is_number() || *ty == Type::Boolean)
        && !(caster.evolves && may_round())
        && let Some(values) = coerce::parse(values.clone(), ty, false)
    {
        return Ok(Column { ty: ty.clone(), values });
    }
    let mut lengths = vec![0; values.len()];
    match ty {
        Type::Json => {
            present().try_for_each(|(row, value)| check_escapes(value).map_err(at(row)))?;
            Ok(Column::new(Type::Json, values.collect::<LargeStringArray>()))
        }
        Type::Struct(fields) => {
            // A field takes memory even where it is left out.
            crate::log::check_size(values.len().saturating_mul(fields.len()))?;
            let mut cells = vec![vec![None; values.len()]; fields.len()];
            for (row, object) in present() {
                for (key, value) in members(object).map_err(at(row))? {
                    match fields.iter().position(|(name, _)| name.eq_ignore_ascii_case(&key)) {
                        Some(field) if cells[field][row].replace(value).is_some() => {
                            return Err(BadValue::new(row, format!("the field {key} is given twice")));
                        }
                        None if !(caster.ignore_unknown || caster.evolves && is_empty(value)) => {
                            return Err(BadValue::new(row, format!("there is no field {key} in {ty}")));
                        }
                        _ => {}
                    }
                }
            }
            let field = |((name, ty), cells): (&(String, Type), &Vec<_>)| {
                let field = column(cells, ty, caster).map_err(|bad| bad.in_field(name))?;
                Ok(((name.clone(), field.ty), field.values))
            };
            let (types, arrays) = fields.iter().zip(&cells).map(field).collect::<Coerced<_>>()?;
            Ok(Column { ty: Type::Struct(types), values: struct_array(arrays, nulls())? })
        }
        Type::List(element) => {
            let mut elements = Vec::new();
            for (row, array) in present() {
                let items = items(array).map_err(at(row))?;
                lengths[row] = items.len();
                elements.extend(items.into_iter().map(Some));
            }
            let offsets = OffsetBuffer::from_lengths(lengths);
            let elements = column(&elements, element, caster).map_err(|bad| bad.in_list(&offsets))?;
            Ok(Column { ty: Type::list(elements.ty), values: list_array(offsets, elements.values, nulls())? })
        }
        Type::Map(_, value) => {
            let (mut keys, mut cells) = (Vec::new(), Vec::new());
            for (row, object) in present() {
                for (key, value) in members(object).map_err(at(row))? {
                    lengths[row] += 1;
                    keys.push(Some(key));
                    cells.push(Some(value));
                }
            }
            let offsets = OffsetBuffer::from_lengths(lengths);
            let cells = column(&cells, value, caster).map_err(|bad| bad.in_list(&offsets))?;
            let entries =
                struct_array(vec![std::sync::Arc::new(LargeStringArray::from_iter(keys)), cells.values], None)?;
            let ty = Type::Map(Box::new(Type::Varchar), Box::new(cells.ty));
            Ok(Column { ty, values: list_array(offsets, entries, nulls())? })
        }
        _ => {
            let mut texts =
                LargeStringBuilder::with_capacity(values.len(), values.clone().flatten().map(str::len).sum());
            for (row, value) in values.enumerate() {
                texts.append_option(value.map(|value| plain_value(value, ty)).transpose().map_err(at(row))?);
            }
            Ok(Column::new(Type::Varchar, texts.finish()))
        }
    }
}
