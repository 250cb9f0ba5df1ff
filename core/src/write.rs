//! A write through the log: check it against the schema that was last seen, and append it if that still holds.

use crate::admission::{Answer, Identity, SchemaFence, Sequence};
use crate::clock::{WAIT_LIMIT, poll};
use crate::entry::{Layouts, Step};
use crate::error::{Kind, Reason, Result, bail, error};
use crate::ids::{Lsn, TableId};
use crate::log::{Executor, Receipt, Ticket, Undecided};
use crate::lookup::Load;
use crate::node::{DatedSchema, Node, Session, Terms};
use crate::ports::{Guard, Lake, Lock, Stamp};
use crate::rows::{Checked, Reading};
use crate::watermark::Watermark;
use std::sync::Arc;
use std::time::Duration;

pub struct Written<Schema> {
    pub lsn: Option<Lsn>,
    pub row_count: u64,
    /// The bad rows that it has stored as dead letters.
    pub rejected: u64,
    pub duplicate: bool,
    /// Its size as it is stored.
    pub bytes: u64,
    /// What it was checked against.
    pub schema: DatedSchema<Schema>,
}

impl<Schema> Written<Schema> {
    /// Without an LSN, as yet.
    pub fn new(schema: DatedSchema<Schema>, steps: &[impl Step]) -> Self {
        let (row_count, rejected) = (steps.iter().map(Step::row_count).sum(), steps.iter().map(Step::rejected).sum());
        Self { lsn: None, row_count, rejected, duplicate: false, bytes: 0, schema }
    }

    pub fn answered(self, answer: Answer, sequence: Option<&Sequence>) -> Result<Self> {
        match (answer, sequence) {
            (Answer::Written(lsn), _) => Ok(Self { lsn: Some(lsn), ..self }),
            (Answer::Empty, _) => Ok(self),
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

/// One call, on its way through the log.
pub struct Call<'a, Schema, S> {
    pub identity: &'a Identity,
    /// How long it waits for room in the backlog.
    pub patience: Duration,
    /// Makes its steps for a schema. It is called again if that has changed.
    pub check: &'a dyn Fn(&Schema) -> Result<Checked<S>>,
    pub load: Load<'a, Schema, S>,
}

impl<Schema: Layouts<S>, S: Step> Node<Schema, S> {
    /// [`Session::write`] for a task, if it needs nothing but its commit. `stamp` is the lake's, as it is now.
    ///
    /// `None` says that nothing was written, and that the other has to take over. That one also finds and words refusals.
    pub async fn write_at_once(
        &self,
        stamp: Option<Stamp>,
        identity: &Identity,
        check: impl FnOnce(&Schema) -> Result<Checked<S>>,
        executor: &impl Executor,
    ) -> Option<Result<Written<Schema>>> {
        let is_clear = !self.is_read_only() && self.has_room() && !self.is_time_to_look();
        let terms = self.cached_terms(stamp).filter(|_| is_clear)?;
        let checked = check(&terms.schema.schema).ok()?;
        let has_to_wait = terms.is_keying_any(&checked)
            || self.is_held_and_full(&self.known_watermark(), &checked.steps)
            || !self.log().can_enqueue_at_once(&checked.steps);
        if checked.steps.is_empty() || has_to_wait {
            return None;
        }
        let reading = match &checked.rule {
            Some(rule) => Some((self.cached_rows(&terms.schema, stamp, rule.reads())?, false)),
            None => None,
        };
        let written = Written::new(terms.schema.clone(), &checked.steps);
        let receipt = self.enqueue(&terms, identity, Ok(checked), reading, 0).ok()?.answer(executor).await;
        receipt.and_then(|receipt| self.settle(&terms, written, receipt, identity)).transpose()
    }

    /// `reading` comes with whether it was made during the call.
    fn enqueue(
        &self,
        terms: &Terms<Schema>,
        identity: &Identity,
        checked: Result<Checked<S>>,
        reading: Option<(Reading, bool)>,
        attempts: u32,
    ) -> Result<Ticket<'_, S>> {
        let (history, fence) = (terms.schema.history, terms.fence);
        if reading.is_none() && identity.key.is_none() {
            return self.log().enqueue(&checked?.steps, (history, fence), identity.sequence.clone());
        }
        let (schema, identity, (reading, is_fresh)) = (terms.schema.schema.clone(), identity.clone(), reading.unzip());
        let is_fresh = is_fresh.unwrap_or_default();
        self.log()
            .enqueue_undecided(history, Undecided { fence, schema, identity, checked, reading, is_fresh, attempts })
    }

    /// `None` if the write has to be checked again.
    fn settle(
        &self,
        terms: &Arc<Terms<Schema>>,
        written: Written<Schema>,
        Receipt { answer, size, weight, run }: Receipt<S>,
        identity: &Identity,
    ) -> Result<Option<Written<Schema>>> {
        if answer == Answer::Stale {
            self.terms.lock().take_if(|cached| Arc::ptr_eq(cached, terms));
            return Ok(None);
        }
        if let Answer::Written(lsn) = answer {
            self.count_write(lsn, written.row_count, weight);
            run.iter().for_each(|run| self.cache.lock().follow(terms.schema.date(), run));
        }
        Written { bytes: size, ..written }.answered(answer, identity.sequence.as_ref()).map(Some)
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
    fn is_keying_any(&self, checked: &Checked<impl Step>) -> bool {
        checked.all_steps().any(|step| self.keying == Some(step.table_id()))
    }
}

impl<L: Lake> Session<'_, L> {
    /// Returns once the write is durable.
    pub fn write(&self, call: Call<L::Schema, L::Step>) -> Result<Written<L::Schema>> {
        let (node, Call { identity, patience, check, load }) = (self.node, call);
        let sequence = identity.sequence.as_ref();
        node.check_writable()?;
        node.wait_for_room(patience)?;
        let (deadline, mut cached) = (node.clock.uptime() + WAIT_LIMIT, node.cached_terms(self.lake.stamp()));
        for attempts in (0..).take_while(|_| node.clock.uptime() < deadline) {
            let is_fresh = cached.is_none();
            let terms = cached.take().map_or_else(|| self.fresh_terms(), Ok)?;
            let checked = check(&terms.schema.schema);
            self.lake.release();
            let written =
                Written::new(terms.schema.clone(), checked.as_ref().map_or(&[][..], |checked| &checked.steps));
            let is_empty = checked.as_ref().map_or(true, |checked| checked.all_steps().next().is_none());
            match &checked {
                Err(cause) if cause.kind == Kind::Invalid && !is_fresh => continue,
                // A message that was stored once is a duplicate, even if the table would no longer take it.
                _ if is_empty && identity.key.is_none() => {
                    return match sequence.and_then(|sequence| self.refusal_of(sequence)) {
                        Some(answer) => written.answered(answer, sequence),
                        None => checked.map(|_| written),
                    };
                }
                Ok(checked) if terms.is_keying_any(checked) => {
                    self.wait_for_key()?;
                    continue;
                }
                Ok(checked) => self.wait_for_held_tables(&checked.steps, patience)?,
                Err(_) => {}
            }
            let rule = checked.as_ref().ok().and_then(|checked| checked.rule.as_ref());
            let reading = rule.map(|rule| self.read_for(&terms, rule.reads(), attempts == 0, load)).transpose();
            self.lake.release();
            let reading = match reading {
                Err(cause) if cause.kind == Kind::Conflict => continue,
                reading => reading?,
            };
            let receipt = node.enqueue(&terms, identity, checked, reading, attempts)?.wait()?;
            if let Some(written) = node.settle(&terms, written, receipt, identity)? {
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

    /// Also returns whether it has made sure that the rows are current. At a first attempt the append does that.
    fn read_for(
        &self,
        terms: &Terms<L::Schema>,
        steps: &[L::Step],
        is_first: bool,
        load: Load<L::Schema, L::Step>,
    ) -> Result<(Reading, bool)> {
        if is_first && let Some(reading) = self.node.cached_rows(&terms.schema, self.lake.stamp(), steps) {
            return Ok((reading, false));
        }
        let now = self.now()?;
        self.lake.release();
        if now.date() != terms.schema.date() {
            bail!(Conflict, "the lake's schema has changed meanwhile");
        }
        Ok((self.read_at(&now, steps, load)?, true))
    }

    fn fresh_terms(&self) -> Result<Arc<Terms<L::Schema>>> {
        self.lake.check_open()?;
        let stamp = self.settled_stamp();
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
