//! A keyed table's pending changes, folded a layer at a time, so that a read folds only the newest few.

use super::overlay::{Layer, Overlay, Shown};
use crate::data::{Changes, Op, Table, keys};
use crate::error::Result;
use crate::ids::Lsn;
use crate::pending::fold;
use arrow::array::{BooleanBufferBuilder, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::row::Rows;
use hashbrown::HashTable;
use lakefront_core::entry::Step;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

const MOST_LAYER_WEIGHT: u64 = 256 << 10;

/// The layers hold the changes above `after` and up to `end`.
pub struct Stack {
    pub after: Lsn,
    pub end: Lsn,
    /// The newest changes are folded anew for each read, until they weigh this much. Then they become a layer that stays.
    layer_weight: u64,
    /// The table, if it is emptied before the layers.
    truncated: Option<Arc<Table>>,
    layers: Vec<Indexed>,
    /// Where each key shows: the number of its layer, and of its row there.
    places: HashTable<(u32, u32)>,
    hasher: RandomState,
}

struct Indexed {
    shown: Shown,
    keys: Rows,
    /// The weight of its rows that later layers have copied, to update them.
    copied: u64,
}

/// A layer that is to go on top.
struct Addition {
    top: Indexed,
    /// By layer, the rows that then still show, and the weight of those that were copied.
    below: BTreeMap<u32, (BooleanBuffer, u64)>,
}

impl Stack {
    pub fn new(after: Lsn, max_pending_bytes: u64) -> Self {
        let layer_weight = MOST_LAYER_WEIGHT.min(max_pending_bytes / 1024);
        Self {
            after,
            end: after,
            layer_weight,
            truncated: None,
            layers: Vec::new(),
            places: HashTable::new(),
            hasher: RandomState::new(),
        }
    }

    /// `parts` are the table's changes in order, and no entry is split among them. `end` must not be below `self.end`.
    pub fn overlay(&mut self, parts: &[Changes], end: Lsn) -> Result<Option<Overlay>> {
        let newest = self.grow(parts, end)?;
        let mut layers: Vec<_> = self.layers.iter().map(|layer| layer.shown.clone()).collect();
        if !newest.is_empty() {
            let Addition { top, below } = self.prepare(&newest)?;
            below.into_iter().for_each(|(number, (rows, _))| layers[number as usize].rows = rows);
            layers.push(top.shown);
        }
        Ok(Overlay::new(layers, self.truncated.as_ref()))
    }

    /// Changes that, in this order, do to the keys `wanted` what all of them do. Some are to other keys.
    pub fn changes_of(&mut self, parts: &[Changes], end: Lsn, wanted: &Rows) -> Result<Vec<Changes>> {
        let (newest, mut found) = (self.grow(parts, end)?, BTreeMap::<u32, Vec<u32>>::new());
        wanted
            .iter()
            .filter_map(|key| self.place(key.data()))
            .for_each(|(layer, row)| found.entry(layer).or_default().push(row));
        let rows =
            found.into_iter().map(|(layer, rows)| self.layers[layer as usize].shown.layer.folded.take(&rows.into()));
        let truncate = self.truncated.iter().map(|table| Ok(Changes::blank(Op::Truncate, table, 1)));
        truncate.chain(rows).chain(newest.into_iter().map(Ok)).collect()
    }

    fn place(&self, key: &[u8]) -> Option<(u32, u32)> {
        self.places.find(self.hasher.hash_one(key), |place| key_at(&self.layers, *place) == key).copied()
    }

    /// Adds layers, and returns the changes up to `end` that are too few for one.
    fn grow(&mut self, parts: &[Changes], end: Lsn) -> Result<Vec<Changes>> {
        let (start, mut newest, mut weight) = (self.end, Vec::new(), 0);
        let parts = parts.iter().filter(|part| part.lsn(part.len() - 1) > start);
        for part in parts.map(|part| part.between(start, end)).filter(|part| part.len() > 0) {
            let last = part.lsn(part.len() - 1);
            // The layers must end behind a truncate, or a read of an earlier moment would use them.
            let truncates = part.truncates();
            if truncates {
                (self.truncated, self.layers, self.places, newest) =
                    (Some(part.table.clone()), Vec::new(), HashTable::new(), Vec::new());
            }
            weight += part.weight();
            newest.push(if truncates { part.kept() } else { part });
            if truncates || weight >= self.layer_weight {
                self.keep(self.prepare(&std::mem::take(&mut newest))?)?;
                (self.end, weight) = (last, 0);
            }
        }
        Ok(newest)
    }

    fn prepare(&self, parts: &[Changes]) -> Result<Addition> {
        let own = fold(&Changes::concat(parts)?)?;
        let own_keys = keys(&own)?;
        // By layer, the rows whose keys come again, and whether as an update.
        let mut met: BTreeMap<u32, Vec<(u32, bool)>> = BTreeMap::new();
        for (row, key) in own_keys.iter().enumerate() {
            if let Some((layer, earlier)) = self.place(key.data()) {
                met.entry(layer).or_default().push((earlier, own.op(row) == Op::Update));
            }
        }
        let (mut below, mut copies) = (BTreeMap::new(), Vec::new());
        for (number, rows) in met {
            let Shown { layer, rows: shown } = &self.layers[number as usize].shown;
            let mut left = BooleanBufferBuilder::new(shown.len());
            left.append_buffer(shown);
            rows.iter().for_each(|(row, _)| left.set_bit(*row as usize, false));
            let updated: UInt32Array = rows.iter().filter(|(_, is_update)| *is_update).map(|(row, _)| *row).collect();
            let copy = (!updated.is_empty()).then(|| layer.folded.take(&updated)).transpose()?;
            below.insert(number, (left.finish(), copy.as_ref().map_or(0, Step::weight)));
            copies.extend(copy);
        }
        if copies.is_empty() {
            return Ok(Addition {
                top: Indexed { shown: Shown::whole(Layer::of_folded(own)), keys: own_keys, copied: 0 },
                below,
            });
        }
        copies.push(own);
        Ok(Addition { top: Indexed::new(fold(&Changes::concat(&copies)?)?)?, below })
    }

    fn keep(&mut self, Addition { top, below }: Addition) -> Result<()> {
        self.layers.push(top);
        self.index(self.layers.len() - 1, None);
        for (number, (rows, copied)) in below {
            let layer = &mut self.layers[number as usize];
            (layer.shown.rows, layer.copied) = (rows, layer.copied + copied);
            // Or a large row that is updated again and again would stay in every layer.
            if layer.copied > layer.shown.layer.folded.weight() / 2 {
                let left = layer.shown.rows.set_indices_u32().collect();
                let smaller = Indexed::new(layer.shown.layer.folded.take(&left)?)?;
                let old = std::mem::replace(layer, smaller);
                self.index(number as usize, Some(&old));
            }
        }
        Ok(())
    }

    /// Points the keys of a layer to it. `old` is the layer that it has replaced, from which its keys come.
    fn index(&mut self, number: usize, old: Option<&Indexed>) {
        let Self { layers, places, hasher, .. } = self;
        let keys = (0..).zip(&layers[number].keys).map(|(row, key)| ((number as u32, row), key.data()));
        if let Some(old) = old {
            // Rows only move forward, so no new place is taken for an old one that is still to come.
            for ((place, key), row) in keys.zip(old.shown.rows.set_indices_u32()) {
                if let Some(found) = places.find_mut(hasher.hash_one(key), |found| *found == (place.0, row)) {
                    *found = place;
                }
            }
            return;
        }
        let rehash = |place: &_| hasher.hash_one(key_at(layers, *place));
        for (place, key) in keys {
            places.entry(hasher.hash_one(key), |found| key_at(layers, *found) == key, rehash).insert(place);
        }
    }
}

impl Indexed {
    fn new(folded: Changes) -> Result<Self> {
        Ok(Self { keys: keys(&folded)?, shown: Shown::whole(Layer::of_folded(folded)), copied: 0 })
    }
}

fn key_at(layers: &[Indexed], (layer, row): (u32, u32)) -> &[u8] {
    layers[layer as usize].keys.row(row as usize).data()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::Row;
    use crate::data::samples::{changes, history, one_by_one, patch, start};
    use crate::live::Part;

    fn rows(overlay: &Arc<Overlay>, part: Part) -> Vec<Row> {
        let shown = |(batch, shown): (crate::data::Batch, BooleanBuffer)| {
            batch.rows().unwrap().into_iter().enumerate().filter(move |(row, _)| shown.value(*row)).map(|(_, row)| row)
        };
        overlay.clone().batches(part).flat_map(shown).collect()
    }

    proptest::proptest! {
        #[test]
        fn each_read_shows_the_changes_one_by_one(history in history(), entry_rows in 1..5usize, stride in 1..4usize) {
            let entry = |(lsn, rows): (u64, &[_])| Changes { lsns: vec![lsn; rows.len()].into(), ..changes(rows) };
            let parts: Vec<_> = (1..).zip(history.chunks(entry_rows)).map(entry).collect();
            let mut stack = Stack::new(Lsn(0), 500 << 10);
            for end in (1..=parts.len()).step_by(stride) {
                let overlay = Arc::new(stack.overlay(&parts, Lsn(end as u64)).unwrap().unwrap());
                let at_once = Layer::new(&Changes::concat(&parts[..end]).unwrap()).unwrap();
                assert_eq!(overlay.outline.patched, at_once.outline.patched);
                let (lake, mut actual) = (start(), start());
                for row in rows(&overlay, Part::Keys) {
                    actual.remove(&row.get(0).unwrap());
                }
                for row in rows(&overlay, Part::Rows) {
                    assert!(actual.insert(row.get(0).unwrap(), [1, 2].map(|at| row.get(at).unwrap())).is_none());
                }
                for row in rows(&overlay, Part::Patches) {
                    let Some((key, mut cells)) = lake.get_key_value(&row.get(0).unwrap()).map(|(k, v)| (*k, *v)) else { continue };
                    patch(&mut cells, &overlay.outline.patched, &row);
                    assert!(actual.insert(key, cells).is_none());
                }
                assert_eq!(actual, one_by_one(&history[..history.len().min(end * entry_rows)]));
            }
        }
    }

    #[test]
    fn a_row_that_is_updated_again_and_again_is_kept_once() {
        let entry = |lsn: u64| {
            let op = if lsn == 1 { Op::Upsert } else { Op::Update };
            Changes { lsns: vec![lsn].into(), ..changes(&[(op, 1, [Some(Some(lsn as i64)), None])]) }
        };
        let mut stack = Stack::new(Lsn(0), 500 << 10);
        stack.overlay(&(1..=100).map(entry).collect::<Vec<_>>(), Lsn(100)).unwrap();
        assert!(stack.layers.len() > 10);
        assert_eq!(stack.layers.iter().map(|layer| layer.shown.rows.len()).sum::<usize>(), 1);
    }
}
