//! One table's files at its newest snapshots, and which of their row groups a lookup has to read.

use super::block::Block;
use super::budget::Charge;
use super::file::File;
use super::filters::Bloom;
use super::read::Read;
use super::{Found, Key, Lookup, Miss, numbers};
use crate::ducklake::{Activity, Change, IS_INLINED, ListedFile};
use crate::ids::{History, SnapshotId};
use arrow::datatypes::UInt64Type;
use std::collections::HashMap;
use std::ops::RangeInclusive;

/// Each row group takes a query, so DuckLake's one query is as fast for more.
const MOST_READS: usize = 12;
/// It is cheaper to list a table anew than to see what more snapshots did.
const MOST_SNAPSHOTS: i64 = 1000;
const INLINING: &[Change] = &[Change::InlinedInsert, Change::InlinedDelete];
const UPKEEP: &[Change] = &[Change::InlinedFlush, Change::Merge, Change::Rewrite, Change::Compaction];

#[derive(Default)]
pub struct Index {
    history: History,
    layout: i64,
    /// The last at which the table was listed, and those after it that left the table alone.
    snapshots: Option<RangeInclusive<SnapshotId>>,
    /// `None` if the table cannot be read from its files at those snapshots.
    inlined: Option<Inlined>,
    files: Vec<File>,
    charge: Option<Charge>,
}

struct Inlined {
    /// Of the rows' keys, in order. Only DuckLake reads such rows.
    hashes: Vec<u64>,
    deletes: Vec<(i64, u64)>,
    _charge: Charge,
}

impl Index {
    /// Has the table listed anew. Maintenance replaces the files of old snapshots too, and then removes those.
    pub fn distrust(&mut self) {
        self.snapshots = None;
    }

    pub fn plan(&mut self, lookup: &Lookup, keys: &[Key]) -> Found<Vec<Read>> {
        self.follow(lookup)?;
        let inlined = self.inlined.as_ref().ok_or(Miss::Declined)?;
        if keys.iter().any(|key| inlined.hashes.binary_search(&key.hash).is_ok()) {
            return Err(Miss::Declined);
        }
        self.files.iter_mut().try_for_each(|file| file.open(lookup))?;
        build_filters(&mut self.files, lookup, keys)?;
        let wanted: Vec<_> = candidates(&self.files, keys).map(|(place, _)| place).take(MOST_READS + 1).collect();
        if wanted.len() > MOST_READS {
            return Err(Miss::Declined);
        }
        let mut reads = Vec::new();
        for (file, block) in wanted {
            let file = &mut self.files[file];
            let deleted = file.deleted(lookup, &inlined.deletes)?;
            reads.extend(Read::new(lookup, &file.source(lookup), &file.blocks[block], keys, deleted));
        }
        Ok(reads)
    }

    /// Moves on to the lookup's position. It never moves back.
    fn follow(&mut self, lookup: &Lookup) -> Found<()> {
        let Lookup { store, connection, position, table, .. } = *lookup;
        let (history, snapshot) = (position.history, position.snapshot.id);
        let known = self.snapshots.clone().filter(|_| history == self.history);
        if history < self.history || known.as_ref().is_some_and(|known| snapshot < *known.start()) {
            return Err(Miss::Declined);
        }
        if history != self.history || table.layout != self.layout {
            *self = Self { history, layout: table.layout, ..Self::default() };
        }
        let known = self.snapshots.clone();
        if known.as_ref().is_some_and(|known| known.contains(&snapshot)) {
            return Ok(());
        }
        lookup.check_time()?;
        let mut has_only_flushed = false;
        if let Some(known) = known.filter(|known| snapshot.steps_from(*known.end()) <= MOST_SNAPSHOTS) {
            let mut since = store.activity(connection, *known.end() + 1, snapshot)?;
            let is_whole = since.len() as i64 == snapshot.steps_from(*known.end());
            since.retain(|one| [Change::WRITES, Change::SCHEMA, UPKEEP].iter().any(|kinds| one.has(kinds, table.id)));
            if is_whole && since.is_empty() {
                self.snapshots = Some(*known.start()..=snapshot);
                return Ok(());
            }
            let is_plain_flush = |one: &Activity| one.is_flush() && !one.has(INLINING, table.id);
            has_only_flushed = is_whole && since.iter().all(is_plain_flush);
        }
        self.snapshots = None;
        self.list(lookup, has_only_flushed)?;
        self.snapshots = Some(snapshot..=snapshot);
        Ok(())
    }

    /// What is inlined comes first. If it moves to files meanwhile, it is then seen twice, and not missed.
    fn list(&mut self, lookup: &Lookup, has_only_flushed: bool) -> Found<()> {
        let Lookup { store, connection, position, table, .. } = *lookup;
        let snapshot = position.snapshot.id;
        if !has_only_flushed || self.inlined.is_none() {
            let old = self.inlined.take().map(|old| old.deletes);
            self.inlined = Inlined::read(lookup)?;
            if old.as_ref() != self.inlined.as_ref().map(|new| &new.deletes) {
                self.files.iter_mut().for_each(|file| file.deleted = None);
            }
        }
        let listed = store.lake().plain_files(connection, (&position.schema, table), snapshot)?;
        // Expiry takes files off the catalog's list.
        let has_expired = store.activity(connection, snapshot, snapshot)?.is_empty();
        let mut old: HashMap<_, _> = self.files.drain(..).map(|file| (file.listed.path.clone(), file)).collect();
        let carry = |listed: ListedFile| match old.remove(&listed.path) {
            Some(file) if file.listed.delete_path == listed.delete_path => File { listed, ..file },
            Some(file) => File { listed, deleted: None, ..file },
            None => File::new(listed),
        };
        let files = listed.filter(|_| !has_expired).map(|listed| listed.into_iter().map(carry).collect::<Vec<_>>());
        drop((old, self.charge.take()));
        self.charge = files.as_ref().and_then(|files| lookup.charge(files.iter().map(File::size).sum()).ok());
        self.files = files.filter(|_| self.charge.is_some()).unwrap_or_default();
        self.inlined.take_if(|_| self.charge.is_none());
        Ok(())
    }
}

impl Inlined {
    fn read(lookup: &Lookup) -> Found<Option<Self>> {
        let Lookup { store, connection, position, table, .. } = *lookup;
        let (lake, snapshot, mut hashes) = (store.lake(), position.snapshot.id, Vec::new());
        if lake.is_half_repaired(connection, table.id)? {
            return Ok(None);
        }
        if lake.inlined(connection, table.id)?.rows > 0 {
            let (hash, path, names) = (lookup.hash_sql(), table.path(store.attachment()), table.numbered_columns());
            let rows = format!("{path} AS stored({names}) AT (VERSION => {snapshot})");
            let found = connection.query(&format!("SELECT {hash} FROM {rows} WHERE {IS_INLINED}"))?;
            hashes = numbers::<UInt64Type>(&found, 0)?.values().to_vec();
            hashes.sort_unstable();
        }
        let deletes = lake.inlined_deletes_at(connection, table.id, snapshot)?;
        let charge = lookup.charge(8 * hashes.capacity() + 16 * deletes.capacity());
        Ok(charge.ok().map(|_charge| Self { hashes, deletes, _charge }))
    }
}

/// The row groups that may have one of the keys, each with its file's place and its own.
fn candidates<'a>(files: &'a [File], keys: &'a [Key]) -> impl Iterator<Item = ((usize, usize), &'a Block)> {
    let blocks = |(place, file): (usize, &'a File)| (0..).map(move |block| (place, block)).zip(&file.blocks);
    files.iter().enumerate().flat_map(blocks).filter(|(_, block)| keys.iter().any(|key| block.may_have(key)))
}

/// Where bounds leave little more than one row group for each key, its filter gains little. Such get half of the memory.
fn build_filters(files: &mut [File], lookup: &Lookup, keys: &[Key]) -> Found<()> {
    let mut wanted: Vec<_> = candidates(files, keys).collect();
    let row_count: usize = wanted.iter().map(|(_, block)| block.len()).sum();
    let is_needed = |block: &Block| row_count > block.len() * keys.len() + block.len() / 2;
    wanted.retain(|(_, block)| block.filter.is_none() && (is_needed(block) || !lookup.budget.is_half_used()));
    if !lookup.budget.can_spare(wanted.iter().map(|(_, block)| Bloom::size(block.len())).sum()) {
        return Ok(());
    }
    let places: Vec<_> = wanted.into_iter().map(|(place, _)| place).collect();
    places.into_iter().take_while(|_| lookup.check_time().is_ok()).try_for_each(|(file, block)| {
        let source = files[file].source(lookup);
        files[file].blocks[block].build_filter(lookup, &source)
    })
}
