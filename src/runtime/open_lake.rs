//! One open lake: its store, its live views and its worker.

use super::replicas::Replicas;
use super::upkeep::Upkeep;
use super::worker::Worker;
use crate::error::{Context, Kind, Result, bail};
use crate::flush::{self, Flushed, Meter};
use crate::host::{Connection, Pool};
use crate::live::Live;
use crate::store::{OpenOptions, Store};
use crate::write::{self, Write, Written};
use std::sync::Arc;

pub struct OpenLake {
    pub store: Store,
    pub live: Live,
    pub options: OpenOptions,
    pub(super) pool: Arc<Pool>,
    pub(super) meter: Meter,
    pub(super) worker: Worker,
    pub(super) replicas: Replicas,
    pub(super) upkeep: Upkeep,
}

impl OpenLake {
    pub(super) fn new(store: Store, options: OpenOptions, pool: Arc<Pool>) -> Self {
        Self {
            live: Live::new(&store.lake.name),
            store,
            options,
            pool,
            meter: Meter::default(),
            upkeep: Upkeep::default(),
            worker: Worker::new(),
            replicas: Replicas::default(),
        }
    }

    /// Runs `work` on a connection, with the live views up to date, and names the lake in its error.
    pub fn with<T>(&self, work: impl FnOnce(&Store, &Connection) -> Result<T>) -> Result<T> {
        let run = || {
            let connection = self.pool.get()?;
            let outcome = work(&self.store, &connection);
            if !outcome.as_ref().is_err_and(|cause| cause.kind != Kind::Invalid) {
                // The outcome stands, whatever becomes of this. The watcher tries again, and reports.
                let _ = self.sync_views(&connection);
            }
            outcome
        };
        self.named(run())
    }

    pub fn named<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.context(|| format!("lake '{}'", self.store.lake.name))
    }

    pub fn write(&self, write: &Write) -> Result<Written> {
        self.named(self.meter.wait_for_room(&self.store))?;
        let written = write::write(&self.store, &self.pool, write).inspect_err(|cause| {
            // A refused call has named its table too.
            if cause.kind == Kind::Invalid {
                let _ = self.pool.get().and_then(|connection| self.sync_views(&connection));
            }
        });
        let written = self.named(written)?;
        if let Some(lsn) = written.lsn.filter(|_| !written.duplicate) {
            self.meter.add(lsn, written.row_count, written.bytes);
            self.wake_flusher_if_due();
        }
        if !self.live.views.are_current(&written.schema) {
            // The write is durable, and must not be reported as failed.
            let _ = self.pool.get().and_then(|connection| self.live.views.sync(&connection, &written.schema));
        }
        Ok(written)
    }

    /// Returns once every earlier write is in the lake.
    pub fn flush(&self, connection: &Connection) -> Result<Flushed> {
        let flushed = flush::flush(&self.store, connection)?;
        self.meter.refresh(&self.store)?;
        self.live.evict(flushed.lsn);
        Ok(flushed)
    }

    pub(super) fn sync_views(&self, connection: &Connection) -> Result<()> {
        self.live.views.sync(connection, &self.store.schema(connection)?)
    }

    pub(super) fn start(self: &Arc<Self>, connection: &Connection) -> Result<()> {
        self.sync_views(connection)?;
        self.meter.refresh(&self.store)?;
        // Storage may be down while the log takes writes. Maintenance tries again, and reports.
        let _ = crate::maintain::claim(&self.store, connection);
        self.start_worker()
    }

    /// Changes nothing, except that it brings back live views that the user has detached.
    pub(super) fn open_again(&self, connection: &Connection, options: &OpenOptions) -> Result<()> {
        let differences = self.options.differences(options);
        if !differences.is_empty() && *options != OpenOptions::default() {
            bail!(Invalid, "it is open with other options ({}): call lakefront_close first", differences.join(", "));
        }
        self.live.views.attach_if_missing(connection)?;
        self.sync_views(connection)
    }

    pub(super) fn last_flush(&self, connection: &Connection) -> Result<()> {
        if !self.store.read_only && flush::paused_for(&self.store)?.is_none() {
            flush::flush(&self.store, connection)?;
        }
        Ok(())
    }

    pub(super) fn finish(&self, connection: &Connection) -> Result<()> {
        self.end_worker();
        self.close_replicas(connection).and(self.live.views.detach(connection)).and(self.store.close(connection))
    }
}
