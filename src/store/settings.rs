//! Changing what is stored in the lake for every process: the retentions and the write path.

use super::{Commit, OpenOptions, Store};
use crate::data::Row;
use crate::disk::Mode;
use crate::error::{Error, Kind, Result, bail};
use crate::host::Connection;
use crate::lake::books::{self, Settings, WritePath};
use crate::lake::retry_conflicts;
use crate::sql;
use crate::time::poll;
use crate::wal::{Backlog, Guard, Lock, Source};
use std::time::Duration;

/// How long others get to finish opening or closing, before they count as having the lake open.
const SWITCH_WAIT: Duration = Duration::from_secs(2);

impl Store {
    pub(super) fn change_settings(
        &mut self,
        connection: &Connection,
        options: &OpenOptions,
        stored: Settings,
    ) -> Result<()> {
        let wanted = |stored: Settings| Settings {
            retention: options.retention.or(stored.retention),
            wal_retention: options.wal_retention.unwrap_or(stored.wal_retention),
            ..stored
        };
        if let Some(path) = options.write_path.filter(|path| *path != self.write_path) {
            if self.lake.is_working_catalog() {
                bail!(Invalid, "a working catalog has the write path 'lake': leave the option write_path out");
            }
            self.check_writable()?;
            self.switch_path(connection, path)?;
        }
        if wanted(stored) != stored && !self.lake.is_working_catalog() {
            let change = || books::set_settings(connection, &self.twin.name, &wanted(self.settings(connection)?));
            self.change_books(connection, "change the settings", change)?;
        }
        Ok(())
    }

    fn switch_path(&mut self, connection: &Connection, path: WritePath) -> Result<()> {
        self.open_lock.lock().take();
        let stored = || books::settings(connection, &self.twin.name).map(Option::unwrap_or_default);
        poll(SWITCH_WAIT, || {
            let alone = self.locks.acquire(Lock::Open, Mode::Exclusive, Duration::ZERO)?;
            let settings: Settings = stored()?;
            if let Some(alone) = alone.as_ref().filter(|_| settings.write_path != path) {
                self.move_producers(connection, Settings { write_path: path, ..settings }, alone)?;
            }
            Ok((settings.write_path == path || alone.is_some()).then_some(()))
        })?;
        *self.open_lock.lock() = Self::announce(&self.locks, &self.lake.catalog, false)?;
        if stored()?.write_path != path {
            bail!(
                Unavailable,
                "write_path can change only while nobody else has the lake open: close it elsewhere first"
            );
        }
        self.write_path = path;
        self.position.lock().take();
        Ok(())
    }

    /// The copy is complete before the setting commits, so a crash leaves the old path whole.
    fn move_producers(&self, connection: &Connection, settings: Settings, alone: &Guard) -> Result<()> {
        if self.log.backlog(&Backlog::default())?.last > self.position(connection)?.watermark.floor() {
            bail!(
                Invalid,
                "write_path cannot change while writes are pending: open the lake without it, and flush first"
            );
        }
        if let Some(consumer) = self.log.consumers()?.iter().find(|consumer| consumer.source == Source::Wal) {
            let name = sql::literal(&consumer.name);
            bail!(
                Invalid,
                "write_path cannot change, since consumer {name} of the WAL would miss writes: unsubscribe it first"
            );
        }
        let twin = &self.twin.name;
        let (in_log, in_lake) = (self.log.producers()?, books::producers(connection, twin)?);
        let copy = |from: &[Row], to: &[Row], set: &dyn Fn(&str, Option<i64>) -> Result<()>| {
            to.iter().try_for_each(|old| set(&old.get::<String>(0)?, None))?;
            from.iter().try_for_each(|new| set(&new.get::<String>(0)?, new.get(1)?))
        };
        if settings.write_path == WritePath::Wal {
            copy(&in_lake, &in_log, &|name, sequence| self.log.set_producer(name, sequence))?;
        }
        self.change_books(connection, "change the write path", || {
            if settings.write_path == WritePath::Lake {
                copy(&in_log, &in_lake, &|name, sequence| books::set_producer(connection, twin, name, sequence))?;
            }
            // Others may have come back, if the lock went with its connection.
            alone.check().map_err(|cause| Error { kind: Kind::Unavailable, ..cause })?;
            books::set_settings(connection, twin, &settings)
        })
    }

    /// Commits work on the books alone, through the twin.
    pub fn change_books<T>(&self, connection: &Connection, message: &str, work: impl Fn() -> Result<T>) -> Result<T> {
        self.check_writable()?;
        let lock = self.locks.wait_for(Lock::Commit)?;
        retry_conflicts(|| {
            let position = &self.position(connection)?;
            self.commit(
                connection,
                Commit { attachment: &self.twin.name, message, position, tables: &[], lock: Some(&lock) },
                &work,
            )
        })
    }

    /// Gives a working catalog its books. Every other lake has had them since it was opened. The caller holds the
    /// commit lock.
    pub fn ensure_books(&self, connection: &Connection) -> Result<()> {
        if self.lake.is_working_catalog() && books::settings(connection, &self.twin.name)?.is_none() {
            books::create(connection, &self.twin.name, &self.settings(connection)?, false)?;
        }
        Ok(())
    }
}
