//! Turns the stream's changes to one table or partition into rows of its mirrored table.

use super::describe::lacks_key;
use super::pgoutput::Cell;
use super::rows::Rows;
use super::state::Mirrored;
use super::{Halt, Led};
use crate::data::Op;

/// How the messages about a table or a partition spell its rows.
pub struct Relation {
    pub name: String,
    table: usize,
    /// For each column of the table's description.
    places: Vec<Place>,
    /// The positions of its key's columns.
    key: Vec<usize>,
    /// Those of its enums.
    enums: Vec<usize>,
}

enum Place {
    Sent(usize),
    /// It was added since, and old rows have this in it.
    Later(Option<String>),
}

impl Place {
    fn of<'a>(&'a self, cells: &[Cell<'a>]) -> Cell<'a> {
        match self {
            Self::Sent(at) => cells.get(*at).copied().unwrap_or(Cell::Null),
            Self::Later(text) => text.as_ref().map_or(Cell::Null, |text| Cell::Text(text.as_bytes())),
        }
    }
}

impl Relation {
    /// `index` is the table's place among those that are followed, and `columns` are the stream's.
    pub fn new((name, index): (&str, usize), table: &Mirrored, columns: &[(bool, &[u8])]) -> Led<Self> {
        let (description, copy) = (table.description()?, || Halt::Copy(name.into()));
        let number = |(_, column): &(bool, &[u8])| table.names.get(&*String::from_utf8_lossy(column)).copied();
        // A column that had this name between two looks could be any.
        let numbers: Vec<_> = columns.iter().map(number).collect::<Option<_>>().ok_or_else(copy)?;
        let sent = |wanted: i16| numbers.iter().position(|number| *number == wanted);
        // Under another replica identity, an update would not say that the key has changed.
        if !description.key.iter().all(|number| sent(*number).is_some_and(|at| columns[at].0)) {
            return Err(copy());
        }
        let all = &description.columns;
        let places =
            all.iter().map(|column| sent(column.number).map_or_else(|| Place::Later(column.missing()), Place::Sent));
        Ok(Self {
            name: name.into(),
            table: index,
            places: places.collect(),
            key: (0..all.len()).filter(|at| description.key.contains(&all[*at].number)).collect(),
            enums: (0..all.len()).filter(|at| all[*at].is_enum()).collect(),
        })
    }

    /// Those that a row's enums hold, each after its column's position.
    pub fn labels<'a>(&'a self, cells: &'a [Cell]) -> impl Iterator<Item = (usize, &'a [u8])> {
        self.enums.iter().filter_map(|at| match self.places[*at].of(cells) {
            Cell::Text(text) => Some((*at, text)),
            _ => None,
        })
    }

    /// Adds a change to its table among `rows`, and returns the bytes that this took.
    pub fn push(&self, rows: &mut [Rows], is_insert: bool, old: Option<&[Cell]>, new: Option<&[Cell]>) -> Led<usize> {
        let Self { name, table, places, key, .. } = self;
        if key.is_empty() && !is_insert {
            return Err(Halt::Stop(name.clone(), lacks_key()));
        }
        let rows = &mut rows[*table];
        let (before, was) = (rows.bytes, |at: usize| old.map(|old| places[at].of(old)));
        let is = |at: usize| match (new.map(|new| places[at].of(new)), was(at)) {
            (Some(Cell::Unchanged), Some(text @ Cell::Text(_))) => Some(text),
            (cell, _) => cell,
        };
        if key.iter().any(|at| is(*at).or(was(*at)).is_none_or(|cell| !matches!(cell, Cell::Text(_)))) {
            return Err(Halt::Copy(name.clone()));
        }
        let leaves_key = old.is_some() && key.iter().any(|at| was(*at) != is(*at));
        if leaves_key {
            rows.push(Op::Delete, |at| was(at).filter(|_| key.contains(&at)).unwrap_or(Cell::Null));
        }
        if new.is_some() {
            let op = rows.push(if key.is_empty() { Op::Insert } else { Op::Upsert }, |at| is(at).unwrap_or(Cell::Null));
            if op == Op::Update && leaves_key {
                rows.mark_last_as_moved();
            }
        }
        Ok(rows.bytes - before)
    }
}
