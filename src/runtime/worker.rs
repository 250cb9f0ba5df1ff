//! A lake's two threads. The watcher does only what is quick, so the lease and the views never wait for the flusher.

use super::{OpenLake, shutdown};
use crate::error::{Error, Result};
use crate::feed::CatalogWatch;
use crate::host::{self, Signal};
use crate::sql;
use crate::time::{WAIT_LIMIT, poll};
use lakefront_core::flush::Scope;
use lakefront_core::lease::Lease;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(250);
/// How soon a duty that failed is tried again, at the soonest.
const RETRY: Duration = Duration::from_millis(500);

/// Something that a thread does again and again.
struct Duty {
    name: &'static str,
    period: Duration,
    run: fn(&OpenLake) -> Result<()>,
}

const WATCHER: &[Duty] = &[
    Duty { name: "lease", period: Lease::RENEW_EVERY, run: OpenLake::renew_lease },
    Duty { name: "lost files", period: Duration::from_secs(2), run: OpenLake::put_back_lost_files },
    Duty { name: "data path", period: Duration::from_secs(2), run: OpenLake::watch_sandbox },
    Duty { name: "backlog", period: Duration::ZERO, run: OpenLake::watch_backlog },
    Duty { name: "live views", period: Duration::from_millis(450), run: OpenLake::watch_schema },
];

/// A turn of these starts only in the holder of the lease, and not during a pause.
const FLUSHER: &[Duty] = &[
    Duty { name: "flush", period: Duration::ZERO, run: OpenLake::flush_if_due },
    Duty { name: "held tables", period: Duration::from_secs(5), run: OpenLake::flush_held_tables },
    Duty { name: "trim", period: Duration::from_secs(10), run: OpenLake::trim },
    Duty { name: "publications", period: Duration::from_millis(900), run: OpenLake::follow_publications },
    Duty { name: "compaction", period: Duration::from_secs(5), run: OpenLake::tidy },
    Duty { name: "maintenance", period: Duration::from_millis(900), run: OpenLake::maintain_if_due },
];

pub struct Worker {
    catalog: Mutex<CatalogWatch>,
    watcher: Signal,
    flusher: Signal,
    threads: Mutex<Vec<JoinHandle<()>>>,
    /// By duty, until it next succeeds.
    errors: Mutex<BTreeMap<&'static str, Error>>,
}

impl Worker {
    pub fn new() -> Self {
        let (watcher, flusher, threads, errors) = Default::default();
        let catalog = Mutex::new(CatalogWatch::new());
        Self { catalog, watcher, flusher, threads, errors }
    }

    pub fn is_stopping(&self) -> bool {
        self.flusher.is_stopped()
    }

    /// Each duty's name, and whether it failed at its last turn.
    pub(super) fn duties(&self) -> impl Iterator<Item = (&'static str, bool)> {
        WATCHER.iter().chain(FLUSHER).map(|duty| (duty.name, self.errors.lock().contains_key(duty.name)))
    }

    pub fn last_error(&self) -> Option<String> {
        let errors: Vec<_> =
            self.errors.lock().iter().map(|(duty, cause)| format!("{duty}: {}", cause.redacted())).collect();
        Some(errors.join("\n")).filter(|_| !errors.is_empty())
    }
}

impl OpenLake {
    pub(super) fn start_worker(self: &Arc<Self>) -> Result<()> {
        let tick = self.store.tuning().flush_interval.clamp(Duration::from_millis(20), TICK);
        let lake = self.clone();
        let mut threads = self.worker.threads.lock();
        self.renew_lease()?;
        threads.push(host::spawn("watcher", move || lake.work(&lake.worker.watcher, tick, WATCHER, || true))?);
        if self.stands_for_lease() {
            let lake = self.clone();
            // If the pause cannot be read, the duties fail for the same reason, and report it.
            let may_work =
                move |lake: &Self| lake.is_flusher() && !matches!(lake.store.node().paused_for(), Ok(Some(_)));
            threads.push(host::spawn("flusher", move || {
                lake.work(&lake.worker.flusher, Duration::from_secs(1), FLUSHER, || may_work(&lake));
            })?);
        }
        Ok(())
    }

    fn work(&self, signal: &Signal, tick: Duration, duties: &[Duty], may_work: impl Fn() -> bool) {
        let mut next_turns: Vec<_> = duties.iter().map(|duty| Instant::now() + duty.period).collect();
        while signal.sleep(tick) {
            if !may_work() {
                continue;
            }
            for (duty, next_turn) in duties.iter().zip(&mut next_turns) {
                if Instant::now() < *next_turn || signal.is_stopped() {
                    continue;
                }
                let outcome = crate::error::guard(|| (duty.run)(self));
                *next_turn = Instant::now() + if outcome.is_ok() { duty.period } else { duty.period.max(RETRY) };
                if !signal.is_stopped() {
                    self.report(duty.name, outcome);
                }
            }
        }
    }

    /// Keeps a duty's error for the status. DuckDB's log is told when the duty begins to fail, and when it recovers.
    fn report(&self, duty: &'static str, outcome: Result<()>) {
        let errors = &self.worker.errors;
        let (level, news) = match outcome {
            Ok(()) if errors.lock().remove(duty).is_some() => ("info", "works again".to_owned()),
            Err(cause) if errors.lock().insert(duty, cause.clone()).is_none() => {
                ("error", format!("fails, and will be tried again: {}", cause.redacted()))
            }
            _ => return,
        };
        self.log(level, &format!("the duty '{duty}' {news}"));
    }

    /// Writes to DuckDB's log.
    pub(super) fn log(&self, level: &str, news: &str) {
        let message = format!("lake '{}': {news}", self.store.lake().name).replace('\0', "\\0");
        let message = sql::literal(&message);
        let write =
            format!("SELECT write_log({message}, level := '{level}', log_type := 'lakefront', scope := 'database')");
        // The status still has the error.
        let _ = self.pool.get_unchecked().and_then(|connection| connection.execute(&write));
    }

    pub(super) fn stands_for_lease(&self) -> bool {
        self.store.tuning().flusher && !self.store.is_read_only()
    }

    pub fn is_flusher(&self) -> bool {
        self.store.node().lease().is_ours()
    }

    fn renew_lease(&self) -> Result<()> {
        if self.stands_for_lease() {
            self.store.node().lease().renew()?;
        }
        Ok(())
    }

    /// A pause does not hold this: until it is done, a table cannot be read.
    fn put_back_lost_files(&self) -> Result<()> {
        if !self.store.is_read_only() && self.store.node().lease().is_ours_or_free()? {
            self.store.session(&*self.pool.get()?).put_back_lost_files()?;
        }
        Ok(())
    }

    pub(super) fn trim(&self) -> Result<()> {
        self.store.session(&*self.pool.get()?).trim(None)
    }

    fn follow_publications(&self) -> Result<()> {
        let Some(postgres) = self.store.postgres() else { return Ok(()) };
        self.store.lake().follow_publications(&*self.pool.get()?, postgres)
    }

    fn watch_schema(&self) -> Result<()> {
        let mut watch = self.worker.catalog.lock();
        if watch.is_worth_asking(&self.store) {
            self.pool
                .get()
                .and_then(|connection| self.sync_views(&connection))
                .inspect_err(|_| *watch = CatalogWatch::new())?;
        }
        self.live.views.check_complete()
    }

    fn watch_backlog(&self) -> Result<()> {
        if self.store.write_path().uses_log() {
            self.evict_flushed()?;
            self.wake_flusher_if_due();
        }
        Ok(())
    }

    pub(super) fn wake_flusher_if_due(&self) {
        if self.is_flusher() && self.store.node().is_flush_due() {
            self.worker.flusher.wake();
        }
    }

    pub(super) fn flush_if_due(&self) -> Result<()> {
        if self.store.node().is_flush_due() {
            self.flush(&*self.pool.get()?, Scope::Healthy)?;
            self.wake_flusher_if_due();
            shutdown::hook_exit_after_flush();
        }
        Ok(())
    }

    fn flush_held_tables(&self) -> Result<()> {
        let connection = self.pool.get()?;
        if !self.store.position(&connection)?.watermark.held.is_empty() {
            self.flush(&connection, Scope::Retry)?;
        }
        Ok(())
    }

    /// Tells the threads to end after what they are doing.
    pub(super) fn stop(&self) {
        self.worker.watcher.stop();
        self.worker.flusher.stop();
        self.stop_replicas();
        self.stop_mirrors();
    }

    /// A thread that outlasts the wait is stuck in I/O. It can commit nothing, and ends when that returns.
    pub(super) fn end_worker(&self) {
        self.stop();
        self.store.abandon();
        self.end_mirrors();
        let threads = std::mem::take(&mut *self.worker.threads.lock());

        // An interrupt only ends the wait sooner.
        let _ = poll(WAIT_LIMIT, || Ok(threads.iter().all(JoinHandle::is_finished).then_some(())));
        threads.into_iter().filter(JoinHandle::is_finished).for_each(|thread| drop(thread.join()));
        self.store.node().lease().give_up();
    }
}
