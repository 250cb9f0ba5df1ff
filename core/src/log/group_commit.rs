//! Appending. The writers of a process share commits: one leads, and takes along what the others have queued.
//!
//! A writer is a thread or a task. Only the leader's thread waits for the store. A task that has company leaves the
//! leading to a thread that has no write of its own, and so can start each commit as the last one ends.

use super::{Log, Run, Undecided};
use crate::admission::{Answer, Append, SchemaFence, Sequence, unknown_outcome};
use crate::clock::Bell;
use crate::entry::{MAX_ENTRY_BYTES, Step, weigh};
use crate::error::{Result, error, guard};
use crate::ids::History;
use parking_lot::{Mutex, MutexGuard};
use std::collections::VecDeque;
use std::mem::discriminant;
use std::sync::Arc;

/// After so many commits in a row, a thread that leads for others lets go, so that its server can stop.
const DELEGATED_COMMITS: usize = 256;

pub(super) struct Queue<S> {
    waiting: VecDeque<(Arc<Waiter<S>>, Queued<S>)>,
    has_leader: bool,
}

/// A commit takes writes of one kind only.
enum Queued<S> {
    Plain(Append),
    Undecided(Undecided<S>),
}

/// What a writer is told.
pub(crate) struct Receipt<S> {
    pub answer: Answer,
    /// Of the entry in bytes, as it is stored and in memory.
    pub size: u64,
    pub weight: u64,
    /// What its commit has learnt of the log, its own entries included.
    pub run: Option<Arc<Run<S>>>,
}

impl<S> Receipt<S> {
    pub(super) fn of(answer: Answer) -> Self {
        Self { answer, size: 0, weight: 0, run: None }
    }
}

struct Waiter<S> {
    /// In which its write was checked.
    history: History,
    /// Rings when its answer is there, or when it is to lead.
    bell: Bell,
    answer: Mutex<Option<Result<Receipt<S>>>>,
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
    waiter: Arc<Waiter<S>>,
    is_answered: bool,
}

enum Turn<S> {
    Answered(Result<Receipt<S>>),
    /// With the number of writes that are queued.
    Lead(usize),
    /// The store limits how long a leader takes, and so how long this lasts.
    Wait,
}

impl<S: Step> Ticket<'_, S> {
    /// Returns once the entry is durable, or refused.
    pub fn wait(mut self) -> Result<Receipt<S>> {
        loop {
            match self.turn() {
                Turn::Answered(answer) => return answer,
                Turn::Lead(_) => self.log.lead(1),
                Turn::Wait => self.log.clock.wait_for(&self.waiter.bell),
            }
        }
    }

    /// As [`Ticket::wait`], for a task.
    pub async fn answer(mut self, executor: &impl Executor) -> Result<Receipt<S>> {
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

    fn turn(&mut self) -> Turn<S> {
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

impl<S> Queue<S> {
    pub fn new() -> Self {
        Self { waiting: VecDeque::new(), has_leader: false }
    }

    fn call_next_leader(&self) {
        if let Some((next, _)) = self.waiting.front() {
            next.bell.ring();
        }
    }
}

impl<S: Step> Queue<S> {
    /// The first write, and the next ones of its kind, as many as one commit takes.
    fn take_group(&mut self) -> (Vec<Arc<Waiter<S>>>, Vec<Queued<S>>) {
        let kind = self.waiting.front().map(|(_, first)| discriminant(first));
        let (mut group, mut size) = (Vec::new(), 0);
        for (waiter, write) in std::mem::take(&mut self.waiting) {
            let is_alike = Some(discriminant(&write)) == kind;
            size += match &write {
                _ if !is_alike => 0,
                Queued::Plain(write) => write.bytes.len() as u64,
                Queued::Undecided(write) => write.weight(),
            };
            if is_alike && (group.is_empty() || size <= MAX_ENTRY_BYTES as u64) {
                group.push((waiter, write));
            } else {
                self.waiting.push_back((waiter, write));
            }
        }
        // Postgres locks each producer as it comes to it. In one order, rival groups cannot deadlock.
        group.sort_by_cached_key(|(_, write)| match write {
            Queued::Plain(write) => write.sequence.as_ref().map(|sequence| sequence.producer.clone()),
            Queued::Undecided(_) => None,
        });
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
        let (row_count, weight) = (steps.iter().map(Step::row_count).sum(), weigh(steps, &bytes));
        Ok(self.ticket(history, Queued::Plain(Append { fence, sequence, row_count, weight, bytes })))
    }

    pub(crate) fn enqueue_undecided(&self, history: History, write: Undecided<S>) -> Result<Ticket<'_, S>> {
        // It is encoded again once it is decided, when the store can take no other request.
        let mut unready = write.checked.iter().filter(|checked| !self.codec.is_ready_for(&checked.steps));
        unready.try_for_each(|checked| self.codec.encode(&checked.steps).map(drop))?;
        Ok(self.ticket(history, Queued::Undecided(write)))
    }

    fn ticket(&self, history: History, write: Queued<S>) -> Ticket<'_, S> {
        let waiter = Arc::new(Waiter { history, bell: Bell::default(), answer: Mutex::default() });
        self.queue.lock().waiting.push_back((waiter.clone(), write));
        Ticket { log: self, waiter, is_answered: false }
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
            let mut answers = answers.map(Vec::into_iter);
            for waiter in &waiters {
                let next = answers.as_mut().map_err(|cause| cause.clone()).map(Iterator::next);
                let missing = || Err(error!(Internal, "the WAL gave too few answers"));
                *waiter.answer.lock() = Some(next.and_then(|next| next.unwrap_or_else(missing)));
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

    fn append_group(&self, waiters: &[Arc<Waiter<S>>], writes: Vec<Queued<S>>) -> Result<Vec<Result<Receipt<S>>>> {
        let (history, highest) = (self.history(), self.highest_seen());
        if waiters.iter().any(|waiter| waiter.history != history) {
            return Ok(waiters.iter().map(|_| Ok(Receipt::of(Answer::Stale))).collect());
        }
        let (mut plain, mut undecided) = (Vec::new(), Vec::new());
        writes.into_iter().for_each(|write| match write {
            Queued::Plain(write) => plain.push(write),
            Queued::Undecided(write) => undecided.push(write),
        });
        let answers = if undecided.is_empty() {
            let costs: Vec<_> = plain.iter().map(|write| (write.bytes.len() as u64, write.weight)).collect();
            let answers = self.store.append(history.connection, plain)?.into_iter().zip(costs);
            answers.map(|(answer, (size, weight))| Ok(Receipt { answer, size, weight, run: None })).collect()
        } else {
            self.decide_group(history, &undecided)?
        };
        for receipt in answers.iter().flatten() {
            match receipt.answer {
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
