//! One commit of a flush: which entries it takes, and where the watermark stands afterwards.

use super::message;
use crate::entry::{Entry, Resolved, Step};
use crate::error::Result;
use crate::ids::{Lsn, TableId};
use crate::log::PAGE_BYTES;
use crate::node::Session;
use crate::ports::{Commit, Position, Tables};
use crate::watermark::{Held, Watermark};
use std::collections::BTreeSet;

pub(super) struct Batch<'a, L: Tables> {
    session: &'a Session<'a, L>,
    position: &'a Position<L::Schema>,
    watermark: Watermark,
    /// The tables that are left out.
    pub waiting: BTreeSet<TableId>,
    resolved: Resolved<L::Step>,
    /// Of the entries that it has taken, and the most that they may have. One entry alone may have more.
    pub weight: u64,
    room: u64,
    /// The sets of tables that share an entry.
    linked: BTreeSet<BTreeSet<TableId>>,
    /// The tables that the work under way, or the work that failed, is for.
    pub suspects: BTreeSet<TableId>,
}

impl<'a, L: Tables> Batch<'a, L> {
    pub fn new(session: &'a Session<'a, L>, position: &'a Position<L::Schema>, waiting: BTreeSet<TableId>) -> Self {
        let (resolved, weight, linked, suspects) = Default::default();
        let (watermark, room) = (position.watermark.clone(), session.node.pace.lock().room);
        Self { session, position, watermark, waiting, resolved, weight, room, linked, suspects }
    }

    /// The LSN above which entries are pending for the tables that are not left out.
    pub fn start(&self) -> Lsn {
        let held = self.watermark.held.iter().filter(|(id, _)| !self.waiting.contains(id));
        held.map(|(_, held)| held.lsn).min().unwrap_or(self.watermark.lsn)
    }

    /// Takes entries up to `end`, as many as memory allows. Returns whether they are worth a commit.
    pub fn fill(&mut self, end: Lsn) -> Result<bool> {
        let Session { node, lake } = self.session;
        let mut last = end;
        for page in node.log().pages_of(self.room.min(PAGE_BYTES), self.start(), end) {
            let mut entries = Vec::new();
            for entry in page? {
                if self.weight > 0 && self.weight + entry.weight > self.room {
                    last = entry.lsn - 1;
                    break;
                }
                if self.takes(&entry) {
                    self.weight += entry.weight;
                    self.linked.extend((entry.steps.len() > 1).then(|| entry.table_ids().collect()));
                    entries.push(entry);
                }
            }
            lake.resolve(&self.position.schema, &entries, &mut self.resolved).inspect_err(|_| {
                self.suspects = entries.iter().flat_map(Entry::table_ids).collect();
            })?;
            self.weight = self.weight.max(self.resolved.weight());
            if last < end {
                break;
            }
        }
        self.watermark.advance(&self.waiting, last);
        // A table is held back only for the sake of others: to flush them, or to leave their writers room in the backlog.
        let (old, quarter) = (&self.position.watermark, node.limits.max_pending_bytes / 4);
        let newly_held = self.watermark.held.iter().filter(|(id, _)| !old.held.contains_key(id));
        let newly_held: Option<u64> = newly_held.map(|(_, held)| held.bytes).reduce(|sum, bytes| sum + bytes);
        let is_needless = self.weight == 0 && newly_held.is_some_and(|bytes| bytes < quarter);
        Ok(self.watermark != *old && !is_needless)
    }

    /// Whether this batch applies `entry`. Also keeps count of what the tables that are held have waiting.
    fn takes(&mut self, entry: &Entry<L::Step>) -> bool {
        let (old, held_tables) = (&self.position.watermark, &mut self.watermark.held);
        if entry.table_ids().all(|id| entry.lsn <= old.of(id)) {
            return false;
        }
        let is_applied = entry.table_ids().all(|id| !self.waiting.contains(&id));
        let was_counted = entry.lsn <= old.lsn;
        for step in &entry.steps {
            let id = step.table_id();
            // An entry reaches the lake whole, so its other tables wait too, from here on.
            if !is_applied && (self.waiting.insert(id) || !held_tables.contains_key(&id)) {
                held_tables.entry(id).or_default().lsn = entry.lsn - 1;
            }
            let Some(Held { rows, bytes, .. }) = held_tables.get_mut(&id) else { continue };
            let (more_rows, more_bytes) = (step.row_count(), entry.weight / entry.steps.len() as u64);
            match (is_applied, was_counted) {
                (true, true) => (*rows, *bytes) = (rows.saturating_sub(more_rows), bytes.saturating_sub(more_bytes)),
                (false, false) => (*rows, *bytes) = (*rows + more_rows, *bytes + more_bytes),
                _ => {}
            }
        }
        is_applied
    }

    /// About half of the suspects, which share no entry with the others. `None` if they cannot be told apart.
    pub fn some_suspects(&self) -> Option<BTreeSet<TableId>> {
        let with_linked = |count: usize| {
            let mut some: BTreeSet<_> = self.suspects.iter().copied().take(count).collect();
            while let Some(more) = self.linked.iter().find(|set| !set.is_disjoint(&some) && !set.is_subset(&some)) {
                some.extend(more);
            }
            Some(some).filter(|some| !self.suspects.is_subset(some))
        };
        with_linked(self.suspects.len().div_ceil(2)).or_else(|| with_linked(1))
    }

    /// Returns how many rows it moved. The tables of `unsorted` are written without their sort order.
    pub fn commit(&mut self, unsorted: &[TableId]) -> Result<u64> {
        let (lake, position, mut row_count, mut nets) = (&self.session.lake, self.position, 0, Vec::new());
        for (id, steps) in std::mem::take(&mut self.resolved.tables) {
            self.suspects = [id].into();
            row_count += steps.iter().map(Step::row_count).sum::<u64>();
            nets.push((id, lake.fold(steps)?));
        }
        self.suspects = self.resolved.dead.iter().flat_map(|(entry, _)| entry.table_ids()).collect();
        let watched: &Vec<_> = &self.suspects.iter().copied().collect();
        let letters = lake.dead_letters(&self.resolved.dead)?;
        // What comes before and after the statements may fail on any table's files or statistics.
        let tables: &Vec<_> = &nets.iter().map(|(id, _)| *id).collect();
        self.suspects = tables.iter().copied().collect();

        let (message, watermark) = (&message(&self.watermark, ""), Some(&self.watermark));
        let commit = Commit { tables, unsorted, watched, watermark, ..Commit::new(position, message) };
        let ((), files) = self.session.commit_files(commit, || {
            lake.add_dead_letters(letters)?;
            for (id, net) in &nets {
                self.suspects = [*id].into();
                lake.apply(position, net, self.room)?;
            }
            self.suspects.extend(tables);
            Ok(())
        })?;
        self.session.node.pace.lock().note_commit(self.weight, lake.repeated_bytes(&files));
        Ok(row_count)
    }

    /// After a conflict: the suspects that others have changed under this batch, unless a rival has flushed.
    pub fn contested(&self) -> Result<Vec<TableId>> {
        let (then, now) = (self.position, self.session.position()?);
        if now.history != then.history || now.watermark != then.watermark {
            return Ok(Vec::new());
        }
        let tables: &Vec<_> = &self.suspects.iter().copied().collect();
        let moved = self.session.lake.moved_tables(then.snapshot.id, tables)?;
        Ok([moved, self.session.altered_tables(then, now.snapshot, tables)?].concat())
    }
}
