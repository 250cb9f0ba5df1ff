//! When the flusher maintains its lake.

use super::OpenLake;
use crate::data::Row;
use crate::error::{Error, Kind, Result, bail};
use crate::host::Connection;
use crate::ids::SnapshotId;
use crate::maintain::{self, Options, Run};
use crate::s3::S3Options;
use crate::time::{micros, now_micros};
use parking_lot::Mutex;
use std::time::{Duration, Instant};

/// How soon maintenance that failed is tried again, unless its interval is shorter.
const RETRY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Upkeep {
    /// The snapshot at which the lake's files were last looked over.
    tidied: Mutex<Option<SnapshotId>>,
    /// When the oldest snapshot was made. The schedule of a lake that was never maintained starts there.
    born: Mutex<Option<i64>>,
    failure: Mutex<Option<(Instant, Error)>>,
}

impl OpenLake {
    pub fn maintain(&self, connection: &Connection, options: Options) -> Result<Vec<Row>> {
        let rows = self.run(connection, self.s3().as_ref(), options, &|| Ok(())).all_steps()?;
        self.evict_flushed()?;
        Ok(rows)
    }

    fn run<'a>(
        &'a self,
        connection: &'a Connection,
        s3: Option<&'a S3Options>,
        options: Options,
        meanwhile: &'a dyn Fn() -> Result<()>,
    ) -> Run<'a> {
        Run { store: &self.store, connection, s3, options, meanwhile }
    }

    /// A working catalog changes only when its user says so.
    fn maintains_itself(&self) -> bool {
        !self.store.tuning().maintain_interval.is_zero() && !self.store.lake().is_working_catalog()
    }

    /// The schedule is in the log, so it goes on after a restart and in another process.
    pub(super) fn maintain_if_due(&self) -> Result<()> {
        let interval = self.store.tuning().maintain_interval;
        if !self.maintains_itself() {
            return Ok(());
        }
        let last = self.store.log().control()?.last_maintained_at.map_or_else(|| self.born(), Ok)?;
        if now_micros() - last < micros(interval) {
            return Ok(());
        }
        let mut failure = self.upkeep.failure.lock();
        if let Some((_, cause)) = failure.as_ref().filter(|(at, _)| at.elapsed() < interval.min(RETRY)) {
            return Err(cause.clone());
        }
        let outcome = self.in_background(|run| run.all_steps().map(drop));
        *failure = outcome.clone().err().map(|cause| (Instant::now(), cause));
        outcome
    }

    fn born(&self) -> Result<i64> {
        let mut born = self.upkeep.born.lock();
        let time = born.map_or_else(|| self.store.lake().oldest_time(&*self.pool.get()?), Ok)?;
        Ok(*born.insert(time))
    }

    /// What cannot wait for the tick. An idle lake costs one query.
    pub(super) fn tidy(&self) -> Result<()> {
        let snapshot = self.store.snapshot(&*self.pool.get()?)?.id;
        if *self.upkeep.tidied.lock() != Some(snapshot) {
            self.in_background(|run| {
                maintain::purge_system_tables(run.store, run.connection)?;
                if self.maintains_itself() { maintain::compact_crowded(run) } else { Ok(()) }
            })?;
            *self.upkeep.tidied.lock() = Some(snapshot);
        }
        Ok(())
    }

    /// Flushes and trims go on between the commits of maintenance. A pause, or the end of the worker, is no failure.
    fn in_background(&self, work: impl FnOnce(&Run) -> Result<()>) -> Result<()> {
        let meanwhile = || {
            if self.worker.is_stopping() || !self.is_flusher() {
                bail!(Closed, "this process no longer maintains the lake");
            }
            // Their own duties report the errors. Under steady writes this run may be long, and the WAL must not grow.
            if self.store.node().is_flush_due() {
                let _ = self.flush_if_due().and_then(|()| self.trim());
            }
            Ok(())
        };
        match work(&self.run(&*self.pool.get()?, self.s3().as_ref(), Options::default(), &meanwhile)) {
            Err(cause) if cause.kind == Kind::Closed => Ok(()),
            outcome => outcome,
        }
    }
}
