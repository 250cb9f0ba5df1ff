//! What must always hold. The numbers are those of the invariants in docs/design.md.

use crate::scheduler;
use crate::server::{Changes, Row, TABLES};
use crate::world::{InFlight, Start, World};
use lakefront_core::admission::{IdempotencyKey, Sequence};
use lakefront_core::ids::{Lsn, SnapshotId, TableId};
use lakefront_core::rows::Reading;

/// Notes a violation unless the condition holds.
macro_rules! require {
    ($world:expr, $holds:expr, $($text:tt)*) => {
        if !$holds {
            let violation = format!($($text)*);
            $world.fail(violation);
        }
    };
}

pub(crate) use require;

impl World {
    /// Ends the run.
    pub fn fail(&mut self, violation: String) {
        if !self.has_invariants {
            return;
        }
        self.violation.get_or_insert(format!("at {:.3?}: {violation}", scheduler::now()));
        (0..self.processes.len()).for_each(|process| self.kill(process));
    }

    pub fn check_new_entry(&mut self, lsn: Lsn, rows: &[Row]) {
        let watermark = self.server.newest.watermark.lsn;
        require!(self, !self.server.truth.contains_key(&lsn), "invariant 6: LSN {lsn} was handed out twice");
        require!(self, lsn > watermark, "invariant 6: entry {lsn} appears at or below the watermark {watermark}");
        require!(
            self,
            lsn > self.settled,
            "invariant 2: entry {lsn} appears after a reader was told of the end {}",
            self.settled
        );
        let is_refused = rows.iter().any(|row| self.refused.contains(&row.write));
        require!(self, !is_refused, "entry {lsn} is of a write that was reported as not written");
        for row in rows {
            let Some((saw, start)) = row.saw.zip(self.starts.get(&row.write).copied()) else { continue };
            require!(
                self,
                self.has_shown(row, saw, start, lsn - 1),
                "invariant 7: entry {lsn} rests on a value that is not there: {row:?}"
            );
        }
    }

    pub fn check_no_repeat(&mut self, sequence: Option<&Sequence>, key: Option<&IdempotencyKey>) {
        let is_repeat = sequence.is_some_and(|new| self.has_message(&new.producer, new.first));
        require!(self, !is_repeat, "an entry repeats a message of {sequence:?}");
        require!(self, key.is_none_or(|key| !self.server.keys.contains_key(&key.name)), "an entry repeats {key:?}");
    }

    /// Whether the key of `wanted` has `value` at the log's `end`, over some snapshot that was the newest during the call.
    fn has_shown(&self, wanted: &Row, value: i64, start: Start, end: Lsn) -> bool {
        let first = if start.rewinds == self.rewinds { start.snapshot } else { SnapshotId::default() };
        let mut versions = self.server.all_snapshots.iter().rev().take_while(|version| version.id >= first);
        versions.any(|version| self.server.true_value(version, end, wanted) == value)
    }

    /// A condition has failed on `value`. That must have been there at some time during the call.
    pub fn check_failure(&mut self, wanted: &Row, value: i64, start: Start) {
        let ends = self.server.truth.range(start.acknowledged..).rev().map(|(lsn, _)| *lsn);
        let was_there = ends.chain([start.acknowledged]).any(|end| self.has_shown(wanted, value, start, end));
        require!(
            self,
            was_there || start.rewinds != self.rewinds,
            "invariant 7: {wanted:?} fails on {value}, which was not there"
        );
    }

    /// Each read is right for its own moment, which is no earlier than that of any call that had returned before it. So
    /// the order of LSNs is one in which all reads and writes could have happened, one at a time.
    pub fn check_get(&mut self, wanted: &Row, value: i64, reading: &Reading, start: Start) {
        if start.rewinds != self.rewinds {
            return;
        }
        let Reading { snapshot, end, .. } = *reading;
        let is_fresh = end >= start.acknowledged && snapshot >= start.snapshot;
        require!(
            self,
            is_fresh,
            "invariant 7: a get is of snapshot {snapshot} and LSN {end}, which is before its call"
        );
        let truth = self
            .server
            .all_snapshots
            .get(snapshot.0 as usize)
            .map(|version| self.server.true_value(version, end, wanted));
        require!(self, truth == Some(value), "invariant 7: a get of {wanted:?} gives {value} in place of {truth:?}");
        self.acknowledged = self.acknowledged.max(end);
    }

    pub fn has_message(&self, producer: &str, number: i64) -> bool {
        self.server.producers.get(producer).is_some_and(|stored| stored.sequence >= number)
    }

    /// DuckLake's own check misses some deletes, and knows nothing of keys. So a commit must give way to any delete or
    /// DDL on its tables that came after its transaction began at `base`, and before it last looked, at `seen` or later.
    pub fn check_no_change_missed(&mut self, changes: &Changes, base: SnapshotId, seen: SnapshotId) {
        let between = self.server.snapshots.range(base + 1..).take_while(|(id, _)| **id <= seen);
        let mut changed = between.filter_map(|(_, other)| other.changes.deletes_from.or(other.changes.reshapes));
        let missed = changed.find(|table| changes.rows.iter().any(|row| row.table == *table));
        require!(self, missed.is_none(), "a flush of table {missed:?} is carried over a change to it");
    }

    /// As the store admits it.
    pub fn check_admitted(&mut self, rows: &[Row]) {
        let version = self.server.newest.schema.version;
        let is_current = self.is_on_file || rows.iter().all(|row| row.checked_at == version);
        require!(self, is_current, "{rows:?} is admitted under version {version} of the schema");
    }

    pub fn check_new_snapshot(&mut self, changes: &Changes) {
        let old = self.server.newest.watermark.clone();
        let new = changes.watermark.as_ref().unwrap_or(&old);
        for table in TABLES {
            let (from, to) = (old.of(table), new.of(table));
            require!(self, from <= to, "invariant 1: the watermark of table {table} falls from {from} to {to}");
            let of_table =
                |rows: &[Row]| -> Vec<Row> { rows.iter().filter(|row| row.table == table).copied().collect() };
            let due = self.server.true_rows(from, to).filter(|row| row.table == table);
            let due: (Vec<_>, Vec<_>) = due.partition(|row| !changes.dead_letters.contains(row));
            let got = (of_table(&changes.rows), of_table(&changes.dead_letters));
            require!(
                self,
                got == due,
                "invariant 1: from {from} to {to}, table {table} gets {got:?} in place of {due:?}"
            );
        }
        for (lsn, rows) in self.server.truth.range(new.floor() + 1..).take_while(|(lsn, _)| **lsn <= new.lsn) {
            let flushed = rows.iter().filter(|row| *lsn <= new.of(row.table)).count();
            if flushed != 0 && flushed != rows.len() {
                return self.fail(format!("invariant 1: only a part of entry {lsn} is in the lake, at {new:?}"));
            }
        }
        let schema = self.server.newest.schema;
        let is_unfit =
            |write| changes.dead_letters.iter().any(|row| row.write == write && row.shape != schema.shape(row.table));
        let needless = changes.dead_letters.iter().find(|row| !is_unfit(row.write));
        require!(self, needless.is_none(), "{needless:?} becomes a dead letter, although it fits");
        let unsynced = changes.files.iter().find(|file| self.files.get(*file) == Some(&false));
        require!(self, unsynced.is_none(), "invariant 5: a commit names {unsynced:?}, which is not synced");
    }

    pub fn check_deletion(&mut self, lsn: Lsn) {
        let floor = self.server.newest.watermark.floor();
        require!(self, lsn <= floor, "invariant 5: entry {lsn} is trimmed, and the lake has only those up to {floor}");
        require!(
            self,
            self.server.consumer.is_none_or(|read| lsn <= read),
            "entry {lsn} is trimmed before its consumer has it"
        );
    }

    /// A key is checked against the lake's rows, so none of its table's may be anywhere else.
    pub fn check_new_key(&mut self, table: TableId) {
        let pending = self.server.true_rows(self.server.newest.watermark.of(table), Lsn(u64::MAX));
        let missed = pending.chain(self.rows_in_flight()).find(|row| row.table == table);
        require!(self, missed.is_none(), "a key is declared without a look at {missed:?}");
    }

    pub fn rows_in_flight(&self) -> impl Iterator<Item = Row> {
        let entries =
            self.in_flight.values().filter_map(|work| if let InFlight::Append(new) = work { Some(new) } else { None });
        entries.flatten().flat_map(|new| Row::from_bytes(&new.entry.bytes))
    }

    /// What is left to do before every write is in the lake, and can be read there.
    pub fn unfinished(&self) -> Option<String> {
        let (watermark, last) = (&self.server.newest.watermark, self.server.truth.keys().next_back());
        if !self.in_flight.is_empty() || last.is_some_and(|last| *last > watermark.floor()) {
            return Some(format!("the log ends at {last:?}, and the lake is at {watermark:?}"));
        }
        let missing = self.server.named_files.iter().find(|file| !self.files.contains_key(*file));
        missing.map(|file| format!("the lake names the file {file}, which is gone"))
    }
}
