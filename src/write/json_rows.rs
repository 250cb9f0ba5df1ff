//! JSON objects taken apart by column, in one pass over their text.

use super::input::{Cells, Names};
use super::json::{self, Json, Key};
use crate::error::{Context, Error, Result, bail, error};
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

    /// The number of rows, and each name's cells if any row has it.
    pub fn into_cells(self) -> (usize, Vec<Option<Cells<'a>>>) {
        let fill = |mut cells: Vec<_>| {
            cells.resize(self.len, None);
            Cells::Json(cells)
        };
        (self.len, self.columns.into_iter().map(|cells| (!cells.is_empty()).then(|| fill(cells))).collect())
    }

    /// `guess` is the member's place in its object.
    fn put(&mut self, guess: usize, key: &str, value: Json<'a>) -> Result<()> {
        if value.starts_with(['[', '{']) {
            json::check_depth(value, 1 + usize::from(self.is_in_array))?;
        }
        let Some(position) = self.names.position(key, guess, self.len)? else { return Ok(()) };
        let cells = &mut self.columns[position];
        if cells.len() > self.len {
            bail!(Invalid, "row {}: column {key} is given twice", self.len + 1);
        }
        cells.resize(self.len, None);
        cells.push(Some(value));
        Ok(())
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
        let mut guess = 0;
        while let Some((Key(key), value)) = members.next_entry::<Key, &RawValue>()? {
            self.put(guess, &key, value.get()).map_err(|cause| self.refuse(cause))?;
            guess += 1;
        }
        self.len += 1;
        Ok(())
    }
}
