//! The log's store in memory. It behaves as Postgres does or, on a file catalog, as SQLite.

use crate::faults::Fault;
use crate::link::{Link, To};
use crate::scheduler::now;
use crate::server::{Counts, Row};
use crate::world::{Guardrail, InFlight, NewEntry, World};
use lakefront_core::admission::{Answer, Append, IdempotencyKey, Progress, SchemaFence, Sequence, unknown_outcome};
use lakefront_core::clock::{Clock, micros};
use lakefront_core::entry::Codec;
use lakefront_core::error::{Result, bail, error};
use lakefront_core::ids::{ConnectionNumber, Lsn};
use lakefront_core::ports::{
    Control, ControlChange, Decided, Extent, Findings, Growth, Header, Inquiry, Latest, LogStore, StoredEntry,
};
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::time::Duration;

const END: Lsn = Lsn(u64::MAX);
const APPEND_ODDS: u32 = 100;
/// So that a reader often needs several pages.
const PAGE_ENTRIES: usize = 16;

impl World {
    /// When the last of the appends that are under way will have ended.
    fn appends_end(&self) -> Duration {
        let mut appends = self.in_flight.iter().filter(|(_, work)| matches!(work, InFlight::Append(_)));
        appends.next_back().map_or(now(), |((time, _), _)| *time)
    }

    fn is_producer_busy(&self, write: &Append) -> bool {
        let is_its = |new: &NewEntry| {
            new.sequence
                .as_ref()
                .zip(write.sequence.as_ref())
                .is_some_and(|(one, other)| one.producer == other.producer)
        };
        self.in_flight.values().any(|work| matches!(work, InFlight::Append(entries) if entries.iter().any(is_its)))
    }

    /// Also returns when the entries will have committed.
    fn admit(&mut self, writes: &[Append]) -> (Vec<Answer>, Duration) {
        let (mut answers, mut entries) = (Vec::new(), Vec::<NewEntry>::new());
        for write in writes {
            let schema_version =
                if self.is_on_file { write.fence.schema_version } else { self.server.newest.schema.version };
            let fence = SchemaFence { schema_version, epoch: self.server.control.epoch };
            let stored = write.sequence.as_ref().and_then(|Sequence { producer, .. }| {
                let of_group = entries.iter().rev().find_map(|new| {
                    let earlier = new.sequence.as_ref().filter(|earlier| earlier.producer == *producer)?;
                    Some(Progress { sequence: earlier.last, lsn: Some(new.entry.lsn) })
                });
                of_group.or(self.server.producers.get(producer).copied())
            });
            if let Some(refusal) =
                write.refusal(if self.has(Guardrail::SchemaFence) { fence } else { write.fence }, stored)
            {
                answers.push(refusal);
                continue;
            }
            self.check_admitted(&Row::from_bytes(&write.bytes));
            entries.push(self.draw(write, None));
            answers.push(Answer::Written(self.server.sequence));
        }
        (answers, self.begin_commit(entries))
    }

    fn draw(&mut self, write: &Append, key: Option<IdempotencyKey>) -> NewEntry {
        self.skip_to(Lsn::default());
        self.server.sequence.0 += u64::from(!write.bytes.is_empty());
        let entry =
            StoredEntry { lsn: self.server.sequence, written_at: self.server_time(), bytes: write.bytes.clone() };
        NewEntry {
            entry,
            counts: Counts { rows: write.row_count, weight: write.weight },
            sequence: write.sequence.clone(),
            key,
        }
    }

    fn begin_commit(&mut self, entries: Vec<NewEntry>) -> Duration {
        let millis = if self.strikes(Fault::SlowAppend, APPEND_ODDS) { 2000 } else { 3 };
        let key = (now() + if self.is_on_file { Duration::ZERO } else { self.some_time(millis) }, self.next_number());
        self.in_flight.insert(key, InFlight::Append(entries));
        key.0
    }

    fn is_locked(&self) -> bool {
        self.deciding.is_some() && self.has(Guardrail::AppendLock)
    }

    fn latest(&self, after: Lsn, max_bytes: u64) -> Latest {
        let (server, later) = (&self.server, || self.server.entries(after, END));
        let is_all = server.control.trimmed <= after
            && server.last_used() >= after
            && later().map(|(_, counts)| counts.weight).sum::<u64>() <= max_bytes;
        let entries = later().map(|(entry, _)| entry.clone()).filter(|_| self.has(Guardrail::CatchUp));
        let snapshot = Some(server.newest.snapshot()).filter(|_| !self.is_on_file);
        Latest { epoch: server.control.epoch, snapshot, entries: is_all.then(|| entries.collect()) }
    }

    fn findings(&self, Inquiry { after, max_bytes, producers, keys, .. }: &Inquiry) -> Findings {
        let producer = |name: &String| Some((name.clone(), *self.server.producers.get(name)?));
        let key = |name: &String| {
            let (lsn, end) = self.server.keys.get(name).filter(|_| self.has(Guardrail::IdempotencyKeys))?;
            (*end > self.server_time()).then(|| (name.clone(), *lsn))
        };
        let (producers, keys) =
            (producers.iter().filter_map(producer).collect(), keys.iter().filter_map(key).collect());
        Findings { latest: self.latest(*after, *max_bytes), producers, keys }
    }

    fn skip_to(&mut self, lsn: Lsn) {
        if self.has(Guardrail::LsnGuard) {
            self.server.sequence = self.server.sequence.max(self.server.last_used()).max(lsn);
        }
    }
}

impl Link {
    /// Waits for the reply to a commit that was sent when the process had lost its connections so often.
    fn await_commit(&self, commits_at: Duration, breaks: u64) -> Result<()> {
        self.travel(APPEND_ODDS);
        if self.breaks() == breaks {
            self.sleep(commits_at.saturating_sub(now()));
        }
        if self.breaks() != breaks {
            return Err(unknown_outcome(error!(Unavailable, "the connection was lost")));
        }
        Ok(())
    }

    /// Takes the append lock, once the appends under way have ended. `None` if `connection` is lost.
    fn inquire(&self, connection: ConnectionNumber, inquiry: &Inquiry) -> Result<Option<Findings>> {
        self.send(To::Log, APPEND_ODDS, |_| ())?;
        let mut has_lock = false;
        loop {
            let mut world = self.world.lock();
            let process = &world.processes[self.process];
            if process.connection != connection || !process.is_connected {
                return Ok(None);
            }
            if has_lock || !world.is_locked() {
                // Nothing ends a frozen process's hold on a file.
                let end = if world.is_on_file { Duration::MAX } else { world.appends_end() + inquiry.patience };
                (has_lock, world.deciding) = (true, Some((self.process, end)));
                if world.appends_end() <= now() {
                    return Ok(Some(world.findings(inquiry)));
                }
            }
            drop(world);
            self.sleep(Duration::from_millis(2));
        }
    }
}

impl LogStore for Link {
    fn connection(&self) -> ConnectionNumber {
        self.world.lock().processes[self.process].connection
    }

    fn control(&self) -> Result<Control> {
        self.ask(To::Log, |world| world.server.control.clone())
    }

    fn change_control(&self, connection: ConnectionNumber, change: ControlChange) -> Result<bool> {
        self.ask(To::Log, |world| {
            let (is_same, time) = (world.processes[self.process].connection == connection, world.server_time());
            let (has_floor, control) = (world.has(Guardrail::TrimFloor), &mut world.server.control);
            match change {
                _ if !is_same => {}
                ControlChange::RaiseFloor(lsn) if has_floor => control.trimmed = control.trimmed.max(lsn),
                ControlChange::NoteFlush(lsn) if lsn > control.flushed => {
                    (control.flushed, control.last_flush_at) = (lsn, Some(time))
                }
                ControlChange::ResetFlushed { from, to } if control.flushed == from => control.flushed = to,
                ControlChange::SetKeying(table_id) => (control.keying, control.epoch) = (table_id, control.epoch + 1),
                _ => {}
            }
            is_same
        })
    }

    fn note_maintenance(&self) -> Result<()> {
        self.ask(To::Log, |world| world.server.control.last_maintained_at = Some(world.server_time()))
    }

    fn append(&self, connection: ConnectionNumber, writes: Vec<Append>) -> Result<Vec<Answer>> {
        let (answers, commits_at, breaks) = loop {
            let admitted = self.send(To::Log, APPEND_ODDS, |world| {
                let breaks = world.processes[self.process].breaks;
                if world.processes[self.process].connection != connection {
                    return Some((vec![Answer::Stale; writes.len()], now(), breaks));
                }
                let is_free = !world.is_locked() && !writes.iter().any(|write| world.is_producer_busy(write));
                is_free.then(|| world.admit(&writes)).map(|(answers, commits_at)| (answers, commits_at, breaks))
            })?;
            match admitted {
                Some(admitted) => break admitted,
                None => self.sleep(Duration::from_millis(5)),
            }
        };
        self.await_commit(commits_at, breaks).map(|()| answers)
    }

    fn append_alone(
        &self,
        connection: ConnectionNumber,
        inquiry: &Inquiry,
        decide: &mut dyn FnMut(Findings) -> Vec<Decided>,
    ) -> Result<Option<Vec<Option<Lsn>>>> {
        let Some(findings) = self.inquire(connection, inquiry)? else { return Ok(None) };
        let breaks = self.breaks();
        self.travel(APPEND_ODDS);
        let writes = decide(findings);
        if self.breaks() != breaks {
            return Ok(None);
        }
        self.travel(APPEND_ODDS);
        let mut world = self.world.lock();
        let (mut lsns, mut commits_at) = (Vec::new(), now());
        if world.processes[self.process].breaks == breaks {
            let entries: Vec<_> = writes.into_iter().map(|(write, key)| world.draw(&write, key)).collect();
            lsns.extend(entries.iter().map(|new| (!new.entry.bytes.is_empty()).then_some(new.entry.lsn)));
            (commits_at, world.deciding) = (world.begin_commit(entries), None);
        }
        drop(world);
        self.await_commit(commits_at, breaks).map(|()| Some(lsns))
    }

    fn latest(&self, after: Lsn, max_bytes: u64) -> Result<Latest> {
        self.ask(To::Log, |world| world.latest(after, max_bytes))
    }

    fn delete_expired_keys(&self) -> Result<()> {
        self.ask(To::Log, |world| {
            let time = world.server_time();
            world.server.keys.retain(|_, (_, end)| *end > time);
        })
    }

    fn barrier(&self) -> Result<()> {
        let ask = |world: &mut World| match world.has(Guardrail::GapBarrier) {
            true => (!world.is_locked()).then(|| world.appends_end()),
            false => Some(now()),
        };
        loop {
            if let Some(end) = self.ask(To::Log, ask)? {
                self.sleep(end.saturating_sub(now()));
                return Ok(());
            }
        }
    }

    fn last_used(&self) -> Result<Lsn> {
        self.ask(To::Log, |world| world.server.last_used())
    }

    fn skip_to(&self, lsn: Lsn) -> Result<()> {
        self.ask(To::Log, |world| world.skip_to(lsn))
    }

    fn extent(&self, after: Lsn) -> Result<Extent> {
        self.ask(To::Log, |World { server, .. }| {
            let flushed = server.control.flushed;
            Extent { flushed, last: server.last_entry(), count: server.entries(flushed.max(after), END).count() as u64 }
        })
    }

    fn count(&self, after: Lsn, until: Lsn) -> Result<u64> {
        self.ask(To::Log, |world| world.server.entries(after, until).count() as u64)
    }

    fn size_up_to(&self, lsn: Lsn) -> Result<(u64, u64)> {
        let add = |(count, bytes), (entry, _): &(StoredEntry, Counts)| (count + 1, bytes + entry.bytes.len() as u64);
        self.ask(To::Log, |world| world.server.entries(Lsn::default(), lsn).fold((0, 0), add))
    }

    fn growth(&self, known_flushed: Lsn, known_last: Lsn) -> Result<Growth> {
        self.ask(To::Log, |world| {
            let Control { flushed, trimmed, .. } = world.server.control;
            let new =
                || world.server.entries(if flushed == known_flushed { flushed.max(known_last) } else { flushed }, END);
            Growth {
                flushed,
                last: world.server.last_entry().max(trimmed),
                rows: new().map(|(_, counts)| counts.rows).sum(),
                bytes: new().map(|(_, counts)| counts.weight).sum(),
                age: new().map(|(entry, _)| world.age(entry.written_at)).max(),
            }
        })
    }

    fn read(&self, after: Lsn, until: Lsn, max_bytes: u64) -> Result<Vec<StoredEntry>> {
        self.ask(To::Log, |world| {
            let mut bytes = 0;
            let has_room = |(_, counts): &&(StoredEntry, Counts)| {
                let earlier = bytes;
                bytes += counts.weight;
                earlier < max_bytes
            };
            world
                .server
                .entries(after, until)
                .take(PAGE_ENTRIES)
                .take_while(has_room)
                .map(|(entry, _)| entry.clone())
                .collect()
        })
    }

    fn first_after(&self, lsn: Lsn) -> Result<Option<Header>> {
        self.ask(To::Log, |world| {
            let (StoredEntry { lsn, written_at, .. }, _) = *world.server.entries(lsn, END).next()?;
            Some(Header { lsn, written_at, age: world.age(written_at) })
        })
    }

    fn first_younger_than(&self, age: Duration, until: Lsn) -> Result<Option<Lsn>> {
        self.ask(To::Log, |world| {
            let mut entries = world.server.entries(Lsn::default(), until).map(|(entry, _)| entry);
            entries.find(|entry| entry.written_at > world.server_time() - micros(age)).map(|entry| entry.lsn)
        })
    }

    fn delete_trimmed(&self, until: Lsn) -> Result<()> {
        self.ask(To::Log, |world| {
            let until = if world.has(Guardrail::TrimFloor) { until.min(world.server.control.trimmed) } else { until };
            let kept = world.server.wal.split_off(&(until + 1));
            let deleted = std::mem::replace(&mut world.server.wal, kept);
            deleted.keys().next_back().into_iter().for_each(|last| world.check_deletion(*last));
        })
    }

    fn producer(&self, name: &str) -> Result<Option<Progress>> {
        self.ask(To::Log, |world| world.server.producers.get(name).copied())
    }

    fn producers(&self) -> Result<Vec<(String, Progress)>> {
        self.ask(To::Log, |world| world.server.producers.clone().into_iter().collect())
    }

    fn set_producer(&self, name: &str, sequence: Option<i64>) -> Result<()> {
        self.ask(To::Log, |World { server, .. }| {
            let lsn = server.producers.remove(name).and_then(|old| old.lsn);
            server.producers.extend(sequence.map(|sequence| (name.to_owned(), Progress { sequence, lsn })));
        })
    }
}

/// As in the real codec, an entry cannot be decoded without a layout that is stored apart from it, and only once.
pub struct Layouts {
    pub link: Link,
    pub stored: Mutex<BTreeSet<i64>>,
}

impl Codec<Row> for Layouts {
    fn encode(&self, rows: &[Row]) -> Result<Vec<u8>> {
        for row in rows.iter().filter(|row| !self.stored.lock().contains(&row.checked_at)) {
            self.link.ask(To::Log, |world| world.server.layouts.insert(row.checked_at))?;
            self.stored.lock().insert(row.checked_at);
        }
        Ok(Row::to_bytes(rows))
    }

    fn is_ready_for(&self, rows: &[Row]) -> bool {
        rows.iter().all(|row| self.stored.lock().contains(&row.checked_at))
    }

    fn decode(&self, lsn: Lsn, bytes: &[u8]) -> Result<Vec<Row>> {
        let rows = Row::from_bytes(bytes);
        for row in rows.iter().filter(|row| !self.stored.lock().contains(&row.checked_at)) {
            if !self.link.ask(To::Log, |world| world.server.layouts.contains(&row.checked_at))? {
                bail!(Corrupt, "the layout of entry {lsn} is missing");
            }
            self.stored.lock().insert(row.checked_at);
        }
        Ok(rows)
    }

    fn decode_at_once(&self, _: Lsn, bytes: &[u8]) -> Option<Vec<Row>> {
        Some(Row::from_bytes(bytes)).filter(|rows| self.is_ready_for(rows))
    }

    fn store_again(&self) -> Result<()> {
        let stored = self.stored.lock().clone();
        self.link.ask(To::Log, |world| world.server.layouts.extend(&stored))
    }
}
