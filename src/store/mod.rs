//! An open lake: the core's protocol, joined to a DuckLake, its log and its write path. It runs no thread.
//!
//! Its fields are private, so that whoever changes the lake goes through [`Store::commit`] and misses no step.

mod compacting;
mod files;
mod mend;
mod open;
mod opening;
mod options;
mod port;
mod rows;
mod settings;
mod unopened;
mod write_path;

pub use opening::locks_folder;
pub use options::{OpenOptions, Tuning};
pub use settings::create_system_tables;
pub use unopened::{open_log_only, postgres_log};
pub use write_path::{Submission, WritePath, Written};

use crate::coordination::{BackupTable, ConsumerTable, HoldTable};
use crate::data::Changes;
use crate::ducklake::{Activity, InternalAttachment, Lake, Schema};
use crate::error::{Result, bail};
use crate::host::{Connection, Pool, Required};
use crate::ids::SnapshotId;
use crate::log::{Database, Log};
use crate::pending::Net;
use crate::pg::Session;
use crate::system_tables;
use crate::system_tables::Settings;
use lakefront_core::locks::Locks;
use lakefront_core::ports::{Guard, Newest, Snapshot, Stamp, Style};
use lakefront_core::{node, ports};
use parking_lot::Mutex;
use port::{Port, Via};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

pub type Node = node::Node<Schema, Changes>;
pub type DatedSchema = node::DatedSchema<Schema>;
pub type Position = ports::Position<Schema>;
pub type Moment = node::Moment<Schema>;
pub type Checked = lakefront_core::rows::Checked<Changes>;
pub type Load<'a> = lakefront_core::lookup::Load<'a, Schema, Changes>;
pub type Commit<'a> = ports::Commit<'a, Schema>;

pub struct Store {
    node: Node,
    lake: Lake,
    internal: InternalAttachment,
    path: &'static dyn WritePath,
    log_database: Database,
    consumers: ConsumerTable,
    holds: HoldTable,
    backups: BackupTable,
    /// Whether backups can be removed from the data path, and when that was found.
    can_discard: Mutex<Option<(Instant, bool)>>,
    /// Each compaction that has the commit lock, or waits for it, holds a copy.
    compactions: Arc<()>,
    tuning: Tuning,
    /// As it was stored at that snapshot.
    wal_retention: Mutex<Option<(Newest, Duration)>>,
    is_abandoned: AtomicBool,
    /// Whether the user attached the lake, and so will detach it.
    is_adopted: bool,
    /// The host's settings that are checked while the lake is open.
    required: Mutex<Vec<Required>>,
    lake_id: Option<String>,
    postgres: Option<Arc<Session>>,
    open_lock: Mutex<Option<Guard>>,
}

impl Store {
    /// The protocol's operations that need the lake, such as a flush.
    pub fn session<'a>(&'a self, connection: &'a Connection) -> node::Session<'a, Port<'a>> {
        self.node.session(Port::new(self, Via::Connection(connection)))
    }

    /// As [`Store::session`], for work that mostly needs no connection, and must hold none while it waits.
    pub fn on_demand<T>(&self, pool: &Arc<Pool>, work: impl FnOnce(node::Session<'_, Port<'_>>) -> T) -> T {
        work(self.node.session(Port::new(self, Via::Pool(pool, &Default::default()))))
    }

    /// The protocol's operations that need no lake.
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// Runs `work` in a transaction on the lake, and commits it durably. `work` is told which attachment to write to.
    pub fn commit<T>(
        &self,
        connection: &Connection,
        commit: Commit<'_>,
        work: impl FnOnce(&str) -> Result<T>,
    ) -> Result<T> {
        self.commit_rows(connection, commit, &[], work)
    }

    /// As [`Store::commit`], where `work` applies these nets and writes nothing else to their tables.
    pub fn commit_rows<T>(
        &self,
        connection: &Connection,
        commit: Commit<'_>,
        nets: &[Net],
        work: impl FnOnce(&str) -> Result<T>,
    ) -> Result<T> {
        let port = Port::new(self, Via::Connection(connection));
        nets.iter().try_for_each(|net| port.note_partitions(&commit.position.schema, net))?;
        let attachment = if commit.style == Style::Inlining { &self.lake.name } else { self.attachment() };
        self.node.session(port).commit(commit, || work(attachment))
    }

    /// The newest snapshot.
    pub fn snapshot(&self, connection: &Connection) -> Result<Snapshot> {
        self.session(connection).snapshot()
    }

    /// The newest schema.
    pub fn schema(&self, connection: &Connection) -> Result<Arc<Schema>> {
        Ok(self.session(connection).schema()?.schema)
    }

    pub fn position(&self, connection: &Connection) -> Result<Position> {
        self.session(connection).position()
    }

    /// What the snapshots from `lo` to `hi` did, in order, less those that have expired.
    pub fn activity(&self, connection: &Connection, lo: SnapshotId, hi: SnapshotId) -> Result<Vec<Activity>> {
        match &self.postgres {
            Some(postgres) => self.lake.activity_in(postgres, lo, hi),
            None => self.lake.activity(connection, lo, hi),
        }
    }

    pub fn lake(&self) -> &Lake {
        &self.lake
    }

    fn stamp(&self) -> Option<Stamp> {
        self.postgres.is_none().then(|| self.lake.file_stamp())
    }

    /// The name of the internal attachment, through which to read the lake.
    pub fn attachment(&self) -> &str {
        &self.internal.name
    }

    pub fn log(&self) -> &Log {
        self.node.log()
    }

    pub fn log_database(&self) -> &Database {
        &self.log_database
    }

    pub fn locks(&self) -> &Locks {
        self.node.locks()
    }

    pub fn consumers(&self) -> &ConsumerTable {
        &self.consumers
    }

    pub fn holds(&self) -> &HoldTable {
        &self.holds
    }

    pub fn write_path(&self) -> &dyn WritePath {
        self.path
    }

    pub fn tuning(&self) -> &Tuning {
        &self.tuning
    }

    /// The connection to a Postgres catalog's database.
    pub fn postgres(&self) -> Option<&Session> {
        self.postgres.as_deref()
    }

    /// As they are stored now. Another process may have changed the retentions.
    pub fn settings(&self, connection: &Connection) -> Result<Settings> {
        let stored = system_tables::settings(connection, self.attachment())?.unwrap_or_default();
        Ok(Settings { write_path: self.path.kind(), ..stored })
    }

    /// A working catalog may lack them, and so may a plain lake that is open read-only.
    pub fn has_system_tables(&self, connection: &Connection) -> Result<bool> {
        Ok(!self.schema(connection)?.system_tables.is_empty())
    }

    pub fn is_read_only(&self) -> bool {
        self.node.is_read_only()
    }

    pub fn check_writable(&self) -> Result<()> {
        self.node.check_writable()
    }

    /// For when the lake is closing, or the host is going away. Long work then ends at its next step.
    pub fn abandon(&self) {
        self.is_abandoned.store(true, Ordering::Relaxed);
    }

    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(Ordering::Relaxed)
    }

    /// Once the user has detached the lake, the internal attachment may be looking at another one's catalog.
    fn check_attached(&self, connection: &Connection) -> Result<()> {
        if self.is_abandoned() || !self.lake.is_attached(connection)? {
            bail!(Closed, "it has been closed or detached: open it again");
        }
        Ok(())
    }

    /// Lets go of the lake. Whoever still holds the store gets errors.
    pub fn close(&self, connection: &Connection) -> Result<()> {
        // Both attachments share one catalog, so detaching ours would take it away from a user who attached the lake.
        let outcome = match self.lake.is_attached(connection) {
            Ok(true) if !self.is_adopted => self.detach(connection),
            outcome => outcome.map(drop),
        };
        self.abandon();
        self.required.lock().clear();
        self.open_lock.lock().take();
        outcome
    }

    /// Ends both attachments, whoever attached the lake.
    pub fn detach(&self, connection: &Connection) -> Result<()> {
        self.internal.detach(connection).and(self.lake.detach(connection))
    }
}
