//! What runs in the host: the lakes that a database has open, their threads, and the end of it all.

mod metrics;
mod mirrors;
mod open_lake;
mod replicas;
mod sandbox;
mod shutdown;
mod status;
mod upkeep;
mod worker;
mod writes;

pub use metrics::Metric;
pub use open_lake::OpenLake;
pub use shutdown::KEEP_ALIVE;

use crate::ducklake::check_name_is_free;
use crate::error::{Context, Result, bail, error};
use crate::host::{Connection, Pool, Signal};
use crate::live;
use crate::store::{OpenOptions, Store};
use crate::time::{WAIT_LIMIT, poll, uninterruptible};
use parking_lot::{Mutex, MutexGuard, RwLock};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

/// lakefront's state in one DuckDB database. A process may have several.
pub struct Database {
    pub pool: Arc<Pool>,
    /// Unique in the process.
    pub id: u64,
    this: Weak<Self>,
    /// By name, in lower case.
    lakes: RwLock<BTreeMap<String, Arc<OpenLake>>>,
    /// Held while a lake opens or closes.
    lifecycle: Mutex<()>,
    /// Held while a replica opens, which may take long.
    replicating: Mutex<()>,
    monitor: Signal,
    /// The process in which the monitor runs. A forked child has to start its own.
    monitored_in: AtomicU32,
    /// The process that loaded lakefront into the database.
    loaded_in: u32,
    /// Held while the database is let go of, and true afterwards.
    released: Mutex<bool>,
}

impl Database {
    pub fn new(pool: Arc<Pool>) -> Arc<Self> {
        let (lakes, lifecycle, replicating, monitor, monitored_in, released) = Default::default();
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let loaded_in = std::process::id();
        Arc::new_cyclic(|this| Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            this: this.clone(),
            pool,
            lakes,
            lifecycle,
            replicating,
            monitor,
            monitored_in,
            loaded_in,
            released,
        })
    }

    pub fn find(&self, name: &str) -> Option<Arc<OpenLake>> {
        self.lakes.read().get(&name.to_ascii_lowercase()).cloned()
    }

    pub fn get(&self, name: &str) -> Result<Arc<OpenLake>> {
        if let Some(lake) = self.find(name) {
            return Ok(lake);
        }
        // If the database has been let go of, that is the cause.
        self.pool.get_unchecked()?;
        let open: Vec<_> = self.lakes().iter().map(|lake| format!("'{}'", lake.store.lake().name)).collect();
        let choice = if open.is_empty() { String::new() } else { format!(", or name {}", open.join(" or ")) };
        bail!(Invalid, "no lake named '{name}' is open: call lakefront_open first{choice}")
    }

    pub fn lakes(&self) -> Vec<Arc<OpenLake>> {
        self.lakes.read().values().cloned().collect()
    }

    /// Also returns whether this call made the lake.
    pub fn open(&self, name: &str, options: OpenOptions) -> Result<(Arc<OpenLake>, bool)> {
        if name.is_empty() {
            bail!(Invalid, "a lake needs a name");
        }
        self.this.upgrade().map_or(Ok(()), |this| this.start_monitor())?;
        uninterruptible(|| shutdown::release_abandoned(self));
        let _lifecycle = self.lock_lifecycle()?;
        let connection = self.pool.get()?;
        connection.listen_for_interrupts();
        self.forget_detached(&connection)?;
        let outcome = match self.find(name) {
            Some(lake) => lake.open_again(&connection, &options).map(|()| (lake, false)),
            None => self.start(&connection, name, options),
        };
        shutdown::hook_exit();
        outcome.context(|| format!("cannot open lake '{name}'"))
    }

    fn start(&self, connection: &Connection, name: &str, options: OpenOptions) -> Result<(Arc<OpenLake>, bool)> {
        if options.catalog.is_some() {
            check_name_is_free(connection, name)?;
        }
        check_name_is_free(connection, &live::database_name(name))?;
        let (store, created) = Store::open(connection, name, &options)?;
        let lake = Arc::new(OpenLake::new(store, options, self.pool.clone()));
        lake.live.views.attach(connection).inspect_err(|_| drop(lake.store.close(connection)))?;
        // A view finds its lake here, from the moment it is made.
        self.lakes.write().insert(name.to_ascii_lowercase(), lake.clone());
        lake.start(connection).inspect_err(|_| drop(self.remove(connection, &lake)))?;
        Ok((lake, created))
    }

    /// Closes the lake even if its last flush fails. What is pending then waits for the next open.
    pub fn close(&self, name: &str) -> Result<()> {
        let _lifecycle = self.lock_lifecycle()?;
        if self.close_replica(name)? {
            return Ok(());
        }
        let (lake, connection) = (self.get(name)?, self.pool.get_unchecked()?);
        lake.stop_serving();
        lake.stop();
        let flushed = self.pool.get().and_then(|connection| lake.last_flush(&connection));
        self.remove(&connection, &lake).context(|| format!("lake '{name}'"))?;
        flushed.context(|| {
            format!("lake '{name}' is closed, and its pending writes wait for the next open, as the last flush failed")
        })
    }

    /// While the result is held, no lake opens or closes.
    pub fn lock_lifecycle(&self) -> Result<MutexGuard<'_, ()>> {
        poll(WAIT_LIMIT, || Ok(self.lifecycle.try_lock()))?.ok_or_else(|| {
            error!(Unavailable, "another call has been opening or closing a lake for {WAIT_LIMIT:?}: try again")
        })
    }

    fn remove(&self, connection: &Connection, lake: &OpenLake) -> Result<()> {
        self.lakes.write().remove(&lake.store.lake().name.to_ascii_lowercase());
        uninterruptible(|| lake.finish(connection))
    }

    /// Closes the lakes and replicas that the user has detached. The caller holds `lifecycle`.
    fn forget_detached(&self, connection: &Connection) -> Result<()> {
        for lake in self.lakes() {
            lake.forget_detached_replicas(connection)?;
            if !lake.store.lake().is_attached(connection)? {
                self.remove(connection, &lake)?;
            }
        }
        Ok(())
    }
}
