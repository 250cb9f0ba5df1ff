//! A lake's row in `lakefront_status`. It is wanted most when something is down, so it gives what it can.

use super::OpenLake;
use crate::data::{Row, row};
use crate::error::Result;
use crate::flush::dead_letters;
use crate::time::now_micros;
use crate::wal::{Backlog, Control};
use std::time::Duration;

impl OpenLake {
    pub fn status(&self) -> Row {
        let (backlog, control, dead_letters, failure) = match self.look_up_status() {
            Ok((backlog, control, dead_letters)) => (backlog, Some(control), Some(dead_letters), None),
            Err(cause) => (self.meter.estimate(), None, None, Some(cause.redacted())),
        };
        let lsn = |lsn: u64| self.store.has_wal().then_some(lsn);
        let lag = backlog.since.map_or(0, |since| now_micros() - since).max(0);
        row![
            &self.store.lake.name,
            self.store.write_path.name(),
            self.is_flusher(),
            lsn(backlog.last.max(backlog.flushed)),
            lsn(backlog.flushed),
            backlog.rows,
            backlog.bytes,
            Duration::from_micros(lag as u64),
            control.as_ref().and_then(|control| control.last_flush_at),
            control.and_then(|control| control.last_maintained_at),
            dead_letters,
            self.worker.last_error().or(failure),
        ]
    }

    fn look_up_status(&self) -> Result<(Backlog, Control, u64)> {
        let (store, connection) = (&self.store, self.pool.get()?);
        let position = store.position(&connection)?;
        if !store.read_only {
            store.log.note_flush(position.history, position.watermark.lsn)?;
        }
        let mut backlog = store.log.backlog(&Backlog::default())?;
        for held in position.watermark.held.values() {
            (backlog.rows, backlog.bytes) = (backlog.rows + held.rows, backlog.bytes + held.bytes);
            backlog.flushed = backlog.flushed.min(held.lsn);
        }
        if !position.watermark.held.is_empty() {
            backlog.since = store.log.first_after(backlog.flushed)?.map(|(_, age)| now_micros() - age);
        }
        Ok((backlog, store.log.control()?, dead_letters::count(store, &connection, &self.doomed)?))
    }
}
