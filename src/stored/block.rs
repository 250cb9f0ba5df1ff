//! A row group of a data file, and what is known of the keys in it.

use super::budget::Charge;
use super::filters::{Bloom, Rising};
use super::{Found, Key, Lookup, numbers};
use arrow::array::Array;
use arrow::datatypes::{Int64Type, UInt64Type};
use std::ops::{Range, RangeInclusive};

pub struct Block {
    pub rows: Range<u64>,
    /// Of the key's first integer column.
    pub bounds: Option<RangeInclusive<i64>>,
    pub filter: Option<(Filter, Charge)>,
}

pub enum Filter {
    Bloom(Bloom),
    Rising(Rising),
}

impl Block {
    pub fn len(&self) -> usize {
        (self.rows.end - self.rows.start) as usize
    }

    pub fn may_have(&self, key: &Key) -> bool {
        let is_outside = self.bounds.as_ref().zip(key.number).is_some_and(|(bounds, number)| !bounds.contains(&number));
        !is_outside
            && match &self.filter {
                None => true,
                Some((Filter::Bloom(bloom), _)) => bloom.may_have(key.hash),
                Some((Filter::Rising(_), _)) => self.row_of(key).is_some(),
            }
    }

    /// A key's position in the file, if the filter tells it.
    pub fn row_of(&self, key: &Key) -> Option<u64> {
        let Some((Filter::Rising(rising), _)) = &self.filter else { return None };
        Some(self.rows.start + rising.place_of(key.number?)? as u64)
    }

    /// SQL for whether a row of the file is in the block.
    pub fn has_row_sql(&self) -> String {
        format!("file_row_number >= {} AND file_row_number < {}", self.rows.start, self.rows.end)
    }

    /// `source` is the file in SQL.
    pub fn build_filter(&mut self, lookup: &Lookup, source: &str) -> Found<()> {
        let (hash, number, condition) = (lookup.hash_sql(), lookup.number_sql(), self.has_row_sql());
        let query = format!("SELECT {hash}, {number}, file_row_number FROM {source} WHERE {condition}");
        let found = lookup.connection.query(&query)?;
        let (keys, rows) = (numbers::<Int64Type>(&found, 1)?, numbers::<Int64Type>(&found, 2)?);
        let is_whole = keys.null_count() == 0 && rows.values().iter().map(|row| *row as u64).eq(self.rows.clone());
        let (size, filter) =
            match (is_whole && lookup.table.key.len() == 1).then(|| Rising::of(keys.values())).flatten() {
                Some(rising) => (rising.size(), Filter::Rising(rising)),
                None => (Bloom::size(self.len()), Filter::Bloom(Bloom::of(numbers::<UInt64Type>(&found, 0)?.values()))),
            };
        self.filter = Some((filter, lookup.charge(size)?));
        Ok(())
    }
}
