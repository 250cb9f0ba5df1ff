//! Noticing that the log has moved backwards, and keeping the LSNs that it has lost from being used again.

use super::Log;
use crate::error::{Result, bail};
use crate::ids::{History, Lsn};
use crate::ports::{Control, ControlChange};
use crate::watermark::Watermark;
use std::ops::RangeInclusive;

const MOVED: &str = "the connection to the WAL was lost meanwhile, or the WAL was restored: try again";

/// What this process has seen of the log.
#[derive(Default)]
pub(super) struct Seen {
    rewinds: u64,
    /// In that history, no entry at or below that LSN is still on its way.
    settled: (History, Lsn),
    /// The highest LSN that was ever read or written.
    highest: Lsn,
    /// The LSNs that were seen, and then were gone.
    lost: Vec<RangeInclusive<Lsn>>,
}

impl<S> Log<S> {
    pub fn history(&self) -> History {
        History { connection: self.store.connection(), rewinds: self.seen.lock().rewinds }
    }

    /// Fails if what was read in `history` may no longer hold.
    pub fn check_history(&self, history: History) -> Result<()> {
        if self.history() != history {
            bail!(Conflict, "{MOVED}");
        }
        Ok(())
    }

    /// Whether this process saw an entry with this LSN, which the log has lost since.
    pub fn has_lost(&self, lsn: Lsn) -> Result<bool> {
        let was_lost = self.seen.lock().lost.iter().any(|range| range.contains(&lsn));
        // Another process, which never saw it, may have used the number again.
        Ok(was_lost && self.first_after(lsn - 1)?.is_none_or(|found| found.lsn != lsn))
    }

    /// Ends `history`, for a caller who has seen the log or the lake move backwards in it.
    pub(crate) fn end_history(&self, history: History) {
        let mut seen = self.seen.lock();
        seen.rewinds = seen.rewinds.max(history.rewinds + 1);
    }

    /// Makes the log agree with a lake that is ahead of it or behind it, as one restored from a backup is. `control`
    /// must have been read before `watermark`.
    pub(crate) fn reconcile(&self, history: History, control: &Control, watermark: &Watermark) -> Result<()> {
        let floor = watermark.floor();
        if control.trimmed > floor {
            bail!(
                Corrupt,
                "the lake holds writes up to LSN {floor}, and the WAL only those after {}: the catalog is older \
                 than its WAL. Restore both from one backup, or remove the WAL to go on from this catalog",
                control.trimmed
            );
        }
        if self.backlog()?.last < watermark.lsn {
            self.change_control(history, ControlChange::RaiseFloor(floor))?;
        }
        if control.flushed != watermark.lsn {
            self.change_control(history, ControlChange::ResetFlushed { from: control.flushed, to: watermark.lsn })?;
        }
        Ok(())
    }

    /// Starts on a new history. The LSNs that the log has lost are not used again, so that nobody takes a new entry for
    /// one that they have had.
    pub(crate) fn rejoin(&self, may_write: bool) -> Result<()> {
        let highest = self.highest_seen();
        let last = self.store.last_used()?;
        if may_write {
            self.store.skip_to(highest)?;
            self.codec.store_again()?;
        }
        if last < highest {
            let mut seen = self.seen.lock();
            seen.lost.push(last + 1..=highest);
            seen.highest = last;
        }
        Ok(())
    }

    /// Makes a change that rests on what was read in `history`.
    pub(super) fn change_control(&self, history: History, change: ControlChange) -> Result<()> {
        self.check_history(history)?;
        if !self.store.change_control(history.connection, change)? {
            bail!(Conflict, "{MOVED}");
        }
        Ok(())
    }

    pub(super) fn settled(&self, history: History) -> Lsn {
        let (then, lsn) = self.seen.lock().settled;
        if then == history { lsn } else { Lsn::default() }
    }

    pub(super) fn note_settled(&self, history: History, lsn: Lsn) {
        let mut seen = self.seen.lock();
        seen.settled = seen.settled.max((history, lsn));
        seen.highest = seen.highest.max(lsn);
    }

    pub(super) fn highest_seen(&self) -> Lsn {
        self.seen.lock().highest
    }

    pub(super) fn note_seen(&self, lsn: Lsn) {
        let mut seen = self.seen.lock();
        seen.highest = seen.highest.max(lsn);
    }
}
