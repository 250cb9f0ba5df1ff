//! A write through the log: check it against the schema that was last seen, and append it if that still holds.

use crate::admission::{Answer, SchemaFence, Sequence};
use crate::clock::{WAIT_LIMIT, micros, poll};
use crate::entry::Step;
use crate::error::{Kind, Reason, Result, bail, error};
use crate::ids::{Lsn, TableId};
use crate::log::Executor;
use crate::node::{DatedSchema, Node, Session, Terms};
use crate::ports::{Guard, Lake, Lock, Stamp};
use crate::watermark::Watermark;
use std::sync::Arc;
use std::time::Duration;

pub struct Written<Schema> {
    pub lsn: Option<Lsn>,
    pub row_count: u64,
    pub duplicate: bool,
    /// Its size as it is stored.
    pub bytes: u64,
    /// What it was checked against.
    pub schema: DatedSchema<Schema>,
}

impl<Schema> Written<Schema> {
    /// Without an LSN, as yet.
    pub fn new(schema: DatedSchema<Schema>, steps: &[impl Step]) -> Self {
        Self { lsn: None, row_count: steps.iter().map(Step::row_count).sum(), duplicate: false, bytes: 0, schema }
    }

    pub fn answered(self, answer: Answer, sequence: Option<&Sequence>) -> Result<Self> {
        match (answer, sequence) {
            (Answer::Written(lsn), _) => Ok(Self { lsn: Some(lsn), ..self }),
            (Answer::Duplicate(lsn), _) => Ok(Self { lsn, duplicate: true, bytes: 0, ..self }),
            (Answer::Straddles(stored), Some(Sequence { producer, first, last })) => bail!(
                Invalid,
                "nothing was written: producer {producer} is at sequence {stored}, inside this batch of {first} to \
                 {last}. Send what follows {stored}"
            ),
            _ => Err(error!(Internal, "unexpected answer {answer:?}")),
        }
    }
}

impl<Schema, S: Step> Node<Schema, S> {
    /// [`Session::write`] for a task, if it needs nothing but its commit. `stamp` is the lake's, as it is now.
    ///
    /// `None` says that nothing was written, and that the other has to take over. That one also finds and words refusals.
    pub async fn write_at_once(
        &self,
        stamp: Option<Stamp>,
        sequence: Option<&Sequence>,
        check: impl FnOnce(&Schema) -> Result<Vec<S>>,
        executor: &impl Executor,
    ) -> Option<Result<Written<Schema>>> {
        let is_clear = !self.is_read_only() && self.has_room() && !self.is_time_to_look();
        let terms = self.cached_terms(stamp).filter(|_| is_clear)?;
        let steps = check(&terms.schema.schema).ok()?;
        let has_to_wait = terms.is_keying_any(&steps)
            || self.is_held_and_full(&self.known_watermark(), &steps)
            || !self.log().can_enqueue_at_once(&steps);
        if steps.is_empty() || has_to_wait {
            return None;
        }
        let ticket = self.log().enqueue(&steps, (terms.schema.history, terms.fence), sequence.cloned()).ok()?;
        let written = Written { bytes: ticket.size, ..Written::new(terms.schema.clone(), &steps) };
        drop(steps);
        let weight = ticket.weight;
        let answer = ticket.answer(executor).await;
        answer.and_then(|answer| self.settle(&terms, (written, weight), answer, sequence)).transpose()
    }

    /// `None` if the write has to be checked again.
    fn settle(
        &self,
        terms: &Arc<Terms<Schema>>,
        (written, weight): (Written<Schema>, u64),
        answer: Answer,
        sequence: Option<&Sequence>,
    ) -> Result<Option<Written<Schema>>> {
        match answer {
            Answer::Stale => {
                self.terms.lock().take_if(|cached| Arc::ptr_eq(cached, terms));
                return Ok(None);
            }
            Answer::Written(lsn) => self.count_write(lsn, written.row_count, weight),
            _ => {}
        }
        written.answered(answer, sequence).map(Some)
    }

    /// What the last writer saw, if it is likely to hold. Where the lake gives no stamp, the append finds out.
    fn cached_terms(&self, stamp: Option<Stamp>) -> Option<Arc<Terms<Schema>>> {
        let terms = self.terms.lock().clone()?;
        // Whoever has loaded a newer schema has seen a commit that was slow to show in the stamp.
        let holds = self.is_newest(&terms.schema) && stamp.is_none_or(|now| terms.stamp == Some(now));
        holds.then_some(terms)
    }

    /// What waits for the tables that are held back has a limit of its own, so that it takes no room from the others.
    fn is_held_and_full(&self, watermark: &Watermark, steps: &[S]) -> bool {
        steps.iter().any(|step| watermark.held.contains_key(&step.table_id()))
            && watermark.held.values().map(|held| held.bytes).sum::<u64>() > self.limits.max_pending_bytes
    }
}

impl<Schema> Terms<Schema> {
    fn is_keying_any(&self, steps: &[impl Step]) -> bool {
        steps.iter().any(|step| self.keying == Some(step.table_id()))
    }
}

impl<L: Lake> Session<'_, L> {
    /// Returns once the write is durable. `check` makes its steps for a schema, and is called again if that has changed.
    /// `patience` is how long it waits for room in the backlog.
    pub fn write(
        &self,
        sequence: Option<&Sequence>,
        patience: Duration,
        check: impl Fn(&L::Schema) -> Result<Vec<L::Step>>,
    ) -> Result<Written<L::Schema>> {
        let node = self.node;
        node.check_writable()?;
        node.wait_for_room(patience)?;
        let (deadline, mut cached) = (node.clock.uptime() + WAIT_LIMIT, node.cached_terms(self.lake.stamp()));
        while node.clock.uptime() < deadline {
            let is_fresh = cached.is_none();
            let terms = cached.take().map_or_else(|| self.fresh_terms(), Ok)?;
            let steps = check(&terms.schema.schema);
            self.lake.release();
            let written = Written::new(terms.schema.clone(), steps.as_deref().unwrap_or_default());
            let steps = match steps {
                Err(cause) if cause.kind == Kind::Invalid && !is_fresh => continue,
                Ok(steps) if !steps.is_empty() => steps,
                // A message that was stored once is a duplicate, even if the table would no longer take it.
                nothing => match sequence.and_then(|sequence| self.refusal_of(sequence)) {
                    Some(answer) => return written.answered(answer, sequence),
                    None => return nothing.map(|_| written),
                },
            };
            if terms.is_keying_any(&steps) {
                self.wait_for_key()?;
                continue;
            }
            self.wait_for_held_tables(&steps, patience)?;
            let ticket = node.log().enqueue(&steps, (terms.schema.history, terms.fence), sequence.cloned())?;
            let written = (Written { bytes: ticket.size, ..written }, ticket.weight);
            drop(steps);
            if let Some(written) = node.settle(&terms, written, ticket.wait()?, sequence)? {
                if node.is_time_to_look() {
                    node.note_look();
                    // This renews the known watermark. The write is durable, and must not be reported as failed.
                    let _ = self.position();
                }
                return Ok(written);
            }
        }
        bail!(Conflict, "nothing was written: the lake's schema kept changing for {WAIT_LIMIT:?}. Try again")
    }

    /// Runs `declare`, which flushes a table and gives it its key, with that table's writers held off.
    pub fn without_writers<T>(
        &self,
        table_id: TableId,
        commit_lock: &Guard,
        declare: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.node.log().set_keying(Some(table_id), commit_lock)?;
        let outcome = declare();
        // If this fails, the table's next writer takes the mark away.
        let _ = self.node.log().set_keying(None, commit_lock);
        outcome
    }

    fn fresh_terms(&self) -> Result<Arc<Terms<L::Schema>>> {
        self.lake.check_open()?;
        let settled_at = self.node.clock.now() - micros(Stamp::SETTLES_IN);
        let stamp = self.lake.stamp().filter(|stamp| stamp.0.iter().flatten().all(|(_, time)| *time < settled_at));
        // In this order, a writer that finds a key's declaration over also finds the key.
        let (control, schema) = self.in_one_history(|| Ok((self.node.log().control()?, self.schema()?)))?;
        let fence = SchemaFence { schema_version: schema.version, epoch: control.epoch };
        let terms = Arc::new(Terms { schema, fence, keying: control.keying, stamp });
        *self.node.terms.lock() = Some(terms.clone());
        Ok(terms)
    }

    fn refusal_of(&self, sequence: &Sequence) -> Option<Answer> {
        sequence.refusal(self.node.log().producer(&sequence.producer).ok()??)
    }

    fn wait_for_held_tables(&self, steps: &[L::Step], patience: Duration) -> Result<()> {
        let is_full = |watermark: &Watermark| self.node.is_held_and_full(watermark, steps);
        let has_room = || Ok((!is_full(&self.position().inspect(|_| self.lake.release())?.watermark)).then_some(()));
        if is_full(&self.node.known_watermark()) && poll(&*self.node.clock, patience, has_room)?.is_none() {
            let cause = error!(
                Unavailable,
                "nothing was written: the table cannot be flushed, and more than max_pending_bytes ({}) is waiting. \
                 lakefront_flush says why",
                self.node.limits.max_pending_bytes
            );
            return Err(cause.because(Reason::Full));
        }
        Ok(())
    }

    /// Whoever declares a key holds the commit lock. If their mark outlasts the lock, they have died.
    fn wait_for_key(&self) -> Result<()> {
        let (log, lock) = (self.node.log(), self.node.locks().wait_for(Lock::Commit)?);
        log.control()?.keying.map_or(Ok(()), |_| log.set_keying(None, &lock))
    }
}
