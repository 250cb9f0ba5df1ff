//! One process's time in the lead, and how it stores the source's position with the rows.
//!
//! Rows that go through the log carry it as their producer's sequence, and a commit past the log has it in the state. A new
//! term first closes the old one in both places, so that a process which has lost the lead can write no more.

use super::state::{Edit, Life, Phase, State, Work};
use super::{Mirror, Position};
use crate::data::Changes;
use crate::ducklake::Schema;
use crate::error::{Result, bail, error};
use crate::host::Connect;
use crate::ids::History;
use crate::store::{Checked, Submission};
use crate::time::WAIT_LIMIT;
use lakefront_core::admission::{Identity, Sequence};

/// A sequence has the term, above a bit that closes it, above the distance from the term's base in records' units of 8 bytes.
const CLOSED: i64 = 1 << 40;
const TERM: i64 = CLOSED << 1;

pub struct Term<'a> {
    pub mirror: Mirror<'a>,
    pub state: State,
    /// Every transaction that ends up to here is durable in the lake.
    pub position: Position,
    /// Whether a call has changed the state meanwhile.
    pub is_outdated: bool,
    history: History,
    /// The producer's, or the first of this term.
    sequence: i64,
}

/// The position that a state and its producer's sequence stand for.
fn position(state: &State, sequence: Option<i64>) -> Position {
    let distance = sequence.filter(|sequence| sequence / TERM == state.term).map_or(0, |sequence| sequence % CLOSED);
    state.position.max(state.base + 8 * distance as Position)
}

fn is_same_term(now: &State, then: &State) -> bool {
    (now.term, &now.slot, now.life) == (then.term, &then.slot, Life::Active)
}

/// Makes sure that the log takes no more from this term or an earlier one. Returns the producer's sequence.
pub fn close(mirror: Mirror, history: History, state: &State) -> Result<Option<i64>> {
    let first = state.term * TERM;
    mirror.store.log().move_producer(history, &state.slot, |stored| Some(stored.unwrap_or(first).max(first) | CLOSED))
}

fn overtaken<T>() -> Result<T> {
    bail!(Conflict, "another process has taken the lead")
}

impl<'a> Term<'a> {
    /// `start` is given the position that is stored, may change the state, and returns the position to go on from.
    pub fn begin(mirror: Mirror<'a>, seen: &State, start: impl Fn(&mut State, Position) -> Position) -> Result<Self> {
        let log = mirror.store.log();
        let history = mirror.store.position(&*mirror.pool.get()?)?.history;
        let stored = close(mirror, history, seen)?;
        let state = mirror.edit(Edit { message: "take the lead of a mirror", ..Edit::default() }, |_, state| {
            let Some(state) = state.as_mut().filter(|now| is_same_term(now, seen)) else {
                return overtaken();
            };
            state.base = start(state, position(state, stored));
            (state.position, state.term) = (state.base, state.term.max(stored.unwrap_or(0) / TERM) + 1);
            log.check_history(history)
        });
        let state = state?.ok_or_else(|| error!(Internal, "a term without a state"))?;
        Ok(Self { mirror, position: state.base, sequence: state.term * TERM, state, is_outdated: false, history })
    }

    fn sequence_of(&self, position: Position) -> Result<i64> {
        match ((position - self.state.base) / 8) as i64 {
            CLOSED.. => bail!(Conflict, "the term has run out of sequences"),
            distance => Ok(self.state.term * TERM + distance),
        }
    }

    /// Appends the steps that `make` gives for a schema. They are all that the source has committed up to `end`.
    pub fn write(&mut self, end: Position, make: impl Fn(&dyn Connect, &Schema) -> Result<Vec<Changes>>) -> Result<()> {
        let (Mirror { store, pool, .. }, last) = (self.mirror, self.sequence_of(end)?);
        let sequence = Sequence { producer: self.state.slot.clone(), first: self.sequence + 1, last };
        let submission = Submission {
            identity: &Identity { sequence: Some(sequence), key: None },
            patience: WAIT_LIMIT,
            // After a failover the log may lack what came before these.
            check: &|connect, schema| {
                store.log().check_history(self.history)?;
                Ok(Checked { steps: make(connect, schema)?, rule: None })
            },
            load: &|_, _, _| bail!(Internal, "a mirror's write reads no rows"),
        };
        if store.write_path().write(store, pool, submission)?.duplicate {
            return overtaken();
        }
        (self.position, self.sequence) = (end, last);
        Ok(())
    }

    /// Stores that the source has committed nothing more for these tables, up to `end`.
    pub fn pass(&mut self, end: Position) -> Result<()> {
        let (next, log) = (self.sequence_of(end)?, self.mirror.store.log());
        let is_ours = |stored: Option<i64>| stored.is_none_or(|stored| stored <= self.sequence);
        if !is_ours(log.move_producer(self.history, &self.state.slot, |stored| is_ours(stored).then_some(next))?) {
            return overtaken();
        }
        (self.position, self.sequence) = (end - end % 8, next);
        Ok(())
    }

    pub fn set_phase(&mut self, name: &str, phase: Phase) -> Result<()> {
        self.edit(Edit { message: "mark a mirror's table", ..Edit::default() }, |_, state| {
            state.change(name, |table| table.phase = phase.clone());
            Ok(())
        })?;
        if let Phase::Stopped(cause) = phase {
            (self.mirror.log)(&format!("has stopped the table {name}: {cause}"));
        }
        Ok(())
    }

    /// Commits past the log. `work` raises the state's `position` if it brings rows from there.
    pub fn edit(&mut self, edit: Edit, mut work: impl FnMut(&Work, &mut State) -> Result<()>) -> Result<()> {
        let mut is_outdated = self.is_outdated;
        let state = self.mirror.edit(edit, |open, state| {
            let Some(state) = state.as_mut().filter(|now| is_same_term(now, &self.state)) else {
                return overtaken();
            };
            is_outdated |= *state != self.state;
            open.store.log().check_history(self.history)?;
            work(open, state)
        });
        self.state = state?.ok_or_else(|| error!(Internal, "a term without a state"))?;
        (self.position, self.is_outdated) = (self.position.max(self.state.position), is_outdated);
        Ok(())
    }
}
