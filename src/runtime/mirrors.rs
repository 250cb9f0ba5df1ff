//! The threads that follow an open lake's mirrors. They end with the lake.

use super::OpenLake;
use crate::data::Row;
use crate::error::{Context, Result, bail};
use crate::host;
use crate::mirror::{Follower, Mirror};
use crate::pg::Settings;
use crate::time::{WAIT_LIMIT, poll, uninterruptible};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;

/// By name.
pub(super) type Mirrors = Mutex<BTreeMap<String, Running>>;

pub(super) struct Running {
    follower: Arc<Follower>,
    thread: JoinHandle<()>,
    /// Whether it goes on when no call waits for it.
    follows: bool,
}

impl Running {
    fn end(self) {
        self.follower.signal.stop();
        // One that outlasts the wait is stuck in I/O, and ends when that returns.
        if let Ok(Some(())) = poll(WAIT_LIMIT, || Ok(self.thread.is_finished().then_some(()))) {
            let _ = self.thread.join();
        }
    }

    fn is_awaited(&self) -> bool {
        // The others are this one's and its thread's.
        Arc::strong_count(&self.follower) > 2
    }
}

impl OpenLake {
    /// Returns once the lake has all that the source had committed before.
    pub fn mirror(
        self: &Arc<Self>,
        name: &str,
        source: Settings,
        tables: Option<&[String]>,
        follows: bool,
    ) -> Result<Vec<Row>> {
        self.on_mirror(name, |mirror| {
            self.check_can_flush()?;
            let goal = mirror.register(&source, tables)?;
            let outcome = mirror.wait(&*self.follower(name, source, follows)?, &goal);
            uninterruptible(|| self.end_mirror(name, |running| !running.follows && !running.is_awaited()));
            outcome
        })
    }

    /// Returns whether there was such a mirror.
    pub fn drop_mirror(&self, name: &str, source: &Settings) -> Result<bool> {
        self.on_mirror(name, |mirror| mirror.remove(source, || self.end_mirror(name, |_| true)))
    }

    /// It holds no connection meanwhile, as a call may wait for hours.
    fn on_mirror<T>(&self, name: &str, work: impl FnOnce(Mirror) -> Result<T>) -> Result<T> {
        let outcome = self.as_mirror(name, work);
        self.with(|_, _| outcome.context(|| format!("mirror '{name}'")))
    }

    fn as_mirror<T>(&self, name: &str, work: impl FnOnce(Mirror) -> T) -> T {
        let log = &|news: &str| self.log("error", &format!("the mirror '{name}' {news}"));
        work(Mirror { store: &self.store, pool: &self.pool, name, log })
    }

    fn follower(self: &Arc<Self>, name: &str, source: Settings, follows: bool) -> Result<Arc<Follower>> {
        self.end_mirror(name, |running| running.follower.source != source || running.follower.signal.is_stopped());
        let mut mirrors = self.mirrors.lock();
        if self.worker.is_stopping() {
            bail!(Closed, "its lake was closed meanwhile");
        }
        if let Some(running) = mirrors.get_mut(name) {
            running.follows = follows;
            return Ok(running.follower.clone());
        }
        let follower = Arc::new(Follower::new(source));
        let (lake, own, own_name) = (self.clone(), follower.clone(), name.to_owned());
        let thread = host::spawn("mirror", move || lake.as_mirror(&own_name, |mirror| own.run(mirror)))?;
        mirrors.insert(name.into(), Running { follower: follower.clone(), thread, follows });
        Ok(follower)
    }

    fn end_mirror(&self, name: &str, is_to_end: impl FnOnce(&Running) -> bool) {
        let mut mirrors = self.mirrors.lock();
        let running = mirrors.get(name).is_some_and(is_to_end).then(|| mirrors.remove(name));
        drop(mirrors);
        running.flatten().into_iter().for_each(Running::end);
    }

    pub(super) fn stop_mirrors(&self) {
        self.mirrors.lock().values().for_each(|running| running.follower.signal.stop());
    }

    /// The worker must have been told to stop, so that no other starts.
    pub(super) fn end_mirrors(&self) {
        let mirrors = std::mem::take(&mut *self.mirrors.lock());
        mirrors.into_values().for_each(Running::end);
    }
}
