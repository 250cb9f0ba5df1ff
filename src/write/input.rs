//! The argument `rows`, in any of its forms, taken apart by column.

use super::Bounds;
use super::json::{self, Json};
use super::json_rows::JsonRows;
use crate::coerce::Coerced;
use crate::data::{Column, Type};
use crate::error::{Result, bail, error};
use arrow::array::{Array, AsArray, LargeStringArray};
use arrow::buffer::BooleanBuffer;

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
    pub known: &'a [&'a str],
    pub ignore_unknown: bool,
    pub bounds: Bounds,
    /// Those of the write's earlier steps.
    pub earlier_cells: usize,
}

impl Names<'_> {
    pub fn check_rows(&self, count: usize) -> Result<()> {
        self.bounds.check_cells(count.saturating_mul(self.known.len()).saturating_add(self.earlier_cells))
    }

    /// Fields mostly come in the table's order, so `guess` is tried first.
    pub fn position(&self, name: &str, guess: usize, row: usize) -> Result<Option<usize>> {
        let is_it = |position: &usize| self.known.get(*position).is_some_and(|known| known.eq_ignore_ascii_case(name));
        let position = std::iter::once(guess).chain(0..self.known.len()).find(is_it);
        if position.is_none() && !self.ignore_unknown {
            bail!(
                Invalid,
                "row {}: there is no column {name:.200}. The columns are {:.500}. Leave the field out, or \
                 pass ignore_unknown => true",
                row + 1,
                self.known.join(", ")
            );
        }
        Ok(position)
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

/// The argument `rows`, ready for [`Input::read`].
pub fn rows(value: &Column) -> Result<Column> {
    // Even a NULL of this type may stand for a row, which must not be dropped in silence.
    if matches!(&value.ty, Type::Map(..)) || matches!(&value.ty, Type::List(item) if matches!(**item, Type::Map(..))) {
        bail!(
            Invalid,
            "rows must be structs or JSON text, not a MAP. Python makes a MAP of an empty dict, and may of one with \
             just the keys 'key' and 'value': send those as JSON"
        );
    }
    as_text(unlist(value))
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
                for (guess, (name, column)) in rows.fields().into_iter().enumerate() {
                    let is_filler = is_padded && column.values.logical_null_count() == column.len();
                    let names = Names { ignore_unknown: names.ignore_unknown || is_filler, ..names };
                    // In a padded list, the row that named the field has a value in it.
                    let row = column.values.nulls().and_then(|nulls| nulls.valid_indices().next()).unwrap_or(0);
                    if let Some(position) = names.position(&name, guess, row)? {
                        input.cells[position] = Some(Cells::Typed(column));
                    }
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
    pub fn is_given(&self, row: usize) -> bool {
        match self {
            Self::Typed(_) => true,
            Self::Json(cells) => cells[row].is_some(),
        }
    }

    /// The cells, ready to be cast to `ty`, and NULL in the rows that `skipped` marks.
    pub fn column(&self, ty: &Type, skipped: Option<&BooleanBuffer>, ignore_unknown: bool) -> Coerced<Column> {
        match (self, skipped) {
            (Self::Typed(column), Some(skipped)) => Ok(column.blank(skipped)?),
            (Self::Typed(column), _) => Ok(column.clone()),
            (Self::Json(cells), None) => json::column(cells, ty, ignore_unknown),
            (Self::Json(cells), Some(skipped)) => {
                let kept: Vec<_> = cells.iter().zip(skipped).map(|(cell, skip)| cell.filter(|_| !skip)).collect();
                json::column(&kept, ty, ignore_unknown)
            }
        }
    }
}
