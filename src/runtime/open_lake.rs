//! One open lake: its store, its live views and its worker.

use super::metrics::Counters;
use super::mirrors::Mirrors;
use super::replicas::Replicas;
use super::sandbox::Sandbox;
use super::upkeep::Upkeep;
use super::worker::Worker;
use crate::dead_letters::PendingLetters;
use crate::error::{Context, Error, Kind, Result, bail};
use crate::host::{Connection, InUse, Pool};
use crate::live::Live;
use crate::s3::{self, S3Options};
use crate::store::{OpenOptions, Store};
use crate::stored::StoredRows;
use crate::symptom::Symptom;
use lakefront_core::flush::{Flushed, Scope};
use parking_lot::Mutex;
use std::any::Any;
use std::sync::Arc;

pub struct OpenLake {
    pub store: Store,
    pub live: Live,
    pub(super) stored: StoredRows,
    /// Without `s3`, which can be replaced.
    pub options: OpenOptions,
    s3: Mutex<Option<S3Options>>,
    pub pending_letters: PendingLetters,
    pub counters: Counters,
    /// What serves the lake to other programs. Dropping it finishes the requests under way.
    pub server: Mutex<Option<Box<dyn Any + Send>>>,
    pub(super) pool: Arc<Pool>,
    pub(super) worker: Worker,
    pub(super) replicas: Replicas,
    pub(super) mirrors: Mirrors,
    pub(super) upkeep: Upkeep,
    pub(super) sandbox: Sandbox,
    _in_use: InUse,
}

impl OpenLake {
    pub(super) fn new(store: Store, mut options: OpenOptions, pool: Arc<Pool>) -> Self {
        Self {
            live: Live::new(&store.lake().name),
            stored: StoredRows::new(options.tuning.key_cache_bytes / 2),
            store,
            s3: Mutex::new(options.s3.take()),
            options,
            _in_use: pool.begin_use(),
            sandbox: Sandbox::default(),
            pool,
            pending_letters: PendingLetters::default(),
            counters: Counters::default(),
            server: Mutex::default(),
            upkeep: Upkeep::default(),
            worker: Worker::new(),
            replicas: Replicas::default(),
            mirrors: Mirrors::default(),
        }
    }

    /// Runs `work` on a connection, with the live views up to date, and names the lake in its error.
    pub fn with<T>(&self, work: impl FnOnce(&Store, &Connection) -> Result<T>) -> Result<T> {
        let run = || {
            let connection = self.pool.get()?;
            let outcome = work(&self.store, &connection);
            if outcome.as_ref().map_or_else(has_named_a_table, |_| true) {
                // The outcome stands, whatever becomes of this. The watcher tries again, and reports.
                let _ = self.sync_views(&connection);
            }
            outcome
        };
        self.named(run())
    }

    pub fn named<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.context(|| format!("lake '{}'", self.store.lake().name))
    }

    /// Returns once every earlier write is in the lake.
    pub fn flush(&self, connection: &Connection, scope: Scope) -> Result<Flushed> {
        self.store.wait_for_compaction()?;
        let flushed = self.flush_by_any_keys(connection, scope);
        self.counters.count_flush(&flushed);
        // Some tables may have been flushed even if others failed.
        let evicted = self.evict_flushed();
        flushed.and_then(|flushed| evicted.map(|()| flushed))
    }

    /// Measures the backlog, and frees the entries that have left it.
    pub(super) fn evict_flushed(&self) -> Result<()> {
        self.store.node().measure_backlog().map(|backlog| self.live.evict(&self.store, backlog.flushed))
    }

    fn flush_by_any_keys(&self, connection: &Connection, scope: Scope) -> Result<Flushed> {
        let flush = || self.store.session(connection).flush(scope)?.whole();
        match flush() {
            Err(cause) if Symptom::HttpFailed.is_in(&cause) && self.retire_refused_keys(connection) => flush(),
            outcome => outcome,
        }
    }

    /// The keys of the option `s3`, as it was last given.
    pub fn s3(&self) -> Option<S3Options> {
        self.s3.lock().clone()
    }

    /// Whether the option's keys no longer worked, and a secret of the user's own has taken over.
    pub fn retire_refused_keys(&self, connection: &Connection) -> bool {
        let is_retired = self.s3().is_some() && s3::retire_secret(connection, &self.store.lake().data_path);
        if is_retired {
            self.s3.lock().take();
        }
        is_retired
    }

    pub(super) fn sync_views(&self, connection: &Connection) -> Result<()> {
        self.live.views.sync(connection, &self.store.session(connection).schema()?)
    }

    pub(super) fn start(self: &Arc<Self>, connection: &Connection) -> Result<()> {
        self.sync_views(connection)?;
        self.store.node().measure_backlog()?;
        // Storage may be down while the log takes writes. Maintenance tries again, and reports.
        let _ = crate::maintain::claim(&self.store, connection);
        self.start_worker()
    }

    /// Takes up new keys, and brings back live views that the user has detached. Nothing else can change.
    pub(super) fn open_again(&self, connection: &Connection, options: &OpenOptions) -> Result<()> {
        let others = OpenOptions { s3: None, ..options.clone() };
        let differences = self.options.differences(&others);
        if !differences.is_empty() && others != OpenOptions::default() {
            bail!(Invalid, "it is open with other options ({}): call lakefront_close first", differences.join(", "));
        }
        if let Some(s3) = &options.s3 {
            s3.create_secret(connection, &self.store.lake().data_path)?;
            *self.s3.lock() = Some(s3.clone());
        }
        self.live.views.attach_if_missing(connection)?;
        self.sync_views(connection)
    }

    /// Whether it was being served. Returns once the requests under way are answered.
    pub fn stop_serving(&self) -> bool {
        self.server.lock().take().is_some()
    }

    pub(super) fn last_flush(&self, connection: &Connection) -> Result<()> {
        self.end_mirrors();
        if !self.store.is_read_only() && self.store.node().paused_for()?.is_none() {
            self.flush_by_any_keys(connection, Scope::All)?;
        }
        Ok(())
    }

    pub(super) fn finish(&self, connection: &Connection) -> Result<()> {
        self.stop_serving();
        self.end_worker();
        self.close_replicas(connection).and(self.live.views.detach(connection)).and(self.store.close(connection))
    }
}

/// A call that was refused for its input has still named a table, whose view the user may read next. After any other
/// error, the lake may be out of reach.
pub(super) fn has_named_a_table(cause: &Error) -> bool {
    cause.kind == Kind::Invalid
}
