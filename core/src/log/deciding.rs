//! Appending the writes that depend on what the log holds: those with a rule, or with an idempotency key.
//!
//! Each has read its rows beforehand. The store then keeps all other appends out, and tells what has come since. So a
//! write is decided on the rows as they are at its place in the log, and no rival can make it try again.

use super::Log;
use super::group_commit::Receipt;
use crate::admission::{Answer, Append, IdempotencyKey, Identity, Progress, SchemaFence, Sequence};
use crate::entry::{Layouts, Step, weigh};
use crate::error::{Error, Result, bail};
use crate::ids::{ConnectionNumber, History, Lsn, SnapshotId};
use crate::ports::{Decided, Findings, Inquiry, Latest, StoredEntry};
use crate::rows::{Checked, Known, Reading};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// How much a write or a read fetches of the entries that it has not seen. With more, it catches up first.
pub(crate) const CATCH_UP_BYTES: u64 = 1 << 20;
/// How long a frozen process may keep the other writers out, and how much longer for each row that it works on.
const PATIENCE: Duration = Duration::from_secs(3);
const PATIENCE_A_ROW: Duration = Duration::from_micros(50);

pub(crate) struct Undecided<S> {
    pub fence: SchemaFence,
    pub schema: Arc<dyn Layouts<S>>,
    pub identity: Identity,
    /// One that cannot be written is still a duplicate, if it was written once.
    pub checked: Result<Checked<S>>,
    /// What its rule reads.
    pub reading: Option<Reading>,
    /// Whether that was read during the call. If not, it may lack plain SQL that came before.
    pub is_fresh: bool,
    /// How often it has had to be checked again.
    pub attempts: u32,
}

/// The steps of all the entries above `after` and up to the last of them, in the layouts of one schema.
pub(crate) struct Run<S> {
    pub after: Lsn,
    pub entries: Vec<(Lsn, Vec<S>)>,
}

/// What becomes of one write of a group. A number is a place among those that are appended.
enum Verdict {
    Appended(usize),
    Repeats(usize),
    Answered(Answer),
    Failed(Error),
}

/// A group, as far as it has been judged.
struct Judge<'a, S> {
    log: &'a Log<S>,
    findings: Findings,
    /// `None` if the store has not given all that the writes have missed.
    run: Option<Run<S>>,
    rows: Known,
    appended: Vec<(Decided, Vec<S>)>,
}

impl<S: Step> Undecided<S> {
    pub(super) fn weight(&self) -> u64 {
        self.checked.iter().flat_map(Checked::all_steps).map(Step::weight).sum()
    }

    fn is_checked_against(&self, latest: &Latest) -> bool {
        let schema_version = latest.snapshot.map_or(self.fence.schema_version, |newest| newest.schema_version);
        self.fence == SchemaFence { schema_version, epoch: latest.epoch }
    }
}

impl<S: Step> Log<S> {
    /// What has come after `after`, if it is little, and takes only one request to read and to be sure of.
    pub(crate) fn peek(&self, after: Lsn, schema: &dyn Layouts<S>) -> Result<Option<(Run<S>, Option<SnapshotId>)>> {
        let Latest { snapshot, entries, .. } = self.store.latest(after, CATCH_UP_BYTES)?;
        let has_no_gap = |entries: &Vec<StoredEntry>| (1..).zip(entries).all(|(step, entry)| entry.lsn == after + step);
        let run = entries.filter(has_no_gap).and_then(|entries| self.decode_run(after, &entries, schema));
        run.iter().flat_map(|run| run.entries.last()).for_each(|(lsn, _)| self.note_seen(*lsn));
        Ok(run.map(|run| (run, snapshot.map(|newest| newest.id))))
    }

    fn decode_run(&self, after: Lsn, entries: &[StoredEntry], schema: &dyn Layouts<S>) -> Option<Run<S>> {
        let decode = |entry: &StoredEntry| {
            let steps = self.codec.decode_at_once(entry.lsn, &entry.bytes)?;
            steps.iter().all(|step| schema.is_current(step)).then_some((entry.lsn, steps))
        };
        Some(Run { after, entries: entries.iter().map(decode).collect::<Option<_>>()? })
    }

    /// For the writes that bypass the log. Stores the key `earlier`, and returns whether `name` is a stored key.
    pub fn exchange_keys(&self, earlier: Option<IdempotencyKey>, name: Option<&str>) -> Result<bool> {
        let inquiry =
            Inquiry { keys: name.into_iter().map(String::from).collect(), patience: PATIENCE, ..Inquiry::default() };
        let mut is_stored = false;
        self.append_no_rows(self.store.connection(), &inquiry, &mut |findings| {
            is_stored = !findings.keys.is_empty();
            earlier.iter().map(|key| (no_rows(None), Some(key.clone()))).collect()
        })?;
        Ok(is_stored)
    }

    /// Moves a producer without an entry, between two appends, to what `next` makes of its sequence. Returns that sequence.
    pub fn move_producer(
        &self,
        history: History,
        name: &str,
        next: impl Fn(Option<i64>) -> Option<i64>,
    ) -> Result<Option<i64>> {
        let inquiry =
            Inquiry { after: Lsn(u64::MAX), producers: vec![name.into()], patience: PATIENCE, ..Inquiry::default() };
        let mut stored = None;
        self.append_no_rows(history.connection, &inquiry, &mut |findings| {
            stored = findings.producers.get(name).map(|progress| progress.sequence);
            Vec::from_iter(
                next(stored).map(|last| (no_rows(Some(Sequence { producer: name.into(), first: last, last })), None)),
            )
        })?;
        Ok(stored)
    }

    fn append_no_rows(
        &self,
        connection: ConnectionNumber,
        inquiry: &Inquiry,
        decide: &mut dyn FnMut(Findings) -> Vec<Decided>,
    ) -> Result<()> {
        if self.store.append_alone(connection, inquiry, decide)?.is_none() {
            bail!(Conflict, "the connection to the WAL was lost meanwhile");
        }
        Ok(())
    }

    pub(super) fn decide_group(&self, history: History, writes: &[Undecided<S>]) -> Result<Vec<Result<Receipt<S>>>> {
        let (inquiry, mut judged) = (inquiry_for(writes), None);
        let lsns = self.store.append_alone(history.connection, &inquiry, &mut |findings| {
            let mut judge = Judge::new(self, findings, inquiry.after, writes);
            let verdicts: Vec<_> =
                writes.iter().map(|write| judge.verdict(write).unwrap_or_else(Verdict::Failed)).collect();
            let (decided, steps): (Vec<_>, Vec<_>) = judge.appended.into_iter().unzip();
            let costs: Vec<_> = decided.iter().map(|(append, _)| (append.bytes.len() as u64, append.weight)).collect();
            judged = Some((verdicts, costs, steps, judge.run));
            decided
        })?;
        let Some((lsns, (verdicts, costs, steps, mut run))) = lsns.zip(judged) else {
            return Ok(writes.iter().map(|_| Ok(Receipt::of(Answer::Stale))).collect());
        };
        let own = lsns.iter().zip(steps).filter_map(|(lsn, steps)| Some(((*lsn)?, steps)));
        if let Some(run) = &mut run {
            run.entries.extend(own);
        }
        let run = run.map(Arc::new);
        let receipt = |verdict| {
            let (answer, (size, weight)) = match verdict {
                Verdict::Appended(place) => (lsns[place].map_or(Answer::Empty, Answer::Written), costs[place]),
                Verdict::Repeats(place) => (Answer::Duplicate(lsns[place]), (0, 0)),
                Verdict::Answered(answer) => (answer, (0, 0)),
                Verdict::Failed(cause) => return Err(cause),
            };
            Ok(Receipt { answer, size, weight, run: run.clone() })
        };
        Ok(verdicts.into_iter().map(receipt).collect())
    }
}

fn no_rows(sequence: Option<Sequence>) -> Append {
    Append { fence: SchemaFence { schema_version: 0, epoch: 0 }, sequence, row_count: 0, weight: 0, bytes: Vec::new() }
}

fn inquiry_for<S: Step>(writes: &[Undecided<S>]) -> Inquiry {
    let after = writes.iter().filter_map(|write| Some(write.reading.as_ref()?.end)).min();
    // However fast the log grows, a write that keeps coming too late soon asks for enough.
    let max_bytes = CATCH_UP_BYTES << (2 * writes.iter().map(|write| write.attempts.min(4)).max().unwrap_or_default());
    let steps = writes.iter().flat_map(|write| &write.checked).flat_map(Checked::all_steps);
    let row_count = steps.map(Step::row_count).sum::<u64>() + max_bytes / 100;
    let identities = || writes.iter().map(|write| &write.identity);
    Inquiry {
        // No entry is above this one.
        after: after.unwrap_or(Lsn(u64::MAX)),
        max_bytes,
        producers: identities().filter_map(|one| Some(one.sequence.as_ref()?.producer.clone())).collect(),
        keys: identities().filter_map(|one| Some(one.key.as_ref()?.name.clone())).collect(),
        patience: PATIENCE + PATIENCE_A_ROW.saturating_mul(row_count.try_into().unwrap_or(u32::MAX)),
    }
}

impl<'a, S: Step> Judge<'a, S> {
    fn new(log: &'a Log<S>, findings: Findings, after: Lsn, writes: &[Undecided<S>]) -> Self {
        let latest = &findings.latest;
        // On a file catalog the writes may be of several schemas, and those of the older ones must be checked again.
        let is_one_schema = writes.iter().all(|write| write.fence.schema_version == writes[0].fence.schema_version);
        let first = writes.iter().find(|write| write.is_checked_against(latest));
        let first = first.filter(|_| latest.snapshot.is_some() || is_one_schema);
        let run =
            first.zip(latest.entries.as_ref()).and_then(|(first, new)| log.decode_run(after, new, &*first.schema));
        let readings = writes.iter().filter(|write| write.is_checked_against(latest)).flat_map(|write| &write.reading);
        let (rows, run) = run.and_then(|run| Some((catch_up(readings, &run).ok()?, run))).unzip();
        Self { log, findings, run, rows: rows.unwrap_or_default(), appended: Vec::new() }
    }

    fn verdict(&mut self, write: &Undecided<S>) -> Result<Verdict> {
        let (Identity { sequence, key }, latest) = (&write.identity, &self.findings.latest);
        if let Some(repeat) = self.repeat(&write.identity) {
            return Ok(repeat);
        }
        let is_outdated = |reading: &Reading| {
            self.run.is_none() || !write.is_fresh && latest.snapshot.is_some_and(|newest| newest.id != reading.snapshot)
        };
        if !write.is_checked_against(latest) || write.reading.as_ref().is_some_and(is_outdated) {
            return Ok(Verdict::Answered(Answer::Stale));
        }
        let steps = match write.checked.as_ref().map_err(Clone::clone)? {
            Checked { rule: Some(rule), .. } => rule.decide(self.rows.select(rule.reads())?)?,
            Checked { steps, .. } => steps.clone(),
        };
        if steps.is_empty() && !write.identity.is_given() {
            return Ok(Verdict::Answered(Answer::Empty));
        }
        let bytes = if steps.is_empty() { Vec::new() } else { self.log.codec.encode(&steps)? };
        if steps.iter().try_for_each(|step| self.rows.follow(step)).is_err() {
            self.run = None;
        }
        let (row_count, weight) = (steps.iter().map(Step::row_count).sum(), weigh(&steps, &bytes));
        let append = Append { fence: write.fence, sequence: sequence.clone(), row_count, weight, bytes };
        self.appended.push(((append, key.clone()), steps));
        Ok(Verdict::Appended(self.appended.len() - 1))
    }

    /// The verdict on a write that was sent before, be that earlier in this group.
    fn repeat(&self, Identity { sequence, key }: &Identity) -> Option<Verdict> {
        let earlier = || self.appended.iter().map(|(decided, _)| decided).enumerate().rev();
        if let Some(IdempotencyKey { name, .. }) = key {
            if let Some(lsn) = self.findings.keys.get(name) {
                return Some(Verdict::Answered(Answer::Duplicate(*lsn)));
            }
            if let Some((place, _)) = earlier().find(|(_, (_, key))| key.as_ref().is_some_and(|key| key.name == *name))
            {
                return Some(Verdict::Repeats(place));
            }
        }
        let sequence = sequence.as_ref()?;
        let last = earlier().find_map(|(place, (append, _))| {
            Some((place, append.sequence.as_ref().filter(|other| other.producer == sequence.producer)?.last))
        });
        Some(match last {
            None => Verdict::Answered(sequence.refusal(*self.findings.producers.get(&sequence.producer)?)?),
            Some((place, last)) => match sequence.refusal(Progress { sequence: last, lsn: None })? {
                Answer::Duplicate(_) => Verdict::Repeats(place),
                other => Verdict::Answered(other),
            },
        })
    }
}

/// The rows of all the readings, at the end of `run`. Of two that have one key, the one with the later snapshot counts.
fn catch_up<'a, S: Step>(readings: impl Iterator<Item = &'a Reading>, run: &Run<S>) -> Result<Known> {
    let mut by_moment: BTreeMap<_, Known> = BTreeMap::new();
    readings.for_each(|reading| by_moment.entry((reading.snapshot, reading.end)).or_default().extend(&reading.rows));
    let mut all = Known::default();
    for ((_, end), mut rows) in by_moment {
        let later = run.entries.iter().filter(|(lsn, _)| *lsn > end);
        later.flat_map(|(_, steps)| steps).try_for_each(|step| rows.follow(step))?;
        all.extend(&rows);
    }
    Ok(all)
}
