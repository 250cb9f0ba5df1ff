//! A row group of a data file, and what is known of the keys in it.

use super::budget::Charge;
use super::{Found, Key, Lookup, Miss, numbers};
use arrow::array::BooleanBufferBuilder;
use arrow::datatypes::{Int64Type, UInt64Type};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// With these, a Bloom filter passes one absent key in 1,700.
const BITS_PER_ROW: u64 = 16;
const PROBES: u64 = 8;

pub struct Block {
    pub rows: Range<u64>,
    /// Of the key's first integer column.
    pub bounds: Option<RangeInclusive<i64>>,
    pub filter: Option<Filter>,
    pub was_read_in_vain: Arc<AtomicBool>,
}

pub struct Filter {
    /// In a dense block, one for each number within its bounds. Otherwise a Bloom filter of the keys' hashes.
    bits: BooleanBufferBuilder,
    /// Whether the block is dense and its keys rise, so that the bits before a key's count the rows before it.
    gives_rows: bool,
    _charge: Charge,
}

impl Block {
    /// The bounds, if the key is one integer and its values lie close together.
    pub fn dense(&self, lookup: &Lookup) -> Option<&RangeInclusive<i64>> {
        let is_close = |bounds: &&RangeInclusive<i64>| bounds.end().abs_diff(*bounds.start()) < self.bloom_bits();
        self.bounds.as_ref().filter(is_close).filter(|_| lookup.table.key.len() == 1)
    }

    fn bloom_bits(&self) -> u64 {
        (self.rows.end - self.rows.start) * BITS_PER_ROW
    }

    pub fn filter_bits(&self, lookup: &Lookup) -> usize {
        self.dense(lookup).map_or(self.bloom_bits(), |bounds| bounds.end().abs_diff(*bounds.start()) + 1) as usize
    }

    pub fn may_have(&self, lookup: &Lookup, key: &Key) -> bool {
        if self.bounds.as_ref().zip(key.number).is_some_and(|(bounds, number)| !bounds.contains(&number)) {
            return false;
        }
        match (&self.filter, self.dense(lookup)) {
            (None, _) => true,
            (Some(filter), Some(bounds)) => key.number.is_some_and(|number| filter.bits.get_bit(place(bounds, number))),
            (Some(filter), None) => probes(key.hash, filter.bits.len()).all(|bit| filter.bits.get_bit(bit)),
        }
    }

    /// The position in the file of a key that the block may have, if the filter tells it.
    pub fn row_of(&self, key: &Key) -> Option<u64> {
        let filter = self.filter.as_ref().filter(|filter| filter.gives_rows)?;
        let bits_before = place(self.bounds.as_ref()?, key.number?);
        let before = arrow::util::bit_chunk_iterator::UnalignedBitChunk::new(filter.bits.as_slice(), 0, bits_before);
        Some(self.rows.start + before.count_ones() as u64)
    }

    /// The block's rows in SQL, to which conditions can be added. `source` is its file.
    pub fn rows_sql(&self, source: &str) -> String {
        format!("FROM {source} WHERE file_row_number >= {} AND file_row_number < {}", self.rows.start, self.rows.end)
    }

    pub fn build_filter(&mut self, lookup: &Lookup, source: &str) -> Found<()> {
        let mut bits = BooleanBufferBuilder::new(self.filter_bits(lookup));
        let _charge = lookup.charge(bits.capacity() / 8)?;
        bits.append_n(self.filter_bits(lookup), false);
        let read = |cells: String| lookup.connection.query(&format!("SELECT {cells} {}", self.rows_sql(source)));
        let mut gives_rows = false;
        if let Some(bounds) = self.dense(lookup) {
            let found = read(format!("{}, file_row_number", lookup.number_sql()))?;
            let (keys, rows) = (numbers::<Int64Type>(&found, 0)?, numbers::<Int64Type>(&found, 1)?);
            for key in keys.iter().flatten() {
                bits.set_bit(bounds.contains(&key).then(|| place(bounds, key)).ok_or(Miss::Declined)?, true);
            }
            gives_rows = keys.iter().all(|key| key.is_some())
                && keys.values().is_sorted_by(|a, b| a < b)
                && rows.values().iter().map(|row| *row as u64).eq(self.rows.clone());
        } else {
            for hash in numbers::<UInt64Type>(&read(lookup.hash_sql())?, 0)?.values() {
                probes(*hash, bits.len()).for_each(|bit| bits.set_bit(bit, true));
            }
        }
        self.filter = Some(Filter { bits, gives_rows, _charge });
        Ok(())
    }
}

fn place(bounds: &RangeInclusive<i64>, number: i64) -> usize {
    number.abs_diff(*bounds.start()) as usize
}

fn probes(hash: u64, bit_count: usize) -> impl Iterator<Item = usize> {
    let scale = move |mixed: u64| ((u128::from(mixed) * bit_count as u128) >> 64) as usize;
    (0..PROBES).map(move |probe| scale(hash.wrapping_add(probe.wrapping_mul(hash.rotate_left(32)))))
}
