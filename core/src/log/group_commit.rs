//! Appending. The threads of a process share commits: one leads, and takes along what the others have queued.

use super::Log;
use crate::admission::{Answer, Append, SchemaFence, Sequence, unknown_outcome};
use crate::clock::Bell;
use crate::entry::{MAX_ENTRY_BYTES, Step};
use crate::error::{Result, error, guard};
use crate::ids::History;
use parking_lot::MutexGuard;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Queue {
    last_ticket: u64,
    waiting: VecDeque<(Waiter, Append)>,
    /// By ticket.
    answers: BTreeMap<u64, Result<Answer>>,
    has_leader: bool,
}

struct Waiter {
    ticket: u64,
    /// In which its write was checked.
    history: History,
    /// Rings when its answer is there, or when it is to lead.
    bell: Arc<Bell>,
}

impl<S: Step> Log<S> {
    /// Returns once the entry is durable, with its size in bytes. The fence is as it was read in `history`.
    pub(crate) fn append(
        &self,
        steps: &[S],
        (history, fence): (History, SchemaFence),
        sequence: Option<Sequence>,
    ) -> Result<(Answer, u64)> {
        let bytes = self.codec.encode(steps)?;
        let (size, row_count) = (bytes.len() as u64, steps.iter().map(Step::row_count).sum());
        let bell = Arc::new(Bell::default());
        let mut queue = self.queue.lock();
        queue.last_ticket += 1;
        let ticket = queue.last_ticket;
        let waiter = Waiter { ticket, history, bell: bell.clone() };
        queue.waiting.push_back((waiter, Append { fence, sequence, row_count, bytes }));
        loop {
            if let Some(answer) = queue.answers.remove(&ticket) {
                return Ok((answer?, size));
            }
            if queue.has_leader {
                // The store limits how long a leader takes, and so how long this waits.
                MutexGuard::unlocked(&mut queue, || self.clock.wait_for(&bell));
            } else {
                self.lead(&mut queue);
            }
        }
    }

    fn lead(&self, queue: &mut MutexGuard<Queue>) {
        let mut size = 0;
        let fits = |(_, write): &&(Waiter, Append)| {
            size += write.bytes.len();
            size <= MAX_ENTRY_BYTES
        };
        let count = queue.waiting.iter().take_while(fits).count().max(1);
        let mut group: Vec<_> = queue.waiting.drain(..count).collect();
        // Postgres locks each producer as it comes to it. In one order, rival groups cannot deadlock.
        group.sort_by_cached_key(|(_, write)| write.sequence.as_ref().map(|sequence| sequence.producer.clone()));
        let (waiters, writes): (Vec<_>, _) = group.into_iter().unzip();
        queue.has_leader = true;
        let answers = MutexGuard::unlocked(queue, || guard(|| self.append_group(&waiters, writes)));
        queue.has_leader = false;
        for (index, waiter) in waiters.into_iter().enumerate() {
            let answer = answers.as_ref().map_err(Clone::clone).and_then(|answers| {
                answers.get(index).copied().ok_or_else(|| error!(Internal, "the WAL gave too few answers"))
            });
            queue.answers.insert(waiter.ticket, answer);
            waiter.bell.ring();
        }
        if let Some((next_leader, _)) = queue.waiting.front() {
            next_leader.bell.ring();
        }
    }

    fn append_group(&self, waiters: &[Waiter], writes: Vec<Append>) -> Result<Vec<Answer>> {
        let (history, highest) = (self.history(), self.highest_seen());
        if waiters.iter().any(|waiter| waiter.history != history) {
            return Ok(vec![Answer::Stale; writes.len()]);
        }
        let answers = self.store.append(history.connection, writes)?;
        for answer in &answers {
            match *answer {
                // The log's tables were restored under an open connection. The lake may be past this LSN.
                Answer::Written(lsn) if lsn <= highest => {
                    self.end_history(history);
                    return Err(unknown_outcome(error!(
                        Unavailable,
                        "the WAL has moved backwards, from LSN {highest}"
                    )));
                }
                Answer::Written(lsn) => self.note_seen(lsn),
                _ => {}
            }
        }
        Ok(answers)
    }
}
