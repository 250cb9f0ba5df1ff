//! Letting go of a database. DuckDB tells an extension nothing when one closes, and our own connections keep it open,
//! so a thread watches for the moment when only they are left.

use super::Database;
use crate::error::{Kind, Result, error};
use crate::host::{self, Connection, Pool, Section};
use crate::symptom::Symptom;
use crate::time::poll;
use parking_lot::Mutex;
use std::ffi::CStr;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Once};
use std::thread::JoinHandle;
use std::time::Duration;

pub const KEEP_ALIVE: &CStr = c"lakefront_keep_alive";
const PYTHON_SCANS: &CStr = c"python_enable_replacements";
const PERIOD: Duration = Duration::from_millis(200);
const LAST_FLUSH: Duration = Duration::from_secs(5);
/// How long interrupted work gets to unwind.
const GRACE: Duration = Duration::from_secs(2);

/// The databases that have not been let go of, each with the process that it belongs to. A fork has no threads.
static DATABASES: Mutex<Vec<(u32, Arc<Database>)>> = Mutex::new(Vec::new());

fn databases() -> Vec<Arc<Database>> {
    let databases = DATABASES.try_lock_for(GRACE);
    let ours = databases.iter().flat_map(|all| all.iter()).filter(|(process, _)| *process == std::process::id());
    ours.map(|(_, database)| database.clone()).collect()
}

/// Puts our hook ahead of the destructors of whatever has been loaded by now, which the last flush needs.
pub fn hook_exit() {
    host::at_exit(|| {
        // The exiting thread's own thread-local state is gone already.
        let databases = databases();
        if !databases.is_empty() {
            let _ = host::spawn("exit", move || databases.iter().for_each(Database::release)).map(JoinHandle::join);
        }
    });
}

/// The first flush sets up static objects that later ones use.
pub fn hook_exit_after_flush() {
    static ONCE: Once = Once::new();
    ONCE.call_once(hook_exit);
}

/// A database that was closed a moment ago may still hold the files that `opener` wants.
pub fn release_abandoned(opener: &Database) {
    let others = databases().into_iter().filter(|database| !std::ptr::eq(database.as_ref(), opener));
    others.filter(|database| database.is_abandoned()).for_each(|database| database.release());
}

impl Database {
    pub fn with_id(id: u64) -> Result<Arc<Self>> {
        let databases = DATABASES.try_lock_for(GRACE);
        let found = databases.and_then(|all| Some(all.iter().find(|(_, database)| database.id == id)?.1.clone()));
        let database = found.ok_or_else(|| error!(Closed, "the database has been closed: connect again"))?;
        database.pool.check_owner().map(|()| database)
    }

    /// Does nothing if it runs in this process already.
    pub fn start_monitor(self: &Arc<Self>) -> Result<()> {
        let _section = Section::enter();
        if self.monitored_in.swap(std::process::id(), Ordering::SeqCst) == std::process::id() {
            return Ok(());
        }
        let database = self.clone();
        host::spawn("monitor", move || {
            for turn in (1u64..).take_while(|_| database.monitor.sleep(PERIOD)) {
                // A fork waits for the turn, so that a child finds a database without lakes unused.
                let section = Section::enter();
                if database.is_abandoned() {
                    drop(section);
                    database.release();
                } else if let Some(_lifecycle) = database.lifecycle.try_lock().filter(|_| turn % 5 == 0) {
                    // It is tried again in a second.
                    let _ = crate::error::guard(|| database.forget_detached(&*database.pool.get_unchecked()?));
                }
            }
        })?;
        DATABASES.lock().push((std::process::id(), self.clone()));
        hook_exit();
        if self.pool.global_setting(PYTHON_SCANS).is_some() {
            host::at_python_exit(|| databases().iter().for_each(|database| database.keep_out_of_python()));
        }
        Ok(())
    }

    /// DuckLake looks for tables that its catalog may lack, and DuckDB's Python client then looks among Python's
    /// variables. That would crash a flush that runs while Python ends.
    fn keep_out_of_python(&self) {
        if let Some(connection) =
            self.pool.get_unchecked().ok().filter(|connection| connection.setting(PYTHON_SCANS).is_some())
        {
            let _ = connection.execute(&format!("SET GLOBAL {} = false", PYTHON_SCANS.to_string_lossy()));
        }
    }

    fn is_abandoned(&self) -> bool {
        let look = || {
            let connection = self.pool.get_unchecked()?;
            let leaked = self.leaked_connections(&connection)?;
            let count = connection.batch("FROM duckdb_connection_count()")?.columns[0].value(0)?;
            // In Python the last connection takes the handle with it, and what is left holds no more than a result.
            let has_handle = || {
                connection.setting(PYTHON_SCANS).is_none()
                    && self.pool.holders().is_some_and(|holders| holders > Pool::SIZE + leaked)
            };
            Ok(count == (Pool::SIZE + leaked).into()
                && !has_handle()
                && self.leaked_connections(&connection)? == leaked
                && connection.setting(KEEP_ALIVE).as_deref() != Some("true"))
        };
        // After a fatal error DuckDB runs no query, and the user can only start over.
        self.released.is_locked()
            || crate::error::guard(look)
                .unwrap_or_else(|cause| cause.kind == Kind::Closed || Symptom::Invalidated.is_in(&cause))
    }

    /// Those that DuckLake holds because a commit of ours failed. Too high a count would close the lakes under a user.
    fn leaked_connections(&self, connection: &Connection) -> Result<usize> {
        let leaked = |lake: &Arc<super::OpenLake>| match lake.store.lake().leaked_connections() {
            0 => Ok(0),
            count => Ok(if lake.store.lake().is_attached(connection)? { count } else { 0 }),
        };
        self.lakes().iter().map(leaked).sum()
    }

    /// Returns once it is done, by this thread or another.
    fn release(self: &Arc<Self>) {
        let mut released = self.released.lock();
        if std::mem::replace(&mut *released, true) {
            return;
        }
        self.monitor.stop();
        self.keep_out_of_python();
        let lakes = self.lakes();
        let close = |lake: &Arc<super::OpenLake>| {
            let lake = lake.clone();
            lake.stop();
            // Nobody is left to hear of an error, and what stays pending waits for the next open.
            host::spawn("close", move || {
                lake.stop_serving();
                let Ok(connection) = lake.pool.get_unchecked() else { return };
                let _ = (lake.pool.get().and_then(|connection| lake.last_flush(&connection)), lake.finish(&connection));
                // An adopted lake is still attached, and what DuckLake has leaked would keep the database open.
                if lake.store.lake().is_attached(&connection).unwrap_or(false) {
                    let _ = lake.store.detach(&connection);
                }
            })
        };
        let threads: Vec<_> = lakes.iter().flat_map(close).collect();
        let are_done = || Ok(threads.iter().all(JoinHandle::is_finished).then_some(()));
        if !matches!(poll(LAST_FLUSH, are_done), Ok(Some(()))) {
            lakes.iter().for_each(|lake| lake.store.abandon());
            let _ = poll(GRACE, || {
                self.pool.interrupt();
                are_done()
            });
        }
        self.lakes.write().clear();
        // DuckDB would wait for its threads as it closes, and a forked child has none of them.
        if self.loaded_in == std::process::id() {
            self.pool.close(GRACE);
        } else {
            self.pool.close_without_disconnecting();
        }
        DATABASES.lock().retain(|(_, database)| !Arc::ptr_eq(database, self));
    }
}
