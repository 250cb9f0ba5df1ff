//! A lake together with its log and locks: what writers, readers and the flusher share. It runs no thread.

mod basis;
mod commit;
mod mend;
mod open;
mod options;
mod position;
mod rejoin;
mod settings;
mod visit;

pub use basis::Checked;
pub use commit::Commit;
pub use open::locks_folder;
pub use options::{OpenOptions, Tuning};
pub use position::{DatedSchema, Position};
pub use visit::{postgres_log, visit};

use crate::error::{Result, bail};
use crate::host::{Connection, Required};
use crate::lake::books::{self, Settings, WritePath};
use crate::lake::{Activity, Lake, Twin};
use crate::pg::Session;
use crate::wal::{Guard, Locks, Log};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub struct Store {
    pub lake: Lake,
    pub twin: Twin,
    pub log: Log,
    pub locks: Locks,
    pub write_path: WritePath,
    pub read_only: bool,
    pub tuning: Tuning,
    /// Set when the host is going away. Long work ends at its next step.
    pub is_abandoned: AtomicBool,
    /// Whether this open made the lake.
    pub created: bool,
    /// Whether the user attached the lake, and so will detach it.
    is_adopted: bool,
    /// The host's settings that are checked while the lake is open.
    required: Mutex<Vec<Required>>,
    lake_id: Option<String>,
    postgres: Option<Arc<Session>>,
    open_lock: Mutex<Option<Guard>>,
    /// The newest that was loaded.
    schema: Mutex<Option<DatedSchema>>,
    /// The last that was found.
    position: Mutex<Option<Position>>,
    joined: Mutex<rejoin::Joined>,
    rejoining: Mutex<()>,
    checked: Mutex<Option<Checked>>,
}

impl Store {
    /// The connection to a Postgres catalog's database.
    pub fn postgres(&self) -> Option<&Session> {
        self.postgres.as_deref()
    }

    /// What the snapshots from `lo` to `hi` did, in order, less those that have expired.
    pub fn activity(&self, connection: &Connection, lo: i64, hi: i64) -> Result<Vec<Activity>> {
        match &self.postgres {
            Some(postgres) => self.lake.activity_in(postgres, lo, hi),
            None => self.lake.activity(connection, lo, hi),
        }
    }

    /// As they are stored now. Another process may have changed the retentions.
    pub fn settings(&self, connection: &Connection) -> Result<Settings> {
        Ok(Settings {
            write_path: self.write_path,
            ..books::settings(connection, &self.twin.name)?.unwrap_or_default()
        })
    }

    /// A working catalog may lack them, and so may a plain lake that is open read-only.
    pub fn has_books(&self, connection: &Connection) -> Result<bool> {
        Ok(!self.schema(connection)?.books.is_empty())
    }

    /// Whether writes go through the log, and so have LSNs.
    pub fn has_wal(&self) -> bool {
        self.write_path == WritePath::Wal
    }

    pub fn check_writable(&self) -> Result<()> {
        if self.read_only {
            bail!(Invalid, "it is open read-only: close it, and open it without read_only");
        }
        Ok(())
    }

    /// Once the user has detached the lake, the twin may be looking at another one's catalog.
    fn check_attached(&self, connection: &Connection) -> Result<()> {
        if self.is_abandoned.load(Ordering::Relaxed) || !self.lake.is_attached(connection)? {
            bail!(Closed, "it has been closed or detached: open it again");
        }
        Ok(())
    }

    /// Lets go of the lake. Whoever still holds the store gets errors.
    pub fn close(&self, connection: &Connection) -> Result<()> {
        // Detaching the twin of an adopted lake would take the catalog away from the user's attachment.
        let outcome = match self.lake.is_attached(connection) {
            Ok(true) if !self.is_adopted => self.twin.detach(connection).and(self.lake.detach(connection)),
            outcome => outcome.map(drop),
        };
        self.is_abandoned.store(true, Ordering::Relaxed);
        self.required.lock().clear();
        self.open_lock.lock().take();
        outcome
    }
}
