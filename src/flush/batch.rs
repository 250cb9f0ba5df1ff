//! One commit of a flush: which entries it takes, and where the watermark stands afterwards.

use super::dead_letters;
use crate::data::Changes;
use crate::error::{Error, Kind, Result};
use crate::fault;
use crate::host::Connection;
use crate::lake::books::{self, FLUSH_MESSAGE};
use crate::lake::{Held, Watermark, is_unknown};
use crate::pending::{Resolved, fold, resolve};
use crate::store::{Commit, Position, Store};
use crate::wal::{Entry, PAGE_BYTES};
use std::collections::BTreeSet;

pub struct Batch<'a> {
    position: &'a Position,
    watermark: Watermark,
    /// The tables that are left out.
    pub waiting: BTreeSet<i64>,
    resolved: Resolved,
    /// The sets of tables that share an entry.
    linked: BTreeSet<BTreeSet<i64>>,
    /// The tables that the work under way, or the work that failed, is for.
    pub suspects: BTreeSet<i64>,
}

impl<'a> Batch<'a> {
    pub fn new(position: &'a Position, waiting: BTreeSet<i64>) -> Self {
        let (resolved, linked, suspects) = Default::default();
        Self { position, watermark: position.watermark.clone(), waiting, resolved, linked, suspects }
    }

    /// The LSN above which entries are pending for the tables that are not left out.
    pub fn start(&self) -> u64 {
        let held = self.watermark.held.iter().filter(|(id, _)| !self.waiting.contains(id));
        held.map(|(_, held)| held.lsn).min().unwrap_or(self.watermark.lsn)
    }

    /// Takes entries up to `end`, as many as memory allows. Returns whether they are worth a commit.
    pub fn fill(&mut self, store: &Store, connection: &Connection, end: u64) -> Result<bool> {
        // Decoded, joined and folded, a batch is in memory three times.
        let room = (store.tuning.max_pending_bytes / 4).clamp(1 << 20, 64 << 20);
        let (old, mut last, mut taken) = (&self.position.watermark, self.start(), 0);
        while taken < room && last < end {
            let mut entries = store.log.read(last, end, (room - taken).min(PAGE_BYTES))?;
            last = entries.last().map_or(end, |entry| entry.lsn);
            entries.retain(|entry| admit(old, &mut self.watermark, &mut self.waiting, entry));
            taken += entries.iter().map(|entry| entry.size).sum::<u64>();
            self.linked
                .extend(entries.iter().filter(|entry| entry.steps.len() > 1).map(|entry| entry.table_ids().collect()));
            resolve(connection, &self.position.schema, &entries, &mut self.resolved).inspect_err(|_| {
                self.suspects = entries.iter().flat_map(Entry::table_ids).collect();
            })?;
        }
        advance(&mut self.watermark, &self.waiting, last);
        // A table is held back only for the sake of others: to flush them, or to leave their writers room in the backlog.
        let newly_held = self.watermark.held.iter().filter(|(id, _)| !old.held.contains_key(id));
        let newly_held: Option<u64> = newly_held.map(|(_, held)| held.bytes).reduce(|sum, bytes| sum + bytes);
        let is_needless = taken == 0 && newly_held.is_some_and(|bytes| bytes < store.tuning.max_pending_bytes / 4);
        Ok(self.watermark != *old && !is_needless)
    }

    /// About half of the suspects, which share no entry with the others. `None` if they cannot be told apart.
    pub fn some_suspects(&self) -> Option<BTreeSet<i64>> {
        let with_linked = |count: usize| {
            let mut some: BTreeSet<_> = self.suspects.iter().copied().take(count).collect();
            while let Some(more) = self.linked.iter().find(|set| !set.is_disjoint(&some) && !set.is_subset(&some)) {
                some.extend(more);
            }
            Some(some).filter(|some| !self.suspects.is_subset(some))
        };
        with_linked(self.suspects.len().div_ceil(2)).or_else(|| with_linked(1))
    }

    /// Returns how many rows it moved.
    pub fn commit(&mut self, store: &Store, connection: &Connection) -> Result<u64> {
        let (mut row_count, mut nets) = (0, Vec::new());
        for (id, parts) in std::mem::take(&mut self.resolved.tables) {
            self.suspects = [id].into();
            let changes = Changes::concat(&parts)?;
            drop(parts);
            row_count += changes.len() as u64;
            nets.push(fold(&changes)?);
        }
        self.suspects = self.resolved.dead.iter().flat_map(|(entry, _)| entry.table_ids()).collect();
        let letters = dead_letters::compose(connection, &self.resolved.dead)?;
        self.suspects.clear();
        fault::point("flush.after_read")?;
        store.twin.follow_options(connection, &store.lake)?;
        // What comes before and after the statements may fail on any table's files or statistics.
        let all: BTreeSet<_> = nets.iter().map(|net| net.table.id).collect();
        self.suspects.clone_from(&all);

        let (attachment, position, message) = (&store.twin.name, self.position, &message(&self.watermark, ""));
        let tables: &Vec<_> = &nets.iter().map(|net| net.table.as_ref()).collect();
        store.commit(connection, Commit { attachment, message, position, tables, lock: None }, || {
            position.watermark.move_to(connection, attachment, &self.watermark)?;
            if letters.len() > 0 {
                books::add_dead_letters(connection, attachment, letters)?;
            }
            for net in &nets {
                self.suspects = [net.table.id].into();
                net.apply_to_lake(store, connection, attachment, position)?;
            }
            self.suspects = all;
            Ok(row_count)
        })
    }
}

/// Whether a flush from `old` applies `entry`. Also keeps count, in `new`, of what the tables that are held have waiting.
fn admit(old: &Watermark, new: &mut Watermark, waiting: &mut BTreeSet<i64>, entry: &Entry) -> bool {
    if entry.table_ids().all(|id| entry.lsn <= old.of(id)) {
        return false;
    }
    let (is_applied, is_counted) = (entry.table_ids().all(|id| !waiting.contains(&id)), entry.lsn <= old.lsn);
    for step in &entry.steps {
        let id = step.table.id;
        // An entry reaches the lake whole, so its other tables wait too, from here on.
        if !is_applied && (waiting.insert(id) || !new.held.contains_key(&id)) {
            new.held.entry(id).or_default().lsn = entry.lsn - 1;
        }
        let Some(Held { rows, bytes, .. }) = new.held.get_mut(&id) else { continue };
        let (more_rows, more_bytes) = (step.len() as u64, entry.size / entry.steps.len() as u64);
        match (is_applied, is_counted) {
            (true, true) => (*rows, *bytes) = (rows.saturating_sub(more_rows), bytes.saturating_sub(more_bytes)),
            (false, false) => (*rows, *bytes) = (*rows + more_rows, *bytes + more_bytes),
            _ => {}
        }
    }
    is_applied
}

/// Moves every table that is not `waiting` up to `lsn`.
pub fn advance(watermark: &mut Watermark, waiting: &BTreeSet<i64>, lsn: u64) {
    watermark.lsn = watermark.lsn.max(lsn);
    watermark.held.retain(|id, held| {
        if !waiting.contains(id) {
            held.lsn = held.lsn.max(lsn);
        }
        held.lsn < watermark.lsn
    });
}

/// The commit message. It ends in the LSN only if that says all about the watermark.
pub fn message(watermark: &Watermark, remark: &str) -> String {
    let held = if watermark.held.is_empty() { "" } else { ", with tables held back" };
    format!("{FLUSH_MESSAGE} {}{remark}{held}", watermark.lsn)
}

/// Whether other tables may still flush after this error.
pub fn is_trouble(cause: &Error) -> bool {
    !matches!(cause.kind, Kind::Conflict | Kind::Closed) && !is_unknown(cause)
}
