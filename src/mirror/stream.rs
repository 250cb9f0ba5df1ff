//! Stores the source's transactions, each whole: several in one entry of the log, or a large one in a commit of its own.

use super::reader::Reader;
use super::rows::Texts;
use super::state::{Edit, Mirrored, Work};
use super::status::Herald;
use super::term::Term;
use super::{Follower, Halt, Led, moves};
use crate::data::Changes;
use crate::ducklake::Schema;
use crate::error::{Error, Result, bail, error};
use crate::fault;
use crate::host::Connect;
use crate::ids::SnapshotId;
use crate::pending::{self, Net};
use std::cell::RefCell;
use std::time::{Duration, Instant};

/// The least time between two entries, unless the second is full. One that follows a pause is written at once.
const PACE: Duration = Duration::from_millis(20);
/// The same where each write is a commit of the lake.
const SLOW_PACE: Duration = Duration::from_millis(250);
const FULL_BYTES: usize = 4 << 20;
/// A transaction that has more goes past the log, in pieces of this size.
const LARGE_BYTES: usize = 24 << 20;
const CHORES: Duration = Duration::from_secs(1);
const TURN: Duration = Duration::from_millis(20);

pub struct Stream<'a, 'b> {
    pub follower: &'a Follower,
    pub term: &'b mut Term<'a>,
    pub herald: &'b mut Herald<'a>,
    pub reader: Reader<'a, 'b>,
}

impl Stream<'_, '_> {
    /// Returns once all is stored that the reader is to take.
    pub fn run(&mut self) -> Led<()> {
        let uses_log = self.term.mirror.store.write_path().uses_log();
        let pace = if uses_log { PACE } else { SLOW_PACE };
        let (mut stored_at, mut chores_at, mut snapshot) = (Instant::now(), Instant::now(), None);
        while !self.reader.is_done() {
            let is_ready = self.reader.bytes > 0 && !self.reader.is_open();
            let is_dry = !self.reader.read(if is_ready { Duration::ZERO } else { TURN })?;
            if self.reader.is_open() && self.reader.bytes < LARGE_BYTES {
                if is_dry {
                    self.reader.link.keep_alive()?;
                }
                continue;
            }
            if self.reader.bytes > 0 {
                let waited = stored_at.elapsed();
                if self.reader.bytes < FULL_BYTES && waited < if is_dry { pace } else { 5 * pace } {
                    if is_dry {
                        // Waking for each message would cost more than all the rest.
                        std::thread::sleep(pace - waited);
                    }
                    continue;
                }
                stored_at = Instant::now();
                self.store()?;
                self.herald.lag = self.reader.committed_at.elapsed();
            } else if is_dry {
                self.herald.lag = Duration::ZERO;
            }
            let is_awaited = self.follower.awaited() > self.herald.settled;
            if chores_at.elapsed() >= if is_awaited { TURN } else { CHORES } {
                self.chores(&mut snapshot)?;
                chores_at = Instant::now();
            }
        }
        if self.reader.bytes > 0 { self.store() } else { Ok(()) }
    }

    fn store(&mut self) -> Led<()> {
        let fits = !self.reader.is_open() && !self.reader.has_moves() && self.term.mirror.store.write_path().uses_log();
        fault::point("mirror.before_store")?;
        match if fits { self.append() } else { self.commit() } {
            // The table may have been altered, and a look would say so.
            Err(stop @ Halt::Stop(..)) => return self.reader.lookout.look().and(Err(stop)),
            outcome => outcome?,
        }
        fault::point("mirror.before_confirm")?;
        Ok(self.reader.link.confirm(self.term.position, false)?)
    }

    fn append(&mut self) -> Led<()> {
        let (taken, tables, culprit) = (self.reader.take()?, &self.reader.lookout.tables, RefCell::new(None));
        let outcome = self.term.write(self.reader.end, |connect, schema| {
            let step = |(name, texts): (&String, _)| {
                changes(connect, schema, &tables[name], texts)
                    .inspect_err(|_| *culprit.borrow_mut() = Some(name.clone()))
            };
            culprit.take();
            taken.iter().map(step).collect()
        });
        outcome.map_err(|cause| match culprit.take() {
            Some(name) => Halt::at(&name, cause),
            None => Halt::Failed(cause),
        })
    }

    /// Reads on to the end of the open transaction, within one of the lake's.
    fn commit(&mut self) -> Led<()> {
        let Self { reader, herald, .. } = self;
        let mut taken = reader.take()?;
        let written = reader.lookout.tables.iter().filter(|(name, _)| reader.is_open() || taken.contains_key(*name));
        let tables: &Vec<_> = &written.filter_map(|(_, table)| table.id).collect();
        let mut read_and_apply = |work: &Work| -> Led<_> {
            loop {
                for (name, texts) in std::mem::take(&mut taken) {
                    apply(work, &reader.lookout.tables[&name], &texts).map_err(|cause| Halt::at(&name, cause))?;
                    reader.link.keep_alive()?;
                }
                if !reader.is_open() {
                    return Ok(reader.end);
                }
                herald.lag = reader.committed_at.elapsed();
                herald.post_if_due(&mut reader.lookout.source)?;
                while reader.is_open() && reader.bytes < LARGE_BYTES {
                    if !reader.read(TURN)? {
                        reader.link.keep_alive()?;
                    }
                }
                taken = reader.take()?;
            }
        };
        let edit = Edit { message: "mirror a transaction", tables, flushes: true, is_once: true, ..Edit::default() };
        let mut halt = None;
        let outcome = self.term.edit(edit, |work, state| {
            state.position = read_and_apply(work).map_err(|cause| roll_back(&mut halt, cause))?;
            Ok(())
        });
        halt.map_or_else(|| Ok(outcome?), Err)
    }

    /// `snapshot` is the lake's, when the state was last read.
    fn chores(&mut self, snapshot: &mut Option<SnapshotId>) -> Led<()> {
        let Self { follower, term, herald, reader } = self;
        let now = Some(term.mirror.store.snapshot(&*term.mirror.pool.get()?)?.id);
        if term.is_outdated
            || std::mem::replace(snapshot, now) != now && term.mirror.read()?.as_ref() != Some(&term.state)
        {
            return Err(Halt::Again);
        }
        if reader.end > term.position {
            term.pass(reader.end)?;
        }
        reader.link.confirm(term.position, true)?;
        let lookout = &mut reader.lookout;
        if lookout.is_due() || (lookout.looked + 1..=term.position).contains(&follower.awaited()) {
            lookout.look()?;
        }
        if lookout.tables.iter().any(|(name, table)| term.state.tables.get(name) != Some(table)) {
            let edit = Edit { message: "describe a mirror's tables", ..Edit::default() };
            term.edit(edit, |_, state| {
                lookout
                    .tables
                    .iter()
                    .for_each(|(name, seen)| state.change(name, |table| table.description = seen.description.clone()));
                Ok(())
            })?;
        }
        herald.settled = term.position.min(lookout.looked);
        Ok(herald.post(&mut lookout.source)?)
    }
}

fn roll_back(kept: &mut Option<Halt>, halt: Halt) -> Error {
    *kept = Some(halt);
    error!(Unavailable, "the transaction was given up")
}

fn changes(connect: &dyn Connect, schema: &Schema, mirrored: &Mirrored, texts: &Texts) -> Result<Changes> {
    let (table, description) = (mirrored.table(schema)?, mirrored.description()?);
    if !description.has_key_of(table) {
        bail!(Invalid, "the lake's table has been given another key than the source's");
    }
    schema.check_flushable(table)?;
    texts.changes(connect, description, table)
}

fn apply(work: &Work, mirrored: &Mirrored, texts: &Texts) -> Result<()> {
    let changes = changes(&work.aside, &work.position.schema, mirrored, texts)?;
    let doubts = &work.store.doubts(work.connection, work.position, &changes.table)?;
    let net = Net::of(&moves::complete(work, doubts, changes, &texts.moves)?)?;
    pending::apply(work.connection, work.attachment, &net, doubts)
}
