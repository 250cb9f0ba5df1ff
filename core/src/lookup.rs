//! Reading rows by key: from the cache, once that has caught up, and from the lake and the log for the keys that it lacks.

use crate::clock::retry_conflicts;
use crate::entry::{Layouts, Step};
use crate::error::Result;
use crate::log::{CATCH_UP_BYTES, Gaps, Run};
use crate::node::{DatedSchema, Moment, Node, Session};
use crate::ports::{Lake, Stamp};
use crate::rows::{KeyRows, Known, Reading};

/// For each byte that the cache has, it follows so many of the log. Past that, reading its keys again is cheaper.
const FOLLOWED_A_BYTE: u64 = 64;

/// Reads from the lake and the log. It gives what is stored under the key of each of these rows of the step, whose keys differ.
pub type Load<'a, Schema, S> = &'a dyn Fn(&Moment<Schema>, &S, &[usize]) -> Result<Vec<KeyRows>>;

impl<Schema, S: Step> Node<Schema, S> {
    /// The rows for the keys of `steps`, if the cache has them all. Where the lake gives no stamp, they may be out of date.
    pub(crate) fn cached_rows(
        &self,
        schema: &DatedSchema<Schema>,
        stamp: Option<Stamp>,
        steps: &[S],
    ) -> Option<Reading> {
        let mut cache = self.cache.lock();
        let moment = cache.moment_of(schema.date()).filter(|moment| stamp.is_none() || moment.stamp == stamp)?;
        let (snapshot, end) = (moment.position.snapshot.id, moment.end);
        let (rows, is_all) = cache.find(steps).ok()?;
        is_all.then_some(Reading { snapshot, end, rows })
    }
}

impl<L: Lake> Session<'_, L> {
    /// The rows for the keys of the step that `check` makes. They show all that was committed before the call.
    pub fn get(
        &self,
        check: impl Fn(&L::Schema) -> Result<L::Step>,
        load: Load<L::Schema, L::Step>,
    ) -> Result<(L::Step, Reading)> {
        retry_conflicts(&*self.node.clock, || {
            let now = self.now()?;
            self.lake.release();
            let step = check(&now.position.schema)?;
            self.read_at(&now, std::slice::from_ref(&step), load).map(|reading| (step, reading))
        })
    }

    /// A moment that has all that was committed before the call. The cache is brought up to it.
    pub fn now(&self) -> Result<Moment<L::Schema>> {
        let (node, known) = (self.node, self.node.cache.lock().moment.clone());
        if let Some(known) = known
            && let Some((run, snapshot)) = node.log().peek(known.end, &*known.position.schema)?
            && node.log().history() == known.position.history
            && match snapshot {
                Some(newest) => newest == known.position.snapshot.id,
                None => known.stamp.is_some() && known.stamp == self.lake.stamp(),
            }
        {
            node.cache.lock().follow(known.date(), &run);
            return Ok(Moment { end: run.entries.last().map_or(known.end, |(lsn, _)| *lsn), ..known });
        }
        self.lake.check_open()?;
        let stamp = self.settled_stamp();
        let (end, position) = self.end_and_position(Gaps::Force)?;
        let now = Moment { position, end, stamp };
        self.move_cache(&now);
        Ok(now)
    }

    /// Brings the cache up to a moment. What cannot be carried over is dropped.
    pub fn move_cache(&self, now: &Moment<L::Schema>) {
        let known = self.node.cache.lock().moment.clone();
        if known.as_ref().is_some_and(|known| known.date() > now.date()) {
            return;
        }
        let is_carried = known.is_some_and(|known| known.date() == now.date() && self.carry(&known, now) == Ok(true));
        if !is_carried {
            self.node.cache.lock().reset(Some(now.clone()));
        }
    }

    /// Other threads move the cache too, so each change is made only if it still leads forward.
    fn carry(&self, known: &Moment<L::Schema>, now: &Moment<L::Schema>) -> Result<bool> {
        let (node, then, mut after, mut bytes) = (self.node, known.position.snapshot.id, known.end, 0);
        let is_later = now.position.snapshot.id > then;
        let written = if is_later { self.lake.written_tables(then, &now.position)? } else { Some(Vec::new()) };
        let Some(written) = written else { return Ok(false) };
        let most_bytes = CATCH_UP_BYTES + FOLLOWED_A_BYTE * node.cache.lock().weight();
        for page in node.log().pages(known.end, now.end) {
            let page = page?;
            node.log().check_history(now.position.history)?;
            bytes += page.iter().map(|entry| entry.weight).sum::<u64>();
            let is_current =
                page.iter().flat_map(|entry| &entry.steps).all(|step| now.position.schema.is_current(step));
            if !is_current || bytes > most_bytes {
                return Ok(false);
            }
            let run = Run { after, entries: page.into_iter().map(|entry| (entry.lsn, entry.steps)).collect() };
            node.cache.lock().follow(now.date(), &run);
            after = run.entries.last().map_or(after, |(lsn, _)| *lsn);
        }
        node.log().check_history(now.position.history)?;
        let mut cache = node.cache.lock();
        let fits = |at: &&Moment<L::Schema>| at.end >= after && at.position.snapshot.id >= then;
        let Some(at) = cache.moment_of(now.date()).filter(fits).cloned() else { return Ok(false) };
        let end = at.end.max(now.end);
        if at.position.snapshot.id > now.position.snapshot.id {
            cache.moment = Some(Moment { end, ..at });
        } else {
            cache.forget_tables(if at.position.snapshot.id < now.position.snapshot.id { &written } else { &[] });
            cache.moment = Some(Moment { end, ..now.clone() });
        }
        Ok(true)
    }

    /// The rows for the keys of `steps`, at `moment` or a later one that has its schema.
    pub fn read_at(
        &self,
        moment: &Moment<L::Schema>,
        steps: &[L::Step],
        load: Load<L::Schema, L::Step>,
    ) -> Result<Reading> {
        let mut cache = self.node.cache.lock();
        let is_there = |at: &&Moment<_>| at.end >= moment.end && at.position.snapshot.id >= moment.position.snapshot.id;
        let cached = cache.moment_of(moment.date()).filter(is_there).cloned();
        let (rows, is_all) = if cached.is_some() { cache.find(steps)? } else { (Known::default(), false) };
        let (loading, moment) = (cache.begin_loading(), cached.as_ref().unwrap_or(moment));
        drop(cache);
        let mut reading = Reading { snapshot: moment.position.snapshot.id, end: moment.end, rows };
        if is_all {
            return Ok(reading);
        }
        for step in steps {
            let (id, mut missing, mut keys) = (step.table_id(), Vec::new(), Vec::new());
            step.each_key(&mut |row, key| {
                if reading.rows.get(id, key).is_none() {
                    reading.rows.insert(id, key, KeyRows::default());
                    missing.push(row);
                    keys.push(key.to_vec());
                }
                Ok(())
            })?;
            let loaded = if missing.is_empty() { Ok(Vec::new()) } else { load(moment, step, &missing) };
            // On another server the numbers of the moment stand for something else, or for nothing.
            self.node.log().check_history(moment.position.history)?;
            keys.iter().zip(loaded?).for_each(|(key, rows)| reading.rows.insert(id, key, rows));
        }
        if cached.is_some() {
            self.node.cache.lock().keep(loading, &reading)?;
        }
        Ok(reading)
    }
}
