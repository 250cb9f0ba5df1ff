//! Locks, holds, the WAL's one consumer, and backups, in memory.

use crate::link::{Link, To};
use crate::world::Guardrail;
use lakefront_core::clock::micros;
use lakefront_core::error::{Result, bail};
use lakefront_core::ids::SnapshotId;
use lakefront_core::ports::*;
use std::time::Duration;

struct Locked {
    link: Link,
    number: u64,
}

impl LockStore for Link {
    fn try_lock(&self, lock: Lock, mode: Mode) -> Result<Option<Guard>> {
        // If the reply is lost, so is the connection, and the lock with it.
        let number = self.ask(To::Log, |world| {
            let excludes =
                |&(_, other, held): &(usize, Lock, Mode)| other == lock && (held, mode) != (Mode::Shared, Mode::Shared);
            let number = Some(world.next_number()).filter(|_| !world.locks.values().any(excludes))?;
            world.locks.insert(number, (self.process, lock, mode));
            Some(number)
        })?;
        Ok(number.map(|number| Box::new(Locked { link: self.clone(), number }) as Guard))
    }

    fn oldest_base(&self) -> Result<Option<SnapshotId>> {
        self.ask(To::Log, |world| {
            let bases = world
                .locks
                .values()
                .filter_map(|(_, lock, _)| if let Lock::Base(id) = lock { Some(*id) } else { None });
            bases.min().filter(|_| world.has(Guardrail::BaseLock))
        })
    }
}

impl LockHolder for Locked {
    fn check(&self) -> Result<()> {
        if !matches!(self.link.ask(To::Lake, |world| world.locks.contains_key(&self.number)), Ok(true)) {
            bail!(Conflict, "the connection was lost, and a lock with it");
        }
        Ok(())
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        self.link.world.lock().locks.remove(&self.number);
    }
}

impl Holds for Link {
    fn take(&self, hold: Hold, owner: &str, duration: Duration) -> Result<bool> {
        self.ask(To::Log, |world| {
            let now = world.server_time();
            let is_free = world.server.holds.get(&hold).is_none_or(|(holder, end)| holder == owner || *end <= now);
            world.server.holds.extend(is_free.then(|| (hold, (owner.to_owned(), now + micros(duration)))));
            is_free
        })
    }

    fn time_left(&self, hold: Hold) -> Result<Option<Duration>> {
        self.ask(To::Log, |world| {
            let left = world.server.holds.get(&hold)?.1 - world.server_time();
            (left > 0).then(|| Duration::from_micros(left as u64))
        })
    }
}

impl Consumers for Link {
    fn all(&self) -> Result<Vec<Consumer>> {
        let (name, max_lag, lag) = (String::new(), Duration::MAX, Duration::ZERO);
        let consumer = |cursor| Consumer { name, table: None, cursor, is_cut_off: false, max_lag, lag };
        Ok(self.oldest(Source::Wal)?.map(consumer).into_iter().collect())
    }

    fn oldest(&self, source: Source) -> Result<Option<Cursor>> {
        self.ask(To::Log, |world| world.server.consumer.filter(|_| source == Source::Wal).map(Cursor::Wal))
    }

    fn cut_off(&self, consumer: &Consumer) -> Result<()> {
        self.ask(To::Log, |world| _ = world.server.consumer.take_if(|lsn| Cursor::Wal(*lsn) == consumer.cursor))
    }
}

impl Backups for Link {
    fn add(&self, owner: &str, files: &[NewFile]) -> Result<()> {
        self.ask(To::Log, |world| {
            let time = world.server_time();
            if world.has(Guardrail::Backups) {
                world.server.backups.extend(files.iter().map(|file| (owner.to_owned(), file.clone(), time)));
            }
        })
    }

    fn all(&self) -> Result<Vec<Backup>> {
        self.ask(To::Log, |world| {
            let backup = |(owner, file, time)| Backup { owner, file, age: world.age(time) };
            world.server.backups.iter().cloned().map(backup).collect()
        })
    }

    fn forget(&self, owner: &str) -> Result<()> {
        self.ask(To::Log, |world| world.server.backups.retain(|(other, ..)| other != owner))
    }
}
