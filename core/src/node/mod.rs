//! One process's part in a lake: what its writers, readers and flusher share. It runs no thread.

mod cache;
mod meter;
mod pace;
mod position;
mod rejoin;

pub use cache::Moment;
pub use position::DatedSchema;

use crate::admission::SchemaFence;
use crate::clock::Clock;
use crate::error::{Result, bail};
use crate::ids::TableId;
use crate::lease::Lease;
use crate::locks::Locks;
use crate::log::Log;
use crate::ports::{Backups, Consumers, Hold, Holds, Lake, Lock, Position, Stamp};
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;

/// When flushes fall due, when writers wait for them, and how much is kept in memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub flush_interval: Duration,
    /// How far the interval may stretch while flushes are dear.
    pub longest_flush_interval: Duration,
    pub flush_rows: u64,
    pub max_pending_bytes: u64,
    /// For the rows of keys that were used lately.
    pub cache_bytes: u64,
}

/// What a process may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Full,
    /// The lake is a private copy of one of another's snapshots, so its watermark says nothing about this log.
    PrivateCopy,
    ReadOnly,
}

/// What the processes of a lake share, besides the lake itself.
pub struct Shared<Step> {
    pub log: Log<Step>,
    pub locks: Locks,
    pub holds: Arc<dyn Holds>,
    pub consumers: Arc<dyn Consumers>,
    pub backups: Arc<dyn Backups>,
}

pub struct Node<Schema, Step> {
    pub(crate) shared: Shared<Step>,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) access: Access,
    pub(crate) limits: Limits,
    pub(crate) pace: Mutex<pace::Pace>,
    pub(crate) cache: Mutex<cache::Cache<Schema, Step>>,
    lease: Lease,
    meter: Mutex<meter::Meter>,
    /// The newest that was loaded.
    schema: Mutex<DatedSchema<Schema>>,
    loading_schema: Mutex<()>,
    /// The last that was found.
    position: Mutex<Option<Position<Schema>>>,
    joined: Mutex<rejoin::Joined>,
    rejoining: Mutex<()>,
    pub(crate) terms: Mutex<Option<Arc<Terms<Schema>>>>,
}

/// What writes are checked against. It is kept, so that a write needs no query to learn that it still holds.
pub(crate) struct Terms<Schema> {
    pub schema: DatedSchema<Schema>,
    pub fence: SchemaFence,
    /// The table whose key is being declared.
    pub keying: Option<TableId>,
    /// The lake's stamp when these were read, if it had settled by then.
    pub stamp: Option<Stamp>,
}

/// A node, with the way by which one call reaches the lake. The protocol's operations are its methods.
pub struct Session<'a, L: Lake> {
    pub(crate) node: &'a Node<L::Schema, L::Step>,
    pub(crate) lake: L,
}

impl<Schema, Step> Node<Schema, Step> {
    /// `schema` is a recent one, with its version.
    pub fn new(
        shared: Shared<Step>,
        clock: Arc<dyn Clock>,
        access: Access,
        limits: Limits,
        (schema, version): (Schema, i64),
    ) -> Self {
        let schema = Mutex::new(DatedSchema { history: shared.log.history(), version, schema: Arc::new(schema) });
        let lease = Lease::new(shared.holds.clone(), &*clock);
        let (meter, loading_schema, position, joined, rejoining, terms) = Default::default();
        let pace = Mutex::new(pace::Pace::new(limits));
        Self {
            shared,
            clock,
            access,
            limits,
            pace,
            cache: Mutex::new(cache::Cache::new(limits.cache_bytes)),
            lease,
            meter,
            schema,
            loading_schema,
            position,
            joined,
            rejoining,
            terms,
        }
    }

    pub fn session<L: Lake<Schema = Schema, Step = Step>>(&self, lake: L) -> Session<'_, L> {
        Session { node: self, lake }
    }

    pub fn log(&self) -> &Log<Step> {
        &self.shared.log
    }

    pub fn locks(&self) -> &Locks {
        &self.shared.locks
    }

    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    pub fn is_read_only(&self) -> bool {
        self.access == Access::ReadOnly
    }

    pub fn check_writable(&self) -> Result<()> {
        if self.is_read_only() {
            bail!(Invalid, "it is open read-only: close it, and open it without read_only");
        }
        Ok(())
    }

    /// Holds flushes and maintenance in every process, and waits for what is under way. Zero resumes.
    pub fn pause(&self, duration: Duration) -> Result<()> {
        self.check_writable()?;
        self.shared.holds.take(Hold::Pause, "", duration)?;
        if !duration.is_zero() {
            self.locks().wait_for(Lock::Commit)?;
        }
        Ok(())
    }

    pub fn paused_for(&self) -> Result<Option<Duration>> {
        self.shared.holds.time_left(Hold::Pause)
    }
}
