//! The lake in memory. It has the habits of DuckLake that the protocol must live with: it finds conflicts only with
//! snapshots that have not expired, and deletes a transaction's files after any error from its commit.

use crate::faults::Fault;
use crate::link::{Link, To, USUAL_ODDS};
use crate::scheduler::now;
use crate::server::{Changes, ROW_WEIGHT, Row, Schema, Version};
use crate::world::{Guardrail, InFlight, LakeCommit};
use lakefront_core::clock::Timestamp;
use lakefront_core::entry::{Entry, Resolved};
use lakefront_core::error::{Error, Reason, Result, bail, error};
use lakefront_core::ids::{Lsn, SnapshotId, TableId};
use lakefront_core::ports::*;
use lakefront_core::watermark::Watermark;
use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

/// The commit is where most can go wrong.
const COMMIT_ODDS: u32 = 8;

/// The lake, as one call reaches it.
pub struct Call<'a> {
    pub link: &'a Link,
    /// What its open transaction has done.
    pub changes: &'a RefCell<Changes>,
}

struct Open<'a> {
    call: &'a Call<'a>,
    base: Arc<Version>,
    /// The process's, at the start. The transaction ends with its connection.
    breaks: u64,
    /// The newest snapshot when its files were synced, which is before the core looks for rivals.
    seen: SnapshotId,
}

impl Call<'_> {
    pub fn version(&self, id: SnapshotId) -> Result<Arc<Version>> {
        let found = self.link.ask(To::Lake, |world| world.server.snapshots.get(&id).cloned())?;
        found.ok_or_else(|| error!(Invalid, "there is no snapshot {id}"))
    }
}

impl Lake for Call<'_> {
    type Schema = Schema;
    type Step = Row;

    fn check_open(&self) -> Result<()> {
        self.link.send(To::Files, USUAL_ODDS, |_| ())
    }

    fn newest(&self) -> Result<Newest> {
        self.link.ask(To::Log, |world| {
            let newest = &world.server.newest;
            Newest { snapshot: newest.snapshot(), made_at: Some(newest.made_at).filter(|_| !world.is_on_file) }
        })
    }

    fn made_at(&self, id: SnapshotId) -> Result<Option<Timestamp>> {
        self.link.ask(To::Log, |world| world.server.snapshots.get(&id).map(|version| version.made_at))
    }

    fn stamp(&self) -> Option<Stamp> {
        let world = self.link.world.lock();
        world.is_on_file.then(|| Stamp([Some((world.server.newest.id.0 as u64, world.server.newest.made_at)), None]))
    }

    fn load_schema(&self, snapshot: Snapshot, _: Option<&Schema>) -> Result<Schema> {
        Ok(self.version(snapshot.id)?.schema)
    }

    fn altered_tables(&self, then: &Schema, now: Snapshot, tables: &[TableId]) -> Result<Vec<TableId>> {
        let now = self.version(now.id)?.schema;
        let is_watched = self.link.world.lock().has(Guardrail::AlterCheck);
        Ok(tables.iter().copied().filter(|table| is_watched && now.shape(*table) != then.shape(*table)).collect())
    }

    fn check_identity(&self, _: &Schema) -> Result<()> {
        Ok(())
    }

    fn watermark(&self, snapshot: Snapshot, _: &Schema, _: Option<&Position<Schema>>) -> Result<Watermark> {
        Ok(self.version(snapshot.id)?.watermark.clone())
    }

    fn wal_retention(&self) -> Result<Duration> {
        self.link.ask(To::Lake, |world| world.some_time(1000))
    }

    fn check_write_path(&self) -> Result<()> {
        self.link.ask(To::Lake, |_| ())
    }

    fn drop_caches(&self) -> Result<()> {
        self.link.ask(To::Lake, |_| ())
    }

    fn moved_tables(&self, after: SnapshotId, tables: &[TableId]) -> Result<Vec<TableId>> {
        self.link.ask(To::Log, |world| {
            let deleted = world.server.snapshots.range(after + 1..).filter_map(|(_, later)| later.changes.deletes_from);
            deleted.filter(|table| tables.contains(table)).collect()
        })
    }

    fn written_tables(&self, then: SnapshotId, now: &Position<Schema>) -> Result<Option<Vec<TableId>>> {
        self.link.ask(To::Log, |world| {
            let between = || world.server.snapshots.range(then + 1..=now.snapshot.id).map(|(_, one)| &one.changes);
            let written = between().filter_map(|one| one.deletes_from).filter(|_| world.has(Guardrail::PlainSqlCheck));
            (between().count() as i64 == now.snapshot.id.steps_from(then)).then(|| written.collect())
        })
    }

    fn transact<T>(
        &self,
        _: &Commit<'_, Schema>,
        routine: impl FnOnce(&mut dyn Transaction) -> Result<T>,
    ) -> Result<T> {
        let begin =
            |world: &mut crate::world::World| (world.server.newest.clone(), world.processes[self.link.process].breaks);
        let (base, breaks) = self.link.send(To::Lake, USUAL_ODDS, begin)?;
        let outcome = routine(&mut Open { call: self, seen: base.id, base, breaks });
        self.changes.take();
        outcome
    }
}

impl Transaction for Open<'_> {
    fn move_watermark(&mut self, from: &Watermark, to: &Watermark) -> Result<()> {
        if self.call.link.ask(To::Lake, |world| world.has(Guardrail::WatermarkFence))? && self.base.watermark != *from {
            bail!(Conflict, "another process has flushed meanwhile");
        }
        self.call.changes.borrow_mut().watermark = Some(to.clone());
        Ok(())
    }

    fn sync_files(&mut self) -> Result<()> {
        let files = self.call.changes.borrow().files.clone();
        self.call.link.send(To::Files, USUAL_ODDS, |world| {
            world.files.extend(files.into_iter().map(|file| (file, true)));
            self.seen = world.server.newest.id;
        })
    }

    fn new_files(&mut self) -> Result<Vec<NewFile>> {
        Ok(self.call.changes.borrow().files.iter().map(|path| NewFile { path: path.clone(), size: 1 }).collect())
    }

    fn commit(&mut self, rivals: Rivals) -> Result<Outcome> {
        let (link, changes) = (self.call.link, self.call.changes.take());
        let (files, new_key) = (changes.files.clone(), changes.reshapes);
        let commit = LakeCommit { base: self.base.id, rivals, changes };
        let answer = link.send(To::Lake, COMMIT_ODDS, |world| {
            if world.processes[link.process].breaks != self.breaks {
                return None;
            }
            world.check_no_change_missed(&commit.changes, self.base.id, self.seen);
            if world.strikes(Fault::LateCommit, 3 * COMMIT_ODDS) {
                let key = (now() + world.some_time(500), world.next_number());
                world.in_flight.insert(key, InFlight::Commit(commit));
                world.disconnect(link.process);
                return None;
            }
            let has_committed = world.commit_to_lake(commit);
            new_key.filter(|_| has_committed).into_iter().for_each(|table| world.check_new_key(table));
            Some(has_committed)
        });
        link.travel(COMMIT_ODDS);
        let outcome = match answer.ok().flatten().filter(|_| link.breaks() == self.breaks) {
            Some(true) if link.world.lock().strikes(Fault::FalseRefusal, 3 * COMMIT_ODDS) => {
                Outcome::Refused(error!(Unavailable, "something has failed after the commit"))
            }
            Some(true) => return Ok(Outcome::Committed),
            Some(false) => Outcome::Conflict(error!(Conflict, "a rival has committed first")),
            None => Outcome::Unknown(error!(Unavailable, "the connection was lost")),
        };
        // A process that dies here leaves its files. One that dies just afterwards leaves them to be put back by another.
        let _ = link.send(To::Files, COMMIT_ODDS, |world| files.iter().for_each(|file| _ = world.files.remove(file)));
        link.travel(2);
        Ok(outcome)
    }
}

impl DataFiles for Call<'_> {
    fn is_missing(&self, path: &str) -> Result<bool> {
        self.link.send(To::Files, USUAL_ODDS, |world| !world.files.contains_key(path))
    }

    fn is_named(&self, file: &NewFile) -> Result<bool> {
        self.link.ask(To::Lake, |world| world.server.named_files.contains(&file.path))
    }

    fn back_up(&self, owner: &str, files: &[NewFile]) -> Result<()> {
        let copies = files.iter().map(|file| (owner.to_owned(), file.path.clone()));
        self.link.send(To::Files, USUAL_ODDS, |world| world.copies.extend(copies))
    }

    fn put_back(&self, owner: &str, NewFile { path, .. }: &NewFile) -> Result<bool> {
        self.link.send(To::Files, USUAL_ODDS, |world| {
            let has_copy = world.copies.contains(&(owner.to_owned(), path.clone()));
            world.files.extend(has_copy.then(|| (path.clone(), true)));
            has_copy
        })
    }

    fn discard_backups(&self, owner: &str) -> Result<()> {
        self.link.send(To::Files, USUAL_ODDS, |world| world.copies.retain(|(other, _)| other != owner))
    }
}

impl Tables for Call<'_> {
    type Net = Vec<Row>;
    type DeadLetters = Vec<Row>;

    fn resolve(&self, schema: &Schema, entries: &[Entry<Row>], resolved: &mut Resolved<Row>) -> Result<()> {
        for entry in entries {
            if entry.steps.iter().all(|row| row.shape == schema.shape(row.table)) {
                entry.steps.iter().for_each(|row| resolved.tables.entry(row.table).or_default().push(*row));
            } else {
                resolved.dead.push((entry.clone(), error!(Invalid, "it no longer fits")));
            }
        }
        Ok(())
    }

    fn fold(&self, rows: Vec<Row>) -> Result<Vec<Row>> {
        Ok(rows)
    }

    fn apply(&self, _: &Position<Schema>, rows: &Vec<Row>, room: u64) -> Result<()> {
        let file = self.link.send(To::Files, USUAL_ODDS, |world| {
            if rows.iter().any(|row| Some(row.table) == world.broken_table) {
                bail!(Invalid, "the table cannot be written");
            }
            if world.memory.is_some_and(|memory| room.min(rows.len() as u64 * ROW_WEIGHT) > memory) {
                return Err(error!(Unavailable, "out of memory").because(Reason::OutOfMemory));
            }
            if let Some(table) = world.busy_table.filter(|busy| rows.iter().any(|row| row.table == *busy)) {
                let time = world.server_time();
                world.server.add_snapshot(Changes { deletes_from: Some(table), ..Changes::default() }, time);
            }
            let file = world.next_number().to_string();
            world.files.insert(file.clone(), false);
            Ok(file)
        })??;
        let mut changes = self.changes.borrow_mut();
        changes.rows.extend(rows);
        changes.files.push(file);
        Ok(())
    }

    fn repeated_bytes(&self, files: &[NewFile]) -> u64 {
        files.len() as u64 * ROW_WEIGHT
    }

    fn dead_letters(&self, dead: &[(Entry<Row>, Error)]) -> Result<Vec<Row>> {
        Ok(dead.iter().flat_map(|(entry, _)| entry.steps.clone()).collect())
    }

    fn letter_of_bytes(&self, _: Lsn, bytes: &[u8]) -> Result<Vec<Row>> {
        Ok(Row::from_bytes(bytes))
    }

    fn add_dead_letters(&self, letters: Vec<Row>) -> Result<()> {
        self.changes.borrow_mut().dead_letters.extend(letters);
        Ok(())
    }
}
