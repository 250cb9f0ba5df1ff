//! One table's changes as the source has spelled them, until they are written.

use super::describe::Description;
use super::pgoutput::Cell;
use super::types;
use crate::coerce::{BadValue, Caster, with_plain_zeros};
use crate::data::{Changes, Column, Field, Op, Table};
use crate::error::{Error, Kind, Result, bail, error};
use crate::host::Connect;
use crate::pending::check_values;
use arrow::array::{LargeBinaryBuilder, LargeStringArray, UInt8Array, UInt64Array};
use std::collections::HashSet;
use std::sync::Arc;

/// What a cell takes at most, once it has its type, besides its text.
const CELL_BYTES: usize = 17;

pub struct Rows {
    ops: Vec<u8>,
    /// For each of the description's columns.
    texts: Vec<LargeBinaryBuilder>,
    /// The rows and columns of the cells that an update has left alone.
    unchanged: HashSet<(usize, usize)>,
    /// The updates that lack cells and have a new key. Each follows the delete of its old key.
    moves: Vec<usize>,
    pub bytes: usize,
}

/// Rows that are complete.
pub struct Texts {
    ops: UInt8Array,
    columns: Vec<LargeStringArray>,
    unchanged: HashSet<(usize, usize)>,
    pub moves: Vec<usize>,
}

impl Rows {
    pub fn new(width: usize) -> Self {
        let texts = (0..width).map(|_| LargeBinaryBuilder::with_capacity(0, 0)).collect();
        Self { ops: Vec::new(), texts, unchanged: HashSet::new(), moves: Vec::new(), bytes: 0 }
    }

    /// `cell` is given each column's position, in order. An upsert that lacks a cell becomes an update.
    pub fn push<'a>(&mut self, mut op: Op, mut cell: impl FnMut(usize) -> Cell<'a>) -> Op {
        for (position, texts) in self.texts.iter_mut().enumerate() {
            match cell(position) {
                Cell::Text(text) => {
                    self.bytes += text.len();
                    texts.append_value(text);
                }
                Cell::Null => texts.append_null(),
                Cell::Unchanged => {
                    op = Op::Update;
                    self.unchanged.insert((self.ops.len(), position));
                    texts.append_null();
                }
            }
        }
        self.bytes += 1 + CELL_BYTES * self.texts.len();
        self.ops.push(op as u8);
        op
    }

    pub fn has_moves(&self) -> bool {
        !self.moves.is_empty()
    }

    pub fn mark_last_as_moved(&mut self) {
        self.moves.push(self.ops.len() - 1);
    }

    /// Leaves it empty. `None` if it was.
    pub fn take(&mut self) -> Result<Option<Texts>> {
        if self.ops.is_empty() {
            return Ok(None);
        }
        let Self { ops, mut texts, unchanged, moves, .. } = std::mem::replace(self, Self::new(self.texts.len()));
        let columns = texts.iter_mut().map(|texts| {
            LargeStringArray::try_from_binary(texts.finish()).map_err(|_| error!(Invalid, "a value is not UTF-8"))
        });
        Ok(Some(Texts { ops: ops.into(), columns: columns.collect::<Result<_, _>>()?, unchanged, moves }))
    }
}

impl Texts {
    pub fn len(&self) -> usize {
        self.ops.len()
    }

    /// In the types that the lake's table has. An error of the kind `Invalid` says that it cannot take them.
    pub fn changes(&self, connect: &dyn Connect, source: &Description, table: &Arc<Table>) -> Result<Changes> {
        if let Some(column) = source.columns.iter().find(|column| table.position(&column.name).is_none()) {
            bail!(Invalid, "the lake's table has lost the column {}", column.name);
        }
        let place =
            |field: &Field| source.columns.iter().position(|column| column.name.eq_ignore_ascii_case(&field.name));
        let (places, len): (Vec<_>, _) = (table.fields.iter().map(place).collect(), self.ops.len());
        let caster = Caster { time_zone: Some("UTC"), ..Caster::new(connect) };
        let column = |(field, place): (&Field, &Option<usize>)| {
            let Some(place) = *place else { return Ok(Column::nulls(&field.ty, len)) };
            // A type that the user has chosen must not round.
            let caster = &Caster { evolves: field.ty != source.lake_type(&source.columns[place]), ..caster };
            types::decode(caster, &self.columns[place], &field.ty)
                .map_err(|bad| unfit(field, bad))
                .and_then(with_plain_zeros)
        };
        let is_named =
            |row, position: usize| places[position].is_some_and(|place| !self.unchanged.contains(&(row, place)));
        let changes = Changes {
            table: table.clone(),
            lsns: UInt64Array::from_value(0, len),
            ops: self.ops.clone(),
            named: Changes::name_columns(&self.ops, places.len(), is_named),
            columns: table.fields.iter().zip(&places).map(column).collect::<Result<_>>()?,
        };
        for (position, field) in table.fields.iter().enumerate() {
            check_values(&caster, &changes, position, 0..len).map_err(|bad| unfit(field, bad))?;
        }
        Ok(changes)
    }
}

fn unfit(field: &Field, BadValue { cause, .. }: BadValue) -> Error {
    if cause.kind != Kind::Invalid {
        return cause;
    }
    error!(Invalid, "the lake's column {}, a {}, cannot hold a value: {cause}", field.name, field.ty)
}
