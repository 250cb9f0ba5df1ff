//! Moves entries from the log into the lake, exactly once. Any process may, at any time: the watermark is the fence.

mod batch;
mod drain;

pub use drain::{Flushed, Scope};

use crate::clock::{WAIT_LIMIT, poll, retry_conflicts};
use crate::error::Result;
use crate::ids::Lsn;
use crate::log::Gaps;
use crate::node::Session;
use crate::ports::{Commit, Guard, Lake, Lock, Mode, Position, Style, Tables};
use crate::watermark::Watermark;
use std::collections::BTreeSet;
use std::time::Duration;

/// How the commit message of a flush begins. Its new watermark follows.
pub const FLUSH_MESSAGE: &str = "flush up to LSN";

/// In the message of a flush that leaves out an entry which cannot be read.
pub const PAST_DAMAGE: &str = ", past a damaged entry";

/// How long a flush lets another go first. That one may be frozen, so it then goes ahead without the lock.
const COURTESY: Duration = Duration::from_secs(3);

/// The commit message of a flush. It ends in the LSN only if that says all about the watermark.
fn message(watermark: &Watermark, remark: &str) -> String {
    let held = if watermark.held.is_empty() { "" } else { ", with tables held back" };
    format!("{FLUSH_MESSAGE} {}{remark}{held}", watermark.lsn)
}

/// The watermark that a flush with this commit message has left, if the message tells.
pub fn watermark_in(message: &str) -> Option<Watermark> {
    message.strip_prefix(FLUSH_MESSAGE)?.trim().parse().ok().map(Lsn).map(Watermark::at)
}

impl<L: Lake> Session<'_, L> {
    /// Tells the log how far the lake has got. That also makes up for a flusher that died right after its commit.
    pub fn note_flush(&self, position: &Position<L::Schema>) -> Result<()> {
        if self.node.is_read_only() {
            return Ok(());
        }
        self.node.log().note_flush(position.history, position.watermark.lsn)
    }
}

impl<L: Tables> Session<'_, L> {
    /// Returns once every write that returned before the call is in the lake, or its table is found to be in trouble.
    pub fn flush(&self, scope: Scope) -> Result<Flushed> {
        let node = self.node;
        let end = node.log().end(Gaps::Force)?;
        let has_work = self.position()?.watermark.floor() < end;
        if has_work {
            node.check_writable()?;
            // A short pause is waited out. A longer one fails the flush at once.
            let is_over = || Ok(node.paused_for()?.is_none_or(|left| left > WAIT_LIMIT).then_some(()));
            poll(&*node.clock, WAIT_LIMIT, is_over)?;
        }
        let _lock = has_work.then(|| node.locks().acquire(Lock::Commit, Mode::Exclusive, COURTESY)).transpose()?;
        self.drain(end, scope)
    }

    /// As [`Session::flush`] of all tables, for a caller that holds the commit lock.
    pub fn flush_locked(&self, _commit_lock: &Guard) -> Result<Flushed> {
        self.drain(self.node.log().end(Gaps::Force)?, Scope::All)
    }

    /// Flushes up to a damaged entry, and then past it, leaving a dead letter with its bytes. Only a repair asks for that.
    pub fn flush_past_damaged(&self, lsn: Lsn) -> Result<()> {
        let lock = self.node.locks().wait_for(Lock::Commit)?;
        self.drain(lsn - 1, Scope::All)?.whole()?;
        retry_conflicts(&*self.node.clock, || {
            let position = &self.position()?;
            if position.watermark.floor() >= lsn {
                return Ok(());
            }
            let letter = self.lake.letter_of_bytes(lsn, &self.node.log().bytes_of(lsn)?)?;
            let mut watermark = position.watermark.clone();
            watermark.advance(&BTreeSet::new(), lsn);
            let message = &message(&watermark, PAST_DAMAGE);
            // Both rows stay in the catalog. So there is no file to copy, and the data path need not be reachable.
            let (watermark, lock, style) = (Some(&watermark), Some(&lock), Style::WithoutBackups);
            let commit = Commit { watermark, lock, style, ..Commit::new(position, message) };
            self.commit(commit, || self.lake.add_dead_letters(letter))
        })?;
        self.note_flush(&self.position()?)
    }
}
