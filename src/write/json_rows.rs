//! JSON objects taken apart by column, in one pass over their text.

use super::input::{Cells, Names};
use super::json::{self, Json, Key};
use crate::error::{Context, Error, Result, error};
use crate::log::check_size;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

pub struct JsonRows<'a, 'n> {
    names: Names<'n>,
    len: usize,
    /// For each name, its cells up to the last row that has it.
    columns: Vec<Vec<Option<Json<'a>>>>,
    is_in_array: bool,
    /// Why the reading stopped, if the text itself is not at fault. serde's error cannot carry it.
    refusal: Option<Error>,
}

/// What has become of a member of a row.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Member {
    Other,
    Ignored,
    Column,
}

impl<'a, 'n> JsonRows<'a, 'n> {
    pub fn new(names: Names<'n>) -> Self {
        Self { names, len: 0, columns: vec![Vec::new(); names.known.len()], is_in_array: false, refusal: None }
    }

    /// `text` has objects and arrays of objects, one after another.
    pub fn add(&mut self, text: &'a str) -> Result<()> {
        let (earlier, mut rest) = (self.len, text.trim_start_matches('\u{feff}'));
        loop {
            rest = rest.trim_start_matches([' ', '\t', '\r', '\n']);
            if rest.is_empty() {
                return Ok(());
            }
            let mut reader = serde_json::Deserializer::from_str(rest);
            if let Err(cause) = reader.deserialize_any(&mut *self) {
                if self.names.sieve.is_lenient && self.refusal.is_none() {
                    self.forget_from(earlier);
                    return json::pieces(text).into_iter().try_for_each(|piece| self.add_or_reject(piece));
                }
                // These word the fault better than serde does.
                let documents = json::documents(text)?;
                self.refusal.take().map_or(Ok(()), Err)?;
                let row = documents.get(self.len - earlier).map(|row| json::members(row)).transpose();
                row.context(|| format!("row {}", self.len + 1))?;
                return Err(error!(Invalid, "the text is not JSON: {cause}"));
            }
            rest = &rest[reader.into_iter::<()>().byte_offset()..];
        }
    }

    fn add_or_reject(&mut self, piece: &'a str) -> Result<()> {
        let (row, mut reader) = (self.len, serde_json::Deserializer::from_str(piece));
        if reader.deserialize_map(&mut *self).and_then(|()| reader.end()).is_err() {
            self.refusal.take().map_or(Ok(()), Err)?;
            self.forget_from(row);
            self.len += 1;
            let cause =
                json::documents(piece).and_then(|_| json::members(piece)).context(|| format!("row {}", row + 1));
            self.names
                .sieve
                .reject(row, || cause.err().unwrap_or_else(|| error!(Invalid, "row {}: it is not JSON", row + 1)));
        }
        Ok(())
    }

    fn forget_from(&mut self, row: usize) {
        (self.len, self.is_in_array) = (row, false);
        self.columns.iter_mut().for_each(|cells| cells.truncate(row));
        self.names.sieve.forget_from(row);
    }

    /// The number of rows, and each name's cells if any row has it.
    pub fn into_cells(self) -> (usize, Vec<Option<Cells<'a>>>) {
        let fill = |mut cells: Vec<_>| {
            cells.resize(self.len, None);
            Cells::Json(cells)
        };
        (self.len, self.columns.into_iter().map(|cells| (!cells.is_empty()).then(|| fill(cells))).collect())
    }

    /// `guess` is the member's place in its object.
    fn put(&mut self, guess: usize, key: &str, value: Json<'a>) -> Member {
        let (names, row) = (&self.names, self.len);
        if value.starts_with(['[', '{'])
            && let Err(cause) = json::check_depth(value, 1 + usize::from(self.is_in_array))
        {
            names.sieve.reject(row, || error!(Invalid, "row {}: {cause}", row + 1));
            return Member::Other;
        }
        let Some(position) = names.position(key, guess) else {
            if names.ignore_unknown {
                return Member::Ignored;
            }
            if !(names.evolves && json::is_empty(value)) {
                names.sieve.reject_field(row, key);
            }
            return Member::Other;
        };
        let cells = &mut self.columns[position];
        if cells.len() > row {
            names.sieve.reject(row, || error!(Invalid, "row {}: column {key} is given twice", row + 1));
        } else {
            cells.resize(row, None);
            cells.push(Some(value));
        }
        if position < names.column_count { Member::Column } else { Member::Other }
    }

    fn refuse<E: de::Error>(&mut self, cause: Error) -> E {
        self.refusal = Some(cause);
        E::custom("refused")
    }
}

impl<'a> DeserializeSeed<'a> for &mut JsonRows<'a, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, reader: D) -> Result<(), D::Error> {
        reader.deserialize_map(self)
    }
}

impl<'a> Visitor<'a> for &mut JsonRows<'a, '_> {
    type Value = ();

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("an object")
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut rows: A) -> Result<(), A::Error> {
        self.is_in_array = true;
        while rows.next_element_seed(&mut *self)?.is_some() {}
        self.is_in_array = false;
        Ok(())
    }

    fn visit_map<A: MapAccess<'a>>(self, mut members: A) -> Result<(), A::Error> {
        // Each cell takes at least a byte of an entry, even if it is left out.
        let fits = check_size((self.len + 1).saturating_mul(self.columns.len()));
        fits.and_then(|()| self.names.check_rows(self.len + 1)).map_err(|cause| self.refuse(cause))?;
        let (mut guess, mut best) = (0, Member::Other);
        while let Some((Key(key), value)) = members.next_entry::<Key, &RawValue>()? {
            best = best.max(self.put(guess, &key, value.get()));
            guess += 1;
        }
        if best == Member::Ignored {
            self.names.reject_stranger(self.len);
        }
        self.len += 1;
        Ok(())
    }
}
