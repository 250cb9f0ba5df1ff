//! Locks on one lake that end with their process: advisory locks in Postgres, and locked files beside a file catalog.

use crate::data::{Row, row};
use crate::disk::{FileLock, Mode};
use crate::error::{Result, bail, error};
use crate::pg::Session;
use crate::time::poll;
use parking_lot::Mutex;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use xxhash_rust::xxh3::xxh3_64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// Shared by all who have the lake open.
    Open,
    /// For creating the lake or its log.
    Create,
    /// For committing to the lake. It spares wasted work, and orders keyed writes that bypass the log.
    Commit,
    /// Shared by transactions that began at this snapshot or later. Their conflict check needs every later one.
    Base(i64),
}

impl Lock {
    fn parts(self) -> (&'static str, i64) {
        match self {
            Self::Open => ("open", 0),
            Self::Create => ("create", 0),
            Self::Commit => ("commit", 0),
            Self::Base(snapshot) => ("base", snapshot),
        }
    }
}

/// Fits an `integer`, and is not negative.
pub(super) fn advisory_key(namespace: &str, purpose: &str) -> i64 {
    (xxh3_64(format!("lakefront {purpose} {namespace}").as_bytes()) >> 33) as i64
}

#[derive(Clone)]
pub enum Locks {
    Folder(PathBuf),
    Postgres(Arc<Advisory>),
}

pub struct Advisory {
    session: Arc<Session>,
    namespace: String,
    /// Postgres grants a session what it holds already, so this keeps our own threads apart.
    exclusive: Mutex<Vec<Lock>>,
}

/// A lock, until it is dropped.
pub struct Guard(Held);

enum Held {
    File { _lock: FileLock, remove: Option<PathBuf> },
    Advisory { locks: Arc<Advisory>, lock: Lock, mode: Mode, generation: u64 },
}

impl Locks {
    pub fn postgres(session: Arc<Session>, namespace: &str) -> Self {
        Self::Postgres(Arc::new(Advisory { session, namespace: namespace.into(), exclusive: Mutex::default() }))
    }

    /// Returns `None` if others have held the lock for all of `limit`.
    pub fn acquire(&self, lock: Lock, mode: Mode, limit: Duration) -> Result<Option<Guard>> {
        let held = poll(limit, || match self {
            Self::Folder(folder) => lock_file(folder.clone(), lock, mode),
            Self::Postgres(locks) => locks.try_lock(lock, mode),
        });
        Ok(held?.map(Guard))
    }

    /// As [`Locks::acquire`], exclusively and with the usual limit.
    pub fn wait_for(&self, lock: Lock) -> Result<Guard> {
        let (limit, (name, _)) = (crate::time::WAIT_LIMIT, lock.parts());
        let guard = self.acquire(lock, Mode::Exclusive, limit)?;
        guard.ok_or_else(|| error!(Unavailable, "others have held the lake's {name} lock for {limit:?}: try again"))
    }

    /// The oldest snapshot for which anyone holds [`Lock::Base`].
    pub fn oldest_base(&self) -> Result<Option<i64>> {
        match self {
            Self::Postgres(locks) => {
                let sql = "
                    SELECT min(objid::BIGINT) FROM pg_locks
                    WHERE locktype = 'advisory' AND objsubid = 2 AND classid::BIGINT = $1
                      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
                locks.session.value(sql, &row![advisory_key(&locks.namespace, "base")].0)
            }
            Self::Folder(folder) => {
                let mut held = Vec::new();
                for file in std::fs::read_dir(folder)? {
                    let path = file?.path();
                    let name = path.file_name().unwrap_or_default().to_string_lossy();
                    let Some(snapshot) = name.strip_prefix("base-").and_then(|rest| rest.split('.').next()) else {
                        continue;
                    };
                    match FileLock::try_new(&path, Mode::Exclusive)? {
                        Some(lock) => drop(Guard(Held::File { _lock: lock, remove: Some(path.clone()) })),
                        None => held.extend(snapshot.parse::<i64>()),
                    }
                }
                Ok(held.into_iter().min())
            }
        }
    }
}

/// Each holder of a base has a file of its own, which it removes.
fn lock_file(folder: PathBuf, lock: Lock, mode: Mode) -> Result<Option<Held>> {
    let Lock::Base(snapshot) = lock else {
        let lock = FileLock::try_new(&folder.join(lock.parts().0), mode)?;
        return Ok(lock.map(|lock| Held::File { _lock: lock, remove: None }));
    };
    let path = folder.join(format!("base-{snapshot}.{}", uuid::Uuid::new_v4()));
    // Until it was locked, `oldest_base` could take the file for a dead process's.
    let lock = FileLock::try_new(&path, mode)?.filter(|_| path.exists());
    Ok(lock.map(|lock| Held::File { _lock: lock, remove: Some(path) }))
}

impl Advisory {
    fn call(&self, function: &str, lock: Lock, mode: Mode) -> (String, Row) {
        let suffix = if mode == Mode::Shared { "_shared" } else { "" };
        let (purpose, number) = lock.parts();
        let sql = format!("SELECT pg_{function}{suffix}($1::BIGINT::INTEGER, $2::BIGINT::INTEGER)");
        (sql, row![advisory_key(&self.namespace, purpose), number.min(i32::MAX.into())])
    }

    fn try_lock(self: &Arc<Self>, lock: Lock, mode: Mode) -> Result<Option<Held>> {
        let mut exclusive = self.exclusive.lock();
        let (sql, key) = self.call("try_advisory_lock", lock, mode);
        if exclusive.contains(&lock) {
            return Ok(None);
        }
        let Some(generation) = self.session.take_lock(&sql, &key.0)? else { return Ok(None) };
        if mode == Mode::Exclusive {
            exclusive.push(lock);
        } else if lock == Lock::Open {
            let key = advisory_key(&self.namespace, "open");
            self.session.run_on_reconnect(Some(format!("SELECT pg_advisory_lock_shared({key}, 0)")));
        }
        Ok(Some(Held::Advisory { locks: self.clone(), lock, mode, generation }))
    }
}

impl Guard {
    /// Fails if the lock was lost with its connection.
    pub fn check(&self) -> Result<()> {
        if let Held::Advisory { locks, generation, .. } = &self.0
            && !locks.session.run_in(*generation, "SELECT 1", &[])
        {
            bail!(Conflict, "the connection to Postgres was lost, and a lock with it");
        }
        Ok(())
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        match &self.0 {
            // A file that is left behind is removed by the next `oldest_base`.
            Held::File { remove, .. } => drop(remove.as_ref().map(std::fs::remove_file)),
            Held::Advisory { locks, lock, mode, generation } => {
                let is_restored = (*lock, *mode) == (Lock::Open, Mode::Shared);
                if is_restored {
                    locks.session.run_on_reconnect(None);
                }
                let (sql, key) = locks.call("advisory_unlock", *lock, *mode);
                locks.session.run_in(if is_restored { locks.session.generation() } else { *generation }, &sql, &key.0);
                locks.exclusive.lock().retain(|held| held != lock || *mode == Mode::Shared);
            }
        }
    }
}
