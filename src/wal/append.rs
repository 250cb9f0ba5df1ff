//! Appending. The threads of a process share commits: one leads, and takes along what the others have queued.

use super::{History, Log, MAX_ENTRY_BYTES, entry};
use crate::data::Changes;
use crate::error::{Result, error};
use crate::{fault, host};
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

/// What a write was checked against. It is appended only while that still holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Basis {
    pub history: History,
    pub schema_version: i64,
    pub epoch: i64,
}

/// The messages of a producer that one call covers.
#[derive(Clone, Debug)]
pub struct Sequence {
    pub producer: String,
    pub first: i64,
    pub last: i64,
}

impl Sequence {
    /// The answer to this call if it must not be applied, given where its producer stands.
    pub fn refusal(&self, stored: i64, lsn: Option<u64>) -> Option<Appended> {
        if self.last <= stored {
            Some(Appended::Duplicate(lsn))
        } else {
            (self.first <= stored).then_some(Appended::Straddles(stored))
        }
    }
}

pub struct Append {
    pub basis: Basis,
    pub sequence: Option<Sequence>,
    pub row_count: u64,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Appended {
    Written(u64),
    /// With the LSN of the producer's last write.
    Duplicate(Option<u64>),
    /// With the producer's last sequence.
    Straddles(i64),
    /// The basis no longer holds.
    Stale,
}

#[derive(Default)]
pub(super) struct Queue {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    next_ticket: u64,
    waiting: VecDeque<(u64, Append, Arc<Condvar>)>,
    answers: HashMap<u64, Result<Appended>>,
    has_leader: bool,
}

impl Log {
    /// Returns once the entry is durable, with its size in bytes.
    pub fn append(&self, steps: &[Changes], basis: Basis, sequence: Option<Sequence>) -> Result<(Appended, u64)> {
        let bytes = entry::encode(steps)?;
        steps.iter().try_for_each(|step| self.save_layout(&step.table))?;
        let (size, row_count) = (bytes.len() as u64, steps.iter().map(|step| step.len() as u64).sum());
        let turn = Arc::new(Condvar::new());
        let mut state = self.queue.state.lock();
        state.next_ticket += 1;
        let ticket = state.next_ticket;
        state.waiting.push_back((ticket, Append { basis, sequence, row_count, bytes }, turn.clone()));
        loop {
            if let Some(answer) = state.answers.remove(&ticket) {
                return Ok((answer?, size));
            }
            // The store limits how long a leader takes, and so how long this waits.
            if state.has_leader { turn.wait(&mut state) } else { self.lead(&mut state) }
        }
    }

    fn lead(&self, state: &mut MutexGuard<State>) {
        let mut size = 0;
        let fits = |(_, write, _): &&(u64, Append, _)| {
            size += write.bytes.len();
            size <= MAX_ENTRY_BYTES
        };
        let count = state.waiting.iter().take_while(fits).count().max(1);
        let mut group: Vec<_> = state.waiting.drain(..count).collect();
        // Rival groups lock their producers in one order.
        group.sort_by_cached_key(|(_, write, _)| write.sequence.as_ref().map(|sequence| sequence.producer.clone()));
        let (owners, writes): (Vec<_>, _) =
            group.into_iter().map(|(ticket, write, turn)| ((ticket, turn), write)).unzip();
        state.has_leader = true;
        let commit = || {
            fault::point("append.before_commit")?;
            let answers = self.append_group(writes)?;
            fault::point("append.after_commit").map_err(unknown_outcome)?;
            Ok(answers)
        };
        let answers = MutexGuard::unlocked(state, || host::guard(commit));
        state.has_leader = false;
        for (index, (ticket, turn)) in owners.into_iter().enumerate() {
            let answer = answers.as_ref().map_err(Clone::clone).and_then(|answers| {
                answers.get(index).copied().ok_or_else(|| error!(Internal, "the WAL gave too few answers"))
            });
            state.answers.insert(ticket, answer);
            turn.notify_one();
        }
        if let Some((_, _, next_leader)) = state.waiting.front() {
            next_leader.notify_one();
        }
    }

    fn append_group(&self, writes: Vec<Append>) -> Result<Vec<Appended>> {
        let (history, highest) = (self.history(), self.note_seen(0));
        if writes.iter().any(|write| write.basis.history != history) {
            return Ok(vec![Appended::Stale; writes.len()]);
        }
        let answers = self.backend.append(history.connection, writes)?;
        for answer in &answers {
            match *answer {
                // The log's tables were restored under an open connection. The lake may be past this LSN.
                Appended::Written(lsn) if lsn <= highest => {
                    self.end_history(history);
                    return Err(unknown_outcome(error!(
                        Unavailable,
                        "the WAL has moved backwards, from LSN {highest}"
                    )));
                }
                Appended::Written(lsn) => drop(self.note_seen(lsn)),
                _ => {}
            }
        }
        Ok(answers)
    }
}

pub fn unknown_outcome(cause: crate::error::Error) -> crate::error::Error {
    error!(
        Unavailable,
        "the outcome of this write is unknown: it may have been stored ({cause}). \
         Check before you repeat it, or pass producer and sequence, which make a retry safe"
    )
}
