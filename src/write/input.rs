//! The argument `rows`, in any of its forms, taken apart by column.

use super::Bounds;
use super::json::{self, Json};
use super::json_rows::JsonRows;
use super::sieve::Sieve;
use crate::coerce::{Caster, Coerced};
use crate::data::{Column, Type};
use crate::error::{Result, bail, error};
use arrow::array::{Array, AsArray, LargeStringArray};
use arrow::buffer::BooleanBuffer;
use std::ops::Range;

pub struct Input<'a> {
    pub len: usize,
    /// For each name that was asked for, its cells, if any row has it.
    pub cells: Vec<Option<Cells<'a>>>,
    /// Whether DuckDB may have filled in NULLs, to give several structs one type.
    pub is_padded: bool,
}

pub enum Cells<'a> {
    Typed(Column),
    /// `None` where a row lacks the key.
    Json(Vec<Option<Json<'a>>>),
}

/// What `rows` may hold.
#[derive(Clone, Copy)]
pub struct Names<'a> {
    /// The table's columns, and perhaps one more that says what a row does.
    pub known: &'a [&'a str],
    pub column_count: usize,
    pub ignore_unknown: bool,
    /// Whether an unknown field is let by while it has no value.
    pub evolves: bool,
    pub sieve: &'a Sieve,
    pub bounds: Bounds,
    /// Those of the write's earlier steps.
    pub earlier_cells: usize,
}

impl Names<'_> {
    pub fn check_rows(&self, count: usize) -> Result<()> {
        self.bounds.check_cells(count.saturating_mul(self.known.len()).saturating_add(self.earlier_cells))
    }

    /// Fields mostly come in the table's order, so `guess` is tried first.
    pub fn position(&self, name: &str, guess: usize) -> Option<usize> {
        let is_it = |position: &usize| self.known.get(*position).is_some_and(|known| known.eq_ignore_ascii_case(name));
        std::iter::once(guess).chain(0..self.known.len()).find(is_it)
    }

    /// For a row that has fields, of which `ignore_unknown` has left none.
    pub fn reject_stranger(&self, row: usize) {
        let columns = || self.known[..self.column_count].join(", ");
        self.sieve.reject(row, || {
            error!(Invalid, "row {}: none of its fields is a column. The columns are {:.500}", row + 1, columns())
        });
    }
}

/// An argument that is one text counts as its bytes alone, as the limit is stated for those.
pub fn check_argument_size(value: &Column) -> Result<()> {
    crate::log::check_size(value.size().saturating_sub(size_of::<[i64; 2]>()))
}

/// Messages from a queue come as bytes.
pub fn as_text(value: Column) -> Result<Column> {
    let Some(bytes) = value.values.as_binary_opt::<i64>().filter(|_| value.ty == Type::Blob) else { return Ok(value) };
    let text = LargeStringArray::try_from_binary(bytes.clone());
    Ok(Column::new(
        Type::Varchar,
        text.map_err(|_| error!(Invalid, "the bytes are not JSON in UTF-8: decode them first"))?,
    ))
}

/// Spells each byte that is no UTF-8 as `\xFF`. That is not JSON, so it spoils its own line and no other.
fn as_any_text(value: Column) -> Result<Column> {
    let spell = |bytes: &[u8]| -> String {
        bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
    };
    as_text(value.clone()).or_else(|_| {
        let texts: LargeStringArray = value.values.as_binary::<i64>().iter().map(|bytes| bytes.map(spell)).collect();
        Ok(Column::new(Type::Varchar, texts))
    })
}

/// The argument `rows`, ready for [`Input::read`].
pub fn rows(value: &Column, is_lenient: bool) -> Result<Column> {
    // Even a NULL of this type may stand for a row, which must not be dropped in silence.
    if matches!(&value.ty, Type::Map(..)) || matches!(&value.ty, Type::List(item) if matches!(**item, Type::Map(..))) {
        bail!(
            Invalid,
            "rows must be structs or JSON text, not a MAP. Python makes a MAP of an empty dict, and may of one with \
             just the keys 'key' and 'value': send those as JSON"
        );
    }
    if is_lenient { as_any_text(unlist(value)) } else { as_text(unlist(value)) }
}

/// The items of a list, or the one value that is no list. NULL has none.
pub fn unlist(value: &Column) -> Column {
    match value.elements().filter(|_| matches!(value.ty, Type::List(_))) {
        _ if value.values.logical_null_count() > 0 => Column::nulls(&Type::Null, 0),
        Some((_, items)) => items,
        None => value.clone(),
    }
}

impl<'a> Input<'a> {
    /// `is_padded` says that these rows share their fields with those of other steps.
    pub fn read(rows: &'a Column, names: Names, is_padded: bool) -> Result<Self> {
        let mut input = Self { len: rows.len(), cells: names.known.iter().map(|_| None).collect(), is_padded: false };
        if let Some(row) = rows.values.logical_nulls().and_then(|nulls| (!nulls.inner()).set_indices().next()) {
            bail!(Invalid, "row {} is NULL: leave it out of the list", row + 1);
        }
        match &rows.ty {
            _ if rows.len() == 0 => {}
            Type::Varchar | Type::Json => {
                let mut read = JsonRows::new(names);
                rows.values.as_string::<i64>().iter().flatten().try_for_each(|text| read.add(text))?;
                (input.len, input.cells) = read.into_cells();
            }
            Type::Struct(fields) if fields.iter().all(|(name, _)| !name.is_empty()) => {
                names.check_rows(rows.len())?;
                input.is_padded = is_padded || rows.len() > 1;
                let mut has_ignored = false;
                for (guess, (name, column)) in rows.fields().into_iter().enumerate() {
                    let is_filler = is_padded && column.values.logical_null_count() == column.len();
                    match names.position(&name, guess) {
                        Some(position) => input.cells[position] = Some(Cells::Typed(column)),
                        None if is_filler || names.evolves && column.first_with_value().is_none() => {}
                        None if names.ignore_unknown => has_ignored = true,
                        None => {
                            // In a padded list, the rows that named the field have a value in it.
                            let is_named = |row: &usize| !column.is_null(*row) || column.is_all_null();
                            (0..rows.len()).filter(is_named).for_each(|row| names.sieve.reject_field(row, &name));
                        }
                    }
                }
                if has_ignored && input.cells[..names.column_count].iter().all(Option::is_none) {
                    (0..rows.len()).for_each(|row| names.reject_stranger(row));
                }
            }
            ty => {
                bail!(Invalid, "rows must be a struct such as {{id: 1}}, a list of structs, or JSON text, not {ty}")
            }
        }
        Ok(input)
    }
}

impl Cells<'_> {
    pub fn len(&self) -> usize {
        match self {
            Self::Typed(column) => column.len(),
            Self::Json(cells) => cells.len(),
        }
    }

    pub fn is_given(&self, row: usize) -> bool {
        match self {
            Self::Typed(_) => true,
            Self::Json(cells) => cells[row].is_some(),
        }
    }

    pub fn is_number(&self, row: usize) -> bool {
        match self {
            Self::Typed(column) => column.ty.is_number(),
            Self::Json(cells) => {
                cells[row].is_some_and(|cell| cell.starts_with(|first: char| first == '-' || first.is_ascii_digit()))
            }
        }
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        match self {
            Self::Typed(column) => Self::Typed(column.slice(rows.start, rows.len())),
            Self::Json(cells) => Self::Json(cells[rows].to_vec()),
        }
    }

    /// NULL in the rows that `blanked` marks.
    pub fn blank(&self, blanked: &BooleanBuffer) -> Result<Self> {
        Ok(match self {
            Self::Typed(column) => Self::Typed(column.blank(blanked)?),
            Self::Json(cells) => {
                Self::Json(cells.iter().zip(blanked).map(|(cell, is_blanked)| cell.filter(|_| !is_blanked)).collect())
            }
        })
    }

    /// The cells, ready to be cast to `ty`.
    pub fn column(&self, ty: &Type, caster: &Caster) -> Coerced<Column> {
        match self {
            Self::Typed(column) => Ok(column.clone()),
            Self::Json(cells) => json::column(cells, ty, caster),
        }
    }
}
