//! The fixed set of connections. DuckDB lets an extension connect only while it loads.

use super::context::ClientContext;
use super::fork::InUse;
use super::holders::Holders;
use super::settings::{Required, Requirement, Requirements};
use super::{Connection, Shared};
use crate::error::{Result, bail, error};
use crate::time::{WAIT_LIMIT, check_interrupt};
use libduckdb_sys as ffi;
use parking_lot::{Condvar, Mutex, RwLock};
use std::ffi::CStr;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Connections that streams must leave to calls and workers.
const RESERVED: usize = 32;
const SHORT_WAIT: Duration = Duration::from_millis(50);

pub struct Pool {
    state: Mutex<State>,
    returned: Condvar,
    shared: Arc<Shared>,
    /// A connection that runs nothing and sets nothing, and so shows the global settings.
    plain: RwLock<Option<ClientContext>>,
    requirements: Requirements,
}

struct State {
    /// It is good for as long as `plain` is there.
    holders: Option<Holders>,
    idle: Vec<Connection>,
    /// What `Pool::plain` belongs to.
    plain: Option<Connection>,
    /// The addresses of the connections that are in use.
    busy: Vec<usize>,
    closed: bool,
    /// Whether `close` has stopped waiting for them.
    emptied: bool,
}

/// A connection, until it is dropped. Code that holds one passes it down instead of taking a second.
pub struct PooledConnection {
    connection: ManuallyDrop<Connection>,
    pool: Arc<Pool>,
    _in_use: InUse,
}

impl Pool {
    pub const SIZE: usize = 64;

    pub(super) fn new(shared: Arc<Shared>, mut idle: Vec<Connection>, holders: Option<Holders>) -> Result<Arc<Self>> {
        let plain = idle.pop();
        idle.iter().try_for_each(|connection| connection.pin_settings(true))?;
        let context = RwLock::new(plain.as_ref().map(Connection::context));
        let state = Mutex::new(State { holders, idle, plain, busy: Vec::new(), closed: false, emptied: false });
        let (returned, requirements) = Default::default();
        let pool = Arc::new(Self { state, returned, shared, plain: context, requirements });
        pool.shared.pool.get_or_init(|| Arc::downgrade(&pool));
        Ok(pool)
    }

    /// Fails while the user's settings would make a query go wrong.
    pub fn get(self: &Arc<Self>) -> Result<PooledConnection> {
        let connection = self.get_unchecked()?;
        connection.pin_settings(false)?;
        connection.check_pins()?;
        self.check_settings()?;
        Ok(connection)
    }

    /// For what must work under any settings, as closing does.
    pub fn get_unchecked(self: &Arc<Self>) -> Result<PooledConnection> {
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
                return Ok(PooledConnection {
                    connection: ManuallyDrop::new(connection),
                    pool: self.clone(),
                    _in_use: self.begin_use(),
                });
            }
            self.returned.wait_for(&mut state, SHORT_WAIT);
            check_interrupt()?;
            if state.idle.is_empty() && Instant::now() > deadline {
                bail!(Unavailable, "all {} of lakefront's connections are busy: run fewer calls at once", Self::SIZE);
            }
        }
    }

    /// A connection that a result will hold while the user reads it. The user may be who holds the others, so this
    /// fails instead of waiting.
    pub fn get_for_stream(self: &Arc<Self>) -> Result<PooledConnection> {
        if self.state.lock().busy.len() + RESERVED >= Self::SIZE {
            bail!(Unavailable, "too many lakefront results are open at once: read some to their end, or close them");
        }
        self.get()
    }

    /// Fails if a global setting breaks a [`Requirement`].
    pub fn check_settings(&self) -> Result<()> {
        self.plain.read().as_ref().map_or(Ok(()), |plain| self.requirements.check(plain))
    }

    pub fn global_setting(&self, name: &CStr) -> Option<String> {
        self.plain.read().as_ref()?.setting(name)
    }

    /// How many connections and handles keep the database open, ours included. `None` if this engine does not show it.
    pub fn holders(&self) -> Option<usize> {
        self.state.lock().holders.as_ref().map(Holders::count)
    }

    /// Fails in a forked child that may not use the database.
    pub fn check_owner(&self) -> Result<()> {
        self.shared.owner.check()
    }

    pub fn begin_use(&self) -> InUse {
        self.shared.owner.begin_use()
    }

    /// Makes every running query fail soon.
    pub fn interrupt(&self) {
        for connection in &self.state.lock().busy {
            // SAFETY: a connection leaves `busy`, under this lock, before it can be dropped.
            unsafe { ffi::duckdb_interrupt(*connection as ffi::duckdb_connection) }
        }
    }

    /// Leaves the host database open for good.
    pub fn close_without_disconnecting(&self) {
        self.state.lock().closed = true;
    }

    /// Disconnects, which lets the host database close. One that is in use past `limit` disconnects when it comes back.
    pub fn close(&self, limit: Duration) {
        let mut state = self.state.lock();
        state.closed = true;
        self.returned.notify_all();
        self.returned.wait_while_for(&mut state, |state| !state.busy.is_empty(), limit);
        state.emptied = true;
        state.holders = None;
        let connections = (std::mem::take(&mut state.idle), state.plain.take());
        drop(state);
        self.plain.write().take();
        self.shared.empty_database.try_lock().map(|mut database| database.take());
        drop(connections);
    }
}

impl Connection {
    pub fn pool(&self) -> Result<Arc<Pool>> {
        let pool = self.shared.pool.get().and_then(std::sync::Weak::upgrade);
        pool.ok_or_else(|| error!(Closed, "lakefront has let go of this database"))
    }

    /// Has [`Pool::get`] check these until the result is dropped, and checks them now. It is for right after an extension
    /// was loaded, whose settings this connection could not pin before.
    pub fn require(&self, requirements: &[&'static Requirement]) -> Result<Vec<Required>> {
        let pool = self.pool()?;
        let required = requirements.iter().map(|requirement| pool.requirements.add(requirement)).collect();
        self.pin_settings(false)?;
        pool.check_settings().map(|()| required)
    }

    /// Lets an interrupt end the waits of later calls, and of this one. It is put off until now since it may load an extension.
    pub fn listen_for_interrupts(&self) {
        self.shared.interrupts.listen(self);
    }
}

impl Deref for PooledConnection {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl Drop for PooledConnection {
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
