//! Refusing writes that this process could never flush. `enable_external_access` and `disabled_filesystems` can shut
//! DuckDB out of the data path, and neither can be undone.

use super::OpenLake;
use crate::error::{Error, Result, error};
use crate::symptom::Symptom;
use crate::{disk, sql};
use parking_lot::Mutex;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const LATELY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Sandbox {
    /// Whether the data path was tried since external access was turned off.
    was_tried: AtomicBool,
    refusal: OnceLock<Error>,
    passed_at: Mutex<Option<Instant>>,
}

impl OpenLake {
    /// A look at the settings would take a fifth of a small write's time. A write that slips through waits in the log.
    pub(super) fn check_could_flush_lately(&self) -> Result<()> {
        let passed_at = *self.sandbox.passed_at.lock();
        if passed_at.is_some_and(|then| then.elapsed() < LATELY) {
            return Ok(());
        }
        self.check_can_flush().inspect(|()| *self.sandbox.passed_at.lock() = Some(Instant::now()))
    }

    /// Makes the next write look at them.
    pub(super) fn forget_settings(&self) {
        *self.sandbox.passed_at.lock() = None;
    }

    pub(super) fn check_can_flush(&self) -> Result<()> {
        self.pool.check_settings()?;
        if !self.stands_for_lease() {
            return Ok(());
        }
        if !self.sandbox.was_tried.load(Ordering::Relaxed)
            && self.pool.global_setting(c"enable_external_access").as_deref() == Some("false")
        {
            self.try_data_path()?;
            self.sandbox.was_tried.store(true, Ordering::Relaxed);
        }
        self.sandbox.refusal.get().cloned().map_or(Ok(()), Err)
    }

    /// DuckDB does not show the value of `disabled_filesystems`. A folder costs next to nothing to try again and again.
    pub(super) fn watch_sandbox(&self) -> Result<()> {
        if self.stands_for_lease() && disk::local_path(&self.store.lake().data_path).is_some() {
            self.try_data_path()?;
        }
        self.check_can_flush()
    }

    fn try_data_path(&self) -> Result<()> {
        let no_file = sql::literal(&format!("{}lakefront-probe", sql::glob(&self.store.lake().data_path)));
        // Any other error is of storage that is down, and may come back.
        if let Err(cause) = self.pool.get()?.execute(&format!("FROM glob({no_file})"))
            && Symptom::Sandboxed.is_in(&cause)
        {
            self.sandbox.refusal.get_or_init(|| {
                error!(
                    Unavailable,
                    "enable_external_access or disabled_filesystems keeps DuckDB out of the data path, so this process \
                     cannot flush: list that in allowed_directories, or open with flusher => false and let another flush"
                )
            });
        }
        Ok(())
    }
}
