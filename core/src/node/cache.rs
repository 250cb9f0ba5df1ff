//! The rows of the keys that were used lately, kept as they are at one snapshot and one end of the log.

use crate::entry::Step;
use crate::error::Result;
use crate::ids::{History, Lsn, TableId};
use crate::log::Run;
use crate::ports::{Position, Stamp};
use crate::rows::{Known, Reading};
use std::collections::VecDeque;
use std::sync::Arc;

/// The rows of a step that has no more than this count as used, as they may well be read next.
const FEW_ROWS: u64 = 16;

/// A history, and a version of the schema in it.
pub(crate) type Date = (History, i64);

/// The lake at a snapshot, with the entries up to `end` laid over it.
pub struct Moment<Schema> {
    pub position: Position<Schema>,
    pub end: Lsn,
    /// The lake's stamp before the position was read, if it had settled by then.
    pub stamp: Option<Stamp>,
}

impl<Schema> Moment<Schema> {
    pub(crate) fn date(&self) -> Date {
        (self.position.history, self.position.snapshot.schema_version)
    }
}

impl<Schema> Clone for Moment<Schema> {
    fn clone(&self) -> Self {
        Self { position: self.position.clone(), ..*self }
    }
}

/// A read of keys that the cache lacks. While there is one, the cache keeps the entries that come.
pub(crate) struct Loading {
    generation: u64,
    _count: Arc<()>,
}

pub(crate) struct Cache<Schema, S> {
    most_bytes: u64,
    pub moment: Option<Moment<Schema>>,
    /// Rises when it moves on by anything but entries. What was read before cannot be brought up to date then.
    generation: u64,
    /// Each [`Loading`] has a share of it.
    loads: Arc<()>,
    /// A key that is used goes into the first. When that is full it takes the place of the second.
    rows: [Known; 2],
    /// The last entries, which are all those above `recent_after`, and what they take. They bring up to date what has
    /// taken a while to read.
    recent: VecDeque<(Lsn, Vec<S>)>,
    recent_after: Lsn,
    recent_bytes: u64,
}

fn bytes_of(steps: &[impl Step]) -> u64 {
    steps.iter().map(|step| step.weight() + step.overhead()).sum()
}

impl<Schema, S> Cache<Schema, S> {
    pub fn new(most_bytes: u64) -> Self {
        let (moment, generation, loads, rows, recent, recent_after, recent_bytes) = Default::default();
        Self { most_bytes, moment, generation, loads, rows, recent, recent_after, recent_bytes }
    }

    pub fn moment_of(&self, date: Date) -> Option<&Moment<Schema>> {
        self.moment.as_ref().filter(|moment| moment.date() == date)
    }

    /// Starts again, empty.
    pub fn reset(&mut self, moment: Option<Moment<Schema>>) {
        let recent_after = moment.as_ref().map(|moment| moment.end).unwrap_or_default();
        *self = Self { moment, generation: self.generation + 1, recent_after, ..Self::new(self.most_bytes) };
    }

    pub fn begin_loading(&self) -> Loading {
        Loading { generation: self.generation, _count: self.loads.clone() }
    }

    pub fn forget_tables(&mut self, table_ids: &[TableId]) {
        self.generation += u64::from(!table_ids.is_empty());
        self.rows.iter_mut().for_each(|rows| table_ids.iter().for_each(|id| rows.forget_table(*id)));
    }

    pub fn weight(&self) -> u64 {
        self.rows.iter().map(Known::weight).sum()
    }

    fn make_room(&mut self) {
        let ([new, old], room) = (&mut self.rows, self.most_bytes - self.most_bytes / 8);
        if new.weight() > room / 2 {
            *old = std::mem::take(new);
        }
        if new.weight() + old.weight() > room {
            *old = Known::default();
        }
    }
}

impl<Schema, S: Step> Cache<Schema, S> {
    /// The keys of `steps` that it has, and whether that is all of them.
    pub fn find(&mut self, steps: &[S]) -> Result<(Known, bool)> {
        let ([new, old], mut found, mut is_all) = (&mut self.rows, Known::default(), true);
        for step in steps {
            let id = step.table_id();
            step.each_key(&mut |_, key| {
                match (new.get(id, key), old.get(id, key)) {
                    (Some(rows), _) => found.insert(id, key, rows.clone()),
                    (None, Some(rows)) => [&mut found, new].into_iter().for_each(|to| to.insert(id, key, rows.clone())),
                    (None, None) => is_all = false,
                }
                Ok(())
            })?;
        }
        self.make_room();
        Ok((found, is_all))
    }

    /// Takes the rows that were read at the moment that it had when `loading` began.
    pub fn keep(&mut self, loading: Loading, Reading { end, rows, .. }: &Reading) -> Result<()> {
        if loading.generation == self.generation && *end >= self.recent_after && rows.weight() <= self.most_bytes / 2 {
            let (mut rows, later) = (rows.clone(), self.recent.iter().filter(|(lsn, _)| lsn > end));
            later.flat_map(|(_, steps)| steps).try_for_each(|step| rows.follow(step))?;
            self.rows[0].extend(&rows);
            self.make_room();
        }
        Ok(())
    }

    /// Applies the entries of `run` that it lacks, unless there are others in between.
    pub fn follow(&mut self, date: Date, run: &Run<S>) {
        let Some(end) = self.moment_of(date).map(|moment| moment.end).filter(|end| *end >= run.after) else { return };
        let new = &run.entries[run.entries.partition_point(|(lsn, _)| *lsn <= end)..];
        if new.iter().try_for_each(|(lsn, steps)| self.apply(*lsn, steps)).is_err() {
            self.reset(None);
        }
    }

    fn apply(&mut self, lsn: Lsn, steps: &[S]) -> Result<()> {
        for step in steps {
            let id = step.table_id();
            self.rows.iter_mut().try_for_each(|rows| rows.follow(step))?;
            if step.row_count() <= FEW_ROWS && self.rows.iter().any(|rows| rows.has_table(id)) {
                let mut written = Known::default();
                step.each_key(&mut |row, key| {
                    let before = written.get(id, key).cloned().or(step.replaces(row).then(Default::default));
                    before.map_or(Ok(()), |before| step.apply(row, &before).map(|rows| written.insert(id, key, rows)))
                })?;
                self.rows[0].extend(&written);
            }
            self.make_room();
        }
        self.moment.iter_mut().for_each(|moment| moment.end = lsn);
        self.remember(lsn, steps);
        Ok(())
    }

    fn remember(&mut self, lsn: Lsn, steps: &[S]) {
        if Arc::strong_count(&self.loads) == 1 {
            (self.recent, self.recent_after, self.recent_bytes) = (VecDeque::new(), lsn, 0);
            return;
        }
        self.recent_bytes += bytes_of(steps);
        self.recent.push_back((lsn, steps.to_vec()));
        while self.recent_bytes > self.most_bytes / 8
            && let Some((oldest, steps)) = self.recent.pop_front()
        {
            (self.recent_after, self.recent_bytes) = (oldest, self.recent_bytes - bytes_of(&steps));
        }
    }
}
