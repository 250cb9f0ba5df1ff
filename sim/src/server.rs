//! What the database holds: the log and the lake's catalog. A failover replaces all of it by an earlier copy.

use lakefront_core::admission::Progress;
use lakefront_core::clock::Timestamp;
use lakefront_core::entry::{Layouts, Step};
use lakefront_core::error::Result;
use lakefront_core::ids::{Lsn, SnapshotId, TableId};
use lakefront_core::ports::{Control, Hold, NewFile, Snapshot, StoredEntry};
use lakefront_core::watermark::Watermark;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub const TABLES: [TableId; 3] = [TableId(0), TableId(1), TableId(2)];

/// How many keys each table has.
pub const KEYS: usize = 3;
/// The key of a row that empties its table.
pub const EVERY_KEY: u8 = u8::MAX;
/// A key's value is the number of the write that set it. This stands for no row.
pub const ABSENT: i64 = 0;

/// So heavy that a backlog often takes several batches.
pub const ROW_WEIGHT: u64 = 32 << 10;

/// A step of one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    /// Unique to one attempt at a write. The rows of an entry share it.
    pub write: i64,
    pub table: TableId,
    /// The table's, when the row was checked.
    pub shape: i64,
    /// The version of the schema that it was checked against.
    pub checked_at: i64,
    pub key: u8,
    /// Whether it leaves a key that has no row without one.
    pub is_update: bool,
    /// The key's value on which it was decided, if it had a condition.
    pub saw: Option<i64>,
}

pub fn value_in(bytes: &[u8]) -> i64 {
    bytes.try_into().map_or(ABSENT, i64::from_le_bytes)
}

pub fn bytes_of(value: i64) -> Arc<[u8]> {
    if value == ABSENT { Arc::default() } else { value.to_le_bytes().into() }
}

impl Step for Row {
    fn table_id(&self) -> TableId {
        self.table
    }

    fn row_count(&self) -> u64 {
        1
    }

    fn weight(&self) -> u64 {
        ROW_WEIGHT
    }

    fn overhead(&self) -> u64 {
        0
    }

    fn truncates(&self) -> bool {
        self.key == EVERY_KEY
    }

    fn each_key(&self, visit: &mut dyn FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
        if self.truncates() { Ok(()) } else { visit(0, &[self.key]) }
    }

    fn apply(&self, _: usize, before: &[u8]) -> Result<Arc<[u8]>> {
        Ok(bytes_of(self.after(value_in(before))))
    }

    fn replaces(&self, _: usize) -> bool {
        !self.is_update
    }
}

impl Row {
    pub fn after(&self, value: i64) -> i64 {
        if self.truncates() || self.is_update && value == ABSENT { ABSENT } else { self.write }
    }

    pub fn to_bytes(rows: &[Self]) -> Vec<u8> {
        rows.iter()
            .flat_map(|row| {
                [
                    row.write,
                    row.table.0,
                    row.shape,
                    row.checked_at,
                    row.key.into(),
                    row.is_update.into(),
                    row.saw.unwrap_or(-1),
                ]
            })
            .flat_map(i64::to_le_bytes)
            .collect()
    }

    pub fn from_bytes(bytes: &[u8]) -> Vec<Self> {
        let numbers: Vec<_> = bytes.as_chunks().0.iter().copied().map(i64::from_le_bytes).collect();
        let row = |&[write, table, shape, checked_at, key, is_update, saw]: &[i64; 7]| {
            let (key, is_update, saw) = (key as u8, is_update != 0, Some(saw).filter(|saw| *saw >= 0));
            Self { write, table: TableId(table), shape, checked_at, key, is_update, saw }
        };
        numbers.as_chunks().0.iter().map(row).collect()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Schema {
    pub version: i64,
    /// For each table, a number that rises when earlier rows no longer fit it.
    pub shapes: [i64; TABLES.len()],
}

impl Schema {
    pub fn shape(&self, table: TableId) -> i64 {
        self.shapes[table.0 as usize]
    }
}

impl Layouts<Row> for Schema {
    fn is_current(&self, row: &Row) -> bool {
        row.shape == self.shape(row.table)
    }
}

/// What one commit to the lake does.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    pub rows: Vec<Row>,
    pub dead_letters: Vec<Row>,
    pub watermark: Option<Watermark>,
    pub files: Vec<String>,
    /// Whether it raises the schema's version.
    pub is_ddl: bool,
    /// The table whose earlier rows it makes unfit.
    pub reshapes: Option<TableId>,
    /// The table from which it deletes by plain SQL.
    pub deletes_from: Option<TableId>,
}

#[derive(Debug, Default)]
pub struct Version {
    pub id: SnapshotId,
    pub made_at: Timestamp,
    pub schema: Schema,
    pub watermark: Watermark,
    pub changes: Changes,
    pub values: [[i64; KEYS]; TABLES.len()],
}

impl Version {
    /// The value of the key of `wanted` once these entries, which follow the watermark, are laid over it.
    pub fn value<'a>(&self, wanted: &Row, entries: impl Iterator<Item = &'a [Row]>) -> i64 {
        let rows = entries.filter(|rows| rows.iter().all(|row| self.schema.is_current(row))).flatten();
        let rows = rows.filter(|row| row.table == wanted.table && (row.key == wanted.key || row.truncates()));
        rows.fold(self.values[wanted.table.0 as usize][usize::from(wanted.key)], |value, row| row.after(value))
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot { id: self.id, schema_version: self.schema.version }
    }
}

/// What an entry's writer has said of it.
#[derive(Clone, Copy)]
pub struct Counts {
    pub rows: u64,
    pub weight: u64,
}

#[derive(Clone, Default)]
pub struct Server {
    pub control: Control,
    /// The last LSN that was drawn.
    pub sequence: Lsn,
    pub wal: BTreeMap<Lsn, Arc<(StoredEntry, Counts)>>,
    /// The schema versions under which entries can be decoded.
    pub layouts: BTreeSet<i64>,
    pub producers: BTreeMap<String, Progress>,
    /// The idempotency keys, each with its LSN and its end.
    pub keys: BTreeMap<String, (Option<Lsn>, Timestamp)>,
    /// Each with its owner and its end.
    pub holds: BTreeMap<Hold, (String, Timestamp)>,
    /// The cursor of the WAL's one consumer, unless it is cut off.
    pub consumer: Option<Lsn>,
    /// Each with its owner and its time.
    pub backups: Vec<(String, NewFile, Timestamp)>,
    pub newest: Arc<Version>,
    /// Those that have not expired.
    pub snapshots: BTreeMap<SnapshotId, Arc<Version>>,
    pub named_files: BTreeSet<String>,
    /// Every entry and every snapshot that was ever committed. Only the invariants read them.
    pub truth: BTreeMap<Lsn, Arc<[Row]>>,
    pub all_snapshots: Vec<Arc<Version>>,
}

impl Server {
    pub fn new() -> Self {
        let snapshots = [(SnapshotId::default(), Arc::default())].into();
        Self { snapshots, all_snapshots: vec![Arc::default()], consumer: Some(Lsn::default()), ..Self::default() }
    }

    pub fn last_entry(&self) -> Lsn {
        self.wal.keys().next_back().copied().unwrap_or_default()
    }

    pub fn last_used(&self) -> Lsn {
        self.last_entry().max(self.control.flushed).max(self.control.trimmed)
    }

    /// The entries above `after` and up to `until`.
    pub fn entries(&self, after: Lsn, until: Lsn) -> impl Iterator<Item = &(StoredEntry, Counts)> {
        self.wal.range(after + 1..).take_while(move |(lsn, _)| **lsn <= until).map(|(_, entry)| &**entry)
    }

    /// The rows that were committed above `after` and up to `until`, be they trimmed by now.
    pub fn true_rows(&self, after: Lsn, until: Lsn) -> impl Iterator<Item = Row> {
        self.truth
            .range(after + 1..)
            .take_while(move |(lsn, _)| **lsn <= until)
            .flat_map(|(_, rows)| rows.iter().copied())
    }

    /// What a live view of `version` and of the log up to `end` shows for the key of `wanted`.
    pub fn true_value(&self, version: &Version, end: Lsn, wanted: &Row) -> i64 {
        let pending = self.truth.range(version.watermark.of(wanted.table) + 1..).take_while(|(lsn, _)| **lsn <= end);
        version.value(wanted, pending.map(|(_, rows)| &**rows))
    }

    pub fn add_snapshot(&mut self, changes: Changes, made_at: Timestamp) {
        let mut schema = self.newest.schema;
        schema.version += i64::from(changes.is_ddl);
        changes.reshapes.into_iter().for_each(|table| schema.shapes[table.0 as usize] += 1);
        self.named_files.extend(changes.files.iter().cloned());
        let watermark = changes.watermark.clone().unwrap_or_else(|| self.newest.watermark.clone());
        let mut values = self.newest.values;
        changes.deletes_from.into_iter().for_each(|table| values[table.0 as usize] = [ABSENT; KEYS]);
        for row in &changes.rows {
            let met =
                (0..).zip(&mut values[row.table.0 as usize]).filter(|(key, _)| row.key == *key || row.truncates());
            met.for_each(|(_, value)| *value = row.after(*value));
        }
        self.newest = Arc::new(Version { id: self.newest.id + 1, made_at, schema, watermark, changes, values });
        self.all_snapshots.push(self.newest.clone());
        self.snapshots.insert(self.newest.id, self.newest.clone());
    }
}
