//! Reads the rows of keys that the core's cache lacks: from the pending entries, and from the lake where those do not tell.

use crate::data::{Changes, Op, keys};
use crate::error::Result;
use crate::host::Connection;
use crate::live::Live;
use crate::store::{Moment, Store};
use crate::stored::StoredRows;
use arrow::array::UInt32Array;
use lakefront_core::entry::Step;
use lakefront_core::rows::KeyRows;
use std::collections::HashMap;

pub struct Lookup<'a> {
    pub store: &'a Store,
    pub live: &'a Live,
    pub stored: &'a StoredRows,
}

impl Lookup<'_> {
    /// The core's `Load`.
    pub fn load(
        &self,
        connection: &Connection,
        moment: &Moment,
        step: &Changes,
        rows: &[usize],
    ) -> Result<Vec<KeyRows>> {
        let rows: UInt32Array = rows.iter().map(|row| *row as u32).collect();
        let wanted = Changes::all(Op::Delete, step.table.clone(), step.take(&rows)?.columns);
        let keys = keys(&wanted)?;
        let places: HashMap<_, _> = keys.iter().enumerate().map(|(place, key)| (key.data(), place)).collect();
        let each = |changes: &Changes, visit: &mut dyn FnMut(usize, usize) -> Result<()>| {
            changes.each_key(&mut |row, key| places.get(key).map_or(Ok(()), |place| visit(row, *place)))
        };

        let (pending, mut is_replaced) =
            (self.live.changes_of(self.store, connection, moment, &wanted)?, vec![false; rows.len()]);
        for changes in &pending {
            // Only the first can, so nothing that is found has to be taken back.
            if changes.truncates() {
                is_replaced.fill(true);
            }
            each(changes, &mut |row, place| {
                is_replaced[place] |= changes.replaces(row);
                Ok(())
            })?;
        }
        let mut found = vec![KeyRows::default(); rows.len()];
        let unknown: UInt32Array =
            (0..).zip(is_replaced).filter(|(_, is_replaced)| !is_replaced).map(|(place, _)| place).collect();
        if !unknown.is_empty() {
            let columns = self.stored.find(self.store, connection, &moment.position, &wanted.take(&unknown)?)?;
            let stored = Changes::all(Op::Upsert, step.table.clone(), columns);
            // Plain SQL may have given a key several rows.
            let mut joined: HashMap<usize, Vec<u8>> = HashMap::new();
            each(&stored, &mut |row, place| {
                stored.apply(row, &[]).map(|one| joined.entry(place).or_default().extend(&*one))
            })?;
            joined.into_iter().for_each(|(place, rows)| found[place] = rows.into());
        }
        for changes in &pending {
            each(changes, &mut |row, place| changes.apply(row, &found[place]).map(|rows| found[place] = rows))?;
        }
        Ok(found)
    }
}
