//! Writes and reads by key, and what their callers may take for true when they return.

use crate::actors::{Actor, Task};
use crate::faults::Fault;
use crate::invariants::require;
use crate::lake::Call;
use crate::server::{EVERY_KEY, KEYS, Row, Schema, TABLES, bytes_of, value_in};
use crate::tasks::Tasks;
use crate::world::{Start, World};
use lakefront_core::admission::{IdempotencyKey, Identity, Sequence};
use lakefront_core::clock::WAIT_LIMIT;
use lakefront_core::error::{Kind, Result, bail};
use lakefront_core::ids::Lsn;
use lakefront_core::node::Moment;
use lakefront_core::ports::Lake;
use lakefront_core::rows::{Checked, KeyRows, Known, Rule};
use lakefront_core::write::{self, Written};
use std::time::Duration;

/// A write that notes the values that it finds.
struct Conditional {
    rows: Vec<Row>,
    /// It fails unless its first key has this value.
    expected: Option<i64>,
    /// Whether it then leaves no row to write.
    is_passed_over: bool,
}

impl Rule<Row> for Conditional {
    fn reads(&self) -> &[Row] {
        &self.rows
    }

    fn decide(&self, known: Known) -> Result<Vec<Row>> {
        let found = |row: &Row| known.get(row.table, &[row.key]).map(|bytes| value_in(bytes));
        match found(&self.rows[0]) {
            _ if self.rows.iter().any(|row| found(row).is_none()) => bail!(Internal, "a key was not read"),
            Some(value) if self.expected.is_some_and(|expected| expected != value) => bail!(ConditionFailed, "{value}"),
            _ => Ok(self
                .rows
                .iter()
                .filter(|_| !self.is_passed_over)
                .map(|row| Row { saw: found(row), ..*row })
                .collect()),
        }
    }
}

impl World {
    fn some_row(&mut self, write: i64) -> Row {
        let (table, key, is_update) =
            (TABLES[self.rng.usize(..TABLES.len())], self.rng.u8(..KEYS as u8), self.one_in(3));
        Row { write, table, shape: 0, checked_at: 0, key, is_update, saw: None }
    }

    /// At times the next message of a producer that all processes share, or an old one. At times a key, new or used.
    fn some_identity(&mut self) -> Identity {
        let sequence = self.one_in(3).then(|| {
            let producer = self.rng.u8(..2).to_string();
            let last = self.server.producers.get(&producer).map_or(0, |stored| stored.sequence) + self.rng.i64(0..3);
            Sequence { producer, first: last - self.rng.i64(0..2), last }
        });
        let key = self.one_in(8).then(|| {
            let name = (self.server.keys.len() + self.rng.usize(..4)).saturating_sub(1).to_string();
            IdempotencyKey { name, retention: Duration::from_secs(3600) }
        });
        Identity { sequence, key }
    }
}

fn checked(row: &Row, schema: &Schema) -> Row {
    Row { shape: schema.shape(row.table), checked_at: schema.version, ..*row }
}

impl Task<'_> {
    fn load(&self, Moment { position, end, .. }: &Moment<Schema>, wanted: &Row) -> Result<Vec<KeyRows>> {
        let version = Call { link: &self.actor.link, changes: self.changes }.version(position.snapshot.id)?;
        let pages =
            self.actor.node.log().pages(position.watermark.of(wanted.table), *end).collect::<Result<Vec<_>>>()?;
        Ok(vec![bytes_of(version.value(wanted, pages.iter().flatten().map(|entry| &entry.steps[..])))])
    }

    pub fn get(&self) -> Result<()> {
        let mut world = self.world();
        let (wanted, start) = (world.some_row(0), world.start());
        drop(world);
        let (_, reading) =
            self.session.get(|schema| Ok(checked(&wanted, schema)), &|moment, row, _| self.load(moment, row))?;
        let Some(bytes) = reading.rows.get(wanted.table, &[wanted.key]) else {
            bail!(Internal, "the key was not read")
        };
        self.world().check_get(&wanted, value_in(bytes), &reading, start);
        Ok(())
    }

    /// As SQL does, or as an HTTP request does, whose client may hang up while it waits.
    fn send(&self, identity: &Identity, check: &dyn Fn(&Schema) -> Result<Checked<Row>>) -> Result<Written<Schema>> {
        let Actor { link, node } = self.actor;
        if self.world().one_in(2) {
            let executor = Tasks(link, node.log());
            let stamp = Call { link, changes: self.changes }.stamp();
            if let Some(outcome) = executor.run(node.write_at_once(stamp, identity, check, &executor))? {
                return outcome;
            }
        }
        self.session.write(write::Call {
            identity,
            patience: WAIT_LIMIT,
            check,
            load: &|moment, row, _| self.load(moment, row),
        })
    }

    /// To one table or two, with a condition or without.
    pub fn write(&self) -> Result<()> {
        let mut world = self.world();
        let (write, start, process) = (world.next_number() as i64, world.start(), self.actor.link.process);
        let (count, earlier) = (if world.one_in(10) { 2 } else { 1 }, world.processes[process].last_written);
        let mut rows: Vec<_> = (0..count).map(|_| world.some_row(write)).collect();
        let (identity, version) = (world.some_identity(), world.server.newest.schema.version);
        let (has_rule, is_passed_over) = (world.one_in(4), world.one_in(10));
        let expected = world.rng.bool().then(|| world.server.true_value(&world.server.newest, Lsn(u64::MAX), &rows[0]));
        if !has_rule && world.one_in(20) {
            rows[0].key = EVERY_KEY;
        }
        world.starts.extend(has_rule.then_some((write, start)));
        drop(world);
        let outcome = self.send(&identity, &|schema| {
            let steps: Vec<_> = rows.iter().map(|row| checked(row, schema)).collect();
            let rule = has_rule.then(|| Box::new(Conditional { rows: steps.clone(), expected, is_passed_over }) as _);
            Ok(Checked { steps, rule })
        });

        let mut world = self.world();
        let is_same_server = world.rewinds == start.rewinds;
        match &outcome {
            Ok(written @ Written { lsn: Some(lsn), duplicate: false, .. }) => {
                let is_stale = is_same_server && written.schema.version < version;
                require!(world, !is_stale, "write {write} is not checked against version {version}, which preceded it");
                world.check_acknowledged((write, *lsn), process, start, earlier);
            }
            Err(cause) if cause.kind == Kind::Unknown => {}
            _ => {
                let is_stored =
                    world.server.truth.values().rev().take(200).any(|rows| rows.iter().any(|row| row.write == write));
                require!(world, !is_stored, "write {write} is stored, and reported as not written");
                world.refused.insert(write);
            }
        }
        match outcome {
            Ok(Written { lsn, duplicate, .. })
                if is_same_server && (duplicate || lsn.is_none() && identity.is_given()) =>
            {
                let has_message =
                    identity.sequence.as_ref().is_some_and(|sent| world.has_message(&sent.producer, sent.last));
                let stored = identity.key.as_ref().and_then(|key| world.server.keys.get(&key.name));
                let is_known = has_message || stored.is_some_and(|(first, _)| *first == lsn);
                require!(world, is_known, "write {write} of {identity:?} is said to be stored as {lsn:?}, and is not");
            }
            Err(cause) if cause.kind == Kind::ConditionFailed => {
                world.check_failure(&rows[0], cause.message.parse().unwrap_or(-1), start)
            }
            // Its batch straddled the producer's position, which is an answer too.
            Err(cause) if cause.kind == Kind::Invalid && identity.sequence.is_some() => {}
            outcome => drop(outcome?),
        }
        Ok(())
    }
}

impl World {
    /// `earlier` is what the process had last been told when the call began.
    fn check_acknowledged(&mut self, (write, lsn): (i64, Lsn), process: usize, start: Start, earlier: (Lsn, u64)) {
        let is_same_server = self.rewinds == start.rewinds;
        let is_stored = self.server.truth.get(&lsn).is_some_and(|rows| rows.iter().all(|row| row.write == write));
        require!(self, is_stored || !is_same_server, "write {write} is acknowledged as entry {lsn}, which it is not");
        // After two failovers in a row, what it did about the first may be lost too.
        let may_repeat = self.rewinds > earlier.1 + 1 || self.struck.contains_key(&Fault::SequenceReset);
        require!(self, lsn > earlier.0 || may_repeat, "invariant 6: a process gets LSN {lsn} after {}", earlier.0);
        if is_same_server {
            self.acknowledged = self.acknowledged.max(lsn);
            self.processes[process].last_written = (lsn, start.rewinds);
        }
    }
}
