//! Locks as advisory locks in Postgres. The server releases them when their connection ends.

use crate::data::{Row, row};
use crate::error::{Result, bail};
use crate::ids::{ConnectionNumber, SnapshotId};
use crate::pg::{Session, advisory_key};
use lakefront_core::ports::{Guard, Lock, LockHolder, LockStore, Mode};
use parking_lot::Mutex;
use std::sync::Arc;

#[derive(Clone)]
pub(super) struct AdvisoryLocks {
    session: Arc<Session>,
    namespace: String,
    /// Postgres grants a session what it holds already, so this keeps our own threads apart.
    exclusive: Arc<Mutex<Vec<Lock>>>,
}

struct Locked {
    locks: AdvisoryLocks,
    lock: Lock,
    mode: Mode,
    connection: ConnectionNumber,
}

impl AdvisoryLocks {
    pub fn new(session: Arc<Session>, namespace: &str) -> Self {
        Self { session, namespace: namespace.into(), exclusive: Arc::default() }
    }

    fn call(&self, function: &str, lock: Lock, mode: Mode) -> (String, Row) {
        let suffix = if mode == Mode::Shared { "_shared" } else { "" };
        let number = if let Lock::Base(snapshot) = lock { snapshot.0.min(i32::MAX.into()) } else { 0 };
        let sql = format!("SELECT pg_{function}{suffix}($1::BIGINT::INTEGER, $2::BIGINT::INTEGER)");
        (sql, row![advisory_key(&self.namespace, lock.name()), number])
    }
}

/// A lake stays open across a lost connection, so the lock that says so is taken again on the next.
fn is_restored(lock: Lock, mode: Mode) -> bool {
    (lock, mode) == (Lock::Open, Mode::Shared)
}

impl LockStore for AdvisoryLocks {
    fn try_lock(&self, lock: Lock, mode: Mode) -> Result<Option<Guard>> {
        let mut exclusive = self.exclusive.lock();
        if exclusive.contains(&lock) {
            return Ok(None);
        }
        let (sql, key) = self.call("try_advisory_lock", lock, mode);
        let Some(connection) = self.session.take_lock(&sql, &key.0)? else { return Ok(None) };
        exclusive.extend((mode == Mode::Exclusive).then_some(lock));
        if is_restored(lock, mode) {
            let key = advisory_key(&self.namespace, lock.name());
            self.session.run_on_reconnect(Some(format!("SELECT pg_advisory_lock_shared({key}, 0)")));
        }
        Ok(Some(Box::new(Locked { locks: self.clone(), lock, mode, connection })))
    }

    fn oldest_base(&self) -> Result<Option<SnapshotId>> {
        let sql = "
            SELECT min(objid::BIGINT) FROM pg_locks
            WHERE locktype = 'advisory' AND objsubid = 2 AND classid::BIGINT = $1
              AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
        self.session.value(sql, &row![advisory_key(&self.namespace, Lock::Base(SnapshotId::default()).name())].0)
    }
}

impl LockHolder for Locked {
    fn check(&self) -> Result<()> {
        if !self.locks.session.run_in(self.connection, "SELECT 1", &[]) {
            bail!(Conflict, "the connection to Postgres was lost, and a lock with it");
        }
        Ok(())
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        let Self { locks, lock, mode, connection } = self;
        if is_restored(*lock, *mode) {
            locks.session.run_on_reconnect(None);
            *connection = locks.session.connection();
        }
        let (sql, key) = locks.call("advisory_unlock", *lock, *mode);
        locks.session.run_in(*connection, &sql, &key.0);
        locks.exclusive.lock().retain(|held| held != lock || *mode == Mode::Shared);
    }
}
