//! A write to an open lake or a read by key, from any door, with what comes before and after it.

use super::OpenLake;
use super::open_lake::has_named_a_table;
use crate::data::Changes;
use crate::error::{Context, Result};
use crate::lookup::Lookup;
use crate::pending::json_rows;
use crate::store::{Moment, Written};
use crate::time::WAIT_LIMIT;
use crate::write::{self, Write};
use lakefront_core::log::Executor;
use lakefront_core::rows::KeyRows;
use std::time::{Duration, Instant};

impl OpenLake {
    /// For SQL, where the last statement may have been a `SET`. Otherwise as [`OpenLake::write`].
    pub fn write_after_statement(&self, make: impl FnOnce() -> Result<Write>) -> Result<Written> {
        self.forget_settings();
        self.write(make)
    }

    /// Returns once it is durable. An error of `make` is a refusal like any other.
    pub fn write(&self, make: impl FnOnce() -> Result<Write>) -> Result<Written> {
        let started = Instant::now();
        let outcome = self.named(make()).and_then(|write| self.write_within(&write, WAIT_LIMIT));
        self.counters.count_write(outcome.as_ref(), started);
        outcome
    }

    /// `patience` is how long it waits for room in the backlog. The caller counts the outcome.
    pub fn write_within(&self, write: &Write, patience: Duration) -> Result<Written> {
        self.named(self.check_could_flush_lately().context(|| "nothing was written"))?;
        let load = &|moment: &_, step: &_, rows: &_| self.load(moment, step, rows);
        let written =
            self.named(write::write(&self.store, &self.pool, write, patience, load)).inspect_err(|cause| {
                if has_named_a_table(cause) {
                    let _ = self.pool.get().and_then(|connection| self.sync_views(&connection));
                }
            })?;
        self.wake_flusher_if_due();
        self.show(&written);
        Ok(written)
    }

    /// For a task, which takes no connection and blocks no thread unless it leads the commit. `None` says that nothing was
    /// written, and that [`OpenLake::write_within`] has to take over.
    pub async fn write_at_once(&self, write: &Write, executor: &impl Executor) -> Option<Result<Written>> {
        self.check_could_flush_lately().ok()?;
        let outcome = self.named(write::write_at_once(&self.store, write, executor).await?);
        if let Ok(written) = &outcome {
            self.wake_flusher_if_due();
            if !self.live.views.are_current(&written.schema) {
                executor.block(|| self.show(written)).await;
            }
        }
        Some(outcome)
    }

    /// The rows that have the keys of a request, as upserts.
    pub fn get(&self, make: impl FnOnce() -> Result<Write>) -> Result<Changes> {
        let load = &|moment: &_, step: &_, rows: &_| self.load(moment, step, rows);
        self.named(make().and_then(|request| write::get(&self.store, &self.pool, &request, load)))
    }

    /// As [`OpenLake::get`], as a JSON array of objects that a write reads back.
    pub fn get_json(&self, make: impl FnOnce() -> Result<Write>) -> Result<String> {
        let rows = self.get(make)?;
        let objects = if rows.len() == 0 { Vec::new() } else { self.named(json_rows(&*self.pool.get()?, &[&rows]))? };
        Ok(format!("[{}]\n", objects.join(",")))
    }

    fn load(&self, moment: &Moment, step: &Changes, rows: &[usize]) -> Result<Vec<KeyRows>> {
        Lookup { store: &self.store, live: &self.live, stored: &self.stored }.load(
            &*self.pool.get()?,
            moment,
            step,
            rows,
        )
    }

    /// Fails if a sound write would be refused now.
    pub fn check_takes_writes(&self) -> Result<()> {
        self.store.check_writable()?;
        self.check_can_flush()?;
        self.store.log().control()?;
        self.store.node().wait_for_room(Duration::ZERO)
    }

    /// Makes sure that the write's tables have their live views.
    fn show(&self, written: &Written) {
        if !self.live.views.are_current(&written.schema) {
            // The write is durable, and must not be reported as failed.
            let _ = self.pool.get().and_then(|connection| self.live.views.sync(&connection, &written.schema));
        }
    }
}
