//! A lake's row in `lakefront_status`. It is wanted most when something is down, so it gives what it can.

use super::OpenLake;
use crate::data::{Row, row};
use crate::dead_letters;
use crate::error::Result;
use crate::ids::Lsn;
use crate::time::SystemClock;
use lakefront_core::log::Backlog;
use lakefront_core::ports::Control;
use std::time::Duration;

/// What cannot be looked up is estimated, or `None`.
pub(super) struct Standing {
    pub backlog: Backlog,
    pub lag: Duration,
    pub control: Option<Control>,
    pub dead_letters: Option<u64>,
    pub failure: Option<String>,
}

impl OpenLake {
    pub(super) fn standing(&self) -> Standing {
        let (backlog, held_for, control, dead_letters, failure) = match self.look_up_status() {
            Ok((backlog, held_for, control, dead_letters)) => {
                (backlog, held_for, Some(control), Some(dead_letters), None)
            }
            Err(cause) => (self.store.node().estimated_backlog(), None, None, None, Some(cause.redacted())),
        };
        let lag = held_for.or(backlog.age(&SystemClock)).unwrap_or_default();
        Standing { backlog, lag, control, dead_letters, failure }
    }

    pub fn status(&self) -> Row {
        let Standing { backlog, lag, control, dead_letters, failure } = self.standing();
        let lsn = |lsn: Lsn| self.store.write_path().show(lsn);
        row![
            &self.store.lake().name,
            self.store.write_path().kind().name(),
            self.is_flusher(),
            lsn(backlog.last.max(backlog.flushed)),
            lsn(backlog.flushed),
            backlog.rows,
            backlog.bytes,
            lag,
            control.as_ref().and_then(|control| control.last_flush_at),
            control.and_then(|control| control.last_maintained_at),
            dead_letters,
            self.worker.last_error().or(failure),
        ]
    }

    /// The backlog takes in the tables that are held back. The duration is the age of their oldest entry.
    fn look_up_status(&self) -> Result<(Backlog, Option<Duration>, Control, u64)> {
        let (store, connection) = (&self.store, self.pool.get()?);
        let position = store.position(&connection)?;
        store.session(&connection).note_flush(&position)?;
        let mut backlog = store.log().backlog()?;
        for held in position.watermark.held.values() {
            (backlog.rows, backlog.bytes) = (backlog.rows + held.rows, backlog.bytes + held.bytes);
            backlog.flushed = backlog.flushed.min(held.lsn);
        }
        let oldest_held =
            if position.watermark.held.is_empty() { None } else { store.log().first_after(backlog.flushed)? };
        Ok((
            backlog,
            oldest_held.map(|entry| entry.age),
            store.log().control()?,
            dead_letters::count(store, &connection, &self.pending_letters)?,
        ))
    }
}
