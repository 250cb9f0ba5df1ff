//! Appending. The writers of a process share commits: one leads, and takes along what the others have queued.
//!
//! A writer is a thread or a task. Only the leader's thread waits for the store. A task that has company leaves the
//! leading to a thread that has no write of its own, and so can start each commit as the last one ends.

use super::Log;
use crate::admission::{Answer, Append, SchemaFence, Sequence, unknown_outcome};
use crate::clock::Bell;
use crate::entry::{MAX_ENTRY_BYTES, Step, weigh};
use crate::error::{Result, error, guard};
use crate::ids::History;
use parking_lot::{Mutex, MutexGuard};
use std::collections::VecDeque;
use std::sync::Arc;

/// After so many commits in a row, a thread that leads for others lets go, so that its server can stop.
const DELEGATED_COMMITS: usize = 256;

#[derive(Default)]
pub(super) struct Queue {
    waiting: VecDeque<(Arc<Waiter>, Append)>,
    has_leader: bool,
}

struct Waiter {
    /// In which its write was checked.
    history: History,
    /// Rings when its answer is there, or when it is to lead.
    bell: Bell,
    answer: Mutex<Option<Result<Answer>>>,
}

/// How a task gets a thread, to lead a commit.
pub trait Executor {
    /// Runs `work`, which blocks, while the other tasks go on.
    fn block(&self, work: impl FnOnce() + Send) -> impl Future<Output = ()> + Send;

    /// Sees to it that some thread calls [`Log::lead_for_others`].
    fn delegate(&self);
}

/// A write's place in the queue. If it is dropped before its answer, the write may or may not be appended.
pub(crate) struct Ticket<'a, S> {
    log: &'a Log<S>,
    waiter: Arc<Waiter>,
    is_answered: bool,
    /// Of the entry in bytes, as it is stored and in memory.
    pub size: u64,
    pub weight: u64,
}

enum Turn {
    Answered(Result<Answer>),
    /// With the number of writes that are queued.
    Lead(usize),
    /// The store limits how long a leader takes, and so how long this lasts.
    Wait,
}

impl<S: Step> Ticket<'_, S> {
    /// Returns once the entry is durable, or refused.
    pub fn wait(mut self) -> Result<Answer> {
        loop {
            match self.turn() {
                Turn::Answered(answer) => return answer,
                Turn::Lead(_) => self.log.lead(1),
                Turn::Wait => self.log.clock.wait_for(&self.waiter.bell),
            }
        }
    }

    /// As [`Ticket::wait`], for a task.
    pub async fn answer(mut self, executor: &impl Executor) -> Result<Answer> {
        loop {
            match self.turn() {
                Turn::Answered(answer) => return answer,
                Turn::Lead(..=1) => executor.block(|| self.log.lead(1)).await,
                Turn::Lead(_) => {
                    executor.delegate();
                    self.waiter.bell.rung().await;
                }
                Turn::Wait => self.waiter.bell.rung().await,
            }
        }
    }

    fn turn(&mut self) -> Turn {
        let queue = self.log.queue.lock();
        let answer = self.waiter.answer.lock().take();
        self.is_answered = answer.is_some();
        answer.map_or(if queue.has_leader { Turn::Wait } else { Turn::Lead(queue.waiting.len()) }, Turn::Answered)
    }
}

impl<S> Drop for Ticket<'_, S> {
    /// It may have been asked to lead, and the writers behind it would then wait for ever.
    fn drop(&mut self) {
        if !self.is_answered {
            let mut queue = self.log.queue.lock();
            queue.waiting.retain(|(waiter, _)| !Arc::ptr_eq(waiter, &self.waiter));
            queue.call_next_leader();
        }
    }
}

impl Queue {
    fn call_next_leader(&self) {
        if let Some((next, _)) = self.waiting.front() {
            next.bell.ring();
        }
    }

    /// The first writes, as many as one commit takes.
    fn take_group(&mut self) -> (Vec<Arc<Waiter>>, Vec<Append>) {
        let mut size = 0;
        let fits = |(_, write): &&(Arc<Waiter>, Append)| {
            size += write.bytes.len();
            size <= MAX_ENTRY_BYTES
        };
        let count = self.waiting.iter().take_while(fits).count().max(1);
        let mut group: Vec<_> = self.waiting.drain(..count).collect();
        // Postgres locks each producer as it comes to it. In one order, rival groups cannot deadlock.
        group.sort_by_cached_key(|(_, write)| write.sequence.as_ref().map(|sequence| sequence.producer.clone()));
        group.into_iter().unzip()
    }
}

impl<S: Step> Log<S> {
    /// The fence is as it was read in `history`.
    pub(crate) fn enqueue(
        &self,
        steps: &[S],
        (history, fence): (History, SchemaFence),
        sequence: Option<Sequence>,
    ) -> Result<Ticket<'_, S>> {
        let bytes = self.codec.encode(steps)?;
        let (size, row_count) = (bytes.len() as u64, steps.iter().map(Step::row_count).sum());
        let weight = weigh(steps, &bytes);
        let waiter = Arc::new(Waiter { history, bell: Bell::default(), answer: Mutex::default() });
        self.queue.lock().waiting.push_back((waiter.clone(), Append { fence, sequence, row_count, weight, bytes }));
        Ok(Ticket { log: self, waiter, is_answered: false, size, weight })
    }

    pub(crate) fn can_enqueue_at_once(&self, steps: &[S]) -> bool {
        self.codec.is_ready_for(steps)
    }

    pub fn lead_for_others(&self) {
        self.lead(DELEGATED_COMMITS);
    }

    /// Commits up to `most` groups, unless another writer has become the leader meanwhile.
    fn lead(&self, most: usize) {
        let mut queue = self.queue.lock();
        if queue.has_leader {
            return;
        }
        for left in (0..most).rev() {
            if queue.waiting.is_empty() {
                break;
            }
            let (waiters, writes) = queue.take_group();
            queue.has_leader = true;
            let answers = MutexGuard::unlocked(&mut queue, || guard(|| self.append_group(&waiters, writes)));
            for (index, waiter) in waiters.iter().enumerate() {
                let answer = answers.as_ref().map_err(Clone::clone).and_then(|answers| {
                    answers.get(index).copied().ok_or_else(|| error!(Internal, "the WAL gave too few answers"))
                });
                *waiter.answer.lock() = Some(answer);
            }
            let goes_on = left > 0 && !queue.waiting.is_empty();
            if !goes_on {
                queue.has_leader = false;
                queue.call_next_leader();
            }
            MutexGuard::unlocked(&mut queue, || waiters.iter().for_each(|waiter| waiter.bell.ring()));
            if !goes_on {
                return;
            }
        }
        // The writes that it stayed for were given up.
        queue.has_leader = false;
    }

    fn append_group(&self, waiters: &[Arc<Waiter>], writes: Vec<Append>) -> Result<Vec<Answer>> {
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
