//! Going on after a lost connection. The server may be another one by then, with less of the log and the lake, and
//! whoever took this process for gone may have changed the write path.

use super::{Access, Session};
use crate::clock::{WAIT_LIMIT, take_turn};
use crate::error::{Result, bail};
use crate::ids::History;
use crate::log::Gaps;
use crate::ports::{Cursor, Lake, Newest, Snapshot};

/// What this process last found when it held the log and the lake against each other.
#[derive(Clone, Copy, Default)]
pub(super) struct Joined {
    history: Option<History>,
    /// The newest snapshot that it has seen since, in a lake that can move backwards.
    seen: Option<Newest>,
}

impl Joined {
    fn see(&mut self, newest: Newest) {
        if newest.made_at.is_some() && self.seen.is_none_or(|seen| seen.snapshot.id < newest.snapshot.id) {
            self.seen = Some(newest);
        }
    }
}

impl<L: Lake> Session<'_, L> {
    /// The newest snapshot, and the history that it is of.
    pub(super) fn joined_snapshot(&self) -> Result<(Snapshot, History)> {
        let (node, deadline) = (self.node, self.node.clock.uptime() + WAIT_LIMIT);
        while node.clock.uptime() < deadline {
            let before = *node.joined.lock();
            let newest = self.lake.newest()?;
            let history = node.log().history();
            if before.history != Some(history) {
                self.rejoin(history)?;
            } else if before.seen.is_some_and(|seen| newest.snapshot.id < seen.snapshot.id) {
                node.log().end_history(history);
            } else {
                let mut joined = node.joined.lock();
                if joined.history == Some(history) {
                    joined.see(newest);
                }
                return Ok((newest.snapshot, history));
            }
        }
        bail!(Unavailable, "the connection to Postgres has kept breaking for {WAIT_LIMIT:?}")
    }

    /// Until this has succeeded in a history, nothing is read or acknowledged in it.
    fn rejoin(&self, history: History) -> Result<()> {
        let (node, log) = (self.node, self.node.log());
        let _turn = take_turn(&*node.clock, &node.rejoining, "connecting again")?;
        let before = *node.joined.lock();
        if before.history >= Some(history) {
            return Ok(());
        }
        if let Some(seen) = before.seen
            && self.has_lost(seen)?
        {
            self.lake.drop_caches()?;
            node.joined.lock().seen = None;
        }
        if before.history.is_some() {
            self.lake.check_write_path()?;
        }
        // In this order, none of them can be ahead of the lake unless it has moved backwards.
        let (control, consumers) = (log.control()?, node.shared.consumers.all()?);
        let newest = self.lake.newest()?;
        let position = self.position_at(history, newest.snapshot)?;
        let may_write = node.access == Access::Full;
        if may_write {
            log.reconcile(history, &control, &position.watermark)?;
        }
        log.rejoin(may_write)?;
        for consumer in consumers.iter().filter(|consumer| may_write && !consumer.is_cut_off) {
            // Its source will use the numbers again, and it would skip what they then stand for.
            let is_ahead = match consumer.cursor {
                Cursor::Wal(lsn) => lsn > log.end(Gaps::Force)?,
                Cursor::Lake(id) => id > newest.snapshot.id,
            };
            if is_ahead {
                node.shared.consumers.cut_off(consumer)?;
            }
        }
        let mut joined = Joined { history: Some(history), seen: None };
        joined.see(newest);
        *node.joined.lock() = joined;
        Ok(())
    }

    /// A snapshot that has only expired does not count.
    fn has_lost(&self, seen: Newest) -> Result<bool> {
        Ok(self.lake.newest()?.snapshot.id < seen.snapshot.id
            || self.lake.made_at(seen.snapshot.id)?.is_some_and(|made_at| Some(made_at) != seen.made_at))
    }
}
