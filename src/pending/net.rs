//! The net effect of a table's changes, as batches for SQL to read, and the SQL that matches them with the lake's rows.

use super::fold;
use crate::coerce::can_filter_by;
use crate::data::{Batch, Changes, Column, Op, Table, Type, weigh};
use crate::ducklake::Doubts;
use crate::error::Result;
use arrow::array::BooleanArray;
use arrow::buffer::BooleanBuffer;
use lakefront_core::entry::Step;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

/// No key is in two of the parts. A column is named `c` and its position in the table.
#[derive(Clone)]
pub struct Net {
    pub outline: Outline,
    /// Whether the table is emptied first.
    pub truncates: bool,
    /// Whole rows, which replace any of the same key.
    pub rows: Batch,
    /// Keys.
    pub deletes: Batch,
    /// Keys, and for each patched column its value and a flag `set<position>` that says whether the row sets it.
    pub patches: Batch,
}

/// What SQL on a net effect depends on. A column is known by its position.
#[derive(Clone)]
pub struct Outline {
    pub table: Arc<Table>,
    /// The columns that an update sets.
    pub patched: BTreeSet<usize>,
    /// The key's columns with a value by which DuckLake would skip the wrong files.
    pub unfilterable: BTreeSet<usize>,
}

impl Net {
    pub fn of(changes: &Changes) -> Result<Self> {
        let (folded, truncates) = (&fold(&changes.kept())?, changes.truncates());
        let (outline, [rows, updates, deletes]) = (Outline::of(folded), sections(folded));
        let patches = if outline.patched.is_empty() { Batch::default() } else { outline.patches(folded, updates) };
        let deletes = cells(folded, folded.table.key.iter().copied(), deletes);
        Ok(Self { rows: cells(folded, 0..folded.columns.len(), rows), deletes, patches, outline, truncates })
    }

    pub fn table(&self) -> &Arc<Table> {
        &self.outline.table
    }

    /// Nets that together have the same effect, and each weigh about `room` at most. `patch_bytes` is what a patched row
    /// adds to that, since all of it is written again.
    pub fn pieces(&self, room: u64, patch_bytes: u64) -> impl Iterator<Item = Self> {
        let parts = [&self.rows, &self.deletes, &self.patches];
        let weight: u64 = parts.iter().map(|part| weigh(self.table(), part.len(), part.size())).sum();
        let longest = parts.iter().map(|part| part.len()).max().unwrap_or_default();
        let count = ((weight + self.patches.len() as u64 * patch_bytes).div_ceil(room) as usize)
            .min(longest)
            .max(self.truncates.into());
        (0..count).map(move |number| {
            let [rows, deletes, patches] = parts.map(|part| {
                let [start, end] = [number, number + 1].map(|number| part.len() * number / count);
                part.slice(start, end - start)
            });
            Self { outline: self.outline.clone(), truncates: self.truncates && number == 0, rows, deletes, patches }
        })
    }
}

/// Where the whole rows, the updates and the deletes of folded changes lie.
pub fn sections(folded: &Changes) -> [Range<usize>; 3] {
    let [updates, deletes] =
        [Op::Update, Op::Delete].map(|first| folded.ops.values().partition_point(|op| *op < first as u8));
    [0..updates, updates..deletes, deletes..folded.len()]
}

/// Some columns of some rows.
pub fn cells(changes: &Changes, positions: impl Iterator<Item = usize>, rows: Range<usize>) -> Batch {
    let mut batch = Batch::default();
    positions.for_each(|at| batch.push(format!("c{at}"), changes.columns[at].slice(rows.start, rows.len())));
    batch
}

impl Outline {
    pub fn of(folded: &Changes) -> Self {
        let (table, [_, updates, _]) = (folded.table.clone(), sections(folded));
        let is_set = |at: &usize| !table.key.contains(at) && updates.clone().any(|row| folded.names(row, *at));
        let patched = (0..table.fields.len()).filter(is_set).collect();
        let unfilterable = table.key.iter().copied().filter(|at| !can_filter_by(&folded.columns[*at])).collect();
        Self { table, patched, unfilterable }
    }

    /// [`Net::patches`], from these rows, which are updates.
    pub fn patches(&self, folded: &Changes, rows: Range<usize>) -> Batch {
        let mut batch = cells(folded, self.table.key.iter().chain(&self.patched).copied(), rows.clone());
        for &position in &self.patched {
            let is_set = BooleanBuffer::collect_bool(rows.len(), |row| folded.names(rows.start + row, position));
            batch.push(format!("set{position}"), Column::new(Type::Boolean, BooleanArray::new(is_set, None)));
        }
        batch
    }

    /// SQL that matches a row of the lake, as `lake_row`, with a row of one of the parts, as `pending`.
    pub fn same_key(&self) -> String {
        self.same_key_despite(&Doubts::default())
    }

    /// As [`Outline::same_key`], where `lake_row` is the table itself and not [`Doubts::source`].
    pub fn same_key_despite(&self, doubts: &Doubts) -> String {
        let equal = |position: &usize| {
            let (stored, name) = (doubts.read(*position, self.lake_column(*position)), format!("c{position}"));
            // A join hands its keys to the scan as a filter, but not those that are inside a list.
            if self.unfilterable.contains(position) {
                return format!("[{stored}] = [pending.{name}]");
            }
            // A live view runs under its reader's default_collation, which does not reach into a list.
            let by_bytes = match self.table.fields[*position].ty {
                Type::Varchar => " COLLATE C",
                // DuckDB fails with an internal error on a JSON column that is given a collation.
                Type::Json => "::VARCHAR COLLATE C",
                _ => "",
            };
            format!("{stored}{by_bytes} = pending.{name}{by_bytes}")
        };
        self.table.key.iter().map(equal).collect::<Vec<_>>().join(" AND ")
    }

    pub fn lake_column(&self, position: usize) -> String {
        format!("lake_row.{}", crate::sql::identifier(&self.table.fields[position].name))
    }

    /// SQL for a cell of `lake_row` once the patch `pending` is applied.
    pub fn patched_column(&self, position: usize) -> String {
        let old = self.lake_column(position);
        if self.patched.contains(&position) {
            format!("CASE WHEN pending.set{position} THEN pending.c{position} ELSE {old} END")
        } else {
            old
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::samples::{changes, history, one_by_one, patch, start};

    proptest::proptest! {
        #[test]
        fn the_net_effect_is_that_of_the_rows_one_by_one(rows in history(), room in 1..1000u64) {
            let mut actual = start();
            for net in Net::of(&changes(&rows)).unwrap().pieces(room, 0) {
                for row in net.deletes.rows().unwrap() {
                    actual.remove(&row.get(0).unwrap());
                }
                for row in net.rows.rows().unwrap() {
                    actual.insert(row.get(0).unwrap(), [1, 2].map(|at| row.get(at).unwrap()));
                }
                for row in net.patches.rows().unwrap() {
                    actual.entry(row.get(0).unwrap()).and_modify(|cells| patch(cells, &net.outline.patched, &row));
                }
            }
            assert_eq!(actual, one_by_one(&rows));
        }
    }
}
