//! Going on after a lost connection. The server may be another one by then, with less of the log and the lake, and
//! whoever took this process for gone may have changed the write path.

use super::Store;
use crate::error::{Result, bail};
use crate::host::Connection;
use crate::lake::{Snapshot, books};
use crate::time::WAIT_LIMIT;
use crate::wal::{History, Source};
use std::time::Instant;

/// What this process last found when it held the log and the lake against each other.
#[derive(Clone, Copy, Default)]
pub(super) struct Joined {
    pub history: Option<History>,
    /// The newest snapshot that it has seen since, and on Postgres when that was made.
    pub newest: Option<(Snapshot, i64)>,
}

impl Store {
    /// The newest snapshot, and the history that it is of.
    pub(super) fn joined_snapshot(&self, connection: &Connection) -> Result<(Snapshot, History)> {
        let started = Instant::now();
        while started.elapsed() < WAIT_LIMIT {
            let before = *self.joined.lock();
            let (snapshot, time) = self.newest_snapshot(connection)?;
            let history = self.log.history();
            if before.history != Some(history) {
                self.rejoin(connection, history)?;
            } else if self.postgres.is_some() && before.newest.is_some_and(|(seen, _)| snapshot.id < seen.id) {
                self.log.end_history(history);
            } else {
                let mut joined = self.joined.lock();
                if joined.history == Some(history) && joined.newest.is_none_or(|(seen, _)| seen.id < snapshot.id) {
                    joined.newest = Some((snapshot, time));
                }
                return Ok((snapshot, history));
            }
        }
        bail!(Unavailable, "the connection to Postgres has kept breaking for {WAIT_LIMIT:?}")
    }

    pub(super) fn newest_snapshot(&self, connection: &Connection) -> Result<(Snapshot, i64)> {
        match &self.postgres {
            Some(postgres) => self.lake.snapshot_in(postgres),
            None => Ok((self.lake.snapshot(connection)?, 0)),
        }
    }

    /// Until this has succeeded in a history, nothing is read or acknowledged in it.
    fn rejoin(&self, connection: &Connection, history: History) -> Result<()> {
        let Some(_turn) = self.rejoining.try_lock_for(WAIT_LIMIT) else {
            bail!(Unavailable, "another call has been connecting again for {WAIT_LIMIT:?}: try again");
        };
        let before = *self.joined.lock();
        if before.history >= Some(history) {
            return Ok(());
        }
        if let Some(seen) = before.newest.filter(|_| self.postgres.is_some())
            && self.has_lost_snapshot(connection, seen)?
        {
            self.attach_anew(connection)?;
            self.joined.lock().newest = None;
        }
        if before.history.is_some() {
            self.check_write_path(connection)?;
        }
        // In this order, none of them can be ahead of the lake unless it has moved backwards.
        let (control, consumers) = (self.log.control()?, self.log.consumers()?);
        let newest = self.newest_snapshot(connection)?;
        let position = self.position_at(connection, newest.0, history)?;
        let read_only = self.read_only || self.lake.is_working_catalog();
        if !read_only {
            self.log.reconcile(history, &control, position.watermark.floor(), position.watermark.lsn)?;
        }
        self.log.rejoin(read_only)?;
        for consumer in consumers.iter().filter(|consumer| !read_only && !consumer.is_cut_off()) {
            let head = if consumer.source == Source::Wal { self.log.end()? as i64 } else { newest.0.id };
            if consumer.position > head {
                self.log.cut_off_consumer(&consumer.name, consumer.position)?;
            }
        }
        *self.joined.lock() = Joined { history: Some(history), newest: Some(newest) };
        Ok(())
    }

    /// One that has only expired does not count.
    fn has_lost_snapshot(&self, connection: &Connection, (seen, time): (Snapshot, i64)) -> Result<bool> {
        Ok(self.newest_snapshot(connection)?.0.id < seen.id
            || self.activity(connection, seen.id, seen.id)?.iter().any(|found| found.time != time))
    }

    /// DuckLake caches columns and statistics by numbers that the lake will now use again, and forgets them only with
    /// the attachment.
    fn attach_anew(&self, connection: &Connection) -> Result<()> {
        if self.is_adopted {
            bail!(
                Unavailable,
                "its catalog has moved backwards, as after a failover or a restore, and DuckLake remembers what is gone: \
                 close it, DETACH it, and attach and open it again"
            );
        }
        self.lake.attach_anew(connection, &self.twin)?;
        self.postgres().map_or(Ok(()), |postgres| self.lake.keep_backslashes(connection, postgres))
    }

    fn check_write_path(&self, connection: &Connection) -> Result<()> {
        let stored = books::settings(connection, &self.twin.name)?.map(|settings| settings.write_path);
        match stored.filter(|path| *path != self.write_path && !self.lake.is_working_catalog()) {
            Some(path) => bail!(
                Unavailable,
                "its write_path was changed to '{}' while this process had no connection: close it and open it again",
                path.name()
            ),
            None => Ok(()),
        }
    }
}
