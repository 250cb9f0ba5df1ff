//! The replicas of an open lake, and their followers. They end with the lake.

use super::{Database, OpenLake};
use crate::data::{Row, row};
use crate::error::{Context, Result, bail, error};
use crate::host::{self, Connection};
use crate::replica::{Options, Replica, Synced};
use crate::time::{WAIT_LIMIT, poll};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;

/// By name, in lower case.
pub(super) type Replicas = Mutex<BTreeMap<String, Running>>;

pub(super) struct Running {
    replica: Arc<Replica>,
    follower: Option<JoinHandle<()>>,
}

impl Running {
    fn close(self, connection: &Connection) -> Result<()> {
        let outcome = self.replica.close(connection);
        // One that outlasts the wait is stuck in I/O, and ends when that returns.
        let _ = poll(WAIT_LIMIT, || Ok(self.follower.as_ref().is_none_or(JoinHandle::is_finished).then_some(())));
        self.follower.filter(JoinHandle::is_finished).map(JoinHandle::join);
        outcome.context(|| subject(&self.replica.name))
    }
}

fn subject(name: &str) -> String {
    format!("replica '{name}'")
}

impl Database {
    /// With the options that a replica has already, this is a sync.
    pub fn replicate(&self, lake: &str, name: &str, options: Options) -> Result<Synced> {
        let lake = self.get(lake)?;
        lake.with(|store, connection| {
            let _turn = self.replicating.try_lock_for(WAIT_LIMIT).ok_or_else(|| {
                error!(Unavailable, "another replica is still being built in this database: try again")
            })?;
            self.lakes().iter().try_for_each(|lake| lake.forget_detached_replicas(connection))?;
            let outcome = match self.find_replica(name) {
                Some((of, replica)) if Arc::ptr_eq(&of, &lake) && replica.options == options => {
                    replica.sync(store, connection)
                }
                Some(_) => Err(error!(Invalid, "it is open with other options: call lakefront_close first")),
                None => lake.start_replica(connection, name, options),
            };
            outcome.context(|| subject(name))
        })
    }

    pub fn sync_replica(&self, name: &str) -> Result<Synced> {
        let Some((lake, replica)) = self.find_replica(name) else {
            bail!(Invalid, "no replica named '{name}' is open: call lakefront_replicate first");
        };
        replica.sync(&lake.store, &*self.pool.get()?).context(|| subject(name))
    }

    /// Returns false if there is no such replica.
    pub(super) fn close_replica(&self, name: &str) -> Result<bool> {
        let running = self.lakes().iter().find_map(|lake| lake.replicas.lock().remove(&name.to_ascii_lowercase()));
        running.map_or(Ok(false), |running| running.close(&*self.pool.get()?).map(|()| true))
    }

    /// `name, lake, path, follow, lsn, snapshot_id, last_error`.
    pub fn replicas(&self) -> Vec<Row> {
        let mut rows = Vec::new();
        for lake in self.lakes() {
            for Running { replica, .. } in lake.replicas.lock().values() {
                let path = replica.options.path.as_ref().map(|path| path.display().to_string());
                let about = row![&replica.name, &lake.store.lake().name, path, replica.options.follow];
                rows.push(Row([about.0, replica.status().0].concat()));
            }
        }
        rows
    }

    fn find_replica(&self, name: &str) -> Option<(Arc<OpenLake>, Arc<Replica>)> {
        self.lakes().into_iter().find_map(|lake| {
            let replica = lake.replicas.lock().get(&name.to_ascii_lowercase())?.replica.clone();
            Some((lake, replica))
        })
    }
}

impl OpenLake {
    fn start_replica(self: &Arc<Self>, connection: &Connection, name: &str, options: Options) -> Result<Synced> {
        let (replica, synced) = Replica::open(&self.store, connection, name, options)?;
        let (replica, mut replicas) = (Arc::new(replica), self.replicas.lock());
        let start = || {
            if self.store.is_abandoned() {
                bail!(Closed, "its lake was closed meanwhile");
            }
            let (lake, replica) = (self.clone(), replica.clone());
            let follows = replica.options.follow;
            follows.then(|| host::spawn("follower", move || replica.follow(&lake.store, &lake.pool))).transpose()
        };
        let follower = start().inspect_err(|_| drop(replica.close(connection)))?;
        replicas.insert(name.to_ascii_lowercase(), Running { replica, follower });
        Ok(synced)
    }

    pub(super) fn stop_replicas(&self) {
        self.replicas.lock().values().for_each(|running| running.replica.stop());
    }

    /// The store must have been marked as abandoned, so that no other starts.
    pub(super) fn close_replicas(&self, connection: &Connection) -> Result<()> {
        let replicas = std::mem::take(&mut *self.replicas.lock());
        replicas.into_values().map(|running| running.close(connection)).fold(Ok(()), Result::and)
    }

    pub(super) fn forget_detached_replicas(&self, connection: &Connection) -> Result<()> {
        let replicas: Vec<_> = self.replicas.lock().values().map(|running| running.replica.clone()).collect();
        for replica in replicas {
            if replica.is_detached(connection)? {
                let running = self.replicas.lock().remove(&replica.name.to_ascii_lowercase());
                running.map_or(Ok(()), |running| running.close(connection))?;
            }
        }
        Ok(())
    }
}
