//! The fixed set of connections. DuckDB lets an extension connect only while it loads.

use super::Connection;
use crate::error::{Result, bail};
use crate::time::WAIT_LIMIT;
use libduckdb_sys as ffi;
use parking_lot::{Condvar, Mutex};
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Connections that streams must leave to calls and workers.
const RESERVED: usize = 32;

pub struct Pool {
    state: Mutex<State>,
    returned: Condvar,
}

struct State {
    idle: Vec<Connection>,
    /// The addresses of the leased connections.
    busy: Vec<usize>,
    closed: bool,
    /// Whether `close` has stopped waiting for leases.
    emptied: bool,
}

/// A connection, until it is dropped. Code that holds one passes it down instead of taking a second.
pub struct Lease {
    connection: ManuallyDrop<Connection>,
    pool: Arc<Pool>,
}

impl Pool {
    pub const SIZE: usize = 64;

    pub(super) fn new(idle: Vec<Connection>) -> Arc<Self> {
        let state = State { idle, busy: Vec::new(), closed: false, emptied: false };
        Arc::new(Self { state: Mutex::new(state), returned: Condvar::new() })
    }

    pub fn get(self: &Arc<Self>) -> Result<Lease> {
        let deadline = Instant::now() + WAIT_LIMIT;
        let mut state = self.state.lock();
        loop {
            if state.closed {
                bail!(
                    Closed,
                    "lakefront let go of this database when its last connection closed. Open the database again; \
                     in a host that idles without connections, run SET lakefront_keep_alive = true after LOAD"
                );
            }
            if let Some(connection) = state.idle.pop() {
                state.busy.push(connection.raw() as usize);
                return Ok(Lease { connection: ManuallyDrop::new(connection), pool: self.clone() });
            }
            if self.returned.wait_until(&mut state, deadline).timed_out() {
                bail!(Unavailable, "all {} of lakefront's connections are busy: run fewer calls at once", Self::SIZE);
            }
        }
    }

    /// A connection that a result will hold while the user reads it. The user may be who holds the others, so this
    /// fails instead of waiting.
    pub fn get_for_stream(self: &Arc<Self>) -> Result<Lease> {
        if self.state.lock().busy.len() + RESERVED >= Self::SIZE {
            bail!(Unavailable, "too many lakefront results are open at once: read some to their end, or close them");
        }
        self.get()
    }

    /// Makes every running query fail soon.
    pub fn interrupt(&self) {
        for connection in &self.state.lock().busy {
            // SAFETY: a connection leaves `busy`, under this lock, before it can be dropped.
            unsafe { ffi::duckdb_interrupt(*connection as ffi::duckdb_connection) }
        }
    }

    /// Disconnects, which lets the host database close. A lease that outlasts `limit` disconnects when it ends.
    pub fn close(&self, limit: Duration) {
        let mut state = self.state.lock();
        state.closed = true;
        self.returned.notify_all();
        self.returned.wait_while_for(&mut state, |state| !state.busy.is_empty(), limit);
        state.emptied = true;
        let idle = std::mem::take(&mut state.idle);
        drop(state);
        drop(idle);
    }
}

impl Deref for Lease {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let connection = unsafe { ManuallyDrop::take(&mut self.connection) };
        let mut state = self.pool.state.lock();
        state.busy.retain(|busy| *busy != connection.raw() as usize);
        self.pool.returned.notify_all();
        // The last connection takes the database with it, which must not happen beside an exit that `close` lets go on.
        if state.emptied {
            drop(state);
        } else {
            state.idle.push(connection);
        }
    }
}
