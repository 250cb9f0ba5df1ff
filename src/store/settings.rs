//! Changing what is stored in the lake for every process: the retentions and the write path.

use super::opening::{CLOSING, announce};
use super::{Commit, OpenOptions, Store, write_path};
use crate::ducklake::{inline_small_writes, sign};
use crate::error::{Error, Kind, Result, bail};
use crate::host::Connection;
use crate::system_tables::{PathKind, Settings};
use crate::time::{poll, retry_conflicts};
use crate::{sql, system_tables};
use lakefront_core::admission::Progress;
use lakefront_core::ports::{Consumers, Guard, Lock, Mode, Source};
use std::time::Duration;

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
        if let Some(path) = options.write_path.filter(|path| *path != self.path.kind()) {
            if self.lake.is_working_catalog() {
                bail!(Invalid, "a working catalog has the write path 'lake': leave the option write_path out");
            }
            self.check_writable()?;
            self.switch_path(connection, path)?;
        }
        if wanted(stored) != stored && !self.lake.is_working_catalog() {
            let change = |attachment: &str| {
                system_tables::set_settings(connection, attachment, &wanted(self.settings(connection)?))
            };
            self.change_system_tables(connection, "change the settings", change)?;
        }
        Ok(())
    }

    fn switch_path(&mut self, connection: &Connection, path: PathKind) -> Result<()> {
        self.open_lock.lock().take();
        let stored = || system_tables::settings(connection, self.attachment()).map(Option::unwrap_or_default);
        poll(CLOSING, || {
            let alone = self.locks().acquire(Lock::Open, Mode::Exclusive, Duration::ZERO)?;
            let settings: Settings = stored()?;
            if let Some(alone) = alone.as_ref().filter(|_| settings.write_path != path) {
                self.move_producers(connection, Settings { write_path: path, ..settings }, alone)?;
            }
            Ok((settings.write_path == path || alone.is_some()).then_some(()))
        })?;
        *self.open_lock.lock() = announce(self.locks(), &self.lake.catalog, false)?;
        if stored()?.write_path != path {
            bail!(
                Unavailable,
                "write_path can change only while nobody else has the lake open: close it elsewhere first"
            );
        }
        self.path = write_path::of_kind(path);
        self.node.forget_position();
        Ok(())
    }

    /// The copy is complete before the setting commits, so a crash leaves the old path whole.
    fn move_producers(&self, connection: &Connection, settings: Settings, alone: &Guard) -> Result<()> {
        if self.log().backlog()?.last > self.position(connection)?.watermark.floor() {
            bail!(
                Invalid,
                "write_path cannot change while writes are pending: open the lake without it, and flush first"
            );
        }
        if let Some(consumer) = self.consumers.all()?.iter().find(|consumer| consumer.cursor.source() == Source::Wal) {
            let name = sql::literal(&consumer.name);
            bail!(
                Invalid,
                "write_path cannot change, since consumer {name} of the WAL would miss writes: unsubscribe it first"
            );
        }
        let (in_log, in_lake) = (self.log().producers()?, system_tables::producers(connection, self.attachment())?);
        let copy =
            |from: &[(String, Progress)], to: &[(String, Progress)], set: &dyn Fn(&str, Option<i64>) -> Result<()>| {
                to.iter().try_for_each(|(name, _)| set(name, None))?;
                from.iter().try_for_each(|(name, progress)| set(name, Some(progress.sequence)))
            };
        if settings.write_path == PathKind::Wal {
            copy(&in_lake, &in_log, &|name, sequence| self.log().set_producer(name, sequence))?;
            if let Some(key) = system_tables::last_idempotency_key(connection, self.attachment())? {
                self.log().exchange_keys(Some(key), None)?;
            }
        }
        self.change_system_tables(connection, "change the write path", |attachment| {
            if settings.write_path == PathKind::Lake {
                copy(&in_log, &in_lake, &|name, sequence| {
                    system_tables::set_producer(connection, attachment, name, sequence)
                })?;
            }
            // Others may have come back, if the lock went with its connection.
            alone.check().map_err(|cause| Error { kind: Kind::Unavailable, ..cause })?;
            system_tables::set_settings(connection, attachment, &settings)
        })
    }

    /// Commits work on the system tables alone.
    pub fn change_system_tables<T>(
        &self,
        connection: &Connection,
        message: &str,
        work: impl Fn(&str) -> Result<T>,
    ) -> Result<T> {
        self.check_writable()?;
        let lock = self.locks().wait_for(Lock::Commit)?;
        retry_conflicts(|| {
            let position = &self.position(connection)?;
            self.commit(connection, Commit { lock: Some(&lock), ..Commit::new(position, message) }, &work)
        })
    }

    /// Gives a working catalog its system tables. Every other lake has had them since it was opened. The caller holds the
    /// commit lock.
    pub fn ensure_system_tables(&self, connection: &Connection) -> Result<()> {
        if self.lake.is_working_catalog() && system_tables::settings(connection, self.attachment())?.is_none() {
            create_system_tables(connection, self.attachment(), &self.settings(connection)?, false)?;
        }
        Ok(())
    }
}

/// Goes on from wherever an earlier attempt stopped. The core's commit routine needs these tables, so this commits without it.
pub fn create_system_tables(
    connection: &Connection,
    attachment: &str,
    settings: &Settings,
    inlines: bool,
) -> Result<()> {
    connection.transaction(|| {
        sign(connection, attachment, "create the schema _lakefront")?;
        system_tables::create_empty(connection, attachment)
    })?;
    if inlines {
        inline_small_writes(connection, attachment, system_tables::SCHEMA)?;
    }
    connection.transaction(|| {
        sign(connection, attachment, "store the settings")?;
        system_tables::fill(connection, attachment, settings)
    })
}
