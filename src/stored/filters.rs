//! Two compact forms of a row group's keys.

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;

/// With these, a Bloom filter passes one absent key in 1,700.
const BITS_PER_ROW: usize = 16;
const PROBES: u64 = 8;

/// Of any keys, by their hashes.
pub struct Bloom(BooleanBuffer);

impl Bloom {
    /// In bytes.
    pub fn size(row_count: usize) -> usize {
        (row_count * BITS_PER_ROW / 8 + 1).next_multiple_of(64)
    }

    pub fn of(hashes: &[u64]) -> Self {
        let mut bits = zeros(8 * Self::size(hashes.len()));
        hashes.iter().for_each(|hash| probes(*hash, bits.len()).for_each(|bit| bits.set_bit(bit, true)));
        Self(bits.finish())
    }

    pub fn may_have(&self, hash: u64) -> bool {
        probes(hash, self.0.len()).all(|bit| self.0.value(bit))
    }
}

fn probes(hash: u64, bit_count: usize) -> impl Iterator<Item = usize> {
    let scale = move |mixed: u64| ((u128::from(mixed) * bit_count as u128) >> 64) as usize;
    (0..PROBES).map(move |probe| scale(hash.wrapping_add(probe.wrapping_mul(hash.rotate_left(32)))))
}

/// Rising numbers, exactly, in Elias-Fano coding. Each takes two or three bits more than the logarithm of their mean gap.
pub struct Rising {
    first: i64,
    low_width: usize,
    /// The low bits of each number's distance from the first.
    lows: BooleanBuffer,
    /// A one for each number, after as many zeros in all as the rest of that distance.
    highs: BooleanBuffer,
}

impl Rising {
    /// `None` unless they rise.
    pub fn of(numbers: &[i64]) -> Option<Self> {
        let (first, last) = (*numbers.first()?, *numbers.last().filter(|_| numbers.is_sorted_by(|a, b| a < b))?);
        let low_width = (last.abs_diff(first) / numbers.len() as u64).max(1).ilog2() as usize;
        let mut highs = zeros((last.abs_diff(first) >> low_width) as usize + numbers.len());
        let mut lows = BooleanBufferBuilder::new(low_width * numbers.len());
        for (place, distance) in numbers.iter().map(|number| number.abs_diff(first)).enumerate() {
            highs.set_bit((distance >> low_width) as usize + place, true);
            lows.append_packed_range(0..low_width, &distance.to_le_bytes());
        }
        Some(Self { first, low_width, lows: lows.finish(), highs: highs.finish() })
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        self.lows.inner().capacity() + self.highs.inner().capacity()
    }

    pub fn place_of(&self, number: i64) -> Option<usize> {
        let distance = (number >= self.first).then(|| number.abs_diff(self.first))?;
        let high = usize::try_from(distance >> self.low_width).ok()?;
        // The whole words with fewer zeros in all than that hold only lower numbers.
        let (mut start, mut lower) = (0, 0);
        for word in self.highs.bit_chunks() {
            if start - lower + word.count_zeros() as usize >= high {
                break;
            }
            (start, lower) = (start + 64, lower + word.count_ones() as usize);
        }
        let has_low = |place: usize| {
            (0..self.low_width).all(|bit| self.lows.value(place * self.low_width + bit) == (distance >> bit & 1 == 1))
        };
        let rest = self.highs.slice(start, self.highs.len() - start);
        let highs = (lower..).zip(rest.set_indices()).map(|(place, bit)| (place, start + bit - place));
        let mut near = highs.take_while(|(_, found)| *found <= high);
        near.find(|(place, found)| *found == high && has_low(*place)).map(|(place, _)| place)
    }
}

pub fn zeros(count: usize) -> BooleanBufferBuilder {
    let mut bits = BooleanBufferBuilder::new(count);
    bits.append_n(count, false);
    bits
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn rising_numbers_have_their_places(numbers in prop::collection::vec(any::<i64>(), 1..400), shift in 0..64) {
            let mut numbers: Vec<_> = numbers.iter().map(|number| number >> shift).collect();
            numbers.sort_unstable();
            numbers.dedup();
            let rising = Rising::of(&numbers).unwrap();
            let near = numbers.iter().flat_map(|number| [-1, 0, 1].map(|step| number.wrapping_add(step)));
            for number in near.chain([i64::MIN, i64::MAX]) {
                assert_eq!(rising.place_of(number), numbers.binary_search(&number).ok());
            }
        }
    }
}
